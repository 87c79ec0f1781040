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
from functools import cached_property
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import BATCH_ROWS, Table
from plframe_eval.models.learner import ADDED, Learner, described
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation.tuning.scoreboard import Score
from plframe_eval.validation.tuning.space import Distribution, is_distribution

T = TypeVar("T")
Code: TypeAlias = type | FunctionType

# What stands for this library's version. A release that changes a score is found out as any other change is.
_FORMAT = "0.1.0"
# Threads and starting points change the last digits of a fit, most of all in Float32.
TOLERANCE = 1e-7


def digest_of(thing: object) -> str:
    """The digest of a model, a metric or plain data."""
    return Hasher(thing).hash.hexdigest()


def digest_of_rows(rows: FitRows, splits: Sequence[Split], *options: object) -> str:
    """A digest of the values of every column that the call reads, of the splits and those nested in them, and more."""
    table = rows.table

    def of_table() -> str:
        schema = table.source.collect_schema()
        return digest_of([digest_of_values(table, schema.names()), str(schema), table.task, table.mask, pl.__version__])

    return digest_of([table.cached("digest", of_table), [described_split(table, split) for split in splits], *options])


def digest_of_values(table: Table, names: Sequence[str]) -> bytes:
    """A digest of these columns in the rows that take part. It holds for one version of Polars."""

    def compute() -> bytes:
        values = hashlib.sha256()
        for _, batch in table.batches(names, BATCH_ROWS) if names else ():
            # A category's own hash may go by the order in which the process met it, and an object's by its address.
            objects = [column for column in batch if column.dtype == pl.Object]
            batch = batch.with_columns(pl.Series(column.name, list(map(digest_of, column))) for column in objects)
            values.update(batch.cast({pl.Categorical: pl.String}).hash_rows().to_numpy().tobytes())
        return values.digest()

    return table.cached(("digest", *names), compute)


def described_split(table: Table, split: Split) -> tuple[object, ...]:
    """What decides a split's rows and the splits nested in it, for a digest."""
    cells = split.cells
    of_cells = table.cached(("digest", cells), lambda: digest_of([cells.codes, cells.labels, cells.copies]))
    return of_cells, split.layout, split.available, split.tested, split.roles


def has_own_code(thing: object) -> bool:
    """Whether it holds a function or a class that is no installed library's."""
    return not all(library_version(code.__module__) for code in Hasher(thing).seen)


def is_stale(stored: Score, compute: Callable[[], Score], computed_by: object, notes: list[str]) -> bool:
    """Whether computing a stored score again shows that it no longer holds. `computed_by` is its model and metric."""
    fresh = compute()
    return bool(fresh.error) or fails_check(stored, fresh, compute, _agree, lambda: has_own_code(computed_by), notes)


def fails_check(
    stored: T,
    fresh: T,
    compute: Callable[[], T],
    agree: Callable[[T, T], bool],
    is_own_code: Callable[[], bool],
    notes: list[str],
) -> bool:
    """Whether a `fresh` result shows that the `stored` one no longer holds. `compute` makes yet another.

    Without a seed, no result repeats. A library's is still trusted, since its version is in the digest. One from the
    user's own code is not, and `notes` gets a warning that says why.
    """
    if agree(fresh, stored):
        return False
    if agree(fresh, compute()):
        return True
    if not is_own_code():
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
    return math.isclose(first.value, second.value, rel_tol=TOLERANCE, abs_tol=1e-15)


class Hasher(pickle.Pickler):
    """Pickles one thing into its `hash`. `seen` has the functions and classes that it described by their code."""

    def __init__(self, thing: object) -> None:
        self.hash = hashlib.sha256()
        self.seen: dict[Code, None] = {}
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
            return [type(thing), *_arguments(thing)]
        if is_distribution(thing):
            # It holds a random state, so it counts by its percentiles.
            distribution = Distribution.of("a parameter", thing)
            return [distribution[quantile] for quantile in np.linspace(0.001, 0.999, 99)]
        return None

    def _description(self, code: Code) -> list[Any]:
        """A library's function or class by its name and version. A user's or a local one also has its code."""
        version = library_version(code.__module__)
        name = [code.__module__, code.__qualname__, version]
        if code in self.seen or (version and "<" not in code.__qualname__):
            return name
        self.seen[code] = None
        if isinstance(code, type):
            methods = [(method.__code__, method.__defaults__, method.__kwdefaults__) for method in methods_of(code)]
            return [name, code.__bases__, methods]
        enclosed = [variable.cell_contents for variable in code.__closure__ or ()]
        return [name, code.__code__, code.__defaults__, code.__kwdefaults__, enclosed]


def _arguments(learner: Any) -> list[object]:
    """What a model was made with. An argument `ADDED` since a release counts only if set, so its digests hold."""
    fields = dataclasses.fields(learner)
    counted = [
        field for field in fields if field.metadata != ADDED or getattr(learner, field.name) is not field.default
    ]
    return [getattr(learner, field.name) for field in counted]


def methods_of(owner: type) -> list[FunctionType]:
    """The functions in a class's body."""
    return list(filter(None, map(function_of, vars(owner).values())))


def function_of(member: object) -> FunctionType | None:
    """The function of a method of any kind or of a property. None for any other member of a class."""
    match member:
        case staticmethod() | classmethod():
            member = member.__func__
        case property():
            member = member.fget
        case cached_property():
            member = member.func
    return member if isinstance(member, FunctionType) else None


def library_version(module: str) -> str | None:
    """The version of the installed library that has the module of this name. None for the user's own."""
    name = str(module).partition(".")[0]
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
