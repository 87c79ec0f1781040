"""Cutting sorted runs into ranges of keys that can be merged independently of each other."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from plframe_eval.engine.runs import Array, Run, sort_rows, upper_keys
from plframe_eval.engine.sort_keys import SLICE, WORD
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.engine.workers.interface import Runs, piece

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
    stride = max(budget.block_rows // (2 * len(runs)), 1)
    # The sample and the positions grow with runs times ranges, each of which shrinks as the budget grows.
    if len(runs) > 1 and (index_bytes := 200 * len(runs) * n_rows / budget.block_rows) > 2**25:
        budget.require((2 * index_bytes * budget.working) ** 0.5, f"to merge {n_rows:,} rows")
    sample = sort_rows(list(runs.ask(partial(_sample, stride))))
    step = max(budget.block_rows // stride, 1)
    keys = {name: column[step::step] for name, column in sample.items()}
    distinct = np.flatnonzero(key_changes(keys)[:-1])
    keys = {name: column[distinct] for name, column in keys.items()}

    positions, counts = [], np.zeros((), np.int64)
    for found, found_counts in runs.ask(partial(_locate, keys)):
        positions.append(found)
        counts = counts + found_counts
    bounds = np.stack(positions, axis=-1)

    nothing = np.zeros(2, counts.dtype)
    openings = [Opening(piece(keys, 0, 0), nothing, nothing)]
    for cut, (_, above, tied) in enumerate(counts[:-1]):
        key, before = piece(keys, cut, cut + 1), openings[-1]
        if SLICE not in key or key[SLICE][0] == before.slice:
            above = above + before.above + before.tied
        openings.append(Opening(key, above, tied))
    ranges = [Range(opening, *bounds[2 * index : 2 * index + 3]) for index, opening in enumerate(openings)]
    return ranges, counts.sum(axis=(0, 1))


def key_changes(rows: Run) -> Array:
    """For sorted rows, whether a new score or slice starts at each row; then True for the end."""
    words = rows[WORD]
    changes = np.ones(len(words) + 1, bool)
    np.greater((words[1:] ^ words[:-1]).view(np.uint64), 1, out=changes[1:-1])
    for name in upper_keys(rows):
        changes[1:-1] |= rows[name][1:] != rows[name][:-1]
    return changes


def is_positive(words: Array) -> Array:
    return (words.astype(np.uint8) & 1).view(bool)


def _sample(stride: int, run: Run) -> Run:
    return {name: run[name][::stride].copy() for name in [*upper_keys(run), WORD]}


def _locate(keys: Run, run: Run) -> tuple[Array, Array]:
    """The positions that bound each range in the run, and the classes' counts between them.

    For each key the counts are of three stretches: the earlier slices, the key's slice above it, and the key itself.
    """
    size = len(run[WORD])
    positions, counts = [0, 0], []
    for cut, word in enumerate(keys[WORD]):
        start, stop, slice_start = 0, size, 0
        for name in upper_keys(keys):
            start, stop = _span(run[name], start, stop, keys[name][cut], keys[name][cut])
            slice_start = start if name == SLICE else slice_start
        start, stop = _span(run[WORD], start, stop, word & ~1, word | 1)
        bounds = [positions[-1], max(slice_start, positions[-1]), start, stop]
        counts.append([_count(run, *span) for span in pairwise(bounds)])
        positions += [start, stop]
    counts.append([_count(run, positions[-1], size), (0, 0), (0, 0)])
    return np.array([*positions, size]), np.array(counts, run[WEIGHT].dtype if WEIGHT in run else np.int64)


def _span(column: Array, start: int, stop: int, least: np.integer, most: np.integer) -> tuple[int, int]:
    part = column[start:stop]
    return start + int(part.searchsorted(least, "left")), start + int(part.searchsorted(most, "right"))


def _count(run: Run, start: int, stop: int) -> tuple[float, float]:
    """The positives and negatives between two positions."""
    if start == stop:
        return 0, 0
    positive = is_positive(run[WORD][start:stop])
    if WEIGHT in run:
        weights = run[WEIGHT][start:stop]
        return (weights * positive).sum(), (weights * ~positive).sum()
    positives = int(np.count_nonzero(positive))
    return positives, stop - start - positives
