"""Panels: their data, their titles, and their arrangement into one chart of bounded size."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import altair as alt
import polars as pl

from plframe_eval.plot.parts.palette import GREY
from plframe_eval.plot.parts.wording import inert

Chart: TypeAlias = alt.LayerChart | alt.ConcatChart
T = TypeVar("T", list[Any], pl.Series)

MOST_VALUES = 12_000
"""How many numbers a chart may hold. With its panels and names, that stays under 500 kB of indented JSON."""
_TITLE: dict[str, Any] = {"anchor": "start", "subtitleColor": GREY, "subtitleFontSize": 11}
_LEGENDS: dict[str, Any] = dict.fromkeys(["color", "stroke", "strokeDash", "shape", "size", "opacity"], "independent")
_OWN_LEGENDS = alt.Resolve(scale=alt.ScaleResolveMap(**_LEGENDS))


def arranged(panels: Sequence[alt.LayerChart], title: str, notes: Iterable[str] = (), *, columns: int = 0) -> Chart:
    """The finished chart. One panel stays as it is, so that it takes further layers and a new size."""
    notes, is_alone = list(notes), len(panels) == 1
    chart: Chart = panels[0] if is_alone else alt.ConcatChart(columns=columns or across(len(panels)), spacing=28)
    if not is_alone:
        # Altair's constructors copy their parts several times over, which would take most of a chart's time.
        chart.concat = list(panels)
    elif isinstance(own := chart.title, alt.TitleParams):
        heading = own["text"] if isinstance(own["text"], str) else " ".join(own["text"])
        notes.insert(0, heading + ("" if own["subtitle"] is alt.Undefined else f". {own['subtitle']}"))
    place: dict[str, Any] = {"frame": "group", "offset": 10} if is_alone else {"frame": "bounds", "offset": 16}
    lines = [line for note in notes for line in textwrap.wrap(inert(note, 400), 90)]
    chart.title = alt.TitleParams(inert(title, 80), subtitle=lines or alt.Undefined, **_TITLE | place)
    chart.description = inert(". ".join([title, *notes]), 600)
    return chart


def untitled(chart: Chart) -> Chart:
    """The same chart, changed to have only its notes above it, for a place under a heading of its own."""
    # Even a shallow copy goes through Altair's constructors, which copy every layer several times.
    notes = chart["title"]["subtitle"]
    small: dict[str, Any] = {"anchor": "start", "color": GREY, "fontSize": 11, "fontWeight": "normal"}
    chart.title = alt.TitleParams(_title_text(notes), **small) if isinstance(notes, list) else ""
    return chart


def panel(
    layers: Sequence[Any], width: int, height: int, title: str = "", subtitle: str = "", *, remark: str = ""
) -> alt.LayerChart:
    """Layers on one pair of axes, with legends of their own. A `remark` says why there is nothing to draw."""
    chart = alt.LayerChart(width=width, height=height, resolve=_OWN_LEGENDS.copy())
    chart.layer = list(layers)
    if remark:
        words = fixed(remark=[remark]).mark_text(x=width / 2, y=height / 10, color=GREY, fontSize=12)
        chart.layer.append(words.encode(alt.Text("remark:N")))
    if title:
        lines = textwrap.wrap(inert(title, width // 4), width // 6) or [" "]
        below = inert(subtitle, width // 5) or alt.Undefined
        chart.title = alt.TitleParams(_title_text(lines), subtitle=below, fontSize=12, frame="group", **_TITLE)
    return chart


def across(panels: int) -> int:
    """How many panels stand in a row."""
    return 2 if panels in (2, 4) else min(panels, 3)


def first_of(values: T, most: int, nouns: str, notes: list[str]) -> T:
    """The first `most` values. If there were more, a note is added that says so."""
    if len(values) > most:
        notes.append(f"The first {most} of {len(values):,} {nouns}")
    return values[:most]


def packed(points: pl.DataFrame, keys: Sequence[str], *, digits: int = 4) -> alt.Chart:
    """A chart of the points, stored as a row of lists for each value of `keys` so that no name is repeated."""
    fields = [name for name in points.columns if name not in keys]
    short = points.with_columns(_rounded(points[name], digits) for name in fields if points[name].dtype.is_float())
    rows = short.group_by(keys, maintain_order=True).agg(fields) if keys else short.select(pl.all().implode())
    return alt.Chart(_inline(rows), transform=[alt.FlattenTransform(flatten=fields)])


def fixed(**fields: Any) -> alt.Chart:
    """A chart of a few constants, given as a list for each field."""
    return alt.Chart(_inline(pl.DataFrame(fields, strict=False)))


def dashed_rule(position: alt.X | alt.Y, at: Sequence[float]) -> alt.Chart:
    """Dashed lines across a panel, at these values of an axis."""
    rule: alt.Chart = fixed(**{position["shorthand"][:-2]: at}).mark_rule(color=GREY, strokeDash=[3, 3])
    return rule.encode(position)


def side(panels: int) -> int:
    """The width and height of a square panel."""
    return 300 if panels == 1 else 240 if panels == 2 else 200


def evenly(count: int, most: int) -> list[int]:
    """At most `most` positions below `count`, with the first and the last."""
    most = max(most, 2)
    return list(range(count)) if count <= most else [round(at * (count - 1) / (most - 1)) for at in range(most)]


def _title_text(lines: list[str]) -> str | list[str]:
    # VegaFusion would parse a list of one line as an expression.
    return lines[0] if len(lines) == 1 else lines


def _inline(rows: pl.DataFrame) -> Any:
    """The rows as part of the chart itself, out of reach of Altair's data transformers, few of which can hold lists."""
    return alt.default_data_transformer(rows, max_rows=len(rows))


def _rounded(values: pl.Series, digits: int) -> pl.Series:
    """The values to `digits` from where they start to differ, and null for those that JSON cannot hold."""
    finite = [one for one in values if one is not None and math.isfinite(one)]
    if finite and (span := max(finite) - min(finite)) and math.isfinite(span):
        digits += max(math.floor(math.log10(max(map(abs, finite)) / span)), 0)
    short = [float(f"{one:.{digits}g}") if one is not None and math.isfinite(one) else None for one in values]
    return pl.Series(values.name, short, pl.Float64)
