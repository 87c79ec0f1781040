"""Metrics of whole frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import StrataMean
from plframe_eval.errors import public
from plframe_eval.evaluation.kept_plans import kept_plan
from plframe_eval.evaluation.options import count_fields, review_options, shared_by_metrics
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.uncertainty.confidence import FIELDS, Confidence, Method
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.strata import StrataEstimates


@same_kind
@public
def evaluate(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    metrics: MetricLike | Sequence[MetricLike],
    by: Columns | None = None,
    within: Columns | None = None,
    threshold: float | Mapping[str, float | None] | None = None,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    ci: float | None = None,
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
    """Metrics of one or several models, per slice: `*by, model, metric, value, n`.

    Rows come in the order of the slices' keys (nulls last), then of the models and metrics as given. An undefined
    value is null. Lazy in, lazy out; the values are exact whether or not the rows fit in memory.

    Parameters
    ----------
    frame
        A Polars frame, lazy or eager, an Arrow table or a pandas frame.
    y_true
        The column of labels, numbers or relevance.
    y_score
        A column, a list of columns, or `{model name: scores}`. Scores by class are a struct, Array or List column, or
        `{class: column}` under a model's name. Ranges and quantiles are likewise a struct or a mapping.
    metrics
        Names from `list_metrics`, or results of `metric`.
    by
        Columns to slice by. With one score column, `by="model"` takes the models' names from the frame.
    within
        Columns whose values are strata, such as months or users. The value is the metric's mean over the strata where
        it is defined, weighted by their rows or weights, so rows are ranked only against their own stratum.
        `n_strata` counts those strata, and `n_undefined_strata` the others.
    threshold, inclusive, average
        For the metrics that take them and have not set their own. One that no metric takes is warned of.
        `threshold` may be `{model name: threshold}`.
    query
        For top-k metrics, the columns that say which ranked list a row is in. The value is the mean over the lists
        that hold something relevant, which `n_queries` counts. With `missing="drop"`, an item without a score is a
        miss.
    ci
        A level such as 0.95 adds an interval: `lower, upper, method, n_undefined`. The bounds are null where the rows
        can't support them, and `method` then says why, as in "none: fewer than 5 clusters". `n_undefined` counts the
        resamples in which the metric was undefined; it is null where none were drawn.
    method
        On plain rows, "auto" is "wilson" for a share of rows, such as recall, and "delong" for a binary
        ROC AUC with enough rows of each class. Otherwise it is "delta", which takes one more pass at any size. Metrics
        that need each slice in memory, such as your own, get the "bootstrap". Naming a method insists on it.
    cluster
        Columns that say which rows belong together, such as a user's. Each cluster counts as one unit.
    time
        A column of dates, times or numbers. It says that rows near in time may move together, as a forecast's errors
        do. The interval then allows for that, and is never narrower than without it.
    n_resamples, seed
        How many resamples the bootstrap draws, and from which seed. Beyond two million rows, the seed also deals
        clusters into buckets for "delta".
    sample_weight, pos_label, missing
        As for the metrics. `n` counts the rows that `missing="drop"` left, model by model.
    memory_limit
        The most that the call may add to the process's memory, in bytes or as text such as "1GiB". By default, half of
        what is free.
    spill_dir
        Where sorted scores go when they don't fit. By default, the system's temporary folder.
    client
        A `dask.distributed.Client` whose workers read the files of a lazy frame and do the work.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "old": [0.6, 0.7, 0.8, 0.1], "new": [0.9, 0.4, 0.8, 0.1]})
    >>> pe.evaluate(scored, "y", ["old", "new"], metrics=["roc_auc", "f1"], threshold=0.5)
    shape: (4, 4)
    ┌───────┬─────────┬───────┬─────┐
    │ model ┆ metric  ┆ value ┆ n   │
    │ ---   ┆ ---     ┆ ---   ┆ --- │
    │ str   ┆ str     ┆ f64   ┆ i64 │
    ╞═══════╪═════════╪═══════╪═════╡
    │ old   ┆ roc_auc ┆ 0.75  ┆ 4   │
    │ old   ┆ f1      ┆ 0.8   ┆ 4   │
    │ new   ┆ roc_auc ┆ 1.0   ┆ 4   │
    │ new   ┆ f1      ┆ 1.0   ┆ 4   │
    └───────┴─────────┴───────┴─────┘
    """
    wanted = resolve_metrics(metrics)
    confidence = Confidence.if_asked(ci, method, cluster, n_resamples, seed, time)
    resources = Resources(memory_limit, spill_dir, client)
    units = {"within": within, "query": query, "cluster": cluster, "time": time}
    request = Request.of(frame, y_true, y_score, sample_weight, missing, resources, by, wanted, **units)
    options = shared_by_metrics(request, pos_label=pos_label, threshold=threshold, inclusive=inclusive, average=average)
    request, tables = kept_plan(partial(_planned, confidence), request, options)
    review_options(request, wanted, options)
    fields = {"model": pl.String(), "metric": pl.String(), "value": pl.Float64(), **count_fields(request)}
    return request.result(fields if confidence is None else fields | FIELDS, tables)


def _planned(
    confidence: Confidence | None, request: Request, options: Mapping[str, Any]
) -> Callable[[Findings], Iterator[pl.DataFrame]]:
    """Plan the measures, with any means over strata and intervals, and return what gives each one's table."""
    plan = Measures(request, options)
    measures = [plan.add(model, metric) for model in request.models for metric in request.metrics]
    if confidence is not None:
        estimates = (StrataEstimates if request.units["within"] else Estimates)(request, plan, confidence)
        wanted = [estimates.want(measure) for measure in measures]
        return lambda found: (estimate.intervals(confidence) for estimate in estimates.finished(found, wanted))
    parts = [StrataMean(request, one) if request.units["within"] else one for one in measures]

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        found = plan.complete(found)
        return (one.table(found) for one in parts)

    return tables
