"""The points of one model's curve in every slice."""

from functools import partial

import polars as pl

from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.whole_groups import whole_slices
from plframe_eval.evaluation.thinning import thin, thin_part
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import calibration_fields, calibration_points, uniform_bin
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.uncertainty.bands.heights import COUNTS

_TP, _FP = pl.col("tp"), pl.col("fp")


class ThresholdPoints:
    """A point for each distinct score."""

    def __init__(self, survey: Survey, rows: Rows, kind: str, max_points: int | None) -> None:
        self._ranking, self._kind, self._max_points = Ranking(survey, rows), kind, max_points
        survey.offer(self._ranking)
        self._fields = {"threshold": pl.col("threshold"), **CURVES[kind].fields(COUNTS)}
        count = pl.Int64 if rows.weight is None else pl.Float64
        counts = {"threshold": pl.Float64} | dict.fromkeys(["tp", "fp", "positives", "negatives"], count)
        self.fields = pl.LazyFrame(schema=counts).select(**self._fields).collect_schema()

    def table(self, found: Findings) -> pl.DataFrame:
        """`slice` and the fields, beside the counts that they come from."""
        budget, parts, size = found.workers.budget, [], 0
        for part in self._ranking.read(found, partial(_points, self._kind, self._max_points)):
            parts.append(part)
            size += size_of(part)
            budget.require(3 * size, "for the points of the curves so far", ", or fewer points with max_points=")
        found.workers.budget = budget.less(size)
        points = pl.concat(parts)
        if self._max_points is not None:
            points = thin(points, self._kind, self._max_points)
        if self._ranking.rows.weight is not None:
            # Sums of weights in two orders differ in their last digits, and a curve must end at exactly 1.
            points = points.with_columns(pl.col("tp", "fp").cum_max().over(SLICE))
            points = points.with_columns(positives=_TP.last().over(SLICE), negatives=_FP.last().over(SLICE))
        return points.with_columns(**self._fields)


class BinnedPoints:
    """A point for each bin of equal width."""

    def __init__(self, survey: Survey, rows: Rows, n_bins: int) -> None:
        self._count = rows.total
        sums = {"count": rows.total, "positives": rows.count(rows.truth), "probabilities": rows.sum(rows.prediction)}
        self._table = survey.want_table({"bin": uniform_bin(rows.prediction, n_bins, rows.given_as)}, *sums.values())
        self._fields = calibration_fields(pl.col("bin"), n_bins, **sums)
        count = pl.Int64() if rows.weight is None else pl.Float64()
        self.fields = {name: count if name == "count" else pl.Float64() for name in self._fields}

    def table(self, found: Findings) -> pl.DataFrame:
        return found.tables[self._table].filter(self._count > 0).sort(SLICE, "bin").select(SLICE, **self._fields)


class QuantilePoints:
    """A point for each bin of equal weight. Finding the edges needs a whole slice in memory."""

    def __init__(self, survey: Survey, plain_rows: Rows, n_bins: int) -> None:
        self._step = partial(_bins, calibration_points(plain_rows, n_bins, "quantile"))
        self.fields = self._step(survey.schema.to_frame().with_row_index(SLICE)).drop(SLICE).schema

    def table(self, found: Findings) -> pl.DataFrame:
        return pl.concat(whole_slices(found, self._step, 'strategy="quantile"', bytes_per_row=192))


def _bins(points: pl.Expr, rows: pl.DataFrame) -> pl.DataFrame:
    lists = rows.lazy().group_by(SLICE).agg(points=points).sort(SLICE)
    return lists.explode("points", empty_as_null=False).unnest("points").collect()


def _points(kind: str, max_points: int | None, steps: pl.LazyFrame) -> pl.DataFrame:
    is_first = (pl.col("tp_above") == 0) & (pl.col("fp_above") == 0)
    points = steps.select(SLICE, "tp", "fp", "positives", "negatives", threshold="score", is_first=is_first).collect()
    firsts = points.filter(points.drop_in_place("is_first"))
    if CURVES[kind].sentinel and not firsts.is_empty():
        sentinels = firsts.with_columns(_TP * 0, _FP * 0, threshold=pl.lit(float("inf")))
        points = pl.concat([sentinels, points]).sort(SLICE, maintain_order=True)
    return points if max_points is None else thin_part(points, kind, max_points)
