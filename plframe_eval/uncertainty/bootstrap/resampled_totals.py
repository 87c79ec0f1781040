"""The aggregates that a formula has asked for, taken of resampled rows without copying them.

Each `Total` is first reduced to one number for each unit, a row or a cluster, of each slice of a `SliceGroup`. A
resample's sum is then a matrix product with its counts, which say how often each unit was drawn.
"""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.reducer import Total
from plframe_eval.uncertainty.bootstrap.blocks import SliceGroup
from plframe_eval.uncertainty.terms import NEUTRAL

_MERGE = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def resampled_totals(group: SliceGroup, totals: Mapping[str, Total]) -> Callable[[Array], dict[str, Array]]:
    """The function from counts by draw and unit to each total by slice and draw; NaN where it is null."""
    functions = {name: _resampled(group, total) for name, total in totals.items()}
    has_sums = any(total.kind not in ("min", "max") for total in totals.values())

    def columns(counts: Array) -> dict[str, Array]:
        times = counts.T.astype(np.float64) if has_sums else counts.T
        return {name: function(times) for name, function in functions.items()}

    return columns


def _resampled(group: SliceGroup, total: Total) -> Callable[[Array], Array]:
    """The function from counts by unit and draw to one total by slice and draw."""
    if total.kind in ("min", "max"):
        return _first_drawn(_by_unit(group, total.term, total.kind), total.kind)
    if total.kind != "squares":
        return _by_unit(group, total.term).__matmul__
    present = total.term.is_not_null().cast(pl.Float64)
    weight = present if total.weight is None else total.weight * present
    # Distances are from the slice's own mean, so that no large squares are subtracted.
    distance = total.term - ((weight * total.term).sum() / weight.sum()).over(SLICE)
    moments = [_by_unit(group, term) for term in (weight, weight * distance, weight * distance**2)]

    def squares(times: Array) -> Array:
        size, first, second = (moment @ times for moment in moments)
        about_mean: Array = second - first * (first / size)
        return about_mean

    return squares


def _by_unit(group: SliceGroup, term: pl.Expr, kind: str = "sum") -> Array:
    """The "sum", "min" or "max" of a term by slice and unit."""
    merged = np.full((len(group), group.units), NEUTRAL[kind])
    values = group.rows.select(term.cast(pl.Float64).fill_null(NEUTRAL[kind])).to_series().to_numpy()
    _MERGE[kind].at(merged.ravel(), group.slice_of * group.units + group.unit_of, values)
    return merged


def _first_drawn(by_unit: Array, kind: str) -> Callable[[Array], Array]:
    """The function from counts by unit and draw to the least or greatest of the drawn units' values, by slice."""
    order = (by_unit if kind == "min" else -by_unit).argsort(axis=1)
    values = np.take_along_axis(by_unit, order, axis=1)
    values[values == NEUTRAL[kind]] = np.nan

    def first_drawn(times: Array) -> Array:
        # Most resamples hold one of the few most extreme units, so the search goes on only for those that do not.
        extremes = values[:, :1].repeat(times.shape[1], axis=1)
        slices, draws = (times[order[:, 0]] == 0).nonzero()
        rank = 0
        while len(slices):
            rank += 1
            extremes[slices, draws] = values[slices, rank]
            missed = times[order[slices, rank], draws] == 0
            slices = slices[missed]
            draws = draws[missed]
        return extremes

    return first_drawn
