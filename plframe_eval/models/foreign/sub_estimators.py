"""The estimators inside scikit-learn's pipelines and meta-estimators."""

import copy
from collections.abc import Callable, Iterator
from typing import Any


def clone(estimator: Any) -> Any:
    return estimator.__sklearn_clone__() if hasattr(estimator, "__sklearn_clone__") else copy.deepcopy(estimator)


def is_a(value: Any, package: str, *names: str) -> bool:
    """`isinstance`, without importing the package."""
    return any(one.__name__ in names and one.__module__.partition(".")[0] == package for one in type(value).__mro__)


def held(value: Any) -> Iterator[Any]:
    """The value, and all that its parameters hold, at any depth."""
    yield value
    for inner in _contents(value).values():
        yield from held(inner)


def parts_of(value: Any) -> list[Any]:
    """The estimators one level down."""
    contents = _contents(value).values()
    return [part for inner in contents for part in ([inner] if is_estimator(inner) else parts_of(inner))]


def is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)


def is_sklearns(estimator: Any) -> bool:
    """Whether its `fit` is scikit-learn's own."""
    return str(getattr(estimator.fit, "__module__", "")).startswith("sklearn.")


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied at every depth. What it leaves alone is shared with `value`, which is not altered."""
    if (changed := change(value)) is not value:
        return changed
    contents = _contents(value)
    changes = {key: new for key, old in contents.items() if (new := replaced(old, change)) is not old}
    if not changes:
        return value
    if isinstance(value, dict):
        return contents | changes
    if isinstance(value, list | tuple):
        return type(value)((contents | changes).values())
    changed = copy.copy(value)
    for name, new in changes.items():
        setattr(changed, name, new)
    return changed


def _contents(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    # What a FrozenEstimator holds is never fitted again, and another kind of `fit` may use its parts in any way.
    is_known = is_estimator(value) and (is_sklearns(value) or is_a(value, "sklearn", "Pipeline"))
    if is_known and not is_a(value, "sklearn", "FrozenEstimator"):
        return dict(value.get_params(deep=False))
    return {}
