"""From the units' deviations to a standard error, and how far that error can be trusted.

A *unit* varies independently of the others: a row, a ranked list or a cluster. Its *deviation* is how far its rows
move a value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array

LEAST_UNITS = 5
ROUNDING = 1e-12
"""A difference below this share of a value may be rounding alone."""
NO_SPREAD = "the sample shows no spread"
PERFECT_ORDER = "a perfect order shows no spread"
ONE_OF_A_CLASS = "fewer than 2 rows of a class"

POWERS = ("units", "first", "second", "third", "fourth")
OF_CLUSTERS = ("apart", "apart squared", "apart fourth")
# A few coarse units, such as three months, say little. They count only if chance gives their variance this seldom.
_BEYOND_CHANCE = 0.01


def critical(freedom: Array | float, tail: Array | float) -> Array:
    """The point that Student's t exceeds with the chance `tail`."""
    from scipy.special import stdtrit

    return np.asarray(-stdtrit(freedom, tail))


def _satterthwaite(units: Array, excess_kurtosis: Array) -> Array:
    """The degrees of freedom of a variance. It is the less sure, the more of it lies in a few units."""
    freedom: Array = 1 / (1 / (units - 1) + np.maximum(excess_kurtosis, 0) / 2)
    return freedom


def _concentration_of_normal(units: Array) -> Array:
    concentration: Array = 3 / (units + 2)
    return concentration


@dataclass(frozen=True, eq=False)
class Spread:
    """How some estimates vary from sample to sample. The arrays have one shape, with an entry for each estimate."""

    error: Array
    freedom: Array
    """The degrees of freedom of the error, for a rule that allows for skew by itself."""
    skew: Array
    """That of the estimate, which is the units' over the root of their number."""
    units: Array
    concentration: Array
    """The sum of the units' squared shares of the variance: 1 / k if k units make it in equal parts."""
    reason: Array
    """Why no interval would be honest, or ""."""

    @classmethod
    def of_sums(cls, sums: Mapping[str, Array], scale: Array | float, size: Array | float, unit: str) -> Self:
        """From the sums of `POWERS` of each unit's deviation over `scale`. `size` is that of the values themselves.

        Clusters add `OF_CLUSTERS`: with a cluster's `apart` the sum of its rows' squares, the sums of that, of its
        square, and of the rows' fourth powers.
        """
        n, first, second, third, fourth = (sums[name] for name in POWERS)
        mean = first / n
        squares = second - mean * first
        cubes = third - 3 * mean * second + 2 * mean**2 * first
        quartics = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**3 * first
        varies = (squares > ROUNDING * second) & (np.sqrt(squares) * scale > ROUNDING * size)
        skew = np.where(varies, cubes / squares**1.5, 0)
        concentration = np.where(varies, quartics / squares**2, 0)

        reason = np.where(n < LEAST_UNITS, f"fewer than {LEAST_UNITS} {unit}", "").astype(object)
        effective = n
        if OF_CLUSTERS[0] in sums:
            # Carter, Schnepel and Steigerwald's effective number of clusters, less what single rows explain.
            apart, of_clusters, of_rows = (sums[name] for name in OF_CLUSTERS)
            effective = np.fmin(apart**2 / np.maximum(of_clusters - of_rows, 0), n)
            reason[(reason == "") & (effective < 2)] = "one cluster holds most of the evidence"
            concentration = np.fmax(concentration, _concentration_of_normal(n) + 2 / (effective - 1) - 2 / (n - 1))

        # Skewed units have a kurtosis of at least their skew squared, so a rule for skew has dealt with that much.
        freedom = _satterthwaite(n, concentration - _concentration_of_normal(n) - skew**2)
        # Measured from the sample's own value, units look closer than they are; the more so the fewer there are.
        error = np.where(varies, np.sqrt(squares * effective / (effective - 1)) * scale, 0)
        return cls(error, freedom, skew, n, concentration, reason)

    @classmethod
    def of_deviations(cls, owner: Array, deviations: Array, size: Array, unit: str = "clusters") -> Self:
        """From each unit's deviation and its `owner`, the position of its estimate. `size` is each estimate's."""
        largest = np.zeros(len(size))
        np.maximum.at(largest, owner, np.abs(deviations))
        # Fourth powers of the deviations as they are could overflow or vanish.
        scale = np.where(largest > 0, largest, 1)
        scaled = deviations / scale[owner]
        sums = {name: np.bincount(owner, scaled**power, len(size)) for power, name in enumerate(POWERS)}
        with np.errstate(all="ignore"):
            return cls.of_sums(sums, scale, size, unit)

    @classmethod
    def of_errors(cls, error: Array, freedom: Array) -> Self:
        """For estimates of which no more is known."""
        zeros = np.zeros_like(error)
        return cls(error, freedom, zeros, freedom + 1, zeros, np.full(error.shape, "", object))

    @classmethod
    def of_table(cls, table: pl.DataFrame) -> Self:
        """From the columns that `columns` gives."""
        numbers = {field.name: table[field.name].cast(pl.Float64).to_numpy() for field in fields(cls)[:-1]}
        return cls(**numbers, reason=table["reason"].fill_null("").to_numpy())

    @property
    def excess_kurtosis(self) -> Array:
        """That of the estimate: near 1 where one unit makes all of the variance, and 0 where the units are normal."""
        excess: Array = np.maximum(self.concentration - _concentration_of_normal(self.units), 0)
        return excess

    @property
    def plain_freedom(self) -> Array:
        """The degrees of freedom of the error, for a symmetric interval."""
        with np.errstate(all="ignore"):
            of_units = _satterthwaite(np.where(self.units > 1, self.units, np.nan), self.excess_kurtosis)
        freedom: Array = np.fmin(self.freedom, of_units)
        return freedom

    def columns(self) -> list[pl.Series]:
        """A column for each field. An estimate with a reason has no error."""
        usable = replace(self, error=np.where(self.reason == "", self.error, np.nan))
        names = [field.name for field in fields(self)[:-1]]
        numbers = [pl.Series(name, getattr(usable, name).ravel(), pl.Float64, nan_to_null=True) for name in names]
        return [*numbers, pl.Series("reason", [reason or None for reason in self.reason.ravel().tolist()], pl.String)]

    def reshaped(self, *shape: int) -> Self:
        return type(self)(*(getattr(self, field.name).reshape(shape) for field in fields(self)))

    def refused(self, where: Array, reason: str) -> Self:
        """With this reason for having no interval `where` there was none yet."""
        return replace(self, reason=np.where(where & (self.reason == ""), reason, self.reason))

    def with_freedom_at_most(self, freedom: Array) -> Self:
        return replace(self, freedom=np.fmin(self.freedom, freedom))

    def replaced(self, where: Array, other: Self) -> Self:
        """With the other's entries `where` that is true."""
        names = [field.name for field in fields(self)]
        return type(self)(*(np.where(where, getattr(other, name), getattr(self, name)) for name in names))

    def summed(self, owner: Array, count: int) -> Self:
        """The spreads of `count` sums of independent estimates. `owner` says which sum each estimate is in."""

        def total(terms: Array) -> Array:
            return np.bincount(owner, np.nan_to_num(terms), count)

        with np.errstate(all="ignore"):
            error = np.zeros(count)
            np.hypot.at(error, owner, self.error)
            share = self.error / error[owner]
            freedom = 1 / total(share**4 / self.freedom)
        skew = total(share**3 * self.skew)
        concentration = total(share**4 * self.concentration)
        return type(self)(error, freedom, skew, total(self.units), concentration, np.full(count, "", object))

    def plus(self, other: Self) -> Self:
        """With the other's variance added, as an independent part of the same units."""
        both = type(self)(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))
        total = both.summed(np.tile(np.arange(len(self.error)), 2), len(self.error))
        return replace(total, units=self.units, reason=np.where(self.reason == "", other.reason, self.reason))

    def or_wider(self, coarse: Self, *, is_expected: Array | bool = True) -> Self:
        """For each estimate, the spread from coarser units where that is larger, and else this one.

        Unless a larger one `is_expected`, it must be beyond what chance makes of this one.
        """
        from scipy.special import fdtri

        by_chance = np.sqrt(fdtri(coarse.freedom, self.freedom, 1 - _BEYOND_CHANCE))
        is_wider = coarse.error > self.error * np.where(is_expected, 1, by_chance)
        coarse = replace(coarse, units=self.units, concentration=self.concentration, reason=self.reason)
        return self.replaced(is_wider, coarse.with_freedom_at_most(self.freedom))
