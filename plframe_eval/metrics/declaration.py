"""What a metric declares about itself, and how its recipe becomes an expression."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, ParamSpec, TypeAlias

import polars as pl

from plframe_eval.inputs.classes import class_columns
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.readers import Prediction
from plframe_eval.metrics.own import READ_WITH, own_recipe
from plframe_eval.metrics.parameters import documented
from plframe_eval.metrics.recipes import Recipe

Takes: TypeAlias = Literal["label", "score", "probability", "number"]
Bounds: TypeAlias = tuple[float | None, float | None]
P = ParamSpec("P")


@dataclass(frozen=True)
class Metric:
    """A metric with its options set, as `pe.metric` returns it.

    Attributes
    ----------
    name
        What it is called in results.
    function
        The function that makes its expression.
    takes
        What its second column holds: "label", "score", "probability" or "number"; None for a user's own
        metric that takes its columns as they are.
    higher_is_better
        Which way is better.
    bounds
        Its least and greatest value; None where there is no limit.
    per_query
        Whether it scores one ranked list, so that whole-frame functions need `query=`.
    options
        Keyword arguments for `function`.
    """

    name: str
    function: Callable[..., pl.Expr] = field(repr=False)
    takes: Takes | None
    higher_is_better: bool
    bounds: Bounds = (None, None)
    per_query: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def bounds_for(self, *, by_class: bool) -> Bounds:
        """Its least and greatest value with scores by class, or with one column of predictions."""
        narrower = None if by_class or not is_declared(self) else _BINARY_BOUNDS.get(self.function.__name__)
        return narrower or self.bounds


DECLARED: dict[str, Metric] = {}
_BINARY_BOUNDS: dict[str, Bounds | None] = {}


def declare(
    *,
    takes: Takes,
    higher_is_better: bool,
    bounds: Bounds,
    per_query: bool = False,
    binary_bounds: Bounds | None = None,
) -> Callable[[Callable[P, Recipe]], Callable[P, pl.Expr]]:
    """Make a function that returns a recipe into a metric, known everywhere by the function's name.

    `binary_bounds` are for a metric whose range is narrower without scores by class.
    """

    def register(make_recipe: Callable[P, Recipe]) -> Callable[P, pl.Expr]:
        function = expression(make_recipe)
        DECLARED[function.__name__] = Metric(function.__name__, function, takes, higher_is_better, bounds, per_query)
        _BINARY_BOUNDS[function.__name__] = binary_bounds
        return function

    return register


def expression(make_recipe: Callable[P, Recipe]) -> Callable[P, pl.Expr]:
    """Make a function that returns a recipe into one that returns its checked expression, named after it."""
    name, signature = make_recipe.__name__, inspect.signature(make_recipe)

    @functools.wraps(make_recipe)
    def function(*args: P.args, **kwargs: P.kwargs) -> pl.Expr:
        recipe = make_recipe(*args, **kwargs)
        recipe.reader.validate(name)

        def build(*dtypes: pl.DataType) -> pl.Expr:
            column = recipe.reader.y_pred
            if isinstance(column, Mapping) or not isinstance(dtypes[1], pl.Struct):
                return recipe.expr(name, dtypes)
            # Only now is it known that the column holds scores by class.
            call = signature.bind(*args, **kwargs)
            call.arguments[list(signature.parameters)[1]] = class_columns(column, dtypes[1])
            return function(*call.args, **call.kwargs)

        return with_dtypes(build, *map(as_expr, recipe.reader.columns)).alias(name)

    function.__doc__ = documented(make_recipe)
    function.__annotations__ = {**make_recipe.__annotations__, "return": pl.Expr}
    function.__signature__ = signature.replace(return_annotation=pl.Expr)  # type: ignore[attr-defined]
    return function


def is_declared(metric: Metric) -> bool:
    return any(metric.function is declared.function for declared in DECLARED.values())


def accepted_options(metric: Metric) -> list[str]:
    """The keyword arguments that the metric's function takes after its two columns."""
    return list(inspect.signature(metric.function).parameters)[2:]


def shared_options(metrics: Sequence[Metric], **shared: Any) -> dict[str, Any]:
    """Those of `threshold`, `inclusive`, `average` and `pos_label` that one of the metrics would take from a caller."""
    return {option: value for option, value in shared.items() if any(_takes(one, option) for one in metrics)}


def _takes(metric: Metric, option: str) -> bool:
    if option in metric.options:
        return False
    return option in accepted_options(metric) or (not is_declared(metric) and option in READ_WITH[metric.takes])


def recipe_of(metric: Metric, y_true: Column, y_pred: Prediction, **shared: Any) -> Recipe:
    """A metric's recipe. It gets those `shared` options that it accepts and has not set for itself."""
    if is_declared(metric):
        accepted = accepted_options(metric)
        options = {name: value for name, value in shared.items() if name in accepted} | dict(metric.options)
        recipe: Recipe = inspect.unwrap(metric.function)(y_true, y_pred, **options)
    else:
        recipe = own_recipe(metric.name, metric.function, metric.takes, metric.options, y_true, y_pred, shared)
    recipe.reader.validate(metric.name)
    return recipe
