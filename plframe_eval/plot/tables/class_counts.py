"""How many rows each class has, and which classes they are taken for.

A reader, such as `Labels`, applies the rules for labels, weights and missing values. It gives `Rows`, whose `truth`,
`prediction`, count `n` and total weight `total` are expressions that `Lineup.totals` computes for each model and slice.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.labels import class_name, is_positive
from plframe_eval.inputs.readers import AsGiven, Labels, Reader
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values, require_threshold
from plframe_eval.metrics.classes.averaging import class_reader
from plframe_eval.plot.parts.wording import natural_order, value_name
from plframe_eval.plot.tables.lineup import Exprs, Lineup


def class_sizes(lineup: Lineup, *, is_binary: bool) -> pl.DataFrame:
    """`model, label, positive, rows, share` for each class among the rows that a model scored. Shares are weighted."""
    sizes = lineup.totals(AsGiven, lambda rows: ({"label": rows.truth}, {"rows": rows.n, "weight": rows.total}))
    labels = _labels(lineup)
    weight = pl.col("weight")
    named = sizes.filter(weight > 0).with_columns(
        pl.col("rows").cast(pl.Int64),
        label=class_name(labels),
        positive=is_positive(labels, lineup.pos_label) if is_binary else False,
    )
    return named.sort("model", "label").with_columns(share=weight / weight.sum().over("model"))


def positive_share(classes: pl.DataFrame) -> float:
    """The share of positives in a result of `class_sizes`: the greatest, if the models scored different rows."""
    return float(max(classes.filter("positive")["share"], default=0))


def confusion_counts(lineup: Lineup, threshold: float | None, inclusive: bool = True) -> tuple[pl.DataFrame, list[str]]:
    """`panel, model, actual, predicted, count` for the pairs of classes that occur, and the classes in order."""
    if threshold is not None:
        require_threshold(threshold)
    request = lineup.request
    pos_label = lineup.pos_label
    is_binary = not request.by_class and (
        threshold is not None or pos_label is not None or pl.Boolean() in map(request.dtype, lineup.scores.values())
    )

    def reader(*arguments: Any) -> Reader:
        labels = replace(Labels(*arguments), threshold=threshold, inclusive=inclusive)
        return labels if is_binary else class_reader(labels)

    def wanted(rows: Rows) -> tuple[Exprs, Exprs]:
        keys = {"actual": rows.truth, "predicted": rows.prediction}
        if is_binary:
            # Binary rows only say whether they are positive, so the label is kept to name the classes.
            keys["label"] = request.truth
        return keys, {"count": rows.total}

    counts = lineup.totals(reader, wanted).filter(pl.col("count") > 0)
    if not is_binary:
        present = {*counts["actual"], *counts["predicted"]}
        dtype = request.dtype(request.truth)
        declared = [name for name in dtype.categories if name in present] if isinstance(dtype, pl.Enum) else []
        return counts, declared + sorted(present.difference(declared), key=natural_order)
    names = dict(counts.select("actual", name=class_name(_labels(lineup))).iter_rows())
    usual_positive = "true" if names.get(False) == "false" else "1"
    positive = names.get(True, usual_positive if pos_label is None else value_name(pos_label))
    classes = [names.get(False, f"not {positive}"), positive]
    named = pl.col("actual", "predicted").replace_strict([False, True], classes, return_dtype=pl.String)
    return counts.with_columns(named).drop("label"), classes


def _labels(lineup: Lineup) -> Values:
    """The truth, as the column `label` of a table of totals. Naming its few rows costs less than naming them all."""
    return Values(lineup.target, pl.col("label"), lineup.request.dtype(lineup.request.truth), Reducer())
