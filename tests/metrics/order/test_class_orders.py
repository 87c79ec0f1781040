"""Every average of the metrics of order, against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import plframe_eval as pe

ORACLES = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}
BY_CLASS = {2: "2", 0: "0", 1: "1"}


def rows(size=90):
    random = np.random.default_rng(0)
    y = random.choice(3, size, p=[0.55, 0.3, 0.15])
    scores = random.integers(1, 5, (size, 3)) + 2.0 * np.eye(3)[y]
    frame = pl.DataFrame(scores / scores.sum(axis=1, keepdims=True), schema=["0", "1", "2"])
    return frame.with_columns(y=y, w=random.integers(0, 4, size), g=np.arange(size) % 2, s=pl.struct("0", "1", "2"))


def expected(name, frame, average, weight=None):
    truth, scores = np.eye(3)[frame["y"]], frame["0", "1", "2"].to_numpy()
    average = None if average == "per_class" else average
    return np.atleast_1d(ORACLES[name](truth, scores, average=average, sample_weight=weight and frame[weight])).tolist()


def values(column):
    column = column.explode() if column.dtype == pl.List else column
    return (column.struct.field("value") if column.dtype == pl.Struct else column).to_list()


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "per_class"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_each_average_is_scikit_learns(name, average, weight):
    # The engine bears on the average's plan, which both metrics share, so each takes one.
    engine = "streaming" if name == "roc_auc" else "in-memory"
    frame = rows()
    holed = pl.concat([frame, frame.head(2).with_columns(y=None)]).lazy()
    options = {"average": average, "sample_weight": weight, "missing": "drop"}
    found = holed.select(getattr(pe, name)("y", "s", **options)).collect(engine=engine)
    assert values(found[name]) == pytest.approx(expected(name, frame, average, weight))
    by_group = [value for g in (0, 1) for value in expected(name, frame.filter(g=g), average, weight)]
    found = holed.group_by("g").agg(getattr(pe, name)("y", BY_CLASS, **options)).sort("g").collect(engine=engine)
    assert values(found[name]) == pytest.approx(by_group)
    found = pe.evaluate(holed, "y", "s", metrics=name, by="g", **options).collect()
    assert found["value"].to_list() == pytest.approx(by_group)


def test_pairs_of_classes_are_weighted_by_their_rows():
    frame = rows()
    oracle = roc_auc_score(frame["y"], frame["0", "1", "2"].to_numpy(), multi_class="ovo", average="weighted")
    metric = pe.metric("roc_auc", multiclass="ovo", average="weighted")
    assert frame.select(pe.roc_auc("y", "s", **metric.options)).item() == pytest.approx(oracle)
    assert pe.evaluate(frame, "y", "s", metrics=metric)["value"].item() == pytest.approx(oracle)


def test_a_class_that_does_not_occur_is_null_and_left_out_of_the_means():
    frame = pl.DataFrame({"y": [0, 10, 0], "a": [3, 2, 1], "b": [0, 1, 0]})
    scores = {10: "b", 2: "b", 0: "a"}
    found = frame.select(pe.roc_auc("y", scores, average="per_class")).unnest("roc_auc")
    assert found.rows() == [("0", 0.5), ("2", None), ("10", 1.0)]
    assert frame.select(pe.roc_auc("y", scores, average="weighted")).item() == pytest.approx(2 / 3)
    assert frame.clear().select(pe.roc_auc("y", scores, average="micro")).item() is None


def test_one_score_has_nothing_to_average():
    with pytest.raises(pe.InputError, match="average= is for scores by class"):
        rows().select(pe.average_precision("g", "0", average="weighted"))


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_more_pairs_of_classes_than_are_planned_at_once(average):
    random = np.random.default_rng(0)
    y, p, g = random.integers(0, 11, 400), random.dirichlet(np.ones(11), 400), np.arange(400) % 2
    metrics = [pe.metric("roc_auc", multiclass="ovo", average=average, name="pairs"), "roc_auc"]
    found = pe.evaluate(pl.DataFrame({"y": y, "p": p, "g": g}), "y", "p", metrics=metrics, by="g")["value"]
    options = [{"multi_class": "ovo", "average": average}, {"multi_class": "ovr"}]
    expected = [roc_auc_score(y[g == part], p[g == part], **option) for part in (0, 1) for option in options]
    assert found.to_list() == pytest.approx(expected, rel=1e-12)
