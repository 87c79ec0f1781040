"""How often each unit is in each resample.

The counts depend on the seed and the number of units alone. They come from PCG64's raw stream, which NumPy promises
never to change; its `Generator` methods make no such promise.
"""

import numpy as np

from plframe_eval.evaluation.engine.sorting import Array

MOST_GROUPS = 100


def drawn(units: int, draws: range, seed: int) -> Array:
    """Counts by draw and unit, for `units` picks with replacement. A draw is the same in whatever range it is asked."""
    words = (units + 1) // 2
    stream = np.random.PCG64(seed).advance(draws.start * words)
    halves = stream.random_raw((len(draws), words)).astype("<u8", copy=False).view("<u4")[:, :units]
    picks = np.multiply(halves, units, dtype=np.uint64)
    picks >>= np.uint64(32)
    cells = picks.view(np.int64)
    cells += np.arange(len(draws))[:, None] * units
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)


def jackknife_groups(units: int, seed: int) -> Array:
    """Each unit's group. They are dealt at random, so that no pattern in the rows' order shows in them."""
    order = np.random.PCG64([seed, 1]).random_raw(units).argsort(kind="stable")
    return (order % MOST_GROUPS).astype(np.int16)


def without(groups: Array, left_out: range) -> Array:
    """Counts that leave out one group at a time."""
    kept: Array = groups != np.array(left_out)[:, None]
    return kept.astype(np.int64)
