"""The decision curve: the net benefit of acting on a model's probabilities, at each risk that could justify acting.

A `Lineup` is a call's models and slices. In its tables, `panel` is the slice's number.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

import altair as alt
import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.readers import Probabilities
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.catalogue import metric
from plframe_eval.plot.parts.canvas import Canvas, Width
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import MUTED, Palette
from plframe_eval.plot.parts.panels import (
    MOST_PANELS,
    MOST_VALUES,
    Chart,
    arranged,
    grid_axis,
    packed,
    panel,
    panels_per_row,
    value_axis,
    why_blank,
)
from plframe_eval.plot.parts.wording import labels_by_name
from plframe_eval.plot.tables.lineup import PANEL, Exprs, IntervalOptions, Lineup

_USUAL_RISKS = 50
_MOST_RISKS = 200
_VALUES_PER_POINT = 4
# The ends that the axis of risks may have, so that the risks drawn are round numbers.
_ROUND_ENDS = sorted(digit / 10**power for digit in (2.5, 5, 10) for power in range(1, 8))
# Harm has no limit, so the axis shows only this much of it, as a share of the greatest possible benefit.
_HARM_SHOWN = 0.25
_POLICIES = {"Treat all": [5, 3], "Treat none": [1, 2]}
"""What can be done without a model, each with the dashes of its line."""


@public
def decision_curve(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    risks: Iterable[float] | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """The `net_benefit` of acting on each row whose probability reaches a risk, beside treating all rows or none.

    A model is of use at the risks where its line lies above both. The benefit depends on the share of positives, so
    weight a sample in which that is not the population's. Lines that fall far below 0 leave the chart.

    Parameters
    ----------
    y_score
        The probability of the positive class: a column, or several models' as for `roc`.
    risks
        The risks at which someone might choose to act: 2 to 200 numbers from 0 to below 1. By default there are 50,
        from 0 to at least twice the positives' mean probability, by the model with the best Brier score.
    ci
        The level of a band around each model's line, which joins its intervals at those risks.
    frame, y_true, by, max_slices, colors, title, width, height, **options
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart, with a panel for each slice.

    See Also
    --------
    thresholds : Other metrics at every threshold.
    plframe_eval.net_benefit : The value at one risk.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "p": [0.9, 0.6, 0.4, 0.1]})
    >>> chart = pe.plot.decision_curve(scored, "y", "p", risks=[0.1, 0.2, 0.3])
    >>> chart.title.text
    'Decision curve'
    """
    canvas = Canvas.of(title, width, height)
    chosen = None if risks is None else _checked(risks)
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci})
    values_per_panel = _VALUES_PER_POINT * (len(chosen) if chosen else _USUAL_RISKS) * (lineup.n_models + 1)
    lineup = lineup.largest(max_slices, min(MOST_PANELS, MOST_VALUES // values_per_panel))
    totals = lineup.totals(Probabilities, _of_positives)
    chosen = chosen or _usual_risks(totals)
    table = lineup.evaluate([metric("net_benefit", threshold=risk, name=repr(risk)) for risk in chosen])
    bounds = ["lower", "upper"] if lineup.confidence else []
    points = table.select(PANEL, "model", "value", *bounds, risk=pl.col("metric").cast(pl.Float64))
    return _chart(points, totals, chosen, lineup, Palette.of(lineup.models, colors), canvas)


def _checked(risks: Iterable[float]) -> list[float]:
    """The user's risks, rising and each once."""
    listed = list(risks) if isinstance(risks, Iterable) else []
    rising = sorted({float(require_number("each of risks", risk, least=0, most=1)) for risk in listed})
    if not 2 <= len(rising) <= _MOST_RISKS or rising[-1] == 1:
        raise InputError(
            f"risks must hold 2 to {_MOST_RISKS} numbers from 0 to below 1, such as [0.1, 0.2]; got {show(risks)}."
        )
    return rising


def _of_positives(rows: Rows) -> tuple[Exprs, Exprs]:
    """No further keys, and the aggregates for the positives' share, their mean probability and the Brier score."""
    positives = rows.count(rows.truth)
    probability = ratio(rows.sum(rows.prediction * rows.truth), positives)
    brier = rows.mean((rows.prediction - rows.truth) ** 2)
    return {}, {"prevalence": ratio(positives, rows.total), "probability": probability, "brier": brier}


def _usual_risks(totals: pl.DataFrame) -> list[float]:
    """Evenly spaced risks, to well past the share of positives and their probabilities."""
    # A model whose probabilities run far too high would leave few risks where any model is of use.
    best = totals.sort("brier", "probability", nulls_last=True).unique(PANEL, keep="first")
    reach = best.select(2 * pl.max_horizontal("prevalence", "probability").max()).item() or math.inf
    end = next((end for end in _ROUND_ENDS if end >= reach), 1)
    return [round(end * step / _USUAL_RISKS, 12) for step in range(_USUAL_RISKS)]


def _chart(
    points: pl.DataFrame, totals: pl.DataFrame, risks: Sequence[float], lineup: Lineup, palette: Palette, canvas: Canvas
) -> Chart:
    notes = [*lineup.notes, *lineup.band_notes()]
    if (totals.group_by(PANEL).agg(pl.max("prevalence") - pl.min("prevalence"))["prevalence"] > 1e-9).any():
        notes.append("The models have different rows; treating all is drawn for those with the most positives")
    x = alt.X(
        "risk:Q",
        title="Threshold probability",
        scale=alt.Scale(domain=[risks[0], risks[-1]], nice=True, zero=False),
        axis=grid_axis(tickCount=5, format="~%"),
    )
    is_alone = len(lineup.titles) == 1
    size = canvas.size(420, 260) if is_alone else canvas.size(250, 190)
    entries = labels_by_name(lineup.models, 40 if is_alone else 26)
    columns = panels_per_row(len(lineup.titles))
    panels: list[alt.LayerChart] = []
    for number, title in lineup.titles.items():
        rows = points.filter(panel=number).drop(PANEL).sort("risk", maintain_order=True)
        prevalence = totals.filter(panel=number).select(pl.max("prevalence")).item()
        # No policy gains more than the share of positives, so each panel has an axis of its own.
        most = prevalence or 1
        scale = alt.Scale(domain=[-_HARM_SHOWN * most, 1.05 * most], nice=False)
        y = alt.Y("value:Q", title="Net benefit", scale=scale, axis=value_axis("Net benefit", 30))
        has_legend = len(panels) == columns - 1
        lines = Lines(x, y, palette, entries, legend("Model") if has_legend else None)
        layers = lines.layers(rows, {"risk": "Threshold probability", "value": "Net benefit"})
        if prevalence is not None:
            layers.insert(0, _policies(prevalence, risks, has_legend=has_legend).encode(x, y))
        for layer in layers:
            layer.mark.clip = True
        panels.append(panel(layers, *size, title, remark=why_blank(rows)))
    return arranged(panels, "Decision curve", notes, columns=columns, canvas=canvas)


def _policies(prevalence: float, risks: Sequence[float], *, has_legend: bool) -> alt.Chart:
    """The lines of treating all rows and of treating none."""
    risk = pl.col("risk")
    benefits = [prevalence - (1 - prevalence) * risk / (1 - risk), pl.lit(0.0)]
    points = pl.concat(
        pl.DataFrame({"risk": risks}).with_columns(value=benefit, policy=pl.lit(policy))
        for policy, benefit in zip(_POLICIES, benefits, strict=True)
    )
    line: alt.Chart = packed(points, "policy").mark_line(color=MUTED, strokeWidth=1.25)
    dashes = alt.Scale(domain=list(_POLICIES), range=list(_POLICIES.values()))
    key = legend("Without a model") if has_legend else None
    return line.encode(alt.StrokeDash("policy:N", scale=dashes, legend=key), alt.Description("policy:N"))
