"""Results in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.metrics import Metric
from plframe_eval.plot.parts.wording import estimate, in_sentence, level
from plframe_eval.uncertainty.confidence import NO_METHOD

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


def leader(
    values: pl.DataFrame, metric: Metric, ci: float | None, tests: Sequence[pl.DataFrame], prefix: str = ""
) -> list[str]:
    """The sentences that name the best model, if any has a value, and say how far the `tests` bear out its lead."""
    rows = ranked(values, metric).drop_nulls("value")
    if rows.is_empty() or (metric.higher_is_better is None and values["model"].n_unique() > 1):
        return []
    best, title = rows.row(0, named=True), prefix + in_sentence(metric.name)
    tied = rows.filter(pl.col("value") == best["value"])["model"].to_list()
    value, interval = estimate(best["value"], best["lower"], best["upper"])
    figure = f"{value} ({level(ci)} interval {interval})" if interval and ci and len(tied) == 1 else value
    if values["model"].n_unique() == 1:
        return [f"The {title} of {quoted(best['model'])} is {figure}."]
    opening = f"{named(tied, 'has', 'share')} the best {title}, {figure}"
    rivals = {} if len(tied) > 1 else _rivals(rows["model"].to_list(), tests, metric, ci or 0)
    doubts = {
        "worse": "on what both scored it is worse than {}",
        "unclear": "its lead over {} could be chance",
        "untested": "its lead over {} was not tested",
    }
    clauses = [doubt.format(joined(map(quoted, rivals[kind]))) for kind, doubt in doubts.items() if kind in rivals]
    return [f"{opening}, but {', and '.join(clauses)}." if clauses else f"{opening}."]


def _rivals(models: Sequence[str], tests: Sequence[pl.DataFrame], metric: Metric, ci: float) -> dict[str, list[str]]:
    """The models after the first, by how the first did against them. Of two tests of a pair, the more wary counts."""
    best, *others = models
    outcomes: dict[str, set[str]] = defaultdict(set)
    for test in (test for table in tests for test in table.iter_rows(named=True)):
        if test["model"] == best:
            outcomes[test["baseline"]].add(outcome(test, metric, ci))
        elif test["baseline"] == best:
            outcomes[test["model"]].add(outcome({**test, "difference": -(test["difference"] or 0)}, metric, ci))
    rivals: dict[str, list[str]] = defaultdict(list)
    for model in others:
        rivals[next((kind for kind in ("unclear", "worse", "better") if kind in outcomes[model]), "untested")].append(
            model
        )
    return rivals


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
        "unclear": (
            "cannot",
            "cannot",
            f"be told apart from {baseline} by {title} on this evidence{_room(tests, models['unclear'])}.",
        ),
        "untested": ("could", "could", f"not be tested against {baseline}: {reason(tests['method'])}."),
    }
    return [f"{named(models[kind], *verbs)} {rest}" for kind, (*verbs, rest) in endings.items() if models[kind]]


def _room(tests: pl.DataFrame, models: Sequence[str]) -> str:
    """How large a difference the tests leave room for, since finding none does not show that there is none."""
    unclear = tests.filter(pl.col("model").is_in(models)).drop_nulls("lower_adjusted")
    if unclear.is_empty():
        return ""
    lower, upper = min(unclear["lower_adjusted"]), max(unclear["upper_adjusted"])
    if lower == upper:
        return ""
    return f", which leaves room for a difference from {estimate(0, lower, upper)[1]}"


def reason(methods: pl.Series) -> str:
    """Why the rows with these values of `method` have no bounds."""
    given = methods.filter(methods.str.starts_with(NO_METHOD)).str.strip_prefix(NO_METHOD)
    return "; ".join(given.unique(maintain_order=True)) or "there is too little to go on"
