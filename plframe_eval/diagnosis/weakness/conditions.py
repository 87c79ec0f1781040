"""The conditions that a search may put on one column, and their SQL."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.labels import is_text

_FINE, _COARSE = 256, 16
_MOST_LEVELS, _MOST_COARSE_LEVELS = 1000, 48
# Times are cut at whole numbers of these, in microseconds.
_TIME_STEPS = [1, 10**3, 10**6, 60 * 10**6, 3600 * 10**6, 86400 * 10**6]
_NAN = "CAST('NaN' AS DOUBLE)"


@dataclass(frozen=True, eq=False)
class Axis:
    """A column's rows in numbered bins, and the runs of bins, `starts[i]:stops[i]`, that a condition may select."""

    bins: Array
    size: int
    starts: Array
    stops: Array
    costs: Array
    """The logarithm of the number of conditions that are as easy to come by as each."""


@dataclass(frozen=True, eq=False)
class Binned:
    """A column of the searched rows. The last bin holds the missing values, and for levels the one before the rare."""

    dtype: pl.DataType
    is_ordered: bool
    values: Sequence[Any]
    """The levels, or the least value of each bin but the first."""
    has_nan: bool
    fine: Axis
    coarse: Axis
    """Few enough bins to try every pair of columns."""
    firsts: Array
    """The first fine bin of each coarse bin, and then the number of fine bins."""

    def sql(self, name: str, start: int, stop: int) -> str:
        """The condition that selects these fine bins of the column of that name."""
        column = '"' + name.replace('"', '""') + '"'
        if stop == self.fine.size:
            return f"({column} IS NULL OR {column} = {_NAN})" if self.has_nan else f"{column} IS NULL"
        if isinstance(self.dtype, pl.Datetime) and self.dtype.time_zone is not None:
            column = f"CAST({column} AS TIMESTAMP)"  # Polars' SQL compares only times without a zone; this is UTC.
        if not self.is_ordered:
            return f"{column} = {_literal(self.values[start])}"
        least = [f"{column} >= {_literal(self.values[start - 1])}"] if start else []
        if stop <= len(self.values):
            return " AND ".join([*least, f"{column} < {_literal(self.values[stop - 1])}"])
        # Polars ranks NaN above every number.
        return " AND ".join([*(least or [f"{column} IS NOT NULL"]), *[f"{column} <> {_NAN}"] * self.has_nan])


def can_be_searched(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal() or is_text(dtype) or dtype in (pl.Boolean, pl.Null)


def binned(column: pl.Series, *, is_category: bool, min_rows: int) -> Binned:
    """Ranges of numbers and times; and of the rest, the levels that have `min_rows`."""
    dtype, has_nan = column.dtype, column.dtype.is_float() and bool(column.is_nan().any())
    known = column.fill_nan(None) if has_nan else column
    if isinstance(dtype, pl.Datetime):
        known = known.cast(pl.Datetime("us"))
    if is_category or not (dtype.is_numeric() or dtype.is_temporal()):
        counts = known.cast(pl.String if is_text(dtype) else known.dtype).drop_nulls().rename("level").value_counts()
        common = counts.filter(pl.col("count") >= min_rows).sort("count", "level", descending=[True, False])
        levels = common["level"].head(_MOST_LEVELS)
        numbered = known.cast(levels.dtype).replace_strict(levels, range(len(levels)), default=len(levels))
        firsts = np.r_[: min(len(levels), _MOST_COARSE_LEVELS) + 1, len(levels) + 1 : len(levels) + 3]
        return _with_axes(dtype, False, levels.to_list(), has_nan, known, numbered.to_numpy(), firsts)
    numbers = _as_numbers(known)
    cuts = _cuts(numbers, dtype)
    bins = cuts.searchsorted(numbers, "right")
    # Coarse bins hold about equal shares of the rows, unless there are few values anyway.
    reached = np.bincount(bins[~np.isnan(numbers)], minlength=len(cuts) + 1).cumsum()
    ends = reached.searchsorted(reached[-1] * np.arange(1, _COARSE) / _COARSE)
    inner = np.r_[ends, ends[1:][np.diff(ends) == 0] - 1] + 1 if len(cuts) >= 2 * _COARSE else np.arange(len(cuts) + 1)
    firsts = np.unique(np.r_[0, inner, len(cuts) + 1, len(cuts) + 2])
    return _with_axes(dtype, True, _as_values(cuts, known.dtype), has_nan, known, bins, firsts)


def _with_axes(
    dtype: pl.DataType, is_ordered: bool, values: list[Any], has_nan: bool, known: pl.Series, bins: Array, firsts: Array
) -> Binned:
    size = int(firsts[-1])
    bins = np.where(known.is_null().to_numpy(), size - 1, bins).astype(np.int32)
    coarse = (firsts.searchsorted(np.arange(size), "right") - 1).astype(np.int32)[bins]
    axes = _axis(bins, size, is_ordered), _axis(coarse, len(firsts) - 1, is_ordered)
    return Binned(dtype, is_ordered, values, has_nan, *axes, firsts)


def _axis(bins: Array, size: int, is_ordered: bool) -> Axis:
    if is_ordered:
        starts, stops = np.triu_indices(size, 1)
        # Neighbouring cuts select nearly the same rows, so many of them are hardly more of a choice than a few.
        costs = ((starts > 0).astype(float) + (stops < size - 1)) * math.log(min(size, _COARSE / 2))
    else:
        starts = np.arange(size - 2)
        stops, costs = starts + 1, np.full(size - 2, math.log(size))
    return Axis(bins, size, np.r_[starts, size - 1], np.r_[stops, size], np.r_[costs, 0.0])


def _as_numbers(known: pl.Series) -> Array:
    """Float64s, NaN where missing. Dates count days, and other times microseconds."""
    if known.dtype == pl.Duration:
        known = known.dt.total_microseconds()
    elif known.dtype == pl.Time:
        known = known.to_physical() // 1000
    elif known.dtype in (pl.Float16, pl.Float32):
        # SQL compares these with a literal in their own type, where 0.7 reaches 0.7.
        known = known.cast(pl.Float32).cast(pl.String)
    return (known.to_physical() if known.dtype.is_temporal() else known).cast(pl.Float64).to_numpy()


def _cuts(numbers: Array, dtype: pl.DataType) -> Array:
    """Round values that part the rows at about their quantiles."""
    ordered = np.sort(numbers[np.isfinite(numbers)])
    distinct = np.unique(ordered)
    if len(distinct) <= _FINE:
        return distinct[1:]
    places = np.arange(1, _FINE) * len(ordered) // _FINE
    # The value after a frequent one is a cut too, so that a condition can select just the frequent one.
    after = distinct[distinct.searchsorted(ordered[places], "right").clip(max=len(distinct) - 1)]
    is_frequent = ordered[places] == ordered[places - len(ordered) // _FINE]
    cuts = np.unique(np.r_[ordered[0], ordered[places], after[is_frequent]])
    return np.unique([_rounded(cut, cut - before, dtype) for before, cut in pairwise(cuts.tolist())])


def _rounded(cut: float, room: float, dtype: pl.DataType) -> float:
    """The roundest value that is less than `room` below the cut."""
    if dtype.is_temporal() and dtype != pl.Date:
        tick = max([1, *(step for step in _TIME_STEPS if step <= room)])
        return cut // tick * tick
    digits = -math.floor(math.log10(min(room, 1e300)))
    for places in range(digits - 3, digits + 1):
        # Fractions are exact, where a power of ten as a float would overflow beside the smallest and largest values.
        step = Fraction(10) ** -places
        floor = max(Fraction(str(cut)) // step * step, Fraction(-sys.float_info.max))
        if cut - room < (rounded := float(floor)) <= cut:
            return rounded
    return cut


def _as_values(cuts: Array, dtype: pl.DataType) -> list[Any]:
    whole = [int(cut) for cut in cuts]
    if dtype == pl.Date:
        return [date(1970, 1, 1) + timedelta(cut) for cut in whole]
    spans = [timedelta(microseconds=cut) for cut in whole] if dtype.is_temporal() else []
    if dtype in (pl.Datetime, pl.Time):
        moments = [datetime(1970, 1, 1) + span for span in spans]
        return [moment.time() if dtype == pl.Time else moment for moment in moments]
    return spans or [
        one if one == cut and abs(one) < 2**63 else float(cut) for one, cut in zip(whole, cuts, strict=True)
    ]


def _literal(value: object) -> str:
    match value:
        case str():
            return "'" + value.replace("'", "''") + "'"
        case datetime():
            return f"TIMESTAMP '{value}'"
        case date():
            return f"DATE '{value}'"
        case time():
            return f"TIME '{value}'"
        case timedelta():
            count = value // timedelta(microseconds=1)
            units = {"days": 86400 * 10**6, "seconds": 10**6, "microseconds": 1}
            unit = next(unit for unit, size in units.items() if count % size == 0)
            # Polars takes no minus sign in an interval, or in front of one.
            return f"INTERVAL '{abs(count) // units[unit]} {unit}'" + " * -1" * (count < 0)
    return str(value).upper() if isinstance(value, bool) else str(value)
