import datetime as dt
import math
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import ks_2samp

import plframe_eval as pe
from plframe_eval.diagnosis.drifting import column_drift


def psi(old, new):
    """From each row's bin."""
    was, now = ({key: count / len(bins) for key, count in Counter(bins).items()} for bins in (old, new))
    pairs = [(now.get(key, 1e-4), was.get(key, 1e-4)) for key in was | now]
    return sum((a - b) * math.log(a / b) for a, b in pairs), len(was.keys() ^ now.keys())


def rows(n, shift, seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "x": pl.Series(random.normal(shift, size=n)).scatter(range(0, n, 17 + seed), None),
            "plan": random.choice(["a", "b", f"only {seed}", None], n).tolist(),
            "day": random.integers(0, 3, n),
            "w": random.integers(0, 4, n),
        }
    )


OLD, NEW = rows(500, 0, 0), rows(400, 0.4, 1)


def test_an_empty_bin_counts_as_a_small_share():
    result = pe.drift(pl.DataFrame({"x": list("aabbc")}), pl.DataFrame({"x": list("abab")}), columns="x")
    assert result.drop("limit", "alarm").rows() == [("x", pytest.approx(1.564, abs=5e-4), None, 0.0, 0.0, 1, 4)]


def test_each_slice_is_compared_with_the_whole_reference(run, tmp_path):
    OLD.write_parquet(tmp_path / "old.parquet", row_group_size=100)
    old = pl.scan_parquet(tmp_path / "old.parquet")
    result = run(lambda new, **options: pe.drift(old, new, columns=["x", "plan"], by="day", **options), NEW)
    edges = np.quantile(OLD["x"].drop_nulls(), np.arange(1, 10) / 10, method="inverted_cdf")
    expected = []
    for (day,), new in NEW.sort("day").group_by("day", maintain_order=True):
        numbers = ([None if x is None else edges.searchsorted(x) for x in frame["x"]] for frame in (OLD, new))
        distance = ks_2samp(OLD["x"].drop_nulls(), new["x"].drop_nulls()).statistic
        for name, bins, ks in [("x", numbers, distance), ("plan", (OLD["plan"], new["plan"]), None)]:
            value, empty = psi(*bins)
            expected.append(
                (day, name, value, ks, new[name].is_null().mean(), OLD[name].is_null().mean(), empty, len(new))
            )
    result = result.drop("limit", "alarm")
    assert_frame_equal(result, pl.DataFrame(expected, result.schema, orient="row"))


def test_a_reference_too_large_to_hold_is_sorted_with_the_current_rows(run, tmp_path, monkeypatch):
    expected = pe.drift(OLD, NEW, columns="x", sample_weight="w")
    monkeypatch.setattr(column_drift, "_BYTES_PER_STEP", 2**40)
    OLD.write_parquet(tmp_path / "old.parquet")
    old = pl.scan_parquet(tmp_path / "old.parquet")
    assert_frame_equal(
        run(lambda new, **more: pe.drift(old, new, columns="x", sample_weight="w", **more), NEW), expected
    )
    with pytest.raises(pe.InputError, match='distinct values of "x" must fit in memory'):
        pe.drift(OLD, NEW, columns="x", by="day")


def test_a_whole_weight_repeats_the_row():
    repeated = (frame[np.arange(len(frame)).repeat(frame["w"])] for frame in (OLD, NEW))
    weighted = pe.drift(OLD, NEW, columns=["x", "plan"], sample_weight="w")
    assert_frame_equal(weighted[:, :6], pe.drift(*repeated, columns=["x", "plan"])[:, :6])


@given(*[st.lists(st.sampled_from([-math.inf, -1.0, 0.0, 0.5, 2.0, 3.0]), min_size=1, max_size=12)] * 2)
def test_ks_is_exact_with_ties_and_nothing_drifts_from_itself(old, new):
    then, now = pl.DataFrame({"x": old}), pl.DataFrame({"x": new})
    widest = max(abs(np.mean(np.array(old) <= x) - np.mean(np.array(new) <= x)) for x in old + new)
    assert pe.drift(then, now, columns="x")["ks"].item() == pytest.approx(widest)
    assert pe.drift(then, then, columns="x").select("psi", "ks", "n_empty_bins").row(0) == (0, 0, 0)


@pytest.mark.parametrize("common", [0, 1])
def test_a_move_away_from_a_value_that_fills_nearly_every_quantile_shows(common):
    old, new = ([common] * n + [1 - common] * (100 - n) for n in (95, 50))
    result = pe.drift(pl.DataFrame({"x": old}), pl.DataFrame({"x": new}), columns="x")
    assert result["psi"].item() == pytest.approx(psi(old, new)[0])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (pl.Series([0.1, 0.7, None]), pl.Series([0.1, 0.7, math.nan], dtype=pl.Float32)),
        (pl.Series([1, 2]), pl.Series([1.0, 2.0])),
        (pl.Series(["a", "b"]), pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"]))),
        (pl.Series([dt.date(2026, 1, 1)]), pl.Series([dt.datetime(2026, 1, 1)], dtype=pl.Datetime("ns"))),
        (pl.Series([dt.timedelta(1)]), pl.Series([dt.timedelta(1)], dtype=pl.Duration("ms"))),
        (pl.Series([True, False]), pl.Series([False, True])),
        (pl.Series([None], dtype=pl.Float64), pl.Series([None])),
    ],
)
def test_the_same_values_in_another_type_have_not_moved(old, new):
    result = pe.drift(old.to_frame("*"), new.to_frame("*"), columns="*")
    assert result.select("column", "psi", "n_empty_bins").row(0) == ("*", 0, 0)
    assert not result["ks"].item()


def test_a_pandas_category_of_numbers_has_levels():
    result = pe.drift(pd.DataFrame({"x": pd.Categorical([1, 1, 3])}), pl.DataFrame({"x": [1, 2, 3]}), columns="x")
    assert result.select("psi", "ks").row(0) == (pytest.approx(psi([1, 1, 3], [1, 2, 3])[0]), None)


def test_no_current_rows_give_nulls_and_selectors_choose_columns():
    result = pe.drift(OLD, NEW.clear(), columns=cs.float() | cs.string())
    assert result.select("column", "psi", "ks", "n").rows() == [("x", None, None, 0), ("plan", None, None, 0)]


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        (OLD, NEW.drop("x"), {}, 'in the current frame: the frame has no column "x"'),
        (OLD, NEW.cast({"x": pl.String}), {}, "Float64 in the reference and String in the current"),
        (OLD.clear(), NEW, {}, "the reference has no rows"),
        (OLD, NEW.with_columns(w=-1), {"sample_weight": "w"}, "not negative"),
        (OLD, NEW, {"n_bins": 1}, "at least 2"),
        (OLD, NEW.with_columns(psi=1), {"by": "psi"}, 'already has a column "psi"'),
    ],
)
def test_bad_input_is_refused(old, new, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.drift(old, new, columns="x", **options)


ROUNDINGS = {
    "15 digits": lambda number: float(f"{number:.15g}"),
    "10 decimals": lambda number: round(number, 10),
    "4 decimals": lambda number: round(number, 4),
    "%g": lambda number: float(f"{number:g}"),
    "%f": lambda number: float(f"{number:f}"),
    "Float32, widened": lambda number: float(np.float32(number)),
    "Float32, printed": lambda number: float(str(np.float32(number))),
    "arithmetic": lambda number: number * 0.1 * 10 + 1 - 1,
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_rounding_is_no_drift(rounding):
    numbers = [1 / 3, 2 / 3, 1 / 7, 1.0, -100 / 7, None] * 5
    exact = pl.DataFrame({"x": numbers})
    rounded = pl.DataFrame({"x": [number and ROUNDINGS[rounding](number) for number in numbers]})
    assert not exact.equals(rounded)
    mixed = pl.concat([exact, rounded])
    for reference, current in (exact, rounded), (rounded, exact), (mixed, rounded):
        assert pe.drift(reference, current, columns="x").select("psi", "ks").row(0) == pytest.approx((0, 0), abs=1e-12)


@pytest.mark.parametrize(
    ("numbers", "shift"), [([1 / 3, 2 / 3], 1e-9), ([1.0], 1e-9), ([1e15, 1e15 + 2], 1), ([0.0], 1e-30)]
)
def test_a_small_shift_that_is_no_rounding_is_drift(numbers, shift):
    reference = pl.DataFrame({"x": numbers * 5})
    assert pe.drift(reference, reference + shift, columns="x")["ks"].item() == 1 / len(numbers)


def test_workers_recognise_rounded_numbers(tmp_path, client):
    pl.DataFrame({"x": [1 / 3, 2 / 3] * 5}).write_parquet(tmp_path / "old.parquet")
    pl.DataFrame({"x": [0.333333, 0.666667] * 5}).write_parquet(tmp_path / "new.parquet")
    old, new = (pl.scan_parquet(tmp_path / f"{name}.parquet") for name in ("old", "new"))
    assert pe.drift(old, new, columns="x", client=client).collect().select("psi", "ks").row(0) == (0, 0)
