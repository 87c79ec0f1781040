"""K-fold ids: a column that says in which of k folds each row is tested.

Each public function checks its options, and has `from_columns` make an expression of a private one. That gets the
number of rows, and each argument's columns as `Keys`, a list of Series. A *stream* is the random state for a seed, and
*codes* are small integers that stand for distinct values. Stored expressions call the private functions by name, so
their names and parameters may not change.
"""

from __future__ import annotations

from functools import partial

import polars as pl

from plframe_eval.errors import InputError, counted, public, require_choice, require_count, warn_unused
from plframe_eval.inputs.columns import Column, Columns, as_list
from plframe_eval.splits.arguments import Keys, from_columns, names
from plframe_eval.splits.codes import Codes
from plframe_eval.splits.seeded.balance import place_groups
from plframe_eval.splits.seeded.crossing import deal_crossed
from plframe_eval.splits.seeded.dealing import deal
from plframe_eval.splits.seeded.fingerprints import fingerprint, shuffled_codes, strata_of
from plframe_eval.splits.seeded.mixer import draw, stream_of

# Ids are Int32, from 0.
_MOST_IDS = 2**31


@public
def kfold(
    n_splits: int,
    *,
    stratify: Columns | None = None,
    group: Columns | None = None,
    within: Columns | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> pl.Expr:
    """Each row's fold, from 0 to `n_splits - 1`, as an Int32 column named "fold".

    Without `group`, fold sizes differ by at most one row: overall, in every stratum and for every value of `within`.
    The ids then depend on the order of the rows, so a lazy query whose second run gives another order is refused.

    Parameters
    ----------
    n_splits
        The number of folds, at least 2 and at most the number of rows or groups.
    stratify
        One or more columns, such as the class, for stratified folds. Each combination of their values (a stratum) is
        shared evenly among the folds, and may have fewer than `n_splits` rows. Raw measurements are refused: use
        `quantile_bins`.
    group
        One or more columns, such as a patient. All the rows of a group stay in one fold. No fold is empty, rows and
        strata are as even as whole groups allow, and the order of the rows does not matter.
    within
        One or more columns, such as a user. Each user's rows (or groups) are spread over all the folds.
    shuffle
        If False, each fold is a run of consecutive rows within each stratum. A `seed` then has no effect, and gives a
        warning. So does `shuffle=False` with `group`, since groups are always placed for balance.
    seed
        The same rows and seed give the same ids in every release.

    Returns
    -------
    pl.Expr
        The Int32 column "fold".

    See Also
    --------
    hash_fold : Folds that stream, and that a key keeps when rows are added.
    repeated_splits : The same folds, several times over with different seeds.
    audit_split : Look for leaks in the result.

    Notes
    -----
    - Null and NaN in any of the columns are errors.
    - A few groups of different sizes may have only one best balance. Every seed then finds the same folds.
    - To split each user's rows, pass `within="user"`. Under `.over("user")` every user is split with the same seed, so
      users with equally many rows get the same pattern.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [0, 0, 0, 0, 1, 1]}).with_columns(pe.kfold(2, stratify="y"))
    >>> frame.group_by("fold").agg(pl.len(), pl.col("y").sum()).sort("fold").rows()
    [(0, 3, 1), (1, 3, 1)]
    """
    require_count("n_splits", n_splits, least=2)
    require_count("seed", seed, least=0)
    require_choice("shuffle", shuffle, (True, False))
    by_position = not as_list(group)
    if not shuffle:
        warn_unused("with shuffle=False", seed=seed != 0)
        warn_unused("with group=, as groups are placed for balance", shuffle=not by_position)
    compute = partial(_folds, int(n_splits), shuffle, stream_of("kfold", seed if shuffle else 0))
    folds = from_columns(compute, pl.Int32(), by_position=by_position, stratify=stratify, group=group, within=within)
    return folds.alias("fold")


@public
def hash_fold(key: Columns, n_splits: int, *, seed: int = 0) -> pl.Expr:
    """Each row's fold from the value of its key alone, as an Int32 column named "fold".

    It streams in constant memory, and a key keeps its fold when rows are added, removed or reordered. In return the
    folds are even only on average: with few keys one can be empty.

    Parameters
    ----------
    key
        One or more columns. Equal values agree across types: all integers and whole floats; String, Categorical and
        Enum; dates, time units and time zones. The text "7" is not the number 7. Null and NaN are errors.
    n_splits
        The number of folds, at least 2.
    seed
        The same key and seed give the same id in every release. To split one of the resulting folds further, use
        another seed.

    Returns
    -------
    pl.Expr
        The Int32 column "fold".

    See Also
    --------
    kfold : Folds of even size.

    Examples
    --------
    >>> pl.DataFrame({"user": ["ann", "bob", "ann"]}).select(pe.hash_fold("user", 5))["fold"].to_list()
    [2, 3, 2]
    """
    require_count("n_splits", n_splits, least=2)
    if not as_list(key):
        raise InputError("key needs at least one column.")
    if n_splits > _MOST_IDS:
        raise InputError(f"n_splits can be at most {_MOST_IDS:,}; got {n_splits:,}.")
    compute = partial(_hashed, n_splits, stream_of("hash_fold", seed))
    return from_columns(compute, pl.Int32(), elementwise=True, key=key).alias("fold")


@public
def quantile_bins(column: Column, n: int) -> pl.Expr:
    """Bins of equal size by which to stratify a measurement, as an Int32 column named "bin". The lowest bin is 0.

    Parameters
    ----------
    column
        Numbers, dates or times. Null and NaN are errors.
    n
        The number of bins. They hold equal numbers of rows, except that equal values share a bin, so ties can leave
        some empty.

    Returns
    -------
    pl.Expr
        The Int32 column "bin".

    See Also
    --------
    kfold, holdout : Take the bins as `stratify=`.

    Examples
    --------
    >>> pl.DataFrame({"price": [9.5, 1.0, 250.0, 3.0]}).select(pe.quantile_bins("price", 2))["bin"].to_list()
    [1, 0, 1, 0]
    """
    require_count("n", n, least=1)
    if n > _MOST_IDS:
        raise InputError(f"n can be at most {_MOST_IDS:,}; got {n:,}.")
    return from_columns(partial(_bins, n), pl.Int32(), value=column).alias("bin")


def _folds(n_splits: int, shuffle: bool, stream: int, height: int, stratify: Keys, group: Keys, within: Keys) -> Codes:
    """The ids of `kfold`."""
    if height < n_splits:
        raise InputError(f"cannot make {n_splits:,} folds of {counted(height, 'row')}. Lower n_splits.")
    if group:
        groups, n_groups = shuffled_codes(group, stream)
        if n_groups < n_splits:
            raise InputError(
                f"cannot make {n_splits:,} folds of {counted(n_groups, 'group')} in {names(group)}. "
                "Lower n_splits, or group by something finer."
            )
        return place_groups(groups, n_groups, strata_of(within + stratify, stream), [1] * n_splits, stream)
    row_stream = stream if shuffle else None
    if stratify and within:
        users, strata = (shuffled_codes(keys, stream)[0] for keys in (within, stratify))
        return deal_crossed(n_splits, users, strata, row_stream)
    return deal(height, n_splits, strata_of(within + stratify, stream), row_stream)


def _hashed(n_splits: int, stream: int, height: int, key: Keys) -> Codes:
    """The ids of `hash_fold`."""
    return draw(fingerprint(key), stream) % int(n_splits)


def _bins(n: int, height: int, value: Keys) -> pl.Series:
    """The bins of `quantile_bins`. A value's bin is that of the middle of its ranks."""
    values, *others = value
    if others or not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        raise InputError(
            f"{values.name} is {values.dtype}, but bins need one column of numbers or times. "
            "Pass classes to stratify= as they are."
        )
    twice_rank = (values.rank("average") * 2).cast(pl.Int64)
    return (twice_rank - 1) * int(n) // max(2 * height, 1)
