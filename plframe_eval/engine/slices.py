"""Numbering the slices from 0, in the order of their keys."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from plframe_eval.engine.checksums import unsteady
from plframe_eval.engine.sort_keys import SLICE


@dataclass(frozen=True, eq=False)
class Slices:
    keys: pl.DataFrame
    """The distinct keys, sorted; no columns when the frame is not sliced."""
    caller: str

    def __len__(self) -> int:
        return self.keys.height if self.keys.width else 1

    def numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, in their order, with their slice's number."""
        if not self.keys.width:
            return rows.with_columns(pl.zeros(pl.len(), pl.UInt32).alias(SLICE))
        if self._lookup is None:
            numbers = self.keys.with_row_index(SLICE)
            rows = rows.join(numbers, on=self.keys.columns, how="left", nulls_equal=True, maintain_order="left")
        else:
            least, table = self._lookup
            places = rows[self.keys.columns[0]].to_physical().cast(pl.Int64, strict=False) - least
            rows = rows.with_columns(table.gather(places.cast(pl.UInt32, strict=False), null_on_oob=True))
        if rows[SLICE].has_nulls():
            raise unsteady(self.caller)
        return rows

    @cached_property
    def _lookup(self) -> tuple[int, pl.Series] | None:
        """For one key of whole numbers that lie close together, the least and each one's slice. A join is slower."""
        key, *others = self.keys
        if others or key.has_nulls() or not (key.dtype.is_integer() or key.dtype in (pl.Date, pl.Enum)):
            return None
        least, most = key.to_physical().min(), key.to_physical().max()
        if not (isinstance(least, int) and isinstance(most, int)):
            return None
        if most - least > 4 * len(key) + 2**16 or max(-least, most) >= 2**62:
            return None
        table = pl.repeat(None, most - least + 1, dtype=pl.UInt32, eager=True).alias(SLICE)
        return least, table.scatter(key.to_physical().cast(pl.Int64) - least, pl.int_range(len(key), eager=True))
