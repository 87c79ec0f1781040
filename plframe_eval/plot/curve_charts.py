"""Charts of the curves of binary scores, or of each class against the rest."""

from collections.abc import Mapping
from typing import Any, Unpack

from plframe_eval.diagnosis.scored import IntervalOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics import metric
from plframe_eval.metrics.bins import Strategy, require_bins
from plframe_eval.plot.parts.curve_panels import CurveStyle, curve_chart
from plframe_eval.plot.parts.panels import Chart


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
    fields = {"fpr": "False positive rate", "tpr": "True positive rate", "threshold": "Threshold"}
    curve = CurveStyle("roc", "ROC curve", fields, metric("roc_auc"), "ROC AUC")
    scored = Scored.of("plot.roc", frame, y_true, y_score, by, {**options, "ci": ci}, fold)
    return curve_chart(curve, scored, max_slices, colors)


def pr(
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
    """Precision against recall, as steps, with a line at the share of positives. The arguments are those of `roc`.

    The legend has each model's average precision, which is the area under the steps of all rows.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.pr(scored, "y", "s").title.text
    'Precision and recall'
    """
    fields = {"recall": "Recall", "precision": "Precision", "threshold": "Threshold"}
    curve = CurveStyle(
        "pr", "Precision and recall", fields, metric("average_precision"), "Average precision", "step-before"
    )
    scored = Scored.of("plot.pr", frame, y_true, y_score, by, {**options, "ci": ci}, fold)
    return curve_chart(curve, scored, max_slices, colors)


def gain(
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
    """The share of the positives that is found by acting on the highest scores. The arguments are those of `roc`.

    The legend has the area under each curve, from all rows, and the tooltips have the lift.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.gain(scored, "y", "s").title.text
    'Cumulative gain'
    """
    axes = {"share": "Share of rows, highest scores first", "recall": "Share of positives found"}
    fields = axes | {"lift": "Lift", "threshold": "Threshold"}
    curve = CurveStyle("gain", "Cumulative gain", fields, metric("roc_auc"), "Area")
    scored = Scored.of("plot.gain", frame, y_true, y_score, by, {**options, "ci": ci}, fold)
    return curve_chart(curve, scored, max_slices, colors)


def calibration(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    fold: Column | None = None,
    n_bins: int = 10,
    strategy: Strategy = "uniform",
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """How often the positive class occurs against how probable it was said to be. Larger dots hold more rows.

    The legend has each model's calibration error over the same bins. `n_bins` and `strategy` are as for
    `calibration_curve`, and the other arguments are those of `roc`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.calibration(scored, "y", "s").title.text
    'Calibration'
    """
    fields = {"predicted": "Predicted probability", "observed": "Observed share of positives", "count": "Rows"}
    require_bins("plot.calibration", n_bins, strategy)
    bins: dict[str, Any] = {"n_bins": n_bins, "strategy": strategy}
    error = metric("calibration_error", **bins)
    curve = CurveStyle("calibration", "Calibration", fields, error, "Calibration error", options=bins)
    scored = Scored.of("plot.calibration", frame, y_true, y_score, by, {**options, "ci": ci}, fold)
    return curve_chart(curve, scored, max_slices, colors)
