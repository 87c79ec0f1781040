"""Fitting an estimator so that the weights reach every part of it that takes them."""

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
    elif not _takes_weights(estimator, by_any_name=True):
        raise InputError(f"{type(estimator).__name__}.fit takes no sample_weight. Use another model, or no weights.")
    # These draw their parts' rows by weight.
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

    estimators = [one for one in held(estimator) if is_estimator(one)]
    weighted = [one for one in estimators if _takes_weights(one)]
    has_weighted_parts = any(one is not estimator for one in weighted)
    if (is_routing and weighted) or (has_weighted_parts and _routes(estimator, weighted)):
        import sklearn

        with sklearn.config_context(enable_metadata_routing=True):
            for one in estimators:
                _request_weights(one)
            return fit(sample_weight=weights.copy())
    if transform and not (weighted and _takes_weights(estimator, by_any_name=True)):
        return fit()
    if hasattr(estimator, "steps") and not is_routing:
        return fit(
            **{
                f"{name}__{_WEIGHT}": weights.copy()
                for name, step in estimator.steps
                if is_estimator(step) and _takes_weights(step)
            }
        )
    return fit(sample_weight=weights.copy())


def _takes_weights(estimator: Any, *, by_any_name: bool = False) -> bool:
    parameters = parameters_of(estimator.fit)
    return _WEIGHT in parameters or (by_any_name and any(one.kind is one.VAR_KEYWORD for one in parameters.values()))


def _routes(estimator: Any, weighted: list[Any]) -> bool:
    """Whether scikit-learn's metadata routing can take the weights to all of `weighted`."""
    if is_a(estimator, "sklearn", "BaseSearchCV") and weighted == parts_of(estimator)[:1]:
        # It reaches its only part and any kind of scorer unaided.
        return False
    return is_sklearns(estimator) and all(
        hasattr(one, "get_metadata_routing") and not is_a(one, "sklearn", "_RoutingNotSupportedMixin")
        for one in [estimator, *weighted]
    )


def _request_weights(estimator: Any) -> None:
    """Ask for the weights wherever the user has not declined them."""
    from sklearn.base import is_classifier
    from sklearn.metrics import get_scorer, get_scorer_names

    def scorer(given: Any) -> Any:
        found = get_scorer(given) if isinstance(given, str) and given in get_scorer_names() else given
        if is_a(found, "sklearn", "_Scorer") and found.get_metadata_routing().score.requests.get(_WEIGHT) is None:
            if _WEIGHT not in parameters_of(found._score_func):
                raise InputError(f"the scoring {given} takes no sample_weight. Use another, or no weights.")
            found.set_score_request(sample_weight=True)
        return found

    scoring = getattr(estimator, "scoring", None)
    if scoring in (None, "warn") and is_a(estimator, "sklearn", "RFECV", "LogisticRegressionCV"):
        # Their default scorer can only be asked by naming it.
        scoring = "accuracy" if is_classifier(estimator) else "r2"
    if is_sklearns(estimator) and scoring is not None:
        scoring = {name: name for name in scoring} if isinstance(scoring, list | tuple) else scoring
        is_several = isinstance(scoring, dict)
        estimator.scoring = {name: scorer(one) for name, one in scoring.items()} if is_several else scorer(scoring)
    for method in ("fit", "score"):
        setter = getattr(estimator, f"set_{method}_request", None)
        if setter is not None and _WEIGHT in parameters_of(setter):
            own = estimator._get_metadata_request()
            if getattr(own, method).requests.get(_WEIGHT) is not False:
                setter(sample_weight=True)
