"""Racing: a candidate is tried on no more splits once a paired test shows it behind the leader."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from plframe_eval.validation.tuning.contest import TIE, Contest, standard_errors

# Two splits give a variance, and there must be a third to save.
LEAST_SPLITS = 3
_FIRST_LOOK = 3
_LEVEL = 0.05


@dataclass(frozen=True)
class Race:
    """The `order` of the splits, of which every candidate gets the `first` few.

    With `spares_near`, one must trail by more than the leader's standard error, within which it could still win.
    """

    order: list[int]
    first: int
    spares_near: bool

    @classmethod
    def over(cls, n_splits: int, seed: int, *, spares_near: bool) -> Self:
        # In time order the first splits would favour whatever suits few training rows.
        order = np.random.default_rng(seed).permutation(n_splits).tolist()
        return cls(order, min(_FIRST_LOOK, n_splits - 1), spares_near)

    def next_step(self, contest: Contest, start: int) -> tuple[list[int], list[int]]:
        """Which of the trials from `start` on to try next, and on which splits. No trials at the end.

        It goes by the scores alone, so a candidate that trailed a leader who then fails is taken up again.
        """
        counts = contest.counts
        for count in np.unique(counts[start:]).tolist():
            waiting = start + np.flatnonzero((contest.sound & (counts == count))[start:])
            if count < len(self.order) and len(waiting):
                if count == 0:
                    return waiting.tolist(), self.order[: self.first]
                if going := waiting[~self._behind(contest, waiting, count)].tolist():
                    return going, [self.order[count]]
        return [], []

    def _behind(self, contest: Contest, trials: NDArray[np.intp], count: int) -> NDArray[np.bool_]:
        """By a one-sided t-test of the differences from the leader on the first `count` splits."""
        from scipy.special import stdtrit

        gains = contest.sign * contest.values[:, self.order[:count]]
        gains = gains[:, ~np.isnan(gains[trials[0]])]
        if (size := gains.shape[1]) < 2:
            return np.zeros(len(trials), np.bool_)
        rivals = gains[contest.sound & (contest.counts >= count)]
        with np.errstate(invalid="ignore"):
            leader = rivals[rivals.mean(axis=1).argmax()]
            margin = TIE * abs(leader.mean())
            if self.spares_near:
                margin += leader.std(ddof=1) / np.sqrt(max(len(self.order) / contest.repeats, 1))
            gaps = leader - gains[trials]
            # Under repeats, the splits tried so far count for no more than those of one repeat.
            errors = standard_errors(gaps, 1) * np.sqrt(max(size * contest.repeats / len(self.order), 1))
            return np.asarray(gaps.mean(axis=1) - stdtrit(size - 1, 1 - _LEVEL) * errors > margin)
