"""Bands from the counts at a curve's points alone.

A point rests on three independent shares: of the positives that reach its threshold, of the negatives that do, and of
the rows that are positive. Moving one share to an end of its Wilson interval, at every point, moves the curve in x as
well as in y. The heights that the curve gains or loses at one x are combined as independent errors are, which is Zou
and Donner's method of variance estimates recovery.

Each `slice` has a curve. A weight amounts to fewer independent trials by two factors: the size-biased mean weight of
its class (`TYPICAL`), and the design `effect` of clusters and time. Both are 1 for plain rows.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.uncertainty.bands.heights import heights_at
from plframe_eval.uncertainty.variance.margins import wilson_margins

TYPICAL = ("typical_positive", "typical_negative")
"""The columns for the weight of a typical row of each class."""
_POSITIVES = pl.col("positives")
_NEGATIVES = pl.col("negatives")


def wilson_band(points: pl.DataFrame, kind: str, z: float) -> tuple[Array, Array]:
    """The lower and upper bound at each of the points: `slice, x, tp, fp, positives, negatives, effect` and `TYPICAL`.

    `effect` must be the same throughout a slice.
    """
    totals = {"tpr": _POSITIVES, "fpr": _NEGATIVES, "prevalence": _POSITIVES + _NEGATIVES}
    parts = {"tpr": pl.col("tp"), "fpr": pl.col("fp"), "prevalence": _POSITIVES}
    rates = {name: ratio(parts[name], total) for name, total in totals.items()}
    shares = points.select(SLICE, "effect", *TYPICAL, _POSITIVES, _NEGATIVES, **rates, moves=True)
    # A moved curve still starts at nothing and ends at everything, so those points are added, and stay where they are.
    # The start is added once more, to move like any other point.
    ends = shares.filter(pl.col(SLICE).is_first_distinct())
    start = ends.with_columns(tpr=0.0, fpr=0.0, moves=False)
    end = start.with_columns(tpr=1.0, fpr=1.0)
    shares = pl.concat([start, start.with_columns(moves=True), shares, end]).sort(SLICE, maintain_order=True)
    prevalence = pl.col("prevalence")

    def heights(**moved: pl.Expr) -> Array:
        counts = shares.with_columns(**moved).select(
            tp=pl.col("tpr") * prevalence,
            fp=pl.col("fpr") * (1 - prevalence),
            positives=prevalence,
            negatives=1 - prevalence,
        )
        by_name = {count.name: count.to_numpy() for count in counts}
        return heights_at(kind, shares[SLICE].to_numpy(), by_name, points[SLICE].to_numpy(), points["x"].to_numpy())

    height = heights()
    squares_below, squares_above = np.zeros((2, points.height))
    typical = {"tpr": pl.col(TYPICAL[0]), "fpr": pl.col(TYPICAL[1]), "prevalence": typical_of_both(prevalence)}
    # A ROC curve does not depend on the prevalence.
    for name in ["tpr", "fpr"] if kind == "roc" else totals:
        moves = pl.when(pl.col("moves") | (name == "prevalence"))
        bounds = wilson_bounds(pl.col(name), totals[name] / typical[name], z).values()
        changes = [heights(**{name: moves.then(bound).otherwise(name)}) - height for bound in bounds]
        squares_below += np.fmin.reduce(changes, initial=0) ** 2
        squares_above += np.fmax.reduce(changes, initial=0) ** 2
    return height - np.sqrt(squares_below), height + np.sqrt(squares_above)


def wilson_bounds(share: pl.Expr, n_rows: pl.Expr, z: float) -> dict[str, pl.Expr]:
    """`lower` and `upper` for a share of so many rows, of which `effect` act as one independent trial."""
    below, above = wilson_margins(share, z**2 * pl.col("effect") / n_rows)
    return {"lower": share - below, "upper": share + above}


def typical_of_both(positive_share: pl.Expr) -> pl.Expr:
    """The typical weight behind a share of positives. Its variance comes mostly from the rarer class."""
    return (1 - positive_share) * pl.col(TYPICAL[0]) + positive_share * pl.col(TYPICAL[1])
