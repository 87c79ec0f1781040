"""The errors of predicted numbers, counted in a grid or summed by the size of the prediction."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import Exprs, Scored
from plframe_eval.engine.request import Request
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.readers import Numbers

_DEVIATIONS = 4
_COUNT_EDGES = [0.0, *(step * 10.0**power for power in range(-2, 12) for step in (1, 2, 5))]


@dataclass(frozen=True)
class Extent:
    """The range of an axis."""

    start: float
    end: float
    is_cut: bool = False
    """Whether some values lie outside."""

    def bin(self, values: pl.Expr, n_bins: int) -> pl.Expr:
        place = (values - self.start) / (self.end - self.start) * n_bins
        return place.floor().clip(0, n_bins - 1).cast(pl.Int32, strict=False)


@dataclass(frozen=True, eq=False)
class ResidualGrid:
    """Cells of equal size, `n_bins` along each axis: the predictions `across`, and actual less predicted `up`."""

    cells: pl.DataFrame
    """`panel, model, column, row, count`, and the sums `predicted` and `error`."""
    across: Extent
    up: Extent
    n_bins: int


def residual_grid(scored: Scored, n_bins: int) -> ResidualGrid:
    """The grid of all models and slices. Outliers are counted in its outermost cells."""
    across, up = _spans(scored)

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        predicted, error = _coordinates(rows)
        keys = {"column": across.bin(predicted, n_bins), "row": up.bin(error, n_bins)}
        return keys, {"count": rows.total, "predicted": rows.sum(predicted), "error": rows.sum(error)}

    cells = scored.totals(_reader, wanted).filter(pl.col("count") > 0).sort("column", "row")
    return ResidualGrid(cells, across, up, n_bins)


def count_bins(scored: Scored) -> pl.DataFrame:
    """Predicted counts in ranges that grow: `model, start, end, n, predicted, actual, zero_share, dispersion`.

    The first range, without a start, holds predictions below 0. `dispersion` is the mean squared error over the mean
    prediction, which is 1 for Poisson counts that are predicted well.
    """
    edges = pl.Series(_COUNT_EDGES)

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        predicted, error = _coordinates(rows)
        sums = {"n": rows.n, "predicted": rows.mean(predicted), "actual": rows.mean(rows.truth)}
        sums["zero_share"] = ratio(rows.count(rows.truth == 0), rows.total)
        sums["dispersion"] = ratio(rows.sum(error**2), rows.sum(predicted).clip(0))
        return {"place": pl.lit(edges).search_sorted(predicted, "right")}, sums

    bins = scored.totals(_reader, wanted).drop_nulls("predicted").sort("model", "place")
    starts, ends = pl.Series([None, *edges], dtype=pl.Float64), pl.Series([*edges, None], dtype=pl.Float64)
    ranges = starts.gather(bins["place"]).alias("start"), ends.gather(bins["place"]).alias("end")
    return bins.select("model", *ranges, pl.col("n").cast(pl.Int64), "predicted", "actual", "zero_share", "dispersion")


def _reader(request: Request, scores: Any) -> Numbers:
    return Numbers(request.truth, scores, request.weight, request.missing)


def _coordinates(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    return rows.prediction, rows.truth - rows.prediction


def _spans(scored: Scored) -> tuple[Extent, Extent]:
    """The ranges of the predictions and of the errors, less outliers."""
    spans = [Extent(-math.inf, math.inf)] * 2

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        sums: Exprs = {}
        for axis, (values, span) in enumerate(zip(_coordinates(rows), spans, strict=True)):
            inside = values.is_between(span.start, span.end)
            kept, count = pl.when(inside).then(values), rows.count(inside)
            mean, reach = ratio(rows.sum(kept), count), _DEVIATIONS * ratio(rows.spread(kept), count).sqrt()
            sums |= {
                f"least {axis}": rows.min(values),
                f"start {axis}": pl.max_horizontal(mean - reach, rows.min(kept)),
            }
            sums |= {f"most {axis}": rows.max(values), f"end {axis}": pl.min_horizontal(mean + reach, rows.max(kept))}
        return {}, sums

    # One huge value inflates the deviation, so the cut is repeated.
    for _ in range(4):
        found, before = scored.totals(_reader, wanted), spans
        spans = []
        for axis in range(2):
            least, start = (min(found[f"{name} {axis}"].drop_nulls(), default=0.0) for name in ("least", "start"))
            most, end = (max(found[f"{name} {axis}"].drop_nulls(), default=0.0) for name in ("most", "end"))
            spans.append(Extent(start, end, least < start or most > end))
        is_settled = (new.end - new.start > (old.end - old.start) / 2 for new, old in zip(spans, before, strict=True))
        if all(settled or not span.is_cut for settled, span in zip(is_settled, spans, strict=True)):
            break
    across, up = spans
    if across.start == across.end:
        margin = abs(across.start) / 10 or 1
        across = Extent(across.start - margin, across.end + margin, across.is_cut)
    reach = max(abs(up.start), abs(up.end)) or 1
    return across, Extent(-reach, reach, up.is_cut)
