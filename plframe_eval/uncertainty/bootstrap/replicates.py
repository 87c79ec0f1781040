"""Statistics on the resamples of a block, a few resamples at a time."""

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
from plframe_eval.uncertainty.bootstrap.blocks import Block, Replicator
from plframe_eval.uncertainty.bootstrap.draws import MOST_GROUPS, drawn, jackknife_groups, without
from plframe_eval.uncertainty.confidence import Confidence

_BYTES_PER_CELL = 160
_MOST_CELLS = 2**20


@dataclass(frozen=True)
class Pace:
    """Each of `threads` works on arrays of about `cells` numbers, or on one resample where that is longer."""

    cells: int
    threads: int

    @classmethod
    def of(cls, budget: Budget) -> Self:
        threads = min(budget.threads, 4)
        return cls(max(min(budget.working // (4 * threads * _BYTES_PER_CELL), _MOST_CELLS), 1), threads)

    @property
    def bytes_per_row(self) -> int:
        return _BYTES_PER_CELL * (1 + self.threads)


@dataclass(frozen=True, eq=False)
class Replicates:
    """A statistic's values on resamples: a row for each of its keys; NaN where it is undefined or infinite."""

    value: Array
    """On the rows as they are, as one column."""
    draws: Array
    left_out: Array
    """Without each group of units in turn."""
    units: int


def replicate(block: Block, replicators: Sequence[Replicator], confidence: Confidence, pace: Pace) -> list[Replicates]:
    units = block.units
    step = max(pace.cells // max(units, *(one.width for one in replicators)), 1)
    groups = jackknife_groups(units, confidence.seed)
    n_groups = min(units, MOST_GROUPS)

    def fill(counts_of: Callable[[range], Array], results: list[Array], columns: range) -> int:
        counts = counts_of(columns)
        with np.errstate(all="ignore"):
            for one, result in zip(replicators, results, strict=True):
                values = one.values(counts)
                result[:, columns.start : columns.stop] = np.where(np.isinf(values), np.nan, values)
        return len(columns)

    def run(counts_of: Callable[[range], Array], size: int) -> list[Array]:
        results = [np.empty((one.keys.height, size)) for one in replicators]
        chunks = [range(size)[start : start + step] for start in range(0, size, step)]
        if len(chunks) == 1:
            stop_if_abandoned()
            fill(counts_of, results, chunks[0])
            return results
        bar = progress_bar("resampling", total=size, unit="resamples")
        pool = ThreadPoolExecutor(pace.threads)
        try:
            for done in pool.map(partial(fill, counts_of, results), chunks):
                stop_if_abandoned()
                bar.update(done)
        finally:
            pool.shutdown(cancel_futures=True)
            bar.close()
        return results

    # No unit is in the group after the last, so leaving that one out gives the value itself.
    jackknives = run(partial(without, groups), n_groups + 1)
    draws = run(partial(drawn, units, seed=confidence.seed), confidence.n_resamples)
    return [Replicates(one[:, -1:], other, one[:, :-1], units) for one, other in zip(jackknives, draws, strict=True)]
