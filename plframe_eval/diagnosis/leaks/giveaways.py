"""Features that give the target away: by their values, by being missing, in a sum, or by standing out from the rest.

No statistic tells a leak from an honest feature that is just as strong. So each test has a *bar*, the strength that
honest features seldom have. The estimate must reach the bar, and its lower bound must rule out a much weaker feature.
"""

import re
from collections.abc import Iterator
from math import comb, sqrt

import numpy as np
import polars as pl

from plframe_eval.diagnosis.leaks.leak import Leak, level, surprise_needed
from plframe_eval.diagnosis.leaks.leak_sample import MANY_LEVELS, LeakSample, Variable
from plframe_eval.diagnosis.leaks.single_features import SingleFeatures, less_bin_means
from plframe_eval.errors import listing, show
from plframe_eval.splits.codes import Floats, Ints, Mask

# Bars, as shares of the target's variance. A class is harder to explain: one wrong label in 100 leaves 4% or more.
_ALL_BUT_OF_NUMBERS = 0.99
_ALL_BUT_OF_CLASSES = 0.95
_VERY_WELL_OF_NUMBERS = 0.8
_VERY_WELL_OF_CLASSES = 0.6
_MUCH_BY_MISSINGNESS = 0.5
# Little of a rare class's variance can be explained. This balanced accuracy explains over 60% of two equal classes'.
_VERY_ACCURATE = 0.92
# Several features have more freedom than one, so a sum may leave only this share.
_LEFT_BY_A_SUM = 0.001
_MOST_TERMS = 8
# The weights of a plain sum, difference or mean differ by no more than this factor, which allows for rounding.
_EQUAL_WEIGHTS = 1.05
# The exponential of a number above this is no count or amount, so the number is not the logarithm of one.
_LARGEST_LOGARITHM = 40
# The lower bound must reach this part of a bar.
_PART_OF_BAR = 2 / 3
# The bar for an id, a length of time or a skewed echo, where ROC AUC is conventionally called excellent.
_EXCELLENT_AUC = 0.8
# The skewness from which a distribution is conventionally called highly skewed.
_HIGHLY_SKEWED = 1.0
# An id has this many values for each row, or is named like one.
_DISTINCT_IN_AN_ID = 0.5
_LENGTH_OF_TIME = re.compile(r"duration|elapsed|(^|[_ .])(time|stay|secs|seconds|mins|minutes|hours|days)($|[_ .])")
# A feature stands out if it adds this many times as much as any other: twice as much in standard deviations.
_FAR_MORE = 4
# Beside an echo of the target, the other features explain this many times less. A ROC AUC of 0.8 gives about that.
_LESS_BESIDE_AN_ECHO = 1.5
# Rows with a value, or those without, rule an outcome out if it is this many times rarer there than overall.
_RARER = 20
# The leak would hardly move a score unless such outcomes are this share of all rows, and those rows this share of the
# other outcomes.
_LEAST_EXCLUDED = 0.1
_LEAST_OF_OTHERS = 0.25
# Classes beyond this many are too small to be ruled out by chance in any number.
_MOST_OUTCOMES = 50
# In rows: a year of days, or a fortnight of hours.
_LONGEST_LAG = 400
_LEAST_EQUAL_TO_A_LAG = 0.2

_REMOVE = "Unless it is known at the moment of predicting, remove it from the features."


def missingness_leaks(sample: LeakSample) -> Iterator[Leak]:
    """Features whose being missing explains much of the target, or rules out some outcomes."""
    incomplete = [feature for feature in sample.features if 0 < feature.counts.sum() < sample.height]
    for feature in incomplete:
        is_missing = feature.codes < 0
        explained = _explained_by_flag(sample.outcome, is_missing)
        evidence = _excluded_outcomes(sample, is_missing, len(incomplete))
        if _reaches(explained, _MUCH_BY_MISSINGNESS, _effective_rows(sample.outcome), len(incomplete)):
            evidence = f"Whether it is missing explains {explained:.1%} of the target's variance."
        if evidence:
            detail = f"Whether {show(feature.name)} is missing gives the target away, as if the outcome decided "
            detail += f"whether it was filled in. Imputing it hides nothing. {_REMOVE}"
            yield Leak("missingness", [feature.name], evidence, detail)


def feature_leaks(alone: SingleFeatures) -> Iterator[Leak]:
    """Features that alone all but give the target."""
    sample = alone.sample
    bar = _ALL_BUT_OF_CLASSES if sample.has_classes else _ALL_BUT_OF_NUMBERS
    n_rows = _effective_rows(sample.outcome[alone.is_tested])
    for feature, by_bins in alone.explained.items():
        by_order = _explained_by_order(sample, feature)
        reaches = _reaches(by_bins, bar, n_rows, len(alone.explained))
        reaches |= _reaches(by_order, bar, _effective_rows(sample.outcome), len(alone.explained))
        if reaches and not _is_from_the_past(feature, sample.target):
            evidence = f"Alone it explains {max(by_bins, by_order):.1%} of the target's variance."
            yield Leak("feature", [feature.name], evidence, f"{show(feature.name)} all but gives the target. {_REMOVE}")


def sum_leaks(sample: LeakSample, features: list[Variable]) -> Iterator[Leak]:
    """The fewest of these features that all but add up to a numeric target, or to what it is the logarithm of."""
    terms = [feature for feature in features if feature.is_number and feature.n_levels > 1]
    if not sample.target.is_number or len(terms) < 2:
        return
    totals = {"the target": sample.target.numbers}
    if not np.any(np.abs(sample.target.numbers) > _LARGEST_LOGARITHM):
        totals["the target's exponential"] = np.exp(sample.target.numbers)
    matrix = np.column_stack([_z_scores(term.numbers) for term in terms])
    for description, total in totals.items():
        if fit := _shortest_sum(matrix, _z_scores(total)):
            positions, left = fit
            parts = [terms[at] for at in positions]
            if _are_parts(parts, total):
                names = [part.name for part in parts]
                evidence = f"A weighted sum of them explains {1 - left:.2%} of the variance of {description}."
                detail = f"{listing(names)} add up to {description}. Remove those that are not known when predicting."
                yield Leak("sum", names, evidence, detail)
            return


def _shortest_sum(matrix: Floats, total: Floats) -> tuple[Ints, float] | None:
    """The fewest columns whose weighted sum all but gives the total, and the share of its variance that they leave."""
    from scipy.special import chdtri

    n_columns = matrix.shape[1]
    # A fit of all the features finds the terms even of a difference, where neither says anything alone.
    filled = np.nan_to_num(matrix)
    weights = np.linalg.lstsq(filled.T @ filled, filled.T @ np.nan_to_num(total))[0]
    heaviest = np.argsort(-np.abs(weights), kind="stable")
    for n_terms in range(2, min(n_columns, _MOST_TERMS) + 1):
        chosen = np.sort(heaviest[:n_terms])
        rows = _complete_and_centred([matrix[:, chosen], total])
        freedom = len(rows) - n_terms - 1
        if freedom < n_terms or np.ptp(rows[:, -1]) == 0:
            break
        residuals = rows[:, -1] - rows[:, :-1] @ np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
        left = float(residuals @ residuals / (rows[:, -1] @ rows[:, -1]))
        # The upper bound of a residual variance, among all the sets of so many features.
        least_chi_square = chdtri(freedom, 1 - max(level(_MOST_TERMS * comb(n_columns, n_terms)), 1e-15))
        if left * len(rows) <= _LEFT_BY_A_SUM * least_chi_square:
            return chosen, left
    return None


@np.errstate(all="ignore")
def _are_parts(terms: list[Variable], total: Floats) -> bool:
    """Whether the terms of a sum have equal weights, or else are correlated, as parts are even after scaling.

    Independent features with a weight each are the causes in a linear model, as simulated data has them.
    """
    rows = _complete_and_centred([*(term.numbers for term in terms), total])
    weights = np.abs(np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0])
    correlations = np.triu(np.corrcoef(rows[:, :-1], rowvar=False), 1)
    by_chance = sqrt(2 * surprise_needed(2 * comb(len(terms), 2)) / len(rows))
    return bool(weights.max() <= _EQUAL_WEIGHTS * weights.min() or np.abs(correlations).max() > by_chance)


def _complete_and_centred(columns: list[Floats]) -> Floats:
    """The columns side by side, in the rows where none is NaN, each less its mean."""
    rows = np.column_stack(columns)
    rows = rows[np.isfinite(rows).all(axis=1)]
    centred: Floats = rows - rows.sum(axis=0) / max(len(rows), 1)
    return centred


def dominant_leaks(alone: SingleFeatures) -> Iterator[Leak]:
    """The feature, if any, that predicts very well alone and that adds far more to the rest than any other does."""
    sample = alone.sample
    features = list(alone.best)
    if not features or len(sample.features) < 2:
        return
    together = alone.explained_together(features)
    added = {
        feature: together - alone.explained_together([other for other in features if other is not feature])
        for feature in features
    }
    # A feature that marks the period, such as an interest rate, sets the base rate. It is no rival within a period.
    # In a frame that is sorted by the target, though, that is how a leak looks.
    rivals = [feature for feature in features if _marks_periods(sample.target) or not _marks_periods(feature)]
    leader = max(rivals or features, key=added.__getitem__)
    explained = alone.explained[leader]
    next_most = max([0.0, *(added[feature] for feature in rivals or features if feature is not leader)])
    n_rows = _effective_rows(sample.outcome[alone.is_tested])
    # What it adds is at least half of what it explains alone, or halves the error: the rest cannot stand in for it.
    is_needed = added[leader] >= min(explained / 2, 1 - together)
    is_clear = _lower_bound(added[leader], n_rows, len(sample.features)) > next_most
    stands_out = is_needed and is_clear and added[leader] >= _FAR_MORE * next_most
    if not stands_out or _is_from_the_past(leader, sample.target):
        return

    strength = _suspect_strength(alone, leader, together - added[leader])
    if not strength:
        return
    evidence = (
        f"{strength} It adds {added[leader]:.1%} of the variance to what the rest explain, "
        f"and its nearest rival {next_most:.1%}."
    )
    detail = (
        f"Is {show(leader.name)} known at the moment of predicting? If so, it is just a strong feature. If it is "
        "recorded after the outcome, or is an id that was assigned by it, remove it from the features."
    )
    yield Leak("dominant", [leader.name], evidence, detail)


def _marks_periods(feature: Variable) -> bool:
    """Whether its value changes from one row to the next far more rarely than it would in shuffled rows."""
    shares = np.bincount(feature.codes + 1) / len(feature.codes)
    return bool(np.mean(np.diff(feature.codes) != 0) * _RARER < 1 - shares @ shares)


def _suspect_strength(alone: SingleFeatures, leader: Variable, explained_by_rest: float) -> str | None:
    """The evidence that the feature which stands out predicts too well for what it seems to be.

    Take its part off the target. If it is one *cause* beside the other features, that uncovers theirs, and they explain
    more of what is left than of the target. If it is an *echo* of the target, it holds their part too, and they explain
    less.
    """
    sample = alone.sample
    beside = SingleFeatures(sample.without([leader.name]), less_bin_means(sample.outcome, leader))
    explained_beside = beside.explained_together(list(beside.best))
    # A useless feature explains about one row's share.
    by_chance = _FAR_MORE * len(beside.best) / beside.is_tested.sum()
    is_cause = explained_beside > max(explained_by_rest, by_chance)
    is_echo = explained_by_rest > max(_LESS_BESIDE_AN_ECHO * explained_beside, by_chance)

    if not is_cause:
        bar = _VERY_WELL_OF_CLASSES if sample.has_classes else _VERY_WELL_OF_NUMBERS
        explained = alone.explained[leader]
        if _reaches(explained, bar, _effective_rows(sample.outcome[alone.is_tested]), len(sample.features)):
            return f"Alone it explains {explained:.0%} of the target's variance."
        if sample.target.n_levels == 2 and (accuracy := alone.balanced_accuracy(leader)) >= _VERY_ACCURATE:
            return f"Alone it has a balanced accuracy of {accuracy:.2f}."
    has_lower_bar = _is_id_or_duration(leader) or (is_echo and _is_skewed(leader))
    if sample.has_classes and has_lower_bar and (auc := alone.auc(leader)) >= _EXCELLENT_AUC:
        return f"Alone it has a ROC AUC of {auc:.2f}."
    return None


def _effective_rows(outcome: Floats) -> float:
    """The total variance in units of the most that one row holds: about the rows of a rare class, or n/3 of ranks."""
    squares = np.sum(outcome**2, axis=1)
    return float(squares.sum() / squares.max()) if squares.any() else 0.0


def _lower_bound(explained: float, n_rows: float, n_tried: int) -> float:
    """A lower bound on an explained share, by Fisher's transformation of its root, for the best of `n_tried`."""
    from scipy.special import ndtri

    if n_rows <= 3 or explained <= 0:
        return 0.0
    # A sample without any error does not show that there are none, so it is given one.
    correlation = sqrt(min(explained, 1 - 1 / n_rows))
    return float(max(np.tanh(np.arctanh(correlation) + ndtri(level(n_tried)) / sqrt(n_rows - 3)), 0) ** 2)


def _reaches(explained: float, bar: float, n_rows: float, n_tried: int) -> bool:
    return explained >= bar and _lower_bound(explained, n_rows, n_tried) >= _PART_OF_BAR * bar


def _explained_by_flag(outcome: Floats, flag: Mask) -> float:
    share = flag.mean()
    return float(np.sum(outcome[flag].mean(axis=0) ** 2) * share / (1 - share))


def _explained_by_order(sample: LeakSample, feature: Variable) -> float:
    """What the best single cut explains of two classes, or the squared rank correlation with a number.

    Bins blur both in a small frame. Rows without a value are left out, if they are under half.
    """
    is_known = feature.codes >= 0
    outcome = sample.outcome[is_known]
    if outcome.shape[1] > 1 or feature.n_levels < 2 or is_known.mean() < 0.5 or np.ptp(outcome) == 0:
        return 0.0
    centred = outcome[:, 0] - outcome.mean()
    if not sample.has_classes:
        return float(np.corrcoef(feature.quantiles[is_known], centred)[0, 1] ** 2)
    sums_below = np.bincount(feature.codes[is_known], centred).cumsum()[:-1]
    rows_below = feature.counts.cumsum()[:-1]
    between = sums_below**2 / (rows_below * (1 - rows_below / len(centred)))
    return float(between.max() / (centred @ centred))


def _excluded_outcomes(sample: LeakSample, is_missing: Mask, n_tried: int) -> str | None:
    """The evidence that some classes, or quartiles of a number, hardly ever have a value, or hardly ever lack one."""
    from scipy.special import bdtr

    target = sample.target
    outcomes = target.codes if sample.has_classes else (target.quantiles * 4).astype(np.int64)
    sizes = np.bincount(outcomes)
    # Rows that lack a value and never have the rare outcome are common in honest data: no loan, no default.
    for state, rows, least_share in ("has a value", ~is_missing, _LEAST_EXCLUDED), ("is missing", is_missing, 0.5):
        counts = np.bincount(outcomes[rows], minlength=len(sizes))
        is_excluded = (counts * _RARER <= sizes * rows.mean()) & (sizes > 0)
        overall = sizes[is_excluded].sum() / sample.height
        n_rows = int(counts.sum())
        n_strays = int(counts[is_excluded].sum())
        if overall < least_share or n_rows < _LEAST_OF_OTHERS * sizes[~is_excluded].sum():
            continue
        # Any set of the outcomes could have been the excluded one.
        if bdtr(n_strays, n_rows, overall / _FAR_MORE) < level(n_tried * 2.0 ** min(len(sizes), _MOST_OUTCOMES)):
            labels = target.values.filter(pl.Series(is_excluded[outcomes])).unique().sort()
            named = listing(labels, last="or") if sample.has_classes else f"{labels[0]} to {labels[-1]}"
            return (
                f"The target is {named} in {overall:.1%} of all rows, but in {n_strays / n_rows:.1%} of the "
                f"{n_rows:,} where it {state}."
            )
    return None


def _is_id_or_duration(feature: Variable) -> bool:
    """Whether it is an id, which should predict nothing, or a length of time, which may run until the outcome.

    Such a length can look exactly like one strong cause among others, so only its type or its name can tell.
    """
    if feature.could_be_id and feature.n_levels >= _DISTINCT_IN_AN_ID * len(feature.codes):
        return True
    if feature.n_levels <= MANY_LEVELS:
        return False
    is_duration = feature.values.dtype == pl.Duration or bool(_LENGTH_OF_TIME.search(feature.name.lower()))
    return is_duration or feature.is_named_like_id


def _is_skewed(feature: Variable) -> bool:
    """Whether it is a highly skewed amount, as one is that grows until the outcome."""
    if not feature.is_number or feature.n_levels <= MANY_LEVELS:
        return False
    return bool(np.nanmin(feature.numbers) >= 0 and np.nanmean(_z_scores(feature.numbers) ** 3) >= _HIGHLY_SKEWED)


def _is_from_the_past(feature: Variable, target: Variable) -> bool:
    """Whether it follows the targets of earlier rows, as a lag or a rolling mean does.

    Such a feature honestly says nearly all about a slow series.
    """
    if not (feature.is_number and target.is_number):
        return False
    values = feature.numbers
    truth = target.numbers
    lags = range(1, min(_LONGEST_LAG, len(values) // 2))
    # The ends of a sample's runs part some rows from the earlier ones, so not all need to be equal.
    most_equal = max((np.mean(values[lag:] == truth[:-lag]) for lag in lags), default=0)
    if most_equal > max(np.mean(values == truth), _LEAST_EQUAL_TO_A_LAG):
        return True
    # Changes from row to row show what a feature moves with, where the levels of a slow series are all alike.
    steps = np.nan_to_num(_z_scores(np.diff(_z_scores(values))))
    target_steps = np.nan_to_num(_z_scores(np.diff(_z_scores(truth))))
    with_earlier = max((abs(steps[lag:] @ target_steps[:-lag]) for lag in lags), default=0)
    by_chance = sqrt(2 * surprise_needed(len(lags)) * len(steps))
    return bool(with_earlier > abs(steps @ target_steps) + by_chance)


def _z_scores(numbers: Floats) -> Floats:
    """The numbers with mean 0 and variance 1. NaN stays NaN."""
    known = numbers[np.isfinite(numbers)]
    if not known.any():
        return numbers
    # Squares of the largest floats would overflow.
    largest = np.abs(known).max()
    scores: Floats = (numbers / largest - np.mean(known / largest)) / (np.std(known / largest) or 1)
    return scores
