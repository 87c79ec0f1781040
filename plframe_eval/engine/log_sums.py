"""Sums of terms with logarithms or fractional powers, such as a deviance, at which NumPy can be twice as fast.

The formula is still written once, as a Polars expression. That is taken apart into *steps*, each a NumPy function of
earlier ones, which run on a chunk of rows at a time. A step is recognised by building it anew from its operands and
comparing the two expressions. So whatever is not listed here is left to Polars, and can never be misread.
`benchmarks/fast_paths.py` measures the gain.
"""

import operator
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.lib.introspect import opt_func_info

from plframe_eval.engine.sorting.runs import Array, on_threads
from plframe_eval.inputs.reducer import Total, columns_read

LEAST_ROWS = 2**20
"""With fewer rows, taking a new term apart costs more than it saves."""
# A step's values take half a MiB. Smaller chunks would keep the threads waiting for each other to call NumPy.
_CHUNK = 2**16
# Each NumPy call holds Python's lock for a moment, so its gain cannot grow with the threads as Polars' does.
_MOST_THREADS = 4
# How the functions that are worth it print. Polars is the quicker at plain arithmetic, and at squares.
_SLOW_IN_POLARS = re.compile(r"\.log(1p)?\(|\.pow\(\[dyn float")
_PLAIN_NUMBERS = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8)


class _Operation(NamedTuple):
    """One function in both libraries, with the same result for NaN too. NumPy's is given an array as `out`."""

    in_polars: Callable[..., pl.Expr]
    in_numpy: Callable[..., Any]


_BY_OPERANDS = {
    1: [_Operation(pl.Expr.abs, np.abs), _Operation(operator.neg, np.negative), _Operation(pl.Expr.log1p, np.log1p)],
    2: [
        _Operation(operator.add, np.add),
        _Operation(operator.sub, np.subtract),
        _Operation(operator.mul, np.multiply),
        _Operation(operator.truediv, np.divide),
        _Operation(lambda value, _: value.log(), lambda value, _, out: np.log(value, out=out)),
        _Operation(lambda value, _: value.clip(0), lambda value, _, out: value.clip(0, np.inf, out=out)),
        _Operation(lambda value, _: value != 0, lambda value, _, out: value != 0),
        # Polars ranks NaN above all numbers.
        _Operation(lambda value, _: value > 0, lambda value, _, out: ~(value <= 0)),
        _Operation(operator.pow, np.power),
        _Operation(pl.min_horizontal, np.fmin),
    ],
    3: [
        _Operation(
            lambda chosen, other, mask: pl.when(mask).then(chosen).otherwise(other),
            lambda chosen, other, mask, out: np.where(mask, chosen, other),
        )
    ],
}


def log_sum(total: Total, rows: pl.DataFrame) -> float | None:
    """The total of the rows, if it is such a sum and its columns have no nulls. Otherwise None."""
    if total.kind != "sum" or not _SLOW_IN_POLARS.search(str(total.term)) or not _is_quicker_here():
        return None
    rows = pl.DataFrame([rows[name] for name in columns_read([total.term])])
    if any(column.has_nulls() for column in rows) or (steps := _steps_of(total, tuple(rows.schema.items()))) is None:
        return None
    threads = pl.thread_pool_size()
    share = -(-rows.height // threads)
    return sum(on_threads(steps.sum, list(rows.iter_slices(share)), threads))


@dataclass(eq=False)
class _Steps:
    """A term as NumPy calls. Each distinct part of it has a number, and is a column, a constant or a call."""

    schema: pl.Schema
    numbers: dict[Hashable, int] = field(default_factory=dict)
    columns: dict[int, str] = field(default_factory=dict)
    constants: dict[int, float] = field(default_factory=dict)
    calls: dict[int, tuple[Callable[..., Array], list[int]]] = field(default_factory=dict)
    """Each call's function and operands. Operands come before the calls that read them, and the whole term last."""

    def add(self, part: pl.Expr, dtype: type[pl.DataType] = pl.Float64) -> bool:
        """Add a part that must have this type, after its operands. False if NumPy might compute it otherwise."""
        is_constant = part.meta.is_literal() and part.meta.is_scalar()
        if not (is_constant or self._dtype(part) == dtype):
            return False
        if part.meta in self.numbers:
            return True
        number = self.numbers[part.meta] = len(self.numbers)
        if is_constant:
            self.constants[number] = pl.select(part).item()
            return type(self.constants[number]) in (int, float)
        names = part.meta.root_names()
        if len(names) == 1 and any(map(part.meta.eq, [pl.col(*names), pl.col(*names).cast(pl.Float64)])):
            self.columns[number] = names[0]
            return self.schema[names[0]] in _PLAIN_NUMBERS
        operands = part.meta.pop()[::-1]
        dtypes = [pl.Float64, pl.Float64, pl.Boolean]
        for operation in _BY_OPERANDS.get(len(operands), []):
            if names and operation.in_polars(*operands).meta.eq(part) and all(map(self.add, operands, dtypes)):
                self.calls[number] = operation.in_numpy, [self.numbers[operand.meta] for operand in operands]
                return True
        return False

    def sum(self, rows: pl.DataFrame) -> float:
        """The term's sum over the rows."""
        arrays = self._arrays()
        columns = {number: rows[name] for number, name in self.columns.items()}
        values: dict[int, Any] = {number: float(constant) for number, constant in self.constants.items()}
        total = 0.0
        # As in Polars, an undefined value is silently NaN or infinite. The metric's checks will find it.
        with np.errstate(all="ignore"):
            for start in range(0, rows.height, _CHUNK):
                for number, column in columns.items():
                    values[number] = column.slice(start, _CHUNK).to_numpy().astype(np.float64, copy=False)
                for number, (function, operands) in self.calls.items():
                    out = arrays[number][: rows.height - start]
                    values[number] = function(*(values[operand] for operand in operands), out=out)
                total += float(values[0].sum())
        return total

    def _arrays(self) -> dict[int, Array]:
        """Where each call writes: over an operand that nothing reads later, so that the work stays in the cache."""
        last_reader = {operand: number for number, (_, operands) in self.calls.items() for operand in operands}
        arrays: dict[int, Array] = {}
        for number, (_, operands) in self.calls.items():
            spent = [arrays[operand] for operand in operands if operand in arrays and last_reader[operand] == number]
            arrays[number] = spent[0] if spent else np.empty(_CHUNK)
        return arrays

    def _dtype(self, part: pl.Expr) -> pl.DataType:
        return pl.LazyFrame(schema=self.schema).select(part).collect_schema().dtypes()[0]


@lru_cache
def _steps_of(total: Total, schema: tuple[tuple[str, pl.DataType], ...]) -> _Steps | None:
    """The steps of a sum of these columns, or None if it has one that is not listed."""
    steps = _Steps(pl.Schema(schema))
    return steps if steps.add(_with_zeros(total.term.meta.undo_aliases())) and steps.calls else None


@cache
def _is_quicker_here() -> bool:
    """Whether NumPy has vector instructions for logarithms here, as with AVX-512, and Polars has few threads."""
    loops = opt_func_info("^log1p$", "float64").get("log1p", {})
    has_vector_logs = any(not loop["current"].startswith("baseline") for loop in loops.values())
    return has_vector_logs and pl.thread_pool_size() <= _MOST_THREADS


def _with_zeros(term: pl.Expr) -> pl.Expr:
    """A term that is null in the rows that don't count, with 0 there instead. The sum is the same."""
    operands = term.meta.pop()
    if len(operands) == 3 and (masked := pl.when(operands[0]).then(operands[2])).meta.eq(term):
        return masked.otherwise(0.0)
    return term
