"""Results in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.metrics import Metric
from plframe_eval.plot.parts.wording import estimate, in_sentence, level

_PERIODS = {"1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "3mo": "quarter", "1y": "year"}


def period_noun(every: object) -> str:
    """The word for a period of that length."""
    return _PERIODS.get(str(every), "period")


def quoted(name: str) -> str:
    return f"“{name}”"


def joined(parts: Iterable[str], most: int = 6) -> str:
    """`a, b and c`; or `a, b and 7 more`."""
    parts = list(parts)
    if len(parts) > most:
        parts[most - 1 :] = [f"{len(parts) - most + 1:,} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def named(models: Sequence[str], one: str, several: str) -> str:
    """The quoted models, and then the verb for `one` of them or for `several`."""
    return f"{joined(map(quoted, models))} {one if len(models) == 1 else several}"


def ranking_metric(metrics: Sequence[Metric]) -> Metric:
    """The first metric that says which model is best, or the first of all if none does."""
    return next((one for one in metrics if one.higher_is_better is not None), metrics[0])


def ranked(values: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """The metric's rows, best first and undefined last. A metric without a direction keeps their order."""
    rows = values.filter(pl.col("metric") == metric.name)
    if metric.higher_is_better is None:
        return rows
    return rows.sort("value", descending=metric.higher_is_better, nulls_last=True, maintain_order=True)


def leader(values: pl.DataFrame, metric: Metric, ci: float | None, prefix: str = "") -> list[str]:
    """The sentence that names the best model, if any has a value."""
    rows = ranked(values, metric).drop_nulls("value")
    if rows.is_empty() or (metric.higher_is_better is None and values["model"].n_unique() > 1):
        return []
    best, title = rows.row(0, named=True), prefix + in_sentence(metric.name)
    tied = rows.filter(pl.col("value") == best["value"])["model"].to_list()
    value, interval = estimate(best["value"], best["lower"], best["upper"])
    figure = f"{value} ({level(ci)} interval {interval})" if interval and ci and len(tied) == 1 else value
    if values["model"].n_unique() == 1:
        return [f"The {title} of {quoted(best['model'])} is {figure}."]
    return [f"{named(tied, 'has', 'share')} the best {title}, {figure}."]


def outcome(test: Mapping[str, Any], metric: Metric, ci: float) -> str:
    """What one row of a comparison shows: "better", "worse", "higher", "lower", "unclear" or "untested"."""
    if test["p_adjusted"] is None:
        return "untested"
    if test["p_adjusted"] >= 1 - ci:
        return "unclear"
    if metric.higher_is_better is None:
        return "higher" if test["difference"] > 0 else "lower"
    return "better" if (test["difference"] > 0) == metric.higher_is_better else "worse"


def verdicts(tests: pl.DataFrame, metric: Metric, ci: float) -> list[str]:
    """A sentence for each outcome, with all the models that share it."""
    models: dict[str, list[str]] = defaultdict(list)
    for test in tests.iter_rows(named=True):
        models[outcome(test, metric, ci)].append(test["model"])
    baseline, title = quoted(tests["baseline"][0]), in_sentence(metric.name)
    beyond = "by more than chance would explain."
    endings = {
        **{way: ("is", "are", f"{way} than {baseline} {beyond}") for way in ("better", "worse")},
        **{way: ("has", "have", f"a {way} {title} than {baseline} {beyond}") for way in ("higher", "lower")},
        "unclear": ("cannot", "cannot", f"be told apart from {baseline} on this evidence."),
        "untested": ("could", "could", f"not be tested against {baseline}: there is too little to go on."),
    }
    return [f"{named(models[kind], *verbs)} {rest}" for kind, (*verbs, rest) in endings.items() if models[kind]]
