"""How the candidates of a search scored: as lines along one parameter, as a list, or in a panel for each parameter.

Two tables with a row for each candidate go through this file: `params`, with a column for each parameter, and
`candidates`, with `mean, lower, upper, won, dropped`. The mean is null for a candidate that failed, and `dropped` marks
one that a race stopped before the last split.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.errors import InputError, counted, public, show, suggestion
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.canvas import Canvas, Width
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import COLORS, STRONG, Palette, by_background
from plframe_eval.plot.parts.panels import (
    LEAST_LANE,
    MOST_PANELS,
    MOST_VALUES,
    Chart,
    arranged,
    distinct,
    evenly,
    first_of,
    grid_axis,
    packed,
    panel,
    panels_per_row,
    value_axis,
)
from plframe_eval.plot.parts.wording import inert, labels, labels_by_name, natural_order, value_name
from plframe_eval.validation import FittedTuned

_MOST_LINES = 12
_MOST_DOTS = 1000
_MOST_LISTED = 30
# A parameter of whole numbers and nulls is drawn as categories if it has no more values than this.
_MOST_LEVELS = 9
_LEGEND_CHARACTERS = 48
_LIST_CHARACTERS = 60
_LEAST_TITLE_CHARACTERS = 20
# How far past the median a scale of scores reaches, in the median's distances from the best.
_REACH = 4
_DROPPED_COLOR = by_background("#b0b0b0", "#909090")
_MEAN = pl.col("mean")


@public
def tuning(
    fitted: FittedTuned,
    *,
    param: str | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """Each candidate's mean score over the inner splits, with the winner ringed.

    For a small grid, a numeric parameter runs along the axis, with a line for each setting of the others and one
    standard error to either side, as `rule="one_se"` uses it. A small grid without a numeric parameter is drawn as a
    list. Any other search, and one with `race=True`, gets a panel for each parameter with a dot for each candidate.
    Candidates that failed are left out. These scores chose the winner, so its own is optimistic.

    Parameters
    ----------
    fitted
        What `Tuned.fit` returned.
    param
        The one numeric parameter to put on the axis. Of a grid's lines, the winner's and the 11 best others are drawn.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(20)}).with_columns(y=2 * pl.col("x") + 1)
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.01, 1, 100]}, metric="rmse")
    >>> pe.plot.tuning(tuned.fit(frame, features=["x"], target="y", folds=pe.kfold(4))).title.text
    'Validation curve'
    """
    canvas = Canvas.of(title, width, height)
    if not isinstance(fitted, FittedTuned):
        raise InputError(f"expected what Tuned.fit returns; got {type(fitted).__name__}.")
    params, standings = fitted._standings()
    # The splits that a dropped candidate ran on may be easier or harder than the rest, so its gap places it.
    mean = pl.when("dropped").then(fitted.selection_score + pl.col("gap")).otherwise("mean")
    error = pl.col("std_error")
    candidates = standings.select(mean=mean, lower=mean - error, upper=mean + error, won="won", dropped="dropped")
    numeric = [
        column.name for column in params if column.dtype.is_numeric() and column.is_finite().fill_null(False).all()
    ]
    if param is not None and param not in numeric:
        raise InputError(f"{show(param)} is not a numeric parameter of every candidate. {suggestion(param, numeric)}")

    notes = ["Mean and standard error over the inner splits. The ringed winner's score is optimistic"]
    if failed := candidates["mean"].null_count():
        notes.append(f"{counted(failed, 'candidate')} failed")
    varied = [column for column in params if column.n_unique() > 1]
    is_raced = candidates["dropped"].any()
    along = param or max(numeric, key=lambda name: params[name].n_unique(), default=None)
    if along is not None and not is_raced:
        others = _settings([column for column in varied if column.name != along], params.height)
        n_lines = others.n_unique()
        # In a grid, each setting of the other parameters comes with several values of this one.
        is_grid = n_lines <= max(params.height // 2, 1)
        is_small = params.height <= _MOST_DOTS and n_lines <= _MOST_LINES
        is_legible = params[along].n_unique() > 1 and max(map(len, others)) <= _LEGEND_CHARACTERS
        if is_grid and (param is not None or (is_small and is_legible)):
            points = candidates.drop("dropped").with_columns(model=others, at=params[along].cast(pl.Float64))
            return _validation_curve(points, along, fitted, notes, canvas)
    settings = _settings(params.get_columns(), params.height)
    is_too_long = params.height > _MOST_LISTED or max(map(len, settings)) > _LIST_CHARACTERS
    if param is not None or is_raced or (len(varied) > 1 and is_too_long):
        notes[0] = "Each candidate's mean over the inner splits. The ringed winner's score is optimistic"
        return _by_parameter(varied if param is None else [params[param]], candidates, fitted, notes, canvas)
    return _listing(candidates.drop("dropped").with_columns(setting=settings), fitted, notes, canvas)


def _validation_curve(points: pl.DataFrame, param: str, fitted: FittedTuned, notes: list[str], canvas: Canvas) -> Chart:
    """Lines along `param`, whose values are in `at`, for the winner's and the best other settings in `model`."""
    preferred = pl.concat([points.filter("won"), _best_first(points, fitted)])["model"]
    kept = points.filter(pl.col("model").is_in(distinct(preferred)[:_MOST_LINES]))
    line_by_line = kept.select(pl.arg_sort_by("model", "at")).to_series()
    shown = _with_winner(kept, line_by_line[evenly(kept.height, _MOST_DOTS)].to_list())
    if shown.height < points.height:
        notes.append(f"{shown.height:,} of {points.height:,} candidates")

    settings = distinct(shown["model"])
    width, height = canvas.size(420, 260)
    x = _numeric_axis(shown["at"], param, width)
    y = alt.Y("mean:Q", title="Mean", axis=_score_axis(fitted.metric), scale=alt.Scale(zero=False, padding=10))
    key = legend("Setting") if len(settings) > 1 else None
    lines = Lines(x, y, Palette.of(settings), labels_by_name(settings, _LEGEND_CHARACTERS), key, noun="Setting")
    ascending = shown.drop("won").sort("at", maintain_order=True)
    layers = lines.layers(ascending, {"at": "Parameter", "mean": "Mean"}, dots=alt.SizeValue(30))
    layers.append(_ring(shown, "at", "mean").encode(x, y))
    return arranged([panel(layers, width, height)], "Validation curve", notes, canvas=canvas)


def _listing(candidates: pl.DataFrame, fitted: FittedTuned, notes: list[str], canvas: Canvas) -> Chart:
    """A dot and a bar for the winner and the best other candidates, each labelled with its `setting`."""
    ranked = _best_first(candidates.drop_nulls("mean"), fitted)
    if ranked.height > _MOST_LISTED:
        notes.append(f"The best {_MOST_LISTED} of {ranked.height:,} candidates")
    rows = _with_winner(ranked, range(_MOST_LISTED))
    names = labels(rows["setting"], _LIST_CHARACTERS)
    rows = rows.with_columns(setting=pl.Series(names))
    axis = grid_axis(title=None, labelLimit=0, ticks=False, labelPadding=6)
    y = alt.Y("setting:N", title="Setting", scale=alt.Scale(domain=names), axis=axis)
    x, bar_start = (
        alt.X(field, title="Mean", axis=_score_axis(fitted.metric), scale=alt.Scale(zero=False, padding=12))
        for field in ("mean:Q", "lower:Q")
    )
    base = packed(rows.drop("won")).encode(y)
    bars = base.mark_rule(color=COLORS[0], strokeWidth=2, aria=False).encode(bar_start, alt.X2("upper:Q"))
    dots = base.mark_circle(color=COLORS[0], size=50, opacity=1).encode(x, tooltip=["setting:N", "mean:Q"])
    layers = [bars, dots, _ring(rows, "setting", "mean").encode(x, y)]
    size = canvas.size(340, 22 * len(names), least=(0, LEAST_LANE * len(names)))
    return arranged([panel(layers, *size)], "Candidates", notes, canvas=canvas)


def _by_parameter(
    params: list[pl.Series], candidates: pl.DataFrame, fitted: FittedTuned, notes: list[str], canvas: Canvas
) -> Chart:
    """A panel for each of the parameters with a dot for each candidate, all on one scale of scores."""
    if dropped := candidates["dropped"].sum():
        notes.append(f"Grey: {dropped:,} dropped in the race, placed by their gap to the winner on the splits they ran")
    params = first_of(params, MOST_PANELS, "parameters", notes)
    scored = _best_first(candidates.with_row_index().filter(_MEAN.is_finite()), fitted)
    # A dot has three values in each panel: its parameter, its mean and its place on the scale.
    kept = evenly(scored.height, min(MOST_VALUES // (3 * len(params)), _MOST_DOTS))
    if len(kept) < scored.height:
        notes.append(f"{len(kept):,} of {scored.height:,} candidates")

    # A few very poor candidates would press all the others into one line, so they are drawn at the scale's edge.
    best = _MEAN.first()
    edge = _MEAN.median() + _REACH * (_MEAN.median() - best)
    distance = (_MEAN - best).abs()
    reach = (edge - best).abs()
    is_beyond = (distance > reach) & (distance.filter("won").first() < reach)
    points = _with_winner(scored, kept).with_columns(
        place=pl.when(is_beyond).then(edge).otherwise("mean"), beyond=is_beyond
    )
    if beyond := points["beyond"].sum():
        notes.append(f"Triangles: {beyond:,} worse than the scale reaches")

    scale = alt.Scale(domain=[min(points["place"]), max(points["place"])], nice=False, padding=12)
    triangle = "triangle-down" if fitted.higher_is_better else "triangle-up"
    shape = alt.Shape("beyond:N", legend=None, scale=alt.Scale(domain=[False, True], range=["circle", triangle]))
    color = alt.Color(
        "dropped:N", legend=None, scale=alt.Scale(domain=[False, True], range=[COLORS[0], _DROPPED_COLOR])
    )
    width, height = canvas.size(420, 260) if len(params) == 1 else canvas.size(200, 150)
    panels = []
    for number, values in enumerate(params):
        positions, x = _parameter_axis(values[points["index"]], width)
        starts_row = number % panels_per_row(len(params)) == 0
        y = alt.Y("place:Q", title="Mean", scale=scale, axis=_score_axis(fitted.metric if starts_row else ""))
        placed = points.with_columns(at=positions).drop_nulls("at")
        tips = [alt.Tooltip(x["shorthand"], title="Parameter"), alt.Tooltip("mean:Q", title="Mean")]
        dots = packed(placed["at", "place", "mean", "dropped", "beyond"], "dropped", "beyond")
        dots = dots.mark_point(filled=True, size=36, opacity=0.75).encode(x, y, shape, color, tooltip=tips)
        panels.append(panel([dots, _ring(placed, "at", "place").encode(x, y)], width, height))
    return arranged(panels, "Scores by parameter", notes, canvas=canvas)


def _best_first(candidates: pl.DataFrame, fitted: FittedTuned) -> pl.DataFrame:
    return candidates.sort("mean", descending=fitted.higher_is_better, nulls_last=True, maintain_order=True)


def _with_winner(candidates: pl.DataFrame, positions: Sequence[int]) -> pl.DataFrame:
    """The candidates at these positions, and the winner wherever it is."""
    return candidates.filter(pl.int_range(pl.len()).is_in(positions) | pl.col("won"))


def _settings(params: Sequence[pl.Series], n_candidates: int) -> pl.Series:
    """Each candidate in words, such as "alpha = 1, depth = 3"."""
    texts = [
        ", ".join(f"{column.name} = {value_name(column[at])}" for column in params if column[at] is not None)
        for at in range(n_candidates)
    ]
    return pl.Series(text or "defaults" for text in texts)


def _ring(candidates: pl.DataFrame, *fields: str) -> alt.Chart:
    """A ring around the candidate that won, to be placed by these fields."""
    winner = packed(candidates.filter("won").select(fields))
    ring: alt.Chart = winner.mark_point(color=STRONG, size=180, strokeWidth=1.5, opacity=1, description="The winner")
    return ring


def _score_axis(metric: str) -> alt.Axis:
    return value_axis(title_of(metric), 40)


def _parameter_title(name: str, width: int) -> str:
    # A bold character is about 7 pixels wide.
    return inert(name, max(width // 7, _LEAST_TITLE_CHARACTERS))


def _parameter_axis(values: pl.Series, width: int) -> tuple[pl.Series, alt.X]:
    """A parameter's values as they are drawn, as numbers or as the names of categories, and their axis."""
    shows_nulls = values.has_nulls() and values.n_unique() <= _MOST_LEVELS and not values.dtype.is_float()
    known = values.drop_nulls()
    if values.dtype.is_numeric() and known.is_finite().all() and known.n_unique() > 1 and not shows_nulls:
        return values.cast(pl.Float64), _numeric_axis(known.cast(pl.Float64), values.name, width)
    levels = sorted(distinct(values), key=lambda value: natural_order(value_name(value)))
    names = labels(("none" if value is None else value_name(value) for value in levels), 20)
    # A character is about 6 pixels wide.
    is_crowded = len(names) * max(map(len, names)) * 6 > width
    axis = grid_axis(title=_parameter_title(values.name, width), labelAngle=-40 if is_crowded else 0, labelOverlap=True)
    x = alt.X("at:N", title="Parameter", scale=alt.Scale(domain=names), axis=axis)
    return pl.Series(names[levels.index(value)] for value in values), x


def _numeric_axis(values: pl.Series, name: str, width: int) -> alt.X:
    """The axis of a numeric parameter. It is logarithmic if the values span a wide range and crowd near the least."""
    values = values.unique().sort()
    positive = values.filter(values > 0)
    most_ticks = max(width // 45, 2)
    are_round = len(values) <= most_ticks and all(math.isclose(float(f"{value:.4g}"), value) for value in values)
    ticks = values.to_list() if are_round else None
    scale: dict[str, Any] = {"zero": False}
    is_crowded = len(values) < 3 or values[(len(values) - 1) // 2] < values[-1] / 4
    if len(positive) > 1 and positive[-1] >= 20 * positive[0] and values[0] >= 0 and is_crowded:
        # A logarithm has no place for a penalty of zero.
        scale = {"type": "log"} if values[0] else {"type": "symlog", "constant": positive[0] / 5}
        powers = range(math.ceil(math.log10(positive[0])), math.floor(math.log10(positive[-1])) + 1)
        if len(powers) < 2:
            ticks = ticks or [step * 10.0**power for power in range(powers.start - 1, powers.stop) for step in (1, 3)]
        else:
            ticks = ticks or [10.0**power for power in powers[:: len(powers) // most_ticks + 1]]
    marks: dict[str, Any] = {"values": ticks} if ticks else {"tickCount": most_ticks}
    if not ticks and (values % 1 == 0).all():
        marks["tickMinStep"] = 1
    axis = grid_axis(title=_parameter_title(name, width), labelExpr="format(datum.value, '.4~g')", **marks)
    return alt.X("at:Q", title="Parameter", scale=alt.Scale(nice=False, padding=10, **scale), axis=axis)
