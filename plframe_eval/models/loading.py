"""From a call's arguments to its folds and tables: each expression is computed once, on the columns it needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, require_columns, unused_name
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.steadiness import is_steady
from plframe_eval.models.rows import Call, Rows
from plframe_eval.models.table import Mask, Table
from plframe_eval.models.task import Task
from plframe_eval.splits.layouts import DEV, OUT, TEST, Named
from plframe_eval.splits.plan import Plan
from plframe_eval.splits.resolve import resolve
from plframe_eval.splits.schemes import Folds, columns_of, columns_read

# A query with fewer values than this is collected even if it could stream: one read is quicker than several.
MOST_COLLECTED_VALUES = 2**24


@dataclass(frozen=True)
class Needs:
    """What some models and metrics ask of the input. `columns` are read beside the features; None is all of them."""

    streams: bool = False
    classes: bool = False
    features: bool = True
    columns: tuple[Column, ...] | None = ()
    folds: "tuple[Folds | None, ...]" = ()


def joint(needs: Iterable[Needs]) -> Needs:
    needs = list(needs)
    reads_all = any(one.columns is None for one in needs)
    return Needs(
        all(one.streams for one in needs),
        any(one.classes for one in needs),
        any(one.features for one in needs),
        None if reads_all else tuple(column for one in needs for column in one.columns or ()),
        tuple(folds for one in needs for folds in one.folds if folds is not None),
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
    keep: Sequence[Column] = ()


@dataclass(frozen=True)
class Loaded:
    """`source` has the input's own columns, and gives its rows in the order that `plan` and `tables` number them."""

    source: pl.LazyFrame
    plan: Plan | None
    tables: dict[str, Table]
    query: tuple[str, ...]

    def rows(self, call: Call, name: str) -> Rows:
        """All of a model's rows. They keep the plan's cells, so that a final fit reuses what the splits have read."""
        if self.plan is None:
            return Rows(self.tables[name], call)
        cells = self.plan[0].cells
        return Rows(self.tables[name], call, cells, np.ones(cells.count, np.int64), plan=self.plan)


def load(frame: Frame, request: Request, needs: Needs) -> Loaded:
    caller, query = request.caller, as_lazy(request.caller, frame)
    target = _single(caller, query, "target", request.target)
    features = {name: _features(query, request, listed, target) for name, listed in request.features.items()}
    used = [target, *(column for listed in features.values() for column in listed)]
    weight = None
    if request.sample_weight is not None:
        weight = _single(caller, query, "sample_weight", request.sample_weight)
        if not isinstance(weight, str):
            weight = weight.alias(unused_name("sample_weight", [*query.collect_schema(), *map(name_of, used)]))
        used.append(weight)
    lists = expanded(caller, query, request.query)
    used += [*lists, *(needs.columns or ())]
    if leaked := _answers(target).intersection(map(name_of, needs.columns or ())):
        raise InputError(f"{show(leaked.pop())} holds the target, so it cannot also be a key or a query.")

    query = _narrowed(caller, query, [*used, *request.keep], needs, request.folds)
    numbers_rows = request.folds is not None or any(folds is not None for folds in needs.folds)
    streams = needs.streams and isinstance(frame, pl.LazyFrame) and (not numbers_rows or is_steady(query))
    height = query.select(pl.len()).collect().item() if streams else 0
    derived = _derived(used)
    source: pl.DataFrame | pl.LazyFrame = query.with_columns(derived)
    if height * len(query.collect_schema()) <= MOST_COLLECTED_VALUES:
        collected = query.collect(engine="auto" if isinstance(frame, pl.LazyFrame) else "in-memory")
        query, source, height = collected.lazy(), collected.with_columns(derived), collected.height

    plan = None if request.folds is None else resolve(caller, query, request.folds)
    pos_label = request.pos_label.item() if isinstance(request.pos_label, np.generic) else request.pos_label
    table = Table(source, height, Task((), name_of(target), None if weight is None else name_of(weight), pos_label))
    if plan is not None and (used_rows := _used_rows(plan, request.is_trial)) is not None:
        table = table.restricted(used_rows)
    if request.drops_missing:
        table = table.without_missing()
    remedy = 'Pass missing="drop" to leave those rows out.' if request.is_trial else "Drop those rows first."
    table = table.surveyed(caller, wants_classes=needs.classes, remedy=remedy)

    names = {model: tuple(map(name_of, listed)) for model, listed in features.items()}
    shared = {listed: replace(table, task=replace(table.task, features=listed)) for listed in names.values()}
    return Loaded(query, plan, {model: shared[listed] for model, listed in names.items()}, tuple(map(name_of, lists)))


def expanded(caller: str, query: pl.LazyFrame, columns: Columns | None) -> list[Column]:
    """A name for each plain column, however it was selected, and the expression for each derived one."""
    found: list[Column] = []
    for column in as_list(columns):
        require_columns(caller, query.collect_schema(), [column])
        if isinstance(column, str):
            found.append(column)
        elif column.meta.is_column_selection():
            found += query.select(column).collect_schema()
        elif column.meta.has_multiple_outputs():
            raise InputError(f"{column} computes several columns at once. Add them to the frame, and pass their names.")
        else:
            found.append(column)
    return found


def _single(caller: str, query: pl.LazyFrame, argument: str, column: Column) -> Column:
    found = expanded(caller, query, column)
    if len(found) != 1:
        raise InputError(f"{argument}= must be one column; got {len(found)}.")
    return found[0]


def _features(query: pl.LazyFrame, request: Request, listed: Columns | None, target: Column) -> list[Column]:
    features = expanded(request.caller, query, listed)
    seen: set[str] = set()
    for feature in features:
        name = name_of(feature)
        if _answers(target) & {name, *_roots(feature)}:
            cause = "is the target" if name == name_of(target) else f"gives away the target {show(name_of(target))}"
            raise InputError(f"the feature {show(name)} {cause}. Remove it from features=.")
        if name in seen:
            raise InputError(f"the feature {show(name)} is listed twice.")
        if not (request.is_trial or isinstance(feature, str)):
            raise InputError(
                f"the feature {show(name)} is an expression, which a fitted model cannot store. "
                "Add it with with_columns, and pass its name."
            )
        seen.add(name)
    return features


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


def _answers(target: Column) -> set[str]:
    """The target's name, and the column that it is computed from if there is only one."""
    return {name_of(target), *(_roots(target) if len(_roots(target)) == 1 else [])}


def _roots(column: Column) -> set[str]:
    return {column} if isinstance(column, str) else set(column.meta.root_names())
