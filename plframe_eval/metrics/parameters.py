"""The parameters that many metrics share, typed and described once for all their signatures and docstrings.

A metric's function ends in `**options: Unpack[...]`, with one of the classes below, and hands those to its reader.
Users see each option as a parameter of its own.
"""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict, get_args, get_type_hints

from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing

Average: TypeAlias = Literal["macro", "micro", "weighted", "samples", "per_class"]


class ListOptions(TypedDict, total=False):
    """For a ranked list, whose items have no weights."""

    pos_label: Label | None
    missing: Missing


class WeightOptions(TypedDict, total=False):
    """For a truth that has no positive label."""

    sample_weight: Column | None
    missing: Missing


class ScoreOptions(WeightOptions, total=False):
    """For scores or probabilities of a positive label."""

    pos_label: Label | None


class LabelOptions(ScoreOptions, total=False):
    """For two predicted labels, or a score that is cut into them."""

    threshold: float | None
    top: float | None
    inclusive: bool


class ClassOptions(LabelOptions, total=False):
    """For a label metric that can be averaged over several classes."""

    average: Average | None


_TEXT_WIDTH = 112
_DEFAULTS = {"inclusive": True, "missing": "raise"}
_BY_CLASS = (
    "Scores for several classes are a mapping from class to column, a struct with a field per class, or an Array or "
    "List with a position per class."
)
_SHARED = {
    "y_true": "The true labels or numbers: a column's name, or an expression.",
    "y_pred": "The predictions.",
    "y_score": "The scores or probabilities, higher for the positive class.",
    "relevance": "How relevant each item is: Booleans, or numbers of which those above 0 count as relevant.",
    "score": 'The scores that rank the items, highest first. With `missing="drop"`, an unscored item is not listed.',
    "k": "How many items from the top count.",
    "threshold": "Makes `y_pred` a score, and calls a row positive where `y_pred >= threshold`.",
    "top": (
        "In place of a threshold, the share of the rows to call positive, from the highest score down. If the cut "
        "falls among tied rows, or inside one row, those rows count as positive in part."
    ),
    "inclusive": "With False, a score must be above the threshold.",
    "average": (
        'For several classes: "macro" is the mean over the classes where the metric is defined, "weighted" weights '
        'them by their rows, "micro" pools them into one problem, and "per_class" gives a struct `class, value` '
        'for each. For multilabel data, "samples" is the mean over the rows where the metric is defined. '
        'By default, scores for three classes or more get "macro", and anything else is a binary problem.'
    ),
    "n_bins": "How many bins of probability, up to 1,000.",
    "strategy": (
        '"uniform" bins have equal width and include their upper edge. "quantile" bins hold equal shares of the rows, '
        "as nearly as keeping ties together allows, which suits rare positives."
    ),
    "sample_weight": "Finite weights that are not negative. A weight of 3 counts as three copies of the row.",
    "pos_label": "The positive label. Booleans, 0/1 and -1/+1 need none.",
    "missing": 'By default a null or NaN is an error. "drop" leaves those rows out.',
}


def spelled_out(function: Callable[..., Any]) -> inspect.Signature:
    """The signature that users see: it returns an expression, and has a parameter for each key of `**options`."""
    *named, _ = inspect.signature(function).parameters.values()
    (options,) = get_args(get_type_hints(function)["options"])
    types = {name: annotation.__forward_arg__ for name, annotation in options.__annotations__.items()}
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=types[name])
        for name in _SHARED
        if name in types
    ]
    return inspect.Signature([*named, *shared], return_annotation="pl.Expr")


def documented(function: Callable[..., Any], signature: inspect.Signature) -> str:
    """The function's docstring, with each shared parameter that it does not describe itself added to its Parameters."""
    opening, _, closing = (inspect.getdoc(function) or "").partition("\n\nReturns\n")
    summary, _, described = opening.partition("\n\nParameters\n----------\n")
    columns: list[str] = []
    options: list[str] = []
    for name, parameter in signature.parameters.items():
        if name in _SHARED and name not in described.splitlines():
            text = f"{_SHARED[name]} {_BY_CLASS}" if parameter.annotation == "Prediction" else _SHARED[name]
            entry = f"{name}\n{textwrap.indent(textwrap.fill(text, _TEXT_WIDTH), '    ')}"
            (options if parameter.kind is parameter.KEYWORD_ONLY else columns).append(entry)
    entries = "\n".join(filter(None, [*columns, described, *options]))
    return f"{summary}\n\nParameters\n----------\n{entries}\n\nReturns\n{closing}"
