"""Scores against the number of training rows."""

from collections.abc import Mapping

import polars as pl

from plframe_eval.errors import public
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.metric_chart import metric_lines
from plframe_eval.plot.parts.given_tables import result_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, arranged, first_of

LEARNING_CURVE = ["model", "size", "n_train", "split", "metric", "train", "test"]


@public
def learning_curve(table: Frame, *, colors: Mapping[str, str] | None = None) -> Chart:
    """Each model's mean test and training score at each size, in a panel for each metric.

    A test score that is still improving asks for more rows. A wide gap to the training score shows overfitting.

    Parameters
    ----------
    table
        A result of `pe.learning_curve`. The first 12 models and metrics are drawn.
    colors
        `{model: CSS colour}`, in place of the palette's.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(80)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> task = {"features": ["x"], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
    >>> pe.plot.learning_curve(pe.learning_curve(frame, pe.Linear(), **task)).title.text
    'Learning curve'
    """
    given = result_of("learning_curve", table, LEARNING_CURVE)
    notes = ["Thick: on test rows, with its range over the splits. Thin: on training rows"]
    models, names = (
        first_of(given[name].unique(maintain_order=True).to_list(), 12, f"{name}s", notes)
        for name in ("model", "metric")
    )
    test = pl.col("test")
    rows = given.group_by("model", "metric", "size", maintain_order=True).agg(
        at=pl.col("n_train").mean().round(),
        value=test.mean(),
        lower=test.min(),
        upper=test.max(),
        faint=pl.mean("train"),
    )
    titles, palette = {name: title_of(name) for name in names}, Palette.with_colors(models, colors)
    panels = metric_lines(rows, titles, models, palette, "Training rows", notes=notes)
    return arranged(panels, "Learning curve", notes, columns=2)
