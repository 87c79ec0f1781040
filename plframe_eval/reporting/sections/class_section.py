"""The decisions that the predictions make: each class's figures, the commonest confusions, and thresholds."""

from collections.abc import Iterator

import polars as pl

from plframe_eval.diagnosis.scored import PANEL
from plframe_eval.plot.confusion_chart import confusion_chart
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import number, percent
from plframe_eval.plot.threshold_chart import threshold_chart
from plframe_eval.reporting.measuring.evidence import Evidence, chart_threshold
from plframe_eval.reporting.page import Cell, CellTable, Figures, Section
from plframe_eval.reporting.sections.tables import (
    figure_cells,
)
from plframe_eval.reporting.sentences import quoted

_MOST_CLASSES = 30
_MOST_PAIRS = 10


def class_section(found: Evidence) -> Section:
    """The best model's precision and recall for each class, and the pairs of classes that it confuses most."""
    if (table := found.per_class) is None or table.is_empty():
        return Section("Classes")
    tables = {"classes": table}
    weakest = table.filter(pl.col("support") > 0).sort("f1", maintain_order=True)
    caption = f"The {_MOST_CLASSES} of {table.height:,} classes with the lowest F1" * (table.height > _MOST_CLASSES)
    rows = [
        [Cell(row["class"]), Cell(_count(row["support"])), *figure_cells(row, "precision", "recall", "f1")]
        for row in (weakest.head(_MOST_CLASSES) if caption else table).iter_rows(named=True)
    ]
    parts = [CellTable(list(map(Cell, ["Class", "Rows", "Precision", "Recall", "F1"])), rows, caption)]
    summary = list(_least_found(found))
    if found.confusion is not None and (pairs := _confused(found.confusion[0], found.leader)).height:
        tables["confused_pairs"] = pairs
        header = [Cell("Actual"), Cell("Taken for", style="words"), Cell("Rows"), Cell("Share of the actual class")]
        rows = [
            [Cell(actual), Cell(predicted, style="words"), Cell(_count(count)), Cell(percent(share))]
            for _, actual, predicted, count, share in pairs.head(_MOST_PAIRS).iter_rows()
        ]
        parts.append(CellTable(header, rows, "The commonest confusions"))
        if summary:
            actual, predicted = quoted(pairs["actual"][0]), quoted(pairs["predicted"][0])
            summary.append(f"Its commonest error on these rows is to take {actual} for {predicted}.")
    lead = f"How {quoted(found.leader)} does on each class."
    return Section("Classes", lead, parts, summary, tables=tables)


def _least_found(found: Evidence) -> Iterator[str]:
    """A sentence on the class whose recall is most surely low, if it is clearly below the middle class's."""
    if found.class_recalls is None or (bounded := found.class_recalls.drop_nulls("upper")).height < 2:
        return
    worst = bounded.sort("upper", maintain_order=True).row(0, named=True)
    others = bounded.filter(pl.col("class") != worst["class"])
    if worst["upper"] < others.select(pl.col("value").median()).item() and worst["upper"] < max(others["lower"]):
        yield (
            f"{quoted(found.leader)} finds the class {quoted(worst['class'])} clearly less often than others: its "
            f"recall there is {number(worst['value'])}."
        )


def decision_section(found: Evidence, palette: Palette) -> Section:
    """The confusion matrices, and for binary scores what each threshold would give."""
    choice, threshold = found.choice, chart_threshold(found.choice)
    charts, notes, tables = [], [], {}
    if found.confusion is not None:
        charts.append(confusion_chart(*found.confusion, found.drawn, found.target, threshold=threshold))
        tables["confusion"] = found.confusion[0].drop(PANEL).sort("model", "actual", "predicted")
    elif choice.task == "binary":
        notes.append(
            "Left out: the confusion matrix. Scores that are not from 0 to 1 need threshold= to become labels."
        )
    if choice.task == "binary" and found.curves:
        charts.append(threshold_chart(found.curves[""].counts, threshold, found.drawn, palette))
    by_class = choice.task == "multiclass" and choice.predictions != "label"
    lead = "Each row is given the class with the highest score." * by_class
    return Section("Decisions", lead, [Figures(charts)] if charts else [], notes=notes, tables=tables)


def _confused(counts: pl.DataFrame, model: str) -> pl.DataFrame:
    """`model, actual, predicted, count, share` of one model's errors, the commonest first."""
    count = pl.col("count")
    own = counts.filter(pl.col("model") == model).select("model", "actual", "predicted", count)
    own = own.with_columns(share=count / count.sum().over("actual"))
    errors = own.filter(pl.col("actual") != pl.col("predicted"))
    return errors.sort("count", "actual", "predicted", descending=[True, False, False])


def _count(weight: float) -> str:
    return f"{weight:,.0f}" if weight == round(weight) else number(weight)
