"""Metrics of how the scores order the two classes."""

import polars as pl

from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Scores
from plframe_eval.inputs.rows import ratio
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.positives import Positives
from plframe_eval.metrics.recipes import FromOrder, Recipe


@declare(takes="score", higher_is_better=True, bounds=(0, 1))
def roc_auc(
    y_true: Column,
    y_score: Column,
    *,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The share of positive-negative pairs that the scores put in the right order, a tie counting half.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]}).select(pe.roc_auc("y", "s")).item()
    0.75
    """
    return FromOrder(Scores(y_true, y_score, sample_weight, missing, pos_label), pairs_in_order)


def pairs_in_order(at: Positives) -> pl.Expr:
    twice_out_of_order = at.sum(at.fp + at.fp_above)
    twice_all = 2 * at.positives.cast(pl.Float64) * at.negatives
    return ratio(twice_all - twice_out_of_order, twice_all).clip(0, 1)
