"""Label metrics at every threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, Unpack

import altair as alt
import numpy as np
import polars as pl

from plframe_eval.diagnosis.scored import PANEL, IntervalOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.columns import Column, Columns, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Labels
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values, require_threshold
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, recipe_of, title_of
from plframe_eval.metrics.recipes import Counts, FromCounts
from plframe_eval.plot.parts.lines import Interpolation, Lines, legend, share_axis, spread
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, across, arranged, dashed_rule, panel
from plframe_eval.plot.parts.wording import inert, labels, level

_COUNTS = Counts(*(pl.col(name).cast(pl.Float64) for name in ("tp", "fp", "fn", "tn")))
_LINE = [PANEL, "model"]
_USUAL = ("precision", "recall", "f1")


@dataclass(frozen=True)
class _Rule:
    """How a metric makes labels of scores. Its line and its band both follow it."""

    pos_label: Label | None
    inclusive: bool


@dataclass(frozen=True, eq=False)
class _Line:
    metric: Metric
    rule: _Rule
    formula: pl.Expr
    marked: list[float]
    """The threshold to mark, if there is a finite one."""

    @classmethod
    def of(cls, metric: Metric, threshold: float | None, pos_label: Label | None) -> Self:
        recipe = recipe_of(metric, "y_true", "y_score", threshold=0, pos_label=pos_label)
        if not (isinstance(recipe, FromCounts) and isinstance(labels := recipe.reader, Labels)):
            raise InputError(
                f"{show(metric.name)} is not a metric of the confusion matrix. "
                'Pass one that is, such as "precision", "f1" or "mcc".'
            )
        cut = metric.options.get("threshold", threshold)
        marked = [] if cut is None or abs(cut) == float("inf") else [float(cut)]
        return cls(metric, _Rule(labels.pos_label, labels.inclusive), recipe.formula(_COUNTS), marked)


@public
def thresholds(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    metrics: MetricLike | Sequence[MetricLike] = _USUAL,
    threshold: float | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """What each threshold would give: a panel for each metric and slice, and a line for each model.

    Infinite scores count in every value, but have no place on the axis.

    Parameters
    ----------
    metrics
        Metrics of the confusion matrix, such as "mcc" or `pe.metric("expected_cost", cost_fp=1, cost_fn=5)`. A
        metric's own `pos_label`, `inclusive` and `threshold` hold for its panels.
    threshold
        A threshold to mark with a line.
    ci
        The level of a band around each line, which joins the intervals at up to 25 thresholds.
    frame, y_true, y_score, by, max_slices, colors, **options
        As for `roc`, with one score per row.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> len(pe.plot.thresholds(scored, "y", "s", metrics=["precision", "recall"]).concat)
    2
    """
    if threshold is not None:
        require_threshold(threshold)
    wanted = [_Line.of(one, threshold, options.get("pos_label")) for one in resolve_metrics(metrics)]
    scored = Scored.of(frame, y_true, y_score, by, {**options, "ci": ci})
    n_models = max(len(scored.models), 1)
    scored = scored.largest(max_slices, min(12, 144 // n_models) // len(wanted))
    most = _room(len(scored.titles) * len(wanted) * n_models, banded=ci is not None)
    counts = {rule: _counts(scored, rule, min(8 * most, 1000)) for rule in dict.fromkeys(one.rule for one in wanted)}
    points = {rule: _outline(table, rule, most) for rule, table in counts.items()}
    notes, every, bands = [*scored.notes, *_infinite(*counts.values())], pl.concat(points.values()), None
    if scored.intervals and every.height:
        bands = _bands(scored, [one.metric for one in wanted], every, min(most // 2, 25))
        notes.append(f"Bands are {level(scored.intervals['ci'])} intervals at each point")
    palette = Palette.with_colors(scored.models, colors)
    return _drawn(wanted, points, bands, scored.models, palette, scored.titles, notes)


def threshold_chart(counts: pl.DataFrame, threshold: float | None, models: Sequence[str], palette: Palette) -> Chart:
    """The chart of the usual metrics, from one slice's curves of the kind "counts"."""
    wanted = [_Line.of(one, threshold, None) for one in resolve_metrics(_USUAL)]
    rule = wanted[0].rule
    points = _outline(counts, rule, _room(len(wanted) * max(len(models), 1), banded=False))
    return _drawn(wanted, {rule: points}, None, models, palette, [""], _infinite(counts))


def _room(n_lines: int, *, banded: bool) -> int:
    """How many points each line may have."""
    return min(max(MOST_VALUES // ((5 if banded else 3) * n_lines), 8), 300)


def _infinite(*counts: pl.DataFrame) -> list[str]:
    return ["Infinite thresholds are not drawn"] * any(table["threshold"].is_infinite().any() for table in counts)


def _drawn(
    wanted: Sequence[_Line],
    points: Mapping[_Rule, pl.DataFrame],
    bands: pl.DataFrame | None,
    models: Sequence[str],
    palette: Palette,
    titles: Sequence[str],
    notes: Sequence[str],
) -> Chart:
    every, n_panels = pl.concat(points.values()), len(titles) * len(wanted)
    # A band that has every threshold is drawn as steps, like its line.
    has_steps = bands is not None and bands["is_whole"].all()
    ends = [*every["threshold"], *(at for one in wanted for at in one.marked)] or [0, 1]
    scale = alt.Scale(domain=[min(ends), max(ends)], nice=True, zero=False)
    x = alt.X("at:Q", title="Threshold", scale=scale, axis=alt.Axis(tickCount=5))
    entries = dict(zip(models, labels(models, 40 if n_panels == 1 else 26), strict=True))
    columns = len(wanted) if 1 < len(wanted) <= 4 else across(n_panels)
    width, height = (420, 260) if n_panels == 1 else (210, 170)
    panels: list[alt.LayerChart] = []
    for at, title in enumerate(titles):
        for one in wanted:
            metric, own = one.metric, points[one.rule].filter(pl.col(PANEL) == at)
            rows = own.select("model", "threshold", "at", value=one.formula)
            axis = share_axis() if metric.bounds == (0, 1) else {"axis": alt.Axis(tickCount=5)}
            y = alt.Y("value:Q", title="Value", **axis)
            y["axis"].title = inert(title_of(metric.name), 30)
            has_legend = len(panels) == columns - 1
            lines = Lines(x, y, palette, entries, legend("Model") if has_legend else None)
            # A constant score has one threshold, and a line of one point cannot be seen.
            dots = alt.SizeValue(24) if rows["model"].is_unique().any() else None
            layers = lines.layers(rows, {"threshold": "Threshold", "value": "Value"}, dots=dots)
            if bands is not None:
                band = bands.filter(pl.col(PANEL) == at, pl.col("metric") == metric.name).drop(
                    PANEL, "metric", "is_whole"
                )
                steps: Interpolation = "step-before" if one.rule.inclusive else "step-after"
                layers.insert(0, replace(lines, interpolate=steps if has_steps else "linear").band(band))
            if one.marked:
                layers.append(dashed_rule(x, one.marked))
            remark = "" if rows["value"].count() else "Undefined" if rows.height else "No rows"
            panels.append(panel(layers, width, height, title, remark=remark))
    return arranged(panels, "Metrics by threshold", notes, columns=columns)


def _counts(scored: Scored, rule: _Rule, most: int) -> pl.DataFrame:
    """`panel, model, threshold, tp, fp, fn, tn`, at `most` scores of each line."""
    scored = replace(scored, reading={**scored.reading, "pos_label": rule.pos_label})
    if rule.inclusive or scored.has_classes:
        return scored.curves(kind="counts", max_points=most)
    # The rows above a score are those that its negative leaves out among the negated scores.
    schema = scored.query.select(**scored.scores).collect_schema()
    negated = {
        model: -Values(name_of(score), score, schema[model], Reducer()).number()
        for model, score in scored.scores.items()
    }
    counts = replace(scored, scores=negated).curves(kind="counts", max_points=most)
    return counts.with_columns(threshold=0 - pl.col("threshold"), tp="fn", fp="tn", fn="tp", tn="fp")


def _bands(scored: Scored, wanted: Sequence[Metric], points: pl.DataFrame, most: int) -> pl.DataFrame:
    """`panel, model, metric, at, lower, upper` in the range of each line; `is_whole` if no threshold is skipped."""
    found = points["threshold"].unique().sort()
    grid = found if len(found) <= most else np.linspace(found[0], found[-1], most)
    asked = [(one, float(at)) for one in wanted for at in grid]
    cut = [
        replace(one, name=str(place), options={**one.options, "threshold": at}) for place, (one, at) in enumerate(asked)
    ]
    places = pl.DataFrame([(one.name, at) for one, at in asked], schema=["metric", "at"], orient="row")
    table = scored.evaluate(cut, **scored.intervals)
    table = table.select(PANEL, "model", "lower", "upper").hstack(places[table["metric"].cast(pl.Int64)])
    ends = points.group_by(_LINE).agg(first=pl.min("threshold"), last=pl.max("threshold"))
    inside = table.join(ends, on=_LINE, maintain_order="left").filter(pl.col("at").is_between("first", "last"))
    return inside.drop("first", "last").with_columns(is_whole=len(found) <= most)


def _outline(counts: pl.DataFrame, rule: _Rule, most: int) -> pl.DataFrame:
    """At most `most` points of each line, placed `at` ascending finite thresholds.

    A value holds from the score below its own (or, if not inclusive, up to the one above), so a line that is short
    enough to be whole gets its steps' corners. Steps between the points of a thinned line would put it too low or high.
    """
    points = counts.filter(pl.col("threshold").is_finite()).sort(*_LINE, "threshold").with_columns(at="threshold")
    neighbour = pl.col("at").shift(1 if rule.inclusive else -1).over(_LINE)
    corners = points.filter(pl.len().over(_LINE) <= most // 2).with_columns(neighbour)
    return pl.concat([spread(points, _LINE, "at", most), corners.drop_nulls("at")]).sort(*_LINE, "threshold", "at")
