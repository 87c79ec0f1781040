"""The test of whether one slice is weak.

A slice is weak if the metric is worse there than on the other rows, and if its rows show a *fault*: a way of being
wrong, such as more loss than their predictions lead one to expect. An `Excess` has each sampled row's evidence of each
fault, which averages 0 where the model is right. Every `Request` here has one model and one metric.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import polars as pl

from plframe_eval.diagnosis.gaps import gap_to_rest
from plframe_eval.diagnosis.weakness.excess import Excess, Fault
from plframe_eval.diagnosis.weakness.sampling import worse_sign
from plframe_eval.engine.request import Request
from plframe_eval.evaluation.evaluate import plan_evaluation
from plframe_eval.metrics import metric
from plframe_eval.uncertainty.confidence import Confidence


def tested_slice(
    request: Request, condition: pl.Expr, excess: Excess | None, fault: Fault | None, confidence: Confidence
) -> dict[str, Any] | None:
    """The figures of the rows that meet the condition; None if all rows do, or none. `excess` is of their sample.

    They are `n, rest, value, rest_value, difference, lower, upper` of the metric, the `fault`, the mean evidence of it
    as `excess`, and the `p_value` of the slice's being weak.
    """
    inside = condition.fill_null(False)
    if (gap := gap_to_rest(request, inside, confidence)) is None:
        return None
    sign = worse_sign(request)
    p_value = _p_value(gap, "difference", sign, confidence)
    evidence = None
    if excess and fault and fault in excess.faults:
        evidence, p_of_fault = _test_of_fault(excess, fault, inside, confidence)
        # Where the metric judges probabilities, showing them wrong shows that it could be better.
        is_worse = fault == "more loss" or sign * (gap["difference"] or 0) > 0
        p_value = p_of_fault if request.metrics[0].takes == "probability" and is_worse else max(p_of_fault, p_value)
    return gap | {"fault": fault, "excess": evidence, "p_value": p_value}


def _test_of_fault(excess: Excess, fault: Fault, inside: pl.Expr, confidence: Confidence) -> tuple[float | None, float]:
    """The slice's mean evidence of the fault, and the p-value of its being above both 0 and the other rows'.

    Above 0 alone would blame one slice for a fault of all. Above the rest alone would blame it for theirs.
    """
    rows = excess.sample.query.collect().with_columns(expected=0.0, excess=excess.faults[fault], weight=excess.weights)
    rows = rows.filter(pl.col("weight") > 0)
    # The bias of the evidence from the 0 that a right model expects is its mean, and so gets the usual intervals.
    request = replace(
        excess.sample.with_rows(rows),
        truth=pl.col("expected"),
        models={"excess": pl.col("excess")},
        weight=pl.col("weight") if rows["weight"].n_unique() > 1 else None,
        missing="drop",
        metrics=[metric("bias")],
        options={},
    )
    if (gap := gap_to_rest(request, inside, confidence)) is None:
        return None, 1.0
    request = request.with_rows(rows.filter(inside))
    _, tables = plan_evaluation(request, confidence)
    (table,) = tables(request.run())
    mean = table.row(0, named=True)
    return mean["value"], max(_p_value(gap, "difference", 1, confidence), _p_value(mean, "value", 1, confidence))


def _p_value(estimate: Mapping[str, Any], name: str, sign: int, confidence: Confidence) -> float:
    """The two-sided p-value of `estimate[name]`, from its `lower, upper`. It is 1 without those or this sign."""
    value = estimate[name]
    near_bound = estimate["lower" if sign > 0 else "upper"]
    if value is None or near_bound is None or not sign * value > 0:
        return 1.0
    if near_bound == value:
        return 0.0
    # The interval's reach towards zero stands for the standard error, so that the two agree and both allow for skew.
    return 2 * NormalDist().cdf(-confidence.z * abs(value / (value - near_bound)))
