"""From a statistic's values on resamples to its interval, or to the standard error for a test of a difference.

`Replicates` has those values as arrays with a row for each slice and label: the `value` itself, the bootstrap's
`draws`, and the jackknife's `left_out`. NaN stands for undefined. `tail` is the chance beyond each bound.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.bootstrap.replicates import Replicates
from plframe_eval.uncertainty.variance.margins import critical
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS, NO_VARIANCE, ROUNDING, Variability

_MOST_UNDEFINED = 0.22
"""Resamples miss a certain row 37% of the time, and two certain rows 14%: so a class of one gets no interval."""
_MOST_BIAS = 1.5
"""In standard deviations. Correcting for more would push both ends onto the most extreme draw."""
_LEAST_DIVISOR = 0.01
"""BCa's formula has a pole where the skew is extreme, beyond which the bounds would change sides."""


def bca_interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """The `standard_error`'s columns, and the `lower, upper` of Efron's bias-corrected and accelerated interval."""
    from scipy.special import ndtr, ndtri

    value = replicates.value
    summary = standard_error(replicates, tail)
    # Draws that equal the value, but for rounding, count half.
    slack = ROUNDING * np.abs(value)
    n_below = sum((replicates.draws <= edge).sum(axis=1, keepdims=True) for edge in (value - slack, value + slack)) / 2
    bias = ndtri((n_below + 0.5) / (_n_defined(replicates.draws) + 1)).clip(-_MOST_BIAS, _MOST_BIAS)
    acceleration = summary["skew"][:, None] / 6
    z = bias + ndtri([tail, 1 - tail])
    shares = ndtr(bias + z / np.maximum(1 - acceleration * z, _LEAST_DIVISOR))
    return summary | _widened(replicates, shares, summary["freedom"][:, None], tail)


def percentile_interval(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`lower, upper` without BCa's corrections, which along a staircase would follow every step."""
    return _widened(replicates, np.array([[tail, 1 - tail]]), replicates.units - 1.0, tail)


def standard_error(replicates: Replicates, tail: float) -> dict[str, Array]:
    """`error, freedom, skew`. The error is the draws'; degrees of freedom and skew are the jackknife's.

    It takes `tail` only to be called as the intervals are.
    """
    # Unlike a sum of squares, `hypot` neither overflows nor vanishes.
    root_of_squares = np.hypot.reduce(_centred(replicates.draws), axis=1)
    error = root_of_squares / np.sqrt(np.maximum(_n_defined(replicates.draws)[:, 0] - 1, 1)) * _widening(replicates)
    error = np.where(error > ROUNDING * np.abs(replicates.value[:, 0]), error, 0)
    row_of = np.arange(len(error)).repeat(replicates.left_out.shape[1])
    shape = Variability.of_deviations(row_of, -_centred(replicates.left_out).ravel(), np.zeros(len(error)))
    # The jackknife leaves out groups of units, but the draws take each unit singly.
    of_groups = 1 / np.maximum(shape.units - 1, 1)
    freedom = 1 / (1 / (replicates.units - 1) + np.maximum(1 / shape.plain_freedom - of_groups, 0))
    return {"error": np.where(_is_usable(replicates), error, np.nan), "freedom": freedom, "skew": shape.skew}


def covering_error(replicates: Replicates, tail: float) -> dict[str, Array]:
    """As `standard_error`, but so large that a symmetric interval holds the percentile interval.

    It is for a statistic that moves by jumps. A few of its draws may lie far to one side, and add little variance.
    """
    summary = standard_error(replicates, tail)
    ends = _quantiles(replicates.draws, np.array([[tail, 1 - tail]]))
    reaching = np.abs(ends - replicates.value).max(axis=1) / critical(np.inf, tail)
    return summary | {"error": np.where(summary["error"] > 0, np.fmax(summary["error"], reaching), summary["error"])}


def why_none(summary: pl.Expr) -> pl.Expr:
    """Why a `summary` beside `n_undefined` is null, where it is."""
    undefined = pl.col("n_undefined")
    reason = pl.when(undefined > 0).then(pl.lit("too many resamples are undefined")).otherwise(pl.lit(NO_VARIANCE))
    reason = pl.when(undefined.is_null()).then(pl.lit(f"fewer than {LEAST_UNITS} rows or clusters")).otherwise(reason)
    return pl.when(summary.is_null()).then(reason)


def _widened(replicates: Replicates, shares: Array, freedom: Array | float, tail: float) -> dict[str, Array]:
    """The draws' quantiles at two `shares`, moved outwards as far as Student's interval exceeds the normal one."""
    value = replicates.value
    ends = _quantiles(replicates.draws, shares)
    is_usable = _is_usable(replicates) & (ends[:, 1] - ends[:, 0] > ROUNDING * np.abs(value[:, 0]))
    stretch = _widening(replicates) * critical(freedom, tail) / critical(np.inf, tail)
    lower, upper = np.where(is_usable, (value + (ends - value) * stretch).T, np.nan)
    return {"lower": lower, "upper": upper}


def _widening(replicates: Replicates) -> float:
    """The factor on the error that makes up for resampling, which estimates a variance as if dividing by n."""
    return float(np.sqrt(replicates.units / (replicates.units - 1)))


def _quantiles(draws: Array, shares: Array) -> Array:
    """Each row's quantiles at its own shares, of its defined draws: the one at share * (n + 1), interpolated."""
    n_defined = _n_defined(draws)
    last = np.maximum(n_defined - 1, 0)
    place = np.clip(shares * (n_defined + 1) - 1, 0, last)
    before = place.astype(np.int64)
    rising = np.sort(draws, axis=1)
    low, high = (np.take_along_axis(rising, index, axis=1) for index in (before, np.minimum(before + 1, last)))
    quantiles: Array = low + (place - before) * (high - low)
    return quantiles


def _centred(values: Array) -> Array:
    """Each row less its mean, with 0 where undefined."""
    is_defined = ~np.isnan(values)
    mean = (values / np.maximum(_n_defined(values), 1)).sum(axis=1, where=is_defined, keepdims=True)
    return np.where(is_defined, values - mean, 0)


def _n_defined(values: Array) -> Array:
    """How many of each row's values are defined, as one column."""
    return np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)


def _is_usable(replicates: Replicates) -> Array:
    """For each row, whether its value is defined, and few enough of its draws are not."""
    is_usable: Array = replicates.n_undefined <= _MOST_UNDEFINED * replicates.draws.shape[1]
    return is_usable & ~np.isnan(replicates.value[:, 0])
