"""How well predictions put a numeric target in order. Tied rows share the mean of their places.

Each function returns a `FromRanks` recipe, which `declare` turns into the expression that users get. Its `inputs` say
when the value is defined, and name the columns, places and constants that the formula reads from `at`. A row's *place*
in a column is the share of the weight with a lower value less that with a higher one, so places have a mean of 0.
"""

from __future__ import annotations

from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Numbers
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.regression import varies
from plframe_eval.metrics.order.ranks import FromRanks, Mean, RankInputs
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import Recipe


@declare(takes="number", higher_is_better=True, bounds=(-1, 1), title="Spearman correlation", reads_only_order=True)
def spearman(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The correlation of the target's ranks with the predictions' ranks; null if either column is constant.

    Tied rows share the mean of their ranks.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from -1 to 1. Higher is better.

    See Also
    --------
    normalized_gini : Weighs the rows by the size of their target.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 30], "p": [5, 7, 6]}).select(pe.spearman("y", "p")).item()
    0.5
    """

    def inputs(rows: Rows) -> RankInputs:
        return RankInputs(varies(rows, rows.truth) & varies(rows, rows.prediction), places=_places(rows))

    def correlation(at: Bound, mean: Mean) -> pl.Expr:
        true = at["true place"]
        predicted = at["predicted place"]
        return mean(true * predicted) / (mean(true**2) * mean(predicted**2)).sqrt()

    return FromRanks(_InOwnTypes(y_true, y_pred, **options), inputs, correlation, _in_bounds)


@declare(takes="number", higher_is_better=True, bounds=(-1, 1), title="normalized Gini", reads_only_order=True)
def normalized_gini(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """How well the predictions order the target: 1 for a perfect order, and about 0 for a random one.

    It is the covariance of the target with the predictions' ranks, divided by its covariance with its own ranks.
    Insurers judge expected losses by it. For a target of 0 and 1 it is 2 AUC - 1. Tied rows share the mean of their
    ranks, and a constant target gives null.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from -1 to 1. Higher is better.

    See Also
    --------
    gini : For two classes.
    spearman : Uses only the target's ranks.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 10, 40], "p": [1, 3, 2]}).select(pe.normalized_gini("y", "p").round(9)).item()
    0.25
    """

    def inputs(rows: Rows) -> RankInputs:
        # The target is measured from its mean in units of its range, so that no size or offset costs digits.
        # Halves keep the range finite, and any centre will do where the mean overflows.
        half = rows.truth.cast(pl.Float64) / 2
        least = rows.min(half)
        most = rows.max(half)
        constants = {"centre": rows.mean(half).fill_nan(0.0).clip(least, most), "range": most - least}
        return RankInputs(varies(rows, rows.truth), {"half": half}, _places(rows), constants)

    def centred(at: Bound) -> pl.Expr:
        return (at["half"] - at["centre"]) / at["range"]

    def in_own_order(at: Bound) -> pl.Expr:
        return centred(at) * at["true place"]

    def quotient(at: Bound, mean: Mean) -> pl.Expr:
        # The area between a Lorenz curve and the diagonal is in proportion to the covariance of target and place.
        return mean(centred(at) * at["predicted place"]) / mean(in_own_order(at))

    return FromRanks(
        _InOwnTypes(y_true, y_pred, **options), inputs, quotient, _in_bounds, denominator_term=in_own_order
    )


class _InOwnTypes(Numbers):
    """Finite numbers in their own types, so that they rank exactly as given."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        truth.check_finite()
        prediction.check_finite()
        return Rows(truth.score().expr, prediction.score().expr)


def _places(rows: Rows) -> dict[str, pl.Expr]:
    """The columns to rank, under the names of their places."""
    return {"true place": rows.truth, "predicted place": rows.prediction}


def _in_bounds(value: pl.Expr) -> pl.Expr:
    """The value from -1 to 1, which rounding may have left, and null for 0 / 0."""
    return value.fill_nan(None).clip(-1, 1)
