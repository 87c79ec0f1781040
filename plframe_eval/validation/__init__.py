"""Cross-validation, and the models that split their own training rows: tuned, thresholded and stacked."""

from plframe_eval.validation.cross_validation import cross_validate, nested_cv
from plframe_eval.validation.fitted_stack import FittedStack
from plframe_eval.validation.result import CrossValidation
from plframe_eval.validation.stack import Stack
from plframe_eval.validation.thresholded import FittedThresholded, Thresholded
from plframe_eval.validation.tuned import FittedTuned, Tuned

__all__ = [
    "CrossValidation",
    "FittedStack",
    "FittedThresholded",
    "FittedTuned",
    "Stack",
    "Thresholded",
    "Tuned",
    "cross_validate",
    "nested_cv",
]
