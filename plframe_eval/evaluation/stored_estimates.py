"""Metrics as estimates that can be stored in a table, and combined later."""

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
from plframe_eval.uncertainty.estimate import DEVIATIONS, Estimate
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION, OWNER, ROWS
from plframe_eval.uncertainty.spreads.units import PERIOD, UNIT

_NUMBERS = [
    "error",
    "freedom",
    "skew",
    "units",
    "concentration",
    "below",
    "above",
    "flip",
    "disagreement",
    "least",
    "most",
]
_OF_UNIT = pl.Struct({name: dtype for name, dtype in DEVIATIONS.items() if name != OWNER})
STORED = {
    "metric": pl.String(),
    "value": pl.Float64(),
    "n": pl.Int64(),
    **dict.fromkeys(_NUMBERS, pl.Float64()),
    "reason": pl.String(),
    "crossed": pl.Boolean(),
    "deviations": pl.List(_OF_UNIT),
}
"""The columns of a stored `Estimate`. For a top-k metric, `n` counts the lists."""


def stored_estimates(
    frame: pl.DataFrame,
    y_true: Column,
    y_score: Models,
    *,
    metrics: Sequence[Metric],
    cluster: Columns,
    ci: float,
    time: Column | None = None,
    crossed: bool = False,
    by: Columns | None = None,
    query: Columns | None = None,
    sample_weight: Column | None = None,
    missing: Missing = "raise",
    **options: Any,
) -> pl.DataFrame | pl.LazyFrame:
    """`*by` and `STORED` for one model, given `evaluate`'s arguments. Calls number the units and periods alike.

    They do not yet allow for time; `crossed` says that the clusters may span periods. A metric that tells no
    influence gets the jackknife's deviations.
    """
    units = {"query": query, "cluster": cluster, "time": time}
    request = Request.of(frame, y_true, y_score, sample_weight, missing, Resources(), by, metrics, **units)
    (model,), plan = request.models, Measures(request, options)
    estimates = Estimates(request, plan, Confidence.of(ci, "auto", cluster, 1000, 0))
    wanted = [estimates.want(plan.add(model, metric)) for metric in request.metrics]

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        return (_stored(one, crossed) for one in estimates.run(plan.complete(found), wanted, resample=False))

    return request.result(STORED, tables)


def restored(table: pl.DataFrame) -> Estimate:
    """The estimate of a table with the columns of `STORED`."""
    lists = table.lazy().select("deviations").with_row_index(OWNER)
    deviations = lists.explode("deviations", empty_as_null=False, keep_nulls=False).unnest("deviations")
    return Estimate(table.drop("deviations"), deviations.cast(DEVIATIONS))


def _stored(estimate: Estimate, crossed: bool) -> pl.DataFrame:
    """Its table with `deviations`. Unless the units span periods, the sums by unit and by period are enough."""
    assert estimate.deviations is not None
    if crossed:
        deviations = estimate.deviations.collect()
    else:
        by_period = estimate.deviations.drop_nulls(PERIOD).group_by(OWNER, PERIOD).agg(pl.sum(DEVIATION, ROWS))
        deviations = pl.concat([estimate.by_unit, by_period.collect()], how="diagonal")
    deviations = deviations.sort(OWNER, UNIT, PERIOD)
    lists = deviations.group_by(OWNER).agg(deviations=pl.struct(UNIT, PERIOD, DEVIATION, ROWS))
    table = estimate.table.with_row_index(OWNER).join(lists, on=OWNER, how="left", maintain_order="left")
    return table.with_columns(n=pl.coalesce("n_queries", "n"), crossed=crossed)
