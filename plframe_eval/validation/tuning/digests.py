"""Digests under which scores are stored, the same in every process.

They tell models, rows and metrics apart, but cannot see all that the user's code reads: `spot_checks.py` finds such
changes. They are part of a storage's format, so a change here makes every stored score miss.
"""

import dataclasses
import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from numbers import Number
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

# What stands for this library's version. A release that changes a score is found out as any other change is.
_FORMAT = "0.1.0"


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


def has_own_code(thing: object) -> bool:
    """Whether it holds a function or a class that is no installed library's."""
    describer = _Describer(SimpleNamespace(write=len))
    describer.dump(thing)
    return any(_library(code.__module__ or "") is None for code in describer.met)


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
        self.met: set[type | FunctionType] = set()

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
        if thing in self.met or (library and "<" not in thing.__qualname__):
            return name
        self.met.add(thing)
        if isinstance(thing, type):
            return [*name, thing.__bases__, *_of_class(thing)]
        read = _globals_of(thing)
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [*name, thing.__code__, thing.__defaults__, thing.__kwdefaults__, enclosed, read]


def _of_class(kind: type) -> tuple[list[Any], dict[tuple[str, str], Any]]:
    """The code of its methods and of the user's functions that they call; and the constants and classes they read.

    What the code assigns, or can change in place, is taken for state, such as a log, which differs in every run.
    """
    members = {name: getattr(one, "__func__", getattr(one, "fget", one)) for name, one in vars(kind).items()}
    functions = [one for one in members.values() if isinstance(one, FunctionType)]
    read = {("", name): one for name, one in members.items() if not name.startswith("__")}
    for function in functions:  # The list grows by the functions that are found.
        for name, one in _globals_of(function).items():
            read[function.__module__, name] = one
            if isinstance(one, FunctionType) and one not in functions and not _library(one.__module__ or ""):
                functions.append(one)
    steps = [step for function in functions for step in _steps(function.__code__)]
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_ATTR")}
    constants = {key: one for key, one in read.items() if key[1] not in assigned and _is_constant(one)}
    return [(one.__code__, one.__defaults__, one.__kwdefaults__) for one in functions], constants


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, Number | str | bytes | type)


def _globals_of(function: FunctionType) -> dict[str, Any]:
    names = (step.argval for step in _steps(function.__code__) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def _library(module: str) -> str | None:
    """The version of the library that the module is in. None for the user's own code."""
    name = module.partition(".")[0]
    if name == "__main__":
        # Under `python -m some_tool script.py`, that module's file is the tool's, but the code is the user's.
        return None
    if name in sys.stdlib_module_names:
        return sys.version
    if name == __name__.partition(".")[0]:
        return _FORMAT
    package = sys.modules.get(name)
    if "-packages" in str(getattr(package, "__file__", "")):
        return str(getattr(package, "__version__", "unknown"))
    return None
