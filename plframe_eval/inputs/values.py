"""The rules for one column's values: missing, numbers, probabilities, weights and thresholds."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeAlias, cast

import polars as pl

from plframe_eval.errors import InputError, counted, keyword, show
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.reducer import Reducer

Missing: TypeAlias = Literal["raise", "drop"]


@dataclass(frozen=True, eq=False)
class Values:
    """One of the user's columns with its type, and its name for error messages."""

    name: str
    expr: pl.Expr
    dtype: pl.DataType
    reduce: Reducer

    @property
    def is_missing(self) -> pl.Expr:
        return null_or_nan(self.expr, self.dtype)

    def only(self, keep: pl.Expr) -> Self:
        """The same column, null outside `keep`."""
        return replace(self, expr=pl.when(keep).then(self.expr))

    def score(self) -> Self:
        """The values in a numeric type that ranks them exactly as given."""
        if self.dtype == pl.Boolean:
            return replace(self, expr=self.expr.cast(pl.UInt8), dtype=pl.UInt8())
        if not self.dtype.is_numeric():
            raise InputError(
                f"{show(self.name)} must hold numbers; found {self.dtype}. "
                "Convert it to the numbers that its values stand for."
            )
        return self

    def number(self) -> pl.Expr:
        return self.score().expr.cast(pl.Float64)

    def reaches(self, threshold: float, *, inclusive: bool) -> pl.Expr:
        """`score >= threshold`, or `>`: floats compare in their own type, integers and decimals exactly."""
        score = self.score()
        if score.dtype.is_float():
            cut = pl.lit(float(threshold), pl.Float64).cast(score.dtype)
            return score.expr >= cut if inclusive else score.expr > cut
        # A float stands for the decimal that it prints as, so a Decimal 0.3 reaches the threshold 0.3.
        exact = Fraction(math.copysign(_LARGEST, threshold) if abs(threshold) == math.inf else str(threshold))
        if isinstance(score.dtype, pl.Decimal):
            exact *= 10**score.dtype.scale
        least = math.ceil(exact) if inclusive else math.floor(exact) + 1
        dtype, low, high = (
            (pl.UInt128, 0, 2**128 - 1) if score.dtype == pl.UInt128 else (pl.Int128, -(2**127), 2**127 - 1)
        )
        whole = score.expr.to_physical().cast(dtype)
        return whole > pl.lit(high, dtype) if least > high else whole >= pl.lit(max(least, low), dtype)

    def check_complete(self, advice: str = "") -> Check:
        def message(count: int) -> str:
            usual = f"Fill them, or pass {keyword('missing', 'drop')} to leave those rows out."
            found = counted(count, "missing value")
            return f"{show(self.name)} has {found} (null or NaN). {advice or usual}"

        return Check(lambda count: count > 0, message, {"count": self.reduce.faults(self.is_missing)})

    def check_finite(self) -> Check:
        return self.check_range(-_LARGEST, _LARGEST, "finite numbers", "Filter or replace the infinities.")

    def check_probabilities(self) -> Check:
        return self.check_range(0, 1, "probabilities from 0 to 1", "Pass probabilities, not raw scores.")

    def check_weights(self) -> Check:
        return self.check_range(0, _LARGEST, "finite weights that are not negative", "Correct or filter those rows.")

    def check_relevance(self) -> Check:
        advice = f"For labels, pass {keyword('pos_label')}."
        return self.check_range(0, _LARGEST, "finite relevance that is not negative", advice)

    def check_range(self, low: float, high: float, wanted: str, advice: str) -> Check:
        """Fails unless every number is from `low` to `high`. The message says that the column must hold `wanted`."""

        def message(least: float, most: float) -> str:
            found = least if least < low else most
            return f"{show(self.name)} must hold {wanted}; found {found}. {advice}"

        def failed(least: pl.Expr, most: pl.Expr) -> pl.Expr:
            # Polars ranks NaN above everything, but a column of only NaN is for the check of missing values.
            return ((least < low) | (most > high)) & most.is_not_nan()

        lowest, highest = self.extremes()
        evidence = {"least": self.reduce.min(lowest), "most": self.reduce.max(highest)}
        return Check(failed, message, evidence)

    def extremes(self) -> tuple[pl.Expr, pl.Expr]:
        """The least and the greatest number in each row."""
        return self.number(), self.number()


class Elements(Values):
    """An Array or List column. A row is missing if one of its elements is."""

    @classmethod
    def if_nested(cls, values: Values) -> Values:
        return cls(**vars(values)) if isinstance(values.dtype, pl.List | pl.Array) else values

    @property
    def lists(self) -> pl.Expr:
        return self.expr.arr.to_list() if self.dtype == pl.Array else self.expr

    @property
    def element(self) -> Values:
        """One element, for expressions inside `list.eval`."""
        return Values(self.name, pl.element(), cast(Any, self.dtype).inner, self.reduce)

    @property
    def is_missing(self) -> pl.Expr:
        return self.lists.list.agg(self.element.is_missing.any()).fill_null(True)

    def extremes(self) -> tuple[pl.Expr, pl.Expr]:
        return self.lists.list.min().cast(pl.Float64), self.lists.list.max().cast(pl.Float64)


_LARGEST = math.nextafter(math.inf, 0)
# The totals of weights that leave a formula room to multiply and divide within a Float64.
_LIGHTEST, _HEAVIEST = 1e-305, 1e305


def check_total_weight(name: str, total: pl.Expr) -> Check:
    def message(total: float) -> str:
        return (
            f"the weights in {show(name)} sum to {total:.3g}, and Float64 arithmetic needs a sum from "
            f"{_LIGHTEST} to {_HEAVIEST}. Rescale them towards 1, which changes only counts and log-likelihoods."
        )

    return Check((total > 0) & ~total.is_between(_LIGHTEST, _HEAVIEST), message, {"total": total})


def null_or_nan(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return column.is_nan().fill_null(True) if dtype.is_float() else column.is_null()


def require_number(argument: str, value: object, *, least: float = -math.inf, most: float = math.inf) -> None:
    """Refuse an option that is not a finite number from `least` to `most`."""
    number = float(value) if isinstance(value, Real | Decimal) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and least <= number <= most):
        span = f" from {least} to {most}" if most < math.inf else f" of at least {least}" if least > -math.inf else ""
        raise InputError(f"{argument} must be a finite number{span}; got {show(value)}.")


def require_threshold(threshold: object) -> None:
    is_number = isinstance(threshold, Real | Decimal) and not isinstance(threshold, bool)
    if not is_number or (not isinstance(threshold, Integral) and threshold != threshold):
        advice = " For a threshold per row, pass score >= threshold as the predictions." * isinstance(
            threshold, pl.Expr
        )
        raise InputError(f"threshold must be a number; got {show(threshold)}.{advice}")
