"""Altair charts that hold only aggregated or thinned data, however many rows the frame has."""

from plframe_eval.plot.confusion import confusion
from plframe_eval.plot.curves import calibration, gain, pr, roc
from plframe_eval.plot.folds import folds
from plframe_eval.plot.metrics import metrics
from plframe_eval.plot.residuals import residuals
from plframe_eval.plot.scores import scores
from plframe_eval.plot.thresholds import thresholds
from plframe_eval.plot.tuning import tuning

__all__ = [
    "calibration",
    "confusion",
    "folds",
    "gain",
    "metrics",
    "pr",
    "residuals",
    "roc",
    "scores",
    "thresholds",
    "tuning",
]
