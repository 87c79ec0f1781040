"""Cumulative gain."""

from collections.abc import Mapping
from typing import Unpack

import polars as pl

from plframe_eval.diagnosis.scored import IntervalOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.errors import public
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics import metric
from plframe_eval.plot.curve_charts.curve_panels import CurveStyle, curve_chart
from plframe_eval.plot.parts.panels import Chart

_AXES = {"share": "Share of rows, highest scores first", "recall": "Share of positives found"}
_FIELDS = _AXES | {"lift": "Lift", "threshold": "Threshold"}
_AREA = pl.col("prevalence") / 2 + (1 - pl.col("prevalence")) * pl.col("value")
GAIN = CurveStyle("gain", "Cumulative gain", _FIELDS, metric("roc_auc"), "Area", figure=_AREA)


@public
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
    scored = Scored.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return curve_chart(GAIN, scored, max_slices, colors)
