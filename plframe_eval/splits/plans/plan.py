"""A `folds=` value worked out on a frame: which rows have which role in each split, at any depth of nesting.

A `Plan` is a list of `Split`s. A split lists no rows. Instead the rows are sorted into `Cells`, such as folds or
periods, and a `Layout` is the rule that gives each cell a role in each split: OUT, TRAIN, DEV or TEST. A *part* is the
rows of one role, or for "fit" those of train and dev together: all that a model may learn from.

Where rows cannot be split any further, the answer is a `Shortage`, which holds the message for the user.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias, TypeVar

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import Column
from plframe_eval.splits.codes import Codes, Ints, Mask, is_among, tally
from plframe_eval.splits.plans.roles import DEV, OUT, Layout, Roles

T = TypeVar("T")
Part: TypeAlias = Literal["train", "dev", "test", "fit"]
# For each part, whether it has the roles OUT, TRAIN, DEV and TEST.
_PARTS = {
    "train": np.array([0, 1, 0, 0], np.int64),
    "dev": np.array([0, 0, 1, 0], np.int64),
    "test": np.array([0, 0, 0, 1], np.int64),
    "fit": np.array([0, 1, 1, 0], np.int64),
}
# Leave-one-out has as many splits as cells, and nested periods the square of that, so only short roles are kept.
_MOST_KEPT_ROLES = 400


@dataclass(frozen=True, eq=False)
class Source:
    """The rows that a plan numbers. `query` gives them in the same order on every run."""

    query: pl.LazyFrame
    height: int
    originals: Ints | None = None
    """Where the query holds copies of bootstrapped rows: for each row, the row that it copies."""
    target: Column | None = None
    """What the call predicts, for the folds that share it out without naming it."""
    has_classes: bool | None = None
    """Whether the call's models take the target as classes. None where only its values can tell."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The finest pieces of the rows: each role of each split is a union of cells.

    `codes` has each row's cell. Per cell, `labels` has what the layout needs to know of it, and `copies` how many
    times each of its rows counts.
    """

    codes: Codes
    labels: Ints
    copies: Ints

    @classmethod
    def whole(cls, height: int) -> Self:
        """One cell that holds each of so many rows once."""
        once = np.ones(1, np.int64)
        return cls(np.zeros(height, np.uint8), once[:, None], once)

    @property
    def count(self) -> int:
        """The number of cells."""
        return len(self.labels)

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows in each cell."""
        return tally(self.codes, self.count)


@dataclass(frozen=True, eq=False)
class Split:
    """The split at `index` in its plan: the layout's split number `tested`, among the `available` cells."""

    index: int
    source: Source
    cells: Cells
    layout: Layout
    available: Mask
    tested: int
    inside: tuple[str, ...] = ()
    """The labels of the splits that this one is nested in, outermost first."""

    @property
    def label(self) -> str:
        """What the split tests, in words."""
        return self.layout.label(self.tested)

    @property
    def roles(self) -> Roles:
        """Each cell's role."""
        return self._kept_roles if self.cells.count <= _MOST_KEPT_ROLES else self._roles()

    def weights(self, part: Part) -> Ints:
        """Per cell, how many times its rows are in the part."""
        return _PARTS[part].take(self.roles) * self.cells.copies

    def size(self, part: Part) -> int:
        """The number of rows in the part, with each copy counted."""
        return int(self.weights(part) @ self.cells.sizes)

    def mask(self, part: Part) -> Mask:
        """Per row, whether it is in the part."""
        return is_among(self.cells.codes, self.weights(part) > 0)

    def rows(self, part: Part) -> Ints:
        """The part's row numbers in ascending order, each as often as it was drawn."""
        weights = self.weights(part)
        rows = np.flatnonzero(self.mask(part))
        return rows if weights.max() <= 1 else rows.repeat(weights[self.cells.codes[rows]])

    @cached_property
    def refolds(self) -> "dict[int, tuple[object, Plan | Shortage]]":
        """Where `inner_plan` keeps each `inner_folds=` value and its plan, by the value's id."""
        return {}

    @cached_property
    def remaining(self) -> "Plan | Shortage":
        """The inner splits that the same layout makes of this split's "fit" rows."""
        available = self.weights("fit") > 0
        inside = (*self.inside, self.label)
        tests = self.layout.tests(self.cells.labels, available)
        if not tests:
            return Shortage(
                f"too few folds remain for inner splits after holding out {', then '.join(inside)}; each level of "
                f"nesting uses one up. {self.layout.advice}, or pass inner_folds= to say how to split the training "
                "rows."
            )
        splits = [
            replace(self, index=index, available=available, tested=tested, inside=inside)
            for index, tested in enumerate(tests)
        ]
        return Plan(splits, self.layout.selector(tests, self.tested))

    def _roles(self) -> Roles:
        """Each cell's role by the layout's rule, or OUT if the cell is not available."""
        return np.where(self.available, self.layout.roles(self.cells.labels, self.tested), OUT).astype(np.int8)

    _kept_roles = cached_property(_roles)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The splits of one frame, as a sequence. `selector` is the position of the one that `inner="dev"` uses."""

    splits: Sequence[Split]
    selector: int = 0

    def __len__(self) -> int:
        return len(self.splits)

    def __iter__(self) -> Iterator[Split]:
        return iter(self.splits)

    def __getitem__(self, index: int) -> Split:
        return self.splits[index]

    def __repr__(self) -> str:
        return f"<{len(self)} splits of {self.height:,} rows>"

    @property
    def source(self) -> pl.LazyFrame:
        """The query that gives the rows."""
        return self[0].source.query

    @property
    def height(self) -> int:
        """The number of rows."""
        return self[0].source.height

    @property
    def cells(self) -> list[Cells]:
        """The different ways in which the splits sort the rows into cells, such as one for each repeat."""
        return list(dict.fromkeys(split.cells for split in self))

    @property
    def folds(self) -> pl.Series | None:
        """For each split, the value of the user's column that it tests. None unless all have one, of the same type."""
        values: list[pl.Series] = []
        for split in self:
            value = split.layout.value(split.tested)
            if value is None or (values and value.dtype != values[0].dtype):
                return None
            values.append(value.alias("fold"))
        return pl.concat(values, rechunk=True)

    def selection(self, inner: Literal["cv", "dev"] = "cv") -> "Plan":
        """The splits to choose a model on: all, or for "dev" one. A split that has dev rows tests those instead."""
        splits = list(self) if inner == "cv" else [self[self.selector]]
        chosen = [enough(split.remaining)[0] if DEV in split.roles else split for split in splits]
        return self if chosen == list(self) else numbered(chosen, self.selector if inner == "cv" else 0)

    def for_rows(self, rows: Ints) -> "Plan | Shortage":
        """The plan renumbered for a frame of just these rows, which ascend and may repeat.

        A split that would lack training or test rows is left out.
        """
        old = self[0].source
        originals = rows if old.originals is None else old.originals[rows]
        source = Source(take_rows(old.query, rows, old.height), len(rows), originals if _repeats(originals) else None)
        # The frame now holds the copies that the outer split drew, so the cells no longer count them.
        distinct_rows, n_copies = np.unique(rows, return_counts=True)
        new_cells = {}
        for cells in self.cells:
            held = np.ones_like(cells.copies)
            held[cells.codes[distinct_rows]] = n_copies
            new_cells[cells] = Cells(cells.codes[rows], cells.labels, cells.copies // held)
        kept = []
        for split in self:
            cells = new_cells[split.cells]
            split = replace(split, source=source, cells=cells, available=split.available & (cells.sizes > 0))
            if split.size("fit") and split.size("test"):
                kept.append(split)
        if not kept:
            return Shortage(
                f"no split has both training and test rows among the {len(rows):,} rows that remain. "
                f"{self[0].layout.advice}."
            )
        # The selector stays with its split, or else moves to the nearest one before it.
        return numbered(kept, sum(split.index <= self.selector for split in kept[1:]))


@dataclass(frozen=True)
class Shortage:
    """Too few folds or rows remain for inner splits. `reason` is the message for the user, with its advice.

    It is an answer and no error, because some callers pass over such a split.
    """

    reason: str


def enough(answer: T | Shortage) -> T:
    """The answer, or the error for a shortage."""
    if isinstance(answer, Shortage):
        raise InputError(answer.reason)
    return answer


def combined(how: Callable[[list[int]], int], counts: Iterable[int | Shortage]) -> int | Shortage:
    """`how(counts)`, such as their sum, or else the first shortage. No count after that one is asked for."""
    known = []
    for count in counts:
        if isinstance(count, Shortage):
            return count
        known.append(count)
    return how(known)


def numbered(splits: Sequence[Split], selector: int = 0) -> Plan:
    """A plan of these splits, counted from 0."""
    return Plan([replace(split, index=index) for index, split in enumerate(splits)], selector)


def take_rows(query: pl.LazyFrame, rows: Ints, height: int) -> pl.LazyFrame:
    """The rows at these ascending positions, of a query that has `height` in all. Without repeats, it streams."""
    if _repeats(rows):
        return query.gather(pl.Series(rows))
    mask = np.zeros(height, bool)
    mask[rows] = True
    return query.filter(pl.Series(mask))


def _repeats(ascending: Ints) -> bool:
    """Whether any of the numbers occurs twice."""
    return 0 in np.diff(ascending)
