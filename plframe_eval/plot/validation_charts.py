"""Charts of a cross-validation's results: its scores split by split, the features' importance, and learning curves."""

from __future__ import annotations

from collections.abc import Mapping

import altair as alt
import polars as pl

from plframe_eval.errors import InputError, counted, public
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.canvas import Canvas, Width
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.lines import Lines, legend, line_chart
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import (
    MOST_PANELS,
    MOST_VALUES,
    Chart,
    arranged,
    distinct,
    evenly,
    first_of,
    panel,
    panels_per_row,
    result_of,
    value_axis,
    why_blank,
)
from plframe_eval.plot.parts.wording import labels, labels_by_name
from plframe_eval.validation import CrossValidation

IMPORTANCE_COLUMNS = ["model", "feature", "importance", "lower", "upper"]
LEARNING_CURVE_COLUMNS = ["model", "size", "n_train", "split", "metric", "train", "test"]
_MOST_MODELS = 12
_MOST_SPLITS = 200
_MOST_FEATURES = 30
_MOST_DOTS = 120


@public
def scores(
    cv: CrossValidation,
    *,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """Each model's score on each split, in a panel for each metric. Lines that never cross show a steady lead.

    An undefined score leaves a gap. Beyond 200 splits, an even selection is drawn.

    Parameters
    ----------
    cv
        A result of `cross_validate`.
    colors
        `{model: CSS colour}`, in place of the palette's.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart of the first 12 metrics.

    See Also
    --------
    metrics : `metrics(cv.summary)` draws the means and their intervals.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> pe.plot.scores(pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")).title.text
    'Scores per split'
    """
    canvas = Canvas.of(title, width, height)
    if not isinstance(cv, CrossValidation):
        raise InputError(f"expected a result of cross_validate; got {type(cv).__name__}.")
    table = cv.scores.select("model", "split", "metric", "value", "n")
    notes: list[str] = []
    models = distinct(table["model"])
    splits = distinct(table["split"])
    names = first_of(distinct(table["metric"]), MOST_PANELS, "metrics", notes)
    # A point has three values: its split, its score and its number of rows.
    most = min(MOST_VALUES // (3 * len(models) * len(names)), _MOST_SPLITS)
    shown = [splits[at] for at in evenly(len(splits), most)]
    if len(shown) < len(splits):
        notes.append(f"{len(shown)} of {len(splits):,} splits")
    if undefined := table["value"].null_count():
        notes.append(f"{counted(undefined, 'score')} undefined")

    palette = Palette.of(models, colors)
    columns = panels_per_row(len(names))
    usual_size = {1: (420, 240), 2: (260, 180), 3: (190, 160)}[columns]
    size = canvas.size(*usual_size)
    ticks = {"values": splits} if len(splits) <= 12 else {"tickCount": 6}
    scale = alt.Scale(domain=[-0.3, len(splits) - 0.7], nice=False)
    x = alt.X("split:Q", title="Split", scale=scale, axis={"format": "d", "grid": False, **ticks})
    dots = alt.SizeValue(36 if len(shown) <= 30 else 8)
    panels = []
    for at, name in enumerate(names):
        rows = table.filter(pl.col("split").is_in(shown), metric=name).drop("metric")
        key = legend("Model") if at == columns - 1 else None
        y = alt.Y("value:Q", title="Value", scale=alt.Scale(zero=False, padding=8), axis=value_axis(title_of(name), 30))
        lines = Lines(x, y, palette, labels_by_name(models), key)
        layers = lines.layers(rows, {"split": "Split", "value": "Value", "n": "Rows"}, dots=dots)
        panels.append(panel(layers, *size, remark=why_blank(rows)))
    return arranged(panels, "Scores per split", notes, canvas=canvas)


@public
def importance(
    table: Frame,
    *,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """A dot for each model and feature, with its interval. The feature that matters most to any model comes first.

    Parameters
    ----------
    table
        A result of `cv.importance`. The first 12 models are drawn, and 30 features, or fewer for many models.
    colors
        `{model: CSS colour}`, in place of the palette's.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart of one panel.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(40)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> task = {"features": ["x"], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
    >>> cv = pe.cross_validate(frame, pe.Linear(), keep_models=True, **task)
    >>> pe.plot.importance(cv.importance(frame)).title.text
    'Importance'
    """
    canvas = Canvas.of(title, width, height)
    results = result_of("cv.importance", table, IMPORTANCE_COLUMNS)
    notes = ["Bars are confidence intervals"] if results["lower"].count() else []
    models = first_of(distinct(results["model"]), _MOST_MODELS, "models", notes)
    rows = results.filter(pl.col("model").is_in(models)).rename({"importance": "value"})
    largest_first = rows.sort("value", descending=True, nulls_last=True, maintain_order=True)["feature"]
    most = min(_MOST_FEATURES, _MOST_DOTS // max(len(models), 1))
    features = first_of(largest_first.unique(maintain_order=True), most, "features", notes)
    lanes = labels(features, 40)
    lane_of_feature = pl.DataFrame([features, pl.Series("lane", lanes, pl.String)])
    dots = dot_panel(
        lane_of_feature.join(rows, on="feature", maintain_order="left"),
        lanes,
        Palette.of(models, colors),
        "How much worse the metric gets when the feature is shuffled",
        lane_noun="Feature",
        grouped=models if len(models) > 1 else [],
        rules=[0],
        has_legend=True,
        canvas=canvas,
    )
    return arranged([dots], "Importance", notes, canvas=canvas)


@public
def learning_curve(
    table: Frame,
    *,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """Each model's mean test and training score at each size, in a panel for each metric.

    A test score that is still improving asks for more rows. A wide gap to the training score shows overfitting.

    Parameters
    ----------
    table
        A result of `pe.learning_curve`. The first 12 models and metrics are drawn.
    colors
        `{model: CSS colour}`, in place of the palette's.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(80)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> task = {"features": ["x"], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
    >>> pe.plot.learning_curve(pe.learning_curve(frame, pe.Linear(), **task)).title.text
    'Learning curve'
    """
    canvas = Canvas.of(title, width, height)
    results = result_of("learning_curve", table, LEARNING_CURVE_COLUMNS)
    notes = ["Thick: on test rows, with its range over the splits. Thin: on training rows"]
    models = first_of(distinct(results["model"]), _MOST_MODELS, "models", notes)
    axis_titles = {
        name: title_of(name) for name in first_of(distinct(results["metric"]), MOST_PANELS, "metrics", notes)
    }
    points = results.group_by("model", "metric", "size", maintain_order=True).agg(
        at=pl.mean("n_train").round(),
        value=pl.mean("test"),
        lower=pl.min("test"),
        upper=pl.max("test"),
        faint=pl.mean("train"),
    )
    palette = Palette.of(models, colors)
    return line_chart(points, "Learning curve", "Training rows", axis_titles, models, palette, notes, canvas=canvas)
