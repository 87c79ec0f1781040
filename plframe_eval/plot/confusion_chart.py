"""The confusion matrix as a heat map, drawn from the counts of each pair of classes.

A `Lineup` is a call's models and slices. In its tables, `panel` is the slice's number.
"""

from __future__ import annotations

import math
from itertools import product
from typing import Unpack

import altair as alt
import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import public, warn_unused
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.columns import Column, Columns, unused_name
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.canvas import USUAL, Canvas, Width
from plframe_eval.plot.parts.palette import BACKGROUND, STRONG, by_background
from plframe_eval.plot.parts.panels import LEAST_LANE, MOST_VALUES, Chart, arranged, packed, panel
from plframe_eval.plot.parts.wording import inert, labels
from plframe_eval.plot.tables.class_counts import confusion_counts
from plframe_eval.plot.tables.lineup import PANEL, Lineup, RowOptions

_MOST_CLASSES = 20
_VALUES_PER_TILE = 5
# In pixels: the whole chart's width, the room for a panel's labels, and the least tiles that hold a count, and a share
# too.
_CHART_WIDTH = 760
_LABEL_WIDTH = 90
_NARROWEST_TILE = 24
_ROOMY_TILE = 60
# A tile's side in pixels, for up to so many classes.
_TILE_SIZES = {2: 80, 4: 60, 10: 44, math.inf: 30}
_SHADES = [by_background("#f4f7fa", "#3d4248"), by_background("#0b4678", "#1673bd")]
_PAIR = ["actual", "predicted"]


@public
def confusion(
    frame: Frame,
    y_true: Column,
    y_pred: Models,
    *,
    by: Columns | None = None,
    threshold: float | None = None,
    inclusive: bool = True,
    max_slices: int | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
    **options: Unpack[RowOptions],
) -> Chart:
    """The confusion matrix, shaded by each count's share of the actual class, with a panel for each model.

    Beyond 20 classes, or fewer with many panels, the rarest are gathered into one. That group's tile on the diagonal
    holds only the rows that were predicted rightly. Mistakes within the group have a column of their own.

    Parameters
    ----------
    y_pred
        Predicted labels, scores by class of which the highest wins, or binary scores with `threshold`; for one model
        or several.
    threshold, inclusive
        Scores from the threshold up are called positive, or only those above it if not `inclusive`.
    frame, y_true, by, max_slices, title, width, height, **options
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart with a panel for each slice and model.

    See Also
    --------
    thresholds : What other thresholds would give.
    plframe_eval.class_report : Each class's precision and recall as a table.

    Examples
    --------
    >>> animals = pl.DataFrame({"y": ["cat", "cat", "dog"], "p": ["cat", "dog", "dog"]})
    >>> pe.plot.confusion(animals, "y", "p").title.text
    'Confusion matrix'
    """
    canvas = Canvas.of(title, width, height)
    lineup = Lineup.of(frame, y_true, y_pred, by, options)
    warn_unused("without threshold=", inclusive=not inclusive and threshold is None)
    lineup = lineup.largest(max_slices)
    return confusion_chart(*confusion_counts(lineup, threshold, inclusive), lineup, threshold, inclusive, canvas)


def confusion_chart(
    counts: pl.DataFrame,
    classes: list[str],
    lineup: Lineup,
    threshold: float | None,
    inclusive: bool = True,
    canvas: Canvas = USUAL,
) -> Chart:
    """The chart of `panel, model, actual, predicted, count`, with a panel for each slice and model."""
    notes = ["Shaded by the share of each actual class", *lineup.notes]
    if threshold is not None:
        notes[0] = f"Positive {'from' if inclusive else 'above'} {threshold}. {notes[0]}"
    tiles_per_panel = MOST_VALUES // _VALUES_PER_TILE // lineup.n_lines
    most = max(min(_MOST_CLASSES, math.isqrt(tiles_per_panel)), 2)
    predicted = classes
    if len(classes) > most:
        notes.append(f"The {most - 1} largest of {len(classes):,} classes. The last column is errors among the others")
        counts, predicted = _gathered(counts, classes, most)
        classes = predicted[:-1]

    tile_size = next(size for up_to, size in _TILE_SIZES.items() if len(classes) <= up_to)
    n_across = max(len(predicted), 2)
    n_down = max(len(classes), 2)
    usual_width = tile_size * n_across
    width, height = canvas.size(usual_width, tile_size * n_down, least=(LEAST_LANE * n_across, LEAST_LANE * n_down))
    tile = (width // n_across, height // n_down)
    panels = []
    for model, slice_title, pairs in lineup.each_model_and_slice(counts):
        layers = _layers(pairs, classes, predicted, tile, lineup.target) if pairs.height else []
        panels.append(panel(layers, width, height, model, slice_title, remark="" if layers else "No rows"))
    # Several models stand side by side in each slice, as far as they fit.
    wanted_columns = len(lineup.models) if lineup.by and len(lineup.models) > 1 else 3
    columns = max(min(_CHART_WIDTH // (usual_width + _LABEL_WIDTH), wanted_columns), 1)
    if columns == 3 and len(panels) == 4:
        # A square, and not a row of three with one left over.
        columns = 2
    return arranged(panels, "Confusion matrix", notes, columns=columns, canvas=canvas)


def _gathered(counts: pl.DataFrame, classes: list[str], most: int) -> tuple[pl.DataFrame, list[str]]:
    """The counts with the rarest classes as one, and the names of the predictions: those kept, the rest, its errors."""
    sizes = dict(counts.group_by("actual").agg(pl.sum("count")).iter_rows())
    largest = sorted(classes, key=lambda name: -sizes.get(name, 0))[: most - 1]
    kept = [name for name in classes if name in largest]
    rest = unused_name(f"({len(classes) - len(kept):,} others)", kept)
    wrong = unused_name("(a wrong other)", kept)
    actual, predicted = (pl.col(name).replace_strict(kept, kept, default=pl.lit(rest)) for name in _PAIR)
    is_hidden_error = (actual == predicted) & (pl.col("actual") != pl.col("predicted"))
    renamed = counts.with_columns(actual, predicted=pl.when(is_hidden_error).then(pl.lit(wrong)).otherwise(predicted))
    return renamed.group_by(PANEL, "model", *_PAIR).agg(pl.sum("count")), [*kept, rest, wrong]


def _layers(
    counts: pl.DataFrame, classes: list[str], predicted: list[str], tile: tuple[int, int], target: str
) -> list[alt.Chart]:
    """One panel's tiles and their numbers. The columns, `predicted`, start with the `classes` of the rows."""
    tile_width = tile[0]
    names = labels(predicted, 20)
    every_pair = pl.DataFrame(product(classes, predicted), schema=_PAIR, orient="row")
    count = pl.col("count").fill_null(0)
    tiles = every_pair.join(counts, on=_PAIR, how="left", maintain_order="left").select(
        pl.col(_PAIR).replace_strict(predicted, names), count, share=ratio(count, count.sum().over("actual")).round(5)
    )
    # A character is about 6 pixels wide.
    angle = -40 if 6 * max(map(len, names)) > tile_width else 0
    if angle and tile_width < _NARROWEST_TILE:
        angle = -90
    bare_axis = {"ticks": False, "domain": False, "labelPadding": 6}
    x_axis = {"title": "Predicted", "labelAngle": angle, **bare_axis}
    y_axis = {"title": f"Actual {inert(target, 24)}", **bare_axis}
    x = alt.X("predicted:N", scale=alt.Scale(domain=names), axis=x_axis)
    y = alt.Y("actual:N", title="Actual", scale=alt.Scale(domain=names[: len(classes)]), axis=y_axis)
    tips = [
        alt.Tooltip("actual:N", title="Actual"),
        alt.Tooltip("predicted:N", title="Predicted"),
        alt.Tooltip("count:Q", title="Count", format=","),
        alt.Tooltip("share:Q", title="Share of the actual class", format=".1%"),
    ]
    base = packed(tiles, "actual", digits=12).transform_calculate(shade="datum.share || 0")
    base = base.encode(x, y, tooltip=tips)
    shade = alt.Color("shade:Q", legend=None, scale=alt.Scale(domain=[0, 1], range=_SHADES, interpolate="rgb"))
    shaded = base.mark_rect(stroke=BACKGROUND, strokeWidth=2).encode(shade)
    if tile_width < _NARROWEST_TILE:
        # The counts are still in the tooltips.
        return [shaded]

    ink = alt.ColorValue(STRONG, condition={"test": "datum.shade > 0.62", "value": "white"})
    if min(tile) < _ROOMY_TILE:
        numbers = base.transform_filter("datum.count > 0").mark_text(dy=0, fontSize=10, aria=False)
        return [shaded, numbers.encode(_count_text(tiles["count"], max(tile_width // 9, 3), 3), ink)]
    numbers = base.mark_text(dy=-7, fontSize=13, aria=False).encode(
        _count_text(tiles["count"], tile_width // 11, 4), ink
    )
    shares = base.transform_filter("isValid(datum.share)").mark_text(dy=9, fontSize=10, aria=False)
    return [shaded, numbers, shares.encode(alt.Text("share:Q", format=".1%"), ink)]


def _count_text(counts: pl.Series, most_digits: int, fraction_digits: int) -> alt.Text:
    """The counts as text: abbreviated beyond `most_digits`, and rounded to `fraction_digits` if weights split them."""
    if max(counts) >= 10**most_digits:
        return alt.Text("count:Q", format=".3~s")
    return alt.Text("count:Q", format=f",.{fraction_digits}~r" if (counts % 1 > 0).any() else ",")
