"""The conditions that a search may put on one column, and their SQL.

A column's rows are put into numbered bins, and a condition selects a range of them. Numbers and times are *ordered*:
their bins lie between round values, and any range will do. Other columns have *levels*: a bin is one common value, and
a condition selects one bin. A last bin holds the missing values, and for levels the one before it all the rare values.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.labels import is_text

# How many bins an ordered column has, and how many levels another keeps. Pairs of columns use the coarse numbers.
_FINE = 256
_COARSE = 16
_MOST_LEVELS = 1000
_MOST_COARSE_LEVELS = 48
# Times are cut at whole numbers of these, in microseconds.
_TIME_STEPS = [1, 10**3, 10**6, 60 * 10**6, 3600 * 10**6, 86400 * 10**6]
# Columns share their lists of conditions, which take up to 800 kB for each number of bins.
_KEPT_SIZES = 16
# A float holds powers of ten up to this exponent exactly, and tells apart all decimals of so many digits.
_EXACT_PLACES = 22
_EXACT_DIGITS = 15
_NAN = "CAST('NaN' AS DOUBLE)"


class Condition(NamedTuple):
    """The fine bins from `start` up to `stop`, which is left out."""

    start: int
    stop: int
    cost: float
    """The logarithm of the number of conditions that are as easy to come by."""


class Axis:
    """A column's rows in bins of one resolution, and the ranges of them, `starts[i]:stops[i]`, that may be selected."""

    def __init__(self, fine_bins: Array, edges: Array, is_ordered: bool) -> None:
        """`edges` has the first fine bin of each bin of this axis, and then the number of fine bins."""
        self._edges = edges.tolist()  # Comparing the bins with a NumPy integer would first widen them all.
        self.size = size = len(edges) - 1
        # The bins of two coarse axes together fit this type too.
        self.bins = np.arange(size, dtype=np.int16).repeat(np.diff(edges))[fine_bins]
        self.cut_cost = _cut_cost(size)
        self.starts, self.stops, self.costs = _selectable(size, is_ordered)

    def condition(self, position: np.intp) -> Condition:
        """One of this axis's ranges, in fine bins."""
        return Condition(self._edges[self.starts[position]], self._edges[self.stops[position]], self.costs[position])


@dataclass(frozen=True, eq=False)
class Binned:
    """A column of the searched rows, in bins."""

    dtype: pl.DataType
    is_ordered: bool
    values: Sequence[Any]
    """The levels, or the least value of each bin but the first."""
    has_nan: bool
    fine: Axis
    coarse: Axis
    """Few enough bins to try every pair of columns."""

    def sql(self, name: str, condition: Condition) -> str:
        """The condition as SQL, for a column of that name."""
        start, stop, _ = condition
        column = '"' + name.replace('"', '""') + '"'
        if stop == self.fine.size:
            return f"({column} IS NULL OR {column} = {_NAN})" if self.has_nan else f"{column} IS NULL"
        if isinstance(self.dtype, pl.Datetime) and self.dtype.time_zone is not None:
            column = f"CAST({column} AS TIMESTAMP)"  # Polars' SQL compares only times without a zone; this is UTC.
        if not self.is_ordered:
            return f"{column} = {_literal(self.values[start])}"
        least = f"{column} >= {_literal(self.values[start - 1])}" if start else f"{column} IS NOT NULL"
        if stop > len(self.values):
            # Polars ranks NaN above every number.
            return f"{least} AND {column} <> {_NAN}" if self.has_nan else least
        below = f"{column} < {_literal(self.values[stop - 1])}"
        return f"{least} AND {below}" if start else below


def _cut_cost(size: int) -> float:
    """The cost of each end of a range that is not an end of the axis."""
    # Neighbouring cuts select nearly the same rows, so many of them are hardly more of a choice than a few.
    return math.log(min(size, _COARSE / 2))


@lru_cache(maxsize=_KEPT_SIZES)
def _selectable(size: int, is_ordered: bool) -> tuple[Array, Array, Array]:
    """The starts, stops and costs of the conditions on an axis of so many bins."""
    if is_ordered:
        starts, stops = np.triu_indices(size, 1)
        costs = ((starts > 0).astype(float) + (stops < size - 1)) * _cut_cost(size)
    else:
        starts = np.arange(size - 2)
        stops = starts + 1
        costs = np.full(size - 2, math.log(size))
    # The last condition selects the missing values.
    return np.r_[starts, size - 1], np.r_[stops, size], np.r_[costs, 0.0]


def can_be_searched(dtype: pl.DataType) -> bool:
    """Whether conditions can be put on a column of this type."""
    return dtype.is_numeric() or dtype.is_temporal() or is_text(dtype) or dtype in (pl.Boolean, pl.Null)


def binned(column: pl.Series, *, is_category: bool, min_rows: int) -> Binned:
    """The column in bins: ranges of numbers and times, and for a category or any other type its common levels."""
    dtype = column.dtype
    has_nan = dtype.is_float() and column.is_nan().any()
    known = column.fill_nan(None) if has_nan else column
    if dtype == pl.Datetime:
        known = known.cast(pl.Datetime("us"))
    is_ordered = not is_category and (dtype.is_numeric() or dtype.is_temporal())
    values, bins, coarse_edges = _ranges(known) if is_ordered else _levels(known, min_rows)
    n_bins = len(values) + 2
    bins = np.where(known.is_null(), n_bins - 1, bins).astype(np.intp)
    fine = Axis(bins, np.arange(n_bins + 1), is_ordered)
    coarse = Axis(bins, np.unique(np.r_[0, coarse_edges, n_bins - 1, n_bins]), is_ordered)
    return Binned(dtype, is_ordered, values, has_nan, fine, coarse)


def _levels(known: pl.Series, min_rows: int) -> tuple[list[Any], Array, Array]:
    """The levels that have `min_rows`, the commonest first; each row's bin; and the bins at which coarse ones start."""
    known = known.cast(pl.String) if is_text(known.dtype) else known
    counts = known.drop_nulls().rename("level").value_counts()
    common = counts.filter(pl.col("count") >= min_rows).sort("count", "level", descending=[True, False])
    levels = common["level"].head(_MOST_LEVELS)
    bins = known.replace_strict(levels, range(len(levels)), default=len(levels))
    return levels.to_list(), bins.to_numpy(), np.arange(min(len(levels), _MOST_COARSE_LEVELS) + 1)


def _ranges(known: pl.Series) -> tuple[list[Any], Array, Array]:
    """The values at which bins start, ascending; each row's bin; and the bins at which coarse ones start."""
    numbers = _as_numbers(known)
    cuts = _cuts(numbers, known.dtype)
    bins = cuts.searchsorted(numbers, "right")
    coarse_edges = np.arange(len(cuts) + 1)
    # Coarse bins hold about equal shares of the rows, unless there are few values anyway.
    if len(cuts) >= 2 * _COARSE:
        reached = np.bincount(bins[~np.isnan(numbers)], minlength=len(cuts) + 1).cumsum()
        lasts = reached.searchsorted(reached[-1] * np.arange(1, _COARSE) / _COARSE)
        # A fine bin that holds several of those shares is a coarse bin by itself.
        coarse_edges = np.r_[lasts + 1, lasts[1:][np.diff(lasts) == 0]]
    return _as_values(cuts, known.dtype), bins, coarse_edges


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
    """The ascending values at which bins start: round ones, at about the numbers' quantiles."""
    ordered = np.sort(numbers[np.isfinite(numbers)])
    distinct = np.unique(ordered)
    if len(distinct) <= _FINE:
        return distinct[1:]
    places = np.arange(1, _FINE) * len(ordered) // _FINE
    # The value after a frequent one is a cut too, so that a condition can select just the frequent one.
    after = distinct[distinct.searchsorted(ordered[places], "right").clip(max=len(distinct) - 1)]
    is_frequent = ordered[places] == ordered[places - len(ordered) // _FINE]
    cuts = np.unique(np.r_[ordered[0], ordered[places], after[is_frequent]])
    return np.unique(_rounded(cuts[1:], cuts[:-1], dtype))


def _rounded(cuts: Array, previous: Array, dtype: pl.DataType) -> Array:
    """For each cut, the roundest value that is not above it, and is above the previous one."""
    with np.errstate(over="ignore"):
        room = cuts - previous
    if dtype.is_temporal() and dtype != pl.Date:
        ticks = np.take(_TIME_STEPS, np.searchsorted(_TIME_STEPS, room.clip(min=1), "right") - 1)
        on_ticks: Array = cuts // ticks * ticks
        return on_ticks
    # Rounding down to this many decimal places always stays within the room. Up to three fewer are preferred.
    digits = -np.floor(np.log10(room.clip(max=1e300))).astype(int)
    rounded = cuts
    for fewer in range(4):
        floors = _floors(cuts, digits - fewer)
        rounded = np.where((cuts - room < floors) & (floors <= cuts), floors, rounded)
    return rounded


def _floors(numbers: Array, places: Array) -> Array:
    """The numbers as they print, each rounded down to its number of decimal places."""
    power = 10.0 ** np.abs(places).clip(max=_EXACT_PLACES)
    up = np.where(places > 0, power, 1)
    down = np.where(places > 0, 1, power)
    with np.errstate(over="ignore"):
        steps = np.rint(numbers * up / down)
        steps -= steps * down / up > numbers
        floors: Array = steps * down / up + 0.0  # Adding 0 turns -0 into 0.
    # Fractions are slow, but exact where floats are not.
    for at in np.flatnonzero((np.abs(places) > _EXACT_PLACES) | (np.abs(steps) >= 10**_EXACT_DIGITS)):
        step = Fraction(10) ** -int(places[at])
        floors[at] = max(Fraction(str(numbers[at])) // step * step, Fraction(-sys.float_info.max))
    return floors


def _as_values(numbers: Array, dtype: pl.DataType) -> list[Any]:
    """The opposite of `_as_numbers`. A whole number becomes an int, which prints without a point."""
    if not dtype.is_temporal():
        return [int(number) if number.is_integer() and abs(number) < 2**63 else number for number in numbers.tolist()]
    ticks = pl.Series(numbers).cast(pl.Int64)
    # A Time counts nanoseconds. The bare types of Datetime and Duration count microseconds.
    return (ticks * 1000 if dtype == pl.Time else ticks).cast(dtype.base_type()).to_list()


def _literal(value: object) -> str:
    """The value as SQL."""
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
