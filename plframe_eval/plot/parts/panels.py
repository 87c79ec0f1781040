"""Panels: their data, their titles, and their arrangement into one chart of bounded size."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import altair as alt
import polars as pl

from plframe_eval.plot.parts.palette import GREY
from plframe_eval.plot.parts.wording import inert

Chart: TypeAlias = alt.LayerChart | alt.ConcatChart

MOST_VALUES = 12_000
"""How many numbers a chart may hold. With its panels and names, that stays under 500 kB of indented JSON."""
_TITLE: dict[str, Any] = {"anchor": "start", "subtitleColor": GREY, "subtitleFontSize": 11}


def arranged(panels: Sequence[alt.LayerChart], title: str, notes: Iterable[str] = (), *, columns: int = 3) -> Chart:
    """One panel as it is, so that it takes further layers and a new size; several as a grid."""
    notes = list(notes)
    chart: Chart
    if len(panels) == 1:
        chart = panels[0]
        if isinstance(own := chart.title, alt.TitleParams):
            notes = [
                " ".join(own["text"]) + (f". {own['subtitle']}" if own["subtitle"] is not alt.Undefined else ""),
                *notes,
            ]
    else:
        chart = alt.concat(*panels, columns=2 if len(panels) == 4 and columns == 3 else columns, spacing=28)
    lines = [line for note in notes for line in textwrap.wrap(inert(note, 400), 90)]
    heading = alt.TitleParams(inert(title, 80), subtitle=lines or alt.Undefined, **_TITLE)
    heading.frame, heading.offset = "group" if len(panels) == 1 else "bounds", 10 if len(panels) == 1 else 16
    return chart.properties(title=heading, description=inert(". ".join([title, *notes]), 600))


def untitled(chart: Chart) -> Chart:
    """For a chart under a heading of its own. The notes stay."""
    notes = chart["title"]["subtitle"]
    if not isinstance(notes, list):
        return chart.properties(title="")
    return chart.properties(title=alt.TitleParams(notes, anchor="start", color=GREY, fontSize=11, fontWeight="normal"))


def panel(
    layers: Sequence[Any], width: int, height: int, title: str = "", subtitle: str = "", *, remark: str = ""
) -> alt.LayerChart:
    """A `remark` says why there is nothing to draw. Legends hold the panel's own figures, so they are never shared."""
    if remark:
        words = fixed(remark=[remark]).mark_text(x=width / 2, y=height / 10, color=GREY, fontSize=12)
        layers = [*layers, words.encode(text="remark:N")]
    chart = alt.LayerChart(layer=list(layers), width=width, height=height)
    if title:
        lines = textwrap.wrap(inert(title, width // 4), width // 6) or [" "]
        below = inert(subtitle, width // 5) or alt.Undefined
        chart.title = alt.TitleParams(lines, subtitle=below, fontSize=12, frame="group", **_TITLE)
    own = dict.fromkeys(["color", "stroke", "strokeDash", "shape", "size", "opacity"], "independent")
    resolved: alt.LayerChart = chart.resolve_scale(**own)  # type: ignore[arg-type]
    return resolved


def packed(points: pl.DataFrame, keys: Sequence[str], *, digits: int = 4) -> alt.Chart:
    """A chart of the points, stored as a row of lists for each value of `keys` so that no name is repeated."""
    fields = [name for name in points.columns if name not in keys]
    short = points.with_columns(_rounded(points[name], digits) for name in fields if points[name].dtype.is_float())
    rows = short.group_by(keys, maintain_order=True).agg(fields) if keys else short.select(pl.all().implode())
    chart: alt.Chart = alt.Chart(rows).transform_flatten(list(fields))
    return chart


def fixed(**fields: Any) -> alt.Chart:
    """A chart of a few constants, given as a list for each field."""
    return alt.Chart(pl.DataFrame(fields, strict=False))


def side(panels: int) -> int:
    """The width and height of a square panel."""
    return 300 if panels == 1 else 240 if panels == 2 else 200


def evenly(count: int, most: int) -> list[int]:
    """At most `most` positions below `count`, with the first and the last."""
    most = max(most, 2)
    return list(range(count)) if count <= most else [round(at * (count - 1) / (most - 1)) for at in range(most)]


def _rounded(values: pl.Series, digits: int) -> pl.Series:
    """JSON has no infinity and no NaN. Digits count from where the values start to differ."""
    finite = [one for one in values if one is not None and math.isfinite(one)]
    if finite and (span := max(finite) - min(finite)) and math.isfinite(span):
        digits += max(math.floor(math.log10(max(map(abs, finite)) / span)), 0)
    short = [float(f"{one:.{digits}g}") if one is not None and math.isfinite(one) else None for one in values]
    return pl.Series(values.name, short, pl.Float64)
