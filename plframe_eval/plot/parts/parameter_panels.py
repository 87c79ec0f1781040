"""The scores of a search against each of its parameters, and the axes that the charts of a search share."""

import math
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.diagnosis.naming import natural_order, value_name
from plframe_eval.plot.parts.palette import COLORS, INK
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, across, arranged, evenly, first_of, packed, panel
from plframe_eval.plot.parts.wording import inert, labels

_MOST_PANELS = 12
_MOST_DOTS = 1000
_MOST_LEVELS = 9
# How far past the median a scale of scores reaches, in the median's distances from the best.
_REACH = 4
_DROPPED = "#b0b0b0"


def by_parameter(
    params: list[pl.Series], candidates: pl.DataFrame, metric: str, higher_is_better: bool, caveats: Sequence[str]
) -> Chart:
    """A panel for each parameter, all on one scale of scores."""
    notes = [f"Each candidate's mean over the inner splits. {caveats[0]}", *caveats[1:]]
    if dropped := candidates["dropped"].sum():
        notes.append(f"Grey: {dropped:,} dropped in the race, placed by their gap to the winner on the splits they ran")
    params = first_of(params, _MOST_PANELS, "parameters", notes)
    points = candidates.with_row_index().filter(pl.col("mean").is_finite()).sort("mean", descending=higher_is_better)
    kept = evenly(points.height, min(MOST_VALUES // (3 * len(params)), _MOST_DOTS))
    notes += [f"{len(kept):,} of {points.height:,} candidates"] * (len(kept) < points.height)
    points = points.filter(pl.int_range(pl.len()).is_in(kept) | pl.col("won"))

    # A few very poor candidates would press all the others into one line.
    best, middle = pl.col("mean").first(), pl.col("mean").median()
    edge, won = middle + _REACH * (middle - best), pl.col("mean").filter("won").first()
    is_beyond = (
        ((pl.col("mean") - best).abs() > (edge - best).abs())
        & (middle != best)
        & ((won - best).abs() < (edge - best).abs())
    )
    points = points.with_columns(place=pl.when(is_beyond).then(edge).otherwise("mean"), beyond=is_beyond)
    if beyond := points["beyond"].sum():
        notes.append(f"Triangles: {beyond:,} worse than the scale reaches")
    scale = alt.Scale(domain=points.select(pl.min("place"), most=pl.max("place")).row(0), nice=False, padding=12)
    shapes = alt.Scale(domain=[False, True], range=["circle", "triangle-down" if higher_is_better else "triangle-up"])
    looks = [
        alt.Shape("beyond:N", scale=shapes, legend=None),
        alt.Color("dropped:N", scale=alt.Scale(domain=[False, True], range=[COLORS[0], _DROPPED]), legend=None),
    ]
    panels, (width, height) = [], (420, 260) if len(params) == 1 else (200, 150)
    for number, values in enumerate(params):
        at, x = _placed(values.gather(points["index"]), width)
        axis = score_axis(metric if number % across(len(params)) == 0 else "")
        y, own = alt.Y("place:Q", title="Mean", scale=scale, axis=axis), points.with_columns(at=at).drop_nulls("at")
        dots = packed(own.select("at", "place", "mean", "dropped", "beyond"), ["dropped", "beyond"], digits=6)
        tips = [alt.Tooltip(x["shorthand"], title="Parameter"), alt.Tooltip("mean:Q", title="Mean")]
        dots = dots.mark_point(filled=True, size=36, opacity=0.75).encode(x, y, *looks, tooltip=tips)
        panels.append(panel([dots, ring(own.select("at", "place", "won")).encode(x, y)], width, height))
    return arranged(panels, "Scores by parameter", notes)


def _placed(values: pl.Series, width: int) -> tuple[pl.Series, alt.X]:
    """A parameter's values as they are drawn, and their axis. Only among a few whole numbers has a null a place."""
    has_room_for_null = values.has_nulls() and values.n_unique() <= _MOST_LEVELS and not values.dtype.is_float()
    if (
        values.dtype.is_numeric()
        and values.is_finite().all()
        and values.drop_nulls().n_unique() > 1
        and not has_room_for_null
    ):
        return values.cast(pl.Float64), parameter_axis(values.drop_nulls().cast(pl.Float64), values.name, width)
    levels = values.unique(maintain_order=True).to_list()
    levels = sorted(levels, key=lambda one: natural_order(value_name(one)))
    names = labels(("none" if one is None else value_name(one) for one in levels), 20)
    crowded = len(names) * max(map(len, names)) * 6 > width
    axis = alt.Axis(title=inert(values.name, width // 7), labelAngle=-40 if crowded else 0, labelOverlap=True)
    shown = pl.Series([names[levels.index(one)] for one in values], dtype=pl.String)
    return shown, alt.X("at:N", title="Parameter", scale=alt.Scale(domain=names), axis=axis)


def parameter_axis(values: pl.Series, name: str, width: int) -> alt.X:
    """The axis of a numeric parameter: in powers if most of its values crowd near the least."""
    values, most = values.unique().sort(), width // 45
    positive = values.filter(values > 0)
    are_round = len(values) <= most and all(math.isclose(float(f"{one:.4g}"), one) for one in values)
    scale, ticks = alt.Scale(zero=False, nice=False, padding=10), values.to_list() if are_round else None
    is_crowded = len(values) < 3 or values[(len(values) - 1) // 2] < values[-1] / 4
    if len(positive) > 1 and positive[-1] >= 20 * positive[0] and values[0] >= 0 and is_crowded:
        # A logarithm has no place for a penalty of zero.
        kind: dict[str, Any] = {"type": "log"} if values[0] else {"type": "symlog", "constant": positive[0] / 5}
        scale = alt.Scale(nice=False, padding=10, **kind)
        powers = range(math.ceil(math.log10(positive[0])), math.floor(math.log10(positive[-1])) + 1)
        steps = [step * 10.0**power for power in range(powers.start - 1, powers.stop) for step in (1, 3)]
        ticks = ticks or (steps if len(powers) < 2 else [10.0**power for power in powers[:: len(powers) // most + 1]])
    marks: dict[str, Any] = {"values": ticks} if ticks else {"tickCount": most}
    if not ticks and (values % 1 == 0).all():
        marks["tickMinStep"] = 1
    axis = alt.Axis(title=inert(name, width // 7), labelExpr="format(datum.value, '.4~g')", **marks)
    return alt.X("at:Q", title="Parameter", scale=scale, axis=axis)


def score_axis(metric: str) -> alt.Axis:
    return alt.Axis(title=inert(metric, 40), tickCount=5)


def ring(candidates: pl.DataFrame) -> alt.Chart:
    """A ring around the candidate that `won`."""
    winner = packed(candidates.filter("won").drop("won"), [], digits=6)
    mark: alt.Chart = winner.mark_point(color=INK, size=180, strokeWidth=1.5, opacity=1, description="The winner")
    return mark
