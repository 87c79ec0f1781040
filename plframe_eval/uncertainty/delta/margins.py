"""How far an interval reaches below and above its value. A symmetric one would miss too often on one side."""

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.delta.spread import Spread

SIDES = np.array([-1.0, 1.0])[:, None, None]
"""Margins are by side (below, then above), label and slice."""
PRIOR_FREEDOM = 6
"""What a usual variance counts for, in degrees of freedom, against a smaller one that the sample shows."""


def critical(freedom: Array | float, tail: float) -> Array:
    """The point that Student's t exceeds with the chance `tail`."""
    from scipy.special import stdtrit

    return np.asarray(-stdtrit(freedom, tail))


def skewed(value: Array, spread: Spread, bounds: Bounds, tail: float) -> Array:
    """On each side, the farther of two margins: for the influence's skew, and for the nearness of the bounds."""
    t, z = critical(spread.freedom, tail), critical(np.inf, tail)
    # Cornish and Fisher's first term for a studentised mean, and half again: a sample shows too little of its skew.
    lean = 1.5 * SIDES * spread.skew * (2 * z**2 + 1) / 6
    margins: Array = np.fmax(spread.error * (t + lean), away_from_bounds(value, spread.error * t, bounds))
    return margins


def away_from_bounds(value: Array, margin: Array, bounds: Bounds) -> Array:
    """A symmetric margin, bent for an error that grows with the distance from the bounds, as a share's does."""
    least, most = bounds
    if least is not None and most is not None:
        share = (value - least) / (most - least)
        return (most - least) * of_share(share, (margin / (most - least)) ** 2 / (share * (1 - share)))
    if least is None and most is None:
        return np.stack([margin, margin])
    distance, away = (value - least, SIDES) if least is not None else (most - value, -SIDES)
    return np.abs(count_limit(distance, margin**2 / distance, away) - distance)


def of_share(share: Array, pull: Array) -> Array:
    """The margins of Wilson's interval; `pull` is the squared critical value over the number of trials."""
    margins: Array = (np.sqrt(pull * (share * (1 - share) + pull / 4)) + SIDES * pull * (0.5 - share)) / (1 + pull)
    return margins


def count_limit(count: Array, pull: Array, side: Array) -> Array:
    """The score limit of a Poisson count; `pull` is the squared critical value times the weight of one event."""
    limit: Array = np.maximum(count + pull / 2 + side * np.sqrt(pull) * np.sqrt(count + pull / 4), 0)
    return limit
