"""Altair charts that hold only aggregated or thinned data, however many rows the frame has.

Each takes `title`, and the `width` and `height` of each of its panels, as described for `roc`. Charts change no setting
of Altair's, and can be read under light and dark themes.

A chart is made in two steps. `tables/` reduces the rows to small tables, and the chart's own file draws those with the
pieces in `parts/`.
"""

from plframe_eval.plot.confusion_chart import confusion
from plframe_eval.plot.curve_chart import calibration, gain, pr, roc
from plframe_eval.plot.decision_chart import decision_curve
from plframe_eval.plot.diagnosis_charts import drift, weak_slices
from plframe_eval.plot.fold_chart import folds
from plframe_eval.plot.metric_chart import leaderboard, metrics, over_time
from plframe_eval.plot.residual_chart import residuals
from plframe_eval.plot.threshold_chart import thresholds
from plframe_eval.plot.tuning_chart import tuning
from plframe_eval.plot.validation_charts import importance, learning_curve, scores

__all__ = [
    "calibration",
    "confusion",
    "decision_curve",
    "drift",
    "folds",
    "gain",
    "importance",
    "leaderboard",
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
