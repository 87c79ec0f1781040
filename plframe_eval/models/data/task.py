"""What a fit is asked to learn: which columns, and whether the target holds numbers or classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, listing, show
from plframe_eval.splits.codes import Codes

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Task:
    """The names of the columns to learn from and to predict, and what is known of the target.

    Pickles hold a task, and the name of a stored search is a hash of one, so its module and fields must not change.
    """

    features: tuple[str, ...]
    target: str
    weight: str | None = None
    pos_label: Any = None
    # Empty if the target is read as numbers. Two classes are (negative, positive), and more are sorted.
    classes: tuple[Any, ...] = ()
    # The classes as text, which name the fields of a prediction.
    class_names: tuple[str, ...] = ()
    # Features that the others determine, such as one class's probability. A fit without a penalty leaves them out.
    redundant: tuple[str, ...] = ()
    # The input's columns that the target is, or is computed from.
    sources: tuple[str, ...] = ()
    # Features that came as pandas or Arrow categories of numbers or times, and have been turned into text.
    categories: tuple[str, ...] = ()
    # In a stack's upper layer: each lower model's name, and the features that its prediction has become.
    predictions: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # Whether a row that lacks what a metric reads is left out of that metric.
    drops_missing: bool = False

    @property
    def outcome(self) -> tuple[str, ...]:
        """The target and any weights."""
        return (self.target,) if self.weight is None else (self.target, self.weight)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes) > 2

    @property
    def has_numbers(self) -> bool:
        """Whether a regressor can learn the target: anything but more than two classes of text."""
        return not (self.is_multiclass and isinstance(self.classes[0], str))

    def with_features(self, features: Sequence[str]) -> Self:
        """The task with these features in place of its own."""
        # A feature is only redundant beside all of those that determine it.
        redundant = self.redundant if set(self.features) <= set(features) else ()
        predictions = tuple((name, columns) for name, columns in self.predictions if set(columns) <= set(features))
        return replace(self, features=tuple(features), redundant=redundant, predictions=predictions)

    def numbers(self, frame: pl.DataFrame) -> Floats:
        """The target for a regressor: its values, or 1 for `pos_label` and 0 for the other class."""
        if self.pos_label is not None or not self.has_numbers:
            return self.codes(frame).astype(float)
        return frame[self.target].cast(pl.Float64).to_numpy()

    def codes(self, frame: pl.DataFrame) -> Codes:
        """For each row, the position of its class in `classes`."""
        # Some of Polars' methods would take a name such as `^x$` for a pattern.
        labels = frame[self.target].alias("")
        if self.is_binary:
            return np.asarray((labels == self.classes[1]).cast(pl.UInt8).to_numpy())
        classes = pl.Series(self.classes, dtype=labels.dtype)
        return labels.replace_strict(classes, range(len(classes)), return_dtype=pl.UInt16).to_numpy()

    def indicators(self, frame: pl.DataFrame) -> Floats:
        """A row for each class, which is 1 where the target is that class and 0 elsewhere."""
        return np.asarray(self.codes(frame) == np.arange(len(self.classes))[:, None], float)

    def weights(self, frame: pl.DataFrame) -> Floats | None:
        """Each row's weight, or None if the task has no weights."""
        return None if self.weight is None else frame[self.weight].cast(pl.Float64).to_numpy()

    def require_two_classes(self) -> None:
        """Refuse more than two classes, for a threshold."""
        if self.is_multiclass:
            raise InputError(f"a threshold parts two classes, but {show(self.target)} holds {listing(self.classes)}.")

    def require_classes(self) -> None:
        """Refuse a target that a classifier cannot learn."""
        if not self.classes:
            raise InputError(f"the target {show(self.target)} holds one class only; a classifier needs two.")

    def require_numbers(self) -> None:
        """Refuse a target that a regressor cannot learn."""
        if not self.has_numbers:
            raise InputError(
                f"the model predicts a number, but the target {show(self.target)} holds the classes "
                f"{listing(self.classes)}. Use a classifier, such as Logistic."
            )


def class_struct(names: tuple[str, ...], probabilities: Floats) -> pl.Series:
    """A `prediction` column with a field for each class, from a row of `probabilities` for each."""
    return pl.DataFrame(dict(zip(names, probabilities, strict=True))).to_struct("prediction")
