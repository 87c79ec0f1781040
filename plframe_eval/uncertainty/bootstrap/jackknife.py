"""The deviations of units and periods for a metric that tells no influence: its value without each in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.whole_groups import whole_slices
from plframe_eval.uncertainty.bootstrap import blocks
from plframe_eval.uncertainty.bootstrap.blocks import LABEL, Block, Statistic, blocks_of
from plframe_eval.uncertainty.bootstrap.replicates import Pace
from plframe_eval.uncertainty.bootstrap.resampling import sampled
from plframe_eval.uncertainty.bootstrap.samples import Sample
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION, ROWS
from plframe_eval.uncertainty.spreads.units import PERIOD, UNIT, UnitKeys

N_GROUPS = 64
"""Units are dealt into this many groups, and periods merged into no more. Each costs one value of the metric."""
_GROUP = "group"
_KEY_TYPES = {UNIT: pl.UInt64, PERIOD: pl.Int32}


def jackknife(request: Request, found: Findings, measures: Sequence[Measure], keys: UnitKeys) -> pl.DataFrame:
    """`slice, label, unit, period, deviation` for a measure or a difference. Each row has a unit or a period."""
    sample, statistic = sampled(request, measures)
    pace = Pace.of(found.workers.budget)
    step = _LeavingOut(sample, statistic, keys, pace.cells)
    bytes_per_row = pace.bytes_per_row + statistic.bytes_per_row
    return pl.concat(whole_slices(found, step, "the jackknife", bytes_per_row=bytes_per_row))


@dataclass(frozen=True, eq=False)
class _LeavingOut:
    """The step that gives the deviations of some whole slices. It works on about `cells` numbers at a time."""

    sample: Sample
    statistic: Statistic
    keys: UnitKeys
    cells: int

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self.sample(rows)
        tables = [
            pl.DataFrame(
                schema={
                    SLICE: pl.get_index_type(),
                    LABEL: pl.String,
                    **_KEY_TYPES,
                    DEVIATION: pl.Float64,
                    ROWS: pl.Float64,
                }
            )
        ]
        most_slices = 1 if self.statistic.labelled else max(self.cells // N_GROUPS, 1)
        for name, key in self.keys.columns.items():
            grouped = rows.with_columns(key.alias(_GROUP))
            grouped = grouped.with_columns(pl.col(_GROUP) % N_GROUPS) if name == UNIT else _in_stretches(grouped)
            for block in blocks_of(grouped, [_GROUP], self.cells // 16, most_slices, least_units=2):
                tables.append(self._of_block(block).rename({_GROUP: name}))
        return pl.concat(tables, how="diagonal")

    def _of_block(self, block: Block) -> pl.DataFrame:
        replicator, count = self.statistic.on(block), block.units
        kept = 1 - np.eye(count, dtype=np.uint8)
        at_once = max(self.cells // max(replicator.width, 1), 1)
        with np.errstate(all="ignore"):
            values = np.hstack([replicator.values(kept[start : start + at_once]) for start in range(0, count, at_once)])
        numbers = pl.DataFrame({"number": range(count)}, {"number": pl.UInt32})
        table = replicator.keys.join(numbers, how="cross", maintain_order="left_right")
        without = pl.Series("without", np.where(np.isfinite(values), values, np.nan).ravel(), nan_to_null=True)
        deviation = (pl.mean("without").over(SLICE, LABEL) - pl.col("without")) * (count - 1) / count
        table = table.with_columns(without).with_columns(deviation.alias(DEVIATION))

        groups = block.rows.select(SLICE, _GROUP, number=pl.col(blocks.UNIT).cast(pl.UInt32))
        groups = groups.group_by(pl.all()).agg(pl.len().cast(pl.Float64).alias(ROWS))
        groups = groups.with_columns(block.slices.gather(groups[SLICE]))
        return table.join(groups, on=[SLICE, "number"]).select(SLICE, LABEL, _GROUP, DEVIATION, ROWS)


def _in_stretches(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with each slice's periods merged into stretches, which take the number of their first period."""
    place = pl.col(_GROUP).rank("dense").cast(pl.Int64) - 1
    stretch = (place * N_GROUPS // (place.max() + 1)).over(SLICE)
    return rows.with_columns(stretch=stretch).with_columns(pl.min(_GROUP).over(SLICE, "stretch"))
