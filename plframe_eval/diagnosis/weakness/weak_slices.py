"""The slices on which a model does worse than on the other rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.diagnosis.weakness.conditions import Binned, binned, can_be_searched
from plframe_eval.diagnosis.weakness.halves import Halves
from plframe_eval.diagnosis.weakness.slice_search import Conjunction, SliceSearch
from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.errors import InputError, require_count, show, warn, warn_unused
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

CALLER = "weak_slices"
_NUMBERS = ["share", "value", "rest_value", "difference", "lower", "upper"]
_FIELDS: dict[str, pl.DataType] = {
    "slice": pl.String(),
    "n": pl.Int64(),
    **dict.fromkeys([*_NUMBERS, "p_adjusted"], pl.Float64()),
}


@same_kind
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
    """Conditions under which one model does worse than on the other rows, the worst first.

    They are found on a random half of the rows, or of the clusters or ranked lists, and measured on the other half, so
    noise gives an empty table. The columns are `slice, n, share, value, rest_value, difference, lower, upper,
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
        The level of `lower, upper`, which bound `difference`. A slice is listed if it is worse than the rest with a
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
        require_count(CALLER, argument, value, least=1)
    metrics = resolve_metrics(CALLER, metric)
    confidence = Confidence.of(CALLER, ci, "auto", cluster, 1000, seed)
    source, categories = with_categories(CALLER, frame)
    names = _searched(source, over)
    row = unused_name("row", source.collect_schema())
    keys = [as_expr(name).alias(str(at)) for at, name in enumerate([row, *names])]
    is_lazy = isinstance(frame, pl.LazyFrame)
    warn_unused(CALLER, "on an eager frame, whose rows are already here", client=client is not None and not is_lazy)
    request = Request.of(
        CALLER,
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
        raise InputError(f"{CALLER}: takes one model and one metric. Call it once for each.")
    options = {"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average}
    if average == "per_class":
        raise InputError(f'{CALLER}: with average="per_class" the metric would not be one number. Choose an average.')
    sign = -1 if require_direction(CALLER, metrics[0]) else 1
    Measures(request, options).add(next(iter(request.models)), request.metrics[0])  # Refuses wrong types at once.
    review_options(request, request.metrics, options)

    def run() -> pl.DataFrame:
        halves = Halves.of(request, options, confidence)
        sample, losses = halves.searched(names)
        columns = {
            name: binned(sample[working], is_category=name in categories, min_rows=min_rows)
            for name, working in zip(names, halves.over, strict=True)
        }
        _warn_of_ids(columns, sample.height)
        slices = list(SliceSearch(list(columns.values()), sign * losses, max_depth, min_rows).slices(top))
        sql = partial(_sql, list(columns.values()))
        measured = [
            halves.measured(pl.sql_expr(sql(halves.over, one))).with_columns(slice=pl.lit(sql(names, one)))
            for one in slices
        ]
        return _confirmed(pl.concat(measured), sign, confidence, min_rows) if slices else pl.DataFrame(schema=_FIELDS)

    return deferred(run, _FIELDS) if is_lazy else run()


def _searched(source: pl.LazyFrame, over: Columns) -> list[str]:
    """The names of the columns to search."""
    names, schema = [], source.collect_schema()
    for column in expanded(CALLER, source, over):
        if not isinstance(column, str):
            raise InputError(
                f"{CALLER}: a slice must name its columns, so add {column} to the frame, and pass its name."
            )
        if not can_be_searched(schema[column]):
            raise InputError(
                f"{CALLER}: over= cannot search {show(column)}, which holds {schema[column]}. "
                "Leave it out, or convert it to text, numbers or times."
            )
        names.append(column)
    if not names:
        raise InputError(f"{CALLER}: over= names no column. Pass those that may tell weak rows from others.")
    return list(dict.fromkeys(names))


def _warn_of_ids(columns: Mapping[str, Binned], height: int) -> None:
    for name, column in columns.items():
        if is_text(column.dtype) and not column.values and height >= 1000 and (column.fine.bins == 0).any():
            warn(
                CALLER,
                f"no level of {show(name)} has min_rows rows, so only its nulls were tried. Is it an id?",
            )


def _sql(columns: Sequence[Binned], names: Sequence[str], conditions: Conjunction) -> str:
    return " AND ".join(columns[at].sql(names[at], start, stop) for at, (start, stop, _) in sorted(conditions.items()))


def _confirmed(table: pl.DataFrame, sign: int, confidence: Confidence, min_rows: int) -> pl.DataFrame:
    """Of the measured slices, those that are worse than the rest beyond chance."""
    from scipy.special import ndtr

    worse_by, at_least = sign * pl.col("difference"), pl.col("lower") if sign > 0 else -pl.col("upper")
    # The interval's reach towards zero stands for the standard error, so that the two agree and both allow for skew.
    z = table.select(confidence.z * worse_by / (worse_by - at_least)).to_series().to_numpy()
    table = table.with_columns(p=pl.Series(2 * ndtr(-z), nan_to_null=True).clip(upper_bound=1))
    tested = table.filter(pl.min_horizontal("n", "rest") >= min_rows).with_columns(
        share=pl.col("n") / (pl.col("n") + pl.col("rest")), p_adjusted=adjusted(pl.col("p"), "holm")
    )
    listed = tested.filter(pl.col("p_adjusted") < 1 - confidence.level)
    return listed.sort(worse_by, descending=True, maintain_order=True).select(list(_FIELDS))
