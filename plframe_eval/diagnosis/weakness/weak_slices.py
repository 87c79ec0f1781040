"""The slices on which a model does worse than its own predictions lead one to expect."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.diagnosis.weakness.conditions import Binned, binned, can_be_searched
from plframe_eval.diagnosis.weakness.excess import Fault
from plframe_eval.diagnosis.weakness.halves import MEASURED, Halves
from plframe_eval.diagnosis.weakness.slice_search import Conjunction, Find, SliceSearch, above_level
from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.errors import InputError, public, require_count, show, warn, warn_unused
from plframe_eval.evaluation.options import review_options
from plframe_eval.inputs.columns import Column, Columns, as_expr, unused_name
from plframe_eval.inputs.frames import Frame, deferred, same_kind, with_categories
from plframe_eval.inputs.labels import Label, is_text
from plframe_eval.inputs.selectors import expanded
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import require_direction
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.p_values import adjusted

_NUMBERS = ["share", "value", "rest_value", "difference", "lower", "upper"]
_FIELDS: dict[str, pl.DataType] = {
    "slice": pl.String(),
    "n": pl.Int64(),
    **dict.fromkeys([*_NUMBERS, "p_adjusted"], pl.Float64()),
}


@same_kind
@public
def weak_slices(
    frame: Frame,
    y_true: Column,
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
    """Conditions under which one model does worse than its own predictions lead one to expect, the worst first.

    Rows that are only hard, such as those with a probability near a half, are not listed. Predicted labels, ranked
    lists and ranges say nothing of the loss to expect, so their slices need only be worse than the other rows.

    Slices are found on a random half of the rows, or of the clusters or ranked lists, and measured on the other half,
    so noise gives an empty table. The columns are `slice, n, share, value, rest_value, difference, lower, upper,
    p_adjusted`, all of the measuring half. `slice` is SQL: `frame.filter(pl.sql_expr(slice))` gives its rows.

    Parameters
    ----------
    over
        Names or selectors of the columns to search: levels of text and Booleans, ranges of numbers and times, and
        missing values. A level with fewer than `min_rows` rows is passed over, so a column of ids finds nothing.
    metric
        One metric with a better direction.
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
    confidence = Confidence.of(ci, "auto", cluster, 1000, seed)
    source, categories = with_categories(frame)
    names = _searched(source, over)
    row = unused_name("row", source.collect_schema())
    keys = [as_expr(name).alias(str(at)) for at, name in enumerate([row, *names])]
    is_lazy = isinstance(frame, pl.LazyFrame)
    warn_unused("on an eager frame, whose rows are already here", client=client is not None and not is_lazy)
    request = Request.of(
        source.with_row_index(row),
        y_true,
        y_score,
        sample_weight,
        missing,
        Resources(memory_limit, spill_dir, client if is_lazy else None),
        keys,
        metrics=metrics,
        query=query,
        cluster=cluster,
    )
    if len(request.models) > 1 or len(metrics) > 1:
        raise InputError("takes one model and one metric. Call it once for each.")
    options = {"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average}
    if average == "per_class":
        raise InputError('with average="per_class" the metric would not be one number. Choose an average.')
    require_direction(metrics[0])
    Measures(request, options).add(next(iter(request.models)), request.metrics[0])  # Refuses wrong types at once.
    request.options = options
    review_options(request)

    def run() -> pl.DataFrame:
        halves = Halves.of(request, options, confidence)
        found = search(halves, names, categories, max_depth=max_depth, min_rows=min_rows, top=top)
        return found.select(list(_FIELDS))

    return deferred(run, _FIELDS) if is_lazy else run()


def search(
    halves: Halves,
    names: Sequence[str],
    categories: Collection[str] = (),
    *,
    max_depth: int = 2,
    min_rows: int = 30,
    top: int = 10,
) -> pl.DataFrame:
    """The table of `weak_slices`, with each slice's `fault` and mean `excess`. `names` are those of `halves.over`."""
    sample = halves.sample("searched")
    losses: dict[Fault | None, Array]
    if sample.excess is None:
        rows, plain = halves.losses(sample.rows, names)
        losses = {None: plain}
    else:
        rows, excess = sample.rows, sample.excess
        losses = {fault: above_level(values, excess.weights) for fault, values in excess.faults.items()}
    by_name = {
        name: binned(rows[working], is_category=name in categories, min_rows=min_rows)
        for name, working in zip(names, halves.over, strict=True)
    }
    _warn_of_ids(by_name, rows.height)
    columns = list(by_name.values())
    finds = [
        (fault, find)
        for fault, loss in losses.items()
        for find in SliceSearch(columns, loss, max_depth, min_rows).slices(top)
    ]
    candidates = _distinct(finds, rows.height)[:top]
    measured = [MEASURED.to_frame().with_columns(slice=pl.lit(""))]
    if candidates:
        sample = halves.sample("measured")
    for fault, (_, conditions, _) in candidates:
        condition = pl.sql_expr(_sql(columns, halves.over, conditions))
        figures = halves.measured(halves.rows("measured"), sample, condition, fault)
        measured.append(figures.with_columns(slice=pl.lit(_sql(columns, names, conditions))))
    return _confirmed(pl.concat(measured), halves.sign, halves.confidence.level, min_rows)


def _distinct(finds: Sequence[tuple[Fault | None, Find]], height: int) -> list[tuple[Fault | None, Find]]:
    """The finds that are above chance, the surest first, less those whose rows were mostly found for another fault.

    The surest is always kept: what chance could explain in one half may be clear in the other.
    """
    kept: list[tuple[Fault | None, Find]] = []
    is_found = np.zeros(height, bool)
    for fault, find in sorted(finds, key=lambda pair: -pair[1].score):
        if not kept or (find.score > 0 and is_found[find.rows].mean() < 0.5):
            kept.append((fault, find))
            is_found[find.rows] = True
    return kept


def require_searchable(name: str, dtype: pl.DataType) -> None:
    """Refuse a column of a type on which no condition can be put."""
    if not can_be_searched(dtype):
        raise InputError(
            f"over= cannot search {show(name)}, which holds {dtype}. "
            "Leave it out, or convert it to text, numbers or times."
        )


def _searched(source: pl.LazyFrame, over: Columns) -> list[str]:
    """The names of the columns to search."""
    names, schema = [], source.collect_schema()
    for column in expanded(source, over):
        if not isinstance(column, str):
            raise InputError(f"a slice must name its columns, so add {column} to the frame, and pass its name.")
        require_searchable(column, schema[column])
        names.append(column)
    if not names:
        raise InputError("over= names no column. Pass those that may tell weak rows from others.")
    return list(dict.fromkeys(names))


def _warn_of_ids(columns: Mapping[str, Binned], height: int) -> None:
    for name, column in columns.items():
        if is_text(column.dtype) and not column.values and height >= 1000 and (column.fine.bins == 0).any():
            warn(f"no level of {show(name)} has min_rows rows, so only its nulls were tried. Is it an id?")


def _sql(columns: Sequence[Binned], names: Sequence[str], conditions: Conjunction) -> str:
    return " AND ".join(columns[at].sql(names[at], start, stop) for at, (start, stop, _) in sorted(conditions.items()))


def _confirmed(table: pl.DataFrame, sign: int, level: float, min_rows: int) -> pl.DataFrame:
    """Of the measured slices, those that are weak beyond chance."""
    tested = table.filter(pl.min_horizontal("n", "rest") >= min_rows).with_columns(
        share=pl.col("n") / (pl.col("n") + pl.col("rest")), p_adjusted=adjusted(pl.col("p_value"), "holm")
    )
    listed = tested.filter(pl.col("p_adjusted") < 1 - level)
    worst_first = listed.sort(sign * pl.col("difference"), descending=True, nulls_last=True, maintain_order=True)
    return worst_first.select(*_FIELDS, "fault", "excess")
