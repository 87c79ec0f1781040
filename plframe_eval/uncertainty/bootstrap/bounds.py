"""From a statistic's replicates to its interval, or to a test of a difference."""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.bootstrap.replicates import Replicates
from plframe_eval.uncertainty.confidence import LEAST_UNITS, NO_SPREAD, ROUNDING

# Resamples miss one given row 37% of the time, and two given rows 14%: so a class of one gets no interval.
_MOST_UNDEFINED = 0.22
# In standard deviations. Correcting for more would push both ends onto the most extreme draw.
_MOST_BIAS = 1.5


def bca_interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`lower, upper, n_undefined`: Efron's bias-corrected and accelerated interval, widened for few units."""
    from scipy.special import ndtr, ndtri

    value, draws = replicates.value, replicates.draws
    slack = ROUNDING * np.abs(value)
    below = sum(np.count_nonzero(draws <= edge, axis=1, keepdims=True) for edge in (value - slack, value + slack)) / 2
    bias = ndtri((below + 0.5) / (draws.shape[1] - _undefined(replicates)[:, None] + 1))
    bias = bias.clip(-_MOST_BIAS, _MOST_BIAS)
    acceleration, freedom = _shape(replicates)
    z = bias + ndtri([tail, 1 - tail])
    return _widened(replicates, ndtr(bias + z / np.maximum(1 - acceleration * z, 0.01)), freedom, tail)


def percentile_interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`lower, upper, n_undefined` without BCa's corrections, which along a staircase would follow every step."""
    return _widened(replicates, np.array([[tail, 1 - tail]]), np.array(replicates.units - 1.0), tail)


def standard_error(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`error, freedom, n_undefined`: the standard error, and the degrees of freedom of Student's t that go with it."""
    offsets, defined = _centred(replicates.draws)
    # Unlike a sum of squares, `hypot` neither overflows nor vanishes.
    error = np.hypot.reduce(offsets, axis=1) / np.sqrt(np.maximum(defined - 1, 1)) * _widening(replicates)
    return {
        "error": np.where(_enough(replicates), error, np.nan),
        "freedom": _shape(replicates)[1][:, 0],
        "n_undefined": _undefined(replicates),
    }


def why_none(summary: pl.Expr) -> pl.Expr:
    """Why a `summary` beside a `value` and `n_undefined` is null, where it is."""
    undefined = pl.col("n_undefined")
    reason = pl.when(undefined > 0).then(pl.lit("too many resamples are undefined")).otherwise(pl.lit(NO_SPREAD))
    reason = pl.when(undefined.is_null()).then(pl.lit(f"fewer than {LEAST_UNITS} rows or clusters")).otherwise(reason)
    return pl.when(summary.is_null() & pl.col("value").is_not_null()).then(reason)


def _widened(replicates: Replicates, shares: Array, freedom: Array, tail: float) -> dict[str, Array]:
    """The draws' quantiles at two `shares`, moved outwards as far as Student's interval exceeds the normal one."""
    from scipy.special import ndtri, stdtrit

    value, undefined = replicates.value, _undefined(replicates)
    ends = _quantiles(np.sort(replicates.draws, axis=1), replicates.draws.shape[1] - undefined[:, None], shares)
    usable = _enough(replicates) & (ends[:, 1] - ends[:, 0] > ROUNDING * np.abs(value[:, 0]))
    stretch = _widening(replicates) * stdtrit(freedom, tail) / ndtri(tail)
    lower, upper = np.where(usable, (value + (ends - value) * stretch).T, np.nan)
    return {"lower": lower, "upper": upper, "n_undefined": undefined}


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
    known = ~np.isnan(values)
    defined = np.count_nonzero(known, axis=1)
    mean = (values / np.maximum(defined, 1)[:, None]).sum(axis=1, where=known)
    return np.where(known, values - mean[:, None], 0), defined


def _undefined(replicates: Replicates) -> Array:
    undefined: Array = np.count_nonzero(np.isnan(replicates.draws), axis=1)
    return undefined


def _enough(replicates: Replicates) -> Array:
    enough: Array = _undefined(replicates) <= _MOST_UNDEFINED * replicates.draws.shape[1]
    return enough & ~np.isnan(replicates.value[:, 0])
