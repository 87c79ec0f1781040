"""The test that the labelled rows are a random sample, as far as the stand-ins can show it.

The stand-ins are known on all rows, so the labelled rows can be held against the rest. Two things are compared: the
stand-in's own mean, and the mean of its *influence*, which is how far each row moves the metric. Neither is enough
alone. Labelling mostly the judge's positives leaves the influence on an AUC as it is, and labelling the rows that
look wrong may leave the mean. Unlike the metric itself, both means are unbiased in a small sample.

A `Target` is a term for each row, which a pass sums by unit (a row, a ranked list or a cluster) and by slice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, keyword, show
from plframe_eval.inputs.columns import name_of
from plframe_eval.uncertainty.delta.influence import Influence, of_slice
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.delta.unit_sums import Measured, Target
from plframe_eval.uncertainty.proxies.samples import Effects, Sample
from plframe_eval.uncertainty.variance.margins import critical
from plframe_eval.uncertainty.variance.variability import finite_or_zero

# The chance of refusing an honest sample, for all the slices, models and metrics of a call together. A refusal stops
# a job, so it must be far rarer than a false finding.
_FALSE_REFUSALS = 1e-4
# Classes are compared by their hashes, which are brought below this so that a Float64 holds them.
_HASHES = 2**32


@dataclass(frozen=True, eq=False)
class _Comparison:
    """One quantity of the labelled rows against that of all rows."""

    subject: str
    """What is compared, as a message names it."""
    of_all: Target
    """Each row's distance from the mean."""
    of_excess: Target
    """That times how much more or less the row is labelled than the average row. Its sum is 0 on average."""


def plan_stand_in_means(request: Request, sample: Sample) -> None:
    """Ask the first pass for the totals that a `RandomnessTest` of this sample reads."""
    request.survey.want(*(sample.whole.rows.mean(_as_number(request, column)) for column in sample.columns.values()))


class RandomnessTest:
    """The test of one sample. Its `targets` must be measured first."""

    def __init__(self, request: Request, findings: Findings, sample: Sample, effects: Effects) -> None:
        self.sample = sample
        whole = sample.whole
        sizes = [part.n_queries if whole.metric.per_query else part.rows.n for part in (sample.stand_in, whole)]
        n_labelled, n_all = evaluated(sizes, findings.per_slice)
        self.share: Array = finite_or_zero(n_labelled / n_all)
        """By slice, the share of the rows that are labelled."""
        influence, counted = effects[whole]
        excess = effects[sample.stand_in].counted.cast(pl.Float64) - of_slice(self.share)

        def comparison(subject: str, distance: Influence) -> _Comparison:
            of_excess = replace(distance, of_rows=[term * excess for term in distance.of_rows], groups=None)
            return _Comparison(subject, Target([distance], counted), Target([of_excess], counted))

        self._comparisons = [comparison(f"{show(whole.metric.name)} by the stand-in", influence)]
        self.of_whole = self._comparisons[0].of_all
        for column in [] if whole.metric.per_query else sample.columns.values():
            number = _as_number(request, column)
            mean = finite_or_zero(*evaluated([whole.rows.mean(number)], findings.per_slice))
            distance = (number - of_slice(mean)) * (1.0 if whole.rows.weight is None else whole.rows.weight)
            self._comparisons.append(comparison(show(name_of(column)), Influence(mean, [distance])))
        self._of_clusters = []
        if request.units["cluster"]:
            ones = np.ones_like(self.share)
            self._of_clusters = [Target([Influence(ones, [term])], counted) for term in (excess, pl.lit(1.0))]

    @property
    def targets(self) -> list[Target]:
        return [*(target for pair in self._comparisons for target in (pair.of_all, pair.of_excess)), *self._of_clusters]

    def statistics(self, measured: Mapping[Target, Measured]) -> dict[str, Array]:
        """For each subject, by label and slice, how many standard errors the labelled rows are from all rows.

        The error is the larger of the sample's own, which is too small if the sample lacks some rare rows, and the one
        that all rows predict, which is too small if it happens to hold many.
        """
        of_rows = np.sqrt(self.share * (1 - self.share))
        of_clusters = np.zeros_like(of_rows)
        if self._of_clusters:
            # This is `of_rows` if whole clusters were drawn, and falls towards 0 as each has its share of the labels.
            excess, size = (measured[target].plain_error for target in self._of_clusters)
            of_clusters = finite_or_zero(excess / size)
        statistics = {}
        for comparison in self._comparisons:
            of_all = measured[comparison.of_all]
            of_excess = measured[comparison.of_excess]
            shape = len(comparison.of_all.terms), len(self.share)
            by_row = of_all.error_of_rows.reshape(shape) * of_rows
            by_cluster = of_all.plain_error.reshape(shape) * of_clusters
            error = np.fmax(np.fmax(by_row, by_cluster).ravel(), of_excess.plain_error)
            # Where no row varies, the terms are mere rounding.
            distance = np.where(of_excess.variability.error > 0, np.abs(of_excess.total) / error, 0)
            statistics[comparison.subject] = finite_or_zero(distance).reshape(shape)
        return statistics


def require_random(
    request: Request, findings: Findings, tests: Sequence[RandomnessTest], measured: Mapping[Target, Measured]
) -> None:
    """Refuse a sample that differs from all rows by more than chance allows, by Bonferroni's rule for all the tests."""
    results = [(test.sample, *result) for test in tests for result in test.statistics(measured).items()]
    n_tests = sum(np.count_nonzero(statistics) for *_, statistics in results)
    limit = critical(np.inf, _FALSE_REFUSALS / 2 / max(n_tests, 1))
    for sample, subject, statistics in results:
        if statistics.max(initial=0) > limit:
            where = in_slice(request, findings, int(statistics.max(axis=0).argmax()))
            raise InputError(
                f"the rows where {sample.scarce_names(request)} is known are not a random sample: in {subject} they "
                f"differ from all rows by {statistics.max():.1f} standard errors{where}. proxy= would be biased, as "
                f"would the labelled rows alone. Label rows that are drawn at random. If whole groups were drawn, pass "
                f"them as {keyword('cluster')}; if some groups were sampled more than others, as {keyword('by')} or "
                f"{keyword('within')}."
            )


def in_slice(request: Request, findings: Findings, number: int) -> str:
    """The words that add a slice's keys to a message; none if the rows are not sliced."""
    keys = ", ".join(f"{request.names[key.name]}={show(key[number])}" for key in findings.slices.keys)
    return keys and f" for {keys}"


def _as_number(request: Request, column: pl.Expr) -> pl.Expr:
    """A stand-in as a number whose mean changes with its values. A class gets an arbitrary one."""
    dtype = request.dtype(column)
    if dtype.is_numeric() or dtype == pl.Boolean:
        return column.cast(pl.Float64)
    # A Categorical's codes differ from process to process; its text does not.
    text = {pl.Categorical(): pl.String(), pl.List(pl.Categorical()): pl.List(pl.String())}.get(dtype, dtype)
    return (column.cast(text).hash() % _HASHES).cast(pl.Float64)
