from functools import reduce

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from benchmarks.calibration import loans, rejections

ROWS = loans(2, 600, n_clusters=30, shock=0.2)


def tails(rows, **options):
    results = (pe.calibration_test(rows, "y", "p", alternative=side, **options) for side in ("less", "greater"))
    return np.array([result["p_value"].item() for result in results])


def by_convolution(rows):
    chances = reduce(np.convolve, ([1 - p, p] for p in rows["p"]), np.ones(1))
    return np.array([chances[: rows["y"].sum() + 1].sum(), chances[rows["y"].sum() :].sum()])


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1e-6, 0.01, 0.3, 0.5, 0.9, 1.0])), min_size=1, max_size=30)
)
def test_the_tails_are_the_poisson_binomial(rows):
    frame = pl.DataFrame(rows, {"y": pl.Boolean, "p": pl.Float64}, orient="row")
    assert tails(frame) == pytest.approx(by_convolution(frame), rel=1e-8, abs=1e-8 * frame["p"].is_in([0.0, 1.0]).any())


@pytest.mark.parametrize("factor", [0.75, 0.85, 1, 1.15])
def test_close_probabilities_lose_next_to_nothing(factor):
    rows = loans(1, 2000).with_columns((pl.col("p") * factor).clip(0, 1))
    assert tails(rows) == pytest.approx(by_convolution(rows), rel=1e-3)


@pytest.mark.parametrize(
    ("n", "observed"), [(1, 0), (200, 0), (200, 90), (300, 300), (10**6, 200_700), (10**6, 195_000)]
)
def test_one_probability_gives_the_binomial_however_far_out(n, observed):
    rows = pl.select(y=pl.int_range(n) < observed, p=0.2)
    expected = [stats.binom.cdf(observed, n, 0.2), stats.binom.sf(observed - 1, n, 0.2)]
    assert tails(rows) == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize("options", [{}, {"sample_weight": "weight", "time": "cluster"}])
def test_each_slice_and_model_is_tested_alone_and_adjusted_together(run, options):
    holes = ROWS.with_columns(half=pl.when(pl.col("cluster") > 1).then(pl.col("p") / 2))
    result = run(pe.calibration_test, holes, "y", ["p", "half"], by="sample", missing="drop", **options)
    assert result.columns == ["sample", "model", "n", "expected", "observed", "p_value", "p_adjusted"]
    for sample, model, *numbers, _ in result.rows():
        rows = holes.filter(sample=sample).select("y", "weight", "cluster", p=model).drop_nulls()
        weight = rows["weight"] if "sample_weight" in options else np.ones(rows.height)
        p_value = min(2 * tails(rows, **options).min(), 1)
        assert numbers == pytest.approx(
            [rows.height, rows["p"].dot(weight), (rows["y"].cast(int)).dot(weight), p_value]
        )
    assert result["p_adjusted"].min() == pytest.approx(4 * result["p_value"].min())


@pytest.mark.parametrize("scale", [1e-9, 3, 1e9])
def test_the_scale_of_the_weights_does_not_matter(scale):
    assert tails(ROWS, sample_weight=pl.lit(scale)) == pytest.approx(tails(ROWS))
    assert tails(ROWS, sample_weight=pl.col("weight") * scale) == pytest.approx(tails(ROWS, sample_weight="weight"))


@pytest.mark.parametrize("argument", ["cluster", "time"])
def test_shared_shocks_raise_no_more_false_alarms(argument):
    samples = loans(300, 400, n_clusters=20, shock=0.4)
    assert rejections(samples) > 0.2
    assert rejections(samples, **{argument: "cluster"}) < 0.075
    assert rejections(samples, pl.col("p") / 4, **{argument: "cluster"}) > 0.5


def test_weights_that_undo_a_sampling_of_the_positives_raise_no_more_false_alarms():
    samples = loans(300, 500, level=-1).filter(~pl.col("y") | (pl.col("cluster") % 5 == 0))
    assert rejections(samples) > 0.9
    assert rejections(samples, sample_weight=1 + 4 * pl.col("y")) < 0.075


def test_no_positives_count_for_as_much_as_their_clusters():
    rows = pl.select(row=pl.int_range(2000), y=False, p=0.02)
    assert tails(rows, cluster="row")[0] == pytest.approx(0.98**2000)
    assert tails(rows, cluster=pl.col("row") % 40)[0] == pytest.approx(0.98**40)
    assert tails(rows, cluster=pl.col("row") % 4).tolist() == [None, None]


@pytest.mark.parametrize("options", [{}, {"sample_weight": "weight"}, {"cluster": "cluster"}, {"time": "cluster"}])
def test_no_rows_are_no_test(options):
    assert pe.calibration_test(ROWS.clear(), "y", "p", **options).rows() == [("p", 0, 0, 0, None, None)]
    assert pe.calibration_test(ROWS.clear(), "y", "p", by="sample", **options).is_empty()
    unscored = ROWS.with_columns(pl.when(pl.col("sample") > 0).then("p"))
    result = pe.calibration_test(unscored, "y", "p", by="sample", missing="drop", **options)
    assert result["p_adjusted"].is_null().to_list() == [True, False]


@pytest.mark.parametrize("options", [{}, {"cluster": "cluster"}])
def test_labels_and_two_classes(options):
    rows = ROWS.with_columns(label=pl.when("y").then(pl.lit("bad")).otherwise(pl.lit("good")))
    expected = pe.calibration_test(rows, "y", "p", **options)
    for scores in "p", {"p": {"good": 1 - pl.col("p"), "bad": "p"}}:
        assert_frame_equal(pe.calibration_test(rows, "label", scores, pos_label="bad", **options), expected)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ("weight", {}, "probabilities"),
        (pl.when("y").then("p"), {"cluster": "cluster"}, "missing"),
        ({"m": {0: "p", 1: "p", 2: "p"}}, {}, "this test is binary"),
        ("p", {"alternative": "above"}, "alternative must be"),
        ("p", {"adjust": "sidak"}, "adjust must be"),
    ],
)
def test_bad_input(scores, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.calibration_test(ROWS, "y", scores, **options)
