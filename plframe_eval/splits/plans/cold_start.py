"""Splits that test new users on new items.

The scheme sorts the rows into *cells*, one for each pair of a user fold and an item fold. Its `Layout` is the rule that
gives each cell a role in each split, from the cell's integer *labels*.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.columns import Column
from plframe_eval.splits.codes import Ints, Mask, encode_tuples
from plframe_eval.splits.plans.fold_column import fold_ids
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import OUT, TEST, TRAIN, Layout
from plframe_eval.splits.plans.schemes import Scheme, read_columns, splits_of


@public
def cold_start_splits(user_fold: Column, item_fold: Column) -> ColdStartSplits:
    """Splits whose test rows share neither a user nor an item with their training rows.

    Each pair of a user fold and an item fold that holds rows is tested once, on a model of the rows that are in neither
    fold. So every row is tested once, and two columns of 5 folds give up to 25 splits.

    Parameters
    ----------
    user_fold, item_fold
        Fold ids that keep users and items whole, such as `kfold(3, group="user")` and `hash_fold("item", 3)`.

    Returns
    -------
    scheme
        A description of the splits, to pass as `folds=`.

    See Also
    --------
    kfold, hash_fold : Make the two fold columns.

    Examples
    --------
    >>> frame = pl.DataFrame({"user_fold": [0, 0, 1, 1], "item_fold": [0, 1, 0, 1]})
    >>> folds = pe.cold_start_splits("user_fold", "item_fold")
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(frame, folds)]
    [([3], [0]), ([2], [1]), ([1], [2]), ([0], [3])]
    """
    return ColdStartSplits(user_fold, item_fold)


@dataclass(frozen=True, eq=False)
class ColdStartSplits(Scheme):
    """What `cold_start_splits` returns."""

    user_fold: Column
    item_fold: Column

    @property
    def columns(self) -> list[Column]:
        return [self.user_fold, self.item_fold]

    def splits(self, source: Source) -> list[Split]:
        """A split for each pair of folds that holds rows. It is an error if one has no rows to train on."""
        (users, user_ids), (items, item_ids) = map(fold_ids, read_columns(source, *self.columns))
        codes, labels = encode_tuples(users, items)
        layout = Blocks(user_ids, item_ids)
        splits = splits_of(source, layout, codes, labels)
        # Each pair that holds rows, numbered as `Blocks` numbers the split that tests it.
        pairs = labels @ [len(item_ids), 1]
        if untrained := set(pairs.tolist()) - {split.tested for split in splits}:
            raise InputError(
                f"every row shares its user fold or its item fold with {layout.label(min(untrained))}, so that split "
                "has no training rows. Use more folds."
            )
        return splits


@dataclass(frozen=True, eq=False)
class Blocks(Layout):
    """Each pair of a user fold and an item fold is tested once. A cell's labels are their positions in the ids.

    A split's number is `user * len(item_ids) + item`, for the positions of the pair that it tests.
    """

    user_ids: pl.Series
    item_ids: pl.Series
    advice = "Raise n_splits of both the user folds and the item folds"

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """The available pairs for which some other pair is left to train on."""
        user, item = np.unique(labels[available], axis=0).T
        # For each pair, how many others share neither its user fold nor its item fold.
        n_apart = len(user) - np.bincount(user)[user] - np.bincount(item)[item] + 1
        tests: list[int] = (user * len(self.item_ids) + item)[n_apart > 0].tolist()
        return tests

    def roles(self, labels: Ints, tested: int) -> Ints:
        """The cell of that pair is tested, and those that share neither of its folds train."""
        shared = (labels == divmod(tested, len(self.item_ids))).sum(axis=1)
        return np.where(shared == 2, TEST, np.where(shared == 0, TRAIN, OUT))

    def label(self, tested: int) -> str:
        user, item = divmod(tested, len(self.item_ids))
        return f"user fold {show(self.user_ids[user])} with item fold {show(self.item_ids[item])}"

    def selector(self, tests: list[int], removed: int | None) -> int:
        """The position in `tests` of the pair with the next user fold after `removed`, and then the next item fold."""
        if removed is None:
            return 0
        user, item = divmod(removed, len(self.item_ids))
        users, items = np.divmod(tests, len(self.item_ids))
        return int(np.lexsort(((items - item) % len(self.item_ids), (users - user) % len(self.user_ids)))[0])
