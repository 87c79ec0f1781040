"""Small inputs that evaluation tools have got wrong, with their right values."""

import math

import polars as pl
import pytest

import plframe_eval as pe


@pytest.fixture
def run(engine):
    def run(expr, **columns):
        return pl.LazyFrame(columns).select(expr).collect(engine=engine).to_series().to_list()

    return run


def test_the_worked_example(run):
    rows = {"y": [1, -1, 1, -1, -1], "s": [5, 4, 3, 2, 1]}
    at_third = [metric("y", "s", threshold=3) for metric in (pe.precision, pe.recall, pe.false_positive_rate, pe.f1)]
    assert run(pl.concat_list(*at_third, pe.roc_auc("y", "s")), **rows) == [[2 / 3, 1, 1 / 3, 4 / 5, 5 / 6]]


@pytest.mark.parametrize(
    ("expr", "y", "s", "expected"),
    [
        pytest.param(pe.roc_auc("y", "s"), [1, 0, 1, 0, 0], [0.8, 0.8, 0.3, 0.3, 0.1], 2 / 3, id="ties at the top"),
        pytest.param(pe.roc_auc("y", "s"), [0, 1, 0, 1], [40, 41, 42, 43], 3 / 4, id="large scores"),
        pytest.param(pe.roc_auc("y", "s"), [0, 1] * 65_536, [0, 1] * 65_536, 1, id="2^32 pairs"),
        pytest.param(pe.mcc("y", "s"), [0, 1] * 65_536, [0, 1] * 65_536, 1, id="2^64 in a product of counts"),
        pytest.param(pe.roc_auc("y", "s"), [0, 0], [0.2, 0.7], None, id="AUC of one class"),
        pytest.param(pe.average_precision("y", "s"), [0, 0], [0.2, 0.7], None, id="no positives"),
        pytest.param(pe.pr_auc("y", "s"), [1, 0, 0, 0, 0], [0.5] * 5, 1 / 5, id="constant model"),
        pytest.param(pe.pr_auc("y", "s", method="trapezoid"), [1, 0, 0, 0, 0], [0.5] * 5, 3 / 5, id="flattered"),
        pytest.param(pe.r2("y", "s"), [0.1] * 3, [0.2] * 3, None, id="constant target"),
        pytest.param(pe.r2("y", "s"), [1e9, 1e9 + 1, 1e9 + 2], [1e9, 1e9 + 1, 1e9 + 3], 0.5, id="large offset"),
        pytest.param(pe.mape("y", "s"), [0, 2], [1, 2], None, id="zero target"),
        pytest.param(pe.rmse("y", "s", missing="drop"), [4, 3, 5], [3, 4, None], 1, id="dropped prediction"),
        pytest.param(pe.ks("y", "s"), [1] * 49 + [0], list(range(50)), 1, id="49 / 49"),
        pytest.param(pe.precision_at_k("y", "s", k=10), [1] * 3, [1, 2, 3], 0.3, id="3 / 10"),
    ],
)
def test_the_value_is_exact(run, expr, y, s, expected):
    assert run(expr, y=y, s=s) == [expected]


@pytest.mark.parametrize(
    ("y", "pos_label"),
    [
        ([-1, -1, 1, 1], None),
        ([False, False, True, True], None),
        ([1, 1, 2, 2], 2),
        (["ok"] * 2 + ["fraud"] * 2, "fraud"),
    ],
)
def test_a_label_coding_cannot_flip_the_result(run, y, pos_label):
    rows = {"y": y, "s": [0.2, 0.6, 0.5, 0.9]}
    assert run(pe.roc_auc("y", "s", pos_label=pos_label), **rows) == [3 / 4]
    assert run(pe.average_precision("y", "s", pos_label=pos_label), **rows) == pytest.approx([5 / 6])
    if pos_label is not None:
        with pytest.raises(pe.InputError, match='cannot tell which label of "y" is positive'):
            run(pe.roc_auc("y", "s"), **rows)


@pytest.mark.parametrize(
    ("expr", "columns", "message"),
    [
        (pe.roc_auc("y", "s"), {"y": [0, 1, 0, 1], "s": [0.2, math.nan, 0.6, 0.7]}, '"s" has 1 missing value '),
        (pe.rmse("y", "s"), {"y": [4, 3, 5], "s": [3, 4, None]}, '"s" has 1 missing value '),
        (pe.roc_auc("y", "s", sample_weight="w"), {"y": [1, 0, 1], "s": [9, 5, 1], "w": [2, 1, -1]}, "found -1"),
        (pe.pr_curve("y", "s", sample_weight="w"), {"y": [1], "s": [9], "w": [-1]}, "found -1"),
    ],
)
def test_a_bad_value_is_not_skipped(run, expr, columns, message):
    with pytest.raises(pe.InputError, match=message):
        run(expr, **columns)


def test_a_zero_weight_adds_no_point(run):
    rows = {"y": [0, 1, 0, 1], "s": [0.9, 0.7, 0.4, 0.2], "w": [0, 1, 1, 1]}
    assert run(pe.average_precision("y", "s", sample_weight="w"), **rows) == pytest.approx([5 / 6])
    assert run(pe.pr_curve("y", "s", sample_weight="w").struct.field("threshold"), **rows) == [0.7, 0.4, 0.2]


def test_the_roc_curve_starts_at_infinity(run):
    points = [tuple(point.values()) for point in run(pe.roc_curve("y", "s"), y=[1, 0, 1], s=[1.0, 0.6, 0.3])]
    assert points == [(math.inf, 0, 0), (1, 0, 0.5), (0.6, 1, 0.5), (0.3, 1, 1)]


def test_float32_is_clipped_as_float64_is(run):
    found = run(pe.log_loss("y", "s"), y=[0, 1], s=pl.Series([1, 0.5], dtype=pl.Float32))
    assert found == pytest.approx([18.3684], abs=5e-5)


@pytest.mark.parametrize("order", [["lo", "hi"], ["hi", "lo"]])
def test_class_columns_are_matched_by_name(run, order):
    for scores in ({name: name for name in order}, pl.struct(order)):
        found = run(pe.log_loss("y", scores), y=["lo", "hi"], lo=[0.9, 0.2], hi=[0.1, 0.8])
        assert found == pytest.approx([0.164252], abs=5e-7)


def test_the_variance_counts_as_a_parameter(run):
    aic = pe.aic(pe.gaussian_log_likelihood("y", 1.4 + 0.8 * pl.col("x")), 3)
    assert run(aic, x=range(5), y=[1, 3, 2, 5, 4]) == pytest.approx([18.5469], abs=5e-5)


def test_a_probability_on_a_bins_edge_belongs_to_the_bin_below(run):
    edges = [position / 100 for position in range(1, 101)]
    assert run(pe.calibration_curve("y", "s", n_bins=100).struct.field("bin_end"), y=[1] * 100, s=edges) == edges


def test_equal_fractional_weights_split_a_median_evenly(run):
    assert run(pe.median_absolute_error("y", pl.lit(0), sample_weight=pl.lit(0.1)), y=range(30)) == [14.5]
