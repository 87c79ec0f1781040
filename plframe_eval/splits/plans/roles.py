"""The roles that rows have in a split, and the kind of rule that gives them."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.splits.codes import Ints, Mask

Roles: TypeAlias = NDArray[np.int8]
OUT, TRAIN, DEV, TEST = range(4)
ROLE = pl.Enum(["train", "dev", "test"])


class Layout(ABC):
    """The rule by which one kind of scheme gives a role to each cell in each split.

    The rule numbers its splits as it likes, and `tested` is such a number. `labels` has a row of integers per cell,
    whose meaning is the layout's own. Inner splits are the same rule applied to the cells that an outer one trains on.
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

    def selector(self, tests: list[int], removed: int | None) -> int:
        """The position in `tests` of the one split for `inner="dev"`. The outer split, if any, tested `removed`."""
        return 0 if removed is None else bisect_right(tests, removed) % len(tests)
