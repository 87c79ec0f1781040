"""Bands from the counts at a curve's points alone.

A point rests on three independent shares: of the positives that reach its threshold, of the negatives that do, and of
the rows that are positive. Moving one share to an end of its Wilson interval, at every point, moves the curve in x as
well as in y. The heights that the curve gains or loses at one x are combined as independent errors are, which is Zou
and Donner's method of variance estimates recovery.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.uncertainty.bands.heights import Paths
from plframe_eval.uncertainty.wilson import wilson

_POSITIVES, _NEGATIVES = pl.col("positives"), pl.col("negatives")
TYPICAL = ("typical positive", "typical negative")
"""The columns for the weight of a typical row of each class."""


def trials(total: pl.Expr, share: pl.Expr) -> pl.Expr:
    """How many independent rows a `total` weight amounts to, for its `share` of positives."""
    positive, negative = map(pl.col, TYPICAL)
    return total / (positive + share * (negative - positive)) / pl.col("effect")


_TRIALS = {
    "tpr": _POSITIVES / pl.col(TYPICAL[0]) / pl.col("effect"),
    "fpr": _NEGATIVES / pl.col(TYPICAL[1]) / pl.col("effect"),
    "prevalence": trials(_POSITIVES + _NEGATIVES, pl.col("prevalence")),
}


def wilson_band(points: pl.DataFrame, kind: str, z: float) -> tuple[Array, Array]:
    """The lower and upper bound at each of the points: `slice, x, tp, fp, positives, negatives, effect` and `TYPICAL`.

    `effect` is how many rows act as one independent row, the same throughout a slice.
    """
    tp, fp, everything = pl.col("tp"), pl.col("fp"), _POSITIVES + _NEGATIVES
    rates = {"tpr": ratio(tp, _POSITIVES), "fpr": ratio(fp, _NEGATIVES), "prevalence": ratio(_POSITIVES, everything)}
    shares = points.select(SLICE, "effect", *TYPICAL, _POSITIVES, _NEGATIVES, **rates)
    # A moved curve still starts at nothing and ends at everything. The rows for that are added twice: once to move.
    ends = shares.filter(pl.col(SLICE).is_first_distinct())
    start, end = (ends.with_columns(tpr=share, fpr=share) for share in (0.0, 1.0))
    pieces = [(start, False), (start, True), (shares, True), (end, False)]
    shares = pl.concat(piece.with_columns(moves=moves) for piece, moves in pieces).sort(SLICE, maintain_order=True)
    curve, x = points[SLICE].to_numpy(), points["x"].to_numpy()

    def heights(**moved: pl.Expr) -> Array:
        prevalence = pl.col("prevalence")
        counts = shares.with_columns(**moved).select(
            tp=pl.col("tpr") * prevalence,
            fp=pl.col("fpr") * (1 - prevalence),
            positives=prevalence,
            negatives=1 - prevalence,
        )
        return Paths(kind, shares[SLICE].to_numpy(), {one.name: one.to_numpy() for one in counts}).heights(curve, x)

    height = heights()
    below, above = np.zeros(len(x)), np.zeros(len(x))
    for name in ["tpr", "fpr"] if kind == "roc" else _TRIALS:
        moves = pl.col("moves") | (name == "prevalence")
        bounds = wilson(pl.col(name), _TRIALS[name], z).values()
        one, other = (heights(**{name: pl.when(moves).then(bound).otherwise(name)}) - height for bound in bounds)
        below += np.fmin(np.fmin(one, other), 0) ** 2
        above += np.fmax(np.fmax(one, other), 0) ** 2
    return height - np.sqrt(below), height + np.sqrt(above)
