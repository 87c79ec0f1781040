"""Drawing resamples, and evaluating statistics on them, a few resamples at a time and on threads.

A resample is an array of *counts* that says how often each unit, a row or a cluster, was drawn. A `Replicator` turns
such counts into a statistic's values, which are its *replicates*.

The counts depend on the seed and the number of units alone. They come from PCG64's raw stream, which NumPy promises
never to change; its `Generator` methods make no such promise.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.runtime.display import progress_bar
from plframe_eval.runtime.interruption import stop_if_abandoned
from plframe_eval.uncertainty.bootstrap.slice_groups import Replicator
from plframe_eval.uncertainty.confidence import Confidence

_BYTES_PER_NUMBER = 160
"""About what all of a replicator's arrays take for each number in its widest."""
_MOST_NUMBERS = 2**20
"""Longer arrays would fall out of the processor's cache."""
_MOST_THREADS = 4
"""Each thread adds to the memory that a slice needs, so their number is limited."""
_SHARE_OF_MEMORY = 1 / 4
"""The part of the free memory that the threads' arrays may take. The rows need the rest."""
_LEAST_DRAWS_AT_ONCE = 16
"""Small slices are put together only while there is still room for this many draws at once."""
MOST_GROUPS = 100
"""The jackknife leaves out groups of units, so that it costs no more than this many resamples."""
_PICKS_IN_CACHE = 2**15
"""About this many picks are made and counted at a time, so that they stay in the cache."""


@dataclass(frozen=True)
class Pace:
    """Each of `threads` works on arrays of about so many `numbers`, or on one resample where that is longer."""

    numbers: int
    threads: int

    @classmethod
    def of(cls, budget: Budget) -> Self:
        threads = min(budget.threads, _MOST_THREADS)
        fitting = int(_SHARE_OF_MEMORY * budget.working / (threads * _BYTES_PER_NUMBER))
        return cls(max(min(fitting, _MOST_NUMBERS), 1), threads)

    @property
    def bytes_per_row(self) -> int:
        """What a row takes if each thread works on one resample."""
        return _BYTES_PER_NUMBER * (1 + self.threads)

    @property
    def most_rows(self) -> int:
        """How many rows of small slices may be resampled together."""
        return self.numbers // _LEAST_DRAWS_AT_ONCE


@dataclass(frozen=True, eq=False)
class Replicates:
    """A statistic's values: a row for each of its keys; NaN where it is undefined or infinite."""

    value: Array
    """On the rows as they are, as one column."""
    draws: Array
    """On each resample."""
    left_out: Array
    """Without each group of units in turn: the jackknife."""
    units: int

    @property
    def n_undefined(self) -> Array:
        """How many of each row's draws are undefined."""
        n_undefined: Array = np.isnan(self.draws).sum(axis=1)
        return n_undefined


def replicate(units: int, replicators: Sequence[Replicator], confidence: Confidence, pace: Pace) -> list[Replicates]:
    """Each statistic's replicates, for slices with so many units. They all see the same draws."""
    # No unit is in the group after the last, so leaving that one out gives the value itself.
    leaving_out = partial(without, jackknife_groups(units, confidence.seed))
    jackknives = on_draws(units, replicators, leaving_out, min(units, MOST_GROUPS) + 1, pace)
    resampled = on_draws(units, replicators, partial(drawn, units, seed=confidence.seed), confidence.n_resamples, pace)
    return [
        Replicates(jackknife[:, -1:], draws, jackknife[:, :-1], units)
        for jackknife, draws in zip(jackknives, resampled, strict=True)
    ]


def on_draws(
    units: int, replicators: Sequence[Replicator], counts_of: Callable[[range], Array], n_draws: int, pace: Pace
) -> list[Array]:
    """Each statistic's values by key and draw, with NaN for infinity. `counts_of` gives the counts of some draws."""
    results = [np.empty((replicator.keys.height, n_draws)) for replicator in replicators]
    at_once = max(pace.numbers // max(units, *(replicator.width for replicator in replicators)), 1)

    def fill(start: int) -> int:
        counts = counts_of(range(n_draws)[start : start + at_once])
        with np.errstate(all="ignore"):
            for replicator, result in zip(replicators, results, strict=True):
                values = replicator.values(counts)
                result[:, start : start + at_once] = np.where(np.isinf(values), np.nan, values)
        return len(counts)

    if n_draws <= at_once:
        stop_if_abandoned()
        fill(0)
        return results
    with progress_bar("resampling", total=n_draws, unit="resamples") as bar, ThreadPoolExecutor(pace.threads) as pool:
        # On an error or an interruption, `map` cancels the draws that have not started.
        for n_done in pool.map(fill, range(0, n_draws, at_once)):
            stop_if_abandoned()
            bar.update(n_done)
    return results


def drawn(units: int, draws: range, seed: int) -> Array:
    """Counts by draw and unit, for `units` picks with replacement. A draw is the same in whatever range it is asked."""
    # Each 64-bit word of the stream makes two picks.
    words = (units + 1) // 2
    stream = np.random.PCG64(seed).advance(draws.start * words)
    # A byte holds any count: the chance of 256 is below 1e-500.
    counts = np.empty((len(draws), units), np.uint8)
    at_once = min(max(_PICKS_IN_CACHE // units, 1), len(draws))
    scratch = np.empty((at_once, units), np.uint64)
    for start in range(0, len(draws), at_once):
        part = counts[start : start + at_once]
        picks = scratch[: len(part)]
        picks[:] = stream.random_raw((len(part), words)).astype("<u8", copy=False).view("<u4")[:, :units]
        # A 32-bit fraction of the number of units, rounded down, is a unit.
        picks *= np.uint64(units)
        picks >>= np.uint64(32)
        places = picks.view(np.int64)
        if len(part) > 1:
            places += np.arange(len(part))[:, None] * units
        part[:] = np.bincount(places.ravel(), minlength=part.size).reshape(part.shape)
    return counts


def jackknife_groups(units: int, seed: int) -> Array:
    """Each unit's group. They are dealt at random, so that no pattern in the rows' order shows in them."""
    order = np.random.PCG64([seed, 1]).random_raw(units).argsort(kind="stable")
    return (order % MOST_GROUPS).astype(np.int16)


def without(groups: Array, left_out: range) -> Array:
    """Counts by draw and unit that leave out one group at a time, given each unit's group."""
    kept: Array = groups != np.array(left_out)[:, None]
    return kept.view(np.uint8)
