"""The rules for times, and *the scale*: Int128 or Float64 values on which any units and zones compare exactly."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from math import ceil, isfinite
from numbers import Real
from typing import TypeAlias, TypeGuard

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.splits.arguments import require_complete
from plframe_eval.splits.codes import Ints

Moment: TypeAlias = date | datetime | timedelta | int | float | Decimal
Span: TypeAlias = str | timedelta | int | float | Decimal

_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9
_SPAN = re.compile(r"(\d+(ns|us|ms|s|mo|m|h|d|w|q|y))+")
_SIGN_OR_WHOLE_DAYS = r"-|\d+(mo|d|w|q|y)"


def is_calendar(dtype: pl.DataType) -> bool:
    return dtype in (pl.Date, pl.Datetime)


def checked_times(argument: str, times: pl.Series, *, numbers: bool = True) -> pl.Series:
    """The times, unless some are missing or they have no order, as text has none apart from its spelling."""
    require_complete(argument, times)
    dtype, column = times.dtype, f"{argument} column {times.name}"
    if dtype in (pl.String, pl.Categorical):
        raise InputError(
            f"{column} is text, not dates. Parse it first, as in pl.col({times.name}).str.to_date() "
            "or .str.to_datetime()."
        )
    if not is_calendar(dtype) and not (numbers and (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Enum)):
        wanted = "dates, datetimes or numbers." if numbers else "dates or datetimes. For numbers, use forward_splits."
        raise InputError(f"{column} is {dtype}, but must hold {wanted}")
    # Whole decimals that are too large for Float64 to tell apart are compared as integers.
    if dtype.is_decimal() and (times.cast(pl.Float64).abs() >= 2.0**53).any():
        whole = times.cast(pl.Decimal(38, 0))
        if (whole == times).all():
            return whole.to_physical()
    return times


def require_span(argument: str, span: Span | None, *, zero: bool) -> None:
    """Refuse a length of time that is malformed or negative."""
    if span is None:
        return
    if isinstance(span, str):
        size = max(map(int, re.findall(r"\d+", span))) if _SPAN.fullmatch(span) else -1.0
    elif isinstance(span, timedelta):
        size = span.total_seconds()
    else:
        size = float(span) if _is_number(span) else -1.0
    if size < 0 or (size == 0 and not zero):
        raise InputError(
            f'{argument} must be a positive length of time, such as "7d", "1mo", a timedelta, or a number '
            f"for a column of numbers; got {show(span)}."
        )


def as_moment(argument: str, value: Moment, times: pl.Series) -> pl.Series:
    """A cutoff as one value that can be compared with `times`. A date is its midnight in their zone."""
    dtype, column = times.dtype, times.name
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{type(value).__name__}[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if dtype == pl.Duration and isinstance(value, timedelta):
        return pl.Series(times.name, [value])
    if is_calendar(dtype) and isinstance(value, date):
        moment = pl.Series(times.name, [value])
        _require_same_clock(f"{argument} {value}", moment, times)
        return _in_zone_of(moment, times)
    if dtype.is_numeric() and _is_number(value):
        if dtype.is_integer():
            return pl.Series(times.name, [ceil(value)], pl.Int128)
        return pl.Series(times.name, [float(value)]).cast(dtype if dtype.is_float() else pl.Float64)
    wanted = "a timedelta" if dtype == pl.Duration else "a number"
    if is_calendar(dtype):
        wanted = "a date or datetime, such as datetime.date(2024, 1, 31)"
    elif dtype != pl.Duration and not dtype.is_numeric():
        raise InputError(f"{argument} needs dates, datetimes, durations or numbers, but {column} is {dtype}.")
    found = f"the text {show(value)}" if isinstance(value, str) else show(value)
    raise InputError(f"{column} is {dtype}, so {argument} must be {wanted}; got {found}.")


def known_times(known_at: pl.Series, times: pl.Series) -> pl.Series:
    """When each outcome is surely known, on the scale of `times`. For a date, that is the end of the day."""
    known_at = checked_times("known_at", known_at)
    if is_calendar(times.dtype) and is_calendar(known_at.dtype):
        _require_same_clock(f"known_at column {known_at.name}", known_at, times)
        if known_at.dtype == pl.Date:
            return on_scale(_in_zone_of(known_at + timedelta(days=1), times)) - wide(1)
    elif known_at.dtype != times.dtype and not (times.dtype.is_numeric() and known_at.dtype.is_numeric()):
        raise InputError(
            f"known_at column {known_at.name} is {known_at.dtype}, but {times.name} is "
            f"{times.dtype}. Give both the same type."
        )
    return on_scale(known_at)


def moved(argument: str, moments: pl.Series, span: Span | None, *, later: bool = False) -> pl.Series:
    """The moments a span earlier, or later, on the scale. Text follows the calendar; a timedelta is elapsed time."""
    if span is None or span == 0:
        return on_scale(moments)
    require_fitting_span(argument, span, moments)
    if isinstance(span, str):
        return on_calendar(moments, span if later else f"-{span}")
    if isinstance(span, timedelta):
        size = nanoseconds(span)
    else:
        size = wide(int(span)) if moments.dtype.is_integer() else pl.Series([float(span)])
    return on_scale(moments) + size if later else on_scale(moments) - size


def on_calendar(moments: pl.Series, offset: str | pl.Series) -> pl.Series:
    """Dates or datetimes plus an offset such as "-1mo", on the scale."""
    # Polars would round an offset of hours to whole days on a date.
    instants = moments.cast(pl.Datetime("us")) if moments.dtype == pl.Date else moments
    shifted = on_scale(instants.dt.offset_by(offset))
    return shifted if _zone(moments.dtype) is None else shifted + _to_start_of_day(moments, offset)


def _to_start_of_day(moments: pl.Series, offset: str | pl.Series) -> pl.Series:
    """What to add so that whole days from the start of a day end at the start of one, which may not be midnight."""
    offsets = pl.Series([offset]) if isinstance(offset, str) else offset
    days = offsets.str.extract_all(_SIGN_OR_WHOLE_DAYS).list.join("") + "0d"
    dates = moments.dt.date()
    wanted = on_scale(_in_zone_of(dates.dt.offset_by(days), moments))
    starts_day = on_scale(moments) == on_scale(_in_zone_of(dates, moments))
    return ((wanted - on_scale(moments.dt.offset_by(days))) * starts_day.cast(pl.Int128)).fill_null(0)


def require_fitting_span(argument: str, span: Span, times: pl.Series) -> None:
    """Refuse a number of unknown units for dates, and a duration for numbers."""
    dtype, is_number = times.dtype, not isinstance(span, str | timedelta)
    if dtype == pl.Duration:
        fits, kind, wanted = isinstance(span, timedelta), "durations", "a timedelta"
    else:
        fits = dtype.is_numeric() if is_number else is_calendar(dtype)
        kind = "integers" if dtype.is_integer() else str(dtype)
        wanted = 'a duration such as "7d"' if is_calendar(dtype) else "a number" if dtype.is_numeric() else "left out"
    if not fits:
        raise InputError(f"{times.name} holds {kind}, so {argument} must be {wanted}; got {show(span)}.")
    if dtype.is_integer() and argument == "every" and isinstance(span, Real | Decimal) and span != int(span):
        raise InputError(f"{times.name} holds integers, so every must be one too; got {show(span)}.")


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
    return wide(span // timedelta(microseconds=1) * 1000)


def tick_of(dtype: pl.DataType) -> int:
    """What one step of the type's stored integer is on the scale."""
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return _NANOSECONDS[dtype.time_unit]
    return _DAY if dtype == pl.Date else 1


def count_up_to(bounds: pl.Series, values: pl.Series, *, strictly: bool = False) -> Ints:
    """For each value on the scale, how many of the ascending bounds are before it or, unless `strictly`, at it."""
    if bounds.dtype != values.dtype:
        bounds, values = bounds.cast(pl.Float64), values.cast(pl.Float64)
    return bounds.search_sorted(values, side="left" if strictly else "right").cast(pl.Int64).to_numpy()


def _is_number(value: object) -> TypeGuard[float | Decimal]:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64) and isfinite(value)


def _zone(dtype: pl.DataType) -> str | None:
    return dtype.time_zone if isinstance(dtype, pl.Datetime) else None


def _require_same_clock(what: str, other: pl.Series, times: pl.Series) -> None:
    theirs, ours = _zone(other.dtype), _zone(times.dtype)
    if other.dtype != pl.Date and (theirs is None) != (ours is None):
        one, two = (f"the time zone {zone}" if zone else "no time zone" for zone in (theirs, ours))
        raise InputError(f"{what} has {one}, but {times.name} has {two}. Give both a time zone, or neither.")


def _in_zone_of(moments: pl.Series, times: pl.Series) -> pl.Series:
    zone = _zone(times.dtype)
    if zone is None:
        return moments
    if moments.dtype != pl.Date:
        return moments.dt.convert_time_zone(zone)
    # Where the clocks skip midnight, the day starts when they land, which is what truncating its noon finds.
    midnight = moments.cast(pl.Datetime("us"))
    noon = (midnight + timedelta(hours=12)).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return midnight.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").fill_null(
        noon.dt.truncate("1d")
    )
