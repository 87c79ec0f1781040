"""Each class's scores, sorted once. Any count above a score is then a binary search.

Without weights this sorts bare values, which is several times faster than ordering rows. It sorts integer keys, which
Polars compares faster than floats.
"""

from dataclasses import dataclass

import polars as pl

from plframe_eval.inputs.checked_rows import Rows

_field = pl.element().struct.field


def sort_classes(rows: Rows, dtype: pl.DataType, *, below: bool = False) -> dict[str, pl.Expr]:
    """The `positives` and the `negatives`, in rising order, each as one list for `SortedClass` to read."""
    key = order_key(rows.prediction, dtype)
    masks = {"positives": rows.truth, "negatives": ~rows.truth}
    if rows.counted is not None:
        masks = {name: mask & rows.counted for name, mask in masks.items()}
    if rows.weight is None:
        return {name: key.filter(mask).sort().implode() for name, mask in masks.items()}
    # Each side is summed from its own end, because a total minus a heavy head would lose a light tail.
    sums = {"from": _field("weight").cum_sum(reverse=True)} | ({"to": _field("weight").cum_sum()} if below else {})
    summed = pl.struct(_field("key"), _field("weight"), *(value.alias(name) for name, value in sums.items()))
    pairs = pl.struct(key=key, weight=rows.weight)
    return {
        name: pairs.filter(mask).sort_by(key.filter(mask)).implode().list.eval(summed) for name, mask in masks.items()
    }


@dataclass(frozen=True, eq=False)
class SortedClass:
    """One class from `sort_classes`. Its counts are Int64s, or Float64 sums of the weights."""

    rows: pl.Expr
    weighted: bool

    @property
    def keys(self) -> pl.Expr:
        return self.rows.struct.field("key") if self.weighted else self.rows

    @property
    def weights(self) -> pl.Expr | None:
        return self.rows.struct.field("weight") if self.weighted else None

    @property
    def total(self) -> pl.Expr:
        if self.weighted:
            return self.rows.struct.field("from").first().fill_null(0.0)
        return self.rows.len().cast(pl.Int64)

    def from_position(self, position: pl.Expr) -> pl.Expr:
        """The count of the rows at each position and above."""
        if not self.weighted:
            return self.total - position
        return self.rows.struct.field("from").gather(position, null_on_oob=True).fill_null(0.0)

    def below(self, position: pl.Expr) -> pl.Expr:
        """The count of the rows below each position."""
        position = position.cast(pl.Int64)
        if not self.weighted:
            return position
        return self.rows.struct.field("to").gather((position - 1).replace(-1, None)).fill_null(0.0)


def order_key(score: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """An integer that orders and ties exactly as the scores do."""
    if not dtype.is_float():
        return score.cast(dtype).to_physical()
    floats, integers, sign = _layout(dtype)
    return _flip_negatives(score.cast(floats).reinterpret(dtype=integers), sign)


def score_of_key(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The score that has this key, as a Float64 that the score reaches as a threshold."""
    if isinstance(dtype, pl.Decimal):
        # By way of text, which rounds once, to the float that prints as this decimal.
        return _not_above(key, (key.cast(pl.String) + f"e-{dtype.scale}").cast(pl.Float64), dtype.scale)
    if dtype in (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128):
        return _not_above(key, key.cast(pl.Float64), 0)
    if not dtype.is_float():
        return key.cast(pl.Float64)
    floats, _, sign = _layout(dtype)
    return _flip_negatives(key, sign).reinterpret(dtype=floats).cast(pl.Float64)


def _not_above(key: pl.Expr, nearest: pl.Expr, scale: int) -> pl.Expr:
    """The float `nearest` to key / 10^scale, or the next one down if it prints as a greater number."""
    # Up to 15 digits, it prints as the number itself.
    long = pl.when(key.cast(pl.Float64).abs() >= 1e15).then(nearest)
    printed = long.cast(pl.String).cast(pl.Decimal(38, scale), strict=False).to_physical()
    bits = nearest.reinterpret(dtype=pl.Int64)
    lower = (bits - bits.sign()).reinterpret(dtype=pl.Float64)
    return pl.when(printed > key.cast(pl.Int128, strict=False)).then(lower).otherwise(nearest)


def _flip_negatives(bits: pl.Expr, sign: pl.Expr) -> pl.Expr:
    """Between a float's sign and magnitude and an integer's two's complement, either way. -0.0 becomes 0."""
    return pl.when(bits < 0).then(sign - bits).otherwise(bits)


def _layout(dtype: pl.DataType) -> tuple[pl.DataType, pl.DataType, pl.Expr]:
    """The float type that holds these scores, the integer type of its size, and its sign bit."""
    if dtype == pl.Float64:
        return pl.Float64(), pl.Int64(), pl.lit(-(2**63), pl.Int64)
    return pl.Float32(), pl.Int32(), pl.lit(-(2**31), pl.Int32)
