"""The errors of predicted numbers, counted in a grid of the prediction against the residual.

The reader `Numbers` applies the rules for numbers, weights and missing values. It gives `Rows`, whose weighted
aggregates `Lineup.totals` computes for each model and slice.
"""

import math
from dataclasses import dataclass

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.readers import Numbers
from plframe_eval.plot.parts.panels import MOST_VALUES
from plframe_eval.plot.tables.lineup import Exprs, Lineup

# A value is an outlier beyond this many standard deviations from the mean.
_OUTLIER_DISTANCE = 4
_MOST_PASSES = 4
_MOST_BINS = 35
_VALUES_PER_TILE = 4


@dataclass(frozen=True)
class Extent:
    """The range of an axis."""

    start: float
    end: float
    is_cut: bool = False
    """Whether some values lie outside."""

    @property
    def width(self) -> float:
        return self.end - self.start

    def bin(self, values: pl.Expr, n_bins: int) -> pl.Expr:
        """The number of each value's bin, among equal bins of the range. Values outside are in the outermost."""
        place = (values - self.start) / self.width * n_bins
        return place.floor().clip(0, n_bins - 1).cast(pl.Int32, strict=False)


@dataclass(frozen=True, eq=False)
class ResidualGrid:
    """Tiles of equal size, `n_bins` along each axis: the predictions along `x`, and actual less predicted along `y`."""

    tiles: pl.DataFrame
    """`panel, model, column, row, count`, and the sums `predicted` and `error`."""
    x: Extent
    y: Extent
    n_bins: int


def residual_grid(lineup: Lineup) -> ResidualGrid:
    """The grid of all models and slices, as fine as a chart has room for. Outliers count in its outermost tiles."""
    # An odd number gives zero a row of its own.
    n_bins = min(math.isqrt(MOST_VALUES // _VALUES_PER_TILE // lineup.n_lines), _MOST_BINS) | 1
    x, y = _extents_without_outliers(lineup)
    if not x.width:
        margin = abs(x.start) / 10 or 1
        x = Extent(x.start - margin, x.end + margin, x.is_cut)
    reach = max(abs(y.start), abs(y.end)) or 1
    y = Extent(-reach, reach, y.is_cut)

    def wanted(rows: Rows) -> tuple[Exprs, Exprs]:
        error = rows.truth - rows.prediction
        keys = {"column": x.bin(rows.prediction, n_bins), "row": y.bin(error, n_bins)}
        return keys, {"count": rows.total, "predicted": rows.sum(rows.prediction), "error": rows.sum(error)}

    tiles = lineup.totals(Numbers, wanted).filter(pl.col("count") > 0).sort("column", "row")
    return ResidualGrid(tiles, x, y, n_bins)


def _extents_without_outliers(lineup: Lineup) -> tuple[Extent, Extent]:
    """The ranges of the predictions and of the residuals, less outliers."""
    extents = dict.fromkeys("xy", Extent(-math.inf, math.inf))

    def wanted(rows: Rows) -> tuple[Exprs, Exprs]:
        """For each axis, the least and greatest value, and the range that the values inside its extent call for."""
        ends = {}
        for axis, values in {"x": rows.prediction, "y": rows.truth - rows.prediction}.items():
            is_inside = values.is_between(extents[axis].start, extents[axis].end)
            kept = pl.when(is_inside).then(values)
            count = rows.count(is_inside)
            mean = ratio(rows.sum(kept), count)
            reach = _OUTLIER_DISTANCE * ratio(rows.squares(kept), count).sqrt()
            ends[f"least {axis}"] = rows.min(values)
            ends[f"most {axis}"] = rows.max(values)
            ends[f"start {axis}"] = pl.max_horizontal(mean - reach, rows.min(kept))
            ends[f"end {axis}"] = pl.min_horizontal(mean + reach, rows.max(kept))
        return {}, ends

    # One huge value inflates the standard deviation, so the cut is repeated for as long as it halves a range.
    for _ in range(_MOST_PASSES):
        totals = lineup.totals(Numbers, wanted)
        is_settled = True
        for axis, before in extents.items():
            least, start = (min(totals[f"{name} {axis}"].drop_nulls(), default=0.0) for name in ("least", "start"))
            most, end = (max(totals[f"{name} {axis}"].drop_nulls(), default=0.0) for name in ("most", "end"))
            extents[axis] = after = Extent(start, end, least < start or most > end)
            is_settled &= not after.is_cut or after.width > before.width / 2
        if is_settled:
            break
    return extents["x"], extents["y"]
