"""A linear model's coefficients on one design, and what they predict."""

from dataclasses import dataclass

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Design


@dataclass(frozen=True)
class Solution:
    """A row of `coefficients` for a number or a logit, or one for each of a multiclass target's `classes`."""

    design: Design
    coefficients: Floats
    classes: tuple[int, ...] = ()

    def predictions(self, values: Floats) -> Floats:
        """From the linear predictors: numbers, probabilities, or a row of probabilities per class."""
        from scipy.special import expit, softmax

        task = self.design.layout.task
        if not self.classes:
            return np.asarray(values[0])
        if task.is_binary:
            return np.asarray(expit(values[0]))
        probabilities = np.zeros((len(task.classes), values.shape[1]))
        probabilities[list(self.classes)] = softmax(values, axis=0)
        return probabilities


@dataclass(frozen=True)
class Inference:
    """For each row of coefficients, a matrix whose product with its own transpose is their covariance, if known."""

    log_likelihood: float | None
    n_params: float
    covariance_roots: Floats | None
