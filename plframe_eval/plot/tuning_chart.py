"""How the candidates of a search scored."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.diagnosis.naming import value_name
from plframe_eval.errors import InputError, counted, public, show, suggestion
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import COLORS, Palette
from plframe_eval.plot.parts.panels import Chart, arranged, evenly, packed, panel
from plframe_eval.plot.parts.parameter_panels import by_parameter, parameter_axis, ring, score_axis
from plframe_eval.plot.parts.wording import labels
from plframe_eval.validation import FittedTuned

_MOST_LINES = 12
_MOST_ON_LINES = 1000
_MOST_LISTED = 30
# In characters.
_LEGEND_WIDTH, _LIST_WIDTH = 48, 60


@public
def tuning(fitted: FittedTuned, *, param: str | None = None) -> Chart:
    """Each candidate's mean score over the inner splits, with the winner ringed.

    For a small grid, a numeric parameter runs along the axis, with a line for each setting of the others and one
    standard error to either side, the one that `rule="one_se"` goes by. A few settings without such an order are
    listed. Any other search, and a race, gets a panel for each parameter with a dot for each candidate. Candidates that
    failed are left out. These scores chose the winner, so its own is optimistic.

    Parameters
    ----------
    fitted
        What `Tuned.fit` returned.
    param
        The one numeric parameter to put on the axis. Of a grid's lines, the winner's and the 11 best others are drawn.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(20)}).with_columns(y=2 * pl.col("x") + 1)
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.01, 1, 100]}, metric="rmse")
    >>> pe.plot.tuning(tuned.fit(frame, features=["x"], target="y", folds=pe.kfold(4))).title.text
    'Validation curve'
    """
    if not isinstance(fitted, FittedTuned):
        raise InputError(f"expected what Tuned.fit returns; got {type(fitted).__name__}.")
    params, candidates = _candidates(fitted)
    numeric = [one.name for one in params if one.dtype.is_numeric() and one.is_finite().fill_null(False).all()]
    if param is not None and param not in numeric:
        raise InputError(f"{show(param)} is not a numeric parameter of every candidate. {suggestion(param, numeric)}")
    failed, title = candidates["mean"].null_count(), title_of(fitted.metric)
    caveats = ["The ringed winner's score is optimistic", *[f"{counted(failed, 'candidate')} failed"] * bool(failed)]
    notes = [f"Mean and standard error over the inner splits. {caveats[0]}", *caveats[1:]]
    varied = [one for one in params if one.n_unique() > 1]
    is_raced = candidates["dropped"].any()

    along = param or max(numeric, key=lambda name: params[name].n_unique(), default=None)
    best_first = pl.all().sort_by("mean", descending=fitted.higher_is_better, nulls_last=True, maintain_order=True)
    if along is not None and not is_raced:
        others = _settings([one for one in varied if one.name != along], params.height)
        has_lines = others.n_unique() <= max(params.height // 2, 1)
        fits = params[along].n_unique() > 1 and params.height <= _MOST_ON_LINES and others.n_unique() <= _MOST_LINES
        if has_lines and (param is not None or (fits and _are_short(others, _LEGEND_WIDTH))):
            points = candidates.drop("dropped").with_columns(model=others, at=params[along].cast(pl.Float64))
            shown = _within_limits(points, points.select(best_first)["model"])
            notes += [f"{shown.height:,} of {points.height:,} candidates"] * (shown.height < points.height)
            return arranged([_curve(shown, along, title)], "Validation curve", notes)
    settings = _settings(params.get_columns(), params.height)
    is_long = len(varied) > 1 and (params.height > _MOST_LISTED or not _are_short(settings, _LIST_WIDTH))
    if param is not None or is_raced or is_long:
        chosen = varied if param is None else [params[param]]
        return by_parameter(chosen, candidates, title, fitted.higher_is_better, caveats)
    ranked = candidates.drop("dropped").with_columns(setting=settings).drop_nulls("mean").select(best_first)
    if ranked.height > _MOST_LISTED:
        notes.append(f"The best {_MOST_LISTED} of {ranked.height:,} candidates")
    listed = ranked.filter((pl.int_range(pl.len()) < _MOST_LISTED) | pl.col("won"))
    return arranged([_listing(listed, title)], "Candidates", notes)


def _candidates(fitted: FittedTuned) -> tuple[pl.DataFrame, pl.DataFrame]:
    """For each candidate its parameters, and its `mean, lower, upper, won, dropped`; the mean is null if it failed."""
    params, standings = fitted._standings()
    # The splits that a dropped candidate ran on may be easier or harder than the rest.
    mean = pl.when("dropped").then(fitted.selection_score + pl.col("gap")).otherwise("mean")
    error = pl.col("std_error")
    return params, standings.select(mean=mean, lower=mean - error, upper=mean + error, won="won", dropped="dropped")


def _are_short(texts: pl.Series, most: int) -> bool:
    return bool((texts.str.len_chars() <= most).all())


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
    settings, x = points["model"].unique(maintain_order=True).to_list(), parameter_axis(points["at"], param, 420)
    y = alt.Y("mean:Q", title="Mean", scale=alt.Scale(zero=False, padding=10), axis=score_axis(metric))
    entries = dict(zip(settings, labels(settings, _LEGEND_WIDTH), strict=True))
    key = legend("Setting") if len(settings) > 1 else None
    lines = Lines(x, y, Palette.of(settings), entries, key, each="Setting")
    drawn = points.drop("won").sort("at", maintain_order=True)
    layers = lines.layers(drawn, {"at": "Parameter", "mean": "Mean"}, dots=alt.SizeValue(30))
    return panel([*layers, ring(points.select("at", "mean", "won")).encode(x, y)], 420, 260)


def _listing(candidates: pl.DataFrame, metric: str) -> alt.LayerChart:
    names = labels(candidates["setting"], _LIST_WIDTH)
    rows = candidates.with_columns(setting=pl.Series(names))
    axis = alt.Axis(title=None, labelLimit=0, ticks=False, labelPadding=6)
    y = alt.Y("setting:N", title="Setting", scale=alt.Scale(domain=names), axis=axis)
    place: dict[str, Any] = {"title": "Mean", "scale": alt.Scale(zero=False, padding=12), "axis": score_axis(metric)}
    x, base = alt.X("mean:Q", **place), packed(rows.drop("won"), [], digits=6).encode(y)
    bars = base.mark_rule(color=COLORS[0], strokeWidth=2, aria=False).encode(
        alt.X("lower:Q", **place), alt.X2("upper:Q")
    )
    dots = base.mark_circle(color=COLORS[0], size=50, opacity=1).encode(x, tooltip=["setting:N", "mean:Q"])
    return panel([bars, dots, ring(rows.select("setting", "mean", "won")).encode(x, y)], 340, 22 * len(names))
