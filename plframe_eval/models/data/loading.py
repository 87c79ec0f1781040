"""From a call's arguments to its folds and tables: each expression is computed once, on the columns it needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.categories import as_levels
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, require_columns, unused_name
from plframe_eval.inputs.frames import Frame, with_categories
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import is_steady
from plframe_eval.models.data.fit_rows import Call, Rows
from plframe_eval.models.data.selection import answers, expanded, features_of, fold_columns, require_fair, roots, single
from plframe_eval.models.data.separation import Separation, separations
from plframe_eval.models.data.table import Mask, Table
from plframe_eval.models.data.task import Task
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.plan import Plan
from plframe_eval.splits.plans.resolve import checked_query, resolve
from plframe_eval.splits.plans.roles import DEV, OUT, TEST
from plframe_eval.splits.plans.schemes import Folds, columns_of, columns_read

# A query with fewer values than this is collected even if it could stream: one read is quicker than several.
MOST_COLLECTED_VALUES = 2**24


@dataclass(frozen=True)
class Needs:
    """What some models and metrics ask of the input. `columns` are read beside the features; None is all of them.

    `folds` are the models' own inner folds, and `queries` their own `query=` columns. `defaults` names the options of
    `cross_validate` that a model takes over.
    """

    streams: bool = False
    classes: bool = False
    features: bool = True
    columns: tuple[Column, ...] | None = ()
    folds: "tuple[Folds | None, ...]" = ()
    queries: tuple[Column, ...] = ()
    defaults: frozenset[str] = frozenset()


def joint(needs: Iterable[Needs]) -> Needs:
    needs = list(needs)
    reads_all = any(one.columns is None for one in needs)
    return Needs(
        all(one.streams for one in needs),
        any(one.classes for one in needs),
        any(one.features for one in needs),
        None if reads_all else tuple(column for one in needs for column in one.columns or ()),
        tuple(folds for one in needs for folds in one.folds if folds is not None),
        tuple(column for one in needs for column in one.queries),
        frozenset(option for one in needs for option in one.defaults),
    )


@dataclass(frozen=True)
class Request:
    """A public call's arguments. `features` has a list for each model's name."""

    caller: str
    features: Mapping[str, Columns | None]
    target: Column
    folds: "Folds | None"
    sample_weight: Column | None
    pos_label: Label | None
    # Whether the fitted models are only scored and then dropped, as in cross_validate.
    is_trial: bool = False
    drops_missing: bool = False
    query: Columns | None = None
    keep: Columns | None = None


@dataclass(frozen=True)
class Loaded:
    """`source` has the input's own columns, and gives its rows in the order that `plan` and `tables` number them."""

    source: pl.LazyFrame
    plan: Plan | None
    tables: dict[str, Table]
    query: tuple[str, ...]
    keep: Sequence[Column]
    separations: tuple[Separation, ...]

    def rows(self, call: Call, name: str) -> Rows:
        """All of a model's rows. They keep the plan's cells, so that a final fit reuses what the splits have read."""
        if self.plan is None:
            return Rows(self.tables[name], call)
        return Rows(self.tables[name], call, separations=self.separations).split_by(self.plan)


def load(frame: Frame, request: Request, needs: Needs) -> Loaded:
    query, categorical = with_categories(request.caller, frame)
    with naming_damaged_files(request.caller, query):
        return _load(query, request, needs, categorical, is_lazy=isinstance(frame, pl.LazyFrame))


def _load(given: pl.LazyFrame, request: Request, needs: Needs, categorical: Sequence[str], *, is_lazy: bool) -> Loaded:
    caller, inner_folds = request.caller, [folds for folds in needs.folds if folds is not None]
    if request.is_trial:
        checked_query(caller, given, cast("Folds", request.folds))
    target = single(caller, given, "target", request.target)
    weight = None if request.sample_weight is None else single(caller, given, "sample_weight", request.sample_weight)
    lists, keep = expanded(caller, given, request.query), expanded(caller, given, request.keep)
    folds = expanded(caller, given, [column for one in (request.folds, *inner_folds) for column in fold_columns(one)])
    reserved = [*as_list(weight), *lists, *needs.queries, *folds]
    features = {name: features_of(caller, given, listed, reserved) for name, listed in request.features.items()}
    for listed in features.values():
        require_fair(caller, listed, target, are_stored=not request.is_trial)
    used = [target, *(column for listed in features.values() for column in listed)]
    if isinstance(weight, pl.Expr):
        weight = weight.alias(unused_name("sample_weight", [*given.collect_schema(), *map(name_of, used)]))
    used += [*as_list(weight), *lists, *(needs.columns or ())]
    if leaked := answers(target).intersection(map(name_of, needs.columns or ())):
        raise InputError(f"{show(leaked.pop())} holds the target, so it cannot also be a key or a query.")

    query, derived = _narrowed(caller, given, [*used, *keep], needs, request.folds), _derived(used)
    source: pl.DataFrame | pl.LazyFrame = query.with_columns(derived)
    # Even a fit without folds makes several passes, which must see the same rows and derived values, in any order.
    is_numbered = request.folds is not None or bool(inner_folds)
    streams = needs.streams and is_lazy and all(is_steady(one.lazy(), ordered=is_numbered) for one in (query, source))
    height = query.select(pl.len()).collect().item() if streams else 0
    if height * len(query.collect_schema()) <= MOST_COLLECTED_VALUES:
        collected = query.collect(engine="auto" if is_lazy else "in-memory")
        query, source, height = collected.lazy(), collected.with_columns(derived), collected.height

    plan = None if request.folds is None else resolve(caller, query, request.folds)
    pos_label = request.pos_label.item() if isinstance(request.pos_label, np.generic) else request.pos_label
    task = Task((), name_of(target), None if weight is None else name_of(weight), pos_label)
    # Only features become text: folds and kept columns are read from `query`, and keep their values.
    plain = {one for listed in features.values() for one in listed if isinstance(one, str)}
    if categories := tuple(name for name in categorical if name in plain and name != task.weight):
        source = source.with_columns(as_levels(query.collect_schema(), categories))
    table = Table(caller, source, height, replace(task, sources=tuple(sorted(roots([target]))), categories=categories))
    if plan is not None and (used_rows := _used_rows(plan, request.is_trial)) is not None:
        table = table.restricted(used_rows)
    if request.drops_missing:
        table = table.without_missing()
    remedy = 'Pass missing="drop" to leave those rows out.' if request.is_trial else "Drop those rows first."
    table = table.surveyed(wants_classes=needs.classes, remedy=remedy)

    names = {model: tuple(map(name_of, listed)) for model, listed in features.items()}
    shared = {listed: replace(table, task=replace(table.task, features=listed)) for listed in names.values()}
    tables = {model: shared[listed] for model, listed in names.items()}
    # An eager frame's other columns cost no reading, and may show what a stored fold column keeps apart.
    apart = () if plan is None or not inner_folds else separations(query if is_lazy else given, request.folds, plan[0])
    return Loaded(query, plan, tables, tuple(map(name_of, lists)), keep, apart)


def _derived(columns: Sequence[Column]) -> list[pl.Expr]:
    by_name: dict[str, Column] = {}
    for column in columns:
        if not as_expr(by_name.setdefault(name_of(column), column)).meta.eq(as_expr(column)):
            raise InputError(f"two different columns are called {show(name_of(column))}. Rename one with .alias().")
    return [column for column in by_name.values() if isinstance(column, pl.Expr)]


def _narrowed(
    caller: str, query: pl.LazyFrame, used: Sequence[Column], needs: Needs, folds: "Folds | None"
) -> pl.LazyFrame:
    schema, read = query.collect_schema(), list(used)
    read += [column for one in (folds, *needs.folds) for column in columns_of(one)]
    require_columns(caller, schema, read)
    names = columns_read(read)
    if names is None or needs.columns is None:
        return query
    return query.select(as_expr(name) for name in schema if name in set(names))


def _used_rows(plan: Plan, is_trial: bool) -> Mask | None:
    """The rows that the folds give a part. A final fit has them all, but for unnamed rows and reserved test rows."""
    if not is_trial and not isinstance(plan[0].layout, Named):
        return None
    used = {cells: np.zeros(cells.count, np.bool_) for cells in plan.cells}
    for split in plan:
        roles = split.roles
        reserved = TEST if not is_trial and (roles == DEV).any() else OUT
        used[split.cells] |= (roles != OUT) & (roles != reserved)
    if any((chosen | (cells.sizes == 0)).all() for cells, chosen in used.items()):
        return None
    return np.asarray(np.logical_or.reduce([chosen[cells.codes] for cells, chosen in used.items()]))
