"""Bands from the bootstrap: the percentile interval of a curve's y at the x of each of its points.

The bootstrap hands over one slice (the rows of one value of `by=`) at a time, as a `SliceGroup`. Its `Replicator` is
a function from `counts`, how often each resample draws each unit, to values by point and resample. Each value is
labelled with the number of its `point`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranked_rows import as_score
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, detached, dtypes_of
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import as_edge
from plframe_eval.uncertainty.bands.heights import heights_at
from plframe_eval.uncertainty.bootstrap.bounds import percentile_interval
from plframe_eval.uncertainty.bootstrap.resampling import Job, bootstrap
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL, Replicator, SliceGroup, Statistic
from plframe_eval.uncertainty.confidence import Confidence

NOTHING_CALLED = pl.col("tp") + pl.col("fp") == 0
"""True for the point at which no row is called positive."""

# A longer curve is resampled at this many points, at equal distances along it, with straight lines between.
_MOST_POINTS = 500
_BYTES_PER_ROW = 32


def resampled_bands(
    request: Request, confidence: Confidence, findings: Findings, curves: Sequence[tuple[Rows, pl.DataFrame]], kind: str
) -> Iterator[pl.DataFrame]:
    """Each curve's points, which have their `distance` along it, with `lower, upper, n_undefined`."""
    jobs = []
    tables = []
    for rows, points in curves:
        if kind == "calibration":
            points = points.with_columns(chosen=True, distance=pl.col("point"))
            read = points[SLICE, "point", "bin_end"]
        else:
            stretch = (pl.col("distance") / pl.col("distance").max() * _MOST_POINTS).floor()
            is_first_or_spaced = stretch.ne_missing(stretch.shift(-1)) | (NOTHING_CALLED.not_().cum_sum() == 1)
            points = points.with_columns(
                chosen=((is_first_or_spaced | (pl.len() <= _MOST_POINTS)) & ~NOTHING_CALLED).over(SLICE)
            )
            read = points.filter("chosen")[SLICE, "point", "threshold", "x"]
        heights = Statistic(partial(_replicator, detached(rows), read, kind), _BYTES_PER_ROW, labelled=True)
        jobs.append(Job(percentile_interval, heights, rows.counted))
        tables.append(points)
    return map(_with_bounds, tables, bootstrap(request, confidence, findings, jobs).values())


def _replicator(rows: Rows, points: pl.DataFrame, kind: str, group: SliceGroup) -> Replicator:
    """For the group's one slice, what gives the resamples' y at its `points`. Bin edges stay where they are."""
    start, stop = (points[SLICE].search_sorted(group.slices.item(), side) for side in ("left", "right"))
    points = points[start:stop]
    if kind == "calibration":
        ends = points.select(as_edge(pl.col("bin_end"), rows.given_as)).to_series()
    else:
        # The thresholds fall, and the search for a row's bin needs rising ones.
        dtype = dtypes_of(rows.prediction, group.rows.schema)[0]
        rows = replace(rows, prediction=-as_score(rows.prediction, dtype))
        ends = -points["threshold"]
    read = group.read(rows)
    bins = read["truth"].to_numpy() * len(ends) + ends.to_numpy().searchsorted(read["prediction"].to_numpy())
    totals_of = group.bin_totals(read, bins, 2 * len(ends))

    def values(counts: Array) -> Array:
        by_class = totals_of(counts).reshape(2, len(ends), -1)
        if kind != "calibration":
            return _resampled_heights(kind, by_class, points["x"].to_numpy())
        shares: Array = by_class[1] / by_class.sum(axis=0)
        return shares

    return Replicator(group.keys(points["point"].cast(pl.String).to_list()), values, 2 * len(ends))


def _resampled_heights(kind: str, by_class: Array, x: Array) -> Array:
    """By point and resample, the y at each `x`, from weights by class (negatives first), threshold and resample."""
    # Both are by resample and point, after a first point at which nothing is called.
    fp, tp = np.pad(by_class.cumsum(axis=1), [(0, 0), (1, 0), (0, 0)]).transpose(0, 2, 1)
    columns = {"tp": tp, "fp": fp, "positives": tp[:, -1:], "negatives": fp[:, -1:]}
    counts = {name: np.broadcast_to(column, tp.shape).ravel() for name, column in columns.items()}
    resamples = np.arange(len(tp))
    heights = heights_at(kind, resamples.repeat(len(x) + 1), counts, resamples.repeat(len(x)), np.tile(x, len(tp)))
    return np.where((tp[:, -1] > 0) & (fp[:, -1] > 0), heights.reshape(len(tp), -1).T, np.nan)


def _with_bounds(points: pl.DataFrame, bounds: pl.DataFrame) -> pl.DataFrame:
    """The points with the `bounds` of the chosen ones, and straight lines between those."""
    bounds = bounds.with_columns(point=pl.col(LABEL).cast(pl.UInt32)).drop(SLICE, LABEL)
    # A chosen point without bounds gets NaN, which passes to its neighbours, where a null would be bridged.
    known = pl.when("chosen").then(pl.col("lower", "upper").fill_null(np.nan))
    return points.join(bounds, on="point", how="left", maintain_order="left").with_columns(
        known.interpolate_by("distance").over(SLICE).fill_nan(None), pl.col("n_undefined").backward_fill().over(SLICE)
    )
