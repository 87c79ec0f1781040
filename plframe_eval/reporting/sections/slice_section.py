"""The section on slices, with the worst first."""

import polars as pl

from plframe_eval import plot
from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.diagnosis.scored import PANEL, Scored
from plframe_eval.errors import counted
from plframe_eval.metrics import Metric
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.plot.parts.wording import in_sentence, number
from plframe_eval.reporting.measuring import Measurer
from plframe_eval.reporting.page import Cell, Section
from plframe_eval.reporting.sections.cautions import FEW_ROWS
from plframe_eval.reporting.sections.tables import in_parts, model_cell, value_cell
from plframe_eval.reporting.sentences import joined, quoted

_MOST_SLICES = 20
_MOST_DRAWN_MODELS = 4


def slices_section(sliced: Scored, metric: Metric, measurer: Measurer) -> tuple[Section, list[str]]:
    """The section, and a sentence for the summary."""
    title = in_sentence(metric.name)
    every = measurer.table(sliced, [metric])
    means = every.group_by(PANEL).agg(pl.mean("value"), pl.max("n"))
    ranking = means.sort("value", PANEL, descending=[not metric.higher_is_better, False], nulls_last=True)
    defined = ranking.drop_nulls("value")
    points = []
    if ranking.height > _MOST_SLICES:
        # The extremes of many tiny slices are noise, and would crowd out those that matter.
        sizeable = defined.filter(pl.col("n") >= FEW_ROWS)
        if 0 < sizeable.height < defined.height:
            small = counted(defined.height - sizeable.height, "slice")
            points.append(f"Left out for having fewer than {FEW_ROWS} rows: {small}.")
            ranking = sizeable
        ranking = ranking.head(_MOST_SLICES)
        shown_of = f"Shown: {ranking.height} of {counted(means.height, 'slice')}."
        points.insert(0, f"{shown_of} Among so many, the worst owe some of their place to chance.")
    if lacking := means["value"].null_count():
        keys = sliced.slices[means.filter(pl.col("value").is_null())[PANEL].sort().head(3)].select(sliced.keys)
        some = f"{':' if lacking <= 3 else ', such as'} {joined(map(quoted, slice_names(keys)))}"
        points.append(f"{title_of(metric.name)} is undefined in {counted(lacking, 'slice')}{some}.")
    if ranking.is_empty():
        return Section("Slices"), []

    shown, models = sliced.only(ranking[PANEL]), sliced.models
    rows = int(ranking["n"].sum()) * len(models)
    values = measurer.values(shown, [metric], rows, " in the slices").sort(PANEL, maintain_order=True)
    found = {(row[PANEL], row["model"]): row for row in values.iter_rows(named=True)}
    names, by, palette = slice_names(shown.slices.select(shown.keys)), ", ".join(sliced.by), Palette.of(models)
    lines = [
        [Cell(name), Cell(f"{size:,}"), *(value_cell(found.get((at, model))) for model in models)]
        for at, (name, size) in enumerate(zip(names, ranking["n"], strict=True))
    ]
    tables = in_parts([Cell(by), Cell("Rows"), *(model_cell(one, palette) for one in models)], lines, most=6, fixed=2)
    charts = []
    if len(models) <= _MOST_DRAWN_MODELS:
        keys = shown.slices.select(shown.keys)[values[PANEL]]
        # A trailing space keeps a slice called "value" apart from the results.
        keys.columns = [f"{name} " for name in sliced.by]
        in_order = pl.col("model").replace_strict(models, range(len(models)))
        table = keys.hstack(values).sort(PANEL, in_order).drop(PANEL)
        charts.append(untitled(plot.metrics(table, max_slices=_MOST_SLICES)))
    else:
        measurer.notes.append(f"Left out: the chart of the slices, which has room for {_MOST_DRAWN_MODELS} models.")

    of_models = " on the mean of the models" if len(models) > 1 else ""
    section = Section("Slices", f"{title_of(metric.name)} by {by}, worst first{of_models}.", points, tables, charts)
    if ranking["value"].count() < 2:
        return section, []
    worst = f"{number(ranking['value'][0])} on {counted(ranking['n'][0], 'row')}"
    return section, [
        f"The weakest slice by {by} is {quoted(names[0])}, where the {'mean ' * (len(models) > 1)}{title} is {worst}."
    ]
