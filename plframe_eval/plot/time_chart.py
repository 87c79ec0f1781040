"""Metrics period by period."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from plframe_eval.diagnosis.scored import PANEL, IntervalOptions, Scored
from plframe_eval.diagnosis.time_periods import by_period
from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, public
from plframe_eval.inputs.columns import Column, Columns, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.metric_chart import metric_lines
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, arranged
from plframe_eval.plot.parts.wording import level
from plframe_eval.splits.times import Span


@public
def over_time(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    time: Column,
    every: Span | None = None,
    metrics: MetricLike | Sequence[MetricLike],
    by: Columns | None = None,
    threshold: float | None = None,
    average: str | None = None,
    query: Columns | None = None,
    ci: float | None = None,
    colors: Mapping[str, str] | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """Each metric in each period, with a line for each model. An undefined value leaves a gap.

    Parameters
    ----------
    time
        A column of dates, times or numbers, or an Enum. A period is drawn at its start.
    every
        The length of a period: text such as "1w" or "1mo", a timedelta, or a number for a column of numbers. By
        default a round length that gives at most about 36 periods; so few distinct times are periods as they are.
    by
        Only "model", for long predictions: with one score column, a column of that name names the lines.
    metrics, threshold, average, query
        As for `evaluate`.
    frame, y_true, y_score, ci, colors, **options
        As for `roc`.

    Examples
    --------
    >>> fitted = pl.DataFrame({"day": range(28), "y": range(28), "p": 10})
    >>> pe.plot.over_time(fitted, "y", "p", time="day", every=7, metrics="mae").title.text
    'Metrics over time'
    """
    asked = resolve_metrics(metrics)
    scored = Scored.of(frame, y_true, y_score, by, {**options, "ci": ci}, metrics=asked, time=time, query=query)
    if scored.by:
        raise InputError(
            'by= takes only a column called "model", with one score column. For a line for each slice, '
            'pass by=pl.col(...).alias("model").'
        )
    periods, _ = by_period(scored.largest(None, 1), every)
    values = periods.evaluate(scored.metrics, strictly=True, threshold=threshold, average=average, **scored.intervals)
    rows = values.with_columns(at=periods.slices[periods.keys[0]].gather(values[PANEL]))
    notes = [] if ci is None else [f"Bands are {level(ci)} intervals in each period"]
    titles = {name: title_of(name) for name in rows["metric"].unique(maintain_order=True)}
    palette = Palette.with_colors(scored.models, colors)
    panels = metric_lines(rows, titles, scored.models, palette, name_of(time), notes=notes)
    return arranged(panels, "Metrics over time", notes, columns=2)
