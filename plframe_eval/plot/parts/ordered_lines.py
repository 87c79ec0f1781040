"""A line for each model along something ordered, such as time, a horizon or the size of the training rows."""

import json
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import dashed_rule, panel
from plframe_eval.plot.parts.wording import inert, labels, with_interval
from plframe_eval.splits.times import is_calendar

_MOST_DOTS = 60


def has_order(dtype: pl.DataType) -> bool:
    """Whether values of the type can be placed along an axis."""
    return dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Enum


def line_panel(
    rows: pl.DataFrame,
    models: Sequence[str],
    palette: Palette,
    titles: tuple[str, str],
    size: tuple[int, int],
    *,
    each: str = "Model",
    has_legend: bool = True,
    rules: Sequence[float] = (),
) -> alt.LayerChart:
    """The panel of `model, at, value`, with `titles` on its x and y axes and a dashed line at each of the `rules`.

    Any `lower, upper` give a band, any `n` is in the tooltips, and any `faint` is a second, thin line for each model.
    """
    rows = rows.drop_nulls("at").sort("at", maintain_order=True)
    places, x = _axis(rows["at"], inert(titles[0], 50))
    axis = alt.Axis(title=inert(titles[1], size[1] // 5), tickCount=5)
    y = alt.Y("value:Q", title="Value", scale=alt.Scale(zero=bool(rules), padding=0 if rules else 8), axis=axis)
    entries = dict(zip(models, labels(models, 32), strict=True))
    lines = Lines(x, y, palette, entries, legend(each) if has_legend else None, each=each)

    bounds = ["lower", "upper"] if "lower" in rows.columns and rows["lower"].count() else []
    texts = [with_interval(row["value"], row.get("lower"), row.get("upper")) for row in rows.iter_rows(named=True)]
    named = {"name": _names(rows["at"]), "text": texts}
    counts = {"n": "Rows"} if "n" in rows.columns else {}
    points = rows.select("model", "value", *bounds, *counts, at=places)
    points = points.with_columns(pl.Series(name, values, pl.String) for name, values in named.items())
    # A value between two undefined ones is seen only by its dot.
    dots = alt.SizeValue(24 if rows["at"].n_unique() <= _MOST_DOTS else 5)
    layers = lines.layers(points, {"name": "At", "text": "Value", **counts}, dots=dots)
    if "faint" in rows.columns:
        layers.insert(0, lines.faint(rows.select("model", value="faint", at=places, fold=0), opacity=0.8))
    if rules:
        layers.insert(0, dashed_rule(y, rules))
    return panel(layers, *size, remark="" if rows["value"].count() else "Undefined" if rows.height else "No rows")


def _names(values: pl.Series) -> list[str]:
    return [inert(name, 40) for name in slice_names(values.to_frame())]


def _axis(values: pl.Series, title: str) -> tuple[pl.Series, alt.X]:
    """The ascending values as numbers, and the axis that reads them."""
    distinct = values.unique(maintain_order=True)
    style: dict[str, Any] = {"title": title, "grid": False}
    look: dict[str, Any] = {"nice": False, "padding": 8}
    if is_calendar(values.dtype):
        # The milliseconds of the values' own clock, which the chart reads as UTC.
        clock = values.dt.replace_time_zone(None) if values.dtype == pl.Datetime else values
        axis = alt.Axis(tickCount=min(len(distinct), 7), labelOverlap="parity", labelSeparation=8, **style)
        return clock.dt.epoch("ms"), alt.X("at:T", title="At", scale=alt.Scale(type="utc", **look), axis=axis)
    if values.dtype.is_numeric():
        places = values.cast(pl.Float64)
        ticks: dict[str, Any] = {"values": places.unique().to_list()} if len(distinct) <= 12 else {"tickCount": 6}
        ticks["format"] = (
            "~f" if places.is_between(1900, 2100).all() else ",.10~r" if len(distinct) <= 12 else alt.Undefined
        )
    else:
        places = values.to_physical() if values.dtype.is_temporal() else values.rle_id()
        shown = distinct.gather_every(len(distinct) // 12 + 1)
        at = places.unique(maintain_order=True).gather_every(len(distinct) // 12 + 1).to_list()
        ticks = {"values": at, "labelExpr": f"{json.dumps(_names(shown))}[indexof({at}, datum.value)]"}
    axis = alt.Axis(labelOverlap="greedy", labelSeparation=6, **ticks, **style)
    return places, alt.X("at:Q", title="At", scale=alt.Scale(zero=False, **look), axis=axis)
