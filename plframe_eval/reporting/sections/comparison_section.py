"""The tests of the models against each other, and whether the best of them is also best within slices and periods."""

from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import PANEL
from plframe_eval.metrics.declaration import Metric
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import in_sentence, number
from plframe_eval.reporting.measuring.breakdowns import Breakdown
from plframe_eval.reporting.measuring.evidence import Evidence
from plframe_eval.reporting.page import Cell, CellTable, Section
from plframe_eval.reporting.sections.tables import (
    comparison_table,
)
from plframe_eval.reporting.sentences import joined, leader, outcome, period_noun, quoted, ranked, verdicts
from plframe_eval.uncertainty.confidence import TITLES


def verdict(found: Evidence) -> Section:
    """The opening sentences: which model is best, and whether that is more than chance or a matter of pooling."""
    first, summary, warnings = found.first, leader(found.values, found.first, found.ci), []
    if found.tests is not None and found.ci is not None:
        summary += verdicts(found.tests, first, found.ci)
        best, second = ranked(found.values, first)["model"].head(2)
        if summary and first.higher_is_better is not None and found.tests["baseline"][0] not in (best, second):
            summary.append(f"{quoted(best)} was not tested against the next best, {quoted(second)}.")
    for breakdown, each in _breakdowns(found):
        if rival := _rival(found, breakdown):
            assert breakdown.within is not None
            own, other = (_value(breakdown.within, model) for model in (found.leader, rival))
            won, played = _wins(breakdown, rival, found.leader, first)
            plural = "slices" if breakdown is found.slices else "periods"
            figures = f"{number(other, within=other - own)} against {number(own, within=other - own)}"
            summary.append(f"But within each {each}, {quoted(rival)} does better on average: {figures}.")
            warnings.append(
                f"{quoted(found.leader)} is best only when the rows are pooled: {quoted(rival)} beats it in "
                f"{won:,} of {played:,} {plural}. "
                f"If rows compete only with others of their own {each}, "
                f"go by the comparison within each {each}."
            )
            continue
        if _fades(found, breakdown):
            summary.append(f"Within each {each}, though, that lead is not clear.")
        if breakdown.within is not None and (inner := _flattered(found, breakdown.within)) is not None:
            warnings.append(
                f"Within each {each}, the {in_sentence(first.name)} of {quoted(found.leader)} averages only "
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
            named[f"comparison_within_{kind}"] = f"each {each}", breakdown.tests
    tables = {among: comparison_table(tests, found.first, found.ci, palette) for among, tests in named.values()}
    table, *others = tables.values()
    if others:
        rows = [[name, Cell(among, style="words"), *rest] for among, one in tables.items() for name, *rest in one.rows]
        table = CellTable([table.header[0], Cell("Within", style="words"), *table.header[1:]], rows)
    methods = joined(TITLES[method] for method in found.tests.drop_nulls("lower")["method"].unique(maintain_order=True))
    shared = "the same lists" if found.first.per_query else "the rows that both scored"
    lead = (
        f"Each model less {quoted(found.tests['baseline'][0])} on {shared}"
        f"{f', tested by {methods}' if methods else ''}. "
        "A difference can be clear though the models' own intervals overlap."
    )
    return Section("Comparison", lead, [table], tables={name: tests for name, (_, tests) in named.items()})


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
