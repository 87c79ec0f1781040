"""The parameters that many metrics share, typed and described once for all their signatures and docstrings."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Prediction
from plframe_eval.inputs.values import Missing

Average: TypeAlias = Literal["macro", "micro", "weighted", "samples", "per_class"]


class ListOptions(TypedDict, total=False):
    pos_label: Label | None
    missing: Missing


class WeightOptions(TypedDict, total=False):
    sample_weight: Column | None
    missing: Missing


class ScoreOptions(WeightOptions, total=False):
    pos_label: Label | None


class LabelOptions(ScoreOptions, total=False):
    threshold: float | None
    top: float | None
    inclusive: bool


class ClassOptions(LabelOptions, total=False):
    average: Average | None


_DEFAULTS = {"inclusive": True, "missing": "raise"}
_BY_CLASS = (
    "For several classes: a mapping from each class to its score column, a struct with a field per class, or an Array "
    "or List whose position i is the integer label i or an Enum's i-th category."
)
_SHARED = {
    "y_true": "The true labels or numbers: a column's name, or an expression.",
    "y_pred": "The predictions.",
    "y_score": "The scores, higher for the positive class.",
    "relevance": "How relevant each item is: Booleans, or numbers of which those above 0 count as relevant.",
    "score": 'What ranks the items, highest first. With `missing="drop"`, an item without one is a miss.',
    "k": "How many items from the top count.",
    "threshold": "Makes `y_pred` a score, and calls a row positive where `y_pred >= threshold`.",
    "top": (
        "In place of a threshold: calls this share of the rows positive, those with the highest scores. Rows that tie "
        "at the limit, or a row that it parts, count as positive in part."
    ),
    "inclusive": "With False, a score must be above the threshold.",
    "average": (
        'For several classes: "macro" is the mean over the classes where the metric is defined, "weighted" weights '
        'them by their rows, "micro" pools them into one problem, and "per_class" gives a struct `class, value` '
        'for each. With several labels a row, "samples" is the mean over the rows where it is defined. '
        "Accuracy, balanced accuracy, MCC and kappa have one value for several classes, which the first three all "
        'give. Without it, scores for two classes are a binary problem, and those for more get "macro".'
    ),
    "n_bins": "How many bins of probability, up to 1,000.",
    "strategy": (
        '"uniform" bins have equal width and include their upper edge. "quantile" bins hold equal shares of the rows, '
        "as nearly as keeping ties together allows, which suits rare positives."
    ),
    "sample_weight": "Finite weights that are not negative. A whole weight equals repeating the row.",
    "pos_label": "The positive label. Booleans, 0/1 and -1/+1 need none.",
    "missing": 'A null or NaN is an error; "drop" leaves those rows out.',
}


def spelled_out(function: Callable[..., Any]) -> inspect.Signature:
    """The function's signature, with a keyword parameter for each key of its `**options: Unpack[...]`."""
    signature = inspect.signature(function)
    *own, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    types = get_args(last.annotation)[0].__annotations__
    shared = [
        inspect.Parameter(name, last.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=types[name])
        for name in _SHARED
        if name in types
    ]
    return signature.replace(parameters=[*own, *shared])


def documented(function: Callable[..., Any]) -> str:
    """The function's docstring, with its shared parameters described after its own."""
    summary, _, examples = (inspect.getdoc(function) or "").partition("\n\nExamples\n")
    summary, _, own = summary.partition("\n\nParameters\n----------\n")
    columns: list[str] = []
    options: list[str] = []
    for name, parameter in spelled_out(function).parameters.items():
        if name in _SHARED and name not in own.splitlines():
            text = f"{_SHARED[name]} {_BY_CLASS}" if parameter.annotation == Prediction else _SHARED[name]
            entry = f"{name}\n{textwrap.indent(textwrap.fill(text, 112), '    ')}"
            (options if parameter.kind is parameter.KEYWORD_ONLY else columns).append(entry)
    entries = "\n".join(filter(None, [*columns, own, *options]))
    return f"{summary}\n\nParameters\n----------\n{entries}\n\nExamples\n{examples}"
