"""A dot for each value and a bar for its interval. A lane is one labelled line of the y axis, such as a slice."""

from collections.abc import Sequence

import altair as alt
import polars as pl

from plframe_eval.plot.parts.canvas import USUAL, Canvas
from plframe_eval.plot.parts.lines import legend
from plframe_eval.plot.parts.palette import MUTED, SHAPES, Palette
from plframe_eval.plot.parts.panels import (
    LEAST_LANE,
    dashed_rule,
    distinct,
    empty_panel,
    fitted_title,
    grid_axis,
    packed,
    panel,
)
from plframe_eval.plot.parts.wording import inert, labels_by_name, value_texts


def dot_panel(
    rows: pl.DataFrame,
    lanes: list[str],
    palette: Palette,
    title: str,
    *,
    lane_noun: str = "Slice",
    lane_title: str = "",
    grouped: Sequence[str] = (),
    rules: Sequence[float],
    has_labels: bool = True,
    has_legend: bool = False,
    model_noun: str = "Model",
    usual_width: int = 380,
    canvas: Canvas = USUAL,
) -> alt.LayerChart:
    """The panel of a table of `model, lane, value, lower, upper`, with `title` under its values.

    Parameters
    ----------
    lanes
        The lanes' labels from the top down, already made safe by `inert`.
    lane_noun, model_noun
        What the tooltips and the legend call a lane and a model.
    lane_title, has_labels
        The title of the y axis, and whether that axis is labelled at all.
    grouped
        The models that lie side by side in every lane. By default, dots lie in the middle of their lane.
    rules
        Values to mark with a dashed line.
    """
    if not lanes:
        return empty_panel(canvas=canvas)
    usual_height = len(lanes) * max(24, 9 * len(grouped) + 14)
    width, height = canvas.size(usual_width, usual_height, least=(0, len(lanes) * LEAST_LANE))
    is_sliced = lane_noun != "Model"
    y_title = inert(lane_title, 32) if lane_title and has_labels else None
    axis = grid_axis(
        title=y_title, labels=has_labels, labelLimit=0, labelPadding=6, ticks=False, grid=is_sliced, tickBand="extent"
    )
    padding = 0 if grouped else alt.Undefined
    y = alt.Y(
        "lane:N", title=lane_noun, axis=axis, scale=alt.Scale(domain=lanes, paddingInner=padding, paddingOuter=padding)
    )
    entries = labels_by_name(grouped or distinct(rows["model"]))
    model = pl.col("model").replace_strict(entries, return_dtype=pl.String)
    tips = [alt.Tooltip("model:N", title=model_noun), alt.Tooltip("text:N", title="Value")]
    if is_sliced:
        tips.insert(0, alt.Tooltip("lane:N", title=lane_noun))
    dots = rows.select(model, "lane", "value", "lower", "upper", text=value_texts(rows))
    base = packed(dots, "model").encode(y, tooltip=tips)
    if grouped:
        base = base.encode(alt.YOffset("model:N", scale=alt.Scale(domain=list(entries.values()), padding=0.7)))

    def x(field: str) -> alt.X:
        axis = grid_axis(title=fitted_title(inert(title, 80), canvas.text_room(width)), tickCount=4)
        return alt.X(field, title="Value", scale=alt.Scale(zero=bool(rules), padding=10), axis=axis)

    key = legend(model_noun) if has_legend else None
    colors = palette.scale(entries)
    layers = [dashed_rule(x("value:Q"), rules)] if rules else []
    if rows["lower"].count():
        bars = base.mark_rule(strokeWidth=2, aria=False)
        layers.append(bars.encode(x("lower:Q"), alt.X2("upper:Q"), alt.Color("model:N", scale=colors, legend=None)))
    points = base.mark_point(filled=True, size=36 if grouped else 60, opacity=1)
    shape = alt.Shape("model:N", scale=palette.scale(entries, SHAPES), legend=key)
    layers.append(points.encode(x("value:Q"), alt.Color("model:N", scale=colors, legend=key), shape))
    if not rows["value"].is_finite().fill_null(False).all():
        # A value that has no place on the axis is written out.
        words = base.transform_filter("!isValid(datum.value)").mark_text(x=4, align="left", color=MUTED, fontSize=9)
        layers.append(words.encode(alt.Text("text:N")))
    return panel(layers, width, height)
