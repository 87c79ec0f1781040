"""Paired tests of models against a baseline."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, require_choice
from plframe_eval.evaluation.options import review_options
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.bootstrap.bounds import ROUNDING
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.differences import Differences
from plframe_eval.uncertainty.p_values import ADJUSTMENTS, Adjust, adjusted

_NUMBERS = ["value", "baseline_value", "difference", "lower", "upper", "statistic", "p_value", "p_adjusted"]
_FIELDS: dict[str, pl.DataType] = {
    **dict.fromkeys(["model", "baseline", "metric"], pl.String()),
    **dict.fromkeys(_NUMBERS, pl.Float64()),
    "n": pl.Int64(),
    "method": pl.String(),
    "n_undefined": pl.Int64(),
}


@same_kind
def compare(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    metric: MetricLike = "roc_auc",
    by: Columns | None = None,
    ci: float = 0.95,
    method: Method = "auto",
    cluster: Columns | None = None,
    adjust: Adjust = "holm",
    n_resamples: int = 1000,
    seed: int = 0,
    threshold: float | None = None,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Test each later model against the first on the same rows, per slice.

    The columns are `*by, model, baseline, metric, value, baseline_value, difference, lower, upper, statistic, p_value,
    p_adjusted, n, method, n_undefined`. `difference` is the model's value less the baseline's, whichever way is better,
    and `statistic` is that over its standard error. The test is two-sided, and the interval leaves out 0 exactly when
    `p_value` is below `1 - ci`.

    Too few rows, clusters, positives or negatives give nulls from `lower` to `p_adjusted`. Models that tie in every
    resample have a `p_value` of 1; their bounds are 0 if their scores are identical, and null otherwise.

    Parameters
    ----------
    y_score
        Two or more models, as for `evaluate`. The first is the baseline.
    metric
        One name from `list_metrics`, or a result of `metric`.
    method
        "auto" is DeLong's test for a binary ROC AUC without weights or clusters, and the paired bootstrap for the rest.
        "delong" or "bootstrap" insists on one.
    adjust
        How `p_adjusted` allows for the number of tests in the result, all models and slices together: "holm" or
        "bonferroni" limit the chance of any false finding, and "bh" their expected share; or "none". The intervals are
        not adjusted.
    missing
        With "drop", each pair is compared on the rows that both scored, and `n` counts those. Top-k metrics judge
        each model's own lists against the whole truth.
    frame, y_true, by, ci, cluster, n_resamples, seed, threshold, inclusive, average, query
        As for `evaluate`.
    sample_weight, pos_label, memory_limit, spill_dir, client
        As for `evaluate`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [0, 0, 0, 1, 1, 1], "old": [1, 4, 5, 2, 3, 6], "new": [1, 2, 4, 3, 5, 6]})
    >>> pe.compare(scored, "y", ["old", "new"]).select("model", "difference", "p_value", "method").row(0)
    ('new', 0.333..., 0.220..., 'delong')
    """
    wanted, *others = resolve_metrics("compare", metric)
    if others:
        raise InputError(f"compare: metric= takes one metric; got {1 + len(others)}. Call it once for each.")
    require_choice("compare", "adjust", adjust, ADJUSTMENTS)
    confidence = Confidence.of("compare", ci, method, cluster, n_resamples, seed)
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(
        "compare", frame, y_true, y_score, sample_weight, missing, resources, by, query=query, cluster=cluster
    )
    if len(request.models) < 2:
        raise InputError(
            "compare: needs two models at least, the baseline first; got one. "
            "Give each a column on the same rows; pivot long predictions first."
        )
    options = {"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average}
    differences = Differences(request, wanted, options, confidence)
    review_options(request, [wanted], options)
    bounds = wanted.bounds_for(by_class=request.by_class)

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        tests = pl.concat(_tested(table, confidence, bounds) for table in differences.tables(found))
        yield tests.with_columns(p_adjusted=adjusted(pl.col("p_value"), adjust))

    return request.result(_FIELDS, tables)


def _tested(table: pl.DataFrame, confidence: Confidence, bounds: Bounds) -> pl.DataFrame:
    from scipy.special import stdtr, stdtrit

    difference, error = pl.col("value") - pl.col("baseline_value"), pl.col("error")
    slack = ROUNDING * pl.max_horizontal(pl.col("value", "baseline_value").abs())
    varies, tied = error > slack, (error <= slack) & (difference.abs() <= slack)
    table = table.with_columns(
        difference=difference, statistic=pl.when(varies).then(difference / error).when(tied).then(0.0)
    )
    freedom = table["freedom"].to_numpy()
    p_value = pl.Series(2 * stdtr(freedom, -table["statistic"].abs().to_numpy()), nan_to_null=True)
    critical = pl.Series(-stdtrit(freedom, confidence.tail))
    margin = pl.when(varies).then(error * critical).when(tied & pl.col("identical")).then(0.0)
    widest = float("inf") if bounds[0] is None or bounds[1] is None else bounds[1] - bounds[0]
    table = table.with_columns(
        lower=(difference - margin).clip(-widest), upper=(difference + margin).clip(None, widest), p_value=p_value
    )
    return table.select(SLICE, *(name for name in _FIELDS if name != "p_adjusted"))
