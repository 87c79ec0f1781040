import pickle

import numpy as np
import polars as pl
import pytest
from catboost import CatBoost, CatBoostRanker, CatBoostRegressor, Pool
from lightgbm import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor, early_stopping
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import plframe_eval as pe

FEATURES = ["a", "b", "c"]
COLUMNS = {"features": FEATURES, "target": "y"}
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
RANKERS = {
    "lightgbm": lambda n=5, **params: LGBMRanker(n_estimators=n, verbose=-1, n_jobs=1, min_child_samples=5, **params),
    "xgboost": lambda n=5, **params: XGBRanker(n_estimators=n, n_jobs=1, max_depth=3, **params),
    "catboost": lambda n=5, **params: CatBoostRanker(n_estimators=n, depth=3, learning_rate=0.3, **QUIET, **params),
}
each_library = pytest.mark.parametrize("library", RANKERS)


def searches(n_lists=60):
    """Shuffled rows of lists of unequal sizes, which two columns tell apart."""
    random = np.random.default_rng(0)
    ids = random.permutation(np.arange(n_lists).repeat(random.integers(4, 14, n_lists)))
    a, b, c, noise = random.normal(size=(4, len(ids)))
    frame = pl.DataFrame({"id": ids, "a": a, "b": b, "c": c, "y": np.clip(np.round(a + b * c + noise), 0, 3)})
    return frame.with_columns(
        user=pl.format("user {}", pl.col("id") // 2),
        day=pl.col("id") % 2,
        w=1.0 + pl.col("id") * 7 % 5,
        fold=pl.col("id") % 3,
        row_fold=pl.int_range(pl.len()) % 3,
    )


def arrays(ranker, frame, query, weight):
    """The features, the target and the options of `fit`, as each library's manual has them."""
    rows = frame.sort(query, maintain_order=True)
    ids = rows.select(pl.struct(query).rle_id()).to_series().to_numpy()
    weights = rows[weight].to_numpy() if weight else None
    if isinstance(ranker, LGBMRanker):
        options = {"group": np.bincount(ids), "sample_weight": weights}
    elif isinstance(ranker, XGBRanker):
        options = {"qid": ids, "sample_weight": weights[np.unique(ids, return_index=True)[1]] if weight else None}
    else:
        options = {"group_id": ids, "group_weight": weights}
    return rows.select(FEATURES), rows["y"].to_numpy(), options


def by_hand(ranker, train, test, query="id", weight=None):
    features, target, options = arrays(ranker, train, query, weight)
    return ranker.fit(features, target, **options).predict(test.select(FEATURES))


def out_of_fold(make, frame, folds="fold", **options):
    scores = np.zeros(frame.height)
    for fold in frame[folds].unique():
        is_test = frame[folds] == fold
        scores[is_test.to_numpy()] = by_hand(make(), frame.filter(~is_test), frame.filter(is_test), **options)
    return scores


@each_library
@pytest.mark.parametrize(
    ("query", "weight", "folds"), [(["user", "day"], "w", "fold"), ("id", None, "fold"), ("user", None, "row_fold")]
)
def test_cross_validation_equals_a_loop(library, query, weight, folds):
    frame = searches()
    make = RANKERS[library]
    cv = pe.cross_validate(frame, make(), **COLUMNS, folds=folds, query=query, sample_weight=weight, metrics="ndcg@5")
    expected = out_of_fold(make, frame, folds, query=query, weight=weight)
    assert_allclose(cv.predictions.sort("row")["prediction"], expected, atol=1e-6)


@each_library
def test_a_fit_predicts_without_the_query_and_keeps_no_lists(library):
    frame = searches()
    query = (pl.col("id") + 1).alias("list")
    fitted = pe.Estimator(RANKERS[library]()).fit(frame.lazy(), **COLUMNS, query=query)
    predictions = pickle.loads(pickle.dumps(fitted)).predict(frame.select(FEATURES))["prediction"]
    assert_allclose(predictions, by_hand(RANKERS[library](), frame, frame), atol=1e-6)
    assert b"list_sizes" not in pickle.dumps(fitted)


def test_lists_that_are_adjacent_keep_their_order():
    frame = searches().sort("id", descending=True, maintain_order=True)
    fitted = pe.Estimator(RANKERS["catboost"]()).fit(frame, **COLUMNS, query="id")
    expected = by_hand(RANKERS["catboost"](), frame.with_columns(-pl.col("id")), frame)
    assert_allclose(fitted.predict(frame)["prediction"], expected)


@each_library
@pytest.mark.parametrize("weight", ["w", None])
def test_early_stopping_equals_the_librarys_own(library, weight):
    frame = searches(120).with_columns(part=pl.when(fold=0).then(pl.lit("dev")).otherwise(pl.lit("train")))
    ranker = RANKERS[library](60)
    stopped = pe.EarlyStopped(ranker, patience=8).fit(frame, **COLUMNS, folds="part", query="id", sample_weight=weight)

    features, target, options = arrays(ranker, frame.filter(part="train"), "id", weight)
    dev_features, dev_target, dev = arrays(ranker, frame.filter(part="dev"), "id", weight)
    if library == "lightgbm":
        options |= {"eval_group": [dev["group"]], "eval_sample_weight": [dev["sample_weight"]]}
        callback = early_stopping(8, first_metric_only=True, verbose=False)
        ranker.fit(features, target, eval_X=dev_features, eval_y=dev_target, callbacks=[callback], **options)
        n_rounds = ranker.best_iteration_
    elif library == "xgboost":
        options |= {"eval_qid": [dev["qid"]], "sample_weight_eval_set": [dev["sample_weight"]], "verbose": False}
        ranker.set_params(early_stopping_rounds=8)
        n_rounds = ranker.fit(features, target, eval_set=[(dev_features, dev_target)], **options).best_iteration + 1
    else:
        ranker.fit(features, target, eval_set=Pool(dev_features, dev_target, **dev), early_stopping_rounds=8, **options)
        n_rounds = ranker.get_best_iteration() + 1
    assert 1 < stopped.n_rounds == n_rounds
    expected = by_hand(RANKERS[library](n_rounds), frame, frame, weight=weight)
    assert_allclose(stopped.predict(frame)["prediction"], expected, atol=1e-6)


def test_lists_sorted_by_relevance_do_not_stop_at_the_first_round():
    frame = searches(150).sort("id", "y", descending=[False, True])
    ranker = RANKERS["lightgbm"](40, num_leaves=2)
    features, target, options = arrays(ranker, frame.filter(pl.col("fold") > 0), "id", None)
    dev_features, dev_target, dev = arrays(ranker, frame.filter(fold=0), "id", None)
    options |= {"eval_group": [dev["group"]], "callbacks": [early_stopping(20, first_metric_only=True, verbose=False)]}
    assert ranker.fit(features, target, eval_X=dev_features, eval_y=dev_target, **options).best_iteration_ == 1
    assert pe.EarlyStopped(ranker, patience=20).fit(frame, **COLUMNS, folds="fold", query="id").n_rounds > 3


@each_library
def test_a_search_scores_each_candidate_as_a_loop_does(library):
    frame = searches()
    make = RANKERS[library]
    grid = {"n_estimators": [1, 6]}
    means = []
    for n_rounds in grid["n_estimators"]:
        scored = frame.with_columns(score=out_of_fold(lambda n=n_rounds: make(n), frame))
        means.append(pe.evaluate(scored, "y", "score", metrics="ndcg@5", query="id", by="fold")["value"].mean())
    by_call = pe.Tuned(make(), grid, metric="ndcg@5").fit(frame, **COLUMNS, folds="fold", query="id")
    by_model = pe.Tuned(make(), grid, metric="ndcg@5", query="id").fit(frame, **COLUMNS, folds="fold")
    assert by_call.selection_score == by_model.selection_score == pytest.approx(max(means))


@each_library
def test_pipelines_of_both_kinds_pass_the_lists_and_weights_on(library):
    frame = searches()
    make = RANKERS[library]
    options = {**COLUMNS, "folds": "fold", "query": "id", "sample_weight": "w", "metrics": "ndcg"}
    models = {
        "ours": pe.Pipeline([pl.col("a").abs()], make()),
        "theirs": pe.Pipeline(
            [pl.col("a").abs()], make_pipeline(StandardScaler(with_mean=False, with_std=False), make())
        ),
    }
    oof = pe.cross_validate(frame, models, **options).oof
    expected = out_of_fold(make, frame.with_columns(pl.col("a").abs()), weight="w")
    assert_allclose(oof["ours"], expected, atol=1e-6)
    assert_allclose(oof["theirs"], expected, atol=1e-6)


def test_a_stack_has_rankers_in_every_layer():
    frame = searches()
    lower = dict(zip(FEATURES, RANKERS.values(), strict=True))
    rankers = {name: make() for name, make in lower.items()}
    stack = pe.Stack([rankers, {"top": RANKERS["xgboost"]()}], passthrough=False)
    renamed = frame.rename({name: f"x{name}" for name in FEATURES})
    fitted = stack.fit(renamed, features=["xa", "xb", "xc"], target="y", folds="fold", query="id")
    held_out = frame.with_columns(**{name: out_of_fold(make, frame) for name, make in lower.items()})
    refitted = frame.with_columns(**{name: by_hand(make(), frame, frame) for name, make in lower.items()})
    assert_allclose(fitted.predict(renamed)["prediction"], by_hand(RANKERS["xgboost"](), held_out, refitted), atol=1e-6)


def test_a_list_that_a_bootstrap_draws_twice_is_two_lists():
    frame = searches().with_row_index("row")
    folds = pe.bootstrap_splits(1, group="id")
    cv = pe.cross_validate(frame, RANKERS["xgboost"](), **COLUMNS, folds=folds, query="id", metrics="ndcg")
    [(train, test)] = pe.train_test(frame, folds)
    train = train.with_columns(copy=pl.int_range(pl.len()).over("row"))
    assert train["copy"].max() > 0
    expected = by_hand(RANKERS["xgboost"](), train, test, query=["id", "copy"])
    assert_allclose(cv.predictions.sort("row")["prediction"], expected, atol=1e-6)


def test_only_lightgbm_weighs_the_rows_of_a_list_differently():
    frame = searches().with_columns(w=pl.col("c").abs())
    fitted = pe.Estimator(RANKERS["lightgbm"]()).fit(frame, **COLUMNS, query="id", sample_weight="w")
    assert_allclose(fitted.predict(frame)["prediction"], by_hand(RANKERS["lightgbm"](), frame, frame, weight="w"))
    for library in ("xgboost", "catboost"):
        with pytest.raises(pe.InputError, match="weighs whole lists, but sample_weight differs"):
            pe.Estimator(RANKERS[library]()).fit(frame, **COLUMNS, query="id", sample_weight="w")


@pytest.mark.parametrize("absent", [None, float("nan")])
def test_a_row_without_a_list_is_refused_or_dropped(absent):
    frame = searches().with_columns(id=pl.when(pl.col("c") < 1.5).then(pl.col("id").cast(float)).otherwise(absent))
    make = RANKERS["xgboost"]
    with pytest.raises(pe.InputError, match=r'the query "id" is missing in \d+ training rows'):
        pe.Estimator(make()).fit(frame, **COLUMNS, query="id")
    cv = pe.cross_validate(frame, make(), **COLUMNS, folds="fold", query="id", metrics="ndcg", missing="drop")
    has_list = frame["c"] < 1.5
    assert_allclose(cv.predictions.sort("row")["prediction"], out_of_fold(make, frame.filter(has_list)), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (XGBRegressor(objective="rank:ndcg"), "XGBRegressor cannot be told the lists. Use XGBRanker, and pass query="),
        (XGBClassifier(objective="rank:pairwise"), "Use XGBRanker"),
        (LGBMRegressor(objective="lambdarank"), "Use LGBMRanker"),
        (LGBMClassifier(application="xendcg"), "Use LGBMRanker"),
        (CatBoostRegressor(loss_function="YetiRank:mode=NDCG"), "Use CatBoostRanker"),
        (CatBoostRegressor(objective="QueryRMSE"), "Use CatBoostRanker"),
        (pe.Tuned(XGBRegressor(), {"objective": ["reg:squarederror", "rank:map"]}, metric="rmse"), "Use XGBRanker"),
        (TransformedTargetRegressor(XGBRegressor(objective="rank:ndcg")), "Use XGBRanker"),
        (TransformedTargetRegressor(XGBRanker()), "cannot be told the lists inside TransformedTargetRegressor"),
        (XGBRanker(), "XGBRanker learns from one list at a time. Pass query="),
        (pe.EarlyStopped(LGBMRanker()), "Pass query="),
        (pe.Pipeline([pl.col("a").abs()], CatBoostRanker()), "Pass query="),
        (LGBMModel(objective="lambdarank"), "Pass query="),
        (CatBoost({"loss_function": "PairLogit"}), "Pass query="),
    ],
)
def test_ranking_without_lists_is_refused(model, message):
    frame = searches().with_columns(y=pl.col("y") > 0)
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(frame, model, **COLUMNS, folds="fold", metrics="roc_auc")


def test_a_rankers_scores_are_no_probabilities():
    frame = searches().with_columns(y=pl.col("y") > 0)
    options = {**COLUMNS, "folds": "fold", "query": "id", "metrics": "log_loss"}
    with pytest.raises(pe.InputError, match=r"needs probabilities.*pe\.Calibrated"):
        pe.cross_validate(frame, RANKERS["xgboost"](), **options)
    cv = pe.cross_validate(frame, pe.Calibrated(RANKERS["xgboost"]()), **options)
    assert cv.predictions["prediction"].is_between(0, 1).all()


@pytest.mark.parametrize("wrap", [pe.Estimator, pe.EarlyStopped])
def test_a_rankers_scores_are_no_amounts(wrap):
    model = wrap(RANKERS["lightgbm"]())
    options = {**COLUMNS, "folds": pe.kfold(3, group="id"), "query": "id"}
    with pytest.raises(pe.InputError, match='"rmse" needs predictions on the target\'s scale'):
        pe.cross_validate(searches(), model, **options, metrics=["ndcg@10", "rmse"])
    cv = pe.cross_validate(searches(), model, **options, metrics=["ndcg@10", "spearman", "normalized_gini"])
    assert cv.scores["value"].min() > 0


def test_a_query_that_no_model_uses_is_warned_of():
    with pytest.warns(pe.InputWarning, match="query= has no effect"):
        pe.Linear().fit(searches(), **COLUMNS, query="id")


@pytest.mark.parametrize(
    ("query", "group"),
    [("id", "id"), (pl.col("user", "day"), ["user", "day"]), ((pl.col("id") + 1).alias("search"), pl.col("id") + 1)],
)
def test_a_number_of_folds_keeps_the_lists_whole(query, group):
    frame = searches()
    ranker = RANKERS["lightgbm"]()
    grouped = pe.kfold(3, group=group)

    def scores(folds):
        tuned = pe.Tuned(ranker, {"num_leaves": [2, 4]}, metric="ndcg@3", inner_folds=folds)
        cv = pe.cross_validate(frame, {"plain": ranker, "tuned": tuned}, **COLUMNS, query=query, folds=folds)
        return [*cv.scores["value"], tuned.fit(frame, **COLUMNS, query=query).selection_score]

    assert scores(3) == pytest.approx(scores(grouped)) != scores(pe.kfold(3))
