"""What a random split gives by luck alone, so that the audit raises no alarm over it."""

from collections.abc import Sequence
from math import log

import numpy as np
import polars as pl

from plframe_eval.splits.codes import Codes, Floats, Ints, Mask, encode_rows
from plframe_eval.splits.seeded.mixer import Words, draw

# The most that a check may fail by luck, over all its comparisons in all splits.
_FALSE_ALARMS = 0.005
_MOST_LEVELS = 50
_MOST_LEFT_OUT = 8


def beyond_chance(observed: Ints, expected: Floats, comparisons: int) -> Mask:
    """For each column of counts, whether it is too far from `expected` for luck. Chernoff's bound errs towards no."""
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = np.where(observed > 0, observed * np.log(observed / expected), 0) - observed + expected
    beyond: Mask = surprise.sum(axis=0) > log(comparisons / _FALSE_ALARMS)
    return beyond


def chance_twins(features: Sequence[pl.Series], codes: Codes) -> Floats:
    """For each row, how many others would have the same features if none were a copy. Equal rows share a code.

    One estimate takes the features to be independent. Since they seldom are, others take only one to be independent
    of the rest: where rows are equal by luck, many more differ in just that feature. The largest estimate counts.
    """
    height, equal = len(codes), np.bincount(codes)[codes]
    independent, words = np.full(height, height - 1.0), np.zeros(height, np.uint64)
    coarsest: list[tuple[int, int, Codes, Floats]] = []
    for place, feature in enumerate(features):
        levels, count = encode_rows([feature])
        share = _share_alike(feature, levels, count)
        independent *= share
        words += _words(levels, place)
        if count > 1:
            coarsest = sorted([*coarsest, (count, place, levels, share)])[:_MOST_LEFT_OUT]

    best = independent
    for _, place, levels, share in coarsest:
        others = words - _words(levels, place)
        _, position, counts = np.unique(others, return_inverse=True, return_counts=True)
        estimate = (counts[position] - equal) * share / (1 - share)
        best = max(best, estimate, key=lambda twins: twins.clip(max=1).sum())
    # What so many rows share is a kind of row, however the features depend on each other.
    return np.where(equal >= max(10, height / _MOST_LEVELS), equal - 1, best)


def _words(levels: Codes, place: int) -> Words:
    """A hash of one feature. Their sum tells rows apart, and one subtraction leaves a feature out."""
    return draw(levels.astype(np.uint64), np.uint64(place))


def _share_alike(feature: pl.Series, levels: Codes, count: int) -> Floats:
    """For each row, the chance that another has its value."""
    rows = np.bincount(levels)
    share: Floats = (rows - 1) / (len(levels) - 1)
    if count <= _MOST_LEVELS or count < len(levels) / 20:
        return share[levels]
    # Among so many values, a row's own copies are most of its ties.
    if feature.dtype.is_numeric() or feature.dtype.is_temporal():
        numbers = feature if feature.dtype.is_numeric() else feature.to_physical()
        values = np.empty(count)
        values[levels] = numbers.cast(pl.Float64).to_numpy()
        order = np.argsort(values)[np.isfinite(np.sort(values))]
        if len(order) > 1 and (gaps := np.diff(values[order])).min() > 0:
            # Rounded values fill their grid and tie by luck. Finer ones leave most of it empty.
            share[order] *= gaps.min() / np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    elif rows.mean() <= 2 or rows.min() == rows.max():
        share[:] = 0
    return share[levels]
