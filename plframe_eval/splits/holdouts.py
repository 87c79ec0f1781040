"""One random division of the rows: into named parts, or by drawing with replacement."""

from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from math import floor, isclose
from numbers import Integral, Real

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import Columns, as_list
from plframe_eval.splits.arguments import from_columns, names, require_classes
from plframe_eval.splits.codes import Codes, Ints, encode_pairs, look_up
from plframe_eval.splits.seeded.balance import place_groups
from plframe_eval.splits.seeded.dealing import portion, shuffled_rows
from plframe_eval.splits.seeded.fingerprints import shuffled_codes
from plframe_eval.splits.seeded.mixer import draw, stream_of


@public
def holdout(
    sizes: Mapping[str, float], *, stratify: Columns | None = None, group: Columns | None = None, seed: int = 0
) -> pl.Expr:
    """Each row's part, as an Enum column named "fold" whose values are the names in `sizes`.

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

    An empty part, and null or NaN in any of the columns, are errors.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": ["A"] * 40 + ["B"] * 40})
    >>> frame = frame.with_columns(pe.holdout({"train": 50, "test": 30}, stratify="y"))
    >>> frame.group_by("fold", "y").len().sort("fold", "y").rows()
    [('train', 'A', 25), ('train', 'B', 25), ('test', 'A', 15), ('test', 'B', 15)]
    """
    _require_sizes(sizes)
    compute = partial(_parts, dict(sizes), stream_of("holdout", seed))
    dtype = pl.Enum(list(sizes))
    parts = from_columns(compute, dtype, by_position=not as_list(group), stratify=stratify, group=group)
    return parts.alias("fold")


@public
def bootstrap_weight(*, stratify: Columns | None = None, group: Columns | None = None, seed: int = 0) -> pl.Expr:
    """How often each row was drawn in n draws with replacement, as an Int32 column named "bootstrap_weight".

    Rows with 0 are out of bag. Use it as `sample_weight=`; for `folds=`, use `bootstrap_splits`.

    Parameters
    ----------
    stratify
        One or more columns. Each combination is drawn from on its own, and so keeps its size.
    group
        One or more columns. Whole groups are drawn, as many times as there are groups, and the order of the rows
        does not matter. With `stratify`, each group must lie in one stratum.
    seed
        The same rows and seed give the same weights in every release.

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


def _parts(
    sizes: Mapping[str, float], stream: np.uint64, height: int, stratify: list[pl.Series], group: list[pl.Series]
) -> pl.Series:
    counts = _row_counts(sizes, height)
    require_classes(stratify)
    strata = shuffled_codes(stratify, stream)[0] if stratify else None
    if group:
        groups, n_groups = shuffled_codes(group, stream)
        if n_groups < len(counts):
            raise InputError(
                f"cannot make {len(counts)} parts of {counted(n_groups, 'group')} in {names(group)}. "
                "Group by something finer."
            )
        parts = place_groups(groups, n_groups, strata, counts, stream)
    else:
        parts = portion(height, counts, strata, stream)
    return pl.Series(list(sizes), dtype=pl.Enum(list(sizes))).gather(pl.Series(parts))


def _weights(stream: np.uint64, height: int, stratify: list[pl.Series], group: list[pl.Series]) -> Codes:
    if height == 0:
        return np.zeros(0, np.int32)
    require_classes(stratify)
    strata = shuffled_codes(stratify, stream)[0] if stratify else None
    if not group:
        return _times_drawn(height, strata, stream)
    groups, n_groups = shuffled_codes(group, stream)
    if strata is not None:
        owner, strata = encode_pairs(groups, strata)[1].T
        if mixed := int((np.bincount(owner) > 1).sum()):
            raise InputError(
                f"to draw whole groups by stratum, each group in {names(group)} must have one "
                f"value of {names(stratify)}; found {counted(mixed, 'group')} with several. Leave out stratify=, "
                "or stratify on something that describes the whole group."
            )
    return look_up(_times_drawn(n_groups, strata, stream), groups)


def _times_drawn(count: int, strata: Codes | None, stream: np.uint64) -> Ints:
    words = draw(np.arange(1, count + 1, dtype=np.uint64), stream)
    if strata is None:
        return np.bincount((words % np.uint64(count)).view(np.int64), minlength=count)
    sizes = np.bincount(strata)
    picks = (words % sizes.astype(np.uint64)[strata]).view(np.int64) + (np.cumsum(sizes) - sizes)[strata]
    return np.bincount(shuffled_rows(count, strata, None)[picks], minlength=count)


def _are_counts(sizes: Mapping[str, float]) -> bool:
    return all(isinstance(size, Integral) for size in sizes.values())


def _require_sizes(sizes: Mapping[str, float]) -> None:
    if not isinstance(sizes, Mapping) or len(sizes) < 2 or not all(isinstance(name, str) for name in sizes):
        raise InputError(f'sizes must name at least two parts, as in {{"train": 0.8, "test": 0.2}}; got {show(sizes)}.')
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, Real) or not size > 0:
            raise InputError(f"the size of {show(name)} must be a number above 0; got {show(size)}.")
    if not _are_counts(sizes) and not isclose(total := sum(sizes.values()), 1, abs_tol=1e-7):
        raise InputError(
            f"the shares add up to {float(total):.8g}, not 1. "
            "Give every part a share, or every part a whole number of rows."
        )


def _row_counts(sizes: Mapping[str, float], height: int) -> list[int]:
    if _are_counts(sizes):
        counts = [int(size) for size in sizes.values()]
        if sum(counts) != height:
            raise InputError(
                f"the sizes add up to {counted(sum(counts), 'row')}, but there are {height:,}. "
                "Correct the counts, or give shares that add up to 1."
            )
        return counts
    # As the fractions that were meant, so that 0.3 and 1 - 0.7 round alike.
    shares = [Fraction(float(size)).limit_denominator(10**9) for size in sizes.values()]
    quotas = [share * height / sum(shares) for share in shares]
    counts = [floor(quota) for quota in quotas]
    for part in sorted(range(len(counts)), key=lambda part: counts[part] - quotas[part])[: height - sum(counts)]:
        counts[part] += 1
    if 0 in counts:
        name = list(sizes)[counts.index(0)]
        raise InputError(
            f"a share of {sizes[name]} of {counted(height, 'row')} leaves {show(name)} empty. "
            "Raise its share, or use more rows."
        )
    return counts
