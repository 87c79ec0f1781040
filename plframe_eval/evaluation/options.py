"""Whether the options of a call on a whole frame suit its metrics.

The options in question are `query=`, which names ranked lists, and those that a `Request` holds for all its metrics:
`pos_label`, `threshold`, `inclusive` and `average`. A *declared* metric is one of the library's, and not a user's
function. A metric that is `per_query` is a top-k metric, which scores one ranked list at a time.
"""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from plframe_eval.engine import within
from plframe_eval.engine.request import Request
from plframe_eval.errors import InputError, keyword, listing, show, suggestion, warn, warn_unused
from plframe_eval.metrics.declaration import Metric, accepted_options, is_declared, shared_options
from plframe_eval.runtime.introspection import parameters_of

_DEFAULTS = {"pos_label": None, "threshold": None, "inclusive": True, "average": None}


def require_thresholds(request: Request) -> None:
    """Refuse a mapping of thresholds that does not name exactly the models, or that makes their values incomparable."""
    thresholds = request.options["threshold"]
    if not isinstance(thresholds, Mapping):
        return
    for name in thresholds:
        if name in request.models:
            continue
        if request.is_long:
            raise InputError(
                f"threshold= has one threshold for each score column, and {show(name)} is none. "
                'For long predictions, pass pl.col(...) >= pl.col("model").replace_strict(thresholds) as the '
                "predictions, and no threshold."
            )
        raise InputError(f"threshold= names {show(name)}, which is no model. {suggestion(str(name), request.models)}")
    if lacking := [name for name in request.models if name not in thresholds]:
        raise InputError(
            f"threshold= has none for {listing(lacking)}. Give each model its own, or None if it predicts labels."
        )
    for metric in request.metrics:
        # Such a metric, like the net benefit, takes the threshold for its risk unless it has been given one.
        lacks_risk = is_declared(metric) and "risk" in accepted_options(metric) and metric.options.get("risk") is None
        if lacks_risk and not metric.has_cut and len(set(thresholds.values())) > 1:
            raise InputError(
                f"{show(metric.name)} would weigh each model's false positives by its own "
                "threshold, so the values could not be compared. Set one risk for all: pe.metric(..., risk=)."
            )


def review_options(request: Request) -> None:
    """Refuse a wrong `query=`, and metrics that do not suit it. Warn of each option that has no effect.

    Call it after planning, so that an option's wrong value is refused before anything is said of its effect.
    """
    metrics = request.metrics
    top_k = [metric for metric in metrics if metric.per_query]
    if top_k and not request.units["query"]:
        raise InputError(
            f"{show(top_k[0].name)} scores one ranked list at a time. "
            f"Pass {keyword('query')} with the column that says which list a row is in, such as the user."
            if request.has_truth
            else f"{show(top_k[0].name)} scores the samples of one problem at a time. "
            f"Pass {keyword('query')} with the column that says which problem a row is for."
        )
    if request.units["query"] and not top_k:
        raise InputError(
            f"{keyword('query')} is for top-k metrics, and none was asked for. "
            f"For a value per query of any other metric, pass that column as {keyword('by')}."
        )
    if top_k and not request.has_truth and (pooled := [metric for metric in metrics if not metric.per_query]):
        raise InputError(
            f"{show(pooled[0].name)} would take the samples of one problem for independent rows. For the mean over "
            f'problems, ask for "pass@1". Or ask for it alone, with the problem\'s column as {keyword("cluster")}.'
        )
    if problem := pooled_beside_lists(metrics):
        raise InputError(problem)
    for metric in top_k:
        if request.missing == "drop" and not is_declared(metric):
            raise InputError(
                f'with missing="drop", {show(metric.name)} would not see the items without a score, even the '
                "relevant ones, which flatters a short list. Fill those scores with a value that the function counts "
                "as not listed, and leave out missing=."
            )

    options = dict(request.options)
    if isinstance(options["threshold"], Mapping):
        # Any model's threshold will do for asking whether thresholds have an effect.
        options["threshold"] = next((cut for cut in options["threshold"].values() if cut is not None), None)
    used = shared_options(metrics, by_class=request.by_class, **options)
    unused = {name: value != _DEFAULTS[name] and name not in used for name, value in options.items()}
    warn_unused(f"on {listing(metric.name for metric in metrics)} here", **unused)
    if "threshold" in used and options["threshold"] is not None:
        for note in uncut_notes(metrics):
            warn(note)


def count_fields(request: Request) -> dict[str, pl.DataType]:
    """The columns of a result that count what its value rests on: rows, and any ranked lists and strata."""
    lists = {"n_queries": pl.Int64()} if request.units["query"] else {}
    return {"n": pl.Int64(), **lists, **(within.FIELDS if request.units["within"] else {})}


def uncut_notes(metrics: Sequence[Metric]) -> Iterator[str]:
    """A warning for each of the user's metrics on which `threshold=` has no effect, though it might seem to."""
    for metric in metrics:
        if metric.takes is None and "threshold" not in parameters_of(metric.function):
            yield (
                f"{show(metric.name)} gets the predictions as they are, not labels cut at threshold=. Say what it "
                'reads with pe.metric(..., takes="label"), or takes="number", "score" or "probability".'
            )


def pooled_beside_lists(metrics: Sequence[Metric]) -> str | None:
    """What is wrong, if beside a mean over lists there is a metric of all rows that would pass for one too."""
    if not any(metric.per_query for metric in metrics):
        return None
    for metric in metrics:
        # An error or a loss is a mean over rows wherever they belong.
        if not metric.per_query and metric.takes in ("label", "score", None):
            declaring = "" if is_declared(metric) else "declare it with pe.metric(fn, per_query=True), or "
            return (
                f"{show(metric.name)} would pool the rows of all lists, since {keyword('query')} is only for top-k "
                f"metrics. For its mean over the lists, {declaring}evaluate it alone, with the query's column as "
                f"{keyword('within')}. For its value on all rows, ask for it in a call without top-k metrics."
            )
    return None
