"""Charts of metrics' values with their intervals: from a table of results, or period by period from predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import altair as alt
import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, listing, public, show
from plframe_eval.evaluation.problem import with_usual_metrics
from plframe_eval.inputs.columns import Column, Columns, as_expr, name_of
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.spans import Span
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.canvas import Canvas, Width
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.lines import has_order, line_chart
from plframe_eval.plot.parts.palette import INK, MUTED, Palette, by_background
from plframe_eval.plot.parts.panels import (
    MOST_PANELS,
    Chart,
    arranged,
    distinct,
    first_of,
    grid_axis,
    packed,
    panel,
    panels_per_row,
    result_of,
)
from plframe_eval.plot.parts.wording import in_sentence, inert, labels, slice_names
from plframe_eval.plot.tables.lineup import PANEL, IntervalOptions, Lineup, require_max_slices
from plframe_eval.plot.tables.time_periods import by_period
from plframe_eval.uncertainty.rank_ranges import RANKING

_MOST_DOTS = 600
_MOST_DOTS_IN_A_PANEL = 120
_MOST_SLICES = 30
_MOST_LINES = 24
_MOST_RANKED = 30
_MOST_LEADERBOARDS = 6
_MOST_RANK_TICKS = 10
_STANDINGS = ["Could be the best", "Clearly beaten"]


@public
def metrics(
    table: Frame,
    *,
    along: str | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """A dot for each value and a bar for its interval, in a panel for each metric. Ordered slices give lines instead.

    Parameters
    ----------
    table
        A result of `evaluate`, `compare`, `cv.summary` or `cv.compare()`, filtered and sorted as you like: models and
        slices keep its order. Comparisons are drawn as differences from the baseline. The columns before `metric`,
        other than `model` and `baseline`, name the slices.
    along
        The column of numbers, times or an Enum along which to draw lines, which must be the only one that names
        slices. By default it is that column if it holds times or is called "horizon", and `max_slices` is not given.
    max_slices
        How many slices to draw, from the top. By default 30, or fewer where many models leave no room.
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
    over_time : Metrics period by period, straight from the predictions.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.metrics(pe.evaluate(scored, "y", "s", metrics="roc_auc")).title.text
    'Metrics'
    """
    canvas = Canvas.of(title, width, height)
    results = as_lazy(table).collect()
    # A column before `metric` names slices or models, even if it is called "value".
    start = results.get_column_index("metric") if "metric" in results else results.width
    figures = results.columns[start:]
    measure = next((name for name in ("difference", "value", "mean") if name in figures), None)
    if measure is None or "model" not in results:
        raise InputError(
            "expected a result of evaluate or compare, or a cross-validation's summary, with the columns "
            f'"model", "metric" and "value"; found {listing(results.columns) or "none"}.'
        )
    is_difference = measure == "difference"
    by = [name for name in results.columns[:start] if name != "model" and not (is_difference and name == "baseline")]
    rows = results.select(
        pl.col("model", "metric").cast(pl.String).fill_null("null"),
        *(
            as_expr(name if name in figures else pl.lit(None)).cast(pl.Float64).alias(name)
            for name in ("lower", "upper")
        ),
        value=pl.col(measure).cast(pl.Float64),
    )
    models = distinct(rows["model"])
    baselines = distinct(results["baseline"]) if is_difference else []
    palette = Palette.of(models + baselines, colors)
    heading = f"Difference from {', '.join(map(show, baselines))}" if baselines else "Metrics"
    rules = [0] if is_difference else []

    has_lines = _is_ordered(results.schema, by, along, max_slices)
    notes = [f"{'Bands' if has_lines else 'Bars'} are confidence intervals"] if rows["lower"].count() else []
    if baselines and title is not None:
        # Nothing else names the baseline.
        notes.insert(0, heading)
    names = first_of(distinct(rows["metric"]), MOST_PANELS, "metrics", notes)
    prefix = {"difference": "Difference in", "mean": "Mean"}.get(measure)
    axis_titles = {name: f"{prefix} {in_sentence(name)}" if prefix else title_of(name) for name in names}
    if has_lines:
        points = rows.with_columns(at=results[by[0]]).filter(pl.col("metric").is_in(names))
        models = first_of(models, _MOST_LINES, "models", notes)
        return line_chart(points, heading, by[0], axis_titles, models, palette, notes, rules=rules, canvas=canvas)

    # Each slice gets a lane, or without slices each model does.
    require_max_slices(max_slices, by)
    most = _MOST_DOTS // max(len(names), 1)
    if by:
        slices_with_room = min(most, _MOST_DOTS_IN_A_PANEL) // max(len(models), 1)
        most = max_slices or max(min(slices_with_room, _MOST_SLICES), 1)
    # The key columns are named by position, since Polars reads some names as patterns.
    keys = pl.DataFrame({str(at): results[name] for at, name in enumerate(by)} or rows["model"]).to_struct("key")
    shown = first_of(keys.unique(maintain_order=True), most, "slices" if by else "models", notes)
    lanes = labels(slice_names(shown.struct.unnest()) if by else shown.struct[0], 32)
    lane_of_key = pl.DataFrame([shown, pl.Series("lane", lanes, pl.String)])
    rows = rows.with_columns(keys).join(lane_of_key, on="key", nulls_equal=True, maintain_order="left")
    columns = panels_per_row(len(names))
    panels = [
        dot_panel(
            rows.filter(metric=name),
            lanes,
            palette,
            axis_titles[name],
            lane_noun="Slice" if by else "Model",
            lane_title=", ".join(map(str.strip, by)),
            grouped=models if by and len(models) > 1 else [],
            rules=rules,
            has_labels=at % columns == 0,
            has_legend=bool(by) and at == columns - 1,
            usual_width={1: 380, 2: 260, 3: 190}[columns],
            canvas=canvas,
        )
        for at, name in enumerate(names)
    ]
    return arranged(panels, heading, notes, canvas=canvas)


@public
def leaderboard(
    table: Frame,
    *,
    metric: str | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """Each model's value with its interval, beside the ranks that it could have. The best is at the top.

    Parameters
    ----------
    table
        A result of `leaderboard` or `cv.leaderboard()`. The columns before `rank` name the slices.
    metric
        The metric's name, for the axis of the values. The table does not hold it.
    colors
        `{model: CSS colour}`, in place of the palette's.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart of the first 30 models in each of the first 6 slices. Filter the table for others.

    See Also
    --------
    metrics : Several metrics, or the differences between models.

    Examples
    --------
    >>> fitted = pl.DataFrame({"y": range(40)}).with_columns(a=pl.col("y") * 1.1, b=pl.col("y") * 1.2, c=20)
    >>> pe.plot.leaderboard(pe.leaderboard(fitted, "y", ["a", "b", "c"], metric="mae"), metric="mae").title.text
    'Leaderboard'
    """
    canvas = Canvas.of(title, width, height)
    results = result_of("leaderboard", table, list(RANKING))
    if metric is not None and not isinstance(metric, str):
        raise InputError(f"metric= is the metric's name, as text; got {type(metric).__name__}.")
    by = [name for name in results.columns[: results.get_column_index("rank")] if name not in RANKING]
    slices = pl.Series("slice", slice_names(results[by]) if by else [""] * results.height, pl.String)
    rows = results.select(*RANKING).with_columns(slices, pl.col("model").cast(pl.String))
    if rows["slice", "model"].is_duplicated().any():
        raise InputError('a model is in one leaderboard twice. Put the columns that tell them apart before "rank".')
    notes = ["Left: each value with its own interval. Right: ranges that hold all true ranks at once"]
    names = first_of(distinct(slices), _MOST_LEADERBOARDS, "slices", notes)
    boards = {name: rows.filter(slice=name).head(_MOST_RANKED) for name in names}
    first_of(distinct(rows["model"]), _MOST_RANKED, "models", notes)
    palette = Palette.of((model for board in boards.values() for model in board["model"]), colors)
    panels = []
    for name, board in boards.items():
        lanes = labels(board["model"], 32)
        board = board.with_columns(lane=pl.Series(lanes))
        axis_title = "Value" if metric is None else title_of(metric)
        values = dot_panel(
            board, lanes, palette, axis_title, lane_noun="Model", rules=[], usual_width=320, canvas=canvas
        )
        if by:
            values.title = alt.TitleParams(inert(f"{', '.join(by)}: {name}", 60), fontSize=12, anchor="start")
        panels += [values, _rank_panel(board, lanes, canvas.width or 220, values["height"])]
    return arranged(panels, "Leaderboard", notes, columns=2, canvas=canvas)


@public
def over_time(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    time: Column,
    every: Span | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    by: Columns | None = None,
    threshold: float | None = None,
    average: str | None = None,
    query: Columns | None = None,
    ci: float | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """Each metric in each period, with a line for each model. An undefined value leaves a gap.

    Parameters
    ----------
    time
        A column of dates, times or numbers, or an Enum. A period is drawn at its start. Text has no order in time, so
        parse it first. A missing time is an error, unless `missing="drop"`.
    every
        The length of a period: text such as "1w" or "1mo", a timedelta, or a number for a column of numbers, whose
        periods start at its multiples. By default, each distinct time is a period if there are up to about 36.
        Otherwise a round length is chosen that gives at most about 36 periods, and fewer below 18,000 rows.
    by
        Only "model", for long predictions: with one score column, a column of that name names the lines.
    metrics, threshold, average, query
        As for `evaluate`.
    frame, y_true, y_score, ci, colors, title, width, height, **options
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart with a panel for each metric.

    See Also
    --------
    metrics : Draws a table that `evaluate` has sliced by time.

    Examples
    --------
    >>> fitted = pl.DataFrame({"day": range(28), "y": range(28), "p": 10})
    >>> pe.plot.over_time(fitted, "y", "p", time="day", every=7, metrics="mae").title.text
    'Metrics over time'
    """
    canvas = Canvas.of(title, width, height)
    asked = [] if metrics is None else resolve_metrics(metrics)
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci}, asked, time=time, query=query)
    if lineup.by:
        raise InputError(
            'by= takes only a column called "model", with one score column. For a line for each slice, '
            'pass by=pl.col(...).alias("model").'
        )
    periods, _ = by_period(lineup.largest(None), every)
    # These are passed whether or not a metric takes them, so that `evaluate` warns of any that have no effect.
    lists = lineup.carried("query") or None
    request = replace(
        lineup.request, options={"threshold": threshold, "average": average, "pos_label": lineup.pos_label}
    )
    if metrics is None:
        request = with_usual_metrics(request.grouped(query=lists))
    values = periods.evaluate(request.metrics, **request.options, query=lists)
    points = values.with_columns(at=periods.key_table.to_series()[values[PANEL]])
    axis_titles = {name: title_of(name) for name in values["metric"]}
    palette = Palette.of(lineup.models, colors)
    notes = lineup.band_notes("in each period")
    return line_chart(
        points, "Metrics over time", name_of(time), axis_titles, lineup.models, palette, notes, canvas=canvas
    )


def _rank_panel(board: pl.DataFrame, lanes: list[str], width: int, height: int) -> alt.LayerChart:
    """A bar over each model's possible ranks, and a dot at its rank. The bars that reach 1 stand out."""
    best = pl.col("best_rank")
    worst = pl.col("worst_rank")
    bars = board.drop_nulls("best_rank").select(
        "lane",
        "rank",
        start=best - 0.4,
        end=worst + 0.4,
        text=pl.when(best == worst).then(best.cast(pl.String)).otherwise(pl.format("{} to {}", best, worst)),
        standing=pl.when(best == 1).then(pl.lit(_STANDINGS[0])).otherwise(pl.lit(_STANDINGS[1])),
    )
    last = max(board["worst_rank"].drop_nulls(), default=1)
    step = -(-last // _MOST_RANK_TICKS)
    axis = grid_axis(title="Rank", values=sorted({1, *range(step, last + 1, step)}), format="d", labelOverlap=True)
    scale = alt.Scale(domain=[0.5, last + 0.5], nice=False, zero=False)
    tips = [alt.Tooltip("lane:N", title="Model"), alt.Tooltip("text:N", title="Possible ranks")]
    base = packed(bars).encode(alt.Y("lane:N", title="Model", axis=None, scale=alt.Scale(domain=lanes)), tooltip=tips)
    shades = alt.Scale(domain=_STANDINGS, range=[MUTED, by_background("#d4d4d4", "#707070")])
    ranges = base.mark_bar(height=10, cornerRadius=5).encode(
        alt.X("start:Q", scale=scale, axis=axis), alt.X2("end:Q"), alt.Color("standing:N", scale=shades, title=None)
    )
    dots = base.mark_point(filled=True, size=50, color="white", stroke=INK, strokeWidth=1, opacity=1)
    return panel([ranges, dots.encode(alt.X("rank:Q", scale=scale, axis=axis))], width, height)


def _is_ordered(schema: pl.Schema, by: list[str], along: str | None, max_slices: int | None) -> bool:
    """Whether the slices, named by the columns `by`, get lines. An `along` that cannot be heeded is refused."""
    is_possible = len(by) == 1 and has_order(schema[by[0]])
    if along is None:
        return is_possible and max_slices is None and (schema[by[0]].is_temporal() or by == ["horizon"])
    if not is_possible or by != [along]:
        columns = ", ".join(f"{show(name)} ({schema[name]})" for name in by) or "none"
        raise InputError(
            "along= must be the only column that names slices, and hold numbers, times or an Enum; "
            f"got {show(along)}, and found {columns}. Filter the table to one value of any others, and drop them."
        )
    if max_slices is not None:
        raise InputError("max_slices= is for dots, and along= draws lines. Leave one out.")
    return True
