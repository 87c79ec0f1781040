"""The tests of the models against each other, and whether the best of them is also best within slices and periods."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import PANEL
from plframe_eval.metrics.declaration import Metric
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import in_sentence, number
from plframe_eval.reporting.measuring.breakdowns import Breakdown
from plframe_eval.reporting.measuring.evidence import Evidence
from plframe_eval.reporting.page import Cell, CellTable, Points, Section
from plframe_eval.reporting.sections.tables import (
    comparison_table,
)
from plframe_eval.reporting.sections.time_section import period_names
from plframe_eval.reporting.sentences import joined, leader, outcome, period_noun, quoted, ranked, verdicts
from plframe_eval.uncertainty.confidence import TITLES


def verdict(found: Evidence) -> Section:
    """The opening sentences: which model is best, and whether that is more than chance or a matter of pooling."""
    tests = [table for table in (found.tests, found.lead_tests) if table is not None]
    first, summary, warnings = found.first, leader(found.values, found.first, found.ci, tests), []
    if found.tests is not None and found.ci is not None:
        summary += verdicts(found.tests, first, found.ci)
    for breakdown, each in _breakdowns(found):
        if rival := _rival(found, breakdown):
            assert breakdown.within is not None
            own, other = (_value(breakdown.within, model) for model in (found.leader, rival))
            won, played = _wins(breakdown, rival, found.leader, first)
            plural = "slices" if breakdown is found.slices else "periods"
            figures = f"{number(other, within=other - own)} against {number(own, within=other - own)}"
            doubt = "" if _is_clear(found, breakdown, rival) else ", which could be chance"
            summary.append(f"But averaged over the {plural} by {each}, {quoted(rival)} does better: {figures}{doubt}.")
            warnings.append(
                f"{quoted(found.leader)} is best only when the rows are pooled: {quoted(rival)} beats it in "
                f"{won:,} of {played:,} {plural}. "
                f"If rows compete only with others of their own {each}, "
                f"go by the average over the {plural}."
            )
            continue
        if _fades(found, breakdown):
            summary.append(f"Averaged by {each}, though, that lead is not clear.")
        # Luck can last a whole period, so between models that may be equal one period's result is no news.
        if breakdown is found.slices or _has_winner(found):
            summary += _exceptions(found, breakdown, each, are_clear=True)
        if breakdown.within is not None and (inner := _flattered(found, breakdown.within)) is not None:
            warnings.append(
                f"Taken by {each}, the {in_sentence(first.name)} of {quoted(found.leader)} averages only "
                f"{number(inner)}. The pooled {number(_value(ranked(found.values, first), found.leader))} also gives "
                f"credit for telling one {each} from another."
            )
    return Section("", summary=summary, warnings=warnings)


def comparison_section(found: Evidence, palette: Palette) -> Section:
    """Each later model's test against the first: on all rows, and within the slices and the periods."""
    if found.ci is None or len(found.models) < 2:
        return Section("Comparison")
    if found.tests is None:
        lacking = (
            "Left out: the test of the models against each other. That takes their scores side by side, a column each."
        )
        return Section("Comparison", notes=[lacking] * found.is_long)
    named = {"comparison": ("all rows", found.tests)}
    for breakdown, each in _breakdowns(found):
        if breakdown.tests is not None:
            kind = "slices" if breakdown is found.slices else "periods"
            named[f"comparison_within_{kind}"] = f"average by {each}", breakdown.tests
    tables = {among: comparison_table(tests, found.first, found.ci, palette) for among, tests in named.values()}
    table, *others = tables.values()
    if others:
        rows = [[name, Cell(among, style="words"), *rest] for among, one in tables.items() for name, *rest in one.rows]
        table = CellTable([table.header[0], Cell("On", style="words"), *table.header[1:]], rows)
    methods = joined(TITLES[method] for method in found.tests.drop_nulls("lower")["method"].unique(maintain_order=True))
    shared = "the same lists" if found.first.per_query else "the rows that both scored"
    lead = (
        f"Each model less {quoted(found.tests['baseline'][0])} on {shared}"
        f"{f', tested by {methods}' if methods else ''}. "
        "A difference can be clear though the models' own intervals overlap. The tests are of these predictions: the "
        "same models, fitted on other rows, could differ by more or less."
    )
    points = [
        sentence
        for breakdown, each in _breakdowns(found)
        for are_clear in (True, False)
        for sentence in _exceptions(found, breakdown, each, are_clear=are_clear)
    ]
    parts: list[CellTable | Points] = [table, Points(points)] if points else [table]
    return Section("Comparison", lead, parts, tables={name: tests for name, (_, tests) in named.items()})


def _exceptions(found: Evidence, breakdown: Breakdown, each: str, *, are_clear: bool) -> Iterator[str]:
    """For each tested pair, the slices in which the model that is ahead on all rows is behind: clearly, or not."""
    if breakdown.tests_in_each is None or found.ci is None:
        return
    names = period_names(breakdown, found) if breakdown is found.periods else list(map(quoted, breakdown.names))
    order: Sequence[str] = ranked(found.values, found.first)["model"].to_list()
    sign = 1 if found.first.higher_is_better else -1
    for (model, baseline), tests in breakdown.tests_in_each.group_by("model", "baseline", maintain_order=True):
        ahead, behind = sorted([model, baseline], key=order.index)
        columns = ("value", "baseline_value") if ahead == model else ("baseline_value", "value")
        lead = sign * (pl.col(columns[0]) - pl.col(columns[1]))
        is_clear = (pl.col("p_adjusted") < 1 - found.ci).fill_null(False)
        lost = tests.filter(lead < 0, is_clear == are_clear).sort(lead, maintain_order=True)
        slices = [
            f"{names[panel]} ({number(value, within=value - other)} against {number(other, within=value - other)})"
            for panel, value, other in lost.select(PANEL, *columns).iter_rows()
        ]
        if not slices:
            continue
        where = f"in {joined(slices, 4)}" if breakdown is found.periods else f"where {each} is {joined(slices, 4)}"
        if are_clear:
            yield f"Though not behind overall, {quoted(ahead)} is clearly worse than {quoted(behind)} {where}."
        else:
            yield f"{quoted(ahead)} is behind {quoted(behind)} {where}, which could be chance."


def _breakdowns(found: Evidence) -> list[tuple[Breakdown, str]]:
    """The slices and the periods, each with the word for one of them."""
    slices = [] if found.slices is None else [(found.slices, joined(found.slices.keys.columns))]
    return slices + ([] if found.periods is None else [(found.periods, period_noun(found.every))])


def _value(values: pl.DataFrame, model: str) -> Any:
    return values.filter(pl.col("model") == model)["value"].item()


def _rival(found: Evidence, breakdown: Breakdown) -> str | None:
    """The model that beats the pooled winner within the slices, unless both their differences could be chance."""
    first = found.first
    if breakdown.within is None or first.higher_is_better is None or _value(breakdown.within, found.leader) is None:
        return None
    rival: str = ranked(breakdown.within, first)["model"][0]
    is_tied = (
        _value(table, rival) == _value(table, found.leader) for table in (breakdown.within, ranked(found.values, first))
    )
    if any(is_tied):
        return None
    is_pair = pl.col("model").is_in([rival, found.leader]) & pl.col("baseline").is_in([rival, found.leader])
    tables = [table.filter(is_pair) for table in (found.tests, breakdown.tests) if table is not None]
    outcomes = {outcome(test, first, found.ci or 0) for table in tables for test in table.iter_rows(named=True)}
    if outcomes:
        return None if outcomes == {"unclear"} else rival
    # The two were not tested against each other, so it takes a clean sweep, or a gap beyond the pooled interval.
    won, played = _wins(breakdown, rival, found.leader, first)
    pooled, gap = (
        ranked(found.values, first).row(0, named=True),
        _value(breakdown.within, rival) - _value(breakdown.within, found.leader),
    )
    is_wide = pooled["lower"] is not None and abs(gap) > (pooled["upper"] - pooled["lower"]) / 2
    return rival if is_wide or won == played > 1 else None


def _has_winner(found: Evidence) -> bool:
    """Whether some model clearly differs from the baseline on all rows."""
    return found.tests is not None and bool((found.tests["p_adjusted"] < 1 - (found.ci or 1)).any())


def _is_clear(found: Evidence, breakdown: Breakdown, rival: str) -> bool:
    """Whether a test shows that the rival and the pooled winner differ within the slices."""
    if breakdown.tests is None or found.ci is None:
        return False
    pair = [rival, found.leader]
    tests = breakdown.tests.filter(pl.col("model").is_in(pair), pl.col("baseline").is_in(pair))
    return bool((tests["p_adjusted"] < 1 - found.ci).any())


def _fades(found: Evidence, breakdown: Breakdown) -> bool:
    """Whether the best model differs clearly from the baseline on all rows, and not within the slices."""
    if found.tests is None or breakdown.tests is None or found.ci is None:
        return False
    pooled, within = (
        table.filter(pl.col("model") == found.leader).to_dicts() for table in (found.tests, breakdown.tests)
    )
    return [outcome(test, found.first, found.ci) for test in [*pooled, *within]] == ["better", "unclear"]


def _wins(breakdown: Breakdown, model: str, other: str, metric: Metric) -> tuple[int, int]:
    """In how many slices the one model is better, and in how many both have a value."""
    own, theirs = (breakdown.values.filter(pl.col("model") == name).drop_nulls("value") for name in (model, other))
    pairs = own.join(theirs, on=PANEL)
    lead = (pairs["value"] - pairs["value_right"]) * (1 if metric.higher_is_better else -1)
    return int((lead > 0).sum()), pairs.height


def _flattered(found: Evidence, within: pl.DataFrame) -> float | None:
    """The best model's value within the slices, if it is worse than the pooled one by a twentieth and beyond doubt."""
    pooled = ranked(found.values, found.first).row(0, named=True)
    inner = _value(within, found.leader)
    if None in (inner, pooled["lower"], found.first.higher_is_better) or found.first.takes != "score":
        return None
    loss = (pooled["value"] - inner) * (1 if found.first.higher_is_better else -1)
    return float(inner) if loss > max(pooled["upper"] - pooled["lower"], 0.05 * abs(pooled["value"])) else None
