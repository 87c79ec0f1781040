"""A `folds=` value worked out on a frame: which rows have which role in each split, at any depth of nesting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.splits.codes import Codes, Ints, Mask, look_up, tally
from plframe_eval.splits.plans.roles import DEV, OUT, TEST, TRAIN, Layout, Roles
from plframe_eval.splits.plans.shortage import Shortage, enough

Part: TypeAlias = Literal["train", "dev", "test", "fit"]
# For each part, a 1 at the roles that are in it.
_PARTS = {
    part: np.isin(range(TEST + 1), roles).astype(np.int64)
    for part, roles in {"train": [TRAIN], "dev": [DEV], "test": [TEST], "fit": [TRAIN, DEV]}.items()
}
# Leave-one-out has as many splits as cells, and nested periods the square of that, so only short roles are kept.
_MOST_KEPT_ROLES = 400


@dataclass(frozen=True, eq=False)
class Source:
    """The rows that a plan numbers. `query` gives them in the same order on every run."""

    query: pl.LazyFrame
    height: int
    # Where the query holds copies of bootstrapped rows: for each row, the row that it copies.
    originals: Ints | None = None


@dataclass(frozen=True, eq=False)
class Cells:
    """The finest pieces of the rows: each role of each split is a union of cells.

    `codes` has each row's cell. Per cell, `labels` has what the layout needs to know of it, and `copies` how many
    times each of its rows counts.
    """

    codes: Codes
    labels: Ints
    copies: Ints

    @property
    def count(self) -> int:
        return len(self.labels)

    @cached_property
    def sizes(self) -> Ints:
        return tally(self.codes, self.count)


@dataclass(frozen=True, eq=False)
class Split:
    """One split: the layout's split number `tested`, among the `available` cells.

    The part "fit" is train and dev together: all that a model may learn from.
    """

    index: int
    source: Source
    cells: Cells
    layout: Layout
    available: Mask
    tested: int
    # The labels of the splits that this one is nested in, outermost first.
    inside: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.layout.label(self.tested)

    @property
    def roles(self) -> Roles:
        """Each cell's role."""
        return self._kept_roles if self.cells.count <= _MOST_KEPT_ROLES else self._roles()

    def weights(self, part: Part) -> Ints:
        """Per cell, how many times its rows are in the part."""
        return _PARTS[part].take(self.roles) * self.cells.copies

    def size(self, part: Part) -> int:
        return int(self.weights(part) @ self.cells.sizes)

    def mask(self, part: Part) -> Mask:
        """Per row, whether it is in the part."""
        return look_up(self.weights(part) > 0, self.cells.codes)

    def rows(self, part: Part) -> NDArray[np.int64]:
        """The part's row numbers in ascending order, each as often as it was drawn."""
        weights, rows = self.weights(part), np.flatnonzero(self.mask(part))
        return rows if weights.max() <= 1 else np.repeat(rows, weights[self.cells.codes[rows]])

    @cached_property
    def refolds(self) -> "dict[int, tuple[object, Plan | Shortage]]":
        """Where `inner_plan` keeps each `inner_folds=` value and its plan, by the value's id."""
        return {}

    @cached_property
    def remaining(self) -> "Plan | Shortage":
        """The splits that the same layout makes of this split's "fit" rows."""
        available, inside = self.weights("fit") > 0, (*self.inside, self.label)
        tests = self.layout.tests(self.cells.labels, available)
        if not tests:
            return Shortage(
                f"too few folds remain for inner splits after holding out "
                f"{', then '.join(inside)}; each level of nesting uses one up. {self.layout.advice}, "
                "or pass inner_folds= to say how to split the training rows."
            )
        splits = [
            Split(index, self.source, self.cells, self.layout, available, tested, inside)
            for index, tested in enumerate(tests)
        ]
        return Plan(splits, self.layout.selector(tests, self.tested))

    def _roles(self) -> Roles:
        return np.where(self.available, self.layout.roles(self.cells.labels, self.tested), OUT).astype(np.int8)

    @cached_property
    def _kept_roles(self) -> Roles:
        return self._roles()


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The splits of one frame. `selector` is the position of the one that `inner="dev"` uses."""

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
        return self.splits[0].source.query

    @property
    def height(self) -> int:
        return self.splits[0].source.height

    @property
    def cells(self) -> list[Cells]:
        return list(dict.fromkeys(split.cells for split in self))

    def on(self, source: Source) -> "Plan":
        """The same splits, read from another query of the same rows."""
        source = replace(source, originals=self.splits[0].source.originals)
        return Plan([replace(split, source=source) for split in self], self.selector)

    def selection(self, inner: Literal["cv", "dev"] = "cv") -> "Plan":
        """The splits to choose on: all, or for "dev" one. A split that has dev rows tests those instead."""
        chosen = self.splits if inner == "cv" else [self.splits[self.selector]]
        chosen = [enough(split.remaining)[0] if DEV in split.roles else split for split in chosen]
        if chosen == list(self.splits):
            return self
        return numbered(chosen, self.selector if inner == "cv" else 0)

    def for_rows(self, rows: NDArray[np.int64]) -> "Plan | Shortage":
        """The plan renumbered for a frame of these ascending rows, less any split that they leave one side of."""
        old = self.splits[0].source
        originals = rows if old.originals is None else old.originals[rows]
        has_copies = bool((originals[1:] == originals[:-1]).any())
        source = Source(take_rows(old.query, rows, old.height), len(rows), originals if has_copies else None)
        # The frame now holds the copies that the outer split drew, so the cells no longer count them.
        _, first, drawn = np.unique(rows, return_index=True, return_counts=True)
        taken = {}
        for cells in self.cells:
            held = np.ones(cells.count, np.int64)
            held[cells.codes[rows[first]]] = drawn
            taken[cells] = Cells(cells.codes[rows], cells.labels, cells.copies // held)
        kept: list[Split] = []
        selector = 0
        for old_split in self:
            cells = taken[old_split.cells]
            split = replace(old_split, source=source, cells=cells, available=old_split.available & (cells.sizes > 0))
            if split.size("fit") and split.size("test"):
                selector = len(kept) if split.index <= self.selector else selector
                kept.append(split)
        if not kept:
            return Shortage(
                f"no split has both training and test rows among the {len(rows):,} rows that remain. "
                f"{self.splits[0].layout.advice}."
            )
        return numbered(kept, selector)


def numbered(splits: Sequence[Split], selector: int = 0) -> Plan:
    """A plan of these splits, counted from 0."""
    return Plan([replace(split, index=index) for index, split in enumerate(splits)], selector)


def take_rows(query: pl.LazyFrame, rows: NDArray[np.int64], height: int) -> pl.LazyFrame:
    """The query's rows at these ascending positions."""
    if (rows[1:] == rows[:-1]).any():
        return query.gather(pl.Series(rows))
    mask = np.zeros(height, np.bool_)
    mask[rows] = True
    return query.filter(pl.Series(mask))
