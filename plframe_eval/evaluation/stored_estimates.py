"""Metrics as estimates that are stored in a plain table, so that cross-validation can keep and combine them later.

An `Estimate` is a table of values with their standard errors, and their *deviations*: how far the `rows` of each
cluster (`unit`) and each `period` move the value in row `owner`. Stored, each value has its deviations as a list.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from plframe_eval.engine.request import Models, Request
from plframe_eval.engine.survey import Findings
from plframe_eval.evaluation.evaluate import plan_measures
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import collected
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import Metric
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.estimate import DEFAULTS, Estimate
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.variance.units import DEVIATION, OF_ONE_OWNER, OWNER, PERIOD, ROWS, UNIT

STORED = {
    "metric": pl.String(),
    "n": pl.Int64(),
    **dict.fromkeys(["value", *DEFAULTS], pl.Float64()),
    "reason": pl.String(),
    "crossed": pl.Boolean(),
    "deviations": pl.List(pl.Struct(OF_ONE_OWNER)),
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

    The errors do not yet allow for time; `crossed` says that the clusters may span periods. A metric that the delta
    method cannot serve gets the jackknife's deviations.
    """
    request = Request.of(
        frame,
        y_true,
        y_score,
        sample_weight,
        missing,
        by=by,
        metrics=metrics,
        options=options,
        query=query,
        cluster=cluster,
        time=time,
    )
    plan, measures = plan_measures(request)
    estimates = Estimates(request, plan, Confidence(ci))
    wanted = list(map(estimates.want, measures))

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        for estimate in estimates.run(plan.complete(findings), wanted, resample=False):
            deviations = collected(estimate.deviations, frame.height).lazy()
            if not crossed:
                # The sums by unit and those by period are then enough, and far fewer.
                by_unit = replace(estimate, deviations=deviations).by_unit
                by_period = deviations.drop_nulls(PERIOD).group_by(OWNER, PERIOD).agg(pl.sum(DEVIATION, ROWS))
                deviations = pl.concat([by_unit.lazy(), by_period], how="diagonal")
            lists = as_lists(collected(deviations, frame.height), [OWNER])
            table = estimate.table.with_row_index(OWNER).join(lists, on=OWNER, how="left", maintain_order="left")
            yield table.with_columns(n=pl.coalesce("n_queries", "n"), crossed=crossed)

    return request.result(STORED, tables)


def restored(table: pl.DataFrame) -> Estimate:
    """The estimate of a table with the columns of `STORED`."""
    lists = table.lazy().select("deviations").with_row_index(OWNER)
    deviations = lists.explode("deviations", empty_as_null=False, keep_nulls=False).unnest("deviations")
    return Estimate(table.drop("deviations"), deviations)


def as_lists(deviations: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The `keys` that name each value, and its stored `deviations`, in a set order."""
    return deviations.sort(*keys, UNIT, PERIOD).group_by(keys).agg(deviations=pl.struct(*OF_ONE_OWNER))
