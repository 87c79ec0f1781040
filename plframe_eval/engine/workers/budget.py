"""The memory limit, and the sizes of work that keep within it."""

import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from time import monotonic
from typing import Self, cast

import polars as pl

from plframe_eval.errors import InputError, MemoryLimitError, keyword, parameter, show
from plframe_eval.runtime.machine import free_memory

MIB = 2**20
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": MIB, "gi": 2**30, "ti": 2**40}
_LEAST_WORKING = 64 * MIB
_FEW_THREADS = 2


@dataclass(frozen=True)
class Budget:
    """A call's memory `limit`, and the part of it still free for `working`. The factors below are measured peaks."""

    limit: int
    working: int
    threads: int
    given: bool = True
    most_block_rows: int = 2**19
    """Larger blocks would fall out of the processor's cache."""

    @classmethod
    def of(cls, memory_limit: int | str | None, threads: int | None = None) -> Self:
        threads = threads or pl.thread_pool_size()
        least = _reserve(min(threads, _FEW_THREADS)) + _LEAST_WORKING
        limit = max(_free_memory() // 2, least) if memory_limit is None else _bytes(memory_limit)
        if limit < least:
            raise InputError(
                f"{keyword('memory_limit', memory_limit)} is too small to work in. "
                f'The least that would do here is "{least // MIB}MiB".'
            )
        # Many threads read ahead only if the input has as many row groups, so they must not leave the work no room.
        reserve = min(_reserve(threads), limit * 3 // 4)
        return cls(limit, limit - reserve, threads, given=memory_limit is not None)

    def less(self, used: float) -> Self:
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
        """The number of rows that a thread merges at once."""
        return max(min(self.working // (400 * self.threads), self.most_block_rows), 1)

    def batch_rows(self, row_bytes: int) -> int:
        """The number of rows read at once."""
        return max(min(self.working // (32 * row_bytes), 2**21), 1)

    def require(self, needed: float, purpose: str, advice: str = "") -> None:
        """Raise an error that names a large enough limit, unless `needed` bytes are free."""
        if needed <= self.working:
            return
        # A higher limit sets more aside for Polars, up to its whole reserve.
        more_reserve = max(_reserve(self.threads) - self.limit * 3 // 4, 0)
        least = math.ceil((self.limit - self.working + needed + more_reserve) / MIB)
        name = parameter("memory_limit")
        which = name if self.given else f"the default {name}, half of the free memory,"
        raise MemoryLimitError(
            f"{which} is {self.limit / MIB:,.0f} MiB, too little {purpose}. "
            f"Pass at least {keyword('memory_limit', f'{least}MiB')}{advice}."
        )


def _reserve(threads: int) -> int:
    """For Polars' code, and the row groups that it decodes ahead of us."""
    return (128 + 32 * threads) * MIB


def _free_memory() -> int:
    """The calls within a twentieth of a second share one reading, which would be a tenth of each small call."""
    return _free_in(int(monotonic() * 20))


@lru_cache(1)
def _free_in(moment: int) -> int:
    return free_memory()


def row_bytes(schema: pl.Schema) -> int:
    """About how much memory a row takes."""
    return sum(_width(dtype) for dtype in schema.values())


def _width(dtype: pl.DataType) -> int:
    if isinstance(dtype, pl.Array):
        return dtype.size * _width(cast(pl.DataType, dtype.inner))
    if isinstance(dtype, pl.Struct):
        return row_bytes(pl.Schema(dtype.to_schema()))
    return 32 if dtype in (pl.String, pl.Binary, pl.Decimal, pl.Int128, pl.UInt128) or dtype.is_nested() else 8


def _bytes(limit: int | str) -> int:
    if isinstance(limit, Real) and not isinstance(limit, bool) and math.isfinite(limit):
        return int(limit)
    if isinstance(limit, str) and (size := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmgt]i?)?b?", limit.strip().lower())):
        return int(float(size[1]) * _UNITS[size[2] or ""])
    raise InputError(
        f'{parameter("memory_limit")} must be a number of bytes, or text such as "1GiB"; got {show(limit)}.'
    )
