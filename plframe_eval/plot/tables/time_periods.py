"""Predictions sliced into periods of time.

A `Lineup` is a call's models and slices. Here its slices become periods, keyed by their start. A `Span` is a length of
time: text such as "1w", a timedelta, or a number for a column of numbers.
"""

import math
from collections.abc import Iterator
from datetime import timedelta
from itertools import count

import polars as pl

from plframe_eval.errors import InputError, counted, keyword, show
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.spans import Span, is_calendar, require_fitting_span, require_span, tick_of
from plframe_eval.plot.tables.lineup import Lineup
from plframe_eval.splits.arguments import named
from plframe_eval.splits.periods import period_start
from plframe_eval.splits.times import checked_times

_FEWEST_PERIODS = 6
_MOST_PERIODS = 36
_ROWS_PER_PERIOD = 500
# However long a ranked list is, it tells about as much as this many rows do.
_ROWS_PER_LIST = 10
_DAY = 86_400
_SECONDS = {"1s": 1, "10s": 10, "1m": 60, "10m": 600, "1h": 3600, "6h": 21_600, "1d": _DAY, "1w": 7 * _DAY}
_SECONDS |= {"1mo": 31 * _DAY, "1q": 92 * _DAY, "1y": 366 * _DAY, "10y": 3660 * _DAY}


def by_period(lineup: Lineup, every: Span | None) -> tuple[Lineup, Span | None]:
    """The rows sliced by the start of their period of `time=`, in time order, and the periods' length.

    Without `every`, a few distinct times are periods as they are, and the length is None. More are gathered into
    periods of a round length. Under `missing="drop"`, rows without a time are in no period.
    """
    request = lineup.request
    (time,) = lineup.carried("time")
    name = name_of(time)
    dtype = request.dtype(time)
    # The rules for times take a Series. An empty one is enough for those that concern its type.
    no_times = checked_times("time", named(pl.Series(dtype=dtype), name))
    if dtype.is_float():
        time = pl.when(time.is_finite()).then(time)
    ticks = time.cast(pl.Float64) if dtype.is_numeric() else time.to_physical()
    size = pl.len()
    if list_keys := request.carried.get("query"):
        size = pl.struct(list_keys).hash().approx_n_unique() * _ROWS_PER_LIST
    summary = request.query.select(
        first=ticks.min(), last=ticks.max(), distinct=ticks.approx_n_unique(), lacking=time.null_count(), n=size
    )
    first, last, n_distinct, n_lacking, n_rows = streamed(summary).row(0)
    if n_lacking and request.missing == "raise":
        raise InputError(
            f"{show(name)} is missing or infinite in {counted(n_lacking, 'row')}. "
            f"Fill it in, or pass {keyword('missing', 'drop')} to leave those rows out of the periods."
        )
    if every is not None:
        require_span("every", every, zero=False)
        require_fitting_span("every", every, no_times)
    elif n_distinct > _MOST_PERIODS and dtype not in (pl.Enum, pl.Time):
        n_periods = min(max(n_rows // _ROWS_PER_PERIOD, _FEWEST_PERIODS), _MOST_PERIODS)
        every = _round_length(dtype, (last - first) / n_periods)
    start = time if every is None else period_start(time, dtype, every)
    return lineup.sliced_by(start.alias(name)), every


def _round_length(dtype: pl.DataType, least: float) -> Span:
    """The shortest round length of at least `least`, which is in the type's own unit, such as days or microseconds."""
    if dtype.is_numeric():
        powers = count(math.floor(math.log10(max(least, 1) if dtype.is_integer() else least)))
        lengths: Iterator[float] = (step * 10**power for power in powers for step in (1, 2, 5))
        return next(length for length in lengths if length >= least)
    seconds = max(least * tick_of(dtype) / 1e9, _DAY if dtype == pl.Date else 0)
    name = next((name for name, length in _SECONDS.items() if length >= seconds), "10y")
    return name if is_calendar(dtype) else timedelta(seconds=_SECONDS[name])
