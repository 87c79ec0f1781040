"""A table of values by key, which is what `Learn` and `TargetMean` learn, and its join to any rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.splits import codes
from plframe_eval.validation.pipelines.step import FittedStep, comparable_keys


@dataclass(frozen=True, eq=False)
class Lookup(FittedStep):
    """`table` has a row for each combination of the `keys`, or just one if there are none. Null is a key too."""

    keys: tuple[str, ...]
    # The keys, and then the values.
    table: pl.DataFrame
    # What an unseen key gets in each column of values. None gives it null.
    defaults: tuple[float, ...] | None = None

    def _columns(self) -> Sequence[str]:
        return self.keys

    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        positions = self._positions(frame)
        values = [column.gather(positions) for column in self.table.get_columns()[len(self.keys) :]]
        if self.defaults is not None:
            values = list(map(pl.Series.fill_null, values, self.defaults))
        return side_by_side(values)

    def _learnt(self) -> pl.DataFrame:
        return self.table

    def _positions(self, frame: pl.DataFrame) -> pl.Series:
        """For each of these rows, its key's row in the table, or null."""
        if not self.keys:
            return pl.zeros(frame.height, pl.get_index_type(), eager=True)
        new, known = zip(*map(comparable_keys, pick(frame, self.keys), pick(self.table, self.keys)), strict=True)
        rows = codes.side_by_side(new)
        numbered = codes.side_by_side(known).with_row_index()
        return rows.join(numbered, on=rows.columns, how="left", nulls_equal=True, maintain_order="left")["index"]
