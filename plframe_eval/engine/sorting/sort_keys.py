"""Scores of any numeric type as integers whose ascending order is the scores' descending order.

A row's key is its `slice`, then as many `high` columns as the range of the scores needs (none for probabilities), then
`word`: the score's low 63 bits and, last, whether the row is positive. Most rows thus sort as a single Int64, which
NumPy does with vector instructions. A type is *narrow* if an Int64 can hold the order of all its values.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import polars as pl

from plframe_eval.metrics.order.score_keys import order_key, score_of_key

SLICE = "slice"
WORD = "word"
_BASE = 2**63
"""The low 63 bits of a score are its remainder by this, and each `high` column is a further digit in this base."""
_int64 = partial(pl.lit, dtype=pl.Int64)
_int128 = partial(pl.lit, dtype=pl.Int128)

# A typed literal takes long enough to build that a call on few rows would show it, so these are built once.
_MINUS_TWO = _int64(-2)
_OFFSET_OF_POSITIVE = _int64(_BASE - 1)
_OFFSET_OF_NEGATIVE = _int64(_BASE - 2)


@dataclass(frozen=True)
class Encoding:
    """How scores of one type and range become keys, and keys become scores."""

    dtype: pl.DataType
    top: int
    """The greatest score's bits above the low 63."""
    span: int
    """How far those bits fall from the greatest score to the least."""

    @classmethod
    def of(cls, dtype: pl.DataType, least: float | None, most: float | None) -> Self:
        """The encoding for scores whose physical values lie from `least` to `most`."""
        # In a narrow type, the sign is all that lies above the low 63 bits.
        bottom, top = (
            -((value or 0) < 0) if _is_narrow(dtype) else int(value or 0) // _BASE for value in (least, most)
        )
        return cls(dtype, top, top - bottom)

    @property
    def high(self) -> list[str]:
        """The names of the `high` columns, most significant first."""
        return [f"high {digit}" for digit in (1, 0) if self.span >= _BASE**digit]

    def encode(self, score: pl.Expr, positive: pl.Expr) -> dict[str, pl.Expr]:
        """The `high` columns and the `word` of rows with these scores and labels."""
        if _is_narrow(self.dtype):
            if not self.dtype.is_float():
                low = score.cast(pl.Int64)
            elif self.top < 0 or self.span > 0:
                low = order_key(score, pl.Float64())
            else:
                # Without negative scores, the bits are in order as they are.
                low = score.cast(pl.Float64).reinterpret(dtype=pl.Int64)
            high = {name: (low < 0).cast(pl.UInt8) for name in self.high}
        else:
            base = pl.lit(_BASE, self._wide)
            low = (score.to_physical() % base).cast(pl.Int64)
            fall = (pl.lit(self.top, self._wide) - score.to_physical() // base).cast(pl.Int128)
            digits = {"high 1": fall // _int128(_BASE), "high 0": fall % _int128(_BASE)}
            high = {name: digits[name].cast(pl.Int64) for name in self.high}
        # Times -2 reverses the order and frees the last bit. It wraps round, which drops the sign bit. The offset then
        # puts a `low` of 0 at the greatest Int64s: the odd one for a positive row, the even one for a negative.
        offset = pl.when(positive).then(_OFFSET_OF_POSITIVE).otherwise(_OFFSET_OF_NEGATIVE)
        return high | {WORD: low * _MINUS_TWO + offset}

    def decode(self) -> pl.Expr:
        """The score of a key, as a Float64."""
        low = _int64(_BASE // 2 - 1) - pl.col(WORD) // 2
        if _is_narrow(self.dtype):
            negative = pl.col(self.high[0]) == 1 if self.high else pl.lit(self.top < 0)
            whole = pl.when(negative).then(low + _int64(-_BASE)).otherwise(low)
            return score_of_key(whole, pl.Float64() if self.dtype.is_float() else self.dtype)
        fall = _int128(0)
        for name in self.high:
            fall = fall * _int128(_BASE) + pl.col(name).cast(pl.Int128)
        whole = (_int128(self.top) - fall).cast(self._wide) * pl.lit(_BASE, self._wide) + low.cast(self._wide)
        return score_of_key(whole, self.dtype)

    @property
    def _wide(self) -> pl.DataType:
        """For scores that are not narrow, the type of their physical values."""
        return pl.Int128() if self.dtype.is_decimal() else self.dtype


def _is_narrow(dtype: pl.DataType) -> bool:
    """Whether an Int64 can hold the order of all values."""
    return dtype not in (pl.Decimal, pl.UInt64, pl.Int128, pl.UInt128)
