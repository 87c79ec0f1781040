from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plframe_eval as pe


def pairs(columns, folds):
    return [(train.tolist(), test.tolist()) for train, test in pe.indices(pl.DataFrame(columns), folds)]


def test_a_day_is_never_on_both_sides():
    days = pl.Series([2, 1, 1, 2, 1, 2])
    wanted = [([1, 2, 4], [0, 3, 5])]
    assert pairs({"day": days}, pe.forward_splits("day", n_splits=1)) == wanted
    assert pairs({"day": days.cast(pl.Date)}, "day") == wanted


@given(
    st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 12)), min_size=12, max_size=60),
    st.integers(1, 9),
    st.integers(1, 3),
    st.none() | st.integers(1, 5),
    st.none() | st.integers(0, 8),
    st.booleans(),
)
@settings(max_examples=60)
def test_forward_splits_follow_the_definition(rows, every, min_train, window, gap, use_known):
    t, delay = np.array(rows).T
    known, start = t + delay * use_known, t // every * every
    starts, wanted = sorted(set(start)), []
    for place in range(min_train, len(starts)):
        recent = np.isin(start, starts[:place][-(window or place) :])
        train = recent & (t < starts[place] - (gap or 0)) & (known < starts[place])
        if train.any() or wanted:
            wanted.append((np.flatnonzero(train).tolist(), np.flatnonzero(start == starts[place]).tolist()))

    options = {"min_train": min_train, "window": window, "known_at": "known" if use_known else None}
    numbers = pl.DataFrame({"t": t, "known": known})
    for frame, folds in (
        (numbers, pe.forward_splits("t", every=every, gap=gap, **options)),
        (numbers.cast(pl.Date), pe.forward_splits("t", every=f"{every}d", gap=gap and f"{gap}d", **options)),
    ):
        if wanted and all(train for train, _ in wanted):
            assert pairs(frame, folds) == wanted
        else:
            with pytest.raises(pe.InputError, match=r"no training rows|none is left to test"):
                pairs(frame, folds)


def test_n_splits_counts_the_splits_after_min_train():
    found = pairs({"t": range(10)}, pe.forward_splits("t", n_splits=2, min_train=3))
    assert found == [(list(range(6)), [6, 7]), (list(range(8)), [8, 9])]


def test_float_steps_survive_rounding():
    found = pairs({"t": [0.2, 0.29, 0.3, 0.35]}, pe.forward_splits("t", every=0.1))
    assert found == [([0, 1], [2, 3])]


def test_an_enum_is_ordered_by_its_categories():
    seasons = pl.Series(["autumn", "spring", "summer"], dtype=pl.Enum(["spring", "summer", "autumn"]))
    assert pairs({"t": seasons}, pe.forward_splits("t")) == [([1], [2]), ([1, 2], [0])]


def test_an_outcome_dated_on_the_first_test_day_is_not_known_yet():
    times = pl.Series([datetime(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 5, 12)])
    known = [date(2024, 1, 4), date(2024, 1, 5), date(9999, 1, 1)]
    for t in (times, times.dt.cast_time_unit("ns").dt.replace_time_zone("Asia/Tokyo")):
        assert pairs({"t": t, "known": known}, pe.forward_splits("t", known_at="known")) == [([0], [2])]
