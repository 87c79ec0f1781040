"""Finding metrics by name, setting their options, and adding your own."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import polars as pl

from plframe_eval.errors import InputError, keyword, public, require_choice, show, suggestion, worded
from plframe_eval.metrics.declaration import DECLARED, Bounds, Metric, Takes, accepted_options, is_declared, recipe_of
from plframe_eval.metrics.names import named
from plframe_eval.metrics.own import is_column
from plframe_eval.metrics.recipes import Several
from plframe_eval.runtime.introspection import parameters_of

MetricLike: TypeAlias = str | Metric | Callable[..., pl.Expr]

_OF_THE_DATA = ("sample_weight", "missing")


def list_metrics() -> pl.DataFrame:
    """Every metric that can be named: `metric, takes, higher_is_better, lower_bound, upper_bound, per_query`.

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
    rows = [(one.name, one.takes, one.higher_is_better, *one.bounds, one.per_query) for one in DECLARED.values()]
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
    **options: Any,
) -> Metric:
    """A metric with options, or your own, for wherever a metric's name is taken.

    Parameters
    ----------
    metric
        A name from `list_metrics`, which may have a cutoff, as "ndcg@10" and "precision@2%" do; "map" or "mrr"; one of
        the library's metric functions; or your own `fn(y_true, y_pred)`, which maps two expressions to one aggregate.
        To be used with weights, yours needs a `sample_weight` parameter.
    name
        What to call it in results. By default, the name of the function, of the one inside a `partial`, or of a
        callable object's class.
    higher_is_better
        Which way is better. Required for your own function; allowed for one of the library's that has no direction.
    takes
        For your own function, which input rules apply first. With "score" or "probability", `y_true` arrives as a
        Boolean, true for the positive class. With "label" both columns do, after any `threshold`. With "number" both
        are finite Float64s. By default they arrive as they are, once missing values are dealt with.
    bounds, per_query
        For your own function: its least and greatest value, and whether it scores one ranked list.
    **options
        Keyword arguments for the function. One may be a column of the frame, which then follows the rules for missing
        values: a name or an expression for the library's metrics, an expression such as `pl.col("naive")` for your own.

    Examples
    --------
    >>> pe.metric("fbeta", beta=2, name="f2").options
    {'beta': 2}
    >>> def offset(y_true, y_pred):
    ...     return (y_pred - y_true).mean().abs()
    >>> pe.metric(offset, higher_is_better=False).name
    'offset'
    """
    traits = {"higher_is_better": higher_is_better, "takes": takes, "bounds": bounds, "per_query": per_query}
    given = {trait: value for trait, value in traits.items() if value is not None}
    if isinstance(metric, partial) and not metric.args and not given and _known(metric.func) is not None:
        options = metric.keywords | options
        metric = metric.func
    known = _known(metric)
    if known is None:
        assert callable(metric)
        known = _own(metric, name, given)
    elif known.higher_is_better is None and list(given) == ["higher_is_better"]:
        known = replace(known, higher_is_better=higher_is_better)
    elif given:
        raise InputError(f"{show(known.name)} declares {next(iter(given))} itself. Leave that argument out.")
    if isinstance(metric, partial):
        options = {option: value for option, value in metric.keywords.items() if is_column(value)} | options
    result = replace(known, name=name or known.name, options={**known.options, **options})
    _require_options(result)
    return result


def resolve_metrics(metrics: MetricLike | Sequence[MetricLike]) -> list[Metric]:
    """One metric or several, in any accepted form, with distinct names."""
    listed = [metrics] if isinstance(metrics, str | Metric | pl.Expr) or callable(metrics) else list(metrics)
    resolved = list(map(_resolved, listed))
    if not resolved:
        raise InputError("no metric was given. pe.list_metrics() shows the choices.")
    names = [one.name for one in resolved]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        naming = worded("pe.metric(..., name=)", command="--metric NAME,name=VALUE")
        raise InputError(f"two metrics are called {show(repeated)}. Rename one with {naming}.")
    return resolved


def _resolved(one: MetricLike) -> Metric:
    return one if isinstance(one, Metric) else _of_name(one) if isinstance(one, str) else metric(one)


@lru_cache(128)
def _of_name(name: str) -> Metric:
    return metric(name)


def _known(metric: MetricLike) -> Metric | None:
    """The `Metric` that this is or names; None for a user's own function."""
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, str):
        return named(metric)
    if not callable(metric):
        raise InputError(f"expected a metric's name or function; got {type(metric).__name__}.")
    return next((declared for declared in DECLARED.values() if declared.function is metric), None)


def _own(function: Callable[..., pl.Expr], name: str | None, traits: dict[str, Any]) -> Metric:
    name = name or _name_of(function)
    if "higher_is_better" not in traits:
        raise InputError(f"which way is {show(name)} better? Pass pe.metric(fn, higher_is_better=...).")
    require_choice("takes", traits.get("takes"), ["label", "score", "probability", "number", None])
    return Metric(name, function, traits.pop("takes", None), **traits)


def _name_of(function: Callable[..., pl.Expr]) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return _name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _require_options(metric: Metric) -> None:
    for option in metric.options:
        if option in _OF_THE_DATA:
            place = worded("to the function that gets the frame", command=f"as {keyword(option)}")
            raise InputError(f"{option}= describes the data, so pass it {place}.")
    try:
        signature = inspect.Signature(list(parameters_of(metric.function).values()))
        signature.bind_partial("y_true", "y_pred", **metric.options)
    except TypeError as error:
        unknown = next((option for option in metric.options if option not in accepted_options(metric)), None)
        if unknown is None:
            raise InputError(f"{show(metric.name)} must take two expressions: {error}.") from None
        offered = [option for option in accepted_options(metric) if option not in _OF_THE_DATA]
        raise InputError(f"{show(metric.name)} has no option {show(unknown)}. {suggestion(unknown, offered)}") from None
    if is_declared(metric):
        for option, parameter in list(parameters_of(metric.function).items())[2:]:
            if parameter.default is parameter.empty and option not in metric.options:
                setting = worded(f"pe.metric(..., {option}=...)", command=f"--metric NAME,{option}=VALUE")
                raise InputError(f"{show(metric.name)} needs {option}=. Pass {setting}.")
        if isinstance(recipe_of(metric), Several):
            raise InputError(
                f'with average="per_class", {show(metric.name)} would not be one number. '
                + worded(
                    "Pass that option to evaluate, which gives a row for each class, or to the expression.",
                    command="Only the library's evaluate gives a row for each class.",
                )
            )
