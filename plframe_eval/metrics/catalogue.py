"""Finding metrics by name, setting their options, and adding your own.

A `Metric` is a function with its options and what it declares, such as its direction. `DECLARED` holds the library's.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias, cast

import polars as pl

from plframe_eval.errors import InputError, keyword, public, require_choice, show, suggestion, worded
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.declaration import (
    DECLARED,
    LIMITS,
    Bounds,
    Metric,
    Takes,
    accepted_options,
    is_declared,
    learnt_options,
    recipe_of,
    search_of,
    takes_column,
    without_limits,
)
from plframe_eval.metrics.names import named
from plframe_eval.metrics.on_arrays import OnArrays
from plframe_eval.metrics.own import RowWiseSums, is_column
from plframe_eval.runtime.introspection import parameters_of

MetricLike: TypeAlias = str | Metric | Callable[..., Any]

# The options that belong to a call's frame, and not to one of its metrics.
_OF_THE_DATA = ("sample_weight", "missing")
_OWN_TAKES = ["label", "score", "probability", "number", None]


def list_metrics() -> pl.DataFrame:
    """A table of the library's metrics, with what each one takes, which way is better and its range.

    Returns
    -------
    pl.DataFrame
        A row per metric: `metric, takes, higher_is_better, lower_bound, upper_bound, per_query`.

    See Also
    --------
    metric : One of them with options, or your own.

    Examples
    --------
    >>> pe.list_metrics().row(by_predicate=pl.col("metric") == "mae")
    ('mae', 'number', False, 0.0, None, False)
    """
    schema = {
        "metric": pl.String,
        "takes": pl.String,
        "higher_is_better": pl.Boolean,
        "lower_bound": pl.Float64,
        "upper_bound": pl.Float64,
        "per_query": pl.Boolean,
    }
    rows = [
        (name, metric.takes, metric.higher_is_better, *metric.bounds, metric.per_query)
        for name, metric in DECLARED.items()
    ]
    return pl.DataFrame(rows, schema=schema, orient="row").sort("takes", "metric")


@public
def metric(
    metric: MetricLike,
    /,
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
    takes: Takes | None = None,
    bounds: Bounds | None = None,
    per_query: bool | None = None,
    arrays: bool = False,
    **options: Any,
) -> Metric:
    """Set a metric's options, or declare your own metric. Pass the result wherever a metric's name is taken.

    Parameters
    ----------
    metric
        A name from `list_metrics`, which may have a cutoff, as "ndcg@10" and "precision@2%" do; "map" or "mrr"; one of
        the library's metric functions; or your own `fn(y_true, y_pred)`, which maps two expressions to one aggregate.
        Yours must give one number for each group, and NaN becomes null. To be used with weights, it needs a
        `sample_weight` parameter.
    name
        What to call the metric in results. By default it is the function's name: "lambda" for a lambda, the inner
        function's for a `partial`, and the class's for a callable object. Any limits are added, as in
        "recall@specificity>=0.9".
    higher_is_better
        Which way is better. Your own function needs it, unless `arrays=True`. Of the library's metrics, it can be set
        for "mean" and for those without a direction, such as "interval_width". It then replaces any ideal value, such
        as a bias of 0.
    takes
        For your own function, which input rules apply first. With "score" or "probability", `y_true` arrives as a
        Boolean, true for the positive class. With "label" both columns do, after any `threshold`. With "number" both
        are finite Float64s. By default they arrive as they are, once missing values are dealt with.
    bounds, per_query
        For your own function: its least and greatest value, and whether it scores one ranked list. With
        `per_query=True`, `missing="drop"` is refused, since the function would not see the relevant items that have no
        score.
    arrays
        Whether your own function takes NumPy arrays and returns a number, as scikit-learn's do. It is called for each
        slice and resample, so it is slower than an expression. Scores by class arrive as a column for each class, and
        the truth as its column's position. With `takes="label"`, two classes arrive as Booleans; more than two, or any
        with `average=`, as the truth has them. The direction is needed only to choose or rank by it.
    **options
        Keyword arguments for the function. One may be a column of the frame, which then follows the rules for missing
        values: a name or an expression for the library's metrics, an expression such as `pl.col("naive")` for your own.
        Wherever models are fitted, such a column may be a `Learn` of one aggregate, which is learnt from each split's
        training rows, inner splits included. `cv.predictions` has its values, under a name such as "mase_scale".

        A label metric of two classes also takes `at_least` and `at_most`: limits on other label metrics, such as
        `{"specificity": 0.9}`. It then reads scores, and gives its best value over the thresholds that keep the limits,
        or null if none does. Tied scores stay on one side of the threshold, and nothing is interpolated. Each slice,
        model and resample has its own threshold, so intervals allow for choosing it. `best_threshold` gives the
        threshold itself.

    Returns
    -------
    Metric
        It can be passed as `metrics=` or `metric=`, and it pickles if its function does.

    See Also
    --------
    list_metrics : The names, and what each declares.
    evaluate : Computes metrics on a whole frame.

    Examples
    --------
    >>> pe.metric("fbeta", beta=2, name="f2").options
    {'beta': 2}
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0, 1], "s": [5, 4, 3, 2, 1]})
    >>> pe.evaluate(scored, "y", "s", metrics=pe.metric("recall", at_least={"specificity": 0.5}))["value"].item()
    0.6666...
    >>> def offset(y_true, y_pred):
    ...     return (y_pred - y_true).mean().abs()
    >>> pe.metric(offset, higher_is_better=False).name
    'offset'
    >>> from sklearn.metrics import roc_auc_score
    >>> pe.evaluate(scored, "y", "s", metrics=pe.metric(roc_auc_score, arrays=True))["value"].item()
    0.5
    """
    stated = {"higher_is_better": higher_is_better, "takes": takes, "bounds": bounds, "per_query": per_query}
    traits: dict[str, Any] = {trait: value for trait, value in stated.items() if value is not None}
    if isinstance(metric, partial):
        if not metric.args and not traits and _known(metric.func):
            options = metric.keywords | options
            metric = metric.func
        else:
            # Columns must be known as options, so that they are read from the frame with the others.
            columns = {option: value for option, value in metric.keywords.items() if is_column(value)}
            options = columns | learnt_options(metric.keywords) | options
    known = _known(metric)
    if arrays:
        if known is not None:
            raise InputError(f"arrays=True is for your own function, and {show(known.name)} is a metric. Leave it out.")
        known = _own(
            OnArrays(cast(Callable[..., Any], metric)),
            name or function_name(metric),
            **{"higher_is_better": None} | traits,
        )
    elif known is None:
        known = _own(metric, name, **traits)
    elif isinstance(known.function, RowWiseSums) or (_has_open_direction(known) and [*traits] == ["higher_is_better"]):
        require_choice("takes", takes, _OWN_TAKES)
        known = replace(known, **traits, best=None)
    elif traits:
        raise InputError(f"{show(known.name)} declares {next(iter(traits))} itself. Leave that argument out.")
    limits = {option: options.pop(option) for option in LIMITS if option in options and is_declared(known)}
    result = replace(known, name=name or known.name, options={**known.options, **options})
    _require_options(without_limits(result))
    if result.has_limits or any(limit is not None for limit in limits.values()):
        result = limited(result, **limits)
        _require_searchable(result)
        if name is None and _limits_in_words(result) != _limits_in_words(known):
            # Under the plain metric's name, the value would pass for that at the call's threshold.
            result = replace(result, name=known.name.removesuffix(_limits_in_words(known)) + _limits_in_words(result))
    return result


def limited(goal: Metric, **limits: Mapping[Any, float] | None) -> Metric:
    """A label metric's best value over the thresholds, within these `LIMITS` and any of its own."""
    options = dict(goal.options)
    for option, values in limits.items():
        if not isinstance(values, Mapping | None):
            example = worded('as in {"precision": 0.9}', command=f"as in {option}.precision=0.9")
            raise InputError(f"{option} maps metrics to limits, {example}; got {show(values)}.")
        tighter = max if option == "at_least" else min
        for named_metric, value in (values or {}).items():
            other = _resolved(named_metric)
            if "pos_label" in other.options:
                raise InputError(f"{show(other.name)} must not set pos_label= for itself. Leave it out.")
            limit = require_number(f"each limit in {option}", value)
            earlier = options.get(option, {})
            options[option] = {**earlier, other: tighter(limit, earlier.get(other, limit))}
    return replace(goal, options=options, takes="score") if is_declared(goal) else goal


def resolve_metrics(metrics: MetricLike | Sequence[MetricLike]) -> list[Metric]:
    """One metric or several, in any accepted form, as `Metric`s with distinct names."""
    listed = [metrics] if isinstance(metrics, str | Metric | pl.Expr) or callable(metrics) else metrics
    resolved = list(map(_resolved, listed))
    if not resolved:
        raise InputError("no metric was given. pe.list_metrics() shows the choices.")
    ((name, count),) = Counter(metric.name for metric in resolved).most_common(1)
    if count > 1:
        naming = worded("pe.metric(..., name=)", command="--metric NAME,name=VALUE")
        raise InputError(f"two metrics are called {show(name)}. Rename one with {naming}.")
    return resolved


def _resolved(asked: MetricLike) -> Metric:
    return asked if isinstance(asked, Metric) else _of_name(asked) if isinstance(asked, str) else metric(asked)


# Most calls ask for their metrics by name, and checking one takes as long as a small query.
_of_name = lru_cache(metric)


def _known(metric: MetricLike) -> Metric | None:
    """The `Metric` that this is or names; None for a user's own function."""
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, str):
        return named(metric)
    if not callable(metric):
        raise InputError(f"expected a metric's name or function; got {type(metric).__name__}.")
    return next((declared for declared in DECLARED.values() if declared.function is metric), None)


def _has_open_direction(metric: Metric) -> bool:
    """Whether the user may say which way it is better."""
    return metric.higher_is_better is None or (is_declared(metric) and vars(metric.function)["may_be_reversed"])


def _own(function: Any, name: str | None, takes: Takes | None = None, **traits: Any) -> Metric:
    """A user's own function as a `Metric` with these traits, which must give its direction."""
    name = name or function_name(function)
    if "higher_is_better" not in traits:
        raise InputError(
            f"which way is {show(name)} better? Pass pe.metric(fn, higher_is_better=...), with arrays=True if it takes "
            "NumPy arrays, as scikit-learn's functions do."
        )
    require_choice("takes", takes, _OWN_TAKES)
    return Metric(name, function, takes, **traits)


def function_name(function: Any) -> str:
    """The name of a function, of the one inside a `partial`, or of a callable object's class."""
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return function_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _limits_in_words(metric: Metric) -> str:
    """What a metric's limits add to its name, such as "@specificity>=0.9"."""
    if not metric.has_limits:
        return ""
    return "@" + ",".join(
        f"{other.name}{sign}{limit:.15g}"
        for option, sign in zip(LIMITS, (">=", "<="), strict=True)
        for other, limit in metric.options.get(option, {}).items()
    )


def _require_searchable(metric: Metric) -> None:
    """Refuse limits that are none, or that cannot be applied to the metric on a whole frame."""
    search = search_of(metric)
    if not search.limits:
        raise InputError('at_least= and at_most= hold no limit. Pass one, as in {"specificity": 0.9}.')
    for option in LIMITS:
        for other, limit in metric.options.get(option, {}).items():
            least, most = other.bounds
            if least is not None and most is not None and not least <= limit <= most:
                raise InputError(
                    f"{show(other.name)} lies from {least} to {most}, and so must its limit; got {limit:g}."
                )
    if any(limit.recipe.reader.extras for limit in search.limits):
        raise InputError("a limit's costs must be numbers here. For costs that are columns, use pe.best_threshold.")


def _require_options(metric: Metric) -> None:
    """Refuse options that the function does not take, lacks, or that would not leave it one number."""
    name = show(metric.name)
    for option in metric.options:
        if option in _OF_THE_DATA:
            place = worded("to the function that gets the frame", command=f"as {keyword(option)}")
            raise InputError(f"{option}= describes the data, so pass it {place}.")
    parameters = list(parameters_of(metric.function).values())
    try:
        inspect.Signature(parameters).bind_partial("y_true", "y_pred", **metric.options)
    except TypeError as error:
        offered = [option for option in accepted_options(metric) if option not in _OF_THE_DATA]
        for option in metric.options:
            if option not in offered:
                raise InputError(f"{name} has no option {show(option)}. {suggestion(option, offered)}") from None
        raise InputError(f"{name} must take two expressions: {error}.") from None
    if not is_declared(metric):
        return
    for option in learnt_options(metric.options):
        if not takes_column(metric, option):
            raise InputError(f"{option}= of {name} is no column, so it cannot be a pe.Learn. Pass one value.")
    for parameter in parameters[2:]:
        option = parameter.name
        if parameter.default is parameter.empty and option not in metric.options:
            setting = worded(f"pe.metric(..., {option}=...)", command=f"--metric NAME,{option}=VALUE")
            raise InputError(f"{name} needs {option}=. Pass {setting}.")
    if recipe_of(metric).is_list:
        advice = worded(
            "Pass that option to evaluate, which gives a row for each class, or to the expression.",
            command="Only the library's evaluate gives a row for each class.",
        )
        raise InputError(f'with average="per_class", {name} would not be one number. {advice}')
