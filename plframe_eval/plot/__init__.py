"""Altair charts that hold only aggregated or thinned data, however many rows the frame has."""

from plframe_eval.plot.confusion_chart import confusion
from plframe_eval.plot.curve_charts.calibration_chart import calibration
from plframe_eval.plot.curve_charts.gain_chart import gain
from plframe_eval.plot.curve_charts.pr_chart import pr
from plframe_eval.plot.curve_charts.roc_chart import roc
from plframe_eval.plot.drift_chart import drift
from plframe_eval.plot.fold_chart import folds
from plframe_eval.plot.importance_chart import importance
from plframe_eval.plot.learning_chart import learning_curve
from plframe_eval.plot.metric_chart import metrics
from plframe_eval.plot.residual_chart import residuals
from plframe_eval.plot.score_chart import scores
from plframe_eval.plot.threshold_chart import thresholds
from plframe_eval.plot.time_chart import over_time
from plframe_eval.plot.tuning_chart import tuning
from plframe_eval.plot.weak_slice_chart import weak_slices

__all__ = [
    "calibration",
    "confusion",
    "drift",
    "folds",
    "gain",
    "importance",
    "learning_curve",
    "metrics",
    "over_time",
    "pr",
    "residuals",
    "roc",
    "scores",
    "thresholds",
    "tuning",
    "weak_slices",
]
