"""Errors of a predicted number."""

import polars as pl

from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Numbers
from plframe_eval.inputs.rows import Rows, ratio
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.recipes import FromSums, Recipe


@declare(takes="number", higher_is_better=False, bounds=(0, None))
def mae(y_true: Column, y_pred: Column, *, sample_weight: Column | None = None, missing: Missing = "raise") -> Recipe:
    """Mean absolute error, in the target's units.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 4]}).select(pe.mae("y", "p")).item()
    1.5
    """
    return FromSums(Numbers(y_true, y_pred, sample_weight, missing), lambda rows: rows.mean(_error(rows).abs()))


@declare(takes="number", higher_is_better=True, bounds=(None, 1))
def r2(y_true: Column, y_pred: Column, *, sample_weight: Column | None = None, missing: Missing = "raise") -> Recipe:
    """The share of the target's variance that the predictions explain; null for a constant target.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [1, 2, 4]}).select(pe.r2("y", "p")).item()
    0.5
    """

    def formula(rows: Rows) -> pl.Expr:
        # Rounding can leave a constant target a tiny variance, so its range decides.
        varies = rows.min(rows.truth) < rows.max(rows.truth)
        return pl.when(varies).then(1 - ratio(rows.sum(_error(rows) ** 2), rows.spread(rows.truth)))

    return FromSums(Numbers(y_true, y_pred, sample_weight, missing), formula)


def _error(rows: Rows) -> pl.Expr:
    return rows.truth - rows.prediction
