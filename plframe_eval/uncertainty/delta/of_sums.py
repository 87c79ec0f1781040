"""The influence of rows on a formula of sums: by the chain rule, a row's term in each sum times the slope in that sum.

The sums are either a slice's own totals, or its sums by a key such as a class or a bin. A *slice* is the rows of one
value of `by=`, and a `Measure` is one metric of one model. An `Influence` holds the metric's value in each slice, and
an expression for how far each row moves it. Formulas read the totals that the first pass, the `Survey`, takes, which
the `Findings` hold once it has run. Margins have a row for below and one for above.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.reducer import Recorder, columns_read
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.keyed_sums import KEY, SHARE, FromKeyedSums
from plframe_eval.uncertainty.delta.influence import Influence, PlannedInfluence, lookup, of_slice, typical_weight
from plframe_eval.uncertainty.delta.rare_outcomes import ONE_OUTCOME, Outcomes
from plframe_eval.uncertainty.delta.slopes import evaluated, slopes_of
from plframe_eval.uncertainty.variance.margins import critical, unseen_margins
from plframe_eval.uncertainty.variance.variability import Variability, finite_or_zero, indices

# The variance of the absolute value of a standard normal. The square of its mean is 1 less this.
_HALF_NORMAL_VARIANCE = 1 - 2 / np.pi


@dataclass(frozen=True, eq=False)
class SumInfluence(Influence):
    """The influence on a formula of sums, with what such a formula's sample may fail to show."""

    n_bins: Array
    """For a sum of absolute gaps in bins, such as a calibration error, their number; otherwise NaN."""
    effective_size: Array
    """For such a sum, Kish's effective number of rows."""
    largest_amount: Array
    """For a truth that is a count or an amount, the largest. If that is 0, nothing tells how large one would be."""
    rests_on_extreme: Array | bool = False
    """Where the value is that of the most extreme row, beyond which the sample says nothing."""
    is_share: bool = False
    """Whether it is the mean of a user's term that turned out to be all 0s and 1s."""
    is_over_positives: bool = False
    """Whether it is in inverse proportion to a count of independent positives."""

    def corrected(self, variability: Variability) -> Variability:
        variability = super().corrected(variability).refused(self.largest_amount == 0, ONE_OUTCOME)
        return variability.refused(self.rests_on_extreme, "an extreme has no honest interval")

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        margins, variability = super().margins(variability, (0, 1) if self.is_share else bounds, tail)
        if self.is_share:
            # Where a few questions with one wrong sample make the variance, others may be wrong in all their samples.
            to_bounds = np.stack([self.value, 1 - self.value])
            unseen_unit = to_bounds * variability.excess_kurtosis / variability.units
            margins = np.fmax(margins, unseen_margins(unseen_unit, tail))
        if self.is_over_positives:
            # More positives by some share divide the value. Fewer are taken on a log scale, where some always remain.
            more, fewer = finite_or_zero(margins / self.value)
            margins = self.value * np.stack([more / (1 + more), np.expm1(fewer)])
        # Noise adds to every bin's absolute gap, so the interval reaches down by all that it could have added. That is
        # most if the bins share the variance equally, as half-normals. With few rows in each bin, the gaps are more
        # alike than half-normals, and their signs hide noise from the standard error.
        sparseness = np.minimum(self.n_bins / self.effective_size, 1)
        mean_noise = np.sqrt(self.n_bins * (1 - _HALF_NORMAL_VARIANCE * (1 - sparseness)))
        most_noise = mean_noise + critical(variability.freedom, tail) * np.sqrt(_HALF_NORMAL_VARIANCE)
        error = np.hypot(variability.error, self.value * np.sqrt(sparseness / self.effective_size))
        margins[0] = np.fmax(margins[0], most_noise * error)
        return margins, variability


class Summands:
    """What each row adds to the totals that a formula reads. Creating it asks the first pass for any means needed."""

    def __init__(self, survey: Survey, formula: pl.Expr) -> None:
        self._formula = formula
        self._totals = survey.recorder.read_by([formula])
        self.extremes = [name for name, total in self._totals.items() if total.kind in ("min", "max")]
        self._centres: dict[str, tuple[pl.Expr, pl.Expr]] = {}
        for name, total in self._totals.items():
            if total.kind == "squares":
                weight = total.term.is_not_null().cast(pl.Float64) * (1.0 if total.weight is None else total.weight)
                mean = ratio(survey.recorder.sum(weight * total.term), survey.recorder.sum(weight))
                survey.want(mean)
                self._centres[name] = weight, mean

    def slopes(self, findings: Findings) -> dict[str, Array]:
        """The formula's slope, by slice, in each column of numbers that it reads."""
        names = [name for name in columns_read([self._formula]) if findings.per_slice[name].dtype.is_numeric()]
        return slopes_of(self._formula, findings.per_slice, names)

    def terms(self, findings: Findings) -> dict[str, pl.Expr]:
        """For each sum, a row's term in it. In a sum of squares about the mean, the mean is held fixed."""
        terms = {name: total.term for name, total in self._totals.items() if name not in self.extremes}
        for name, (weight, mean) in self._centres.items():
            terms[name] = weight * (terms[name] - of_slice(np.nan_to_num(*evaluated([mean], findings.per_slice)))) ** 2
        return {name: term.cast(pl.Float64).fill_null(0.0) for name, term in terms.items()}


def of_sums(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on a formula of each slice's totals."""
    survey = request.survey
    rows = measure.rows
    formula = measure.formula
    summands = Summands(survey, formula)
    fields = _plan_fields(survey, measure)
    is_binary = measure.is_binary
    if is_binary is not None:
        survey.want(is_binary)
    if (outcomes := Outcomes.of(survey, measure)) is not None:
        other_formula = measure.recipe.value(replace(rows, truth=outcomes.other_truth))
        other_summands = Summands(survey, other_formula)

    def influence(findings: Findings) -> Influence:
        slopes = summands.slopes(findings)
        terms = summands.terms(findings)
        value, cost, n_bins, size, largest = evaluated([formula, *fields], findings.per_slice)
        rests_on_extreme = np.any([slopes[name] != 0 for name in summands.extremes if name in slopes], axis=0)
        is_share = is_binary is not None and findings.values(is_binary=is_binary).item()
        plain = SumInfluence(
            value, [chain_rule(terms, slopes)], n_bins, size, largest, rests_on_extreme, is_share, cost_of_miss=cost
        )
        if outcomes is None:
            return plain
        # The two formulas have one shape, so they name the corresponding totals in the same order.
        other_name = dict(zip(formula.meta.root_names(), other_formula.meta.root_names(), strict=True))
        other_terms = other_summands.terms(findings)
        changes = {name: other_terms[other_name[name]] - term for name, term in terms.items()}
        (n_rows,) = evaluated([pl.when(outcomes.has_one_only).then(rows.n)], findings.per_slice)
        # With weights or clusters the sample may lack the heavy positives, and needs the longer margin below.
        if measure.recipe.is_over_positives and rows.weight is None and not request.units["cluster"]:
            plain = replace(plain, is_over_positives=True)
        if measure.recipe.is_against_shares:
            plain = replace(plain, n_rarer=evaluated(outcomes.counts, findings.per_slice).min(axis=0))
        return replace(
            plain, rare_effect=outcomes.effect_of_one(findings, formula, changes), rows_of_one_outcome=n_rows
        )

    return influence


def of_keyed_sums(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on a formula of sums by key. `name` is free for a further column of the rows."""
    keys = plan.keyed[measure.recipe]
    terms = keys.recipe.weighted_terms(keys.rows)
    fields = _plan_fields(request.survey, measure)

    def influence(findings: Findings) -> Influence | None:
        if (sums_and_locator := keys.located(findings)) is None:
            return None
        sums, locator = sums_and_locator
        value, cost, n_bins, size, largest = evaluated([keys.value, *fields], findings.per_slice)
        slice_of = indices(sums[SLICE])
        total = np.bincount(slice_of, sums[SHARE])[slice_of]
        shares = sums.select(keys.recipe.blurred(pl.col(KEY)).alias(KEY), pl.col(*terms) / total)
        slopes = _slopes_by_key(keys.recipe, shares, slice_of)
        # A row also adds to the total weight, which takes from every share.
        through_total = np.sum([slopes[column] * shares[column].to_numpy() for column in terms], axis=0)
        slopes[SHARE] -= np.bincount(slice_of, through_total)[slice_of]
        of_rows = reduce(add, (term * lookup(slopes[column] / total, pl.col(name)) for column, term in terms.items()))
        return SumInfluence(value, [of_rows], n_bins, size, largest, locators={name: locator}, cost_of_miss=cost)

    return influence


def chain_rule(terms: Mapping[str, pl.Expr], slopes: Mapping[str, Array]) -> pl.Expr:
    """A row's influence: the sum of its `terms`, each times its slice's slope under the same name."""
    return reduce(add, [term * of_slice(slopes[name]) for name, term in terms.items()] or [pl.lit(0.0)])


def plan_cost_of_miss(survey: Survey, measure: Measure) -> pl.Expr:
    """The formula for how far a wrong call moves a mean cost, for a usual row of the class with the more at stake."""
    rows = measure.rows
    if measure.recipe.costs is None:
        return pl.lit(None)
    if_flagged, if_passed = measure.recipe.costs(rows)
    stake = (if_flagged - if_passed).abs()
    if measure.recipe.kind == "sums":
        # The calls are known, and a row that is already called wrongly has nothing more to lose.
        paid = pl.when(rows.prediction).then(if_flagged).otherwise(if_passed)
        stake = pl.max_horizontal(if_flagged, if_passed) - paid
    stakes = [ratio(rows.sum(pl.when(mask).then(stake)), rows.count(mask)) for mask in (rows.truth, ~rows.truth)]
    formula = pl.max_horizontal(stakes) * typical_weight(rows) / rows.total
    survey.want(formula)
    return formula


def _plan_fields(survey: Survey, measure: Measure) -> list[pl.Expr]:
    """The formulas for a `SumInfluence`'s `cost_of_miss`, `n_bins`, `effective_size` and `largest_amount`."""
    rows = measure.rows
    bins = measure.recipe.bins
    of_bins = [pl.lit(None)] * 2 if bins is None else [pl.lit(bins[0]), rows.total / typical_weight(rows)]
    largest_amount = rows.max(rows.truth.abs()) if measure.recipe.of_amounts else pl.lit(None)
    survey.want(*of_bins, largest_amount)
    return [plan_cost_of_miss(survey, measure), *of_bins, largest_amount]


def _slopes_by_key(recipe: FromKeyedSums, shares: pl.DataFrame, slice_of: Array) -> dict[str, Array]:
    """For each column of `shares`, the value's slope in each key's entry.

    The formula takes totals over the keys. So this is its slope in each total, times that of the total's term.
    """
    recorder = Recorder()
    formula = recipe.formula({name: pl.col(name) for name in shares.columns}, recorder.sum)
    terms = {name: total.term for name, total in recorder.read_by([formula]).items()}
    values = np.nan_to_num(evaluated(list(terms.values()), shares))
    totals = pl.DataFrame([np.bincount(slice_of, by_key) for by_key in values], list(terms), orient="col")
    slopes = {name: np.zeros(shares.height) for name in shares.columns if name != KEY}
    for name, outer in slopes_of(formula, totals, list(terms)).items():
        read = [column for column in slopes if column in terms[name].meta.root_names()]
        for column, inner in slopes_of(terms[name], shares, read).items():
            slopes[column] += np.nan_to_num(outer[slice_of] * inner)
    return slopes
