"""Ranked lists, read to several depths."""

from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.ordered_lines import line_panel
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import arranged, untitled
from plframe_eval.reporting.measuring.evidence import Evidence
from plframe_eval.reporting.page import Figures, Section


def list_section(found: Evidence, palette: Palette) -> Section:
    """The first metric at several cutoffs."""
    if found.cutoffs is None or not found.cutoffs["value"].count():
        return Section("Ranked lists")
    title = title_of(found.first.function.__name__)
    drawn = line_panel(
        found.cutoffs.rename({"k": "at"}).drop("n"), found.drawn, palette, ("Cutoff k", title), (560, 240)
    )
    lead = f"{title} when only the first k items of each list are read. Where lines cross, the best model depends on k."
    return Section(
        "Ranked lists",
        lead,
        [Figures([untitled(arranged([drawn], f"{title} by cutoff"))])],
        tables={"cutoffs": found.cutoffs},
    )
