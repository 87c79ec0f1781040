"""A user's own function as a recipe, so that the same input rules come first.

A recipe is a reader, which checks the columns and gives them as `Rows`, and a formula of those rows. What the metric
`takes` picks the reader, and the formula calls the user's function on the rows that count.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, counted, in_this_call, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import ClassArray, Prediction, is_by_position, score_columns
from plframe_eval.inputs.classes import ClassScores, label_names, rounded_sum
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import guarded, with_dtypes
from plframe_eval.inputs.readers import AsGiven, Labels, Numbers, Probabilities, Reader, Scores, struct_of_scores
from plframe_eval.inputs.values import Values, is_number
from plframe_eval.metrics.averaging import class_reader
from plframe_eval.metrics.recipes import FromGroup
from plframe_eval.runtime.introspection import parameters_of


def own_recipe(
    function: Callable[..., pl.Expr],
    takes: str | None,
    options: Mapping[str, Any],
    y_true: Column,
    y_pred: Prediction,
    shared: Mapping[str, Any],
) -> FromGroup:
    """The recipe of `function` with its `options`; `shared` are the options given for all metrics."""
    weight_parameter = parameters_of(function).get("sample_weight")
    if shared.get("sample_weight") is not None and weight_parameter is None:
        raise InputError("weights were given, but the function has no sample_weight parameter. Add one.")
    needs_weights = weight_parameter and weight_parameter.default is weight_parameter.empty
    # The function gets the shared options that it asks for, unless the reader has used them up.
    unused = {None: ["pos_label", "threshold", "inclusive"], "label": []}.get(takes, ["threshold", "inclusive"])
    offered = [option for option in [*unused, "average"] if shared.get(option) is not None]
    arguments = {option: shared[option] for option in offered if is_open(function, option)} | dict(options)
    extras = {option: value for option, value in options.items() if is_column(value)}
    reader = _reader(takes, Labels(y_true, y_pred, **shared, extras=extras, extra_limits=None))

    def formula(rows: Rows) -> pl.Expr:
        columns = {option: rows.kept(column) for option, column in rows.extras.items()}
        if rows.weight is not None or needs_weights:
            columns["sample_weight"] = rows.kept(rows.weight_or_one)
        predicted = rows.prediction
        if takes == "label":
            predicted = with_dtypes(partial(_labels_in, predicted), predicted)
        result = function(rows.kept(rows.truth), rows.kept(predicted), **arguments | columns)
        _require_expression(result, reader)
        return pl.when(rows.total > 0).then(with_dtypes(partial(_one_number, result), result))

    # The formula may be applied long after this, and its errors must still open with the metric's name.
    return FromGroup(reader, in_this_call(formula))


def is_column(option: object) -> bool:
    """Whether an option's value is an expression that reads the frame, and not a constant."""
    return isinstance(option, pl.Expr) and (bool(option.meta.root_names()) or option.meta.has_multiple_outputs())


def is_open(function: Callable[..., pl.Expr], option: str) -> bool:
    """Whether the function has this parameter, and no `partial` has set it."""
    is_set = isinstance(function, partial) and option in function.keywords
    return option in parameters_of(function) and not is_set


class _NamedScores(ClassScores):
    """The truth is the name of a row's class, or a List of names. The prediction is a struct with a field per name.

    Scores that came as an Array or List stay one column, and their truth is the position. Probabilities are divided by
    their sum.
    """

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        rows = super().interpret(truth, *scores)
        if not isinstance(self.y_pred, ClassArray):
            scores = tuple(score.score() for score in scores)
        elif self.y_pred.by_position:
            lists = rows.prediction if self.y_pred.was_list else scores[0].expr
            if self.probabilities and (dtype := scores[0].element.dtype).is_float():
                lists /= rounded_sum(rows.matrix).cast(dtype)
            return replace(rows, prediction=lists)
        names = self.names(truth)
        struct = struct_of_scores(self.by_class, scores, names)
        if self.probabilities:
            struct = struct.cast(pl.Struct(dict.fromkeys(names, pl.Float64))) / rounded_sum(rows.matrix)
        return replace(rows, truth=label_names(truth), prediction=struct)


def _reader(takes: str | None, labels: Labels) -> Reader:
    """The reader for what the function `takes`, with the columns and options of `labels`."""
    by_class = isinstance(labels.y_pred, Mapping)
    if takes == "label":
        has_classes = by_class or (labels.average and labels.threshold is None)
        return class_reader(labels, sets="allowed") if has_classes else labels
    # Any threshold is now for the function itself, which may take more than numbers.
    read_as = partial(labels.read_as, threshold=None)
    if takes is None:
        # A function that does not say what it takes may have another use for lists of numbers.
        y_pred = score_columns(labels.y_pred)[0] if is_by_position(labels.y_pred) else labels.y_pred
        return read_as(AsGiven, y_pred=y_pred)
    if takes == "number":
        return read_as(Numbers)
    if by_class:
        sets = "allowed" if takes == "score" else "refused"
        return read_as(_NamedScores, pos_label=None, probabilities=takes == "probability", sets=sets)
    return read_as(Probabilities if takes == "probability" else Scores)


def _labels_in(predicted: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The predicted labels. With several a row, the reader gives them in a struct beside the number of all labels."""
    return predicted.struct.field("labels") if dtype == pl.Struct else predicted


def _require_expression(result: object, reader: Reader) -> None:
    """Refuse a result that is no expression, or reads a column which the function was not given and so is not there."""
    if not isinstance(result, pl.Expr):
        raise InputError(f"the function must return a Polars expression; got {type(result).__name__}.")
    available = {root for column in reader.columns for root in as_expr(column).meta.root_names()}
    if others := set(result.meta.root_names()) - available:
        name = show(min(others))
        raise InputError(
            f"the function reads the column {name} by itself. Give it a parameter for that, "
            f"and pass pe.metric(fn, NAME=pl.col({name}))."
        )


def _one_number(result: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The function's result as a Float64, null for NaN, with a check that a group has just one."""
    if not is_number(dtype):
        raise InputError(f"the function must give one number for a group; it gives {dtype}.")

    def message(count: int) -> str:
        return (
            f"the function must give one number for a group; it gave {counted(count, 'value')}. "
            "End it with an aggregate such as .mean()."
        )

    count = pl.element().len()
    only_value = guarded(pl.element().first(), count != 1, message, count=count)
    return result.cast(pl.Float64).fill_nan(None).implode().list.agg(only_value)
