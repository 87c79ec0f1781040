"""Test rows that are near copies of training rows, as oversampling or augmenting before the split leaves them.

A copy has its original's target, and the same features but for a few, or numbers that were moved or interpolated.
Rows that are alike by chance are no leak, and they differ in their targets as other rows do.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from plframe_eval.diagnosis.leaks.leak import Leak, level
from plframe_eval.diagnosis.leaks.leak_sample import MANY_LEVELS, LeakSample, Variable
from plframe_eval.errors import listing
from plframe_eval.splits.chance import beyond_chance, chance_twins
from plframe_eval.splits.codes import Floats, Ints, Mask
from plframe_eval.splits.seeded.mixer import Words, draw

# Copies differ in their targets this many times less often than other rows do.
_RARER = 5
# Chance twins are only estimated, so the copies must be twice as many.
_TIMES_CHANCE = 2
# Fewer copies than this share of the test rows hardly move a score.
_LEAST_SHARE = 0.01
_MOST_LEFT_OUT = 3
# A tree finds neighbours quickly in this many dimensions, and they suffice to tell a copy.
_MOST_DIMENSIONS = 8
_MOST_QUERIES = 2000
_NEIGHBOURS = 32
# Copies are this many times nearer to a row than the next row is.
_GAP = 3
# The cosine of directions that differ only by the rounding of 32-bit floats.
_PARALLEL = 1 - 1e-9
# The runs, and slabs along two features, since one may be the very one in which the copies differ.
_SAMPLES = 3
_MOST_FEATURES_IN_SLAB = 12
_ADVICE = (
    "Oversample or augment only the training rows of each split, or use weights. If the copies are in the source, "
    "drop them, or give them one id and keep them together with pe.kfold(5, group=...)."
)


def copy_leaks(sample: LeakSample) -> Iterator[Leak]:
    """At most one finding, from the sample or else, where that may have parted the copies, from slabs of the frame."""
    for rows in _samples(sample):
        if rows.sides and (leak := _equal_but_for_a_few(rows) or _moved_or_interpolated(rows)):
            yield leak
            return


def _samples(sample: LeakSample) -> Iterator[LeakSample]:
    yield sample
    # A sample of a tenth of the rows still has a copy of one in ten of its copied rows.
    if sample.height * 10 < sample.population.n_used:
        finest = sorted(sample.features, key=lambda feature: -feature.n_levels)[:_MOST_FEATURES_IN_SLAB]
        measurements = _measurements(finest)
        names = [feature.name for feature in finest]
        for feature in dict.fromkeys([*measurements[:1], *measurements[len(measurements) // 2 :][:1]]):
            yield sample.population.slab(feature, names)


def _equal_but_for_a_few(sample: LeakSample) -> Leak | None:
    """Test rows that equal a training row in the target and in most features, more often than chance explains."""
    features = [feature for feature in sample.features if feature.n_levels > 1]
    # A row's hash is the sum of its features' hashes, so that a subtraction leaves a feature out.
    hashes = {feature: draw((feature.codes + 1).astype(np.uint64), at) for at, feature in enumerate(features)}
    target = sample.target
    n_tested = sum(int(sides.test.sum()) for sides in sample.sides)
    choices = _left_out_choices(hashes)
    for left_out in choices:
        compared = [feature for feature in features if feature not in left_out]
        codes = np.unique(sum(hashes[feature] for feature in compared), return_inverse=True)[1]
        copies, originals = _twins_across(sample, codes)
        n_differing = np.sum(target.codes[copies] != target.codes[originals])
        differing_by_chance = np.sum(1 - target.counts[target.codes[copies]] / sample.height)
        if len(copies) < _LEAST_SHARE * n_tested or n_differing * _RARER >= differing_by_chance:
            continue
        twins = chance_twins([feature.values for feature in compared], codes)
        expected = sum((twins[sides.test] * sides.train.mean()).clip(max=1).sum() for sides in sample.sides)
        # Both must be beyond chance: that so many rows have a twin, and that so few twins differ in their targets.
        allowed = _TIMES_CHANCE * expected + 1
        observed = np.array([[len(copies), n_differing]])
        are_beyond = beyond_chance(observed, np.array([[allowed, differing_by_chance]]), len(choices))
        if len(copies) > allowed and are_beyond.all():
            evidence = (
                f"{len(copies):,} of {n_tested:,} test rows equal a training row in every feature{_but_for(left_out)}, "
                f"where chance gives {expected:,.0f}. {1 - n_differing / len(copies):.1%} of them have its target too."
            )
            names = [feature.name for feature in left_out or compared]
            return Leak(
                "copies",
                names,
                evidence,
                f"Test rows copy training rows in every feature{_but_for(left_out)}. {_ADVICE}",
            )
    return None


def _but_for(left_out: list[Variable]) -> str:
    return f" but {listing(feature.name for feature in left_out)}" if left_out else ""


def _left_out_choices(hashes: dict[Variable, Words]) -> list[list[Variable]]:
    """Sets of features in which copies may differ, smallest first. At least half remain, and two if any go."""
    if not hashes:
        return []
    whole = sum(hashes.values())
    # Copies tie in every feature that was copied, so those that were drawn afresh have the most values.
    finest = sorted(hashes, key=lambda feature: -feature.n_levels)
    untied = [feature for feature in finest if feature.counts.max() == 1]
    most_parting = min(finest, key=lambda feature: pl.Series(whole - hashes[feature]).n_unique())
    choices = [[], [most_parting], *(finest[:count] for count in range(1, _MOST_LEFT_OUT + 1)), untied]
    most_left_out = min(len(hashes) // 2, max(len(hashes) - 2, 0))
    return [list(choice) for choice in dict.fromkeys(map(tuple, choices)) if len(choice) <= most_left_out]


def _twins_across(sample: LeakSample, codes: Ints) -> tuple[Ints, Ints]:
    """The test rows that share a code with a training row of their split, and for each the first such row."""
    copies = []
    originals = []
    for sides in sample.sides:
        training_rows = np.flatnonzero(sides.train)
        first_row = np.full(sample.height, sample.height)
        np.minimum.at(first_row, codes[training_rows], training_rows)
        copies.append(np.flatnonzero(sides.test & (first_row[codes] < sample.height)))
        originals.append(first_row[codes[copies[-1]]])
    return np.concatenate(copies), np.concatenate(originals)


def _moved_or_interpolated(sample: LeakSample) -> Leak | None:
    """Test rows with a suspect neighbour among the training rows, far likelier than another to share the target.

    Without copies, the two neighbours are about equally likely to: that is a sign test.
    """
    from scipy.special import bdtr

    features = _measurements(sample.features)[:_MOST_DIMENSIONS]
    if len(features) < 2 or min(sides.train.sum() for sides in sample.sides) <= _NEIGHBOURS:
        return None
    tested, neighbours, distances = _nearest_training_rows(sample, features)
    suspects = {
        f"are at least {_GAP} times nearer to some training rows than to any other": _before_a_gap(distances),
        "lie on a line through two training rows, as SMOTE puts them": _on_a_line(features, tested, neighbours),
    }
    agrees = sample.target.codes[neighbours] == sample.target.codes[tested, None]
    for description, is_suspect in suspects.items():
        # Equal rows are left to the other test, which knows how many of them chance gives.
        rows = np.flatnonzero(is_suspect.any(axis=1) & ~is_suspect.all(axis=1) & (distances[:, 0] > 0))
        suspect_agrees = agrees[rows, is_suspect[rows].argmax(axis=1)]
        other_agrees = agrees[rows, is_suspect[rows].argmin(axis=1)]
        n_only_suspect = np.sum(suspect_agrees & ~other_agrees)
        n_only_other = np.sum(other_agrees & ~suspect_agrees)
        is_large = n_only_suspect >= _LEAST_SHARE * len(tested)
        is_large &= np.sum(~suspect_agrees) * _RARER <= np.sum(~other_agrees)
        # A nearer row is a little likelier to agree in honest data too, so the test allows it odds of two to one.
        if is_large and bdtr(n_only_other, n_only_other + n_only_suspect, 1 / 3) <= level(_SAMPLES * len(suspects)):
            evidence = (
                f"{len(rows):,} of {len(tested):,} test rows {description}. {suspect_agrees.mean():.1%} have the "
                f"target of the nearest such row, and {other_agrees.mean():.1%} that of the nearest other row."
            )
            detail = f"Test rows are slightly altered copies of training rows. {_ADVICE}"
            return Leak("copies", [feature.name for feature in features], evidence, detail)
    return None


def _nearest_training_rows(sample: LeakSample, features: list[Variable]) -> tuple[Ints, Ints, Floats]:
    """Some test rows, and for each the nearest training rows of its split, with their distances in ranks."""
    from scipy.spatial import KDTree

    points = np.column_stack([feature.quantiles for feature in features])
    tested_rows = []
    neighbours = []
    distances = []
    for sides in sample.sides:
        tested = np.flatnonzero(sides.test)
        tested = tested[:: len(tested) // _MOST_QUERIES + 1]
        distance, position = KDTree(points[sides.train]).query(points[tested], _NEIGHBOURS)
        tested_rows.append(tested)
        neighbours.append(np.flatnonzero(sides.train)[position])
        distances.append(distance)
        if sum(map(len, tested_rows)) >= _MOST_QUERIES / 2:
            break
    return np.concatenate(tested_rows), np.vstack(neighbours), np.vstack(distances)


def _before_a_gap(distances: Floats) -> Mask:
    """For each of the ascending distances in a row, whether a wide gap comes after it."""
    is_gap = np.diff(distances, append=0) > (_GAP - 1) * distances
    before_a_gap: Mask = np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]
    return before_a_gap


@np.errstate(all="ignore")
def _on_a_line(features: list[Variable], tested: Ints, neighbours: Ints) -> Mask:
    """For each neighbour of each test row, whether another lies in the same or the opposite direction."""
    points = np.column_stack([feature.numbers / np.nanstd(feature.numbers) for feature in features])
    directions = points[neighbours] - points[tested, None]
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    is_parallel = np.abs(directions @ directions.transpose(0, 2, 1)) > _PARALLEL
    # Each direction is parallel to itself.
    on_a_line: Mask = is_parallel.sum(axis=2) > 1
    return on_a_line


def _measurements(features: list[Variable]) -> list[Variable]:
    """The features that hold many different finite numbers."""
    return [
        feature
        for feature in features
        if feature.is_number and feature.n_levels > MANY_LEVELS and np.isfinite(feature.numbers).mean() > 0.5
    ]
