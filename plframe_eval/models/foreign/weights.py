"""Fitting an estimator so that the weights reach every part of it that takes them.

A *part* is an estimator inside another, such as a pipeline's step. scikit-learn's *metadata routing* passes weights to
each part that has requested them, but only while it is switched on, and not through every estimator.
"""

from collections.abc import Callable
from typing import Any

from plframe_eval.errors import InputError
from plframe_eval.models.data.task import Floats
from plframe_eval.models.foreign.sklearn_config import current_settings
from plframe_eval.models.foreign.sub_estimators import held, is_a, is_estimator, is_sklearns, parts_of
from plframe_eval.runtime.introspection import parameters_of

_WEIGHT = "sample_weight"


def require_weights(estimator: Any) -> None:
    """Refuse an estimator whose prediction comes from a part that cannot be weighted."""
    if hasattr(estimator, "steps"):
        require_weights(estimator.steps[-1][1])
    elif not takes_weights(estimator.fit):
        raise InputError(f"{type(estimator).__name__}.fit takes no sample_weight. Use another model, or no weights.")
    # Bagging and AdaBoost draw their parts' rows by weight, so those parts need take none.
    elif not is_a(estimator, "sklearn", "BaseBagging", "AdaBoostRegressor"):
        for part in parts_of(estimator):
            if hasattr(part, "predict"):
                require_weights(part)


def fit_weighted(estimator: Any, features: Any, target: Any, weights: Floats, *, transform: bool = False) -> Any:
    """Fit in place. With `transform`, the result is the transformed features."""
    is_routing = current_settings().get("enable_metadata_routing", False)
    if is_a(estimator, "sklearn", "Pipeline") and is_sklearns(estimator) and not is_routing:
        # Step by step, so that a step that needs metadata routing does not force it on one that has none.
        steps = [step for _, step in estimator.steps if is_estimator(step)]
        for step in steps[:-1]:
            features = fit_weighted(step, features, target, weights, transform=True)
        return fit_weighted(steps[-1], features, target, weights, transform=transform) if steps else features

    def fit(**options: Floats) -> Any:
        if transform and hasattr(estimator, "fit_transform"):
            return estimator.fit_transform(features, target, **options)
        estimator.fit(features, target, **options)
        return estimator.transform(features) if transform else None

    estimators = list(filter(is_estimator, held(estimator)))
    weighted = list(filter(_names_weights, estimators))
    has_weighted_parts = any(part is not estimator for part in weighted)
    if (is_routing and weighted) or (has_weighted_parts and _routes(estimator, weighted)):
        import sklearn

        with sklearn.config_context(enable_metadata_routing=True):
            for part in estimators:
                _request_weights(part)
            return fit(sample_weight=weights.copy())
    if transform and not (weighted and takes_weights(estimator.fit)):
        return fit()
    if hasattr(estimator, "steps") and not is_routing:
        # Another library's pipeline takes each step's options under the step's name.
        return fit(**{f"{name}__{_WEIGHT}": weights.copy() for name, step in estimator.steps if _names_weights(step)})
    return fit(sample_weight=weights.copy())


def takes_weights(function: Callable[..., Any]) -> bool:
    """Whether it can be called with `sample_weight=`: it has that parameter, or takes any keyword."""
    parameters = parameters_of(function).values()
    return any(parameter.name == _WEIGHT or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _names_weights(part: Any) -> bool:
    """Whether it is an estimator that uses weights itself. One that takes any keyword only passes them on."""
    return is_estimator(part) and _WEIGHT in parameters_of(part.fit)


def _routes(estimator: Any, weighted: list[Any]) -> bool:
    """Whether scikit-learn's metadata routing can take the weights to all of `weighted`."""
    if is_a(estimator, "sklearn", "BaseSearchCV") and weighted == parts_of(estimator)[:1]:
        # It reaches its only part and any kind of scorer unaided.
        return False
    return is_sklearns(estimator) and all(
        hasattr(part, "get_metadata_routing") and not is_a(part, "sklearn", "_RoutingNotSupportedMixin")
        for part in [estimator, *weighted]
    )


def _request_weights(estimator: Any) -> None:
    """Have its `fit`, its `score` and its scorers request the weights, wherever the user has not declined them."""
    from sklearn.base import is_classifier

    scoring = getattr(estimator, "scoring", None)
    if scoring in (None, "warn") and is_a(estimator, "sklearn", "RFECV", "LogisticRegressionCV"):
        # Their default scorer can only be asked by naming it.
        scoring = "accuracy" if is_classifier(estimator) else "r2"
    if is_sklearns(estimator) and scoring is not None:
        estimator.scoring = _weighted_scoring(scoring)
    for method in ("fit", "score"):
        request = getattr(estimator, f"set_{method}_request", None)
        if request and _WEIGHT in parameters_of(request):
            requested = getattr(estimator._get_metadata_request(), method).requests
            request(sample_weight=requested.get(_WEIGHT) is not False)


def _weighted_scoring(scoring: Any) -> Any:
    """A `scoring` parameter, be it a name, a scorer or several, as scorers that request the weights."""
    from sklearn.metrics import get_scorer, get_scorer_names

    if isinstance(scoring, dict):
        return {name: _weighted_scoring(scoring[name]) for name in scoring}
    if isinstance(scoring, list | tuple):
        return {name: _weighted_scoring(name) for name in scoring}
    scorer = get_scorer(scoring) if scoring in get_scorer_names() else scoring
    if is_a(scorer, "sklearn", "_Scorer") and scorer.get_metadata_routing().score.requests.get(_WEIGHT) is None:
        if _WEIGHT not in parameters_of(scorer._score_func):
            raise InputError(f"the scoring {scoring} takes no sample_weight. Use another, or no weights.")
        scorer.set_score_request(sample_weight=True)
    return scorer
