"""The height of threshold curves at any x, between their points too.

A curve of a `kind`, such as "roc", has a point for each threshold, whose x and y are formulas of the confusion counts
there. `tp` and `fp` are the weights of the positives and the negatives that reach the threshold.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.uncertainty.bootstrap.resampled_order import elementwise

AXES = {"roc": ("fpr", "tpr"), "pr": ("recall", "precision"), "gain": ("share", "recall")}
"""The names of each kind's x and y."""
COUNTS = Counts(pl.col("tp"), pl.col("fp"), pl.col("positives") - pl.col("tp"), pl.col("negatives") - pl.col("fp"))
"""The confusion counts, from the columns `tp, fp, positives, negatives`."""

# Values of x this close are the same. Rounding must not decide which end of a vertical step is read.
_SAME_X = 1e-14


def heights_at(kind: str, curve_of_point: Array, counts: dict[str, Array], curve: Array, x: Array) -> Array:
    """For each pair of `curve` and `x`, that curve's best y there. Between two points, the counts change in step.

    The points of several numbered curves come one after another, with their `tp, fp, positives, negatives` in `counts`.
    Each curve runs from calling no row positive to calling all.
    """
    x_of, y_of = axes_of(kind, COUNTS)
    x_of_point = np.nan_to_num(elementwise(x_of, counts))
    # At one recall precision only falls, so the first point is the best. For the other curves it is the last.
    wanted = np.nan_to_num(x) + (-_SAME_X if kind == "pr" else _SAME_X)
    # Complex numbers sort by their real part first, so one search serves all the curves and loses no digits.
    after = (curve_of_point + 1j * x_of_point).searchsorted(curve + 1j * wanted)
    after = after.clip(curve_of_point.searchsorted(curve, "left") + 1, curve_of_point.searchsorted(curve, "right") - 1)
    before = after - 1
    run = x_of_point[after] - x_of_point[before]
    share = np.divide(x - x_of_point[before], run, out=np.ones_like(run), where=run > _SAME_X).clip(0, 1)
    between = {name: count[before] + share * (count[after] - count[before]) for name, count in counts.items()}
    return elementwise(y_of, between)


def axes_of(kind: str, counts: Counts) -> list[pl.Expr]:
    """A curve's x and y, as formulas of the counts."""
    return [CURVES[kind].fields(counts)[axis] for axis in AXES[kind]]
