"""Looking back in a series by the clock: the latest value that is a whole number of spans before a time.

A span cuts time into numbered *cycles*, and a time's *phase* is its place in its cycle. With "7d", the cycle is a week
and the phase is a weekday and a time of day. So two times are whole spans apart if they have the same phase. A *slot*
numbers the phases and cycles that occur. Frames of rows have the columns `series`, which is a number, and `time`.

One history can serve many splits. Its rows then have a `cell`, which numbers those that have the same role in every
split, and the rows that look back have the number of their `split`.
"""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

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
_PLACE = ["phase", "cycle"]
_Numbers: TypeAlias = NDArray[np.intp]


class History(NamedTuple):
    """The values of some series, in an order in which a binary search finds the latest one of a phase."""

    # The `phase` and `cycle` of each slot, in that order.
    slots: pl.DataFrame
    # The `position` of each series and slot that has any row, ascending, and the values there.
    # Where the rows have a `cell`, so has each entry. It is null if the entry's rows are of several cells.
    entries: pl.DataFrame


class _Stride(NamedTuple):
    """A span on its clock: nanoseconds that elapse or that a wall clock shows, months, or plain numbers."""

    clock: Literal["elapsed", "wall", "months", "numbers"]
    size: int | float


def require_every(every: Span) -> None:
    """Refuse an `every=` that is no positive span, or whose multiples mean nothing, as those of "1mo1d"."""
    if every is None:
        raise InputError('every= needs a positive length of time, such as "7d", or a number for a column of numbers.')
    require_span("every", every, zero=False)
    _stride(every)


def history_of(rows: pl.DataFrame, values: Sequence[str], every: Span) -> History:
    """These rows' `values`, for `looked_back`. Rows of one series and time give their mean, by any column `weight`."""
    placed = _placed(rows["time"].unique(), every)
    if _stride(every).clock == "months":
        # A month before 30 March is 28 February, so a month's last day also stands for the days that it lacks.
        last_day = pl.when("ends_month").then(_LONGEST_MONTH).otherwise("day")
        placed = placed.with_columns(on_day=pl.int_ranges("day", last_day + 1)).explode("on_day", empty_as_null=False)
        placed = placed.with_columns(_on_day(pl.col("on_day")))
    slots = placed.select(_PLACE).unique().sort(_PLACE)
    slot_of_time = placed.join(slots.with_row_index("slot"), on=_PLACE).select("time", "slot")

    weights = ["weight"] if "weight" in rows else []
    cells = ["cell"] if "cell" in rows else []
    entries = rows.join(slot_of_time, on="time", maintain_order="left")
    entries = entries.select(_position(pl.col("slot"), slots), *values, *weights, *cells)
    entries = entries.sort("position", maintain_order=True)
    if (entries["position"].diff() == 0).any():
        weight = pl.col("weight") if weights else pl.col("position").is_not_null()
        means = ((pl.col(name) * weight).sum() / weight.sum() for name in values)
        only_cell = (pl.when(pl.min(name) == pl.max(name)).then(pl.min(name)) for name in cells)
        entries = entries.group_by("position", maintain_order=True).agg(*means, *only_cell)
    return History(slots, entries.select("position", *values, *cells).rechunk())


def looked_back(
    history: History, rows: pl.DataFrame, every: Span, is_known: NDArray[np.bool_] | None = None
) -> pl.DataFrame:
    """For each row, the history's values at the latest time that is whole spans earlier, and `spans`, their number.

    They are null where the history has no such time. With `is_known`, a table of splits by cells, a row passes over
    the entries that its split does not know.
    """
    placed = _placed(rows["time"].unique(), every)
    latest = _searched(history, rows, placed, is_known)
    if _stride(every).clock == "months":
        # In a series of month ends, 31 March comes before 30 April, though there is no 30 March.
        as_ends = placed.with_columns(_on_day(pl.when("ends_month").then(_LONGEST_MONTH).otherwise("day")))
        of_ends = _searched(history, rows, as_ends, is_known)
        is_later = (of_ends["spans"] < latest["spans"]).fill_null(latest["spans"].is_null())
        latest = pl.DataFrame([ends.zip_with(is_later, latest[ends.name]) for ends in of_ends])
    return latest


def _searched(
    history: History, rows: pl.DataFrame, placed: pl.DataFrame, is_known: NDArray[np.bool_] | None
) -> pl.DataFrame:
    """As `looked_back`, where `placed` has the phase and the cycle of each of the rows' times."""
    slots, entries = history
    # The slots from `first_slot` to `slot` are those of the same phase in earlier cycles.
    numbered = slots.cast({"phase": placed.schema["phase"], "cycle": pl.Int64}).with_row_index("slot")
    numbered = numbered.with_columns(
        first_slot=pl.when(pl.col("phase").is_first_distinct()).then("slot").forward_fill()
    )
    earlier = placed.sort("cycle").join_asof(
        numbered, on="cycle", by="phase", allow_exact_matches=False, check_sortedness=False
    )
    earlier = earlier.select("time", "cycle", "slot", "first_slot")
    asked = rows.select("series", "time").join(earlier, on="time", how="left", maintain_order="left")
    first = asked.select(_position(pl.col("first_slot"), slots)).to_series()
    last = asked.select(_position(pl.col("slot"), slots)).to_series()

    # Of this series' entries, the last one in that range is wanted. A row has none if `latest` is before `earliest`.
    earliest = _n_up_to(entries["position"], first - 1)
    latest = _n_up_to(entries["position"], last) - 1
    if is_known is not None:
        _pass_over_unknown(latest, earliest, rows["split"].to_numpy(), entries["cell"].to_numpy(), is_known)
    matched = entries.select(pl.all().gather(pl.Series(latest).set(pl.Series(latest < earliest), None)))
    cycles = slots["cycle"].gather(matched["position"].cast(pl.Int64) % slots.height)
    return matched.drop("position", "cell", strict=False).with_columns(spans=asked["cycle"] - cycles)


def _n_up_to(positions: pl.Series, limits: pl.Series) -> _Numbers:
    """For each limit, how many of the ascending positions are not above it. A null limit gives 0."""
    ascending = positions.to_numpy()
    # Limits of a wider type would have NumPy copy all the positions, for however few rows.
    clipped = limits.fill_null(-1).to_numpy().clip(max=np.iinfo(ascending.dtype).max)
    return ascending.searchsorted(clipped.astype(ascending.dtype), side="right")


def _pass_over_unknown(
    latest: _Numbers, earliest: _Numbers, splits: _Numbers, cells: _Numbers, is_known: NDArray[np.bool_]
) -> None:
    """Move each row's `latest` entry back, in place, until its split knows the cell or it is before `earliest`."""
    # A run of entries of one cell is passed in one step, so there are about as many steps as periods in a horizon.
    starts_run = np.append(True, cells[1:] != cells[:-1])
    run_start = np.maximum.accumulate(np.arange(len(cells)) * starts_run)
    searching = np.flatnonzero(latest >= earliest)
    while searching.size:
        searching = searching[~is_known[splits[searching], cells[latest[searching]]]]
        latest[searching] = run_start[latest[searching]] - 1
        searching = searching[latest[searching] >= earliest[searching]]


def _position(slot: pl.Expr, slots: pl.DataFrame) -> pl.Expr:
    """One number that orders rows by series and then by slot."""
    return (pl.col("series").cast(pl.Int64) * slots.height + slot.cast(pl.Int64)).alias("position")


def _placed(times: pl.Series, every: Span) -> pl.DataFrame:
    """Each `time`, its `cycle` and `phase`. For months, also its `day` of the month, and whether that `ends_month`."""
    clock, size = _stride(every)
    frame = pl.DataFrame({"time": times, "shown": _on_the_wall(times) if clock in ("wall", "months") else times})
    time = pl.col("shown")
    if clock == "months":
        month = time.dt.year().cast(pl.Int64) * 12 + time.dt.month()
        day = time.dt.day().cast(pl.Int64)
        into_month = (day - 1) * DAY + _nanoseconds(time, times.dtype) % _wide(DAY)
        return frame.select(
            "time",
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
    return frame.select("time", cycle=(ticks // step).cast(pl.Int64), phase=ticks % step)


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
