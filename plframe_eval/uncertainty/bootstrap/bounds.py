"""From a statistic's replicates to its interval, or to a test of a difference."""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.bootstrap.replicates import Replicates
from plframe_eval.uncertainty.spreads.spread import LEAST_UNITS, NO_SPREAD, ROUNDING, Spread

# Resamples miss one given row 37% of the time, and two given rows 14%: so a class of one gets no interval.
_MOST_UNDEFINED = 0.22
# In standard deviations. Correcting for more would push both ends onto the most extreme draw.
_MOST_BIAS = 1.5


def bca_interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`standard_error`, and the `lower, upper` of Efron's bias-corrected and accelerated interval."""
    from scipy.special import ndtr, ndtri

    value, draws, summary = replicates.value, replicates.draws, standard_error(replicates, tail)
    slack = ROUNDING * np.abs(value)
    below = sum(np.count_nonzero(draws <= edge, axis=1, keepdims=True) for edge in (value - slack, value + slack)) / 2
    bias = ndtri((below + 0.5) / (draws.shape[1] - _undefined(replicates)[:, None] + 1))
    bias = bias.clip(-_MOST_BIAS, _MOST_BIAS)
    acceleration = summary["skew"][:, None] / 6
    z = bias + ndtri([tail, 1 - tail])
    shares = ndtr(bias + z / np.maximum(1 - acceleration * z, 0.01))
    return summary | _widened(replicates, shares, summary["freedom"][:, None], tail)


def percentile_interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`lower, upper, n_undefined` without BCa's corrections, which along a staircase would follow every step."""
    return _widened(replicates, np.array([[tail, 1 - tail]]), np.array(replicates.units - 1.0), tail)


def standard_error(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`error, freedom, skew, n_undefined`. The error is the draws', and its shape the jackknife's."""
    offsets, defined = _centred(replicates.draws)
    # Unlike a sum of squares, `hypot` neither overflows nor vanishes.
    error = np.hypot.reduce(offsets, axis=1) / np.sqrt(np.maximum(defined - 1, 1)) * _widening(replicates)
    error = np.where(error > ROUNDING * np.abs(replicates.value[:, 0]), error, 0)
    owner = np.arange(len(error)).repeat(replicates.left_out.shape[1])
    shape = Spread.of_deviations(owner, -_centred(replicates.left_out)[0].ravel(), np.zeros(len(error)))
    # The jackknife leaves out groups of units, but the draws take each unit singly.
    of_groups = 1 / np.maximum(shape.units - 1, 1)
    freedom = 1 / (1 / (replicates.units - 1) + np.maximum(1 / shape.plain_freedom - of_groups, 0))
    error = np.where(_enough(replicates), error, np.nan)
    return {"error": error, "freedom": freedom, "skew": shape.skew, "n_undefined": _undefined(replicates)}


def why_none(summary: pl.Expr) -> pl.Expr:
    """Why a `summary` beside `n_undefined` is null, where it is."""
    undefined = pl.col("n_undefined")
    reason = pl.when(undefined > 0).then(pl.lit("too many resamples are undefined")).otherwise(pl.lit(NO_SPREAD))
    reason = pl.when(undefined.is_null()).then(pl.lit(f"fewer than {LEAST_UNITS} rows or clusters")).otherwise(reason)
    return pl.when(summary.is_null()).then(reason)


def _widened(replicates: Replicates, shares: Array, freedom: Array, tail: float) -> dict[str, Array]:
    """The draws' quantiles at two `shares`, moved outwards as far as Student's interval exceeds the normal one."""
    from scipy.special import ndtri, stdtrit

    value, undefined = replicates.value, _undefined(replicates)
    ends = _quantiles(np.sort(replicates.draws, axis=1), replicates.draws.shape[1] - undefined[:, None], shares)
    usable = _enough(replicates) & (ends[:, 1] - ends[:, 0] > ROUNDING * np.abs(value[:, 0]))
    stretch = _widening(replicates) * stdtrit(freedom, tail) / ndtri(tail)
    lower, upper = np.where(usable, (value + (ends - value) * stretch).T, np.nan)
    return {"lower": lower, "upper": upper, "n_undefined": undefined}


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
