"""The aggregates that a formula asks for, taken of resampled rows without copying them."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.bootstrap.blocks import Block
from plframe_eval.uncertainty.terms import NEUTRAL, Aggregate, RowTotal

Resampled: TypeAlias = Callable[[Array], dict[str, Array]]
"""From counts by draw and unit to named arrays by slice and draw."""


def resampled_totals(block: Block, terms: list[RowTotal]) -> Resampled:
    """The aggregates of terms that have a value per row."""
    place = block.slice_of * block.units + block.unit_of

    def by_unit(term: RowTotal) -> Array:
        merged = np.full(len(block) * block.units, NEUTRAL[term.kind])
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
