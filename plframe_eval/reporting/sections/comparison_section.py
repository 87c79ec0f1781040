"""The tests of the models against each other, and whether the best of them is also best within slices and periods.

The `Analysis` has the results on all rows together, which are called pooled. Its `leader` is the best model by its
ranking `metric`. A `Breakdown` has that metric in each slice or period, and each model's average over them. A table of
tests is one of `compare`, with each row's `outcome`: "better", "worse", "unclear" and so on.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval.plot.parts.panels import distinct
from plframe_eval.plot.parts.wording import in_sentence, number
from plframe_eval.plot.tables.lineup import PANEL
from plframe_eval.reporting.analysis import Analysis
from plframe_eval.reporting.breakdowns import Breakdown
from plframe_eval.reporting.page import Bullets, Section, SectionPart
from plframe_eval.reporting.page_tables import comparison_table
from plframe_eval.reporting.sentences import IS_CLEAR, about_the_best, by_model, joined, quoted, verdicts
from plframe_eval.uncertainty.confidence import TITLES

# A pooled value flatters a model if its average over the slices is worse by this share of it.
_FLATTERING_SHARE = 0.05


def verdict_section(analysis: Analysis, breakdowns: Sequence[Breakdown]) -> Section:
    """The opening sentences: which model is best, and whether that is more than chance or a matter of pooling."""
    metric = analysis.metric
    leader = analysis.leader
    summary = about_the_best(analysis.values, metric, analysis.ci, analysis.tests_of_leader, analysis.leaderboard)
    if analysis.tests is not None:
        summary += verdicts(analysis.tests, metric)
    warnings = []
    for breakdown in breakdowns:
        noun = breakdown.noun
        kind = breakdown.kind
        if rival := _better_on_average(analysis, breakdown):
            figures = _against(breakdown.averages[rival], breakdown.averages[leader])
            if not _outcomes(breakdown.tests, rival, leader) & {"better", "worse"}:
                figures += ", which could be chance"
            summary.append(f"But averaged over the {kind} by {noun}, {quoted(rival)} does better: {figures}.")
            won, played = _wins(analysis, breakdown, rival)
            warnings.append(
                f"{quoted(leader)} is best only when the rows are pooled: {quoted(rival)} beats it in "
                f"{won:,} of {played:,} {kind}. "
                f"If rows compete only with others of their own {noun}, go by the average over the {kind}."
            )
            continue
        if _outcome_of(analysis.tests, leader) == ["better"] and _outcome_of(breakdown.tests, leader) == ["unclear"]:
            summary.append(f"Averaged by {noun}, though, that lead is not clear.")
        # Chance can last a whole period, so between models that may be equal one period's result is no news.
        if kind == "slices" or (analysis.tests is not None and analysis.tests.filter(IS_CLEAR).height):
            summary += _exceptions(analysis, breakdown, are_clear=True)
        warnings += _about_flattery(analysis, breakdown)
    return Section(summary=summary, warnings=warnings)


def comparison_section(analysis: Analysis, breakdowns: Sequence[Breakdown]) -> Section:
    """Each later model's test against the first: on all rows, and averaged over the slices and the periods."""
    if analysis.whole.model_key:
        note = (
            "Left out: the test of the models against each other. That takes their scores side by side, a column each."
        )
        return Section(notes=[note])
    if (pooled := analysis.tests) is None or analysis.ci is None:
        return Section()
    tables = {"comparison": pooled.drop(PANEL, "outcome")}
    labelled = [pooled.with_columns(on=pl.lit("all rows"))]
    points: list[str] = []
    for breakdown in breakdowns:
        if breakdown.tests is not None:
            tables[f"comparison_within_{breakdown.kind}"] = breakdown.tests.drop(PANEL, "outcome")
            labelled.append(breakdown.tests.with_columns(on=pl.lit(f"average by {breakdown.noun}")))
        points += _exceptions(analysis, breakdown, are_clear=True)
        points += _exceptions(analysis, breakdown, are_clear=False)
    shown = pl.concat(labelled, how="diagonal") if len(labelled) > 1 else pooled
    parts: list[SectionPart] = [comparison_table(shown, analysis.metric, analysis.ci, analysis.palette)]
    if points:
        parts.append(Bullets(points))
    basis = "the same lists" if analysis.metric.per_query else "the rows that both scored"
    if methods := joined(TITLES[method] for method in distinct(pooled.drop_nulls("lower")["method"])):
        basis += f", tested by {methods}"
    lead = (
        f"Each model less {quoted(pooled['baseline'][0])} on {basis}. "
        "A difference can be clear though the models' own intervals overlap. The tests are of these predictions: the "
        "same models, fitted on other rows, could differ by more or less."
    )
    return Section("Comparison", lead, parts, tables=tables)


def _exceptions(analysis: Analysis, breakdown: Breakdown, *, are_clear: bool) -> Iterator[str]:
    """For each tested pair, the slices in which the model that is ahead on all rows is behind: clearly, or not."""
    if breakdown.tests_in_each is None:
        return
    are_periods = breakdown.kind == "periods"
    names = breakdown.names if are_periods else list(map(quoted, breakdown.names))
    for (model, baseline), tests in breakdown.tests_in_each.group_by("model", "baseline", maintain_order=True):
        ahead, behind = sorted([model, baseline], key=analysis.best_first.index)
        of_ahead, of_behind = ("value", "baseline_value") if ahead == model else ("baseline_value", "value")
        lead = analysis.sign * (pl.col(of_ahead) - pl.col(of_behind))
        lost = tests.filter(lead < 0, IS_CLEAR if are_clear else ~IS_CLEAR).sort(lead, maintain_order=True)
        losses = [f"{names[panel]} ({_against(*pair)})" for panel, *pair in lost[PANEL, of_ahead, of_behind].rows()]
        where = f"in {joined(losses, 4)}" if are_periods else f"where {breakdown.noun} is {joined(losses, 4)}"
        if losses and are_clear:
            yield f"Though not behind overall, {quoted(ahead)} is clearly worse than {quoted(behind)} {where}."
        elif losses:
            yield f"{quoted(ahead)} is behind {quoted(behind)} {where}, which could be chance."


def _better_on_average(analysis: Analysis, breakdown: Breakdown) -> str | None:
    """The model that beats the leader on average over the slices, unless both their differences could be chance."""
    leader = analysis.leader
    averages = breakdown.averages
    if analysis.metric.higher_is_better is None or averages.get(leader) is None:
        return None
    rival = next(iter(averages))
    pooled = by_model(analysis.ranking)
    gap = abs(averages[rival] - averages[leader])
    if not gap or pooled[rival] == pooled[leader]:
        return None
    if outcomes := _outcomes(analysis.tests, rival, leader) | _outcomes(breakdown.tests, rival, leader):
        return None if outcomes == {"unclear"} else rival
    # The two were not tested against each other, so it takes a clean sweep, or a gap beyond the pooled interval.
    won, played = _wins(analysis, breakdown, rival)
    lower, upper = analysis.ranking["lower", "upper"].row(0)
    is_wide = lower is not None and gap > (upper - lower) / 2
    return rival if is_wide or won == played > 1 else None


def _about_flattery(analysis: Analysis, breakdown: Breakdown) -> Iterator[str]:
    """A warning if the leader's average over the slices is worse than its pooled value, clearly and by enough."""
    metric = analysis.metric
    average = breakdown.averages.get(analysis.leader)
    pooled, lower, upper = analysis.ranking["value", "lower", "upper"].row(0)
    if average is None or lower is None or metric.higher_is_better is None or metric.takes != "score":
        return
    if analysis.sign * (pooled - average) > max(upper - lower, _FLATTERING_SHARE * abs(pooled)):
        yield (
            f"Taken by {breakdown.noun}, the {in_sentence(metric.name)} of {quoted(analysis.leader)} averages only "
            f"{number(average)}. The pooled {number(pooled)} also gives credit for telling one {breakdown.noun} from "
            "another."
        )


def _wins(analysis: Analysis, breakdown: Breakdown, rival: str) -> tuple[int, int]:
    """In how many slices the rival beats the leader, and in how many both have a value."""
    pairs = breakdown.values.filter(model=rival).join(breakdown.best_values, on=PANEL)
    leads = analysis.sign * (pairs["value"] - pairs["value_right"]).drop_nulls()
    return sum(leads > 0), len(leads)


def _outcomes(tests: pl.DataFrame | None, *pair: str) -> set[str]:
    """The outcomes of any tests between two models, whichever of them is the baseline."""
    if tests is None:
        return set()
    return set(tests.filter(pl.all_horizontal(pl.col("model", "baseline").is_in(pair)))["outcome"])


def _outcome_of(tests: pl.DataFrame | None, model: str) -> list[str]:
    """The outcome of the model's test against the baseline, if it has one."""
    return [] if tests is None else tests.filter(model=model)["outcome"].to_list()


def _against(value: float, other: float) -> str:
    """Two values, with enough digits to tell them apart."""
    return f"{number(value, within=value - other)} against {number(other, within=value - other)}"
