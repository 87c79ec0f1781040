"""`compare`: paired tests of models against a baseline, or against each other.

`Differences` plans and estimates the difference of each pair of models, and `paired_tests` turns those estimates
into bounds and p-values. *Long* predictions have a row for each model; *wide* ones have a column.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources, WithinWeight, by_name
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.totals import identity
from plframe_eval.errors import InputError, public, require_choice, require_count, show, suggestion
from plframe_eval.evaluation.comparing.pairing import on_paired_rows
from plframe_eval.evaluation.options import count_fields, review_options
from plframe_eval.inputs.class_scores import Prediction, score_columns
from plframe_eval.inputs.columns import Column, Columns, as_expr
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.differences import Differences, all_pairs
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.p_values import ADJUSTMENTS, Adjust, paired_tests
from plframe_eval.uncertainty.stand_ins import Proxy, with_stand_ins
from plframe_eval.uncertainty.unscored import UNSCORED

Pairs: TypeAlias = Literal["baseline", "all"]
_NUMBERS = ["value", "baseline_value", "difference", "lower", "upper", "statistic", "p_value", "p_adjusted"]


@same_kind
@public
def compare(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    metric: MetricLike | Sequence[MetricLike] = "roc_auc",
    by: Columns | None = None,
    within: Columns | None = None,
    within_weight: WithinWeight = "size",
    on: Columns | None = None,
    baseline: str | None = None,
    pairs: Pairs = "baseline",
    ci: float = 0.95,
    method: Method = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
    adjust: Adjust = "holm",
    looks: int | None = 1,
    proxy: Proxy | None = None,
    n_resamples: int = 1000,
    seed: int = 0,
    threshold: float | Mapping[str, float | None] | None = None,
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
    """Test whether each model differs from a baseline by more than chance, on the same rows, per slice and metric.

    The columns are `*by, model, baseline, metric, value, baseline_value, difference, lower, upper, statistic, p_value,
    p_adjusted, n, method, n_undefined, lower_adjusted, upper_adjusted, n_unscored, baseline_n_unscored`.

    `difference` is the model's value less the baseline's, whichever way is better, and `statistic` is that over its
    standard error. The test is two-sided, and allows for skew and for rare rows. The interval leaves out 0 exactly when
    `p_value` is below `1 - ci`, and the adjusted one exactly when `p_adjusted` is. Models that agree on every row get a
    p-value of 1, and bounds that narrow as the rows grow, since a few rows that agree do not prove that all will. Too
    few rows, clusters or positives give nulls, and the reason in `method`.

    `n_unscored` counts the rows that the baseline scored and the model did not, because its score is missing or its
    value for their stratum or class is undefined. `baseline_n_unscored` counts the opposite. Models that share one
    sample under `proxy` are treated alike: rows of the sample that only one model lacks count as unscored, so that
    model passes no `gate` and gets no rank.

    Parameters
    ----------
    y_score
        Two or more models, as for `evaluate`; or, with `on`, one column that holds the scores of all.
    metric
        One or several names from `list_metrics`, or results of `metric`.
    on
        For long predictions, which have a row for each model and case: the columns that identify the case. The models'
        names are then in the only `by` column, or in the one called "model". Every model needs exactly one row for each
        case of a slice, with the same truth, weight and cluster, even with `missing="drop"`. The rows must fit in
        memory, and `client` is refused. For predictions of repeated folds, pass `on=["row", "split"], cluster="row"`.
    baseline
        The name of the model that the others are tested against. By default the first; with `on`, the first to appear.
    pairs
        "all" tests each model against every earlier one, which is then its `baseline`. DeLong's test sorts the rows for
        each pair, and `missing="drop"` measures both models on each pair's rows. Otherwise, as with `method="delta"`,
        each model is measured only once.
    method
        "auto" is DeLong's test for a binary ROC AUC without weights or clusters ("delong-t", with Student's t, under 30
        rows of a class), and otherwise as for `evaluate`. You may also name "delong", "delta" or "bootstrap".
    adjust
        How `p_adjusted` and the adjusted bounds allow for multiple comparisons. All models, metrics and slices of the
        result count together, so call `compare` once for each metric to adjust them apart. "holm" and "bonferroni"
        limit the chance of any false finding. "bh", Benjamini and Hochberg's, limits the expected share of false
        findings. "none" adjusts nothing.

        With m tests and r findings (taken as 1 if there are none), the adjusted bounds multiply `1 - ci` by 1 / (m - r
        + 1) for "holm", 1 / m for "bonferroni" and r / m for "bh". Only Bonferroni's intervals are sure to hold all at
        once.
    looks
        How often this test will be made as the rows grow, fixed beforehand; or None for any number of times. The
        bounds and p-values then hold over all of those looks together.
    missing
        With "drop", each pair is compared on the rows that both scored, and `n` counts those. Top-k metrics judge
        each model's own lists against the whole truth.
    frame, y_true, by, within, ci, cluster, time, n_resamples, seed, threshold, inclusive, average, query
        As for `evaluate`.
    within_weight, proxy, sample_weight, pos_label, memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice, pair of models and metric, with the columns above.

    See Also
    --------
    gate : These tests as a verdict, with a margin.
    leaderboard : The ranks that the tests of all pairs allow.
    sample_size : How many rows a test needs.
    evaluate : Each model's own values and intervals.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [0, 0, 0, 1, 1, 1], "old": [1, 4, 5, 2, 3, 6], "new": [1, 2, 4, 3, 5, 6]})
    >>> pe.compare(scored, "y", ["old", "new"]).select("model", "difference", "p_value", "method").row(0)
    ('new', 0.333..., 0.345..., 'delong-t')
    """
    wanted = resolve_metrics(metric)
    require_choice("adjust", adjust, ADJUSTMENTS)
    require_choice("pairs", pairs, get_args(Pairs))
    if looks is not None:
        require_count("looks", looks, least=1)
    confidence = Confidence.of(ci, method, cluster, n_resamples, seed)
    truth, models, scarce = with_stand_ins(proxy, y_true, y_score)
    request = Request.of(
        frame,
        truth,
        models,
        sample_weight,
        missing,
        Resources(memory_limit, spill_dir, client),
        by,
        wanted,
        options={"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average},
        carried=scarce,
        within=within,
        within_weight=within_weight,
        on=on,
        query=query,
        cluster=cluster,
        time=time,
    )
    fields: dict[str, pl.DataType] = {
        **dict.fromkeys(["model", "baseline", "metric"], pl.String()),
        **dict.fromkeys(_NUMBERS, pl.Float64()),
        **count_fields(request),
        "method": pl.String(),
        "n_undefined": pl.Int64(),
        **dict.fromkeys(["lower_adjusted", "upper_adjusted"], pl.Float64()),
        **UNSCORED,
    }

    def compared(wide: Request) -> pl.DataFrame | pl.LazyFrame:
        """The result for a request that has a score column for each model."""
        wide = _baseline_first(wide, baseline)
        first, *later = names = list(wide.models)
        tested = all_pairs(names) if pairs == "all" else [(model, first) for model in later]
        differences = Differences(wide, confidence, tested)
        review_options(wide)
        is_copy = pl.lit(False) if on is not None else _is_copy(by_name(y_score), threshold)

        def tables(findings: Findings) -> Iterator[pl.DataFrame]:
            estimate, _ = differences.run(findings)
            yield paired_tests(Estimate(estimate.table.with_columns(is_copy=is_copy)), confidence, adjust, looks=looks)

        return wide.result(fields, tables)

    return on_paired_rows(request, fields, compared)


def _is_copy(models: Mapping[str, Prediction], threshold: object) -> pl.Expr:
    """Whether a `model` is its `baseline` under another name: the same column, cut at the same threshold."""

    def identity_of(name: str) -> object:
        scores = models[name]
        columns = identity(*map(as_expr, score_columns(scores)))
        classes = list(scores) if isinstance(scores, Mapping) else None
        return columns, classes, threshold[name] if isinstance(threshold, Mapping) else None

    identities = list(map(identity_of, models))
    originals = dict(zip(models, map(identities.index, identities), strict=True))
    return pl.col("model").replace_strict(originals) == pl.col("baseline").replace_strict(originals)


def _baseline_first(request: Request, baseline: str | None) -> Request:
    """The request with the baseline as its first model."""
    if baseline is None:
        return request
    if baseline not in request.models:
        raise InputError(f"there is no model {show(baseline)}. {suggestion(str(baseline), request.models)}")
    return replace(request, models={baseline: request.models[baseline], **request.models})
