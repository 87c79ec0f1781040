"""Lets `pickle` find the classes and functions that have moved since a release stored them.

A pickle names a module and a name in it. No two of our classes share a name, so the name alone says which is meant.
"""

import sys
from types import ModuleType
from typing import Any

# The modules that a release's stored objects name, and that are gone or have lost a name. Entries are never removed.
_MODULES = """
    metrics.best_threshold metrics.class_confusion metrics.confusion metrics.curves metrics.information
    metrics.probability metrics.regression metrics.score_order metrics.top_k
    models.fitted_linear models.learner models.linear models.task
    splits.catalogue splits.layouts splits.plan splits.plans.shortage splits.schemes
    validation.candidates validation.fitted_stack validation.stack validation.thresholded validation.tuned
"""


def register_old_paths() -> None:
    """Let each of those modules be imported, and let it look in the whole package for a name that it lacks."""
    for old in _MODULES.split():
        module = sys.modules.setdefault(f"plframe_eval.{old}", ModuleType(f"plframe_eval.{old}"))
        vars(module)["__getattr__"] = _moved


def _moved(name: str) -> Any:
    """The public function or the class of this name, wherever it is now."""
    modules = [module for path, module in sorted(sys.modules.items()) if path.partition(".")[0] == "plframe_eval"]
    for module in modules:
        # Tools that walk `sys.modules` ask each for such names as `__file__`.
        if callable(vars(module).get(name)) and not name.startswith("_"):
            return vars(module)[name]
    raise AttributeError(name)
