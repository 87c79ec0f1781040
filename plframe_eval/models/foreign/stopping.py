"""Stopping a booster early on given rows, alone or as a pipeline's last step."""

from typing import Any

import numpy as np

from plframe_eval.errors import InputError
from plframe_eval.models.foreign.booster import Booster
from plframe_eval.models.foreign.libraries import Fit, StoppingRows, library_of


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the last step's parameters, and that step, through any nested pipelines."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def require_stoppable(estimator: Any) -> None:
    booster = last_step(estimator)[1]
    if (library := library_of(booster)) is None:
        raise InputError(
            f"{type(booster).__name__} cannot be stopped early. Pass a model of LightGBM, XGBoost or CatBoost, "
            "scikit-learn's histogram boosting, or a pipeline that ends in one. Other wrappers go around this one."
        )
    library.require_stoppable(booster)


class Stopper:
    """Makes the next fit of a prepared estimator stop on `rows`, and keeps what that fit finds.

    Attributes
    ----------
    n_rounds
        The number of rounds that did best.
    params
        Other parameters that the booster needs in order to follow the same path in a refit.
    """

    n_rounds: int
    params: dict[str, Any]

    def __init__(self, estimator: Any, rows: StoppingRows, patience: int) -> None:
        self._estimator, self._rows, self._patience = estimator, rows, patience
        self._booster: Booster = last_step(estimator)[1]
        self._booster.fitter = self._fit

    def _fit(self, fit: Fit) -> None:
        # A pipeline reaches its last step only once the earlier ones are fitted, on the training rows alone.
        booster, (features, target, weights) = self._booster, self._rows
        # The fitter holds this object, so without this the rows would wait for the garbage collector.
        booster.fitter = None
        if booster.labels is not None:
            target = (target[:, None] == booster.labels).argmax(axis=1)
        if (by_class := booster.library.class_weights(booster.booster, fit.args[1])) is not None:
            # A fit that favours a class looks worse with every round on rows that do not.
            weights = by_class[(target > 0 if len(by_class) == 2 else target).astype(np.intp)] * (
                1 if weights is None else weights
            )
        rows = StoppingRows(booster.encoded(_transformed(self._estimator, features)), np.asarray(target), weights)
        self.n_rounds, self.params = booster.library.fit_until_stopped(booster.booster, fit, rows, self._patience)


def _transformed(estimator: Any, features: Any) -> Any:
    """The features as the last step gets them. A step without `transform`, such as a sampler, is passed over."""
    if not hasattr(estimator, "steps"):
        return features
    for _, step in estimator.steps[:-1]:
        features = step.transform(features) if hasattr(step, "transform") else features
    return _transformed(estimator.steps[-1][1], features)
