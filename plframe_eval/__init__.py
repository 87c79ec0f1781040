"""Model evaluation and selection that never leaves Polars."""

from importlib import import_module
from typing import TYPE_CHECKING

from plframe_eval import diagnosis, evaluation, metrics, models, splits, validation
from plframe_eval.diagnosis import *
from plframe_eval.errors import InputError, InputWarning
from plframe_eval.evaluation import *
from plframe_eval.metrics import *
from plframe_eval.models import *
from plframe_eval.runtime.old_paths import register_old_paths
from plframe_eval.splits import *
from plframe_eval.validation import *

if TYPE_CHECKING:
    from plframe_eval import plot
    from plframe_eval.reporting.cv_report import cv_report
    from plframe_eval.reporting.page import Report
    from plframe_eval.reporting.score_report import report
else:
    # Altair takes longer to import than all the rest, so these wait until they are used.
    _REPORTING = {"Report": "page", "cv_report": "cv_report", "report": "score_report"}

    def __getattr__(name):
        if name == "plot":
            return import_module("plframe_eval.plot")
        if name in _REPORTING:
            return getattr(import_module(f"plframe_eval.reporting.{_REPORTING[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted(__all__)


register_old_paths()

__version__ = "0.2.0"
__all__ = ["InputError", "InputWarning", "Report", "cv_report", "plot", "report"]
__all__ += diagnosis.__all__
__all__ += evaluation.__all__
__all__ += metrics.__all__
__all__ += models.__all__
__all__ += splits.__all__
__all__ += validation.__all__
