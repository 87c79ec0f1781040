"""The only source of randomness in a split. Users store the ids that come from it, so none of this may change."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from plframe_eval.errors import require_count
from plframe_eval.splits.codes import BLOCK

Words: TypeAlias = NDArray[np.uint64]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Keeps the functions independent of each other when they are given one seed.
_STREAMS = {"kfold": 1, "hash_fold": 2, "holdout": 3, "bootstrap_weight": 4, "learning_curve": 5}


def stream_of(function: str, seed: int) -> np.uint64:
    """The state from which the public function of that name draws for this seed."""
    require_count("seed", seed, least=0)
    state = mix(np.array([int(seed) % 2**64], np.uint64))
    return np.uint64(draw(np.array([_STREAMS[function]], np.uint64), state[0])[0])


def draw(positions: Words, stream: np.uint64) -> Words:
    """SplitMix64's output at these positions of a stream."""
    words = positions * GOLDEN
    words += stream
    return mix(words)


def mix(words: Words) -> Words:
    """Scramble in place, one to one, with SplitMix64's finaliser (Steele, Lea and Flood 2014). Zero stays zero."""
    for start in range(0, len(words), BLOCK):
        block = words[start : start + BLOCK]
        block ^= block >> np.uint64(30)
        block *= np.uint64(0xBF58476D1CE4E5B9)
        block ^= block >> np.uint64(27)
        block *= np.uint64(0x94D049BB133111EB)
        block ^= block >> np.uint64(31)
    return words
