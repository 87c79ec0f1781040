"""Candidates proposed by Optuna's tree-structured Parzen estimator, from the scores of those before them."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

from plframe_eval.validation.tuning.candidates import Candidate, is_real
from plframe_eval.validation.tuning.contest import Contest, means_of
from plframe_eval.validation.tuning.space import EDGE, Point, Space
from plframe_eval.validation.tuning.storage import quiet_optuna

if TYPE_CHECKING:
    import optuna

# Once it has proposed known settings this many times in a row, the next is drawn at random.
_MOST_REPEATS = 3


def proposals(space: Space, seed: int, contest: Callable[[], Contest]) -> Iterator[Candidate]:
    """New settings, until none is left. Each must be among the trials of `contest()` when the next is asked for."""
    with quiet_optuna() as optuna:
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    gains, draws, repeats = dict[Hashable, float](), space.draws(seed), 0
    while True:
        if repeats >= _MOST_REPEATS:
            point = next((point for point in draws if space.at(point).setting not in gains), None)
            if point is None:
                return
            study.enqueue_trial({"branch": point[0]} | {f"{point[0]} {at}": one for at, one in enumerate(point[1])})
        trial = study.ask()
        candidate = space.at(_point(space, trial))
        repeats += 1
        if candidate.setting not in gains:
            yield candidate
            now, repeats = contest(), 0
            gains[candidate.setting] = now.sign * means_of(now.values[-1:])[0] if now.finished[-1] else math.nan
        # It takes a pruned trial to be worse than any that is complete.
        if math.isnan(gain := gains[candidate.setting]):
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, gain)


def _point(space: Space, trial: "optuna.Trial") -> Point:
    """It works on quantiles, so that a distribution of any shape is its prior."""
    number = trial.suggest_categorical("branch", range(len(space.branches)))

    def place(name: str, values: Any) -> float:
        if not isinstance(values, list):
            return trial.suggest_float(name, EDGE, 1 - EDGE)
        if all(map(is_real, values)) and values in (sorted(values), sorted(values, reverse=True)):
            return trial.suggest_int(name, 0, len(values) - 1)
        return trial.suggest_categorical(name, range(len(values)))

    parameters = enumerate(space.branches[number].values.values())
    return number, tuple(place(f"{number} {at}", values) for at, values in parameters)
