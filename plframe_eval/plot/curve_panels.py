"""Draws ROC, precision-recall, gain and calibration curves from their tables. Charts and reports both use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.errors import counted
from plframe_eval.metrics import Metric, metric
from plframe_eval.plot.parts.canvas import USUAL, Canvas
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import MUTED, Palette
from plframe_eval.plot.parts.panels import Chart, arranged, constants, fitted_title, grid_axis, panel
from plframe_eval.plot.parts.wording import labels_by_name, number, percent, value_texts

MOST_POINTS = 400
"""How many points one curve may have."""
# The precision of the first few rows swings with each of them, so its line starts once it rests on this many.
_FIRST_ROWS = 20
_AXIS_ENDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_ROOT_TICKS = (0, 0.02, 0.1, 0.25, 0.5, 1)
_PREVALENCE = pl.col("prevalence")


@dataclass(frozen=True, eq=False)
class CurveStyle:
    """A `kind` of `curves`, and how it is drawn."""

    kind: str
    title: str
    fields: Mapping[str, str]
    """The columns of x, y and whatever else the tooltips show, each with its title."""
    summary: Metric
    """The metric from which the legend's figures come. A calibration error comes from the curve's own bins."""
    summary_title: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of `curves`, such as `n_bins`."""
    is_smooth: bool = False

    @property
    def axes(self) -> list[str]:
        """The columns of x and y."""
        return list(self.fields)[:2]


@dataclass(frozen=True, eq=False)
class CurvePanel:
    """The tables of one panel."""

    title: str
    points: pl.DataFrame
    """As from `curves`."""
    summary: pl.DataFrame
    """`model, value, n, prevalence`, and any `lower, upper`, of the style's summary metric."""
    folds: pl.DataFrame | None = None
    """The points of each `fold`, for thin lines."""
    smooth: pl.DataFrame | None = None
    """The points of smooth curves, which take the place of the lines between the `points`."""
    is_balanced: bool = False
    """Whether the points are of balanced bins, many of which lie near 0."""


_ROC_FIELDS = {"fpr": "False positive rate", "tpr": "True positive rate", "threshold": "Threshold"}
_PR_FIELDS = {"recall": "Recall", "precision": "Precision", "threshold": "Threshold"}
_GAIN_FIELDS = {
    "share": "Share of rows, highest scores first",
    "recall": "Share of positives found",
    "lift": "Lift",
    "threshold": "Threshold",
}
_CALIBRATION_FIELDS = {"predicted": "Predicted probability", "observed": "Observed share of positives", "count": "Rows"}
ROC = CurveStyle("roc", "ROC curve", _ROC_FIELDS, metric("roc_auc"), "ROC AUC")
PR = CurveStyle("pr", "Precision and recall", _PR_FIELDS, metric("average_precision"), "Average precision")
GAIN = CurveStyle("gain", "Cumulative gain", _GAIN_FIELDS, ROC.summary, "Area")
CALIBRATION = CurveStyle(
    "calibration", "Calibration", _CALIBRATION_FIELDS, metric("calibration_error"), "Calibration error"
)


def draw_curves(
    style: CurveStyle,
    panels: Sequence[CurvePanel],
    models: Sequence[str],
    palette: Palette,
    notes: Sequence[str] = (),
    canvas: Canvas = USUAL,
) -> Chart:
    """The chart of the panels' tables, with a line for each of the models."""
    # The probabilities of a rare class would otherwise sit in one corner.
    axis_end = _axis_end(panels) if style.kind == "calibration" else 1
    is_crowded = any(_is_crowded(tables.points, axis_end) for tables in panels if tables.is_balanced)
    side = {1: 300, 2: 240}.get(len(panels), 200)
    size = canvas.size(side, side)
    drawn = [_curve_panel(style, tables, models, palette, len(panels), size, axis_end, is_crowded) for tables in panels]
    if is_crowded:
        notes = [*notes, "Both axes are on a square-root scale"]
    return arranged(drawn, style.title, notes, canvas=canvas)


def _axis_end(panels: Sequence[CurvePanel]) -> float:
    """The least round number, up to 1, that no point or band of these calibration curves exceeds."""
    tables = [table for curves in panels for table in (curves.points, curves.folds, curves.smooth) if table is not None]
    columns = [column for table in tables for column in table if column.name in ("predicted", "observed", "upper")]
    greatest = max((value or 0 for column in columns for value in column), default=1)
    return next((end for end in _AXIS_ENDS if end >= greatest), 1)


def _is_crowded(points: pl.DataFrame, axis_end: float) -> bool:
    """Whether a third of the dots or more would lie in the first tenth of a linear axis."""
    return 3 * int((points["predicted"] < axis_end / 10).sum()) >= max(points.height, 1)


def _curve_panel(
    style: CurveStyle,
    tables: CurvePanel,
    models: Sequence[str],
    palette: Palette,
    n_panels: int,
    size: tuple[int, int],
    axis_end: float,
    is_crowded: bool,
) -> alt.LayerChart:
    """One panel: the line of chance, any folds' thin lines, and each model's curve with its figure in the legend."""
    summary = tables.summary
    if style.kind == "gain":
        # The area under the gain curve follows from the ROC AUC.
        summary = summary.with_columns(value=_PREVALENCE / 2 + (1 - _PREVALENCE) * pl.col("value"))
    figures = dict(zip(summary["model"], value_texts(summary), strict=True))
    entries = {
        model: f"{figures.get(model, number(None))}\u2002{label}"
        for model, label in labels_by_name(models, 40 if n_panels == 1 else 26).items()
    }
    x_field, y_field = style.axes
    scale = alt.Scale(domain=[0, axis_end])
    ticks: dict[str, Any] = {"tickCount": 5, "format": "~g"}
    if is_crowded:
        # Unlike a logarithm, a root has a place for a bin without positives.
        scale = alt.Scale(type="sqrt", domain=[0, axis_end])
        ticks = {"values": [float(f"{axis_end * share:.3g}") for share in _ROOT_TICKS], "format": ".3~g"}
    width, height = size
    x_axis = grid_axis(title=fitted_title(style.fields[x_field], width), **ticks)
    y_axis = grid_axis(title=fitted_title(style.fields[y_field], height), **ticks)
    x = alt.X(f"{x_field}:Q", title=style.fields[x_field], scale=scale, axis=x_axis)
    y = alt.Y(f"{y_field}:Q", title=style.fields[y_field], scale=scale, axis=y_axis)
    key = legend(style.summary_title, below=n_panels > 1)
    lines = Lines(x, y, palette, entries, key, "step-before" if style.kind == "pr" else "linear", digits=4)

    def line_points(points: pl.DataFrame, keys: list[str], fields: list[str]) -> pl.DataFrame:
        points = points.select(keys + fields)
        return _from_zero_recall(points, keys, summary) if style.kind == "pr" else points

    shares = sorted({round(share, 6) for share in summary["prevalence"].drop_nulls()})
    layers = [_chance_line(style, shares, axis_end).encode(x, y)]
    if tables.folds is not None:
        layers.append(lines.faint(line_points(tables.folds, ["model", "fold"], style.axes)))
    tooltips = dict(style.fields)
    if "lower" in tables.points:
        tooltips |= {"lower": "Lower bound", "upper": "Upper bound"}
    points = line_points(tables.points, ["model"], list(tooltips))
    dots = alt.Size("count:Q", legend=None, scale=alt.Scale(type="sqrt", range=[8, 90])) if "count" in points else None
    path = None if tables.smooth is None else line_points(tables.smooth, ["model"], style.axes)
    layers += lines.layers(points, tooltips, dots=dots, path=path)

    subtitle = counted(max(summary["n"], default=0), "row")
    if len(shares) == 1:
        subtitle += f", {percent(shares[0])} positive"
    remark = "" if points.height else "Undefined: one class only" if shares else "No rows"
    return panel(layers, width, height, tables.title, subtitle, remark=remark)


def _chance_line(style: CurveStyle, shares: Sequence[float], axis_end: float) -> alt.Chart:
    """The diagonal, or for precision a level line at each of the models' shares of positives."""
    x, y = style.axes
    ends = [0.0, float(axis_end)]
    heights = [share for share in shares for _ in ends] if style.kind == "pr" else ends
    points = constants(**{x: ends * (len(heights) // 2), y: heights}, line=[at // 2 for at in range(len(heights))])
    name = "Perfect calibration" if style.kind == "calibration" else "Chance"
    line: alt.Chart = points.mark_line(color=MUTED, strokeWidth=1, strokeDash=[3, 3], description=name)
    return line.encode(alt.Detail("line:N"))


def _from_zero_recall(points: pl.DataFrame, keys: Sequence[str], summary: pl.DataFrame) -> pl.DataFrame:
    """The points that rest on enough rows, with each line's first precision held from recall 0.

    The average precision holds it so too. `keys` tell the lines apart.
    """
    n_rows = pl.col("n")
    recall = pl.col("recall")
    n_called_positive = n_rows * _PREVALENCE * recall / pl.col("precision")
    has_enough = n_called_positive + 1e-6 >= (n_rows // 100).clip(upper_bound=_FIRST_ROWS)
    sized = points.join(summary["model", "n", "prevalence"], on="model", maintain_order="left")
    points = sized.filter(recall > 0, has_enough).select(points.columns)
    starts = points.unique(keys, keep="first", maintain_order=True).with_columns(recall=0.0)
    return pl.concat([starts, points]).sort(keys, maintain_order=True)
