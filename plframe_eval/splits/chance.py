"""What a random split gives by chance alone, so that the audit raises no alarm over it.

Rows and values are given as *codes*: small integers, counted from 0, that equal ones share.
"""

from collections.abc import Sequence
from math import log

import numpy as np
import polars as pl

from plframe_eval.splits.codes import Codes, Floats, Ints, Mask, encode_rows
from plframe_eval.splits.seeded.mixer import draw

# The most that a check may fail by chance, over all its comparisons in all splits.
_FALSE_ALARMS = 0.005
# A feature with no more levels than this, or with this many rows for each, ties mostly by chance.
_FEW_LEVELS = 50
_MANY_ROWS_PER_LEVEL = 20
# Equal rows are a kind of row, and no copies, only if they are at least this many.
_FEWEST_OF_A_KIND = 10
# Each of this many features, those with the fewest levels, is tried as the one that is independent of the rest.
_MOST_LEFT_OUT = 8


def beyond_chance(observed: Ints, expected: Floats, comparisons: int) -> Mask:
    """For each column of counts, whether it is too far from `expected` for chance, in one of so many `comparisons`.

    It uses Chernoff's bound on Poisson counts, which errs towards no.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = np.where(observed > 0, observed * np.log(observed / expected), 0) - observed + expected
    beyond: Mask = surprise.sum(axis=0) > log(comparisons / _FALSE_ALARMS)
    return beyond


def chance_twins(features: Sequence[pl.Series], codes: Codes) -> Floats:
    """For each row, how many others would have the same features if none were a copy. Equal rows share a code.

    One estimate takes the features to be independent. Since they seldom are, others take only one to be independent
    of the rest: where rows are equal by chance, many more differ in just that feature. The largest estimate counts.
    """
    height = len(codes)
    n_equal = np.bincount(codes)[codes]
    best = np.full(height, height - 1.0)
    # A row's hash is the sum of its features' hashes, so that one subtraction leaves a feature out.
    row_hashes = np.zeros(height, np.uint64)
    coarsest = []
    for position, feature in enumerate(features):
        levels, n_levels = encode_rows([feature])
        tie_chance = _tie_chances(feature, levels, n_levels)[levels]
        best *= tie_chance
        row_hashes += draw(levels.astype(np.uint64), position)
        if n_levels > 1:
            coarsest.append((n_levels, position, levels, tie_chance))
            coarsest = sorted(coarsest)[:_MOST_LEFT_OUT]

    for _, position, levels, tie_chance in coarsest:
        others = row_hashes - draw(levels.astype(np.uint64), position)
        _, inverse, counts = np.unique(others, return_inverse=True, return_counts=True)
        estimate = (counts[inverse] - n_equal) * tie_chance / (1 - tie_chance)
        best = max(best, estimate, key=lambda twins: twins.clip(max=1).sum())
    # What so many rows share is a kind of row, however the features depend on each other.
    return np.where(n_equal >= max(_FEWEST_OF_A_KIND, height / _FEW_LEVELS), n_equal - 1, best)


def _tie_chances(feature: pl.Series, levels: Codes, n_levels: int) -> Floats:
    """For each of the feature's levels, the chance that a row which is no copy of one with that level has it too."""
    rows = np.bincount(levels)
    chances: Floats = (rows - 1) / (len(levels) - 1)
    if n_levels <= _FEW_LEVELS or n_levels < len(levels) / _MANY_ROWS_PER_LEVEL:
        return chances
    # Among so many values, a row's own copies are most of its ties.
    if feature.dtype.is_numeric() or feature.dtype.is_temporal():
        values = np.empty(n_levels)
        values[levels] = (feature if feature.dtype.is_numeric() else feature.to_physical()).cast(pl.Float64)
        order = values.argsort()[np.isfinite(np.sort(values))]
        gaps = np.diff(values[order], prepend=-np.inf, append=np.inf)
        if 0 < gaps.min() < np.inf:
            # Rounded values fill their grid and tie by chance. Finer ones leave most of it empty.
            chances[order] *= gaps.min() / np.minimum(gaps[:-1], gaps[1:])
    elif rows.mean() <= 2 or rows.min() == rows.max():
        # Text whose values are this rare, or all equally frequent, is an id of some kind.
        chances[:] = 0
    return chances
