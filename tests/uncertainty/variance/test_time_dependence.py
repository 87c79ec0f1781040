import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import fft, signal, stats

import plframe_eval as pe


def days(errors, per_day=1):
    day = pl.Series(np.arange(len(errors)) // per_day).cast(pl.Date)
    return pl.DataFrame({"y": 0, "error": errors, "day": day})


def bias(rows, **options):
    return pe.evaluate(rows, "y", "error", metrics="bias", ci=0.95, **{"time": "day"} | options)


def margin(result):
    return (result["upper"] - result["lower"]).item() / 2


def test_it_is_the_cosine_estimator_where_neighbours_show_no_persistence():
    """A slow wave under a zigzag, so that the errors are neither skewed nor like their neighbours."""
    day = np.arange(32)
    errors = np.cos(np.pi * (day + 0.5) / 32) + (-1.0) ** day
    waves = fft.dct(errors, norm="ortho")[1:5]
    assert margin(bias(days(errors))) == pytest.approx(stats.t.ppf(0.975, 4) * np.sqrt((waves**2).mean() / 32))


def test_time_never_narrows_an_interval():
    rows = days((-1.0) ** np.arange(100))
    assert margin(bias(rows)) == pytest.approx(margin(bias(rows, time=None)))


def test_periods_are_as_long_as_they_have_rows():
    """Busy days and then quiet ones: the waves lie over the busy days, as if the others were not there."""
    day = np.arange(18)
    errors = np.cos(4 * np.pi * (day + 0.5) / 18) + 1.5 * (-1.0) ** day
    busy, quiet = days(errors.repeat(1000), 1000), days(np.zeros(36)).tail(18)
    assert margin(bias(pl.concat([busy, quiet]))) == pytest.approx(margin(bias(busy)), rel=0.03)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (days(np.arange(28.0)), "the errors last about as long"),
        (days(np.sin(np.arange(400)), 100), "fewer than 5 periods"),
    ],
)
def test_too_short_a_span_gives_no_interval_and_no_pass(rows, reason):
    assert bias(rows).select("lower", "upper", pl.col("method").str.contains(reason)).row(0) == (None, None, True)
    models = {"old": pl.col("error") * 2 + 3, "new": pl.col("error") + 1}
    assert pe.gate(rows, "y", models, metric="mae", time="day")["verdict"].item() == "undecided"


ROWS = days(np.sin(np.arange(600) / 25) + np.random.default_rng(0).normal(size=600), 10)


@pytest.mark.parametrize(
    "time",
    [
        pl.col("day").cast(pl.Int32) * 7 + 3,
        pl.col("day").cast(pl.Float64) / 10,
        pl.col("day").cast(pl.Datetime("ns")) + pl.duration(hours=pl.int_range(600) % 24),
        pl.col("day").cast(pl.Datetime("ms")).dt.replace_time_zone("Asia/Kolkata"),
        pl.col("day") - dt.date(2000, 1, 1),
        pl.col("day").cast(pl.String).cast(pl.Enum(ROWS["day"].unique().sort().cast(pl.String))),
        pl.when(pl.col("day") < pl.col("day").max()).then("day").otherwise(dt.date(9999, 12, 31)),
    ],
)
def test_any_kind_of_time_gives_the_same_periods(time):
    assert margin(bias(ROWS)) > 2 * margin(bias(ROWS, time=None))
    assert_frame_equal(bias(ROWS, time=time), bias(ROWS))


@pytest.mark.parametrize("options", [{}, {"cluster": "user", "sample_weight": "w"}, {"within": "user"}])
def test_the_same_bounds_on_every_path_and_in_any_order(run, options):
    rows = ROWS.with_columns(user=pl.int_range(600) % 23, w=1 + pl.int_range(600) % 3)
    options = {"metrics": ["bias", "mae"], "time": "day", "ci": 0.9, **options}
    found = run(pe.evaluate, rows, "y", "error", **options)
    assert not found["lower"].has_nulls()
    assert_frame_equal(found, pe.evaluate(rows.reverse(), "y", "error", **options), rel_tol=1e-7)


def test_clusters_inside_the_periods_are_not_counted_twice():
    assert margin(bias(ROWS, cluster="day")) == pytest.approx(margin(bias(ROWS)), rel=0.1)


def test_bands_and_ranked_lists_allow_for_time():
    random, day = np.random.default_rng(0), np.arange(6000) // 100
    y = random.random(6000) < 0.3
    rows = pl.DataFrame(
        {"y": y, "s": random.normal(y * (1 + np.sin(day / 2))), "day": day, "list": np.arange(6000) // 10}
    )

    def widths(**time):
        lists = pe.evaluate(rows, "y", "s", metrics="ndcg", query="list", ci=0.95, **time)
        band = pe.curves(rows, "y", "s", max_points=50, ci=0.95, **time)
        return np.array([(table["upper"] - table["lower"]).median() for table in (lists, band)])

    assert (widths(time="day") > 1.5 * widths()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": pl.col("day").cast(pl.String)}, r"needs dates, times or numbers.*str.to_date"),
        ({"time": ["day", "y"]}, "takes one column"),
        ({"time": pl.col("day").shift()}, '"day" has 1 missing value'),
        ({"ci": None}, "time= is for intervals"),
    ],
)
def test_bad_times(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(ROWS, "y", "error", metrics="bias", **{"time": "day", "ci": 0.9} | options)


def test_a_slice_keeps_its_autocorrelation_after_one_that_does_not_vary():
    lasting = days(signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=100)))
    both = pl.concat([days(np.ones(100)).with_columns(g=0), lasting.with_columns(g=1)])
    assert margin(bias(both, by="g").filter(g=1)) == pytest.approx(margin(bias(lasting)))
    # The reference slice's gap from itself never varies, so it must not matter whether that comes first.
    both = both.with_columns(pl.col("error") + pl.int_range(200) % 2 / 10)
    first, last = (
        pe.gaps(both, "y", "error", by=key, metrics="bias", time="day", reference=0).filter(pl.col("g") != 0)
        for key in ("g", -pl.col("g"))
    )
    assert margin(first) == pytest.approx(margin(last))
