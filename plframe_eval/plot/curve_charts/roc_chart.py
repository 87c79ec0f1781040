"""ROC curves."""

from collections.abc import Mapping
from typing import Unpack

from plframe_eval.diagnosis.scored import IntervalOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.errors import public
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics import metric
from plframe_eval.plot.curve_charts.curve_panels import CurveStyle, curve_chart
from plframe_eval.plot.parts.panels import Chart

_FIELDS = {"fpr": "False positive rate", "tpr": "True positive rate", "threshold": "Threshold"}
ROC = CurveStyle("roc", "ROC curve", _FIELDS, metric("roc_auc"), "ROC AUC")


@public
def roc(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    fold: Column | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """ROC curves with their diagonal. The legend has each model's ROC AUC, from all rows.

    A slice with one class has no curve, and its panel says so.

    Parameters
    ----------
    frame, y_true, y_score
        As for `evaluate`. Scores by class give a panel for each class against the rest.
    by
        Columns to slice by, with a panel for each slice. With one score column, a column called "model" names the
        models instead.
    fold
        A column of folds. Each gets a thin line, under the thick one of all rows together.
    ci
        The level of a band around each curve, such as 0.95.
    max_slices
        How many slices to draw, the largest first. By default 12, or fewer where many models leave no room.
    colors
        `{model: CSS colour}`, in place of the palette's.
    **options
        `sample_weight`, `pos_label`, `missing`, `memory_limit`, `spill_dir` and `client`, as for `evaluate`; and with
        `ci`, its `cluster`, `n_resamples` and `seed`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.roc(scored, "y", "s").title.text
    'ROC curve'
    """
    scored = Scored.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return curve_chart(ROC, scored, max_slices, colors)
