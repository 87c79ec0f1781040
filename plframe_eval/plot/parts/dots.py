"""A dot for each value and a bar for its interval, in lanes."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.plot.parts.lines import legend
from plframe_eval.plot.parts.palette import GREY, Palette
from plframe_eval.plot.parts.panels import dashed_rule, packed, panel
from plframe_eval.plot.parts.wording import inert, labels, with_interval


def dot_panel(
    rows: pl.DataFrame,
    lanes: Sequence[str],
    palette: Palette,
    title: str,
    *,
    each: str = "Slice",
    lane_title: str = "",
    grouped: Sequence[str] = (),
    rules: Sequence[float] = (),
    has_labels: bool = True,
    has_legend: bool = False,
    legend_title: str = "Model",
    width: int = 380,
) -> alt.LayerChart:
    """The panel of `model, lane, value, lower, upper`, with `title` under its values.

    `lanes` are inert labels from the top down, and `each` says what one stands for. The `grouped` models lie side by
    side in every lane. `rules` are values to mark with a dashed line.
    """
    if not lanes:
        return panel([], 300, 100, remark="No rows")
    axis = alt.Axis(
        labels=has_labels, labelLimit=0, labelPadding=6, ticks=False, grid=each != "Model", tickBand="extent"
    )
    axis.title = inert(lane_title, 32) if lane_title and has_labels else None
    y = alt.Y("lane:N", title=each, scale=alt.Scale(domain=list(lanes)), axis=axis)
    models = grouped or rows["model"].unique(maintain_order=True).to_list()
    entries = dict(zip(models, labels(models, 32), strict=True))
    texts = [with_interval(*row) for row in rows.select("value", "lower", "upper").iter_rows()]
    dots = rows.select(
        pl.col("model").replace_strict(entries, return_dtype=pl.String),
        "lane",
        "value",
        "lower",
        "upper",
        text=pl.Series(texts, dtype=pl.String),
    )
    tips = [alt.Tooltip("model:N", title=legend_title), alt.Tooltip("text:N", title="Value")]
    if each != "Model":
        tips.insert(0, alt.Tooltip("lane:N", title=each))
    base = packed(dots, ["model"], digits=6).encode(y, tooltip=tips)
    if grouped:
        base = base.encode(alt.YOffset("model:N", scale=alt.Scale(domain=list(entries.values()), padding=0.7)))
        y["scale"].paddingInner, y["scale"].paddingOuter = 0, 0
    place: dict[str, Any] = {
        "scale": alt.Scale(zero=bool(rules), padding=10),
        "axis": alt.Axis(title=inert(title, width // 5), tickCount=4),
    }
    key, colors = legend(legend_title) if has_legend else None, palette.scale("color", entries)
    bars = base.mark_rule(strokeWidth=2, aria=False).encode(
        alt.X("lower:Q", title="Value", **place), alt.Color("model:N", scale=colors, legend=None), alt.X2("upper:Q")
    )
    points = base.mark_point(filled=True, size=36 if grouped else 60, opacity=1).encode(
        alt.X("value:Q", title="Value", **place),
        alt.Color("model:N", scale=colors, legend=key),
        alt.Shape("model:N", scale=palette.scale("shape", entries), legend=key),
    )
    layers = [bars, points] if dots["lower"].count() else [points]
    if rules:
        layers.insert(0, dashed_rule(alt.X("value:Q", title="Value", **place), rules))
    if not dots["value"].is_finite().fill_null(False).all():
        lacking = base.transform_filter("!isValid(datum.value)").mark_text(x=4, align="left", color=GREY, fontSize=9)
        layers.append(lacking.encode(alt.Text("text:N")))
    return panel(layers, width, len(lanes) * max(24, 9 * len(grouped) + 14))
