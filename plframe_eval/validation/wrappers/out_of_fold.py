"""Predictions for the rows that a model did not see, and the base of the wrappers that hold one model.

`FitRows` are the rows of one fit, and `rows.sides(split)` are the training and the test rows of one of their
inner splits. A `Learner` is a model before fitting. `Wrapper._split` gives the inner splits to use.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.adapter import as_learner, identity
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.task import Floats
from plframe_eval.models.learner import F, Learner, blamed
from plframe_eval.models.predictor import LOWER, PREDICTION, UPPER, fields_of
from plframe_eval.splits.plans.plan import Split, enough
from plframe_eval.validation import jobs
from plframe_eval.validation.wrappers.wrapper import Wrapper

T = TypeVar("T")

# How many bytes of predictions a table keeps for other wrappers. Those that later periods need are kept in any case.
_MOST_SHARED = 2**27


class OutOfFold(NamedTuple):
    """Out-of-fold predictions for the rows of each of `tests` in turn. `rows` have their inner folds settled."""

    rows: FitRows
    tests: list[FitRows]
    # The target, any weights, and any other columns that were asked for.
    truth: pl.DataFrame
    # A row for each of more than two classes, or else one row. Or what `held_out` gives `as_range`, a row a field.
    values: Floats
    # All 1 if the fit has none.
    weights: Floats


class OneModel(Wrapper[F]):
    """A wrapper around the one model in its field `_holds`. A parameter that is not its own is that model's."""

    _holds = "model"
    # Whether it predicts whatever its model's loss aims at, such as a quantile, and judges by no metric of its own.
    _follows_its_loss = False

    @cached_property
    def _held(self) -> list[Learner[Any]]:
        return [as_learner(getattr(self, self._holds))]

    def _path(self, name: str) -> str:
        """The name itself if it is one of the wrapper's arguments, and else its path in the held model."""
        return name if name.partition("__")[0] in self._arguments() else f"{self._holds}__{name}"

    def _require_no_quantiles(self) -> None:
        """Refuse a model that predicts quantiles, for a wrapper of classifiers."""
        if any(output.levels for output in self._held[0]._traits().outputs):
            raise InputError("the model predicts quantiles, and no score for a class. Use pe.Conformal for those.")

    def _on_each(self, work: Callable[[Split], T], rows: FitRows, splits: Iterable[Split], doing: str) -> list[T]:
        """`work` on each inner split. A failure says what the wrapper was `doing`, and where."""

        def attempt(split: Split) -> T:
            with blamed(f"{doing}, on {split.label}"):
                return work(split)

        return jobs.run(attempt, list(splits), n_jobs=self.n_jobs, progress=rows.title)

    def _out_of_fold(
        self, rows: FitRows, doing: str, columns: Sequence[str] = (), *, as_range: bool = False
    ) -> OutOfFold:
        """The model's `held_out` predictions on each inner split, beside the target, any weights, and `columns`."""
        rows, splits = enough(self._split(rows))
        predict = partial(held_out, self._held[0], rows, as_range=as_range)
        predictions = pl.concat(self._on_each(predict, rows, splits, doing))
        tests = [rows.part(split, "test") for split in splits]
        truth = pl.concat(batch for test in tests for batch in test.batches([*rows.task.outcome, *columns]))
        weights = rows.task.weights(truth)
        values = fields_of(predictions).to_numpy().T
        return OutOfFold(rows, tests, truth, values, np.ones(truth.height) if weights is None else weights)

    def _held_out(self, rows: FitRows, split: Split) -> pl.Series | None:
        """What `held_out` would compute for this wrapper, if it has a cheaper way."""
        return None


def held_out(learner: Learner[Any], rows: FitRows, split: Split, *, as_range: bool = False) -> pl.Series:
    """The predictions for the split's test rows, from a fit on its training rows.

    They are shared by all who ask for the same model, training rows and test rows, which is why sharing cannot leak.
    `as_range` gives a struct of `prediction, lower, upper`, in which a range or a single number that it lacks is null.
    """
    shared = rows.table.cached("predictions", _SharedPredictions)
    roles = split.roles.tobytes()
    key = identity(learner), split.cells, roles, as_range
    if key in shared.known:
        return shared.known[key][1]
    # Threads may compute the same predictions twice, but never wait for each other.
    predictions = learner._held_out(rows, split) if isinstance(learner, OneModel) and not as_range else None
    if predictions is None:
        training, test = rows.sides(split)
        made = learner._fit_to_test(replace(training, wants_range=as_range), test)._predict_tested(test)
        predictions = _as_range(made) if as_range else made[PREDICTION]
    shared.n_bytes += predictions.estimated_size() + len(roles)
    if rows.splits_recur or (shared.n_bytes <= _MOST_SHARED and not rows.table.is_streamed):
        shared.known[key] = learner, predictions
    return predictions


def _as_range(made: pl.DataFrame) -> pl.Series:
    nulls = pl.Series(dtype=pl.Float64).clear(made.height)
    numbers = {column.name: column for column in made if column.dtype == pl.Float64}
    return pl.DataFrame({name: numbers.get(name, nulls) for name in (PREDICTION, LOWER, UPPER)}).to_struct()


@dataclass
class _SharedPredictions:
    """The predictions that a table keeps. Each has its learner beside it, so that the id in its key is not reused."""

    known: dict[Hashable, tuple[object, pl.Series]] = field(default_factory=dict)
    n_bytes: float = 0
