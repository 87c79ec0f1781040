"""Values as small integer codes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Codes: TypeAlias = NDArray[np.integer[Any]]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

# Rows at a time for work whose temporary arrays should stay in the processor's cache.
BLOCK = 2**15


def encode(values: pl.Series) -> tuple[Codes, pl.Series]:
    """Each value's position among the sorted distinct values, and those values. There must be no nulls."""
    if values.dtype == pl.Boolean:
        codes, distinct = encode(values.cast(pl.UInt8))
        return codes, distinct.cast(pl.Boolean)
    if len(values) and values.dtype.is_integer() and values.dtype not in (pl.Int128, pl.UInt128):
        numbers = values.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if high - low <= max(2 * len(values), 256) and high < 2**63:
            return _encode_close_integers(numbers, low, high, values.dtype)
    distinct = values.unique().sort()
    if values.dtype == pl.String:
        positions = values.cast(pl.Enum(distinct)).to_physical()
    else:
        known = distinct.to_frame("value").with_row_index("position")
        positions = values.to_frame("value").join(known, on="value", how="left", maintain_order="left")["position"]
    return narrow(positions.to_numpy(), len(distinct)), distinct


def encode_pairs(first: Codes, second: Codes) -> tuple[Codes, Ints]:
    """Each row's position among the sorted distinct pairs of two codes, and those pairs as two columns."""
    width = int(second.max()) + 1
    codes, pairs = encode(pl.Series(first.astype(np.int64) * width + second))
    return codes, np.column_stack(np.divmod(pairs.to_numpy(), width))


def encode_labels(columns: Sequence[Codes]) -> tuple[Codes, Ints]:
    """As `encode_pairs`, for two or more columns of codes."""
    codes, labels = encode_pairs(*columns[:2])
    for column in columns[2:]:
        codes, pairs = encode_pairs(codes, column)
        labels = np.column_stack([labels[pairs[:, 0]], pairs[:, 1]])
    return codes, labels


def encode_rows(columns: Sequence[pl.Series]) -> tuple[Codes, int]:
    """A code per row that equal rows share, and the number of codes. Any type will do, and nulls are equal."""
    rows = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    first = rows.with_row_index("row").select(pl.col("row").min().over(rows.columns)).to_series()
    codes, distinct = encode(first)
    return codes, len(distinct)


def narrow(codes: Codes, count: int) -> Codes:
    """Codes below `count`, in the smallest type that holds them."""
    return codes.astype(np.min_scalar_type(max(count - 1, 0)), copy=False)


def tally(codes: Codes, count: int) -> Ints:
    """How often each code below `count` occurs."""
    if count <= 8 and codes.itemsize == 1:
        return np.array([np.count_nonzero(codes == code) for code in range(count)], np.int64)
    # bincount would otherwise widen all the codes to 64 bits at once.
    step, total = max(BLOCK, 8 * count), np.zeros(count, np.int64)
    for start in range(0, len(codes), step):
        total += np.bincount(codes[start : start + step], minlength=count)
    return total


def look_up(table: NDArray[Any], codes: Codes) -> NDArray[Any]:
    """`table[codes]`, without widening all the codes at once."""
    found = np.empty(len(codes), table.dtype)
    for start in range(0, len(codes), BLOCK):
        table.take(codes[start : start + BLOCK], out=found[start : start + BLOCK], mode="clip")
    return found


def _encode_close_integers(numbers: Codes, low: int, high: int, dtype: pl.DataType) -> tuple[Codes, pl.Series]:
    offsets = narrow(numbers if low == 0 else np.subtract(numbers, low, dtype=np.int64), high - low + 1)
    if high - low <= 1:
        return offsets, pl.Series(sorted({low, high}), dtype=dtype)
    present = tally(offsets, high - low + 1) > 0
    distinct = pl.Series(np.flatnonzero(present) + low).cast(dtype)
    return offsets if present.all() else look_up(narrow(np.cumsum(present) - 1, len(distinct)), offsets), distinct
