"""What a metric declares about itself, and how its function becomes an expression.

A metric is written as a function that returns a `Recipe`: a `reader`, which holds the columns and applies the input
rules, and a formula. `declare` registers that function and wraps it, so that users get a Polars expression. `evaluate`
and the like get the recipe itself from `recipe_of`, and run the formula on batches of the rows.

The *shared* options are those that a whole-frame call takes once for all its metrics, such as `threshold`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, ParamSpec, Self, TypeAlias, get_args, get_type_hints

import polars as pl

from plframe_eval.errors import InputError, concerning, require_keywords, show, warn_unused
from plframe_eval.inputs.class_scores import Prediction, as_class_scores, score_columns
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.readers import or_no_truth
from plframe_eval.metrics.order.threshold_search import Limit, ThresholdSearch
from plframe_eval.metrics.own import is_column, is_open, own_recipe
from plframe_eval.metrics.parameters import documented, spelled_out
from plframe_eval.metrics.recipes import Recipe
from plframe_eval.runtime.introspection import parameters_of

Takes: TypeAlias = Literal["label", "score", "probability", "number", "interval"]
Bounds: TypeAlias = tuple[float | None, float | None]
P = ParamSpec("P")

DECLARED: dict[str, Metric] = {}
"""The library's metrics, by name."""
ALIASES = {"map": "average_precision_at_k", "mrr": "reciprocal_rank"}
LIMITS = ("at_least", "at_most")
"""The options that make a label metric its best value over the thresholds. Each maps `Metric`s to their limits."""
# The options that say which rows are called positive, which a search over thresholds must be free to do.
_CUTS = ("threshold", "top", "inclusive")
# For each kind of prediction, a metric that can say which model is best.
_WHOLE_SCORES: dict[str | None, str] = {
    "label": "f1",
    "score": "roc_auc",
    "probability": "log_loss",
    "number": "mae",
    "interval": "interval_score",
}


class LearntOption:
    """The mark of `Learn`, which as a metric's option stands for a column that each split's training rows give.

    A bare instance takes the place of a `Learn` in a stored result, which has that column already.
    """


@dataclass(frozen=True)
class Metric:
    """A metric with its options set, as `pe.metric` returns it. Pass it as `metrics=` or `metric=`.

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
        Whether it scores one ranked list, so that `evaluate` needs `query=`.
    options
        Keyword arguments for `function`.
    best
        For a metric without a direction, its best value if it has one: 0 for a bias.

    See Also
    --------
    metric : Makes one.
    list_metrics : What each of the library's metrics declares.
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
        return "threshold" in self.options or _has_top(self)

    @property
    def has_limits(self) -> bool:
        """Whether it is a label metric's best value over the thresholds at which others keep their limits."""
        return any(option in self.options for option in LIMITS) and is_declared(self)

    @property
    def columns(self) -> dict[str, Column]:
        """The options that are columns of the frame: expressions that read it, and names where those are taken."""
        return {
            option: value
            for option, value in self.options.items()
            if is_column(value) or (isinstance(value, str) and takes_column(self, option))
        }

    def with_columns(self, replacement: Callable[[Column], pl.Expr]) -> Self:
        """Let the metric read other columns. An option that is a `Learn` has no column, and is refused.

        Returns
        -------
        Metric
            The same metric, with the `replacement` of each of its `columns`.
        """
        for option in learnt_options(self.options):
            with concerning(self.name):
                _refuse_learnt(option)
        replaced = {option: replacement(column) for option, column in self.columns.items()}
        return replace(self, options={**self.options, **replaced})

    def bounds_for(self, *, by_class: bool) -> Bounds:
        """Its bounds with scores by class, or with one column of predictions, for which they may be narrower.

        Returns
        -------
        tuple
            The least and the greatest value; None where there is no limit.
        """
        narrower = None if by_class or not is_declared(self) else vars(self.function)["binary_bounds"]
        return narrower or self.bounds


def declare(
    *,
    takes: Takes,
    higher_is_better: bool | None,
    bounds: Bounds,
    per_query: bool = False,
    binary_bounds: Bounds | None = None,
    title: str | None = None,
    best: float | None = None,
    may_be_reversed: bool = False,
    reads_only_order: bool = False,
) -> Callable[[Callable[P, Recipe]], Callable[P, pl.Expr]]:
    """Make a function that returns a recipe into a metric, known everywhere by the function's name.

    `binary_bounds` are for a metric whose range is narrower without scores by class. `title` is its spelling inside a
    sentence, where that is not its name with spaces. With `may_be_reversed`, `higher_is_better` is only a default. A
    metric of numbers that `reads_only_order` ignores the predictions' scale. The other arguments are the fields of
    `Metric`.
    """

    def register(make_recipe: Callable[P, Recipe]) -> Callable[P, pl.Expr]:
        function = expression(make_recipe)
        name = function.__name__
        # These stay with the function, because stored searches hold a hash of the fields of `Metric`.
        vars(function).update(binary_bounds=binary_bounds, title=title or name.replace("_", " "))
        vars(function).update(may_be_reversed=may_be_reversed, reads_only_order=reads_only_order)
        DECLARED[name] = Metric(name, function, takes, higher_is_better, bounds, per_query, best=best)
        return function

    return register


def expression(make_recipe: Callable[P, Recipe]) -> Callable[P, pl.Expr]:
    """Make a function that returns a recipe into one that returns its checked expression, named after it."""
    signature = spelled_out(make_recipe)

    @functools.wraps(make_recipe)
    def function(*args: P.args, **kwargs: P.kwargs) -> pl.Expr:
        with concerning(function.__name__):
            require_keywords(function, kwargs)
        call = signature.bind(*args, **kwargs)
        # A metric that never reads the truth may be given its one column alone.
        columns: tuple[Any, ...] = call.args if len(call.args) == 2 else (None, *call.args)
        y_true: Any = or_no_truth(columns[0])
        y_pred = columns[1]
        recipe_for: Callable[[Prediction], Recipe] = functools.partial(make_recipe, y_true, **call.kwargs)
        with concerning(function.__name__):
            for option in learnt_options(call.kwargs):
                _refuse_learnt(option)
            recipe = recipe_for(y_pred)
            expr = _once_typed(recipe, recipe_for)
            if (reader := recipe.reader).threshold is None:
                warn_unused("without threshold=", inclusive=not reader.inclusive)
                warn_unused("on an average of classes", pos_label=None not in (reader.average, reader.pos_label))
        return expr.alias(function.__name__)

    function.__doc__ = documented(make_recipe, signature)
    function.__annotations__ = make_recipe.__annotations__ | {"return": signature.return_annotation}
    vars(function)["__signature__"] = signature
    return function


def recipe_of(metric: Metric, y_true: Column = "y_true", y_pred: Prediction = "y_pred", **shared: Any) -> Recipe:
    """A metric's recipe. It gets those `shared` options that it accepts and has not set for itself.

    Leave the columns out to ask what kind of formula it has.
    """
    if metric.has_limits:
        search = search_of(metric)
        # The label metric's own reader has the weights, the positive label and any costs that are columns.
        labels = recipe_of(without_limits(metric), y_true, **_passed_on(metric, shared, by_class=False), threshold=0)
        searched = search.value_recipe(replace(labels.reader, y_pred=y_pred))
        with concerning(metric.name):
            searched.reader.validate()
        return searched
    with concerning(metric.name):
        options = dict(metric.options)
        for option in learnt_options(options):
            # The recipe can be asked what it is, but a query that would compute it is refused when it is planned.
            options[option] = with_dtypes(functools.partial(_refuse_learnt, option), pl.lit(0.0)).alias(option)
        if is_declared(metric):
            passed_on = _passed_on(metric, shared, by_class=isinstance(y_pred, Mapping))
            recipe: Recipe = inspect.unwrap(metric.function)(y_true, y_pred, **passed_on, **options)
        else:
            recipe = own_recipe(metric.function, metric.takes, options, y_true, y_pred, shared)
        recipe.reader.validate()
    return recipe


def search_of(metric: Metric) -> ThresholdSearch:
    """The search for the threshold at which a label metric is best, within any limits that it has."""
    limits = [
        Limit(_at_any_threshold(other), value, is_least=option == "at_least")
        for option in LIMITS
        for other, value in metric.options.get(option, {}).items()
    ]
    return ThresholdSearch(_at_any_threshold(without_limits(metric)), require_direction(metric), limits)


def without_limits(metric: Metric) -> Metric:
    """The label metric whose best value this is, if it has limits."""
    if not metric.has_limits:
        return metric
    options = {option: value for option, value in metric.options.items() if option not in LIMITS}
    return replace(metric, options=options, takes=DECLARED[metric.function.__name__].takes)


def learnt_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a metric's options that are a `Learn`."""
    return {option: value for option, value in options.items() if isinstance(value, LearntOption)}


def without_learning(metric: Metric) -> Metric:
    """The metric with a bare mark for each `Learn`, whose expressions would load only in this Polars and Python."""
    marks = dict.fromkeys(learnt_options(metric.options), LearntOption())
    return replace(metric, options={**metric.options, **marks}) if marks else metric


def shared_options(metrics: Sequence[Metric], *, by_class: bool = True, **shared: Any) -> dict[str, Any]:
    """Those of `threshold`, `inclusive`, `average` and `pos_label` that would have an effect on one of the metrics.

    `by_class` says whether the scores may be by class.
    """
    used = {option for metric in metrics for option in _with_effect(metric, shared, by_class=by_class)}
    return {option: value for option, value in shared.items() if option in used}


def accepted_options(metric: Metric) -> list[str]:
    """The keyword arguments that the metric's function takes after its two columns."""
    options = list(parameters_of(metric.function))[2:]
    return [option for option in options if option not in (*_CUTS, "average")] if metric.has_limits else options


def takes_column(metric: Metric, option: str) -> bool:
    """Whether it is one of the library's metrics, and this option of it may be a column."""
    return is_declared(metric) and option in _column_options(metric.function)


def is_declared(metric: Metric) -> bool:
    """Whether it is one of the library's metrics, and not a user's own function."""
    declared = DECLARED.get(getattr(metric.function, "__name__", ""))
    return declared is not None and declared.function is metric.function


def require_direction(metric: Metric) -> bool:
    """Whether higher is better. A metric whose best value lies at neither end cannot choose, so it is refused."""
    if metric.higher_is_better is None and not is_declared(metric):
        raise InputError(f"which way is {show(metric.name)} better? Pass higher_is_better= where you make it.")
    if metric.higher_is_better is None:
        raise InputError(
            f"neither a higher nor a lower {show(metric.name)} is always better, so it cannot say which is best. "
            f"Use a metric that scores the whole prediction, such as {show(_WHOLE_SCORES[metric.takes])}."
        )
    return metric.higher_is_better


def title_of(name: str, *, in_sentence: bool = False) -> str:
    """A metric's usual spelling, such as "Log loss" or "ROC AUC". A name that the user chose stays as it is."""
    base, at, cutoff = name.partition("@")
    if base not in ALIASES | DECLARED:
        return name
    title: str = base.upper() if base in ALIASES else vars(DECLARED[base].function)["title"]
    return (title if in_sentence else title[0].upper() + title[1:]) + at + cutoff


@functools.cache
def _column_options(function: Callable[..., pl.Expr]) -> frozenset[str]:
    """The parameters that may be columns. Reading a function's types takes a quarter of a call on few rows."""
    return frozenset(option for option, hint in get_type_hints(function).items() if pl.Expr in get_args(hint))


def _refuse_learnt(option: str, *_: pl.DataType) -> NoReturn:
    """Refuse an option that is a `Learn`, where there are no splits."""
    raise InputError(
        f"{option}= is a pe.Learn, which needs training rows, and this call has none. Pass the metric to "
        "cross_validate, or compute the column from your training rows, join it to these, and pass its name."
    )


def _once_typed(recipe: Recipe, recipe_for: Callable[[Prediction], Recipe]) -> pl.Expr:
    """The recipe's expression, built when the query is planned and the types of its columns are known.

    Only then can one column turn out to hold scores by class. `recipe_for` gives the recipe for those.
    """
    reader = recipe.reader
    reader.validate()

    def build(*dtypes: pl.DataType) -> pl.Expr:
        scores = as_class_scores(reader.y_pred, dtypes[0], dtypes[1 : 1 + len(score_columns(reader.y_pred))])
        return recipe.expr(dtypes) if scores is reader.y_pred else _once_typed(recipe_for(scores), recipe_for)

    return with_dtypes(build, *map(as_expr, reader.columns))


def _at_any_threshold(metric: Metric) -> Recipe:
    """The metric's recipe, unless it is not one that can be computed at every threshold at once."""
    for option in _CUTS:
        if option in metric.options:
            raise InputError(f"{show(metric.name)} must not set {option}= for itself. Leave it out.")
    recipe = recipe_of(metric, threshold=0)
    if recipe.kind == "counts" or recipe.costs:
        return recipe
    if is_declared(metric) and "risk" in accepted_options(metric):
        raise InputError(f"{show(metric.name)} must weigh every threshold at one risk. Set risk=.")
    raise InputError(
        f"{show(metric.name)} is not one of the library's label metrics. Choose one, such as "
        '"f1" or "expected_cost", or apply your own formula to pe.threshold_counts.'
    )


def _has_top(metric: Metric) -> bool:
    """Whether it is one of the library's metrics, set to call a share of the rows positive."""
    return metric.options.get("top") is not None and is_declared(metric)


def _passed_on(metric: Metric, shared: Mapping[str, Any], *, by_class: bool) -> dict[str, Any]:
    """The shared options that one of the library's metrics is given."""
    wanted = set(accepted_options(metric)).difference(metric.options)
    if metric.takes == "score" and not by_class:
        # One score has no classes to average, so a shared average is meant for the label metrics.
        wanted.discard("average")
    if _has_top(metric):
        wanted.discard("threshold")
    return {option: value for option, value in shared.items() if option in wanted}


def _with_effect(metric: Metric, shared: Mapping[str, Any], *, by_class: bool) -> set[str]:
    """The shared options that reach the metric and matter to it."""
    settings = {**shared, **metric.options}
    has_threshold = settings.get("threshold") is not None
    if is_declared(metric):
        used = set(_passed_on(metric, shared, by_class=by_class))
        if _has_top(metric) or not has_threshold:
            used.discard("inclusive")
        is_averaged = metric.takes == "label" and "average" in accepted_options(metric) and settings.get("average")
        if is_averaged and not (has_threshold or _has_top(metric)):
            used.discard("pos_label")
        return used
    # A user's function gets the options that it has parameters for, and its reader uses some more.
    used = {option for option in shared if is_open(metric.function, option)}
    if metric.takes == "label":
        return used | ({"threshold", "inclusive", "pos_label"} if has_threshold else {"average", "pos_label"})
    if metric.takes in ("score", "probability"):
        used.add("pos_label")
    return used.difference(metric.options)
