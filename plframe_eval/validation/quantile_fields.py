"""Which part of a struct of predicted quantiles a metric judges: all of them, one level, or the median.

A `Metric` declares what it `takes`. An `Output` describes a kind of prediction, with any `levels` of quantiles.
"""

from collections.abc import Iterable, Sequence
from math import isclose
from statistics import fmean

from plframe_eval.errors import InputError, listing, show
from plframe_eval.metrics.declaration import Metric, is_declared
from plframe_eval.models.data.loading import Output
from plframe_eval.runtime.introspection import parameters_of

_MEDIAN = 0.5


def field_for(metric: Metric, fields: Sequence[str]) -> str | None:
    """The field that the metric judges, or None if it takes the whole struct. A level that is absent is refused."""
    if (level := _level_for(metric)) is None:
        return None
    for name in fields:
        if isclose(float(name), level, rel_tol=1e-6):
            return name
    raise InputError(
        f"{show(metric.name)} judges the quantile {level:g}, and the model predicts {listing(map(float, fields))}. "
        f'Add {level:g} to its levels, or use "pinball" for all of them.'
    )


def require_comparable(outputs: Iterable[Output], metrics: Sequence[Metric]) -> None:
    """Refuse models whose predictions one column cannot hold, or whose losses would be means of different things."""
    kinds = {output.levels for output in outputs}
    of_quantiles = kinds - {()}
    if len(of_quantiles) > 1:
        raise InputError("the models predict different quantiles. Give them the same levels.")
    # One number for every level has the median's pinball loss only if the levels average a half.
    if len(kinds) > 1 and not isclose(fmean(*of_quantiles), _MEDIAN):
        for metric in metrics:
            if metric.takes != "interval" and _level_for(metric) is None:
                raise InputError(
                    f"{show(metric.name)} would judge some models by their quantiles and others by the median. Say "
                    'which to judge, as in pe.metric("pinball", quantile=0.9).'
                )


def _level_for(metric: Metric) -> float | None:
    """The level that it judges, or None for all of them."""
    if metric.takes == "interval":
        return None
    quantile = parameters_of(metric.function).get("quantile") if is_declared(metric) else None
    level: float | None = _MEDIAN if quantile is None else metric.options.get("quantile", quantile.default)
    return level
