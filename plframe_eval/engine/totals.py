"""Aggregates computed on parts of the rows and merged, so that no more than a part need be in memory.

A `Recorder` has noted the aggregates that some formulas ask for, each as a `Total` under the name of a column. `Totals`
makes those columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import polars as pl

from plframe_eval.engine import log_sums
from plframe_eval.engine.close_keys import counts_by, span_of
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.frames import FEW_ROWS, collected
from plframe_eval.inputs.reducer import Recorder, Total, columns_read

_COUNTS = ("count", "faults", "size")
_LEAST_ROWS_PER_KEY = 8
"""With fewer rows for each possible key, most of an array of counts by key would be wasted."""
_LEAST_KEYS = 2**14
"""With fewer keys, Polars' hash table stays in the processor's cache and is quicker than an array of counts."""


@dataclass(frozen=True, eq=False)
class Totals:
    """How to reduce rows to one row per group, and how to merge such results."""

    keys: Mapping[str, pl.Expr]
    partial: Sequence[pl.Expr]
    """Aggregates of some of the rows."""
    merged: Sequence[pl.Expr]
    """Aggregates of several results of `partial`, under the same names."""
    masks: Mapping[str, pl.Expr] | None = None
    """If all the totals are counts, the rows that each one counts."""
    key_sources: Sequence[str] = ()
    """The columns from which the keys are computed, if those have few values. Many rows are grouped by them first."""
    recorded: Mapping[str, Total] = field(default_factory=dict)
    """The totals that were asked for, by name. Any other aggregates only serve to merge these."""
    centres: Sequence[pl.Expr] = ()
    """Aggregates that `partial` reads as columns, which give each row that of its group."""

    @classmethod
    def read_by(cls, recorder: Recorder, formulas: Iterable[pl.Expr], keys: Mapping[str, pl.Expr]) -> Self:
        """The recorder's totals that the formulas read, per group of `keys`."""
        totals = recorder.read_by(formulas)
        stages = [stage for name, total in totals.items() for stage in _stages(name, total)]
        partial = [of_part for of_part, _ in stages]
        merged = [of_parts for _, of_parts in stages]
        masks = {name: total.term for name, total in totals.items() if total.kind in _COUNTS}
        centres = [centre for name, total in totals.items() for centre in _centres(name, total)]
        return cls(keys, partial, merged, masks if len(masks) == len(totals) else None, (), totals, centres)

    def of_all(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The totals of rows that are all there are. The result cannot be merged, which saves a variance a pass."""
        return self._unmerged.of(rows)

    def of(self, rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """The totals of a batch of rows, or of a small query."""
        keys = [key.alias(name) for name, key in self.keys.items()]
        if isinstance(rows, pl.LazyFrame):
            return _aggregated(self._centred(rows), 0, keys, self.partial)
        if self.key_sources and rows.height > FEW_ROWS:
            return rows.lazy().group_by(self.key_sources).agg(self.partial).group_by(keys).agg(self.merged).collect()
        if not keys and rows.height >= log_sums.LEAST_ROWS:
            return self._with_log_sums(rows)
        most_keys = rows.height // _LEAST_ROWS_PER_KEY
        if self.masks and len(keys) == 1 and most_keys > _LEAST_KEYS:
            key = rows.select(keys).to_series()
            if (span := span_of(key, most_keys)) and len(span) > _LEAST_KEYS:
                return counts_by(key, span, rows.with_columns(**self.masks).select(list(self.masks)))
            return _aggregated(rows.with_columns(key).lazy(), rows.height, [key.name], self.partial)
        return _aggregated(self._centred(rows), rows.height, keys, self.partial)

    def merge(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """The totals of all the rows, from those of their parts."""
        if len(parts) == 1:
            return parts[0]
        rows = pl.concat(parts)
        return _aggregated(rows.lazy(), rows.height, list(self.keys), self.merged)

    @cached_property
    def _unmerged(self) -> Self:
        if len(self.partial) == len(self.recorded) or not self.recorded:
            return self
        asked = [total for total in self.partial if total.meta.output_name() in self.recorded]
        read = columns_read(asked)
        centres = [centre for centre in self.centres if centre.meta.output_name() in read]
        return replace(self, partial=asked, centres=centres)

    def _centred(self, rows: pl.DataFrame | pl.LazyFrame) -> pl.LazyFrame:
        """The rows with the `centres`. One aggregate within another would send a whole group-by to memory."""
        centres = [centre.over(self.keys.values()) if self.keys else centre for centre in self.centres]
        return rows.lazy().with_columns(centres) if centres else rows.lazy()

    def _with_log_sums(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The totals of many rows without keys. NumPy takes the sums at which it is quicker."""
        sums = {name: log_sums.log_sum(total, rows) for name, total in self.recorded.items()}
        known = {name: pl.lit(value, pl.Float64).alias(name) for name, value in sums.items() if value is not None}
        totals = [known.get(total.meta.output_name(), total) for total in self.partial] if known else self.partial
        return _aggregated(self._centred(rows), rows.height, [], totals)


def identity(*exprs: pl.Expr | None) -> bytes:
    """A key that is equal for equal expressions, whatever their aliases, so that work on them can be shared."""
    return b"".join(b"none" if expr is None else expr.meta.undo_aliases().meta.serialize() for expr in exprs)


@lru_cache
def _stages(name: str, total: Total) -> list[tuple[pl.Expr, pl.Expr]]:
    """The columns that a total needs, each as its aggregate of a part of the rows and that of the parts.

    They are cached for a plan that runs again, as building them shows in the time of a call on few rows.
    """
    term = total.term
    if total.kind in _COUNTS:
        # A part is too short for its UInt32 count to wrap.
        count = pl.len() if total.kind == "size" else term.sum()
        return [(count.cast(pl.Int64).alias(name), pl.sum(name))]
    if total.kind != "squares":
        return [(total.aggregate.alias(name), getattr(pl, total.kind)(name))]
    # A mean is kept as one of the values and its distance from that, because far from zero it would lose digits.
    distances = term - pl.col(f"{name} greatest")
    if total.weight is None:
        squares = total.aggregate
        part_size = term.count().cast(pl.Float64)
    else:
        part_size = pl.when(term.is_not_null()).then(total.weight).sum()
        distances = total.weight * distances
        squares = (total.weight * (term - pl.col(f"{name} mean")) ** 2).sum()
    size, anchor, offset = (pl.col(f"{name} {part}") for part in ("size", "anchor", "offset"))
    means = anchor - anchor.max() + offset
    mean = ratio((size * means).sum(), size.sum())
    # Chan's merge: the squares within the parts plus those between them. No large squares are subtracted.
    return [
        (squares.alias(name), pl.sum(name) + (size * (means - mean) ** 2).sum()),
        (part_size.alias(f"{name} size"), size.sum()),
        (term.max().alias(f"{name} anchor"), anchor.max()),
        (ratio(distances.sum(), part_size).alias(f"{name} offset"), mean.alias(f"{name} offset")),
    ]


def _centres(name: str, total: Total) -> list[pl.Expr]:
    """The aggregates from which the `_stages` of a sum of squares take each row's distance."""
    if total.kind != "squares":
        return []
    greatest = total.term.max().alias(f"{name} greatest")
    if total.weight is None:
        return [greatest]
    present = pl.when(total.term.is_not_null()).then(total.weight)
    return [greatest, ((present * total.term).sum() / present.sum()).alias(f"{name} mean")]


def _aggregated(
    rows: pl.LazyFrame, height: int, keys: Sequence[pl.Expr | str], totals: Sequence[pl.Expr]
) -> pl.DataFrame:
    """The totals of about `height` rows, by any keys. For few rows, threads cost more than they save."""
    select = rows.select if height > FEW_ROWS else rows.select_seq
    return collected(rows.group_by(keys).agg(totals) if keys else select(totals), height)
