"""What a cross-validation's report can add: horizons, the features' importance and learning curves."""

from collections.abc import Sequence

import polars as pl

from plframe_eval import plot
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics.declaration import Metric, title_of
from plframe_eval.plot.importance_chart import IMPORTANCE
from plframe_eval.plot.learning_chart import LEARNING_CURVE
from plframe_eval.plot.parts.given_tables import result_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.reporting.page import Figures, Section
from plframe_eval.reporting.sentences import joined, quoted
from plframe_eval.validation import CrossValidation
from plframe_eval.validation.scoring import Scorer


def horizon_section(cv: CrossValidation, metric: Metric) -> Section:
    """A forecast's error at each horizon, over all origins together."""
    setting, rows = cv._setting, cv.predictions
    if not {"origin", "horizon"} <= set(rows.columns) or rows["horizon"].n_unique() < 2 or metric.takes != "number":
        return Section("By horizon")
    scorer = Scorer([metric], setting.task, setting.threshold, setting.query)
    tables = [
        scorer.scores(predictions, ["prediction"], by="horizon").with_columns(model=pl.lit(model))
        for (model,), predictions in rows.group_by("model", maintain_order=True)
    ]
    table = pl.concat(tables).sort("horizon", "model")
    lead = f"{title_of(metric.name)} by how far ahead the prediction was made, over all origins together."
    return Section("By horizon", lead, [Figures([untitled(plot.metrics(table))])], tables={"horizons": table})


def importance_section(
    given: Frame | None, models: Sequence[str], palette: Palette, ci: float, n_splits: int
) -> Section:
    """The chart of a result of `cv.importance`, and a sentence on the best of the `models` that it has."""
    if given is None:
        return Section("Importance")
    table = result_of("cv.importance for importance=", given, IMPORTANCE)
    if strangers := set(table["model"]) - set(models):
        raise InputError(f"importance= has the model {show(min(strangers))}, which was not cross-validated.")
    summary = []
    if model := next((name for name in models if name in table["model"]), None):
        clear = _clearly_important(table.filter(pl.col("model") == model), ci, n_splits)
        summary = [f"{quoted(model)} clearly relies on {joined(clear, 4)}."] * bool(clear)
    lead = "A model relies on a feature if shuffling it does harm. Stand-ins for each other may all look slight."
    chart = untitled(plot.importance(table, colors=_colors(table, palette)))
    return Section("Importance", lead, [Figures([chart])], summary, tables={"importance": table})


def _clearly_important(table: pl.DataFrame, ci: float, n_splits: int) -> list[str]:
    """The features whose interval is above 0 when widened to hold for all of them at once, the most important first."""
    from scipy.special import stdtrit

    tail, freedom = (1 - ci) / 2, max(n_splits - 1, 1)
    widening = float(stdtrit(freedom, tail / table.height) / stdtrit(freedom, tail))
    importance = pl.col("importance")
    clear = table.filter(importance > widening * (importance - pl.col("lower")))
    return clear.sort(importance, descending=True)["feature"].to_list()


def learning_section(given: Frame | None, palette: Palette) -> Section:
    """The chart of a result of `learning_curve`."""
    if given is None:
        return Section("Learning curve")
    table = result_of("learning_curve for learning_curve=", given, LEARNING_CURVE)
    lead = (
        "A test score that is still improving asks for more rows. A wide gap to the training score shows overfitting."
    )
    chart = untitled(plot.learning_curve(table, colors=_colors(table, palette)))
    return Section("Learning curve", lead, [Figures([chart])], tables={"learning_curve": table})


def _colors(table: pl.DataFrame, palette: Palette) -> dict[str, str]:
    """The page's colours of the table's models."""
    return {model: palette.color(model) for model in palette.places if model in table["model"]}
