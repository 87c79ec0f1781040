"""How far each cluster of rows moves a metric's value."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Models, Request, Resources
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import Metric
from plframe_eval.uncertainty.bootstrap.resampling import beside, with_metric
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.estimates import Delta
from plframe_eval.uncertainty.delta.unit_sums import UNIT


def influences(
    frame: pl.LazyFrame,
    y_true: Column,
    y_score: Models,
    *,
    metrics: Sequence[Metric],
    cluster: Columns,
    ci: float,
    by: Columns | None = None,
    query: Columns | None = None,
    sample_weight: Column | None = None,
    missing: Missing = "raise",
    **options: Any,
) -> pl.LazyFrame:
    """`*by, metric, unit, deviation, error, below, above` for one model, given `evaluate`'s arguments.

    The squared deviations sum to about the square of the value's `error`. Its interval reaches `below` and `above` it
    by these amounts. Calls number the units alike. A metric that only resampling can judge has no rows.
    """
    units = {"query": query, "cluster": cluster}
    request = Request.of("evaluate", frame, y_true, y_score, sample_weight, missing, Resources(), by, metrics, **units)
    (model,), plan = request.models, Measures(request, options)
    delta = Delta(request, plan, Confidence.of(request.caller, ci, "auto", cluster, 1000, 0))
    measures = [plan.add(model, metric) for metric in request.metrics]
    positions = {one: delta.want(one) for one in measures}
    margins = {"below": pl.col("value") - pl.col("lower"), "above": pl.col("upper") - pl.col("value")}

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        found = plan.complete(found)
        estimates = delta.run(found)
        for measure, position in positions.items():
            if position is not None and (estimate := estimates[position]) and estimate.deviations is not None:
                table = beside(measure.table(found), measure.metric.name, estimate.table)
                of_units = with_metric(estimate.deviations, measure.metric.name)
                yield of_units.join(table.select(SLICE, "metric", "error", **margins), on=[SLICE, "metric"])

    numbers = dict.fromkeys(["deviation", "error", *margins], pl.Float64())
    return request.result({"metric": pl.String(), UNIT: pl.UInt64(), **numbers}, tables).lazy()
