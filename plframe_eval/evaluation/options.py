"""Whether the options of a whole-frame call suit its metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.engine import within
from plframe_eval.engine.request import Request
from plframe_eval.errors import InputError, keyword, listing, show, suggestion, warn, warn_unused
from plframe_eval.metrics.declaration import Metric, accepted_options, is_declared, shared_options
from plframe_eval.metrics.own import is_cut_unasked

_DEFAULTS = {"pos_label": None, "threshold": None, "inclusive": True, "average": None}


def shared_by_metrics(request: Request, **options: Any) -> dict[str, Any]:
    """The options for `Measures`. A mapping of thresholds must name exactly the models."""
    if isinstance(thresholds := options["threshold"], Mapping):
        for name in thresholds:
            if name not in request.models and len(request.models) == 1 and "model" in request.by.values():
                raise InputError(
                    f"{request.caller}: threshold= has one threshold for each score column, and {show(name)} is none. "
                    'For long predictions, pass pl.col(...) >= pl.col("model").replace_strict(thresholds) as the '
                    "predictions, and no threshold."
                )
            if name not in request.models:
                raise InputError(
                    f"{request.caller}: threshold= names {show(name)}, which is no model. "
                    f"{suggestion(str(name), request.models)}"
                )
        if lacking := [name for name in request.models if name not in thresholds]:
            raise InputError(
                f"{request.caller}: threshold= has none for {listing(lacking)}. "
                "Give each model its own, or None if it predicts labels."
            )
        for metric in request.metrics if len(set(thresholds.values())) > 1 else []:
            takes_risk = is_declared(metric) and "risk" in accepted_options(metric)
            if takes_risk and metric.options.get("risk") is None and not metric.has_cut:
                raise InputError(
                    f"{request.caller}: {show(metric.name)} would weigh each model's false positives by its own "
                    "threshold, so the values could not be compared. Set one risk for all: pe.metric(..., risk=)."
                )
    return options


def count_fields(request: Request) -> dict[str, pl.DataType]:
    """The columns of a result that count what its value rests on."""
    lists = {"n_queries": pl.Int64()} if request.units["query"] else {}
    return {"n": pl.Int64(), **lists, **(within.FIELDS if request.units["within"] else {})}


def review_options(request: Request, metrics: Sequence[Metric], options: Mapping[str, Any]) -> None:
    """Refuse a wrong `query=`. Warn of each unused option, and of each metric that may not get what is expected."""
    caller, has_query = request.caller, bool(request.units["query"])
    listed = [metric.name for metric in metrics if metric.per_query]
    if listed and not has_query:
        raise InputError(
            f"{caller}: {show(listed[0])} scores one ranked list at a time. "
            f"Pass {keyword('query')} with the column that says which list a row is in, such as the user."
        )
    if has_query and not listed:
        raise InputError(
            f"{caller}: {keyword('query')} is for top-k metrics, and none was asked for. "
            f"For a value per query of any other metric, pass that column as {keyword('by')}."
        )
    if isinstance(options["threshold"], Mapping):
        given = [one for one in options["threshold"].values() if one is not None]
        options = {**options, "threshold": given[0] if given else None}
    used = shared_options(metrics, by_class=request.by_class, **options)
    unused = {name: value != _DEFAULTS[name] and name not in used for name, value in options.items()}
    warn_unused(caller, f"on {listing(metric.name for metric in metrics)} here", **unused)
    for metric in metrics:
        name, is_own = show(metric.name), not is_declared(metric)
        if is_own and is_cut_unasked(metric.function, metric.takes, options["threshold"]):
            warn(
                caller,
                f"threshold= turns the columns of {name} into Boolean labels, as it does not say what it takes. "
                'Declare takes= in pe.metric: "label" for that, or "score", "probability" or "number" to keep scores.',
            )
        if has_query and (note := pooling_note(metric)):
            warn(caller, note)
        if is_own and metric.per_query and request.missing == "drop":
            warn(
                caller,
                f'with missing="drop", {name} does not see the items without a score, even the relevant ones, which '
                "flatters a short list. Fill those scores with a value that the function counts as not listed.",
            )


def pooling_note(metric: Metric) -> str | None:
    """The warning for a metric that a caller who passes `query=` may wrongly expect to be averaged over lists."""
    # An error or a loss is a mean over rows wherever they belong.
    if metric.per_query or (is_declared(metric) and metric.takes not in ("label", "score")):
        return None
    declaring = "" if is_declared(metric) else "declare it with pe.metric(fn, per_query=True), or "
    return (
        f"{show(metric.name)} pools the rows of all lists, since {keyword('query')} is only for top-k metrics. "
        f"For its value per list, {declaring}pass the query's column to evaluate as {keyword('by')}, "
        f"or as {keyword('within')} for their mean."
    )
