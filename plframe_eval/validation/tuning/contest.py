"""Which candidate wins, given each one's outcome on each split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.metrics.declaration import Metric
from plframe_eval.models.data.task import Floats
from plframe_eval.models.learner import described
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation.tuning.candidates import Candidate, params_frame, simplest
from plframe_eval.validation.tuning.trials import Outcome

# Mean scores this close, relatively, differ by rounding alone.
_TIE = 1e-12


def standard_errors(values: Floats, repeats: int) -> Floats:
    """The standard error of each row's mean over its splits, the columns. NaN with fewer than two.

    Repeats bring no new rows, so they don't shrink it.
    """
    if values.shape[1] < 2:
        return np.full(len(values), np.nan)
    with np.errstate(invalid="ignore"):
        return np.asarray(values.std(axis=1, ddof=1) / math.sqrt(max(values.shape[1] / repeats, 1)))


@dataclass(frozen=True)
class Contest:
    candidates: Sequence[Candidate]
    splits: Sequence[Split]
    outcomes: Sequence[Sequence[Outcome]]
    metric: Metric

    def winner(self, *, simplest_within_one_se: bool) -> tuple[int, float]:
        """The winning candidate's position and its mean score."""
        eligible = [at for at in range(len(self.candidates)) if at not in self._failures]
        if not eligible:
            cause = self._failures[0][1]
            raise InputError(f"every candidate failed. The first, {self._failure(0)}") from cause
        values = self._values[:, ~np.isnan(self._values[eligible[0]])]
        if values.size == 0:
            raise InputError(
                f"{show(self.metric.name)} is undefined on every split, so no candidate can be chosen. "
                "Use larger or stratified folds, or another metric."
            )
        means = values.mean(axis=1)
        gains = means if self.metric.higher_is_better else -means
        top = gains[eligible].max()
        margin = _TIE * abs(top) if math.isfinite(top) else 0
        best = next(at for at in eligible if gains[at] >= top - margin)
        if simplest_within_one_se and values.shape[1] > 1 and math.isfinite(top):
            margin += standard_errors(values, self.repeats)[best]
            best = simplest(self.candidates, [at for at in eligible if gains[at] >= top - margin])
        return best, float(means[best])

    @property
    def repeats(self) -> int:
        """How many times over the splits divide the rows."""
        return len({split.cells for split in self.splits})

    def notes(self) -> list[str]:
        return [f"a candidate failed and cannot win: {self._failure(at)}" for at in self._failures]

    def table(self) -> pl.DataFrame:
        """A row per candidate and split: the parameters, `split, value`."""
        candidate, split = np.divmod(np.arange(self._values.size), len(self.splits))
        params = params_frame([one.params for one in self.candidates], ["split", "value"])
        scores = [pl.Series("split", split, pl.Int32), pl.Series("value", self._values.ravel(), nan_to_null=True)]
        return pl.DataFrame([*(column.gather(candidate) for column in params), *scores])

    @cached_property
    def _values(self) -> Floats:
        rows = [[None if isinstance(one, Exception) else one for one in row] for row in self.outcomes]
        return np.array(rows, np.float64)

    @cached_property
    def _failures(self) -> dict[int, tuple[int, Exception | None]]:
        """The first split on which a candidate failed, or had no score though another had."""
        undefined = np.isnan(self._values)
        lacking = undefined & ~undefined.all(axis=0)
        failures: dict[int, tuple[int, Exception | None]] = {}
        for at, row in enumerate(self.outcomes):
            if errors := [(number, one) for number, one in enumerate(row) if isinstance(one, Exception)]:
                failures[at] = errors[0]
            elif lacking[at].any():
                failures[at] = int(lacking[at].argmax()), None
        return failures

    def _failure(self, at: int) -> str:
        number, error = self._failures[at]
        reason = f"{show(self.metric.name)} is undefined." if error is None else described(error)
        return f"{self.candidates[at]}, on {self.splits[number].label}: {reason}"
