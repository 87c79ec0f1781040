"""How much models rely on each feature."""

from collections.abc import Mapping

import polars as pl

from plframe_eval.errors import public
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.given_tables import result_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, arranged, first_of
from plframe_eval.plot.parts.wording import labels

IMPORTANCE = ["model", "feature", "importance", "lower", "upper"]


@public
def importance(table: Frame, *, colors: Mapping[str, str] | None = None) -> Chart:
    """A dot for each model and feature, with its interval. The feature that matters most to any model comes first.

    Parameters
    ----------
    table
        A result of `cv.importance`. The first 12 models are drawn, and 30 features, or fewer for many models.
    colors
        `{model: CSS colour}`, in place of the palette's.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(40)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> task = {"features": ["x"], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
    >>> cv = pe.cross_validate(frame, pe.Linear(), keep_models=True, **task)
    >>> pe.plot.importance(cv.importance(frame)).title.text
    'Importance'
    """
    given = result_of("cv.importance", table, IMPORTANCE)
    notes = ["Bars are confidence intervals"] * bool(given["lower"].count())
    models = first_of(given["model"].unique(maintain_order=True).to_list(), 12, "models", notes)
    rows = given.filter(pl.col("model").is_in(models)).rename({"importance": "value"})
    largest = rows.sort("value", descending=True, nulls_last=True, maintain_order=True)["feature"]
    features = first_of(largest.unique(maintain_order=True), min(30, 120 // max(len(models), 1)), "features", notes)
    lanes = pl.DataFrame([features, pl.Series("lane", labels(features, 40), pl.String)])
    drawn = dot_panel(
        lanes.join(rows, on="feature", maintain_order="left"),
        lanes["lane"].to_list(),
        Palette.with_colors(models, colors),
        "How much worse the metric gets when the feature is shuffled",
        each="Feature",
        grouped=models if len(models) > 1 else [],
        rules=[0],
        has_legend=True,
    )
    return arranged([drawn], "Importance", notes)
