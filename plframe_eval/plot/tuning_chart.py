"""The validation curve of a tuned model."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.diagnosis.naming import value_name
from plframe_eval.errors import InputError, counted, show, suggestion
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import COLORS, INK, Palette
from plframe_eval.plot.parts.panels import Chart, arranged, evenly, packed, panel
from plframe_eval.plot.parts.wording import inert, labels
from plframe_eval.validation import FittedTuned

_CALLER = "plot.tuning"
_MOST_LINES = 12
_MOST_ON_LINES = 1000
_MOST_LISTED = 30


def tuning(fitted: FittedTuned, *, param: str | None = None) -> Chart:
    """Each candidate's mean score over the inner splits, with one standard error to either side and the winner ringed.

    A numeric parameter runs along the axis, with a line for each setting of the others. Where there is none, or the
    lines would be more than 12, the 30 best candidates are listed instead. Candidates that failed are left out. These
    scores chose the winner, so its own is optimistic. The standard error is the one that `rule="one_se"` goes by.

    Parameters
    ----------
    fitted
        What `Tuned.fit` returned.
    param
        The numeric parameter for the axis, by default the one with the most values. Naming one always gives lines:
        if they are too many, the winner's and the best of the others.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(20)}).with_columns(y=2 * pl.col("x") + 1)
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.01, 1, 100]}, metric="rmse")
    >>> pe.plot.tuning(tuned.fit(frame, features=["x"], target="y", folds=pe.kfold(4))).title.text
    'Validation curve'
    """
    if not isinstance(fitted, FittedTuned):
        raise InputError(f"{_CALLER}: expected what Tuned.fit returns; got {type(fitted).__name__}.")
    params, candidates = _candidates(fitted)
    numeric = [one.name for one in params if one.dtype.is_numeric() and one.is_finite().fill_null(False).all()]
    if param is not None and param not in numeric:
        raise InputError(
            f"{_CALLER}: {show(param)} is not a numeric parameter of every candidate. {suggestion(param, numeric)}"
        )
    failed = candidates["mean"].null_count()
    notes = ["Mean and standard error over the inner splits. The ringed winner's score is optimistic"]
    notes += [f"{counted(failed, 'candidate')} failed"] * bool(failed)
    title = title_of(fitted.metric)

    along = param or max(numeric, key=lambda name: params[name].n_unique(), default=None)
    best_first = pl.all().sort_by("mean", descending=fitted.higher_is_better, nulls_last=True, maintain_order=True)
    if along is not None:
        others = _settings([one for one in params if one.name != along and one.n_unique() > 1], params.height)
        fits = params[along].n_unique() > 1 and params.height <= _MOST_ON_LINES and others.n_unique() <= _MOST_LINES
        if fits or param is not None:
            points = candidates.with_columns(model=others, at=params[along].cast(pl.Float64))
            shown = _within_limits(points, points.select(best_first)["model"])
            notes += [f"{shown.height:,} of {points.height:,} candidates"] * (shown.height < points.height)
            return arranged([_curve(shown, along, title)], "Validation curve", notes)
    ranked = candidates.with_columns(setting=_settings(params.get_columns(), params.height)).drop_nulls("mean")
    ranked = ranked.select(best_first)
    if ranked.height > _MOST_LISTED:
        notes.append(f"The best {_MOST_LISTED} of {ranked.height:,} candidates")
    listed = ranked.filter((pl.int_range(pl.len()) < _MOST_LISTED) | pl.col("won"))
    return arranged([_listing(listed, title)], "Candidates", notes)


def _candidates(fitted: FittedTuned) -> tuple[pl.DataFrame, pl.DataFrame]:
    """For each candidate its parameters, and its `mean, lower, upper, won`; the mean is null if it failed."""
    params, standings = fitted._standings()
    mean, error = pl.col("mean"), pl.col("std_error")
    return params, standings.select(mean, lower=mean - error, upper=mean + error, won="won")


def _within_limits(points: pl.DataFrame, best_first: pl.Series) -> pl.DataFrame:
    """The points of the winner's line and the best other lines, thinned if they are still too many."""
    lines = pl.concat([points.filter("won")["model"], best_first]).unique(maintain_order=True).head(_MOST_LINES)
    kept = points.filter(pl.col("model").is_in(lines.implode()))
    places = kept.select(pl.arg_sort_by("model", "at")).to_series().gather(evenly(kept.height, _MOST_ON_LINES))
    return kept.filter(pl.int_range(pl.len()).is_in(places.cast(pl.Int64).implode()) | pl.col("won"))


def _settings(params: Sequence[pl.Series], count: int) -> pl.Series:
    """Each candidate in words."""
    rows = ([f"{one.name} = {value_name(one[at])}" for one in params if one[at] is not None] for at in range(count))
    return pl.Series([", ".join(row) or "defaults" for row in rows], dtype=pl.String)


def _curve(points: pl.DataFrame, param: str, metric: str) -> alt.LayerChart:
    settings, values = points["model"].unique(maintain_order=True).to_list(), points["at"].unique().sort()
    positive = values.filter(values > 0)
    scale, ticks = alt.Scale(zero=False, nice=False, padding=10), values.to_list() if len(values) <= 9 else None
    if len(positive) > 1 and positive[-1] >= 50 * positive[0] and values[0] >= 0:
        # A logarithm has no place for a penalty of zero.
        kind: dict[str, Any] = {"type": "log"} if values[0] else {"type": "symlog", "constant": positive[0] / 5}
        scale, ticks = alt.Scale(nice=False, padding=10, **kind), values.gather_every(len(values) // 9 + 1).to_list()
    placed = alt.Axis(title=inert(param, 60), values=ticks or alt.Undefined, labelExpr="format(datum.value, '.4~g')")
    x = alt.X("at:Q", title="Parameter", scale=scale, axis=placed)
    y = alt.Y("mean:Q", title="Mean", scale=alt.Scale(zero=False, padding=10), axis=_axis(metric))
    entries = dict(zip(settings, labels(settings, 48), strict=True))
    key = legend("Setting") if len(settings) > 1 else None
    lines = Lines(x, y, Palette.of(settings), entries, key, each="Setting")
    drawn = points.drop("won").sort("at", maintain_order=True)
    layers = lines.layers(drawn, {"at": "Parameter", "mean": "Mean"}, dots=alt.SizeValue(30))
    return panel([*layers, _ring(points.select("at", "mean", "won")).encode(x, y)], 420, 260)


def _listing(candidates: pl.DataFrame, metric: str) -> alt.LayerChart:
    names = labels(candidates["setting"], 60)
    rows = candidates.with_columns(setting=pl.Series(names))
    axis = alt.Axis(title=None, labelLimit=0, ticks=False, labelPadding=6)
    y = alt.Y("setting:N", title="Setting", scale=alt.Scale(domain=names), axis=axis)
    place: dict[str, Any] = {"title": "Mean", "scale": alt.Scale(zero=False, padding=12), "axis": _axis(metric)}
    x, base = alt.X("mean:Q", **place), packed(rows.drop("won"), [], digits=6).encode(y)
    bars = base.mark_rule(color=COLORS[0], strokeWidth=2, aria=False).encode(
        alt.X("lower:Q", **place), alt.X2("upper:Q")
    )
    dots = base.mark_circle(color=COLORS[0], size=50, opacity=1).encode(x, tooltip=["setting:N", "mean:Q"])
    return panel([bars, dots, _ring(rows.select("setting", "mean", "won")).encode(x, y)], 340, 22 * len(names))


def _axis(metric: str) -> alt.Axis:
    return alt.Axis(title=inert(metric, 40), tickCount=5)


def _ring(candidates: pl.DataFrame) -> alt.Chart:
    winner = packed(candidates.filter("won").drop("won"), [], digits=6)
    ring: alt.Chart = winner.mark_point(color=INK, size=180, strokeWidth=1.5, opacity=1, description="The winner")
    return ring
