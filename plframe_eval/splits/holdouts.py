"""One random division of the rows: into named parts, or by drawing with replacement.

Each public function checks its options, and has `from_columns` make an expression of a private one. That gets the
number of rows, and each argument's columns as `Keys`, a list of Series. A *stream* is the random state for a seed, and
*codes* are small integers that stand for distinct values. Stored expressions call `_parts` and `_weights` by name, so
their names and parameters may not change.
"""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from math import isclose
from numbers import Integral, Real

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import Columns, as_list
from plframe_eval.splits.arguments import Keys, from_columns, names
from plframe_eval.splits.codes import Codes, encode_tuples, look_up
from plframe_eval.splits.seeded.balance import place_groups
from plframe_eval.splits.seeded.dealing import apportion, shuffled_rows
from plframe_eval.splits.seeded.fingerprints import shuffled_codes, strata_of
from plframe_eval.splits.seeded.mixer import draw, stream_of

# By how much shares may miss a sum of 1, as thirds do when they are typed out.
_SHARES_TOLERANCE = 1e-7


@public
def holdout(
    sizes: Mapping[str, float], *, stratify: Columns | None = None, group: Columns | None = None, seed: int = 0
) -> pl.Expr:
    """A random train/test split, as an Enum column named "fold" whose values are the names in `sizes`.

    Parameters
    ----------
    sizes
        Shares that add up to 1, or row counts that add up to the number of rows. Shares are rounded to rows by
        largest remainder. To use the column as `folds=`, name the parts "train", "test" and, if wanted, "dev".
    stratify
        One or more columns whose combinations are divided in the same proportions.
    group
        One or more columns whose rows stay in one part. The sizes are then met as nearly as whole groups allow,
        and the order of the rows does not matter.
    seed
        The same rows and seed give the same parts in every release.

    Returns
    -------
    pl.Expr
        The Enum column "fold".

    See Also
    --------
    time_holdout : Train before a cutoff, and test after it.
    train_test : The parts as frames.

    Notes
    -----
    Without `group` the sizes are exact, and the parts depend on the order of the rows, as in `kfold`. An empty part is
    an error, and so is null or NaN in any of the columns.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": ["A"] * 40 + ["B"] * 40})
    >>> frame = frame.with_columns(pe.holdout({"train": 50, "test": 30}, stratify="y"))
    >>> frame.group_by("fold", "y").len().sort("fold", "y").rows()
    [('train', 'A', 25), ('train', 'B', 25), ('test', 'A', 15), ('test', 'B', 15)]
    """
    if not isinstance(sizes, Mapping) or len(sizes) < 2 or not all(isinstance(name, str) for name in sizes):
        raise InputError(f'sizes must name at least two parts, as in {{"train": 0.8, "test": 0.2}}; got {show(sizes)}.')
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, Real) or not size > 0:
            raise InputError(f"the size of {show(name)} must be a number above 0; got {show(size)}.")
    if not _are_counts(sizes) and not isclose(total := sum(sizes.values()), 1, abs_tol=_SHARES_TOLERANCE):
        raise InputError(
            f"the shares add up to {float(total):.8g}, not 1. "
            "Give every part a share, or every part a whole number of rows."
        )
    compute = partial(_parts, dict(sizes), stream_of("holdout", seed))
    dtype = pl.Enum(list(sizes))
    parts = from_columns(compute, dtype, by_position=not as_list(group), stratify=stratify, group=group)
    return parts.alias("fold")


@public
def bootstrap_weight(*, stratify: Columns | None = None, group: Columns | None = None, seed: int = 0) -> pl.Expr:
    """How often each row was drawn in n draws with replacement, as an Int32 column named "bootstrap_weight".

    Here n is the number of rows. A row with 0 was never drawn, and is out of bag. Use the column as `sample_weight=`;
    for `folds=`, use `bootstrap_splits`.

    Parameters
    ----------
    stratify
        One or more columns. Each combination is drawn from on its own, and so keeps its size.
    group
        One or more columns. Whole groups are drawn, as many times as there are groups, and the order of the rows
        does not matter. With `stratify`, each group must lie in one stratum.
    seed
        The same rows and seed give the same weights in every release.

    Returns
    -------
    pl.Expr
        The Int32 column "bootstrap_weight".

    See Also
    --------
    bootstrap_splits : Draws as `folds=`, each tested on the rows left out.

    Notes
    -----
    Null and NaN in any of the columns are errors.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [0, 0, 0, 1, 1]}).with_columns(pe.bootstrap_weight(stratify="y"))
    >>> frame.group_by("y").agg(pl.col("bootstrap_weight").sum()).sort("y").rows()
    [(0, 3), (1, 2)]
    """
    compute = partial(_weights, stream_of("bootstrap_weight", seed))
    weights = from_columns(compute, pl.Int32(), by_position=not as_list(group), stratify=stratify, group=group)
    return weights.alias("bootstrap_weight")


def _parts(sizes: Mapping[str, float], stream: int, height: int, stratify: Keys, group: Keys) -> pl.Series:
    """The parts of `holdout`."""
    counts = _row_counts(sizes, height)
    strata = strata_of(stratify, stream)
    if group:
        groups, n_groups = shuffled_codes(group, stream)
        if n_groups < len(counts):
            raise InputError(
                f"cannot make {len(counts)} parts of {counted(n_groups, 'group')} in {names(group)}. "
                "Group by something finer."
            )
        parts = place_groups(groups, n_groups, strata, counts, stream)
    else:
        parts = apportion(height, counts, strata, stream)
    return pl.Series(list(sizes), dtype=pl.Enum(list(sizes))).gather(pl.Series(parts))


def _weights(stream: int, height: int, stratify: Keys, group: Keys) -> Codes:
    """The weights of `bootstrap_weight`."""
    if height == 0:
        return np.zeros(0, np.int32)
    strata = strata_of(stratify, stream)
    if not group:
        return _times_drawn(height, strata, stream)
    groups, n_groups = shuffled_codes(group, stream)
    if strata is not None:
        # From here on, `strata` has each group's stratum.
        paired_groups, strata = encode_tuples(groups, strata)[1].T
        if n_mixed := np.count_nonzero(np.bincount(paired_groups) > 1):
            raise InputError(
                f"to draw whole groups by stratum, each group in {names(group)} must have one value of "
                f"{names(stratify)}; found {counted(int(n_mixed), 'group')} with several. Leave out stratify=, "
                "or stratify on something that describes the whole group."
            )
    return look_up(_times_drawn(n_groups, strata, stream), groups)


def _times_drawn(count: int, strata: Codes | None, stream: int) -> Codes:
    """How often each of `count` items is drawn, when each item makes one draw from its own stratum."""
    words = draw(np.arange(1, count + 1, dtype=np.uint64), stream)
    if strata is None:
        picks = (words % count).view(np.int64)
    else:
        sizes = np.bincount(strata)
        starts = sizes.cumsum() - sizes
        offsets = (words % sizes.astype(np.uint64)[strata]).view(np.int64)
        picks = shuffled_rows(count, strata, None)[starts[strata] + offsets]
    return np.bincount(picks, minlength=count)


def _are_counts(sizes: Mapping[str, float]) -> bool:
    """Whether the sizes are numbers of rows, and not shares."""
    return all(isinstance(size, Integral) for size in sizes.values())


def _row_counts(sizes: Mapping[str, float], height: int) -> list[int]:
    """Each part's number of rows, of `height` in all. Shares are rounded by largest remainder."""
    # As the fractions that were meant, so that 0.3 and 1 - 0.7 round alike.
    shares = [Fraction(float(size)).limit_denominator(10**9) for size in sizes.values()]
    total = sum(shares)
    if _are_counts(sizes) and total != height:
        raise InputError(
            f"the sizes add up to {counted(int(total), 'row')}, but there are {height:,}. "
            "Correct the counts, or give shares that add up to 1."
        )
    quotas = [share * height / total for share in shares]
    counts = list(map(int, quotas))
    by_remainder = sorted(range(len(counts)), key=lambda part: counts[part] - quotas[part])
    for part in by_remainder[: height - sum(counts)]:
        counts[part] += 1
    for name, count in zip(sizes, counts, strict=True):
        if not count:
            raise InputError(
                f"a share of {sizes[name]} of {counted(height, 'row')} leaves {show(name)} empty. "
                "Raise its share, or use more rows."
            )
    return counts
