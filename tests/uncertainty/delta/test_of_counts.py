from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats

import plframe_eval as pe


@pytest.mark.parametrize("rare", [1, 2, 3])
@pytest.mark.parametrize(("metric", "average"), [("balanced_accuracy", None), ("recall", "macro")])
def test_a_rare_class_is_covered(rare, metric, average):
    """Over every likely outcome, for 30 rows with a recall of 0.9 and a few with a recall of 0.5."""
    outcomes = list(product(range(20, 31), range(rare + 1)))
    called = [np.r_[np.arange(30) >= common, np.arange(rare) < found] for common, found in outcomes]
    rows = pl.DataFrame({"called": np.concatenate(called)}).with_columns(
        y=pl.int_range(pl.len()) % (30 + rare) >= 30, outcome=pl.int_range(pl.len()) // (30 + rare)
    )
    result = pe.evaluate(rows, "y", "called", metrics=metric, average=average, by="outcome", ci=0.95)
    chances = [stats.binom.pmf(common, 30, 0.9) * stats.binom.pmf(found, rare, 0.5) for common, found in outcomes]
    assert np.dot(chances, (result["lower"] <= 0.7) & (result["upper"] >= 0.7)) > 0.95
    assert (result["upper"] - result["lower"]).max() < 0.62


def test_models_that_differ_on_two_rare_rows_are_not_told_apart():
    rows = pl.DataFrame({"y": [0] * 300 + [1, 1], "a": [1] * 9 + [0] * 293, "b": [0] * 291 + [1] * 11})
    assert pe.compare(rows, "y", ["a", "b"], metric="balanced_accuracy")["p_value"].item() > 0.1


@pytest.mark.parametrize("found", [20, 60, 100])
def test_a_share_gets_about_wilsons_interval(found):
    rows = pl.DataFrame({"y": True, "called": np.arange(100) < found})
    result = pe.evaluate(rows, "y", "called", metrics="recall", ci=0.95, method="delta")
    expected = stats.binomtest(found, 100).proportion_ci(0.95, "wilson")
    assert result.select("lower", "upper").row(0) == pytest.approx(tuple(expected), abs=0.006)


@pytest.mark.parametrize("average", [None, "per_class"])
def test_the_weight_of_the_negatives_does_not_widen_recall(scored, average):
    rows = scored.with_columns(called=(pl.col("p") > 0.4).cast(pl.Int8), w=1000 - 999 * pl.col("y").cast(pl.Int64))
    options = {"metrics": "recall", "average": average, "ci": 0.95, "method": "delta"}
    plain, weighted = (pe.evaluate(rows, "y", "called", sample_weight=weight, **options) for weight in (None, "w"))
    assert weighted["lower"].to_list() == pytest.approx(plain["lower"].to_list())


@pytest.mark.parametrize("average", ["samples", "per_class"])
def test_several_labels_a_row(average):
    rows = pl.DataFrame({"y": [["a"], ["a", "b"], ["b"], []] * 60, "p": [["a"], ["b"], ["a"]] * 80})
    options = {"metrics": "f1", "average": average, "ci": 0.9, "n_resamples": 400}
    delta, resampled = (pe.evaluate(rows, "y", "p", method=method, **options) for method in ("delta", "bootstrap"))
    assert delta["lower"].to_list() == pytest.approx(resampled["lower"].to_list(), abs=0.015)
