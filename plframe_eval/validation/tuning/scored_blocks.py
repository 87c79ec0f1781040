"""Blocks: parts of the test rows that are also scored apart, so that even one split has something to resample.

Each cell is cut into one for every block. The linear models sum up each cell once, so they read no row twice for it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.inputs.columns import as_expr
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.splits.codes import narrow
from plframe_eval.splits.plans.plan import Cells, Split

BLOCKS = 5
# Each block is this many runs of neighbouring rows: few enough to keep most groups of a sorted frame whole, and enough
# to give every block each class of a frame sorted by its target.
_RUNS = 8


def cut_into_blocks(rows: FitRows, splits: Sequence[Split], query: Sequence[str]) -> tuple[FitRows, list[Split]]:
    """The same rows and splits, in cells whose number modulo `BLOCKS` is their block. A `query` stays in one block."""
    tested = np.zeros(rows.table.height, np.bool_)
    for split in splits:
        tested |= split.mask("test")
    positions, blocks = np.flatnonzero(tested), np.zeros(len(tested), np.uint8)
    if query:
        lists = rows.table.source.lazy().select(pl.struct(map(as_expr, query))).collect().to_series()
        blocks[positions] = lists.gather(positions).rank("dense").to_numpy() % BLOCKS
    else:
        blocks[positions] = np.arange(len(positions)) * (BLOCKS * _RUNS) // len(positions) % BLOCKS

    def cut(cells: Cells) -> Cells:
        codes = narrow(cells.codes.astype(np.int64) * BLOCKS + blocks, cells.count * BLOCKS)
        return Cells(codes, cells.labels.repeat(BLOCKS, axis=0), cells.copies.repeat(BLOCKS))

    finer = {cells: cut(cells) for cells in {split.cells for split in splits}}
    if rows.cells in finer:
        rows = replace(rows, cells=finer[rows.cells], copies=rows.copies.repeat(BLOCKS))
    return rows, [replace(one, cells=finer[one.cells], available=one.available.repeat(BLOCKS)) for one in splits]


def blocks_of(test: FitRows) -> list[FitRows]:
    """The rows of each block."""
    blocks = np.arange(len(test.copies)) % BLOCKS
    return [replace(test, copies=test.copies * (blocks == block)) for block in range(BLOCKS)]
