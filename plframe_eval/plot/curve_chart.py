"""The ROC, precision-recall, gain and calibration charts, and the tables that they are drawn from.

The four differ only in their `CurveStyle`. `curve_panels.py` does the drawing. A `Lineup` is a call's models and
slices, and gives the tables of `curves` and `evaluate` with `panel`, the slice's number.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, Unpack, get_args

import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, counted, opening, public, require_choice
from plframe_eval.evaluation.curves import CurveStrategy
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, streamed
from plframe_eval.metrics import metric
from plframe_eval.metrics.bins import require_bins
from plframe_eval.plot.curve_panels import CALIBRATION, GAIN, MOST_POINTS, PR, ROC, CurvePanel, CurveStyle, draw_curves
from plframe_eval.plot.parts.canvas import Canvas, Width
from plframe_eval.plot.parts.lines import thinned
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import MOST_PANELS, MOST_VALUES, Chart, first_of
from plframe_eval.plot.tables.calibration_lines import binned_errors, smooth_lines, suitable_strategy
from plframe_eval.plot.tables.lineup import PANEL, IntervalOptions, Lineup

# The share of positives is the precision of calling every row positive.
_PREVALENCE = metric("precision", threshold=float("-inf"), name="prevalence")
_MOST_LINES = 72
_MOST_FOLDS = 20
_FEWEST_POINTS = 8
_VALUES_PER_BIN = 6


@public
def roc(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    fold: Column | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """ROC curves with their diagonal. The legend has each model's ROC AUC, from all rows.

    A slice with one class has no curve, and its panel says so.

    Parameters
    ----------
    frame, y_true, y_score
        As for `evaluate`. Scores by class give a panel for each class against the rest. Of two classes, `pos_label`
        picks the one to draw.
    by
        Columns to slice by, with a panel for each slice. With one score column, a column called "model" names the
        models instead.
    fold
        A column of folds. Each gets a thin line, under the thick one of all rows together.
    ci
        The level of a confidence band around each curve, such as 0.95. It holds at each point, not at all at once.
    max_slices
        How many slices to draw, the largest first. By default 12, or fewer where many models leave no room.
    colors
        `{model: CSS colour}`, in place of the default colours.
    title
        The chart's title, in place of its own, or "" for none. It is plain text, and wraps if it is long. The notes
        under it stay, since they say what is drawn and what was left out.
    width, height
        The size of each panel in pixels, from 50 to 4000. Axes, legends and titles come on top, and the panels keep
        their places in the grid. A panel with a label for each row or class grows if those would overlap. For a chart
        of one panel, `width="container"` fits the whole chart to the element of the web page that holds it.
    **options
        Further keywords, as for `evaluate`: `sample_weight`, `pos_label`, `missing`, `memory_limit`, `spill_dir` and
        `client`. With `ci`, also `cluster`, `n_resamples` and `seed`.

    Returns
    -------
    Chart
        An Altair chart with a panel for each slice and class, and a line for each model.

    See Also
    --------
    pr : Precision against recall, which says more where positives are rare.
    plframe_eval.curves : The points as a table.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.roc(scored, "y", "s").title.text
    'ROC curve'
    """
    canvas = Canvas.of(title, width, height)
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return _curve_chart(ROC, lineup, max_slices, colors, canvas)


@public
def pr(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    fold: Column | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """Precision against recall, as steps, with a line at the share of positives. The arguments are those of `roc`.

    The legend has each model's average precision, which is the area under the steps of all rows. A line starts
    with the precision of the top 20 rows, or of the top hundredth if that is fewer, since single rows make it swing.

    Returns
    -------
    Chart
        An Altair chart with a panel for each slice and class, and a line for each model.

    See Also
    --------
    roc : The true against the false positive rate.
    thresholds : Precision and recall against the threshold.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.pr(scored, "y", "s").title.text
    'Precision and recall'
    """
    canvas = Canvas.of(title, width, height)
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return _curve_chart(PR, lineup, max_slices, colors, canvas)


@public
def gain(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    fold: Column | None = None,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """Cumulative gain: the share of positives found by acting on the highest scores. The arguments are those of `roc`.

    The legend has the area under each curve, from all rows, and the tooltips have the lift.

    Returns
    -------
    Chart
        An Altair chart with a panel for each slice and class, and a line for each model.

    See Also
    --------
    plframe_eval.lift_table : The same by tenths, as a table.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.gain(scored, "y", "s").title.text
    'Cumulative gain'
    """
    canvas = Canvas.of(title, width, height)
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    return _curve_chart(GAIN, lineup, max_slices, colors, canvas)


@public
def calibration(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    fold: Column | None = None,
    n_bins: int = 10,
    strategy: Literal["auto", CurveStrategy] = "auto",
    smooth: bool = False,
    ci: float | None = None,
    max_slices: int | None = None,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[IntervalOptions],
) -> Chart:
    """A reliability diagram: the observed share of positives against the predicted one. Larger dots hold more rows.

    The legend has each model's calibration error over the same bins.

    Parameters
    ----------
    n_bins, strategy
        As for `curves`. "auto" is "uniform", or "balanced" if either outcome is under a fifth of the rows. Where
        balanced bins would crowd into the corner, both axes are on a square-root scale.
    smooth
        Draw a smooth curve among the dots, in place of the lines between them. It is a local logistic regression on
        the log-odds, and does not depend on the bins. Any band and the folds' thin lines are still those of the bins.
    frame, y_true, y_score, by, fold, ci, max_slices, colors, title, width, height, **options
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart with a panel for each slice and class, and a line for each model.

    See Also
    --------
    plframe_eval.Calibrated : Corrects a model's probabilities.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.calibration(scored, "y", "s").title.text
    'Calibration'
    """
    canvas = Canvas.of(title, width, height)
    require_bins(n_bins)
    require_choice("strategy", strategy, ["auto", *get_args(CurveStrategy)])
    require_choice("smooth", smooth, [False, True])
    lineup = Lineup.of(frame, y_true, y_score, by, {**options, "ci": ci}, fold=fold)
    style = replace(CALIBRATION, options={"n_bins": n_bins, "strategy": strategy}, is_smooth=smooth)
    return _curve_chart(style, lineup, max_slices, colors, canvas)


def _curve_chart(
    style: CurveStyle, lineup: Lineup, max_slices: int | None, colors: Mapping[str, str] | None, canvas: Canvas
) -> Chart:
    """The curves of all models, in as many panels as there is room for."""
    problems = {"": lineup}
    if lineup.request.by_class:
        problems = lineup.each_class()
        # The classes' columns are checked together here, since each curve sees only one. The metric that does so takes
        # this call's name, so that an error mentions no metric that the user did not ask for.
        check = metric("brier" if style.kind == "calibration" else "accuracy", name=opening())
        lineup.without_intervals().with_options(pos_label=None).evaluate([check])
    # A model's thin lines for the folds take as much room as two more lines.
    lines_per_panel = lineup.n_models * (3 if lineup.carried("fold") else 1)
    most_panels = min(_MOST_LINES // lines_per_panel, MOST_PANELS)
    if n_bins := style.options.get("n_bins"):
        most_bins = MOST_VALUES // _VALUES_PER_BIN // lineup.n_models
        if n_bins > most_bins:
            raise InputError(f"with {lineup.n_models} models, a chart has room for n_bins={most_bins} at most.")
        most_panels = min(most_panels, most_bins // n_bins)

    notes: list[str] = []
    names = first_of(list(problems), max(most_panels, 1), "classes", notes)
    panels = []
    for name in names:
        shown = problems[name].largest(max_slices, most_panels // len(names))
        panels += _panel_tables(style, shown, name, len(names) * shown.n_lines, notes)
    if style.is_smooth:
        notes.append("Curves are local logistic fits to all rows. Dots are bins")
    notes = [
        *shown.notes,
        *dict.fromkeys(notes),
        *lineup.band_notes("in each bin" if style.is_smooth else "at each point"),
    ]
    return draw_curves(style, panels, lineup.models, Palette.of(lineup.models, colors), notes, canvas)


def _panel_tables(style: CurveStyle, lineup: Lineup, name: str, n_lines: int, notes: list[str]) -> list[CurvePanel]:
    """The tables of each slice of the binary problem called `name`, in a chart that has `n_lines` lines in all."""
    has_folds = bool(lineup.carried("fold"))
    values_per_line = MOST_VALUES // n_lines // (2 if has_folds else 1)
    values_per_point = len(style.fields) + (2 if lineup.confidence else 0)
    plain = lineup.without_intervals()
    has_bins = style.kind == "calibration"
    # Only the legends of these two curves have intervals, and the prevalence never needs one.
    if lineup.confidence and style.kind in ("roc", "pr"):
        values = pl.concat([lineup.evaluate([style.summary]), plain.evaluate([_PREVALENCE])], how="diagonal")
    else:
        values = plain.evaluate([_PREVALENCE] if has_bins else [_PREVALENCE, style.summary])
    shares = values.filter(metric=_PREVALENCE.name).select(PANEL, "model", "n", prevalence="value")
    if style.options.get("strategy") == "auto":
        style = replace(style, options={**style.options, "strategy": suitable_strategy(shares["prevalence"])})
    points = _points(style, lineup, values_per_line // values_per_point)
    folds = _fold_points(style, plain, values_per_line, n_lines, notes) if has_folds else None
    smooth = smooth_lines(plain, shares, values_per_line // _VALUES_PER_BIN) if style.is_smooth else None
    figures = binned_errors(points) if has_bins else values.filter(metric=style.summary.name).drop("n")
    summary = shares.join(figures, on=[PANEL, "model"], how="left", maintain_order="left")
    return [
        CurvePanel(
            "; ".join(filter(None, [name, title])),
            points.filter(panel=number),
            summary.filter(panel=number),
            None if folds is None else folds.filter(panel=number),
            None if smooth is None else smooth.filter(panel=number),
            is_balanced=style.options.get("strategy") == "balanced",
        )
        for number, title in lineup.titles.items()
    ]


def _points(style: CurveStyle, lineup: Lineup, room: int, *more_keys: pl.Expr) -> pl.DataFrame:
    """The table of `curves`, with about as many points on each line as there is `room` for."""
    most = min(max(room, _FEWEST_POINTS), MOST_POINTS)
    # `curves` leaves few points on a straight slope. That suits a line, but for precision would draw one deep step.
    max_points = {"calibration": None, "pr": 4 * MOST_POINTS}.get(style.kind, most)
    points = lineup.curves(*more_keys, kind=style.kind, max_points=max_points, **style.options)
    points = points.drop_nulls(style.axes)
    if style.kind != "pr":
        return points
    return thinned(points, [name for name in (PANEL, "model", "fold") if name in points], "recall", most)


def _fold_points(style: CurveStyle, lineup: Lineup, n_values: int, n_lines: int, notes: list[str]) -> pl.DataFrame:
    """The points of the first folds, numbered in `fold`, within `n_values` for each model. A note says how many."""
    fold = lineup.carried("fold")[0]
    n_folds = max(streamed(lineup.request.query.select(fold.n_unique())).item(), 1)
    # A fold's point has only two values, its x and its y.
    room = n_values // 2
    fewest_points = style.options.get("n_bins", _FEWEST_POINTS)
    n_shown = max(min(n_folds, _MOST_FOLDS, 4 * _MOST_LINES // n_lines, room // fewest_points), 1)
    which = "" if n_shown == n_folds else f"the first {n_shown} of "
    notes.append(f"Thin lines: {which}{counted(n_folds, 'fold')}. Thick lines and legend: all rows together")
    points = _points(style, lineup, room // n_shown, fold.alias("fold"))
    return points.with_columns(pl.col("fold").rank("dense").fill_null(0)).filter(pl.col("fold") <= n_shown)
