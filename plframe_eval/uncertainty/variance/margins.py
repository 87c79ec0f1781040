"""Margins: how far an interval reaches below and above its value. A symmetric one would miss too often on one side.

There is one rule, that of a score interval: a bound is as far from the value as the standard error *at that bound*
allows. For a share that gives Wilson's interval, and for a count of rare events Poisson's. In general, the variance is
taken to grow in a straight line on the side to which the estimate is skewed.

Arrays have an entry for each estimate. Those "by side" have two rows: below, then above. `tail` is the chance of a
miss on each side, and a `Variability` holds the estimates' standard errors, degrees of freedom and skewness.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.variance.variability import Variability, finite_or_zero

Numbers = TypeVar("Numbers", Array, pl.Expr)

SIDES = np.array([[-1.0], [1.0]])
"""The sign of each side, shaped to multiply an array of estimates."""

# The degrees of freedom that a prior variance counts for, against a smaller one that the sample shows. It is a rule
# of thumb: with fewer, ten positives that happen to score alike give too narrow an interval.
_PRIOR_FREEDOM = 6


@np.errstate(all="ignore")
def score_margins(
    value: Array, variability: Variability, bounds: Sequence[Array | float | None], tail: Array | float
) -> Array:
    """By side, the margins of a score interval for values that cannot pass these `bounds`."""
    error = variability.error
    # Near a bound the variance is in proportion to the distance from it, as that of a share is.
    from_bounds = sum(finite_or_zero(error / (value - end)) for end in bounds if end is not None)
    growth = np.fmax(SIDES * variability.skew, SIDES * from_bounds).clip(0)
    # The margin m solves m² = t² (error² + growth * error * m).
    t = critical(variability.freedom, tail)
    half = t * growth / 2
    # The skewness may be chance, so neither side falls short of Student's symmetric interval.
    margins: Array = error * np.maximum(t * (half + np.hypot(1, half)), critical(variability.plain_freedom, tail))
    return margins


def wilson_margins(share: Numbers, pseudo_share: Numbers) -> tuple[Numbers, Numbers]:
    """The margins below and above a share, by Wilson's interval.

    `pseudo_share` is z² / trials: the rows that the interval in effect adds, as a share of the real ones.
    """
    root = (pseudo_share * (share * (1 - share) + pseudo_share / 4)) ** 0.5
    shift = pseudo_share * (0.5 - share)
    return (root - shift) / (1 + pseudo_share), (root + shift) / (1 + pseudo_share)


def unseen_margins(effect: Array | float, tail: Array | float) -> Array:
    """How far rows of a kind that the sample lacks may move a value, if one such row moves it by `effect`.

    The score limit for a count of 0 is z² rows: the "rule of three", with 3.84 in place of 3 at 95%.
    """
    margins: Array = critical(np.inf, tail) ** 2 * effect
    return margins


def shrunk_up(observed: Array, prior: Array | float, variability: Variability) -> Array:
    """An `observed` measure of variance, shrunk towards a larger `prior` one, the more so the fewer units show it."""
    freedom = variability.plain_freedom
    trust = np.where(observed > 0, freedom / (freedom + _PRIOR_FREEDOM), 0)
    shrunk: Array = np.maximum(observed, trust * observed + (1 - trust) * prior)
    return shrunk


def critical(freedom: Array | float, tail: Array | float) -> Array:
    """The point that Student's t exceeds with the chance `tail`."""
    from scipy.special import stdtrit

    return np.asarray(-stdtrit(freedom, tail))
