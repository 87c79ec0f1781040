"""Scored rows sliced into periods of time."""

import math
from collections.abc import Iterator
from datetime import timedelta
from itertools import count
from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import PANEL, Scored
from plframe_eval.errors import InputError, counted, keyword, show
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.frames import streamed
from plframe_eval.splits.arguments import named
from plframe_eval.splits.times import Span, checked_times, is_calendar, require_fitting_span, require_span, tick_of
from plframe_eval.uncertainty.confidence import NO_METHOD
from plframe_eval.uncertainty.spreads.time_dependence import LASTING

_MOST_PERIODS = 36
_ROWS_PER_PERIOD = 500
# The share of a period that may be lacking at either end: more than February lacks, and less than a day of a week.
_SLACK = 0.15
# A whole period has at least this share of the usual number of rows.
_WHOLE_SIZE = 0.25
_DAY = 86_400
_SECONDS = {"1s": 1, "10s": 10, "1m": 60, "10m": 600, "1h": 3600, "6h": 21_600, "1d": _DAY, "1w": 7 * _DAY}
_SECONDS |= {"1mo": 31 * _DAY, "1q": 92 * _DAY, "1y": 366 * _DAY, "10y": 3660 * _DAY}


def by_period(scored: Scored, every: Span | None) -> tuple[Scored, Span | None]:
    """The rows sliced by the start of their period of the carried `time`, in time order, and the periods' length.

    Without `every`, a few distinct times are periods as they are, and the length is None. More are gathered into
    periods of a round length. Under `missing="drop"`, rows without a time are in no period.
    """
    (time,) = scored.carried["time"]
    name, dtype = name_of(time), scored.dtype_of(time)
    empty = checked_times("time", named(pl.Series(dtype=dtype), name))
    known = pl.when(time.is_finite()).then(time) if dtype.is_float() else time
    ticks = known.to_physical() if not dtype.is_numeric() else known.cast(pl.Float64)
    summary = {"first": ticks.min(), "last": ticks.max(), "distinct": ticks.approx_n_unique()}
    # However long a ranked list is, it tells about as much as ten rows do.
    lists = scored.carried.get("query")
    size = (
        pl.len()
        if lists is None
        else pl.struct(one.alias(str(at)) for at, one in enumerate(lists)).hash().approx_n_unique() * 10
    )
    first, last, distinct, lacking, n_rows = streamed(
        scored.query.select(**summary, lacking=known.null_count(), n=size)
    ).row(0)
    if lacking and scored.reading.get("missing", "raise") == "raise":
        raise InputError(
            f"{show(name)} is missing or infinite in {counted(lacking, 'row')}. "
            f"Fill it in, or pass {keyword('missing', 'drop')} to leave those rows out of the periods."
        )
    if every is not None:
        require_span("every", every, zero=False)
        require_fitting_span("every", every, empty)
    elif distinct > _MOST_PERIODS and dtype not in (pl.Enum, pl.Time):
        every = _round_length(dtype, (last - first) / min(max(n_rows // _ROWS_PER_PERIOD, 6), _MOST_PERIODS))
    periods = scored.sliced_by(name, known if every is None else _start(known, dtype, every))
    placed = periods.slices.drop_nulls(periods.keys)
    return periods if placed.height == periods.slices.height else periods.only(placed.to_series()), every


def time_for_intervals(periods: Scored) -> pl.Expr | None:
    """The carried time as `time=` takes it, or None if there are too few times to show how they move together.

    A row without a time counts as in the first period, so that it is not lost.
    """
    (key,), (time,) = periods.keys, periods.carried["time"]
    dtype, known = periods.dtype_of(time), time
    if periods.reading.get("missing") == "drop":
        first = pl.lit(periods.slices[key][0], periods.slices.schema[key])
        known = pl.when(time.is_finite() if dtype.is_float() else time.is_not_null()).then(time).otherwise(first)
    known = (known.to_physical() if dtype == pl.Enum else known).alias(name_of(time))
    # An interval gathers the times into periods of its own, so only it can say whether they are too few. Any
    # numbers that differ from time to time will do for asking.
    resources = {name: periods.reading.get(name) for name in ("memory_limit", "spill_dir", "client")}
    options: Any = {"metrics": "bias", "ci": 0.95, "time": known, **resources}
    trial = evaluate(periods.query, pl.lit(0.0), known.to_physical().hash() / 2**64, **options).collect()
    return known if trial["lower"].count() or trial["method"][0] == NO_METHOD + LASTING else None


def whole_periods(periods: Scored, counts: pl.Expr) -> list[int]:
    """The panels, in time order, of the periods that the rows for which `counts` is true fill.

    A period in which those rows start late, end early or are far fewer than usual is a scrap. Two days of a week are
    not like a week, so a scrap must not be taken for a change.
    """
    (key,), (time,) = periods.keys, periods.carried["time"]
    dtype = periods.dtype_of(time)

    def ticks(column: pl.Expr) -> pl.Expr:
        return (column if dtype.is_numeric() else column.cast(dtype).to_physical()).cast(pl.Float64)

    since_start = ticks(time) - ticks(pl.col(key))
    extents = (
        periods.query.filter(counts).group_by(key).agg(first=since_start.min(), last=since_start.max(), size=pl.len())
    )
    placed = periods.slices.join(streamed(extents), on=key, maintain_order="left")
    first, last, size = pl.col("first"), pl.col("last"), pl.col("size")
    slack = _SLACK * (last - first).max()
    whole = placed.filter(
        first <= first.quantile(0.5, "lower") + slack,
        last >= last.quantile(0.5, "higher") - slack,
        size >= _WHOLE_SIZE * size.median(),
    )
    return whole[PANEL].to_list()


def _round_length(dtype: pl.DataType, least: float) -> Span:
    """The shortest round length of at least `least`, which is in the type's own ticks."""
    if dtype.is_numeric():
        powers = count(math.floor(math.log10(max(least, 1) if dtype.is_integer() else least)))
        lengths: Iterator[float] = (step * 10**power for power in powers for step in (1, 2, 5))
        return next(length for length in lengths if length >= least)
    seconds = max(least * tick_of(dtype) / 1e9, _DAY * (dtype == pl.Date))
    name = next((name for name, length in _SECONDS.items() if length >= seconds), "10y")
    return name if is_calendar(dtype) else timedelta(seconds=_SECONDS[name])


def _start(time: pl.Expr, dtype: pl.DataType, every: Span) -> pl.Expr:
    """The start of each time's period. Periods of numbers and durations start at multiples of their length."""
    if is_calendar(dtype):
        assert isinstance(every, str | timedelta)
        return time.dt.truncate(every)
    if isinstance(every, timedelta):
        step = every // timedelta(microseconds=1)
        return (time.dt.total_microseconds() // step * step).cast(pl.Duration("us"))
    if dtype.is_integer():
        return time.cast(pl.Int128 if dtype in (pl.UInt64, pl.Int128) else pl.Int64) // int(every) * int(every)
    # Rounded, so that 0.3 starts a period of 0.1 although 0.3 / 0.1 is less than 3.
    return ((time.cast(pl.Float64) / float(every)).round(9).floor() * float(every)).round_sig_figs(14)
