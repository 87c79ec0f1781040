"""One of our models as a scikit-learn estimator. This module imports scikit-learn."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from plframe_eval.bridges.metric_scorer import as_series
from plframe_eval.errors import InputError, counted, listing, public
from plframe_eval.inputs.columns import Columns, expanded, is_spread, name_of, unused_name
from plframe_eval.inputs.frames import as_lazy
from plframe_eval.inputs.labels import Label
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.baseline import FittedBaseline
from plframe_eval.models.data.selection import fold_columns, roots
from plframe_eval.models.data.task import Floats
from plframe_eval.models.estimator import FittedEstimator
from plframe_eval.models.expression import FittedExpression
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, Predictor, fields_of
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.wrappers.blend import FittedBlend
from plframe_eval.validation.wrappers.calibrated import FittedCalibrated
from plframe_eval.validation.wrappers.fitted_stack import FittedStack
from plframe_eval.validation.wrappers.wrapper import FittedWrapper


class ModelEstimator(BaseEstimator):  # type: ignore[misc]
    """What `to_sklearn` returns. As scikit-learn requires, it keeps its arguments as they are given."""

    def __init__(
        self,
        model: ModelLike,
        *,
        features: Columns | None = None,
        folds: Folds | None = None,
        pos_label: Label | None = None,
    ) -> None:
        self.model = model
        self.features = features
        self.folds = folds
        self.pos_label = pos_label

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Ours are immutable, so `model__alpha` puts a changed copy in the model's place."""
        nested = {name: value for name, value in params.items() if name.startswith("model__")}
        super().set_params(**{name: value for name, value in params.items() if name not in nested})
        if nested:
            changes = {name.removeprefix("model__"): value for name, value in nested.items()}
            self.model = as_learner(self.model)._with(changes)
        return self

    @public
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model on these rows."""
        if isinstance(self.model, Predictor):
            raise InputError(
                "the model is fitted already, and would be scored on rows that it has learnt from. Give to_sklearn "
                "the model before fitting; or, to keep this fit, wrap the estimator in scikit-learn's FrozenEstimator."
            )
        frame = _as_frame(X, None)
        target = as_series(unused_name("y", frame.columns), y)
        weight = None if sample_weight is None else as_series(unused_name("weight", frame.columns), sample_weight)
        outcome = [target] if weight is None else [target, weight]
        if lengths := {len(column) for column in outcome} - {frame.height}:
            raise InputError(f"X has {counted(frame.height, 'row')}, but y or sample_weight has {min(lengths)}.")
        # The features are chosen among X alone, so that no selector takes the outcome.
        asked = cs.all() if self.features is None else self.features
        features = expanded(frame.lazy(), asked, roots(fold_columns(self.folds)))
        fitted = as_learner(self.model).fit(
            frame.hstack(outcome),
            features=features,
            target=target.name,
            folds=self.folds,
            sample_weight=None if weight is None else weight.name,
            pos_label=self.pos_label,
        )
        return self.adopt(fitted, frame.columns, target)

    def adopt(self, fitted: Predictor, columns: Sequence[str] | None = None, target: pl.Series | None = None) -> Self:
        """Predict with this fitted model, which learnt `target` from a frame of these `columns`, if they are known."""
        self.fitted_ = fitted
        # scikit-learn passes a dict's matrix or frame as its columns, so those need not be taken from it.
        spread = [name_of(feature) for feature in fitted._derived if is_spread(feature)]
        self._predictor = copy.copy(fitted)
        vars(self._predictor)["_derived"] = tuple(feature for feature in fitted._derived if not is_spread(feature))
        if columns is None and (spread or fitted._columns() is not None):
            columns = list(dict.fromkeys([*spread, *self._predictor._inputs()]))
        if columns is not None:
            self.feature_names_in_ = np.array(columns, dtype=object)
            self.n_features_in_ = len(columns)
        self.__dict__.pop("classes_", None)
        if names := _class_names(fitted):
            labels = np.array(_labels(names, target))
            # Ours has the positive class second, and scikit-learn has its classes sorted.
            self._order = np.argsort(labels)
            self.classes_ = labels[self._order]
        return self

    @public
    def predict(self, X: Any) -> NDArray[Any]:
        """A number or a label for each row; or from `Quantiles`, a number for each level."""
        made = self._made(X)
        if not hasattr(self, "classes_"):
            numbers = fields_of(made[PREDICTION]).to_numpy(writable=True)
            return numbers[:, 0] if numbers.shape[1] == 1 else numbers
        if PREDICTED_LABEL in made:
            return np.array(made[PREDICTED_LABEL].to_list())
        return np.asarray(self.classes_[self._by_class(made).argmax(axis=1)])

    @available_if(lambda self: self._scale() == "value")  # type: ignore[untyped-decorator]
    @public
    def predict_proba(self, X: Any) -> Floats:
        """For each row, the probability of each of `classes_`."""
        return self._by_class(self._made(X))

    @available_if(lambda self: self._scale() == "score")  # type: ignore[untyped-decorator]
    @public
    def decision_function(self, X: Any) -> Floats:
        """For each row, the score of each of `classes_`; of two, that of the second."""
        scores = self._by_class(self._made(X))
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor."""
        mixin = RegressorMixin if self._scale() is None else ClassifierMixin
        return float(mixin.score(self, X, y, sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        if self._scale() is None:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        else:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        return tags

    def _scale(self) -> str | None:
        """What a classifier gives, as in `Output.scale`; None for a regressor."""
        fitted = getattr(self, "fitted_", self.model)
        if isinstance(fitted, Predictor):
            return _scale_of(fitted) if _class_names(fitted) else None
        traits = as_learner(self.model)._traits()
        return traits.outputs[0].scale if traits.classes else None

    def _made(self, X: Any) -> pl.DataFrame:
        """The columns that the fitted model makes for these rows, under their usual names."""
        check_is_fitted(self)
        frame = _as_frame(X, getattr(self, "feature_names_in_", []))
        made = self._predictor.predict(frame, name=unused_name("made", frame.columns))[:, frame.width :]
        made.columns = list(self.fitted_._schema())
        return made

    def _by_class(self, made: pl.DataFrame) -> Floats:
        """A column for each of `classes_`."""
        scores = fields_of(made[PREDICTION]).to_numpy()
        if len(self.classes_) == 2:
            scores = np.hstack([-scores if self._scale() == "score" else 1 - scores, scores])
        return scores[:, self._order]


def _as_frame(rows: Any, names: Sequence[str] | None) -> pl.DataFrame:
    """A frame as it is, or an array with these `names`. Without names, as in fitting, its columns are numbered."""
    if isinstance(rows, pl.LazyFrame) or hasattr(rows, "__arrow_c_stream__"):
        return as_lazy(rows).collect()
    # Rows that mix text and numbers would otherwise become all text.
    array = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
    if array.ndim != 2:
        raise InputError(f"expected a frame, or a dense array of rows and columns; got {type(rows).__name__}.")
    if names is None:
        names = [f"x{position}" for position in range(array.shape[1])]
    if len(names) != array.shape[1]:
        expected = f"reads {listing(names)}, in that order" if len(names) else "finds its columns by name"
        raise InputError(f"the array has {counted(array.shape[1], 'column')}, but the model {expected}. Pass a frame.")
    return pl.DataFrame([as_series(name, column) for name, column in zip(names, array.T, strict=True)])


def _inwards(fitted: Predictor) -> Iterator[Predictor]:
    """The fitted model, the one that makes its predictions, and so on."""
    yield fitted
    if isinstance(fitted, FittedWrapper):
        yield from _inwards(fitted._fitted)
    elif isinstance(fitted, FittedStack):
        yield from _inwards(_blended(fitted) if isinstance(fitted._last, FittedBlend) else fitted._last)


def _blended(stack: FittedStack) -> Predictor:
    """The model that says what a blend predicts: probabilities only if all that it averages are."""
    models = [model for model in stack._layers[-2].values() if not isinstance(model, FittedBaseline)] or [stack._last]
    return min(models, key=lambda model: (bool(_class_names(model)), _scale_of(model) == "value"))


def _class_names(fitted: Predictor) -> tuple[str, ...]:
    """The classes as text, or none for a regressor. An expression says nothing of its scale, so it counts as one."""
    *_, innermost = _inwards(fitted)
    if isinstance(innermost, FittedExpression) and not _is_calibrated(fitted):
        return ()
    return getattr(innermost, "_class_names", ())


def _is_calibrated(fitted: Predictor) -> bool:
    return any(isinstance(model, FittedCalibrated) for model in _inwards(fitted))


def _scale_of(fitted: Predictor) -> str:
    """Whether a fitted classifier gives probabilities ("value"), scores or only labels."""
    *_, innermost = _inwards(fitted)
    if _is_calibrated(fitted) or not isinstance(innermost, FittedEstimator):
        return "value"
    estimator = innermost.estimator if innermost._encoded is None else innermost._encoded
    if hasattr(estimator, "predict_proba"):
        return "value"
    return "score" if hasattr(estimator, "decision_function") else "label"


def _labels(names: Sequence[str], target: pl.Series | None) -> list[Any]:
    """The classes in the target's own type. Without a target, as the numbers or Booleans that all of them read as."""
    if target is not None:
        classes = target.unique()
        by_name = dict(zip(classes.cast(pl.String), classes, strict=True))
        return [by_name[name] for name in names]
    with suppress(json.JSONDecodeError):
        values = [json.loads(name) for name in names]
        if {type(value) for value in values} in ({bool}, {int}, {float}):
            return values
    return list(names)
