"""Cross-validation, and the models that split their own training rows: tuned, stopped, calibrated, stacked."""

from plframe_eval.validation.cross_validation import cross_validate, nested_cv
from plframe_eval.validation.learning_curves import learning_curve
from plframe_eval.validation.pipelines.fitted_pipeline import FittedPipeline
from plframe_eval.validation.pipelines.lag import Lag
from plframe_eval.validation.pipelines.learn import Learn
from plframe_eval.validation.pipelines.pipeline import Pipeline
from plframe_eval.validation.pipelines.target_mean import TargetMean
from plframe_eval.validation.result import CrossValidation, FitError
from plframe_eval.validation.runs.combination import combine
from plframe_eval.validation.tuning.fitted_tuned import FittedTuned
from plframe_eval.validation.tuning.tuned import Tuned
from plframe_eval.validation.wrappers.blend import Blend, FittedBlend
from plframe_eval.validation.wrappers.calibrated import Calibrated, FittedCalibrated
from plframe_eval.validation.wrappers.conformal import Conformal, FittedConformal
from plframe_eval.validation.wrappers.early_stopped import EarlyStopped, FittedEarlyStopped
from plframe_eval.validation.wrappers.fitted_stack import FittedStack
from plframe_eval.validation.wrappers.quantile_model import FittedQuantiles, Quantiles
from plframe_eval.validation.wrappers.stack import Stack
from plframe_eval.validation.wrappers.thresholded import FittedThresholded, Thresholded

__all__ = [
    "Blend",
    "Calibrated",
    "Conformal",
    "CrossValidation",
    "EarlyStopped",
    "FitError",
    "FittedBlend",
    "FittedCalibrated",
    "FittedConformal",
    "FittedEarlyStopped",
    "FittedPipeline",
    "FittedQuantiles",
    "FittedStack",
    "FittedThresholded",
    "FittedTuned",
    "Lag",
    "Learn",
    "Pipeline",
    "Quantiles",
    "Stack",
    "TargetMean",
    "Thresholded",
    "Tuned",
    "combine",
    "cross_validate",
    "learning_curve",
    "nested_cv",
]
