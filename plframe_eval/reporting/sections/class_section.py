"""The decisions that the predictions make: each class's figures, the commonest confusions, and thresholds.

The `Analysis` has the best model's name as `leader` and its rows as `best`, and the models in the charts as `drawn`.
"""

import polars as pl

from plframe_eval.evaluation import class_report
from plframe_eval.metrics import metric
from plframe_eval.plot.confusion_chart import confusion_chart
from plframe_eval.plot.parts.wording import number, percent
from plframe_eval.plot.tables.lineup import PANEL
from plframe_eval.plot.threshold_chart import threshold_chart
from plframe_eval.reporting.analysis import Analysis
from plframe_eval.reporting.page import PageTable, Section, figures
from plframe_eval.reporting.page_tables import column, text_column
from plframe_eval.reporting.sentences import quoted

_MOST_CLASSES = 30
_MOST_PAIRS = 10


def class_section(analysis: Analysis) -> Section:
    """The best model's precision and recall for each class, and the pairs of classes that it confuses most."""
    request = analysis.best.request
    scores = request.models.values()
    classes = class_report(
        request.query, request.truth, *scores, threshold=analysis.threshold, **request.reading
    ).collect()
    if classes.is_empty():
        return Section()
    tables = {"classes": classes.select(pl.lit(analysis.leader).alias("model"), pl.all())}
    caption = ""
    if classes.height > _MOST_CLASSES:
        caption = f"The {_MOST_CLASSES} of {classes.height:,} classes with the lowest F1"
        classes = classes.filter(pl.col("support") > 0).sort("f1", maintain_order=True).head(_MOST_CLASSES)
    columns = [
        column("Class", classes["class"], str),
        column("Rows", classes["support"], _count),
        column("Precision", classes["precision"]),
        column("Recall", classes["recall"]),
        column("F1", classes["f1"]),
    ]
    parts = [PageTable(columns, caption)]
    summary = _about_least_found(analysis)
    if analysis.choice.task == "multiclass" and (pairs := _confused_pairs(analysis)).height:
        tables["confused_pairs"] = pairs
        pairs = pairs.head(_MOST_PAIRS)
        columns = [
            column("Actual", pairs["actual"], str),
            text_column("Taken for", pairs["predicted"]),
            column("Rows", pairs["count"], _count),
            column("Share of the actual class", pairs["share"], percent),
        ]
        parts.append(PageTable(columns, "The commonest confusions"))
        if summary:
            actual, predicted = map(quoted, pairs["actual", "predicted"].row(0))
            summary.append(f"Its commonest error on these rows is to take {actual} for {predicted}.")
    return Section("Classes", f"How {quoted(analysis.leader)} does on each class.", parts, summary, tables=tables)


def decision_section(analysis: Analysis) -> Section:
    """The confusion matrices, and for binary scores what each threshold would give."""
    threshold = analysis.threshold
    is_binary = analysis.choice.task == "binary"
    has_scores = analysis.choice.predictions != "label"
    charts = []
    notes = []
    tables = {}
    if is_binary and has_scores and threshold is None:
        notes.append(
            "Left out: the confusion matrix. Scores that are not from 0 to 1 need threshold= to become labels."
        )
    else:
        counts, classes = analysis.confusion
        charts.append(confusion_chart(counts, classes, analysis.drawn, threshold))
        tables["confusion"] = counts.drop(PANEL).sort("model", "actual", "predicted")
    if is_binary and has_scores:
        charts.append(threshold_chart(analysis.threshold_counts, threshold, analysis.drawn, analysis.palette))
    lead = "Each row is given the class with the highest score." if has_scores and not is_binary else ""
    return Section("Decisions", lead, [figures(*charts)], notes=notes, tables=tables)


def _about_least_found(analysis: Analysis) -> list[str]:
    """A sentence on the class whose recall is most surely low, if it is clearly below the middle class's."""
    if analysis.ci is None or analysis.classes.is_empty():
        return []
    # By Bonferroni's method, the intervals hold for all classes at once.
    strict = analysis.best.with_confidence(level=1 - (1 - analysis.ci) / analysis.classes["label"].n_unique())
    recalls = (
        strict.evaluate([metric("recall")], average="per_class").drop_nulls("upper").sort("upper", maintain_order=True)
    )
    if recalls.height < 2:
        return []
    name, value, upper = recalls["metric", "value", "upper"].row(0)
    others = recalls.slice(1).select(pl.median("value"), pl.max("lower"))
    if upper >= min(others.row(0)):
        return []
    label = name.removeprefix("recall[").removesuffix("]")
    return [
        f"{quoted(analysis.leader)} finds the class {quoted(label)} clearly less often than others: its "
        f"recall there is {number(value)}."
    ]


def _confused_pairs(analysis: Analysis) -> pl.DataFrame:
    """`model, actual, predicted, count, share` of the best model's errors, the commonest first."""
    count = pl.col("count")
    counts = analysis.confusion[0].filter(model=analysis.leader)
    shares = counts.select("model", "actual", "predicted", count, share=count / count.sum().over("actual"))
    return shares.filter(pl.col("actual") != pl.col("predicted")).sort(-count, "actual", "predicted")


def _count(weight: float) -> str:
    return f"{weight:,.0f}" if weight == round(weight) else number(weight)
