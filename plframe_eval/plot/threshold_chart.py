"""Metrics of the confusion matrix at every threshold.

`curves(kind="counts")` gives `tp, fp, fn, tn` at each threshold, and each metric's own formula is applied to those. A
`Lineup` is a call's models and slices. In its tables, `panel` is the slice's number.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self, Unpack

import altair as alt
import numpy as np
import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Labels
from plframe_eval.inputs.values import require_threshold
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, recipe_of, title_of
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.recipes import FromCounts
from plframe_eval.plot.parts.canvas import USUAL, Canvas, Width
from plframe_eval.plot.parts.lines import Lines, legend, thinned
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import (
    MOST_PANELS,
    MOST_VALUES,
    Chart,
    arranged,
    dashed_rule,
    grid_axis,
    panel,
    panels_per_row,
    value_axis,
    why_blank,
)
from plframe_eval.plot.parts.wording import labels_by_name
from plframe_eval.plot.tables.lineup import PANEL, IntervalOptions, Lineup

_USUAL_METRICS = ("precision", "recall", "f1")
_COUNTS = Counts(*(pl.col(name).cast(pl.Float64) for name in ("tp", "fp", "fn", "tn")))
_LINE = [PANEL, "model"]
_MOST_LINES = 144
_MOST_BAND_POINTS = 25
# A tail is long if the scores between these shares of the rows all lie within this share of the axis from 0.
_MIDDLE_ROWS = (0.1, 0.9)
_CROWDED = 0.1


class _Rule(NamedTuple):
    """How a metric makes labels of scores. Its line and its band both follow it."""

    pos_label: Label | None
    inclusive: bool


@dataclass(frozen=True, eq=False)
class _DrawnMetric:
    """A metric, and what its panels need to know of it."""

    metric: Metric
    rule: _Rule
    formula: pl.Expr
    """Its value from the columns `tp, fp, fn, tn`."""
    marked: list[float]
    """The threshold to mark, if there is a finite one."""

    @classmethod
    def of(cls, metric: Metric, threshold: float | None, pos_label: Label | None) -> Self:
        recipe = recipe_of(metric, threshold=0, pos_label=pos_label)
        if not (isinstance(recipe, FromCounts) and isinstance(reader := recipe.reader, Labels)):
            raise InputError(
                f"{show(metric.name)} is not a metric of the confusion matrix. "
                'Pass one that is, such as "precision", "f1" or "mcc".'
            )
        cut = metric.options.get("threshold", threshold)
        marked = [] if cut is None or math.isinf(cut) else [float(cut)]
        return cls(metric, _Rule(reader.pos_label, reader.inclusive), recipe.formula(_COUNTS), marked)


@dataclass(frozen=True)
class _ThresholdAxis:
    """The x axis. With a `unit`, it is linear within about that of 0 and logarithmic beyond, as Vega's "symlog"."""

    unit: float | None = None

    @classmethod
    def of(cls, points: pl.DataFrame) -> Self:
        """A linear axis, unless a long tail would crowd most rows into a corner of it. `points` have their counts."""
        cuts = points["threshold"].cast(pl.Float64).to_numpy()
        flagged = (pl.col("tp") + pl.col("fp")) / pl.sum_horizontal("tp", "fp", "fn", "tn")
        middle = cuts[points.select(flagged.is_between(*_MIDDLE_ROWS)).to_series().to_numpy()]
        # The probabilities of a rare outcome are crowded too, but there the tail is what matters.
        if not middle.any() or np.abs(cuts).max() <= 1 or np.abs(middle).max() > _CROWDED * np.abs(cuts).max():
            return cls()
        return cls(10.0 ** math.floor(math.log10(np.median(np.abs(middle[middle != 0])))))

    def evenly_spaced(self, first: float, last: float, count: int) -> list[float]:
        """Thresholds at equal distances along the axis, with exactly these ends."""
        if self.unit is None:
            return list(np.linspace(first, last, count).tolist())
        start, end = (math.copysign(math.log1p(abs(cut) / self.unit), cut) for cut in (first, last))
        places = np.linspace(start, end, count)[1:-1]
        return [first, *(np.sign(places) * np.expm1(np.abs(places)) * self.unit).tolist(), last]

    def encoding(self, first: float, last: float) -> alt.X:
        """The axis over at least these thresholds."""
        if self.unit is None:
            scale = alt.Scale(domain=[first, last], nice=True, zero=False)
            return alt.X("at:Q", title="Threshold", scale=scale, axis=grid_axis(tickCount=5))
        # Vega would space the ticks as on a linear axis.
        exponents = range(round(math.log10(self.unit)), math.floor(math.log10(max(-first, last))) + 1)
        ticks = sorted({sign * 10.0**exponent for exponent in exponents for sign in (-1, 0, 1)})
        labels = "abs(datum.value) < 1000 ? format(datum.value, '~g') : format(datum.value, '~s')"
        axis = grid_axis(values=ticks, labelExpr=labels, labelOverlap="greedy")
        scale = alt.Scale(type="symlog", constant=self.unit, domain=[min(first, 0), max(last, 0)], nice=False)
        return alt.X("at:Q", title="Threshold", scale=scale, axis=axis)


@public
def thresholds(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    metrics: MetricLike | Sequence[MetricLike] = _USUAL_METRICS,
    threshold: float | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """What each threshold would give: a panel for each metric and slice, and a line for each model.

    Infinite scores count in every value, but have no place on the axis. Scores with a long tail, such as amounts, get
    an axis that is logarithmic away from 0. Probabilities never do.

    Parameters
    ----------
    metrics
        Metrics of the confusion matrix, such as "mcc" or `pe.metric("expected_cost", cost_fp=1, cost_fn=5)`. A
        metric's own `pos_label`, `inclusive` and `threshold` hold for its panels.
    threshold
        A threshold to mark with a line.
    ci
        The level of a band around each line, which joins the intervals at up to 25 thresholds.
    frame, y_true, y_score, by, max_slices, colors, title, width, height, **options
        As for `roc`, with one score per row.

    Returns
    -------
    Chart
        An Altair chart.

    See Also
    --------
    confusion : The counts at one threshold.
    plframe_eval.best_threshold : The threshold at which a metric is best.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> len(pe.plot.thresholds(scored, "y", "s", metrics=["precision", "recall"]).concat)
    2
    """
    canvas = Canvas.of(title, width, height)
    if threshold is not None:
        require_threshold(threshold)
    drawn = [_DrawnMetric.of(metric, threshold, options.get("pos_label")) for metric in resolve_metrics(metrics)]
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci})
    lineup = lineup.largest(max_slices, min(MOST_PANELS, _MOST_LINES // lineup.n_models) // len(drawn))
    # The counts are thinned by their shape, so more are taken than will be drawn along the thresholds.
    most = min(8 * _points_per_line(lineup, drawn), 1000)
    counts = {rule: _counts(lineup, rule, most) for rule in dict.fromkeys(wanted.rule for wanted in drawn)}
    return _chart(drawn, counts, lineup, Palette.of(lineup.models, colors), canvas)


def threshold_chart(counts: pl.DataFrame, threshold: float | None, lineup: Lineup, palette: Palette) -> Chart:
    """The chart of the usual metrics, without bands, from the lineup's curves of the kind "counts"."""
    drawn = [_DrawnMetric.of(metric, threshold, None) for metric in resolve_metrics(_USUAL_METRICS)]
    return _chart(drawn, {drawn[0].rule: counts}, lineup.without_intervals(), palette, USUAL)


def _chart(
    drawn: Sequence[_DrawnMetric],
    counts: Mapping[_Rule, pl.DataFrame],
    lineup: Lineup,
    palette: Palette,
    canvas: Canvas,
) -> Chart:
    """The chart of each rule's counts. If the lineup has intervals, they are computed at the thresholds drawn."""
    most = _points_per_line(lineup, drawn)
    points = {rule: _line_points(table, rule, most) for rule, table in counts.items()}
    all_points = pl.concat(points.values())
    cuts = all_points["threshold"].unique().sort().to_list()
    notes = list(lineup.notes)
    if any(table["threshold"].is_infinite().any() for table in counts.values()):
        notes.append("Infinite thresholds are not drawn")
    axis = _ThresholdAxis.of(all_points)
    if axis.unit:
        notes.append(f"The thresholds' axis is logarithmic beyond {axis.unit:g}")
    bands = None
    n_band_points = min(most // 2, _MOST_BAND_POINTS)
    # A band that has every threshold is drawn as steps, like its line.
    has_steps = len(cuts) <= n_band_points
    if lineup.confidence and cuts:
        grid = cuts if has_steps else axis.evenly_spaced(cuts[0], cuts[-1], n_band_points)
        bands = _bands(lineup, drawn, grid, all_points)
        notes += lineup.band_notes()

    marked = [cut for wanted in drawn for cut in wanted.marked]
    ends = (cuts + marked) or [0, 1]
    x = axis.encoding(min(ends), max(ends))
    places = list(product(lineup.titles.items(), drawn))
    entries = labels_by_name(lineup.models, 40 if len(places) == 1 else 26)
    size = canvas.size(420, 260) if len(places) == 1 else canvas.size(210, 170)
    columns = len(drawn) if 1 < len(drawn) <= 4 else panels_per_row(len(places))
    panels: list[alt.LayerChart] = []
    for (number, title), wanted in places:
        name = wanted.metric.name
        rows = points[wanted.rule].filter(panel=number).select("model", "threshold", "at", value=wanted.formula)
        y = alt.Y("value:Q", title="Value", axis=value_axis(title_of(name), 30))
        if wanted.metric.bounds == (0, 1):
            y["scale"] = alt.Scale(domain=[0, 1])
            y["axis"]["format"] = "~g"
        lines = Lines(x, y, palette, entries, legend("Model") if len(panels) == columns - 1 else None)
        # A constant score has one threshold, and a line of one point cannot be seen.
        dots = alt.SizeValue(24) if rows["model"].is_unique().any() else None
        layers = lines.layers(rows, {"threshold": "Threshold", "value": "Value"}, dots=dots)
        if bands is not None:
            if has_steps:
                lines = replace(lines, interpolate="step-before" if wanted.rule.inclusive else "step-after")
            layers.insert(0, lines.band(bands.filter(panel=number, metric=name)["model", "lower", "upper", "at"]))
        if wanted.marked:
            layers.append(dashed_rule(x, wanted.marked))
        panels.append(panel(layers, *size, title, remark=why_blank(rows)))
    return arranged(panels, "Metrics by threshold", notes, columns=columns, canvas=canvas)


def _points_per_line(lineup: Lineup, drawn: Sequence[_DrawnMetric]) -> int:
    """How many points each line may have. A point has three values, and two more with a band."""
    values_per_point = 5 if lineup.confidence else 3
    return min(max(MOST_VALUES // (values_per_point * lineup.n_lines * len(drawn)), 8), 300)


def _counts(lineup: Lineup, rule: _Rule, most: int) -> pl.DataFrame:
    """`panel, model, threshold, tp, fp, fn, tn`, at `most` scores of each line."""
    lineup = lineup.with_options(pos_label=rule.pos_label).without_intervals()
    request = lineup.request
    if rule.inclusive or request.by_class:
        return lineup.curves(kind="counts", max_points=most)
    # The rows above a score are those that its negative leaves out among the negated scores.
    negated = {model: -request.values(score).number() for model, score in lineup.scores.items()}
    counts = lineup.changed(models=negated).curves(kind="counts", max_points=most)
    return counts.with_columns(threshold=0 - pl.col("threshold"), tp="fn", fp="tn", fn="tp", tn="fp")


def _line_points(counts: pl.DataFrame, rule: _Rule, most: int) -> pl.DataFrame:
    """At most `most` points of each line, placed `at` ascending finite thresholds.

    A value holds from the score below its own (or, if not inclusive, up to the one above), so a line that is short
    enough to be whole gets its steps' corners. Steps between the points of a thinned line would put it too low or high.
    """
    points = counts.filter(pl.col("threshold").is_finite()).sort(*_LINE, "threshold").with_columns(at="threshold")
    neighbour = pl.col("at").shift(1 if rule.inclusive else -1).over(_LINE)
    corners = points.filter(pl.len().over(_LINE) <= most // 2).with_columns(neighbour).drop_nulls("at")
    return pl.concat([thinned(points, _LINE, "at", most), corners]).sort(*_LINE, "threshold", "at")


def _bands(lineup: Lineup, drawn: Sequence[_DrawnMetric], grid: Sequence[float], points: pl.DataFrame) -> pl.DataFrame:
    """`panel, model, metric, at, lower, upper` at those thresholds of the grid that lie within each line's points."""
    asked = [(wanted.metric, cut) for wanted in drawn for cut in grid]
    numbered = [
        replace(metric, name=str(at), options={**metric.options, "threshold": cut})
        for at, (metric, cut) in enumerate(asked)
    ]
    table = lineup.evaluate(numbered)
    # Each result is named by its position in `asked`, which gives back its metric's name and its threshold.
    meanings = pl.DataFrame([(metric.name, cut) for metric, cut in asked], schema=["metric", "at"], orient="row")
    table = table.with_columns(meanings[table["metric"].cast(pl.Int64)])
    ends = points.group_by(_LINE).agg(first=pl.min("threshold"), last=pl.max("threshold"))
    return table.join(ends, on=_LINE, maintain_order="left").filter(pl.col("at").is_between("first", "last"))
