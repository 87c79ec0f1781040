"""The height of curves at any x, between their points too."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.metrics.recipes import Counts
from plframe_eval.uncertainty.bootstrap.resampled_order import elementwise

AXES = {"roc": ("fpr", "tpr"), "pr": ("recall", "precision"), "gain": ("share", "recall")}

# Rounding must not decide which end of a vertical step is read.
_SAME_X = 1e-14
_TP, _FP = pl.col("tp"), pl.col("fp")
COUNTS = Counts(_TP, _FP, pl.col("positives") - _TP, pl.col("negatives") - _FP)
"""The confusion counts, from the columns `tp, fp, positives, negatives`."""


@dataclass(frozen=True, eq=False)
class Paths:
    """The points of several curves, one after another. Each runs from calling no row positive to calling all."""

    kind: str
    curve: Array
    counts: dict[str, Array]
    """`tp, fp, positives, negatives`."""

    def heights(self, curve: Array, x: Array) -> Array:
        """The best y of each of these curves at its x. Between two points, the counts change in step."""
        x_of, y_of = (CURVES[self.kind].fields(COUNTS)[axis] for axis in AXES[self.kind])
        # Complex numbers sort by their real part first, so one search serves all the curves and loses no digits.
        along = np.nan_to_num(elementwise(x_of, self.counts))
        places, wanted = self.curve + 1j * along, curve + 1j * np.nan_to_num(x)
        # At one recall precision only falls, and at one rate of false positives recall only rises.
        after = places.searchsorted(wanted + 1j * (-_SAME_X if self.kind == "pr" else _SAME_X))
        first, last = self.curve.searchsorted(curve, "left"), self.curve.searchsorted(curve, "right") - 1
        after = after.clip(first + 1, last)
        run = along[after] - along[after - 1]
        share = np.divide(x - along[after - 1], run, out=np.ones_like(run), where=run > _SAME_X).clip(0, 1)
        between = {name: one[after - 1] + share * (one[after] - one[after - 1]) for name, one in self.counts.items()}
        return elementwise(y_of, between)
