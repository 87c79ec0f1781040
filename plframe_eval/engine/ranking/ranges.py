"""Cutting sorted runs into ranges of keys that can be merged independently of each other.

A `Run` is NumPy columns in the order of their key: `slice` if there are several, then the falling score. The key ends
with `word`, whose last bit says whether the row is positive. `Runs` stay where the workers keep them, and answer small
questions. A regular sample of them gives the *cuts*, and counting each run's rows between the cuts tells every range
how many positives and negatives come before it. The rows at a cut are only counted, so ties never make a range large.
"""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import Array, Run, key_changes, piece, upper_keys
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.sorting.strips import in_chunks
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.engine.workers.interface import Runs

WEIGHT = "weight"
"""A column of sample weights, or of how many rows each one stands for."""
# Measured: what the sample and the positions take for each run and range, and how much of that any budget can spare.
_INDEX_BYTES = 200
_SPARE_BYTES = 2**25


@dataclass(frozen=True, eq=False)
class Opening:
    """The key at which a range starts, and the (positives, negatives) of its slice above that key and at it."""

    key: Run
    """One row; none for the first range."""
    above: Array
    tied: Array

    @classmethod
    def first(cls, rows: Run, dtype: DTypeLike = np.int64) -> Self:
        """The opening of a range that nothing comes before, for rows with such keys and counts of this type."""
        return cls(piece(rows, 0, 0), np.zeros(2, dtype), np.zeros(2, dtype))

    @property
    def slice(self) -> int:
        return int(self.key[SLICE][0]) if len(self.key.get(SLICE, ())) else 0


@dataclass(frozen=True, eq=False)
class Range:
    """In each run, `tie_starts:starts` has the opening key, and `starts:stops` the keys up to the next range's."""

    opening: Opening
    tie_starts: Array
    starts: Array
    stops: Array


def cut_into_ranges(runs: Runs, budget: Budget, n_rows: int) -> tuple[list[Range], Array]:
    """Ranges of about `budget.block_rows` rows each, and the count of all positives and negatives."""
    cuts = _cuts(runs, budget, n_rows)
    positions = []
    counts = np.zeros((), np.int64)
    for run_positions, run_counts in runs.ask(partial(_locate, cuts, budget.threads if len(runs) == 1 else 1)):
        positions.append(run_positions)
        counts = counts + run_counts
    bounds = np.stack(positions, axis=-1)

    openings = [Opening.first(cuts, counts.dtype)]
    for number, (_, since_last, tied) in enumerate(counts[:-1]):
        key = piece(cuts, number, number + 1)
        last = openings[-1]
        is_same_slice = SLICE not in key or key[SLICE][0] == last.slice
        openings.append(Opening(key, since_last + last.above + last.tied if is_same_slice else since_last, tied))
    ranges = [Range(opening, *bounds[2 * number : 2 * number + 3]) for number, opening in enumerate(openings)]
    return ranges, counts.sum(axis=(0, 1))


def is_positive(words: Array) -> Array:
    """The words' last bits, as Booleans."""
    low = words.astype(np.uint8)
    return np.bitwise_and(low, 1, out=low).view(bool)


def _cuts(runs: Runs, budget: Budget, n_rows: int) -> Run:
    """Distinct keys that lie about `budget.block_rows` rows apart."""
    stride = max(budget.block_rows // (2 * len(runs)), 1)
    # The index grows with runs times ranges, each of which shrinks as the budget grows. Hence the root.
    if len(runs) > 1 and (index_bytes := _INDEX_BYTES * len(runs) * n_rows / budget.block_rows) > _SPARE_BYTES:
        budget.require((2 * index_bytes * budget.working) ** 0.5, f"to merge {n_rows:,} rows")
    samples = list(runs.ask(lambda run: {name: run[name][::stride].copy() for name in [*upper_keys(run), WORD]}))
    sample = samples[0] if len(samples) == 1 else sort_rows(samples)
    step = max(budget.block_rows // stride, 1)
    keys = {name: column[step::step] for name, column in sample.items()}
    distinct = np.flatnonzero(key_changes(keys)[:-1])
    return {name: column[distinct] for name, column in keys.items()}


def _locate(cuts: Run, threads: int, run: Run) -> tuple[Array, Array]:
    """The positions that bound each range in the run, and the positives and negatives between them.

    For each cut, and for the run's end, the counts are of three sections of the rows since the last cut: the earlier
    slices, the cut's slice above it, and the rows that tie with it.
    """
    size = len(run[WORD])
    starts = slice_starts = np.zeros(len(cuts[WORD]), np.int64)
    stops = starts + size
    for name in upper_keys(cuts):
        starts, stops = _narrowed(run[name], starts, stops, cuts[name], cuts[name])
        if name == SLICE:
            slice_starts = starts
    # Both labels of a score tie, so the word's last bit is left open.
    starts, stops = _narrowed(run[WORD], starts, stops, cuts[WORD] & ~1, cuts[WORD] | 1)
    bounds = np.maximum.accumulate([0, *np.column_stack([slice_starts, starts, stops]).ravel(), size, size, size])
    counts = np.zeros((len(bounds) - 1, 2), run[WEIGHT].dtype if WEIGHT in run else np.int64)
    filled = np.flatnonzero(np.diff(bounds))
    for first, chunk_counts in in_chunks(partial(_class_counts, run, bounds[filled]), size, threads):
        counts[filled[first : first + len(chunk_counts)]] += chunk_counts
    return np.concatenate([[0, 0], np.column_stack([starts, stops]).ravel(), [size]]), counts.reshape(-1, 3, 2)


def _narrowed(column: Array, starts: Array, stops: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """Within each sorted section `starts:stops` of the column, where the values from `least` to `most` lie."""
    lower = starts.copy()
    upper = starts.copy()
    same = slice(0, 0)
    for (start, stop), alike in groupby(zip(starts.tolist(), stops.tolist(), strict=True)):
        same = slice(same.stop, same.stop + len(list(alike)))
        lower[same] += column[start:stop].searchsorted(least[same], "left")
        upper[same] += column[start:stop].searchsorted(most[same], "right")
    return lower, upper


def _class_counts(run: Run, starts: Array, chunk: slice) -> tuple[int, Array]:
    """The first of the sections with these `starts` that a chunk meets, and its positives and negatives in each."""
    first = int(starts.searchsorted(chunk.start, "right")) - 1
    edges = np.maximum(starts[first : starts.searchsorted(chunk.stop)] - chunk.start, 0)
    positive = is_positive(run[WORD][chunk])
    if WEIGHT in run:
        of_positives = run[WEIGHT][chunk] * positive
        of_negatives = run[WEIGHT][chunk] - of_positives
        return first, np.column_stack([np.add.reduceat(weights, edges) for weights in (of_positives, of_negatives)])
    positives = [np.count_nonzero(section) for section in np.split(positive, edges[1:])]
    return first, np.column_stack([positives, np.diff(edges, append=len(positive)) - positives])
