"""What `folds=` takes, and what a scheme must do: name its columns, and make splits of their values.

A *scheme* describes splits that one column of fold ids cannot hold, as `forward_splits` does. Applied to a `Source`,
which is a query and its number of rows, it sorts the rows into *cells*, such as periods, whose rows share their role in
every split. A `Layout` is its rule for giving each cell that role. A `Plan` is the finished list of splits.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing
from plframe_eval.inputs.columns import Column, as_expr, name_of, require_columns
from plframe_eval.inputs.frames import FEW_ROWS
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.runtime.display import as_html
from plframe_eval.splits.arguments import named
from plframe_eval.splits.codes import Codes, Ints
from plframe_eval.splits.folding import kfold
from plframe_eval.splits.plans.plan import Cells, Plan, Source, Split
from plframe_eval.splits.plans.roles import Layout
from plframe_eval.splits.row_order import in_fixed_order

Folds: TypeAlias = "int | Column | Scheme | Plan | Splitter | Pairs | Sequence[Folds]"
Pairs: TypeAlias = Iterable[tuple[Any, Any]]
# Work grows with splits times rows, so a raw timestamp or row id given as the folds would otherwise never finish.
MAX_SPLITS = 20_000


class Splitter(Protocol):
    """A scikit-learn-style splitter."""

    def split(self, features: Any, target: Any, groups: Any, /) -> Pairs: ...


class Scheme(ABC):
    """A description of splits that one column of fold ids cannot hold."""

    @property
    @abstractmethod
    def columns(self) -> list[Column]:
        """The columns and expressions that it reads."""

    @abstractmethod
    def splits(self, source: Source) -> list[Split]:
        """Its splits of these rows, made with `read_columns` and `splits_of`."""

    def _repr_html_(self) -> str:
        """The scheme and its options, for a notebook."""
        options = {name: value for name, value in vars(self).items() if value is not False}
        return as_html(type(self).__name__.removesuffix("Splits") + " splits", options)


def columns_of(folds: "Folds | None") -> list[Column]:
    """The columns and expressions that a `folds=` value reads."""
    match folds:
        case None | Plan():
            return []
        case str() | pl.Expr():
            return [folds]
        case Scheme():
            return folds.columns
        case Integral():
            return [kfold(int(folds))]
        case type():
            raise InputError(f"{folds.__name__} is a class, not a splitter. Pass {folds.__name__}().")
    if is_splitter(folds) or are_pairs(folds):
        return []
    if _is_pair(folds):
        raise InputError("folds= takes a list of (train, test) pairs. For one, pass [(train, test)].")
    if _lists_rows(folds) and np.asarray(folds).size:
        raise InputError("folds= takes no values. Put each row's fold in the frame, and pass that column's name.")
    if isinstance(folds, list | tuple) and folds:
        return [column for repeat in folds for column in columns_of(repeat)]
    kind = "an empty list" if isinstance(folds, list | tuple) else type(folds).__name__
    raise InputError(
        "folds= takes a column's name, an expression such as pe.kfold(5), a scheme such as pe.forward_splits(...), "
        "or a list of those; a number of folds; or a scikit-learn splitter or its (train, test) pairs; "
        f"got {kind}."
    )


def is_splitter(folds: object) -> TypeGuard[Splitter]:
    """Whether it has a splitter's method. Text has one of that name too."""
    return not isinstance(folds, str | bytes | pl.Expr) and callable(getattr(folds, "split", None))


def are_pairs(folds: object) -> TypeGuard[Pairs]:
    """Whether it lists or generates `(train, test)` pairs of rows. A generator is not started."""
    return isinstance(folds, Iterator) or (isinstance(folds, list | tuple) and bool(folds) and _is_pair(folds[0]))


def repeats_of(folds: "Folds | None") -> "list[Folds | None]":
    """The values in a list of repeats, however deep, or else the one value."""
    if isinstance(folds, list | tuple) and not are_pairs(folds):
        return [value for repeat in folds for value in repeats_of(repeat)]
    return [folds]


def repeatable(folds: Folds) -> Folds:
    """The folds for a lazy result, which may be collected twice, whereas a generator runs once."""
    return list(folds) if isinstance(folds, Iterator) else folds


def _is_pair(pair: object) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and all(map(_lists_rows, pair))


def _lists_rows(side: object) -> bool:
    """Whether it is an array, or a list of numbers, as one side of a pair is."""
    if isinstance(side, list | tuple):
        return not side or isinstance(side[0], int | float | np.number | np.bool_)
    return isinstance(side, range) or hasattr(side, "__array__")


def columns_read(folds: "Folds | None") -> list[str] | None:
    """The names of the columns that a `folds=` value reads, or None where a selector hides them."""
    names: list[str] = []
    for column in columns_of(folds):
        if isinstance(column, str):
            names.append(column)
        elif column.meta.has_multiple_outputs():
            return None
        else:
            names += column.meta.root_names()
    return list(dict.fromkeys(names))


def read_columns(source: Source, *columns: Column) -> list[pl.Series]:
    """The columns' values, in one pass over the source. Each is named as messages show it."""
    query = source.query
    require_columns(query.collect_schema(), columns)
    with in_fixed_order(), naming_damaged_files(query):
        for column in columns:
            if (width := len(query.select(as_expr(column)).collect_schema())) != 1:
                raise InputError(f"{column} gives {width} columns, not one. Pass a list of columns.")
        selection = query.select(as_expr(column).alias(str(at)) for at, column in enumerate(columns))
        # Starting the streaming engine takes longer than reading a few rows.
        values = selection.collect(engine="in-memory" if source.height <= FEW_ROWS else "auto")
    names = list(map(name_of, columns))
    if values.height != source.height:
        raise InputError(
            f"{listing(names)} must give one value per row; got {values.height:,} for {source.height:,} rows."
        )
    return list(map(named, values, names))


def splits_of(
    source: Source,
    layout: Layout,
    codes: Codes,
    labels: Ints,
    copies: Ints | int = 1,
    tests: Sequence[int] | None = None,
) -> list[Split]:
    """All the layout's splits, or those that it numbers `tests`.

    `codes` has each row's cell. For each cell, `labels` has the integer or integers that the layout reads, and `copies`
    how many times its rows count.
    """
    count = len(labels)
    cells = Cells(codes, labels.reshape(count, -1), np.full(count, copies))
    available = np.ones(count, bool)
    tests = tests or layout.tests(cells.labels, available)
    if len(tests) > MAX_SPLITS:
        raise InputError(
            f"these folds make {len(tests):,} splits, more than the limit of {MAX_SPLITS:,}. "
            "Gather the values into fewer folds, with time_fold(every=...) or kfold(5, group=...)."
        )
    return [Split(0, source, cells, layout, available, tested) for tested in tests]
