"""Aggregates computed on parts of the rows and merged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.reducer import Reducer


@dataclass(frozen=True, eq=False)
class Totals:
    """How to reduce rows to one row per group, and how to merge such results."""

    keys: Mapping[str, pl.Expr]
    partial: Sequence[pl.Expr]
    merged: Sequence[pl.Expr]

    def of(self, rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        return _aggregate(rows.lazy(), [key.alias(name) for name, key in self.keys.items()], self.partial).collect()

    def merge(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        if len(parts) == 1:
            return parts[0]
        return _aggregate(pl.concat(parts).lazy(), [pl.col(name) for name in self.keys], self.merged).collect()


class Recorder(Reducer):
    """Notes each aggregate that a formula asks for, and answers with the column that will hold it."""

    def __init__(self) -> None:
        self._names: dict[bytes, str] = {}
        self._steps: dict[str, tuple[list[pl.Expr], list[pl.Expr]]] = {}

    def totals(self, formulas: Iterable[pl.Expr], keys: Mapping[str, pl.Expr]) -> Totals:
        """The totals that `formulas` use, per group of `keys`."""
        steps = [self._steps[name] for name in columns_read(formulas) if name in self._steps]
        return Totals(keys, [one for step in steps for one in step[0]], [one for step in steps for one in step[1]])

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._record(term.sum(), pl.Expr.sum)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._record(term.min(), pl.Expr.min)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._record(term.max(), pl.Expr.max)

    def size(self, column: pl.Expr) -> pl.Expr:
        return self._record(pl.len().cast(pl.Int64), pl.Expr.sum)

    def count(self, mask: pl.Expr) -> pl.Expr:
        # A part is too short for its UInt32 count to wrap.
        return self._record(mask.sum().cast(pl.Int64), pl.Expr.sum)

    def spread(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        within = super().spread(term, weight)
        name = self._name(within)
        size, anchor, rest = (pl.col(f"{name} {part}") for part in ("size", "anchor", "rest"))
        # A mean is kept as one of the values and its distance from that, because far from zero it would lose digits.
        part_size = term.count().cast(pl.Float64) if weight is None else weight.filter(term.is_not_null()).sum()
        distances = term - term.max() if weight is None else weight * (term - term.max())
        partial = [within, part_size, term.max(), ratio(distances.sum(), part_size)]
        # Chan's merge: the spread within the parts plus that between them. No large squares are subtracted.
        means = anchor - anchor.max() + rest
        mean = ratio((size * means).sum(), size.sum())
        merged = [pl.col(name).sum() + (size * (means - mean) ** 2).sum(), size.sum(), anchor.max(), mean]
        names = [name, *(column.meta.output_name() for column in (size, anchor, rest))]
        self._steps[name] = list(map(pl.Expr.alias, partial, names)), list(map(pl.Expr.alias, merged, names))
        return pl.col(name)

    def _record(self, partial: pl.Expr, merge: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        name = self._name(partial)
        self._steps[name] = ([partial.alias(name)], [merge(pl.col(name))])
        return pl.col(name)

    def _name(self, aggregate: pl.Expr) -> str:
        return self._names.setdefault(identity(aggregate), f"total {len(self._names)}")


def identity(*exprs: pl.Expr | None) -> bytes:
    """A key that is equal for equal expressions, whatever their aliases, so that work on them can be shared."""
    return b"".join(b"none" if expr is None else expr.meta.undo_aliases().meta.serialize() for expr in exprs)


def columns_read(exprs: Iterable[pl.Expr]) -> list[str]:
    """The distinct columns that the expressions read."""
    return list(dict.fromkeys(name for expr in exprs for name in expr.meta.root_names()))


def _aggregate(rows: pl.LazyFrame, keys: Sequence[pl.Expr], aggregates: Sequence[pl.Expr]) -> pl.LazyFrame:
    return rows.group_by(keys).agg(aggregates) if keys else rows.select(aggregates)
