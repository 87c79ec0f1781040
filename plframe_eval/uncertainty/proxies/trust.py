"""How far to trust a stand-in, and what error that leaves.

A corrected value is the labels' own plus `trust` times the *shift*: the stand-in's value on all rows, less its value
on the labelled ones. `Measured` holds the sums of the units' deviations for such a quantity. Arrays have an entry for
each value: by label (for a metric per class) and then by slice.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.delta.unit_sums import Measured
from plframe_eval.uncertainty.variance.variability import Variability, finite_or_zero

NOISE_OF_SLOPES = 1e-3
"""A sum of influences below this share of a standard error may be the noise of their numerical slopes."""


class Pools(NamedTuple):
    """Which values share a trust: the strata of one mean, and otherwise none.

    A trust that is fitted to few rows biases their value a little, and over many strata that would add up.
    """

    number: Array
    weight: Array
    """Each value's weight in its pool; 0 if it cannot be corrected."""


@dataclass(frozen=True, eq=False)
class Trust:
    """The trust in each value's shift, and the corrected value's errors as multiples of the plain one of its units."""

    amount: Array
    """From 0 to 1. It is 0 wherever the correction would gain nothing."""
    seen_error: Array
    unseen_error: Array
    """A further, independent error, from mistakes of the stand-in that the sample may have missed."""

    @classmethod
    def of(
        cls, labels: Measured, shift: Measured, both: Measured, labelled_share: Array, pools: Pools, z: float
    ) -> Self:
        """From the deviations of the `labels`, the `shift` and their sum. `z` is the normal critical value."""
        count = len(pools.number)
        weighted = replace(labels.variability, error=finite_or_zero(labels.plain_error * pools.weight))
        of_labels = weighted.summed(pools.number, count)

        def variance_of(error: Array) -> Array:
            """By pool, as a share of the labels' variance."""
            ratio = finite_or_zero(error * pools.weight / of_labels.error[pools.number])
            return np.bincount(pools.number, ratio**2, count)

        of_shift = variance_of(shift.plain_error)
        covariance = (variance_of(both.plain_error) - 1 - of_shift) / 2
        amount = finite_or_zero(-covariance / of_shift).clip(0, 1)
        variance = 1 + 2 * amount * covariance + amount**2 * of_shift

        # The stand-in's value on all rows has a variance of its own. The rest is from its mistakes in the sample.
        of_whole = variance_of(shift.plain_error * np.sqrt(labelled_share / (1 - labelled_share)))
        kept = np.minimum(amount**2 * of_whole, variance)
        # Like a regression's slope, the trust is fitted to the sample, which hides some variance and adds some.
        of_mistakes = (variance - kept) * (1 + 2 / of_labels.plain_freedom)
        # A stand-in that is right on every labelled unit may still be wrong on z² in a sample of this size, as in the
        # rule of three. One mistake moves the value by the distance between two outcomes that have the units' variance
        # and kurtosis, which for a share is exactly one row's part. It counts only among the unlabelled units.
        unlabelled_share = of_shift / (of_shift + of_whole)
        one_mistake = amount * unlabelled_share * np.sqrt(of_labels.concentration + 3 / of_labels.units)
        unseen = np.maximum((z * one_mistake) ** 2 - of_mistakes, 0)

        seen = kept + of_mistakes
        is_gain = (seen + unseen < 1) & (variance > 0) & (np.sqrt(of_shift) > NOISE_OF_SLOPES)
        by_pool = np.stack([np.where(is_gain, amount, 0), np.sqrt(seen / variance), np.sqrt(unseen / variance)])
        amount, seen_error, unseen_error = by_pool[:, pools.number]
        return cls(amount * (pools.weight > 0), seen_error, unseen_error)

    def variability(self, of_labels: Variability, labels: Measured, corrected: Measured) -> Variability:
        """That of the `corrected` values. `of_labels` is that of the `labels`, as the metric has finished it."""
        # This keeps what has been added to the labels' error for a small sample.
        error = corrected.plain_error * np.fmax(finite_or_zero(of_labels.error / labels.plain_error), 1)
        seen = replace(corrected.variability, error=error * self.seen_error).with_freedom_at_most(of_labels.freedom)
        total = seen.plus(Variability.of_errors(error * self.unseen_error, np.full_like(error, np.inf)))
        return of_labels.replaced(self.amount > 0, replace(total, units=of_labels.units, reason=of_labels.reason))
