"""Model evaluation and selection that never leaves Polars."""

from plframe_eval import evaluation, metrics, models, splits, validation
from plframe_eval.errors import InputError
from plframe_eval.evaluation import *
from plframe_eval.metrics import *
from plframe_eval.models import *
from plframe_eval.splits import *
from plframe_eval.validation import *

__all__ = ["InputError"]
__all__ += evaluation.__all__
__all__ += metrics.__all__
__all__ += models.__all__
__all__ += splits.__all__
__all__ += validation.__all__
