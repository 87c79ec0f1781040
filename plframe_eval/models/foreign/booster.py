"""Boosted trees behind an estimator that hands them features and labels in the form they take.

A *booster* is an estimator of LightGBM, XGBoost or CatBoost, or scikit-learn's histogram boosting. A `Booster` stands
in for one wherever it is nested, since only there is it known what the steps before it have made. The `Library` knows
the rules of the booster's library, and the `FeatureEncoding` turns text and dates into what it takes.
"""

import functools
import sys
from collections.abc import Callable
from itertools import chain
from typing import Any, Self, cast

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.values import is_number
from plframe_eval.models.foreign.encoding import FeatureEncoding, as_frame, with_common_numbers
from plframe_eval.models.foreign.libraries import Library, LightGBM, library_of
from plframe_eval.models.foreign.sub_estimators import contents_of, is_a, is_estimator, replaced
from plframe_eval.models.learner import require_params

# The methods that give a probability for each class, and all those that take features.
_BY_CLASS = ("predict_proba", "predict_log_proba")
_READ_FEATURES = ("predict", *_BY_CLASS, "decision_function", "transform", "apply")


def standing_in(estimator: Any, positive_first: bool = False) -> Any:
    """The estimator with a `Booster` around each booster. It shares its parts with `estimator`, so clone it to fit."""

    def wrapped(part: Any) -> Any:
        booster = _unwrapped(part)
        return Booster(booster, positive_first) if library_of(booster) else part

    return replaced(estimator, wrapped)


def bare(estimator: Any) -> Any:
    """The estimator with each `Booster` that `standing_in` has put there replaced by the library's own object."""
    return replaced(estimator, _unwrapped)


def checking_lightgbm(estimator: Any) -> Any:
    """The estimator with a check around each LightGBM model that it holds where `standing_in` does not reach.

    Those are inside a FrozenEstimator, or in any attribute of an estimator that is not scikit-learn's. They get their
    features unencoded, and LightGBM aborts the process on a Polars column that is not plain numbers.
    """
    seen = set()

    def attributes(value: Any) -> Any:
        # An estimator's attributes may lead back to itself.
        if not is_estimator(value):
            return contents_of(value)
        if isinstance(value, Booster) or id(value) in seen:
            return {}
        seen.add(id(value))
        return getattr(value, "__dict__", {})

    def checked(part: Any) -> Any:
        return Booster(part, encodes=False) if is_a(part, "lightgbm", "LGBMModel") else part

    return replaced(estimator, checked, attributes) if "lightgbm" in sys.modules else estimator


def not_plain_numbers(frame: pl.DataFrame) -> list[str]:
    """The names of the columns that are not integers, floats or Booleans."""
    dtypes = zip(frame.columns, frame.dtypes, strict=True)
    return [name for name, dtype in dtypes if not is_number(dtype) or dtype.is_decimal()]


class Booster:
    """A booster that encodes its features and labels. Any attribute that it lacks is the booster's.

    If it `encodes` nothing, it is only a check: it refuses, or casts to Float64, the columns that would abort LightGBM.
    Its fields are in users' pickles.
    """

    # If set, it is handed the booster's `fit` with the training rows bound, and calls it with options of its own.
    fitter: Callable[[Any], None] | None = None
    # For the next fit of a ranker, how many adjacent rows each list has.
    list_sizes: Any = None
    # Whether the positive one of two classes sorts before the other. The libraries take the later one as positive.
    # It is an order and no label, because a meta-estimator may have numbered the classes already.
    positive_first = False
    # Older pickles lack this, and go on predicting with `predict_proba` under any objective.
    heeds_objective = False
    encodes = True
    encoding: FeatureEncoding | None = None
    # Where the booster was given numbers for the classes, the class of each number.
    labels: Any = None

    def __init__(self, booster: Any, positive_first: bool = False, encodes: bool = True) -> None:
        self.booster = booster
        self.positive_first = positive_first
        self.encodes = self.heeds_objective = encodes
        self.is_trained = hasattr(booster, "fitted_")

    def __repr__(self) -> str:
        return repr(self.booster)

    @property
    def library(self) -> Library:
        """The booster with the rules of its library."""
        return cast(Library, library_of(self.booster))

    @property
    def classes_(self) -> Any:
        """The labels in sorted order, as scikit-learn has them."""
        return self.booster.classes_ if self.labels is None else np.sort(self.labels)

    def set_params(self, **params: Any) -> Self:
        """Takes any name that the library does, and refuses the others, which some libraries would ignore."""
        for name, value in params.items():
            library = self.library
            if name not in (present := self.booster.get_params()):
                require_params(
                    self.booster, [name], sorted({*present, *library.keywords(), *chain(*library.synonyms())})
                )
            # Beside a synonym that is already set, the new name would be refused or lose.
            self.booster.set_params(**dict.fromkeys(library.names_set(name) or [name], value))
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Self:
        """Learn the encoding from these rows, and fit the booster on them."""
        frame = as_frame(X) if self.encodes else None
        self.encoding = None if frame is None else FeatureEncoding.of(frame, self.library)
        if self.list_sizes is not None:
            options |= self._list_options(len(y), sample_weight)
        elif sample_weight is not None:
            options["sample_weight"] = sample_weight
        target = self._numbered(y) if hasattr(self.booster, "predict_proba") else y
        features = self.encoded(X if frame is None else frame)
        if self.encoding and self.encoding.categories:
            self.booster = self.library.with_categories(self.encoding.categories, features.width, options)
        fit = functools.partial(self.booster.fit, features, target, **options)
        if self.fitter:
            self.fitter(fit)
        else:
            fit()
        # CatBoost's own count is lost in a pickle.
        self.n_features_in_ = np.shape(features)[1]
        self.is_trained = True
        if self.encoding and self.encoding.levels and isinstance(self.library, LightGBM):
            # Without this, it would number the categories of a pandas frame afresh when called directly.
            self.booster.booster_.pandas_categorical = list(self.encoding.levels.values())
        return self

    def _list_options(self, n_rows: int, weights: Any) -> dict[str, Any]:
        """The options that tell a ranker its lists and weights. The fitted model keeps nothing of them."""
        sizes = vars(self).pop("list_sizes")
        if sizes.sum() != n_rows:
            raise InputError("a step before the ranker adds or drops rows, so their lists are lost. Leave it out.")
        return self.library.list_options(sizes, weights)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy or a regressor's R², as scikit-learn's own `score` gives."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if hasattr(self.booster, "predict_proba") else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def get_metadata_routing(self) -> Any:
        """The booster's requests to scikit-learn's routing. One that can make none gets the weights."""
        if hasattr(self.booster, "get_metadata_routing"):
            return self.booster.get_metadata_routing()
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self.booster).__name__)
        for method in (request.fit, request.score):
            method.add_request(param="sample_weight", alias=True)
        return request

    def __sklearn_clone__(self) -> "Booster":
        return Booster(self.library.unfitted(), self.positive_first, self.encodes)

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_trained

    def __sklearn_tags__(self) -> Any:
        return self.booster.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        """The booster's attribute. A method that takes features gets them encoded."""
        # Pickling and copying look for special methods before there are any fields.
        if name.startswith("__") or name in ("booster", "fit_transform"):
            raise AttributeError(name)
        if name not in _READ_FEATURES:
            return getattr(self.booster, name)
        is_classifier = hasattr(self.booster, "predict_proba")
        if self.heeds_objective and is_classifier and not self.library.gives_probabilities():
            if name in _BY_CLASS:
                raise AttributeError(f"under its objective, {type(self.booster).__name__} gives no probabilities")
            if name in ("predict", "decision_function"):
                return self._reading(name, self._best_classes if name == "predict" else self.library.margins)
        return self._reading(name, getattr(self.booster, name))

    def _best_classes(self, features: Any) -> Any:
        """For each row, the class with the highest score."""
        margins = self.library.margins(features)
        return self.booster.classes_[margins.argmax(axis=1) if margins.ndim == 2 else (margins > 0).astype(np.intp)]

    def _reading(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        """The booster's method of this name, made to take unencoded features and to answer in the labels' order."""

        @functools.wraps(method)
        def read(X: Any, **options: Any) -> Any:
            result = method(self.encoded(X), **options)
            if name == "predict":
                # CatBoost gives labels of more than two classes as a column, which meta-estimators would broadcast.
                result = result[:, 0] if result.shape[1:] == (1,) else result
                return result if self.labels is None else self.labels[result]
            if self.labels is None or name not in (*_BY_CLASS, "decision_function"):
                return result
            order = np.argsort(self.labels)
            # One score is that of the second of two classes.
            return result[:, order] if result.ndim == 2 else result if order[0] == 0 else -result

        return read

    def encoded(self, features: Any) -> Any:
        """The features as the booster takes them."""
        if not self.encodes and isinstance(features, pl.DataFrame) and (refused := not_plain_numbers(features)):
            raise InputError(
                f"LightGBM cannot read the {features.schema[refused[0]].base_type()} column {show(refused[0])} of a "
                "Polars frame, and inside another library's estimator, your own or a FrozenEstimator it is not encoded "
                "for you. Turn it into numbers; or for text, cast it to pl.Categorical and pass "
                "pe.Estimator(estimator, as_pandas=True)."
            )
        if not self.encodes and isinstance(features, pl.DataFrame):
            return with_common_numbers(features)
        if self.encoding is None or (frame := as_frame(features)) is None:
            return features
        return self.encoding.apply(frame, self.library)

    def _numbered(self, target: Any) -> Any:
        """The labels as they are where the library reads them as we do; else numbered, the positive one of two as 1."""
        self.labels = None
        if not (self.positive_first or self.fitter or self.library.needs_numbered_classes()):
            return target
        labels, numbers = np.unique(target, return_inverse=True)
        if self.positive_first and len(labels) == 2:
            labels = labels[::-1]
            numbers = 1 - numbers
        self.labels = labels
        self.library.renumber(labels.tolist())
        if callable(scorer := getattr(self.booster, "scoring", None)):
            self.booster.set_params(scoring=functools.partial(_scored_by_label, scorer, labels))
        return numbers


def _scored_by_label(scorer: Callable[..., float], labels: Any, booster: Any, X: Any, y: Any, **options: Any) -> float:
    """A user's scorer may name a label, so it sees those and not their numbers. Its name is in users' pickles."""
    labelled = Booster(booster)
    labelled.labels = labels
    return scorer(labelled, X, labels[y], **options)


def _unwrapped(part: Any) -> Any:
    """The booster inside a `Booster`, and anything else as it is."""
    return part.booster if isinstance(part, Booster) else part
