"""A `TargetMean` on all of its folds from one pass over the rows, which is several times as fast as a fit for each.

`FitRows` are the training rows, among those of a table. A cell is the rows that have the same role in every split, such
as a fold. So the sums of any split's training rows are the sums of some cells. A `FoldShare` is a split, and the cells
that get their values from a fit on its training rows.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError
from plframe_eval.models.baseline import averaged_rows
from plframe_eval.models.data.fit_rows import NO_WEIGHT, FitRows, RowCounts
from plframe_eval.models.data.table import is_clean, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import Floats, Mask
from plframe_eval.splits.plans.plan import Cells
from plframe_eval.validation.pipelines.cross_fitting import FoldShare
from plframe_eval.validation.pipelines.lookup import Lookup
from plframe_eval.validation.pipelines.target_mean import KeyGroups, TargetMean

# There is a sum for each cell and key. With more of those than this for each row, they would cost too much memory.
_MOST_SUMS_PER_ROW = 4


def can_sum(groups: KeyGroups, shares: Sequence[FoldShare]) -> bool:
    """Whether the cells and the keys are few enough."""
    return shares[0].split.cells.count * groups.count <= _MOST_SUMS_PER_ROW * len(groups.codes)


def summed(
    step: TargetMean, groups: KeyGroups, rows: FitRows, shares: Sequence[FoldShare]
) -> tuple[Lookup, pl.DataFrame]:
    """The step fitted on all of the rows, and its columns for the whole table, whose keys are `groups`.

    The shares' rows get their values from their splits' training rows, and all others from the whole fit.
    """
    task = rows.task
    frame = rows.table.frame
    cells = shares[0].split.cells
    places = _places(cells, groups)
    copies = rows.masked_counts()
    weights = task.weights(frame)
    if weights is not None:
        # A row that takes no part may lack a weight.
        copies = copies * (weights > 0)
        weights = np.where(copies > 0, weights * copies, 0)
    truth = averaged_rows(_with_every_target(frame[task.target], copies, task), task)

    # One buffer serves each sum in turn, since fresh memory for so many rows costs more than the sum does.
    terms = np.empty(len(places))

    def by_cell_and_key(values: Floats | float) -> Floats:
        np.multiply(values, copies if weights is None else weights, out=terms)
        totals = np.asarray(np.bincount(places, terms, cells.count * groups.count), float)
        return totals.reshape(cells.count, groups.count)

    sizes = by_cell_and_key(1.0)
    sums = np.array(list(map(by_cell_and_key, truth)))
    n_rows = sizes.sum(axis=1) if weights is None else np.bincount(cells.codes, copies, cells.count)

    def means_of(is_training: Mask) -> tuple[Floats, Floats]:
        if not n_rows[is_training].any():
            raise InputError(NO_WEIGHT)
        return step._means(sums[:, is_training].sum(axis=1), sizes[is_training].sum(axis=0), n_rows[is_training].sum())

    means, overall = means_of(np.ones(cells.count, bool))
    by_cell = np.repeat(means[:, None], cells.count, axis=1)
    for share in shares:
        by_cell[:, share.cells] = means_of(share.split.weights("fit") > 0)[0][:, None]
    columns = (pl.Series(name, values.take(places)) for name, values in zip(step._made(task), by_cell, strict=True))
    is_seen = sizes.sum(axis=0) > 0
    return step._lookup(groups.keys.filter(is_seen), means[:, is_seen], overall, task), side_by_side(columns)


def _places(cells: Cells, groups: KeyGroups) -> NDArray[np.intp]:
    """Each row's position in a table of cells by keys that has been flattened."""
    places = np.multiply(cells.codes, groups.count, dtype=np.intp)
    places += groups.codes
    return places


def _with_every_target(target: pl.Series, copies: RowCounts, task: Task) -> pl.DataFrame:
    """The target, where a row without `copies` has borrowed another's. Its own may be missing, or of no known class."""
    if task.is_multiclass or not is_clean(target):
        target = target.gather(np.where(copies > 0, np.arange(len(target)), copies.argmax()))
    return target.to_frame()
