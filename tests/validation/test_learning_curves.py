from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import BaseEstimator, RegressorMixin

import plframe_eval as pe

RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame({"id": range(200), "x": RANDOM.normal(size=200)}).with_columns(
    y=pl.col("x") + RANDOM.normal(size=200), user=pl.col("id") % 40, day=pl.col("id") * 7 % 50, w=pl.col("id") % 3 + 1
)
FRAME = FRAME.with_columns(stored=pe.kfold(4, group="user"))
USUAL = {"features": ["id", "x"], "target": "y", "folds": pe.kfold(2), "metrics": "mae"}
SEEN = []


class Recorder(RegressorMixin, BaseEstimator):
    def __init__(self, value=0.0):
        self.value = value

    def fit(self, x, y):
        SEEN.append(FRAME[x["id"]])
        return self

    def predict(self, x):
        return np.full(len(x), self.value)


def trained_on(model=None, frame=FRAME, **options):
    """The training rows of each fit: by size, then by split."""
    SEEN.clear()
    pe.learning_curve(frame, model or Recorder(), **USUAL | {"sizes": [0.2, 0.5, 1]} | options)
    return list(SEEN)


def test_the_full_size_is_cross_validation_and_a_smaller_one_is_a_fit_on_its_rows():
    options = USUAL | {"metrics": ["mae", "r2"], "sample_weight": "w"}
    curve = pe.learning_curve(FRAME, pe.Linear(), sizes=[1, 0.2], **options)
    cv = pe.cross_validate(FRAME, pe.Linear(), train_scores=True, **options)
    assert curve.columns == ["model", "size", "n_train", "split", "metric", "train", "test"]
    assert curve["n_train"].to_list() == [20] * 4 + [100] * 4
    assert curve["test"][4:].to_list() == pytest.approx(cv.scores["value"].to_list())
    assert curve["train"][4:].to_list() == pytest.approx(cv.train_scores["value"].to_list())

    train, test = trained_on()[0], pe.train_test(FRAME, USUAL["folds"])[0][1]
    fitted = pe.Linear().fit(train, features=["id", "x"], target="y", sample_weight="w")
    errors = [
        fitted.predict(rows).select(pe.mae("y", "prediction", sample_weight="w")).item() for rows in (train, test)
    ]
    assert curve.select("train", "test").row(0) == pytest.approx(errors)


def test_sizes_are_nested_and_follow_the_seed():
    small, medium, full = (set(rows["id"]) for rows in trained_on()[::2])
    assert small < medium < full == set(pe.indices(FRAME, USUAL["folds"])[0][0])
    assert set(trained_on(seed=1)[0]["id"]) != small


@pytest.mark.parametrize(
    ("options", "whole"),
    [
        ({"folds": pe.kfold(4, group="user")}, True),
        ({"folds": "stored"}, True),
        ({"folds": "stored", "frame": FRAME.lazy(), "group": "user"}, True),
        ({"folds": pe.kfold(4)}, False),
    ],
)
def test_groups_go_whole(options, whole):
    first = trained_on(**options)[0]
    assert first.height == 30
    assert (first["user"].n_unique() == 6) == whole


@pytest.mark.parametrize("folds", [pe.forward_splits("day", cutoffs=[40]), pe.time_holdout("day", 40)])
def test_the_oldest_rows_go_first(folds):
    found = [(rows["day"].min(), rows["day"].max(), rows.height) for rows in trained_on(folds=folds)]
    assert found == [(32, 39, 32), (20, 39, 80), (0, 39, 160)]


def test_classes_shrink_in_proportion():
    options = {"folds": pe.holdout({"train": 0.9, "test": 0.1}, stratify=pl.col("id") < 20), "metrics": "brier"}
    frame = FRAME.with_columns(y=(pl.col("id") < 20).cast(pl.Int8))
    for seed in range(3):
        assert (trained_on(frame=frame, sizes=[0.5], seed=seed, **options)[0]["id"] < 20).sum() in (8, 9, 10)


def test_a_wrapper_splits_only_the_rows_that_are_left():
    options = {"folds": "stored", "sizes": [0.5]}
    allowed = set(trained_on(**options)[0]["id"])
    fits = trained_on(pe.Tuned(Recorder(), {"value": [0.0, 1.0]}, metric="mae"), **options)[:7]
    assert all(set(rows["id"]) < allowed for rows in fits[:-1])
    assert set(fits[-1]["id"]) == allowed


def test_too_few_rows_for_inner_splits_are_refused_before_any_fit():
    with pytest.raises(pe.InputError, match=r"at size 0\.01: too few folds"):
        trained_on(pe.Tuned(Recorder(), {"value": [0.0, 1.0]}, metric="mae"), folds="stored", sizes=[0.01, 1])
    assert not SEEN


def test_threads_and_a_cluster_give_the_same_curve(client):
    alone = pe.learning_curve(FRAME, pe.Linear(), **USUAL)
    for options in ({"n_jobs": 2}, {"client": client}):
        assert_frame_equal(pe.learning_curve(FRAME.lazy(), pe.Linear(), **USUAL, **options), alone)


@pytest.mark.parametrize("sizes", [[], [0], [50, 100], "half", [float("nan")]])
def test_sizes_are_shares(sizes):
    with pytest.raises(pe.InputError, match="learning_curve: sizes are shares"):
        trained_on(sizes=sizes)


@pytest.mark.parametrize("seed", range(3))
def test_every_size_has_one_of_a_few_positive_users(seed):
    frame = pl.DataFrame({"user": np.arange(300) // 5, "x": np.random.default_rng(0).normal(size=300)})
    frame = frame.with_columns(y=pl.col("user") < 6)
    task = {"features": "x", "target": "y", "folds": pe.kfold(5, stratify="y", group="user"), "metrics": "roc_auc"}
    curve = pe.learning_curve(frame, pe.Logistic(1), seed=seed, **task)
    assert curve.select("train", "test").null_count().row(0) == (0, 0)
    assert (curve["n_train"] / 240 - curve["size"]).abs().max() < 0.05


def test_a_size_too_small_to_fit_scores_null():
    frame = pl.DataFrame({"day": range(40), "y": [1, 0] * 10 + [0] * 10 + [1, 0] * 5})
    task = {"features": "day", "target": "y", "folds": pe.time_holdout("day", 30), "metrics": "brier"}
    with pytest.warns(pe.InputWarning, match=r"null for 1 fit on fewer rows.*size 0\.2"):
        curve = pe.learning_curve(frame, pe.Logistic(1), sizes=[0.2, 1], **task)
    assert curve["test"].is_null().to_list() == [True, False]
    with pytest.raises(pe.InputError, match="every fit failed"):
        pe.learning_curve(frame, pe.Logistic(1), sizes=[0.2], **task)


@pytest.mark.parametrize("target", ["two", "three"])
def test_scoring_all_fits_in_one_query_gives_what_scoring_each_does(monkeypatch, target):
    x = np.random.default_rng(0).normal(size=90)
    frame = pl.DataFrame({"x": x, "two": np.sin(3 * x) > 0, "three": np.arange(90) % 2 + (x > 1.5)})
    models = {"plain": pe.Logistic(1.0), "mean": pe.Baseline()}
    options = {"metrics": ["roc_auc", "f1", "log_loss"], "threshold": 0.5 if target == "two" else None}
    curve = partial(pe.learning_curve, frame, models, features=["x"], target=target, folds=pe.kfold(3), **options)
    together = curve()
    monkeypatch.setattr("plframe_eval.validation.learning_curves.MOST_WAITING_ROWS", 0)
    assert_frame_equal(together, curve(), rel_tol=1e-12)


def test_predictions_that_a_metric_refuses_are_blamed_on_their_own_fit():
    frame = pl.DataFrame({"x": range(30), "y": range(1, 31)})
    models = {"fine": pl.col("x") + 1.0, "negative": -5.0 - pl.col("x")}
    with pytest.raises(pe.InputError, match='the model "negative" failed at size 1 on split 0'):
        pe.learning_curve(frame, models, target="y", folds=pe.kfold(3), metrics="rmsle")
