"""Lets `pickle` find the classes and functions that have moved since a release stored them.

A pickle names a module and a name in it. No two of our classes share a name, so the name alone says which is meant.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# The modules that a release's stored objects name, and that are gone. Entries are never removed.
_MODULES = """
    metrics.best_threshold metrics.class_confusion metrics.confusion metrics.curves metrics.information
    metrics.probability metrics.regression metrics.score_order metrics.top_k
    models.fitted_linear models.task
    splits.catalogue splits.layouts splits.plan splits.plans.shortage splits.schemes
    validation.candidates validation.fitted_stack validation.stack validation.thresholded validation.tuned
"""


def register_old_paths() -> None:
    """Let each of those modules be imported, and let it look in the whole package for any name."""
    for old in _MODULES.split():
        module = sys.modules.setdefault(f"plframe_eval.{old}", ModuleType(f"plframe_eval.{old}"))
        vars(module)["__getattr__"] = _moved


def moved_class(name: str) -> Any:
    """The `__getattr__` of a module that still exists, but has lost a class that pickles name."""
    # `import` itself asks a package for its submodules, whose names are in lower case.
    if not name[:1].isupper():
        raise AttributeError(name)
    return _moved(name)


def _moved(name: str) -> Any:
    """The public function or the class of this name, wherever it is now."""
    # Tools that walk `sys.modules` ask each for such names as `__file__`.
    if name.startswith("_"):
        raise AttributeError(name)
    # This part imports all those whose objects are stored.
    import_module("plframe_eval.validation")
    modules = [
        module for path, module in sorted(sys.modules.copy().items()) if path.partition(".")[0] == "plframe_eval"
    ]
    for module in modules:
        if callable(vars(module).get(name)):
            return vars(module)[name]
    raise AttributeError(name)
