"""Groups of slices that can be resampled together, and what a statistic must offer for that.

A *unit* is what a resample draws: a row, a ranked list or a cluster. Rows are never copied for a resample. It is an
array of *counts*, by draw and unit, that says how often each unit was drawn. The counts depend only on the seed and the
number of units, so slices with equally many units share them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.uncertainty.variance.units import UNIT
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS, indices

LABEL = "label"
"""Tells apart a slice's several values, such as one per class. It is null where there is one."""
KEYS = {SLICE: pl.get_index_type(), LABEL: pl.String()}
"""The columns that say which value of a statistic a row is about."""


@dataclass(frozen=True, eq=False)
class SliceGroup:
    """Slices with the same number of units, and therefore the same draws."""

    rows: pl.DataFrame
    """Slice after slice, each in its original order. `slice` counts from 0 in the group, and `unit` in the slice."""
    slices: pl.Series
    """The slices' numbers in the whole frame."""
    units: int

    def __len__(self) -> int:
        return len(self.slices)

    @cached_property
    def slice_of(self) -> Array:
        """Each row's slice in the group."""
        return indices(self.rows[SLICE])

    @cached_property
    def unit_of(self) -> Array:
        """Each row's unit in its slice."""
        return indices(self.rows[UNIT])

    def read(self, rows: Rows) -> pl.DataFrame:
        """`slice, unit, truth, prediction, weight` of each row, for a metric that reads these checked columns."""
        weight = 1.0 if rows.weight is None else rows.weight
        return self.rows.select(SLICE, UNIT, truth=rows.truth, prediction=rows.prediction, weight=weight)

    def bin_totals(self, rows: pl.DataFrame, bins: Array, n_bins: int) -> Callable[[Array], Array]:
        """The function from counts to weights by bin and draw, given each row's `unit`, `weight` and bin."""
        from scipy.sparse import csc_array

        matrix = csc_array((rows["weight"].to_numpy(), (bins, rows[UNIT].to_numpy())), shape=(n_bins, self.units))
        return lambda counts: matrix @ counts.T.astype(np.float64, order="C")

    def keys(self, labels: Sequence[str | None] = (None,)) -> pl.DataFrame:
        """`slice, label`: each label of each slice."""
        named = pl.DataFrame({LABEL: labels}, {LABEL: pl.String})
        return self.slices.to_frame().join(named, how="cross", maintain_order="left_right")


@dataclass(frozen=True, eq=False)
class Replicator:
    """A statistic that is ready for the draws of one slice group."""

    keys: pl.DataFrame
    """`slice, label` of each value."""
    values: Callable[[Array], Array]
    """From counts by draw and unit to values by key and draw; NaN where undefined."""
    width: int
    """The length of its arrays for one draw, which decides how many draws are taken at once."""


@dataclass(frozen=True, eq=False)
class Statistic:
    """A number, or several, that can be computed on the resamples of any slice group."""

    on: Callable[[SliceGroup], Replicator]
    bytes_per_row: int
    """About what its replicator holds."""
    labelled: bool = False
    """Whether a slice has several values, such as one per class. Each slice is then a group of its own."""

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The difference of the two on the same draws, for the keys that both have."""

        def on(group: SliceGroup) -> Replicator:
            first = self.on(group)
            second = other.on(group)
            pairs = first.keys.with_row_index("first").join(
                second.keys.with_row_index("second"), on=[SLICE, LABEL], nulls_equal=True, maintain_order="left"
            )
            left, right = pairs.select("first", "second").to_numpy().T
            return Replicator(
                pairs.select(SLICE, LABEL),
                lambda counts: first.values(counts)[left] - second.values(counts)[right],
                max(first.width, second.width),
            )

        return Statistic(on, self.bytes_per_row + other.bytes_per_row, self.labelled)


def slice_groups(
    rows: pl.DataFrame, cluster: Sequence[str], most_rows: int, most_slices: int, least_units: int = LEAST_UNITS
) -> Iterator[SliceGroup]:
    """The slices that have enough units, in groups. The units are the values of the `cluster` columns, or the rows."""
    position = pl.int_range(pl.len(), dtype=pl.UInt32)
    if cluster:
        # Clusters are numbered as they first appear, so their type cannot matter.
        firsts = rows.with_columns(position.alias(UNIT)).with_columns(pl.min(UNIT).over(SLICE, *cluster))
        rows = firsts.with_columns(pl.col(UNIT).rank("dense").over(SLICE) - 1)
    else:
        rows = rows.with_columns(position.over(SLICE).alias(UNIT))
    sizes = rows.group_by(SLICE).agg(units=pl.max(UNIT) + 1, height=pl.len())
    sizes = sizes.filter(pl.col("units") >= least_units).sort("units", "height", SLICE)
    ordered = sizes.select(SLICE).with_row_index("place").join(rows, on=SLICE, maintain_order="right")
    ordered = ordered.sort("place", maintain_order=True).drop(SLICE).rename({"place": SLICE})
    units = sizes["units"].to_numpy()
    heights = sizes["height"].to_numpy()
    first = first_row = 0
    while first < sizes.height:
        alike = heights[first : min(units.searchsorted(units[first], "right"), first + most_slices)]
        # Arrays are padded to a group's longest slice, which is its last.
        padded_rows = alike * np.arange(1, len(alike) + 1)
        n_slices = max(int(np.count_nonzero(padded_rows <= most_rows)), 1)
        height = int(alike[:n_slices].sum())
        group_rows = ordered.slice(first_row, height).with_columns(pl.col(SLICE) - first)
        yield SliceGroup(group_rows, sizes[SLICE].slice(first, n_slices), int(units[first]))
        first += n_slices
        first_row += height
