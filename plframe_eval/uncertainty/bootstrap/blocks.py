"""Slices in blocks that can be resampled together, and what a statistic must offer for that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.uncertainty.spreads.spread import LEAST_UNITS

UNIT, LABEL = "unit", "label"


@dataclass(frozen=True, eq=False)
class Block:
    """Slices with the same number of units, rows or clusters, and therefore the same draws."""

    rows: pl.DataFrame
    """Slice after slice, each in its original order. `slice` counts from 0 in the block, and `unit` in the slice."""
    slices: pl.Series
    """The slices' numbers in the whole frame."""
    units: int

    def __len__(self) -> int:
        return len(self.slices)

    @cached_property
    def slice_of(self) -> Array:
        return self.rows[SLICE].cast(pl.Int64).to_numpy()

    @cached_property
    def unit_of(self) -> Array:
        return self.rows[UNIT].cast(pl.Int64).to_numpy()

    def read(self, rows: Rows) -> pl.DataFrame:
        """`slice, unit, truth, prediction, weight` of each row."""
        weight = pl.lit(1.0) if rows.weight is None else rows.weight
        return self.rows.select(SLICE, UNIT, truth=rows.truth, prediction=rows.prediction, weight=weight)

    def cell_totals(self, rows: pl.DataFrame, cell: Array, n_cells: int) -> Callable[[Array], Array]:
        """From counts by draw and unit to weights by cell and draw, given each row's `unit`, `weight` and cell."""
        from scipy.sparse import csc_array

        matrix = csc_array((rows["weight"].to_numpy(), (cell, rows[UNIT].to_numpy())), shape=(n_cells, self.units))
        return lambda counts: matrix @ counts.T.astype(np.float64, order="C")

    def keys(self, labels: Sequence[str | None] = (None,)) -> pl.DataFrame:
        """`slice, label`: each label of each slice."""
        named = pl.DataFrame({LABEL: labels}, {LABEL: pl.String})
        return self.slices.to_frame().join(named, how="cross", maintain_order="left_right")


@dataclass(frozen=True, eq=False)
class Replicator:
    """A statistic that is ready for the draws of one block."""

    keys: pl.DataFrame
    """`slice, label` of each value."""
    values: Callable[[Array], Array]
    """From counts by draw and unit to values by key and draw; NaN where undefined."""
    width: int
    """The length of its arrays for one draw."""


@dataclass(frozen=True, eq=False)
class Statistic:
    """A number, or several, that can be computed on the resamples of any block."""

    on: Callable[[Block], Replicator]
    bytes_per_row: int
    """About what its replicator holds."""
    labelled: bool = False
    """Whether a slice has several values, such as one per class."""

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The difference of the two on the same draws."""
        return Statistic(partial(_difference, self, other), self.bytes_per_row + other.bytes_per_row, self.labelled)


def _difference(one: Statistic, other: Statistic, block: Block) -> Replicator:
    first, second = one.on(block), other.on(block)
    pairs = first.keys.with_row_index("first").join(
        second.keys.with_row_index("second"), on=[SLICE, LABEL], nulls_equal=True, maintain_order="left"
    )
    left, right = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    return Replicator(
        pairs.select(SLICE, LABEL),
        lambda counts: first.values(counts)[left] - second.values(counts)[right],
        max(first.width, second.width),
    )


def blocks_of(
    rows: pl.DataFrame, cluster: Sequence[str], most_rows: int, most_slices: int, least_units: int = LEAST_UNITS
) -> Iterator[Block]:
    """The slices that have enough units. Clusters are numbered as they first appear, so their type cannot matter."""
    place = pl.int_range(pl.len(), dtype=pl.UInt32)
    if cluster:
        firsts = rows.with_columns(place.alias(UNIT)).with_columns(pl.col(UNIT).min().over(SLICE, *cluster))
        rows = firsts.with_columns(pl.col(UNIT).rank("dense").over(SLICE) - 1)
    else:
        rows = rows.with_columns(place.over(SLICE).alias(UNIT))
    sizes = rows.group_by(SLICE).agg(units=pl.col(UNIT).max() + 1, height=pl.len())
    sizes = sizes.filter(pl.col("units") >= least_units).sort("units", "height", SLICE)
    ordered = sizes.select(SLICE).with_row_index("place").join(rows, on=SLICE, maintain_order="right")
    ordered = ordered.sort("place", maintain_order=True).drop(SLICE).rename({"place": SLICE})
    units, heights = sizes["units"].to_numpy(), sizes["height"].to_numpy()
    first = offset = 0
    while first < sizes.height:
        # Arrays are padded to a block's longest slice, which is its last.
        alike = heights[first : min(units.searchsorted(units[first], "right"), first + most_slices)]
        count = max(int(np.count_nonzero(alike * np.arange(1, len(alike) + 1) <= most_rows)), 1)
        height = int(alike[:count].sum())
        block_rows = ordered.slice(offset, height).with_columns(pl.col(SLICE) - first)
        yield Block(block_rows, sizes[SLICE].slice(first, count), int(units[first]))
        first, offset = first + count, offset + height
