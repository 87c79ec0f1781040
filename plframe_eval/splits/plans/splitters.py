"""What scikit-learn takes as `cv=`: a number of folds, or a splitter object. Both may share out the target's classes.

A `Scheme` is applied to a `Source`, which is a query, its number of rows and the call's target, and gives `Split`s.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, public, show
from plframe_eval.inputs.columns import Column, Columns, as_list, name_of
from plframe_eval.splits.arguments import key_columns
from plframe_eval.splits.codes import Codes, encode, encode_rows
from plframe_eval.splits.folding import kfold
from plframe_eval.splits.plans.fold_column import EachFold, column_splits
from plframe_eval.splits.plans.index_pairs import pair_splits
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.schemes import Scheme, Splitter, is_splitter, read_columns

# A target of numbers with more values than this is a measurement, where no model says what it is.
_MOST_CLASSES = 20


@public
def from_splitter(splitter: Splitter, *, groups: Columns | None = None, target: Column | None = None) -> SplitterSplits:
    """Use a scikit-learn splitter that needs columns, such as `GroupKFold`, as `folds=`.

    A splitter that needs no columns can be passed as `folds=` directly. Either way, the splits are the splitter's own,
    row for row. A split that tests a row that it also trains on is refused. The kind of splitter decides the intervals,
    and the inner splits of a model such as `Tuned`:

    - `KFold`, `GroupKFold`, `RepeatedKFold` and `LeaveOneOut` test each row once in each repeat. Their inner splits are
      the remaining folds.
    - Splits that move forward (`TimeSeriesSplit`) get intervals that allow for time. The frame must be in time order.
      Inner splits need `inner_folds=`, such as another `TimeSeriesSplit`; folds that mix the times are refused.
    - Any other split (`ShuffleSplit`) is a holdout of its own, and inner splits need `inner_folds=`. A row that several
      splits test counts once in the intervals.

    The same holds for a list of `(train, test)` pairs of row numbers or of Boolean masks. Those number the whole frame,
    so as `inner_folds=` they cannot split another split's training rows. A lazy query that keeps no order is refused.

    Parameters
    ----------
    splitter
        Anything with `split(X, y, groups)`. It is never changed, and its `X` has the rows but no columns. With
        `random_state=None` it shuffles as with 0, so that each call gets the same splits.
    groups
        One or more columns whose rows stay on one side. A splitter that puts a group on both sides is refused.
    target
        The splitter's `y`. By default it is the call's own target, which `indices` and the like do not have. To the
        splitter, a row whose target is missing has the commonest value.

    Returns
    -------
    scheme
        A description of the splits, to pass as `folds=` or `inner_folds=`.

    See Also
    --------
    kfold, forward_splits : Splits that can be stored as a column, or that know each row's time.
    indices : The other way round, our splits for scikit-learn's `cv=`.

    Examples
    --------
    >>> from sklearn.model_selection import LeaveOneGroupOut
    >>> folds = pe.from_splitter(LeaveOneGroupOut(), groups="site")
    >>> pe.indices(pl.DataFrame({"site": ["oslo", "rome", "oslo"]}), folds)
    [(array([1]), array([0, 2])), (array([0, 2]), array([1]))]
    """
    if isinstance(splitter, type):
        raise InputError(f"{splitter.__name__} is a class, not a splitter. Pass {splitter.__name__}().")
    if not is_splitter(splitter):
        raise InputError(f"expected a splitter with split(X, y, groups), such as KFold(5); got {show(splitter)}.")
    for argument, columns in ("groups", groups), ("target", target):
        if not all(isinstance(column, Column) for column in as_list(columns)):
            raise InputError(f"{argument}= takes columns, not values. Put them in the frame, and pass the name.")
    if len(as_list(target)) > 1:
        raise InputError(f"target= must be one column; got {len(as_list(target))}.")
    return SplitterSplits(splitter, as_list(groups) or None, next(iter(as_list(target)), None))


def counted_splits(source: Source, n_splits: int) -> list[Split]:
    """The splits of `kfold(n_splits)`, stratified if the target holds classes."""
    if source.target is None or source.has_classes is False:
        return column_splits(source, kfold(n_splits))
    target = _filled_target(source, source.target)
    if not (source.has_classes or looks_like_classes(target)):
        return column_splits(source, kfold(n_splits))
    strata = Source(target.alias("target").to_frame().lazy(), source.height)
    return [replace(split, source=source) for split in column_splits(strata, kfold(n_splits, stratify="target"))]


@dataclass(frozen=True, eq=False)
class SplitterSplits(Scheme):
    """What `from_splitter` returns."""

    splitter: Splitter
    group: Columns | None = None
    target: Column | None = None

    @property
    def columns(self) -> list[Column]:
        return [*as_list(self.group), *as_list(self.target)]

    def splits(self, source: Source) -> list[Split]:
        """The splitter's pairs as splits. Where each fold is one group, it is named after it."""
        column = source.target if self.target is None else self.target
        target = None if column is None else _filled_target(source, column).to_numpy()
        if self.group is None:
            return pair_splits(source, self._pairs(source.height, target, None))
        keys = [key for column in read_columns(source, *as_list(self.group)) for key in key_columns("groups", column)]
        codes = encode_rows(keys)[0]
        # NumPy has no integers of 128 bits.
        key = keys[0].rank("dense") if keys[0].dtype in (pl.Int128, pl.UInt128) else keys[0]
        values = key.to_numpy() if len(keys) == 1 else codes
        splits = pair_splits(source, self._pairs(source.height, target, values))
        for split in splits:
            self._require_whole(codes, split)
        return _named_by_group(splits, keys[0]) if len(keys) == 1 else splits

    def _pairs(self, height: int, target: Any, groups: Any) -> Iterator[Any]:
        """What a seeded copy of the splitter gives. Its own errors get advice on what it may lack."""
        splitter: Any = copy.deepcopy(self.splitter)
        if getattr(splitter, "random_state", 0) is None:
            splitter.random_state = 0
        try:
            yield from splitter.split(np.empty((height, 0)), target, groups)
        except Exception as error:
            problem = str(error).rstrip(".")
            advice = ""
            if groups is None and "group" in problem.lower():
                advice = ' Name their column: pe.from_splitter(splitter, groups="...").'
            elif target is None and not isinstance(error, ValueError):
                advice = ' If it needs y, name that column: pe.from_splitter(splitter, target="...").'
            if not isinstance(error, ValueError):
                advice += " If it reads X, pass list(splitter.split(X, y)) as the folds."
            raise InputError(f"{type(splitter).__name__} cannot split these rows: {problem}.{advice}") from error

    def _require_whole(self, groups: Codes, split: Split) -> None:
        """Refuse a split that has a group on both sides, as a splitter that ignores `groups` gives."""
        trains = np.zeros(int(groups.max()) + 1, bool)
        trains[groups[split.mask("fit")]] = True
        if trains[groups[split.mask("test")]].any():
            raise InputError(
                f"{type(self.splitter).__name__} puts a group of {listing(map(name_of, as_list(self.group)))} on both "
                "sides of a split. Use one that keeps groups whole, such as GroupKFold, or leave out groups=."
            )


def _named_by_group(splits: list[Split], groups: pl.Series) -> list[Split]:
    """The splits, with the groups' values as their fold ids if they leave out one group at a time."""
    cells = splits[0].cells
    if not isinstance(splits[0].layout, EachFold) or not len(splits) == cells.count == groups.n_unique():
        return splits
    _, first_rows = np.unique(cells.codes, return_index=True)
    layout = EachFold(groups.gather(first_rows))
    return [replace(split, layout=layout) for split in splits]


def _filled_target(source: Source, column: Column) -> pl.Series:
    """The target, with its commonest value where it is missing.

    Those rows will be refused or dropped, and so they leave the rarer classes evenly shared.
    """
    [target] = read_columns(source, column)
    if target.dtype.is_nested() or target.dtype == pl.Object:
        raise InputError(f"the target {target.name} is {target.dtype}. It must hold one number or label in each row.")
    target = (target.fill_nan(None) if target.dtype.is_float() else target).alias("")
    if target.null_count() == len(target):
        return pl.zeros(len(target), eager=True)
    if not target.has_nulls():
        return target
    codes, distinct = encode(target.drop_nulls())
    return target.fill_null(distinct[int(np.bincount(codes).argmax())])


def looks_like_classes(target: pl.Series) -> bool:
    """Whether the target holds labels, or a few whole numbers."""
    if not target.dtype.is_numeric():
        return not target.dtype.is_temporal()
    distinct = target.unique().cast(pl.Float64)
    return len(distinct) <= _MOST_CLASSES and (distinct % 1 == 0).all()
