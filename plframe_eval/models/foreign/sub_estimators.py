"""Finding and replacing the estimators inside scikit-learn's pipelines and meta-estimators, without importing it."""

import copy
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

_PARAMETER_NAMES: WeakKeyDictionary[type, list[str]] = WeakKeyDictionary()


def clone(estimator: Any) -> Any:
    """An unfitted copy, as scikit-learn makes it; or of an estimator that is not built on it, a deep copy."""
    return estimator.__sklearn_clone__() if hasattr(estimator, "__sklearn_clone__") else copy.deepcopy(estimator)


def is_a(value: Any, package: str, *names: str) -> bool:
    """Whether the value is an instance of one of the package's classes with these names. It imports nothing."""
    kind: type = type(value)
    return _descends_from(kind, package, names)


# Each fit asks this of every parameter of its estimator, several times over.
@lru_cache(maxsize=1024)
def _descends_from(kind: type, package: str, names: tuple[str, ...]) -> bool:
    return any(base.__name__ in names and base.__module__.partition(".")[0] == package for base in kind.__mro__)


def is_estimator(value: Any) -> bool:
    """Whether it is an object with a `fit`, and not a class of such objects."""
    return hasattr(value, "fit") and not isinstance(value, type)


def is_sklearns(estimator: Any) -> bool:
    """Whether its `fit` is scikit-learn's own."""
    return str(getattr(estimator.fit, "__module__", "")).startswith("sklearn.")


def contents_of(value: Any) -> dict[Any, Any]:
    """What a dict, a list or a tuple holds, by key or position; or the parameters of one of scikit-learn's estimators.

    What a FrozenEstimator holds is never fitted again, and another kind of `fit` may use its parts in any way. So those
    count as holding nothing.
    """
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    is_known = is_estimator(value) and (is_sklearns(value) or is_a(value, "sklearn", "Pipeline"))
    return _parameters(value) if is_known and not is_a(value, "sklearn", "FrozenEstimator") else {}


def _parameters(estimator: Any) -> dict[str, Any]:
    """`get_params(deep=False)`. scikit-learn's own reads the signature each time, so its names are remembered."""
    kind = type(estimator)
    if getattr(estimator.get_params, "__module__", None) != "sklearn.base":
        return dict(estimator.get_params(deep=False))
    if kind not in _PARAMETER_NAMES:
        _PARAMETER_NAMES[kind] = list(estimator.get_params(deep=False))
    return {name: getattr(estimator, name) for name in _PARAMETER_NAMES[kind]}


def held(value: Any) -> Iterator[Any]:
    """The value, and all of its contents at any depth."""
    yield value
    for inner in contents_of(value).values():
        yield from held(inner)


def parts_of(value: Any) -> list[Any]:
    """The estimators one level down."""
    contents = contents_of(value).values()
    return [part for inner in contents for part in ([inner] if is_estimator(inner) else parts_of(inner))]


def replaced(value: Any, change: Callable[[Any], Any], look_inside: Callable[[Any], Any] = contents_of) -> Any:
    """The value with `change` applied at every depth. It is not altered, and shares the rest with the result.

    `look_inside` gives the contents of anything, as a dict.
    """
    if (changed := change(value)) is not value:
        return changed
    contents = look_inside(value)
    changes = {key: new for key, old in contents.items() if (new := replaced(old, change, look_inside)) is not old}
    if not changes:
        return value
    if isinstance(value, dict):
        return contents | changes
    if isinstance(value, list | tuple):
        return type(value)((contents | changes).values())
    changed = copy.copy(value)
    vars(changed).update(changes)
    return changed
