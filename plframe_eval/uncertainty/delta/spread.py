"""From sums of powers of the units' influence to a standard error, and how far it can be trusted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.confidence import LEAST_UNITS, ROUNDING

POWERS = ("units", "first", "second", "third", "fourth")
OF_CLUSTERS = ("apart", "apart squared", "apart fourth")


@dataclass(frozen=True, eq=False)
class Spread:
    """How an estimate varies from sample to sample. The arrays are by label and slice."""

    units: Array
    error: Array
    skew: Array
    lumpiness: Array
    """How much more of the variance lies in a few units than it would for normal ones; 1 if all lies in one."""
    reason: Array
    """Why no interval would be honest, or ""."""

    @classmethod
    def of(cls, sums: dict[str, Array], scale: Array, size: Array, unit: str) -> Self:
        """From the sums of `POWERS` of each unit's influence over `scale`. `size` is that of the values themselves.

        Clusters add `OF_CLUSTERS`: with a cluster's `apart` the sum of its rows' squares, the sums of that, of its
        square, and of the rows' fourth powers.
        """
        n, first, second, third, fourth = (sums[name] for name in POWERS)
        mean = first / n
        squares = second - mean * first
        cubes = third - 3 * mean * second + 2 * mean**2 * first
        quartics = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**3 * first
        varies = (squares > 1e-12 * second) & (np.sqrt(squares) * scale > ROUNDING * size)
        lumpiness = quartics / squares**2 - 3 / (n + 2)
        reason = np.where(n < LEAST_UNITS, f"fewer than {LEAST_UNITS} {unit}", "").astype(object)
        carriers = n
        if OF_CLUSTERS[0] in sums:
            # Carter, Schnepel and Steigerwald's effective number of clusters, less what single rows explain.
            apart, of_clusters, of_rows = (sums[name] for name in OF_CLUSTERS)
            carriers = np.fmin(apart**2 / np.maximum(of_clusters - of_rows, 0), n)
            reason[(reason == "") & (carriers < 2)] = "one cluster holds most of the evidence"
            lumpiness = np.fmax(lumpiness, 2 / (carriers - 1) - 2 / (n - 1))
        # Measured from the sample's own value, units look closer than they are; the more so the fewer carry it.
        error = np.where(varies, np.sqrt(squares * carriers / (carriers - 1)) * scale, 0)
        skew, lumpiness = (np.where(varies, one, 0) for one in (cubes / squares**1.5, np.maximum(lumpiness, 0)))
        return cls(n, error, skew, lumpiness, reason)

    @property
    def freedom(self) -> Array:
        """Satterthwaite's degrees of freedom: few where few units make most of the variance."""
        freedom: Array = 1 / (1 / (self.units - 1) + self.lumpiness / 2)
        return freedom

    def refused(self, where: Array, reason: str) -> Self:
        """With this reason for having no interval `where` there was none yet."""
        return replace(self, reason=np.where(where & (self.reason == ""), reason, self.reason))

    def with_unit(self, influence: Array) -> Self:
        """As if one more unit had this influence."""
        error = np.hypot(self.error, influence)
        share = np.nan_to_num(influence / error) ** 2
        return replace(self, error=error, lumpiness=self.lumpiness * (1 - share) ** 2 + share**2)
