"""Boosted trees behind an estimator that hands them features and labels in the form they take.

It stands in for the booster wherever that is nested, since only there is it known what the steps before it have made.
"""

import functools
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from plframe_eval.models.foreign.encoding import FeatureEncoding, as_frame
from plframe_eval.models.foreign.libraries import Fit, Library, library_of
from plframe_eval.models.foreign.sub_estimators import clone, replaced
from plframe_eval.models.learner import require_params

_BY_CLASS = ("predict_proba", "predict_log_proba")
_READ_FEATURES = ("predict", *_BY_CLASS, "decision_function", "transform", "apply")


class Booster:
    """A booster that encodes its features and labels. Any attribute that it lacks is the booster's.

    Its module, name and fields are in users' pickles.
    """

    # If set, it fits the booster in place of `fit`, to which it can add options.
    fitter: Callable[[Fit], None] | None = None
    # Whether the positive one of two classes sorts before the other. The libraries take the later one as positive.
    # It is an order and no label, because a meta-estimator may have numbered the classes already.
    positive_first = False
    # Older pickles lack this, and go on predicting with `predict_proba` under any objective.
    heeds_objective = False

    def __init__(self, booster: Any, positive_first: bool = False) -> None:
        self.booster, self.positive_first = booster, positive_first
        self.heeds_objective = True
        self.encoding: FeatureEncoding | None = None
        # Where the booster was given numbers for the classes, the class of each number.
        self.labels: Any = None
        self.is_trained = False

    def __repr__(self) -> str:
        return repr(self.booster)

    @property
    def library(self) -> Library:
        return cast(Library, library_of(self.booster))

    @property
    def classes_(self) -> Any:
        return self.booster.classes_ if self.labels is None else np.sort(self.labels)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self.booster.get_params(deep=deep))

    def set_params(self, **params: Any) -> Self:
        """Takes any name that the library does, and refuses the others, which some libraries would ignore."""
        for name, value in params.items():
            present = self.get_params()
            if name not in present:
                require_params(self.booster, [name], sorted({*present, *self.library.parameters(self.booster)}))
            # Beside a synonym that is already set, the new name would be refused or lose.
            synonyms = next((group for group in self.library.synonyms() if name in group), ())
            self.booster.set_params(**dict.fromkeys([one for one in synonyms if one in present] or [name], value))
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Self:
        library, frame = self.library, as_frame(X)
        self.encoding = None if frame is None else FeatureEncoding.of(frame, library, self.booster)
        if sample_weight is not None:
            options["sample_weight"] = sample_weight
        target = self._numbered(y) if hasattr(self.booster, "predict_proba") else y
        features = self.encoded(X if frame is None else frame)
        if self.encoding is not None and (categories := self.encoding.categories):
            self.booster = library.with_categories(self.booster, categories, features.width, options)
        fit = functools.partial(self.booster.fit, features, target, **options)
        if self.fitter is None:
            fit()
        else:
            self.fitter(fit)
        # CatBoost's own count is lost in a pickle.
        self.n_features_in_, self.is_trained = np.shape(features)[1], True
        if self.encoding is not None and self.encoding.levels:
            library.remember(self.booster, self.encoding.levels)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if hasattr(self.booster, "predict_proba") else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def get_metadata_routing(self) -> Any:
        if hasattr(self.booster, "get_metadata_routing"):
            return self.booster.get_metadata_routing()
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self.booster).__name__)
        for method in (request.fit, request.score):
            method.add_request(param="sample_weight", alias=True)
        return request

    def __sklearn_clone__(self) -> "Booster":
        return Booster(self.library.unfitted(self.booster), self.positive_first)

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_trained

    def __sklearn_tags__(self) -> Any:
        return self.booster.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        # Pickling and copying look for special methods before there are any fields.
        if name.startswith("__") or name in ("booster", "fit_transform"):
            raise AttributeError(name)
        if name in _READ_FEATURES and self._gives_only_scores:
            if name in _BY_CLASS:
                raise AttributeError(f"under its objective, {type(self.booster).__name__} gives no probabilities")
            if name in ("predict", "decision_function"):
                return self._reading(name, self._best_classes if name == "predict" else self._margins)
        attribute = getattr(self.booster, name)
        return self._reading(name, attribute) if name in _READ_FEATURES else attribute

    @property
    def _gives_only_scores(self) -> bool:
        is_classifier = hasattr(self.booster, "predict_proba")
        return self.heeds_objective and is_classifier and not self.library.gives_probabilities(self.booster)

    def _margins(self, features: Any) -> Any:
        return self.library.margins(self.booster, features)

    def _best_classes(self, features: Any) -> Any:
        margins = self._margins(features)
        return self.booster.classes_[margins.argmax(axis=1) if margins.ndim == 2 else (margins > 0).astype(np.intp)]

    def _reading(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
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
        if self.encoding is None or (frame := as_frame(features)) is None:
            return features
        return self.encoding.apply(frame, self.library)

    def _numbered(self, target: Any) -> Any:
        """The labels as they are where the library reads them as we do; else numbered, the positive one of two as 1."""
        is_stopped = self.fitter is not None
        self.labels = None
        if not (self.positive_first or is_stopped or self.library.needs_numbered_classes(self.booster)):
            return target
        labels, numbers = np.unique(target, return_inverse=True)
        if self.positive_first and len(labels) == 2:
            labels, numbers = labels[::-1], 1 - numbers
        self.labels = labels
        self.library.renumber(self.booster, labels.tolist())
        if callable(scorer := getattr(self.booster, "scoring", None)):
            self.booster.set_params(scoring=functools.partial(_scored_by_label, scorer, labels))
        return numbers


def _scored_by_label(scorer: Callable[..., float], labels: Any, booster: Any, X: Any, y: Any, **options: Any) -> float:
    """A user's scorer may name a label, so it sees those and not their numbers. Its name is in users' pickles."""
    labelled = Booster(booster)
    labelled.labels = labels
    return scorer(labelled, X, labels[y], **options)


def prepared(estimator: Any, positive_first: bool = False) -> Any:
    """An unfitted copy, with a `Booster` in the place of each booster."""
    return clone(standing_in(estimator, positive_first))


def standing_in(estimator: Any, positive_first: bool = False) -> Any:
    """The estimator with a `Booster` around each booster. It shares its parts with `estimator`, so never fit it."""

    def wrapped(part: Any) -> Any:
        booster = part.booster if isinstance(part, Booster) else part
        return part if library_of(booster) is None else Booster(booster, positive_first)

    return replaced(estimator, wrapped)


def bare(estimator: Any) -> Any:
    """The estimator with each `Booster` replaced by the library's own object."""
    return replaced(estimator, lambda part: part.booster if isinstance(part, Booster) else part)
