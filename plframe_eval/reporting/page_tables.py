"""Builds the tables on a page column by column, and has the two tables that both kinds of report show.

A column is a list of `Entry`, its heading first. `values` are a table of `evaluate`, and `tests` a table of `compare`
with each row's `outcome`, such as "better" or "unclear". A `Palette` has the colours of the models that are drawn.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.metrics.declaration import Metric, title_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import estimate, in_sentence, level, number
from plframe_eval.reporting.page import Entry, PageTable, narrow_tables

_UNDEFINED = Entry(number(None), style="faint")
_VERDICTS = {"unclear": "No clear difference", "untested": "Not tested"}
_DIRECTIONS = {True: "higher is better", False: "lower is better", None: ""}
_MOST_MODELS_SIDE_BY_SIDE = 4


def column(
    heading: str, values: Iterable[Any], as_text: Callable[[Any], str] = number, detail: str = ""
) -> list[Entry]:
    """A column of figures, or with `str` the first column's names. A null shows as undefined."""
    return [Entry(heading, detail), *(_UNDEFINED if value is None else Entry(as_text(value)) for value in values)]


def text_column(heading: str, texts: Iterable[str]) -> list[Entry]:
    """A column that is set flush left."""
    return [Entry(text, style="words") for text in [heading, *texts]]


def difference_column(heading: Entry, table: pl.DataFrame) -> list[Entry]:
    """Each row's signed `difference` above its interval."""
    entries = [heading]
    for difference, lower, upper in table["difference", "lower", "upper"].iter_rows():
        text, interval = estimate(difference, lower, upper)
        entries.append(Entry(f"+{text}" if (difference or 0) > 0 else text, interval))
    return entries


def value_entry(row: Mapping[str, Any] | None, best: object = None) -> Entry:
    """A row's value above its interval, in bold if it equals `best`."""
    if row is None or row["value"] is None:
        return _UNDEFINED
    return Entry(*estimate(row["value"], row["lower"], row["upper"]), style="best" if row["value"] == best else "")


def model_entries(models: Iterable[str], palette: Palette) -> list[Entry]:
    """The models' names, each with a dot in its colour if the charts draw it."""
    return [Entry(model, color=palette.color(model) if model in palette.places else "") for model in models]


def metric_tables(
    values: pl.DataFrame, models: Sequence[str], metrics: Sequence[Metric], palette: Palette
) -> list[PageTable]:
    """Models side by side if they are few, and otherwise one to a row. Each metric's best value is bold."""
    lines = []
    for metric in metrics:
        rows = values.filter(metric=metric.name)
        defined = set(rows["value"].drop_nulls())
        best = None
        if len(defined) > 1 and metric.higher_is_better is not None:
            best = max(defined) if metric.higher_is_better else min(defined)
        direction = _DIRECTIONS[metric.higher_is_better] if metric.best is None else f"{metric.best:g} is best"
        row_of = {row["model"]: row for row in rows.to_dicts()}
        lines.append(
            [Entry(title_of(metric.name), direction), *(value_entry(row_of.get(model), best) for model in models)]
        )
    names = model_entries(models, palette)
    if len(models) > _MOST_MODELS_SIDE_BY_SIDE:
        return narrow_tables([[Entry("Model"), *names]], lines, 5)
    return [PageTable(list(zip([Entry("Metric"), *names], *lines, strict=True)))] if models else []


def comparison_table(tests: pl.DataFrame, metric: Metric, ci: float, palette: Palette) -> PageTable:
    """Each model's difference from the baseline, with its test. Any column `on` says which rows a test is on."""
    is_adjusted = tests["model"].n_unique() > 1
    interval = f"{level(ci)} interval"
    if is_adjusted:
        tests = tests.with_columns(lower="lower_adjusted", upper="upper_adjusted")
        interval += ", adjusted"
    p_values = ["below 0.001" if p is not None and p < 0.001 else number(p) for p in tests["p_adjusted"]]
    columns = [
        [Entry("Model"), *model_entries(tests["model"], palette)],
        difference_column(Entry(f"Difference in {in_sentence(metric.name)}", interval), tests),
        column("p-value", p_values, str, "adjusted by Holm's method" if is_adjusted else ""),
        text_column("Verdict", (_VERDICTS.get(outcome, outcome.capitalize()) for outcome in tests["outcome"])),
    ]
    if "on" in tests:
        columns.insert(1, text_column("On", tests["on"]))
    return PageTable(columns)
