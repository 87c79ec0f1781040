"""Predictions for the rows that a model did not see, and the base of the wrappers that hold one model."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import polars as pl

from plframe_eval.errors import concerning
from plframe_eval.models.adapter import as_learner, identity
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.learner import F, Learner, blamed
from plframe_eval.models.predictor import PREDICTION, Predictor
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.shortage import enough
from plframe_eval.validation import jobs
from plframe_eval.validation.nesting import predicted, recur, title
from plframe_eval.validation.wrappers.wrapper import Wrapper

T = TypeVar("T")

# How many bytes of predictions a table keeps for other wrappers. Those that later periods need are kept in any case.
_MOST_SHARED = 2**27


class OutOfFold(NamedTuple):
    """`rows` have their inner folds settled. `truth` and `prediction` hold the rows of each of `tests` in turn."""

    rows: FitRows
    tests: list[FitRows]
    truth: pl.DataFrame
    prediction: pl.Series


class OneModel(Wrapper[F]):
    """A wrapper around the one model in its field `_holds`. A parameter that is not its own is that model's."""

    _holds: ClassVar[str] = "model"

    def __post_init__(self) -> None:
        with concerning(type(self).__name__):
            _ = self._held
            super().__post_init__()

    @cached_property
    def _held(self) -> list[Learner[Predictor]]:
        return [as_learner(getattr(self, self._holds))]

    def _with(self, params: Mapping[str, Any]) -> Self:
        assert dataclasses.is_dataclass(self)
        own = {field.name for field in dataclasses.fields(self)}
        paths = {name: name if name.partition("__")[0] in own else f"{self._holds}__{name}" for name in params}
        return super()._with({paths[name]: value for name, value in params.items()})

    def _on_each(self, work: Callable[[Split], T], rows: FitRows, splits: Sequence[Split], doing: str) -> list[T]:
        """`work` on each inner split. A failure says what the wrapper was `doing`, and where."""

        def attempt(split: Split) -> T:
            with blamed(f"{doing}, on {split.label}"):
                return work(split)

        return jobs.run(attempt, splits, n_jobs=self.n_jobs, progress=title(rows))

    def _out_of_fold(self, rows: FitRows, doing: str, columns: Sequence[str] = ()) -> OutOfFold:
        """The model's predictions on each inner split, beside the target, any weights, and `columns`."""
        rows, splits = enough(self._split(rows))
        made = self._on_each(lambda split: held_out(self._held[0], rows, split), rows, list(splits), doing)
        tests = [rows.part(split, "test") for split in splits]
        truth = [batch for test in tests for batch in test.batches([*rows.task.outcome, *columns])]
        return OutOfFold(rows, tests, pl.concat(truth), pl.concat(made))

    def _held_out(self, rows: FitRows, split: Split) -> pl.Series:
        """What `held_out` computes. A subclass may have a cheaper way."""
        return _fit_and_predict(self, rows, split)


def held_out(learner: Learner[Predictor], rows: FitRows, split: Split) -> pl.Series:
    """The predictions for the split's test rows, from a fit on its training rows.

    They are shared by all who ask for the same model, training rows and test rows, which is why sharing cannot leak.
    """
    shared = rows.table.cached("predictions", _SharedPredictions)
    key = identity(learner), split.cells, split.roles.tobytes()
    if key in shared.known:
        return shared.known[key][1]
    # Threads may compute the same predictions twice, but never wait for each other.
    made = learner._held_out(rows, split) if isinstance(learner, OneModel) else _fit_and_predict(learner, rows, split)
    shared.size += int(made.estimated_size()) + len(key[2])
    if recur(rows) or (shared.size <= _MOST_SHARED and not rows.table.is_streamed):
        shared.known[key] = learner, made
    return made


@dataclasses.dataclass
class _SharedPredictions:
    # Holding the learner keeps the id in its key from being reused.
    known: dict[Hashable, tuple[Learner[Predictor], pl.Series]] = dataclasses.field(default_factory=dict)
    size: int = 0


def _fit_and_predict(learner: Learner[Predictor], rows: FitRows, split: Split) -> pl.Series:
    return predicted(learner._fit(rows.part(split, "fit")), rows.part(split, "test"))[PREDICTION]
