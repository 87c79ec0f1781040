"""The few aggregates from which every streaming metric and check is built."""

from collections.abc import Hashable, Iterable

import polars as pl


class Reducer:
    """Turns a term per row into one value per group. Null terms are skipped.

    Each of these can be computed on parts of the rows and merged. `evaluate` swaps in a subclass that does so, which
    lets one formula serve an expression, a stream and a cluster.
    """

    def sum(self, term: pl.Expr) -> pl.Expr:
        return term.sum()

    def min(self, term: pl.Expr) -> pl.Expr:
        return term.min()

    def max(self, term: pl.Expr) -> pl.Expr:
        return term.max()

    def size(self, column: pl.Expr) -> pl.Expr:
        """The number of rows, nulls included."""
        return column.len().cast(pl.Int64)

    def spread(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        """The weighted sum of squared distances from the weighted mean."""
        if weight is None:
            return (term.var(ddof=0) * term.count()).fill_null(0.0)
        weight = pl.when(term.is_not_null()).then(weight)
        mean = (weight * term).sum() / weight.sum()
        return (weight * (term - mean) ** 2).sum()

    def count(self, mask: pl.Expr) -> pl.Expr:
        """The number of true values."""
        # Booleans sum to a UInt32, which wraps.
        return self.sum(mask.cast(pl.Int64))

    def faults(self, mask: pl.Expr) -> pl.Expr:
        """The number of true values, for an error's message. Beyond four billion it need only be above 0."""
        return self.count(mask)

    def where(self, mask: pl.Expr, term: pl.Expr) -> pl.Expr:
        """The term of the rows in `mask` alone, to be aggregated."""
        return pl.when(mask).then(term)


class InMemory(Reducer):
    """For a formula that holds its group's rows anyway. These forms are faster there, but may not stream."""

    def count(self, mask: pl.Expr) -> pl.Expr:
        return mask.sum().cast(pl.Int64)

    def where(self, mask: pl.Expr, term: pl.Expr) -> pl.Expr:
        return term.filter(mask)


class NamedAggregates(Reducer):
    """Notes each aggregate that a formula asks for, and answers with a column of its name."""

    def __init__(self) -> None:
        self._noted: dict[Hashable, tuple[str, pl.Expr]] = {}
        self._sizes: set[str] = set()
        self._may_wrap: dict[str, pl.Expr] = {}

    def read_by(self, formulas: Iterable[pl.Expr]) -> list[pl.Expr]:
        """The aggregates that the formulas read, under their names and in that order."""
        read = dict.fromkeys(name for formula in formulas for name in formula.meta.root_names())
        # Polars refuses a size beyond a UInt32, so beside a size no count can wrap unseen.
        aggregates = dict(self._noted.values()) | (self._may_wrap if self._sizes & set(read) else {})
        return [aggregates[name].alias(name) for name in read]

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._note(super().sum(term))

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._note(super().min(term))

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._note(super().max(term))

    def size(self, column: pl.Expr) -> pl.Expr:
        size = self._note(super().size(column))
        self._sizes.add(size.meta.output_name())
        return size

    def spread(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        return self._note(super().spread(term, weight))

    def faults(self, mask: pl.Expr) -> pl.Expr:
        # Counting bits is several times as fast as `count`, but may wrap round to 0.
        count = self._note(pl.max_horizontal(mask.sum(), mask.max()))
        self._may_wrap[count.meta.output_name()] = mask.sum()
        return count

    def _note(self, aggregate: pl.Expr) -> pl.Expr:
        return pl.col(self._noted.setdefault(aggregate.meta, (f"total {len(self._noted)}", aggregate))[0])
