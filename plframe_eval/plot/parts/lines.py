"""A line for each model, with its band, its tooltips and its entry in the legend."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import altair as alt
import polars as pl

from plframe_eval.errors import counted
from plframe_eval.inputs.spans import is_calendar
from plframe_eval.plot.parts.canvas import USUAL, Canvas
from plframe_eval.plot.parts.palette import DASHES, Palette, by_background
from plframe_eval.plot.parts.panels import (
    MOST_VALUES,
    Chart,
    arranged,
    clock_time,
    dashed_rule,
    distinct,
    evenly,
    packed,
    panel,
    value_axis,
    why_blank,
)
from plframe_eval.plot.parts.wording import inert, labels_by_name, slice_names, threshold_names, value_texts

Interpolation = Literal["linear", "step-before", "step-after"]

_VALUES_PER_POINT = 8
_MOST_LARGE_DOTS = 60
_MOST_TICKS = 12
_WEEK_MS = 7 * 24 * 3600 * 1000
# Over a longer span, Vega's ticks are at months.
_MOST_TICKED_WEEKS = 16
_BAND_OPACITY = by_background(0.16, 0.3)


@dataclass(frozen=True)
class Lines:
    """Draws tables of points, which have `model`, the fields of `x` and `y`, and maybe `lower, upper`."""

    x: alt.X
    y: alt.Y
    palette: Palette
    entries: Mapping[str, str]
    """Each model's label in the legend."""
    legend: alt.Legend | None
    interpolate: Interpolation = "linear"
    digits: int = 6
    noun: str = "Model"
    """What the tooltips call a line."""

    def layers(
        self, points: pl.DataFrame, tooltips: Mapping[str, str], *, dots: Any = None, path: pl.DataFrame | None = None
    ) -> list[alt.Chart]:
        """Any band, the lines and their tooltips, whose fields have these titles. `dots` sizes a dot on each point.

        With a `path`, the lines follow its points instead.
        """
        if "threshold" in tooltips:
            names = [name for line in points.partition_by("model") for name in threshold_names(list(line["threshold"]))]
            points = points.with_columns(threshold=pl.Series(names, dtype=pl.String))
        base = self._base(points)
        along = base if path is None else self._base(path)
        line = along.mark_line(order=False, interpolate=self.interpolate, strokeJoin="round", strokeWidth=1.75).encode(
            self._color(self.legend),
            alt.StrokeDash("entry:N", scale=self.palette.scale(self.entries, DASHES), legend=self.legend),
            alt.Description("entry:N"),
        )
        tips = [alt.Tooltip("model:N", title=self.noun)]
        for field, title in tooltips.items():
            if points[field].dtype.is_numeric():
                tips.append(alt.Tooltip(f"{field}:Q", title=title, format=","))
            else:
                tips.append(alt.Tooltip(f"{field}:N", title=title))
        if dots is None:
            # Invisible circles give the pointer something to hit.
            targets = base.mark_circle(size=90, opacity=0, aria=False).encode(tooltip=tips)
        else:
            targets = base.mark_circle(opacity=1).encode(self._color(), size=dots, tooltip=tips)
        return [self.band(points), line, targets] if "lower" in points else [line, targets]

    def band(self, points: pl.DataFrame) -> alt.Chart:
        """The area from `lower` to `upper`."""
        lower = self.y.stack(None)
        lower.shorthand = "lower:Q"
        area: alt.Chart = self._base(points).mark_area(
            order=False, interpolate=self.interpolate, opacity=_BAND_OPACITY, aria=False
        )
        return area.encode(lower, self._color(), alt.Y2("upper:Q"))

    def faint(self, points: pl.DataFrame, *, opacity: float = 0.4) -> alt.Chart:
        """A thin line for each model and `fold`."""
        line: alt.Chart = self._base(points, "fold").mark_line(
            order=False, interpolate=self.interpolate, strokeWidth=0.75, opacity=opacity, aria=False
        )
        return line.encode(self._color(), alt.Detail("fold:N"))

    def _base(self, points: pl.DataFrame, *keys: str) -> alt.Chart:
        """The points on the axes, with no mark yet. `entry` is their model's label."""
        model = pl.col("model")
        safe_names = {name: inert(name, 100) for name in self.entries}
        named = points.with_columns(
            model.replace_strict(safe_names, return_dtype=pl.String),
            entry=model.replace_strict(self.entries, return_dtype=pl.String),
        )
        return packed(named, "model", "entry", *keys, digits=self.digits).encode(self.x, self.y)

    def _color(self, legend: alt.Legend | None = None) -> alt.Color:
        return alt.Color("entry:N", scale=self.palette.scale(self.entries), legend=legend)


def line_chart(
    rows: pl.DataFrame,
    title: str,
    x_title: str,
    y_titles: Mapping[str, str],
    models: Sequence[str],
    palette: Palette,
    notes: Sequence[str] = (),
    *,
    rules: Sequence[float] = (),
    noun: str = "Model",
    size: tuple[int, int] | None = None,
    canvas: Canvas = USUAL,
) -> Chart:
    """A line for each model along something ordered, such as time or a horizon, in a panel for each metric.

    Parameters
    ----------
    rows
        `model, at, value`, and `metric` if there are several. Any `lower, upper` give a band, any `n` is in the
        tooltips, and any `faint` is a second, thin line for each model.
    y_titles
        The metrics to draw, each with the title of its axis.
    rules
        Values to mark with a dashed line.
    noun
        What the legend and the tooltips call a line.
    """
    notes = list(notes)
    if lacking := rows["at"].null_count():
        notes.append(f"Left out for having no {x_title}: {counted(lacking, 'value')}")
    places = rows["at"].drop_nulls().unique().sort()
    shown = places[evenly(len(places), MOST_VALUES // _VALUES_PER_POINT // max(len(models) * len(y_titles), 1))]
    if len(shown) < len(places):
        notes.append(f"An even selection of {len(shown):,} of {len(places):,} points")
    rows = rows.filter(pl.col("model").is_in(models), pl.col("at").is_in(shown.implode())).sort(
        "at", maintain_order=True
    )

    usual_width, usual_height = size or ((560, 240) if len(y_titles) == 1 else (320, 190))
    width, height = canvas.size(usual_width, usual_height)
    panels: list[alt.LayerChart] = []
    for metric, y_title in y_titles.items():
        points = rows.filter(metric=metric) if "metric" in rows else rows
        positions, x = _ordered_axis(points["at"], inert(x_title, 50))
        axis = value_axis(y_title, max(height, usual_height) // 5)
        y = alt.Y("value:Q", title="Value", scale=alt.Scale(zero=bool(rules), padding=0 if rules else 8), axis=axis)
        ends_first_row = len(panels) == min(len(y_titles), 2) - 1
        lines = Lines(x, y, palette, labels_by_name(models), legend(noun) if ends_first_row else None, noun=noun)
        layers = [dashed_rule(y, rules)] if rules else []
        if "faint" in points:
            layers.append(lines.faint(points.select("model", value="faint", at=positions, fold=0), opacity=0.8))
        layers += _dotted_lines(lines, points, positions)
        panels.append(panel(layers, width, height, remark=why_blank(points)))
    return arranged(panels, title, notes, columns=2, canvas=canvas)


def has_order(dtype: pl.DataType) -> bool:
    """Whether values of the type can be placed along an axis."""
    return dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Enum


def thinned(points: pl.DataFrame, keys: Sequence[str], x: str, most: int) -> pl.DataFrame:
    """At most `most` of the ascending points of each line, which `keys` tell apart, with both its ends.

    Half of them are evenly spaced along the column `x`, and half among the points.
    """
    along = pl.col(x)
    position = pl.int_range(pl.len())
    last = pl.len() - 1
    progress = (along - along.min()) / (along.max() - along.min()), position / last
    starts_a_step = [(share * (most // 2 - 1)).floor().is_first_distinct() for share in progress]
    return points.filter(pl.any_horizontal(pl.len() <= most, position == last, *starts_a_step).over(keys))


def legend(title: str, *, below: bool = False) -> alt.Legend:
    """A legend that cuts no label. They are shortened beforehand, in the middle, as names differ at their ends."""
    return alt.Legend(
        title=title, orient="bottom" if below else "right", direction="vertical", labelLimit=0, symbolLimit=0
    )


def _dotted_lines(lines: Lines, rows: pl.DataFrame, positions: pl.Series) -> list[alt.Chart]:
    """The layers of one panel of `line_chart`, with the rows at these positions on the x axis."""
    bounds = ["lower", "upper"] if "lower" in rows and rows["lower"].count() else []
    counts = {"n": "Rows"} if "n" in rows else {}
    names = pl.Series(_tick_names(rows["at"]), dtype=pl.String)
    points = rows.select("model", "value", *bounds, *counts, at=positions, name=names, text=value_texts(rows))
    # A value between two undefined values is seen only by its dot.
    dots = alt.SizeValue(24 if rows["at"].n_unique() <= _MOST_LARGE_DOTS else 5)
    return lines.layers(points, {"name": "At", "text": "Value", **counts}, dots=dots)


def _tick_names(values: pl.Series) -> list[str]:
    return [inert(name, 40) for name in slice_names(values.to_frame())]


def _ordered_axis(values: pl.Series, title: str) -> tuple[pl.Series, alt.X]:
    """The ascending values as numbers, and the x axis that reads them."""
    count = values.n_unique()
    ticks: dict[str, Any]
    if is_calendar(values.dtype):
        positions = clock_time(values)
        ticks = _week_ticks(distinct(positions)) or {"tickCount": min(count, 7)}
        axis = alt.Axis(title=title, grid=False, labelOverlap="parity", labelSeparation=8, **ticks)
        x = alt.X("at:T", title="At", scale=alt.Scale(type="utc", nice=False, padding=8), axis=axis)
        return positions, x
    if values.dtype.is_numeric():
        positions = values.cast(pl.Float64)
        ticks = {"values": distinct(positions), "format": ",.10~r"} if count <= _MOST_TICKS else {"tickCount": 6}
        if positions.is_between(1900, 2100).all():
            # Years are written without a comma.
            ticks["format"] = "~f"
    else:
        positions = values.to_physical() if values.dtype.is_temporal() else values.rle_id()
        step = count // _MOST_TICKS + 1
        marked = distinct(positions)[::step]
        names = _tick_names(values.unique(maintain_order=True)[::step])
        ticks = {"values": marked, "labelExpr": f"{json.dumps(names)}[indexof({marked}, datum.value)]"}
    axis = alt.Axis(title=title, grid=False, labelOverlap="greedy", labelSeparation=6, **ticks)
    return positions, alt.X("at:Q", title="At", scale=alt.Scale(zero=False, nice=False, padding=8), axis=axis)


def _week_ticks(times: list[int]) -> dict[str, Any]:
    """Ticks at these ascending milliseconds, if they are a few whole weeks apart. Vega's own would be on Sundays."""
    weeks = [(time - times[0]) / _WEEK_MS for time in times]
    is_weekly = len(weeks) > 1 and all(week.is_integer() and week <= _MOST_TICKED_WEEKS for week in weeks)
    return {"values": times, "format": "%b %d"} if is_weekly else {}
