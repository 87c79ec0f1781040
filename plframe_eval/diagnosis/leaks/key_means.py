"""Features that are the target's mean by some key, computed before the rows were split.

An honest feature, even the true mean, misses each group's observed mean by the noise of that group's rows. One that was
computed from those rows does not. So the test is an F test in its lower tail: the feature fits too well for chance.
It needs all the rows of each group, so the sample only picks the features and keys to try.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from plframe_eval.diagnosis.leaks.leak import Leak, level
from plframe_eval.diagnosis.leaks.leak_sample import LeakSample, Variable
from plframe_eval.errors import show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import streamed
from plframe_eval.splits.codes import Floats, Ints, Mask

# Each try is a pass over three columns of all the rows, so a large frame gets fewer.
_MOST_TRIES = 60
_FEWEST_TRIES = 6
_MOST_ROWS_IN_ALL_TRIES = 2**26
_MOST_KEYS_OF_A_FEATURE = 2
_MOST_GROUPS = 2**16
# The feature may miss by this share of the noise, which allows for rounding and for some rows dropped since.
_LEFT_OF_NOISE = 0.25
# So many pairs of rows with the same key show how a feature varies within its groups.
_PAIRS = 1000
_STRONGLY_FALLING = -0.5
_ADVICE = "Remove it, and learn it in each split with pe.TargetMean in a pe.Pipeline."


class _Fit(NamedTuple):
    """How closely a feature follows the groups' means. `left` is its mean squared miss over that of the true means."""

    left: float
    p_value: float
    n_groups: int


def mean_leaks(sample: LeakSample, features: list[Variable]) -> Iterator[Leak]:
    """Those of the features that are a mean of the target: plain, smoothed, or leaving out the row itself."""
    fractions = [feature for feature in features if feature.values.dtype.is_float() and feature.n_levels > 1]
    if not fractions or not (sample.has_classes or sample.target.is_number):
        return
    # A mean rises with the outcome of its own rows, so the features that do are tried first.
    fractions.sort(key=lambda feature: -np.abs(_correlations(feature, sample)).max())
    values = np.column_stack([feature.numbers for feature in fractions])
    keys_of: dict[Variable, list[Variable]] = {feature: [] for feature in fractions}
    # The coarsest column within which a feature is constant is likeliest to be its key.
    for key in sorted(sample.columns, key=lambda column: column.n_levels):
        if key.has_fractions:
            continue
        first, second = _pairs_within(key)
        if not len(first):
            continue
        steps = values[second] - values[first]
        for at in np.flatnonzero(~np.any(np.abs(steps) > 0, axis=0)):
            if fractions[at] in keys_of and key is not fractions[at] and key.determines(fractions[at]):
                keys_of[fractions[at]].append(key)
        for at in _falling_with_target(sample, steps, first, second):
            # A feature that falls with the target from group to group too is merely a strong one.
            if fractions[at] in keys_of and _correlations(fractions[at], sample).min() > _STRONGLY_FALLING:
                del keys_of[fractions[at]]
                evidence = f"Among rows with the same {show(key.name)}, it falls whenever the target rises."
                detail = f"{show(fractions[at].name)} is the target's mean over the other rows of {show(key.name)}, "
                yield Leak("target_mean", [fractions[at].name, key.name], evidence, f"{detail}test rows too. {_ADVICE}")

    # Without its key in the frame, a mean still shows in the groups of its own values.
    tries = [
        (feature, key)
        for feature, keys in keys_of.items()
        for key in [*keys[:_MOST_KEYS_OF_A_FEATURE], feature]
        if key.counts.max() > 1
    ]
    tries = tries[: int(np.clip(_MOST_ROWS_IN_ALL_TRIES // sample.population.plan.height, _FEWEST_TRIES, _MOST_TRIES))]
    reported = set()
    for feature, key in tries:
        if feature not in reported and (leak := _mean_leak(sample, feature, key, len(tries))):
            reported.add(feature)
            yield leak


def _mean_leak(sample: LeakSample, feature: Variable, key: Variable, n_tried: int) -> Leak | None:
    fit = _closest_fit(sample, feature, key, None)
    if fit.left > _LEFT_OF_NOISE or fit.p_value > level(n_tried):
        return None
    # A mean of the rows that are never tested, such as a holdout's training rows, is close to that of all, and honest.
    is_untested = ~sample.population.is_tested
    if is_untested.any() and _closest_fit(sample, feature, key, is_untested).left < fit.left:
        return None
    groups = "its own values" if key is feature else show(key.name)
    evidence = (
        f"In {fit.n_groups:,} groups of {groups}, it misses the target's mean by {fit.left:.1%} of the variance "
        "that chance alone would give."
    )
    by = "some key" if key is feature else show(key.name)
    detail = f"{show(feature.name)} is the target's mean by {by}, test rows included. {_ADVICE}"
    return Leak("target_mean", list(dict.fromkeys([feature.name, key.name])), evidence, detail)


def _closest_fit(sample: LeakSample, feature: Variable, key: Variable, is_counted: Mask | None) -> _Fit:
    """The feature's best fit to the means of the target, or of a class, over all the rows or the counted ones."""
    population = sample.population
    target = population.comparable(population.target)
    outcomes = []
    if sample.target.is_number:
        outcomes.append(target.cast(pl.Float64))
    if sample.has_classes:
        labels = sample.target.values.gather([int(np.argmax(sample.target.codes == code)) for code in sample.classes])
        outcomes += [(target == pl.lit(labels[at : at + 1]).first()).cast(pl.Float64) for at in range(len(labels))]

    query = population.query if is_counted is None else population.query.filter(pl.Series(is_counted))
    # A key whose values seldom repeat in the sample has too many groups to hold.
    if key.n_levels > sample.height / 2:
        query = query.filter(population.in_share(key.name, _MOST_GROUPS / population.plan.height))
    names = [str(at) for at in range(len(outcomes))]
    rows = query.filter(target.is_not_null()).select(
        *(outcome.alias(name) for name, outcome in zip(names, outcomes, strict=True)),
        key=as_expr(key.name),
        value=as_expr(feature.name).cast(pl.Float64),
    )
    totals = rows.filter(pl.col("value").is_finite()).group_by("key")
    groups = streamed(
        totals.agg(pl.len(), pl.min("value"), pl.col(names).mean(), pl.col(names).var().name.suffix(" variance"))
    ).sort("value", "len", *names)
    sizes = groups["len"].cast(pl.Float64).to_numpy()
    values = groups["value"].to_numpy()
    fits = [_fit(sizes, values, groups[name].to_numpy(), groups[f"{name} variance"].to_numpy()) for name in names]
    best = min(fits)
    return best._replace(p_value=best.p_value * 2 * len(fits))


@np.errstate(all="ignore")
def _fit(sizes: Floats, values: Floats, means: Floats, variances: Floats) -> _Fit:
    """The test of a feature with these `values` in groups with these sizes, and means and variances of the outcome."""
    from scipy.special import fdtr

    n_groups = len(sizes)
    best = _Fit(np.inf, 1.0, n_groups)
    n_varied = int(np.sum(variances > 0))
    if n_varied < 2 or not np.isfinite(np.sum(sizes * (means**2 + values**2))):
        return best
    # Each group counts once, so that one large and noisy group does not set the noise of all.
    noise = float(np.mean(variances[sizes > 1]))
    root = np.sqrt(sizes)
    misses = [(float(np.sum(sizes * (means - values) ** 2)), n_groups)]
    # Smoothing gives value = (sum + k * prior) / (size + k). So the mean is linear in these, for any k and any scale.
    terms = np.column_stack([np.ones(n_groups), 1 / sizes, values, values / sizes])
    if n_groups > 2 * terms.shape[1]:
        misses.append((_residual_squares(terms * root[:, None], means * root), n_groups - terms.shape[1]))
    # Groups that are balanced by design, such as matched pairs, have means that their sizes alone give.
    without_feature = _residual_squares(terms[:, :2] * root[:, None], means * root)
    for squares, freedom in misses:
        if squares < _LEFT_OF_NOISE * without_feature and without_feature > _LEFT_OF_NOISE * noise:
            left = squares / freedom / noise
            best = min(best, _Fit(left, float(fdtr(freedom, n_varied, left)), n_groups))
    return best


def _residual_squares(terms: Floats, response: Floats) -> float:
    return float(np.sum((response - terms @ np.linalg.lstsq(terms, response)[0]) ** 2))


def _pairs_within(key: Variable) -> tuple[Ints, Ints]:
    """The first and second rows of a few pairs that share a value of the key, spread over its values."""
    order = np.argsort(key.codes, kind="stable")
    codes = key.codes[order]
    starts = np.flatnonzero((codes[1:] == codes[:-1]) & (codes[1:] >= 0))
    # Every other one at most, so that no row is in two pairs of a group.
    starts = starts[:: max(len(starts) // _PAIRS, 2)]
    return order[starts], order[starts + 1]


def _falling_with_target(sample: LeakSample, steps: Floats, first: Ints, second: Ints) -> Ints:
    """The features that move against the target in every pair, and only with it, as a mean of the other rows does.

    `steps` has each feature's change from the first row of each pair to the second.
    """
    codes = sample.target.codes
    outcomes = [codes, *(codes == code for code in sample.classes)] if sample.has_classes else [codes]
    signs = np.sign(steps)
    follows = np.zeros(steps.shape[1], bool)
    for outcome in outcomes:
        direction = np.sign(outcome[second].astype(np.int64) - outcome[first])
        follows |= np.all((signs == -direction[:, None]) | np.isnan(steps), axis=0)
    n_moves = np.sum(np.abs(steps) > 0, axis=0)
    # An unrelated feature moves the right way in half of the pairs.
    is_beyond_chance = 0.5**n_moves < level(steps.shape[1] * len(sample.columns) * len(outcomes))
    return np.flatnonzero(follows & is_beyond_chance)


def _correlations(feature: Variable, sample: LeakSample) -> Floats:
    """The correlation of the feature's rank with the target's, or with each of several classes."""
    ranks = np.where(feature.codes < 0, 0, feature.quantiles - 0.5)
    outcomes = sample.target.quantiles[:, None] - 0.5 if sample.outcome.shape[1] == 1 else sample.outcome
    correlations: Floats = ranks @ outcomes / (np.linalg.norm(ranks) * np.linalg.norm(outcomes, axis=0))
    return correlations
