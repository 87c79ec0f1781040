"""The few aggregates from which every streaming metric and check is built, and the one class that records them.

A formula never calls `Expr.sum` itself. It asks a `Reducer`, which gives the Polars aggregate, or a `Recorder`, which
notes what was asked and gives the name of a column. Whoever holds the recorder can then fill those columns in its own
way: from batches of a large file, from a cluster, or from resampled rows. So each formula is written once.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import polars as pl

_EVERY_ROW = pl.lit(True)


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
        # Booleans sum to a UInt32, which wraps.
        return self._answer(Total("count", mask, mask.cast(pl.Int64).sum()))

    def faults(self, mask: pl.Expr) -> pl.Expr:
        """The number of true values, for an error's message. Beyond four billion it need only be above 0."""
        return self.count(mask)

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

    def aggregates(self, formulas: Iterable[pl.Expr]) -> list[pl.Expr]:
        """Polars aggregates that make the columns which the formulas read."""
        totals = self.read_by(formulas)
        # A count of faults may wrap round to 0, unless a size stands beside it: Polars refuses one beyond a UInt32.
        may_wrap = all(total.kind != "size" for total in totals.values())
        aggregates = []
        for name, total in totals.items():
            aggregate = total.aggregate
            if may_wrap and total.kind == "faults":
                aggregate = pl.max_horizontal(aggregate, total.term.max())
            aggregates.append(aggregate.alias(name))
        return aggregates

    def faults(self, mask: pl.Expr) -> pl.Expr:
        # Counting bits is several times as fast as `count`.
        return self._answer(Total("faults", mask, mask.sum()))

    def _answer(self, total: Total) -> pl.Expr:
        # All columns have the same size. An expression's `meta` compares and hashes by its structure.
        key = total.kind, total.kind == "size" or total.aggregate.meta
        name = self._names.setdefault(key, f"total {len(self._names)}")
        self._totals.setdefault(name, total)
        return pl.col(name)


def columns_read(exprs: Iterable[pl.Expr]) -> list[str]:
    """The distinct columns that the expressions read."""
    return list(dict.fromkeys(name for expr in exprs for name in expr.meta.root_names()))
