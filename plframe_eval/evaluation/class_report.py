"""Precision, recall and F1 of each class, as one table.

It is the library's own per-class metrics in one pass. A *recipe* says how a metric reads its rows, and has its formula.
Here the engine counts each pair of true and predicted label, which gives every class's confusion `Counts`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import polars as pl

from plframe_eval.engine.pair_tables import from_table
from plframe_eval.engine.request import Folder, Request, Resources
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import public
from plframe_eval.inputs.class_scores import Prediction
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.classes.averaging import of_labels
from plframe_eval.metrics.declaration import DECLARED, recipe_of
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.parameters import ClassOptions
from plframe_eval.metrics.recipes import FromCounts

_METRICS = ("precision", "recall", "f1")


@same_kind
@public
def class_report(
    frame: Frame,
    y_true: Column,
    y_pred: Prediction,
    *,
    by: Columns | None = None,
    threshold: float | None = None,
    sample_weight: Column | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """A classification report: `*by, class, support, precision, recall, f1`, for each class against the rest.

    There is a row for each class that is true or predicted somewhere in the slice, in the order of the classes, which
    are named as Strings. `support` counts the class's true rows: an Int64, or the Float64 sum of their weights.

    Parameters
    ----------
    frame, y_true, by, sample_weight, missing, memory_limit, spill_dir, client
        As for `evaluate`. The truth may be a List of labels.
    y_pred
        The predicted labels, or scores by class.
    threshold
        With several labels a row and scores by class, the least score that predicts a label.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice and class, with the columns above. An undefined value is null.

    See Also
    --------
    evaluate : With `average="per_class"`, any label metric for each class, with intervals.

    Examples
    --------
    >>> pets = pl.DataFrame({"y": ["cat", "cat", "dog", "dog"], "p": ["cat", "fox", "dog", "dog"]})
    >>> pe.class_report(pets, "y", "p").rows()
    [('cat', 2, 1.0, 0.5, 0.666...), ('dog', 2, 1.0, 1.0, 1.0), ('fox', 0, 0.0, None, 0.0)]
    """
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(frame, y_true, {"": y_pred}, sample_weight, missing, resources, by)
    options: ClassOptions = {"threshold": threshold, "sample_weight": request.weight, "missing": missing}
    recipe = of_labels(request.truth, request.models[""], _fields, options | {"average": "per_class"})
    recipe.reader.validate()
    classes = from_table(request.survey, recipe, request.survey.read(recipe.reader))

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        table = findings.select().with_columns(classes=classes(findings))
        yield table.explode("classes", empty_as_null=False, keep_nulls=False).unnest("classes").unnest("value")

    support = pl.Int64() if sample_weight is None else pl.Float64()
    return request.result({"class": pl.String(), "support": support, **dict.fromkeys(_METRICS, pl.Float64())}, tables)


def _fields(counts: Counts) -> pl.Expr:
    """A struct of one class's support and metrics."""
    fields = {"support": counts.positives}
    for name in _METRICS:
        recipe = recipe_of(DECLARED[name])
        assert isinstance(recipe, FromCounts)
        fields[name] = recipe.formula(counts)
    return struct_of(fields)
