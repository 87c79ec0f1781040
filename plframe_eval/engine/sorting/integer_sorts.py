"""Sorting keyed rows with NumPy, whose sort of plain integers is several times as fast as any sort of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import sub
from typing import Self

import numpy as np

from plframe_eval.engine.sorting.portions import Chunk, Portions
from plframe_eval.engine.sorting.runs import Array, Run, concatenate, key_changes, upper_keys
from plframe_eval.engine.sorting.sort_keys import WORD
from plframe_eval.engine.sorting.strips import WORTH_THREADS, in_strips, on_threads


def sort_rows(parts: Sequence[Run], threads: int = 1, *, exact: bool = True) -> Run:
    """The parts' rows in the order of their keys. Rows with equal scores come in any order.

    Unless `exact`, the words may be others, which saves fetching them. Those order, tie and label the rows in the
    same way, but no longer tell their scores and cannot be merged with another run's.
    """
    return _sorted(concatenate(parts, threads), threads, exact=exact)


def sort_portion(n_rows: int, portions: Portions[Chunk], *, exact: bool) -> Run:
    """As `sort_rows`, for the next portion of `n_rows` in all. It is `exact` anyway if there are other portions."""
    rows = portions.as_run(n_rows)
    return _sorted(rows, portions.threads, exact=exact or not portions.is_single)


def _sorted(rows: Run, threads: int, *, exact: bool) -> Run:
    """As `sort_rows`, but it uses up the rows."""
    if len(rows[WORD]) < 2:
        return rows
    upper = {name: _Field.of(rows[name], threads) for name in upper_keys(rows)}
    upper_bits = sum(field.bits for field in upper.values())
    if len(rows) == len(upper) + 1 and upper_bits <= 2:
        return _sort_keys(rows, upper, threads)
    if upper_bits + len(rows[WORD]).bit_length() < 59:
        return _Packed(rows, upper, threads).sorted(exact=exact)
    order = np.lexsort([rows[name] for name in (WORD, *reversed(upper))])
    return {name: rows.pop(name).take(order) for name in list(rows)}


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


def _sort_keys(rows: Run, upper: dict[str, _Field], threads: int) -> Run:
    """Sort rows that have only key columns and few groups, by sorting each group's words without their positions."""
    ends = []
    if bits := sum(field.bits for field in upper.values()):
        groups = np.zeros(len(rows[WORD]), np.uint8)
        for name, field in upper.items():
            groups <<= field.bits
            groups |= (rows[name] - field.least).astype(np.uint8, copy=False)
        members = [np.flatnonzero(groups == code) for code in range(2**bits)]
        ends = np.cumsum([len(positions) for positions in members[:-1]]).tolist()
        order = np.concatenate(members)
        del members
        rows = {name: _taken(rows.pop(name), order.__getitem__, threads) for name in list(rows)}
    for words in np.split(rows[WORD], ends):
        _sort_in_place(words, threads)
    return rows


class _Packed:
    """Rows sorted as one integer each: their cell and, in the low bits, their position and label.

    A cell is the upper keys and the leading bits of the word. The few rows that their cells leave out of order are
    then sorted by the remaining bits in the same way.
    """

    def __init__(self, rows: Run, upper: dict[str, _Field], threads: int) -> None:
        self._rows, self._threads, self._length = rows, threads, len(rows[WORD])
        self._low_bits = (self._length - 1).bit_length() + 1
        self._low = (1 << self._low_bits) - 1
        shifts = list(accumulate((field.bits for field in upper.values()), sub, initial=63))
        self._upper = list(zip(upper, upper.values(), shifts[1:], strict=True))
        word = _Field.of(rows[WORD], threads)
        # The least word is made even, so that both labels of a score fall into one cell.
        self._least = np.int64(word.least & ~1)
        self._dropped = max(min(word.bits + 1, 64) - (shifts[-1] - self._low_bits), 1)
        self._keys = np.empty(self._length, np.int64)

    def sorted(self, *, exact: bool) -> Run:
        rows, keys, threads = self._rows, self._keys, self._threads
        in_strips(self._pack, self._length, threads)
        _sort_in_place(keys, threads)
        doubtful = np.concatenate(in_strips(self._unpack, self._length, threads))
        if exact := exact or int(np.count_nonzero(doubtful)) > self._length // 16:
            words = rows[WORD] = _taken(rows[WORD], self._positions, threads)
            doubtful &= np.concatenate(in_strips(lambda at: words[1:][at] | 1 < words[:-1][at], self._length, threads))
        mixed, cells = self._cells_of(np.flatnonzero(doubtful))
        rest = (rows[WORD].take(mixed if exact else self._positions(mixed)) - self._least) & ((1 << self._dropped) - 1)
        within = sort_rows([{"cell": cells, WORD: rest, "row": mixed}], threads)
        keys[mixed] = keys[within["row"]]
        if exact:
            rows[WORD][mixed] = rows[WORD][within["row"]]
        else:
            rows[WORD] = keys
        for name in list(rows)[len(self._upper) + 1 :]:
            rows[name] = _taken(rows[name], self._positions, threads)
        if not exact:
            # The keys serve as words, once a number for each score has replaced the positions that set ties apart.
            keys[mixed] = keys[mixed] & (~self._low | 1) | 2 * np.cumsum(key_changes(within)[:-1]) - 2
        return rows

    def _pack(self, at: slice) -> None:
        words = self._rows[WORD][at]
        # As unsigned, a distance is right even where the subtraction wraps round.
        keys = np.subtract(words, self._least, out=self._keys[at])
        np.right_shift(keys.view(np.uint64), self._dropped, out=keys.view(np.uint64))
        keys <<= self._low_bits
        keys |= words & 1
        keys |= np.arange(2 * at.start, 2 * at.stop, 2)
        for name, field, shift in self._upper:
            keys |= np.left_shift(self._rows[name][at] - field.least, shift, dtype=np.int64, casting="unsafe")

    def _unpack(self, at: slice) -> Array:
        """Write a strip's upper keys in their new order, and tell which of its rows share a cell with the next."""
        for name, field, shift in self._upper:
            column = np.right_shift(self._keys[at], shift, out=self._rows[name][at], casting="unsafe")
            column &= (1 << field.bits) - 1
            column += field.least
        differing: Array = self._keys[1:][at] ^ self._keys[:-1][at]
        return differing <= self._low

    def _positions(self, at: slice | Array) -> Array:
        """Where these rows were before the sort."""
        positions: Array = self._keys[at] & self._low
        positions >>= 1
        return positions

    def _cells_of(self, rows: Array) -> tuple[Array, Array]:
        """All the rows in the cells of these rising ones, and a number for each one's cell."""
        lasts = self._keys[rows] | self._low
        lasts = lasts[np.diff(lasts, prepend=-1) != 0]
        starts = self._keys.searchsorted(lasts - self._low)
        lengths = self._keys.searchsorted(lasts, "right") - starts
        cells = np.arange(len(lengths)).repeat(lengths)
        return (starts - (np.cumsum(lengths) - lengths))[cells] + np.arange(len(cells)), cells


def _sort_in_place(values: Array, threads: int) -> None:
    if threads < 2 or len(values) < WORTH_THREADS:
        values.sort()
        return
    middle = len(values) * (threads // 2) // threads
    values.partition(middle)
    halves = [(values[:middle], threads // 2), (values[middle:], threads - threads // 2)]
    on_threads(lambda half: _sort_in_place(*half), halves, 2)


def _taken(values: Array, positions: Callable[[slice], Array], threads: int) -> Array:
    """The values in a new order, given each strip's old `positions`."""
    result = np.empty_like(values)
    # Only with a mode other than "raise" does NumPy write straight into the result.
    in_strips(lambda at: values.take(positions(at), out=result[at], mode="clip"), len(values), threads)
    return result
