"""The bases of a pipeline's steps, before and after fitting.

A step only says how to learn from some rows, and how to add its columns to any others. The pipeline chooses those rows,
so a step knows nothing of folds. A `Task` names the features so far, the target, the weights and the classes.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import polars as pl

from plframe_eval.errors import CheckedKeywords, InputError
from plframe_eval.inputs.columns import as_list
from plframe_eval.models.baseline import common_key_type
from plframe_eval.models.data.task import Task
from plframe_eval.models.learner import require_params
from plframe_eval.models.predictor import restored, stored


class FittedStep(ABC):
    """What a step has learnt. A field that is a frame is pickled in Arrow's format, which any Polars can read."""

    @abstractmethod
    def _columns(self) -> Sequence[str]:
        """The columns that it reads."""

    @abstractmethod
    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Only the columns that it makes, for these rows in their order. No row's values depend on the other rows."""

    def _learnt(self) -> Any:
        """What users are shown of it."""
        return self

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        frames = {name: stored(value) for name, value in vars(self).items() if isinstance(value, pl.DataFrame)}
        return {name: value for name, value in vars(self).items() if name not in frames}, frames

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, bytes]]) -> None:
        others, frames = state
        vars(self).update(others, **{name: restored(data) for name, data in frames.items()})


class Step(CheckedKeywords, ABC):
    """An immutable description of how to make columns. A subclass is a frozen dataclass."""

    # Whether it reads the target without naming it. Such a step is fitted once more for each inner fold.
    _uses_target = False
    # Whether a row's values come only from strictly earlier rows. A training row that no inner split tests can then
    # take its values from the fit on all the training rows.
    _reads_only_past = False
    # Whether it reads the features so far, whichever they are. Then only fitting shows which columns it makes.
    _uses_features = False
    # Whether its values depend on the training rows at all.
    _learns = True
    # Whether it hands rows what other rows hold, by key. A transformer's few numbers, such as a scaler's, do not count.
    _aggregates = True

    @property
    def _given(self) -> Any:
        """What the user passed as this step."""
        return self

    @abstractmethod
    def _columns(self) -> Sequence[str]:
        """The columns that it reads in every row that gets a value, such as keys. None of them may be the target."""

    def _training_columns(self) -> Sequence[str]:
        """The columns that it names and reads in training rows only. The target may be among them."""
        return ()

    @abstractmethod
    def _made(self, task: Task) -> Sequence[str]:
        """The names of the columns that it makes."""

    def _check(self, schema: pl.Schema, task: Task) -> None:
        """Refuse columns or a target that it cannot use. The columns that it reads are all in `schema`."""

    @abstractmethod
    def _fit(self, training: pl.DataFrame, task: Task) -> FittedStep:
        """Learn from these rows, of which there is at least one and none has a weight of 0.

        They have the columns that it reads, the target and any weights. A row that was drawn twice is there twice.
        """

    def _weighted_by(self, weight: pl.Expr, task: Task) -> Task:
        """The task to fit with, where the call's weights were given as this expression."""
        return task

    def _next_task(self, task: Task, made: Sequence[str]) -> Task:
        """The task for the next step, once it has made these columns. By default they join the features."""
        return dataclasses.replace(task, features=tuple(dict.fromkeys([*task.features, *made])))

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with these parameters, for a search."""
        assert dataclasses.is_dataclass(self)
        require_params(self, params, [field.name for field in dataclasses.fields(self) if field.init])
        return dataclasses.replace(self, **params)


def key_names(by: str | Sequence[str] | None) -> tuple[str, ...]:
    """The columns of a step's `by=`."""
    keys = tuple(as_list(by))
    if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError("by= takes column names, each once. Make a derived key in an earlier step.")
    return tuple(map(str, keys))


def comparable_keys(new: pl.Series, known: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A key of some new rows and the same key of the training rows, in one type, so that they can be joined."""
    # The type of a column without a value says nothing, since readers give an empty column any type.
    if new.dtype != known.dtype and new.null_count() == len(new):
        new = known.clear(len(new)).alias(new.name)
    if new.dtype != known.dtype and known.null_count() == len(known):
        known = new.clear(len(known)).alias(known.name)
    common = common_key_type(new.name, known.dtype, new.dtype)
    return new.cast(common), known.cast(common)
