"""The values of a `FromTable`, such as a macro F1, from the weight of each pair of truth and prediction.

The first pass, the `Survey`, counts the pairs of each slice. The recipe's formula applies to those as it does to rows.
Most such formulas need only each class's four counts, which NumPy sums in a small part of the time that the formula's
own lists take. `benchmarks/fast_paths.py` measures the gain.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import as_frame
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.frames import selected
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.metrics.classes.averaging import true_negatives
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.recipes import MERGED_PAIRS, FromTable, Recipe

_COUNTS = Counts(*map(pl.col, ["tp", "fp", "fn", "tn"]))
_TRUE_NEGATIVES = true_negatives(_COUNTS).over(SLICE).alias("tn")


def from_table(survey: Survey, recipe: Recipe, rows: Rows) -> Callable[[Findings], pl.Series]:
    """Plan the totals of each pair of truth and prediction, and return what gives each slice's value from them."""
    weight = rows.total
    table = survey.want_pairs(rows, weight)
    of_classes = _formula_of_classes(recipe, survey.dtype(rows.truth))
    formula = (recipe.value(MERGED_PAIRS) if of_classes is None else of_classes).alias("value")
    reads_true_negatives = "tn" in columns_read([formula])

    def values(findings: Findings) -> pl.Series:
        pairs = findings.tables[table]
        if of_classes is None:
            entries = pairs.select(SLICE, "truth", "prediction", weight=weight.cast(pl.Float64))
        else:
            entries = _class_counts(pairs, pairs[weight.meta.output_name()])
        if reads_true_negatives:
            entries = entries.with_columns(_TRUE_NEGATIVES)
        if len(findings.slices) == 1 and not entries.is_empty():
            # Polars is much quicker without a group-by around a single group.
            return selected(entries, [formula]).to_series()
        return findings.aligned(entries.group_by(SLICE).agg(formula))["value"]

    return values


def _formula_of_classes(recipe: Recipe, truth: pl.DataType) -> pl.Expr | None:
    """The value as an aggregate of a slice's `_class_counts`, if it is one number and each row has one label."""
    if not isinstance(recipe, FromTable) or recipe.is_list or truth != pl.String:
        return None
    formula = recipe.of_classes(truth)
    return None if formula is None else formula(_COUNTS)


def _class_counts(pairs: pl.DataFrame, weight: pl.Series) -> pl.DataFrame:
    """`slice, tp, fp, fn` for each class that has weight in a slice, in the order of the slices and the classes."""
    weights = weight.to_numpy().astype(np.float64)
    is_counted = weights > 0
    weights = weights[is_counted]
    # Each pair comes twice: with its true class in the first row of these arrays, and its predicted one in the second.
    labels = pl.concat([pairs["truth"], pairs["prediction"]])
    names = sorted(set(labels.unique().to_list()) - {None})
    classes = labels.cast(pl.Enum(names)).to_physical().to_numpy().reshape(2, -1)[:, is_counted].astype(np.int64)
    stride = max(len(names), 1)
    slices = pairs[SLICE].to_numpy()[is_counted].astype(np.int64)
    keys, positions = np.unique(slices * stride + classes, return_inverse=True)
    actual, predicted = positions.reshape(2, -1)
    is_right = actual == predicted
    wrong = weights * ~is_right
    terms = {"tp": (actual, weights * is_right), "fp": (predicted, wrong), "fn": (actual, wrong)}
    counts = {name: np.bincount(*term, minlength=len(keys)).astype(np.float64) for name, term in terms.items()}
    return as_frame(counts).insert_column(0, pl.Series(SLICE, keys // stride, pl.get_index_type()))
