"""Whether one of the slices that the user named with `by=` is weak, and not just hard, or worse by chance.

A slice is weak if the metric is worse there, and if its rows show a *fault*, such as more loss than their predictions
lead one to expect. A sample of the rows points to the likeliest slice for each fault, and all the rows then test it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.diagnosis.weakness.excess import excess_of, reader_for_excess
from plframe_eval.diagnosis.weakness.sampling import numbered, sampled
from plframe_eval.diagnosis.weakness.slice_tests import tested_slice
from plframe_eval.engine.request import Request
from plframe_eval.uncertainty.confidence import Confidence

# A slice with a lower z-value could not pass the test, which is then spared.
_LEAST_Z = 0.5


def weakest_slice(
    request: Request, slices: pl.DataFrame, confidence: Confidence, min_rows: int
) -> dict[str, Any] | None:
    """The figures of `tested_slice` for the most surely weak slice, and its `position`. None if no slice clearly is.

    The request has one model and one metric. `slices` has its working `by` columns, and each slice's `n`. The test
    allows by Bonferroni's method for all the slices of `min_rows` rows, among which this one was picked.
    """
    count = slices.filter(pl.col("n") >= min_rows).height
    if not count or reader_for_excess(request) is None:
        return None
    # At the stricter level the test is exact, where scaling a p-value would overlook a t's long tails.
    # A two-sided test serves two opposite faults, and probabilities have two such pairs.
    alpha = (1 - confidence.level) / count / (2 if request.metrics[0].takes == "probability" else 1)
    confidence = replace(confidence, level=1 - alpha)
    keys = slices.select(list(request.by))
    request, n_rows = numbered(request, keys.columns)
    excess = excess_of(sampled(request, n_rows, confidence.seed), confidence)
    assert excess is not None

    positions = keys.with_row_index("position")
    rows = excess.sample.query.collect().join(positions, keys.columns, "left", nulls_equal=True, maintain_order="left")
    slice_of_row = rows["position"].to_numpy().astype(np.intp)
    sizes = np.bincount(slice_of_row)
    candidates = []
    for fault, losses in excess.losses().items():
        # As in a search, a slice's own variance is mixed with that of all rows.
        variances = np.bincount(slice_of_row, losses**2) + sizes * np.mean(losses**2)
        scores = np.bincount(slice_of_row, losses) / np.sqrt(np.where(variances > 0, variances, 1))
        position = int(np.where(sizes >= min_rows, scores, -np.inf).argmax())
        if scores[position] >= _LEAST_Z:
            candidates.append((scores[position], fault, position))
    for _, fault, position in sorted(candidates, reverse=True):
        figures = tested_slice(request, has_keys(keys[position]), excess, fault, confidence)
        if figures and figures["p_value"] < alpha:
            return figures | {"position": position}
    return None


def has_keys(keys: pl.DataFrame) -> pl.Expr:
    """Whether a row has the values of this one row of working columns, which may be null or NaN."""
    return pl.all_horizontal(pl.col(key.name).is_in(key.implode(), nulls_equal=True) for key in keys)
