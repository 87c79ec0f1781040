"""Running a search: which fits are made, in what order, and when it ends.

A `Candidate` is a model with one setting of its parameters, and a `Trial` is a candidate with its scores by the number
of the split. The `SplitScorer` holds the rows, the splits and the metric, and makes the fits. A `Race` says which
trials deserve which further splits, and a `Study` holds the scores that earlier runs have stored.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from plframe_eval.errors import InputError
from plframe_eval.runtime.display import progress_bar
from plframe_eval.validation.tuning.candidates import Candidate, comparable, is_real
from plframe_eval.validation.tuning.racing import Race
from plframe_eval.validation.tuning.scoreboard import Score, Scoreboard, Trial, means_of
from plframe_eval.validation.tuning.space import EDGE, Point, Space
from plframe_eval.validation.tuning.staleness import has_own_code, is_stale
from plframe_eval.validation.tuning.storage import Study, quiet_optuna
from plframe_eval.validation.tuning.trials import SplitScorer

if TYPE_CHECKING:
    import optuna

# A search may draw any amount of numbers, so a parameter's stored numbers are checked until that has cost as much as
# this many candidates. Text and other values pick which code runs, and each of those is checked.
_CANDIDATES_SPENT = 2
# Once Optuna has proposed known settings this many times in a row, the next is drawn at random.
_MOST_REPEATS = 3


@dataclass(frozen=True)
class Search:
    """The search of one `Tuned`, the `owner`, on one set of rows. `trials` grows as it runs."""

    owner: object
    fits: SplitScorer
    race: Race | None
    study: Study | None
    trials: list[Trial] = field(default_factory=list)
    # The candidates of which a stored score has been computed again, each with the number of that split.
    _checked: dict[Candidate, int] = field(default_factory=dict)

    def scoreboard(self) -> Scoreboard:
        """The scores so far."""
        return Scoreboard(self.trials, self.fits.splits, self.fits.scorer.metrics[0])

    def run(self, batches: Iterable[list[Candidate]], most: int | None, seconds: float | None) -> bool:
        """Try each batch in turn, from the start. After `seconds`, none is begun that would need a fit.

        `most` is the length of the progress bar. The result is False if it gave up because a stored score was stale.
        """
        self.trials.clear()
        deadline = monotonic() + (seconds or math.inf)
        with progress_bar("searching", total=most, unit="candidates") if self.fits.rows.title else nullcontext() as bar:
            for batch in batches:
                stored = list(filter(self._stored, batch))
                if self.trials and monotonic() >= deadline and stored != batch:
                    break
                if any(map(self._is_stale, filter(self._needs_check, stored))):
                    return False
                self.enter(batch)
                if bar is not None:
                    bar.update(len(batch))
        return not self._is_outcome_stale()

    def enter(self, candidates: Sequence[Candidate]) -> None:
        """Try these together: on every split, or in a race against each other and all before them."""
        start = len(self.trials)
        numbers = range(len(self.fits.splits))
        for candidate in candidates:
            # If the model refuses a value that was drawn, the candidate has failed on every split.
            error = _refusal(candidate)
            self.trials.append(Trial(candidate, dict.fromkeys(numbers, Score(None, 0, error=error)) if error else {}))
        built = [at for at in range(start, len(self.trials)) if not self.trials[at].scores]
        if self.race is None:
            self._fill(built, numbers)
        while self.race and (step := self.race.next_step(self.scoreboard(), start)):
            self._fill(*step)
        if self.study:
            finished = self.scoreboard().finished
            for at in built:
                self.study.save(self.trials[at], is_finished=finished[at])

    def proposals(self, space: Space, seed: int) -> Iterator[Candidate]:
        """New settings from Optuna's tree-structured Parzen estimator, until none is left.

        Each must have been entered before the next is asked for, which is proposed from the scores so far.
        """
        with quiet_optuna() as optuna:
            study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
        gains: dict[Hashable, float] = {}
        unseen = (point for point in space.draws(seed) if space.at(point).setting not in gains)
        repeats = 0
        while True:
            if repeats >= _MOST_REPEATS:
                if (point := next(unseen, None)) is None:
                    return
                branch, places = point
                study.enqueue_trial({"branch": branch} | {f"{branch} {at}": place for at, place in enumerate(places)})
            asked = study.ask()
            candidate = space.at(_suggested(space, asked))
            repeats += 1
            if candidate.setting not in gains:
                yield candidate
                repeats = 0
                board = self.scoreboard()
                gains[candidate.setting] = means_of(board.gains[-1:])[0] if board.finished[-1] else math.nan
            # Optuna takes a pruned trial to be worse than any that is complete.
            if math.isnan(gain := gains[candidate.setting]):
                study.tell(asked, state=optuna.trial.TrialState.PRUNED)
            else:
                study.tell(asked, gain)

    def _fill(self, positions: Sequence[int], numbers: Sequence[int]) -> None:
        """Give the trials at these positions their scores on these splits, fitting only for those not known."""
        trials = [self.trials[at] for at in positions]
        for trial in trials:
            stored = self._stored(trial.candidate)
            trial.scores.update({number: stored[number] for number in numbers if number in stored})
        rows = self.fits.rows
        if not rows.splits_recur:
            self.fits.fill(trials, numbers)
            return
        # In time order, the searches of later outer splits have these inner splits too, and share their scores. They
        # are fitted one split at a time, since fits that go together share starting points, and so their last digits.
        for number in numbers:
            shared = rows.once("scores", self.owner, self.fits.splits[number], lambda _: dict[Hashable, Score]())
            # Stored scores are not shared, as they may yet turn out stale.
            lacking = [trial for trial in trials if number not in trial.scores]
            if fresh := [trial for trial in lacking if trial.candidate.setting not in shared]:
                self.fits.fill(fresh, [number])
                shared.update({trial.candidate.setting: trial.scores[number] for trial in fresh})
            for trial in lacking:
                trial.scores[number] = shared[trial.candidate.setting]

    def _stored(self, candidate: Candidate) -> dict[int, Score]:
        """Its scores in the storage, if any."""
        return self.study.scores(candidate) if self.study and not _refusal(candidate) else {}

    def _needs_check(self, candidate: Candidate) -> bool:
        """Whether a stored candidate has a value that no checked one had, or was stored by a run that none was.

        An edit to the user's code may reach only some settings, so the checks cover each parameter's values.
        """
        assert self.study
        for name, value in candidate.params.items():
            seen = {comparable(checked.params[name]) for checked in self._checked if name in checked.params}
            is_spent = is_real(value) and len(seen) >= _CANDIDATES_SPENT * len(self.fits.splits)
            if comparable(value) not in seen and not is_spent:
                return True
        return self.study.run_of(candidate) not in map(self.study.run_of, self._checked)

    def _is_outcome_stale(self) -> bool:
        """Check the best of the stored candidates, and the last, which is at the far end of a grid."""
        stored = [at for at, trial in enumerate(self.trials) if self._stored(trial.candidate)]
        if not stored:
            return False
        means = np.nan_to_num(means_of(self.scoreboard().gains[stored]), nan=-np.inf)
        best = self.trials[stored[means.argmax()]].candidate
        if self._is_stale(best) or self._is_stale(self.trials[stored[-1]].candidate):
            return True
        if not has_own_code([best.learner, self.fits.scorer]):
            return False
        # An edit to what the user's code reads may reach only a few rows, so no split of the best goes unchecked.
        return any(self._has_changed(best, number) for number in self._stored(best) if number != self._checked[best])

    def _is_stale(self, candidate: Candidate) -> bool:
        """Fit a stored candidate again on one split, unless that has been done. Each check takes the next split."""
        if candidate in self._checked:
            return False
        numbers = sorted(self._stored(candidate))
        self._checked[candidate] = numbers[len(self._checked) % len(numbers)]
        return self._has_changed(candidate, self._checked[candidate])

    def _has_changed(self, candidate: Candidate, number: int) -> bool:
        """Whether fitting the candidate again on the split of this number shows that its stored score is stale."""

        def rescore() -> Score:
            trial = Trial(candidate)
            self.fits.fill([trial], [number])
            return trial.scores[number]

        stored = self._stored(candidate)[number]
        return is_stale(stored, rescore, [candidate.learner, self.fits.scorer], self.fits.rows.notes)


def _refusal(candidate: Candidate) -> InputError | None:
    """The error with which the model refuses the candidate's values, if it does."""
    try:
        _ = candidate.learner
    except InputError as error:
        return error
    return None


def _suggested(space: Space, asked: "optuna.Trial") -> Point:
    """The branch of the space that Optuna suggests, with a position in each list and a quantile of each distribution.

    As it works on quantiles, a distribution of any shape is its prior.
    """
    branch = asked.suggest_categorical("branch", range(len(space.branches)))
    places = []
    for at, values in enumerate(space.branches[branch].values.values()):
        name = f"{branch} {at}"
        if not isinstance(values, list):
            places.append(asked.suggest_float(name, EDGE, 1 - EDGE))
        elif all(map(is_real, values)) and sorted(values) in (values, values[::-1]):
            places.append(asked.suggest_int(name, 0, len(values) - 1))
        else:
            places.append(asked.suggest_categorical(name, range(len(values))))
    return branch, places
