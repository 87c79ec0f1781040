"""The luck of winning: how much of the winner's score is owed to its having been picked for it.

As in the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (Machine Learning 107, 2018), a winner is
chosen on a resample of the out-of-fold predictions and scored on the rest. The units drawn are whole test sets, which
keeps groups and periods together and takes only the scores. Where those are too few or overlap, they are blocks
of rows.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.splits.plans.plan import Cells, Split
from plframe_eval.validation.tuning.contest import Contest, means_of
from plframe_eval.validation.tuning.racing import Race
from plframe_eval.validation.tuning.scored_blocks import BLOCKS

# The more units a resample has, the fewer resamples give a steady mean.
_LEAST_RESAMPLES, _UNITS_DRAWN = 50, 2000
# Test sets that overlap show it among the first few.
_SPLITS_CHECKED = 5


def are_units(splits: Sequence[Split]) -> bool:
    """Whether each repeat has several test sets, which share no row."""
    for numbers in _repeats(splits):
        tested = [splits[number].weights("test") > 0 for number in numbers[:_SPLITS_CHECKED]]
        if len(tested) < 2 or np.sum(tested, axis=0).max() > 1:
            return False
    return True


def luck(
    contest: Contest, winner: int, preference: Sequence[int], margin: float, race: Race | None, seed: int
) -> float | None:
    """By how much `winner` beats the winners of resamples, where those are scored. None if nothing can be resampled.

    A resample's winner is the first by `preference` that is within `margin` of its best.
    """
    found = []
    # A race keeps those that started well, so a resample of its finishers alone would be in their favour.
    is_raced = race is not None and contest.repeats == 1 and contest.finished.sum() < contest.sound.sum()
    for values, by_split in _units(contest):
        replays = is_raced and by_split
        order = [at for at in preference if (contest.sound if replays else contest.finished)[at]]
        usable = np.isfinite(values[winner])
        if usable.sum() < 2:
            continue
        chosen_on, scored_on = _stages(race, usable) if race and replays else _resamples(int(usable.sum()), seed)
        gains = contest.sign * values[order][:, usable]
        is_known = np.isfinite(gains)
        known = np.where(is_known, gains, 0)
        means = np.where(~is_known @ (chosen_on + scored_on).T > 0, -math.inf, known @ chosen_on.T)
        winners = (means >= means.max(axis=0) - margin).argmax(axis=0)
        found.append(((known[order.index(winner)] - known[winners]) * scored_on).sum(axis=1).mean())
    return max(float(np.mean(found)), 0) if found else None


def _units(contest: Contest) -> Iterator[tuple[Floats, bool]]:
    """Each trial's value in each unit, once for every repeat, and whether the units are splits."""
    if any(score.by_block for score in contest.trials[int(contest.finished.argmax())].scores.values()):
        values = np.full((len(contest.trials), BLOCKS), np.nan)
        for at in np.flatnonzero(contest.finished).tolist():
            values[at] = means_of(np.array([one.by_block for one in contest.trials[at].scores.values()], np.float64).T)
        yield values, False
    elif are_units(contest.splits):
        yield from ((contest.values[:, numbers], True) for numbers in _repeats(contest.splits))


def _repeats(splits: Sequence[Split]) -> list[list[int]]:
    numbers: dict[Cells, list[int]] = {}
    for number, split in enumerate(splits):
        numbers.setdefault(split.cells, []).append(number)
    return list(numbers.values())


def _resamples(count: int, seed: int) -> tuple[Floats, Floats]:
    """A row per bootstrap draw: each unit's share of the draw, and its share of what the draw leaves out."""
    picks = np.random.default_rng(seed).integers(count, size=(max(_UNITS_DRAWN // count, _LEAST_RESAMPLES), count))
    drawn = np.bincount((picks + count * np.arange(len(picks))[:, None]).ravel(), minlength=picks.size)
    drawn = drawn.reshape(picks.shape)
    drawn = drawn[(drawn == 0).any(axis=1)]
    return _shares(drawn), _shares(drawn == 0)


def _stages(race: Race, usable: np.ndarray) -> tuple[Floats, Floats]:
    """As `_resamples`: each split scores the leader of those raced before it, or of the others of the first few."""
    places = np.argsort(race.order)[usable]
    first = max(race.first, np.sort(places)[1] + 1)
    before = (places < np.maximum(places, first)[:, None]) & (places != places[:, None])
    return _shares(before), np.eye(len(places))


def _shares(counts: np.ndarray) -> Floats:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))
