"""The slices that the user named, and the weak ones that a search found."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
# A slice and the rest, in each of two halves.
_FEWEST_SEARCHED = 4 * FEW_ROWS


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
        order = pl.DataFrame({PANEL: sliced.shown}, schema={PANEL: pl.get_index_type()}).join(
            sliced.values, on=PANEL, maintain_order="left_right"
        )
        keys = sliced.keys[order[PANEL]]
        # A trailing space keeps a slice called "value" apart from the results.
        keys.columns = [f"{name} " for name in keys.columns]
        parts.append(Figures([untitled(plot.metrics(keys.hstack(order.drop(PANEL)), max_slices=MOST_SLICES))]))
    else:
        notes.append(f"Left out: the chart of the slices, which has room for {_MOST_DRAWN_MODELS} models.")

    lead = f"{title_of(metric.name)} by {by}"
    if metric.higher_is_better is not None:
        lead += ", worst first" + f" for {quoted(found.leader)}" * (len(models) > 1)
    summary = list(_standout(found, names, by))
    if not summary and metric.higher_is_better is not None and len(names) > 1:
        lead += ". Some slice must come first, and that one was not shown to be worse than the rest"
    return Section("Slices", f"{lead}.", parts, summary, notes=notes, tables={"slices": sliced.tidy(sliced.values)})


def _standout(found: Evidence, names: Sequence[str], by: str) -> Iterator[str]:
    """The sentence on a slice that is weak, or else on one that is at least clearly worse than the rest."""
    model = quoted(found.leader)
    if (weak := found.weakest) is not None:
        yield (
            f"For {model}, the weakest slice by {by} is {quoted(names[weak[PANEL]])}: "
            f"in those {counted(weak['n'], 'row')} {_figures(weak, found.searched)}.{_doubt(found.searched)}"
        )
    elif (low := found.lowest) is not None:
        yield (
            f"The {in_sentence(found.first.name)} of {model} is {number(low['value'])} where {by} is "
            f"{quoted(names[low[PANEL]])}, against {number(low['rest_value'])} in the rest. That is more than chance, "
            "but those rows may be harder for any model."
        )


def _doubt(metric: Metric) -> str:
    """A predicted number does not say how far the truth scatters around it, so noise looks like weakness."""
    return " Those rows may be noisier for any model." if metric.takes == "number" else ""


def _figures(weak: Mapping[str, Any], metric: Metric) -> str:
    """What shows a slice to be weak."""
    value = (
        f"its {in_sentence(metric.name)} is {number(weak['value'])}, against {number(weak['rest_value'])} in the rest"
    )
    if metric.takes != "probability" or weak["excess"] is None:
        return value
    fault = {
        "more loss": "their log loss is {} more than they themselves expect",
        "less loss": "they are too timid, and their log loss is {} less than they themselves expect",
        "too high": "on average they are {} too high",
        "too low": "on average they are {} too low",
    }[weak["fault"]]
    return f"{value}, and its probabilities are off: {fault.format(number(weak['excess']))}"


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
    """The conditions under which the best model is clearly weak."""
    if found.weak is None:
        return Section("Weak slices")
    metric, (columns, table) = found.searched, found.weak
    model, title, tables = (
        quoted(found.leader),
        in_sentence(metric.name),
        {"weak_slices": table.drop("fault", "excess")},
    )
    if max(found.values.filter(pl.col("model") == found.leader)["n"], default=0) < _FEWEST_SEARCHED:
        too_few = f"Left out: the search for weak slices, which takes {_FEWEST_SEARCHED} rows at least."
        return Section("Weak slices", notes=[too_few], tables=tables)
    if table.is_empty():
        nothing = f"A search of {joined(columns)} found no slice in which {model} is clearly weak, by its {title}."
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
    where = (
        f"where {_in_words(worst['slice'])}: in that {percent(worst['share'])} of the rows {_figures(worst, metric)}"
    )
    if worst["fault"] is None:
        summary = f"{model} gets clearly poorer results {where}. Those rows may be harder for any model."
        standard = "on the other rows"
    else:
        summary, standard = f"{model} does worst {where}.{_doubt(metric)}", "its own predictions lead one to expect"
    lead = (
        f"Where {model} does clearly worse than {standard}, by a search of {joined(columns, 12)}. The slices were "
        "found on one half of the rows and are measured on the other, so the search's luck is not in their figures. "
        "They may overlap."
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
