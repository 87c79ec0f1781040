"""Looking back in a series by the clock: the latest value that is a whole number of spans before a time.

A span cuts time into numbered *cycles*, and a time's *phase* is its place in its cycle. With "7d", the cycle is a week
and the phase is a weekday and a time of day. So two times are whole spans apart if they have the same phase, and
looking back is an as-of join on the cycle. The frames here have the columns `series`, which numbers it, and `time`.
"""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.spans import DAY, NANOSECONDS, Span, require_span, tick_of, zone_of

_UNITS: dict[Literal["elapsed", "wall", "months"], dict[str, int]] = {
    "elapsed": NANOSECONDS,
    "wall": {"d": DAY, "w": 7 * DAY},
    "months": {"mo": 1, "q": 3, "y": 12},
}
# Fractions are rounded to this many ticks, so that 0.1 + 0.2 is 0.3. Minutes, hours, weeks and tenths all divide it.
_TICKS = 2**10 * 3**3 * 5**3 * 7
_LONGEST_MONTH = 31
_TRACK = ["series", "phase"]
_PLACE = [*_TRACK, "cycle"]


class _Stride(NamedTuple):
    """A span on its clock: nanoseconds that elapse or that a wall clock shows, months, or plain numbers."""

    clock: Literal["elapsed", "wall", "months", "numbers"]
    size: int | float


def require_every(every: Span) -> None:
    """Refuse an `every=` that is no positive span, or whose multiples mean nothing, as those of "1mo1d"."""
    require_span("every", "" if every is None else every, zero=False)
    _stride(every)


def history_of(rows: pl.DataFrame, values: Sequence[str], every: Span) -> pl.DataFrame:
    """A table for `looked_back` of these rows' `values`. Rows of one time give their mean, by any column `weight`."""
    placed = rows.hstack(_placed(rows["time"], every))
    if _stride(every).clock == "months":
        # A month before 30 March is 28 February, so a month's last day also stands for the days that it lacks.
        last_day = pl.when("ends_month").then(_LONGEST_MONTH).otherwise("day")
        placed = placed.with_columns(on_day=pl.int_ranges("day", last_day + 1)).explode("on_day", empty_as_null=False)
        placed = placed.with_columns(_on_day(pl.col("on_day")))
    if placed.select(pl.struct(_PLACE).n_unique()).item() < placed.height:
        weight = pl.col("weight") if "weight" in rows else pl.col(values[0]).is_not_null()
        placed = placed.group_by(_PLACE).agg((pl.col(name) * weight).sum() / weight.sum() for name in values)
    return placed.select(*_PLACE, *values).sort("cycle", *_TRACK)


def looked_back(history: pl.DataFrame, rows: pl.DataFrame, every: Span) -> pl.DataFrame:
    """For each row, the history's values at the latest time that is whole spans earlier, and `spans`, their number.

    They are null where the history has no such time.
    """
    placed = rows.select("series").hstack(_placed(rows["time"], every))
    latest = _joined(placed, history)
    if _stride(every).clock == "months":
        # In a series of month ends, 31 March comes before 30 April, though there is no 30 March.
        is_end = pl.col("ends_month")
        of_ends = _joined(placed.with_columns(_on_day(pl.when(is_end).then(_LONGEST_MONTH).otherwise("day"))), history)
        is_later = (of_ends["spans"] < latest["spans"]).fill_null(latest["spans"].is_null())
        latest = pl.DataFrame([ends.zip_with(is_later, latest[ends.name]) for ends in of_ends])
    return latest


def _joined(placed: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """As `looked_back`, from the rows' series, phases and cycles."""
    asked = placed.select(_PLACE).with_row_index("row").sort("cycle")
    matched = asked.join_asof(
        history, on="cycle", by=_TRACK, allow_exact_matches=False, coalesce=False, check_sortedness=False
    )
    matched = matched.with_columns(spans=pl.col("cycle") - pl.col("cycle_right"))
    return matched.sort("row").drop("row", "cycle_right", *_PLACE)


def _placed(times: pl.Series, every: Span) -> pl.DataFrame:
    """Each time's `cycle` and `phase`. For months, also its `day` of the month, and whether that `ends_month`."""
    clock, size = _stride(every)
    times = times.alias("time")
    if clock in ("wall", "months"):
        times = _on_the_wall(times)
    time = pl.col("time")
    if clock == "months":
        month = time.dt.year().cast(pl.Int64) * 12 + time.dt.month()
        day = time.dt.day().cast(pl.Int64)
        into_month = (day - 1) * DAY + _nanoseconds(time, times.dtype) % _wide(DAY)
        return times.to_frame().select(
            cycle=month // size,
            phase=_wide(_LONGEST_MONTH * DAY) * (month % size) + into_month,
            day=day,
            ends_month=day == time.dt.days_in_month(),
        )
    if clock != "numbers":
        ticks = _nanoseconds(time, times.dtype)
    else:
        ticks = _ticks_of_numbers(time, times.dtype, size)
        size = _TICKS if size % 1 else _TICKS * size
    step = _wide(int(size))
    return times.to_frame().select(cycle=(ticks // step).cast(pl.Int64), phase=ticks % step)


def _on_the_wall(times: pl.Series) -> pl.Series:
    """The times as a clock in their zone shows them, so that a day before noon is noon, however long that day was."""
    if zone_of(times) is None:
        return times
    # Where the clocks skip midnight, a day starts at 1:00, and the start of one day must match those of the others.
    wall = times.dt.replace_time_zone(None)
    starts_day = (times - timedelta(milliseconds=1)).dt.date() != wall.dt.date()
    return wall.dt.truncate("1d").zip_with(starts_day & (wall.dt.hour() > 0), wall)


def _ticks_of_numbers(time: pl.Expr, dtype: pl.DataType, size: float) -> pl.Expr:
    """Numbers as integers: `_TICKS` to the unit where the span is whole, which is exact, and else to the span."""
    if dtype.is_integer() and not size % 1:
        return time.cast(pl.Int128) * _TICKS
    # By way of text, a Float32 0.7 becomes 0.7 and not 0.699999988.
    number = (time if dtype == pl.Float64 else time.cast(pl.String)).cast(pl.Float64)
    if size % 1:
        number = number / size
    return number.floor().cast(pl.Int128) * _TICKS + ((number - number.floor()) * _TICKS).round().cast(pl.Int128)


def _nanoseconds(time: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return time.to_physical().cast(pl.Int128) * tick_of(dtype)


def _on_day(day: pl.Expr) -> pl.Expr:
    """The `phase` of a row of `_placed`, were it on that day of its month."""
    return (pl.col("phase") + (day - pl.col("day")) * DAY).alias("phase")


def _wide(number: int) -> pl.Expr:
    return pl.lit(number, pl.Int128)


def _stride(every: Span) -> _Stride:
    """The span's clock, and its size there."""
    if isinstance(every, timedelta):
        return _Stride("elapsed", every // timedelta.resolution * NANOSECONDS["us"])
    if not isinstance(every, str):
        return _Stride("numbers", float(every) if every % 1 else int(every))
    parts = re.findall(r"(\d+)(\D+)", every)
    for clock, units in _UNITS.items():
        if all(unit in units for _, unit in parts):
            return _Stride(clock, sum(int(count) * units[unit] for count, unit in parts))
    raise InputError(
        f'every={show(every)} mixes months, days or hours, which keep no fixed ratio. Use one, as in "36h".'
    )
