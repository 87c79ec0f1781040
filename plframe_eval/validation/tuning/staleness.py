"""Knowing whether a stored result still holds, in two steps.

1. A result is stored under a *digest*, a hash of the pickle of what it was computed from: rows, splits, model and
   metric. A library's class or function counts by its name and version, and the user's own by its code.
2. A digest cannot see all that the user's code reads, such as a global, a helper or a file. So some stored results are
   computed again, and `is_stale` compares them.

Digests are the same in every process, and are part of a storage's format: a change in how a library's objects are
hashed makes every stored result miss.
"""

import dataclasses
import hashlib
import math
import pickle
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import BATCH_ROWS
from plframe_eval.models.learner import Learner, described
from plframe_eval.splits.plans.plan import Cells, Split
from plframe_eval.validation.tuning.scoreboard import Score
from plframe_eval.validation.tuning.space import Distribution, is_distribution

# What stands for this library's version. A release that changes a score is found out as any other change is.
_FORMAT = "0.1.0"
# Threads and starting points change the last digits of a fit, most of all in Float32.
_TOLERANCE = 1e-7


def digest_of(thing: object) -> str:
    """The digest of a model, a metric or plain data."""
    return _Hasher(thing).hash.hexdigest()


def digest_of_rows(rows: FitRows, splits: Sequence[Split], *options: object) -> str:
    """A digest of the values of every column that the call reads, of the splits and those nested in them, and more."""
    table = rows.table

    def of_table() -> str:
        schema = table.source.collect_schema()
        values = hashlib.sha256()
        for _, batch in table.batches(schema.names(), BATCH_ROWS):
            # A category's own hash may go by the order in which the process met it.
            values.update(batch.cast({pl.Categorical: pl.String}).hash_rows().to_numpy().tobytes())
        return digest_of([values.digest(), str(schema), table.task, table.mask, pl.__version__])

    def of_cells(cells: Cells) -> str:
        return table.cached(("digest", cells), lambda: digest_of([cells.codes, cells.labels, cells.copies]))

    parts = [(of_cells(split.cells), split.layout, split.available, split.tested, split.roles) for split in splits]
    return digest_of([table.cached("digest", of_table), parts, *options])


def has_own_code(thing: object) -> bool:
    """Whether it holds a function or a class that is no installed library's."""
    return not all(map(_library_version, _Hasher(thing).seen))


def is_stale(stored: Score, compute: Callable[[], Score], computed_by: object, notes: list[str]) -> bool:
    """Whether computing a stored score again shows that it no longer holds. `computed_by` is its model and metric.

    Without a seed, no score repeats. A library's is still trusted, since its version is in the digest. One from the
    user's own code is not, and `notes` gets a warning that says why.
    """
    fresh = compute()
    if _agree(fresh, stored):
        return False
    if fresh.error or _agree(fresh, compute()):
        return True
    if not has_own_code(computed_by):
        return False
    notes.append(
        "storage= has no effect, as the model scores differently on each fit, so an edit to your code could not be "
        "told from chance. Give the model a seed."
    )
    return True


def _agree(first: Score, second: Score) -> bool:
    """Whether both are the same number, or both are undefined, and neither is an error."""
    if first.value is None or second.value is None:
        return first.value is second.value and not (first.error or second.error)
    return math.isclose(first.value, second.value, rel_tol=_TOLERANCE, abs_tol=1e-15)


class _Hasher(pickle.Pickler):
    """Pickles one thing into its `hash`. `seen` has the functions and classes that it described by their code."""

    def __init__(self, thing: object) -> None:
        self.hash = hashlib.sha256()
        self.seen: set[type | FunctionType] = set()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=5)
        # Without the memo, it does not matter whether equal objects are one object.
        self.fast = True
        try:
            self.dump(thing)
        except Exception as error:
            raise InputError(
                f"storage= must tell one model and metric from another, which takes pickling them. {described(error)}"
            ) from error

    def persistent_id(self, thing: Any) -> Any:
        """What is pickled in place of a thing whose own pickle says too little, or varies. None for any other."""
        if isinstance(thing, type | FunctionType):
            return self._description(thing)
        if isinstance(thing, CodeType):
            # Not its source text, since the file may have been edited after it was loaded.
            return [thing.co_code, thing.co_consts, thing.co_names]
        if isinstance(thing, ModuleType):
            return thing.__name__
        if isinstance(thing, set | frozenset):
            return ["set", *sorted(map(digest_of, thing))]
        if isinstance(thing, Learner) and dataclasses.is_dataclass(thing):
            # Our own models count by their arguments, without what they have cached.
            return [type(thing), *(getattr(thing, field.name) for field in dataclasses.fields(thing))]
        if is_distribution(thing):
            # It holds a random state, so it counts by its percentiles.
            distribution = Distribution.of("a parameter", thing)
            return [distribution[quantile] for quantile in np.linspace(0.001, 0.999, 99)]
        return None

    def _description(self, code: type | FunctionType) -> list[Any]:
        """A library's function or class by its name and version. A user's or a local one also has its code."""
        version = _library_version(code)
        name = [code.__module__, code.__qualname__, version]
        if code in self.seen or (version and "<" not in code.__qualname__):
            return name
        self.seen.add(code)
        if isinstance(code, type):
            # A static or class method holds its function as `__func__`, and a property as `fget`.
            members = [getattr(member, "__func__", getattr(member, "fget", member)) for member in vars(code).values()]
            methods = [member for member in members if isinstance(member, FunctionType)]
            described_methods = [(method.__code__, method.__defaults__, method.__kwdefaults__) for method in methods]
            return [name, code.__bases__, described_methods]
        enclosed = [variable.cell_contents for variable in code.__closure__ or ()]
        return [name, code.__code__, code.__defaults__, code.__kwdefaults__, enclosed]


def _library_version(code: type | FunctionType) -> str | None:
    """The version of the installed library that a function or class is from. None for the user's own."""
    name = str(code.__module__).partition(".")[0]
    if name == "plframe_eval":
        return _FORMAT
    # Under `python -m some_tool script.py`, the file of `__main__` is the tool's, but its code is the user's.
    if name == "__main__":
        return None
    if name in sys.stdlib_module_names:
        return sys.version
    package = sys.modules.get(name)
    is_installed = "-packages" in str(getattr(package, "__file__", ""))
    return str(getattr(package, "__version__", "unknown")) if is_installed else None
