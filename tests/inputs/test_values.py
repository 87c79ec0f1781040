"""Numbers keep their meaning in every type, and arithmetic that leaves a Float64's range is refused."""

import math
from decimal import Decimal

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values
from tests.metrics.forms import LARGEST, every_form

SCORES = {
    "Float16": pl.Series([0.7, 0.3, 0.1], dtype=pl.Float16),
    "Float32": pl.Series([0.7, 0.3, 0.1], dtype=pl.Float32),
    "Decimal": pl.Series([Decimal("0.7"), Decimal("0.3"), Decimal("0.1")]),
    "long Decimal": pl.Series(map(Decimal, ["0.923456789012345678", "0.123456789012345678", "-0.123456789012345672"])),
    "Int64": pl.Series([2**60, 2**53 + 3, -(2**60) - 1]),
    "UInt64": pl.Series([2**64 - 1, 2**63 - 1, 2**54 + 3], dtype=pl.UInt64),
    "Int128": pl.Series([10**30 - 1, 2**70, -(10**30) - 1], dtype=pl.Int128),
}


@pytest.mark.parametrize("kind", SCORES)
def test_a_threshold_that_was_returned_gives_the_same_counts(kind):
    frame = pl.DataFrame({"y": [1, 1, 0], "s": SCORES[kind]})
    points = frame.select(pe.threshold_counts("y", "s")).to_series().to_list()
    assert pe.curves(frame, "y", "s", kind="counts").drop("model").to_dicts() == points
    for point in points:
        assert frame.select(pe.confusion_matrix("y", "s", threshold=point.pop("threshold"))).item() == point
    best = frame.select(pe.best_threshold("y", "s")).item()
    assert frame.select(pe.f1("y", "s", threshold=best["threshold"])).item() == best["value"] == 1


def test_the_best_threshold_promises_only_what_a_float_can_part():
    frame = pl.DataFrame({"y": [1, 0, 0], "s": [2**60 + 2, 2**60 + 1, 0]})
    best = frame.select(pe.best_threshold("y", "s")).item()
    assert frame.select(pe.f1("y", "s", threshold=best["threshold"])).item() == best["value"] == 2 / 3


def test_models_of_several_types_each_meet_the_threshold_in_their_own():
    frame = pl.DataFrame({"y": [1, 0, 0], "Float64": [0.7, 0.3, 0.1], **SCORES})
    table = pe.evaluate(frame, "y", ["Float16", "Float32", "Float64", "Decimal"], metrics="f1", threshold=0.7)
    assert table["value"].to_list() == [1] * 4


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Float32, pl.Decimal(38, 30)], ids=str)
def test_a_probability_on_a_bins_edge_is_in_that_bin(dtype):
    text = pl.DataFrame({"y": [1, 0] * 10, "p": [f"{at / 20:.2f}" for at in range(1, 21)]})
    plain = text.cast({"p": pl.Float64})
    frame = text.cast({"p": dtype}) if dtype.is_decimal() else plain.cast({"p": dtype})
    assert frame.select(pe.calibration_curve("y", "p")).unnest("calibration_curve")["count"].to_list() == [2] * 10
    options = {"kind": "calibration", "ci": 0.9, "method": "bootstrap", "n_resamples": 40}
    bands = [pe.curves(one, "y", "p", **options)["count", "lower", "upper"].rows() for one in (frame, plain)]
    assert bands[0] == bands[1]
    errors = [one.select(pe.calibration_error("y", "p")).item() for one in (frame, plain)]
    assert errors[0] == pytest.approx(errors[1], abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "pos_label"),
    [
        (pl.Series([True, False]), 1.0),
        (pl.Series([0, 1], dtype=pl.UInt8), False),
        (pl.Series([2, 1], dtype=pl.Int8), 2.0),
        (pl.Series([2, 1]), Decimal(2)),
        (pl.Series([2**53 + 1, 2**53]), 2**53 + 1),
        (pl.Series([2**53, 2**53 + 1]), float(2**53)),
        (pl.Series([2**64 - 1, 2**64 - 2], dtype=pl.UInt64), 2**64 - 1),
        (pl.Series([0.1, 0.2], dtype=pl.Float32), 0.1),
        (pl.Series([0.1, 0.2], dtype=pl.Float16), 0.1),
        (pl.Series([0.1, 0.2], dtype=pl.Float32), Decimal("0.1")),
        (pl.Series([Decimal("0.1"), Decimal("0.2")]), 0.1),
        (pl.Series([Decimal("1.0"), Decimal("-1.0")]), None),
        (pl.Series([1, -1], dtype=pl.Float16), None),
        (pl.Series(["b", "a"], dtype=pl.Categorical), "b"),
        (pl.Series(["b", "a"], dtype=pl.Enum(["c", "b", "a"])), "b"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_the_positive_label_is_found_in_any_type(labels, pos_label):
    frame = pl.DataFrame({"y": labels, "s": [2, 1]})
    metrics = pe.roc_auc("y", "s", pos_label=pos_label), pe.precision("y", "y", pos_label=pos_label)
    assert frame.select(metrics).row(0) == (1, 1)


@pytest.mark.parametrize(
    ("truth", "called", "pos_label"),
    [
        (pl.Series([0.1, 0.2], dtype=pl.Float32), pl.Series([0.1, 0.2]), 0.1),
        (pl.Series([0.1, 0.2]), pl.Series([Decimal("0.1"), Decimal("0.2")]), 0.1),
        (pl.Series([1, 0], dtype=pl.UInt64), pl.Series([1, 0], dtype=pl.Int8), None),
        (pl.Series([True, False]), pl.Series([Decimal(1), Decimal(0)]), None),
        (pl.Series([2, 1]), pl.Series([2, 1], dtype=pl.Float16), 2),
        (pl.Series(["b", "a"], dtype=pl.Categorical), pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), "b"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_truth_and_prediction_may_differ_in_type(truth, called, pos_label):
    assert pl.DataFrame({"y": truth, "p": called}).select(pe.mcc("y", "p", pos_label=pos_label)).item() == 1


@every_form(lambda form: form.accepts("sample_weight"))
def test_weights_whose_sum_leaves_the_range_are_refused(form):
    for weight in (1e308, 5e-324):
        with pytest.raises(pe.InputError, match='the weights in "w" sum to'):
            LARGEST.with_columns(w=weight).select(form.expr("w"))


@pytest.mark.parametrize("weights", [[1e308] * 4, [1, 1, 5e-324, 5e-324]])
def test_so_are_those_of_one_slice(weights):
    frame = pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 0.4], "g": [1, 1, 2, 2]})
    with pytest.raises(pe.InputError, match="sum to"):
        pe.evaluate(
            frame.with_columns(w=pl.Series(weights, strict=False)), "y", "s", metrics="ks", by="g", sample_weight="w"
        )


@pytest.mark.parametrize(
    ("name", "scale"),
    [(name, scale) for name in ("mse", "rmse", "r2", "gaussian_log_likelihood") for scale in (1e200, 1e-200)]
    + [(name, 1e308) for name in ("mae", "max_error", "median_absolute_error", "pinball", "mape")],
)
def test_errors_that_leave_the_range_are_refused(name, scale):
    frame = pl.DataFrame({"y": [scale, -scale], "p": [-scale, scale]})
    with pytest.raises(pe.InputError, match="too large or too small"):
        frame.select(getattr(pe, name)("y", "p"))
    with pytest.raises(pe.InputError, match="too large or too small"):
        pe.evaluate(frame, "y", "p", metrics=name)


def test_extreme_options_and_relevance_give_their_values():
    frame = pl.DataFrame({"y": [1, 1, 0, 0], "p": [1, 0, 1, 1], "s": [4, 3, 2, 1]})
    found = frame.select(
        pe.fbeta("y", "p", beta=1e200),
        pe.expected_cost("y", "p", cost_fp=1e308, cost_fn=0),
        huge=pe.ndcg(pl.col("y") * 1.7e308, "s"),
        tiny=pe.ndcg(pl.col("p") * 5e-324, "s") - pe.ndcg("p", "s"),
    )
    assert found.row(0) == (0.5, 5e307, 1, 0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_intervals_and_tests_do_not_depend_on_scale(scale):
    def found(w, y):
        frame = LARGEST.with_columns(pl.col("w") * w)
        interval = pe.evaluate(frame, "actual", "forecast", metrics="r2", sample_weight="w", ci=0.9, n_resamples=40)
        scaled = LARGEST.select(pl.col("actual", "forecast", "s") * y)
        test = pe.compare(scaled, "actual", ["forecast", "s"], metric="mae", n_resamples=40)
        return (*interval["lower", "upper"].row(0), test["p_value"].item())

    assert found(scale, scale) == pytest.approx(found(1, 1))


def test_float16_scores_are_not_taken_for_classes():
    with pytest.raises(pe.InputError, match="looks like a score"):
        pl.DataFrame({"y": [0, 0, 0], "s": SCORES["Float16"]}).select(pe.accuracy("y", "s", average="macro"))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Float16])
@pytest.mark.parametrize("bad", [[], [None], [math.nan], [math.inf], [-math.inf], [math.inf, -math.inf], [-1.0]])
def test_a_check_that_fails_is_suspect_and_sound_rows_are_not(dtype, bad):
    rows = pl.DataFrame({"x": pl.Series([0.5, 6e4, 6e4, *bad], dtype=dtype)})
    values = Values("x", pl.col("x"), dtype, Reducer())
    for check in values.check_complete(), values.check_finite(), values.check_weights():
        failed, suspect = rows.select(failed=check.flag, suspect=check.suspect).row(0)
        assert suspect or not failed
        assert bad or not suspect
