from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import inner_plan, resolve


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


def test_n_splits_leaves_room_for_the_horizon():
    found = pairs({"t": range(8)}, pe.forward_splits("t", n_splits=2, horizon=2))
    assert found == [([0, 1], [2, 3, 4, 5]), ([0, 1, 2, 3], [4, 5, 6, 7])]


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


def days(count, start=date(2024, 1, 1)):
    return pl.DataFrame({"day": [start + timedelta(day) for day in range(count)]})


def lead_times(frame, folds):
    splits = list(resolve(frame, folds))
    return folds.lead_times(splits, [split.rows("test") for split in splits])


def spans(plan):
    return [(*split.rows("fit")[[0, -1]], *split.rows("test")[[0, -1]]) for split in plan]


@given(st.integers(1, 7), st.integers(1, 12), st.none() | st.integers(5, 20), st.integers(0, 3), st.booleans())
def test_backtests_follow_the_definition(every, horizon, window, gap, as_text):
    t = np.random.default_rng(0).permutation(100) % 50
    origins = [origin for origin in range(every, 50 - horizon + 1, every) if origin > gap]
    wanted = [
        (np.flatnonzero((t < at - gap) & (t >= at - (window or at))), np.flatnonzero((t >= at) & (t < at + horizon)))
        for at in origins
    ]
    length = "{}d".format if as_text else timedelta
    options = {"every": f"{every}d", "horizon": length(horizon), "window": window and length(window), "gap": f"{gap}d"}
    frame = pl.DataFrame({"t": t}).cast(pl.Date)
    assert pairs(frame, pe.forward_splits("t", **options)) == [(a.tolist(), b.tolist()) for a, b in wanted]
    latest = pe.forward_splits("t", last=2, **options)
    assert pairs(frame, latest) == [(a.tolist(), b.tolist()) for a, b in wanted[-2:]]
    ahead = [(at, day - at + 1) for at, (_, test) in zip(origins[-2:], wanted[-2:], strict=True) for day in t[test]]
    assert lead_times(frame, latest).cast(pl.Int32).rows() == ahead


def test_a_horizon_of_periods_is_scikit_learns_test_size():
    theirs = TimeSeriesSplit(3, test_size=4, gap=1, max_train_size=5).split(range(24))
    ours = pairs({"t": range(24)}, pe.forward_splits("t", horizon=4, gap=1, window=6, last=9))
    assert ours[::4] == [(train.tolist(), test.tolist()) for train, test in theirs]


@pytest.mark.parametrize(("horizon", "steps"), [(3, [1, 2, 3]), ("3mo", [1, 2, 3]), ("1q", [1, 1, 1])])
def test_a_date_that_stands_for_a_month_fills_its_step(horizon, steps):
    frame, folds = (
        pl.DataFrame({"t": [date(2023, month, 1) for month in range(1, 13)]}),
        pe.forward_splits("t", horizon=horizon, last=1),
    )
    assert lead_times(frame, folds).rows() == [(date(2023, 10, 1), step) for step in steps]


def test_a_horizon_of_one_step_must_be_whole_too():
    assert spans(resolve(days(20), pe.forward_splits("day", horizon="1w", last=1))) == [(0, 12, 13, 19)]


def test_a_pause_in_the_data_does_not_excuse_a_short_horizon():
    frame = pl.concat([days(1, date(2020, 1, 1)), days(20)])
    assert spans(resolve(frame, pe.forward_splits("day", horizon="7d", last=1))) == [(0, 13, 14, 20)]


@pytest.mark.parametrize(("horizon", "hours"), [("1d", 23), ("24h", 24), (timedelta(days=1), 24)])
def test_text_in_days_follows_the_clock_change(horizon, hours):
    times = pl.datetime_range(datetime(2024, 3, 29), datetime(2024, 4, 2), "1h", time_zone="Europe/Paris", eager=True)
    [(_, test)] = pairs({"t": times}, pe.forward_splits("t", cutoffs=[date(2024, 3, 31)], horizon=horizon))
    assert len(test) == hours


def test_inner_backtests_have_whole_horizons_and_as_many_origins():
    plan = resolve(days(30), pe.forward_splits("day", horizon="5d", last=2))
    assert spans(plan) == [(0, 23, 24, 28), (0, 24, 25, 29)]
    assert spans(inner_plan(plan[0])) == [(0, 17, 18, 22), (0, 18, 19, 23)]
    assert spans(inner_plan(plan[0]).selection("dev")) == [(0, 18, 19, 23)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": "1d12h"}, "one unit"),
        ({"horizon": "20000s"}, "20,000 steps"),
        ({"window": "-3d"}, "window must be a positive length"),
        ({"last": 0}, "last must be"),
        ({"horizon": "30d"}, 'do not fill a horizon of "30d" from 2024-01-02; "day" ends at 2024-01-20'),
        ({"horizon": 10**30}, "do not fill a horizon"),
        ({"horizon": "5d", "cutoffs": [date(2024, 1, 5), date(2024, 1, 18)]}, "do not fill.*from 2024-01-18"),
        ({"horizon": 10, "last": 11}, "more splits than the 10"),
        ({"gap": "3d", "last": 19}, "no training rows.*2024-01-02.*lower last"),
        ({"window": "12h"}, "no training rows.*after window"),
    ],
)
def test_backtests_that_cannot_be_made(options, message):
    with pytest.raises(pe.InputError, match=message):
        pairs(days(20), pe.forward_splits("day", **options))


@pytest.mark.parametrize("option", ["horizon", "window"])
def test_numbers_have_no_lengths_of_time(option):
    with pytest.raises(pe.InputError, match=f"holds integers, so {option} must be a number"):
        pairs({"t": range(9)}, pe.forward_splits("t", **{option: "2d"}))


def hours(zone, first_day, days):
    start = datetime.combine(first_day, datetime.min.time())
    return pl.select(t=pl.datetime_range(start, start + timedelta(days), "1h", time_zone=zone, closed="left"))


@pytest.mark.parametrize(
    ("zone", "first_day", "sizes"),
    [
        ("Africa/Cairo", date(2024, 4, 23), [24, 24, 23, 24]),
        ("America/Santiago", date(2024, 9, 5), [24, 24, 23, 24]),
        ("America/Havana", date(2024, 10, 31), [24, 24, 25, 24]),
        ("Europe/Paris", date(2024, 3, 28), [24, 24, 23, 24]),
    ],
)
def test_days_are_whole_where_the_clocks_skip_or_repeat_midnight(zone, first_day, sizes):
    frame = hours(zone, first_day, 5).with_columns(y=0.0)
    assert [len(test) for _, test in pe.indices(frame, pe.forward_splits("t", every="1d", horizon="1d"))] == sizes
    last_day = pe.forward_splits("t", every="1d", window="1d")
    assert [len(train) for train, _ in pe.indices(frame, last_day)] == [24, *sizes[:-1]]
    for gap, hours_less in [("1d", 0), ("1d2h", 2)]:
        [(train, _)] = pe.indices(frame, pe.time_holdout("t", first_day + timedelta(3), gap=gap))
        assert len(train) == 48 - hours_less
    backtest = pe.forward_splits("t", every="1d", horizon="2d")
    steps = pe.cross_validate(frame, pe.Baseline(), target="y", folds=backtest, metrics="mae", keep="t").predictions
    assert steps["horizon"].equals((steps["t"].dt.date() - steps["origin"].dt.date()).dt.total_days() + 1)


@pytest.mark.parametrize("outages", [[], [3], [3, 7]])
def test_an_outage_does_not_make_a_short_horizon_whole(outages):
    frame = pl.select(day=pl.date_range(date(2024, 1, 1), date(2024, 12, 3)))
    frame = frame.filter(~pl.col("day").dt.month().is_in(outages))
    [(_, test)] = pe.train_test(frame, pe.forward_splits("day", every="1mo", horizon="1mo", last=1))
    assert (test["day"][0], test.height) == (date(2024, 11, 1), 30)


def test_a_weekend_may_end_a_horizon():
    frame = pl.select(day=pl.date_range(date(2024, 1, 1), date(2024, 11, 29))).filter(pl.col("day").dt.weekday() < 6)
    for length, first_day in [("1mo", 1), ("1w", 25)]:
        [(_, test)] = pe.train_test(frame, pe.forward_splits("day", every=length, horizon=length, last=1))
        assert test["day"][0] == date(2024, 11, first_day)
