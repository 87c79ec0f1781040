import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plframe_eval as pe
from plframe_eval.evaluation.stored_estimates import stored_estimates
from plframe_eval.uncertainty.delta import of_tables
from tests.uncertainty.delta.widths import assert_as_wide_as_the_bootstrap

OPTIONS = {"sample_weight": "w", "cluster": "user"}
EACH = {"average": "per_class"}
F1 = {one: pe.metric("f1", average=one, name=one) for one in ("macro", "weighted", "samples")}
OVERALL = {one: pe.metric(one, average="macro") for one in ("mcc", "balanced_accuracy", "accuracy", "hamming_loss")}


def labelled(n, n_classes):
    """One label a row, `kind`, and several, `set`, with two models' guesses."""
    random = np.random.default_rng(0)
    kind, held = random.integers(n_classes, size=n), random.random((n, n_classes)) < 0.3
    columns = {"user": np.arange(n) % (n // 3), "g": np.arange(n) % 2, "w": random.uniform(0.5, 2, n)}
    for suffix, wrong in ("", 0), (" a", 0.6), (" b", 0.7):
        columns[f"kind{suffix}"] = np.where(random.random(n) < wrong, random.integers(n_classes, size=n), kind)
        flags = held ^ (random.random(held.shape) < wrong / 3)
        columns[f"set{suffix}"] = pl.Series([one.nonzero()[0].tolist() for one in flags], dtype=pl.List(pl.Int64))
    return pl.DataFrame(columns)


@pytest.mark.parametrize(
    ("truth", "n_classes", "metrics"),
    [
        ("kind", 6, [F1["weighted"], "f1", OVERALL["mcc"], OVERALL["balanced_accuracy"]]),
        ("set", 3, [F1["macro"], "f1", F1["samples"], OVERALL["hamming_loss"], OVERALL["accuracy"]]),
    ],
)
def test_the_ways_for_many_pairs_agree_with_the_slopes_in_the_pairs(monkeypatch, truth, n_classes, metrics):
    rows = labelled(300, n_classes)
    options = {"metrics": [pe.metric(one) if one == "f1" else one for one in metrics], "ci": 0.9, **EACH, **OPTIONS}

    def by_cluster():
        return stored_estimates(rows, truth, f"{truth} a", by="g", **options).explode("deviations").unnest("deviations")

    expected = by_cluster()
    monkeypatch.setattr(of_tables, "MOST_PAIRS", 22)
    found = by_cluster()
    assert not found.equals(expected)
    np.testing.assert_allclose(found["deviation"], expected["deviation"], atol=1e-6)
    np.testing.assert_allclose(found["below"] + found["above"], expected["below"] + expected["above"], rtol=0.15)


def test_each_of_many_classes_has_the_interval_of_that_class_against_the_rest(monkeypatch):
    monkeypatch.setattr(of_tables, "MOST_PAIRS", 4)
    rows, options = labelled(300, 6), {"metrics": "f1", "by": "g", "ci": 0.9}
    each = pe.evaluate(rows, "kind", "kind a", **options, **EACH).filter(metric="f1[2]")
    alone = pe.evaluate(rows, pl.col("kind") == 2, pl.col("kind a") == 2, **options)
    assert_frame_equal(each["lower", "upper", "method"], alone["lower", "upper", "method"])


def test_a_difference_in_many_small_classes_is_found():
    rows = pl.DataFrame({"y": np.arange(90) // 3}).with_columns(
        good="y", poor=(pl.col("y") + (pl.int_range(90) % 3 > 0)) % 30
    )
    assert pe.compare(rows, "y", ["poor", "good"], metric="balanced_accuracy", average="macro")["p_value"].item() < 1e-4


def test_many_pairs_have_one_interval_on_every_path(run, monkeypatch):
    monkeypatch.setattr(of_tables, "MOST_PAIRS", 10)
    rows = labelled(200, 5)
    options = {"metrics": [F1["macro"], "f1"], "ci": 0.9, **EACH, **OPTIONS}
    found = run(pe.evaluate, rows, "kind", "kind a", **options)
    each = sk.f1_score(rows["kind"], rows["kind a"], average=None, sample_weight=rows["w"])
    assert found["value"].to_list() == pytest.approx([each.mean(), *each])
    assert set(found["method"]) == {"delta"}
    assert_frame_equal(found, pe.evaluate(rows.reverse(), "kind", "kind a", **options), rel_tol=1e-8)


def test_thousands_of_pairs_have_the_bootstraps_width():
    rows = labelled(3000, 45)
    assert rows.n_unique(["kind", "kind a"]) > of_tables.MOST_PAIRS
    assert_as_wide_as_the_bootstrap(rows, "kind", [F1["macro"]], **OPTIONS)


@pytest.mark.parametrize("metric", [F1["macro"], pe.metric("cohen_kappa", weights="linear")])
def test_a_table_too_large_for_any_slopes_is_resampled(monkeypatch, metric):
    monkeypatch.setattr(of_tables, "MOST_PAIRS", 4)
    monkeypatch.setattr(of_tables, "MOST_CLASSES", 2)
    result = pe.evaluate(labelled(30, 3), "kind", "kind a", metrics=metric, ci=0.9, n_resamples=20)
    assert result["method"].item() == "bootstrap"


@pytest.mark.parametrize("options", [{}, {"by": "g"}, OPTIONS])
def test_a_metric_per_class_of_no_rows_has_no_bounds(options):
    rows = labelled(30, 3).with_columns(pl.lit(None, pl.Int64).alias("kind a"))
    result = pe.evaluate(rows, "kind", "kind a", metrics="f1", ci=0.9, missing="drop", **EACH, **options)
    assert result["lower"].is_null().all()
