"""One pass over whole slices that resamples them for every statistic of a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.evaluation.engine.keys import SLICE
from plframe_eval.evaluation.engine.parts import whole_slices
from plframe_eval.evaluation.engine.sorting import Array
from plframe_eval.evaluation.engine.survey import Findings
from plframe_eval.evaluation.engine.totals import identity
from plframe_eval.evaluation.measures import Measure
from plframe_eval.evaluation.request import Request
from plframe_eval.evaluation.uncertainty.blocks import LABEL, Difference, Statistic, blocks_of
from plframe_eval.evaluation.uncertainty.confidence import Confidence
from plframe_eval.evaluation.uncertainty.replicates import Pace, Replicates, replicate
from plframe_eval.evaluation.uncertainty.samples import CountedRows, Lists, Sample
from plframe_eval.evaluation.uncertainty.statistics import OfTotals, statistic_of
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.rows import Rows

Summary: TypeAlias = Callable[[Replicates, float], dict[str, Array]]


@dataclass(frozen=True, eq=False)
class _Job:
    """Statistics of one sample, by their positions in the results."""

    sample: Sample
    statistics: dict[int, Statistic] = field(default_factory=dict)


class Bootstrap:
    def __init__(self, request: Request, confidence: Confidence, summary: Summary, columns: Sequence[str]) -> None:
        """`summary` gives the `columns` and `n_undefined` from a statistic's replicates and the chance in each tail."""
        self._request, self._confidence, self._summary = request, confidence, summary
        self._schema = {SLICE: pl.UInt32(), LABEL: pl.String()} | dict.fromkeys(columns, pl.Float64())
        self._schema["n_undefined"] = pl.Int64()
        self._jobs: dict[object, _Job] = {}
        self._count = 0

    def want(self, statistic: Statistic, counted: pl.Expr | None) -> int:
        """The position, in the results of `run`, of a statistic of the rows that are `counted`."""
        return self._add(identity(counted), CountedRows(counted), statistic)

    def want_measure(self, measure: Measure, baseline: Measure | None = None) -> int:
        """The same for a measure, or for its difference from one that counts the same rows."""
        request = self._request
        measures = [measure] if baseline is None else [measure, baseline]
        read = [(one.recipe, request.survey.plain_rows(one.recipe.reader, one.metric.name)) for one in measures]
        if not measure.metric.per_query:
            return self.want(_combined([statistic_of(*pair) for pair in read]), measure.rows.counted)
        values = {f"value {at}": recipe.value(rows) for at, (recipe, rows) in enumerate(read)}
        lists = Lists(request.caller, request.units["query"], values, request.weight, measure.rows.complete)
        return self._add(lists, lists, _combined([_mean_of_lists(pl.col(name)) for name in values]))

    def run(self, found: Findings) -> list[pl.DataFrame]:
        """For each statistic: `slice, label` and its summary. A slice with too few units has no row."""
        if not self._jobs:
            return []
        pace = Pace.of(found.workers.budget)
        cluster = self._request.units.get("cluster", [])
        step = partial(_resample, list(self._jobs.values()), cluster, self._confidence, pace, self._summary)
        parts = list(whole_slices(found, step, "the bootstrap", bytes_per_row=pace.bytes_per_row))
        empty = pl.DataFrame(schema=self._schema)
        return [
            pl.concat([empty, *(table for part in parts for table in part[position])], how="vertical_relaxed")
            for position in range(self._count)
        ]

    def _add(self, key: object, sample: Sample, statistic: Statistic) -> int:
        self._jobs.setdefault((key, statistic.labelled), _Job(sample)).statistics[self._count] = statistic
        self._count += 1
        return self._count - 1


def beside(table: pl.DataFrame, name: str, summaries: pl.DataFrame) -> pl.DataFrame:
    """The table of the measure called `name`, with the bootstrap's summary for each of its rows."""
    metric = pl.coalesce(pl.concat_str(pl.lit(f"{name}["), LABEL, pl.lit("]")), pl.lit(name))
    named = summaries.with_columns(metric=metric).drop(LABEL)
    return table.join(named, on=[SLICE, "metric"], how="left", maintain_order="left")


def _combined(statistics: Sequence[Statistic]) -> Statistic:
    return statistics[0] if len(statistics) == 1 else Difference(*statistics)


def _mean_of_lists(value: pl.Expr) -> Statistic:
    lists = Rows(value, value, pl.col("weight"), value.is_not_null(), (), Reducer())
    return OfTotals.of(lists, lambda rows: rows.mean(value))


def _resample(
    jobs: Sequence[_Job],
    cluster: Sequence[str],
    confidence: Confidence,
    pace: Pace,
    summary: Summary,
    rows: pl.DataFrame,
) -> Mapping[int, list[pl.DataFrame]]:
    tables: dict[int, list[pl.DataFrame]] = {position: [] for job in jobs for position in job.statistics}
    for job in jobs:
        statistics = job.statistics.values()
        values_per_slice = confidence.n_resamples * len(statistics)
        most_slices = 1 if any(one.labelled for one in statistics) else max(pace.cells // values_per_slice, 1)
        for block in blocks_of(job.sample.of(rows, cluster), cluster, pace.cells // 16, most_slices):
            replicators = [one.on(block) for one in statistics]
            results = replicate(block, replicators, confidence, pace)
            for position, replicator, replicates in zip(job.statistics, replicators, results, strict=True):
                columns = pl.DataFrame(summary(replicates, confidence.tail), nan_to_null=True)
                tables[position].append(replicator.keys.hstack(columns))
    return tables
