"""The totals of the batches read so far."""

from collections.abc import Sequence

import polars as pl

from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import MIB, Budget
from plframe_eval.engine.workers.interface import merge_totals


class RunningTotals:
    def __init__(self, totals: Sequence[Totals], budget: Budget) -> None:
        self._totals, self._budget = totals, budget
        self._parts: list[list[pl.DataFrame]] = []
        self.height = self._bytes = self._merged_bytes = 0

    def add(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Count the batch in, and hand it on."""
        self.height += batch.height
        self._parts.append([one.of(batch) for one in self._totals])
        self._bytes += size_of(*self._parts[-1])
        # Merging when the parts have doubled keeps both the time and the memory in proportion.
        if self._bytes > 2 * self._merged_bytes + min(self._budget.holding // 8, 16 * MIB) or len(self._parts) > 256:
            self._bytes = self._merged_bytes = size_of(*self.merged())
            self._budget.require(5 * self._bytes, "for the totals of the slices found so far", ", or slice less")
        return batch

    def merged(self) -> list[pl.DataFrame]:
        self._parts = [merge_totals(self._totals, self._parts)]
        return self._parts[0]
