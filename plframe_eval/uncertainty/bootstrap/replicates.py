"""Evaluating statistics on the resamples of a group of slices, a few resamples at a time and on threads.

A resample is an array of counts that says how often each unit, a row or a cluster, was drawn. A `Replicator` turns
such counts into a statistic's values, which are its *replicates*.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.runtime.interruption import stop_if_abandoned
from plframe_eval.runtime.progress import progress_bar
from plframe_eval.uncertainty.bootstrap.blocks import Replicator
from plframe_eval.uncertainty.bootstrap.draws import MOST_GROUPS, drawn, jackknife_groups, without
from plframe_eval.uncertainty.confidence import Confidence

_BYTES_PER_NUMBER = 160
"""Measured: what all of a replicator's arrays take for each number in its widest."""
_MOST_NUMBERS = 2**20
_MOST_THREADS = 4
_SHARE_OF_MEMORY = 1 / 4
_LEAST_DRAWS_AT_ONCE = 16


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
    with progress_bar("resampling", total=n_draws, unit="resamples") as bar:
        pool = ThreadPoolExecutor(pace.threads)
        try:
            for n_done in pool.map(fill, range(0, n_draws, at_once)):
                stop_if_abandoned()
                bar.update(n_done)
        finally:
            pool.shutdown(cancel_futures=True)
    return results
