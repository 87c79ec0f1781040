"""Inner splits with too little to decide on, such as the first day of a month that has only begun."""

from dataclasses import replace
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import Table
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.plan import Cells, Split

# A split is measured against this many before it, so that a lasting change in volume does not make scraps of the rest.
_NEIGHBOURS = 3
# The share of their usual test rows that it needs.
_LEAST_SHARE = 0.5


def past_scraps(rows: FitRows) -> FitRows:
    """These rows with the split for `inner="dev"` moved back to the nearest that is no scrap, if there is one."""
    assert rows.plan is not None
    plan = rows.plan
    backwards = ((plan.selector - step) % len(plan) for step in range(len(plan)))
    selector = next((at for at in backwards if not is_scrap(rows, plan[at])), plan.selector)
    return replace(rows, plan=replace(plan, selector=selector))


def is_scrap(rows: FitRows, split: Split) -> bool:
    """Whether one of the splits of `rows.plan` tests far fewer rows than those before it, or only one class."""
    assert rows.plan is not None
    # Where the user has named the dev rows, there is nothing to choose, and the test rows are not ours to read.
    if isinstance(split.layout, Named):
        return False
    if not rows.can_use(split):
        return True
    splits, test = rows.plan.splits, rows.part(split, "test")
    # The first splits have none before them, and are measured against the next ones.
    start = max(split.index - _NEIGHBOURS, 0)
    sizes = [rows.part(other, "test").size() for other in splits[start : start + _NEIGHBOURS + 1] if other is not split]
    if sizes and test.size() < _LEAST_SHARE * median_low(sizes):
        return True
    if not rows.task.classes:
        return False
    lowest, highest = rows.table.cached(("classes", split.cells), lambda: _class_ranges(rows.table, split.cells))
    return bool(lowest[test.copies > 0].min() >= highest[test.copies > 0].max())


def _class_ranges(table: Table, cells: Cells) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The lowest and the highest class in each cell, among the rows that have any weight."""
    task = table.task
    lowest, highest = np.full(cells.count, len(task.classes)), np.full(cells.count, -1)
    for positions, batch in table.batches(task.outcome):
        weights = task.weights(batch)
        weighed = slice(None) if weights is None else weights > 0
        cell, codes = cells.codes[positions][weighed], task.codes(batch)[weighed].astype(np.intp)
        np.minimum.at(lowest, cell, codes)
        np.maximum.at(highest, cell, codes)
    return lowest, highest
