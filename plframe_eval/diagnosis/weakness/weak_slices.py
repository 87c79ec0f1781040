"""`weak_slices`: the slices on which a model does worse than its own predictions lead one to expect.

A *slice* here is the rows that meet a few conditions, such as `"town" = 'c' AND "age" >= 60`. The rows are cut into two
random halves. A sample of one is searched for slices that show a *fault*: a way of being wrong, such as more loss than
expected. The other half then tests each slice that the search found.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.diagnosis.weakness.conditions import binned, can_be_searched
from plframe_eval.diagnosis.weakness.excess import excess_of
from plframe_eval.diagnosis.weakness.sampling import halves, numbered, row_losses, sampled, unit_losses, worse_sign
from plframe_eval.diagnosis.weakness.slice_search import Find, SliceSearch
from plframe_eval.diagnosis.weakness.slice_tests import tested_slice
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.errors import InputError, public, require_count, show, warn, warn_unused
from plframe_eval.evaluation.evaluate import plan_measures
from plframe_eval.evaluation.options import require_thresholds, review_options
from plframe_eval.inputs.columns import Column, Columns, expanded
from plframe_eval.inputs.frames import Frame, deferred, same_kind, with_categories
from plframe_eval.inputs.labels import Label, is_text
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import require_direction
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.p_values import adjusted

_FIELDS: dict[str, pl.DataType] = {
    "slice": pl.String(),
    "n": pl.Int64(),
    **dict.fromkeys(["share", "value", "rest_value", "difference", "lower", "upper", "p_adjusted"], pl.Float64()),
}
_TESTED = _FIELDS | {"rest": pl.Int64(), "fault": pl.String(), "excess": pl.Float64(), "p_value": pl.Float64()}
# Among fewer rows than this, even a column that is no id may well have no level of `min_rows` rows.
_ROWS_TO_SUSPECT_IDS = 1000


@same_kind
@public
def weak_slices(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    over: Columns,
    metric: MetricLike = "log_loss",
    max_depth: int = 2,
    min_rows: int = 30,
    top: int = 10,
    ci: float = 0.95,
    threshold: float | None = None,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    cluster: Columns | None = None,
    seed: int = 0,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Error analysis: search for slices in which a model does worse than its own predictions imply, the worst first.

    Rows that are only hard, such as those with a probability near a half, are not listed. Predicted labels, ranked
    lists and ranges say nothing of the loss to expect, so their slices need only be worse than the other rows.

    Slices are found on a random half of the rows, or of the clusters or ranked lists, and measured on the other half,
    so chance patterns are seldom listed. If rows belong together, pass `cluster`, or one user's chance errors will look
    like a pattern. The columns are `slice, n, share, value, rest_value, difference, lower, upper, p_adjusted`, all of
    the measuring half. `slice` is SQL: `frame.filter(pl.sql_expr(slice))` gives its rows.

    Parameters
    ----------
    over
        Names or selectors of the columns to search. A condition is one level of text or of a Boolean, a range of
        numbers or times, or the missing values. Times with a zone are given in UTC. Only the 1,000 most common levels
        with `min_rows` rows are tried, so a column of text ids finds nothing, and gets a warning. With `query`, the
        columns must describe whole lists.
    metric
        One metric with a better direction, such as "mean" where `y_true` is None. Your own metric must have a value for
        a single row.
    max_depth
        The most columns that one slice may name.
    min_rows
        The fewest rows that a slice, and the rest, must have in each half.
    top
        The most slices to measure.
    ci
        The level of `lower, upper`, which bound `difference`. A slice is listed if the test of its weakness has a
        `p_adjusted` below `1 - ci`, which allows by Holm's method for all the slices that were measured.
    seed
        Decides the halves.
    frame, y_true, y_score, threshold, inclusive, average, query, cluster, sample_weight, pos_label, missing
        As for `evaluate`.
    memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each weak slice, with the columns above. `value` is the metric on its `n` rows, which are a `share` of
        the measuring half, and `rest_value` the metric on the others.

    See Also
    --------
    gaps : The differences between slices that you name.

    Notes
    -----
    The search tries every column, and pairs the 20 most promising with all the others. It prefers a small slice that is
    much worse to a large one that is a little worse, and leaves out near copies of what it has found. It holds at most
    262,144 rows of each half, and fewer beyond 16 columns. So among 10 million rows, a slice needs about 1,500 to be
    seen.

    Examples
    --------
    >>> rows = pl.DataFrame({"town": list("abcd") * 100, "y": range(400)})
    >>> rows = rows.with_columns(p=pl.col("y") + pl.col("y") % 3 + 5 * (pl.col("town") == "c"))
    >>> pe.weak_slices(rows, "y", "p", over="town", metric="mae")["slice"].to_list()
    ['"town" = \\'c\\'']
    """
    for argument, value in {"max_depth": max_depth, "min_rows": min_rows, "top": top}.items():
        require_count(argument, value, least=1)
    metrics = resolve_metrics(metric)
    confidence = Confidence.of(ci, "auto", cluster, Confidence.n_resamples, seed)
    source, categories = with_categories(frame)
    if not (searched := expanded(source, over)):
        raise InputError("over= names no column. Pass those that may tell weak rows from others.")
    for column in searched:
        if not isinstance(column, str):
            raise InputError(f"a slice must name its columns, so add {column} to the frame, and pass its name.")
    is_lazy = isinstance(frame, pl.LazyFrame)
    warn_unused("on an eager frame, whose rows are already here", client=client is not None and not is_lazy)
    request = Request.of(
        source,
        y_true,
        y_score,
        sample_weight,
        missing,
        Resources(memory_limit, spill_dir, client if is_lazy else None),
        metrics=metrics,
        options={"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average},
        carried={"over": searched},
        query=query,
        cluster=cluster,
    )
    # A lazy call too refuses wrong arguments and types at once.
    _searched_columns(request)
    if len(request.models) > 1 or len(metrics) > 1:
        raise InputError("takes one model and one metric. Call it once for each.")
    if average == "per_class":
        raise InputError('with average="per_class" the metric would not be one number. Choose an average.')
    require_direction(metrics[0])
    require_thresholds(request)
    plan_measures(request)
    review_options(request)

    def run() -> pl.DataFrame:
        return search_slices(request, confidence, categories, max_depth, min_rows, top).drop("fault", "excess")

    return deferred(run, _FIELDS) if is_lazy else run()


def search_slices(
    request: Request,
    confidence: Confidence,
    categories: Collection[str] = (),
    max_depth: int = 2,
    min_rows: int = 30,
    top: int = 10,
) -> pl.DataFrame:
    """The table of `weak_slices`, with each slice's `fault` and the mean evidence of it, `excess`.

    The request has one model and one metric, and carries the columns to search as "over". Those named in `categories`
    have levels even if they hold numbers.
    """
    over = _searched_columns(request)
    request, n_rows = numbered(request, list(over.values()))
    searched, measured = halves(request, confidence.seed)
    rows, losses = _losses(sampled(searched, n_rows / 2, confidence.seed), confidence)
    columns = [
        binned(rows[working], is_category=name in categories, min_rows=min_rows) for name, working in over.items()
    ]
    for name, column in zip(over, columns, strict=True):
        has_only_rare_levels = is_text(column.dtype) and not column.values and (column.fine.bins == 0).any()
        if has_only_rare_levels and rows.height >= _ROWS_TO_SUSPECT_IDS:
            warn(f"no level of {show(name)} has min_rows rows, so only its nulls were tried. Is it an id?")
    finds = [
        find._replace(fault=fault)
        for fault, loss in losses.items()
        for find in SliceSearch(columns, loss, max_depth, min_rows).slices(top)
    ]

    def sql(find: Find, names: list[str]) -> str:
        """The find's conditions, where the columns have these names."""
        return " AND ".join(columns[at].sql(names[at], bins) for at, bins in sorted(find.conditions.items()))

    candidates = _distinct(finds, rows.height)[:top]
    excess = excess_of(sampled(measured, n_rows / 2, confidence.seed), confidence) if candidates else None
    tested = []
    for find in candidates:
        figures = tested_slice(measured, pl.sql_expr(sql(find, list(over.values()))), excess, find.fault, confidence)
        if figures and min(figures["n"], figures["rest"]) >= min_rows:
            tested.append(figures | {"slice": sql(find, list(over))})

    table = pl.DataFrame(tested, _TESTED).with_columns(
        share=pl.col("n") / (pl.col("n") + pl.col("rest")), p_adjusted=adjusted(pl.col("p_value"), "holm")
    )
    weak = table.filter(pl.col("p_adjusted") < 1 - confidence.level).drop("rest", "p_value")
    return weak.sort(worse_sign(request) * pl.col("difference"), descending=True, nulls_last=True, maintain_order=True)


def _searched_columns(request: Request) -> dict[str, str]:
    """The working name of each column to search, by the user's. It refuses a type on which no condition can be put."""
    over = {request.names[working]: working for working in request.carried["over"]}
    for name, working in over.items():
        if not can_be_searched(dtype := request.dtype(working)):
            raise InputError(
                f"over= cannot search {show(name)}, which holds {dtype}. "
                "Leave it out, or convert it to text, numbers or times."
            )
    return over


def _losses(sample: Request, confidence: Confidence) -> tuple[pl.DataFrame, Mapping[Any, Array]]:
    """The rows to search, or one for each ranked list, and by fault how far each of them shows it.

    Where the predictions do not say what loss to expect, the one fault is None, and stands for a worse metric.
    """
    rows = sample.query.collect()
    if (excess := excess_of(sample, confidence)) is not None:
        return rows, excess.losses()
    if not (lists := sample.units["query"]):
        return rows, {None: row_losses(sample, confidence)}
    for working in sample.carried["over"]:
        if rows.n_unique([*lists, working]) > rows.n_unique(lists):
            raise InputError(
                f"top-k metrics score whole lists, so {show(sample.names[working])} must be the same in all "
                "rows of a query. Search columns that describe the user or the query."
            )
    return rows.unique(lists, keep="first").sort(lists, nulls_last=True), {None: unit_losses(sample, lists)}


def _distinct(finds: Iterable[Find], height: int) -> list[Find]:
    """The finds that are above chance, the surest first, less those whose rows were mostly found for another fault.

    The surest is always kept: what chance could explain in one half may be clear in the other.
    """
    kept: list[Find] = []
    is_taken = np.zeros(height, bool)
    for find in sorted(finds, key=lambda find: -find.score):
        if not kept or (find.score > 0 and is_taken[find.rows].mean() < 0.5):
            kept.append(find)
            is_taken[find.rows] = True
    return kept
