"""Cutting sorted runs into ranges of keys that can be merged independently of each other.

A `Run` is NumPy columns in the order of their key: `slice` if there are several, then the falling score. The key ends
with `word`, whose last bit says whether the row is positive. `Runs` stay where the workers keep them, and answer small
questions. A regular sample of them gives the *cuts*, and counting each run's rows between the cuts tells every range
how many positives and negatives come before it. The rows at a cut are only counted, so ties never make a range large.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import WORTH_THREADS, Array, Run, key_changes, on_threads, piece, upper_keys
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.engine.workers.interface import Runs

WEIGHT = "weight"
"""A column of sample weights, or of how many rows each one stands for."""
# About what the sample and the positions take for each run and range, and how much of that any budget can spare.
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
    if len(runs) == 1 and n_rows <= budget.block_rows:
        (whole,) = runs.ask(_as_one_range)
        return whole
    cuts = _cuts(runs, budget, n_rows)
    positions = []
    counts = np.zeros((), np.int64)
    for run_positions, run_counts in runs.ask(partial(_locate, cuts, budget.threads if len(runs) == 1 else 1)):
        positions.append(run_positions)
        counts = counts + run_counts
    _, tie_starts, tie_stops = np.stack(positions, axis=-1).swapaxes(0, 1)

    openings = [Opening.first(cuts, counts.dtype)]
    for number, (_, since_last, tied) in enumerate(counts[:-1]):
        key = piece(cuts, number, number + 1)
        last = openings[-1]
        is_same_slice = SLICE not in key or key[SLICE][0] == last.slice
        openings.append(Opening(key, since_last + last.above + last.tied if is_same_slice else since_last, tied))
    start = np.zeros(len(runs), np.int64)
    # A range stops where the ties with the next cut start.
    ranges = list(map(Range, openings, [start, *tie_starts], [start, *tie_stops], tie_starts))
    return ranges, counts.sum(axis=(0, 1))


def is_positive(words: Array) -> Array:
    """The words' last bits, as Booleans."""
    low = words.astype(np.uint8)
    return np.bitwise_and(low, 1, out=low).view(bool)


def _as_one_range(run: Run) -> tuple[list[Range], Array]:
    """As `cut_into_ranges`, for a run that needs no cut. Looking for cuts would be a tenth of a small call."""
    counts = np.array(_class_counts(run))
    keys = {name: run[name][:0].copy() for name in [*upper_keys(run), WORD]}
    start, stop = np.array([[0], [len(run[WORD])]])
    return [Range(Opening.first(keys, counts.dtype), start, start, stop)], counts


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
    is_distinct = key_changes(keys)[:-1]
    return {name: column[is_distinct] for name, column in keys.items()}


def _locate(cuts: Run, threads: int, run: Run) -> tuple[Array, Array]:
    """For each cut, and for the run's end, where three sections of the run stop, and their positives and negatives.

    The sections are the rows since the last cut: those of earlier slices, those of the cut's slice above it, and those
    that tie with it.
    """
    size = len(run[WORD])
    stops = [stop for cut in zip(*cuts.values(), strict=True) for stop in _section_stops(run, cut)]
    # A slice that starts before the last cut has no rows of earlier slices since then.
    bounds = np.maximum.accumulate([0, *stops, size, size, size])
    sections = [piece(run, start, stop) for start, stop in pairwise(bounds.tolist())]
    counts = on_threads(_class_counts, sections, threads if size >= WORTH_THREADS else 1)
    return bounds[1:].reshape(-1, 3), np.reshape(counts, (-1, 3, 2))


def _section_stops(run: Run, cut: Sequence[np.integer]) -> tuple[int, int, int]:
    """Where the cut's slice starts in the run, and where the rows that tie with the cut start and stop."""
    slice_start = start = 0
    stop = len(run[WORD])
    for (name, column), value in zip(run.items(), cut, strict=False):
        # Both labels of a score tie, so the word's last bit is left open.
        least, most = (value & ~1, value | 1) if name == WORD else (value, value)
        alike = column[start:stop]
        stop = start + int(alike.searchsorted(most, "right"))
        start += int(alike.searchsorted(least))
        if name == SLICE:
            slice_start = start
    return slice_start, start, stop


def _class_counts(rows: Run) -> tuple[float, float]:
    """The number, or the weight, of the positives and of the negatives."""
    positive = is_positive(rows[WORD])
    if WEIGHT in rows:
        return (rows[WEIGHT] * positive).sum(), (rows[WEIGHT] * ~positive).sum()
    positives = int(np.count_nonzero(positive))
    return positives, len(positive) - positives
