"""How a cross-validation was set up: what its charts and its report need beside the results."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import Columns
from plframe_eval.metrics.declaration import Bounds, Metric
from plframe_eval.models.data.table import Table
from plframe_eval.models.data.task import Task
from plframe_eval.splits.audit import audit_split
from plframe_eval.splits.codes import Mask
from plframe_eval.splits.plans.forward import Forward, ForwardSplits
from plframe_eval.splits.plans.plan import Plan, Source, take_rows
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import enough


@dataclass(frozen=True, eq=False)
class Setting:
    """A cross-validation's arguments. `task` has no features, and `plan` has the rows' roles but not their values."""

    task: Task
    features: dict[str, tuple[str, ...]]
    metrics: tuple[Metric, ...]
    threshold: float | None
    query: tuple[str, ...]
    ci: float
    plan: Plan
    audit: "Audit"

    def __getstate__(self) -> dict[str, Any]:
        # Polars' pickles of queries and expressions do not load in its other versions.
        return vars(self) | {"plan": without_rows(self.plan, None)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, plan=without_rows(state["plan"], pl.DataFrame(height=state["plan"].height).lazy()))

    @property
    def bounds(self) -> dict[str, Bounds]:
        """Each metric's least and greatest value on this kind of target."""
        return {metric.name: metric.bounds_for(by_class=self.task.is_multiclass) for metric in self.metrics}

    @property
    def test_to_train(self) -> float:
        """The number of test rows for each training row, over the splits that test any. A row drawn twice is one."""
        sizes = np.array([[split.cells.sizes @ (split.weights(p) > 0) for p in ("test", "fit")] for split in self.plan])
        test, train = sizes[sizes[:, 0] > 0].sum(axis=0).tolist()
        return float(test / max(train, 1))


class Audit:
    """The splits' audit, made when first asked for. A pickle holds that table and not the rows."""

    def __init__(self, table: Table, features: Columns, folds: Folds, plan: Plan) -> None:
        is_dated = isinstance(plan[0].layout, Forward) and isinstance(folds, str)
        checks = {
            "group": getattr(folds, "group", None),
            "time": folds if is_dated else folds.time if isinstance(folds, ForwardSplits) else None,
            # Finding duplicates would collect the rows that were too many to hold.
            "features": None if table.is_streamed else features,
            "target": table.task.target,
        }
        self._pending: tuple[pl.LazyFrame, Mask | None, Plan, dict[str, Any]] | None
        self._pending = table.source.lazy(), table.mask, plan, checks
        self._table = pl.DataFrame()

    def table(self) -> pl.DataFrame:
        """The result of `audit_split` on the rows that were not dropped."""
        if self._pending is not None:
            rows, kept, plan, checks = self._pending
            try:
                self._table = _audited(rows, kept, plan, checks)
            except (InputError, OSError, pl.exceptions.PolarsError):
                # The files are gone or have changed, which only reading them shows. The sizes need no rows.
                self._table = _audited(plan.source, kept, plan, {})
            self._pending = None
        return self._table

    def __getstate__(self) -> dict[str, Any]:
        return {"_table": self.table(), "_pending": None}


def _audited(rows: pl.LazyFrame, kept: Mask | None, plan: Plan, checks: dict[str, Any]) -> pl.DataFrame:
    if kept is None:
        return audit_split(rows, plan, **checks)
    numbers = [split.index for split in plan if (split.mask("fit") & kept).any() and (split.mask("test") & kept).any()]
    positions = np.flatnonzero(kept)
    emptied = [(number, "size", False, 0, "no test rows") for number in sorted(set(range(len(plan))) - set(numbers))]
    table = audit_split(take_rows(rows, positions, len(kept)), enough(plan.for_rows(positions)), **checks)
    table = table.with_columns(split=pl.Series(numbers, dtype=pl.Int32).gather(table["split"]))
    return pl.concat([table, pl.DataFrame(emptied, table.schema, orient="row")]).sort("split", maintain_order=True)


def without_rows(plan: Plan, query: Any) -> Plan:
    """The plan with `query` in place of its frame, and without a bootstrap's columns, which may be expressions."""
    source = Source(query, plan.height)
    splits = [replace(split, source=source) for split in plan]
    for at, split in enumerate(splits):
        if isinstance(drawn := split.layout, Drawn):
            splits[at] = replace(split, layout=replace(drawn, folds=replace(drawn.folds, stratify=None, group=None)))
    return Plan(splits, plan.selector)
