"""The warnings at the top of a report, which say where a number misleads. Both kinds of report have them.

`values` has `model, metric, value, n, lower, upper`. `classes` has `model, label, positive, rows, share` for each class
among a model's rows, and is empty if the truth holds no classes. `target` is the name of the truth.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval.errors import counted
from plframe_eval.metrics.declaration import Metric, accepted_options
from plframe_eval.plot.parts.wording import in_sentence, percent
from plframe_eval.reporting.analysis import FEW_ROWS
from plframe_eval.reporting.sentences import joined, quoted, with_verb
from plframe_eval.uncertainty.rank_ranges import ranking_metric

_VERY_RARE_SHARE = 0.05
# Without an interval, a ROC AUC nearer to 0.5 than this passes for chance.
_REVERSED_AUC = 0.4
# Two sums of the same weights can differ in their last digits.
_ROUNDING = 1e-9
_value = pl.col("value")
_lower = pl.col("lower")
_upper = pl.col("upper")
_PLURALS = {"is": "are", "has": "have", "predicts": "predict"}

_Check = tuple[str, pl.Expr, str, str]
"""A metric, when its row calls for a warning, and the verb and the rest of the warning after the models' names."""


def cautions(
    values: pl.DataFrame,
    metrics: Sequence[Metric],
    classes: pl.DataFrame,
    target: str,
    threshold: float | None,
    *,
    has_raw_class_scores: bool,
) -> Iterator[str]:
    """The warnings that the classes' sizes and the values call for. Only metrics with their usual options count."""
    if classes.height:
        yield from _about_classes(classes, values, target)
    if has_raw_class_scores:
        yield from about_raw_class_scores([ranking_metric(metrics)])
        metrics = [metric for metric in metrics if not _compares_rows(metric)]
    usual = values.filter(pl.col("metric").is_in([metric.name for metric in metrics if metric.is_usual]))
    checks = _checks_of_errors(target)
    if classes.height and classes["label"].n_unique() > 1:
        guessing = classes.group_by("model").agg(majority=pl.max("share"), entropy=pl.col("share").entropy())
        usual = usual.join(guessing, on="model", maintain_order="left")
        checks += _checks_of_classes(classes, _cut_of_accuracy(metrics, threshold))
    for metric, applies, verb, rest in checks:
        if models := usual.filter(applies, metric=metric)["model"].to_list():
            pronoun = "its" if len(models) == 1 else "their"
            yield f"{with_verb(models, verb, _PLURALS[verb])} {rest.replace('{its}', pronoun, 1)}"


def about_raw_class_scores(metrics: Sequence[Metric]) -> Iterator[str]:
    """A sentence on any of the metrics that compare scores by class from row to row, which suits only probabilities."""
    if moved := [in_sentence(metric.name) for metric in metrics if _compares_rows(metric)]:
        yield (
            f"For {joined(moved)}, each class's scores are compared from row to row. If they are logits, each row's "
            "offset distorts that, so pass their softmax, pe.softmax(column), or go by accuracy."
        )


def _compares_rows(metric: Metric) -> bool:
    # A metric of scores that has classes to average takes each class's column against the rest.
    return metric.takes == "score" and "average" in accepted_options(metric)


def _about_classes(classes: pl.DataFrame, values: pl.DataFrame, target: str) -> Iterator[str]:
    """Warnings of a single class, of small classes, and of metrics that rare positives flatter."""
    if classes["label"].n_unique() == 1:
        yield f"Every row of {quoted(target)} is {quoted(classes['label'][0])}, so most metrics mean little."
        return
    sizes = classes.group_by("label").agg(pl.max("rows", "share"), pl.first("positive")).sort("rows", "label")
    if few := [f"{quoted(label)} ({counted(rows, 'row')})" for label, rows, *_ in sizes.rows() if rows < FEW_ROWS]:
        yield f"There is little to go on for {joined(few)}. Other rows could give very different numbers."
    flattered = [in_sentence(name) for name in ("roc_auc", "accuracy") if name in values["metric"]]
    for share in sizes.filter("positive")["share"]:
        if share < _VERY_RARE_SHARE and flattered:
            yield (
                f"Only {percent(share)} of the rows are positive, so {joined(flattered)} can look good while most "
                "alarms are false. Look at precision and recall."
            )


def _checks_of_errors(target: str) -> list[_Check]:
    """The checks of predicted numbers. A bias counts only if all of its interval is that large."""
    mae = _value.filter(metric="mae").first().over("model")
    greatest = pl.max_horizontal(_value, _lower, _upper)
    least = pl.min_horizontal(_value, _lower, _upper)
    no_better = f"no better than always predicting the mean of {quoted(target)}: {{its}} R² is 0 or less."
    outliers = "an RMSE over three times {its} MAE, so a few very large errors make up most of it."
    return [
        ("r2", _value <= 0, "is", no_better),
        ("rmse", _value > 3 * mae, "has", outliers),
        ("bias", -greatest > mae / 2, "predicts", "too little on average: {its} bias is over half the MAE."),
        ("bias", least > mae / 2, "predicts", "too much on average: {its} bias is over half the MAE."),
    ]


def _cut_of_accuracy(metrics: Sequence[Metric], threshold: float | None) -> float | None:
    """The threshold at which accuracy is taken: its own, or else the call's."""
    options = next((metric.options for metric in metrics if metric.name == "accuracy"), {})
    cut: float | None = options.get("threshold", threshold)
    return cut


def _checks_of_classes(classes: pl.DataFrame, threshold: float | None) -> list[_Check]:
    """These read `majority` and `entropy` too: the accuracy and the log loss of guessing from the classes' shares."""
    commonest = classes.sort("share", descending=True).row(0, named=True)
    guess = f"always guessing {quoted(commonest['label'])}, which is right {percent(commonest['share'])} of the time."
    if threshold is not None:
        guess += f" That is at the threshold {threshold:.3g}, and another may do better."
    majority = pl.col("majority") + _ROUNDING
    is_reversed = pl.coalesce(_upper < 0.5, _value < _REVERSED_AUC)
    backwards = (
        "a ROC AUC below 0.5, so on these rows the order is worse than chance. Check which class the scores are for."
    )
    chance = "not clearly better than chance at ranking the rows: {its} ROC AUC could be 0.5."
    leak = "a nearly perfect ROC AUC. Check that no feature gives the answer away, and that these rows were held out."
    constant = "probabilities with a worse log loss than giving every row the classes' overall shares."
    return [
        ("accuracy", _value <= majority, "is", f"no more accurate than {guess}"),
        ("accuracy", majority.is_between(_lower, _value, "left"), "is", f"not clearly more accurate than {guess}"),
        ("roc_auc", is_reversed, "has", backwards),
        ("roc_auc", ~is_reversed & (pl.min_horizontal(_value, _lower) <= 0.5), "is", chance),
        ("roc_auc", (_value >= 0.999) & (pl.col("n") >= 100), "has", leak),
        ("log_loss", _value > pl.col("entropy") + _ROUNDING, "has", constant),
    ]
