"""The few aggregates from which every streaming metric and check is built, and the classes that record them.

A formula never calls `Expr.sum` itself. It asks a `Reducer`, which gives the Polars aggregate, or a `Recorder`, which
notes what was asked and gives the name of a column. Whoever holds the recorder can then fill those columns in its own
way: from batches of a large file, from a cluster, or from resampled rows. So each formula is written once.
A metric's expression has one pass for its value, its checks and their messages; `OnePass` records the cheapest forms.
"""

import math
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import polars as pl

End: TypeAlias = Literal["least", "most"]

LARGEST_FLOAT = sys.float_info.max

_EVERY_ROW = pl.lit(True)
_TALLY_UNITS = [2.0**exponent for exponent in range(959, -1022, -64)]
"""What one row adds to a tally, for each kind of fault in turn. No count of one kind reaches the unit before it."""


@dataclass(frozen=True, eq=False)
class Total:
    """One aggregate that a formula has asked for."""

    kind: Literal["sum", "count", "faults", "size", "min", "max", "squares"]
    """The method of `Reducer` that was called."""
    term: pl.Expr
    """The value of each row; for the three kinds of count, whether the row is counted."""
    aggregate: pl.Expr
    """The plain Polars aggregate."""
    weight: pl.Expr | None = None
    """For "squares", the rows' weights."""


class Reducer:
    """Turns a term per row into one value per group. Null terms are skipped."""

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._answer(Total("sum", term, term.sum()))

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._answer(Total("min", term, term.min()))

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._answer(Total("max", term, term.max()))

    def size(self, column: pl.Expr) -> pl.Expr:
        """The number of rows, nulls included."""
        return self._answer(Total("size", _EVERY_ROW, column.len().cast(pl.Int64)))

    def count(self, mask: pl.Expr) -> pl.Expr:
        """The number of true values."""
        # Booleans sum to a UInt32, which wraps, and bytes to an Int64.
        return self._answer(Total("count", mask, indicator(mask, pl.UInt8).sum()))

    def any(self, mask: pl.Expr) -> pl.Expr:
        """Whether some value is true; false or null if not."""
        return self.max(mask)

    def faults(self, mask: pl.Expr, among: pl.Expr | None = None) -> pl.Expr:
        """The number of true values, for a check that fails if there are any. Past four billion it need not be exact.

        `among` is true wherever `mask` is. The faults of one column can share it, so that one test rules them all out.
        """
        return self.count(mask)

    def beyond(self, term: pl.Expr, end: End, limit: float, among: pl.Expr | None = None) -> pl.Expr:
        """The least or greatest of some Float64s, for a check that fails if it is past the limit; else it may be null.

        `among` is true wherever the term is infinite, as for `faults`.
        """
        return self.min(term) if end == "least" else self.max(term)

    def squares(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        """The weighted sum of squared distances from the weighted mean."""
        if weight is None:
            squares = (term.var(ddof=0) * term.count()).fill_null(0.0)
        else:
            present = pl.when(term.is_not_null()).then(weight)
            mean = (present * term).sum() / present.sum()
            squares = (present * (term - mean) ** 2).sum()
        return self._answer(Total("squares", term, squares, weight))

    def where(self, mask: pl.Expr, term: pl.Expr) -> pl.Expr:
        """The term of the rows in `mask` alone, to be aggregated."""
        return pl.when(mask).then(term)

    def _answer(self, total: Total) -> pl.Expr:
        return total.aggregate


class InMemory(Reducer):
    """For a formula that holds its group's rows anyway. These forms are faster there, but may not stream."""

    def count(self, mask: pl.Expr) -> pl.Expr:
        return mask.sum().cast(pl.Int64)

    def where(self, mask: pl.Expr, term: pl.Expr) -> pl.Expr:
        return term.filter(mask)


class Recorder(Reducer):
    """Notes each aggregate that formulas ask for, and answers with the column that will hold it.

    Equal aggregates share one column, so each is computed once.
    """

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._totals: dict[str, Total] = {}

    def read_by(self, formulas: Iterable[pl.Expr]) -> dict[str, Total]:
        """The totals that the formulas read, by the name of their column and in the order of their first mention."""
        return {name: self._totals[name] for name in columns_read(formulas) if name in self._totals}

    def faults(self, mask: pl.Expr, among: pl.Expr | None = None) -> pl.Expr:
        # Counting bits is several times as fast as `count`.
        return self._answer(Total("faults", mask, mask.sum()))

    def _answer(self, total: Total) -> pl.Expr:
        # All columns have the same size. An expression's `meta` compares and hashes by its structure.
        key = total.kind, total.kind == "size" or total.aggregate.meta
        name = self._names.setdefault(key, f"total {len(self._names)}")
        self._totals.setdefault(name, total)
        return pl.col(name)


class OnePass(Recorder):
    """Records the aggregates of one expression, which cannot read its rows again to word an error.

    In a group-by, each aggregate costs a tenth of the time however little it finds. So all faults share one sum, the
    *tally*. It is 0 for sound rows, and then the checks that read it need not even be built.
    """

    def __init__(self) -> None:
        super().__init__()
        self._faults: list[pl.Expr] = []
        self._suspects: list[pl.Expr] = []
        self.tallies: list[str] = []
        """The names of the tallies' columns. One holds 31 kinds of fault."""

    def faults(self, mask: pl.Expr, among: pl.Expr | None = None) -> pl.Expr:
        number, position = divmod(len(self._faults), len(_TALLY_UNITS))
        self._faults.append(mask)
        self._suspects.append(mask if among is None else among)
        if position == 0:
            self.tallies.append(f"tally {number}")
        # Later faults vanish in the rounding. An earlier one makes this null, and its check is the one to raise.
        return (pl.col(self.tallies[number]) / _TALLY_UNITS[position]).round().cast(pl.Int64, strict=False)

    def beyond(self, term: pl.Expr, end: End, limit: float, among: pl.Expr | None = None) -> pl.Expr:
        if abs(limit) < LARGEST_FLOAT:
            # In a group-by, a column of nulls is much quicker to search than one of numbers.
            is_beyond = term < limit if end == "least" else term > limit
            return super().beyond(self.where(is_beyond, term), end, limit)
        infinity = pl.lit(math.copysign(math.inf, limit))
        return pl.when(self.faults(term == infinity, among) > 0).then(infinity)

    def aggregates(self, formulas: Iterable[pl.Expr]) -> list[pl.Expr]:
        """Polars aggregates that make the columns which the formulas read."""
        totals = self.read_by(formulas)
        aggregates = [total.aggregate.alias(name) for name, total in totals.items()]
        size = next((total.aggregate for total in totals.values() if total.kind == "size"), None)
        for name, start in zip(self.tallies, range(0, len(self._faults), len(_TALLY_UNITS)), strict=True):
            kinds = slice(start, start + len(_TALLY_UNITS))
            aggregates.append(_tally(self._faults[kinds], self._suspects[kinds], size).alias(name))
        return aggregates


def _tally(faults: Sequence[pl.Expr], suspects: Sequence[pl.Expr], size: pl.Expr | None) -> pl.Expr:
    """One sum whose size tells the first kind of fault that occurs, and in how many rows."""
    units: Any = pl.when(faults[0]).then(_TALLY_UNITS[0])
    for fault, unit in zip(faults[1:], _TALLY_UNITS[1:], strict=False):
        units = units.when(fault).then(unit)
    distinct = {suspect.meta: suspect for suspect in suspects}
    # Polars skips a branch that no row of a batch takes. A filter would be quicker, but forks the stream, and the
    # rows then pile up in memory for the slower fork.
    of_rows = pl.when(pl.any_horizontal(distinct.values())).then(units.otherwise(0.0))
    # Sound rows make that a constant, which an eager query writes out to sum it, but not to take its mean.
    return of_rows.sum() if size is None else of_rows.otherwise(0.0).mean() * size


def indicator(mask: pl.Expr, dtype: type[pl.DataType] = pl.Float64) -> pl.Expr:
    """1 where the mask is true, and 0 elsewhere. A cast would take several times as long."""
    return pl.when(mask).then(pl.lit(1, dtype)).otherwise(pl.lit(0, dtype))


def columns_read(exprs: Iterable[pl.Expr]) -> list[str]:
    """The distinct columns that the expressions read."""
    return list(dict.fromkeys(name for expr in exprs for name in expr.meta.root_names()))
