import functools
import os
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, log_loss, ndcg_score, roc_auc_score
from sklearn.model_selection import cross_val_predict, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import plframe_eval as pe

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
FRAME = pl.DataFrame(X, list("abc")).with_columns(
    y=X[:, 0] + RNG.normal(size=120),
    label=pl.when(pl.col("a") + RNG.normal(size=120) > 0).then(pl.lit("bad")).otherwise(pl.lit("ok")),
    kind=np.array(["z", "m", "a"])[(X + RNG.normal(size=(120, 3))).argmax(axis=1)],
    w=RNG.integers(0, 4, 120),
    fold=np.arange(120) % 4,
    user=np.arange(120) // 24,
)
OPTIONS = {"features": list("abc"), "target": "y", "folds": "fold", "metrics": "mse"}
FOLDS = pe.indices(FRAME, "fold")


class Fussy(RegressorMixin, BaseEstimator):
    """Fails when it has more rows than `most`."""

    def __init__(self, most=0):
        self.most = most

    def fit(self, x, y):
        if len(x) > self.most:
            raise ZeroDivisionError("too many")
        return self

    def predict(self, x):
        return np.zeros(len(x))


@pytest.mark.parametrize("model", [LogisticRegression(solver="newton-cholesky", tol=1e-12), pe.Logistic(1)])
def test_weighted_predictions_and_scores_equal_scikit_learns(model):
    options = {"target": "label", "pos_label": "bad", "sample_weight": "w", "threshold": 0.4, "keep": "user"}
    cv = pe.cross_validate(FRAME, model, **OPTIONS | options | {"metrics": ["roc_auc", "f1"]})
    y, w = (FRAME["label"] == "bad").to_numpy(), FRAME["w"].to_numpy()
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    p = cross_val_predict(peer, X, y, cv=FOLDS, method="predict_proba", params={"sample_weight": w})[:, 1]
    assert cv.predictions.columns == ["row", "split", "model", "label", "prediction", "user", "w"]
    assert_frame_equal(cv.predictions.select("label", "user", "w"), FRAME.select("label", "user", "w"))
    assert_allclose(cv.predictions["prediction"], p, atol=1e-8)
    expected = [
        (roc_auc_score(y[t], p[t], sample_weight=w[t]), f1_score(y[t], p[t] >= 0.4, sample_weight=w[t]))
        for _, t in FOLDS
    ]
    assert_allclose(cv.scores["value"], np.ravel(expected))
    assert cv.summary["pooled"][0] == pytest.approx(roc_auc_score(y, p, sample_weight=w))


def test_multiclass_equals_scikit_learns():
    frame = FRAME.cast({"kind": pl.Enum(["m", "z", "a"])})
    cv = pe.cross_validate(frame, GaussianNB(), **OPTIONS | {"target": "kind", "metrics": ["log_loss", "f1"]})
    y = FRAME["kind"].to_numpy()
    p = cross_val_predict(GaussianNB(), X, y, cv=FOLDS, method="predict_proba")
    assert_allclose(cv.predictions["prediction"].struct.unnest().select("a", "m", "z"), p)
    labels = np.array(["a", "m", "z"])[p.argmax(axis=1)]
    assert_allclose(cv.summary["pooled"], [log_loss(y, p), f1_score(y, labels, average="macro")])


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), pe.Logistic(1), pe.Baseline()])
def test_a_class_absent_from_training_gets_probability_zero_and_a_warning(model):
    frame = pl.DataFrame({"x": range(6), "y": list("aabcbc"), "fold": [0, 0, 1, 1, 2, 2]})
    with pytest.warns(UserWarning, match='no "y" of class "a", so it gets probability 0'):
        cv = pe.cross_validate(frame, model, features="x", target="y", folds="fold", metrics="accuracy")
    first = cv.predictions.filter(split=0)["prediction"].struct.unnest()
    assert first["a"].to_list() == [0, 0]
    assert_allclose(first.sum_horizontal(), 1)


def test_top_k_metrics_average_over_queries():
    frame = FRAME.with_columns(y=pl.col("y").abs().round())
    cv = pe.cross_validate(frame, pe.Ridge(), **OPTIONS | {"metrics": [pe.metric("ndcg", k=3), "mse"]}, query="user")
    lists = [rows for _, rows in cv.predictions.group_by("split", "user") if rows["y"].sum()]
    values = [(rows["split"][0], ndcg_score([rows["y"]], [rows["prediction"]], k=3)) for rows in lists]
    expected = [np.mean([value for split, value in values if split == at]) for at in range(4)]
    assert_allclose(cv.scores.filter(metric="ndcg")["value"], expected)
    assert cv.summary["pooled"][0] == pytest.approx(np.mean([value for _, value in values]))


def test_features_by_name_and_as_expressions():
    sets = {"raw": ["a"], "squared": ["a", (pl.col("a") ** 2).alias("a2")]}
    cv = pe.cross_validate(FRAME, pe.Ridge(), **OPTIONS | {"features": sets})
    expected = cross_val_predict(Ridge(), np.column_stack([X[:, 0], X[:, 0] ** 2]), FRAME["y"], cv=FOLDS)
    assert cv.summary["model"].to_list() == ["raw", "squared"]
    assert_allclose(cv.predictions.filter(model="squared")["prediction"], expected)


@pytest.mark.parametrize("model", [pe.Ridge(), Ridge()])
def test_a_bootstrapped_row_counts_as_often_as_it_was_drawn(model):
    folds = pe.bootstrap_splits(2)
    cv = pe.cross_validate(FRAME, model, **OPTIONS | {"folds": folds})
    train, test = pe.indices(FRAME, folds)[1]
    assert len(set(train)) < len(train)
    assert cv.predictions.filter(split=1)["row"].to_list() == test.tolist()
    assert_allclose(
        cv.predictions.filter(split=1)["prediction"], Ridge().fit(X[train], FRAME["y"][train]).predict(X[test])
    )


def test_dropped_rows_keep_the_inputs_row_numbers():
    frame = FRAME.with_columns(y=pl.when(pl.col("fold") > 0, pl.int_range(120) != 5).then("y"))
    with pytest.raises(pe.InputError, match=r'"y" has 31 missing values \(null or NaN\). Pass missing="drop"'):
        pe.cross_validate(frame, pe.Ridge(), **OPTIONS)
    cv = pe.cross_validate(frame, pe.Ridge(), missing="drop", **OPTIONS)
    complete = pe.cross_validate(frame.drop_nulls(), pe.Ridge(), **OPTIONS)
    assert cv.predictions["row"].to_list() == frame["y"].is_not_null().arg_true().to_list()
    assert_allclose(cv.predictions["prediction"], complete.predictions["prediction"])
    assert cv.scores.select("value", "n").row(0) == (None, 0)
    assert cv.summary.select("n_splits", "n_undefined").row(0) == (4, 1)


USUAL_NAMES = ("a", "b", "user", "label", "w")


@functools.cache
def under_names(a, b, c, target, weight):
    """The scores and predictions of deeply nested models, on columns of these names."""
    frame = FRAME.rename(dict(zip(USUAL_NAMES, [a, b, c, target, weight], strict=True)))
    tuned = pe.Tuned(pe.Logistic(), {"alpha": [1, 50]}, metric="log_loss", inner="dev")
    stack = pe.Stack([{"m": tuned, "prediction": pe.Baseline(by=c), "tree": GaussianNB()}, {"last": pe.Logistic(1)}])
    options = {"features": [a, b], "target": target, "sample_weight": weight, "pos_label": "bad", "folds": "fold"}
    model = pe.Thresholded(stack, metric="f1", inner_folds=pe.kfold(4))
    cv = pe.cross_validate(
        frame, model, metrics=["f1", "mse"], **options | {"folds": pe.holdout({"train": 0.7, "test": 0.3})}
    )
    return cv.scores, stack.fit(frame, **options).predict(frame.lazy(), name="out").collect()["out"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ("^a.*$", "*", "a b.[c]", "", "^w$"),
        ("prediction", "split", "row", "value", "key"),
        ("model", "total 0", "m", "score", "n"),
    ],
)
def test_names_are_literal_and_never_collide(names):
    (scores, predictions), expected = under_names(*names), under_names(*USUAL_NAMES)
    assert_frame_equal(scores, expected[0])
    assert_allclose(predictions, expected[1])


def test_a_name_like_a_pattern_may_have_missing_values_or_several_classes():
    frame = FRAME.select(pl.when(pl.col("w") > 0).then("a"), "user", "kind", "fold")
    odd = frame.rename({"a": "^x$", "user": "^u$", "kind": "^y$"})
    model = pe.Logistic(1, missing="impute")
    options = {"folds": "fold", "metrics": "log_loss"}
    expected = pe.cross_validate(frame, model, features=["a", "user"], target="kind", **options)
    assert_frame_equal(
        pe.cross_validate(odd, model, features=["^x$", "^u$"], target="^y$", **options).scores, expected.scores
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ["A"]}, 'no column "A"'),
        ({"features": ["a", "y"]}, 'the feature "y" is the target'),
        ({"features": {"frist": ["a"]}}, 'names "frist", which is no model. Did you mean "first"'),
        ({"features": {"first": ["a"]}}, '"second": features= is needed'),
        ({"metrics": "msee"}, 'no metric "msee"'),
        ({"metrics": "ndcg"}, "Pass query="),
        ({"query": "user"}, "query= is for top-k metrics"),
        ({"metrics": "roc_auc"}, "holds fractions"),
        ({"target": "label", "pos_label": "bad", "metrics": "f1"}, "Pass threshold="),
        ({"target": "w", "metrics": "log_loss"}, "needs a probability for each class"),
        ({"target": pl.col("y").alias("model")}, 'their own "model"'),
        ({"keep": pl.col("a").alias("split")}, 'already has a column "split"'),
        ({"keep": pl.col("a").alias("y")}, 'already has a column "y"'),
        ({"folds": pe.kfold(2)}, "too few folds remain.*n_splits.*inner_folds="),
        ({"folds": pe.holdout({"train": 0.5, "test": 0.5})}, "too few folds remain"),
        ({"folds": pe.forward_splits("user")}, "min_train"),
        ({"features": ["a", pl.when(pl.col("b") > 0).then("b")]}, '"second": the feature "b" is null or NaN'),
        ({"ci": 95}, "between 0 and 1"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"client": "tcp://somewhere"}, "must be a dask.distributed.Client"),
    ],
)
def test_bad_input_is_refused_before_any_fit(change, message):
    models = {"first": Fussy(), "second": pe.Tuned(pe.Ridge(), {"alpha": [1, 2]}, metric="mse")}
    with pytest.raises(pe.InputError, match=f"^cross_validate: .*{message}"):
        pe.cross_validate(FRAME, models, **OPTIONS | change)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (pe.Baseline(by="user"), {"features": pl.col("user") * 0}, 'two different columns are called "user"'),
        (pe.Baseline(by="user"), {"target": (pl.col("user") > 2).alias("z")}, '"user" holds the target'),
        (pe.Logistic(), {"target": pl.col("y").sign()}, "labels of -1 and 1"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(model, change, message):
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(FRAME, model, **OPTIONS | change)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Decimal(5, 1), pl.String, pl.Categorical])
def test_classes_of_any_type_give_the_same_scores(dtype):
    frame = FRAME.with_columns(pl.col("w").cast(pl.String).cast(dtype))
    options = OPTIONS | {"target": "w", "metrics": ["log_loss", "accuracy"]}
    assert_frame_equal(*(pe.cross_validate(one, pe.Logistic(), **options).scores for one in (frame, FRAME)))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_failure_names_the_model_and_the_split(n_jobs):
    with pytest.raises(
        pe.InputError, match=r'"fussy" failed on split 2 \(.*3\): ZeroDivisionError: too many'
    ) as caught:
        pe.cross_validate(FRAME, {"fussy": Fussy(50)}, n_jobs=n_jobs, **OPTIONS | {"folds": pe.forward_splits("user")})
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_failure_loses_nothing_else():
    models, options = {"mean": pe.Baseline(), "fussy": Fussy(50)}, OPTIONS | {"folds": pe.forward_splits("user")}
    alone = pe.cross_validate(FRAME, {"mean": pe.Baseline()}, **options)
    with pytest.raises(pe.InputError, match="failed on split 2") as caught:
        pe.cross_validate(FRAME, models, **options)
    with pytest.warns(UserWarning, match=r'"fussy" failed on split \d+ .*too many. Its scores there are null'):
        warned = pe.cross_validate(FRAME, dict(reversed(models.items())), on_failure="warn", **options)
    for cv in (caught.value.partial, warned):
        assert_frame_equal(cv.scores.filter(model="mean"), alone.scores)
        assert cv.scores.filter(model="fussy").drop_nulls()["split"].unique().sort().to_list() == [0, 1]
        assert cv.predictions.filter(model="fussy")["split"].unique().sort().to_list() == [0, 1]
    with pytest.raises(pe.InputError, match="every fit failed"):
        pe.cross_validate(FRAME, Fussy(0), on_failure="warn", **options)


def test_threads_and_dask_change_nothing(client):
    tuned = pe.Tuned(pe.Logistic(), {"alpha": [0.1, 10]}, metric="log_loss", inner_folds=pe.kfold(3, group="user"))
    models = {"tuned": tuned, "stack": pe.Stack([{"nb": GaussianNB()}, {"blend": pe.Logistic()}], n_jobs=2)}
    options = OPTIONS | {"target": "kind", "metrics": "log_loss"}
    alone = pe.cross_validate(FRAME, models, **options)
    for parallel in ({"n_jobs": -1}, {"client": client}):
        cv = pe.cross_validate(FRAME.lazy(), models, **options, **parallel)
        assert_frame_equal(cv.predictions, alone.predictions, check_exact=True)
        assert_frame_equal(cv.params, alone.params)


def test_dask_fits_elsewhere_and_reports_failures_and_warnings(client):
    class Where:
        def fit(self, x, y):
            self.process = os.getpid()

        def predict(self, x):
            return np.full(len(x), self.process)

    workers = set(client.run(os.getpid).values())
    assert set(pe.cross_validate(FRAME, Where(), client=client, **OPTIONS).predictions["prediction"]) <= workers
    twice = FRAME.with_columns(b="a")
    with pytest.raises(pe.InputError, match=r'"Linear" failed on split 0 .*collinear'):
        pe.cross_validate(twice, pe.Linear(), client=client, **OPTIONS)
    with pytest.warns(UserWarning, match="cannot win: alpha=0"):
        pe.nested_cv(twice, pe.Ridge(), {"alpha": [0, 1]}, client=client, **OPTIONS)


def test_a_pickled_result_has_its_audit_but_not_the_features():
    wide = pl.DataFrame(RNG.normal(size=(2000, 40))).with_columns(y=RNG.normal(size=2000), t=pl.int_range(2000) // 500)
    cv = pe.cross_validate(
        wide, pe.Ridge(), features=wide.columns[:40], target="y", folds=pe.forward_splits("t"), metrics="mae"
    )
    data = pickle.dumps(cv)
    assert len(data) < wide.estimated_size() / 4
    again = pickle.loads(data)
    assert_frame_equal(again.summary, cv.summary)
    assert again._setting.audit.table()["check"].to_list() == ["time", "duplicates", "balance", "size"] * 3


def test_kept_models_training_scores_and_timings_equal_scikit_learns():
    cv = pe.cross_validate(FRAME, {"ridge": Ridge()}, **OPTIONS, keep_models=True, train_scores=True)
    options = {"scoring": "neg_mean_squared_error", "return_train_score": True, "return_estimator": True}
    theirs = cross_validate(Ridge(), X, FRAME["y"], cv=FOLDS, **options)
    assert cv.train_scores.schema == cv.scores.schema
    assert cv.train_scores["n"].to_list() == [90] * 4
    assert_allclose(cv.train_scores["value"], -theirs["train_score"])
    assert list(cv.models) == cv.timings.select("model", "split").rows() == [("ridge", split) for split in range(4)]
    assert_allclose(cv.models["ridge", 3].predict(FRAME)["prediction"], theirs["estimator"][3].predict(X))


def test_timings_tell_fitting_from_predicting_and_nothing_else_is_kept_unasked(monkeypatch):
    ticks = []
    monkeypatch.setattr("plframe_eval.validation.cross_validation.perf_counter", lambda: sum(ticks))

    class Slow(Fussy):
        def fit(self, x, y):
            ticks.append(20)
            return self

        def predict(self, x):
            ticks.append(3)
            return super().predict(x)

    cv = pe.cross_validate(FRAME, Slow(), **OPTIONS)
    assert cv.timings.select("fit_seconds", "predict_seconds").rows() == [(20, 3)] * 4
    assert cv.models is cv.train_scores is None


def test_a_result_pickled_without_timings_has_none():
    cv = pe.cross_validate(FRAME, pe.Linear(), **OPTIONS)
    for name in ("timings", "train_scores", "_kept"):
        del vars(cv)[name]
    loaded = pickle.loads(pickle.dumps(cv))
    assert loaded.timings.shape == (0, 4)
    assert loaded.models is loaded.train_scores is None


def test_a_cluster_sends_back_the_models_and_their_training_scores(client):
    options = OPTIONS | {"keep_models": True, "train_scores": True}
    here, there = (pe.cross_validate(FRAME, Ridge(), **options, client=one) for one in (None, client))
    assert_frame_equal(here.train_scores, there.train_scores)
    assert_frame_equal(here.importance(FRAME), there.importance(FRAME))


def test_splits_of_very_different_sizes_give_a_warning():
    with pytest.warns(UserWarning, match="the splits test from 10 to 110 rows, but each counts alike"):
        pe.cross_validate(FRAME, pe.Linear(), **OPTIONS | {"folds": (pl.int_range(120) < 10).cast(pl.Int8)})


DAYS = FRAME.with_columns(day=(pl.int_range(120) * 7 % 60).cast(pl.Date))


def test_a_backtests_predictions_have_their_origin_and_horizon():
    frame = DAYS.with_columns(pl.when(pl.col("w") > 0).then("y"))
    options = OPTIONS | {"folds": pe.forward_splits("day", every="1w", horizon="10d", last=3), "keep": "day"}
    found = pe.cross_validate(frame.lazy(), pe.Linear(), **options, missing="drop").predictions
    assert found.columns == ["row", "split", "model", "y", "prediction", "origin", "horizon", "day"]
    assert found["origin"].unique().sort().to_physical().to_list() == [32, 39, 46]
    assert ((found["day"] - found["origin"]).dt.total_days() + 1 == found["horizon"]).all()
    with pytest.raises(pe.InputError, match='already has a column "origin"'):
        pe.cross_validate(frame, pe.Linear(), **options | {"keep": pl.col("day").alias("origin")}, missing="drop")


@pytest.mark.parametrize(
    "folds",
    [
        pe.forward_splits("day", every="5d", horizon="10d", last=3, window="40d", gap="2d"),
        pe.purged_splits("day", n_groups=5, n_test=2, embargo="2d"),
    ],
)
def test_only_its_training_rows_move_a_nested_models_predictions_in_time(folds):
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.1, 30]}, metric="mse", inner="dev")
    models, options = {"tuned": tuned, "stack": pe.Stack([{"a": tuned}, {"b": pe.Ridge()}])}, OPTIONS | {"folds": folds}
    trains = pl.int_range(120).is_in(pe.indices(DAYS, folds)[0][0].tolist())
    before, outside, inside = (
        pe.cross_validate(DAYS.with_columns(pl.col("y") + change), models, **options).predictions.filter(split=0)
        for change in (0, ~trains * 99, trains * 99)
    )
    assert_allclose(outside["prediction"], before["prediction"], atol=1e-9)
    assert ((inside["prediction"] - before["prediction"]).abs() > 1).all()


def test_a_notebook_shows_names_as_text():
    assert (
        "<td>&lt;line&gt;</td><td>mse</td>"
        in pe.cross_validate(FRAME, {"<line>": pe.Linear()}, **OPTIONS)._repr_html_()
    )


def test_nested_cv_passes_the_search_on():
    search = {"space": {"alpha": list(range(1, 99))}, "n_candidates": 1, "seed": 3}
    tuned = pe.cross_validate(FRAME, pe.Tuned(pe.Ridge(), metric="mse", **search), **OPTIONS)
    assert_frame_equal(pe.nested_cv(FRAME, pe.Ridge(), **search, **OPTIONS).params, tuned.params)
    with pytest.raises(pe.InputError, match="race=True compares"):
        pe.nested_cv(FRAME, pe.Ridge(), race=True, inner="dev", **search, **OPTIONS)


def test_a_kept_column_is_not_replaced_by_a_learnt_option_of_its_name():
    options = OPTIONS | {"metrics": pe.metric("mase", scale=pe.Learn(pl.col("y").abs().mean())), "keep": "mase_scale"}
    with pytest.raises(pe.InputError, match="mase_scale"):
        pe.cross_validate(FRAME.with_columns(mase_scale=1), pe.Ridge(), **options)
