"""Lets `pickle` find the classes and functions that have moved since a release stored them.

A pickle names a module and a name in it. No two of our classes share a name, so the name alone says which is meant.
"""

import sys
from types import ModuleType
from typing import Any

# The modules that a release's stored objects name. Entries are never removed.
_MODULES = """
    evaluation.evaluate
    metrics.best_threshold metrics.catalogue metrics.class_confusion metrics.confusion metrics.curves
    metrics.declaration metrics.formulas.acting metrics.formulas.best_threshold metrics.formulas.confusion
    metrics.formulas.curve_expressions metrics.formulas.deviances metrics.formulas.forecast_errors
    metrics.formulas.information metrics.formulas.probability metrics.formulas.quantiles metrics.formulas.rank_agreement
    metrics.formulas.regression metrics.formulas.score_order metrics.formulas.top_k metrics.information
    metrics.probability metrics.regression metrics.score_order metrics.top_k
    models.adapter models.baseline models.criteria models.data.task models.estimator models.expression
    models.fitted_linear models.foreign.booster models.foreign.encoding models.linear models.linear.criteria
    models.linear.fitted_linear models.linear.linear_models models.protocol models.task
    splits.audit splits.catalogue splits.folding splits.holdouts splits.item_candidates splits.layouts splits.loops
    splits.periods splits.plan splits.plans.cold_start splits.plans.fold_column splits.plans.forward splits.plans.plan
    splits.plans.purged splits.plans.repeats splits.schemes splits.temporal
    validation.candidates validation.cross_validation validation.fitted_stack validation.learning_curves
    validation.result validation.setting validation.stack validation.thresholded validation.tuned
    validation.tuning.candidates validation.tuning.fitted_tuned validation.tuning.space validation.tuning.tuned
    validation.wrappers.blend validation.wrappers.calibrated validation.wrappers.calibration_maps
    validation.wrappers.conformal validation.wrappers.early_stopped validation.wrappers.fitted_stack
    validation.wrappers.stack validation.wrappers.thresholded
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
