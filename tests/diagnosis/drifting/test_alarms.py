import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chi2

import plframe_eval as pe
from benchmarks.drift import chance_alarms, period_alarms, share_with_alarm
from plframe_eval.diagnosis.drifting import column_drift, sliced_rows

DAILY = {"time": "day", "every": "1d"}


def days(first, count, n=60, seed=0, effect=0.0):
    """Two shops with unlike prices. Each day's level is off by about `effect`."""
    random = np.random.default_rng(seed)
    day = np.arange(count).repeat(n)
    shop = np.arange(count * n) % 2
    return pl.DataFrame(
        {
            "day": np.datetime64("2026-01-05") + (first + day).astype("timedelta64[D]"),
            "shop": np.array(["a", "b"])[shop],
            "x": random.normal(10 * shop + random.normal(0, effect, count)[day]),
            "plan": random.choice(["p", "q", "r", None], len(day)).tolist(),
            "w": random.integers(0, 4, len(day)),
        }
    )


OLD = days(0, 42)
NEW = days(42, 7, seed=1)


def alarms(table, *keys):
    return table.filter("alarm", n=0).select(keys).unique(maintain_order=True).rows()


@pytest.mark.parametrize(("n_columns", "false_alarms"), [(1, 0.05), (10, 0.05), (1, 0.001)])
def test_the_limit_of_many_rows_is_a_chi_squared(n_columns, false_alarms):
    old, new = (pl.DataFrame(np.random.default_rng(n).normal(size=(n, n_columns))) for n in (20_000, 5000))
    limits = pe.drift(old, new, columns=old.columns, false_alarms=false_alarms)["limit"]
    expected = chi2.isf(false_alarms / n_columns, 9) * (1 / 20_000 + 1 / 5000)
    assert limits.to_list() == pytest.approx([expected] * n_columns, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "n_current", "n_columns", "least"),
    [
        ("numbers", 50, 1, 0.015),
        ("numbers, 1% null", 300, 8, 0.015),
        ("Booleans, 2% true", 10, 1, 0),
        ("30 levels", 50, 1, 0.015),
        ("3,000 levels, most rare", 300, 1, 0),
        ("numbers that are their weights", 300, 1, 0.015),
    ],
)
def test_chance_seldom_raises_an_alarm(kind, n_current, n_columns, least):
    assert least <= chance_alarms(kind, 5000, n_current, n_columns, n_references=8, n_days=100) <= 0.07


def test_days_that_differ_need_the_limit_of_their_own_kind():
    old, new = days(0, 100, 300, effect=0.5), days(100, 100, 300, seed=1, effect=0.5)
    assert share_with_alarm(pe.drift(old, new, columns="x", by="day"), "day") > 0.3
    assert share_with_alarm(pe.drift(old, new, columns="x", **DAILY), "day") <= 0.1
    assert pe.drift(old, new.with_columns(pl.col("x") + 5), columns="x", **DAILY)["alarm"].all()


@pytest.mark.parametrize("n_periods", [10, 60])
def test_false_alarms_are_for_all_columns_together(n_periods):
    assert 0.005 <= period_alarms(n_periods, 5, day_effect=0.3, memory=0, n_references=15) <= 0.08


def test_days_that_resemble_their_neighbours_count_as_fewer(monkeypatch):
    def rate():
        return period_alarms(20, 10, day_effect=0.3, memory=0.8, n_references=10)

    assert rate() <= 0.1
    monkeypatch.setattr(column_drift, "_autocorrelation", lambda *_: np.nan)
    assert rate() > 0.15


def test_a_change_of_unit_is_an_alarm_however_few_and_unlike_the_periods():
    random, day = np.random.default_rng(0), np.arange(7).repeat(500)
    rows = pl.DataFrame({"day": day, "x": random.normal(10 + day / 3)})
    old, new = rows.filter(pl.col("day") < 6), rows.filter(day=6)
    options = {"columns": "x", "time": "day", "every": 1, "false_alarms": 0.01}
    assert [pe.drift(old, new.with_columns(pl.col("x") * unit), **options)["alarm"].item() for unit in (1, 100)] == [
        False,
        True,
    ]


def test_a_short_day_gets_a_higher_limit_and_rows_without_a_time_are_one_period():
    whole, short = (pe.drift(OLD, rows.drop("day"), columns="x", **DAILY) for rows in (NEW[:60], NEW[:12]))
    assert short["limit"].item() > whole["limit"].item()
    assert_frame_equal(whole, pe.drift(OLD, NEW[:60], columns="x", by="day", **DAILY).drop("day"))


def test_the_limit_does_not_depend_on_the_scale_of_the_weights():
    small, large = (
        pe.drift(OLD, NEW, columns=["x", "plan"], sample_weight=pl.col("w") * scale, **DAILY) for scale in (0.001, 50)
    )
    assert_frame_equal(small, large)


def test_each_slice_of_within_has_its_own_reference():
    new = NEW.with_columns(pl.col("shop").cast(pl.Categorical), plan=pl.col("plan").replace("p", "new"))
    table = pe.drift(OLD, new, columns=["x", "plan"], within="shop", sample_weight="w")
    for shop in "ab":
        rows = OLD.filter(shop=shop), new.filter(shop=shop)
        alone = pe.drift(*rows, columns=["x", "plan"], sample_weight="w", false_alarms=0.025)
        assert_frame_equal(table.filter(shop=shop).drop("shop"), alone)


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"within": "shop"}, DAILY, {"within": "shop", **DAILY}])
def test_no_current_rows_are_an_alarm(options):
    table = pe.drift(OLD, NEW.clear(), columns=["x", "plan"], **options)
    assert table.select("psi", "n", "limit", "alarm").unique().rows() == [(None, 0, None, True)]
    assert table.schema == pe.drift(OLD.lazy(), NEW, columns="x", **options).collect_schema()


def test_rows_without_weight_or_values_are_an_alarm():
    assert pe.drift(OLD, NEW.with_columns(w=0), columns=["x", "plan"], sample_weight="w")["alarm"].all()
    assert pe.drift(OLD, NEW.with_columns(x=None, plan=None), columns=["x", "plan"], **DAILY)["alarm"].all()


def test_a_constant_raises_an_alarm_only_when_it_changes():
    old = OLD.with_columns(x=1, plan=None)
    assert not pe.drift(old, NEW.with_columns(x=1, plan=None), columns=["x", "plan"], **DAILY)["alarm"].any()
    assert pe.drift(old, NEW.with_columns(x=2), columns=["x", "plan"], **DAILY)["alarm"].all()


def test_a_new_or_vanished_slice_is_an_alarm_unless_it_was_rare():
    old = pl.concat([OLD, OLD.head(2).with_columns(shop=pl.lit("rare"))])
    table = pe.drift(old, NEW.with_columns(pl.col("shop").replace("b", "c")), columns="x", within="shop")
    assert table.select("shop", "n", "alarm").rows() == [("a", 210, False), ("b", 0, True), ("c", 210, True)]


def test_a_vanished_day_or_shop_is_an_alarm():
    day = pl.col("day").dt.day()
    new = NEW.filter(~day.is_in([18, 19]), (day != 21) | (pl.col("shop") == "a"))
    assert alarms(pe.drift(OLD, new, columns="x", **DAILY), day) == [(18,), (19,)]
    table = pe.drift(OLD, new, columns="x", within="shop", **DAILY)
    assert alarms(table, "shop", day) == [("a", 18), ("a", 19), ("b", 18), ("b", 19), ("b", 21)]


def test_what_the_reference_often_lacks_is_not_missed():
    weekday = pl.col("day").dt.weekday().alias("weekday")
    old, new = (rows.filter(weekday < 6) for rows in (OLD, days(42, 14)))
    assert alarms(pe.drift(old, new, columns="x", **DAILY), "day") == []
    assert pe.drift(OLD, NEW[:60], columns="x", within=weekday, **DAILY)["weekday"].to_list() == [1]


@pytest.mark.parametrize(
    ("time", "every"),
    [
        (pl.col("day").cast(pl.Int32), 1),
        (pl.col("day").cast(pl.Int32) / 10, 0.1),
        (pl.col("day") - dt.date(2026, 1, 1), dt.timedelta(1)),
        (pl.col("day"), dt.timedelta(1)),
        # The clocks go back in the current week.
        (pl.col("day").dt.offset_by("250d").cast(pl.Datetime).dt.replace_time_zone("Europe/Rome"), dt.timedelta(1)),
        (pl.col("day").dt.offset_by("250d").cast(pl.Datetime).dt.replace_time_zone("Europe/Rome"), "1d"),
    ],
)
def test_any_kind_of_time_has_periods(time, every):
    new = NEW.filter(pl.col("day").dt.day() != 18)
    expected = pe.drift(OLD, new, columns="x", **DAILY).drop("day")
    assert_frame_equal(pe.drift(OLD, new, columns="x", time=time, every=every).drop("day"), expected)


@pytest.mark.parametrize("is_held", [True, False])
def test_every_engine_gives_the_same_alarms(run, tmp_path, monkeypatch, is_held):
    options = {"columns": ["x", "plan"], "within": "shop", "sample_weight": "w", **DAILY}
    old, new = (rows.with_columns(pl.col("x").round(1).replace(0, np.nan)) for rows in (OLD, NEW))
    expected = pe.drift(old, new, **options)
    if not is_held:
        monkeypatch.setattr(sliced_rows, "_BYTES_PER_SORTED_ROW", 2**40)
    old.write_parquet(tmp_path / "old.parquet", row_group_size=500)
    old = pl.scan_parquet(tmp_path / "old.parquet")
    assert_frame_equal(run(lambda rows, **more: pe.drift(old, rows, **options, **more), new), expected)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        (OLD, NEW, {"time": "day"}, "go together"),
        (OLD, NEW, {"every": "1d"}, "go together"),
        (OLD, NEW, {"time": "day", "every": "1mo"}, "the reference has 2 periods"),
        (OLD, NEW, {"time": "day", "every": 1}, "a duration"),
        (OLD, NEW, {"time": "shop", "every": "1d"}, "is text"),
        (OLD.drop("day"), NEW, DAILY, 'in the reference: the frame has no column "day"'),
        (OLD, NEW.with_columns(pl.col("day").shift()), DAILY, 'current frame: "day" is missing or infinite in 1 row'),
        (OLD, NEW.with_columns(shop=1), {"within": "shop"}, "String in the reference and Int32"),
        (OLD, NEW, {"false_alarms": 0.95}, "such as 0.05"),
    ],
)
def test_bad_input_is_refused(old, new, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.drift(old, new, columns="x", **options)
