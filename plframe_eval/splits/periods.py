"""Time cut into periods, always by value, so that equal times never part.

Times are compared on *the scale*: as Int128 nanoseconds or integers, or else as Float64, whatever their units and
zones. A Series is already named as messages show it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, require_count, show
from plframe_eval.inputs.spans import Length, Span, is_calendar, require_fitting_span, require_span, tick_of
from plframe_eval.splits.codes import Codes, Ints, encode, look_up, narrow, tally
from plframe_eval.splits.times import Moment, as_moment, count_up_to, nanoseconds, on_scale, wide


@dataclass(frozen=True)
class Periods:
    """A way to cut time: `every` so long, at the `cutoffs`, or into `count` periods of about equally many rows.

    With no option, each distinct time is a period.
    """

    every: Span | None = None
    cutoffs: tuple[Moment, ...] | None = None
    count: int | None = None

    def __str__(self) -> str:
        if self.cutoffs is not None:
            return f"cut at {listing(self.cutoffs)}"
        if self.count is not None:
            return f"{self.count:,} of equal size"
        return "each distinct time" if self.every is None else f"every {self.every}"

    def cut(self, times: pl.Series) -> tuple[Codes, pl.Series]:
        """Each row's period, counted from 0, and the periods' starts in order. Every period holds a row."""
        codes, distinct = encode(times)
        distinct = distinct.alias(times.name)
        if self.every is not None:
            starts = _regular_starts(distinct, self.every)
        elif self.cutoffs is not None:
            starts = _cutoff_starts(distinct, self.cutoffs)
        elif self.count is not None:
            starts = _even_starts(distinct, tally(codes, len(distinct)), self.count)
        else:
            return codes, distinct
        period = count_up_to(starts[1:], distinct)
        return look_up(narrow(period, len(starts)), codes), starts


def periods_of(
    every: Span | None, cutoffs: Iterable[Moment] | None, n_splits: int | None, *, untested: int = 1
) -> Periods:
    """The `Periods` that these options ask for. There are `untested` more periods than `n_splits`."""
    options = {"every": every, "cutoffs": cutoffs, "n_splits": n_splits}
    passed = [name for name, value in options.items() if value is not None]
    if len(passed) > 1:
        raise InputError(f"give only one of every, cutoffs and n_splits; got {listing(passed)}.")
    require_span("every", every, zero=False)
    if n_splits is not None:
        require_count("n_splits", n_splits, least=1)
        return Periods(count=int(n_splits) + untested)
    if cutoffs is None:
        return Periods(every=every)
    if isinstance(cutoffs, str) or not isinstance(cutoffs, Iterable) or not (moments := tuple(cutoffs)):
        raise InputError(f"cutoffs must be a list of at least one time; got {show(cutoffs)}.")
    return Periods(cutoffs=moments)


def period_start(time: pl.Expr, dtype: pl.DataType, every: Span) -> pl.Expr:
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


def _regular_starts(distinct: pl.Series, every: Span) -> pl.Series:
    """The starts of the periods of length `every` that hold any of the `distinct` times, which ascend."""
    require_fitting_span("every", every, distinct)
    if not isinstance(every, Length):
        return _step_starts(distinct, every)
    if distinct.dtype == pl.Duration and isinstance(every, timedelta):
        step = nanoseconds(every)
        return _rounded_up(on_scale(distinct) // step * step, distinct).unique().sort()
    try:
        starts = distinct.dt.truncate(every).unique().sort()
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f'cannot cut time every {show(every)}: {reason}. Use one unit, as in "1mo".') from None
    whole_days = re.search("d|w|mo|q|y", every) if isinstance(every, str) else not every % timedelta(days=1)
    if whole_days and starts.dtype == pl.Datetime:
        # Where the clocks go back over midnight, Polars starts that day twice.
        return starts.filter(starts.dt.replace_time_zone(None).is_first_distinct())
    return starts


def _step_starts(distinct: pl.Series, every: float | Decimal) -> pl.Series:
    """As `_regular_starts`, for numbers: the multiples of `every`."""
    numbers = on_scale(distinct)
    if numbers.dtype.is_integer():
        step = wide(int(every))
        multiples = numbers // step
    else:
        step = pl.Series([float(every)])
        # 0.3 / 0.1 is just under 3 in floating point, and a Float32 0.7 is further under 0.7.
        multiples = (numbers / step).round(9).floor()
        if distinct.dtype in (pl.Float16, pl.Float32):
            nearest = (numbers / step).round()
            multiples = nearest.zip_with((nearest * step).cast(distinct.dtype) == distinct, multiples)
    # Rounding must not put a start after the first time of its period.
    return (multiples * step).clip(upper_bound=numbers).filter(multiples.is_first_distinct())


def _cutoff_starts(distinct: pl.Series, cutoffs: Iterable[Moment]) -> pl.Series:
    """The first of the `distinct` times, and then the cutoffs in order. It is an error if a period is empty."""
    moments = [as_moment("the cutoff", cutoff, distinct) for cutoff in cutoffs]
    if distinct.is_empty():
        raise InputError("there are no rows to cut.")
    if distinct.dtype.is_temporal():
        moments = [_rounded_up(on_scale(moment), distinct) for moment in moments]
    bounds = pl.concat(moments).sort()
    sizes = tally(count_up_to(bounds, distinct), len(bounds) + 1)
    if not sizes.all():
        empty = int(sizes.argmin())
        since = [f"from {bounds[empty - 1]}"] if empty else []
        until = [f"before {bounds[empty]}"] if empty < len(bounds) else []
        raise InputError(
            f"the cutoffs leave no rows {' and '.join(since + until)}; {distinct.name} runs from {distinct[0]} to "
            f"{distinct[-1]}. Move or remove that cutoff."
        )
    return distinct[:1].cast(bounds.dtype).append(bounds)


def _rounded_up(scaled: pl.Series, times: pl.Series) -> pl.Series:
    """From the scale to the type of `times`. A start finer than that is the next value that the type can hold."""
    tick = tick_of(times.dtype)
    return ((scaled + wide(tick - 1)) // wide(tick)).cast(times.to_physical().dtype).cast(times.dtype)


def _even_starts(distinct: pl.Series, rows: Ints, count: int) -> pl.Series:
    """The starts of `count` periods, each of which takes as nearly as it can an equal share of the rows left.

    `rows` has the number of rows at each of the `distinct` times.
    """
    if len(distinct) < count:
        raise InputError(
            f"n_splits needs {count:,} periods, but {distinct.name} has {counted(len(distinct), 'distinct time')}. "
            "Lower n_splits."
        )
    # A time goes to the period that the middle of its rows falls in. Counts are doubled, so that middles are whole.
    before = 2 * np.append(0, rows.cumsum())
    middles = before[:-1] + rows
    starts = [0]
    for n_left in range(count, 1, -1):
        done = before[starts[-1]]
        nearest = int(middles.searchsorted(done + (before[-1] - done) // n_left, side="right"))
        # This period, and each that is left, needs a time of its own.
        starts.append(min(max(nearest, starts[-1] + 1), len(distinct) - n_left + 1))
    return distinct.gather(starts)
