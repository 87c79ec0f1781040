"""`evaluate`: metrics of whole frames.

A call has two steps. *Planning* reads no rows: for each *measure*, which is one metric of one model, it asks the
request's survey for the totals that the metric needs. *Running* makes the passes over the rows. The first gives
`Findings`, from which the plan makes a table for each measure.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Folder, Models, Request, Resources, Tables, WithinWeight
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.within import StrataMean
from plframe_eval.errors import opening, public, worded
from plframe_eval.evaluation.options import count_fields, require_thresholds, review_options
from plframe_eval.evaluation.problem import on_usual_metrics
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import is_declared
from plframe_eval.uncertainty.confidence import FIELDS, Confidence, Method
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.stand_ins import Proxy, with_stand_ins
from plframe_eval.uncertainty.strata import StrataEstimates

_MOST_KEPT_MEASURES = 32
"""A plan of more measures than this, each class counting as one, is not worth the memory that keeping it takes."""
_USUAL_LEVEL = 0.95
"""A stand-in's correction comes from an estimate, so without `ci` one is made at this level and its bounds left out."""


@same_kind
@public
def evaluate(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    by: Columns | None = None,
    within: Columns | None = None,
    within_weight: WithinWeight = "size",
    threshold: float | Mapping[str, float | None] | None = None,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    proxy: Proxy | None = None,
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
    """Score one or several models by several metrics, on all rows or in each slice.

    The result has the columns `*by, model, metric, value, n`, where `*by` stands for the columns of `by`. Its rows come
    in the order of the slices' keys (nulls last), then of the models and metrics as given. An undefined value is null.
    A lazy frame gives a lazy result. The values are exact whether or not the rows fit in memory.

    Parameters
    ----------
    frame
        A Polars frame, lazy or eager, an Arrow table, a pandas frame, or a dict of arrays, lists, series or tensors. In
        a dict, rows are matched by position, and pandas indexes must be equal. A matrix or frame in that dict holds
        scores by class, unless it has just one column. The masked values of a masked array are missing.
    y_true
        The column of labels, numbers or relevance. None serves the metrics that need no truth: "mean" and "pass@k" of
        results that are already scored, "flag_rate", and any of your own that ignores it.
    y_score
        A column, a list of columns, or `{model name: scores}`. Scores by class are a struct, Array or List column, or
        `{class: column}` under a model's name. Ranges and quantiles are likewise a struct or a mapping. An expression
        is computed on the whole frame before it is sliced, and must give one value or one for each row.
    metrics
        Names from `list_metrics`, or results of `metric`. By default, the usual ones for what the columns hold, which
        costs one or two more passes over the rows: ROC AUC, average precision, log loss and Brier score for
        probabilities of two classes, and with a `threshold` also accuracy, precision, recall and F1; RMSE, MAE and R²
        for quantities; and so on. More than two classes get `average="macro"`. Whole numbers that could be classes or
        quantities are refused.
    by
        Columns to slice by. With one score column, `by="model"` takes the models' names from the frame.
    within
        Columns whose values are strata, such as months or users. The metric is computed in each stratum, so rows are
        ranked only against their own. The value is the mean over the strata where the metric is defined, weighted by
        their rows or weights. `n_strata` counts those strata, `n_undefined_strata` the others, and `n` still all rows.
        A null stratum is a missing value.
    within_weight
        "size" weights the strata as above. "equal" takes their plain mean, as for benchmarks of different sizes.
    threshold, inclusive, average
        These go to each metric that takes them and has not set its own. You get a warning if no metric takes one.
        `threshold` may be `{model name: threshold}`, which must name every model, with None for one that predicts
        labels. `net_benefit` then needs one `risk` for all. `average="per_class"` gives a row for each class, with a
        name such as "recall[cat]".
    query
        For top-k metrics, the columns that say which ranked list a row is in. The value is the mean over the lists that
        hold something relevant, which `n_queries` counts. With `missing="drop"`, an item without a score is a miss. A
        weight belongs to a whole list, so it must be the same in all of the list's rows. `query` needs a top-k metric.
        Beside one, errors and losses are still means over all rows. Label metrics, metrics such as ROC AUC and your own
        are refused, since they would be mistaken for means over lists: use `within` for that.
    proxy
        For true labels that only a sample of the rows has, beside a cheap stand-in for them on all rows, such as an LLM
        judge. Pass `{scarce column: stand-in}`. The scarce column may be the truth or a model's scores, and is null
        outside the sample. Each model may have its own sample and stand-in. The stand-in has the same labels or scale,
        so cut a judge's probability first, as in `pl.col("judge") > 0.5`.

        The value is that of the labelled rows, which `n` counts, corrected by the stand-in as far as that lowers its
        variance. This is prediction-powered inference (PPI++), and `method` is "ppi++" where it helped. A useless or
        biased stand-in cannot bias the result. The gain is smaller for a rare class, and with only about ten positives
        the labelled rows alone may do better. `compare` corrects each difference as a whole, so its values may differ a
        little from these.

        **The labelled rows must be a random sample** of each slice and stratum. Rows that were labelled because they
        looked doubtful, or came first, give a wrong result. The call is refused where the stand-in reveals such a
        choice, but it cannot reveal every one. If whole groups were drawn, pass them as `cluster`; for a top-k metric,
        draw whole lists. If some groups were sampled more than others, pass them as `by` or `within`. The stand-in must
        not have been fitted or tuned on the labelled rows.

        Metrics that need the bootstrap, totals such as a log-likelihood, and a stratum without labels are refused. With
        `missing="drop"`, a row without a stand-in is left out, even if it is labelled.
    ci
        A level such as 0.95 adds an interval: `lower, upper, method, n_undefined`. The bounds are null where the rows
        can't support them, and `method` then says why, as in "none: fewer than 5 clusters". `n_undefined` counts the
        resamples in which the metric was undefined; it is null where none were drawn.
    method
        How the interval is computed. Without weights, clusters or a time, "auto" is "wilson" for a share of rows, such
        as recall, and "delong" for a binary ROC AUC with 30 rows or more of each class. Otherwise it is "delta", which
        takes one more pass at any size. Metrics that need each slice in memory, such as your own, get the "bootstrap".
        A method that you name is always used, and is an error where it does not apply. By name, "delong" gives the
        figures of R's pROC.
    cluster
        Columns that say which rows belong together, such as a user's id. The interval then treats the clusters as
        independent, and not the rows.
    time
        A column of dates, times or numbers. It says that rows near in time may move together, as a forecast's errors
        do. The interval then allows for that, and is never narrower than without it.
    n_resamples, seed
        How many resamples the bootstrap draws, and from which seed. Beyond two million rows, "delta" may merge clusters
        at random to save memory, and the seed decides that too.
    sample_weight, pos_label, missing
        As for the metrics. `n` counts the rows that `missing="drop"` left, model by model.
    memory_limit
        The most that the call may add to the process's memory, in bytes or as text such as "1GiB". It must be at least
        256 MiB. By default it is half of what is free on the machine, or in its container, where shared memory counts
        as used.
    spill_dir
        The folder for sorted scores that do not fit in memory. By default, the system's temporary folder. Only their
        owner can read the files, and they are gone even after a killed process. A full disk is an `OSError`.
    client
        A `dask.distributed.Client` whose workers read the files of a lazy frame and do the work. The files are listed
        once, at the call. The query may scan Parquet or Arrow files, stack such scans, apply row-wise filters, columns
        and SQL, and number its rows once. It may hold no infinite or NaN literal, so use `is_finite` and `is_nan`. An
        eager frame is evaluated locally.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice, model and metric. `query`, `within` and `ci` add the columns named above.

    See Also
    --------
    compare : Tests of the differences between models.
    gaps : The differences between slices.
    curves : ROC, precision-recall and other curves.
    list_metrics : The metrics' names.

    Notes
    -----
    Of `memory_limit`, 128 MiB and 32 MiB for each thread are set aside for Polars to read ahead, up to three quarters
    of the limit. Input that takes under about an eighth of the limit is read only once. More slices than the limit has
    room for are refused; a million slices of ROC AUC fit in 1 GiB. Parquet row groups of many million rows may exceed
    the limit. A damaged file is an `InputError` that names it. Counts stay exact beyond four billion rows.

    A sort on disk, as for ROC AUC, takes about 8 bytes a row, 4 more with `by` and 8 more with weights. Models are
    sorted one at a time. Rank correlations and the paired DeLong test take 32 to 72 bytes a row. Top-k metrics, your
    own metrics and the bootstrap write the columns that they use.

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
    wanted = [] if metrics is None else resolve_metrics(metrics)
    y_true, y_score, scarce = with_stand_ins(proxy, y_true, y_score)
    # Even without an interval, the correction depends on which rows were sampled together.
    confidence = Confidence.if_asked(ci, method, None if scarce and ci is None else cluster, n_resamples, seed, time)
    request = Request.of(
        frame,
        y_true,
        y_score,
        sample_weight,
        missing,
        Resources(memory_limit, spill_dir, client),
        by,
        wanted,
        options={"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average},
        carried=scarce,
        within=within,
        within_weight=within_weight,
        query=query,
        cluster=cluster,
        time=time,
    )
    estimating = confidence or (Confidence(_USUAL_LEVEL) if scarce else None)
    fields = {"model": pl.String(), "metric": pl.String(), "value": pl.Float64(), **count_fields(request)}
    fields |= {} if confidence is None else FIELDS

    def result(request: Request) -> pl.DataFrame | pl.LazyFrame:
        require_thresholds(request)
        request.survey, tables = (_kept_plan if _may_be_kept(request) else plan_evaluation)(request, estimating)
        review_options(request)
        return request.result(fields, tables)

    return on_usual_metrics(request, fields, result) if metrics is None else result(request)


def plan_measures(request: Request) -> tuple[Measures, list[Measure]]:
    """Plan each metric of each model. Returns what makes their further passes, and the measures in that order."""
    plan = Measures(request, request.options)
    return plan, [plan.add(model, metric) for model in request.models for metric in request.metrics]


def plan_evaluation(request: Request, confidence: Confidence | None) -> tuple[Survey, Tables]:
    """Plan the measures, with any means over strata and intervals. Returns the survey, and what gives the tables."""
    plan, measures = plan_measures(request)
    has_strata = request.units["within"]
    if confidence is not None:
        estimates = (StrataEstimates if has_strata else Estimates)(request, plan, confidence)
        wanted = [estimates.want(measure) for measure in measures]
        return request.survey, lambda findings: (
            estimate.intervals(confidence) for estimate in estimates.finished(findings, wanted)
        )
    parts = [StrataMean(request, measure) if has_strata else measure for measure in measures]

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        findings = plan.complete(findings)
        return (part.table(findings) for part in parts)

    return request.survey, tables


def _may_be_kept(request: Request) -> bool:
    """Whether the call's values say all that there is to know of it, unlike a user's function or a mutable option."""
    settings = [*request.options.values(), *(value for metric in request.metrics for value in metric.options.values())]
    classes = [label for scores in request.models.values() if isinstance(scores, Mapping) for label in scores]
    return (
        max(len(request.models), len(classes)) * len(request.metrics) <= _MOST_KEPT_MEASURES
        and all(map(is_declared, request.metrics))
        and all(type(value) in (type(None), bool, int, float, str) for value in settings + classes)
    )


def _kept_plan(request: Request, confidence: Confidence | None) -> tuple[Survey, Tables]:
    """`plan_evaluation`, made once for all calls that differ only in their rows, as those of a tuning loop do.

    On a thousand rows that saves a fifth to a third of a call; see benchmarks/evaluation.py. Running a plan must
    therefore never change it.
    """
    fields = vars(replace(request, resources=Resources(), is_lazy=False, height=None)) | {"query": None}
    # Messages are worded as they are planned, so what they open with and who reads them are part of the key.
    wording = opening(), worded("", command="command")
    # A pickle tells 1 from 1.0 and True, which compare equal.
    return _plan_of_pickle(pickle.dumps((fields, dict(request.schema), confidence, wording)))


@lru_cache(32)
def _plan_of_pickle(call: bytes) -> tuple[Survey, Tables]:
    """The plan for a pickled call. It is made on a query without rows, so that it keeps none alive."""
    fields, schema, confidence, _ = pickle.loads(call)
    return plan_evaluation(Request(**fields | {"query": pl.LazyFrame(schema=schema)}), confidence)
