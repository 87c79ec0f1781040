"""Numbering the slices from 0."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from plframe_eval.engine.checksums import unsteady
from plframe_eval.engine.close_keys import span_of, whole_numbers
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.sorting.strips import in_strips


@dataclass(frozen=True, eq=False)
class Slices:
    keys: pl.DataFrame
    """The distinct keys, in the slices' order; no columns when the frame is not sliced."""

    def __len__(self) -> int:
        return self.keys.height if self.keys.width else 1

    def numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, in their order, with their slice's number."""
        if not self.keys.width:
            return rows.with_columns(pl.zeros(pl.len(), pl.get_index_type()).alias(SLICE))
        if self._lookup is None:
            numbers = self.keys.with_row_index(SLICE)
            rows = rows.join(numbers, on=self.keys.columns, how="left", nulls_equal=True, maintain_order="left")
            if rows[SLICE].has_nulls():
                raise unsteady()
            return rows
        (table, before), key = self._lookup, rows[self.keys.columns[0]]
        found = np.empty(rows.height, np.uint32)

        def look_up(at: slice) -> bool:
            places = whole_numbers(key[at], before) - before
            return bool(table.take(places, out=found[at], mode="clip").max() == len(self))

        if any(in_strips(look_up, rows.height, pl.thread_pool_size())):
            raise unsteady()
        return rows.with_columns(pl.Series(SLICE, found, pl.get_index_type()))

    @cached_property
    def _lookup(self) -> tuple[Array, int] | None:
        """For one key of whole numbers that lie close together, a table of their slices and the key at which it starts.

        A join is slower. Both ends of the table, and its gaps, hold a number that no slice has.
        """
        key, *others = self.keys
        if others or (span := span_of(key, 4 * len(key) + 2**16)) is None:
            return None
        table = np.full(len(span) + 2, len(key), np.uint32)
        table[whole_numbers(key) - span.start + 1] = np.arange(len(key))
        return table, span.start - 1
