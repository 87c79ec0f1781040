"""A key's 64-bit *fingerprint*, from its value alone. Stored fold ids depend on it, so no result here may change.

Polars' own hashes change between versions, and differ between types that hold the same value. These rest on
SplitMix64: `mix` scrambles words, and `draw(words, stream)` scrambles them in another way for each `stream`.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import polars as pl

from plframe_eval.splits.codes import Codes, chunks, encode, look_up, narrow
from plframe_eval.splits.seeded.mixer import GOLDEN, Words, draw, mix

# A stream for each kind of value, so that the text "7", the number 7 and seven seconds are different keys.
_INTEGER, _FRACTION, _TEXT, _INSTANT, _DURATION, _CLOCK = range(1, 7)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
# The most places that a Decimal holds.
_DECIMAL_PLACES = 38


def fingerprint(columns: Sequence[pl.Series]) -> Words:
    """One word per row for these key columns, which hold no null or NaN."""
    return reduce(_chained, map(_of_column, columns))


def shuffled_codes(columns: Sequence[pl.Series], stream: int) -> tuple[Codes, int]:
    """Number the distinct keys in a random order that ignores the rows' order; each row's number, and the count."""
    first, *others = columns
    if not others and (first.dtype.is_integer() or first.dtype == pl.Boolean):
        # Integers are quick to tell apart, and then only the distinct ones need a fingerprint.
        codes, distinct = encode(first)
        words = _of_integers(distinct)
    else:
        codes, distinct = encode(pl.Series(fingerprint(columns)))
        words = distinct.to_numpy()
    drawn, position = np.unique(draw(words, stream), return_inverse=True)
    return look_up(narrow(position, len(drawn)), codes), len(drawn)


def strata_of(columns: Sequence[pl.Series], stream: int) -> Codes | None:
    """Each row's number from `shuffled_codes`, or None if there are no columns."""
    return shuffled_codes(columns, stream)[0] if columns else None


def is_key_type(dtype: pl.DataType) -> bool:
    """Whether values of this type have a fingerprint."""
    others = (pl.Boolean, pl.String, pl.Binary, pl.Categorical, pl.Enum)
    return dtype.is_numeric() or dtype.is_temporal() or dtype in others


def _chained(first: Words, second: Words) -> Words:
    """The fingerprints of pairs, from those of their two members."""
    return mix(first * GOLDEN + second)


def _of_column(column: pl.Series) -> Words:
    """The fingerprints of one column of any key type."""
    dtype = column.dtype
    if dtype.is_integer() or dtype == pl.Boolean:
        return _of_integers(column)
    if dtype.is_float():
        return _of_floats(column)
    if isinstance(dtype, pl.Decimal):
        return _of_decimals(column.to_physical(), dtype.scale)
    if dtype.is_temporal():
        return _of_times(column)
    if dtype in (pl.Categorical, pl.Enum):
        # Only the distinct values need to be read as text.
        distinct = column.unique()
        physical = distinct.to_physical().to_numpy()
        table = np.zeros(int(physical.max(initial=0)) + 1, np.uint64)
        table[physical] = _of_column(distinct.cast(pl.String))
        return look_up(table, column.to_physical().to_numpy())
    words = np.empty(len(column), np.uint64)
    for chunk in chunks(len(column)):
        words[chunk] = _of_bytes(column[chunk].cast(pl.Binary))
    return words


def _of_integers(column: pl.Series) -> Words:
    """Fingerprints of the two halves of the 128-bit two's complement, so every width agrees and -1 is not 2**64 - 1."""
    if column.dtype in (pl.Int128, pl.UInt128):
        halves = column, column // pl.Series([2**64], dtype=column.dtype)
        low, high = (half.cast(pl.UInt64, wrap_numerical=True).to_numpy(writable=True) for half in halves)
        return draw(low ^ mix(high), _INTEGER)
    numbers = column.to_numpy()
    low = numbers.astype(np.int64, copy=False).view(np.uint64)
    if numbers.min(initial=0) < 0:
        low = low ^ mix((numbers >> 63).astype(np.uint64))
    return draw(low, _INTEGER)


def _of_floats(column: pl.Series) -> Words:
    """A whole number is that integer, because integer ids often arrive as floats. A fraction is its bits."""
    numbers = column.cast(pl.Float64).to_numpy()
    is_whole = (numbers == np.floor(numbers)) & (abs(numbers) < 2.0**127)
    integers = pl.Series(np.where(is_whole, numbers, 0))
    integers = integers.cast(pl.Int64 if (integers.abs() < 2.0**63).all() else pl.Int128)
    return np.where(is_whole, _of_integers(integers), draw(numbers.view(np.uint64), _FRACTION))


def _of_decimals(digits: pl.Series, scale: int) -> Words:
    """A whole number is that integer. A fraction is its digits, whatever the `scale`, or number of places."""
    unit, padding = (pl.Series([10**places], dtype=pl.Int128) for places in (scale, _DECIMAL_PLACES - scale))
    whole = digits // unit
    fraction = (digits - whole * unit) * padding
    words = _of_integers(whole)
    return np.where(fraction == 0, words, _chained(words, _of_integers(fraction)))


def _of_times(column: pl.Series) -> Words:
    """Fingerprints of seconds and nanoseconds since 1970 in UTC. A date is its midnight; a naive time is UTC."""
    ticks = column.to_physical().cast(pl.Int64).to_numpy()
    per_second = _TICKS_PER_SECOND[getattr(column.dtype, "time_unit", "ns")]
    if column.dtype == pl.Date:
        ticks = ticks * _SECONDS_PER_DAY
        per_second = 1
    seconds, rest = np.divmod(ticks, per_second)
    kind = {pl.Duration: _DURATION, pl.Time: _CLOCK}.get(type(column.dtype), _INSTANT)
    return _chained(draw(seconds.view(np.uint64), kind), (rest * (10**9 // per_second)).view(np.uint64))


def _of_bytes(column: pl.Series) -> Words:
    """Fingerprints of the length and the sum of the 8-byte pieces, each mixed with its place. A sum needs no loop."""
    array = column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64)[array.offset :][: len(array) + 1]
    # A view of the eight bytes that start at each byte. The padding lets the last ones be read.
    data = data_buffer.to_pybytes() + bytes(8)
    piece_at = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))

    lengths = np.diff(offsets)
    n_pieces = lengths // 8 + 1
    first_piece = n_pieces.cumsum() - n_pieces
    place = np.arange(n_pieces.sum()) - first_piece.repeat(n_pieces)
    words = piece_at[offsets[:-1].repeat(n_pieces) + 8 * place]
    # A value's last piece has from 0 to 7 of its bytes, and the others belong to the next value.
    words[first_piece + n_pieces - 1] &= ((1 << 8 * (lengths % 8)) - 1).view(np.uint64)
    words ^= draw(np.arange(n_pieces.max(), dtype=np.uint64), _TEXT)[place]
    return _chained(np.add.reduceat(mix(words), first_piece), draw(lengths.view(np.uint64), _TEXT))
