"""Sorting keyed rows with NumPy, whose sort of plain integers is several times as fast as any sort of rows.

The rows are a `Run` of NumPy columns. Their key is any *upper* columns, such as the slice, and then `word`: an Int64
that holds the score and, in its last bit, the label. Columns after `word` travel with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import sub
from typing import Self

import numpy as np

from plframe_eval.engine.sorting.run_batches import Batch, RunBatches
from plframe_eval.engine.sorting.runs import (
    WORTH_THREADS,
    Array,
    Run,
    concatenate,
    in_chunks,
    key_changes,
    on_threads,
    upper_keys,
)
from plframe_eval.engine.sorting.sort_keys import WORD

_MOST_PACKED_BITS = 58
"""The upper keys and the position may take this much of a packed key, which leaves a few bits for the word."""
_MOST_SHARED = 1 / 16
"""If more rows share their prefix with the next, fetching all words to see which are in order is the quicker way."""


def sort_rows(parts: Sequence[Run], threads: int = 1, *, exact: bool = True) -> Run:
    """The parts' rows in the order of their keys. Rows with equal scores come in any order.

    Unless `exact`, the words may be others, which saves fetching them. Those order, tie and label the rows in the
    same way, but no longer tell their scores and cannot be merged with another run's.
    """
    return _sorted(concatenate(parts, threads), threads, exact=exact)


def sort_batches(n_rows: int, batches: RunBatches[Batch], *, exact: bool) -> Run:
    """As `sort_rows`, for the next batches of `n_rows` in all. It is `exact` anyway if there will be other runs."""
    rows = batches.as_run(n_rows)
    return _sorted(rows, batches.threads, exact=exact or not batches.is_single)


def _sorted(rows: Run, threads: int, *, exact: bool) -> Run:
    """As `sort_rows`, but it uses up the rows."""
    if len(rows[WORD]) < 2:
        return rows
    upper = {name: _BitField.of(rows[name], threads) for name in upper_keys(rows)}
    upper_bits = sum(field.bits for field in upper.values())
    if len(rows) == len(upper) + 1 and not upper_bits:
        # Nothing travels with the words, and nothing comes before them.
        _sort_in_place(rows[WORD], threads)
        return rows
    if upper_bits + len(rows[WORD]).bit_length() <= _MOST_PACKED_BITS:
        return _Packed(rows, upper, threads).sorted(exact=exact)
    order = np.lexsort([rows[name] for name in (WORD, *reversed(upper))])
    return {name: rows.pop(name).take(order) for name in list(rows)}


@dataclass(frozen=True)
class _BitField:
    """The range of a key column, as the `bits` that hold a value's distance from the `least`."""

    least: int
    bits: int

    @classmethod
    def of(cls, column: Array, threads: int) -> Self:
        ends = np.array(in_chunks(lambda chunk: (column[chunk].min(), column[chunk].max()), len(column), threads))
        least = int(ends.min())
        return cls(least, (int(ends.max()) - least).bit_length())


class _Packed:
    """Rows sorted as one Int64 each: a prefix of their key and, in the low bits, their position and label.

    The prefix is the upper keys and as many of the word's leading bits as fit. The few rows that share a prefix may be
    left out of order, and are then sorted by the word's dropped bits in the same way.
    """

    def __init__(self, rows: Run, upper: dict[str, _BitField], threads: int) -> None:
        self._rows = rows
        self._threads = threads
        length = len(rows[WORD])
        self._in_chunks = partial(in_chunks, length=length, threads=threads)
        self._low_bits = (length - 1).bit_length() + 1
        self._low_mask = (1 << self._low_bits) - 1
        # The upper keys fill the bits below the sign, from the top down.
        shifts = list(accumulate((field.bits for field in upper.values()), sub, initial=63))
        self._upper = list(zip(upper, upper.values(), shifts[1:], strict=True))
        word = _BitField.of(rows[WORD], threads)
        # The least word is made even, and the label always dropped, so that both labels of a score share a prefix.
        self._least = np.int64(word.least & ~1)
        self._dropped = max(min(word.bits + 1, 64) - (shifts[-1] - self._low_bits), 1)
        self._keys = np.empty(length, np.int64)

    def sorted(self, *, exact: bool) -> Run:
        """The rows in order, as in `sort_rows`."""
        rows = self._rows
        keys = self._keys
        self._in_chunks(self._pack)
        _sort_in_place(keys, self._threads)
        # This is true for a row that may belong after the next.
        unsure = np.concatenate(self._in_chunks(self._unpack))
        exact = exact or int(np.count_nonzero(unsure)) > _MOST_SHARED * len(keys)
        if exact:
            words = rows[WORD] = self._in_order(rows[WORD])
            unsure &= np.concatenate(self._in_chunks(lambda chunk: (words[1:][chunk] | 1) < words[:-1][chunk]))

        mixed, prefixes = self._sharing_a_prefix(np.flatnonzero(unsure))
        mixed_words = rows[WORD].take(mixed if exact else self._positions(mixed))
        dropped_bits = (mixed_words - self._least) & ((1 << self._dropped) - 1)
        corrected = sort_rows([{"prefix": prefixes, WORD: dropped_bits, "row": mixed}], self._threads)
        keys[mixed] = keys[corrected["row"]]
        if exact:
            rows[WORD][mixed] = rows[WORD][corrected["row"]]
        else:
            rows[WORD] = keys
        for name in list(rows)[len(self._upper) + 1 :]:
            rows[name] = self._in_order(rows[name])
        if not exact:
            # The keys serve as words, once a number for each score has replaced the positions that set ties apart.
            score_numbers = np.cumsum(key_changes(corrected)[:-1]) - 1
            keys[mixed] = (keys[mixed] & (~self._low_mask | 1)) | 2 * score_numbers
        return rows

    def _pack(self, chunk: slice) -> None:
        """Write a chunk's packed keys."""
        words = self._rows[WORD][chunk]
        # As unsigned, a distance is right even where the subtraction wraps round.
        keys = np.subtract(words, self._least, out=self._keys[chunk])
        np.right_shift(keys.view(np.uint64), self._dropped, out=keys.view(np.uint64))
        keys <<= self._low_bits
        keys |= words & 1
        keys |= np.arange(2 * chunk.start, 2 * chunk.stop, 2)
        for name, field, shift in self._upper:
            keys |= np.left_shift(self._rows[name][chunk] - field.least, shift, dtype=np.int64, casting="unsafe")

    def _unpack(self, chunk: slice) -> Array:
        """Write a chunk's upper keys in their new order, and tell which of its rows share a prefix with the next."""
        for name, field, shift in self._upper:
            column = np.right_shift(self._keys[chunk], shift, out=self._rows[name][chunk], casting="unsafe")
            column &= (1 << field.bits) - 1
            column += field.least
        differing: Array = self._keys[1:][chunk] ^ self._keys[:-1][chunk]
        return differing <= self._low_mask

    def _positions(self, rows: slice | Array) -> Array:
        """Where these rows were before the sort."""
        positions: Array = self._keys[rows] & self._low_mask
        positions >>= 1
        return positions

    def _in_order(self, column: Array) -> Array:
        """A column's values in the order of the sorted keys."""
        result = np.empty_like(column)
        # Only with a mode other than "raise" does NumPy write straight into the result.
        self._in_chunks(lambda chunk: column.take(self._positions(chunk), out=result[chunk], mode="clip"))
        return result

    def _sharing_a_prefix(self, rows: Array) -> tuple[Array, Array]:
        """All the rows that have the prefix of one of these rising rows, and a number for each one's prefix."""
        greatest_keys = self._keys[rows] | self._low_mask
        greatest_keys = greatest_keys[np.diff(greatest_keys, prepend=-1) != 0]
        starts = self._keys.searchsorted(greatest_keys - self._low_mask)
        lengths = self._keys.searchsorted(greatest_keys, "right") - starts
        prefixes = np.arange(len(lengths)).repeat(lengths)
        skipped = starts - (np.cumsum(lengths) - lengths)
        return skipped[prefixes] + np.arange(len(prefixes)), prefixes


def _sort_in_place(values: Array, threads: int) -> None:
    """Sort on threads: a partition puts the lower values first, and each side is then sorted on its own."""
    if threads < 2 or len(values) < WORTH_THREADS:
        values.sort()
        return
    middle = len(values) * (threads // 2) // threads
    values.partition(middle)
    halves = [(values[:middle], threads // 2), (values[middle:], threads - threads // 2)]
    on_threads(lambda half: _sort_in_place(*half), halves, 2)
