"""scikit-learn-style estimators and pipelines as models."""

import copy
import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show, suggestion
from plframe_eval.models.learner import Learner
from plframe_eval.models.loading import Needs
from plframe_eval.models.predictor import Predictor
from plframe_eval.models.rows import Rows
from plframe_eval.models.task import Floats, class_struct, prediction_dtype


@dataclass(frozen=True)
class FittedEstimator(Predictor):
    """What `Estimator.fit` returns.

    Attributes
    ----------
    estimator
        The fitted clone. Whether its pickle loads under another version of its library is up to that library.
    features
        The columns that it reads.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> frame = pl.DataFrame({"x": [1, 2], "y": [10, 20]})
    >>> pe.Estimator(DummyRegressor()).fit(frame, features=["x"], target="y").estimator.constant_.item()
    15.0
    """

    estimator: Any
    features: tuple[str, ...]
    # Empty for a regressor. Of two, the second is positive.
    _classes: tuple[Any, ...]
    _class_names: tuple[str, ...]

    def __repr__(self) -> str:
        return f"FittedEstimator({self.estimator!r})"

    def _columns(self) -> Sequence[str]:
        return self.features

    def _dtype(self) -> pl.DataType:
        return prediction_dtype(self._class_names)

    def _predict(self, frame: pl.DataFrame) -> pl.Series:
        estimator, classes = self.estimator, self._classes
        if not classes:
            return pl.Series(_shaped(estimator.predict(frame), frame.height, 1)[0])
        if hasattr(estimator, "predict_proba"):
            probabilities = np.zeros((len(classes), frame.height))
            known = self._positions(estimator.classes_)
            given = np.asarray(estimator.predict_proba(frame))
            # Some estimators give two columns even when they saw one class.
            probabilities[known] = 1 if len(known) == 1 else _shaped(given, frame.height, len(known))
        elif len(classes) == 2 and hasattr(estimator, "decision_function"):
            sign = 1 if self._positions(estimator.classes_)[-1] == 1 else -1
            return pl.Series(sign * _shaped(estimator.decision_function(frame), frame.height, 1)[0])
        else:
            labels, which = np.unique(np.ravel(estimator.predict(frame)), return_inverse=True)
            probabilities = np.eye(len(classes))[:, self._positions(labels)][:, which]
        return pl.Series(probabilities[1]) if len(classes) == 2 else class_struct(self._class_names, probabilities)

    def _positions(self, labels: Any) -> list[int]:
        labels = np.asarray(labels).tolist()
        if strange := [label for label in labels if label not in self._classes]:
            raise InputError(f"the estimator gave the class {show(strange[0])}; expected {listing(self._classes)}.")
        return [self._classes.index(label) for label in labels]


@dataclass(frozen=True)
class Estimator(Learner[FittedEstimator]):
    """A scikit-learn-style estimator or pipeline as a model.

    `cross_validate`, `Tuned`, `Thresholded` and `Stack` wrap estimators themselves; use this to fit one directly. It is
    cloned for every fit, and gets a Polars frame of the features, with their names and nulls, and the target's own
    labels. A classifier predicts with `predict_proba`, its columns matched through `classes_`; failing that with
    `decision_function` (two classes only), and failing that with `predict`, as probabilities of 0 and 1.

    Weights go to every step of a pipeline that takes them. If the last step cannot, they are refused.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": ["ok", "ok", "fraud", "fraud"]})
    >>> fitted = pe.Estimator(DecisionTreeClassifier()).fit(frame, features=["x"], target="y", pos_label="fraud")
    >>> fitted.predict(frame)["prediction"].to_list()
    [0.0, 0.0, 1.0, 1.0]
    """

    estimator: Any

    def __post_init__(self) -> None:
        if isinstance(self.estimator, type):
            raise InputError(f"{self.estimator.__name__} is a class, not a model. Pass {self.estimator.__name__}().")
        predicts = any(hasattr(self.estimator, name) for name in ("predict", "predict_proba", "decision_function"))
        # Some meta-estimators have these methods on their class, but hide them until they are fitted.
        if not hasattr(self.estimator, "fit") or not (predicts or self._predicts_classes()):
            raise InputError(
                f"{type(self.estimator).__name__} is not a model. Expected one of ours, a scikit-learn-style "
                "estimator with fit and predict, or an object with fit(frame, *, features, target)."
            )

    def _needs(self) -> Needs:
        return Needs(classes=self._predicts_classes())

    def _predicts_classes(self) -> bool:
        kind = getattr(self.estimator, "_estimator_type", None)
        if kind is None and hasattr(self.estimator, "__sklearn_tags__"):
            kind = self.estimator.__sklearn_tags__().estimator_type
        if kind is None:
            return hasattr(self.estimator, "predict_proba") or hasattr(self.estimator, "decision_function")
        return bool(kind == "classifier")

    def _check(self, rows: Rows) -> None:
        (rows.task.require_classes if self._predicts_classes() else rows.task.require_numbers)()
        if rows.task.weight is not None:
            _weight_parameters(self.estimator)

    def _with(self, params: Mapping[str, Any]) -> Self:
        estimator, kind = _clone(self.estimator), type(self.estimator).__name__
        if not hasattr(estimator, "set_params"):
            raise InputError(f"{kind} has no set_params, so a grid cannot change it. Pass a list of models instead.")
        # Outer parameters first, since one may replace the step whose parameters come next.
        for name in sorted(params, key=lambda name: name.count("__")):
            if name not in (known := estimator.get_params()):
                raise InputError(f"{kind} has no parameter {show(name)}. {suggestion(name, known)}")
            estimator.set_params(**{name: copy.deepcopy(params[name])})
        return type(self)(estimator)

    def _fit(self, rows: Rows) -> FittedEstimator:
        task, estimator = rows.task, _clone(self.estimator)
        features, frame = rows.to_fit(task.features), rows.to_fit(task.outcome)
        weights = task.weights(frame)
        options = {} if weights is None else {name: weights.copy() for name in _weight_parameters(estimator)}
        if not self._predicts_classes():
            estimator.fit(features, task.numbers(frame).copy(), **options)
            return FittedEstimator(estimator, task.features, (), ())
        codes = task.codes(frame)
        estimator.fit(features, np.array(task.classes)[codes], **options)
        rows.note_absent(np.flatnonzero(np.bincount(codes)).tolist())
        if hasattr(estimator, "predict_proba") and not hasattr(estimator, "classes_"):
            raise InputError(f"{type(estimator).__name__} has no classes_ to say which probability is which class's.")
        return FittedEstimator(estimator, task.features, task.classes, task.class_names)


def _clone(estimator: Any) -> Any:
    return estimator.__sklearn_clone__() if hasattr(estimator, "__sklearn_clone__") else copy.deepcopy(estimator)


def _weight_parameters(estimator: Any) -> list[str]:
    """The arguments of `fit` that take the weights."""
    routes = "sklearn" in sys.modules and sys.modules["sklearn"].get_config()["enable_metadata_routing"]
    if hasattr(estimator, "steps") and not routes:
        *earlier, (name, last) = estimator.steps
        weighted = [step for step, one in earlier if hasattr(one, "fit") and "sample_weight" in _parameters(one)]
        return [f"{step}__sample_weight" for step in weighted] + [f"{name}__{to}" for to in _weight_parameters(last)]
    parameters = _parameters(estimator)
    if "sample_weight" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return ["sample_weight"]
    raise InputError(f"{type(estimator).__name__}.fit takes no sample_weight. Use another model, or no weights.")


def _parameters(estimator: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(estimator.fit).parameters


def _shaped(values: Any, rows: int, columns: int) -> Floats:
    """A row per output."""
    array = np.asarray(values, np.float64)
    if array.shape not in [(rows, columns), (rows * columns,)][: 1 + (columns == 1)]:
        raise InputError(f"the estimator gave an array of shape {array.shape} for {rows:,} rows.")
    return array.reshape(rows, columns).T
