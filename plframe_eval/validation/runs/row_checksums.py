"""Checksums of a cross-validation's columns, by which `combine` knows that two results are of the same rows.

A result holds the target of its test rows, but neither that of the rows that only train nor any feature. The checksums
are in pickles, so they depend on the values alone, and not on a version of Polars or on the width of a type.
"""

import zlib
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.values import is_number
from plframe_eval.models.data.table import BATCH_ROWS, Table


class RowChecksums:
    """The checksums of a call's `Table`. Of rows in memory they are made when first asked for, as most never are."""

    def __init__(self, table: Table) -> None:
        # A copy, so that the result does not hold on to all that the fits have cached.
        self._table = replace(table)
        if table.is_streamed:
            # The files may change later, so they are read now, and for speed only the outcome is.
            self.outcome = _of_outcome(table)
            self.columns = {}

    @cached_property
    def outcome(self) -> list[int | None]:
        """Those of the target and any weights, in the rows that take part."""
        return _of_outcome(self._table)

    @cached_property
    def columns(self) -> dict[str, int]:
        """By name, those of the frame's columns that the call read. Python objects have none."""
        checksums = {column.name: _checksum(column) for column in self._table.input.collect()}
        return {name: checksum for name, checksum in checksums.items() if checksum is not None}

    def __getstate__(self) -> dict[str, Any]:
        return {"outcome": self.outcome, "columns": self.columns}

    def joined(self, other: "RowChecksums") -> "RowChecksums":
        """These checksums, with those of the other call's columns too."""
        both = object.__new__(RowChecksums)
        both.outcome = self.outcome
        both.columns = dict(chain(self.columns.items(), other.columns.items()))
        return both


def _of_outcome(table: Table) -> list[int | None]:
    checksums: list[int | None] = [0] * len(table.task.outcome)
    for _, batch in table.batches(table.task.outcome, BATCH_ROWS):
        for at, name in enumerate(table.task.outcome):
            checksums[at] = _checksum(batch[name], checksums[at] or 0)
    return checksums


def _checksum(column: pl.Series, start: int = 0) -> int | None:
    """The CRC-32 of the values, after those whose checksum is `start`. None for a type that has no plain bytes."""
    column = column.alias("")
    if is_text(column.dtype):
        return zlib.crc32(f"{column.cast(pl.String).fill_null(chr(1)).str.join(chr(0)).item()}\0".encode(), start)
    if column.dtype.is_nested():
        for part in _parts(column):
            start = _checksum(part, start) or start
        return start
    if column.dtype.is_temporal():
        column = column.to_physical()
    if not is_number(column.dtype):
        return None
    values = column.cast(pl.Float64).to_numpy()
    # Single precision hides the last digits, in which a sum on several threads differs from run to run.
    with np.errstate(over="ignore"):
        rounded = np.where(np.isnan(values), np.nan, values + 0.0).astype("<f4")
    bits = rounded.view("<u4")
    if column.dtype.is_integer():
        # Whole numbers are exact, and in a time or an id the last digits matter. So what was rounded off counts too.
        rounded_off = column.cast(pl.Int128) - pl.Series(rounded).cast(pl.Int128, strict=False)
        bits = bits ^ rounded_off.fill_null(0).cast(pl.UInt32, wrap_numerical=True).to_numpy()
    return zlib.crc32(bits.astype("<u4", copy=False).data, start)


def _parts(column: pl.Series) -> list[pl.Series]:
    """A struct's fields, or the lengths and the elements of lists or arrays."""
    if isinstance(column.dtype, pl.Struct):
        return column.struct.unnest().get_columns()
    lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
    return [lists.list.len(), lists.explode(empty_as_null=False)]
