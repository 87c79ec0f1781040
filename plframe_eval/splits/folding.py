"""K-fold ids."""

from functools import partial

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, require_choice, require_count, warn_unused
from plframe_eval.inputs.columns import Column, Columns, as_list
from plframe_eval.splits.arguments import from_columns, names, require_classes
from plframe_eval.splits.codes import Codes
from plframe_eval.splits.seeded.balance import place_groups
from plframe_eval.splits.seeded.crossing import deal_crossed
from plframe_eval.splits.seeded.dealing import deal
from plframe_eval.splits.seeded.fingerprints import fingerprint, shuffled_codes
from plframe_eval.splits.seeded.mixer import draw, stream_of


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
    The ids then depend on the order of the rows. A lazy query whose second run gives another order is refused.

    Parameters
    ----------
    n_splits
        The number of folds, at least 2 and at most the number of rows or groups.
    stratify
        One or more columns whose combinations are spread evenly. A stratum may be smaller than `n_splits`.
        For measurements, use `quantile_bins`.
    group
        One or more columns whose rows stay in one fold. No fold is empty, rows and strata are as even as whole
        groups allow, and the order of the rows does not matter.
    within
        One or more columns, such as a user, each of whose values has its rows (or groups) spread over the folds.
    shuffle
        If false, folds are runs of consecutive rows (within each stratum), and `seed` has no effect. Groups are
        placed for balance either way. Both cases give a warning.
    seed
        The same rows and seed give the same ids in every release.

    Null and NaN in any of the columns are errors.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [0, 0, 0, 0, 1, 1]}).with_columns(pe.kfold(2, stratify="y"))
    >>> frame.group_by("fold").agg(pl.len(), pl.col("y").sum()).sort("fold").rows()
    [(0, 3, 1), (1, 3, 1)]
    """
    require_count("n_splits", n_splits, least=2)
    stream = stream_of("kfold", seed)
    require_choice("shuffle", shuffle, (True, False))
    warn_unused("with shuffle=False", seed=not shuffle and seed != 0)
    warn_unused("with group=, as groups are placed for balance", shuffle=not shuffle and bool(as_list(group)))
    compute = partial(_folds, int(n_splits), shuffle, stream if shuffle else stream_of("kfold", 0))
    folds = from_columns(
        compute, pl.Int32(), by_position=not as_list(group), stratify=stratify, group=group, within=within
    )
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
        The same key and seed give the same id in every release. To split again what one call left, use another seed.

    Examples
    --------
    >>> pl.DataFrame({"user": ["ann", "bob", "ann"]}).select(pe.hash_fold("user", 5))["fold"].to_list()
    [2, 3, 2]
    """
    require_count("n_splits", n_splits, least=2)
    if not as_list(key):
        raise InputError("key needs at least one column.")
    if n_splits > 2**31:
        raise InputError(f"n_splits can be at most {2**31:,}; got {n_splits:,}.")
    compute = partial(_hashed, n_splits, stream_of("hash_fold", seed))
    return from_columns(compute, pl.Int32(), elementwise=True, key=key).alias("fold")


@public
def quantile_bins(column: Column, n: int) -> pl.Expr:
    """Each value's bin, from 0 (the lowest) to `n - 1`, as an Int32 column named "bin": strata for a measurement.

    Parameters
    ----------
    column
        Numbers, dates or times. Null and NaN are errors.
    n
        The number of bins. They hold equal numbers of rows, except that equal values share a bin, so ties can leave
        some empty.

    Examples
    --------
    >>> pl.DataFrame({"price": [9.5, 1.0, 250.0, 3.0]}).select(pe.quantile_bins("price", 2))["bin"].to_list()
    [1, 0, 1, 0]
    """
    require_count("n", n, least=1)
    if n > 2**31:
        raise InputError(f"n can be at most {2**31:,}; got {n:,}.")
    return from_columns(partial(_bins, n), pl.Int32(), value=column).alias("bin")


def _folds(
    n_splits: int,
    shuffle: bool,
    stream: np.uint64,
    height: int,
    stratify: list[pl.Series],
    group: list[pl.Series],
    within: list[pl.Series],
) -> Codes:
    if height < n_splits:
        raise InputError(f"cannot make {n_splits:,} folds of {counted(height, 'row')}. Lower n_splits.")
    require_classes(stratify)
    if stratify and within and not group:
        users, strata = shuffled_codes(within, stream)[0], shuffled_codes(stratify, stream)[0]
        return deal_crossed(n_splits, users, strata, stream if shuffle else None)
    spread = shuffled_codes(within + stratify, stream)[0] if within or stratify else None
    if not group:
        return deal(height, n_splits, spread, stream if shuffle else None)
    groups, n_groups = shuffled_codes(group, stream)
    if n_groups < n_splits:
        raise InputError(
            f"cannot make {n_splits:,} folds of {counted(n_groups, 'group')} in {names(group)}. "
            "Lower n_splits, or group by something finer."
        )
    return place_groups(groups, n_groups, spread, [1] * n_splits, stream)


def _hashed(n_splits: int, stream: np.uint64, height: int, key: list[pl.Series]) -> Codes:
    return (draw(fingerprint(key), stream) % np.uint64(n_splits)).astype(np.int32)


def _bins(n: int, height: int, value: list[pl.Series]) -> Codes:
    values = value[0]
    if len(value) > 1 or not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        raise InputError(
            f"{values.name} is {values.dtype}, but bins need one column of numbers or times. "
            "Pass classes to stratify= as they are."
        )
    twice_rank = (values.rank("average") * 2).cast(pl.Int64).to_numpy()
    bins: Codes = (twice_rank - 1) * int(n) // max(2 * height, 1)
    return bins
