"""Each class's scores, sorted once. Any count above a score is then a binary search.

Without weights this sorts bare values, which is several times faster than ordering rows. It sorts integer keys, which
Polars compares faster than floats.
"""

from dataclasses import dataclass

import polars as pl

from plframe_eval.inputs.rows import Rows

_field = pl.element().struct.field


def sort_classes(rows: Rows, dtype: pl.DataType, *, rest: bool = False) -> dict[str, pl.Expr]:
    """The `positives` and the `negatives`, highest score first, each as one list for `SortedClass` to read."""
    key = falling_key(rows.prediction, dtype)
    masks = {"positives": rows.truth, "negatives": ~rows.truth}
    if rows.counted is not None:
        masks = {name: mask & rows.counted for name, mask in masks.items()}
    if rows.weight is None:
        return {name: key.filter(mask).sort().implode() for name, mask in masks.items()}
    # The rest is summed from the other end, because a total minus a heavy head would lose a light tail.
    sums = {"running": _field("weight").cum_sum()} | ({"rest": _field("weight").cum_sum(reverse=True)} if rest else {})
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
            return self.rows.struct.field("running").last().fill_null(0.0)
        return self.rows.len().cast(pl.Int64)

    def before(self, position: pl.Expr) -> pl.Expr:
        """The count of the rows before each position."""
        position = position.cast(pl.Int64)
        if not self.weighted:
            return position
        return self.rows.struct.field("running").gather((position - 1).replace(-1, None)).fill_null(0.0)

    def rest(self, position: pl.Expr) -> pl.Expr:
        """The count of the rows from each position on."""
        if not self.weighted:
            return self.total - position
        return self.rows.struct.field("rest").gather(position, null_on_oob=True).fill_null(0.0)


def falling_key(score: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """An integer that is least for the highest score, and equal exactly where the scores are."""
    if not dtype.is_float():
        return ~score.cast(dtype).to_physical()
    floats, integers, sign = _layout(dtype)
    bits = score.cast(floats).reinterpret(dtype=integers)
    # A float's bits are a sign and a magnitude. Subtracting the sign bit also makes -0.0 equal 0.0.
    return pl.when(bits < 0).then(bits - sign).otherwise(-bits)


def score_of_key(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The score that has this key, as a Float64."""
    if isinstance(dtype, pl.Decimal):
        # By way of text, which rounds once, to the float that prints as this decimal.
        return ((~key).cast(pl.String) + f"e-{dtype.scale}").cast(pl.Float64)
    if not dtype.is_float():
        return (~key).cast(pl.Float64)
    floats, _, sign = _layout(dtype)
    return pl.when(key > 0).then(key + sign).otherwise(-key).reinterpret(dtype=floats).cast(pl.Float64)


def _layout(dtype: pl.DataType) -> tuple[pl.DataType, pl.DataType, pl.Expr]:
    """The float type that holds these scores, the integer type of its size, and its sign bit."""
    if dtype == pl.Float64:
        return pl.Float64(), pl.Int64(), pl.lit(-(2**63), pl.Int64)
    return pl.Float32(), pl.Int32(), pl.lit(-(2**31), pl.Int32)
