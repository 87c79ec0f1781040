"""Metrics that are functions, for the libraries that cannot tell by themselves which way one improves."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from plframe_eval.models.data.task import Floats

# What a booster hands its metric: a regressor's numbers, or a classifier's probabilities, margins or labels.
Predictions: TypeAlias = Literal["numbers", "probabilities", "margins", "labels"]
# The log-odds of a trial prediction that is sure of its class, yet far enough from 0 and 1 for a logarithm.
_SURE = 4.0


def trial_predictions(truth: Any, kind: Predictions, n_classes: int) -> tuple[Any, Any]:
    """Predictions that are all right, and others that are all wrong. Classes are numbered from 0."""
    from scipy.special import expit, softmax

    if kind == "numbers":
        order, opposite = np.argsort(truth), np.empty_like(truth)
        opposite[order] = truth[order[::-1]]
        return truth, opposite

    def predicting(labels: Any) -> Any:
        if kind == "labels":
            return labels
        if n_classes == 2:
            margins = np.where(labels == 1, _SURE, -_SURE)
            return margins if kind == "margins" else expit(margins)
        margins = _SURE * np.eye(n_classes)[labels]
        return margins if kind == "margins" else softmax(margins, axis=1)

    return predicting(truth), predicting((truth + 1) % n_classes)


def is_higher_better(metric: Callable[..., Any], truth: Any, right: Any, wrong: Any) -> bool:
    """Whether it scores the right predictions above the wrong ones. If it cannot tell them apart, it is a loss."""
    with np.errstate(all="ignore"):
        return bool(metric(truth, right) > metric(truth, wrong))


def log_loss_of_margins(truth: Any, margins: Floats, sample_weight: Floats | None = None) -> float:
    """The libraries' own log loss would take the margins for probabilities."""
    from scipy.special import log_softmax

    by_class = np.column_stack([np.zeros_like(margins), margins]) if margins.ndim == 1 else margins
    losses = -log_softmax(by_class.astype(np.float64), axis=1)[np.arange(len(truth)), truth.astype(np.intp)]
    return float(np.average(losses, weights=sample_weight))
