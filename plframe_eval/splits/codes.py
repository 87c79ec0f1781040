"""Values as *codes*: small integers, counted from 0, that equal values share. NumPy counts and indexes those fast.

Codes are kept in the narrowest integer type, and long arrays are worked on a chunk at a time, so that a split of many
rows needs little more memory than its columns.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Codes: TypeAlias = NDArray[np.integer[Any]]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

# The temporary arrays for this many rows stay in the processor's cache.
CHUNK_ROWS = 2**15
# Up to this many codes, a comparison for each is faster than `bincount`: twenty times as fast for two.
_FEW_CODES = 8


def encode(values: pl.Series) -> tuple[Codes, pl.Series]:
    """Each value's position among the sorted distinct values, and those values. There must be no nulls."""
    dtype = values.dtype
    if len(values) and (dtype.is_integer() or dtype == pl.Boolean) and dtype not in (pl.Int128, pl.UInt128):
        numbers = values.to_numpy()
        low = int(numbers.min())
        count = int(numbers.max()) - low + 1
        # Integers that lie close together are counted in a table, which is several times as fast as hashing them.
        if count <= max(2 * len(values), 256) and low + count <= 2**63:
            offsets = narrow(np.subtract(numbers, low, dtype=np.int64) if low else numbers, count)
            is_present = tally(offsets, count) > 0
            distinct = pl.Series(np.flatnonzero(is_present) + low).cast(dtype)
            if is_present.all():
                return offsets, distinct
            return look_up(narrow(is_present.cumsum() - 1, len(distinct)), offsets), distinct
    distinct = values.unique().sort()
    if dtype == pl.String:
        positions = values.cast(pl.Enum(distinct)).to_physical()
    else:
        known = distinct.to_frame("value").with_row_index()
        positions = values.to_frame("value").join(known, on="value", how="left", maintain_order="left")["index"]
    return narrow(positions.to_numpy(), len(distinct)), distinct


def encode_tuples(codes: Codes, *more: Codes) -> tuple[Codes, Ints]:
    """Each row's position among the sorted distinct tuples of two or more codes, and those tuples as a matrix."""
    tuples = np.arange(int(codes.max()) + 1)
    for column in more:
        width = int(column.max()) + 1
        codes, pairs = encode(pl.Series(codes.astype(np.int64) * width + column))
        earlier, last = np.divmod(pairs.to_numpy(), width)
        tuples = np.column_stack([tuples[earlier], last])
    return codes, tuples


def encode_rows(columns: Sequence[pl.Series]) -> tuple[Codes, int]:
    """A code per row that equal rows share, and the number of codes. Any type will do, and nulls are equal."""
    rows = side_by_side(columns)
    codes, first_rows = encode(rows.with_row_index().select(pl.min("index").over(rows.columns)).to_series())
    return codes, len(first_rows)


def side_by_side(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """A frame of these columns, named by position, since their own names may repeat."""
    return pl.DataFrame({str(position): column for position, column in enumerate(columns)})


def narrow(codes: Codes, count: int) -> Codes:
    """Codes below `count`, in the smallest type that holds them."""
    return codes.astype(np.min_scalar_type(max(count - 1, 0)), copy=False)


def tally(codes: Codes, count: int) -> Ints:
    """How often each code below `count` occurs."""
    if count <= _FEW_CODES:
        return np.array([np.count_nonzero(codes == code) for code in range(count)], np.int64)
    total = np.zeros(count, np.int64)
    # `bincount` widens its codes to 64 bits. A chunk must be long enough to be worth its table of counts.
    for chunk in chunks(len(codes), max(CHUNK_ROWS, 8 * count)):
        total += np.bincount(codes[chunk], minlength=count)
    return total


def look_up(table: NDArray[Any], codes: Codes) -> NDArray[Any]:
    """`table[codes]`, without widening all the codes at once."""
    values = np.empty(len(codes), table.dtype)
    for chunk in chunks(len(codes)):
        table.take(codes[chunk], out=values[chunk], mode="clip")
    return values


def is_among(codes: Codes, chosen: Mask) -> Mask:
    """`chosen[codes]`. For one fold, or all but one, a comparison is twenty times as fast as looking up."""
    n_chosen = np.count_nonzero(chosen)
    if n_chosen == 1:
        return np.asarray(codes == int(chosen.argmax()))
    if n_chosen == len(chosen) - 1:
        return np.asarray(codes != int(chosen.argmin()))
    return look_up(chosen, codes)


def chunks(height: int, size: int = CHUNK_ROWS) -> Iterator[slice]:
    """Consecutive slices that cover `height` rows."""
    return (slice(start, start + size) for start in range(0, height, size))
