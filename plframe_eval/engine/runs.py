"""Sorting keyed rows with NumPy, whose sort of plain integers is several times as fast as any sort of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.engine.sort_keys import WORD
from plframe_eval.engine.strips import WORTH_THREADS, in_strips, on_threads

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = dict[str, Array]
"""Columns of one length. Those up to `word` are the key; the rest travel with it."""


def sort_rows(parts: Sequence[Run], threads: int = 1, *, exact: bool = True) -> Run:
    """The parts' rows in the order of their keys. Rows with equal scores come in any order.

    Unless `exact`, words may lose low bits, which saves fetching them. They still order, tie and label the rows as
    before, but no longer tell their scores and cannot be merged with another run's.
    """
    rows = concatenate(parts, threads)
    if len(rows[WORD]) < 2:
        return rows
    upper = {name: _Field.of(rows[name], threads) for name in upper_keys(rows)}
    upper_bits = sum(field.bits for field in upper.values())
    if len(rows) == len(upper) + 1 and upper_bits <= 2:
        return _sort_keys(rows, upper, threads)
    position_bits = (len(rows[WORD]) - 1).bit_length()
    if upper_bits + position_bits < 59:
        return _sort_packed(rows, upper, position_bits, threads, exact=exact)
    order = np.lexsort([rows[name] for name in (WORD, *reversed(upper))])
    return {name: rows.pop(name).take(order) for name in list(rows)}


def sort_frames(frames: Sequence[pl.DataFrame], threads: int = 1, *, exact: bool = True) -> Run:
    """As `sort_rows`. The frames' chunks are copied once, straight into the run."""
    parts = [chunk for frame in frames for chunk in _chunks(frame)]
    return sort_rows([{column.name: column.to_numpy() for column in part} for part in parts], threads, exact=exact)


def concatenate(parts: Sequence[Run], threads: int = 1) -> Run:
    """A new run of the parts' rows."""
    starts = list(accumulate((len(part[WORD]) for part in parts), initial=0))
    rows = {name: np.empty(starts[-1], np.result_type(*{part[name].dtype for part in parts})) for name in parts[0]}

    def copy(number: int) -> None:
        for name, column in parts[number].items():
            rows[name][starts[number] : starts[number + 1]] = column

    on_threads(copy, range(len(parts)), threads if starts[-1] >= WORTH_THREADS else 1)
    return rows


def upper_keys(rows: Run) -> list[str]:
    """The key columns before `word`."""
    names = list(rows)
    return names[: names.index(WORD)]


def _chunks(frame: pl.DataFrame) -> list[pl.DataFrame]:
    if frame.height < WORTH_THREADS:
        return [frame]
    lengths = max((column.chunk_lengths() for column in frame), key=len)
    return [frame.slice(start, length) for start, length in zip(accumulate(lengths, initial=0), lengths, strict=False)]


@dataclass(frozen=True)
class _Field:
    """The range of a key column, as the `bits` that hold a value's distance from the `least`."""

    least: int
    bits: int

    @classmethod
    def of(cls, column: Array, threads: int) -> Self:
        ends = in_strips(lambda at: (int(column[at].min()), int(column[at].max())), len(column), threads)
        least = min(low for low, _ in ends)
        return cls(least, (max(high for _, high in ends) - least).bit_length())


def _codes(rows: Run, upper: dict[str, _Field], at: slice, dtype: type[np.integer]) -> Array:
    """For some rows, one number that sorts as the `upper` columns do."""
    codes = np.zeros(len(rows[WORD][at]), dtype)
    for name, field in upper.items():
        codes <<= field.bits
        codes |= (rows[name][at] - field.least).astype(dtype, copy=False)
    return codes


def _sort_keys(rows: Run, upper: dict[str, _Field], threads: int) -> Run:
    """Sort rows that have only key columns and few groups, by sorting each group's words without their positions."""
    ends = []
    if bits := sum(field.bits for field in upper.values()):
        groups = _codes(rows, upper, slice(None), np.uint8)
        members = [np.flatnonzero(groups == code) for code in range(2**bits)]
        ends = np.cumsum([len(positions) for positions in members[:-1]]).tolist()
        order = np.concatenate(members)
        del members
        rows = {name: _taken(rows.pop(name), order, -1, threads) for name in list(rows)}
    for words in np.split(rows[WORD], ends):
        _sort_in_place(words, threads)
    return rows


def _sort_packed(rows: Run, upper: dict[str, _Field], position_bits: int, threads: int, *, exact: bool) -> Run:
    """Sort rows by packing each one's cell, label and position into one integer.

    A cell is the upper keys and the leading bits of the word. The few cells whose rows end up out of order are then
    sorted by the remaining bits in the same way.
    """
    words, travelling = rows[WORD], list(rows)[len(upper) + 1 :]
    word, word_bits = _Field.of(words, threads), 62 - position_bits - sum(field.bits for field in upper.values())
    # The least word is made even, so that both labels of a score fall into one cell.
    least, dropped = np.int64(word.least & ~1), max(min(word.bits + 1, 64) - word_bits, 1)
    packed, positions = np.empty(len(words), np.int64), (1 << position_bits) - 1

    def pack(at: slice) -> None:
        # As unsigned, a distance is right even where the subtraction wraps round.
        key = np.subtract(words[at], least, out=packed[at])
        np.right_shift(key.view(np.uint64), dropped, out=key.view(np.uint64))
        if upper:
            key |= _codes(rows, upper, at, np.int64) << word_bits
        key <<= 1
        key |= words[at] & 1
        key <<= position_bits
        key |= np.arange(at.start, at.stop)

    def unpack(at: slice) -> Array:
        """Write a strip's keys, and return those of its cells that are out of order."""
        shift = 63
        for name, field in upper.items():
            shift -= field.bits
            rows[name][at] = ((packed[at] >> shift) & ((1 << field.bits) - 1)) + field.least
        # With a neighbour on either side, since a cell may go on beyond the strip.
        keys = packed[max(at.start - 1, 0) : at.stop + 1]
        cells = keys >> (position_bits + 1)
        pairs = np.flatnonzero(cells[1:] == cells[:-1])
        if exact or len(pairs) > len(keys) // 4:
            found = words.take(keys & positions, mode="clip")
        else:
            found = ((cells & ((1 << word_bits) - 1)) << dropped) + least + ((keys >> position_bits) & 1)
            for sharing in pairs, pairs + 1:
                found[sharing] = words.take(keys[sharing] & positions)
        rows[WORD][at] = found[min(at.start, 1) :][: at.stop - at.start]
        return _without_repeats(cells[pairs[found[pairs + 1] >> 1 < found[pairs] >> 1]])

    in_strips(pack, len(packed), threads)
    _sort_in_place(packed, threads)
    rows[WORD] = np.empty_like(words)
    unsorted = _without_repeats(np.concatenate(in_strips(unpack, len(packed), threads))) << (position_bits + 1)
    words = rows[WORD]  # Frees the unsorted ones.
    for name in travelling:
        rows[name] = _taken(rows[name], packed, positions, threads)
    if len(unsorted):
        starts = packed.searchsorted(unsorted)
        lengths = packed.searchsorted(unsorted + (2 * positions + 1), "right") - starts
        mixed = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        rest = (words[mixed] - least) & ((1 << dropped) - 1)
        within = sort_rows([{"cell": np.arange(len(lengths)).repeat(lengths), WORD: rest, "row": mixed}], threads)
        for name in WORD, *travelling:
            rows[name][mixed] = rows[name][within["row"]]
    return rows


def _without_repeats(rising: Array) -> Array:
    return rising.compress(np.diff(rising, prepend=-1) != 0)


def _sort_in_place(values: Array, threads: int) -> None:
    if threads < 2 or len(values) < WORTH_THREADS:
        values.sort()
        return
    middle = len(values) * (threads // 2) // threads
    values.partition(middle)
    halves = [(values[:middle], threads // 2), (values[middle:], threads - threads // 2)]
    on_threads(lambda half: _sort_in_place(*half), halves, 2)


def _taken(values: Array, order: Array, mask: int, threads: int) -> Array:
    """The values at the positions that the `mask` picks from the bits of `order`."""
    result = np.empty_like(values)
    # Only with a mode other than "raise" does NumPy write straight into the result.
    in_strips(lambda at: values.take(order[at] & mask, out=result[at], mode="clip"), len(values), threads)
    return result
