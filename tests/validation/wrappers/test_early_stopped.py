import pickle

import lightgbm
import numpy as np
import polars as pl
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from xgboost import XGBClassifier, XGBRegressor, XGBRFRegressor
from xgboost.callback import EarlyStopping

import plframe_eval as pe

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
Y, W, FOLD = X[:, 0] + RNG.normal(size=400), RNG.integers(1, 4, 400), np.arange(400) % 4
FRAME = pl.DataFrame(X, schema=["a", "b"]).with_columns(y=Y, w=W, fold=FOLD, town=RNG.choice(list("pqr"), 400))
FRAME = FRAME.with_columns(label=np.where(Y > 0, "bad", "ok"), kind=np.array(list("uvw"))[np.digitize(Y, [-0.6, 0.6])])
TASK = {"features": ["a", "b"], "target": "y", "folds": "fold"}
QUIET = {"n_jobs": 1, "verbose": -1}


def boosters(*kinds):
    light, extreme, cat, histogram = kinds
    return {
        "lightgbm": lambda n: light(n_estimators=n, learning_rate=0.3, num_leaves=4, **QUIET),
        "xgboost": lambda n: extreme(n_estimators=n, max_depth=2, n_jobs=1),
        "catboost": lambda n: cat(
            iterations=n, learning_rate=0.3, depth=2, verbose=0, thread_count=1, allow_writing_files=False
        ),
        "histogram": lambda n: histogram(max_iter=n, learning_rate=0.3, max_depth=2),
    }


REGRESSORS = boosters(LGBMRegressor, XGBRegressor, CatBoostRegressor, HistGradientBoostingRegressor)
CLASSIFIERS = boosters(LGBMClassifier, XGBClassifier, CatBoostClassifier, HistGradientBoostingClassifier)


def staged(library, trees, x, n):
    """The predictions after each of the first n rounds."""
    if library == "lightgbm":
        return [trees.predict(x, num_iteration=at + 1) for at in range(n)]
    if library == "xgboost":
        return [trees.predict(x, iteration_range=(0, at + 1)) for at in range(n)]
    return list(trees.staged_predict(x))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("library", REGRESSORS)
def test_the_rounds_are_those_of_least_weighted_loss_and_are_refitted_on_all_rows(library):
    make, held = REGRESSORS[library], FOLD == 0
    fitted = pe.EarlyStopped(make(40), patience=40).fit(FRAME, sample_weight="w", **TASK)
    stages = staged(library, make(40).fit(X[~held], Y[~held], sample_weight=W[~held]), X[held], 40)
    assert 1 < fitted.n_rounds == np.argmin([W[held] @ (one - Y[held]) ** 2 for one in stages]) + 1 < 40
    expected = make(fitted.n_rounds).fit(X, Y, sample_weight=W).predict(X)
    assert_allclose(pickle.loads(pickle.dumps(fitted)).predict(FRAME)["prediction"], expected, atol=1e-6)


@pytest.mark.parametrize("library", CLASSIFIERS)
@pytest.mark.parametrize("options", [{"target": "label", "pos_label": "bad"}, {"target": "kind"}])
def test_text_features_and_labels_need_no_encoding(library, options):
    frame = FRAME.with_columns(town=pl.when(pl.int_range(400) % 8 > 0).then("town").otherwise(pl.lit("only in 0")))
    fitted = pe.EarlyStopped(CLASSIFIERS[library](500), patience=3).fit(
        frame, **TASK | options | {"features": ["a", "town"]}
    )
    # With the labels the wrong way round, the first round would be the best.
    assert 2 < fitted.n_rounds < 60


def test_a_class_that_only_the_stopping_rows_have_is_left_out_of_them():
    frame = FRAME.with_columns(kind=pl.when(pl.int_range(400) == 0).then(pl.lit("rare")).otherwise("kind"))
    fitted = pe.EarlyStopped(CLASSIFIERS["lightgbm"](50), patience=3).fit(frame, **TASK | {"target": "kind"})
    assert fitted.predict(frame)["prediction"].struct.fields == ["rare", "u", "v", "w"]


def test_every_inner_split_gives_its_rounds_and_the_mean_is_taken():
    fitted = pe.EarlyStopped(REGRESSORS["lightgbm"](200), patience=4, inner="cv", n_jobs=2).fit(FRAME, **TASK)
    expected = []
    for held in np.arange(4)[:, None] == FOLD:
        stop = {"eval_X": X[held], "eval_y": Y[held], "callbacks": [lightgbm.early_stopping(4, verbose=False)]}
        expected.append(REGRESSORS["lightgbm"](200).fit(X[~held], Y[~held], **stop).best_iteration_)
    assert (fitted.rounds_by_split, fitted.n_rounds) == (tuple(expected), round(np.mean(expected)))


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_stopping_rows_pass_through_steps_fitted_without_them(weight):
    class Watched(LGBMRegressor):
        def fit(self, x, y, sample_weight=None, **options):
            seen.append(options.get("eval_X"))
            return super().fit(x, y, sample_weight, **options)

    seen, held = [], FOLD == 0
    inner = Pipeline([("nothing", "passthrough"), ("trees", Watched(n_estimators=5, **QUIET))])
    pe.EarlyStopped(make_pipeline(StandardScaler(), inner)).fit(FRAME, sample_weight=weight, **TASK)
    scaler = StandardScaler().fit(X[~held], sample_weight=W[~held] if weight else None)
    assert_allclose(seen[0], scaler.transform(X[held]))
    assert seen[1:] == [None]


def test_a_target_encoder_cannot_leak_into_the_stopping_rows():
    class Watched(LGBMRegressor):
        def fit(self, x, y, **options):
            seen.append(options.get("eval_X"))
            return super().fit(x, y, **options)

    seen, frame = [], FRAME.with_columns(id=pl.int_range(400).cast(pl.String))
    pipeline = make_pipeline(TargetEncoder(), Watched(n_estimators=5, **QUIET))
    pe.EarlyStopped(pipeline).fit(frame, **TASK | {"features": "id"})
    # An encoder that had seen these rows would give each its own target.
    assert_allclose(np.ravel(seen[0]), np.full(100, Y[FOLD != 0].mean()))


def test_catboost_refits_at_the_learning_rate_that_it_was_stopped_at():
    trees = CatBoostRegressor(iterations=300, depth=2, verbose=0, thread_count=1, allow_writing_files=False)
    fitted, held = pe.EarlyStopped(trees, patience=3).fit(FRAME, **TASK), FOLD == 0
    stopped = trees.fit(X[~held], Y[~held], eval_set=(X[held], Y[held]), early_stopping_rounds=3)
    assert fitted.estimator.learning_rate_ == pytest.approx(stopped.learning_rate_)
    assert fitted.estimator.tree_count_ == fitted.n_rounds == stopped.tree_count_


def test_histogram_boosting_does_not_stop_its_refit_on_random_rows():
    trees = HistGradientBoostingRegressor(max_iter=30, early_stopping=True)
    assert not pe.EarlyStopped(trees, patience=2).fit(FRAME, **TASK).estimator.do_early_stopping_


@pytest.mark.parametrize("name", ["num_leaves", "lgbmregressor__num_leaves", "model__num_leaves"])
def test_a_grid_reaches_the_booster_without_a_prefix(name):
    trees = pe.EarlyStopped(make_pipeline(StandardScaler(), REGRESSORS["lightgbm"](20)))
    grid = {name: [3], "patience": [2], "standardscaler__with_mean": [False]}
    fitted = pe.Tuned(pe.Conformal(trees, inner="dev"), grid, metric="mse", inner="dev").fit(FRAME, **TASK)
    scaler, booster = fitted.model.model.estimator
    assert (booster.num_leaves, scaler.with_mean) == (3, False)
    with pytest.raises(pe.InputError, match='LGBMRegressor has no parameter "num_leafs"'):
        pe.Tuned(trees, {"num_leafs": [3]}, metric="mse")


def test_the_rounds_show_among_the_parameters():
    trees = pe.EarlyStopped(REGRESSORS["lightgbm"](30), patience=2)
    cv = pe.cross_validate(FRAME, trees, metrics="mse", **TASK)
    assert cv.params["n_rounds"][0] == trees.fit(FRAME.filter(pl.col("fold") > 0), **TASK).n_rounds


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LGBMRegressor, {}, "is a class"),
        (Ridge(), {}, "Ridge cannot be stopped early"),
        (make_pipeline(LGBMRegressor(), Ridge()), {}, "Ridge cannot be stopped early"),
        (pe.Calibrated(LGBMClassifier()), {}, "Other wrappers go around"),
        (XGBRegressor(early_stopping_rounds=5), {}, "sets early_stopping_rounds.*patience="),
        (XGBRegressor(callbacks=[EarlyStopping(rounds=5)]), {}, "EarlyStopping callback.*patience="),
        (LGBMRegressor(boosting_type="dart"), {}, "stopping early, on fold 0: LightGBM cannot stop dart"),
        (LGBMRegressor(), {"patience": 0}, "patience must be a whole number"),
        (LGBMRegressor(), {"inner": "all"}, 'inner must be "cv" or "dev"'),
    ],
)
def test_bad_arguments(estimator, options, message):
    with pytest.raises(pe.InputError, match=f"^EarlyStopped.*{message}"):
        pe.EarlyStopped(estimator, **options).fit(FRAME, **TASK)


@pytest.mark.filterwarnings("ignore:`XGBRFRegressor` is deprecated")
def test_a_forest_has_no_rounds_to_choose():
    with pytest.raises(pe.InputError, match="all its trees in one round"):
        pe.EarlyStopped(XGBRFRegressor())


def test_the_advice_on_one_cutoff_works():
    frame, trees = FRAME.with_columns(t=pl.int_range(400)), pe.EarlyStopped(REGRESSORS["lightgbm"](9))

    def validated(**options):
        return pe.cross_validate(frame, trees, metrics="mse", **TASK | {"folds": pe.forward_splits("t", **options)})

    with pytest.raises(pe.InputError, match=r"Raise min_train.*add an earlier cutoff"):
        validated(cutoffs=[300])
    with pytest.raises(pe.InputError, match="Add an earlier cutoff"):
        validated(cutoffs=[300], min_train=2)
    assert validated(cutoffs=[200, 300], min_train=2).predictions["row"].to_list() == list(range(300, 400))


@pytest.mark.parametrize(("kind", "options"), [(LGBMClassifier, QUIET), (XGBClassifier, {"n_jobs": 1})])
def test_a_metric_without_weights_stops_a_model_with_class_weights(kind, options):
    def squared_error(truth, prediction):
        return np.mean((truth - prediction) ** 2)

    options = {**options, "n_estimators": 30, "max_depth": 3, "scale_pos_weight": 3}
    frame = FRAME.with_columns(y=pl.col("y") > 0)
    model = pe.EarlyStopped(kind(eval_metric=squared_error, **options))
    train, dev = frame.filter(pl.col("fold") != 0), frame.filter(fold=0)
    trees = kind(**options).fit(train["a", "b"].to_numpy(), train["y"].to_numpy())
    limits = [{"num_iteration": n} if kind is LGBMClassifier else {"iteration_range": (0, n)} for n in range(1, 31)]
    shares = [trees.predict_proba(dev["a", "b"].to_numpy(), **limit)[:, 1] for limit in limits]
    assert model.fit(frame, **TASK).n_rounds == 1 + np.argmin([squared_error(dev["y"].to_numpy(), p) for p in shares])
    with pytest.raises(pe.InputError, match="takes no sample_weight"):
        model.fit(frame, sample_weight="w", **TASK)
