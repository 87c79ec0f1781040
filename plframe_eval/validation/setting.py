"""What the result of a cross-validation remembers of its call, for its comparisons, charts and report.

A `Plan` is the list of splits. Each gives a role to every cell, the rows that have the same role in every split, and
has a `source`, the query of the rows. The result keeps the roles but not the rows.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.metrics.declaration import Bounds, Metric, without_learning
from plframe_eval.models.data.table import Table
from plframe_eval.models.data.task import Task
from plframe_eval.splits.audit import audit_split
from plframe_eval.splits.codes import Mask
from plframe_eval.splits.plans.forward import Forward, ForwardSplits
from plframe_eval.splits.plans.plan import Part, Plan, Source, enough, take_rows
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.runs.row_checksums import RowChecksums
from plframe_eval.validation.scoring import Scorer


@dataclass(frozen=True, eq=False)
class Setting:
    """A cross-validation's arguments. `task` describes the target, and `features` has each model's by its name."""

    task: Task
    features: dict[str, tuple[str, ...]]
    metrics: tuple[Metric, ...]
    threshold: float | None
    query: tuple[str, ...]
    ci: float
    plan: Plan
    audit: "Audit"
    # None in the pickles of older releases.
    checksums: RowChecksums | None = None
    # The columns that pipelines' steps read in test rows. Some may be made by other steps.
    step_inputs: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Polars' pickles of queries and expressions do not load in its other versions.
        metrics = tuple(map(without_learning, self.metrics))
        return vars(self) | {"plan": without_rows(self.plan, has_query=False), "metrics": metrics}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, plan=without_rows(state["plan"]))

    @property
    def scorer(self) -> Scorer:
        """The metrics with their options."""
        return Scorer(self.metrics, self.task, self.threshold, self.query)

    @property
    def bounds(self) -> dict[str, Bounds]:
        """Each metric's least and greatest value on this kind of target."""
        return {metric.name: metric.bounds_for(by_class=self.task.is_multiclass) for metric in self.metrics}

    @property
    def test_to_train(self) -> float:
        """The number of test rows for each training row, over the splits that test any. A row drawn twice is one."""
        tested = [split for split in self.plan if split.size("test")]

        def n_rows(part: Part) -> int:
            return sum(int(split.cells.sizes @ (split.weights(part) > 0)) for split in tested)

        return n_rows("test") / max(n_rows("fit"), 1)


class Audit:
    """The audit of the splits, made when it is first asked for. A pickle holds that table, and not the rows."""

    # A pickle has neither the call's frame nor what the table is made from.
    _frame: Frame | None = None
    _pending: tuple[pl.LazyFrame, Mask | None, Plan, dict[str, Any]] | None = None

    def __init__(self, frame: Frame, table: Table, features: Sequence[str], folds: Folds, plan: Plan) -> None:
        # A column of dates as the folds is its own time.
        is_dated = isinstance(plan[0].layout, Forward) and isinstance(folds, str)
        checks = {
            "group": getattr(folds, "group", None),
            "time": folds if is_dated else folds.time if isinstance(folds, ForwardSplits) else None,
            # Finding duplicates would collect the rows that were too many to hold.
            "features": None if table.is_streamed else features,
            "target": table.task.target,
        }
        self._pending = table.source.lazy(), table.mask, plan, checks
        # Only a report needs all of a pandas frame or an Arrow table, so it is converted then. A stream is used up.
        is_stream = not isinstance(frame, pl.LazyFrame | Sized)
        self._frame = frame.lazy() if isinstance(frame, pl.DataFrame) else table.input if is_stream else frame

    @property
    def rows(self) -> tuple[pl.LazyFrame, pl.LazyFrame, Mask | None] | None:
        """The call's whole frame, the columns that its models read, and which rows took part. None in a pickle."""
        if self._frame is None or self._pending is None:
            return None
        source, is_kept, *_ = self._pending
        return as_lazy(self._frame), source, is_kept

    @classmethod
    def joint(cls, audits: Sequence["Audit"]) -> Self:
        """The audit of several calls on the same rows and splits, with all their features.

        If a pickle has lost some of the rows, the first audit's table stands for all.
        """
        audit = object.__new__(cls)
        pending = [other._pending for other in audits if other._pending is not None]
        if pending:
            source, is_kept, plan, checks = pending[0]
            for other_source, *_, other_checks in pending[1:]:
                present = source.collect_schema()
                lacking = [as_expr(name) for name in other_source.collect_schema() if name not in present]
                source = pl.concat([source, other_source.select(lacking)], how="horizontal") if lacking else source
                checks = {name: other_checks[name] if asked is None else asked for name, asked in checks.items()}
            if checks["features"] is not None:
                features = chain(*(other_checks["features"] or () for *_, other_checks in pending))
                checks = checks | {"features": list(dict.fromkeys(features))}
            audit._pending = source, is_kept, plan, checks
            audit._frame = next(other._frame for other in audits if other._frame is not None)
        if len(pending) < len(audits):
            audit._table = audits[0].table()
            audit._frame = None
        return audit

    def table(self) -> pl.DataFrame:
        """The result of `audit_split` on the rows that were not dropped."""
        return self._table

    @cached_property
    def _table(self) -> pl.DataFrame:
        assert self._pending is not None
        rows, is_kept, plan, checks = self._pending
        try:
            return _audited(rows, is_kept, plan, checks)
        except (InputError, OSError, pl.exceptions.PolarsError):
            # The files are gone or have changed, which only reading them shows. The sizes need no rows.
            return _audited(plan.source, is_kept, plan, {})

    def __getstate__(self) -> dict[str, Any]:
        return {"_table": self._table}


def without_rows(plan: Plan, *, has_query: bool = True) -> Plan:
    """The plan on a query without columns, or on none. A bootstrap also forgets its own columns."""
    query: Any = pl.DataFrame(height=plan.height).lazy() if has_query else None
    source = Source(query, plan.height)
    splits = []
    for split in plan:
        layout = split.layout
        if isinstance(layout, Drawn):
            layout = replace(layout, folds=replace(layout.folds, stratify=None, group=None))
        splits.append(replace(split, source=source, layout=layout))
    return Plan(splits, plan.selector)


def _audited(rows: pl.LazyFrame, is_kept: Mask | None, plan: Plan, checks: dict[str, Any]) -> pl.DataFrame:
    """`audit_split` of the kept rows, with the splits under the numbers that they have among all the rows."""
    if is_kept is None:
        return audit_split(rows, plan, **checks)
    positions = np.flatnonzero(is_kept)
    table = audit_split(take_rows(rows, positions, plan.height), enough(plan.for_rows(positions)), **checks)
    # That plan has left out the splits with an empty side, and numbered the others anew.
    usable = [split.index for split in plan if is_kept[split.mask("fit")].any() and is_kept[split.mask("test")].any()]
    table = table.with_columns(split=pl.Series(usable, dtype=pl.Int32).gather(table["split"]))
    emptied = [(number, "size", False, 0, "no test rows") for number in set(range(len(plan))) - set(usable)]
    return pl.concat([table, pl.DataFrame(emptied, table.schema, orient="row")]).sort("split", maintain_order=True)
