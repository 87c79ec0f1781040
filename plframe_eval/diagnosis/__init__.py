"""Where a model fails, what leaks, what has moved, and whether a challenger may ship."""

from plframe_eval.diagnosis.drifting.drift import drift
from plframe_eval.diagnosis.gaps import gaps
from plframe_eval.diagnosis.gate import gate
from plframe_eval.diagnosis.leaks.find_leaks import find_leaks
from plframe_eval.diagnosis.weakness.weak_slices import weak_slices

__all__ = ["drift", "find_leaks", "gaps", "gate", "weak_slices"]
