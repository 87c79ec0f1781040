"""The jackknife: how far each unit or period moves a metric whose formula does not tell, from its value without it.

A *unit* is a cluster of rows, and a *period* a span of time; `UnitKeys` gives each row's. How far one of them moves the
value is its *deviation*. Tests over time and combinations of estimates are made of deviations.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.passes import whole_slices
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.bootstrap.replicates import Pace, on_draws, without
from plframe_eval.uncertainty.bootstrap.resampling import Job
from plframe_eval.uncertainty.bootstrap.slice_groups import KEYS, LABEL, SliceGroup, Statistic, slice_groups
from plframe_eval.uncertainty.variance.units import DEVIATION, OF_ONE_OWNER, ROWS, UNIT, UnitKeys

N_GROUPS = 64
"""Units are dealt into this many groups, and periods merged into no more. Each costs one value of the metric."""
_LEFT_OUT = "left out"


def jackknife(request: Request, findings: Findings, measures: Sequence[Measure], keys: UnitKeys) -> pl.DataFrame:
    """`slice, label, unit, period, deviation, rows` for a measure or a difference. Each row has a unit or a period."""
    job = Job.of(request, measures)
    pace = Pace.of(findings.workers.budget)
    most_slices = 1 if job.statistic.labelled else max(pace.numbers // N_GROUPS, 1)

    def deviations(rows: pl.DataFrame) -> pl.DataFrame:
        rows = job.sample(rows)
        tables = [pl.DataFrame(schema=KEYS | OF_ONE_OWNER)]
        for name, key in keys.columns.items():
            keyed = rows.with_columns(key.alias(_LEFT_OUT))
            keyed = keyed.with_columns(pl.col(_LEFT_OUT) % N_GROUPS) if name == UNIT else _periods_merged(keyed)
            for group in slice_groups(keyed, [_LEFT_OUT], pace.most_rows, most_slices, least_units=2):
                tables.append(_of_group(job.statistic, group, pace).rename({_LEFT_OUT: name}))
        return pl.concat(tables, how="diagonal")

    bytes_per_row = pace.bytes_per_row + job.statistic.bytes_per_row
    return pl.concat(whole_slices(findings, deviations, "the jackknife", bytes_per_row=bytes_per_row))


def _of_group(statistic: Statistic, group: SliceGroup, pace: Pace) -> pl.DataFrame:
    """The deviation and the number of rows of each thing left out, in some slices that have equally many of them."""
    replicator = statistic.on(group)
    count = group.units
    (values,) = on_draws(count, [replicator], partial(without, np.arange(count)), count, pace)
    # In a group's rows, `unit` numbers what is left out, be that clusters or periods.
    sizes = group.rows.group_by(SLICE, UNIT, _LEFT_OUT).agg(pl.len().cast(pl.Float64).alias(ROWS))
    sizes = sizes.with_columns(group.slices.gather(sizes[SLICE])).sort(UNIT)
    # In this order, by key and then by what was left out, the table's rows are those of the values.
    table = replicator.keys.join(sizes, on=SLICE, maintain_order="left_right")
    table = table.with_columns(value=pl.Series(values.ravel(), nan_to_null=True))
    deviation = (pl.mean("value").over(SLICE, LABEL) - pl.col("value")) * (count - 1) / count
    return table.select(SLICE, LABEL, _LEFT_OUT, deviation.alias(DEVIATION), ROWS)


def _periods_merged(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with each slice's periods merged into longer spans, which take the number of their first period."""
    place = pl.col(_LEFT_OUT).rank("dense").cast(pl.Int64) - 1
    span = (place * N_GROUPS // (place.max() + 1)).over(SLICE)
    return rows.with_columns(span=span).with_columns(pl.min(_LEFT_OUT).over(SLICE, "span"))
