"""What least squares needs to know of some rows, kept for each cell so that any split is a sum of cells.

A cell is the rows that have the same role in every split, such as one fold. `FitRows` are some of a table's cells,
each counted `copies` times. A `MatrixLayout` says which column of the feature matrix holds what: ones, the numbers,
the target, flags for the numbers that may be missing, and levels. Its `anchors` give, for each number and the target,
the column that is 1 where that is present. A `RowBlock` is some rows of that matrix.

The matrix's Gram matrix would do as a summary, but forming it squares the condition number. So rows are summarised by
a factor F with F'F equal to the Gram matrix, measured from an origin among the rows themselves. Factors add by
stacking, and QR keeps them small.

A factor has no columns for the levels of the layout's absorbed feature. It opens with a row for each of those that
were `seen`: the level's means times the root of its weight, so that the ones' column holds that root. The other rows
describe what varies within the levels.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plframe_eval.models.data.fit_rows import FitRows, listed
from plframe_eval.models.data.table import BATCH_ROWS, Positions, Table
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.feature_matrix import MatrixLayout, RowBlock, layout_of
from plframe_eval.models.linear.triangles import LONGEST, WELL_CONDITIONED, cholesky_upper, qr_upper
from plframe_eval.splits.codes import Ints

# Flags depend on each other exactly or clearly not, so a scaled eigenvalue of theirs below this is 0.
_ROUNDED_ZERO = 1e-12
# Cells are also merged this many at a time, and those ranges likewise, so that a split of many cells adds few parts.
_FAN_OUT = 16
# QR waits until a matrix is this many times as tall as it is wide, and has as many rows as repay a call to LAPACK.
_TALL, _LEAST_STACKED_ROWS, _LEAST_QR_ROWS = 4, 512, 2048
# Up to this many values, one QR is quicker than the several steps of the way through the Gram matrix.
_MOST_QR_VALUES = 2**12
# A batch costs the cube of the width, so batches grow with every so many levels, up to a limit. Levels are sparse.
_LEVELS_PER_BATCH, _MOST_BATCHES = 64, 8
_NO_LEVELS: Ints = np.empty(0, np.intp)


@dataclass(frozen=True)
class Moments:
    """A summary of `n_rows` rows that have weight.

    `factor` is measured from `origin`, which has a value for each number and the target, or NaN if no row has one.
    `totals` has the weighted sum of each column, which for ones, flags and levels is a weight, and then of each class.
    """

    factor: Floats
    seen: Ints
    origin: Floats
    totals: Floats
    n_rows: int

    @property
    def weight(self) -> float:
        return float(self.totals[0])

    @property
    def sample_size(self) -> float:
        """How many rows these count as in inference. Weights that average below 1 are shares, and not counts."""
        return max(self.weight, float(self.n_rows))

    def measured_from(self, origin: Floats, layout: MatrixLayout) -> Floats:
        """The factor of the same rows with another origin."""
        return _shifted(self.factor.copy(), self.origin - origin, layout)


def moments_of(rows: FitRows) -> Moments | None:
    """The rows' moments, or None if none has any weight. Only the first request for a set of cells reads the table."""
    if rows.preparation is not None:
        # A pipeline makes a table for each set of training rows, so no other fit could use the cells' moments.
        return rows.table.cached(("moments", rows.cells, rows.copies.tobytes()), lambda: _all_together(rows))
    ranges = rows.table.cached(("moments", rows.cells), lambda: _by_range(rows))
    n_cells = len(rows.copies)
    parts = []
    copies = []
    # Each stretch of cells that count equally often is covered with the largest ranges that fit into it.
    changes = np.flatnonzero(rows.copies[1:] != rows.copies[:-1]) + 1
    for start, stop in pairwise([0, *changes.tolist(), n_cells]):
        while start < stop and rows.copies[start]:
            size = 1
            while (larger := size * _FAN_OUT) < n_cells and not start % larger and min(start + larger, n_cells) <= stop:
                size = larger
            if part := ranges.get((start, size)):
                parts.append(part)
                copies.append(rows.copies[start])
            start += size
    return _merged(parts, layout_of(rows.table), copies) if parts else None


def _blocks(table: Table) -> Iterator[tuple[Positions, RowBlock]]:
    """The table's matrix in blocks that are each worth a summary, with the numbers of their rows."""
    layout = layout_of(table)
    n_batches = min(max(1, (layout.factor_width - layout.dense_width) // _LEVELS_PER_BATCH), _MOST_BATCHES)
    return layout.blocks(table, BATCH_ROWS * n_batches)


def _all_together(rows: FitRows) -> Moments | None:
    """The moments of just these rows, which spares sorting them into cells."""
    layout = layout_of(rows.table)
    total = None
    for positions, block in _blocks(rows.table):
        counts = rows.counts(positions)
        if block.weights is not None:
            counts = counts * (block.weights > 0)
        if counts.any():
            part = _summary(block if (counts == 1).all() else block.take(listed(counts)), layout)
            total = part if total is None else _merged([total, part], layout)
    return total


def _by_range(rows: FitRows) -> dict[tuple[int, int], Moments]:
    """The moments of every cell of the table, and of ranges of 16, 256... cells, by first cell and number of cells."""
    layout = layout_of(rows.table)
    by_cell: dict[int, list[Moments]] = defaultdict(list)
    for positions, block in _blocks(rows.table):
        cells = rows.cells.codes[positions]
        order = np.argsort(cells, kind="stable")
        if block.weights is not None:
            order = order[block.weights[order] > 0]
        for members in filter(len, np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)):
            parts = by_cell[int(cells[members[0]])]
            parts.append(_summary(block.take(members), layout))
            if sum(len(part.factor) for part in parts) > max(_TALL * layout.width, _LEAST_STACKED_ROWS):
                parts[:] = [_merged(parts, layout)]

    ranges = {}
    by_start = by_cell
    size = 1
    while size <= len(rows.copies):
        larger = defaultdict(list)
        for start in sorted(by_start):
            ranges[start, size] = merged = _merged(by_start[start], layout)
            larger[start - start % (size * _FAN_OUT)].append(merged)
        by_start = larger
        size *= _FAN_OUT
    return ranges


def _merged(parts: Sequence[Moments], layout: MatrixLayout, copies: Sequence[int] = ()) -> Moments:
    """The moments of all the parts' rows, each part counted as often as `copies` says, or once."""
    counts = np.array(copies or [1] * len(parts))
    if counts.sum() == 1:
        return parts[0]
    origins = np.array([part.origin for part in parts])
    # Each column takes the origin of the first part that has one.
    origin = origins[np.isnan(origins).argmin(axis=0), np.arange(origins.shape[1])]
    part_of_row = np.repeat(np.arange(len(parts)), [len(part.factor) for part in parts])
    stacked = np.concatenate([part.factor for part in parts]) * np.sqrt(counts[part_of_row])[:, None]
    stacked = _shifted(stacked, (origins - origin)[part_of_row], layout)
    seen = _NO_LEVELS
    if layout.absorbed is None:
        factor = qr_upper(stacked)
    else:
        is_level = np.concatenate([np.arange(len(part.factor)) < len(part.seen) for part in parts])
        factor, seen = _pooled(stacked[is_level], np.concatenate([part.seen for part in parts]), stacked[~is_level])
    totals = counts @ [part.totals for part in parts]
    return Moments(factor, seen, origin, totals, int(counts @ [part.n_rows for part in parts]))


def _pooled(rows: Floats, levels: Ints, within: Floats) -> tuple[Floats, Ints]:
    """One factor, and the levels seen, for weighted `rows` of these `levels` and a factor `within` levels."""
    seen, positions = np.unique(levels, return_inverse=True)
    roots = rows[:, :1]
    sums = np.column_stack([np.bincount(positions, column) for column in (rows * roots).T])
    means = sums / sums[:, :1]
    within = qr_upper(np.concatenate([within, rows - roots * means[positions]]))
    return np.concatenate([means * np.sqrt(sums[:, :1]), within]), seen


def _shifted(factor: Floats, shift: Floats, layout: MatrixLayout) -> Floats:
    """The factor, overwritten, of the same rows with `shift` added to the numbers and the target where present."""
    factor[:, 1 : layout.target + 1] += np.where(np.isnan(shift), 0, shift) * factor[:, layout.anchors]
    return factor


def _summary(block: RowBlock, layout: MatrixLayout) -> Moments:
    """The moments of a block, which is overwritten. Its first row is the origin, so a constant becomes exactly 0."""
    values = block.dense[1 : layout.target + 1]
    origin = np.where(layout.anchors, 0, values[:, 0])
    values -= origin[:, None]
    # A number that may be missing is measured from its first value that is present.
    for at in np.flatnonzero(layout.anchors):
        is_present = block.dense[layout.anchors[at]]
        first = values[at, is_present.argmax()]
        values[at] -= first * is_present
        origin[at] = first if is_present.any() else np.nan

    totals = block.totals(np.atleast_2d(np.ones(len(block)) if block.weights is None else block.weights))[0]
    if block.codes is not None:
        totals = np.append(totals, np.bincount(block.codes, block.weights, len(layout.task.classes)))
    is_large = len(block) > layout.factor_width and len(block) * layout.width > _MOST_QR_VALUES
    by_gram = _factor_by_gram(block, layout) if is_large else None
    factor, seen = by_gram or _factor_by_qr(block, layout.factor_width)
    return Moments(factor, seen, origin, totals, len(block))


def _factor_by_gram(block: RowBlock, layout: MatrixLayout) -> tuple[Floats, Ints] | None:
    """The block's factor from its Gram matrix, and the levels seen, or None where that would lose digits."""
    with np.errstate(all="ignore"):
        gram = block.gram(block.weights)
    by_level = gram[layout.factor_width :]
    gram = gram[: layout.factor_width]
    lengths = np.sqrt(gram.diagonal())
    is_used = lengths > 1 / LONGEST
    if not (lengths < LONGEST).all() or block.dense[~is_used[: layout.dense_width]].any():
        return None
    seen = _NO_LEVELS
    between = by_level
    if layout.absorbed is not None:
        seen = np.flatnonzero(by_level[:, 0])
        between = by_level[seen] / np.sqrt(by_level[seen, :1])
        gram = gram - between.T @ between
        # The ones do not vary within a level.
        is_used[0] = False
    scale = np.where(is_used, lengths, 1)
    gram = gram / scale / scale[:, None]
    used = np.flatnonzero(is_used)
    is_number = (used > 0) & (used <= layout.target)
    numbers = used[is_number]
    flags = used[~is_number]

    # The ones, flags and levels may be collinear, so they are factored by their eigenvectors.
    eigenvalues, eigenvectors = np.linalg.eigh(gram[np.ix_(flags, flags)])
    is_nonzero = eigenvalues > _ROUNDED_ZERO
    roots = np.sqrt(eigenvalues[is_nonzero, None])
    eigenvectors = eigenvectors.T[is_nonzero]
    # What they leave of the numbers is factored by Cholesky's method.
    across = eigenvectors @ gram[np.ix_(flags, numbers)] / roots
    rest = cholesky_upper(gram[np.ix_(numbers, numbers)] - across.T @ across)
    if rest is None or (eigenvalues[is_nonzero] < WELL_CONDITIONED).any():
        return None
    rank = len(roots)
    factor = np.zeros((rank + len(numbers), layout.factor_width))
    factor[:rank, flags] = roots * eigenvectors
    factor[:, numbers] = np.vstack([across, rest])
    return np.concatenate([between, factor * scale]), seen


def _factor_by_qr(block: RowBlock, width: int) -> tuple[Floats, Ints]:
    """The same by QR, of a few rows at a time so that the levels are never all dense at once."""
    factor = np.empty((0, width))
    seen = _NO_LEVELS
    step = max(_TALL * width, _LEAST_QR_ROWS)
    for start in range(0, len(block), step):
        chunk = block.take(np.arange(start, min(start + step, len(block))))
        matrix = chunk.dense.T if chunk.levels is None else np.hstack([chunk.dense.T, chunk.levels.toarray()])
        if chunk.weights is not None:
            matrix = matrix * np.sqrt(chunk.weights)[:, None]
        if chunk.absorbed is not None:
            between, within = np.split(factor, [len(seen)])
            factor, seen = _pooled(np.concatenate([between, matrix]), np.append(seen, chunk.absorbed.indices), within)
        else:
            factor = np.concatenate([factor, matrix])
            if len(factor) > width:
                factor = qr_upper(factor)
    return factor, seen
