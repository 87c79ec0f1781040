"""The memory limit of a call, and the sizes of work that keep within it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from time import monotonic
from typing import Any, Self

import polars as pl

from plframe_eval.errors import InputError, MemoryLimitError, keyword, parameter, show
from plframe_eval.runtime.machine import free_memory

MIB = 2**20
_SIZE = re.compile(r"(?P<number>\d+\.?\d*|\.\d+) ?((?P<prefix>[kmgt])(?P<binary>i)?)?b?")
# The least limit has room for this much work beside Polars on this many threads.
_LEAST_WORKING = 64 * MIB
_FEW_THREADS = 2
# The measured peak for each row that a thread merges.
_BYTES_PER_MERGED_ROW = 400
# A batch cannot be interrupted, and its counts must fit a UInt32.
_MOST_BATCH_ROWS = 2**24
_WIDE_TYPES = {pl.String, pl.Binary, pl.Decimal, pl.Int128, pl.UInt128, pl.List, pl.Map}
# Reading the free memory would be a tenth of a small call, so the calls within this time share one reading.
_SECONDS_PER_READING = 0.05


@dataclass(frozen=True)
class Budget:
    """A call's memory `limit` in bytes, and the part of it that is still free for `working`.

    Each size below is a share of `working`, which leaves room for the measured peak of the step that uses it.
    """

    limit: int
    working: int
    threads: int
    is_default: bool = False
    """Whether the user gave no limit."""
    most_block_rows: int = 2**19
    """The cap on `block_rows`. More would fall out of the processor's cache."""

    @classmethod
    def of(cls, memory_limit: int | str | None, threads: int | None = None) -> Self:
        """The budget for a user's `memory_limit=`, which by default is half of the free memory."""
        threads = threads or pl.thread_pool_size()
        least = _reserve(min(threads, _FEW_THREADS)) + _LEAST_WORKING
        moment = monotonic() // _SECONDS_PER_READING
        limit = max(_free_memory(moment) // 2, least) if memory_limit is None else _bytes(memory_limit)
        if limit < least:
            raise InputError(
                f"{keyword('memory_limit', memory_limit)} is too small to work in. "
                f'The least that would do here is "{least // MIB}MiB".'
            )
        # Many threads read ahead only if the input has as many row groups, so they must not leave the work no room.
        reserve = min(_reserve(threads), limit * 3 // 4)
        return cls(limit, limit - reserve, threads, is_default=memory_limit is None)

    def less(self, used: float) -> Self:
        """The budget that is left once `used` bytes are taken."""
        return replace(self, working=self.working - int(used))

    @property
    def holding(self) -> int:
        """Input of up to this many bytes is kept in memory, so that it is read once."""
        return self.working // 4

    @property
    def run_bytes(self) -> int:
        """The size of the rows sorted at once."""
        return self.working // 8

    @property
    def block_rows(self) -> int:
        """The number of consecutive sorted rows that a thread merges at once."""
        return max(min(self.working // (_BYTES_PER_MERGED_ROW * self.threads), self.most_block_rows), 1)

    def batch_rows(self, row_bytes: int) -> int:
        """The most rows that may be worked on at once."""
        return max(min(self.working // (32 * row_bytes), _MOST_BATCH_ROWS), 1)

    def require(self, needed: float, purpose: str, advice: str = "") -> None:
        """Raise an error that names a large enough limit, unless `needed` bytes are free.

        The message says that the limit is "too little" and then `purpose`, and it ends with `advice`.
        """
        if needed <= self.working:
            return
        # A higher limit sets more aside for Polars, up to its whole reserve.
        more_reserve = max(_reserve(self.threads) - self.limit * 3 // 4, 0)
        least = math.ceil((self.limit - self.working + needed + more_reserve) / MIB)
        name = parameter("memory_limit")
        subject = f"the default {name}, half of the free memory," if self.is_default else name
        raise MemoryLimitError(
            f"{subject} is {self.limit / MIB:,.0f} MiB, too little {purpose}. "
            f"Pass at least {keyword('memory_limit', f'{least}MiB')}{advice}."
        )


def row_bytes(schema: Mapping[str, pl.DataType]) -> int:
    """About how much memory a row takes."""
    return sum(map(_value_bytes, schema.values()))


def _value_bytes(dtype: Any) -> int:
    """About how much memory a value of this type takes. Text and lists are taken to be short."""
    if isinstance(dtype, pl.Array):
        return dtype.size * _value_bytes(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return sum(_value_bytes(field.dtype) for field in dtype.fields)
    return 32 if dtype.base_type() in _WIDE_TYPES else 8


def _reserve(threads: int) -> int:
    """The bytes set aside for Polars' code, and for the row groups that each thread decodes ahead of us."""
    return (128 + 32 * threads) * MIB


@lru_cache(1)
def _free_memory(moment: float) -> int:
    """The free bytes, read once for each `moment`."""
    return free_memory()


def _bytes(limit: int | str) -> int:
    """The bytes that a number, or text such as "1GiB" or "500 MB", stands for."""
    if isinstance(limit, Real) and not isinstance(limit, bool) and math.isfinite(limit):
        return int(limit)
    if isinstance(limit, str) and (size := _SIZE.fullmatch(limit.strip().lower())):
        power = " kmgt".index(size["prefix"] or " ")
        return int(float(size["number"]) * (1024 if size["binary"] else 1000) ** power)
    raise InputError(
        f'{parameter("memory_limit")} must be a number of bytes, or text such as "1GiB"; got {show(limit)}.'
    )
