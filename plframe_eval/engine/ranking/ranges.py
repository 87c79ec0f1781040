"""Cutting sorted runs into ranges of keys that can be merged independently of each other."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import Array, Run, key_changes, piece, upper_keys
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.sorting.strips import in_strips
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.engine.workers.interface import Runs

WEIGHT = "weight"
"""A column of sample weights, or of how many rows each one stands for."""


@dataclass(frozen=True, eq=False)
class Opening:
    """The key at which a range starts, and the (positives, negatives) of its slice above that key and at it."""

    key: Run
    """The one key at which the range opens; no key for the first range."""
    above: Array
    tied: Array
    """The rows with exactly that key. Only their count is needed, so a score that most rows share costs nothing."""

    @classmethod
    def first(cls, rows: Run, dtype: DTypeLike = np.int64) -> Self:
        """The opening of a range that nothing comes before, for rows with such keys and counts of this type."""
        return cls(piece(rows, 0, 0), np.zeros(2, dtype), np.zeros(2, dtype))

    @property
    def slice(self) -> int:
        return int(self.key[SLICE][0]) if SLICE in self.key and len(self.key[SLICE]) else 0


@dataclass(frozen=True, eq=False)
class Range:
    """In each run, `tie_starts:starts` has the opening key, and `starts:stops` the keys up to the next range's."""

    opening: Opening
    tie_starts: Array
    starts: Array
    stops: Array


def cut_into_ranges(runs: Runs, budget: Budget, n_rows: int) -> tuple[list[Range], Array]:
    """Ranges of about `budget.block_rows` rows each, and the count of all positives and negatives."""
    keys = _cuts(runs, budget, n_rows)
    positions, counts = [], np.zeros((), np.int64)
    for found, found_counts in runs.ask(partial(_locate, keys, budget.threads if len(runs) == 1 else 1)):
        positions.append(found)
        counts = counts + found_counts
    bounds = np.stack(positions, axis=-1)

    openings = [Opening.first(keys, counts.dtype)]
    for cut, (_, above, tied) in enumerate(counts[:-1]):
        key, before = piece(keys, cut, cut + 1), openings[-1]
        if SLICE not in key or key[SLICE][0] == before.slice:
            above = above + before.above + before.tied
        openings.append(Opening(key, above, tied))
    ranges = [Range(opening, *bounds[2 * index : 2 * index + 3]) for index, opening in enumerate(openings)]
    return ranges, counts.sum(axis=(0, 1))


def is_positive(words: Array) -> Array:
    low = words.astype(np.uint8)
    return np.bitwise_and(low, 1, out=low).view(bool)


def _cuts(runs: Runs, budget: Budget, n_rows: int) -> Run:
    """Distinct keys that lie about `budget.block_rows` rows apart."""
    stride = max(budget.block_rows // (2 * len(runs)), 1)
    # The sample and the positions grow with runs times ranges, each of which shrinks as the budget grows.
    if len(runs) > 1 and (index_bytes := 200 * len(runs) * n_rows / budget.block_rows) > 2**25:
        budget.require((2 * index_bytes * budget.working) ** 0.5, f"to merge {n_rows:,} rows")
    samples = list(runs.ask(partial(_sample, stride)))
    sample = samples[0] if len(samples) == 1 else sort_rows(samples)
    step = max(budget.block_rows // stride, 1)
    keys = {name: column[step::step] for name, column in sample.items()}
    distinct = np.flatnonzero(key_changes(keys)[:-1])
    return {name: column[distinct] for name, column in keys.items()}


def _sample(stride: int, run: Run) -> Run:
    return {name: run[name][::stride].copy() for name in [*upper_keys(run), WORD]}


def _locate(keys: Run, threads: int, run: Run) -> tuple[Array, Array]:
    """The positions that bound each range in the run, and the classes' counts between them.

    For each key the counts are of three stretches: the earlier slices, the key's slice above it, and the key itself.
    """
    size, n_keys = len(run[WORD]), len(keys[WORD])
    starts, stops = np.zeros(n_keys, np.int64), np.full(n_keys, size)
    slice_starts = starts
    for name in upper_keys(keys):
        starts, stops = _spans(run[name], starts, stops, keys[name], keys[name])
        slice_starts = starts if name == SLICE else slice_starts
    starts, stops = _spans(run[WORD], starts, stops, keys[WORD] & ~1, keys[WORD] | 1)
    bounds = np.maximum.accumulate([0, *np.stack([slice_starts, starts, stops], axis=1).ravel(), size, size, size])
    counts = np.zeros((len(bounds) - 1, 2), run[WEIGHT].dtype if WEIGHT in run else np.int64)
    filled = np.flatnonzero(np.diff(bounds))
    for first, found in in_strips(partial(_counts, run, bounds[filled]), size, threads):
        counts[filled[first : first + len(found)]] += found
    return np.concatenate([[0, 0], np.stack([starts, stops], axis=1).ravel(), [size]]), counts.reshape(-1, 3, 2)


def _spans(column: Array, starts: Array, stops: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """Within each sorted stretch `starts:stops` of the column, where the values from `least` to `most` lie."""
    lower, upper = starts.copy(), starts.copy()
    first = 0
    for (start, stop), alike in groupby(zip(starts.tolist(), stops.tolist(), strict=True)):
        at = slice(first, first := first + len(list(alike)))
        lower[at] += column[start:stop].searchsorted(least[at], "left")
        upper[at] += column[start:stop].searchsorted(most[at], "right")
    return lower, upper


def _counts(run: Run, starts: Array, strip: slice) -> tuple[int, Array]:
    """The first of the stretches with these `starts` that a strip meets, and its positives and negatives in each."""
    first = int(starts.searchsorted(strip.start, "right")) - 1
    edges = np.maximum(starts[first : starts.searchsorted(strip.stop)] - strip.start, 0)
    positive = is_positive(run[WORD][strip])
    if WEIGHT in run:
        of_positives = run[WEIGHT][strip] * positive
        classes = of_positives, run[WEIGHT][strip] - of_positives
        return first, np.array([np.add.reduceat(weights, edges) for weights in classes]).T
    parts = [positive[start:stop] for start, stop in pairwise([*edges.tolist(), len(positive)])]
    return first, np.array([(found := np.count_nonzero(part), len(part) - found) for part in parts])
