"""The slices that the user named, and the weak ones that a search found."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval import plot
from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.diagnosis.scored import PANEL
from plframe_eval.errors import counted
from plframe_eval.metrics.declaration import Metric, title_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.plot.parts.wording import in_sentence, number, percent
from plframe_eval.reporting.measuring.breakdowns import FEW_ROWS, MOST_SLICES, Breakdown
from plframe_eval.reporting.measuring.evidence import Evidence
from plframe_eval.reporting.page import Cell, CellTable, Figures, Points, Section
from plframe_eval.reporting.sections.tables import (
    difference_cell,
    figure_cells,
    in_parts,
    model_cell,
    value_cell,
)
from plframe_eval.reporting.sentences import joined, quoted

_MOST_DRAWN_MODELS = 4


def slice_section(found: Evidence, palette: Palette) -> Section:
    """The first metric in the slices, from the best model's worst one on."""
    if (sliced := found.slices) is None:
        return Section("Slices")
    metric, models, names, by = found.first, found.drawn, sliced.names, ", ".join(sliced.keys.columns)
    own = sliced.values.filter(pl.col("model") == found.leader)
    points = list(_left_out(sliced, own, metric))
    parts: list[Points | CellTable | Figures] = [Points(points)] if points else []
    parts += breakdown_tables(sliced, names, by, models, palette)
    notes = []
    if len(models) <= _MOST_DRAWN_MODELS:
        order = pl.DataFrame({PANEL: sliced.shown}, schema={PANEL: pl.UInt32}).join(
            sliced.values, on=PANEL, maintain_order="left_right"
        )
        keys = sliced.keys[order[PANEL]]
        # A trailing space keeps a slice called "value" apart from the results.
        keys.columns = [f"{name} " for name in keys.columns]
        parts.append(Figures([untitled(plot.metrics(keys.hstack(order.drop(PANEL)), max_slices=MOST_SLICES))]))
    else:
        notes.append(f"Left out: the chart of the slices, which has room for {_MOST_DRAWN_MODELS} models.")

    lead, summary = f"{title_of(metric.name)} by {by}", []
    if metric.higher_is_better is not None:
        lead += ", worst first" + f" for {quoted(found.leader)}" * (len(models) > 1)
        if own.filter(pl.col(PANEL).is_in(sliced.shown))["value"].count() > 1:
            worst = own.row(by_predicate=pl.col(PANEL) == sliced.shown[0], named=True)
            size, unit = _size(own)
            summary.append(
                f"For {quoted(found.leader)}, the weakest slice by {by} is {quoted(names[sliced.shown[0]])}, where the "
                f"{in_sentence(metric.name)} is {number(worst['value'])} on {counted(worst[size], unit)}."
            )
    return Section("Slices", f"{lead}.", parts, summary, notes=notes, tables={"slices": sliced.tidy(sliced.values)})


def breakdown_tables(
    sliced: Breakdown, names: Sequence[str], heading: str, models: Sequence[str], palette: Palette
) -> list[CellTable]:
    """A row for each slice that is shown, and a column for each model."""
    shown, (size, unit) = sliced.values.filter(pl.col(PANEL).is_in(sliced.shown)), _size(sliced.values)
    rows = {(row[PANEL], row["model"]): row for row in shown.iter_rows(named=True)}
    sizes = dict(shown.group_by(PANEL).agg(pl.max(size)).iter_rows())
    lines = [
        [Cell(names[at]), Cell(f"{sizes.get(at, 0):,}"), *(value_cell(rows.get((at, model))) for model in models)]
        for at in sliced.shown
    ]
    header = [Cell(heading), Cell(f"{unit.capitalize()}s"), *(model_cell(one, palette) for one in models)]
    return in_parts(header, lines, most=6, fixed=2)


def weak_section(found: Evidence) -> Section:
    """The conditions under which the best model does clearly worse than on the other rows."""
    if found.weak is None:
        return Section("Weak slices")
    metric, columns, table = found.weak
    model, title, tables = quoted(found.leader), in_sentence(metric.name), {"weak_slices": table}
    if table.is_empty():
        nothing = f"A search of {joined(columns)} found no slice in which the {title} of {model} is clearly worse."
        return Section("Weak slices", summary=[nothing], tables=tables)
    header = [
        Cell("Rows where"),
        Cell("Share of rows"),
        Cell(title_of(metric.name)),
        Cell("On the rest"),
        Cell("Difference"),
    ]
    rows = [
        [
            Cell(row["slice"], style="code"),
            *figure_cells(row, "share", style=percent),
            *figure_cells(row, "value", "rest_value"),
            difference_cell(row),
        ]
        for row in table.iter_rows(named=True)
    ]
    worst = table.row(0, named=True)
    summary = (
        f"{model} does worst where {_in_words(worst['slice'])}: in that {percent(worst['share'])} of the rows "
        f"its {title} is {number(worst['value'])}, against {number(worst['rest_value'])} in the rest."
    )
    lead = (
        f"Where {model} does clearly worse, by a search of {joined(columns, 12)}. The slices were found on one half of "
        "the rows and are measured on the other, so they are not flukes of the search. They may overlap."
    )
    return Section("Weak slices", lead, [CellTable(header, rows)], [summary], tables=tables)


def _size(values: pl.DataFrame) -> tuple[str, str]:
    """The column that says how much a value rests on, and what it counts."""
    return ("n_queries", "list") if "n_queries" in values.columns else ("n", "row")


def _in_words(condition: str) -> str:
    """A condition in SQL, as it reads in a sentence."""

    def plain(token: re.Match[str]) -> str:
        text = token[0]
        if text[0] not in "\"'":
            return {">=": "≥", "<=": "≤"}.get(text, text.lower())
        inner = text[1:-1].replace(2 * text[0], text[0])
        return inner if text[0] == '"' else quoted(inner)

    return re.sub(r""""(?:[^"]|"")*"|'(?:[^']|'{2})*'|[<>]=|\b[A-Z]{2,}\b""", plain, condition)


def _left_out(sliced: Breakdown, own: pl.DataFrame, metric: Metric) -> Iterator[str]:
    if len(sliced.shown) < sliced.keys.height:
        shown_of = f"Shown: {len(sliced.shown)} of {counted(sliced.keys.height, 'slice')}."
        yield f"{shown_of} Among so many, the worst owe some of their place to chance."
        small = own.drop_nulls("value").filter(pl.col("n") < FEW_ROWS).height
        if 0 < small < own["value"].count():
            yield f"Left out for having fewer than {FEW_ROWS} rows: {counted(small, 'slice')}."
    if lacking := own["value"].null_count():
        names = slice_names(sliced.keys[own.filter(pl.col("value").is_null())[PANEL].head(3)])
        some = f"{':' if lacking <= 3 else ', such as'} {joined(map(quoted, names))}"
        yield f"{title_of(metric.name)} is undefined in {counted(lacking, 'slice')}{some}."
