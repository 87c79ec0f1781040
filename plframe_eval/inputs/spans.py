"""The rules for spans, such as a gap or a season, and the types of time that each kind of span can measure.

`argument` is always the name of the user's argument, for messages, and a Series is already named as messages show it.
"""

import re
from datetime import timedelta
from decimal import Decimal
from math import isfinite
from numbers import Real
from typing import TypeAlias, TypeGuard

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show

Length: TypeAlias = str | timedelta
"""A length of time: text such as "1mo", which follows the calendar, or a timedelta, which is elapsed time."""
Span: TypeAlias = Length | int | float | Decimal

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3_600 * 10**9}
DAY = 24 * NANOSECONDS["h"]
_SPAN = r"(\d+(ns|us|ms|s|mo|m|h|d|w|q|y))+"


def require_span(argument: str, span: Span | None, *, zero: bool) -> None:
    """Refuse a span that is malformed or negative, or is zero unless `zero` allows that."""
    size: float | Decimal = -1
    if isinstance(span, str) and re.fullmatch(_SPAN, span):
        size = int(re.sub(r"\D", "", span))  # Only whether this is zero matters.
    elif isinstance(span, timedelta):
        size = span.total_seconds()
    elif is_finite_number(span):
        size = span
    if span is not None and (size < 0 or (size == 0 and not zero)):
        raise InputError(
            f'{argument} must be a positive length of time, such as "7d", "1mo", a timedelta, or a number for a '
            f"column of numbers; got {show(span)}."
        )


def require_fitting_span(argument: str, span: Span, times: pl.Series) -> None:
    """Refuse a span of the wrong kind for the times, such as a bare number for dates, or "7d" for numbers."""
    dtype = times.dtype
    kind = "integers" if dtype.is_integer() else str(dtype)
    if dtype == pl.Duration:
        kind = "durations"
        wanted = None if isinstance(span, timedelta) else "a timedelta"
    elif is_calendar(dtype):
        wanted = None if isinstance(span, Length) else 'a duration such as "7d"'
    elif not dtype.is_numeric():
        wanted = "left out"
    elif isinstance(span, Length):
        wanted = "a number"
    else:
        wanted = "one too" if dtype.is_integer() and argument == "every" and span % 1 else None
    if wanted:
        raise InputError(f"{times.name} holds {kind}, so {argument} must be {wanted}; got {show(span)}.")


def is_calendar(dtype: pl.DataType) -> bool:
    """Whether the type holds dates or datetimes."""
    return dtype in (pl.Date, pl.Datetime)


def tick_of(dtype: pl.DataType) -> int:
    """What one step of the type's stored integer is in nanoseconds; 1 for numbers."""
    return DAY if dtype == pl.Date else NANOSECONDS[getattr(dtype, "time_unit", "ns")]


def zone_of(times: pl.Series) -> str | None:
    """The time zone, or None for a type that has none."""
    return getattr(times.dtype, "time_zone", None)


def is_finite_number(value: object) -> TypeGuard[float | Decimal]:
    """Whether it is a finite number. NumPy counts its durations as integers."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64) and isfinite(value)
