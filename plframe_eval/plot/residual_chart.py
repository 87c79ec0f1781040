"""Errors against predictions, drawn from their counts in a grid. A `Lineup` is a call's models and slices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

import altair as alt
import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, public
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.canvas import USUAL, Canvas, Width
from plframe_eval.plot.parts.palette import STRONG, Palette
from plframe_eval.plot.parts.panels import Chart, arranged, dashed_rule, packed, panel
from plframe_eval.plot.parts.wording import inert, number
from plframe_eval.plot.tables.lineup import Lineup, RowOptions
from plframe_eval.plot.tables.residual_grid import Extent, ResidualGrid, residual_grid


@public
def residuals(
    frame: Frame,
    y_true: Column,
    y_pred: Models,
    *,
    by: Columns | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[RowOptions],
) -> Chart:
    """Residuals, actual minus predicted, against the prediction: a grid of counts with a line for their mean.

    A mean that strays from zero shows bias, and a funnel shows errors that grow. The panels share their axes. Outliers
    are counted in the outermost tiles so that they don't squash the rest, and count in full in the means.

    Parameters
    ----------
    y_pred
        The predicted numbers of one model or several.
    frame, y_true, by, max_slices, colors, title, width, height, **options
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart with a panel for each slice and model.

    Examples
    --------
    >>> fitted = pl.DataFrame({"y": [1.0, 2.5, 2.5], "p": [1.0, 2.0, 3.0]})
    >>> pe.plot.residuals(fitted, "y", "p").title.text
    'Residuals'
    """
    canvas = Canvas.of(title, width, height)
    lineup = Lineup.of(frame, y_true, y_pred, by, options)
    if lineup.pos_label is not None or lineup.request.by_class:
        raise InputError("residuals are of numbers. For classes, use plot.calibration or plot.confusion.")
    lineup = lineup.largest(max_slices)
    return residual_chart(lineup, Palette.of(lineup.models, colors), canvas)


def residual_chart(lineup: Lineup, palette: Palette, canvas: Canvas = USUAL) -> Chart:
    """The chart of the lineup's errors, with a panel for each slice and model."""
    grid = residual_grid(lineup)
    usual_size = {1: (420, 280), 2: (300, 220), 4: (300, 220)}.get(lineup.n_lines, (200, 170))
    size = canvas.size(*usual_size)
    panels = []
    for model, slice_title, tiles in lineup.each_model_and_slice(grid.tiles):
        if tiles.is_empty():
            panels.append(panel([], *size, model, slice_title, remark="No rows"))
            continue
        mean = tiles.select(pl.sum("error") / pl.sum("count")).item()
        layers = _layers(tiles, grid, palette.color(model), lineup.target)
        panels.append(panel(layers, *size, model, slice_title or f"Mean residual {number(mean)}"))
    note = "Stronger colour means more rows; the line is the mean"
    if grid.x.is_cut or grid.y.is_cut:
        note += ". Outliers are in the outermost cells"
    # Two models stand side by side in each slice.
    columns = 2 if lineup.by and len(lineup.models) == 2 else 0
    return arranged(panels, "Residuals", [note, *lineup.notes], columns=columns, canvas=canvas)


def _layers(tiles: pl.DataFrame, grid: ResidualGrid, color: str, target: str) -> list[alt.Chart]:
    """One panel's shaded tiles, its line at zero, and the line of the mean residual in each column of tiles."""

    def edge(extent: Extent, bin_number: str) -> str:
        """Vega's expression for where a bin starts."""
        return f"{extent.start!r} + ({bin_number}) * {extent.width / grid.n_bins!r}"

    def along(extent: Extent, title: str) -> dict[str, Any]:
        scale = alt.Scale(domain=[extent.start, extent.end], nice=False, zero=False)
        return {"scale": scale, "axis": alt.Axis(title=title, tickCount=5, grid=False)}

    x = alt.X("predicted:Q", title="Predicted", **along(grid.x, f"Predicted {inert(target, 24)}"))
    y = alt.Y("residual:Q", title="Residual", **along(grid.y, "Actual minus predicted"))
    corners = packed(tiles["column", "row", "count"], digits=12).transform_calculate(
        predicted=edge(grid.x, "datum.column"),
        predicted_end=edge(grid.x, "datum.column + 1"),
        residual=edge(grid.y, "datum.row"),
        residual_end=edge(grid.y, "datum.row + 1"),
    )
    count = alt.Tooltip("count:Q", title="Rows", format=",")
    opacity = alt.Opacity(
        "count:Q", legend=None, scale=alt.Scale(type="sqrt", domain=[0, max(tiles["count"])], range=[0.06, 0.95])
    )
    shaded = corners.mark_rect(color=color, aria=False)
    shaded = shaded.encode(x, y, opacity, alt.X2("predicted_end:Q"), alt.Y2("residual_end:Q"), tooltip=[count])

    total = pl.sum("count")
    means = tiles.group_by("column", maintain_order=True).agg(
        total, predicted=pl.sum("predicted") / total, residual=pl.sum("error") / total
    )
    tips = [alt.Tooltip(f"{name}:Q", title=f"Mean {name}", format=",.4~r") for name in ("predicted", "residual")]
    dots = alt.OverlayMarkDef(color=STRONG, size=12, clip=True)
    line = packed(means.drop("column"), digits=12).mark_line(color=STRONG, strokeWidth=1.25, point=dots, clip=True)
    return [shaded, dashed_rule(y, [0]), line.encode(x, y, tooltip=[*tips, count])]
