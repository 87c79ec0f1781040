"""From a statistic's replicates to its interval, or to a test of a difference."""

import numpy as np

from plframe_eval.evaluation.engine.sorting import Array
from plframe_eval.evaluation.uncertainty.replicates import Replicates

ROUNDING = 1e-12
# Resamples miss one given row 37% of the time, and two given rows 14%: so a class of one gets no interval.
_MOST_UNDEFINED = 0.22


def interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`lower, upper, n_undefined`. Efron's BCa interval, stretched as Student's interval stretches the normal one."""
    from scipy.special import ndtr, ndtri, stdtrit

    value, draws = replicates.value, np.sort(_finite(replicates.draws), axis=1)
    defined = np.count_nonzero(~np.isnan(draws), axis=1, keepdims=True)
    acceleration, freedom = _shape(replicates)
    slack = ROUNDING * np.abs(value)
    below = (
        (draws < value - slack).sum(axis=1, keepdims=True) + (draws <= value + slack).sum(axis=1, keepdims=True)
    ) / 2
    bias = ndtri((below + 0.5) / (defined + 1))
    z = ndtri(tail) * np.array([1, -1])
    shares = ndtr(bias + (bias + z) / np.maximum(1 - acceleration * (bias + z), 0.01))
    ends = _quantiles(draws, defined, shares)
    stretch = _widening(replicates) * stdtrit(freedom, tail) / ndtri(tail)
    lower, upper = (value + (ends - value) * stretch).T
    usable = _enough(replicates) & (ends[:, 1] - ends[:, 0] > slack[:, 0])
    return {
        "lower": np.where(usable, np.minimum(lower, value[:, 0]), np.nan),
        "upper": np.where(usable, np.maximum(upper, value[:, 0]), np.nan),
        "n_undefined": _undefined(replicates),
    }


def standard_error(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`error, freedom, n_undefined`: the standard error, and the degrees of freedom of Student's t that go with it."""
    offsets, defined = _centred(replicates.draws)
    error = np.sqrt((offsets**2).sum(axis=1) / np.maximum(defined - 1, 1)) * _widening(replicates)
    return {
        "error": np.where(_enough(replicates), error, np.nan),
        "freedom": _shape(replicates)[1][:, 0],
        "n_undefined": _undefined(replicates),
    }


def _shape(replicates: Replicates) -> tuple[Array, Array]:
    """BCa's acceleration, and Satterthwaite's degrees of freedom: few where few units make most of the variance."""
    offsets, groups = _centred(replicates.left_out)
    largest = np.abs(offsets).max(axis=1, keepdims=True)
    influence = -offsets / np.where(largest > 0, largest, 1)
    squares = influence**2
    variance = np.maximum(squares.sum(axis=1, keepdims=True), 1)
    acceleration = (squares * influence).sum(axis=1, keepdims=True) / (6 * variance**1.5)
    excess = (squares**2).sum(axis=1, keepdims=True) / variance**2 - 3 / (groups[:, None] + 2)
    return acceleration, 1 / (1 / (replicates.units - 1) + np.maximum(excess, 0) / 2)


def _widening(replicates: Replicates) -> float:
    """Resampling estimates a variance as if dividing by n, not by n - 1."""
    return float(np.sqrt(replicates.units / (replicates.units - 1)))


def _quantiles(ascending: Array, defined: Array, shares: Array) -> Array:
    last = np.maximum(defined - 1, 0)
    place = np.clip(shares * (defined + 1) - 1, 0, last)
    before = place.astype(np.int64)
    low, high = (np.take_along_axis(ascending, at, axis=1) for at in (before, np.minimum(before + 1, last)))
    quantiles: Array = low + (place - before) * (high - low)
    return quantiles


def _centred(values: Array) -> tuple[Array, Array]:
    """Each row less its mean, with 0 where undefined, and how many are defined."""
    known = np.isfinite(values)
    defined = np.count_nonzero(known, axis=1)
    mean = values.sum(axis=1, where=known) / np.maximum(defined, 1)
    return np.where(known, values - mean[:, None], 0), defined


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _undefined(replicates: Replicates) -> Array:
    undefined: Array = np.count_nonzero(~np.isfinite(replicates.draws), axis=1)
    return undefined


def _enough(replicates: Replicates) -> Array:
    enough: Array = _undefined(replicates) <= _MOST_UNDEFINED * replicates.draws.shape[1]
    return enough & np.isfinite(replicates.value[:, 0])
