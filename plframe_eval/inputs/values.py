"""The rules for one column's values: missing values, numbers within limits, weights and thresholds.

A rule that a column's type decides raises `InputError` at once. A rule that only the rows decide is a `Check`: an
aggregate that raises later, when the query runs. A `Reducer` makes the aggregates, so that the same check serves an
expression and a frame that is read in batches.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, partial
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, TypeAlias, cast

import polars as pl

from plframe_eval.errors import InputError, counted, keyword, show
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.reducer import LARGEST_FLOAT, Reducer

Missing: TypeAlias = Literal["raise", "drop"]

# The totals of weights that leave a formula room to multiply and divide within a Float64.
_LIGHTEST = 1e-305
_HEAVIEST = 1e305


class Limits(NamedTuple):
    """The numbers that a column may hold, ends included. The error is "must hold {wanted}; found ... {advice}"."""

    wanted: str
    advice: str
    low: float = -LARGEST_FLOAT
    high: float = LARGEST_FLOAT


FINITE = Limits("finite numbers", "Filter or replace the infinities.")
PROBABILITIES = Limits("probabilities from 0 to 1", "Pass probabilities, not raw scores.", 0, 1)
WEIGHTS = Limits("finite weights that are not negative", "Correct or filter those rows.", low=0)


@dataclass(frozen=True, eq=False)
class Values:
    """One of the user's columns: its name for messages, its expression and its type."""

    name: str
    expr: pl.Expr
    dtype: pl.DataType
    reduce: Reducer
    checks: list[Check] = field(default_factory=list)
    """Every check made so far, in order. The columns of one metric share this list, and so do those made from them."""

    @property
    def is_missing(self) -> pl.Expr:
        return null_or_nan(self.expr, self.dtype)

    @cached_property
    def is_not_finite(self) -> pl.Expr | None:
        """Whether each value is missing or infinite; None for lists."""
        if not self.dtype.is_float():
            return None if self.dtype.is_nested() else self.is_missing
        return self.expr.is_between(-math.inf, math.inf, closed="none").not_().fill_null(True)

    @property
    def element(self) -> "Values":
        """A single value: the column itself, unless it holds lists."""
        return self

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
        """The values as Float64s."""
        return self.score().expr.cast(pl.Float64)

    def within(self, limits: Limits) -> pl.Expr:
        """The values as Float64s, with a check that they keep to the limits."""
        self.check_limits(limits)
        return self.number()

    def extremes(self) -> tuple[pl.Expr, pl.Expr]:
        """The least and the greatest number in each row."""
        return self.number(), self.number()

    def reaches(self, threshold: float, *, inclusive: bool) -> pl.Expr:
        """`score >= threshold`, or `>`: floats compare in their own type, integers and decimals exactly."""
        score = self.score()
        if score.dtype.is_float():
            cut = pl.lit(float(threshold), pl.Float64).cast(score.dtype)
            return score.expr >= cut if inclusive else score.expr > cut
        # A float stands for the decimal that it prints as, so a Decimal 0.3 reaches the threshold 0.3.
        exact = Fraction(math.copysign(LARGEST_FLOAT, threshold) if abs(threshold) == math.inf else str(threshold))
        if isinstance(score.dtype, pl.Decimal):
            exact *= 10**score.dtype.scale
        least_passing = math.ceil(exact) if inclusive else math.floor(exact) + 1
        # The threshold may lie beyond the widest integer type, and then every score is on one side of it.
        dtype, low = (pl.UInt128, 0) if score.dtype == pl.UInt128 else (pl.Int128, -(2**127))
        high = low + 2**128 - 1
        whole = score.expr.to_physical().cast(dtype)
        return whole > pl.lit(high, dtype) if least_passing > high else whole >= pl.lit(max(least_passing, low), dtype)

    def check(
        self,
        failed: pl.Expr | Callable[..., pl.Expr],
        message: Callable[..., str],
        screen: Callable[[], pl.Expr] | None = None,
        /,
        **evidence: pl.Expr,
    ) -> Check:
        """Add a check to `checks`, and return it: where `failed` is true, the error is `message(**evidence)`."""
        self.checks.append(Check(failed, message, evidence, screen=screen))
        return self.checks[-1]

    def check_complete(self, advice: str = "") -> Check:
        """Check that no value is null or NaN."""

        def message(count: int) -> str:
            usual = f"Fill them, or pass {keyword('missing', 'drop')} to leave those rows out."
            return f"{show(self.name)} has {counted(count, 'missing value')} (null or NaN). {advice or usual}"

        def screen() -> pl.Expr:
            return self._sum_is_not_finite() | (self.reduce.faults(self.expr.is_null()) > 0)

        count = self.reduce.faults(self.is_missing, self.is_not_finite)
        return self.check(lambda count: count > 0, message, screen if self.dtype.is_float() else None, count=count)

    def check_finite(self) -> Check:
        return self.check_limits(FINITE)

    def check_weights(self) -> Check:
        return self.check_limits(WEIGHTS)

    def check_limits(self, limits: Limits) -> Check:
        """Check that every number keeps to the limits."""

        def message(least: float | None, most: float | None) -> str:
            outside = least if least is not None and least < limits.low else most
            return f"{show(self.name)} must hold {limits.wanted}; found {outside}. {limits.advice}"

        lowest, highest = self.extremes()

        def screen() -> pl.Expr:
            is_low = limits.low > -LARGEST_FLOAT and self.reduce.min(lowest) < limits.low
            return self._sum_is_not_finite() | is_low

        has_screen = limits.high == LARGEST_FLOAT and not self.dtype.is_nested()
        least = self.reduce.beyond(lowest, "least", limits.low, self.is_not_finite)
        most = self.reduce.beyond(highest, "most", limits.high, self.is_not_finite)
        failed = partial(is_outside, limits.low, limits.high)
        return self.check(failed, message, screen if has_screen else None, least=least, most=most)

    def _sum_is_not_finite(self) -> pl.Expr:
        """True if some value is NaN or infinite, and also if their sum overflows."""
        if not self.dtype.is_float():
            return pl.lit(False)
        return ~self.reduce.sum(self.expr if self.dtype == pl.Float32 else self.number()).is_finite()


class Elements(Values):
    """An Array or List column. A row is missing if one of its elements is."""

    @classmethod
    def if_nested(cls, values: Values) -> Values:
        """The column as `Elements` if it holds lists, and otherwise as it is."""
        return cls(**vars(values)) if isinstance(values.dtype, pl.List | pl.Array) else values

    @property
    def lists(self) -> pl.Expr:
        """The column as a List."""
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


def check_total_weight(name: str, total: pl.Expr) -> Check:
    """Fails where the weights of the column `name` sum to a `total` that is too large or too small to compute with."""

    def message(total: float) -> str:
        return (
            f"the weights in {show(name)} sum to {total:.3g}, and Float64 arithmetic needs a sum from "
            f"{_LIGHTEST} to {_HEAVIEST}. Rescale them towards 1, which changes only counts and log-likelihoods."
        )

    return Check(lambda total: (total > 0) & ~total.is_between(_LIGHTEST, _HEAVIEST), message, {"total": total})


def is_outside(low: float, high: float, least: pl.Expr, most: pl.Expr) -> pl.Expr:
    """Whether the `least` of some numbers is below `low`, or the `most` above `high`."""
    # Polars ranks NaN above everything, but a column of only NaN is for the check of missing values.
    return (least < low) | ((most > high) & most.is_not_nan())


def is_number(dtype: pl.DataType) -> bool:
    """Whether the type holds numbers. Booleans count as 0 and 1."""
    return dtype.is_numeric() or dtype == pl.Boolean


def null_or_nan(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Whether each value is missing."""
    return column.is_nan().fill_null(True) if dtype.is_float() else column.is_null()


def require_number(argument: str, value: Any, *, least: float = -math.inf, most: float = math.inf) -> float:
    """An option as a float. It is refused unless it is a finite number from `least` to `most`."""
    number = float(value) if _is_real(value) else math.nan
    if not (math.isfinite(number) and least <= number <= most):
        at_least = f" of at least {least}" if least > -math.inf else ""
        span = f" from {least} to {most}" if most < math.inf else at_least
        raise InputError(f"{argument} must be a finite number{span}; got {show(value)}.")
    return number


def as_column(argument: str, value: Column | float, *, least: float = -math.inf) -> Column:
    """An option that is a column or a finite number of at least `least`. A number becomes a constant column."""
    if isinstance(value, Column):
        return value
    return pl.lit(require_number(argument, value, least=least)).alias(argument)


def require_threshold(threshold: object) -> None:
    """Refuse a threshold that is not a number. It may be infinite, or an integer too large for a float."""
    if not _is_real(threshold) or threshold != threshold:
        advice = " For a threshold per row, pass score >= threshold as the predictions."
        raise InputError(f"threshold must be a number; got {show(threshold)}.{advice * isinstance(threshold, pl.Expr)}")


def _is_real(option: object) -> bool:
    return isinstance(option, Real | Decimal) and not isinstance(option, bool)
