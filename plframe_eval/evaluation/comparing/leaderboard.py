"""`leaderboard`: the models in order, with the ranks that the paired tests of all pairs leave open."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources, WithinWeight
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, keyword, listing, public, show
from plframe_eval.evaluation.comparing.pairing import on_paired_rows
from plframe_eval.evaluation.options import count_fields, review_options
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import require_direction
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.differences import Differences, all_pairs
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.p_values import paired_tests
from plframe_eval.uncertainty.rank_ranges import RANKING, with_ranks
from plframe_eval.uncertainty.stand_ins import Proxy, with_stand_ins
from plframe_eval.uncertainty.unscored import plan_same_rows


@same_kind
@public
def leaderboard(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    metric: MetricLike,
    by: Columns | None = None,
    within: Columns | None = None,
    within_weight: WithinWeight = "size",
    on: Columns | None = None,
    ci: float = 0.95,
    method: Method = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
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
    """Rank models by one metric, and say which ranks chance could explain.

    The columns are `*by, rank, model, value, lower, upper, best_rank, worst_rank, n`. With confidence `ci`, every
    model's true rank lies from its `best_rank` to its `worst_rank`, all at once. Those with a `best_rank` of 1 could be
    the best. The ranges come from the paired tests of all pairs, adjusted by Holm's method, so they can separate two
    models whose own intervals, `lower` to `upper`, overlap. Where the rows support no test, every model could have any
    rank. With `time`, the ranges need a span that is much longer than the models' good and bad spells.

    Equal values share the better rank, as in 1, 1, 3. A model whose value is undefined comes last, with null ranks. A
    model also gets no `rank`, and beats no other, if its mean leaves out a stratum or a class that another model's mean
    includes.

    Parameters
    ----------
    y_score
        Two or more models, as for `evaluate`; or, with `on`, one column that holds the scores of all.
    metric
        One metric, of which higher or lower is better.
    by
        Columns to slice by. Each slice is a leaderboard of its own, whose ranges hold together with the chance `ci`.
    on
        For long predictions, the columns that say which row a prediction is for, as for `compare`.
    method
        As for `evaluate`. Under "auto" the tests of a ROC AUC take the delta method, which sorts each model only once.
    missing
        "drop" leaves out the rows that lack a truth, a weight or every model's score. A row that only some models
        scored is still refused, since a model could rise by skipping what it gets wrong. Count a missing answer as
        wrong, with `fill_null(False)`. For a top-k metric, an item without a score is a miss.
    frame, y_true, within, ci, cluster, time, n_resamples, seed, threshold, inclusive, average, query
        As for `evaluate`.
    within_weight, proxy, sample_weight, pos_label, memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice and model, the best first. `query` and `within` add their counts, as in `evaluate`.

    See Also
    --------
    compare : With `pairs="all"`, the difference and the test of each pair.
    sample_size : How many rows it takes to separate two models.
    plot.leaderboard : Draws the result.

    Examples
    --------
    >>> y = pl.col("y")
    >>> fitted = pl.DataFrame({"y": range(40)}).with_columns(a=y + y % 5, b=y + y % 4 + 0.6, c=y + 9)
    >>> board = pe.leaderboard(fitted, "y", ["c", "b", "a"], metric="mae")
    >>> board.select("rank", "model", "best_rank", "worst_rank").rows()
    [(1, 'a', 1, 2), (2, 'b', 1, 2), (3, 'c', 3, 3)]
    """
    wanted = resolve_metrics(metric)
    if len(wanted) > 1:
        raise InputError(f"ranks by one metric; got {listing(each.name for each in wanted)}. Ask for each in turn.")
    higher_is_better = require_direction(wanted[0])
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
    fields = RANKING | count_fields(request)

    def ranked(wide: Request) -> pl.DataFrame | pl.LazyFrame:
        """The result for a request that has a score column for each model."""
        (wide_metric,) = wide.metrics
        pairs = all_pairs(list(wide.models))
        differences = Differences(wide, confidence, pairs, prefers_delong=False, have_same_rows=True)
        differences.want_values()
        review_options(wide)
        require_same_rows = None
        if missing == "drop" and not wide_metric.per_query:
            are_scored = {model: differences.is_scored(model, wide_metric) for model in wide.models}
            require_same_rows = plan_same_rows(wide.survey, are_scored)

        def tables(findings: Findings) -> Iterator[pl.DataFrame]:
            if require_same_rows:
                require_same_rows(findings)
            of_pairs, of_models = differences.run(findings)
            values = pl.concat([estimate.intervals(confidence) for estimate in of_models], how="diagonal_relaxed")
            _require_one_value(values, wide_metric.name)
            tests = paired_tests(Estimate(of_pairs.table.with_columns(is_copy=False)), confidence, "none")
            yield with_ranks(_with_gaps(values, tests), tests, confidence.level, higher_is_better=higher_is_better)

        return wide.result(fields, tables)

    return on_paired_rows(request, fields, ranked)


def _require_one_value(values: pl.DataFrame, name: str) -> None:
    """Refuse a metric whose values are named for classes, as in `f1[cat]`."""
    if (values["metric"] != name).any():
        raise InputError(
            f"{show(name)} has a value for each class here, and a ranking needs one for each model. "
            f"Pass {keyword('average', 'macro')}."
        )


def _with_gaps(values: pl.DataFrame, tests: pl.DataFrame) -> pl.DataFrame:
    """The values with `has_gaps`: whether the model has no value for rows that another has one for."""
    as_model = tests.filter(pl.col("n_unscored") > 0).select(SLICE, "model")
    as_baseline = tests.filter(pl.col("baseline_n_unscored") > 0).select(SLICE, model="baseline")
    with_gaps = pl.concat([as_model, as_baseline]).unique().with_columns(has_gaps=True)
    values = values.join(with_gaps, on=[SLICE, "model"], how="left", maintain_order="left")
    return values.with_columns(pl.col("has_gaps").fill_null(False))
