"""How many rows each class has, and which classes they are taken for."""

from typing import Any

import polars as pl

from plframe_eval.diagnosis.naming import natural_order, value_name
from plframe_eval.diagnosis.scored import Exprs, Scored
from plframe_eval.engine.request import Request
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.classes import class_name
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.labels import is_positive
from plframe_eval.inputs.readers import AsGiven, Labels, Reader
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values, require_threshold
from plframe_eval.metrics.averaging import class_reader


def class_sizes(scored: Scored, *, is_binary: bool) -> pl.DataFrame:
    """`model, label, positive, rows, share` for each class among the rows that a model scored. Shares are weighted."""

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        return {"label": rows.truth}, {"rows": rows.n, "share": rows.total}

    def reader(request: Request, scores: Any) -> Reader:
        return AsGiven(request.truth, scores, request.weight, request.missing)

    labels = _labels(scored)
    positive = is_positive(labels, scored.reading.get("pos_label")) if is_binary else pl.lit(False)
    sizes = scored.totals(reader, wanted).with_columns(label=class_name(labels), positive=positive)
    share = pl.col("share")
    kept = sizes.filter(share > 0).sort("model", "label")
    return kept.with_columns(pl.col("rows").cast(pl.Int64), share / share.sum().over("model"))


def positive_share(classes: pl.DataFrame) -> float:
    """The share of positives in a result of `class_sizes`: the greatest, if the models scored different rows."""
    return float(max(classes.filter("positive")["share"], default=0))


def confusion_counts(scored: Scored, threshold: float | None, inclusive: bool) -> tuple[pl.DataFrame, list[str]]:
    """`panel, model, actual, predicted, count` for the pairs that occur, and the classes in order."""
    if threshold is not None:
        require_threshold(threshold)
    pos_label = scored.reading.get("pos_label")
    dtypes = [] if scored.has_classes else scored.query.select(**scored.scores).collect_schema().dtypes()
    is_binary = not scored.has_classes and (threshold is not None or pos_label is not None or pl.Boolean in dtypes)

    def reader(request: Request, scores: Any) -> Reader:
        read = Labels(request.truth, scores, request.weight, request.missing, pos_label, threshold, inclusive)
        return read if is_binary else class_reader(read)

    def wanted(rows: Rows, request: Request) -> tuple[Exprs, Exprs]:
        keys = {"actual": rows.truth, "predicted": rows.prediction}
        if is_binary:
            keys["label"] = request.truth
        return keys, {"count": rows.total}

    counts = scored.totals(reader, wanted).filter(pl.col("count") > 0)
    if not is_binary:
        found, dtype = {*counts["actual"], *counts["predicted"]}, scored.truth_dtype
        declared = [name for name in dtype.categories if name in found] if isinstance(dtype, pl.Enum) else []
        return counts, [*declared, *sorted(found.difference(declared), key=natural_order)]
    names = dict(counts.select("actual", class_name(_labels(scored)).alias("name")).iter_rows())
    usual = "true" if names.get(False) == "false" else "1"
    positive = names.get(True, usual if pos_label is None else value_name(pos_label))
    classes = [names.get(False, f"not {positive}"), positive]
    named = pl.col("actual", "predicted").replace_strict([False, True], classes, return_dtype=pl.String)
    return counts.with_columns(named).drop("label"), classes


def _labels(scored: Scored) -> Values:
    """The truth, as the column `label` of a table of totals. Naming its few rows costs less than naming them all."""
    return Values(name_of(scored.truth), pl.col("label"), scored.truth_dtype, Reducer())
