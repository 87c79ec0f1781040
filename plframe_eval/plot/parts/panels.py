"""Panels: their data, their titles, and their arrangement into one chart of bounded size.

A panel is one pair of axes with its layers. A chart is one panel or a grid of them, under a title and some notes. The
notes say, among other things, what was left out to keep the chart small.

Throughout `plot/`, channels are built whole, as in `alt.X("a:Q", scale=...)`. Altair's shorter forms are slow: chaining
`.scale(...)` takes a millisecond, and `encode(x="a:Q")` several.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import altair as alt
import polars as pl

from plframe_eval.errors import InputError, listing
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.spans import is_calendar
from plframe_eval.plot.parts.canvas import USUAL, Canvas
from plframe_eval.plot.parts.palette import MUTED, by_background
from plframe_eval.plot.parts.wording import inert

Chart: TypeAlias = alt.LayerChart | alt.ConcatChart
T = TypeVar("T", list[Any], pl.Series)

MOST_VALUES = 12_000
"""How many numbers a chart may hold. With its panels and names, that stays under 500 kB of indented JSON."""
MOST_PANELS = 12
LEAST_LANE = 12
"""The pixels that one label needs across its axis, so as not to overlap the next."""
# In pixels, what an axis adds to a panel's width.
_PANEL_MARGIN = 60
# In pixels, the room that the title of a chart, a panel or an axis has, however small the panel is.
_LEAST_TEXT_WIDTH = 200
_LEAST_HEADING_WIDTH = 140
_LEAST_AXIS_ROOM = 90
# In pixels, the mean width of a character.
_TITLE_CHARACTER = 7
_NOTE_CHARACTER = 5
# In characters. Longer lines are hard to read.
_LONGEST_LINE = 90
_TITLE: dict[str, Any] = {"anchor": "start", "subtitleColor": MUTED, "subtitleFontSize": 11}
_CHANNELS_WITH_LEGENDS = ["color", "stroke", "strokeDash", "shape", "size", "opacity"]


def arranged(
    panels: Sequence[alt.LayerChart], title: str, notes: Iterable[str] = (), *, columns: int = 0, canvas: Canvas = USUAL
) -> Chart:
    """The finished chart, under `title` unless the canvas has one. One panel stays as it is, to take further layers."""
    notes = list(notes)
    panels = panels or [empty_panel(canvas=canvas)]
    columns = columns or panels_per_row(len(panels))
    row_width = sum(drawn["width"] + _PANEL_MARGIN for drawn in panels[:columns])
    chart: Chart
    place: dict[str, Any] = {"frame": "group", "offset": 10}
    if len(panels) > 1:
        if canvas.fills_container:
            raise InputError(
                f'width="container" is for a chart of one panel, as Vega-Lite fits no others; this has {len(panels)}. '
                "Pass each panel's width in pixels, such as width=250."
            )
        chart = alt.ConcatChart(columns=columns, spacing=28)
        # Altair's constructors copy their parts several times over, which would take most of a chart's time.
        chart.concat = list(panels)
        place = {"frame": "bounds", "offset": 16}
    else:
        chart = panels[0]
        if canvas.fills_container:
            chart.width = "container"
            place["frame"] = "bounds"
        # The chart's title takes the place of the panel's, which becomes the first note.
        if isinstance(heading := chart.title, alt.TitleParams):
            text = heading["text"] if isinstance(heading["text"], str) else " ".join(heading["text"])
            notes.insert(0, text if heading["subtitle"] is alt.Undefined else f"{text}. {heading['subtitle']}")

    title = inert(title, 80)
    room = max(canvas.text_room(row_width), _LEAST_TEXT_WIDTH)
    note_length = min(room // _NOTE_CHARACTER, _LONGEST_LINE)
    note_lines = [line for note in notes for line in textwrap.wrap(inert(note, 400), note_length)]
    heading_lines = _wrapped(title if canvas.title is None else canvas.title, room // _TITLE_CHARACTER)
    if heading_lines:
        chart.title = alt.TitleParams(
            _title_text(heading_lines), subtitle=note_lines or alt.Undefined, **_TITLE, **place
        )
    else:
        chart.title = _notes_alone(note_lines, **place)
    chart.description = inert(". ".join([canvas.title or title, *notes]), 600)
    return chart


def untitled(chart: Chart) -> Chart:
    """The same chart, changed to have only its notes above it, for a place under a heading of its own."""
    # Even a shallow copy goes through Altair's constructors, which copy every layer several times.
    notes = chart["title"]["subtitle"]
    chart.title = _notes_alone(notes if isinstance(notes, list) else [])
    return chart


def panel(
    layers: Sequence[Any], width: int, height: int, title: str = "", subtitle: str = "", *, remark: str = ""
) -> alt.LayerChart:
    """Layers on one pair of axes, with legends of their own. A `remark` says why there is nothing to draw."""
    chart = alt.LayerChart(width=width, height=height)
    chart.resolve = alt.Resolve(scale=dict.fromkeys(_CHANNELS_WITH_LEGENDS, "independent"))
    chart.layer = list(layers)
    if remark:
        words = constants(remark=[remark]).mark_text(x=width / 2, y=height / 10, color=MUTED, fontSize=12)
        chart.layer.append(words.encode(alt.Text("remark:N")))
    if title:
        room = max(width, _LEAST_HEADING_WIDTH)
        lines = textwrap.wrap(inert(title, room // 4), room // 6) or [" "]
        below = inert(subtitle, room // 5) or alt.Undefined
        chart.title = alt.TitleParams(_title_text(lines), subtitle=below, fontSize=12, frame="group", **_TITLE)
    return chart


def empty_panel(remark: str = "No rows", canvas: Canvas = USUAL) -> alt.LayerChart:
    return panel([], *canvas.size(300, 100), remark=remark)


def why_blank(rows: pl.DataFrame) -> str:
    """The remark for a panel of these rows if none has a `value`, and otherwise nothing."""
    if rows.is_empty():
        return "No rows"
    return "" if rows["value"].count() else "Undefined"


def panels_per_row(n_panels: int) -> int:
    return 2 if n_panels == 4 else min(n_panels, 3)


def packed(points: pl.DataFrame, *keys: str, digits: int = 6) -> alt.Chart:
    """A chart of the points, stored as a row of lists for each value of `keys` so that no name is repeated."""
    fields = points.drop(keys).columns
    short = points.with_columns(_rounded(points[name], digits) for name in fields if points[name].dtype.is_float())
    rows = short.group_by(keys, maintain_order=True).agg(fields) if keys else short.select(pl.all().implode())
    return alt.Chart(_inline(rows), transform=[alt.FlattenTransform(flatten=fields)])


def constants(**fields: Any) -> alt.Chart:
    """A chart of a few constants, given as a list for each field."""
    return alt.Chart(_inline(pl.DataFrame(fields, strict=False)))


def grid_axis(**properties: Any) -> alt.Axis:
    """An axis with a grid. Dark themes' grids are bright enough to hide a dashed line, so there it is dimmed."""
    return alt.Axis(gridOpacity=by_background(1, 0.4), labelSeparation=4, **properties)


def fitted_title(title: str, pixels: int) -> str | list[str]:
    """An axis' title, in several lines if it would run far past an axis of this length."""
    return _title_text(_wrapped(title, max(pixels, _LEAST_AXIS_ROOM) // _NOTE_CHARACTER) or [""])


def value_axis(title: str, most: int) -> alt.Axis:
    """The axis of a metric's values, with its title cut to `most` characters."""
    return grid_axis(title=inert(title, most), tickCount=5)


def dashed_rule(position: alt.X | alt.Y, at: Sequence[float]) -> alt.Chart:
    """Dashed lines across a panel, at these values of an axis."""
    field = position["shorthand"].removesuffix(":Q")
    rule: alt.Chart = constants(**{field: at}).mark_rule(color=MUTED, strokeDash=[3, 3])
    return rule.encode(position)


def clock_time(times: pl.Series) -> pl.Series:
    """Dates and datetimes as the milliseconds of their own clock, which a chart reads as UTC. Other types stay."""
    if times.dtype == pl.Datetime:
        times = times.dt.replace_time_zone(None)
    return times.dt.epoch("ms") if is_calendar(times.dtype) else times


def result_of(source: str, table: Frame, columns: Sequence[str]) -> pl.DataFrame:
    """The user's table in memory, unless it lacks one of the `columns` that a result of the function `source` has."""
    query = as_lazy(table)
    names = query.collect_schema().names()
    if not set(columns).issubset(names):
        raise InputError(
            f"expected a result of {source}, with the columns {listing(columns)}; found {listing(names) or 'none'}."
        )
    return query.collect()


def distinct(values: pl.Series) -> list[Any]:
    """The distinct values, in the order in which they first appear."""
    return values.unique(maintain_order=True).to_list()


def first_of(values: T, most: int, nouns: str, notes: list[str]) -> T:
    """The first `most` values. If there were more, a note is added that says so."""
    if len(values) > most:
        notes.append(f"The first {most} of {len(values):,} {nouns}")
    return values[:most]


def evenly(count: int, most: int) -> list[int]:
    """At most `most` evenly spaced positions below `count`, with the first and the last."""
    most = max(most, 2)
    return list(range(count)) if count <= most else [round(at * (count - 1) / (most - 1)) for at in range(most)]


def _wrapped(text: str, length: int) -> list[str]:
    """The whole text as `inert` lines of at most `length` characters. Its own line breaks are kept."""
    return [inert(line, length) for paragraph in text.splitlines() for line in textwrap.wrap(paragraph, length)]


def _notes_alone(lines: list[str], **place: Any) -> alt.TitleParams | str:
    """What stands above a chart that has no title."""
    if not lines:
        return ""
    return alt.TitleParams(_title_text(lines), anchor="start", color=MUTED, fontSize=11, fontWeight="normal", **place)


def _title_text(lines: list[str]) -> str | list[str]:
    # VegaFusion would parse a list of one line as an expression.
    return lines[0] if len(lines) == 1 else lines


def _inline(rows: pl.DataFrame) -> Any:
    """The rows as part of the chart itself, out of reach of Altair's data transformers, few of which can hold lists."""
    data: Any = alt.default_data_transformer(rows, max_rows=len(rows))
    # Altair copies every list and dict of a chart each time that it is layered or written, but leaves a tuple be.
    return {"values": tuple(data["values"])}


def _rounded(values: pl.Series, digits: int) -> pl.Series:
    """The values to `digits` from where they start to differ, and null for those that JSON cannot hold."""
    finite = [value for value in values.drop_nulls() if math.isfinite(value)]
    if finite and 0 < (span := max(finite) - min(finite)) < math.inf:
        digits += max(math.floor(math.log10(max(map(abs, finite)) / span)), 0)
    short = {value: float(f"{value:.{digits}g}") for value in finite}
    return pl.Series(values.name, map(short.get, values), pl.Float64)
