"""How a cross-validation was set up: what its charts and its report need beside the results."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import Columns
from plframe_eval.metrics.declaration import Metric
from plframe_eval.models.table import Table
from plframe_eval.models.task import Task
from plframe_eval.splits.audit import audit_split
from plframe_eval.splits.layouts import Forward
from plframe_eval.splits.plan import Plan, Source
from plframe_eval.splits.schemes import Folds


@dataclass(frozen=True, eq=False)
class Setting:
    """`task` has no features, since each model has its own. `plan` has the rows' roles, and none of their values."""

    task: Task
    features: dict[str, tuple[str, ...]]
    metrics: tuple[Metric, ...]
    threshold: float | None
    query: tuple[str, ...]
    ci: float
    plan: Plan
    audit: "Audit"

    @property
    def test_to_train(self) -> float:
        """The number of test rows for each training row, over all splits. A row drawn twice is one row."""
        test, train = (
            sum(int(split.cells.sizes[np.flatnonzero(split.weights(part))].sum()) for split in self.plan)
            for part in ("test", "fit")
        )
        return test / train


class Audit:
    """The splits' audit, made when first asked for. A pickle holds that table and not the rows."""

    def __init__(self, table: Table, features: Columns, folds: Folds, plan: Plan) -> None:
        is_dated = isinstance(plan[0].layout, Forward) and isinstance(folds, str)
        checks = {
            "group": getattr(folds, "group", None),
            "time": folds if is_dated else getattr(folds, "time", None),
            # Finding duplicates would collect the rows that were too many to hold.
            "features": None if table.is_streamed else features,
            "target": table.task.target,
        }
        self._pending: tuple[pl.LazyFrame, Plan, dict[str, Any]] | None = table.source.lazy(), plan, checks
        self._table = pl.DataFrame()

    def table(self) -> pl.DataFrame:
        """As from `audit_split`."""
        if self._pending is not None:
            rows, plan, checks = self._pending
            try:
                self._table = audit_split(rows, plan, **checks)
            except (InputError, OSError, pl.exceptions.PolarsError):
                # Some targets were missing and dropped, or the files are gone. Only the sizes need no rows.
                self._table = audit_split(plan.source, plan)
            self._pending = None
        return self._table

    def __getstate__(self) -> dict[str, Any]:
        return {"_table": self.table(), "_pending": None}


def without_rows(plan: Plan) -> Plan:
    source = Source("cross_validate", pl.DataFrame(height=plan.height).lazy(), plan.height)
    return Plan([replace(split, source=source) for split in plan], plan.selector)
