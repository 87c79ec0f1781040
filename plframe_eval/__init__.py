"""Model evaluation and selection that never leaves Polars."""

from importlib import import_module
from threading import RLock
from types import ModuleType
from typing import TYPE_CHECKING

from plframe_eval.errors import InputError, InputWarning
from plframe_eval.runtime.old_paths import register_old_paths
from plframe_eval.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from plframe_eval import bridges, diagnosis, evaluation, metrics, models, plot, splits, validation
    from plframe_eval.bridges import *
    from plframe_eval.diagnosis import *
    from plframe_eval.evaluation import *
    from plframe_eval.metrics import *
    from plframe_eval.models import *
    from plframe_eval.reporting.cv_report import cv_report
    from plframe_eval.reporting.page import Report
    from plframe_eval.reporting.score_report import report
    from plframe_eval.splits import *
    from plframe_eval.validation import *

    __all__ = ["InputError", "InputWarning", "Report", "cv_report", "plot", "report"]
    __all__ += bridges.__all__
    __all__ += diagnosis.__all__
    __all__ += evaluation.__all__
    __all__ += metrics.__all__
    __all__ += models.__all__
    __all__ += splits.__all__
    __all__ += validation.__all__
else:
    # A part is imported when one of its names is first used. They are searched from the quickest to import.
    _PARTS = ("metrics", "splits", "evaluation", "models", "diagnosis", "validation", "bridges")
    _REPORTING = {"Report": "page", "cv_report": "cv_report", "report": "score_report"}
    # Two threads that enter the same modules from different ends can each be given a half-imported one.
    _IMPORTING = RLock()

    def __getattr__(name):
        # Tools ask every module for such names as `__wrapped__`.
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _IMPORTING:
            globals()[name] = _imported(name)
        return globals()[name]

    def __dir__():
        return sorted(__getattr__("__all__"))

    def _imported(name):
        if name in (*_PARTS, "plot"):
            return import_module(f"{__name__}.{name}")
        if name in _REPORTING:
            return getattr(import_module(f"{__name__}.reporting.{_REPORTING[name]}"), name)
        parts = map(_imported, _PARTS)
        if name == "__all__":
            exported = [public for part in parts for public in part.__all__]
            return ["InputError", "InputWarning", "plot", *_REPORTING, *exported]
        for part in parts:
            if name in part.__all__:
                public = getattr(part, name)
                # A loader such as pytest's may have put a module in the place of its function of the same name.
                return getattr(public, name) if isinstance(public, ModuleType) else public
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


register_old_paths()
