"""Racing: a candidate is tried on no more splits once a paired test shows it behind the leader.

The `Scoreboard` has a row for each trial, which is a candidate with its scores so far. Its `gains` are the scores with
more as better, its `counts` say on how many splits each was tried, and a trial is `sound` unless it has failed.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plframe_eval.validation.tuning.scoreboard import TIE, Scoreboard, standard_errors

# Two splits give a variance, and there must be a third to save.
LEAST_SPLITS = 3
# Every candidate gets this many splits before the first test, if that leaves one to save.
_FIRST_LOOK = 3
# The chance that one test drops a candidate that is as good as the leader.
_LEVEL = 0.05


@dataclass(frozen=True)
class Race:
    """A race over the splits in this `order`, of which every candidate gets the `first` few.

    With `spares_near`, one must trail by more than the leader's standard error, within which it could still win.
    """

    order: list[int]
    spares_near: bool

    @property
    def first(self) -> int:
        return min(_FIRST_LOOK, len(self.order) - 1)

    def next_step(self, board: Scoreboard, start: int) -> tuple[list[int], list[int]] | None:
        """Which of the trials from position `start` on to try next, and on which splits. None at the end.

        It goes by the scores alone, so a candidate that trailed a leader who then fails is taken up again.
        """
        is_running = (board.sound & ~board.finished)[start:]
        counts = board.counts[start:]
        for count in np.unique(counts[is_running]).tolist():
            waiting = start + np.flatnonzero(is_running & (counts == count))
            if count == 0:
                return waiting.tolist(), self.order[: self.first]
            if going := waiting[~self._behind(board, waiting, count)].tolist():
                return going, [self.order[count]]
        return None

    @np.errstate(invalid="ignore")
    def _behind(self, board: Scoreboard, trials: NDArray[np.intp], count: int) -> NDArray[np.bool_]:
        """Which of these trials trail the leader on the first `count` splits, by a one-sided paired t-test."""
        from scipy.special import stdtrit

        gains = board.gains[:, self.order[:count]]
        gains = gains[:, ~np.isnan(gains[trials[0]])]
        n_scored = gains.shape[1]
        if n_scored < 2:
            return np.zeros(len(trials), np.bool_)
        rivals = gains[board.sound & (board.counts >= count)]
        leader = rivals[rivals.mean(axis=1).argmax()]
        splits_per_repeat = len(self.order) / board.repeats
        margin = TIE * abs(leader.mean())
        if self.spares_near:
            margin += leader.std(ddof=1) / np.sqrt(splits_per_repeat)
        gaps = leader - gains[trials]
        # Under repeats, the splits tried so far count for no more than those of one repeat.
        errors = standard_errors(gaps, 1) * np.sqrt(max(n_scored / splits_per_repeat, 1))
        return np.asarray(gaps.mean(axis=1) - stdtrit(n_scored - 1, 1 - _LEVEL) * errors > margin)
