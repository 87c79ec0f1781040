"""Recognising the reference's frequent numbers after a file or a calculation has rounded them.

A number that many rows share lies on a bin's edge, where a change in its last digit would move all those rows. So
each such number gets *stretches* of the number line, and whatever lies in one is taken to be that number.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.queries.steadiness import steady_map

LEAST_SHARE = 0.005
"""The share of the weight that makes a number frequent. A rarer one cannot move a distance by more than this."""

# A few hundred times the rounding of a Float64, and more than is lost by printing 15 digits.
_NOISE = 1e-13
# As many as `round(4)` leaves of a share. A number with fewer digits is taken to be exact.
_FEWEST_DIGITS = 4
_MOST_DIGITS = 15
# No rounding to that many digits moves a number by this share of itself.
_MOST_ROUNDING = 10.0 ** (1 - _FEWEST_DIGITS)
# Rounding never explains more than this share of the distance to the next frequent number.
_MOST_OF_GAP = 1e-3


@dataclass(frozen=True, eq=False)
class Spellings:
    """The reference's frequent numbers, and how far from each another spelling of it may lie."""

    numbers: Array
    rooms: Array
    """The most that rounding may explain, given the distance to the next number."""
    bounds: Array
    """The two ends of each number's neighbourhood, ascending. It holds all of the number's stretches."""

    @classmethod
    def of(cls, frequent: Sequence[float]) -> Self:
        """From the frequent numbers, ascending."""
        numbers = np.array(_distinct(filter(math.isfinite, frequent)))
        gaps = np.diff(np.concatenate([[-math.inf], numbers, [math.inf]]))
        rooms = np.minimum(gaps[:-1], gaps[1:]) * _MOST_OF_GAP
        reach = np.maximum(_noise(numbers), np.minimum(rooms, abs(numbers) * _MOST_ROUNDING))
        ends = np.column_stack([np.nextafter(numbers - reach, -math.inf), numbers + reach])
        return cls(numbers, rooms, np.maximum.accumulate(ends.ravel()))

    def suspects(self, values: Array) -> Array:
        """The values that are near a frequent number, and are not that number. Equal values should be adjacent."""
        values = np.append(values[:1], values[1:][values[1:] != values[:-1]])
        places = self.bounds.searchsorted(values)
        is_near = places % 2 == 1
        suspects: Array = values[is_near][values[is_near] != self.numbers[places[is_near] // 2]]
        return suspects

    def stretches(self, suspects: Array) -> pl.DataFrame | None:
        """`low, high, number`, ascending: what lies from `low` to `high` stands for that number.

        Only the numbers near these suspects have rows. If none of those is another spelling, there is no table.
        """
        rows = []
        for place in set((self.bounds.searchsorted(suspects) // 2).tolist()):
            number = float(self.numbers[place])
            room = self.rooms[place]
            # One stretch lies around the number, and each rounded form that is farther off is a stretch of its own.
            reach = max(float(_noise(number)), min(_lost_digits(number), room))
            rows.append((number - reach, number + reach, number))
            rows += [(form, form, number) for form in set(_rounded(number)) if reach < abs(form - number) <= room]
        if not any(((suspects >= low) & (suspects <= high)).any() for low, high, _ in rows):
            return None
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


def _distinct(frequent: Iterable[float]) -> list[float]:
    """The ascending numbers, each in its longest spelling if the reference has several."""
    numbers: list[float] = []
    for number in frequent:
        if not numbers or number - numbers[-1] > abs(number) * _MOST_ROUNDING:
            numbers.append(number)
        elif numbers[-1] in _rounded(number):
            numbers[-1] = number
        elif number not in _rounded(numbers[-1]) and number - numbers[-1] > _noise(numbers[-1]):
            numbers.append(number)
    return numbers


def _noise(numbers: Array | float) -> Array:
    """How far arithmetic may have moved each number. Whole numbers, however large, stay apart."""
    noise: Array = np.minimum(np.abs(numbers) * _NOISE, 0.25)
    return noise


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
