"""Recognising the reference's frequent numbers after a file or a calculation has rounded them.

A number that many rows share lies on a bin's edge, where a change in its last digit would move all those rows. So
each such number gets *stretches* of the number line, and whatever lies in one is taken to be that number.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.queries.steadiness import steady_map

LEAST_SHARE = 0.005
"""The share of the weight that makes a number frequent. A rarer one cannot move a distance by more than this."""

# A few hundred times the rounding of a Float64, and more than is lost by printing 15 digits.
_NOISE = 1e-13
# As many as `round(4)` leaves of a share. A number with fewer digits is taken to be exact.
_FEWEST_DIGITS = 4
_MOST_DIGITS = 15
# Rounding never explains more than this share of the distance to the next frequent number.
_MOST_OF_GAP = 1e-3


def stretches(frequent: Sequence[float]) -> pl.DataFrame:
    """`low, high, number`, ascending: what lies from `low` to `high` stands for that one of these ascending numbers."""
    forms = {number: set(_rounded(number)) for number in frequent if math.isfinite(number)}
    numbers = _distinct(forms)
    gaps = np.diff([-math.inf, *numbers, math.inf])
    rows = []
    for number, gap in zip(numbers, np.minimum(gaps[:-1], gaps[1:]), strict=True):
        room = gap * _MOST_OF_GAP
        # One stretch lies around the number, and each rounded form that is farther off is a stretch of its own.
        reach = max(_noise(number), min(_lost_digits(number), room))
        rows.append((number - reach, number + reach, number))
        rows += [(form, form, number) for form in forms[number] if reach < abs(form - number) <= room]
    return pl.DataFrame(sorted(rows), dict.fromkeys(["low", "high", "number"], pl.Float64), orient="row")


def restored(column: pl.Expr, table: pl.DataFrame) -> pl.Expr:
    """The column with each number in one of the `stretches` replaced by the number that it stands for."""
    return steady_map([column], partial(_restored, table), pl.Float64(), elementwise=True).alias(name_of(column))


def _restored(table: pl.DataFrame, inputs: Sequence[pl.Series]) -> pl.Series:
    """`restored` for one batch of the column."""
    (values,) = inputs
    nearest = table[(table["low"].search_sorted(values, "right").cast(pl.Int64) - 1).clip(0)]
    is_inside = ((values >= nearest["low"]) & (values <= nearest["high"])).fill_null(False)
    return nearest["number"].zip_with(is_inside, values)


def _distinct(forms: Mapping[float, set[float]]) -> list[float]:
    """The ascending numbers, each in its longest spelling if the reference has several. `forms` are their roundings."""
    numbers: list[float] = []
    for number in forms:
        if numbers and numbers[-1] in forms[number]:
            numbers[-1] = number
        elif not numbers or not (number in forms[numbers[-1]] or number - numbers[-1] <= _noise(numbers[-1])):
            numbers.append(number)
    return numbers


def _noise(number: float) -> float:
    """How far arithmetic may have moved the number. Whole numbers, however large, stay apart."""
    return min(abs(number) * _NOISE, 0.25)


def _lost_digits(number: float) -> float:
    """How far the number may be from what it was, if it has been rounded itself."""
    _, digits, exponent = Decimal(repr(number)).as_tuple()
    if number.is_integer() or len(digits) < _FEWEST_DIGITS:
        return 0.0
    of_float32 = float(abs(np.spacing(np.float32(number)))) / 2 if number in _as_float32(number) else 0.0
    return 10.0 ** int(exponent) / 2 + of_float32


def _rounded(number: float) -> Iterator[float]:
    """The number as files hold it: with fewer digits, or as a Float32."""
    if not number.is_integer():
        yield from (float(f"{number:.{digits}g}") for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1))
        yield from _as_float32(number)


@np.errstate(all="ignore")
def _as_float32(number: float) -> list[float]:
    """The nearest Float32: exactly, and as it is printed."""
    narrow = np.float32(number)
    return [float(narrow), float(str(narrow))]
