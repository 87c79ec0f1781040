"""How each kind of scheme gives roles to cells. Nesting is the same rule applied to the cells that remain."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import show
from plframe_eval.splits.codes import Ints, Mask

if TYPE_CHECKING:
    from plframe_eval.splits.plans.schemes import Folds

Roles: TypeAlias = NDArray[np.int8]
OUT, TRAIN, DEV, TEST = range(4)


class Layout(ABC):
    """A split is known by a number, `tested`. `labels` has a row per cell, whose meaning is the layout's own."""

    # What to change when too few folds remain.
    advice = "Raise n_splits"

    @abstractmethod
    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """In order, the splits that have both training and test rows among the available cells."""

    @abstractmethod
    def roles(self, labels: Ints, tested: int) -> Ints:
        """Each cell's role in that split."""

    @abstractmethod
    def label(self, tested: int) -> str:
        """What that split tests, in words."""

    def selector(self, tests: list[int], removed: int | None) -> int:
        """The position in `tests` of the split that selects alone: the next after the removed one."""
        return 0 if removed is None else bisect_right(tests, removed) % len(tests)

    @property
    def inner_folds(self) -> "Folds | None":
        """How to split the training rows, for a scheme that has no folds to leave over."""
        return None


@dataclass(frozen=True, eq=False)
class EachFold(Layout):
    """Each fold is tested once. A cell's label is its fold's position in `ids`."""

    ids: pl.Series

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        folds: list[int] = np.unique(labels[available, 0]).tolist()
        return folds if len(folds) > 1 else []

    def roles(self, labels: Ints, tested: int) -> Ints:
        return np.where(labels[:, 0] == tested, TEST, TRAIN)

    def label(self, tested: int) -> str:
        return f"fold {show(self.ids[tested])}"


class Named(Layout):
    """One split. A cell's label is the role that it is named for; where no test rows remain, dev is tested."""

    advice = 'Use a holdout with "train", "dev" and "test" rows for one level, k-fold ids for more'

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        present = np.unique(labels[available, 0]).tolist()
        return present[-1:] if TRAIN in present and len(present) > 1 else []

    def roles(self, labels: Ints, tested: int) -> Ints:
        named = labels[:, 0]
        return np.where(named == tested, TEST, np.where(named < tested, named, OUT))

    def label(self, tested: int) -> str:
        return "the test rows" if tested == TEST else "the dev rows"


@dataclass(frozen=True, eq=False)
class Forward(Layout):
    """Earlier periods train. A cell's labels are its period, and the first period that it may train for."""

    starts: pl.Series
    window: int | None

    @property
    def advice(self) -> str:  # type: ignore[override]
        wider = "" if self.window is None else " (and window)"
        return f"Raise min_train{wider} in forward_splits, so that the first split has more periods to train on"

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        period, ready = labels[available].T
        count = len(self.starts)
        expired = np.minimum(period + 1 + (self.window or count), count)
        useful = ready < expired
        changes = np.bincount(ready[useful], minlength=count + 1) - np.bincount(expired[useful], minlength=count + 1)
        periods = np.unique(period)
        tests: list[int] = periods[np.cumsum(changes)[periods] > 0].tolist()
        return tests

    def roles(self, labels: Ints, tested: int) -> Ints:
        period, ready = labels.T
        trains = (ready <= tested) & (period >= tested - (self.window or tested))
        return np.where(period == tested, TEST, np.where(trains, TRAIN, OUT))

    def label(self, tested: int) -> str:
        return f"the period from {show(self.starts[tested])}"

    def selector(self, tests: list[int], removed: int | None) -> int:
        return len(tests) - 1


@dataclass(frozen=True, eq=False)
class Blocks(Layout):
    """Each pair of a user fold and an item fold is tested once. A cell's labels are their positions in the ids."""

    user_ids: pl.Series
    item_ids: pl.Series
    advice = "Raise n_splits of both the user folds and the item folds"

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        user, item = np.unique(labels[available], axis=0).T
        trains = len(user) - np.bincount(user)[user] - np.bincount(item)[item] + 1
        tests: list[int] = (user * len(self.item_ids) + item)[trains > 0].tolist()
        return tests

    def roles(self, labels: Ints, tested: int) -> Ints:
        shared = (labels == divmod(tested, len(self.item_ids))).sum(axis=1)
        return np.where(shared == 2, TEST, np.where(shared == 0, TRAIN, OUT))

    def label(self, tested: int) -> str:
        user, item = divmod(tested, len(self.item_ids))
        return f"user fold {show(self.user_ids[user])} with item fold {show(self.item_ids[item])}"

    def selector(self, tests: list[int], removed: int | None) -> int:
        if removed is None:
            return 0
        user, item = divmod(removed, len(self.item_ids))
        users, items = np.divmod(tests, len(self.item_ids))
        return int(np.lexsort(((items - item) % len(self.item_ids), (users - user) % len(self.user_ids)))[0])


@dataclass(frozen=True, eq=False)
class Drawn(Layout):
    """One bootstrap draw, even one that leaves no row out. A cell's label is how often its rows were drawn."""

    draw: int
    folds: "Folds"

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        return [0]

    def roles(self, labels: Ints, tested: int) -> Ints:
        return np.where(labels[:, 0] == 0, TEST, TRAIN)

    def label(self, tested: int) -> str:
        return f"the rows left out of draw {self.draw}"

    @property
    def inner_folds(self) -> "Folds":
        return self.folds
