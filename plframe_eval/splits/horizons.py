"""How far ahead of an origin a backtest tests, and the steps in which that is counted."""

import re
from datetime import timedelta
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, require_count, show
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.times import count_up_to, moved, nanoseconds, on_calendar, on_scale, require_span

# A number of periods, or a length of time.
Extent: TypeAlias = int | str | timedelta

_MOST_STEPS = 10_000
# Pauses count as alike if they differ by no more than the lengths of months do.
_MONTHS_RATIO = 31.1 / 28
_ELAPSED_UNITS = [timedelta(**{unit: 1}) for unit in ("days", "hours", "minutes", "seconds", "microseconds")]


def require_extent(argument: str, extent: Extent | None) -> None:
    """Refuse what is neither a whole number of periods nor a length of time."""
    if isinstance(extent, str | timedelta):
        require_span(argument, extent, zero=False)
    elif extent is not None:
        require_count(argument, extent, least=1)


def require_horizon(horizon: Extent | None) -> None:
    """Refuse a horizon that is malformed, or cannot be counted in steps of one unit."""
    require_extent("horizon", horizon)
    if isinstance(horizon, str) and not re.fullmatch(r"\d+\D+", horizon):
        raise InputError(f'horizon is counted in steps of one unit, as in "36h"; got {show(horizon)}.')
    if isinstance(horizon, str | timedelta) and (steps := _in_steps(horizon)[0]) > _MOST_STEPS:
        raise InputError(
            f"a horizon of {show(horizon)} has {steps:,} steps, more than the limit of {_MOST_STEPS:,}. "
            "Give it in a larger unit."
        )


def complete_origins(origins: pl.Series, horizon: Extent, times: pl.Series) -> int:
    """How many of the ascending origins have a horizon that the times reach the end of.

    Nothing says how long the last time lasts: a date may stand for a day or a month. It is taken to last as long as
    the longest usual pause between times, such as a weekend, but never into a later step of the horizon.
    """
    if not isinstance(horizon, str | timedelta):
        return max(len(origins) - int(horizon) + 1, 0)
    distinct, (count, unit) = on_scale(times.unique().sort()), _in_steps(horizon)
    ends = moved("horizon", origins, horizon, later=True)
    pause = _longest_usual_pause(distinct, (ends - on_scale(origins)).sort()[-1:])
    before_last = f"{count - 1}{unit}" if isinstance(unit, str) else (count - 1) * unit
    last_steps = moved("horizon", origins, before_last, later=True)
    return int(((ends <= distinct[-1:] + pause) & (last_steps <= distinct[-1:])).cum_min().sum())


def steps_ahead(origins: pl.Series, origin: int, horizon: Extent, times: pl.Series) -> Ints:
    """The step of the horizon from `origins[origin]` in which each of its test rows' times lies, from 1."""
    if not isinstance(horizon, str | timedelta):
        return count_up_to(on_scale(origins.slice(origin, int(horizon))), on_scale(times))
    count, unit = _in_steps(horizon)
    start, steps = origins.gather(np.full(count, origin)), pl.Series(np.arange(count))
    if isinstance(unit, str):
        return count_up_to(on_calendar(start, steps.cast(pl.String) + unit), on_scale(times))
    return count_up_to(on_scale(start) + steps.cast(pl.Int128) * nanoseconds(unit), on_scale(times))


def _longest_usual_pause(distinct: pl.Series, horizon: pl.Series) -> pl.Series:
    """The longest pause between the ascending times that, unlike an outage, comes in at least every other horizon."""
    pauses = (distinct[1:] - distinct[:-1]).sort(descending=True)
    horizons_with_rows = ((distinct - distinct[:1]) // horizon).n_unique()
    usual = pauses.slice(max(horizons_with_rows // 2 - 1, 0), 1)
    return pauses.filter(pauses.cast(pl.Float64) <= usual.cast(pl.Float64) * _MONTHS_RATIO)[:1]


def _in_steps(horizon: str | timedelta) -> tuple[int, str | timedelta]:
    """The horizon as a count and a unit: that of the text, or the largest that divides the timedelta."""
    if isinstance(horizon, str):
        unit = horizon.lstrip("0123456789")
        return int(horizon.removesuffix(unit)), unit
    return next((horizon // unit, unit) for unit in _ELAPSED_UNITS if not horizon % unit)
