"""The confusion matrix as a heat map."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Unpack

import altair as alt
import polars as pl

from plframe_eval.diagnosis.class_counts import confusion_counts
from plframe_eval.diagnosis.scored import PANEL, RowOptions, Scored
from plframe_eval.engine.request import Models
from plframe_eval.errors import public, warn_unused
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.columns import Column, Columns, name_of, unused_name
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.palette import INK
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, arranged, packed, panel
from plframe_eval.plot.parts.wording import inert, labels

_MOST_CLASSES = 20
_VALUES_PER_CELL = 5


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
    **options: Unpack[RowOptions],
) -> Chart:
    """Counts of actual against predicted classes, shaded by their share of the actual class. A panel for each model.

    Beyond 20 classes, or fewer with many panels, the rarest are gathered into one. Its cell on the diagonal holds only
    the rows that were right; those taken for another of the gathered classes have a column of their own.

    Parameters
    ----------
    y_pred
        Predicted labels, scores by class of which the highest wins, or binary scores with `threshold`; for one model
        or several.
    threshold, inclusive
        Scores from the threshold up are called positive, or only those above it if not `inclusive`.
    frame, y_true, by, max_slices, **options
        As for `roc`.

    Examples
    --------
    >>> animals = pl.DataFrame({"y": ["cat", "cat", "dog"], "p": ["cat", "dog", "dog"]})
    >>> pe.plot.confusion(animals, "y", "p").title.text
    'Confusion matrix'
    """
    scored = Scored.of(frame, y_true, y_pred, by, options)
    warn_unused("without threshold=", inclusive=not inclusive and threshold is None)
    scored = scored.largest(max_slices, 12 // max(len(scored.models), 1))
    counts, classes = confusion_counts(scored, threshold, inclusive)
    about: dict[str, Any] = {
        "titles": scored.titles,
        "notes": scored.notes,
        "threshold": threshold,
        "inclusive": inclusive,
    }
    return confusion_chart(counts, classes, scored.models, name_of(y_true), **about)


def confusion_chart(
    counts: pl.DataFrame,
    classes: Sequence[str],
    models: Sequence[str],
    target: str,
    *,
    threshold: float | None,
    inclusive: bool = True,
    titles: Sequence[str] = ("",),
    notes: Sequence[str] = (),
) -> Chart:
    """The chart of a result of `confusion_counts`, with a panel for each of the slices' `titles` and each model."""
    places = list(product(enumerate(titles), models or [""]))
    notes = ["Shaded by the share of each actual class", *notes]
    if threshold is not None:
        notes[0] = f"Positive {'from' if inclusive else 'above'} {threshold}. {notes[0]}"

    most = max(min(_MOST_CLASSES, int((MOST_VALUES / _VALUES_PER_CELL / len(places)) ** 0.5)), 2)
    predicted = classes
    if len(classes) > most:
        notes.append(f"The {most - 1} largest of {len(classes):,} classes. The last column is errors among the others")
        counts, predicted = _gathered(counts, classes, most)
        classes = predicted[:-1]
    width, height = (_cell_size(classes) * max(len(axis), 2) for axis in (predicted, classes))
    panels = []
    for (at, title), model in places:
        cells = counts.filter(pl.col(PANEL) == at, pl.col("model") == model)
        layers = _layers(cells, classes, predicted, target) if cells.height else []
        panels.append(panel(layers, width, height, model, title, remark="" if layers else "No rows"))
    columns = max(min(760 // (width + 90), len(models) if any(titles) and len(models) > 1 else 3), 1)
    return arranged(panels, "Confusion matrix", notes, columns=2 if (columns, len(panels)) == (3, 4) else columns)


def _gathered(counts: pl.DataFrame, classes: Sequence[str], most: int) -> tuple[pl.DataFrame, list[str]]:
    """The counts with the rarest classes as one, and the names of the predictions: those kept, the rest, its errors."""
    sizes = dict(counts.group_by("actual").agg(pl.col("count").sum()).iter_rows())
    largest = set(sorted(classes, key=lambda name: -sizes.get(name, 0))[: most - 1])
    kept = [name for name in classes if name in largest]
    rest, mixed = (unused_name(name, kept) for name in (f"({len(classes) - len(kept):,} others)", "(a wrong other)"))
    actual, predicted = (
        pl.col(name).replace_strict(kept, kept, default=pl.lit(rest)) for name in ("actual", "predicted")
    )
    is_hidden = (actual == predicted) & (pl.col("actual") != pl.col("predicted"))
    renamed = counts.with_columns(actual, predicted=pl.when(is_hidden).then(pl.lit(mixed)).otherwise(predicted))
    return renamed.group_by(PANEL, "model", "actual", "predicted").agg(pl.col("count").sum()), [*kept, rest, mixed]


def _cell_size(classes: Sequence[str]) -> int:
    return 80 if len(classes) <= 2 else 60 if len(classes) <= 4 else 44 if len(classes) <= 10 else 30


def _layers(counts: pl.DataFrame, classes: Sequence[str], predicted: Sequence[str], target: str) -> list[alt.Chart]:
    """The tiles and their numbers. The columns, `predicted`, start with the `classes` of the rows."""
    pair, names, size = ["actual", "predicted"], labels(predicted, 20), _cell_size(classes)
    every = pl.DataFrame(list(product(classes, predicted)), schema=pair, orient="row")
    count = pl.col("count").fill_null(0)
    cells = every.join(counts, on=pair, how="left", maintain_order="left").select(
        pl.col(pair).replace_strict(predicted, names), count, share=ratio(count, count.sum().over("actual")).round(5)
    )
    is_slanted = 6 * max(map(len, names)) > size
    flat: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 6}
    x_axis = alt.Axis(title="Predicted", labelAngle=-40 if is_slanted else 0, **flat)
    y_axis = alt.Axis(title=f"Actual {inert(target, 24)}", **flat)
    base = packed(cells, ["actual"], digits=12).encode(
        alt.X("predicted:N", scale=alt.Scale(domain=names), axis=x_axis),
        alt.Y("actual:N", scale=alt.Scale(domain=names[: len(classes)]), axis=y_axis, title="Actual"),
        tooltip=[
            alt.Tooltip("actual:N", title="Actual"),
            alt.Tooltip("predicted:N", title="Predicted"),
            alt.Tooltip("count:Q", title="Count", format=","),
            alt.Tooltip("share:Q", title="Share of the actual class", format=".1%"),
        ],
    )
    base = base.transform_calculate(shade="datum.share || 0")
    shades = alt.Scale(domain=[0, 1], range=["#f4f7fa", "#0b4678"], interpolate="rgb")
    tiles = base.mark_rect(stroke="white", strokeWidth=2).encode(alt.Color("shade:Q", scale=shades, legend=None))
    ink = alt.ColorValue(INK, condition={"test": "datum.shade > 0.62", "value": "white"})
    is_roomy = size >= 60
    has_fractions = (cells["count"] % 1 > 0).any()
    fits = max(cells["count"]) < 10 ** (size // (11 if is_roomy else 9))
    text = alt.Text("count:Q", format=".3~s" if not fits else f",.{4 if is_roomy else 3}~r" if has_fractions else ",")
    numbers = base if is_roomy else base.transform_filter("datum.count > 0")
    numbers = numbers.mark_text(dy=-7 if is_roomy else 0, fontSize=13 if is_roomy else 10, aria=False)
    layers = [tiles, numbers.encode(text, color=ink)]
    if is_roomy:
        shares = base.transform_filter("isValid(datum.share)").mark_text(dy=9, fontSize=10, aria=False)
        layers.append(shares.encode(alt.Text("share:Q", format=".1%"), color=ink))
    return layers
