"""The modules that a release's pickles name and that have since moved. Entries are never removed."""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_MODULES = """
    metrics.best_threshold metrics.class_confusion metrics.confusion metrics.curves metrics.information
    metrics.probability metrics.regression metrics.score_order metrics.top_k
    models.criteria models.fitted_linear models.linear models.task
    plot.confusion plot.curves plot.folds plot.metrics plot.residuals plot.scores plot.thresholds plot.tuning
    reporting.cross_validation reporting.scores
    splits.catalogue splits.layouts splits.plan splits.schemes
    validation.candidates validation.fitted_stack validation.stack validation.thresholded validation.tuned
"""
# Where the private classes among them are. Every other name is public, and found as users find it.
_PRIVATE = {
    "Task": "models.data.task:Task",
    "Candidate": "validation.tuning.candidates:Candidate",
    **{name: f"splits.plans.plan:{name}" for name in ("Cells", "Plan", "Source", "Split")},
    **{name: f"splits.plans.fold_column:{name}" for name in ("EachFold", "Named")},
    **{name: f"splits.plans.forward:{name}" for name in ("Forward", "ForwardSplits")},
    **{name: f"splits.plans.cold_start:{name}" for name in ("Blocks", "ColdStartSplits")},
    **{name: f"splits.plans.repeats:{name}" for name in ("BootstrapSplits", "Drawn", "RepeatedSplits")},
}


def register_old_paths() -> None:
    """Let `pickle` find each of those modules, and in it what the release kept there."""
    for old in _MODULES.split():
        path = f"plframe_eval.{old}"
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = _chart if old.startswith("plot.") else _named


def _named(name: str) -> Any:
    return resolve_name(f"plframe_eval.{_PRIVATE[name]}") if name in _PRIVATE else _public("plframe_eval", name)


def _chart(name: str) -> Any:
    return _public("plframe_eval.plot", name)


def _public(package: str, name: str) -> Any:
    # Tools that walk `sys.modules` ask each for such names as `__file__`, which must not load anything.
    if name.startswith("_"):
        raise AttributeError(name)
    return resolve_name(f"{package}:{name}")
