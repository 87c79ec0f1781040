"""What a metric declares about itself, and how its recipe becomes an expression."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, ParamSpec, Self, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, concerning, show, warn_unused
from plframe_eval.inputs.class_scores import ClassPair, as_class_scores
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.readers import Prediction
from plframe_eval.metrics.own import is_column, is_open, own_recipe
from plframe_eval.metrics.parameters import documented, spelled_out
from plframe_eval.metrics.recipes import Recipe
from plframe_eval.runtime.introspection import parameters_of

Takes: TypeAlias = Literal["label", "score", "probability", "number", "interval"]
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
        What its second column holds: "label", "score", "probability", "number" or "interval"; None for a user's
        own metric that takes its columns as they are.
    higher_is_better
        Which way is better; None where neither end is the best, as for a bias.
    bounds
        Its least and greatest value; None where there is no limit.
    per_query
        Whether it scores one ranked list, so that whole-frame functions need `query=`.
    options
        Keyword arguments for `function`.
    best
        For a metric without a direction, its best value if it has one: 0 for a bias.
    """

    name: str
    function: Callable[..., pl.Expr] = field(repr=False)
    takes: Takes | None
    higher_is_better: bool | None
    bounds: Bounds = (None, None)
    per_query: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    best: float | None = None

    @property
    def is_usual(self) -> bool:
        """Whether its name has the library's meaning: it is that metric, with no option set but a threshold."""
        return is_declared(self) and self.name == self.function.__name__ and set(self.options) <= {"threshold"}

    @property
    def has_cut(self) -> bool:
        """Whether it makes labels of scores by a `threshold` or `top` of its own."""
        return "threshold" in self.options or (is_declared(self) and self.options.get("top") is not None)

    @property
    def columns(self) -> dict[str, Column]:
        """The options that are columns of the frame: expressions that read it, and names where those are taken."""
        types = self.function.__annotations__ if is_declared(self) else {}
        return {
            option: value
            for option, value in self.options.items()
            if is_column(value) or (isinstance(value, str) and pl.Expr in get_args(types.get(option)))
        }

    def with_columns(self, replacement: Callable[[Column], pl.Expr]) -> Self:
        """The same metric, reading the `replacement` of each of its `columns`."""
        replaced = {option: replacement(column) for option, column in self.columns.items()}
        return replace(self, options={**self.options, **replaced})

    def bounds_for(self, *, by_class: bool) -> Bounds:
        """Its least and greatest value with scores by class, or with one column of predictions."""
        narrower = None if by_class or not is_declared(self) else _BINARY_BOUNDS[self.function.__name__]
        return narrower or self.bounds


DECLARED: dict[str, Metric] = {}
ALIASES = {"map": "average_precision_at_k", "mrr": "reciprocal_rank"}
EXPRESSIONS: set[str] = set()
"""The names of all functions that `expression` has made, curves included."""
_BINARY_BOUNDS: dict[str, Bounds | None] = {}
_TITLES: dict[str, str] = {}


def declare(
    *,
    takes: Takes,
    higher_is_better: bool | None,
    bounds: Bounds,
    per_query: bool = False,
    binary_bounds: Bounds | None = None,
    title: str | None = None,
    best: float | None = None,
) -> Callable[[Callable[P, Recipe]], Callable[P, pl.Expr]]:
    """Make a function that returns a recipe into a metric, known everywhere by the function's name.

    `binary_bounds` are for a metric whose range is narrower without scores by class. `title` is its spelling inside a
    sentence, where that is not its name with spaces.
    """

    def register(make_recipe: Callable[P, Recipe]) -> Callable[P, pl.Expr]:
        function = expression(make_recipe)
        DECLARED[function.__name__] = Metric(
            function.__name__, function, takes, higher_is_better, bounds, per_query, best=best
        )
        _BINARY_BOUNDS[function.__name__] = binary_bounds
        _TITLES[function.__name__] = title or function.__name__.replace("_", " ")
        return function

    return register


def expression(make_recipe: Callable[P, Recipe]) -> Callable[P, pl.Expr]:
    """Make a function that returns a recipe into one that returns its checked expression, named after it."""
    name, signature = make_recipe.__name__, spelled_out(make_recipe)
    second = list(signature.parameters)[1]
    EXPRESSIONS.add(name)

    @functools.wraps(make_recipe)
    def function(*args: P.args, **kwargs: P.kwargs) -> pl.Expr:
        with concerning(name):
            return checked(*args, **kwargs)

    def checked(*args: Any, **kwargs: Any) -> pl.Expr:
        call = signature.bind(*args, **kwargs)
        recipe = make_recipe(*args, **kwargs)
        recipe.reader.validate()
        if "threshold" in signature.parameters and kwargs.get("threshold") is None:
            warn_unused("without threshold=", inclusive=not kwargs.get("inclusive", True))
            of_classes = kwargs.get("average") is not None
            warn_unused("on an average of classes", pos_label=of_classes and kwargs.get("pos_label") is not None)

        def build(*dtypes: pl.DataType) -> pl.Expr:
            given = recipe.reader.y_pred
            scores = as_class_scores(given, dtypes[0], dtypes[1 : 1 + len(recipe.reader.predictions)])
            if scores is given or isinstance(call.arguments[second], ClassPair):
                return recipe.expr(dtypes)
            # Only now is it known that the column holds scores by class.
            return checked(**call.arguments | {second: scores})

        return with_dtypes(build, *map(as_expr, recipe.reader.columns)).alias(name)

    function.__doc__ = documented(make_recipe)
    function.__annotations__ = {one.name: one.annotation for one in signature.parameters.values()} | {"return": pl.Expr}
    function.__signature__ = signature.replace(return_annotation=pl.Expr)  # type: ignore[attr-defined]
    return function


def is_declared(metric: Metric) -> bool:
    """Whether it is one of the library's metrics, and not a user's own function."""
    return any(metric.function is declared.function for declared in DECLARED.values())


def require_direction(metric: Metric) -> bool:
    """Whether higher is better. A metric whose best value lies at neither end cannot choose, so it is refused."""
    if metric.higher_is_better is None:
        raise InputError(
            f"neither a higher nor a lower {show(metric.name)} is always better, so it cannot say which is "
            'best. Use a metric that scores the whole prediction, such as "mae", "interval_score" or "f1".'
        )
    return metric.higher_is_better


def title_of(name: str, *, in_sentence: bool = False) -> str:
    """A metric's usual spelling, such as "Log loss" or "ROC AUC". A name that the user chose stays as it is."""
    base, at, cutoff = name.partition("@")
    title = base.upper() if base in ALIASES else _TITLES.get(base)
    if title is None:
        return name
    return (title if in_sentence else title[0].upper() + title[1:]) + at + cutoff


def accepted_options(metric: Metric) -> list[str]:
    """The keyword arguments that the metric's function takes after its two columns."""
    return list(parameters_of(metric.function))[2:]


def shared_options(metrics: Sequence[Metric], *, by_class: bool = True, **shared: Any) -> dict[str, Any]:
    """Those of `threshold`, `inclusive`, `average` and `pos_label` that would have an effect on one of the metrics.

    `by_class` says whether the scores may be by class.
    """
    used = {option for metric in metrics for option in _used(metric, shared, by_class=by_class)}
    return {option: value for option, value in shared.items() if option in used}


def _used(metric: Metric, shared: Mapping[str, Any], *, by_class: bool) -> set[str]:
    """The shared options that reach the metric and matter to it."""
    used = {option for option in shared if is_open(metric.function, option)}
    settings = {**shared, **metric.options}
    is_cut = settings.get("threshold") is not None
    if is_declared(metric):
        if metric.options.get("top") is not None:
            return used - {"threshold", "inclusive", *metric.options}
        used -= set() if is_cut else {"inclusive"}
        used -= {"average"} if metric.takes == "score" and not by_class else set()
        of_classes = "average" in accepted_options(metric) and settings.get("average") and not is_cut
        used -= {"pos_label"} if metric.takes == "label" and of_classes else set()
    elif metric.takes == "label":
        return used | ({"threshold", "inclusive", "pos_label"} if is_cut else {"average", "pos_label"})
    elif metric.takes in ("score", "probability"):
        used |= {"pos_label"}
    return used - set(metric.options)


def recipe_of(metric: Metric, y_true: Column = "y_true", y_pred: Prediction = "y_pred", **shared: Any) -> Recipe:
    """A metric's recipe. It gets those `shared` options that it accepts and has not set for itself.

    Leave the columns out to ask what kind of formula it has.
    """
    with concerning(metric.name):
        if is_declared(metric):
            accepted = accepted_options(metric)
            if metric.takes == "score" and not isinstance(y_pred, Mapping):
                # One score has no classes to average, so a shared average is meant for the label metrics.
                shared.pop("average", None)
            if metric.options.get("top") is not None:
                shared.pop("threshold", None)
            options = {name: value for name, value in shared.items() if name in accepted} | dict(metric.options)
            recipe: Recipe = inspect.unwrap(metric.function)(y_true, y_pred, **options)
        else:
            recipe = own_recipe(metric.name, metric.function, metric.takes, metric.options, y_true, y_pred, shared)
        recipe.reader.validate()
        return recipe
