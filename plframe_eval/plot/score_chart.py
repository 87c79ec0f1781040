"""A cross-validation's scores, split by split."""

from collections.abc import Mapping

import altair as alt
import polars as pl

from plframe_eval.errors import InputError, counted, public
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.lines import Lines, legend
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import MOST_VALUES, Chart, across, arranged, evenly, first_of, panel
from plframe_eval.plot.parts.wording import inert, labels
from plframe_eval.validation import CrossValidation

_MOST_METRICS = 12
_MOST_SPLITS = 200


@public
def scores(cv: CrossValidation, *, colors: Mapping[str, str] | None = None) -> Chart:
    """Each model's score on each split, in a panel for each metric. Lines that never cross show a steady lead.

    An undefined score leaves a gap. Beyond 200 splits, an even selection is drawn. For the means and their intervals,
    use `metrics(cv.summary)`.

    Parameters
    ----------
    cv
        A result of `cross_validate`.
    colors
        `{model: CSS colour}`, in place of the palette's.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> pe.plot.scores(pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")).title.text
    'Scores per split'
    """
    if not isinstance(cv, CrossValidation):
        raise InputError(f"expected a result of cross_validate; got {type(cv).__name__}.")
    models, names, splits = (cv.scores[name].unique(maintain_order=True) for name in ("model", "metric", "split"))
    notes: list[str] = []
    names = first_of(names, _MOST_METRICS, "metrics", notes)
    shown = splits.gather(evenly(len(splits), min(MOST_VALUES // (3 * len(models) * len(names)), _MOST_SPLITS)))
    if len(shown) < len(splits):
        notes.append(f"{len(shown)} of {len(splits):,} splits")
    if undefined := cv.scores["value"].null_count():
        notes.append(f"{counted(undefined, 'score')} undefined")

    palette, columns = Palette.with_colors(models, colors), across(len(names))
    entries = dict(zip(models, labels(models, 32), strict=True))
    scale = alt.Scale(domain=[-0.3, len(splits) - 0.7], nice=False)
    ticks = {"values": splits.to_list()} if len(splits) <= 12 else {"tickCount": 6}
    x = alt.X("split:Q", title="Split", scale=scale, axis=alt.Axis(format="d", grid=False, **ticks))
    size = (420, 240) if len(names) == 1 else (260, 180) if columns == 2 else (190, 160)
    panels = []
    for at, name in enumerate(names):
        rows = cv.scores.filter(pl.col("metric") == name, pl.col("split").is_in(shown.implode())).drop("metric")
        axis = alt.Axis(title=inert(title_of(name), 30), tickCount=5)
        y = alt.Y("value:Q", title="Value", scale=alt.Scale(zero=False, padding=8), axis=axis)
        lines = Lines(x, y, palette, entries, legend("Model") if at == columns - 1 else None)
        dots = alt.SizeValue(36 if len(shown) <= 30 else 8)
        layers = lines.layers(rows, {"split": "Split", "value": "Value", "n": "Rows"}, dots=dots)
        panels.append(panel(layers, *size, remark="" if rows["value"].count() else "Undefined"))
    return arranged(panels, "Scores per split", notes)
