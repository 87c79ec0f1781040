"""From the units' deviations to a standard error, with its degrees of freedom and the estimate's skewness.

A *unit* is what varies independently from sample to sample: a row, a ranked list or a cluster of rows. Its *deviation*
is how far its rows move an estimate, so the estimate's variance is about the sum of the squared deviations. Many
estimates are handled at once, in arrays, and `owner` gives the position of the estimate that an entry belongs to.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array

LEAST_UNITS = 5
"""Fewer units than this give no interval."""
ROUNDING = 1e-12
"""A difference below this share of a value may be rounding alone."""

# Reasons for having no interval. Results and stored estimates hold these very words.
NO_VARIANCE = "the sample shows no spread"
PERFECT_ORDER = "a perfect order shows no spread"
ONE_OF_A_CLASS = "fewer than 2 rows of a class"

# The level of the F-test that a few coarse units, such as three months, must pass before their variance counts.
_F_TEST_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class Variability:
    """How some estimates vary from sample to sample. Each array has an entry for each estimate."""

    error: Array
    """The standard error."""
    freedom: Array
    """The error's degrees of freedom, for an interval that allows for skewness by itself."""
    skew: Array
    """The estimate's skewness, which is that of the units' deviations over the root of their number."""
    units: Array
    """The number of units."""
    concentration: Array
    """The sum of the units' squared shares of the variance: their kurtosis over their number."""
    tail_freedom: Array
    """Fewer degrees of freedom, which count only far out in the tails; NaN for none."""
    reason: Array
    """Why no interval would be honest, or ""."""

    @classmethod
    def of_power_sums(cls, sums: Iterable[Array], scale: Array | float, size: Array, unit: str) -> Self:
        """From the sums of the powers 0 to 4 of the units' deviations, which have been divided by `scale`.

        For clusters, three more sums may follow. With q the sum of a cluster's squared row deviations, they are those
        of q, of q², and of the rows' fourth powers. `size` is the magnitude of each estimate, beside which an error may
        be mere rounding. `unit` names the units in a reason.
        """
        n, first, second, third, fourth, *of_clusters = sums
        mean = first / n
        squares = second - mean * first
        cubes = third - 3 * mean * second + 2 * mean**2 * first
        quartics = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**3 * first
        varies = (squares > ROUNDING * second) & (np.sqrt(squares) * scale > ROUNDING * size)
        skew = np.where(varies, cubes / squares**1.5, 0)
        concentration = np.where(varies, quartics / squares**2, 0)

        reason = np.where(n < LEAST_UNITS, f"fewer than {LEAST_UNITS} {unit}", "").astype(object)
        effective = n
        if of_clusters:
            # Carter, Schnepel and Steigerwald's effective number of clusters, less what single large rows explain.
            q, q_squared, row_quartics = of_clusters
            effective = np.fmin(q**2 / np.maximum(q_squared - row_quartics, 0), n)
            reason[(reason == "") & (effective < 2)] = "one cluster holds most of the evidence"
            # This is the concentration at which Satterthwaite's degrees of freedom are `effective - 1`.
            concentration = np.fmax(concentration, _concentration_of_normal(n) + 2 / (effective - 1) - 2 / (n - 1))

        # Skewed units have an excess kurtosis of about their squared skewness, which the interval already allows for.
        freedom = _satterthwaite(n, concentration - _concentration_of_normal(n) - skew**2)
        # Bessel's correction, for the effective number of units.
        error = np.where(varies, np.sqrt(squares * effective / (effective - 1)) * scale, 0)
        return cls(error, freedom, skew, n, concentration, np.full(len(error), np.nan), reason)

    @classmethod
    @np.errstate(all="ignore")
    def of_deviations(cls, owner: Array, deviations: Array, size: Array, unit: str = "clusters") -> Self:
        """From each unit's deviation. `size` and `unit` are as for `of_power_sums`."""
        # Unscaled, the fourth powers could overflow or vanish.
        scale = np.zeros(len(size))
        np.maximum.at(scale, owner, np.abs(deviations))
        scale[scale == 0] = 1
        scaled = deviations / scale[owner]
        return cls.of_power_sums(
            (np.bincount(owner, scaled**power, len(size)) for power in range(5)), scale, size, unit
        )

    @classmethod
    def of_errors(cls, error: Array, freedom: Array) -> Self:
        """For estimates that are taken to be normal."""
        zeros = np.zeros_like(error)
        return cls(error, freedom, zeros, freedom + 1, zeros, zeros + np.nan, np.full(len(error), "", object))

    @classmethod
    def of_table(cls, table: pl.DataFrame) -> Self:
        """The inverse of `columns`."""
        numbers = floats(table, "error", "freedom", "skew", "units", "concentration")
        # The estimates in an older pickle lack this column.
        [tail_freedom] = floats(table, "tail_freedom") if "tail_freedom" in table else [np.full(table.height, np.nan)]
        return cls(*numbers, tail_freedom, table["reason"].fill_null("").to_numpy())  # type: ignore[call-arg]

    def columns(self) -> list[pl.Series]:
        """A column for each field, with null for NaN and for no reason. An estimate with a reason has no error."""
        numbers = vars(self) | {"error": np.where(self.reason == "", self.error, np.nan)}
        reason = pl.Series("reason", [reason or None for reason in numbers.pop("reason").tolist()], pl.String)
        return [*(pl.Series(name, values, pl.Float64, nan_to_null=True) for name, values in numbers.items()), reason]

    @property
    def excess_kurtosis(self) -> Array:
        """That of the estimate: near 1 where one unit makes all of the variance, and 0 where the units are normal."""
        excess: Array = np.maximum(self.concentration - _concentration_of_normal(self.units), 0)
        return excess

    @property
    @np.errstate(all="ignore")
    def plain_freedom(self) -> Array:
        """The error's degrees of freedom for a symmetric interval, in which all of the kurtosis counts."""
        of_units = _satterthwaite(np.where(self.units > 1, self.units, np.nan), self.excess_kurtosis)
        return np.fmin(self.freedom, of_units)

    def refused(self, where: Array | bool, reason: Array | str) -> Self:
        """With this reason for having no interval `where` that is true, unless there is a reason already."""
        return replace(self, reason=np.where(where & (self.reason == ""), reason, self.reason))

    def with_reasons_of(self, other: Self) -> Self:
        """With the other's reason for having no interval, wherever this has none."""
        return self.refused(True, other.reason)

    def with_freedom_at_most(self, freedom: Array) -> Self:
        return replace(self, freedom=np.fmin(self.freedom, freedom))

    def scaled(self, factor: Array) -> Self:
        """With the errors multiplied by `factor`."""
        return replace(self, error=self.error * factor)

    def replaced(self, where: Array, other: Self) -> Self:
        """With the other's entries `where` that is true."""
        return replace(self, **{name: np.where(where, vars(other)[name], ours) for name, ours in vars(self).items()})

    def summed(self, owner: Array, count: int) -> Self:
        """The variability of `count` sums of these estimates, which are independent. Each is in the sum `owner`."""

        def total(terms: Array) -> Array:
            return np.bincount(owner, np.nan_to_num(terms), count)

        error = np.zeros(count)
        np.hypot.at(error, owner, self.error)
        share = self.error / error[owner]
        # Welch and Satterthwaite's degrees of freedom. The third and fourth cumulants simply add up.
        freedom = 1 / total(share**4 / self.freedom)
        skew = total(share**3 * self.skew)
        concentration = total(share**4 * self.concentration)
        reason = np.full(count, "", object)
        return type(self)(error, freedom, skew, total(self.units), concentration, np.full(count, np.nan), reason)

    @np.errstate(all="ignore")
    def plus(self, other: Self) -> Self:
        """With the other's variance added, as an independent part of the same units."""
        both = type(self)(*map(np.append, vars(self).values(), vars(other).values()))
        total = both.summed(np.tile(np.arange(len(self.error)), 2), len(self.error))
        return replace(total, units=self.units, reason=self.reason).with_reasons_of(other)

    def or_wider(self, coarse: Self, *, is_expected: Array | bool = True) -> Self:
        """For each estimate, the error from coarser units, such as periods, where that is the larger.

        Unless a larger one `is_expected`, it must be significantly larger by an F-test.
        """
        from scipy.special import fdtri

        by_chance = np.sqrt(fdtri(coarse.freedom, self.freedom, 1 - _F_TEST_LEVEL))
        is_wider = coarse.error > self.error * np.where(is_expected, 1, by_chance)
        wider = replace(self, error=coarse.error, skew=coarse.skew).with_freedom_at_most(coarse.freedom)
        return self.replaced(is_wider, wider)


def floats(table: pl.DataFrame, *names: str) -> list[Array]:
    """These columns as arrays of floats, with NaN for null."""
    return [table[name].cast(pl.Float64).to_numpy() for name in names]


def indices(column: pl.Series) -> Array:
    """A column of positions as an array that `np.bincount` accepts, which it does not for UInt64."""
    return column.cast(pl.Int64).to_numpy()


def finite_or_zero(values: Array) -> Array:
    """The values, with 0 for NaN and the infinities: what is undefined adds nothing."""
    return np.nan_to_num(values, posinf=0, neginf=0)


def _satterthwaite(units: Array, excess_kurtosis: Array) -> Array:
    """The degrees of freedom of a variance: `units - 1` for normal units, and fewer if a few units make most of it."""
    freedom: Array = 1 / (1 / (units - 1) + np.maximum(excess_kurtosis, 0) / 2)
    return freedom


def _concentration_of_normal(units: Array) -> Array:
    """The expected sum of the squared shares that so many normal deviations have of their sum of squares."""
    concentration: Array = 3 / (units + 2)
    return concentration
