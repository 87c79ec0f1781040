"""The points of a report's curves, from one sort of each model's scores."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import PANEL, Scored
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.metrics import metric
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.plot.curve_charts.curve_panels import MOST_POINTS
from plframe_eval.plot.parts.lines import spread
from plframe_eval.uncertainty.bands.heights import AXES, COUNTS
from plframe_eval.uncertainty.bands.wilson_bands import TYPICAL, wilson_band

MOST_BANDS = 3
"""Bands hide the lines of more models than this."""
# Bins of equal size need the rows in memory. So many fit in any memory limit.
_MOST_SORTED_ROWS = 200_000
_AREAS = ["roc_auc", "average_precision"]
_TP, _FP = pl.col("tp"), pl.col("fp")


@dataclass(frozen=True, eq=False)
class CurveTables:
    """The curves of one binary problem."""

    counts: pl.DataFrame
    """`panel, model, threshold, tp, fp, fn, tn`, thinned."""
    points: dict[str, pl.DataFrame]
    """Each kind's table, as from `curves`."""
    areas: pl.DataFrame
    """`model, metric, value, n, prevalence` and any `lower, upper`, for the ROC AUC and the average precision."""
    bins: dict[str, Any]
    """The `n_bins` and `strategy` of any calibration curve."""
    has_bands: bool


def curve_tables(
    problem: Scored, known: pl.DataFrame, n_rows: int, *, is_probability: bool, most: int = MOST_POINTS
) -> CurveTables:
    """The curves, with `most` points each. `known` has the usual metrics that need not be computed again."""
    counts = problem.curves(kind="counts", max_points=4 * most)
    sized = counts.with_columns(positives=_TP + pl.col("fn"), negatives=_FP + pl.col("tn"))
    shares = sized.group_by("model").agg(
        prevalence=(pl.col("positives") / (pl.col("positives") + pl.col("negatives"))).first()
    )
    areas = known.filter(pl.col("metric").is_in(_AREAS))
    if lacking := [metric(name) for name in _AREAS if name not in areas["metric"]]:
        areas = pl.concat([areas, problem.evaluate(lacking)], how="diagonal")
    areas = areas.filter(pl.col("model").is_in(problem.models)).join(shares, on="model", how="left")

    intervals = problem.timed_intervals if len(problem.models) <= MOST_BANDS else {}
    is_plain = problem.reading.get("sample_weight") is None and intervals.get("cluster") is None and not problem.timed
    points = {}
    for kind, (x, y) in AXES.items():
        ci = intervals.get("ci") if kind != "gain" else None
        if ci is None or is_plain:
            table = _points(sized, kind, ci)
        else:
            # Weights, clusters and time widen a band in ways that the counts do not tell.
            table = _model_by_model(problem, kind=kind, max_points=most, **intervals)
        points[kind] = spread(table.drop_nulls([x, y]), ["model"], x, most)
    bins = _bins(n_rows * len(problem.models), max(shares["prevalence"], default=1))
    if is_probability:
        points["calibration"] = _model_by_model(problem, kind="calibration", **bins, **intervals)
    return CurveTables(counts, points, areas, bins, bool(intervals))


def _model_by_model(problem: Scored, **options: Any) -> pl.DataFrame:
    """The table of `curves`. Bands that allow for time take much memory, so each model's are made on their own."""
    if "time" not in options or len(problem.models) < 2:
        return problem.curves(**options)
    return pl.concat(problem.among([model]).curves(**options) for model in problem.models)


def _bins(n_scores: int, prevalence: float) -> dict[str, Any]:
    """Bins that spread out the scores of a rare class, which ten equal ranges would leave in the first."""
    if n_scores <= _MOST_SORTED_ROWS:
        return {"n_bins": 10, "strategy": "quantile" if prevalence < 0.2 else "uniform"}
    return {"n_bins": 10 if prevalence >= 0.2 else 20 if prevalence >= 0.02 else 100, "strategy": "uniform"}


def _points(counts: pl.DataFrame, kind: str, ci: float | None) -> pl.DataFrame:
    """A curve of the kind from its counts, with Wilson's band at the level `ci`."""
    counts = counts.with_columns(pl.col("model").rle_id().alias(SLICE))
    if CURVES[kind].sentinel:
        starts = counts.unique(SLICE, keep="first").with_columns(_TP * 0, _FP * 0, threshold=pl.lit(float("inf")))
        counts = pl.concat([starts, counts]).sort(SLICE, maintain_order=True)
    fields, (x, y) = CURVES[kind].fields(COUNTS), AXES[kind]
    points = counts.with_columns(**fields)
    if ci is None or points.is_empty():
        return points.select(PANEL, "model", "threshold", *fields)
    plain = dict.fromkeys(["effect", *TYPICAL], 1.0)
    bounds = wilson_band(points.with_columns(x=x, **plain), kind, NormalDist().inv_cdf((1 + ci) / 2))
    lower, upper = (pl.lit(pl.Series(bound, nan_to_null=True)) for bound in bounds)
    # Calling no row positive has the same outcome in any sample.
    upper = pl.when(_TP + _FP > 0).then(upper).otherwise(0)
    enough = pl.when(pl.min_horizontal("positives", "negatives") > 1)
    banded = {"lower": enough.then(lower.clip(0, pl.col(y))), "upper": enough.then(upper.clip(pl.col(y), 1))}
    return points.select(PANEL, "model", "threshold", *fields, **banded)
