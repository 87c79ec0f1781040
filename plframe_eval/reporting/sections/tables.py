"""The tables that both kinds of report have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.metrics import Metric
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import estimate, in_sentence, level, number
from plframe_eval.reporting.page import Cell, CellTable
from plframe_eval.reporting.sentences import outcome

_OUTCOMES = {"unclear": "No clear difference", "untested": "Not tested"}
_DIRECTIONS = {True: "higher is better", False: "lower is better", None: ""}


def value_cell(row: Mapping[str, Any] | None, *, best: bool = False) -> Cell:
    """A value above its interval."""
    if row is None or row["value"] is None:
        return Cell(number(None), style="faint")
    return Cell(*estimate(row["value"], row["lower"], row["upper"]), style="best" if best else "")


def model_cell(model: str, palette: Palette) -> Cell:
    """A model's name, with a dot in its colour if the charts draw it."""
    return Cell(model, color=palette.color(model) if model in palette.places else "")


def figure_cells(row: Mapping[str, Any], *names: str, style: Callable[[float], str] = number) -> list[Cell]:
    """A cell for each of these values of the row."""
    return [Cell(number(None), style="faint") if row[name] is None else Cell(style(row[name])) for name in names]


def difference_cell(row: Mapping[str, Any]) -> Cell:
    """A signed difference above its interval."""
    difference, interval = estimate(row["difference"], row["lower"], row["upper"])
    return Cell("+" * ((row["difference"] or 0) > 0) + difference, interval)


def in_parts(header: Sequence[Cell], rows: Sequence[Sequence[Cell]], *, most: int, fixed: int = 1) -> list[CellTable]:
    """Tables narrow enough to print, each with the `fixed` first columns and at most `most` of the others."""
    others = len(header) - fixed
    width = -(-others // -(-others // most)) if others else 1

    def part(cells: Sequence[Cell], start: int) -> list[Cell]:
        return [*cells[:fixed], *cells[start : start + width]]

    return [CellTable(part(header, at), [part(row, at) for row in rows]) for at in range(fixed, len(header), width)]


def metric_tables(
    values: pl.DataFrame, models: Sequence[str], metrics: Sequence[Metric], palette: Palette
) -> list[CellTable]:
    """Models side by side if they are few, and otherwise one to a row. Each metric's best value is bold."""
    lines = []
    for metric in metrics:
        rows = values.filter(pl.col("metric") == metric.name)
        best = rows["value"].max() if metric.higher_is_better else rows["value"].min()
        differs = rows["value"].drop_nulls().n_unique() > 1 and metric.higher_is_better is not None
        found = {row["model"]: row for row in rows.iter_rows(named=True)}
        cells = [
            value_cell(row, best=differs and row is not None and row["value"] == best) for row in map(found.get, models)
        ]
        heading = Cell(
            title_of(metric.name),
            _DIRECTIONS[metric.higher_is_better] if metric.best is None else f"{metric.best:g} is best",
        )
        lines.append([heading, *cells])
    names = [model_cell(model, palette) for model in models]
    if len(models) <= 4:
        return [CellTable([Cell("Metric"), *names], lines)] if models else []
    header, *turned = zip([Cell("Model"), *names], *lines, strict=True)
    return in_parts(header, turned, most=5)


def comparison_table(tests: pl.DataFrame, metric: Metric, ci: float, palette: Palette) -> CellTable:
    """Each model's difference from the baseline, with its test."""
    title, is_adjusted = in_sentence(metric.name), tests.height > 1 and "lower_adjusted" in tests.columns
    if is_adjusted:
        tests = tests.with_columns(lower="lower_adjusted", upper="upper_adjusted")
    header = [
        Cell("Model"),
        Cell(f"Difference in {title}", f"{level(ci)} interval{', adjusted' * is_adjusted}"),
        Cell("p-value", "adjusted by Holm's method" if tests.height > 1 else ""),
        Cell("Verdict", style="words"),
    ]
    rows = []
    for test in tests.iter_rows(named=True):
        p = test["p_adjusted"]
        cells = difference_cell(test), Cell("below 0.001" if p is not None and p < 0.001 else number(p))
        verdict = Cell(_OUTCOMES.get(found := outcome(test, metric, ci), found.capitalize()), style="words")
        rows.append([model_cell(test["model"], palette), *cells, verdict])
    return CellTable(header, rows)
