"""Observed against predicted probability."""

from collections.abc import Mapping
from typing import Any, Unpack

from plframe_eval.diagnosis.scored import IntervalOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.errors import public
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics import metric
from plframe_eval.metrics.bins import Strategy, require_bins
from plframe_eval.plot.curve_charts.curve_panels import CurveStyle, curve_chart
from plframe_eval.plot.parts.panels import Chart


@public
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
    require_bins(n_bins, strategy)
    scored = Scored.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return curve_chart(calibration_style(n_bins, strategy), scored, max_slices, colors)


def calibration_style(n_bins: int, strategy: Strategy) -> CurveStyle:
    """The calibration curve over these bins."""
    fields = {"predicted": "Predicted probability", "observed": "Observed share of positives", "count": "Rows"}
    bins: dict[str, Any] = {"n_bins": n_bins, "strategy": strategy}
    error = metric("calibration_error", **bins)
    return CurveStyle("calibration", "Calibration", fields, error, "Calibration error", options=bins)
