"""`calibration_test`: the positives that the probabilities expect in each slice, against those observed.

A slice is the rows of one value of `by=`. Each model's `Rows`, its checked columns, ask the first pass for sums by
slice and by narrow bin of probability, which the `Findings` then hold. Weights, clusters and time also need an
`Estimate` of the mean error, which tells how much the sample itself varies.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measures
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, public, require_choice, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics import metric
from plframe_eval.metrics.bins import MOST_LOG_ODDS, fine_bin
from plframe_eval.metrics.formulas.probability import binary_reader
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.count_tails import binomial_tails, exact_tails
from plframe_eval.uncertainty.delta.influence import typical_weight
from plframe_eval.uncertainty.delta.rare_outcomes import RARE
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.p_values import ADJUSTMENTS, Adjust, adjusted
from plframe_eval.uncertainty.variance.units import OWNER, PERIOD, UNIT
from plframe_eval.uncertainty.variance.variability import NO_VARIANCE, floats, indices

Alternative: TypeAlias = Literal["two-sided", "greater", "less"]

_FIELDS = {"model": pl.String(), "n": pl.Int64()}
_NUMBERS = dict.fromkeys(["expected", "observed", "p_value", "p_adjusted"], pl.Float64())
# Only the estimates' errors are used, which do not depend on the level.
_ANY_CONFIDENCE = Confidence(0.95)
# As in `log_loss`, a probability of 0 or 1 is taken to be this far from it.
_LEAST_CHANCE = float(np.exp(-MOST_LOG_ODDS))


@same_kind
@public
def calibration_test(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    alternative: Alternative = "two-sided",
    adjust: Adjust = "holm",
    cluster: Columns | None = None,
    time: Column | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Test whether each slice, such as a rating grade, has as many positives as its probabilities expect.

    For independent rows the number of positives has a Poisson-binomial distribution, and the p-value is its tail,
    doubled if two-sided. That is the exact binomial test where a slice has one probability. It holds for any number of
    rows, and with no positives at all. Rows whose odds are within 6% may be given their mean probability, which moves
    a p-value near 0.05 by less than a thousandth of itself. Only the total is tested: errors that cancel within a slice
    need finer slices, or `calibration_slope`.

    Parameters
    ----------
    y_score
        Probabilities of the positive class: a column, a list of columns, or `{model name: column}`.
    alternative
        "greater" asks only whether there are more positives than expected, as when a risk is understated. "less" asks
        only whether there are fewer.
    adjust
        How `p_adjusted` allows for all slices and models together: "holm", "bonferroni", "bh" or "none".
    cluster, time
        As for `evaluate`. If a bad quarter raises all defaults, pass the quarter, or right probabilities will fail too
        often. The test is then binomial, on as many independent rows as would vary as much as these do (Korn and
        Graubard's effective size). A sample that lacks the rare outcome counts each cluster as one row. Too few
        clusters or times give null.
    sample_weight
        `expected` and `observed` are then weighted sums, such as exposure at default. The test is again on an effective
        size, so the weights' scale does not matter. A weight is not a number of loans: give each loan a row.
    frame, y_true, by, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        `*by, model, n, expected, observed, p_value, p_adjusted`, with a row for each slice and model. A slice without
        rows that count has null p-values.

    See Also
    --------
    calibration_ratio : Expected over observed, to which `evaluate` gives an interval.
    plot.calibration : Where along the probabilities the gaps are.

    Examples
    --------
    >>> loans = pl.DataFrame({"default": [0] * 200, "pd": [0.02] * 200})
    >>> pe.calibration_test(loans, "default", "pd").select("observed", "p_value").row(0)
    (0.0, 0.03517...)
    """
    require_choice("alternative", alternative, get_args(Alternative))
    require_choice("adjust", adjust, ADJUSTMENTS)
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(frame, y_true, y_score, sample_weight, missing, resources, by, cluster=cluster, time=time)
    are_plain = sample_weight is None and cluster is None and time is None
    tests = {}
    for model, scores in request.models.items():
        if isinstance(scores, Mapping) and len(scores) != 2:
            raise InputError(
                f"{show(model)} has a probability per class, and this test is binary. "
                'Take one class against the rest: calibration_test(frame, pl.col("y") == label, that_class_score).'
            )
        options: ScoreOptions = {"sample_weight": request.weight, "missing": missing, "pos_label": pos_label}
        rows = request.survey.read(binary_reader(request.truth, scores, options))
        tests[model] = _ExactTest(request, rows) if are_plain else _EffectiveSizeTest(request, rows)

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        parts = []
        for model, test in tests.items():
            at_most, at_least = test.tails(findings)
            two_sided = np.minimum(2 * np.minimum(at_most, at_least), 1)
            p_values = {"less": at_most, "greater": at_least, "two-sided": two_sided}
            p_value = pl.Series(p_values[alternative], nan_to_null=True)
            parts.append(findings.select(**test.totals).with_columns(model=pl.lit(model), p_value=p_value))
        yield pl.concat(parts).with_columns(p_adjusted=adjusted(pl.col("p_value"), adjust))

    return request.result(_FIELDS | _NUMBERS, tables)


class _ExactTest:
    """One model's test on independent rows of equal weight. Creating it plans what it needs of the first pass."""

    def __init__(self, request: Request, rows: Rows) -> None:
        survey = request.survey
        self.totals = {"n": rows.n, "expected": rows.sum(rows.prediction), "observed": rows.count(rows.truth)}
        unweighted = replace(rows, weight=None, complete=rows.counted)
        self._n_rows = unweighted.n
        self._n_positives = unweighted.count(rows.truth)
        # The odds of a bin near 1 would be lost in 1 less its mean probability, so both outcomes' chances are summed.
        odds = unweighted.sum(rows.prediction) / unweighted.sum(1 - rows.prediction)
        self._of_bins = {"n_rows": self._n_rows, "log_odds": odds.log().clip(-MOST_LOG_ODDS, MOST_LOG_ODDS)}
        self._bins = survey.want_table({"bin": fine_bin(rows.prediction)}, *self._of_bins.values())
        survey.want(*self.totals.values(), self._n_positives)

    def tails(self, findings: Findings) -> Array:
        """The chances of at most and of at least the observed positives, by slice."""
        bins = findings.tables[self._bins].filter(self._n_rows > 0).sort(SLICE, "bin").select(SLICE, **self._of_bins)
        (observed,) = evaluated([self._n_positives], findings.per_slice)
        n_rows, log_odds = floats(bins, "n_rows", "log_odds")
        return exact_tails(indices(bins[SLICE]), n_rows, log_odds, observed)


class _EffectiveSizeTest(_ExactTest):
    """One model's test with weights, clusters or time: the milder of two binomial tests on an effective size.

    Either alone would raise false alarms. The model's own variance holds where the sample lacks the rare outcome. The
    sample's variance holds where rows move together, or where the weights depend on the outcome.
    """

    def __init__(self, request: Request, rows: Rows) -> None:
        super().__init__(request, rows)
        survey = request.survey
        self._are_dependent = bool(request.units["cluster"] or request.units["time"])
        variance = (rows.prediction * (1 - rows.prediction)).clip(_LEAST_CHANCE)
        # The weight of a row that is typical of the variance. Squares of extreme weights overflow or vanish.
        typical = rows.sum(rows.weight_or_one * variance) / rows.sum(variance)
        typical = pl.when(typical.is_finite() & (typical > 0)).then(typical).otherwise(typical_weight(rows))
        self._formulas = [
            rows.mean(rows.prediction).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE),
            rows.mean(rows.truth.cast(pl.Float64)).clip(0, 1),
            rows.mean(variance) * typical / rows.total,
            rows.min(rows.weight_or_one) == rows.max(rows.weight_or_one),
            self._n_rows,
            self._n_positives,
        ]
        survey.want(*self._formulas)
        # The mean error is the bias of the probability, against a truth of 0 or 1 that is null in a dropped row.
        outcome = rows.truth if rows.complete is None else pl.when(rows.complete).then(rows.truth)
        of_numbers = replace(request, truth=outcome.cast(pl.Float64))
        of_numbers.survey = survey
        plan = Measures(of_numbers, {})
        self._estimates = Estimates(of_numbers, plan, _ANY_CONFIDENCE)
        self._mean_error = self._estimates.want(plan.add("", metric("bias"), rows.prediction))

    @np.errstate(all="ignore")
    def tails(self, findings: Findings) -> Array:
        from scipy.special import ndtri, stdtr

        expected, observed, variance, are_equal, n_rows, n_positives = evaluated(self._formulas, findings.per_slice)
        model_size = expected * (1 - expected) / variance
        by_model = np.where(are_equal == 1, super().tails(findings), binomial_tails(expected, observed, model_size))

        (mean_error,) = self._estimates.finished(findings, [self._mean_error])
        variability = mean_error.variability
        n_rarer = np.minimum(n_positives, n_rows - n_positives)
        sample_size = np.where(n_rarer > 0, observed * (1 - observed) / variability.error**2, np.nan)
        # A few rows of an outcome cannot show whether it comes a whole cluster at a time. That fades as they grow.
        rows_together = 1 + (n_rows / _n_units(mean_error, n_rows) - 1) * np.maximum(1 - n_rarer / RARE, 0)
        is_short = observed * (1 - observed) < expected * (1 - expected)
        sample_size = np.fmin(sample_size, model_size / np.where(is_short, rows_together, 1))
        by_sample = binomial_tails(expected, observed, sample_size)
        # Student's allowance for a variance from few units, where the size rests on one.
        by_student = stdtr(variability.freedom, ndtri(by_sample))
        by_sample = np.where(n_rarer > 0, np.fmax(by_sample, by_student), by_sample)

        has_estimate = (variability.reason == "") | (variability.reason == NO_VARIANCE)
        if self._are_dependent:
            return np.where(has_estimate, np.maximum(by_model, by_sample), np.nan)
        return np.where(has_estimate & (are_equal == 0), np.maximum(by_model, by_sample), by_model)


def _n_units(estimate: Estimate, n_rows: Array) -> Array:
    """For each value, the number of its clusters or of its periods, whichever is less. Without either, its rows."""
    counts = estimate.deviations.group_by(OWNER).agg(pl.col(UNIT, PERIOD).drop_nulls().n_unique()).collect()
    fewest = counts.select(pl.min_horizontal(pl.col(UNIT, PERIOD).replace(0, None))).to_series()
    n_units = n_rows.copy()
    n_units[indices(counts[OWNER])] = fewest.to_numpy()
    return n_units
