"""The warnings at the top of a report, which say where a number misleads."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.errors import counted
from plframe_eval.metrics.declaration import Metric, accepted_options
from plframe_eval.plot.parts.wording import in_sentence, percent
from plframe_eval.reporting.measuring.breakdowns import FEW_ROWS
from plframe_eval.reporting.sentences import joined, named, quoted

_RARE = 0.05
# Without an interval, a ROC AUC nearer to 0.5 than this passes for chance.
_REVERSED = 0.4

_Row = Mapping[str, Any]


def about_classes(classes: pl.DataFrame, values: pl.DataFrame, target: str) -> Iterator[str]:
    """The cautions that the classes' sizes alone call for."""
    if classes["label"].n_unique() == 1:
        yield f"Every row of {quoted(target)} is {quoted(classes['label'][0])}, so most metrics mean little."
        return
    sizes = classes.group_by("label").agg(pl.max("rows", "share"), pl.first("positive")).sort("rows", "label")
    if few := [f"{quoted(label)} ({counted(rows, 'row')})" for label, rows, *_ in sizes.rows() if rows < FEW_ROWS]:
        yield f"There is little to go on for {joined(few)}. Other rows could give very different numbers."
    shown = set(values["metric"])
    for share in sizes.filter(pl.col("positive"), pl.col("share") < _RARE)["share"]:
        if flattering := [in_sentence(name) for name in ("roc_auc", "accuracy") if name in shown]:
            yield (
                f"Only {percent(share)} of the rows are positive, so {joined(flattering)} can look good while most "
                "alarms are false. Look at precision and recall."
            )


def about_raw_class_scores(metrics: Sequence[Metric]) -> str:
    """What to know of those metrics that compare scores by class from row to row, if those are not probabilities."""
    if not (moved := [in_sentence(metric.name) for metric in metrics if _compares_rows(metric)]):
        return ""
    return (
        f"For {joined(moved)}, each class's scores are compared from row to row. If they are logits, each row's offset "
        "distorts that, so pass their softmax, or go by accuracy."
    )


def comparable(metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics that an offset in a row's scores by class cannot move."""
    return [metric for metric in metrics if not _compares_rows(metric)]


def _compares_rows(metric: Metric) -> bool:
    # A metric of scores that has classes to average takes each class's column against the rest.
    return metric.takes == "score" and "average" in accepted_options(metric)


def about_values(
    values: pl.DataFrame, metrics: Sequence[Metric], classes: pl.DataFrame | None, target: str
) -> list[str]:
    """The cautions that `values` (`model, metric, value, n, lower, upper`) call for, of usual metrics only."""
    usual = {one.name for one in metrics if one.is_usual}
    cautions = []

    def caution(metric: str, applies: Callable[[_Row], bool], verbs: tuple[str, str], rest: str) -> None:
        rows = values.filter(pl.col("metric") == metric).drop_nulls("value").iter_rows(named=True)
        if metric in usual and (models := [row["model"] for row in rows if applies(row)]):
            own = "its" if len(models) == 1 else "their"
            cautions.append(f"{named(models, *verbs)} {rest.replace('{its}', own, 1)}")

    is_, has = ("is", "are"), ("has", "have")
    mean = f"no better than always predicting the mean of {quoted(target)}: {{its}} R² is 0 or less."
    caution("r2", lambda row: row["value"] <= 0, is_, mean)
    mae = dict(values.filter(pl.col("metric") == "mae").select("model", "value").iter_rows())
    outliers = "an RMSE over three times {its} MAE, so a few very large errors make up most of it."
    caution("rmse", lambda row: "mae" in usual and row["value"] > 3 * mae[row["model"]], has, outliers)

    def is_slanted(sign: int, row: _Row) -> bool:
        least = min(sign * row[name] for name in ("value", "lower", "upper") if row[name] is not None)
        return bool("mae" in usual and least > mae[row["model"]] / 2)

    for sign, way in [(-1, "little"), (1, "much")]:
        slanted = f"too {way} on average: {{its}} bias is over half the MAE."
        caution("bias", partial(is_slanted, sign), ("predicts", "predict"), slanted)
    if classes is None or classes["label"].n_unique() < 2:
        return cautions

    def shares(row: _Row) -> list[float]:
        return classes.filter(pl.col("model") == row["model"])["share"].to_list()

    def guessed(row: _Row) -> float:
        return max(shares(row)) + 1e-9

    common = classes.sort("share", descending=True).row(0, named=True)
    guess = f"always guessing {quoted(common['label'])}, which is right {percent(common['share'])} of the time."
    caution("accuracy", lambda row: row["value"] <= guessed(row), is_, f"no more accurate than {guess}")
    unclear = f"not clearly more accurate than {guess}"
    caution("accuracy", lambda row: _reaches_down(row, guessed(row)), is_, unclear)

    def is_reversed(row: _Row) -> bool:
        return bool(row["value"] < _REVERSED if row["upper"] is None else row["upper"] < 0.5)

    backwards = (
        "a ROC AUC below 0.5, so on these rows the order is worse than chance. Check which class the scores are for."
    )
    caution("roc_auc", is_reversed, has, backwards)
    chance = "not clearly better than chance at ranking the rows: {its} ROC AUC could be 0.5."
    caution(
        "roc_auc", lambda row: not is_reversed(row) and (row["value"] <= 0.5 or _reaches_down(row, 0.5)), is_, chance
    )
    leak = "a nearly perfect ROC AUC. Check that no feature gives the answer away, and that these rows were held out."
    caution("roc_auc", lambda row: row["value"] >= 0.999 and row["n"] >= 100, has, leak)
    constant = "probabilities with a worse log loss than giving every row the classes' overall shares."
    caution("log_loss", lambda row: row["value"] > 1e-9 - sum(p * math.log(p) for p in shares(row)), has, constant)
    return cautions


def _reaches_down(row: _Row, bar: float) -> bool:
    return row["lower"] is not None and row["lower"] <= bar < row["value"]
