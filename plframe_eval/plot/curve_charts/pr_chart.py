"""Precision against recall."""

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

_FIELDS = {"recall": "Recall", "precision": "Precision", "threshold": "Threshold"}
PR = CurveStyle("pr", "Precision and recall", _FIELDS, metric("average_precision"), "Average precision", "step-before")


@public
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

    The legend has each model's average precision, which is the area under the steps of all rows. A line starts
    with the precision of the top 20 rows, or of the top hundredth if that is fewer, since single rows make it swing.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.pr(scored, "y", "s").title.text
    'Precision and recall'
    """
    scored = Scored.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return curve_chart(PR, scored, max_slices, colors)
