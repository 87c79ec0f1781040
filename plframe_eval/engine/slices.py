"""Numbering the slices from 0. A slice is the rows of one value of `by=`, and its number is the column `slice`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from plframe_eval.engine.checksums import unsteady
from plframe_eval.engine.close_keys import span_of, whole_numbers
from plframe_eval.engine.sorting.runs import Array, in_chunks
from plframe_eval.engine.sorting.sort_keys import SLICE

# A lookup table may have this many places for each slice, and a number more that costs little in any case.
_PLACES_PER_SLICE = 4
_FREE_PLACES = 2**16


@dataclass(frozen=True, eq=False)
class Slices:
    """The slices that the first pass found."""

    keys: pl.DataFrame
    """The distinct keys, in the slices' order; no columns when the frame is not sliced."""

    def __len__(self) -> int:
        return self.keys.height if self.keys.width else 1

    def numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, in their order, with their slice's number. An unknown key means that the query has changed."""
        if not self.keys.width:
            return rows.hstack([pl.Series(SLICE, np.zeros(rows.height, np.uint32), pl.get_index_type())])
        if self._lookup is None:
            slices = self.keys.with_row_index(SLICE)
            rows = rows.join(slices, on=self.keys.columns, how="left", nulls_equal=True, maintain_order="left")
            if rows[SLICE].has_nulls():
                raise unsteady()
            return rows
        table, first_key = self._lookup
        key = rows[self.keys.columns[0]]
        numbers = np.empty(rows.height, np.uint32)

        def look_up(chunk: slice) -> None:
            places = whole_numbers(key[chunk], null=first_key) - first_key
            if table.take(places, out=numbers[chunk], mode="clip").max() == len(self):
                raise unsteady()

        in_chunks(look_up, rows.height, pl.thread_pool_size())
        return rows.with_columns(pl.Series(SLICE, numbers, pl.get_index_type()))

    @cached_property
    def _lookup(self) -> tuple[Array, int] | None:
        """For one key of whole numbers that lie close together, a table of their slices and the key at which it starts.

        A join is slower. Both ends of the table, and its gaps, hold a number that no slice has.
        """
        key, *others = self.keys
        if others or (span := span_of(key, _PLACES_PER_SLICE * len(key) + _FREE_PLACES)) is None:
            return None
        table = np.full(len(span) + 2, len(key), np.uint32)
        table[whole_numbers(key) - span.start + 1] = np.arange(len(key))
        return table, span.start - 1
