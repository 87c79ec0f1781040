"""The curves of scores, and the lift table."""

import polars as pl

from plframe_eval.diagnosis.scored import PANEL
from plframe_eval.plot.curve_charts.calibration_chart import calibration_style
from plframe_eval.plot.curve_charts.curve_panels import CurvePanel, CurveStyle, draw_curves
from plframe_eval.plot.curve_charts.gain_chart import GAIN
from plframe_eval.plot.curve_charts.pr_chart import PR
from plframe_eval.plot.curve_charts.roc_chart import ROC
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import level, percent
from plframe_eval.reporting.measuring.curve_tables import MOST_BANDS, CurveTables
from plframe_eval.reporting.measuring.evidence import MOST_CURVED_CLASSES, Evidence
from plframe_eval.reporting.page import Cell, CellTable, Figures, Section
from plframe_eval.reporting.sections.tables import (
    figure_cells,
)
from plframe_eval.reporting.sentences import quoted


def curve_section(found: Evidence, palette: Palette) -> Section:
    """ROC, precision, gain and calibration, as far as the predictions allow."""
    if not found.curves:
        many = f"Left out: each class's curves, which a report draws for up to {MOST_CURVED_CLASSES} classes."
        return Section(
            "Curves", notes=[many] * (found.choice.task == "multiclass" and found.choice.predictions != "label")
        )
    some, is_binary = next(iter(found.curves.values())), found.choice.task == "binary"
    styles, tables, notes = [ROC, PR, GAIN] if is_binary else [ROC, PR], {}, []
    lead = (
        "ROC, precision and gain show how well the scores put the rows in order."
        if is_binary
        else "Each class against the rest."
    )
    lead += " The dashed line is chance."
    if "calibration" in some.points:
        lead += " Calibration is on its diagonal where probabilities can be taken at face value."
        styles.append(calibration_style(**some.bins))
        if is_binary:
            tables["calibration"] = some.points["calibration"].drop(PANEL)
    if found.ci is not None and some.has_bands:
        lead += f" Bands are {level(found.ci)} intervals at each point."
    elif found.ci is not None:
        notes.append(f"Left out: bands around the curves, which a report draws for up to {MOST_BANDS} binary models.")
    charts = [
        draw_curves(style, [_panel(style, name, own) for name, own in found.curves.items()], found.drawn, palette)
        for style in styles
    ]
    return Section("Curves", lead, [Figures(charts, in_pairs=is_binary)], notes=notes, tables=tables)


def lift_section(found: Evidence) -> Section:
    """The best model's rows in tenths, from the highest scores down."""
    if found.lift is None or not found.lift["lift"].count():
        return Section("Lift")
    titles = ["Tenth", "Rows", "Positives", "Share positive", "Lift", "Positives found so far"]
    rows = [
        [
            Cell(f"{row['bin']}{' (highest)' * (row['bin'] == 1)}"),
            *figure_cells(row, "n", "positives", style=lambda size: f"{size:,.0f}" if size >= 10 else f"{size:.2g}"),
            *figure_cells(row, "rate", style=percent),
            *figure_cells(row, "lift", style="{:.2f}".format),
            *figure_cells(row, "recall", style=percent),
        ]
        for row in found.lift.iter_rows(named=True)
    ]
    top = found.lift.row(0, named=True)
    lead = (
        f"The tenth of the rows that {quoted(found.leader)} scores highest holds {percent(top['recall'])} of the "
        f"positives, {top['lift']:.1f} times its share."
    )
    return Section("Lift", lead, [CellTable(list(map(Cell, titles)), rows)], tables={"lift": found.lift})


def _panel(style: CurveStyle, name: str, tables: CurveTables) -> CurvePanel:
    points, summary = tables.points[style.kind], tables.areas.filter(pl.col("metric") == style.summary.name)
    if style.kind in ("gain", "calibration"):
        summary = tables.areas.filter(metric=ROC.summary.name).drop("lower", "upper", strict=False)
    if style.kind == "calibration":
        gap, count = (pl.col("observed") - pl.col("predicted")).abs(), pl.col("count")
        errors = points.group_by("model").agg(value=(gap * count).sum() / count.sum())
        summary = summary.drop("value").join(errors, on="model", how="left")
    return CurvePanel(name and f"{name} against the rest", points, summary)
