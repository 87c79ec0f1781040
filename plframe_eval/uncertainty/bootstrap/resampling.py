"""One pass over whole slices that resamples them for every statistic of a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import sub
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.totals import identity
from plframe_eval.engine.whole_groups import whole_slices
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.uncertainty.bootstrap.blocks import LABEL, Statistic, blocks_of
from plframe_eval.uncertainty.bootstrap.replicates import Pace, Replicates, replicate
from plframe_eval.uncertainty.bootstrap.samples import Sample, counted_rows, lists_of
from plframe_eval.uncertainty.bootstrap.statistics import of_sums, statistic_of
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.spreads.spread import LEAST_UNITS

Table = TypeVar("Table", pl.DataFrame, pl.LazyFrame)
Summary: TypeAlias = Callable[[Replicates, float], dict[str, Array]]
"""From a statistic's replicates and the chance in each tail to its columns of the result."""


@dataclass(frozen=True, eq=False)
class _Job:
    """Statistics of one sample, by their positions in the results."""

    sample: Sample
    statistics: dict[int, Statistic] = field(default_factory=dict)


class Bootstrap:
    """Collects the statistics of a call, and resamples each slice once for all that share a sample."""

    def __init__(self, request: Request, confidence: Confidence) -> None:
        self._request, self._confidence = request, confidence
        self._jobs: dict[object, _Job] = {}
        self._summaries: list[Summary] = []

    def want(self, summary: Summary, statistic: Statistic, counted: pl.Expr | None) -> int:
        """The position, in the results of `run`, of a statistic of the rows that are `counted`."""
        return self._add(summary, statistic, partial(counted_rows, counted), identity(counted))

    def want_measure(self, summary: Summary, measures: Sequence[Measure]) -> int:
        """The position, in the results of `run`, of a measure or its difference from a second of the same rows."""
        sample, statistic = sampled(self._request, measures)
        key = sample if measures[0].metric.per_query else identity(measures[0].rows.counted)
        return self._add(summary, statistic, sample, key)

    def run(self, found: Findings) -> list[pl.DataFrame]:
        """For each statistic: `slice, label` and its summary. A slice with too few units has no row."""
        if not self._jobs:
            return []
        jobs, pace = list(self._jobs.values()), Pace.of(found.workers.budget)
        step = _Resampling(jobs, self._summaries, self._request.units["cluster"], self._confidence, pace)
        held = max(sum(statistic.bytes_per_row for statistic in job.statistics.values()) for job in jobs)
        parts = list(whole_slices(found, step, "the bootstrap", bytes_per_row=pace.bytes_per_row + held))
        return [pl.concat(tables) for tables in zip(*parts, strict=True)]

    def _add(self, summary: Summary, statistic: Statistic, sample: Sample, key: object) -> int:
        position = len(self._summaries)
        self._jobs.setdefault((key, statistic.labelled), _Job(sample)).statistics[position] = statistic
        self._summaries.append(summary)
        return position


def sampled(request: Request, measures: Sequence[Measure]) -> tuple[Sample, Statistic]:
    """What is sampled for a measure, or its difference from a second, and how a sample gives its value."""
    if measures[0].metric.per_query:
        lists, names = lists_of(request, measures)
        return lists, reduce(sub, [_mean_of_lists(pl.col(name)) for name in names])
    statistic = reduce(sub, [statistic_of(measure.recipe, measure.rows) for measure in measures])
    return partial(counted_rows, measures[0].rows.counted), statistic


def beside(table: pl.DataFrame, name: str, summaries: pl.DataFrame) -> pl.DataFrame:
    """The table of the measure called `name`, with the summary by `slice` and `label` for each of its rows."""
    return table.join(with_metric(summaries, name), on=[SLICE, "metric"], how="left", maintain_order="left")


def with_metric(table: Table, name: str) -> Table:
    """The table with `metric` in place of `label`: the name, and the label in brackets if there is one."""
    metric = pl.coalesce(pl.concat_str(pl.lit(f"{name}["), LABEL, pl.lit("]")), pl.lit(name))
    return table.with_columns(metric=metric).drop(LABEL)


def _mean_of_lists(value: pl.Expr) -> Statistic:
    lists = Rows(value, value, pl.col("weight"), value.is_not_null(), (), Reducer())
    return of_sums(lists, lambda rows: rows.mean(value))


@dataclass(frozen=True, eq=False)
class _Resampling:
    """The step that gives each statistic's table for some whole slices."""

    jobs: Sequence[_Job]
    summaries: Sequence[Summary]
    cluster: Sequence[str]
    confidence: Confidence
    pace: Pace

    def __call__(self, rows: pl.DataFrame) -> list[pl.DataFrame]:
        no_keys = pl.DataFrame(schema={SLICE: pl.get_index_type(), LABEL: pl.String})
        nothing = Replicates(np.empty((0, 1)), np.empty((0, 1)), np.empty((0, 1)), LEAST_UNITS)
        tables = [[self._table(position, no_keys, nothing)] for position in range(len(self.summaries))]
        for job in self.jobs:
            statistics, cells = job.statistics.values(), self.pace.cells
            most_slices = max(cells // (self.confidence.n_resamples * len(statistics)), 1)
            if any(one.labelled for one in statistics):
                most_slices = 1
            for block in blocks_of(job.sample(rows), self.cluster, cells // 16, most_slices):
                replicators = [one.on(block) for one in statistics]
                results = replicate(block, replicators, self.confidence, self.pace)
                for position, replicator, replicates in zip(job.statistics, replicators, results, strict=True):
                    tables[position].append(self._table(position, replicator.keys, replicates))
        return [pl.concat(pieces, rechunk=True) for pieces in tables]

    def _table(self, position: int, keys: pl.DataFrame, replicates: Replicates) -> pl.DataFrame:
        return keys.hstack(pl.DataFrame(self.summaries[position](replicates, self.confidence.tail), nan_to_null=True))
