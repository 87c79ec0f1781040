"""The bootstrap: one pass over whole slices that resamples them for every statistic of a call.

A `Measure` is one metric of one model. Its `Job` says what is resampled: the rows that count or, for a top-k
metric, whole ranked lists. The job's `Statistic` gives its values on the resamples, and its `Summariser` turns those
`Replicates` into columns, such as an interval's bounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.list_means import ListValues
from plframe_eval.engine.measures import Measure
from plframe_eval.engine.passes import whole_slices
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.totals import identity
from plframe_eval.errors import InputError, keyword
from plframe_eval.uncertainty.bootstrap.bounds import bca_interval, covering_error, standard_error
from plframe_eval.uncertainty.bootstrap.replicates import Pace, Replicates, replicate
from plframe_eval.uncertainty.bootstrap.slice_groups import KEYS, Statistic, slice_groups
from plframe_eval.uncertainty.bootstrap.statistics import statistic_of, weighted_mean
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.stacks import combined, members_of
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS

Summariser: TypeAlias = Callable[[Replicates, float], dict[str, Array]]
"""From a statistic's replicates and the chance in each tail to its columns of the result."""
Sample: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
"""From rows to a row for each thing that is sampled, in order, with `slice` and the columns of clusters and times."""


@dataclass(frozen=True, eq=False)
class Job:
    """A statistic of the rows that are `counted`, or of their ranked `lists`, and what sums up its replicates."""

    summariser: Summariser
    statistic: Statistic
    counted: pl.Expr | None = None
    lists: Sample | None = None

    @classmethod
    def of(cls, request: Request, measures: Sequence[Measure]) -> Self:
        """For the interval of a measure, or the error of its difference from a second of the same rows."""
        of_difference = covering_error if measures[0].metric.has_limits else standard_error
        summariser = bca_interval if len(measures) == 1 else of_difference
        members = members_of(measures)
        if measures[0].metric.per_query:
            lists, names = lists_of(request, members)
            return cls(summariser, combined(measures, list(map(weighted_mean, names))), lists=lists)
        return cls(summariser, combined(measures, list(map(statistic_of, members))), measures[0].rows.counted)

    def sample(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The job's `Sample`."""
        return counted_rows(self.counted, rows) if self.lists is None else self.lists(rows)


def bootstrap(
    request: Request, confidence: Confidence, findings: Findings, jobs: Sequence[Job]
) -> dict[Job, pl.DataFrame]:
    """For each job: `slice, label` and its summary. A slice with too few units has no row.

    Each slice is resampled once for all the jobs that share a sample.
    """
    if not jobs:
        return {}
    by_sample: dict[object, list[Job]] = {}
    for job in jobs:
        by_sample.setdefault((identity(job.counted), job.lists, job.statistic.labelled), []).append(job)
    # The step may go to other processes, so it must not hold the request.
    cluster = request.units["cluster"]
    pace = Pace.of(findings.workers.budget)

    def table(job: Job, keys: pl.DataFrame, replicates: Replicates) -> pl.DataFrame:
        summary = job.summariser(replicates, confidence.tail) | {"n_undefined": replicates.n_undefined}
        return keys.hstack(pl.DataFrame(summary, nan_to_null=True))

    def resample(rows: pl.DataFrame) -> list[pl.DataFrame]:
        # A first table without rows gives the columns, should no slice have enough units.
        no_keys = pl.DataFrame(schema=KEYS)
        no_values = np.empty((0, 1))
        nothing = Replicates(no_values, no_values, no_values, LEAST_UNITS)
        tables = {job: [table(job, no_keys, nothing)] for job in jobs}
        for sharing in by_sample.values():
            fitting = max(pace.numbers // (confidence.n_resamples * len(sharing)), 1)
            most_slices = 1 if sharing[0].statistic.labelled else fitting
            for group in slice_groups(sharing[0].sample(rows), cluster, pace.most_rows, most_slices):
                replicators = [job.statistic.on(group) for job in sharing]
                results = replicate(group.units, replicators, confidence, pace)
                for job, replicator, replicates in zip(sharing, replicators, results, strict=True):
                    tables[job].append(table(job, replicator.keys, replicates))
        return [pl.concat(pieces, rechunk=True) for pieces in tables.values()]

    held = max(sum(job.statistic.bytes_per_row for job in sharing) for sharing in by_sample.values())
    parts = whole_slices(findings, resample, "the bootstrap", bytes_per_row=pace.bytes_per_row + held)
    return {job: pl.concat(tables) for job, *tables in zip(jobs, *parts, strict=True)}


def counted_rows(counted: pl.Expr | None, rows: pl.DataFrame) -> pl.DataFrame:
    """Dropped rows and rows without weight are left out first, so the draws are those of a frame without them."""
    return rows if counted is None else rows.filter(counted)


def lists_of(request: Request, measures: Sequence[Measure]) -> tuple[Sample, list[str]]:
    """The sample of ranked lists for top-k measures of the same rows, and its column for each one's values.

    It has a row for each list that has a `weight` above 0 and at least one of the values.
    """
    named = {f"value {number}": (measure.recipe, measure.rows) for number, measure in enumerate(measures)}
    values = ListValues(named, request.weight)
    complete = measures[0].rows.complete
    query, cluster, time = (request.units[argument] for argument in ("query", "cluster", "time"))

    def scored_lists(rows: pl.DataFrame) -> pl.DataFrame:
        # A list is from the time of its earliest row.
        rows = counted_rows(complete, rows).with_columns(pl.min(name).over(SLICE, *query) for name in time)
        lists = values.per_list([*query, *cluster, *time], rows)
        if cluster and lists.select(SLICE, *query).is_duplicated().any():
            raise InputError(
                "top-k metrics take whole lists as their units, so all rows of a query must be in one cluster. "
                f"Leave {keyword('cluster')} out, or pass a column that groups the queries."
            )
        return lists.filter(pl.any_horizontal(pl.col(values.names).is_not_null()), pl.col("weight") > 0)

    return scored_lists, values.names
