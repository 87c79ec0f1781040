"""Random splits made again with other seeds: repeated folds and holdouts, and the bootstrap.

A `Scheme` is applied to a `Source`, which is a query and its number of rows. It sorts the rows into *cells*, whose rows
share their role in every split. A `Layout` is the rule that gives each cell that role, from its integer *label*.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, public, require_count
from plframe_eval.inputs.columns import Column, Columns, as_list
from plframe_eval.splits.codes import Ints, Mask, encode, encode_rows
from plframe_eval.splits.folding import kfold
from plframe_eval.splits.holdouts import bootstrap_weight, holdout
from plframe_eval.splits.plans.fold_column import column_splits
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import TEST, TRAIN, Layout
from plframe_eval.splits.plans.schemes import Scheme, read_columns, splits_of

MAX_REPEATS = 100_000
_USUAL_FOLDS = 5


@public
def repeated_splits(
    n: int,
    n_splits: int | None = None,
    *,
    sizes: Mapping[str, float] | None = None,
    stratify: Columns | None = None,
    group: Columns | None = None,
    within: Columns | None = None,
    seed: int = 0,
) -> RepeatedSplits:
    """The splits of `kfold` or `holdout`, `n` times over with different seeds. The first repeat uses `seed` itself.

    Parameters
    ----------
    n
        The number of repeats.
    n_splits
        The number of folds in each repeat; 5 unless `sizes` is given.
    sizes
        Repeats a holdout of these sizes instead.
    stratify, group, within, seed
        As in `kfold` and `holdout`.

    Returns
    -------
    scheme
        A description of the splits, to pass as `folds=`.

    See Also
    --------
    kfold, holdout : One repeat, as a column.

    Examples
    --------
    >>> len(pe.indices(pl.DataFrame({"x": range(20)}), pe.repeated_splits(3, n_splits=4)))
    12
    """
    _require_repeats(n, seed)
    if sizes is not None and (n_splits is not None or within is not None):
        raise InputError("sizes repeats a holdout, which takes neither n_splits nor within.")
    scheme = RepeatedSplits(n, _USUAL_FOLDS if n_splits is None else n_splits, sizes, stratify, group, within, seed)
    scheme.repeat(0)  # Checks the other options now.
    return scheme


@public
def bootstrap_splits(
    n: int, *, stratify: Columns | None = None, group: Columns | None = None, seed: int = 0
) -> BootstrapSplits:
    """Splits in which the rows drawn with replacement train, as often as they were drawn, and the others test.

    A model that needs inner splits gets up to 5 folds of the distinct rows drawn, with the same strata and groups,
    so the copies of a row stay together. A draw that leaves no row out has no test rows, and scores null. It is an
    error if that is so of every draw.

    Parameters
    ----------
    n
        The number of draws.
    stratify, group, seed
        As in `bootstrap_weight`.

    Returns
    -------
    scheme
        A description of the splits, to pass as `folds=`.

    See Also
    --------
    bootstrap_weight : One draw, as a column.

    Examples
    --------
    >>> [len(train) for train, test in pe.indices(pl.DataFrame({"x": range(50)}), pe.bootstrap_splits(3))]
    [50, 50, 50]
    """
    _require_repeats(n, seed)
    return BootstrapSplits(n, stratify, group, seed)


@dataclass(frozen=True, eq=False)
class RepeatedSplits(Scheme):
    """What `repeated_splits` returns."""

    n: int
    n_splits: int
    sizes: Mapping[str, float] | None
    stratify: Columns | None
    group: Columns | None
    within: Columns | None
    seed: int
    allows_fewer: bool = False
    """Whether fewer than `n_splits` rows or groups make a fold each, in place of an error."""

    @property
    def columns(self) -> list[Column]:
        return [self.repeat(0)]

    def splits(self, source: Source) -> list[Split]:
        """The splits of each repeat's fold column, one repeat after another."""
        scheme = self
        if self.allows_fewer:
            groups = as_list(self.group)
            units = encode_rows(read_columns(source, *groups))[1] if groups else source.height
            scheme = replace(self, n_splits=min(self.n_splits, max(units, 2)))
        return [split for number in range(self.n) for split in column_splits(source, scheme.repeat(number))]

    def repeat(self, number: int) -> pl.Expr:
        """The fold column of that repeat."""
        seed = _seed_of(self.seed, number)
        if self.sizes is not None:
            return holdout(self.sizes, stratify=self.stratify, group=self.group, seed=seed)
        return kfold(self.n_splits, stratify=self.stratify, group=self.group, within=self.within, seed=seed)


@dataclass(frozen=True, eq=False)
class BootstrapSplits(Scheme):
    """What `bootstrap_splits` returns."""

    n: int
    stratify: Columns | None
    group: Columns | None
    seed: int

    @property
    def columns(self) -> list[Column]:
        return [self._weight(self.seed)]

    def splits(self, source: Source) -> list[Split]:
        """A split for each draw. Its cells are the rows that were drawn equally often."""
        splits = []
        for draw in range(self.n):
            seed = _seed_of(self.seed, draw)
            codes, distinct = encode(*read_columns(source, self._weight(seed)))
            drawn = distinct.cast(pl.Int64).to_numpy()
            inner = RepeatedSplits(1, _USUAL_FOLDS, None, self.stratify, self.group, None, seed, allows_fewer=True)
            splits += splits_of(source, Drawn(draw, inner), codes, drawn, copies=drawn.clip(min=1))
        return splits

    def _weight(self, seed: int) -> pl.Expr:
        """How often each row is drawn with this seed."""
        return bootstrap_weight(stratify=self.stratify, group=self.group, seed=seed)


@dataclass(frozen=True, eq=False)
class Drawn(Layout):
    """One bootstrap draw, even one that leaves no row out. A cell's label is how often its rows were drawn."""

    draw: int
    folds: RepeatedSplits
    """How to split the rows drawn, as a draw has no other folds to leave for inner splits."""

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """The one split, which is number 0."""
        return [0]

    def roles(self, labels: Ints, tested: int) -> Ints:
        """The rows that were never drawn are tested, and the others train."""
        return np.where(labels[:, 0] == 0, TEST, TRAIN)

    def label(self, tested: int) -> str:
        return f"the rows left out of draw {self.draw}"


def _require_repeats(n: int, seed: int) -> None:
    """Refuse a number of repeats or a seed that is out of range."""
    require_count("n", n, least=1)
    require_count("seed", seed, least=0)
    if n > MAX_REPEATS:
        raise InputError(f"n can be at most {MAX_REPEATS:,}, as each repeat numbers every row; got {n:,}.")


def _seed_of(seed: int, repeat: int) -> int:
    """A repeat's seed. They are far apart, so that the repeats of seed 0 are not those of seed 1."""
    return int(seed) + repeat * 2**32
