import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe


def test_two_shares_get_newcombes_interval():
    # Newcombe (1998), Statistics in Medicine 17, table II, method 10: 56/70 less 48/80.
    rows = pl.DataFrame({"g": ["a"] * 70 + ["b"] * 80, "y": 1, "p": [1] * 56 + [0] * 14 + [1] * 48 + [0] * 32})
    result = pe.gaps(rows, "y", "p", by="g", metrics="recall")
    assert result.drop("g", "model", "metric").rows() == [
        pytest.approx((0.8, 0.6, 0.2, 0.0524, 0.3339, 4 / 3, 70), abs=5e-5),
        (0.6, 0.6, 0, 0, 0, 1, 80),
    ]


def test_a_group_without_positives_has_an_undefined_gap():
    rows = pl.DataFrame({"g": ["a", "a", "a", "b", None], "y": [1, 1, 0, 0, 1], "p": [1, 0, 0, 1, 1]})
    result = pe.gaps(rows, "y", "p", by="g", metrics="recall")
    assert result.select("g", "difference", "ratio").rows() == [("a", 0, 1), ("b", None, None), (None, 0.5, 2)]
    assert result.select("lower", "upper").row(1) == (None, None)
    assert pe.gaps(rows, "y", "p", by="g", metrics="recall", reference="b")["difference"].null_count() == 3


def test_the_values_are_evaluates_on_every_path(run, scored):
    options = {"by": "g", "metrics": ["roc_auc", "f1"], "threshold": {"p": 0.4, "tied": 0}, "sample_weight": "w"}
    result = run(pe.gaps, scored, "y", ["p", "tied"], reference="mid", cluster="user", **options)
    values = pe.evaluate(scored, "y", ["p", "tied"], **options)
    assert_frame_equal(result.select(values.columns), values)
    assert result["reference_value"].to_list() == pytest.approx(values.filter(g="mid")["value"].to_list() * 5)
    assert_frame_equal(result, pe.gaps(scored, "y", ["p", "tied"], reference="mid", cluster="user", **options))


@pytest.mark.parametrize("sign", [1, -1])
def test_clusters_in_both_slices_give_the_paired_interval(sign):
    random = np.random.default_rng(0)
    shared, errors = random.normal(size=400), random.normal(size=(2, 400)) / 4
    errors += 10 + np.array([shared, sign * shared])
    rows = pl.DataFrame({"g": [0] * 400 + [1] * 400, "day": [*range(400)] * 2, "y": 0.0, "p": errors.ravel()})
    lower, upper = pe.gaps(rows, "y", "p", by="g", metrics="mae", cluster="day").select("lower", "upper").row(1)
    assert upper - lower == pytest.approx(2 * 1.966 * np.diff(errors, axis=0).std(ddof=1) / 20, rel=0.05)


def test_long_predictions_have_a_reference_for_each_model(scored):
    long = scored.unpivot(["p", "tied"], index=["y", "g"], variable_name="model")
    result = pe.gaps(long, "y", "value", by=["g", "model"], metrics="roc_auc")
    assert_frame_equal(result, pe.gaps(scored, "y", ["p", "tied"], by="g", metrics="roc_auc"))


def test_a_reference_of_several_columns_and_a_wrong_one(scored):
    by = ["g", (pl.col("user") % 2).alias("odd")]
    result = pe.gaps(scored, "y", "p", by=by, metrics="brier", reference=("mid", 1))
    assert result.filter(difference=0).select("g", "odd").rows() == [("mid", 1)]
    with pytest.raises(pe.InputError, match=r'reference="Mid" is no slice of "g"; found "big", "mid"'):
        pe.gaps(scored, "y", "p", by="g", metrics="brier", reference="Mid")
    with pytest.raises(pe.InputError, match="by= must name the columns"):
        pe.gaps(scored, "y", "p", by=[], metrics="brier")
