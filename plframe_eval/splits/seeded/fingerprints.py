"""A key's 64-bit fingerprint, from its value alone. Stored fold ids depend on it, so none of this may change."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plframe_eval.splits.codes import BLOCK, Codes, encode, look_up, narrow
from plframe_eval.splits.seeded.mixer import GOLDEN, Words, draw, mix

# Keep the kinds of value apart: the text "7", the number 7 and seven seconds are different keys.
_INTEGER, _FRACTION, _TEXT, _INSTANT, _DURATION, _CLOCK = (np.uint64(kind) for kind in range(1, 7))
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def fingerprint(columns: Sequence[pl.Series]) -> Words:
    """One word per row for these key columns, which hold no null or NaN."""
    words = _of_column(columns[0])
    for column in columns[1:]:
        words = _chained(words, _of_column(column))
    return words


def shuffled_codes(columns: Sequence[pl.Series], stream: np.uint64) -> tuple[Codes, int]:
    """Number the distinct keys in a random order that ignores the rows' order; each row's number, and the count."""
    if len(columns) == 1 and (columns[0].dtype.is_integer() or columns[0].dtype == pl.Boolean):
        codes, distinct = encode(columns[0])
        words = fingerprint([distinct])
    else:
        codes, distinct = encode(pl.Series(fingerprint(columns)))
        words = distinct.to_numpy()
    drawn, position = np.unique(draw(words, stream), return_inverse=True)
    return look_up(narrow(position, len(drawn)), codes), len(drawn)


def is_key_type(dtype: pl.DataType) -> bool:
    return (
        dtype.is_numeric()
        or dtype.is_temporal()
        or dtype in (pl.Boolean, pl.String, pl.Binary, pl.Categorical, pl.Enum)
    )


def _chained(first: Words, second: Words) -> Words:
    return mix(first * GOLDEN + second)


def _of_column(column: pl.Series) -> Words:
    dtype = column.dtype
    if dtype.is_integer() or dtype == pl.Boolean:
        return _of_integers(column)
    if dtype.is_float():
        return _of_floats(column)
    if dtype.is_decimal():
        return _of_decimals(column)
    if dtype.is_temporal():
        return _of_times(column)
    if dtype in (pl.Categorical, pl.Enum):
        distinct = column.unique()
        physical = distinct.to_physical().to_numpy()
        table = np.zeros(int(physical.max(initial=0)) + 1, np.uint64)
        table[physical] = _of_text(distinct.cast(pl.String))
        return look_up(table, column.to_physical().to_numpy())
    return _of_text(column)


def _of_integers(column: pl.Series) -> Words:
    """Fingerprints of the two halves of the 128-bit two's complement, so every width agrees and -1 is not 2**64 - 1."""
    if column.dtype in (pl.Int128, pl.UInt128):
        high = column // pl.Series([2**64], dtype=column.dtype)
        low, high_words = (half.cast(pl.UInt64, wrap_numerical=True).to_numpy() for half in (column, high))
        return draw(low ^ mix(high_words.copy()), _INTEGER)
    if column.dtype == pl.UInt64:
        return draw(column.to_numpy(), _INTEGER)
    numbers = column.cast(pl.Int64).to_numpy()
    low = numbers.view(np.uint64)
    return draw(low if numbers.min(initial=0) >= 0 else low ^ mix((numbers >> 63).view(np.uint64)), _INTEGER)


def _of_floats(column: pl.Series) -> Words:
    """A whole number is that integer, because integer ids often arrive as floats."""
    numbers = column.cast(pl.Float64).to_numpy()
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**127)
    integers = pl.Series(np.where(whole, numbers, 0))
    integers = integers.cast(pl.Int64 if (integers.abs() < 2.0**63).all() else pl.Int128)
    return np.where(whole, _of_integers(integers), draw(numbers.view(np.uint64), _FRACTION))


def _of_decimals(column: pl.Series) -> Words:
    """A whole number is that integer; a fraction is its digits, whatever the scale."""
    assert isinstance(column.dtype, pl.Decimal)
    digits, unit = column.to_physical(), pl.Series([10**column.dtype.scale], dtype=pl.Int128)
    whole, words = digits // unit, _of_integers(digits // unit)
    # Scaled to 38 places, the most that a Decimal holds.
    fraction = (digits - whole * unit) * pl.Series([10 ** (38 - column.dtype.scale)], dtype=pl.Int128)
    return np.where((fraction == 0).to_numpy(), words, _chained(words, _of_integers(fraction)))


def _of_times(column: pl.Series) -> Words:
    """Fingerprints of seconds and nanoseconds since 1970 in UTC. A date is its midnight; a naive time is UTC."""
    dtype, ticks = column.dtype, column.to_physical().cast(pl.Int64).to_numpy()
    kind = _DURATION if dtype == pl.Duration else _CLOCK if dtype == pl.Time else _INSTANT
    if dtype == pl.Date:
        ticks, per_second = ticks * 86_400, 1
    else:
        per_second = _TICKS_PER_SECOND[dtype.time_unit if isinstance(dtype, pl.Datetime | pl.Duration) else "ns"]
    seconds, rest = np.divmod(ticks, per_second)
    return _chained(draw(seconds.view(np.uint64), kind), (rest * (10**9 // per_second)).view(np.uint64))


def _of_text(column: pl.Series) -> Words:
    words = np.empty(len(column), np.uint64)
    for start in range(0, len(column), BLOCK):
        words[start : start + BLOCK] = _of_bytes(column.slice(start, BLOCK).cast(pl.Binary))
    return words


def _of_bytes(column: pl.Series) -> Words:
    """Fingerprints of the length and the sum of the 8-byte pieces, each mixed with its place. A sum needs no loop."""
    array = column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
    data = np.concatenate([np.frombuffer(data_buffer, np.uint8), np.zeros(8, np.uint8)])
    piece_at = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))

    lengths = np.diff(offsets)
    pieces = lengths // 8 + 1
    first = np.cumsum(pieces) - pieces
    position = np.arange(pieces.sum()) - np.repeat(first, pieces)
    words = piece_at[np.repeat(offsets[:-1], pieces) + 8 * position]
    words[first + pieces - 1] &= (np.uint64(1) << (8 * (lengths % 8)).astype(np.uint64)) - np.uint64(1)
    words ^= draw(np.arange(pieces.max(), dtype=np.uint64), _TEXT)[position]
    return _chained(np.add.reduceat(mix(words), first), draw(lengths.astype(np.uint64), _TEXT))
