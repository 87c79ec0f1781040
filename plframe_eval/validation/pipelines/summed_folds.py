"""A `TargetMean` on all of its folds from one pass over the rows, which is several times as fast as a fit for each.

`FitRows` are the training rows, among those of a table. A cell is the rows that have the same role in every split, such
as a fold. So the sums of any split's training rows are the sums of some cells. A `FoldShare` is a split, and the cells
that get their values from a fit on its training rows.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.baseline import averaged_rows
from plframe_eval.models.data.fit_rows import NO_WEIGHT, FitRows
from plframe_eval.models.data.table import side_by_side
from plframe_eval.splits.codes import Floats, Mask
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
    copies = rows.masked_counts()
    weights = copies.astype(float)
    if (given := task.weights(frame)) is not None:
        weights *= np.where(copies > 0, given, 0)
    is_learnt_from = weights > 0
    places = cells.codes.astype(np.intp) * groups.count + groups.codes

    def by_cell_and_key(values: Floats) -> Floats:
        totals = np.asarray(np.bincount(places, values, cells.count * groups.count), float)
        return totals.reshape(cells.count, groups.count)

    # A row that takes no part may lack a target, or have one of no known class, so it borrows one. Its weight is 0.
    target = frame[task.target]
    if task.is_multiclass or target.has_nulls() or (target.dtype.is_float() and not target.is_finite().all()):
        target = target.gather(np.where(is_learnt_from, np.arange(len(target)), is_learnt_from.argmax()))
    sizes = by_cell_and_key(weights)
    sums = np.array([by_cell_and_key(values * weights) for values in averaged_rows(target.to_frame(), task)])
    n_rows = (
        sizes.sum(axis=1) if task.weight is None else np.bincount(cells.codes, copies * is_learnt_from, cells.count)
    )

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
