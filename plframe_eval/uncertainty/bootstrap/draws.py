"""How often each unit, a row or a cluster, is in each resample.

The counts depend on the seed and the number of units alone. They come from PCG64's raw stream, which NumPy promises
never to change; its `Generator` methods make no such promise.
"""

import numpy as np

from plframe_eval.engine.sorting.runs import Array

MOST_GROUPS = 100
"""The jackknife leaves out groups of units, so that it costs no more than this many resamples."""
_PICKS_IN_CACHE = 2**15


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
