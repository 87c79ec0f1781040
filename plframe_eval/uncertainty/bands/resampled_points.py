"""A curve's points as statistics of resampled rows. Each value is labelled with the number of its `point`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import as_edge
from plframe_eval.metrics.order.sorted_classes import order_key, score_of_key
from plframe_eval.uncertainty.bands.heights import Paths
from plframe_eval.uncertainty.bootstrap.blocks import Block, Replicator


def resampled_heights(rows: Rows, points: pl.DataFrame, kind: str, block: Block) -> Replicator:
    """The curve's y at the x of each of the `points`: `slice, point, threshold, x`, without a sentinel."""
    points = _of_slice(points, block)
    x = points["x"].to_numpy()
    dtype = block.rows.lazy().select(rows.prediction).collect_schema().dtypes()[0]
    threshold = score_of_key(order_key(rows.prediction, dtype), dtype)
    totals_of = _class_totals(block, replace(rows, prediction=-threshold), -points["threshold"])

    def values(counts: Array) -> Array:
        fp, tp = np.pad(totals_of(counts).cumsum(axis=1), [(0, 0), (1, 0), (0, 0)]).transpose(0, 2, 1)
        length, draws = len(x) + 1, np.arange(len(counts))
        totals = {"positives": tp[:, -1].repeat(length), "negatives": fp[:, -1].repeat(length)}
        paths = Paths(kind, draws.repeat(length), {"tp": tp.ravel(), "fp": fp.ravel(), **totals})
        heights = paths.heights(draws.repeat(len(x)), np.tile(x, len(counts))).reshape(len(counts), -1)
        return np.where((tp[:, -1] > 0) & (fp[:, -1] > 0), heights.T, np.nan)

    return Replicator(block.keys(points["point"].cast(pl.String).to_list()), values, 2 * len(x))


def resampled_shares(rows: Rows, bins: pl.DataFrame, block: Block) -> Replicator:
    """The share of positives in each of the `bins`: `slice, point, bin_end`. The edges stay where they are."""
    bins = _of_slice(bins, block)
    totals_of = _class_totals(block, rows, bins.select(as_edge(pl.col("bin_end"), rows.given_as)).to_series())

    def values(counts: Array) -> Array:
        negatives, positives = totals_of(counts)
        shares: Array = positives / (positives + negatives)
        return shares

    return Replicator(block.keys(bins["point"].cast(pl.String).to_list()), values, bins.height)


def _of_slice(points: pl.DataFrame, block: Block) -> pl.DataFrame:
    start, stop = points[SLICE].search_sorted(pl.Series([block.slices.item(), block.slices.item() + 1]))
    return points[start:stop]


def _class_totals(block: Block, rows: Rows, ends: pl.Series) -> Callable[[Array], Array]:
    """From counts to weights by class (negatives first), stretch of predictions up to each of the `ends`, and draw."""
    read = block.read(rows)
    cell = read["truth"].to_numpy() * len(ends) + ends.to_numpy().searchsorted(read["prediction"].to_numpy())
    totals_of = block.cell_totals(read, cell, 2 * len(ends))
    return lambda counts: totals_of(counts).reshape(2, len(ends), -1)
