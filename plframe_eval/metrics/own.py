"""A user's own function as a recipe, so that the same input rules come first.

A recipe is a reader, which checks the columns and gives them as `Rows`, and a formula of those rows. What the metric
`takes` picks the reader, and the formula calls the user's function on the rows that count. If the function is a
`RowWiseSums`, the formula takes the sums itself, and so streams.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, counted, in_this_call, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.class_scores import ClassArray, Prediction, is_by_position, score_columns
from plframe_eval.inputs.classes import ClassLabels, ClassScores, MostProbable, label_names, rounded_sum
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import guarded, with_dtypes
from plframe_eval.inputs.readers import (
    AsGiven,
    Labels,
    Numbers,
    Probabilities,
    Reader,
    Scores,
    or_no_truth,
    refuse_without_truth,
    struct_of_scores,
)
from plframe_eval.inputs.values import Values, is_number
from plframe_eval.metrics.classes.averaging import class_reader
from plframe_eval.metrics.on_arrays import OnArrays
from plframe_eval.metrics.recipes import FromGroup, FromSums
from plframe_eval.runtime.introspection import parameters_of

# What a function gets for `y_true=None`. Its result then shows whether it reads the truth.
_UNKNOWN_TRUTH = "the truth of y_true=None"


@dataclass(frozen=True)
class RowWiseSums:
    """The function of a `mean_of` or a `ratio_of`: the sum of one row-wise function over that of another.

    Without a `denominator` it is a mean. Stored metrics name this class, so its module and fields must not change.
    """

    numerator: Callable[..., pl.Expr]
    denominator: Callable[..., pl.Expr] | None = None

    @property
    def functions(self) -> list[Callable[..., pl.Expr]]:
        return [self.numerator] if self.denominator is None else [self.numerator, self.denominator]

    @property
    def __signature__(self) -> inspect.Signature:
        """The two columns, the weights, and the options of either function."""
        options = ["sample_weight", *(option for function in self.functions for option in _options_of(function))]
        parameter = inspect.Parameter
        columns = [parameter(name, parameter.POSITIONAL_ONLY) for name in ("_truth", "_prediction")]
        keywords = [parameter(name, parameter.KEYWORD_ONLY, default=None) for name in dict.fromkeys(options)]
        return inspect.Signature(columns + keywords)

    def __call__(self, y_true: Column | None, y_pred: Column, /, **options: Any) -> pl.Expr:
        """The checked expression, for the columns as they are."""
        shared = {"sample_weight": options.pop("sample_weight", None)}
        recipe = own_recipe(self, None, options, or_no_truth(y_true), y_pred, shared)
        return with_dtypes(lambda *dtypes: recipe.expr(dtypes), *map(as_expr, recipe.reader.columns)).alias("value")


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
    labels = Labels(y_true, y_pred, **shared, extras=extras, extra_limits=None, needs_truth=False)
    reader = _array_reader(takes, labels, options) if isinstance(function, OnArrays) else _reader(takes, labels)
    if isinstance(function, RowWiseSums):
        return _of_sums(function, takes, arguments, reader)

    def formula(rows: Rows) -> pl.Expr:
        columns = {option: rows.kept(column) for option, column in rows.extras.items()}
        if rows.weight is not None or needs_weights:
            columns["sample_weight"] = rows.kept(rows.weight_or_one)
        truth, predicted = _columns_of(rows, takes)
        result = function(rows.kept(truth), rows.kept(predicted), **arguments | columns)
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


class _TypedLabels(ClassLabels):
    """As `ClassLabels`, but classes that are numbers or Booleans stay so."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        return _typed_as(truth.dtype, super().interpret(truth, prediction))


class _TypedMostProbable(MostProbable):
    """As `MostProbable`, but classes that are numbers or Booleans stay so."""

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        return _typed_as(truth.dtype, super().interpret(truth, *scores))


def _typed_as(dtype: pl.DataType, rows: Rows) -> Rows:
    """The rows with the classes in place of their names, given the truth's type."""
    if dtype == pl.Boolean:
        positive = ["true", "1"]
        return replace(rows, truth=rows.truth.is_in(positive), prediction=rows.prediction.is_in(positive))
    if not dtype.is_numeric():
        return rows
    wide = pl.Int64 if dtype.is_integer() else pl.Float64
    return replace(rows, truth=rows.truth.cast(wide, strict=False), prediction=rows.prediction.cast(wide, strict=False))


def _array_reader(takes: str | None, labels: Labels, options: Mapping[str, Any]) -> Reader:
    """As `_reader`, for a function of arrays. It sorts the classes itself, and as text 10 would come before 2."""
    if takes == "label" and labels.pos_label is None and options.get("average") not in (None, "binary"):
        labels = replace(labels, average=options["average"])
    reader = _reader(takes, labels)
    if isinstance(reader, ClassLabels):
        return reader.read_as(_TypedLabels)
    return reader.read_as(_TypedMostProbable) if isinstance(reader, MostProbable) else reader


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


def _of_sums(sums: RowWiseSums, takes: str | None, arguments: Mapping[str, Any], reader: Reader) -> FromSums:
    """The recipe of a mean or a ratio of row-wise functions. Each gets those `arguments` that it has parameters for."""

    def term(function: Callable[..., pl.Expr], rows: Rows) -> pl.Expr:
        options = {name: value for name, value in {**arguments, **rows.extras}.items() if name in _options_of(function)}
        _require_callable_with(function, options)
        result = function(*map(_widened, _columns_of(rows, takes)), **options)
        _require_expression(result, reader)
        if not result.meta.root_names():
            # A constant would count once, and not in every row.
            result = pl.when(rows.truth.is_not_null()).then(result)
        # A sum would skip a null. As NaN it reaches the value, whose check then costs nothing.
        return result.cast(pl.Float64, strict=False).fill_null(math.nan)

    def formula(rows: Rows) -> pl.Expr:
        if sums.denominator is None:
            return rows.mean(term(sums.numerator, rows))
        numerator, denominator = (rows.sum(term(function, rows)) for function in sums.functions)
        is_finite = numerator.is_finite() & denominator.is_finite()
        return pl.when(is_finite).then(ratio(numerator, denominator)).otherwise(math.nan)

    overflow = (
        "the function must give a finite number or a Boolean in every row, and gave a null, NaN, an infinity or text, "
        "or numbers too large to add up. To leave such rows out, give them 0 in both functions of a pe.ratio_of."
    )
    is_mean = sums.denominator is None
    terms = [in_this_call(partial(term, function)) for function in sums.functions]
    return FromSums(replace(reader, overflow=overflow), in_this_call(formula), is_mean=is_mean, own_terms=terms)


def _widened(column: pl.Expr) -> pl.Expr:
    """The column, with narrow or unsigned integers as wide signed ones, whose differences do not wrap around."""

    def of_type(dtype: pl.DataType) -> pl.Expr:
        if not dtype.is_integer():
            return column
        return column.cast(pl.Int128 if dtype in (pl.UInt64, pl.Int128, pl.UInt128) else pl.Int64)

    return with_dtypes(of_type, column)


def _options_of(function: Callable[..., pl.Expr]) -> list[str]:
    """The parameters of a row-wise function after its two columns, other than those that a `partial` has set."""
    return [name for name in list(parameters_of(function))[2:] if is_open(function, name)]


def _require_callable_with(function: Callable[..., pl.Expr], options: Mapping[str, Any]) -> None:
    """Refuse a row-wise function that does not take two columns, or needs other options than these."""
    try:
        inspect.Signature(list(parameters_of(function).values())).bind("y_true", "y_pred", **options)
    except TypeError as error:
        raise InputError(f"the function must take two expressions, and be given its options: {error}.") from None


def _columns_of(rows: Rows, takes: str | None) -> tuple[pl.Expr, pl.Expr]:
    """The truth and the prediction as the function gets them."""
    truth = rows.truth if rows.has_truth else pl.col(_UNKNOWN_TRUTH)
    if takes == "label":
        return truth, with_dtypes(partial(_labels_in, rows.prediction), rows.prediction)
    return truth, rows.prediction


def _labels_in(predicted: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The predicted labels. With several a row, the reader gives them in a struct beside the number of all labels."""
    return predicted.struct.field("labels") if dtype == pl.Struct else predicted


def _require_expression(result: object, reader: Reader) -> None:
    """Refuse a result that is no expression, or reads a column which the function was not given and so is not there."""
    if not isinstance(result, pl.Expr):
        raise InputError(f"the function must return a Polars expression; got {type(result).__name__}.")
    if _UNKNOWN_TRUTH in result.meta.root_names():
        refuse_without_truth()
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
