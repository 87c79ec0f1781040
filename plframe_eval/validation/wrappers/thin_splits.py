"""Inner splits that are too thin to decide on, such as the first day of a month that has only begun.

`FitRows` are the rows of one fit, and their `plan` lists their inner splits. A cell is the rows that have the same role
in every split, such as a period; `rows.part(split, "test").copies` is above 0 for the cells that a split tests.
"""

from dataclasses import replace
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import Table
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.plan import Cells, Split

# A split is measured against this many before it, so that a lasting fall in volume does not make all the rest thin.
_NEIGHBOURS = 3
# The share of their usual test rows that it needs.
_LEAST_SHARE = 0.5


def with_sound_dev(rows: FitRows) -> FitRows:
    """These rows with the split for `inner="dev"` moved back to the nearest that is not thin, if there is one."""
    plan = rows.plan
    assert plan
    for step in range(len(plan)):
        selector = (plan.selector - step) % len(plan)
        if not is_thin(rows, plan[selector]):
            return replace(rows, plan=replace(plan, selector=selector))
    return rows


def is_thin(rows: FitRows, split: Split) -> bool:
    """Whether one of the splits of `rows.plan` tests far fewer rows than those before it, or only one class."""
    assert rows.plan
    # Where the user has named the dev rows, there is nothing to choose, and the test rows are not ours to read.
    if isinstance(split.layout, Named):
        return False
    test = rows.part(split, "test")
    # The first splits have none before them, and are measured against the next ones.
    start = max(split.index - _NEIGHBOURS, 0)
    neighbours = rows.plan.splits[start : start + _NEIGHBOURS + 1]
    sizes = [rows.part(other, "test").size() for other in neighbours if other is not split]
    if not rows.can_use(split) or test.size() < _LEAST_SHARE * median_low(sizes or [0]):
        return True
    if not rows.task.classes:
        return False
    has_class = rows.table.cached(("classes", split.cells), lambda: _classes_by_cell(rows.table, split.cells))
    return bool(has_class[test.copies > 0].any(axis=0).sum() < 2)


def _classes_by_cell(table: Table, cells: Cells) -> NDArray[np.bool_]:
    """For each cell and class, whether the cell has a row of that class with any weight."""
    task = table.task
    has_class = np.zeros((cells.count, len(task.classes)), np.bool_)
    for positions, batch in table.batches(task.outcome):
        weights = task.weights(batch)
        weighed = slice(None) if weights is None else weights > 0
        has_class[cells.codes[positions][weighed], task.codes(batch)[weighed]] = True
    return has_class
