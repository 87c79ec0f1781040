"""Metrics of predicted labels, from the confusion matrix."""

from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Labels
from plframe_eval.inputs.rows import ratio
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.recipes import FromCounts, Recipe


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def fbeta(
    y_true: Column,
    y_pred: Column,
    *,
    beta: float,
    threshold: float | None = None,
    inclusive: bool = True,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The harmonic mean of precision and recall, with recall counting `beta` times as much.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0], "p": [1, 0, 1]}).select(pe.fbeta("y", "p", beta=2)).item()
    0.5
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return FromCounts(labels, lambda c: ratio((1 + beta**2) * c.tp, (1 + beta**2) * c.tp + beta**2 * c.fn + c.fp))
