"""Which candidate wins, given each one's outcome on the splits that it was tried on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, show
from plframe_eval.models.data.task import Floats
from plframe_eval.models.learner import described
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation.tuning.candidates import params_frame
from plframe_eval.validation.tuning.trials import Trial

# Mean scores this close, relatively, differ by rounding alone.
TIE = 1e-12


def standard_errors(values: Floats, repeats: int) -> Floats:
    """The standard error of each row's mean over its splits, the columns that are not NaN. NaN with fewer than two.

    Repeats bring no new rows, so they don't shrink it.
    """
    counts = (~np.isnan(values)).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = np.square(values - means_of(values)[:, None]).sum(axis=1, where=~np.isnan(values))
        return np.where(counts > 1, np.sqrt(squares / (counts - 1) / np.maximum(counts / repeats, 1)), np.nan)


def means_of(values: Floats) -> Floats:
    """The mean of each row's values that are not NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(values.sum(axis=1, where=~np.isnan(values)) / (~np.isnan(values)).sum(axis=1))


@dataclass(frozen=True)
class Contest:
    """The trials as they stand. `metric` is a name, and `sign` is 1 if more of it is better, else -1."""

    trials: Sequence[Trial]
    splits: Sequence[Split]
    metric: str
    sign: int

    def winner(self, preference: Sequence[int] | None) -> tuple[int, float]:
        """The winner's position, and by how much it may fall short of the best mean.

        With an order of `preference`, it is the first of those within one standard error of the best.
        """
        if not self.finished.any():
            at = next(iter(self.failures))
            raise InputError(f"every candidate failed. The first, {self._failure(at)}") from self.failures[at][1]
        gains = self.sign * means_of(self.values)
        if np.isnan(gains[self.finished]).all():
            raise InputError(
                f"{show(self.metric)} is undefined on every split, so no candidate can be chosen. "
                "Use larger or stratified folds, or another metric."
            )
        top = np.nanmax(gains[self.finished])
        margin = TIE * abs(top) if math.isfinite(top) else 0
        best = int((self.finished & (gains >= top - margin)).argmax())
        if preference is not None and math.isfinite(error := standard_errors(self.values[[best]], self.repeats)[0]):
            margin += error
            best = next(at for at in preference if self.finished[at] and gains[at] >= top - margin)
        return best, float(margin)

    @property
    def repeats(self) -> int:
        """How many times over the splits divide the rows."""
        return len({split.cells for split in self.splits})

    def notes(self) -> list[str]:
        return [f"a candidate failed and cannot win: {self._failure(at)}" for at in self.failures]

    def table(self, listed: Sequence[int], places: Sequence[int], n_places: int) -> pl.DataFrame:
        """The parameters and `split, value` of the trials at `listed`. Each split has its place among `n_places`."""
        values = np.full((len(listed), n_places), np.nan)
        values[:, places] = self.values[listed]
        trial, split = np.divmod(np.arange(values.size), n_places)
        params = params_frame([self.trials[at].candidate.params for at in listed], ["split", "value"])
        scores = [pl.Series("split", split, pl.Int32), pl.Series("value", values.ravel(), nan_to_null=True)]
        return pl.DataFrame([*(column.gather(trial) for column in params), *scores])

    @cached_property
    def values(self) -> Floats:
        """A row per trial and a column per split; NaN where there is no score."""
        values = np.full((len(self.trials), len(self.splits)), np.nan)
        for row, trial in zip(values, self.trials, strict=True):
            outcomes = [None if isinstance(one.outcome, Exception) else one.outcome for one in trial.scores.values()]
            row[list(trial.scores)] = np.array(outcomes, np.float64)
        return values

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """On how many splits each was tried."""
        return np.array([len(trial.scores) for trial in self.trials], np.int64)

    @cached_property
    def sound(self) -> NDArray[np.bool_]:
        """Which have not failed."""
        return np.array([at not in self.failures for at in range(len(self.trials))])

    @cached_property
    def finished(self) -> NDArray[np.bool_]:
        """Which can win."""
        return np.asarray(self.sound & (self.counts == len(self.splits)))

    @cached_property
    def failures(self) -> dict[int, tuple[int, Exception | None]]:
        """The first split on which a candidate failed, or had no score though another had."""
        undefined, failures = np.isnan(self.values), dict[int, tuple[int, Exception | None]]()
        is_scored = (~undefined).sum(axis=0) > 0
        for at in np.flatnonzero(undefined.any(axis=1)).tolist():
            outcomes = {number: score.outcome for number, score in sorted(self.trials[at].scores.items())}
            if errors := [(number, one) for number, one in outcomes.items() if isinstance(one, Exception)]:
                failures[at] = errors[0]
            elif lacking := [number for number in outcomes if undefined[at, number] and is_scored[number]]:
                failures[at] = lacking[0], None
        return failures

    def _failure(self, at: int) -> str:
        number, error = self.failures[at]
        reason = f"{show(self.metric)} is undefined." if error is None else described(error)
        return f"{self.trials[at].candidate}, on {self.splits[number].label}: {reason}"
