"""The aggregates that a formula asks for, taken of resampled rows without copying them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.runs import Array
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.totals import identity
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.uncertainty.bootstrap.blocks import Block

Aggregate: TypeAlias = Literal["sum", "min", "max"]
Resampled: TypeAlias = Callable[[Array], dict[str, Array]]
"""From counts by draw and unit to named arrays by slice and draw."""

_NEUTRAL = {"sum": 0.0, "min": np.inf, "max": -np.inf}


@dataclass(frozen=True, eq=False)
class RowTotal:
    """An aggregate of a term per row, and the name of its column."""

    name: str
    kind: Aggregate
    expr: pl.Expr

    @property
    def filled(self) -> pl.Expr:
        """As Float64s, with a null turned into the value that changes nothing."""
        return self.expr.cast(pl.Float64).fill_null(_NEUTRAL[self.kind]).alias(self.name)


class TotalNotes(Reducer):
    """Notes each aggregate that a formula asks for, and answers with the column that will hold its resampled values."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._terms: dict[tuple[Aggregate, bytes], RowTotal] = {}

    def used_by(self, formula: pl.Expr) -> list[RowTotal]:
        names = formula.meta.root_names()
        return [term for term in self._terms.values() if term.name in names]

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._note("sum", term)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._note("min", term).replace(_NEUTRAL["min"], None)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._note("max", term).replace(_NEUTRAL["max"], None)

    def size(self, column: pl.Expr) -> pl.Expr:
        return self.count(pl.col(SLICE).is_not_null())

    def spread(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        present = term.is_not_null().cast(pl.Float64)
        weight = present if weight is None else weight * present
        # Measured from the slice's own mean, so that no large squares are subtracted.
        offset = term - ((weight * term).sum() / weight.sum()).over(SLICE)
        shift = self.sum(weight * offset)
        return self.sum(weight * offset**2) - shift * ratio(shift, self.sum(weight))

    def _note(self, kind: Aggregate, term: pl.Expr) -> pl.Expr:
        new = RowTotal(f"{self._prefix} {len(self._terms)}", kind, term)
        return pl.col(self._terms.setdefault((kind, identity(term)), new).name)


def resampled_totals(block: Block, terms: list[RowTotal]) -> Resampled:
    """The aggregates of terms that have a value per row."""
    place = block.slice_of * block.units + block.unit_of

    def by_unit(term: RowTotal) -> Array:
        merged = np.full(len(block) * block.units, _NEUTRAL[term.kind])
        merge = {"sum": np.add, "min": np.minimum, "max": np.maximum}[term.kind]
        merge.at(merged, place, block.rows.select(term.filled).to_series().to_numpy())
        return merged.reshape(len(block), block.units)

    sums = {term.name: by_unit(term) for term in terms if term.kind == "sum"}
    extremes = {term.name: _extreme(by_unit(term), term.kind) for term in terms if term.kind != "sum"}

    def columns(counts: Array) -> dict[str, Array]:
        times = counts.astype(np.float64).T if sums else counts
        totals = {name: values @ times for name, values in sums.items()}
        return totals | {name: extreme(counts) for name, extreme in extremes.items()}

    return columns


def _extreme(by_unit: Array, kind: Aggregate) -> Callable[[Array], Array]:
    order = (by_unit if kind == "min" else -by_unit).argsort(axis=1)
    values = np.take_along_axis(by_unit, order, axis=1)

    def first_drawn(counts: Array) -> Array:
        # Most resamples hold one of the few most extreme units.
        found = values[:, :1].repeat(len(counts), axis=1)
        slices, draws = (counts[:, order[:, 0]].T == 0).nonzero()
        rank = 0
        while len(slices):
            rank += 1
            found[slices, draws] = values[slices, rank]
            missed = counts[draws, order[slices, rank]] == 0
            slices, draws = slices[missed], draws[missed]
        return found

    return first_drawn
