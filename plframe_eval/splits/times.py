"""The rules for columns of times and for moments such as a cutoff, and how to move them by a span such as a gap.

A time may be a date, a datetime, a duration or a number. To compare and shift them exactly, whatever their units and
zones, they are put on *the scale*: Int128 for integers and for nanoseconds since 1970, or else Float64. A single
moment is a Series of one value. `argument` is always the name of the user's argument, for messages, and a Series is
already named as messages show it.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import ceil
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.spans import (
    NANOSECONDS,
    Span,
    is_calendar,
    is_finite_number,
    require_fitting_span,
    tick_of,
    zone_of,
)
from plframe_eval.splits.arguments import require_complete
from plframe_eval.splits.codes import Ints

Moment: TypeAlias = date | datetime | timedelta | int | float | Decimal

_SIGN_OR_WHOLE_DAYS = r"-|\d+(mo|d|w|q|y)"


def checked_times(argument: str, times: pl.Series, *, numbers: bool = True) -> pl.Series:
    """The times, unless some are missing or they have no order. Without `numbers`, only dates and datetimes will do."""
    require_complete(argument, times)
    dtype = times.dtype
    if dtype in (pl.String, pl.Categorical):
        raise InputError(
            f"{argument} column {times.name} is text, not dates. Parse it first, as in "
            f"pl.col({times.name}).str.to_date() or .str.to_datetime()."
        )
    if not is_calendar(dtype) and not (numbers and (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Enum)):
        wanted = "dates, datetimes or numbers." if numbers else "dates or datetimes. For numbers, use forward_splits."
        raise InputError(f"{argument} column {times.name} is {dtype}, but must hold {wanted}")
    # Whole decimals that are too large for Float64 to tell apart are compared as integers.
    if dtype.is_decimal() and (on_scale(times).abs() >= 2.0**53).any():
        whole = times.cast(pl.Decimal(38, 0))
        if (whole == times).all():
            return whole.to_physical()
    return times


def as_moment(argument: str, value: Moment, times: pl.Series) -> pl.Series:
    """A cutoff as one value that can be compared with `times`. A date is its midnight in their zone."""
    dtype = times.dtype
    if isinstance(value, np.datetime64 | np.timedelta64):
        # In nanoseconds, `item` would give a plain integer.
        value = value.astype(f"{type(value).__name__}[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if dtype == pl.Duration:
        if isinstance(value, timedelta):
            return pl.Series(times.name, [value])
        wanted = "a timedelta"
    elif is_calendar(dtype):
        if isinstance(value, date):
            moment = pl.Series(times.name, [value])
            _require_same_clock(f"{argument} {value}", moment, times)
            return _in_zone_of(moment, times)
        wanted = "a date or datetime, such as datetime.date(2024, 1, 31)"
    elif not dtype.is_numeric():
        raise InputError(f"{argument} needs dates, datetimes, durations or numbers, but {times.name} is {dtype}.")
    elif not is_finite_number(value):
        wanted = "a number"
    elif dtype.is_integer():
        return wide(ceil(value)).alias(times.name)
    else:
        return pl.Series(times.name, [float(value)]).cast(dtype if dtype.is_float() else pl.Float64)
    shown = f"the text {show(value)}" if isinstance(value, str) else show(value)
    raise InputError(f"{times.name} is {dtype}, so {argument} must be {wanted}; got {shown}.")


def known_times(known_at: pl.Series, times: pl.Series) -> pl.Series:
    """When each outcome is surely known, on the scale of `times`. For a date, that is the end of the day."""
    known_at = checked_times("known_at", known_at)
    subject = f"known_at column {known_at.name}"
    if is_calendar(times.dtype) and is_calendar(known_at.dtype):
        if known_at.dtype == pl.Date:
            return on_scale(_in_zone_of(known_at + timedelta(days=1), times)) - wide(1)
        _require_same_clock(subject, known_at, times)
    elif known_at.dtype != times.dtype and not (times.dtype.is_numeric() and known_at.dtype.is_numeric()):
        raise InputError(f"{subject} is {known_at.dtype}, but {times.name} is {times.dtype}. Give both the same type.")
    return on_scale(known_at)


def moved(argument: str, moments: pl.Series, span: Span | None, *, later: bool = False) -> pl.Series:
    """The moments a span earlier, or later, on the scale."""
    if span is None or span == 0:
        return on_scale(moments)
    require_fitting_span(argument, span, moments)
    if isinstance(span, str):
        return on_calendar(moments, pl.Series([span if later else f"-{span}"]))
    if isinstance(span, timedelta):
        size = nanoseconds(span)
    else:
        size = wide(int(span)) if moments.dtype.is_integer() else pl.Series([float(span)])
    return on_scale(moments) + size if later else on_scale(moments) - size


def on_calendar(moments: pl.Series, offsets: pl.Series) -> pl.Series:
    """Dates or datetimes plus offsets such as "-1mo", on the scale. There is one offset, or one for each moment."""
    # Polars would round an offset of hours to whole days on a date.
    instants = moments.cast(pl.Datetime("us")) if moments.dtype == pl.Date else moments
    shifted = on_scale(instants.dt.offset_by(offsets))
    if zone_of(moments) is None:
        return shifted
    # Where the clocks change at midnight, a day may start at 1:00. Whole days from the start of one day must still end
    # at the start of another.
    days = offsets.str.extract_all(_SIGN_OR_WHOLE_DAYS).list.join("") + "0d"
    dates = moments.dt.date()
    starts_day = on_scale(moments) == on_scale(_in_zone_of(dates, moments))
    correction = on_scale(_in_zone_of(dates.dt.offset_by(days), moments)) - on_scale(moments.dt.offset_by(days))
    return shifted + (correction * starts_day.cast(pl.Int128)).fill_null(0)


def on_scale(times: pl.Series) -> pl.Series:
    """The times as Int128 (nanoseconds, for temporal types), which no unit or offset overflows, or else as Float64."""
    dtype = times.dtype
    if dtype.is_float() or dtype.is_decimal():
        return times.cast(pl.Float64)
    ticks = times.to_physical().cast(pl.Int128)
    return ticks if tick_of(dtype) == 1 else ticks * wide(tick_of(dtype))


def wide(number: int) -> pl.Series:
    """A number for arithmetic on the scale: a Series of Int128 takes no plain integer."""
    return pl.Series([number], dtype=pl.Int128)


def nanoseconds(span: timedelta) -> pl.Series:
    """Elapsed time on the scale."""
    return wide(span // timedelta.resolution * NANOSECONDS["us"])


def count_up_to(bounds: pl.Series, values: pl.Series, *, strictly: bool = False) -> Ints:
    """For each value, how many of the ascending bounds are before it or, unless `strictly`, at it.

    Both are put on the scale, unless they are on it already.
    """
    bounds = on_scale(bounds)
    values = on_scale(values)
    if bounds.dtype != values.dtype:
        bounds = bounds.cast(pl.Float64)
        values = values.cast(pl.Float64)
    return bounds.search_sorted(values, side="left" if strictly else "right").cast(pl.Int64).to_numpy()


def _require_same_clock(subject: str, moments: pl.Series, times: pl.Series) -> None:
    """Refuse datetimes, which `subject` names, if either they or the `times` have a time zone and the others none."""
    if moments.dtype != pl.Date and bool(zone_of(moments)) != bool(zone_of(times)):
        theirs, ours = (f"the time zone {zone}" if zone else "no time zone" for zone in map(zone_of, (moments, times)))
        raise InputError(f"{subject} has {theirs}, but {times.name} has {ours}. Give both a time zone, or neither.")


def _in_zone_of(moments: pl.Series, times: pl.Series) -> pl.Series:
    """The moments in the time zone of `times`, if they have one. A date becomes the start of its day there."""
    zone = zone_of(times)
    if zone is None:
        return moments
    if moments.dtype != pl.Date:
        return moments.dt.convert_time_zone(zone)
    midnight, noon = (
        moments.dt.combine(clock).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for clock in (time(0), time(12))
    )
    # Where the clocks skip midnight, the day starts when they land, which is what truncating its noon finds.
    return midnight.fill_null(noon.dt.truncate("1d"))
