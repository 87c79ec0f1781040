"""From a call's frame to each model's `FitRows`. Each expression is computed once, on the columns it needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, cast

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.categories import as_levels
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, require_columns, unused_name
from plframe_eval.inputs.frames import Frame, with_categories
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.file_lists import with_listed_files
from plframe_eval.inputs.queries.steadiness import is_steady, steadied
from plframe_eval.inputs.selectors import expanded
from plframe_eval.inputs.values import Missing
from plframe_eval.models.data.fit_rows import Call, FitRows
from plframe_eval.models.data.selection import (
    answers,
    features_of,
    fold_columns,
    kin_of,
    require_fair,
    require_row_wise,
    roots,
    single,
    target_bins,
)
from plframe_eval.models.data.separation import are_stored, separations
from plframe_eval.models.data.table import Table
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import Mask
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
    # The columns that the metrics' options read.
    scored: tuple[Column, ...] = ()


def joint(needs: Iterable[Needs]) -> Needs:
    """What meets all of these needs."""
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
        tuple(column for one in needs for column in one.scored),
    )


@dataclass(frozen=True)
class Arguments:
    """A public call's arguments. `features` has a list for each model's name."""

    features: Mapping[str, Columns | None]
    target: Column
    folds: "Folds | None"
    sample_weight: Column | None
    pos_label: Label | None
    query: Columns | None = None
    keep: Columns | None = None
    threshold: float | None = None
    # Only `cross_validate` has this option.
    missing: Missing | None = None
    on_cluster: bool = False
    also_read: Sequence[Column] = ()

    @property
    def is_trial(self) -> bool:
        """Whether the models are fitted only to be scored."""
        return self.missing is not None


def load(frame: Frame, arguments: Arguments, needs: Needs) -> dict[str, FitRows]:
    """All the rows, for each model's name. The frame is narrowed, collected unless it streams, and split once."""
    folds, is_lazy = arguments.folds, isinstance(frame, pl.LazyFrame)
    whole, categorical = with_categories(frame)
    with naming_damaged_files(whole):
        if arguments.is_trial:
            checked_query(whole, cast("Folds", folds))
        columns = _Selected.of(whole, arguments, needs)
        # Inner folds must keep apart what stored folds do, which only the other columns show, row for row.
        reads_others = bool(needs.folds) and are_stored(folds)
        whole = steadied(whole) if reads_others and is_lazy else whole
        frame, derived = (
            _narrowed(whole, [*columns.used, *columns.keep, *arguments.also_read], needs, folds),
            _derived(columns.used),
        )
        source: pl.DataFrame | pl.LazyFrame = frame.with_columns(derived)
        # Even a fit without folds makes several passes, which must see the same rows and derived values, in any order.
        ordered = folds is not None or bool(needs.folds)
        streams = needs.streams and is_lazy and all(is_steady(one.lazy(), ordered=ordered) for one in (frame, source))
        if streams and arguments.on_cluster:
            # Workers have other working folders, and a folder's files may change while they run.
            listed = with_listed_files(frame)
            streams = listed is not None
            frame = frame if listed is None else listed
            source = frame.with_columns(derived)
        height = frame.select(pl.len()).collect().item() if streams else 0
        if height * len(frame.collect_schema()) <= MOST_COLLECTED_VALUES:
            eager = frame.collect(engine="auto" if is_lazy else "in-memory")
            frame, source, height = eager.lazy(), eager.with_columns(derived), eager.height

        columns.require_no_target_bins(whole, source.lazy(), height, arguments)
        plan = None if folds is None else resolve(frame, folds)
        task = replace(columns.task(arguments.pos_label, categorical), drops_missing=arguments.missing == "drop")
        if task.categories:
            # Only features become text: folds and kept columns are read from `frame`, and keep their values.
            source = source.with_columns(as_levels(frame.collect_schema(), task.categories))
        table = _checked(Table(source, height, task), plan, arguments, needs)
        apart = separations(whole if reads_others else frame, folds, plan[0]) if plan and needs.folds else ()

    call = Call(frame, arguments.threshold, tuple(map(name_of, columns.query)), columns.keep)
    names = {model: tuple(map(name_of, features)) for model, features in columns.features.items()}
    # Models of the same features share a table, and so the statistics that it caches.
    shared = {one: FitRows(table.with_features(one), call, separations=apart) for one in names.values()}
    return {model: shared[one] if plan is None else shared[one].split_by(plan) for model, one in names.items()}


@dataclass(frozen=True)
class _Selected:
    """The columns that a call's arguments stand for. `used` is all that a fit or a metric reads."""

    target: Column
    weight: Column | None
    features: dict[str, list[Column]]
    query: list[Column]
    keep: list[Column]
    used: list[Column]

    @classmethod
    def of(cls, frame: pl.LazyFrame, arguments: Arguments, needs: Needs) -> Self:
        weight = arguments.sample_weight
        target = single(frame, "target", arguments.target)
        weight = None if weight is None else single(frame, "sample_weight", weight)
        query, keep = expanded(frame, arguments.query), expanded(frame, arguments.keep)
        folds = expanded(frame, fold_columns([arguments.folds, *needs.folds]))
        reserved = [*as_list(weight), *query, *needs.queries, *folds]
        kin = kin_of(target, [arguments.folds, *needs.folds])
        features = {name: features_of(frame, listed, reserved, kin) for name, listed in arguments.features.items()}
        for listed in features.values():
            require_fair(listed, target, are_stored=not arguments.is_trial)
        require_columns(frame.collect_schema(), needs.scored)
        require_row_wise(frame.collect_schema(), chain.from_iterable(features.values()), needs.scored)
        used = [target, *chain.from_iterable(features.values())]
        if isinstance(weight, pl.Expr):
            weight = weight.alias(unused_name("sample_weight", [*frame.collect_schema(), *map(name_of, used)]))
        if leaked := answers(target).intersection(map(name_of, needs.columns or ())):
            raise InputError(f"{show(leaked.pop())} holds the target, so no key, query or expression may read it.")
        used += [*as_list(weight), *query, *(needs.columns or ()), *needs.scored]
        return cls(target, weight, features, query, keep, used)

    def require_no_target_bins(
        self, whole: pl.LazyFrame, rows: pl.LazyFrame, height: int, arguments: Arguments
    ) -> None:
        """Refuse bins of the target that a selector took from the `whole` frame, unless it asked for them by name."""
        for model, given in arguments.features.items():
            if all(isinstance(column, str) for column in as_list(given)):
                continue
            for name in target_bins(rows, height, self.features[model], name_of(self.target)):
                if name not in map(name_of, expanded(whole, given, [name])):
                    raise InputError(
                        f"the selector in features= takes {show(name)}, which cuts the target "
                        f"{show(name_of(self.target))} into bins and so gives it away. Exclude it there, or name it "
                        "there if it is known when predicting."
                    )

    def task(self, pos_label: Label | None, categorical: Sequence[str]) -> Task:
        """The task, as yet without features or classes."""
        weight = None if self.weight is None else name_of(self.weight)
        plain = {one for listed in self.features.values() for one in listed if isinstance(one, str)}
        pos_label = pos_label.item() if isinstance(pos_label, np.generic) else pos_label
        categories = tuple(name for name in categorical if name in plain and name != weight)
        sources = tuple(sorted(roots([self.target])))
        return Task((), name_of(self.target), weight, pos_label, sources=sources, categories=categories)


def _checked(table: Table, plan: Plan | None, arguments: Arguments, needs: Needs) -> Table:
    """The table with its classes found, and without the rows that the folds or `missing=` leave out."""
    if plan is not None and (used := _used_rows(plan, arguments.is_trial)) is not None:
        table = table.restricted(used)
    remedy = 'Pass missing="drop" to leave those rows out.' if arguments.is_trial else "Drop those rows first."
    table = table.without_missing() if table.task.drops_missing else table
    return table.surveyed(wants_classes=needs.classes, remedy=remedy)


def _derived(columns: Sequence[Column]) -> list[pl.Expr]:
    by_name: dict[str, Column] = {}
    for column in columns:
        if not as_expr(by_name.setdefault(name_of(column), column)).meta.eq(as_expr(column)):
            raise InputError(f"two different columns are called {show(name_of(column))}. Rename one with .alias().")
    return [column for column in by_name.values() if isinstance(column, pl.Expr)]


def _narrowed(frame: pl.LazyFrame, used: Sequence[Column], needs: Needs, folds: "Folds | None") -> pl.LazyFrame:
    """The frame with only the columns that are used or that the folds read."""
    schema, read = frame.collect_schema(), list(used)
    read += [column for one in (folds, *needs.folds) for column in columns_of(one)]
    require_columns(schema, read)
    names = columns_read(read)
    if names is None or needs.columns is None:
        return frame
    return frame.select(as_expr(name) for name in schema if name in set(names))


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
