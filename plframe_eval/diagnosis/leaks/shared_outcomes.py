"""Rows that share their outcomes and yet are on both sides of a split: those of a group, and neighbours in time.

The statistic is the mean product of the standardised outcomes of such pairs of rows, which is their correlation. If
rows are independent, the products are uncorrelated and have a mean of 0, and Bernstein's inequality gives the bound.
It allows for the large products that two rows of a rare class have.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import sqrt

import numpy as np
import polars as pl

from plframe_eval.diagnosis.leaks.leak import Leak, surprise_needed
from plframe_eval.diagnosis.leaks.leak_sample import LeakSample, Variable, standardised
from plframe_eval.diagnosis.leaks.single_features import SingleFeatures, less_bin_means
from plframe_eval.errors import show
from plframe_eval.splits.codes import Floats, Ints, Mask
from plframe_eval.splits.seeded.mixer import draw

# Correlations below these hardly move a score. A drift reaches all the rows nearby, so it matters sooner.
_LEAST_IN_GROUPS = 0.1
_LEAST_IN_TIME = 0.05
# Fewer groups than this are the levels of a category, all of which new rows will have too.
_FEWEST_GROUPS = 25
# A feature is meant to predict, and fractions are measurements, so it takes more levels to make those an id.
_FEWEST_GROUPS_OF_A_FEATURE = 100
# A column that is named like an id and is no feature needs only as many as a small study has subjects.
_FEWEST_GROUPS_OF_AN_ID = 10
# What the best few features explain is taken off, by coarse bins. With a bin for each group they would explain all.
_MOST_EXPLAINING = 4
_MOST_COARSE_BINS = 16
_GROUPS_PER_BIN = 5
_MOST_KEYS_READ_WHOLE = 6
# Rows are paired with the next, for what passes quickly, and with the next ten, which shows a slow drift more surely.
_REACHES = (1, 10)
_FEWEST_TIMES = 10
# Numbers with no more values than this may be a day of the month or an hour, which come round again.
_DAYS_IN_A_MONTH = 31
_TIME_NAME = re.compile(r"t|time|ts|day|week|month|period|step|epoch|instant|(.*[_ .])?(date|datetime|timestamp)|.*_at")
_ISO_DATE = r"^\d{4}-\d\d-\d\d"


def group_leaks(alone: SingleFeatures, passed_over: Collection[str]) -> Iterator[Leak]:
    """Columns whose groups span the splits and share their outcomes. Those that one key determines join its finding."""
    sample = alone.sample
    features = set(sample.features)
    keys = [key for key in sample.columns if key.n_levels >= _fewest_groups(key, is_feature=key in features)]
    keys = [key for key in keys if key.name not in passed_over]
    # Folds that keep groups whole say what a new row is: a new user, say, who rates films that are known. Only larger
    # groups of those, such as households, can still leak.
    units = [key for key in sample.columns if key.name not in passed_over and _is_kept_whole(sample, key)]
    keys = [key for key in keys if not units or any(unit.determines(key) for unit in units)]
    keys.sort(key=lambda key: (not key.could_be_id, key in features, -key.n_levels))

    thinned = [key for key in keys if key.could_be_id and key.n_levels > sample.height / 4 and not sample.is_whole]
    reported: dict[Variable, tuple[str, list[str]]] = {}
    for key in keys:
        best = [feature for feature in alone.best if feature is not key][:_MOST_EXPLAINING]
        rows = replace(sample, columns=[key, *best])
        if key in thinned[:_MOST_KEYS_READ_WHOLE]:
            rows = sample.population.whole_groups(key.name, [feature.name for feature in best])
        if evidence := _sharing_in_groups(rows, _fewest_groups(key, is_feature=key in features), len(keys)):
            finer = next((other for other in reported if other.determines(key)), key)
            reported.setdefault(finer, (evidence, []))[1].append(key.name)
    for key, (evidence, names) in reported.items():
        detail = (
            f"Rows with the same {show(key.name)} share their outcomes and are in both training and test rows, so a "
            f"model can score by recognising them. If it is to predict for new ones, split with "
            f"pe.kfold(5, group={show(key.name)}). If it is to predict later rows of the same ones, use "
            "pe.forward_splits."
        )
        yield Leak("groups", names, evidence, detail)


def order_leaks(alone: SingleFeatures, columns: list[Variable], earlier: list[Leak]) -> Iterator[Leak]:
    """The first time among the columns, or else the rows' order, along which neighbours share their outcomes.

    An order that only reflects the `earlier` findings, such as rows that come user by user, is passed over.
    """
    sample = alone.sample
    named = {name for leak in earlier for name in leak.columns}
    counters = [column for column in columns if _is_counter(column, sample) and column.name not in named]
    times = sorted(filter(_is_time, columns), key=lambda time: (time.is_number, -time.n_levels))
    # Rows of the same time are put in an order that owes nothing to the frame's.
    shuffled = draw(np.arange(sample.height, dtype=np.uint64), 0)
    orders: dict[Variable | None, Ints] = {
        time: np.lexsort((shuffled, time.codes))[np.sum(time.codes < 0) :] for time in [*times, *counters]
    }
    # Folds that keep dates together were made with time in mind.
    if any(not time.is_number and not _is_interleaved(sample, orders[time]) for time in times):
        return
    orders[None] = np.arange(sample.height)
    has_copies = any(leak.kind == "copies" for leak in earlier)
    group_names = {name for leak in earlier if leak.kind == "groups" for name in leak.columns}
    grouped = [column for column in columns if column.name in group_names]

    for time, order in orders.items():
        sorted_by = []
        if time not in times:
            is_by_group = any(_is_in_runs(key.codes[order]) for key in grouped)
            if has_copies or is_by_group or _is_in_runs(sample.target.codes[order]):
                continue
            sorted_by = [
                feature
                for feature in sample.features
                if feature not in [*times, *counters] and _is_sorted_by(feature, order)
            ]
        if not (evidence := _sharing_in_order(alone, order, sorted_by, len(orders))):
            continue
        if time is None:
            detail = (
                "Neighbouring rows share their outcomes, and the folds mix them. If the rows are in time order, number "
                "them with with_row_index and split with pe.forward_splits on that column. If they come in groups, "
                "split with pe.kfold(5, group=...)."
            )
            yield Leak("row_order", [], evidence, detail)
        else:
            column = show(time.name)
            if time.values.dtype == pl.String:
                column = f"pl.col({column}).str.to_datetime()"
            detail = (
                f"Rows that are near in {show(time.name)} share their outcomes, and the folds mix them, so a model "
                "learns from just before and just after each test row. To score it on later rows, split with "
                f"pe.forward_splits({column}, n_splits=5)."
            )
            yield Leak("time", [time.name], evidence, detail)
        return


def trains_on_the_past(sample: LeakSample) -> bool:
    """Whether some time puts no training row after a test row, as in a holdout that was cut at a date."""
    return any(
        all(time.codes[sides.train].max() <= time.codes[sides.test].min() for sides in sample.sides)
        for time in filter(_is_time, sample.columns)
    )


def _fewest_groups(key: Variable, *, is_feature: bool) -> int:
    """How many groups make the column a key, and not a category or a measurement."""
    if is_feature or key.has_fractions:
        return _FEWEST_GROUPS_OF_A_FEATURE
    return _FEWEST_GROUPS_OF_AN_ID if key.is_named_like_id else _FEWEST_GROUPS


def _sharing_in_groups(sample: LeakSample, fewest_groups: int, n_tried: int) -> str | None:
    """The evidence that test rows share their outcomes with the training rows of their group.

    The sample's columns are the key and then the best features. The correlation with rows of the key's next value is
    taken off. A smooth effect, like that of an age, has as much there.
    """
    key, *features = sample.columns
    if np.sum(key.counts > 1) < fewest_groups or sample.target.n_levels < 2:
        return None
    is_known = key.codes >= 0
    outcomes = [sample.outcome] if sample.graded_outcome is sample.outcome else [sample.outcome, sample.graded_outcome]
    n_pairs = np.zeros(key.n_levels)
    for sides in sample.sides:
        n_pairs += _totals(key, sides.train) * _totals(key, sides.test)
    spans = n_pairs > 0
    if spans.sum() < fewest_groups:
        return None
    # A group counts about as its rows do, and not as its pairs, or the largest few would decide.
    weights = np.sqrt(n_pairs) / np.sqrt(n_pairs).sum()
    pair_weights = weights / np.maximum(n_pairs, 1)
    next_weights = (weights[1:] + weights[:-1]) / (weights[1:] + weights[:-1]).sum()
    n_next_pairs = key.counts[1:] * key.counts[:-1]
    # Folds that test each other count a pair twice, which doubles the variance.
    squared_weights = 2 * np.sum(pair_weights * weights) + np.sum(next_weights**2 / n_next_pairs)

    for outcome in outcomes:
        centred = np.zeros_like(outcome)
        centred[is_known] = standardised(outcome[is_known])
        # Most columns show nothing, which all the pairs of each group tell at a tenth of the cost.
        if _correlation_of_all_pairs(key, centred, weights) < _LEAST_IN_GROUPS / 2:
            continue
        within = _correlation_across(sample, key, centred, pair_weights)
        with_next = 0.0
        for column in centred.T:
            means = _totals(key, column) / key.counts
            with_next += next_weights @ (means[1:] * means[:-1])
        excess = within - max(with_next, 0)
        margin = _margin(centred[is_known], squared_weights, 2 * pair_weights.max(), n_tried * len(outcomes))
        if excess < max(_LEAST_IN_GROUPS, margin, within / 2):
            continue
        # A model gains nothing by recognising a route if the distance says it all.
        residuals = _less_coarse_effects(centred, features, int(spans.sum()))
        if _correlation_across(sample, key, residuals, pair_weights) >= _LEAST_IN_GROUPS / 2:
            return (
                f"{spans.sum():,} groups have both training and test rows, whose outcomes have a correlation of "
                f"{min(within, 1):.2f}. Chance gives up to {margin:.2g}."
            )
    return None


def _correlation_across(sample: LeakSample, key: Variable, outcome: Floats, pair_weights: Floats) -> float:
    """The sum of the products of a training row and a test row of a group, with a weight for each group's pairs."""
    return sum(
        float(pair_weights @ (_totals(key, column * sides.train) * _totals(key, column * sides.test)))
        for column in outcome.T
        for sides in sample.sides
    )


def _less_coarse_effects(outcome: Floats, features: list[Variable], n_groups: int) -> Floats:
    """The outcome less what the features explain, the first ones first, with too few bins to tell the groups apart."""
    bins_left = n_groups // _GROUPS_PER_BIN
    for feature in features:
        n_bins = min(feature.n_levels, _MOST_COARSE_BINS, bins_left)
        if n_bins > 1:
            outcome = less_bin_means(outcome, feature, n_bins)
            bins_left -= n_bins
    return outcome


def _correlation_of_all_pairs(key: Variable, outcome: Floats, weights: Floats) -> float:
    """The mean product of two rows of a group, whatever their folds, averaged over the groups with these weights."""
    products = sum(_totals(key, column) ** 2 for column in outcome.T) - _totals(key, np.sum(outcome**2, axis=1))
    return float(weights @ (products / np.maximum(key.counts * (key.counts - 1), 1)))


def _sharing_in_order(alone: SingleFeatures, order: Ints, sorted_by: list[Variable], n_tried: int) -> str | None:
    """The evidence that rows which are near each other in this order, across a split, share their outcomes.

    What features explain is taken off first, such as a daily cycle, and so are the columns that the rows are
    `sorted_by`. But not features that tell where in the order a row is: a model learns the drift from those.
    """
    sample = alone.sample
    if not _is_interleaved(sample, order):
        return None
    position = np.full((sample.height, 1), 0.5)
    position[order, 0] = np.linspace(0, 1, len(order))
    # The bins of a feature that explains next to nothing would only soak up what is sought.
    useful = [feature for feature in alone.best if alone.explained[feature] > 1 / sqrt(sample.height)]
    steady = [feature for feature in useful if np.var(less_bin_means(position, feature)) > np.var(position) / 2]
    # Training rows need residuals too, so this is a fit to all the rows: two rounds of backfitting.
    residuals = sample.graded_outcome
    for _ in range(2):
        for feature in [*steady, *sorted_by]:
            residuals = less_bin_means(residuals, feature)
    # Rows that lack the time are not in the order, and may differ from those that are.
    left = float(residuals[order].var(axis=0).sum())
    residuals = (residuals - residuals[order].mean(axis=0)) / (sqrt(left) or 1)
    for reach in _REACHES:
        first, second = np.hstack([_neighbours_across(sample, order, lag) for lag in range(1, reach + 1)])
        correlation = float(np.sum(residuals[first] * residuals[second]) / len(first))
        margin = _margin(residuals[order], 1 / len(first), sqrt(reach) / len(first), n_tried * len(_REACHES))
        # Where the features leave next to nothing, its pattern is that of the bins.
        if correlation >= max(_LEAST_IN_TIME, margin) and correlation * left >= _LEAST_IN_TIME / 2:
            return (
                f"In {len(first):,} pairs of a test row and a nearby training row, the outcomes have a correlation "
                f"of {min(correlation, 1):.2f} beyond what the features explain. Chance gives up to {margin:.2g}."
            )
    return None


def _margin(outcome: Floats, squared_weights: float, largest_weight: float, n_tried: int) -> float:
    """The most that chance gives for a weighted sum of products of the outcomes of independent rows."""
    covariance = outcome.T @ outcome / len(outcome)
    variance = squared_weights * float(np.sum(covariance**2))
    surprise = surprise_needed(n_tried)
    skew = surprise * largest_weight * float(np.sum(outcome**2, axis=1).max()) / 3
    return skew + sqrt(skew**2 + 2 * surprise * variance)


def _totals(key: Variable, values: Floats | Mask) -> Floats:
    """The sum of the values for each level of the key."""
    return np.bincount(key.codes + 1, values, key.n_levels + 1)[1:].astype(np.float64)


def _is_kept_whole(sample: LeakSample, key: Variable) -> bool:
    """Whether many of the key's values repeat, and none is on both sides of a split."""
    if np.sum(key.counts > 1) < (_FEWEST_GROUPS_OF_AN_ID if key.is_named_like_id else _FEWEST_GROUPS):
        return False
    return not any(np.any(_totals(key, sides.train) * _totals(key, sides.test)) for sides in sample.sides)


def _neighbours_across(sample: LeakSample, order: Ints, lag: int = 1) -> tuple[Ints, Ints]:
    """The two rows of each pair, `lag` apart in the order, of which a split tests one and trains on the other."""
    first = order[:-lag]
    second = order[lag:]
    is_across = np.zeros(len(first), bool)
    for sides in sample.sides:
        is_across |= (sides.train[first] & sides.test[second]) | (sides.test[first] & sides.train[second])
    return first[is_across], second[is_across]


def _is_interleaved(sample: LeakSample, order: Ints) -> bool:
    """Whether the splits part neighbours at least half as often as they part rows that are far apart."""
    shuffled = order[np.argsort(draw(np.arange(len(order), dtype=np.uint64), 1))]
    return 2 * len(_neighbours_across(sample, order)[0]) > len(_neighbours_across(sample, shuffled)[0])


def _is_monotone(codes: Ints) -> bool:
    """Whether the codes only rise or only fall, but for a few rows."""
    steps = np.diff(codes)
    n_rises = np.sum(steps > 0)
    n_falls = np.sum(steps < 0)
    return bool(min(n_rises, n_falls) < 0.02 * max(n_rises, n_falls))


def _is_in_runs(codes: Ints) -> bool:
    """Whether the codes are sorted, or repeat and mostly come one value after another."""
    n_levels = len(np.unique(codes))
    return _is_monotone(codes) or bool(np.count_nonzero(np.diff(codes)) < 1.5 * n_levels < 0.75 * len(codes))


def _is_sorted_by(feature: Variable, order: Ints) -> bool:
    """Whether the order is the feature's. Numbers in runs but unsorted, like a monthly index, mark time."""
    return (_is_monotone if feature.is_number else _is_in_runs)(feature.codes[order])


def _is_counter(column: Variable, sample: LeakSample) -> bool:
    """Whether it numbers the rows, with few gaps. It may be the order in which they arose."""
    if not column.values.dtype.is_integer() or column.n_levels < sample.height:
        return False
    return bool(np.ptp(column.numbers) < 2 * sample.population.plan.height)


def _is_time(column: Variable) -> bool:
    """Whether it holds dates, as such or as text, or numbers that are named like a time."""
    dtype = column.values.dtype
    if column.n_levels < _FEWEST_TIMES:
        return False
    if dtype == pl.String:
        return bool(column.values.str.contains(_ISO_DATE).all())
    if not column.is_number:
        return dtype in (pl.Date, pl.Datetime)
    return column.n_levels > _DAYS_IN_A_MONTH and bool(_TIME_NAME.fullmatch(column.name.lower()))
