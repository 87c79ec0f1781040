"""Models: immutable descriptions whose `fit` returns something that predicts."""

from plframe_eval.models.baseline import Baseline, FittedBaseline
from plframe_eval.models.estimator import Estimator, FittedEstimator
from plframe_eval.models.linear.fitted_linear import FittedLinear, information_criteria
from plframe_eval.models.linear.linear_models import Linear, Logistic, Ridge
from plframe_eval.models.protocol import Fitted, Model

__all__ = [
    "Baseline",
    "Estimator",
    "Fitted",
    "FittedBaseline",
    "FittedEstimator",
    "FittedLinear",
    "Linear",
    "Logistic",
    "Model",
    "Ridge",
    "information_criteria",
]
