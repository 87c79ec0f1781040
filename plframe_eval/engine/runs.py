"""Sorting keyed rows with NumPy, whose sort of plain integers is several times as fast as any sort of rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plframe_eval.engine.sort_keys import WORD

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = dict[str, Array]
"""Columns of one length. Those up to `word` are the key; the rest travel with it."""

_WORTH_THREADS = 2**19


def sort_rows(parts: Sequence[Run], threads: int = 1) -> Run:
    """The parts' rows in the order of their keys. Rows with equal scores come in any order."""
    rows = concatenate(parts)
    if len(rows[WORD]) < 2:
        return rows
    upper = upper_keys(rows)
    groups, n_groups = _groups([rows[name] for name in upper])
    if len(rows) == len(upper) + 1 and n_groups <= 4:
        return _sort_keys(rows, groups, n_groups, threads)
    if n_groups > 2**32:
        order = np.lexsort([rows[name] for name in (WORD, *reversed(upper))])
    else:
        order = _order(groups, n_groups, rows[WORD] >> 1, threads)
    del groups
    return {name: _take(rows.pop(name), order, threads) for name in list(rows)}


def concatenate(parts: Sequence[Run]) -> Run:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def upper_keys(rows: Run) -> list[str]:
    """The key columns before `word`."""
    names = list(rows)
    return names[: names.index(WORD)]


def _groups(columns: Sequence[Array]) -> tuple[Array, int]:
    """One code per row that sorts as the columns do, and how many codes there can be. Past 2^64 the codes wrap."""
    codes, n_codes = np.zeros(1, np.uint8), 1
    for column in columns:
        least = column.min()
        if (size := int(column.max()) - int(least) + 1) > 1:
            offsets = column - least
            codes = offsets if n_codes == 1 else codes.astype(np.uint64) * np.uint64(size) + offsets.astype(np.uint64)
            n_codes *= size
    return codes, n_codes


def _sort_keys(rows: Run, groups: Array, n_groups: int, threads: int) -> Run:
    """Sort rows that have only key columns and few groups, by sorting each group's words without their positions."""
    ends = []
    if n_groups > 1:
        members = [np.flatnonzero(groups == code) for code in range(n_groups)]
        ends = np.cumsum([len(positions) for positions in members[:-1]]).tolist()
        order = np.concatenate(members)
        del members
        rows = {name: _take(rows.pop(name), order, threads) for name in list(rows)}
    for words in np.split(rows[WORD], ends):
        _sort_in_place(words, threads)
    return rows


def _order(groups: Array, n_groups: int, keys: Array, threads: int) -> Array:
    """The order of (group, key), for keys of 63 bits, which it overwrites.

    Each row's group, leading key bits and position are packed into one integer and sorted. The few rows that the
    leading bits leave out of order are then ordered by their remaining bits in the same way.
    """
    position_bits = (len(keys) - 1).bit_length()
    key_bits = 63 - position_bits - (n_groups - 1).bit_length()
    if key_bits < 4:
        return np.lexsort([keys, np.broadcast_to(groups, keys.shape)])
    keys -= keys.min()
    dropped = max(int(keys.max()).bit_length() - key_bits, 0)
    packed = keys >> dropped
    if n_groups > 1:
        packed |= np.left_shift(groups, key_bits, dtype=np.int64, casting="unsafe")
    packed <<= position_bits
    packed |= np.arange(len(keys), dtype=np.min_scalar_type(-len(keys)))
    _sort_in_place(packed, threads)
    starts_cell = np.empty(len(keys), bool)
    starts_cell[0] = True
    np.greater_equal(packed[1:] ^ packed[:-1], 1 << position_bits, out=starts_cell[1:])
    order = packed
    order &= (1 << position_bits) - 1
    if dropped == 0:
        return order

    shared = ~starts_cell
    shared[:-1] |= shared[1:].copy()
    rows = np.flatnonzero(shared)
    rest, starts_cell = keys.take(order[rows]), starts_cell[rows]
    misplaced = np.flatnonzero((rest[1:] < rest[:-1]) & ~starts_cell[1:])
    if len(misplaced):
        cells = np.cumsum(starts_cell)
        unsorted = np.isin(cells, cells[misplaced], kind="table")
        rows, cells = rows[unsorted], np.cumsum(starts_cell[unsorted]) - 1
        within = _order(cells, int(cells[-1]) + 1, rest[unsorted] & ((1 << dropped) - 1), threads)
        order[rows] = order[rows[within]]
    return order


def _sort_in_place(values: Array, threads: int) -> None:
    if threads < 2 or len(values) < _WORTH_THREADS:
        values.sort()
        return
    middle = len(values) * (threads // 2) // threads
    values.partition(middle)
    with ThreadPoolExecutor(1) as pool:
        lower = pool.submit(_sort_in_place, values[:middle], threads // 2)
        _sort_in_place(values[middle:], threads - threads // 2)
        lower.result()


def _take(values: Array, order: Array, threads: int) -> Array:
    if threads < 2 or len(values) < _WORTH_THREADS:
        return values.take(order)
    result = np.empty_like(values)
    with ThreadPoolExecutor(threads) as pool:
        # Only with a mode other than "raise" does NumPy write straight into the result.
        shares = np.array_split(order, threads), np.array_split(result, threads)
        list(pool.map(lambda positions, out: values.take(positions, out=out, mode="clip"), *shares))
    return result
