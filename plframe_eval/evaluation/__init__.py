"""Metrics, curves and comparisons of whole frames."""

from plframe_eval.evaluation.class_report import class_report
from plframe_eval.evaluation.comparing.compare import compare
from plframe_eval.evaluation.comparing.leaderboard import leaderboard
from plframe_eval.evaluation.comparing.sample_size import sample_size
from plframe_eval.evaluation.curves import curves
from plframe_eval.evaluation.evaluate import evaluate
from plframe_eval.evaluation.expected_counts import calibration_test
from plframe_eval.evaluation.lift import lift_table
from plframe_eval.evaluation.truth_join import join_truth

__all__ = [
    "calibration_test",
    "class_report",
    "compare",
    "curves",
    "evaluate",
    "join_truth",
    "leaderboard",
    "lift_table",
    "sample_size",
]
