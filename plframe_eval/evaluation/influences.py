"""How far each cluster of rows moves a metric's value."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Models, Request, Resources
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import Metric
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
    by: Columns | None = None,
    query: Columns | None = None,
    sample_weight: Column | None = None,
    missing: Missing = "raise",
    **options: Any,
) -> pl.LazyFrame:
    """`*by, metric, unit, deviation` for one model, given `evaluate`'s arguments. Calls number the units alike.

    The squared deviations sum to about the value's variance. A metric that only resampling can judge has no rows.
    """
    units = {"query": query, "cluster": cluster}
    request = Request.of("evaluate", frame, y_true, y_score, sample_weight, missing, Resources(), by, metrics, **units)
    (model,), plan = request.models, Measures(request, options)
    delta = Delta(request, plan, Confidence.of(request.caller, 0.95, "auto", cluster, 1000, 0))
    measures = [plan.add(model, metric) for metric in request.metrics]
    positions = {one.metric.name: delta.want(one) for one in measures}

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        estimates = delta.run(plan.complete(found))
        for name, position in positions.items():
            if position is not None and (estimate := estimates[position]) and estimate.deviations is not None:
                yield estimate.deviations.with_columns(metric=pl.lit(name))

    return request.result({"metric": pl.String(), UNIT: pl.UInt64(), "deviation": pl.Float64()}, tables).lazy()
