"""How far an interval reaches below and above its value. A symmetric one would miss too often on one side.

There is one rule, that of a score interval: a bound is as far from the value as the error *at that bound* allows. For
a share that gives Wilson's interval, and for a count of rare events Poisson's. In general, the variance is taken to
grow in a straight line on the side to which the estimate leans, at the rate that its skew shows.
"""

from collections.abc import Sequence

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.spreads.spread import Spread, critical

# What a usual variance counts for, in degrees of freedom, against a smaller one that the sample shows. It is a rule
# of thumb: with fewer, ten positives that happen to score alike give too narrow an interval.
_PRIOR_FREEDOM = 6


def sides_of(values: Array) -> Array:
    """-1 and 1, shaped to multiply these values. Margins are by side: below, then above."""
    return np.array([-1.0, 1.0]).reshape(2, *[1] * values.ndim)


def margins(value: Array, spread: Spread, bounds: Sequence[Array | float | None], tail: Array | float) -> Array:
    """By side, the margin of an estimate that leans as its skew says, and away from the bounds of its values."""
    lean = np.fmax(sides_of(value) * spread.skew, _lean_from_bounds(value, spread.error, bounds)).clip(0)
    t = critical(spread.freedom, tail)
    # The margin m solves m² = t² (error² + lean * error * m).
    half = t * lean / 2
    # A skew may be chance, so neither side falls short of Student's symmetric interval.
    reach: Array = spread.error * np.maximum(t * (half + np.hypot(1, half)), critical(spread.plain_freedom, tail))
    return reach


def error_at(distance: Array, spread: Spread) -> Array:
    """The error that an estimate would have if its true value lay at this distance above it."""
    growth = np.maximum(spread.skew * distance, 0)
    error: Array = np.sqrt(spread.error) * np.sqrt(spread.error + growth)
    return error


def unseen_margins(effect: Array, tail: Array | float) -> Array:
    """How far rows of a kind that the sample lacks may move a value, if one moves it by `effect`.

    It is the score limit for a count of 0, z² rows: the "rule of three" with 3.84 in place of 3.
    """
    reach: Array = critical(np.inf, tail) ** 2 * effect
    return reach


def drawn_up(seen: Array, usual: Array | float, spread: Spread) -> Array:
    """A measure of variance that was `seen`, drawn up towards its `usual` value where few units show it."""
    freedom = spread.plain_freedom
    trust = np.where(seen > 0, freedom / (freedom + _PRIOR_FREEDOM), 0)
    drawn: Array = np.maximum(seen, trust * seen + (1 - trust) * usual)
    return drawn


def of_share(share: Array, pull: Array) -> Array:
    """The margins of Wilson's interval; `pull` is the squared critical value over the number of trials."""
    root = np.sqrt(pull * (share * (1 - share) + pull / 4))
    reach: Array = (root + sides_of(share) * pull * (0.5 - share)) / (1 + pull)
    return reach


def count_limits(count: Array, pull: Array) -> Array:
    """By side, the score limit of a Poisson count; `pull` is the squared critical value times one event's weight."""
    limits: Array = np.maximum(count + pull / 2 + sides_of(count) * np.sqrt(pull) * np.sqrt(count + pull / 4), 0)
    return limits


def _lean_from_bounds(value: Array, error: Array, bounds: Sequence[Array | float | None]) -> Array:
    """By side, the lean of a variance that is in proportion to the distance from each bound, as a share's is."""
    rate = np.zeros_like(value)
    with np.errstate(all="ignore"):
        for bound in bounds:
            if bound is not None:
                rate += np.nan_to_num(error / (value - bound), posinf=0, neginf=0)
    lean: Array = sides_of(value) * rate
    return lean
