"""How far ahead of an origin a backtest tests, and the steps in which that is counted.

An *origin* is the start of a period, from which a backtest tests; `origins` are all the periods' starts, in order. The
*horizon* is a number of periods or a length of time. Times are compared on *the scale*: as exact numbers, whatever
their units and zones.
"""

import re
from datetime import timedelta
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, require_count, show
from plframe_eval.inputs.spans import Length, Span, require_span
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.periods import Periods
from plframe_eval.splits.times import count_up_to, moved, nanoseconds, on_calendar, on_scale

Extent: TypeAlias = int | Length
"""A number of periods, or a length of time."""

_MOST_STEPS = 10_000
# Pauses count as alike if they differ by no more than the lengths of months do.
_MONTHS_RATIO = 31.1 / 28
_ELAPSED_UNITS = [timedelta(**{unit: 1}) for unit in ("days", "hours", "minutes", "seconds", "microseconds")]


def require_extent(argument: str, extent: Extent | None) -> None:
    """Refuse what is neither a whole number of periods nor a length of time."""
    if isinstance(extent, Length):
        require_span(argument, extent, zero=False)
    elif extent is not None:
        require_count(argument, extent, least=1)


def require_horizon(horizon: Extent | None) -> None:
    """Refuse a horizon that is malformed, or cannot be counted in steps of one unit."""
    require_extent("horizon", horizon)
    if isinstance(horizon, str) and not re.fullmatch(r"\d+\D+", horizon):
        raise InputError(f'horizon is counted in steps of one unit, as in "36h"; got {show(horizon)}.')
    if isinstance(horizon, Length) and (steps := _in_steps(horizon)[0]) > _MOST_STEPS:
        raise InputError(
            f"a horizon of {show(horizon)} has {steps:,} steps, more than the limit of {_MOST_STEPS:,}. "
            "Give it in a larger unit."
        )


def complete_origins(origins: pl.Series, horizon: Extent, times: pl.Series) -> int:
    """How many of the ascending origins have a horizon that the times reach the end of.

    Nothing says how long the last time lasts: a date may stand for a day or a month. It is taken to last as long as
    the longest usual pause between times, such as a weekend, but never into a later step of the horizon.
    """
    if not isinstance(horizon, Length):
        return max(len(origins) - int(horizon) + 1, 0)
    distinct = on_scale(times.unique().sort())
    ends = moved("horizon", origins, horizon, later=True)
    # A pause is usual if, unlike an outage, one as long comes in at least every other horizon that has rows.
    longest_horizon = (ends - on_scale(origins)).top_k(1)
    n_horizons = ((distinct - distinct[:1]) // longest_horizon).n_unique()
    pauses = distinct.diff(null_behavior="drop").sort(descending=True)
    usual = pauses.slice(max(n_horizons // 2 - 1, 0), 1)
    longest_usual = pauses.filter(pauses.cast(pl.Float64) <= usual.cast(pl.Float64) * _MONTHS_RATIO)[:1]

    count, unit = _in_steps(horizon)
    last_steps = _after_steps(origins, pl.Series([count - 1]), unit)
    last_time = distinct[-1:]
    return int(((ends <= last_time + longest_usual) & (last_steps <= last_time)).cum_min().sum())


def steps_ahead(origins: pl.Series, origin: int, horizon: Extent, times: pl.Series) -> Ints:
    """The step of the horizon from `origins[origin]` in which each of these times lies, counted from 1."""
    return count_up_to(bounds_from(origins, origin, horizon), times)


def bounds_from(origins: pl.Series, origin: int, horizon: Extent) -> pl.Series:
    """On the scale, where each step from `origins[origin]` starts, and where the last ends if that is known."""
    if not isinstance(horizon, Length):
        return on_scale(origins.slice(origin, int(horizon) + 1))
    count, unit = _in_steps(horizon)
    return _after_steps(origins.gather([origin] * (count + 1)), pl.Series(range(count + 1)), unit)


def bounds_after(times: pl.Series, horizon: Extent, periods: Periods) -> pl.Series:
    """As `bounds_from`, for the steps that follow the last of these times, whose periods are yet to come."""
    distinct = times.unique().sort()
    scaled = on_scale(distinct)
    # The origin is the earliest that the next time can be expected.
    ticks = distinct.to_physical() if distinct.dtype.is_temporal() else scaled
    origin = ticks[-1:] + ticks.diff(null_behavior="drop").bottom_k(1)
    if distinct.dtype.is_temporal():
        origin = origin.cast(distinct.dtype)
    if isinstance(horizon, Length):
        return bounds_from(origin, 0, horizon)
    if periods.every is not None:
        spans = [_multiple(periods.every, count) for count in range(int(horizon) + 1)]
        return pl.concat([moved("every", origin, span, later=True) for span in spans])
    pauses = scaled.diff(null_behavior="drop").cast(pl.Float64).to_numpy()
    if periods != Periods() or pauses.max() > pauses.min() * _MONTHS_RATIO:
        raise InputError(
            "the periods are not evenly spaced, so there is no telling in which step of the horizon a later time lies. "
            'Give forward_splits every=, or a horizon that is a length of time, such as "7d".'
        )
    # Each time is a period, so a later one belongs to the nearest step.
    offsets = pl.Series((np.arange(int(horizon) + 1) + 0.5) * pauses.mean())
    return scaled[-1:] + (offsets.ceil().cast(pl.Int128) if scaled.dtype.is_integer() else offsets)


def _multiple(span: Span, count: int) -> Span:
    """The span so many times over."""
    return re.sub(r"\d+", lambda number: str(int(number[0]) * count), span) if isinstance(span, str) else span * count


def _after_steps(moments: pl.Series, steps: pl.Series, unit: Length) -> pl.Series:
    """The moments so many steps later, on the scale. `unit` is a timedelta, or text without a number, such as "mo"."""
    if isinstance(unit, str):
        return on_calendar(moments, steps.cast(pl.String) + unit)
    return on_scale(moments) + steps.cast(pl.Int128) * nanoseconds(unit)


def _in_steps(horizon: Length) -> tuple[int, Length]:
    """The horizon as a count and a unit: that of the text, or the largest that divides the timedelta."""
    if isinstance(horizon, str):
        unit = horizon.lstrip("0123456789")
        return int(horizon.removesuffix(unit)), unit
    return next((horizon // unit, unit) for unit in _ELAPSED_UNITS if not horizon % unit)
