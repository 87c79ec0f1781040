"""What the ROC, precision-recall, gain and calibration charts share: a panel for each slice and class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.diagnosis.scored import PANEL, Scored
from plframe_eval.errors import InputError, counted
from plframe_eval.inputs.frames import streamed
from plframe_eval.metrics import Metric, metric
from plframe_eval.plot.parts.lines import Interpolation, Lines, legend, share_axis, spread
from plframe_eval.plot.parts.palette import GREY, Palette
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, arranged, first_of, fixed, panel, side
from plframe_eval.plot.parts.wording import labels, level, percent, with_interval

PREVALENCE = metric("precision", threshold=float("-inf"), name="prevalence")
"""The share of positives, which is the precision of calling every row positive."""

_MOST_LINES = 72
_MOST_CLASSES = 12
MOST_POINTS = 400
_FIRST_ROWS = 20


@dataclass(frozen=True, eq=False)
class CurveStyle:
    """A `kind` of `curves`, and how it is drawn."""

    kind: str
    title: str
    fields: Mapping[str, str]
    """The titles of x, y and whatever else the tooltips show."""
    summary: Metric
    summary_title: str
    interpolate: Interpolation = "linear"
    options: Mapping[str, Any] = field(default_factory=dict)
    figure: pl.Expr = field(default_factory=lambda: pl.col("value"))
    """The figure in the legend, from the summary's `value` and `prevalence`."""


@dataclass(frozen=True, eq=False)
class CurvePanel:
    """The tables of one panel."""

    title: str
    points: pl.DataFrame
    summary: pl.DataFrame
    """`model, value, n, prevalence`, and any `lower, upper`."""
    folds: pl.DataFrame | None = None


def curve_chart(curve: CurveStyle, scored: Scored, max_slices: int | None, colors: Mapping[str, str] | None) -> Chart:
    """The curves of all models, in as many panels as there is room for."""
    problems = {"": scored}
    notes: list[str] = []
    if scored.has_classes:
        problems = {f"{name} against the rest": one for name, one in scored.each_class().items()}
        # The classes' columns are checked together here, since each curve sees only one.
        scored.evaluate([metric("brier" if curve.kind == "calibration" else "accuracy")])
    n_models = max(len(scored.models), 1)
    most_panels = _MOST_LINES // n_models // (3 if "fold" in scored.carried else 1)
    if curve.kind == "calibration":
        most_bins = MOST_VALUES // 6 // n_models
        if curve.options["n_bins"] > most_bins:
            raise InputError(f"with {n_models} models, a chart has room for n_bins={most_bins} at most.")
        most_panels = min(most_panels, most_bins // curve.options["n_bins"])
    names = first_of(list(problems), max(min(_MOST_CLASSES, most_panels), 1), "classes", notes)
    problems = {name: problems[name].largest(max_slices, min(most_panels, 12) // len(names)) for name in names}
    shown = next(iter(problems.values()))
    n_panels = len(problems) * len(shown.titles)

    panels = []
    for name, problem in problems.items():
        panels += _panels(curve, problem, name, n_panels * n_models, notes)
    if scored.intervals:
        notes.append(f"Bands are {level(scored.intervals['ci'])} intervals at each point")
    palette = Palette.with_colors(scored.models, colors)
    return draw_curves(curve, panels, scored.models, palette, [*shown.notes, *notes])


def draw_curves(
    curve: CurveStyle, panels: Sequence[CurvePanel], models: Sequence[str], palette: Palette, notes: Sequence[str] = ()
) -> Chart:
    """The chart of the panels' tables."""
    top = _top(curve, panels)
    drawn = [_drawn(curve, one, palette, models, len(panels), top) for one in panels]
    return arranged(drawn, curve.title, dict.fromkeys(notes))


def _panels(curve: CurveStyle, scored: Scored, name: str, n_lines: int, notes: list[str]) -> list[CurvePanel]:
    room = MOST_VALUES // n_lines // (2 if "fold" in scored.carried else 1)
    intervals = scored.intervals
    pooled = _points(curve, scored, room // (len(curve.fields) + (2 if intervals else 0)), **intervals)
    folds = _of_folds(curve, scored, room, n_lines, notes) if "fold" in scored.carried else None
    has_interval = intervals and curve.kind in ("roc", "pr")
    summary = scored.evaluate([curve.summary], **intervals) if has_interval else None
    plain = scored.evaluate([PREVALENCE] if has_interval else [PREVALENCE, curve.summary])
    is_share = pl.col("metric") == PREVALENCE.name
    summary = (plain.filter(~is_share) if summary is None else summary).join(
        plain.filter(is_share).select(PANEL, "model", prevalence="value"), on=[PANEL, "model"]
    )
    return [
        CurvePanel(
            "; ".join(filter(None, [name, title])),
            pooled.filter(pl.col(PANEL) == at),
            summary.filter(pl.col(PANEL) == at),
            None if folds is None else folds.filter(pl.col(PANEL) == at),
        )
        for at, title in enumerate(scored.titles)
    ]


def _points(curve: CurveStyle, scored: Scored, room: int, **options: Any) -> pl.DataFrame:
    most, axes = min(max(room, 8), MOST_POINTS), list(curve.fields)[:2]
    if curve.kind != "pr":
        limit = None if curve.kind == "calibration" else most
        return scored.curves(kind=curve.kind, max_points=limit, **curve.options, **options).drop_nulls(axes)
    # Thinning leaves few points on a straight slope. That suits a line, but would draw one deep step.
    many = scored.curves(kind="pr", max_points=4 * MOST_POINTS, **options).drop_nulls(axes)
    return spread(many, [name for name in (PANEL, "model", "fold") if name in many], "recall", most)


def _of_folds(curve: CurveStyle, scored: Scored, room: int, n_lines: int, notes: list[str]) -> pl.DataFrame:
    n_folds = max(streamed(scored.query.select(scored.carried["fold"][0].n_unique())).item(), 1)
    least = 2 * curve.options.get("n_bins", 8)
    shown = max(min(n_folds, 20, 4 * _MOST_LINES // n_lines, room // least), 1)
    notes.append(
        f"Thin lines: {'' if shown == n_folds else f'the first {shown} of '}{counted(n_folds, 'fold')}. "
        "Thick lines and legend: all rows together"
    )
    table = _points(curve, scored, room // shown // 2, per_fold=True)
    return table.with_columns(pl.col("fold").rank("dense").fill_null(0)).filter(pl.col("fold") <= shown)


def _top(curve: CurveStyle, panels: Sequence[CurvePanel]) -> float:
    """Where the axes end. The probabilities of a rare class would otherwise sit in one corner."""
    if curve.kind != "calibration":
        return 1
    tables = [table for one in panels for table in (one.points, one.folds) if table is not None]
    fields = ("predicted", "observed", "upper")
    most = max((value or 0 for one in tables for name in fields if name in one for value in one[name]), default=1)
    return next(top for top in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if top >= min(most, 1))


def _drawn(
    curve: CurveStyle, one: CurvePanel, palette: Palette, models: Sequence[str], n_panels: int, top: float
) -> alt.LayerChart:
    (x, x_title), (y, y_title) = list(curve.fields.items())[:2]
    rows = {row["model"]: row for row in one.summary.with_columns(value=curve.figure).iter_rows(named=True)}
    entries = {}
    for model, label in zip(models, labels(models, 40 if n_panels == 1 else 26), strict=True):
        row = rows.get(model, {})
        entries[model] = f"{with_interval(row.get('value'), row.get('lower'), row.get('upper'))}\u2002{label}"
    axes = alt.X(f"{x}:Q", title=x_title, **share_axis(top)), alt.Y(f"{y}:Q", title=y_title, **share_axis(top))
    lines = Lines(*axes, palette, entries, legend(curve.summary_title, below=n_panels > 1), curve.interpolate, 4)

    shares = sorted({round(share, 6) for share in one.summary["prevalence"].drop_nulls()})
    layers = [_chance(curve, shares, top).encode(*axes)]
    if one.folds is not None:
        layers.append(
            lines.faint(_from_zero(curve, one.folds.select("model", "fold", x, y), ["model", "fold"], one.summary))
        )
    bounds = {"lower": "Lower bound", "upper": "Upper bound"} if "lower" in one.points.columns else {}
    points = _from_zero(curve, one.points.select("model", *curve.fields, *bounds), ["model"], one.summary)
    dots = alt.Size("count:Q", scale=alt.Scale(type="sqrt", range=[8, 90]), legend=None)
    layers += lines.layers(points, {**curve.fields, **bounds}, dots=dots if curve.kind == "calibration" else None)
    remark = "" if points.height else "Undefined: one class only" if shares else "No rows"
    size = max((row["n"] for row in rows.values()), default=0)
    about = counted(size, "row") + (f", {percent(shares[0])} positive" if len(shares) == 1 else "")
    return panel(layers, side(n_panels), side(n_panels), one.title, about, remark=remark)


def _chance(curve: CurveStyle, shares: Sequence[float], top: float) -> alt.Chart:
    """The line of chance: the diagonal, or for precision a level line at each model's share of positives."""
    x, y = list(curve.fields)[:2]
    heights = [(share, share) for share in shares] if curve.kind == "pr" else [(0, top)]
    ends = {x: [0.0, float(top)] * len(heights), y: [float(end) for pair in heights for end in pair]}
    name = "Perfect calibration" if curve.kind == "calibration" else "Chance"
    line = fixed(**ends, line=[at // 2 for at in range(2 * len(heights))])
    chart: alt.Chart = line.mark_line(color=GREY, strokeWidth=1, strokeDash=[3, 3], description=name)
    return chart.encode(alt.Detail("line:N"))


def _from_zero(curve: CurveStyle, points: pl.DataFrame, keys: Sequence[str], summary: pl.DataFrame) -> pl.DataFrame:
    """The points, with each line's first precision held from recall 0, as it is in the average precision.

    The precision of the first few rows swings with each of them, so a line starts once it rests on enough.
    """
    if curve.kind != "pr":
        return points
    sizes = points.join(summary.select("model", "n", "prevalence"), on="model", how="left", maintain_order="left")
    n, recall = pl.col("n"), pl.col("recall")
    called = n * pl.col("prevalence") * recall / pl.col("precision")
    is_steady = (recall > 0) & (called + 1e-6 >= (n // 100).clip(upper_bound=_FIRST_ROWS))
    points = points.filter(sizes.select(is_steady).to_series())
    starts = points.unique(keys, keep="first", maintain_order=True).with_columns(recall=0.0)
    return pl.concat([starts, points]).sort(keys, maintain_order=True)
