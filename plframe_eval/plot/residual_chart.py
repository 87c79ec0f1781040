"""Errors against predictions, counted in a grid."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Unpack

import altair as alt
import polars as pl

from plframe_eval.diagnosis.residual_grid import Extent, ResidualGrid, residual_grid
from plframe_eval.diagnosis.scored import PANEL, RowOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, public
from plframe_eval.inputs.columns import Column, Columns, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.palette import INK, Palette
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, arranged, dashed_rule, packed, panel
from plframe_eval.plot.parts.wording import inert, number


@public
def residuals(
    frame: Frame,
    y_true: Column,
    y_pred: Models,
    *,
    by: Columns | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    **options: Unpack[RowOptions],
) -> Chart:
    """Actual minus predicted, against the prediction: how many rows fall where, and their mean. A panel for each model.

    A mean that strays from zero shows bias, and a funnel shows errors that grow. The panels share their axes. Outliers
    are counted in the outermost cells so that they don't squash the rest, and count in full in the means.

    Parameters
    ----------
    y_pred
        The predicted numbers of one model or several.
    frame, y_true, by, max_slices, colors, **options
        As for `roc`.

    Examples
    --------
    >>> fitted = pl.DataFrame({"y": [1.0, 2.5, 2.5], "p": [1.0, 2.0, 3.0]})
    >>> pe.plot.residuals(fitted, "y", "p").title.text
    'Residuals'
    """
    scored = Scored.of(frame, y_true, y_pred, by, options)
    if options.get("pos_label") is not None or scored.has_classes:
        raise InputError("residuals are of numbers. For classes, use plot.calibration or plot.confusion.")
    scored = scored.largest(max_slices, 12 // max(len(scored.models), 1))
    grid = residual_grid(scored, bins_for(len(scored.titles) * len(scored.models)))
    palette = Palette.with_colors(scored.models, colors)
    return residual_chart(grid, scored.models, palette, name_of(y_true), scored.titles, scored.notes)


def bins_for(n_panels: int) -> int:
    """How many cells a panel has room for along each axis. An odd number gives zero a row of its own."""
    return min(int((MOST_VALUES / 4 / max(n_panels, 1)) ** 0.5), 35) | 1


def residual_chart(
    grid: ResidualGrid,
    models: Sequence[str],
    palette: Palette,
    target: str,
    titles: Sequence[str] = ("",),
    notes: Sequence[str] = (),
) -> Chart:
    """The chart of a grid, with a panel for each of the slices' `titles` and each model."""
    places, panels = list(product(enumerate(titles), models or [""])), []
    for (at, title), model in places:
        own = grid.cells.filter(pl.col(PANEL) == at, pl.col("model") == model)
        layers, about = [], title
        if own.height:
            layers = _layers(own, grid.across, grid.up, grid.n_bins, palette.color(model), target)
            about = title or f"Mean residual {number(own.select(pl.sum('error') / pl.sum('count')).item())}"
        size = (420, 280) if len(places) == 1 else (300, 220) if len(places) in (2, 4) else (200, 170)
        panels.append(panel(layers, *size, model, about, remark="" if layers else "No rows"))
    notes = ["Darker cells hold more rows; the line is the mean", *notes]
    if grid.across.is_cut or grid.up.is_cut:
        notes[0] += ". Outliers are in the outermost cells"
    return arranged(panels, "Residuals", notes, columns=2 if any(titles) and len(models) == 2 else 0)


def _layers(cells: pl.DataFrame, across: Extent, up: Extent, n_bins: int, color: str, target: str) -> list[alt.Chart]:
    def edge(span: Extent, field: str) -> str:
        return f"{span.start!r} + ({field}) * {(span.end - span.start) / n_bins!r}"

    def place(span: Extent, title: str) -> dict[str, Any]:
        scale = alt.Scale(domain=[span.start, span.end], nice=False, zero=False)
        return {"scale": scale, "axis": alt.Axis(title=title, tickCount=5, grid=False)}

    x = alt.X("predicted:Q", title="Predicted", **place(across, f"Predicted {inert(target, 24)}"))
    y = alt.Y("residual:Q", title="Residual", **place(up, "Actual minus predicted"))
    grid = packed(cells.select("column", "row", "count"), [], digits=12).transform_calculate(
        predicted=edge(across, "datum.column"),
        predicted_end=edge(across, "datum.column + 1"),
        residual=edge(up, "datum.row"),
        residual_end=edge(up, "datum.row + 1"),
    )
    shades = alt.Scale(type="sqrt", domain=[0, max(cells["count"])], range=[0.06, 0.95])
    count, opacity = alt.Tooltip("count:Q", title="Rows", format=","), alt.Opacity("count:Q", scale=shades, legend=None)
    corner = alt.X2("predicted_end:Q"), alt.Y2("residual_end:Q")
    tiles = grid.mark_rect(color=color, aria=False).encode(x, y, *corner, opacity, tooltip=[count])
    total = pl.sum("count")
    means = cells.group_by("column", maintain_order=True).agg(
        total, predicted=pl.sum("predicted") / total, residual=pl.sum("error") / total
    )
    tips = [alt.Tooltip(f"{name}:Q", title=f"Mean {name}", format=",.4~r") for name in ("predicted", "residual")]
    dots = alt.OverlayMarkDef(color=INK, size=12, clip=True)
    line = packed(means.drop("column"), [], digits=12).mark_line(color=INK, strokeWidth=1.25, point=dots, clip=True)
    return [tiles, dashed_rule(y, [0]), line.encode(x, y, tooltip=[*tips, count])]
