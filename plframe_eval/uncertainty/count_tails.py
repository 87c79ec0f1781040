"""How likely so few positives, or so many, would be if the predicted probabilities were right.

Arrays have an entry for each slice, except those of bins. A result has two rows: the chance of at most the observed
number, and that of at least it.
"""

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.metrics.logistic_lines import Points, fitted_in_memory

# A count lies within 8 standard deviations and 12 of its mean, but for a chance below 1e-14.
_REACH_IN_DEVIATIONS = 8
_LEAST_REACH = 12
# Over such a range, any higher frequency adds less than 1e-11.
_N_FREQUENCIES = 40


@np.errstate(all="ignore")
def exact_tails(slice_of: Array, n_rows: Array, log_odds: Array, observed: Array) -> Array:
    """The Poisson-binomial tails for independent rows, which come in bins that each have one slice and one log-odds.

    All log-odds are shifted until the observed number is the expected one (exponential tilting), which multiplies each
    number's chance by a known factor. The shifted distribution is read off its characteristic function. So the work
    does not grow with the rows, and even a tiny tail keeps its digits.
    """

    def total(of_row: Array | float) -> Array:
        return np.bincount(slice_of, n_rows * of_row, len(observed))

    size = total(1.0)
    # No shift makes 0 the expected number, and any that comes near will do.
    share = (observed.clip(0.5, size - 0.5) / size)[slice_of]
    points = Points(slice_of, log_odds, n_rows * share, n_rows * (1 - share))
    lines = fitted_in_memory(points, len(observed), has_slope=False)
    shift = lines.level - lines.centre
    shifted = log_odds + shift[slice_of]
    chance = np.exp(-np.logaddexp(0, -shifted))
    variance = chance * np.exp(-np.logaddexp(0, shifted))
    reach = np.ceil(_REACH_IN_DEVIATIONS * np.sqrt(total(variance)) + _LEAST_REACH)
    period = 2 * reach + 1

    # The tail that leads away from the expected number is summed. In it the factor falls, as a geometric series.
    is_upper = shift > 0
    at_observed, beyond = np.zeros((2, len(observed)))
    for frequency in range(_N_FREQUENCIES + 1):
        angle = 2 * np.pi * frequency / period
        sine = np.sin(angle)[slice_of]
        versine = (2 * np.sin(angle / 2) ** 2)[slice_of]
        log_modulus = total(np.log1p(-2 * variance * versine)) / 2
        phase = total(np.arctan2(chance * sine, 1 - chance * versine)) - angle * observed
        # Each frequency but 0 stands for its negative too.
        term = np.exp(log_modulus + 1j * phase) * (frequency <= reach) * (2 if frequency else 1) / period
        log_ratio = -np.abs(shift) - 1j * np.where(is_upper, angle, -angle)
        series = np.where(log_ratio == 0, reach + 1, np.expm1(log_ratio * (reach + 1)) / np.expm1(log_ratio))
        at_observed += term.real
        beyond += (term * series).real
    factor = np.exp(total(np.logaddexp(0, shifted) - np.logaddexp(0, log_odds)) - shift * observed)
    outer = factor * beyond
    inner = 1 - outer + factor * at_observed
    tails: Array = np.where(is_upper, [inner, outer], [outer, inner]).clip(0, 1)
    return tails


def binomial_tails(expected_share: Array, observed_share: Array, n_trials: Array) -> Array:
    """The binomial tails for an effective number of trials, which like the positives among them need not be whole."""
    from scipy.special import betainc

    positives = observed_share * n_trials
    negatives = n_trials - positives
    at_most = np.where(negatives == 0, 1, betainc(negatives, positives + 1, 1 - expected_share))
    at_least = np.where(positives == 0, 1, betainc(positives, negatives + 1, expected_share))
    return np.stack([at_most, at_least])
