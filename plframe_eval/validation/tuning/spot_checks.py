"""Whether stored scores still hold: some are computed again, and compared.

A digest cannot see all that a score depends on, such as a helper module or a file. An edit may reach only some
settings, so the checks are spread over the parameters' values.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.tuning.candidates import Candidate, comparable, is_real
from plframe_eval.validation.tuning.digests import has_own_code
from plframe_eval.validation.tuning.storage import Study
from plframe_eval.validation.tuning.trials import Outcome

# A search may draw any amount of numbers, so a parameter's are checked until that has cost as much as this many
# candidates. Text and other values pick which code runs, and each is checked.
_CANDIDATES_SPENT = 2
# Threads and starting points change the last digits of a fit, most of all in Float32.
_TOLERANCE = 1e-7


@dataclass
class SpotChecks:
    """The checks of one search. `rescore` fits a candidate on the split of that number, and gives its outcome."""

    study: Study
    scorer: Scorer
    n_splits: int
    rescore: Callable[[Candidate, int], Outcome]
    is_stale: bool = False
    # Whether the scores were found stale only in that the user's own code gives another each time.
    is_random: bool = False
    _checked: set[Candidate] = field(default_factory=set)
    _runs: set[str | None] = field(default_factory=set)
    _values: defaultdict[str, set[Hashable]] = field(default_factory=lambda: defaultdict(set))

    def check_if_new(self, candidate: Candidate) -> None:
        """Check it if it has a value that no checked candidate had, or was stored by a run that none was."""
        has_new_value = any(
            comparable(value) not in self._values[name]
            and not (is_real(value) and len(self._values[name]) >= _CANDIDATES_SPENT * self.n_splits)
            for name, value in candidate.params.items()
        )
        if has_new_value or self.study.run_of(candidate) not in self._runs:
            self.check(candidate)

    def check(self, candidate: Candidate) -> None:
        """Score it again on one split, if it is stored. Each check takes the next split."""
        stored = self.study.scores(candidate)
        if not stored or self.is_stale or candidate in self._checked:
            return
        number = sorted(stored)[len(self._checked) % len(stored)]
        self._checked.add(candidate)
        self._runs.add(self.study.run_of(candidate))
        for name, value in candidate.params.items():
            self._values[name].add(comparable(value))

        outcome = self.rescore(candidate, number)
        if _agree(outcome, stored[number].outcome):
            return
        is_random = not isinstance(outcome, Exception) and not _agree(outcome, self.rescore(candidate, number))
        # A library's model without a seed never repeats a score, but its version is in the digest.
        self.is_stale = not is_random or has_own_code([candidate.learner, self.scorer])
        self.is_random = is_random and self.is_stale


def _agree(first: Outcome, second: Outcome) -> bool:
    if isinstance(first, float | int) and isinstance(second, float | int):
        return math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=1e-15)
    return first is None and second is None
