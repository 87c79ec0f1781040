"""The scores of a search so far, and which candidate they make the winner.

A `Candidate` is a model with one setting of its parameters. A trial is a candidate with its scores, one for each split
that it has been tried on. A gain is a score with its sign turned so that more is better.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plframe_eval.errors import InputError, show
from plframe_eval.metrics.declaration import Metric
from plframe_eval.models.data.task import Floats
from plframe_eval.models.learner import described
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation.tuning.candidates import Candidate

# Mean scores this close, relatively, differ by rounding alone.
TIE = 1e-12


class Score(NamedTuple):
    """What one fit came to. The `value` is None if the metric is undefined, or if there was an `error`.

    `by_section` has the value in each section of the test rows, where those are also scored apart.
    """

    value: float | None
    seconds: float
    by_section: Sequence[float | None] = ()
    error: Exception | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate, and its scores by the number of the split. A race leaves some splits out."""

    candidate: Candidate
    scores: dict[int, Score] = field(default_factory=dict)


@dataclass(frozen=True)
class Scoreboard:
    """The trials as they stand. It keeps what it computes, so make a new one after any new score."""

    trials: Sequence[Trial]
    splits: Sequence[Split]
    metric: Metric

    def winner(self, preference: Sequence[int] | None) -> tuple[int, float]:
        """The winner's position, and by how much it was allowed to fall short of the best mean.

        With an order of `preference`, it is the first of those within one standard error of the best.
        """
        if not self.finished.any():
            failure, cause = self.failures[min(self.failures)]
            raise InputError(f"every candidate failed. The first, {failure}") from cause
        means = np.where(self.finished, means_of(self.gains), np.nan)
        if np.isnan(means).all():
            raise InputError(
                f"{show(self.metric_name)} is undefined on every split, so no candidate can be chosen. "
                "Use larger or stratified folds, or another metric."
            )
        top = np.nanmax(means)
        margin = TIE * abs(top) if math.isfinite(top) else 0
        best = int((means >= top - margin).argmax())
        if preference is not None and math.isfinite(error := standard_errors(self.values[[best]], self.repeats)[0]):
            margin += error
            best = next(at for at in preference if means[at] >= top - margin)
        return best, margin

    @property
    def metric_name(self) -> str:
        """The name of what is scored: the metric, or its distance from a best value that is at neither end."""
        name = self.metric.name
        best = self.metric.best
        return name if best is None else f"|{name} - {best:g}|" if best else f"|{name}|"

    @property
    def sign(self) -> int:
        """1 if a higher score is better, else -1."""
        return 1 if self.metric.higher_is_better else -1

    @property
    def repeats(self) -> int:
        """How many times over the splits divide the rows. The splits of one repeat share their `cells`."""
        return len({split.cells for split in self.splits})

    @cached_property
    def values(self) -> Floats:
        """A row per trial and a column per split; NaN where there is no score."""
        values = np.full((len(self.trials), len(self.splits)), np.nan)
        for row, trial in zip(values, self.trials, strict=True):
            row[list(trial.scores)] = [score.value for score in trial.scores.values()]
        return values

    @property
    def gains(self) -> Floats:
        """The `values`, turned so that more is better."""
        return self.sign * self.values

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """On how many splits each trial was tried."""
        return np.array([len(trial.scores) for trial in self.trials])

    @cached_property
    def sound(self) -> NDArray[np.bool_]:
        """Which trials have not failed."""
        return np.array([at not in self.failures for at in range(len(self.trials))])

    @cached_property
    def finished(self) -> NDArray[np.bool_]:
        """Which trials can win: they were tried on every split, and have not failed."""
        return np.asarray(self.sound & (self.counts == len(self.splits)))

    @cached_property
    def failures(self) -> dict[int, tuple[str, Exception | None]]:
        """By the position of each failed trial: a description of its first failure, and the error if there was one.

        A trial fails if a fit raises an error, or if its metric is undefined on a split where another's is not.
        """
        is_missing = np.isnan(self.values)
        is_scored = (~is_missing).sum(axis=0) > 0
        failures = {}
        for at in np.flatnonzero(is_missing.any(axis=1)).tolist():
            trial = self.trials[at]
            raised = [number for number, score in trial.scores.items() if score.error]
            if failed := raised or [number for number in trial.scores if is_missing[at, number] and is_scored[number]]:
                error = trial.scores[min(failed)].error
                reason = described(error) if error else f"{show(self.metric_name)} is undefined."
                failures[at] = f"{trial.candidate}, on {self.splits[min(failed)].label}: {reason}", error
        return failures


@np.errstate(invalid="ignore")
def means_of(values: Floats) -> Floats:
    """The mean of each row's values that are not NaN."""
    is_known = ~np.isnan(values)
    return np.asarray(values.sum(axis=1, where=is_known) / is_known.sum(axis=1))


@np.errstate(invalid="ignore", divide="ignore")
def standard_errors(values: Floats, repeats: int) -> Floats:
    """The standard error of each row's mean over its splits, the columns that are not NaN. NaN with fewer than two.

    Repeats bring no new rows, so they don't shrink it.
    """
    is_known = ~np.isnan(values)
    counts = is_known.sum(axis=1)
    squares = np.square(values - means_of(values)[:, None]).sum(axis=1, where=is_known)
    return np.where(counts > 1, np.sqrt(squares / (counts - 1) / np.maximum(counts / repeats, 1)), np.nan)
