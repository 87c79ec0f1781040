"""Results in plain words: which model is best, and what the tests of the models against each other show.

`values` are a table of `evaluate`, with `model, metric, value, lower, upper`. `tests` are a table of `compare`, with
`model, baseline, difference, p_adjusted`, to which `with_outcomes` has added each row's `outcome`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from plframe_eval.metrics import Metric
from plframe_eval.plot.parts.wording import estimate, in_sentence, level
from plframe_eval.uncertainty.confidence import NO_METHOD

IS_CLEAR = ~pl.col("outcome").is_in(["unclear", "untested"])
"""Whether a test shows a difference."""
_OPPOSITES = {"better": "worse", "worse": "better"}
# What to add about the best model, by the outcome of its test against another.
_RESERVATIONS = {
    "worse": "on what both scored it is worse than {}",
    "unclear": "its lead over {} could be chance",
    "borderline": "its lead over {} is borderline (clear in the tests against one model, not among all pairs)",
    "untested": "its lead over {} was not tested",
}


def quoted(name: str) -> str:
    return f"“{name}”"


def joined(parts: Iterable[str], most: int = 6) -> str:
    """`a, b and c`; or `a, b and 7 more`."""
    parts = list(parts)
    if len(parts) > most:
        parts[most - 1 :] = [f"{len(parts) - most + 1:,} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def all_quoted(names: Iterable[str]) -> str:
    """`“a”, “b” and “c”`."""
    return joined(map(quoted, names))


def with_verb(models: Sequence[str] | pl.Series, singular: str, plural: str) -> str:
    """The quoted models, and then the form of the verb that agrees with them."""
    return f"{all_quoted(models)} {singular if len(models) == 1 else plural}"


def ranked(values: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """The metric's rows, best first and undefined last. A metric without a direction keeps their order."""
    rows = values.filter(metric=metric.name)
    if metric.higher_is_better is None:
        return rows
    return rows.sort("value", descending=metric.higher_is_better, nulls_last=True, maintain_order=True)


def by_model(table: pl.DataFrame, column: str = "value") -> dict[str, Any]:
    """Each model's entry in a column of the table."""
    return dict(table["model", column].iter_rows())


def with_outcomes(tests: pl.DataFrame, metric: Metric, ci: float) -> pl.DataFrame:
    """The tests with each model's `outcome`: "better", "worse", "higher", "lower", "unclear" or "untested"."""

    def outcome(p_value: float | None, difference: float) -> str:
        if p_value is None:
            return "untested"
        if p_value >= 1 - ci:
            return "unclear"
        if metric.higher_is_better is None:
            return "higher" if difference > 0 else "lower"
        return "better" if (difference > 0) == metric.higher_is_better else "worse"

    outcomes = map(outcome, tests["p_adjusted"], tests["difference"])
    return tests.with_columns(pl.Series("outcome", outcomes, pl.String))


def about_the_best(
    values: pl.DataFrame,
    metric: Metric,
    ci: float | None,
    tests: Sequence[pl.DataFrame],
    board: pl.DataFrame | None,
    prefix: str = "",
) -> list[str]:
    """The sentence that names the best model, if any has a value, and says how far the `tests` bear out its lead.

    Its lead over a model that could be the best by the leaderboard, if there is that `board`, is at most borderline.
    """
    rows = ranked(values, metric).drop_nulls("value")
    is_alone = values["model"].n_unique() == 1
    if rows.is_empty() or (metric.higher_is_better is None and not is_alone):
        return []
    best = rows.row(0, named=True)
    title = prefix + in_sentence(metric.name)
    tied = rows.filter(value=best["value"])["model"]
    figure, interval = estimate(best["value"], best["lower"], best["upper"])
    if interval and ci and len(tied) == 1:
        figure += f" ({level(ci)} interval {interval})"
    if is_alone:
        return [f"The {title} of {quoted(best['model'])} is {figure}."]
    sentence = f"{with_verb(tied, 'has', 'share')} the best {title}, {figure}"
    contenders = [] if board is None else could_be_best(board)
    rivals = _rivals_by_outcome(best["model"], rows["model"][1:], tests, contenders) if len(tied) == 1 else {}
    if clauses := [text.format(all_quoted(rivals[kind])) for kind, text in _RESERVATIONS.items() if kind in rivals]:
        sentence += f", but {', and '.join(clauses)}"
    return [f"{sentence}."]


def could_be_best(board: pl.DataFrame) -> list[str]:
    """The models of a leaderboard that no other clearly beats."""
    return board.filter(best_rank=1)["model"].to_list()


def verdicts(tests: pl.DataFrame, metric: Metric) -> list[str]:
    """A sentence for each outcome of the tests against one baseline, with all the models that share it."""
    baseline = quoted(tests["baseline"][0])
    title = in_sentence(metric.name)
    clearly = f"than {baseline} by more than chance would explain"
    room = _room_for_a_difference(tests.filter(outcome="unclear"))
    wordings = {
        "better": ("is", "are", f"better {clearly}"),
        "worse": ("is", "are", f"worse {clearly}"),
        "higher": ("has", "have", f"a higher {title} {clearly}"),
        "lower": ("has", "have", f"a lower {title} {clearly}"),
        "unclear": ("cannot", "cannot", f"be told apart from {baseline} by {title} on this evidence{room}"),
        "untested": ("could", "could", f"not be tested against {baseline}: {why_no_bounds(tests['method'])}"),
    }
    return [
        f"{with_verb(tests.filter(outcome=outcome)['model'], *verbs)} {rest}."
        for outcome, (*verbs, rest) in wordings.items()
        if outcome in tests["outcome"]
    ]


def why_no_bounds(methods: Iterable[str | None]) -> str:
    """The reasons that these values of a table's `method` give for having no bounds."""
    reasons = [method.removeprefix(NO_METHOD) for method in methods if method and method.startswith(NO_METHOD)]
    return "; ".join(dict.fromkeys(reasons)) or "there is too little to go on"


def _rivals_by_outcome(
    best: str, rivals: Iterable[str], tests: Sequence[pl.DataFrame], contenders: Sequence[str]
) -> dict[str, list[str]]:
    """The rivals, grouped by how the best model did against them. Of two tests of a pair, the more wary counts."""
    outcomes = set()
    for table in tests:
        for model, baseline, outcome in table["model", "baseline", "outcome"].iter_rows():
            outcomes |= {(model, baseline, outcome), (baseline, model, _OPPOSITES.get(outcome, outcome))}
    grouped = defaultdict(list)
    for rival in rivals:
        wariest = next((kind for kind in ("unclear", "worse", "better") if (best, rival, kind) in outcomes), "untested")
        grouped["borderline" if wariest == "better" and rival in contenders else wariest].append(rival)
    return grouped


def _room_for_a_difference(unclear: pl.DataFrame) -> str:
    """A clause on how large a difference these tests allow, since finding none does not show that there is none."""
    bounded = unclear.drop_nulls("lower_adjusted")
    lower = min(bounded["lower_adjusted"], default=0)
    upper = max(bounded["upper_adjusted"], default=0)
    return "" if lower == upper else f", which leaves room for a difference from {estimate(0, lower, upper)[1]}"
