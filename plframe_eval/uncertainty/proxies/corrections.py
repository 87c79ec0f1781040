"""A labelled sample's estimates, corrected by stand-ins that are known on all rows: PPI++.

The corrected value is `value(labels; sample) + trust * shift`, where the *shift* is `value(stand-in; all rows) -
value(stand-in; sample)`. In a random sample the shift is 0 on average, so any *trust* leaves the value right. The
trust is the one from 0 to 1 that makes the variance least: λ in Angelopoulos, Duchi and Zrnic (2023). A difference of
two models is corrected as a whole, with a trust of its own.

All three values have an `Influence`, which says how far each row moves them, so the corrected value's influence is the
same combination of theirs. A first pass sums it by unit to find the trust, and a second with that trust. Arrays have
an entry for each value: by label (for a metric per class) and then by slice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import or_

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import StrataMean, pools
from plframe_eval.errors import InputError, keyword, show
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.delta_method import Delta, Summary, is_linear
from plframe_eval.uncertainty.delta.influence import Influence, of_slice
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.delta.unit_sums import Measured, Target
from plframe_eval.uncertainty.estimate import Estimate, within_bounds
from plframe_eval.uncertainty.proxies.randomness import RandomnessTest, in_slice, plan_stand_in_means, require_random
from plframe_eval.uncertainty.proxies.samples import Effects, Sample, with_labels
from plframe_eval.uncertainty.proxies.trust import NOISE_OF_SLOPES, Pools, Trust
from plframe_eval.uncertainty.variance.margins import score_margins
from plframe_eval.uncertainty.variance.units import UnitKeys
from plframe_eval.uncertainty.variance.variability import Variability, finite_or_zero, floats, indices


class Corrections:
    """Collects the measures and differences of a call with `proxy=`. Wanting one plans its labelled sample."""

    def __init__(self, request: Request, plan: Measures, delta: Delta, confidence: Confidence) -> None:
        self._request = request
        self._plan = plan
        self._delta = delta
        self._confidence = confidence
        self._samples: dict[Measure, Sample] = {}
        self._stratum_weights: dict[Measure, pl.Expr] = {}

    def want(self, *measures: Measure) -> tuple[Measure, ...]:
        """Plan the correction of a measure of all rows, or of a difference of two. Returns those of the labels."""
        name = measures[0].metric.name
        if not all(map(is_linear, measures)):
            raise InputError(
                f"proxy= needs each row's influence on the metric, and {show(name)} has none: it needs all of a "
                "slice's rows at once. If it is a mean or a ratio of sums, write it with pe.mean_of or pe.ratio_of. "
                "Otherwise leave proxy= out, and evaluate the labelled rows alone."
            )
        self._confidence.method_for(self._request, name, None, linear=True)
        for measure in measures:
            if measure not in self._samples:
                sample = self._samples[measure] = Sample.plan(self._request, self._plan, measure)
                self._delta.want(*sample.measures)
                plan_stand_in_means(self._request, sample)
                if self._request.units["within"]:
                    self._stratum_weights[measure] = StrataMean(self._request, measure).weight
        return tuple(self._samples[measure].labels for measure in measures)

    @np.errstate(all="ignore")
    def run(
        self, findings: Findings, wanted: Sequence[tuple[Measure, ...]], keys: UnitKeys
    ) -> dict[tuple[Measure, ...], Summary]:
        """The summary of each result of `want`, with the further columns that `corrected` reads."""
        sample_of = {sample.labels: sample for sample in self._samples.values()}
        # All metrics of rows share their passes. A top-k metric makes its own, over its lists.
        by_pass: dict[str | None, dict[tuple[Measure, ...], list[Sample]]] = {}
        for measures in wanted:
            metric = measures[0].metric
            samples = [sample_of[measure] for measure in measures]
            by_pass.setdefault(metric.name if metric.per_query else None, {})[measures] = samples
        summaries: dict[tuple[Measure, ...], Summary] = {}
        for samples_of in by_pass.values():
            summaries |= dict(zip(samples_of, self._summaries(findings, list(samples_of.values()), keys), strict=True))
        return summaries

    def _summaries(self, findings: Findings, wanted: Sequence[Sequence[Sample]], keys: UnitKeys) -> list[Summary]:
        request = self._request
        samples = list(dict.fromkeys(chain(*wanted)))
        effects = Effects(request, self._delta, findings, samples, keys)
        tests = {sample: RandomnessTest(request, findings, sample, effects) for sample in samples if sample.columns}
        corrections = [_Correction(of_models, effects, self._confidence) for of_models in wanted]
        targets = [*(test.targets for test in tests.values()), *(correction.targets for correction in corrections)]
        measured = effects.measured(list(chain(*targets)))
        for sample, test in tests.items():
            _require_no_total(sample, effects, measured[test.of_whole])
            _require_labels_in_strata(request, findings, sample, effects)
        require_random(request, findings, list(tests.values()), measured)

        for correction in corrections:
            shares = [tests[sample].share for sample in correction.samples if sample.columns]
            least_share = reduce(np.minimum, shares, np.ones(len(findings.slices)))
            correction.choose_trust(measured, least_share, self._strata(findings, correction.samples[0].whole))
        combined = {part: part.of_corrected() for part in corrections if part.trust.amount.any()}
        measured = effects.measured(list(combined.values()))
        of_corrected = {correction: measured[target] for correction, target in combined.items()}
        return [correction.summary(findings, self._delta, of_corrected.get(correction)) for correction in corrections]

    def _strata(self, findings: Findings, whole: Measure) -> Pools:
        """By slice, the mean that it is a stratum of, and its weight there. Without `within=`, each stands alone."""
        if whole not in self._stratum_weights:
            return Pools(np.arange(len(findings.slices)), np.ones(len(findings.slices)))
        (weights,) = evaluated([self._stratum_weights[whole]], findings.per_slice)
        return Pools(indices(pools(self._request, findings)), weights)


@np.errstate(all="ignore")
def corrected(of_labels: Estimate, tail: float) -> Estimate:
    """The estimate with the corrections that its table has from a summary. `tail` is each side's chance of a miss."""
    table = of_labels.table
    values = [name for name in ("value", "baseline_value") if name in table]
    is_corrected = table["shrinkage"].is_not_null()
    (shrinkage,) = floats(table, "shrinkage")
    table = table.with_columns(
        *(within_bounds(pl.col(name) + pl.col(f"{name} correction").fill_null(0.0)) for name in values),
        # Two models may be labelled on different rows. Their difference rests on the fewer.
        *(pl.coalesce(f"least {name}", name).alias(name) for name in ("n", "n_queries")),
        method=pl.when(is_corrected).then(pl.lit("ppi++")).otherwise("method"),
    ).drop("^.* correction$", "^least .*$", "shrinkage")
    estimate = replace(of_labels, table=table)
    if "baseline_value" in table:
        return estimate
    # The labels' margins have a shape that comes from the metric's bounds, bias and rare outcomes. The stand-in's
    # mistakes have their own skewness. The less of the labels' error is left, the less their shape counts.
    (value,) = floats(table, "value")
    before = np.stack(floats(table, "below", "above"))
    of_mistakes = score_margins(value, estimate.variability, (), tail)
    error_left = np.minimum(shrinkage, 1)
    margins = error_left * (before * shrinkage) + (1 - error_left) * of_mistakes
    # The correction has lowered the variance, so the labels' own width is enough.
    margins *= np.fmin(before.sum(axis=0) / margins.sum(axis=0), 1)
    margins = np.where(is_corrected, margins, before)
    return estimate.with_variability(estimate.variability, margins).with_unseen_rows(tail)


class _Correction:
    """The correction of one model's values, or of its difference from a second. Its steps come in the order below."""

    def __init__(self, samples: Sequence[Sample], effects: Effects, confidence: Confidence) -> None:
        self.samples = samples
        self.measure = samples[0].labels
        self._confidence = confidence
        labelled = [effects[sample.labels] for sample in samples]
        classes = labelled[0].influence.labels
        if labelled[-1].influence.labels != classes:
            raise InputError(
                f"the two models' labelled rows show different classes, so proxy= cannot compare "
                f"{show(self.measure.metric.name)} class by class. Pass {keyword('average', 'macro')}, or name a class "
                f"as {keyword('pos_label')}."
            )
        is_labelled = reduce(or_, (effect.counted for effect in labelled))
        self.of_labels = Target([effect.influence for effect in labelled], is_labelled)
        # A ranked list may have a value by its labels and none by the stand-in.
        self._counted = reduce(or_, (effects[sample.whole].counted for sample in samples), is_labelled)
        self._shifts = []
        for sample in samples:
            whole = with_labels(effects[sample.whole].influence, classes)
            stand_in = with_labels(effects[sample.stand_in].influence, classes)
            self._shifts.append(_sum(whole, stand_in, -1.0))
        self._of_shift = Target(self._shifts, self._counted)
        self._of_full_trust = self._with_trust(1.0)
        self.targets = [self.of_labels, self._of_shift, self._of_full_trust]

    def choose_trust(self, measured: Mapping[Target, Measured], labelled_share: Array, strata: Pools) -> None:
        """Find the `trust` from the measured `targets`. The share and the `strata` are by slice."""
        labels, shift, both = (measured[target] for target in self.targets)
        self.labels = labels
        label, slice_of = np.divmod(np.arange(len(labels.total)), len(labelled_share))
        is_defined = np.isfinite([influence.value for influence in self._of_full_trust.influences]).all(axis=0)
        by_value = Pools(label * len(labelled_share) + strata.number[slice_of], strata.weight[slice_of] * is_defined)
        self.trust = Trust.of(labels, shift, both, labelled_share[slice_of], by_value, self._confidence.z)

    def of_corrected(self) -> Target:
        """What the second pass measures."""
        return self._with_trust(self.trust.amount)

    def summary(self, findings: Findings, delta: Delta, measured: Measured | None) -> Summary:
        """The labels' summary with the corrections and their variability. Nothing is `measured` without any trust."""
        table, deviations = delta.summary(findings, self.measure, self.of_labels, self.labels)
        of_labels = Variability.of_table(table)
        variability = of_labels
        if measured is not None:
            variability = self.trust.variability(of_labels, self.labels, measured)
            deviations = measured.deviations
        # The corrected error over the labels'; null where nothing is corrected.
        shrinkage = pl.when(pl.Series(self.trust.amount > 0)).then(pl.Series(variability.error / of_labels.error))
        names = ["value correction", "baseline_value correction"]
        amounts = [self.trust.amount * finite_or_zero(shift.value) for shift in self._shifts]
        fewest = findings.values(
            n=pl.min_horizontal(sample.labels.rows.n for sample in self.samples),
            n_queries=pl.min_horizontal(sample.labels.n_queries for sample in self.samples),
        )
        counts = (count.gather(table[SLICE]).alias(f"least {count.name}") for count in fewest)
        table = table.with_columns(
            *variability.columns(), *map(pl.Series, names, amounts), *counts, shrinkage=shrinkage
        )
        return Summary(table, deviations)

    def _with_trust(self, trust: Array | float) -> Target:
        pairs = zip(self.of_labels.influences, self._shifts, strict=True)
        return Target([_sum(labels, shift, trust) for labels, shift in pairs], self._counted)


def _sum(first: Influence, second: Influence, factor: Array | float) -> Influence:
    """The influence on the first's values plus `factor` times the second's, which have the same labels."""
    n_labels = len(first.labels)
    factors = [pl.lit(factor)] * n_labels if isinstance(factor, float) else map(of_slice, factor.reshape(n_labels, -1))
    terms = zip(first.of_rows, second.of_rows, factors, strict=True)
    of_rows = [ours + theirs * times for ours, theirs, times in terms]
    value = first.value + factor * second.value
    return Influence(value, of_rows, labels=first.labels, locators=first.locators | second.locators)


def _require_no_total(sample: Sample, effects: Effects, of_whole: Measured) -> None:
    """Refuse a metric that grows with the rows. Their influences add up to its value, where those on a mean cancel."""
    total = np.abs(of_whole.total)
    value = np.abs(effects[sample.whole].influence.value)
    grows = total > np.maximum(value / 2, NOISE_OF_SLOPES * of_whole.plain_error)
    if sample.whole.recipe.kind == "sums" and (grows & (of_whole.variability.error > 0)).any():
        raise InputError(
            f"{show(sample.whole.metric.name)} is a total over the rows, which a sample of them does not estimate. "
            'With proxy=, ask for a mean such as "log_loss" or "mse".'
        )


def _require_labels_in_strata(request: Request, findings: Findings, sample: Sample, effects: Effects) -> None:
    """Refuse a stratum that the labels give no value. Those that they do would be mostly the large ones."""
    if not request.units["within"]:
        return
    has_value, labels_have_value = (
        np.isfinite(influence.value).reshape(len(influence.labels), -1).any(axis=0)
        for influence in (effects[sample.whole].influence, effects[sample.labels].influence)
    )
    if (lacking := np.flatnonzero(has_value & ~labels_have_value)).size:
        where = in_slice(request, findings, int(lacking[0]))
        raise InputError(
            f"with proxy=, each stratum of {keyword('within')} needs enough labelled rows for a value of "
            f"{show(sample.whole.metric.name)}. There are too few in {len(lacking):,} of them, as{where}. "
            "Label more rows there, or use fewer strata."
        )
