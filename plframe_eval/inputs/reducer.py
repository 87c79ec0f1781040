"""The few aggregates from which every streaming metric and check is built."""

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
        # Booleans sum to a UInt32, which wraps; UInt8 sums to an Int64.
        return self.sum(mask.cast(pl.UInt8))

    def where(self, mask: pl.Expr, term: pl.Expr) -> pl.Expr:
        """The term of the rows in `mask` alone, to be aggregated."""
        return pl.when(mask).then(term)


class InMemory(Reducer):
    """For a formula that holds its group's rows anyway. These forms are faster there, but may not stream."""

    def count(self, mask: pl.Expr) -> pl.Expr:
        return mask.sum().cast(pl.Int64)

    def where(self, mask: pl.Expr, term: pl.Expr) -> pl.Expr:
        return term.filter(mask)
