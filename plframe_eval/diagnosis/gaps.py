"""The difference in a metric between each slice and a reference slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, listing, public, show
from plframe_eval.evaluation.options import review_options, shared_by_metrics
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.estimate import Estimate, margin_columns, within_bounds
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.spreads.spread import Spread

_FIELDS: dict[str, pl.DataType] = {
    **dict.fromkeys(["model", "metric"], pl.String()),
    **dict.fromkeys(["value", "reference_value", "difference", "lower", "upper", "ratio"], pl.Float64()),
    "n": pl.Int64(),
}
_REFERENCE = "reference slice"


@same_kind
@public
def gaps(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns,
    metrics: MetricLike | Sequence[MetricLike],
    reference: Any = None,
    threshold: float | Mapping[str, float | None] | None = None,
    ci: float = 0.95,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    method: Method = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
    n_resamples: int = 1000,
    seed: int = 0,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Each slice's metrics against those of a reference slice, such as each group's recall against the largest's.

    The columns are `*by, model, metric, value, reference_value, difference, lower, upper, ratio, n`. `lower, upper`
    bound the difference; they combine the two slices' own intervals, and allow for clusters and times in both. Every
    slice has a row, the reference too. A value that is undefined gives a null gap, and one without an interval null
    bounds.

    Parameters
    ----------
    by
        The columns that make the slices. With one score column, a column "model" among them names the models, and
        each model's slices are compared with its own reference.
    reference
        The reference's value in the `by` column, or a tuple of them. By default, the slice with the most rows.
    frame, y_true, y_score, metrics, threshold, ci, inclusive, average, query, method, cluster, time, n_resamples, seed
        As for `evaluate`.
    sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Examples
    --------
    >>> scored = pl.DataFrame({"group": list("aaaabb"), "y": [1, 1, 1, 1, 1, 1], "called": [1, 1, 1, 0, 1, 0]})
    >>> pe.gaps(scored, "y", "called", by="group", metrics="recall").select("group", "difference", "ratio").rows()
    [('a', 0.0, 1.0), ('b', -0.25, 0.666...)]
    """
    wanted = resolve_metrics(metrics)
    confidence = Confidence.of(ci, method, cluster, n_resamples, seed)
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(
        frame,
        y_true,
        y_score,
        sample_weight,
        missing,
        resources,
        by,
        metrics=wanted,
        query=query,
        cluster=cluster,
        time=time,
    )
    options = shared_by_metrics(request, pos_label=pos_label, threshold=threshold, inclusive=inclusive, average=average)
    result = gaps_of(request, options, confidence, reference)
    review_options(request, request.metrics, options)
    return result


def gaps_of(
    request: Request, options: Mapping[str, Any], confidence: Confidence, reference: Any
) -> pl.DataFrame | pl.LazyFrame:
    """The result of `gaps`, for checked arguments."""
    is_long = len(request.models) == 1
    groups = [key for key, name in request.by.items() if not (is_long and name == "model")]
    if not groups:
        raise InputError("by= must name the columns whose slices are compared.")
    plan = Measures(request, options)
    measures = [plan.add(model, metric) for model in request.models for metric in request.metrics]
    estimates = Estimates(request, plan, confidence)
    wanted = [estimates.want(measure) for measure in measures]

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        references = _references(request, found, groups, reference)
        for slices in estimates.run(plan.complete(found), wanted, combined=True):
            table = estimates.allowing_for_time(_gaps(slices, references)).intervals(confidence)
            value = pl.col("own value")
            yield table.with_columns(
                value=value, difference="value", ratio=ratio(value, pl.col("reference_value")).fill_nan(None)
            )

    return request.result(_FIELDS, tables)


def _references(request: Request, found: Findings, groups: Sequence[str], reference: Any) -> pl.DataFrame:
    """For each `slice`, the number of its reference slice."""
    slices = found.select(rows=found.size).hstack(found.slices.keys)
    sizes = slices.group_by(groups, maintain_order=True).agg(pl.col("rows").sum())
    if reference is None:
        chosen = sizes.sort("rows", descending=True, maintain_order=True).head(1)
    else:
        known = [key[0] if len(key) == 1 else key for key in sizes.select(groups).rows()]
        given = tuple(reference) if isinstance(reference, list | tuple) else (reference,)
        if (wanted := given[0] if len(given) == 1 else given) not in known:
            raise InputError(
                f"reference={show(reference)} is no slice of "
                f"{listing(request.by[key] for key in groups)}; found {listing(known) or 'no rows'}."
            )
        chosen = sizes[known.index(wanted)]
    references = slices.join(chosen, on=groups, how="semi", nulls_equal=True).rename({SLICE: _REFERENCE})
    models = [key for key in request.by if key not in groups]
    paired = slices.join(references, on=models, nulls_equal=True) if models else slices.join(references, how="cross")
    return paired.select(SLICE, _REFERENCE)


def _gaps(slices: Estimate, references: pl.DataFrame) -> Estimate:
    """One measure's gaps, with each slice's `own value` and `reference_value`.

    Their margins combine the slices' own by Zou and Donner's method, which for two shares is Newcombe's.
    """
    table = slices.table.with_row_index("row")
    theirs = table.select(pl.col(SLICE).alias(_REFERENCE), "metric", other="row")
    table = table.join(references, on=SLICE, how="left", maintain_order="left")
    table = table.join(theirs, on=[_REFERENCE, "metric"], how="left", maintain_order="left")
    row, other = table["row"], table["other"]
    reference = slices.table.select(pl.all().gather(other))

    with np.errstate(all="ignore"):
        variance = slices.covariance(row, row) * slices.covariance(other, other)
        correlation = np.nan_to_num(slices.covariance(row, other) / np.sqrt(variance))

        def apart(first: Array, second: Array) -> Array:
            """The size of the difference between two errors of these sizes."""
            size = np.sqrt(np.maximum(first**2 + second**2 - 2 * correlation * first * second, 0))
            return np.where((row == other).fill_null(False).to_numpy(), 0, size)

        reach = apart(_margins(table), _margins(reference)[::-1])
        own, of_reference = slices.spread, Spread.of_table(reference)
        spread = replace(own.plus(of_reference), error=apart(own.error, of_reference.error))
    value = pl.col("value")
    table = table.with_columns(value.alias("own value"), reference_value=reference["value"])
    table = table.with_columns(
        (value - pl.col("reference_value")).fill_nan(None), *spread.columns(), *margin_columns(reach)
    )
    # The reference has no gap, whatever its own error.
    table = table.with_columns(pl.when(row != other).then("reason"), least=None, most=None)
    return Estimate(table, slices.less(row, other))


def _margins(table: pl.DataFrame) -> Array:
    """By side, how far each slice's interval reaches within the metric's bounds."""
    value = pl.col("value")
    lower, upper = (within_bounds(value + sign * pl.col(side)) for sign, side in [(-1, "below"), (1, "above")])
    return table.select(below=value - lower, above=upper - value).cast(pl.Float64).to_numpy().T
