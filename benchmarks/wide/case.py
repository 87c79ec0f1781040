"""One piece of work, done by us and by a peer, and its timing."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

BUDGET = 0.6
"""Seconds after which a case is no longer repeated."""


@dataclass(frozen=True)
class Size:
    """Whether the inputs are the large ones, and a factor on every number of rows."""

    is_large: bool
    scale: float = 1.0

    def rows(self, small, large):
        return round(self.scale * (large if self.is_large else small))


@dataclass(frozen=True)
class Case:
    """`tolerance` is how far the two results may differ, relatively; None where they are not the same thing."""

    name: str
    ours: Callable
    peer: str
    theirs: Callable
    tolerance: float | None = None


@dataclass(frozen=True)
class Timing:
    case: Case
    ours: float
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def timed(case):
    """The least time of each side. They take turns, so that both meet the same noise."""
    least = {}
    results = {}
    spent = {"ours": 0.0, "theirs": 0.0}
    for turn in range(200):
        for side in spent:
            # A first call pays for imports, so it stands alone only if it is long enough to hide them.
            if spent[side] < (BUDGET / 2 if turn > 1 else 2 * BUDGET):
                start = time.perf_counter()
                results[side] = getattr(case, side)()
                seconds = time.perf_counter() - start
                spent[side] += seconds
                least[side] = min(seconds, least.get(side, seconds))
    if case.tolerance is not None:
        ours, theirs = (_numbers(results[side]) for side in spent)
        np.testing.assert_allclose(ours, theirs, rtol=case.tolerance, atol=1e-12, err_msg=case.name)
    return Timing(case, least["ours"], least["theirs"])


def _numbers(result):
    if isinstance(result, pl.DataFrame):
        result = result["value"] if "value" in result.columns else result.to_series(result.width - 1)
    return np.sort(np.asarray(result, dtype=float).ravel())
