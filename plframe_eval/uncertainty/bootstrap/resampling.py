"""The bootstrap: one pass over whole slices that resamples them for every statistic of a call.

A `Measure` is one metric of one model. Its `Sample` picks what is resampled: the rows that count or, for a top-k
metric, whole ranked lists. Its `Statistic` gives its values on the resamples, and a `Summariser` turns those
`Replicates` into columns, such as an interval's bounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import sub
from typing import TypeAlias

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
from plframe_eval.inputs.frames import collected
from plframe_eval.uncertainty.bootstrap.replicates import Pace, Replicates, replicate
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL, Statistic, slice_groups
from plframe_eval.uncertainty.bootstrap.statistics import statistic_of, weighted_mean
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS

Summariser: TypeAlias = Callable[[Replicates, float], dict[str, Array]]
"""From a statistic's replicates and the chance in each tail to its columns of the result."""
Sample: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
"""From rows to a row for each thing that is sampled, in order, with `slice` and the columns of clusters and times."""


@dataclass(frozen=True, eq=False)
class _Job:
    """The statistics of one sample, by their positions in the results."""

    sample: Sample
    labelled: bool
    statistics: dict[int, Statistic]


class Bootstrap:
    """Collects the statistics of a call, and resamples each slice once for all that share a sample."""

    def __init__(self, request: Request, confidence: Confidence) -> None:
        self._request = request
        self._confidence = confidence
        self._jobs: dict[object, _Job] = {}
        self._summarisers: list[Summariser] = []

    def want(self, summariser: Summariser, statistic: Statistic, counted: pl.Expr | None) -> int:
        """The position, in the results of `run`, of a statistic of the rows that are `counted`."""
        return self._add(summariser, statistic, partial(counted_rows, counted), identity(counted))

    def want_measure(self, summariser: Summariser, measures: Sequence[Measure]) -> int:
        """The position, in the results of `run`, of a measure or its difference from a second of the same rows."""
        sample, statistic = sampled(self._request, measures)
        key = sample if measures[0].metric.per_query else identity(measures[0].rows.counted)
        return self._add(summariser, statistic, sample, key)

    def run(self, findings: Findings) -> list[pl.DataFrame]:
        """For each statistic: `slice, label` and its summary. A slice with too few units has no row."""
        if not self._jobs:
            return []
        # The step may go to other processes, so it must not hold the request.
        jobs = list(self._jobs.values())
        summarisers = self._summarisers
        confidence = self._confidence
        cluster = self._request.units["cluster"]
        pace = Pace.of(findings.workers.budget)

        def table(summariser: Summariser, keys: pl.DataFrame, replicates: Replicates) -> pl.DataFrame:
            return keys.hstack(pl.DataFrame(summariser(replicates, confidence.tail), nan_to_null=True))

        def resample(rows: pl.DataFrame) -> list[pl.DataFrame]:
            # A first table without rows gives the columns, should no slice have enough units.
            no_keys = pl.DataFrame(schema={SLICE: pl.get_index_type(), LABEL: pl.String})
            no_values = np.empty((0, 1))
            nothing = Replicates(no_values, no_values, no_values, LEAST_UNITS)
            tables = [[table(summariser, no_keys, nothing)] for summariser in summarisers]
            for job in jobs:
                fitting = max(pace.numbers // (confidence.n_resamples * len(job.statistics)), 1)
                for group in slice_groups(job.sample(rows), cluster, pace.most_rows, 1 if job.labelled else fitting):
                    replicators = [statistic.on(group) for statistic in job.statistics.values()]
                    results = replicate(group.units, replicators, confidence, pace)
                    for position, replicator, replicates in zip(job.statistics, replicators, results, strict=True):
                        tables[position].append(table(summarisers[position], replicator.keys, replicates))
            return [pl.concat(pieces, rechunk=True) for pieces in tables]

        held = max(sum(statistic.bytes_per_row for statistic in job.statistics.values()) for job in jobs)
        parts = whole_slices(findings, resample, "the bootstrap", bytes_per_row=pace.bytes_per_row + held)
        return [pl.concat(tables) for tables in zip(*parts, strict=True)]

    def _add(self, summariser: Summariser, statistic: Statistic, sample: Sample, sample_key: object) -> int:
        """Note a statistic, with the others whose samples have this key, and return its position."""
        position = len(self._summarisers)
        self._summarisers.append(summariser)
        job = self._jobs.setdefault((sample_key, statistic.labelled), _Job(sample, statistic.labelled, {}))
        job.statistics[position] = statistic
        return position


def sampled(request: Request, measures: Sequence[Measure]) -> tuple[Sample, Statistic]:
    """What is sampled for a measure, or its difference from a second, and how a sample gives its value."""
    if measures[0].metric.per_query:
        lists, names = lists_of(request, measures)
        return lists, reduce(sub, map(weighted_mean, names))
    statistic = reduce(sub, [statistic_of(measure.recipe, measure.rows) for measure in measures])
    return partial(counted_rows, measures[0].rows.counted), statistic


def beside(table: pl.DataFrame, name: str, summaries: pl.DataFrame) -> pl.DataFrame:
    """The table of the measure called `name`, with the summary by `slice` and `label` for each of its rows."""
    named = with_metric(summaries.lazy(), name)
    return collected(table.lazy().join(named, on=[SLICE, "metric"], how="left", maintain_order="left"), table.height)


def with_metric(table: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """The table with `metric` in place of `label`: the name, and the label in brackets if there is one."""
    metric = pl.coalesce(pl.concat_str(pl.lit(f"{name}["), LABEL, pl.lit("]")), pl.lit(name))
    return table.with_columns(metric=metric).drop(LABEL)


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
