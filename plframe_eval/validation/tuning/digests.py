"""Digests of all that a score depends on, the same in every process.

Two things that differ must never share a digest. Two that are the same may fail to, which only costs a fit.
"""

import dataclasses
import hashlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import BATCH_ROWS, Table
from plframe_eval.models.learner import Learner, described
from plframe_eval.splits.plans.plan import Cells, Split
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.tuning.space import Distribution, is_distribution


def digest_of(thing: object) -> str:
    """Of a model, a metric or plain data. It covers the code of the user's own functions and classes."""
    found = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=found.update)).dump(thing)
    except Exception as error:
        raise InputError(
            f"storage= must tell one model and metric from another, which takes pickling them. {described(error)}"
        ) from error
    return found.hexdigest()


def study_name(rows: FitRows, splits: Sequence[Split], scorer: Scorer, *, has_blocks: bool) -> str:
    """A name that changes with the columns' values, the splits and those nested in them, the metric and its options."""
    table = rows.table

    def of_cells(cells: Cells) -> str:
        return table.cached(("digest", cells), lambda: digest_of([cells.codes, cells.labels, cells.copies]))

    parts = [(of_cells(split.cells), split.layout, split.available, split.tested, split.roles) for split in splits]
    data = table.cached("digest", lambda: _of_table(table))
    return f"plframe_eval {digest_of([data, parts, scorer, rows.call.threshold, rows.call.query, has_blocks])[:32]}"


def _of_table(table: Table) -> str:
    schema, found = table.source.collect_schema(), hashlib.sha256()
    for _, batch in table.batches(schema.names(), BATCH_ROWS):
        # A category's own hash may go by the order in which the process met it.
        found.update(batch.cast({pl.Categorical: pl.String}).hash_rows().to_numpy().tobytes())
    return digest_of([found.digest(), str(schema), table.task, table.mask, pl.__version__])


class _Describer(pickle.Pickler):
    """Pickles by value what a pickle would only name, and leaves out what varies from one process to the next."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        # Without the memo, it does not matter whether equal objects are one object.
        self.fast = True
        self._met: set[object] = set()

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, type | FunctionType):
            return self._of_code(thing)
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_consts, thing.co_names]
        if isinstance(thing, ModuleType):
            return thing.__name__
        if isinstance(thing, set | frozenset):
            return ["set", *sorted(map(digest_of, thing))]
        if isinstance(thing, Learner) and dataclasses.is_dataclass(thing):
            return [type(thing), *(getattr(thing, one.name) for one in dataclasses.fields(thing) if one.init)]
        if is_distribution(thing):
            # It holds a random state.
            distribution = Distribution.of("a parameter", thing)
            return [distribution[quantile] for quantile in np.linspace(0.001, 0.999, 99)]
        return None

    def _of_code(self, thing: type | FunctionType) -> Any:
        """A library's is its name and version. A function of the user's own also has the values that it reads."""
        library = _library(thing.__module__ or "")
        name = [thing.__module__, thing.__qualname__, library]
        if thing in self._met or (library and "<" not in thing.__qualname__):
            return name
        self._met.add(thing)
        if isinstance(thing, type):
            members = (getattr(one, "__func__", getattr(one, "fget", one)) for one in vars(thing).values())
            methods = [(one.__code__, one.__defaults__) for one in members if isinstance(one, FunctionType)]
            return [*name, thing.__bases__, methods]
        read = {one: thing.__globals__[one] for one in _names_in(thing.__code__) if one in thing.__globals__}
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [*name, thing.__code__, thing.__defaults__, thing.__kwdefaults__, enclosed, read]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _library(module: str) -> str | None:
    """The version of the library that the module is in. None for the user's own code."""
    name = module.partition(".")[0]
    if name in sys.stdlib_module_names:
        return sys.version
    package = sys.modules.get(name)
    if name == __name__.partition(".")[0] or "-packages" in str(getattr(package, "__file__", "")):
        return str(getattr(package, "__version__", "unknown"))
    return None
