"""What a stored fit depends on, as *digests*: hashes that are the same in every process.

A fit's digest covers its model, its split, and the columns that this model reads. It leaves out the call's other models
and its metrics, so those can change. What the user's own code reads beside its arguments, such as a global, is digested
apart, because a fit may change that itself.

A `Learner` is a model before fitting, and its `FitRows` are all the rows of the call.
"""

import dataclasses
import dis
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import name_of
from plframe_eval.models.adapter import OwnModel
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.estimator import Estimator
from plframe_eval.models.foreign.sklearn_config import current_settings
from plframe_eval.models.learner import Learner
from plframe_eval.models.linear.linear_models import LinearModel
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds, columns_of, columns_read
from plframe_eval.validation.runs.kept_models import PYTHON_MARK, calls_python
from plframe_eval.validation.tuning.staleness import (
    Code,
    Hasher,
    described_split,
    digest_of,
    digest_of_values,
    function_of,
    library_version,
    methods_of,
)

# A value's name, and a function that gives the value as it is at present.
_Read: TypeAlias = tuple[str, Callable[[], object]]

# The models of these packages depend on their arguments and their version alone. Any other package may be the user's
# own, installed anew under the same version.
_TRUSTED = {"plframe_eval", "catboost", "lightgbm", "numpy", "pandas", "polars", "scipy", "sklearn", "xgboost"}
_TRUSTED |= sys.stdlib_module_names
# A wrapper's arguments that say where its work is done or kept, and change no result.
_WHERE = ("n_jobs", "storage")
# The pickle of a function that makes folds, as in `inner_folds=pe.kfold(5)`, names its module.
_FOLDS_MARK = b"plframe_eval.splits."


class ModelDigests:
    """The digests of one model's fits in one call."""

    def __init__(self, learner: Learner[Any], rows: FitRows, folds: Folds) -> None:
        hasher = _ModelHasher(learner)
        settings = current_settings() if "sklearn" in hasher.packages else {}
        self._rows = rows
        self._common = digest_of([hasher.hash.hexdigest(), settings, _inputs(learner, rows, folds)])
        # The functions and classes in it that no library has by name, in an order that its digest decides.
        self.code = list(hasher.seen)
        self.has_own_code = hasher.hides_code or not all(library_version(code.__module__) for code in self.code)
        # Whether the digests cover all that a fit depends on, so that a stored one needs no check.
        self.are_complete = not self.has_own_code and hasher.packages <= _TRUSTED
        self._getters: dict[str, Callable[[], object]] = {}
        # By name, the digests of what its code reads, as that was before any fit.
        self.reads = self._digests_of_reads()

    def of_fit(self, split: Split) -> str:
        """The digest under which its fit on this split is stored."""
        return digest_of([self._common, described_split(self._rows.table, split)])

    def unchanged_reads(self) -> dict[str, str]:
        """`reads`, less what fitting has changed, such as a log or a counter, which is a fit's output."""
        for name, digest in list(self.reads.items()):
            if name in self._getters and _described(self._getters[name])[0] != digest:
                self._getters.pop(name, None)
        return {name: digest for name, digest in self.reads.items() if name in self._getters}

    def _digests_of_reads(self) -> dict[str, str]:
        """The digests of what its code reads, and of what the helpers among that read in turn."""
        digests = {}
        walked = list(self.code)
        for code in walked:
            for name, getter in _read_by(code):
                if name not in self._getters:
                    self._getters[name] = getter
                    digest, more_code = _described(getter)
                    walked += [helper for helper in more_code if helper not in walked]
                    if digest is not None:
                        digests[name] = digest
        return digests


@cache
def digest_of_library() -> str:
    """A digest of this library's code. Its version would not tell two installs from Git apart."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


class _ModelHasher(Hasher):
    """Also notes the `packages` whose code a thing holds, and whether it `hides_code` that the hash cannot follow."""

    def __init__(self, thing: object) -> None:
        self.packages: set[str] = set()
        self.hides_code = False
        super().__init__(thing)

    def persistent_id(self, thing: Any) -> Any:
        if callable(thing):
            self.packages.add(str(getattr(thing, "__module__", type(thing).__module__)).partition(".")[0])
            # A cached function is pickled by its name alone.
            if hasattr(thing, "cache_info") and hasattr(thing, "__wrapped__"):
                return [type(thing), thing.__wrapped__, getattr(thing, "__self__", None)]
        elif isinstance(thing, pl.Expr):
            self.hides_code |= _calls_users_python(thing)
        elif isinstance(thing, set | frozenset):
            self.hides_code |= not all(isinstance(member, str | int | float | None) for member in thing)
        elif isinstance(thing, Learner) and dataclasses.is_dataclass(thing):
            names = [field.name for field in dataclasses.fields(thing) if field.name not in _WHERE]
            return [type(thing), *(getattr(thing, name) for name in names)]
        return super().persistent_id(thing)


def _calls_users_python(expression: pl.Expr) -> bool:
    """Whether the expression holds a Python function other than those with which this library makes folds."""
    if not calls_python(expression):
        return False
    inputs = expression.meta.pop()

    def has_of_its_own(mark: bytes) -> bool:
        return expression.meta.serialize().count(mark) > sum(part.meta.serialize().count(mark) for part in inputs)

    return any(map(_calls_users_python, inputs)) or (has_of_its_own(PYTHON_MARK) and not has_of_its_own(_FOLDS_MARK))


def _inputs(learner: Learner[Any], rows: FitRows, folds: Folds) -> list[object]:
    """All that a model is given beside its split: its columns' values, its task, and the options that it uses."""
    table = rows.table
    traits = learner._traits()
    schema = table.source.collect_schema()
    threshold = rows.threshold if "threshold" in traits.defaults else None
    query = rows.query if "query" in traits.defaults else ()
    named = map(name_of, [*(traits.columns or ()), *traits.scored, *traits.queries, *traits.optional])
    read = {*rows.task.features, *rows.task.outcome, *query, *named}
    names = schema.names() if traits.columns is None else sorted(read.intersection(schema))
    task = replace(rows.task, categories=tuple(name for name in rows.task.categories if name in names))
    if isinstance(learner, Estimator | LinearModel | OwnModel) and task.is_binary:
        # Whether 0 and 1 are called classes depends on the call's metrics, and makes no difference to these models.
        task = replace(task, classes=(), class_names=())
    inputs = [digest_of_values(table, names), [str(schema[name]) for name in names], names, task, threshold, query]

    if not isinstance(learner, Estimator | LinearModel):
        # Inner splits are made from the frame's own columns.
        of_folds = columns_read(list(chain(*map(columns_of, [folds, *traits.folds]))) or None)
        keys = table.input.collect_schema().names() if of_folds is None else of_folds
        inputs.append(digest_of_values(replace(table, source=table.input), keys))
    return [*inputs, table.mask, pl.__version__]


def _described(getter: Callable[[], object]) -> tuple[str | None, Iterable[Code]]:
    """A value's digest, and the functions and classes in it. A value that cannot be pickled, like a lock, has none."""
    try:
        hasher = _ModelHasher(getter())
    except (InputError, ValueError):
        return None, ()
    return hasher.hash.hexdigest(), hasher.seen


def _read_by(code: Code) -> Iterator[_Read]:
    """What a user's function reads of its module, or a class's attributes and what its methods read."""
    if library_version(code.__module__):
        return
    if isinstance(code, FunctionType):
        yield from _globals_of(code)
        return
    owner = f"{code.__module__}.{code.__qualname__}"
    for name, member in list(vars(code).items()):
        if not (name.startswith("__") or function_of(member)):
            yield f"{owner}.{name}", partial(vars(code).get, name)
    for method in methods_of(code):
        yield from _globals_of(method)
        # A decorated method is in the closure of its decorator's function.
        for name, cell in zip(method.__code__.co_freevars, method.__closure__ or (), strict=True):
            yield f"{owner}.{method.__name__}.{name}", partial(getattr, cell, "cell_contents")


def _globals_of(function: FunctionType) -> Iterator[_Read]:
    """The globals that a function reads. Of a user's module among them, it is taken to read all that it names."""
    if library_version(str(function.__globals__.get("__name__"))):
        return
    instructions = list(_instructions(function.__code__))
    loaded = [step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    attributes = [step.argval for step in instructions if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    namespaces: list[tuple[Mapping[str, Any], list[str]]] = [(function.__globals__, loaded)]
    modules = set()
    for namespace, names in namespaces:
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            yield f"{namespace.get('__name__')}.{name}", partial(namespace.get, name)
            if isinstance(value, ModuleType) and value not in modules and not library_version(value.__name__):
                modules.add(value)
                namespaces.append((vars(value), attributes))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function's body, and of the functions and comprehensions in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
