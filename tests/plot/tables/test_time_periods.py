import datetime as dt

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.plot.tables.lineup import Lineup
from plframe_eval.plot.tables.time_periods import by_period

DAYS = pl.date_range(dt.date(2024, 1, 1), dt.date(2024, 4, 30), eager=True)
HOUR = dt.timedelta(hours=1)


def periods(times, every=None, **options):
    frame = pl.DataFrame({"t": times}).with_columns(y=1.0).reverse()
    sliced, length = by_period(Lineup.of(frame, "y", "y", None, options, time="t"), every)
    return sliced.slices.drop("panel").rows(), length


@pytest.mark.parametrize(
    ("times", "every", "expected", "length"),
    [
        (DAYS, None, [(dt.date(2024, month, 1), n) for month, n in enumerate([31, 29, 31, 30], 1)], "1mo"),
        (DAYS, "1q", [(dt.date(2024, 1, 1), 91), (dt.date(2024, 4, 1), 30)], "1q"),
        (range(-50, 50), None, [(-60, 10), (-40, 20), (-20, 20), (0, 20), (20, 20), (40, 10)], 20),
        ([202412, 202501, 202501], None, [(202412, 1), (202501, 2)], None),
        ([0.1, 0.25, 0.3], 0.1, [(0.1, 1), (0.2, 1), (0.3, 1)], 0.1),
        ([HOUR, 2 * HOUR, 3 * HOUR], 2 * HOUR, [(0 * HOUR, 1), (2 * HOUR, 2)], 2 * HOUR),
        (pl.Series(["may", "jun", "may"], dtype=pl.Enum(["may", "jun"])), None, [("may", 2), ("jun", 1)], None),
    ],
)
def test_periods_are_in_time_order(times, every, expected, length):
    assert periods(times, every) == (expected, length)


def test_a_missing_time_is_refused_or_in_no_period():
    with pytest.raises(pe.InputError, match='"t" is missing or infinite in 2 rows'):
        periods([1.0, None, float("nan")])
    assert periods([1.0, None, float("nan")], missing="drop")[0] == [(1.0, 1)]


@pytest.mark.parametrize(
    ("times", "every", "message"),
    [
        (["may"], None, "is text"),
        (DAYS, 7, "must be a duration"),
        ([1], "1d", "must be a number"),
        ([1], 0, "positive"),
    ],
)
def test_bad_times(times, every, message):
    with pytest.raises(pe.InputError, match=message):
        periods(times, every)
