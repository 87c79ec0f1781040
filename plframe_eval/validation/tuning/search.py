"""Running a search: which fits are made, in what order, and when it ends."""

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic

import numpy as np

from plframe_eval.errors import InputError
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.runtime.progress import progress_bar
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation.nesting import once, recur
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.tuning.candidates import Candidate
from plframe_eval.validation.tuning.contest import Contest, means_of
from plframe_eval.validation.tuning.racing import Race
from plframe_eval.validation.tuning.spot_checks import SpotChecks
from plframe_eval.validation.tuning.storage import Study
from plframe_eval.validation.tuning.trials import Outcome, Score, Trial, scores_of


@dataclass(frozen=True)
class Search:
    """The search of one `Tuned`, the `owner`, on one set of rows. `trials` grows as it runs."""

    owner: object
    rows: FitRows
    splits: Sequence[Split]
    scorer: Scorer
    sign: int
    n_jobs: int
    in_blocks: bool
    race: Race | None
    study: Study | None
    trials: list[Trial] = field(default_factory=list)

    def contest(self) -> Contest:
        name, best = self.scorer.metrics[0].name, self.scorer.metrics[0].best
        shown = name if best is None else f"|{name} - {best:g}|" if best else f"|{name}|"
        return Contest(self.trials, self.splits, shown, self.sign)

    def run(self, batches: Iterable[Sequence[Candidate]], most: int | None, seconds: float | None) -> None:
        """Try each batch in turn. After `seconds`, none is started that would need a fit.

        If a stored score turns out not to hold, it stops early and `checks` says so.
        """
        deadline = monotonic() + (math.inf if seconds is None else seconds)
        with (
            progress_bar("searching", total=most, unit="candidates")
            if self.rows.split is None
            else nullcontext() as bar
        ):
            for batch in batches:
                if self.trials and monotonic() >= deadline and not all(map(self._is_stored, batch)):
                    break
                if not self._stored_scores_hold(batch):
                    return
                self.enter(batch)
                if bar is not None:
                    bar.update(len(batch))
        if self.checks is not None:
            for candidate in self._deciding():
                self.checks.check(candidate)

    @cached_property
    def checks(self) -> SpotChecks | None:
        """The checks of the stored scores, if there is a storage."""
        return None if self.study is None else SpotChecks(self.study, self.scorer, len(self.splits), self._rescored)

    def _stored_scores_hold(self, candidates: Sequence[Candidate]) -> bool:
        if self.checks is None:
            return True
        for candidate in filter(self._is_stored, candidates):
            self.checks.check_if_new(candidate)
        return not self.checks.is_stale

    def _deciding(self) -> list[Candidate]:
        """Of the stored candidates, the best, and the last, which is at the far end of a grid."""
        stored = [at for at, trial in enumerate(self.trials) if self._is_stored(trial.candidate)]
        if not stored:
            return []
        gains = np.nan_to_num(self.sign * means_of(self.contest().values[stored]), nan=-np.inf)
        return [self.trials[at].candidate for at in (stored[gains.argmax()], stored[-1])]

    def _rescored(self, candidate: Candidate, number: int) -> Outcome:
        trial = Trial(candidate)
        self._fit([trial], [number])
        return trial.scores[number].outcome

    def enter(self, candidates: Sequence[Candidate]) -> None:
        """Try these together: on every split, or in a race against each other and all before them."""
        start = len(self.trials)
        self.trials.extend(map(self._entered, candidates))
        built = [at for at in range(start, len(self.trials)) if not self.trials[at].scores]
        if self.race is None:
            self._score([self.trials[at] for at in built], range(len(self.splits)))
        while self.race is not None and (step := self.race.next_step(self.contest(), start))[0]:
            self._score([self.trials[at] for at in step[0]], step[1])
        if self.study is not None:
            contest = self.contest()
            for at in built:
                self.study.save(self.trials[at], is_finished=bool(contest.finished[at]))

    def _entered(self, candidate: Candidate) -> Trial:
        """Its trial. If the model refuses a value that was drawn, it has failed on every split."""
        try:
            _ = candidate.learner
        except InputError as error:
            return Trial(candidate, dict.fromkeys(range(len(self.splits)), Score(error, 0)))
        return Trial(candidate)

    def _is_stored(self, candidate: Candidate) -> bool:
        return self.study is not None and not self._entered(candidate).scores and bool(self.study.scores(candidate))

    def _score(self, trials: Sequence[Trial], numbers: Sequence[int]) -> None:
        """Give the trials their scores on these splits, fitting only for those that are not known."""
        if self.study is not None:
            for trial in trials:
                stored = self.study.scores(trial.candidate)
                trial.scores.update({number: stored[number] for number in numbers if number in stored})
        if not recur(self.rows):
            self._fit(trials, numbers)
            return
        # One split at a time, since fits that go together share their starting points, and so their last digits.
        for number in numbers:
            known = once("scores", self.owner, self.rows, self.splits[number], lambda _: dict[Hashable, Score]())
            # Stored scores are not shared with other searches, as they may yet turn out stale.
            lacking = [trial for trial in trials if number not in trial.scores]
            fresh = [trial for trial in lacking if trial.candidate.setting not in known]
            self._fit(fresh, [number])
            known.update({trial.candidate.setting: trial.scores[number] for trial in fresh})
            for trial in lacking:
                trial.scores[number] = known[trial.candidate.setting]

    def _fit(self, trials: Sequence[Trial], numbers: Sequence[int]) -> None:
        """Fit the trials on those of these splits for which one lacks a score."""
        if numbers := [number for number in numbers if any(number not in trial.scores for trial in trials)]:
            learners, splits = [trial.candidate.learner for trial in trials], [self.splits[at] for at in numbers]
            found = scores_of(learners, self.rows, splits, self.scorer, self.n_jobs, self.in_blocks)
            for trial, scores in zip(trials, found, strict=True):
                trial.scores.update(zip(numbers, scores, strict=True))
