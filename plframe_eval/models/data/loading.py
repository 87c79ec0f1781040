"""From a call's frame and arguments to each model's rows: choose the columns, read them, split them and check them.

Each model declares its `Traits` before anything is read. `load` then gives it `FitRows`: all the rows of a `Table`,
with the `Plan` that `folds=` makes of them. The table's `Task` names the features, the target and the weights. Each
expression is computed once, and only the columns that are used are read.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import (
    Column,
    Columns,
    as_expr,
    as_list,
    expanded,
    name_of,
    require_columns,
    unused_name,
    with_matrices_spread,
)
from plframe_eval.inputs.frames import Frame, collected, with_categories
from plframe_eval.inputs.guard import all_pass
from plframe_eval.inputs.labels import Label, as_levels, positive_label, require_label_type
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.file_lists import with_listed_files
from plframe_eval.inputs.queries.steadiness import is_steady, steadied
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Missing, Values
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.selection import (
    features_of,
    require_no_target_bins,
    require_row_wise,
    roots,
    single,
    target_names,
)
from plframe_eval.models.data.separation import are_stored, separations
from plframe_eval.models.data.table import Table, is_clean
from plframe_eval.models.data.task import Task
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.plan import Cells, Plan
from plframe_eval.splits.plans.resolve import require_order, resolve, with_whole_lists
from plframe_eval.splits.plans.roles import OUT
from plframe_eval.splits.plans.schemes import Folds, columns_of, columns_read

# A query with fewer values than this is collected even if it could stream: one read is quicker than several.
MOST_COLLECTED_VALUES = 2**24
_MOST_CLASSES = 1000


@dataclass(frozen=True)
class Output:
    """One kind of prediction that a model may make. It decides which metrics can judge the model."""

    # Whether a target of more than two classes gives a struct with a field for each, and not a number.
    by_class: bool
    # A number or a probability ("value"), a score that only ranks, or a hard label as 0 and 1.
    scale: Literal["value", "score", "label"] = "value"
    # The columns that it makes beside `prediction`.
    extras: tuple[str, ...] = ()
    # If `prediction` is a struct of quantiles, their levels in ascending order.
    levels: tuple[float, ...] = ()


@dataclass(frozen=True)
class Traits:
    """What a model, or a list of metrics, reads and makes. All of it is known before any row is read."""

    # The kinds of prediction that it may make. A search over several models may make several.
    outputs: tuple[Output, ...] = ()
    # Whether it can work through a query in batches, so that the rows need not be held.
    streams: bool = False
    # Whether it takes a numeric target as classes.
    classes: bool = False
    # Whether it needs `features=`.
    features: bool = True
    # The columns that it reads beside the features. None means all of them.
    columns: tuple[Column, ...] | None = ()
    # Its own `inner_folds=`.
    folds: "tuple[Folds | None, ...]" = ()
    # Its own `query=` columns.
    queries: tuple[Column, ...] = ()
    # Which of the call's options "threshold" and "query" it uses.
    defaults: frozenset[str] = frozenset()
    # The columns that its metrics' options read.
    scored: tuple[Column, ...] = ()
    # The columns that it reads if the frame has them. A pipeline's steps may make them instead.
    optional: tuple[str, ...] = ()
    # Those of them that a pipeline's steps read in the rows that it predicts. They can leak as features can.
    step_inputs: tuple[str, ...] = ()


def joint(members: Iterable[Traits]) -> Traits:
    """The traits of a call or a model that has all these members."""
    members = list(members)

    def united(name: str) -> tuple[Any, ...]:
        return tuple(item for member in members for item in getattr(member, name) if item is not None)

    return Traits(
        outputs=tuple(dict.fromkeys(united("outputs"))),
        streams=all(member.streams for member in members),
        classes=any(member.classes for member in members),
        features=any(member.features for member in members),
        columns=None if any(member.columns is None for member in members) else united("columns"),
        folds=united("folds"),
        queries=united("queries"),
        defaults=frozenset(united("defaults")),
        scored=united("scored"),
        optional=united("optional"),
        step_inputs=united("step_inputs"),
    )


def load(
    frame: Frame,
    traits: Traits,
    features: Mapping[str, Columns | None],
    target: Column,
    folds: "Folds | None",
    sample_weight: Column | None,
    pos_label: Label | None,
    *,
    missing: Missing | None = None,
    threshold: float | None = None,
    query: Columns | None = None,
    keep: Columns | None = None,
    also_read: Sequence[Column] = (),
    on_cluster: bool = False,
) -> dict[str, FitRows]:
    """All the rows for each model's name in `features`, checked, and with their splits planned.

    The options are those of `cross_validate`. `missing` is None for `fit`, whose model is for use and not for scoring.
    `also_read` are more columns for the table's `input`, and `on_cluster` says that Dask's workers will read the rows.
    """
    is_final_fit = missing is None
    is_lazy = isinstance(frame, pl.LazyFrame)
    whole, categorical = with_categories(frame)
    with naming_damaged_files(whole):
        # Choose the columns.
        schema = whole.collect_schema()
        all_folds = [folds, *traits.folds]
        target = single(whole, "target", target)
        weight = None if sample_weight is None else single(whole, "sample_weight", sample_weight)
        queries = expanded(whole, query)
        folds = None if folds is None else with_whole_lists(folds, queries)
        kept = expanded(whole, keep)
        reserved = [*as_list(weight), *queries, *traits.queries]
        if isinstance(frame, Mapping):
            features = {name: with_matrices_spread(whole, asked) for name, asked in features.items()}
        chosen = {name: features_of(whole, features[name], target, reserved, all_folds) for name in features}
        all_features = list(chain(*chosen.values()))
        require_row_wise(schema, all_features, traits.scored)
        if leaked := target_names(target).intersection(map(name_of, traits.columns or ())):
            raise InputError(f"{show(leaked.pop())} holds the target, so no key, query or expression may read it.")
        if isinstance(weight, pl.Expr):
            weight = weight.alias(unused_name("sample_weight", [*schema, *map(name_of, [target, *all_features])]))
        used = [target, *all_features, *as_list(weight), *queries, *(traits.columns or ()), *traits.scored]
        derived = _derived(used)

        for scheme in all_folds if is_lazy else ():
            require_order(whole, scheme)

        # Read them. Inner folds must keep apart what stored folds do, which only the other columns show, row for row.
        searches_whole = traits.folds and are_stored(folds)
        whole = steadied(whole) if searches_whole and is_lazy else whole
        narrow = _narrowed(whole, [*used, *kept, *also_read, *chain(*map(columns_of, all_folds))], traits)
        # Even a fit without folds makes several passes, which must see the same rows and derived values, in any order.
        ordered = folds is not None or bool(traits.folds)
        may_stream = (
            is_lazy
            and traits.streams
            and all(is_steady(read, ordered=ordered) for read in (narrow, narrow.with_columns(derived)))
        )
        rows, height = _read(narrow, is_lazy=is_lazy, may_stream=may_stream, on_cluster=on_cluster)
        source = rows.with_columns(derived) if derived else rows.clone()
        for name, asked in features.items():
            require_no_target_bins(whole, asked, chosen[name], source.lazy(), height, name_of(target))
        plain_features = {column for column in all_features if isinstance(column, str)}
        weight_name = None if weight is None else name_of(weight)
        task = Task(
            (),
            name_of(target),
            weight_name,
            pos_label.item() if isinstance(pos_label, np.generic) else pos_label,
            sources=tuple(sorted(roots([target]))),
            categories=tuple(name for name in categorical if name in plain_features and name != weight_name),
            drops_missing=missing == "drop",
        )
        if task.categories:
            # Only features become text: folds and kept columns are read from the input, and keep their values.
            source = source.with_columns(as_levels(schema, task.categories))
        read = rows.collect_schema()
        unread = tuple(name for name in schema if name not in read)
        table = Table(source, height, task, rows.lazy(), kept, derived, unread=unread)

        # Split them. Only a final fit may do without folds, and `resolve` refuses None.
        has_classes = traits.classes or pos_label is not None or not source.collect_schema()[task.target].is_numeric()
        plan = None
        if folds is not None or not is_final_fit:
            plan = resolve(table.input, cast("Folds", folds), height, target=target, has_classes=has_classes)
        kept_apart = (
            separations(whole if searches_whole else table.input, folds, plan[0]) if plan and traits.folds else ()
        )
        if plan and not is_final_fit:
            table = _without_unused_rows(table, plan)
        elif plan and isinstance(plan[0].layout, Named):
            # Where there are dev rows to choose on, a final fit leaves the test rows out, so they can still judge it.
            table = _without_unused_rows(table, plan.selection())

        # Check them.
        advice = "Drop those rows first." if is_final_fit else 'Pass missing="drop" to leave those rows out.'
        table = _checked(table, list(map(name_of, queries)), advice)
        if has_classes:
            task = _with_classes(table)

    cells = Cells.whole(height)
    backtest = folds if isinstance(folds, ForwardSplits) else None
    query_names = tuple(map(name_of, queries))
    unsplit = FitRows(table, cells, cells.copies, threshold, query_names, separations=kept_apart, backtest=backtest)
    all_rows = unsplit.split_by(plan) if plan else unsplit
    # Models of the same features share a table, and so what it caches.
    names = {model: tuple(map(name_of, columns)) for model, columns in chosen.items()}
    tables = {columns: replace(table, task=replace(task, features=columns)) for columns in names.values()}
    return {model: replace(all_rows, table=tables[columns]) for model, columns in names.items()}


def _derived(columns: Sequence[Column]) -> list[pl.Expr]:
    """The expressions among the columns, each once. Two different columns of one name are refused."""
    by_name: dict[str, Column] = {}
    for column in columns:
        name = name_of(column)
        if not as_expr(by_name.setdefault(name, column)).meta.eq(as_expr(column)):
            raise InputError(f"two different columns are called {show(name)}. Rename one with .alias().")
    return [column for column in by_name.values() if isinstance(column, pl.Expr)]


def _narrowed(frame: pl.LazyFrame, columns: Sequence[Column], traits: Traits) -> pl.LazyFrame:
    """The frame with only what these columns are computed from, unless a model or a selector may read anything."""
    schema = frame.collect_schema()
    require_columns(schema, columns)
    names = columns_read(columns)
    if names is None or traits.columns is None:
        return frame
    return frame.select(as_expr(name) for name in schema if name in names or name in traits.optional)


def _read(
    query: pl.LazyFrame, *, is_lazy: bool, may_stream: bool, on_cluster: bool
) -> tuple[pl.DataFrame | pl.LazyFrame, int]:
    """The query's rows and their number. They stay a query only if they `may_stream` and are many."""
    # Workers have other working folders, and a folder's files may change while they run, so the files are listed now.
    if may_stream and (streamed := with_listed_files(query) if on_cluster else query) is not None:
        height = streamed.select(pl.len()).collect().item()
        if height * len(query.collect_schema()) > MOST_COLLECTED_VALUES:
            return streamed, height
    rows = query.collect(engine="auto" if is_lazy else "in-memory")
    return rows, rows.height


def _without_unused_rows(table: Table, plan: Plan) -> Table:
    """The table without the rows that are out of every split. A cell is the rows that have the same role in each."""
    is_used = {cells: np.zeros(cells.count, bool) for cells in plan.cells}
    for split in plan:
        is_used[split.cells] |= split.roles != OUT
    if any(used[cells.sizes > 0].all() for cells, used in is_used.items()):
        return table
    return table.restricted(np.logical_or.reduce([used[cells.codes] for cells, used in is_used.items()]))


def _checked(table: Table, queries: Sequence[str], advice: str) -> Table:
    """The table, once its target and weights keep the input rules. `advice` says what to do about missing values.

    If the task drops missing values, the rows that have any take no part, nor do those that lack one of `queries`.
    """
    query = table.source.lazy()
    schema = query.collect_schema()
    target, *weights = outcome = [Values(name, as_expr(name), schema[name], Reducer()) for name in table.task.outcome]
    require_label_type(target)
    # The query below would take as long as a small fit.
    is_plain = table.height and table.mask is None and not (weights or table.is_streamed or table.task.drops_missing)
    if is_plain and is_clean(table.frame[table.task.target]):
        return table
    checks = [column.check_complete(advice) for column in outcome] + [column.check_weights() for column in weights]
    if target.dtype.is_float():
        checks.append(target.check_finite())
    if table.task.drops_missing:
        keys = [Values(name, as_expr(name), schema[name], Reducer()) for name in queries]
        is_complete = ~pl.any_horizontal(column.is_missing for column in [*outcome, *keys])
        table = table.restricted(query.select(is_complete).collect().to_series().to_numpy())
    if table.mask is not None:
        query = query.filter(table.mask)
    failed = pl.any_horizontal(check.flag for check in checks)
    n_rows, has_failed = collected(query.select(pl.len(), failed=failed), table.height).row(0)
    if has_failed:
        # This raises the error. It calls back into Python, which costs more than a small fit does.
        query.select(all_pass(checks)).collect()
    if not n_rows:
        raise InputError("the frame has no rows to learn from.")
    return table


def _with_classes(table: Table) -> Task:
    """The table's task with the target's classes. It has none if there is only one."""
    task = table.task
    labels = pl.Series(dtype=table.source.collect_schema()[task.target])
    for _, batch in table.batches([task.target]):
        distinct = batch.to_series().alias("").unique()
        labels = (pl.concat([labels, distinct]).unique() if len(labels) else distinct).sort()
        if len(labels) > _MOST_CLASSES:
            break
    if task.pos_label is None and len(labels) > 2:
        if len(labels) > _MOST_CLASSES or (labels.dtype.is_numeric() and (labels.cast(pl.Float64) % 1 != 0).any()):
            raise InputError(
                f"the model or a metric needs classes, but the target {show(task.target)} holds fractions or "
                f"over {_MOST_CLASSES:,} values: {listing(labels.head(9))}. Use a regression model and metric."
            )
    elif labels[0] == positive_label(task.target, labels, task.pos_label):
        labels = labels.reverse()
    if len(labels) > 1:
        return replace(task, classes=tuple(labels), class_names=tuple(labels.cast(pl.String)))
    if task.pos_label is not None:
        raise InputError(f"the target {show(task.target)} holds only {listing(labels)}; it needs two classes.")
    return task
