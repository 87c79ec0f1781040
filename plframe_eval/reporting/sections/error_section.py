"""The errors of predicted numbers."""

import polars as pl

from plframe_eval.errors import counted
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import percent
from plframe_eval.plot.residual_chart import residual_chart
from plframe_eval.reporting.measuring.breakdowns import FEW_ROWS
from plframe_eval.reporting.measuring.evidence import Evidence
from plframe_eval.reporting.page import Cell, CellTable, Figures, Section
from plframe_eval.reporting.sections.tables import (
    figure_cells,
)
from plframe_eval.reporting.sentences import quoted

_OVERDISPERSED = 2


def error_section(found: Evidence, palette: Palette) -> Section:
    """The residuals against the predictions."""
    if found.residuals is None:
        return Section("Errors")
    lead = "A good model's errors scatter evenly around zero, whatever it predicts."
    if found.counts is not None:
        lead = "A good model's errors average zero, whatever it predicts. Those of counts grow with the prediction."
    return Section("Errors", lead, [Figures([residual_chart(found.residuals, found.drawn, palette, found.target)])])


def count_section(found: Evidence) -> Section:
    """The best model's predictions of counts against the actual ones, from the smallest to the largest."""
    if found.counts is None or (bins := found.counts.filter(pl.col("model") == found.leader)).is_empty():
        return Section("Counts")
    has_zeros, model = bool(bins["zero_share"].sum()), quoted(found.leader)
    header = [Cell("Prediction"), Cell("Rows"), Cell("Mean predicted"), Cell("Mean actual")]
    header += [Cell("Actual zeros")] * has_zeros + [Cell("Dispersion", "1 for Poisson counts")]
    rows = [
        [
            Cell(_range(row["start"], row["end"])),
            Cell(f"{row['n']:,}"),
            *figure_cells(row, "predicted", "actual"),
            *figure_cells(row, *["zero_share"] * has_zeros, style=percent),
            *figure_cells(row, "dispersion", style="{:,.1f}".format),
        ]
        for row in bins.iter_rows(named=True)
    ]
    lead = f"The rows by what {model} predicts. Dispersion is the mean squared error over the mean prediction."
    sizeable = bins.filter(pl.col("n") >= FEW_ROWS).drop_nulls("dispersion")
    if sizeable.height and (sizeable["dispersion"] > _OVERDISPERSED).all():
        lead += " It is well above 1 throughout, so ranges that assume Poisson counts would be too narrow."
    warnings = [
        f"{quoted(name)} predicts less than 0 in {counted(size, 'row')}, though {quoted(found.target)} never is."
        for name, size in found.counts.filter(pl.col("start").is_null())["model", "n"].iter_rows()
    ]
    return Section("Counts", lead, [CellTable(header, rows)], warnings=warnings, tables={"counts": found.counts})


def _range(start: float | None, end: float | None) -> str:
    if start is None:
        return "below 0"
    return f"{start:,.12g} and more" if end is None else f"{start:,.12g} to {end:,.12g}"
