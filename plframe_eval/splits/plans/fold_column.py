"""Splits from one column: of fold ids, of the names of a holdout's parts, or of dates.

A `Source` is the query that gives the rows. They are sorted into *cells*, here one for each value of the column, and
each cell has an integer *label*. A `Layout` is the rule that gives each cell its role in each split, from its label.
"""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.spans import is_calendar
from plframe_eval.splits.arguments import key_columns
from plframe_eval.splits.codes import Codes, Ints, Mask, encode
from plframe_eval.splits.periods import Periods
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import OUT, ROLE, TEST, TRAIN, Layout
from plframe_eval.splits.plans.schemes import read_columns, splits_of

# Such as 2024-03, 2024-03-01 and 1.3.2024.
_DATE = re.compile(r"\d{4}[-/]\d\d([-/]\d\d?\b|[-/]\d\dT|$)|\d\d?[-/.]\d\d?[-/.]\d{4}\b")


def column_splits(source: Source, column: Column) -> list[Split]:
    """The splits that a column or expression stands for, which its type and values decide."""
    [values] = read_columns(source, column)
    if is_calendar(values.dtype):
        return ForwardSplits(column, Periods()).splits_by(source, values)
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        names = values.drop_nulls().unique().cast(pl.String).sort().to_list()
        if any(name.strip().casefold() in ("train", "training", "test", "testing") for name in names):
            return _holdout(source, values, names)
        if names and all(map(_DATE.match, names)):
            raise InputError(
                f"the fold column {values.name} holds dates as text, such as {show(names[0])}. "
                "To test each on earlier ones, parse them with .str.to_date(); to use them as plain ids, "
                'number them with .rank("dense").'
            )
    if values.name == show("bootstrap_weight"):
        raise InputError("bootstrap weights are not fold ids. Pass folds=pe.bootstrap_splits(...).")
    if values.dtype == pl.Boolean:
        raise InputError(
            f"the fold column {values.name} is Boolean, which could mean one holdout or two "
            'folds. Name its values "train" and "test", or cast it to an integer.'
        )
    codes, ids = fold_ids(values)
    return splits_of(source, EachFold(ids), codes, np.arange(len(ids)))


def fold_ids(values: pl.Series) -> tuple[Codes, pl.Series]:
    """Each row's position among the sorted fold ids, and those ids."""
    key_columns("the fold", values)
    codes, ids = encode(values.cast(pl.String) if values.dtype == pl.Categorical else values)
    if len(ids) < 2:
        raise InputError(
            f"the fold column {values.name} holds only {show(ids[0])}, so nothing is left to "
            "train on. It needs at least two folds."
        )
    return codes, ids


def _holdout(source: Source, values: pl.Series, names: list[str]) -> list[Split]:
    """The one split of a column whose distinct values, `names`, are those of a holdout's parts."""
    if not {"train"} < set(names) <= set(ROLE.categories):
        raise InputError(
            f"the fold column {values.name} holds {listing(names)}, but a holdout needs "
            '"train" and "test" rows, and knows no other name than "dev". Rename the parts, or set unused ones to null.'
        )
    roles = (values.cast(pl.String).cast(ROLE).to_physical() + TRAIN).fill_null(OUT)
    codes, labels = encode(roles)
    return splits_of(source, Named(), codes, labels.cast(pl.Int64).to_numpy())


@dataclass(frozen=True, eq=False)
class EachFold(Layout):
    """Each fold is tested once. A cell's label, and the number of the split that tests it, is its position in `ids`."""

    ids: pl.Series

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """The folds that have an available cell, if there are at least two."""
        folds: list[int] = np.unique(labels[available, 0]).tolist()
        return folds if len(folds) > 1 else []

    def roles(self, labels: Ints, tested: int) -> Ints:
        """The cells of that fold are tested, and all others train."""
        return np.where(labels[:, 0] == tested, TEST, TRAIN)

    def label(self, tested: int) -> str:
        return f"fold {show(self.ids[tested])}"

    def value(self, tested: int) -> pl.Series | None:
        """The fold's id, unless the ids only count the folds from 0."""
        ids = self.ids
        is_count = ids.dtype.is_integer() and ids[0] == 0 and ids[-1] == len(ids) - 1 and ids.is_sorted()
        return None if is_count else ids.slice(tested, 1)


class Named(Layout):
    """A holdout. A cell's label is the role that it is named for, and a split's number is the role that it tests.

    Only one split is made: it tests the test rows or, where none are available, the dev rows.
    """

    advice = 'Use a holdout with "train", "dev" and "test" rows for one level, k-fold ids for more'

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """The latest role among the available cells, if some of the others train."""
        present = np.unique(labels[available, 0]).tolist()
        return present[-1:] if TRAIN in present and len(present) > 1 else []

    def roles(self, labels: Ints, tested: int) -> Ints:
        """The cells of that role are tested. Those of earlier roles keep theirs, and later ones are out."""
        role = labels[:, 0]
        return np.where(role == tested, TEST, np.where(role < tested, role, OUT))

    def label(self, tested: int) -> str:
        return "the test rows" if tested == TEST else "the dev rows"
