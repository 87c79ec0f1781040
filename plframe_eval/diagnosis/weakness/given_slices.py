"""Whether one of the slices that the user named is weak, and not just unlucky or hard."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.diagnosis.scored import PANEL, Scored
from plframe_eval.diagnosis.weakness.contrasts import has_keys
from plframe_eval.diagnosis.weakness.excess import expectation_of
from plframe_eval.diagnosis.weakness.halves import Halves
from plframe_eval.diagnosis.weakness.slice_search import above_level
from plframe_eval.metrics.declaration import Metric

# A slice with a lower score could not pass the test, which is then spared.
_LEAST_SCORE = 0.5


def weakest_given(
    sliced: Scored, metric: Metric, options: Mapping[str, Any], ci: float, min_rows: int
) -> dict[str, Any] | None:
    """`panel` and `Halves.measured` of the one model's most surely weak slice. None if no slice clearly is.

    The test allows by Bonferroni's method for all the slices of `min_rows` rows, among which this one was picked.
    """
    if not (count := sliced.slices.filter(pl.col("n") >= min_rows).height):
        return None
    # At the stricter level the test is exact, where scaling a p-value would overlook a t's long tails.
    # A two-sided test serves two opposite faults, and probabilities have two such pairs.
    alpha = (1 - ci) / count / (2 if metric.takes == "probability" else 1)
    halves = Halves.of_scored(sliced, [pl.col(key) for key in sliced.keys], metric, options, 1 - alpha)
    if expectation_of(halves.given, halves.options) is None:
        return None
    sample = halves.sample("both")
    assert sample.excess is not None
    keys = sliced.slices.select(PANEL, **dict(zip(halves.over, sliced.keys, strict=True)))
    panels = sample.rows.join(keys, on=halves.over, how="left", nulls_equal=True, maintain_order="left")[PANEL]
    slice_of_row = panels.to_numpy().astype(np.intp)
    sizes = np.bincount(slice_of_row)
    if not (sizes >= min_rows).any():
        return None
    candidates = []
    for fault, values in sample.excess.faults.items():
        losses = above_level(values, sample.excess.weights)
        # As in a search, a slice's own variance is mixed with that of all rows.
        variances = np.bincount(slice_of_row, losses**2) + sizes * np.mean(losses**2)
        scores = np.bincount(slice_of_row, losses) / np.sqrt(np.where(variances > 0, variances, 1))
        panel = int(np.where(sizes >= min_rows, scores, -np.inf).argmax())
        candidates.append((float(scores[panel]), fault, panel))
    for score, fault, panel in sorted(candidates, reverse=True):
        if score < _LEAST_SCORE:
            break
        measured = halves.measured(halves.rows("both"), sample, has_keys(keys.drop(PANEL)[panel]), fault)
        if (weak := measured.filter(pl.col("p_value") < alpha)).height:
            return weak.row(0, named=True) | {PANEL: panel}
    return None
