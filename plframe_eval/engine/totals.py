"""Aggregates computed on parts of the rows and merged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from plframe_eval.engine.close_keys import counts_by, span_of
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.frames import FEW_ROWS, collected
from plframe_eval.inputs.reducer import Reducer

_LENGTH, _EVERY_ROW = pl.len().cast(pl.Int64), pl.lit(True)


@dataclass(frozen=True, eq=False)
class Totals:
    """How to reduce rows to one row per group, and how to merge such results."""

    keys: Mapping[str, pl.Expr]
    partial: Sequence[pl.Expr]
    merged: Sequence[pl.Expr]
    masks: Mapping[str, pl.Expr] | None = None
    """If all the totals are counts, the rows that each one counts."""

    def of(self, rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """The totals of a batch, or of a query over the steps of one range."""
        keys = [key.alias(name) for name, key in self.keys.items()]
        if self.masks and len(keys) == 1 and isinstance(rows, pl.DataFrame) and rows.height > FEW_ROWS:
            key = rows.select(keys).to_series()
            if span := span_of(key, rows.height // 8):
                return counts_by(key, span, rows.with_columns(**self.masks).select(list(self.masks)))
        return _aggregated(rows.lazy(), rows.height if isinstance(rows, pl.DataFrame) else 0, keys, self.partial)

    def merge(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        if len(parts) == 1:
            return parts[0]
        rows = pl.concat(parts)
        return _aggregated(rows.lazy(), rows.height, [pl.col(name) for name in self.keys], self.merged)


class Recorder(Reducer):
    """Notes each aggregate that a formula asks for, and answers with the column that will hold it."""

    def __init__(self) -> None:
        self._names: dict[bytes, str] = {}
        self._steps: dict[str, tuple[list[pl.Expr], list[pl.Expr]]] = {}
        self._masks: dict[str, pl.Expr] = {}

    def totals(self, formulas: Iterable[pl.Expr], keys: Mapping[str, pl.Expr]) -> Totals:
        """The totals that `formulas` use, per group of `keys`."""
        names = [name for name in columns_read(formulas) if name in self._steps]
        partial, merged = ([one for name in names for one in self._steps[name][stage]] for stage in (0, 1))
        masks = {name: self._masks[name] for name in names} if self._masks.keys() >= set(names) else None
        return Totals(keys, partial, merged, masks)

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._record(term.sum(), pl.Expr.sum)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._record(term.min(), pl.Expr.min)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._record(term.max(), pl.Expr.max)

    def size(self, column: pl.Expr) -> pl.Expr:
        return self._size

    @cached_property
    def _size(self) -> pl.Expr:
        return self._record(_LENGTH, pl.Expr.sum, _EVERY_ROW)

    def count(self, mask: pl.Expr) -> pl.Expr:
        # A part is too short for its UInt32 count to wrap.
        return self._record(mask.sum().cast(pl.Int64), pl.Expr.sum, mask)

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

    def _record(self, partial: pl.Expr, merge: Callable[[pl.Expr], pl.Expr], mask: pl.Expr | None = None) -> pl.Expr:
        name = self._name(partial)
        if mask is not None:
            self._masks[name] = mask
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


def _aggregated(rows: pl.LazyFrame, height: int, keys: Sequence[pl.Expr], totals: Sequence[pl.Expr]) -> pl.DataFrame:
    select = rows.select if height > FEW_ROWS else rows.select_seq
    return collected(rows.group_by(keys).agg(totals) if keys else select(totals), height)
