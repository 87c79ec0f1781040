"""The only source of randomness in a split. Users store the ids that come from it, so no result here may change.

The generator is SplitMix64 (Steele, Lea and Flood 2014). A *stream* is its 64-bit starting state. Its output at any
position can be computed directly, so a row's random number depends on no other row's, nor on the number of threads.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from plframe_eval.errors import require_count
from plframe_eval.splits.codes import chunks

Words: TypeAlias = NDArray[np.uint64]
# The generator's step: 2**64 divided by the golden ratio.
GOLDEN = 0x9E3779B97F4A7C15
# Keeps the functions independent of each other when they are given one seed.
_STREAMS = {"kfold": 1, "hash_fold": 2, "holdout": 3, "bootstrap_weight": 4, "learning_curve": 5}


def stream_of(function: str, seed: int) -> int:
    """The stream from which the public function of that name draws for this seed."""
    require_count("seed", seed, least=0)
    (state,) = mix(np.array([int(seed) % 2**64], np.uint64))
    return int(draw(np.array([_STREAMS[function]], np.uint64), state)[0])


def draw(positions: Words, stream: int) -> Words:
    """The random 64-bit words at these positions of a stream."""
    words = positions * GOLDEN
    words += stream
    return mix(words)


def mix(words: Words) -> Words:
    """Scramble the words in place, one to one, with SplitMix64's finaliser. Zero stays zero."""
    for chunk in chunks(len(words)):
        part = words[chunk]
        part ^= part >> 30
        part *= 0xBF58476D1CE4E5B9
        part ^= part >> 27
        part *= 0x94D049BB133111EB
        part ^= part >> 31
    return words
