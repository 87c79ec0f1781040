"""The roles that rows have in a split, and the kind of rule that gives them.

A *cell* is a set of rows that have the same role in every split, such as a fold or a period. A *layout* is a rule that
gives each cell its role in each split. So a split needs no list of rows, and inner splits need no new ids: they are
the same rule applied to the cells that an outer split trains on.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.splits.codes import Ints, Mask

Roles: TypeAlias = NDArray[np.int8]
# A row that is OUT has no part in the split. The others are in order of how late a model sees them.
OUT, TRAIN, DEV, TEST = range(4)
ROLE = pl.Enum(["train", "dev", "test"])


class Layout(ABC):
    """The rule by which one kind of `folds=` gives a role to each cell in each split.

    The rule numbers its splits as it likes, and `tested` is such a number. `labels` has a row of integers per cell,
    whose meaning is the layout's own. A cell is `available` unless an outer split has held it out.
    """

    # The error's advice when too few folds remain for inner splits.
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

    def value(self, tested: int) -> pl.Series | None:
        """The value of the user's column that names that split, as a column of one row. None if there is none."""
        return None

    def selector(self, tests: list[int], removed: int | None) -> int:
        """The position in `tests` of the one split for `inner="dev"`. The outer split, if any, tested `removed`.

        By default it is the next after `removed`, so that each fold has its turn.
        """
        return 0 if removed is None else bisect_right(tests, removed) % len(tests)
