"""Errors against predictions, counted in a grid."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Unpack

import altair as alt
import polars as pl

from plframe_eval.diagnosis.scored import PANEL, Exprs, RowOptions, Scored
from plframe_eval.engine.request import Models, Request
from plframe_eval.errors import InputError
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column, Columns, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.readers import Numbers
from plframe_eval.plot.parts.palette import INK, Palette
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, arranged, dashed_rule, packed, panel
from plframe_eval.plot.parts.wording import inert, number

_CALLER = "plot.residuals"
_DEVIATIONS = 4


@dataclass(frozen=True)
class _Extent:
    start: float
    end: float
    is_cut: bool = False
    """Whether some values lie outside."""

    def bin(self, values: pl.Expr, n_bins: int) -> pl.Expr:
        place = (values - self.start) / (self.end - self.start) * n_bins
        return place.floor().clip(0, n_bins - 1).cast(pl.Int32, strict=False)

    def edge(self, field: str, n_bins: int) -> str:
        return f"{self.start!r} + ({field}) * {(self.end - self.start) / n_bins!r}"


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
    scored = Scored.of(_CALLER, frame, y_true, y_pred, by, options)
    if options.get("pos_label") is not None or scored.has_classes:
        raise InputError(f"{_CALLER}: residuals are of numbers. For classes, use plot.calibration or plot.confusion.")
    scored = scored.largest(max_slices, 12 // max(len(scored.models), 1))
    places = list(product(enumerate(scored.titles), scored.models or [""]))
    # An odd number of bins gives zero a row of its own.
    n_bins = min(int((MOST_VALUES / 4 / len(places)) ** 0.5), 35) | 1
    across, up = _spans(scored)

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        predicted, error = _coordinates(rows)
        keys = {"column": across.bin(predicted, n_bins), "row": up.bin(error, n_bins)}
        return keys, {"count": rows.total, "predicted": rows.sum(predicted), "error": rows.sum(error)}

    cells = scored.totals(_reader, wanted).filter(pl.col("count") > 0).sort("column", "row")
    palette, panels = Palette.with_colors(_CALLER, scored.models, colors), []
    for (at, title), model in places:
        own = cells.filter(pl.col(PANEL) == at, pl.col("model") == model)
        layers, about = [], title
        if own.height:
            layers = _layers(own, across, up, n_bins, palette.color(model), name_of(y_true))
            about = title or f"Mean residual {number(own.select(pl.sum('error') / pl.sum('count')).item())}"
        size = (420, 280) if len(places) == 1 else (300, 220) if len(places) in (2, 4) else (200, 170)
        panels.append(panel(layers, *size, model, about, remark="" if layers else "No rows"))
    notes = ["Darker cells hold more rows; the line is the mean", *scored.notes]
    if across.is_cut or up.is_cut:
        notes[0] += ". Outliers are in the outermost cells"
    return arranged(panels, "Residuals", notes, columns=2 if scored.by and len(scored.models) == 2 else 0)


def _reader(request: Request, scores: Any) -> Numbers:
    return Numbers(request.truth, scores, request.weight, request.missing)


def _coordinates(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    return rows.prediction, rows.truth - rows.prediction


def _spans(scored: Scored) -> tuple[_Extent, _Extent]:
    """The ranges of the predictions and of the errors, less outliers."""
    spans = [_Extent(-math.inf, math.inf)] * 2

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        sums: Exprs = {}
        for axis, (values, span) in enumerate(zip(_coordinates(rows), spans, strict=True)):
            inside = values.is_between(span.start, span.end)
            kept, count = pl.when(inside).then(values), rows.count(inside)
            mean, reach = ratio(rows.sum(kept), count), _DEVIATIONS * ratio(rows.spread(kept), count).sqrt()
            sums |= {
                f"least {axis}": rows.min(values),
                f"start {axis}": pl.max_horizontal(mean - reach, rows.min(kept)),
            }
            sums |= {f"most {axis}": rows.max(values), f"end {axis}": pl.min_horizontal(mean + reach, rows.max(kept))}
        return {}, sums

    # One huge value inflates the deviation, so the cut is repeated.
    for _ in range(4):
        found, before = scored.totals(_reader, wanted), spans
        spans = []
        for axis in range(2):
            least, start = (min(found[f"{name} {axis}"].drop_nulls(), default=0.0) for name in ("least", "start"))
            most, end = (max(found[f"{name} {axis}"].drop_nulls(), default=0.0) for name in ("most", "end"))
            spans.append(_Extent(start, end, least < start or most > end))
        is_settled = (new.end - new.start > (old.end - old.start) / 2 for new, old in zip(spans, before, strict=True))
        if all(settled or not span.is_cut for settled, span in zip(is_settled, spans, strict=True)):
            break
    across, up = spans
    if across.start == across.end:
        margin = abs(across.start) / 10 or 1
        across = _Extent(across.start - margin, across.end + margin, across.is_cut)
    reach = max(abs(up.start), abs(up.end)) or 1
    return across, _Extent(-reach, reach, up.is_cut)


def _layers(cells: pl.DataFrame, across: _Extent, up: _Extent, n_bins: int, color: str, target: str) -> list[alt.Chart]:
    def place(span: _Extent, title: str) -> dict[str, Any]:
        scale = alt.Scale(domain=[span.start, span.end], nice=False, zero=False)
        return {"scale": scale, "axis": alt.Axis(title=title, tickCount=5, grid=False)}

    x = alt.X("predicted:Q", title="Predicted", **place(across, f"Predicted {inert(target, 24)}"))
    y = alt.Y("residual:Q", title="Residual", **place(up, "Actual minus predicted"))
    grid = packed(cells.select("column", "row", "count"), [], digits=12).transform_calculate(
        predicted=across.edge("datum.column", n_bins),
        predicted_end=across.edge("datum.column + 1", n_bins),
        residual=up.edge("datum.row", n_bins),
        residual_end=up.edge("datum.row + 1", n_bins),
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
