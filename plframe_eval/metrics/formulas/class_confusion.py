"""The confusion matrix of several classes."""

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Labels, Prediction
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.averaging import class_order, class_reader, pair_counts
from plframe_eval.metrics.declaration import expression
from plframe_eval.metrics.recipes import Curve, Recipe


@expression
def class_confusion(
    y_true: Column, y_pred: Prediction, *, sample_weight: Column | None = None, missing: Missing = "raise"
) -> Recipe:
    """A struct `truth, predicted, count` for each pair of classes that occurs, in the order of the classes.

    Classes are given by name, as Strings. `count` is an Int64, or the Float64 sum of the weights.

    Examples
    --------
    >>> animals = pl.DataFrame({"y": ["cat", "cat", "dog", "cat"], "p": ["cat", "fox", "dog", "cat"]})
    >>> animals.select(pe.class_confusion("y", "p")).unnest("class_confusion").rows()
    [('cat', 'cat', 2), ('cat', 'fox', 1), ('dog', 'dog', 1)]
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label=None, threshold=None, inclusive=True)
    return Curve(class_reader("class_confusion", labels), _ordered_pairs)


def _ordered_pairs(rows: Rows) -> pl.Expr:
    pair = pl.element()
    order = [*class_order(pair.struct.field("truth")), *class_order(pair.struct.field("predicted"))]
    return pair_counts(rows).list.eval(pair.sort_by(order))
