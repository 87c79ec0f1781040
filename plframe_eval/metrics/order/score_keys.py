"""Scores of any numeric type as integer keys that order and tie in the same way, and those keys as scores again."""

import polars as pl

_EXACT_DIGITS = 1e15
"""A number below this has at most 15 digits, so the nearest Float64 prints as the number itself."""


def order_key(score: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """An integer that orders and ties exactly as the scores do."""
    if not dtype.is_float():
        return score.cast(dtype).to_physical()
    floats, integers, sign = _layout(dtype)
    return _flip_negatives(score.cast(floats).reinterpret(dtype=integers), sign)


def has_wide_key(dtype: pl.DataType) -> bool:
    """Whether some keys of such scores do not fit an Int64."""
    return dtype.is_decimal() or dtype in (pl.UInt64, pl.Int128, pl.UInt128)


def score_of_key(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The score that has this key, as a Float64 that the score reaches as a threshold."""
    if isinstance(dtype, pl.Decimal):
        # By way of text, which rounds once, to the float that prints as this decimal.
        return _not_above(key, (key.cast(pl.String) + f"e-{dtype.scale}").cast(pl.Float64), dtype.scale)
    if dtype in (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128):
        return _not_above(key, key.cast(pl.Float64), 0)
    if not dtype.is_float():
        return key.cast(pl.Float64)
    floats, integers, sign = _layout(dtype)
    return _flip_negatives(key.cast(integers), sign).reinterpret(dtype=floats).cast(pl.Float64)


def _not_above(key: pl.Expr, nearest: pl.Expr, scale: int) -> pl.Expr:
    """The float `nearest` to key / 10^scale, or the next one down if it prints as a greater number."""
    inexact = pl.when(key.cast(pl.Float64).abs() >= _EXACT_DIGITS).then(nearest)
    printed = inexact.cast(pl.String).cast(pl.Decimal(38, scale), strict=False).to_physical()
    bits = nearest.reinterpret(dtype=pl.Int64)
    next_down = (bits - bits.sign()).reinterpret(dtype=pl.Float64)
    return pl.when(printed > key.cast(pl.Int128, strict=False)).then(next_down).otherwise(nearest)


def _flip_negatives(bits: pl.Expr, sign: pl.Expr) -> pl.Expr:
    """Converts between a float's sign and magnitude and an integer's two's complement, either way. -0.0 becomes 0."""
    return pl.when(bits < 0).then(sign - bits).otherwise(bits)


def _layout(dtype: pl.DataType) -> tuple[pl.DataType, pl.DataType, pl.Expr]:
    """The float type that holds these scores, the integer type of its size, and its sign bit."""
    if dtype == pl.Float64:
        return pl.Float64(), pl.Int64(), pl.lit(-(2**63), pl.Int64)
    return pl.Float32(), pl.Int32(), pl.lit(-(2**31), pl.Int32)
