"""What least squares needs to know of some rows, kept per cell so that any split is a sum of cells.

A Gram matrix would do, but forming it squares the design's condition number. So rows are summarised by a factor F
with F'F equal to that matrix, measured from an origin among the rows themselves. Factors add by stacking, and QR keeps
them small.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import BATCH_ROWS, Table
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.feature_matrix import MatrixLayout, RowBlock, layout_of
from plframe_eval.splits.plans.plan import Cells

# A Gram matrix whose scaled eigenvalues all exceed this gives its factor to about 11 digits, several times as fast.
_WELL_CONDITIONED = 1e-5
# Cells are also merged in runs of this many, and those runs likewise, so that a split of many cells adds few parts.
_RUN = 16


@dataclass(frozen=True)
class Moments:
    """Some rows, summarised by a `factor` measured from `origin`: the numbers and the target, NaN where no row has one.

    `totals` has the weight per column, for the columns that are flags, and then per class.
    """

    factor: Floats
    origin: Floats
    totals: Floats
    rows: int

    @property
    def weight(self) -> float:
        return float(self.totals[0])

    @property
    def count(self) -> float:
        """How many rows these count as in inference. Weights that average below 1 are shares, and no counts."""
        return max(self.weight, float(self.rows))

    def measured_from(self, origin: Floats, layout: MatrixLayout) -> Floats:
        """The factor of the same rows with another origin."""
        return _shifted(self.factor.copy(), self.origin - origin, layout)


def moments_of(rows: FitRows) -> Moments | None:
    """The rows' moments, or None if none has any weight. Only the first request for a set of cells reads the table."""
    table, cells = rows.table, rows.cells
    levels = table.cached(
        ("moments", cells), lambda: _levels(_by_cell(table, cells), len(rows.copies), layout_of(table))
    )
    parts, copies = _covering(levels, rows.copies, len(levels) - 1, 0)
    return _merged(parts, np.array(copies), layout_of(table)) if parts else None


def triangle(matrix: Floats) -> Floats:
    """The square R of a QR decomposition."""
    upper = _reduced(matrix)
    lacking = matrix.shape[1] - len(upper)
    return np.pad(upper, ((0, lacking), (0, 0))) if lacking else upper


def _reduced(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _by_cell(table: Table, cells: Cells | None) -> dict[int, Moments]:
    layout = layout_of(table)
    pieces: dict[int, list[Moments]] = defaultdict(list)
    # A piece costs the cube of the width, so many levels call for long pieces. They are sparse, and take no room.
    length = BATCH_ROWS * min(max(1, (layout.width - layout.dense_width) // 64), 8)
    for positions, block in layout.blocks(table, length):
        codes = np.zeros(len(block), np.uint8) if cells is None else cells.codes[positions]
        order = np.argsort(codes, kind="stable")
        if block.weights is not None:
            order = order[block.weights[order] > 0]
        for members in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else ():
            found = pieces[int(codes[members[0]])]
            found.append(_summary(block.take(members), layout))
            if sum(len(piece.factor) for piece in found) > max(4 * layout.width, 512):
                found[:] = [_merged(found, np.ones(len(found), np.int64), layout)]
    return {cell: _merged(found, np.ones(len(found), np.int64), layout) for cell, found in pieces.items()}


def _levels(by_cell: dict[int, Moments], count: int, layout: MatrixLayout) -> list[dict[int, Moments]]:
    """The cells' moments, then those of runs of cells, and so on up to a level of at most one run."""
    levels = [by_cell]
    while _RUN ** len(levels) < count:
        runs: dict[int, list[Moments]] = defaultdict(list)
        for at in sorted(levels[-1]):
            runs[at // _RUN].append(levels[-1][at])
        levels.append({at: _merged(run, np.ones(len(run), np.int64), layout) for at, run in runs.items()})
    return levels


def _covering(
    levels: Sequence[dict[int, Moments]], copies: NDArray[np.int64], level: int, run: int
) -> tuple[list[Moments], list[int]]:
    """The fewest parts that make up the chosen cells within one run of a level, and how often each counts."""
    size, parts, counts = _RUN**level, list[Moments](), list[int]()
    inside = copies[run * _RUN * size : (run + 1) * _RUN * size]
    starts = np.arange(0, len(inside), size)
    ranges = zip(
        np.minimum.reduceat(inside, starts).tolist(), np.maximum.reduceat(inside, starts).tolist(), strict=True
    )
    for at, (least, most) in enumerate(ranges, run * _RUN):
        if most and at in levels[level]:
            found = ([levels[level][at]], [most]) if least == most else _covering(levels, copies, level - 1, at)
            parts += found[0]
            counts += found[1]
    return parts, counts


def _merged(parts: Sequence[Moments], copies: NDArray[np.int64], layout: MatrixLayout) -> Moments:
    if len(parts) == 1 and copies[0] == 1:
        return parts[0]
    origins = np.array([part.origin for part in parts])
    origin = origins[np.isnan(origins).argmin(axis=0), np.arange(origins.shape[1])]
    owner = np.repeat(np.arange(len(parts)), [len(part.factor) for part in parts])
    stacked = np.concatenate([part.factor for part in parts]) * np.sqrt(copies[owner])[:, None]
    factor = _reduced(_shifted(stacked, (origins - origin)[owner], layout))
    totals = copies @ np.array([part.totals for part in parts])
    return Moments(factor, origin, totals, int(copies @ [part.rows for part in parts]))


def _shifted(factor: Floats, shift: Floats, layout: MatrixLayout) -> Floats:
    factor[:, 1 : layout.target + 1] += np.where(np.isnan(shift), 0, shift) * factor[:, layout.anchors]
    return factor


def _summary(block: RowBlock, layout: MatrixLayout) -> Moments:
    """The moments of a block, which is overwritten. Its first row is the origin, so a constant becomes exactly 0."""
    dense, weights = block.dense, block.weights
    origin = dense[1 : layout.target + 1, 0].copy()
    flagged = np.flatnonzero(layout.anchors)
    origin[flagged] = 0
    dense[1 : layout.target + 1] -= origin[:, None]
    for at in flagged:
        present = dense[layout.anchors[at]]
        first = dense[at + 1, present.argmax()]
        dense[at + 1] -= first * present
        origin[at] = first if present.any() else np.nan

    totals = block.totals(np.ones((1, len(block))) if weights is None else weights[None])[0]
    if block.codes is not None:
        totals = np.append(totals, np.bincount(block.codes, weights, len(layout.task.classes)))
    factor = _factor_by_gram(block, layout) if len(block) > layout.width else None
    return Moments(_factor_by_qr(block, layout) if factor is None else factor, origin, totals, len(block))


def _factor_by_gram(block: RowBlock, layout: MatrixLayout) -> Floats | None:
    """The block's factor from its Gram matrix, or None where that would lose digits."""
    with np.errstate(all="ignore"):
        gram = block.gram(block.weights)
    lengths = np.sqrt(gram.diagonal())
    used = lengths > 1e-100
    if not (lengths < 1e100).all() or block.dense[~used[: layout.dense_width]].any():
        return None
    scale = np.where(used, lengths, 1)
    gram = gram / scale / scale[:, None]
    is_number = np.zeros(layout.width, np.bool_)
    is_number[1 : layout.target + 1] = True
    flags, numbers = np.flatnonzero(used & ~is_number), np.flatnonzero(used & is_number)

    # Flags depend on each other exactly or clearly not, so the gap in their eigenvalues gives their rank.
    values, vectors = np.linalg.eigh(gram[np.ix_(flags, flags)])
    roots, vectors = np.sqrt(values[values > 1e-12])[:, None], vectors.T[values > 1e-12]
    across = vectors @ gram[np.ix_(flags, numbers)] / roots
    rest = gram[np.ix_(numbers, numbers)] - across.T @ across
    if np.linalg.eigvalsh(rest).min(initial=roots.min() ** 2) < _WELL_CONDITIONED:
        return None
    factor, rank = np.zeros((len(roots) + len(numbers), layout.width)), len(roots)
    factor[:rank, flags], factor[:rank, numbers] = roots * vectors, across
    factor[rank:, numbers] = np.linalg.cholesky(rest).T
    return factor * scale


def _factor_by_qr(block: RowBlock, layout: MatrixLayout) -> Floats:
    factor, step = np.empty((0, layout.width)), max(4 * layout.width, 2048)
    for start in range(0, len(block), step):
        piece = block.take(slice(start, start + step))
        matrix = piece.matrix() if piece.weights is None else piece.matrix() * np.sqrt(piece.weights)[:, None]
        factor = np.concatenate([factor, matrix])
        if len(factor) > layout.width:
            factor = _reduced(factor)
    return factor
