"""Metrics of the order of many classes' scores, such as a macro ROC AUC. The route is chosen once the rows are counted.

Each class is a *ranking*: a binary problem of that class against the rest. Planning a sort for each costs about a
millisecond and a third of a MiB. So with few rows, one expression ranks all classes at once, and with many rows the
sorts are planned and run some at a time. `benchmarks/fast_paths.py` measures the gain.
"""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from plframe_eval.engine.passes import row_cost, slice_aggregates
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.order.class_orders import SORTS_AT_ONCE, OneVsRest

_MOST_ROWS_AT_ONCE = 100_000
"""Below this many rows, planning a sort for each class takes longer than ranking all their scores in one expression."""
_BYTES_PER_SCORE = 48
"""An allowance for the memory that the one expression takes."""


def many_classes(findings: Findings, measures: Mapping[str, tuple[OneVsRest, Rows]]) -> pl.DataFrame:
    """Each measure's value under its name, with a row per slice, given its recipe and its checked rows."""
    extra = _BYTES_PER_SCORE * sum(len(rows.classes) for _, rows in measures.values())
    fits = findings.height * row_cost(findings, extra) <= findings.workers.budget.working
    if findings.height <= _MOST_ROWS_AT_ONCE and fits and all(recipe.ranks_at_once for recipe, _ in measures.values()):
        values = {name: recipe.at_once(rows) for name, (recipe, rows) in measures.items()}
        return slice_aggregates(findings, values, "the classes' rankings", bytes_per_row=extra)
    table = _sorted_in_turn(findings, measures)
    return table.select(
        recipe.of_table(pl.concat_list(f"^{name}, ranking .*$"), rows.classes).alias(name)
        for name, (recipe, rows) in measures.items()
    )


def _sorted_in_turn(findings: Findings, measures: Mapping[str, tuple[OneVsRest, Rows]]) -> pl.DataFrame:
    """A row per slice, and for each measure and ranking a column of its value and size: its recipe's `table_row`."""
    rankings = {name: recipe.rankings(rows) for name, (recipe, rows) in measures.items()}
    budget = findings.workers.budget
    columns: list[pl.Series] = []
    # Metrics of the same scores are planned together, so that they share each class's sort.
    for start in range(0, max(map(len, rankings.values())), SORTS_AT_ONCE):
        survey = Survey(findings.schema, findings.slices.keys.columns)
        sorts = Sorts(survey)
        wanted = {}
        for name, (recipe, _) in measures.items():
            for position, plain in enumerate(rankings[name][start : start + SORTS_AT_ONCE], start):
                ranking = replace(plain, reduce=survey.recorder)
                value = sorts.want(ranking, recipe.formula)
                wanted[f"{name}, ranking {position}"] = recipe.table_row(value, ranking, position)
        survey.want(*wanted.values())
        columns.extend(sorts.run(survey.run(findings.workers)).values(**wanted))
        # This survey's totals are gone, so their memory is free again.
        findings.workers.budget = budget
    return pl.DataFrame(columns)
