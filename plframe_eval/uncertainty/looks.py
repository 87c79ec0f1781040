"""What it costs to test the same growing table again and again.

Each look is another chance for luck, so each must be stricter. A fixed number of looks share the chance of a false
verdict equally. For any number, the bounds are an asymptotic confidence sequence (Waudby-Smith, Arbour, Sinha, Kennedy
and Ramdas 2024), which holds at all sizes at once.
"""

from dataclasses import dataclass

import numpy as np

from plframe_eval.engine.sorting.runs import Array

# The sequence is narrowest near 8 times this many rows. It is then 3.0 to 3.6 standard errors from 50 rows to 30,000,
# and 4.0 at a million. Any number would be as valid.
_ROWS_OF_PRIOR = 40


@dataclass(frozen=True, eq=False)
class Looks:
    """`count` looks fixed beforehand, or any number if None, at tests that have these numbers of `rows` so far."""

    count: int | None
    rows: Array

    def chance_at_one(self, overall: Array | float) -> Array:
        """The two-sided chance of a miss that this look may take, for an `overall` chance of a miss in any."""
        from scipy.special import ndtr

        z = np.sqrt(2 * (1 + 1 / self._information) * np.log(np.sqrt(1 + self._information) / overall))
        of_sequence = 2 * ndtr(-z)
        chance: Array = of_sequence if self.count is None else np.maximum(overall / self.count, of_sequence)
        return chance

    def overall(self, p_value: Array) -> Array:
        """The p-value that allows for all looks, from that of this look alone: the inverse of `chance_at_one`."""
        from scipy.special import ndtri

        evidence = ndtri(p_value / 2) ** 2 / 2 / (1 + 1 / self._information)
        of_sequence = np.sqrt(1 + self._information) * np.exp(-evidence)
        overall: Array = of_sequence if self.count is None else np.minimum(p_value * self.count, of_sequence)
        return overall.clip(p_value, 1)

    @property
    def _information(self) -> Array:
        return np.maximum(self.rows, 1) / _ROWS_OF_PRIOR
