"""A user's own function as a recipe, so that the same input rules come first."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, counted, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import ClassArray, score_columns
from plframe_eval.inputs.classes import NamedClassScores
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import guarded, with_dtypes
from plframe_eval.inputs.readers import AsGiven, Labels, Numbers, Prediction, Probabilities, Reader, Scores
from plframe_eval.metrics.averaging import class_reader
from plframe_eval.metrics.recipes import FromGroup
from plframe_eval.runtime.introspection import parameters_of


def own_recipe(
    name: str,
    function: Callable[..., pl.Expr],
    takes: str | None,
    options: Mapping[str, Any],
    y_true: Column,
    y_pred: Prediction,
    shared: Mapping[str, Any],
) -> FromGroup:
    """The recipe of `function` with its `options`; `shared` are the options given for all metrics."""
    parameters = parameters_of(function)
    if shared.get("sample_weight") is not None and "sample_weight" not in parameters:
        raise InputError(f"{name}: weights were given, but the function has no sample_weight parameter. Add one.")
    # The function gets the shared options that it asks for, unless the reader has used them up.
    unused = {None: ["pos_label", "threshold", "inclusive"], "label": []}.get(takes, ["threshold", "inclusive"])
    asked = {option: shared[option] for option in [*unused, "average"] if shared.get(option) is not None}
    arguments = {option: value for option, value in asked.items() if is_open(function, option)} | dict(options)
    extras = {option: value for option, value in options.items() if is_column(value)}
    reader = replace(_reader(name, takes, y_true, y_pred, shared), extras=extras, raw_extras=True)

    def formula(rows: Rows) -> pl.Expr:
        weights = {}
        if rows.weight is not None:
            weights["sample_weight"] = rows.kept(rows.weight)
        elif "sample_weight" in parameters and parameters["sample_weight"].default is inspect.Parameter.empty:
            weights["sample_weight"] = rows.kept(rows.truth).is_not_null().cast(pl.Float64)
        columns = {option: rows.kept(column) for option, column in rows.extras.items()}
        predicted = (
            with_dtypes(partial(_labels_in, rows.prediction), rows.prediction) if takes == "label" else rows.prediction
        )
        result = function(rows.kept(rows.truth), rows.kept(predicted), **arguments | columns, **weights)
        _require_given(name, result, reader)
        return pl.when(rows.total > 0).then(_one_number(name, result)).alias(name)

    return FromGroup(reader, formula)


def is_column(option: object) -> bool:
    """Whether an option's value is an expression that reads the frame, and not a constant."""
    return isinstance(option, pl.Expr) and (bool(option.meta.root_names()) or option.meta.has_multiple_outputs())


def is_open(function: Callable[..., pl.Expr], option: str) -> bool:
    """Whether the function has this parameter, and no `partial` has set it."""
    is_set = isinstance(function, partial) and option in function.keywords
    return option in parameters_of(function) and not is_set


def _reader(name: str, takes: str | None, y_true: Column, y_pred: Prediction, shared: Mapping[str, Any]) -> Reader:
    common = (y_true, y_pred, shared.get("sample_weight"), shared.get("missing", "raise"))
    pos_label, threshold, by_class = shared.get("pos_label"), shared.get("threshold"), isinstance(y_pred, Mapping)
    if takes == "label":
        labels = Labels(*common, pos_label, threshold, shared.get("inclusive", True))
        return (
            class_reader(labels, sets="allowed")
            if by_class or (shared.get("average") and threshold is None)
            else labels
        )
    if takes == "number":
        return Numbers(*common)
    if takes is None:
        # A function that does not say what it takes may have another use for lists of numbers.
        is_list = isinstance(y_pred, ClassArray) and y_pred.by_position
        return AsGiven(y_true, score_columns(y_pred)[0], *common[2:]) if is_list else AsGiven(*common)
    if by_class:
        return NamedClassScores(
            *common, probabilities=takes == "probability", sets="allowed" if takes == "score" else "refused"
        )
    return Probabilities(*common, pos_label) if takes == "probability" else Scores(*common, pos_label)


def _labels_in(predicted: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return predicted.struct.field("labels") if dtype == pl.Struct else predicted


def _require_given(name: str, result: object, reader: Reader) -> None:
    """Refuse a result that reads a column which the function was not given, and which is therefore not there."""
    given = {root for column in reader.columns for root in as_expr(column).meta.root_names()}
    if isinstance(result, pl.Expr) and (others := set(result.meta.root_names()) - given):
        raise InputError(
            f"{name}: the function reads the column {show(min(others))} by itself. Give it a parameter for that, "
            f"and pass pe.metric(fn, NAME=pl.col({show(min(others))}))."
        )


def _one_number(name: str, result: object) -> pl.Expr:
    if not isinstance(result, pl.Expr):
        raise InputError(f"{name}: the function must return a Polars expression; got {type(result).__name__}.")

    def message(count: int) -> str:
        return (
            f"{name}: the function must give one number for a group; it gave {counted(count, 'value')}. "
            "End it with an aggregate such as .mean()."
        )

    def checked(dtype: pl.DataType) -> pl.Expr:
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise InputError(f"{name}: the function must give one number for a group; it gives {dtype}.")
        count = pl.element().len()
        only_value = guarded(pl.element().first(), count != 1, message, count=count)
        return result.cast(pl.Float64).fill_nan(None).implode().list.agg(only_value)

    return with_dtypes(checked, result)
