"""What a fit is asked to learn: which columns, and whether the target holds numbers or classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.labels import positive_label
from plframe_eval.inputs.values import null_or_nan

Floats = NDArray[np.float64]
MOST_CLASSES = 1000


@dataclass(frozen=True)
class Task:
    """The columns to learn from and to predict. Two `classes` are (negative, positive), and more are sorted."""

    features: tuple[str, ...]
    target: str
    weight: str | None = None
    pos_label: Any = None
    classes: tuple[Any, ...] = ()
    class_names: tuple[str, ...] = ()
    # Features that the others determine, such as one class's probability. A fit without a penalty leaves them out.
    redundant: tuple[str, ...] = ()
    # The input's columns that the target is, or is computed from.
    sources: tuple[str, ...] = ()
    # Features that came as categories of numbers or times, and are text in the table.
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
        """Whether a regressor can learn the target."""
        return not (self.is_multiclass and isinstance(self.classes[0], str))

    def numbers(self, frame: pl.DataFrame) -> Floats:
        """The target for a regressor: its values, or 1 for `pos_label` and 0 for the other class."""
        if self.pos_label is not None or not self.has_numbers:
            return self.codes(frame).astype(np.float64)
        return frame.get_column(self.target).cast(pl.Float64).to_numpy()

    def codes(self, frame: pl.DataFrame) -> NDArray[np.integer]:
        """Each row's position in `classes`."""
        labels = frame.get_column(self.target)
        if self.is_binary:
            return np.asarray((labels == self.classes[1]).cast(pl.UInt8))
        classes = pl.Series(self.classes, dtype=labels.dtype)
        return labels.replace_strict(classes, range(len(classes)), return_dtype=pl.UInt16).to_numpy()

    def indicators(self, frame: pl.DataFrame) -> Floats:
        """A row for each class, which is 1 where the target is that class and 0 elsewhere."""
        return np.asarray(self.codes(frame) == np.arange(len(self.classes))[:, None], np.float64)

    def weights(self, frame: pl.DataFrame) -> Floats | None:
        return None if self.weight is None else frame.get_column(self.weight).cast(pl.Float64).to_numpy()

    def require_two_classes(self) -> None:
        if self.is_multiclass:
            raise InputError(f"a threshold parts two classes, but {show(self.target)} holds {listing(self.classes)}.")

    def require_classes(self) -> None:
        if not self.classes:
            raise InputError(f"the target {show(self.target)} holds one class only; a classifier needs two.")

    def require_numbers(self) -> None:
        if not self.has_numbers:
            raise InputError(
                f"the model predicts a number, but the target {show(self.target)} holds the classes "
                f"{listing(self.classes)}. Use a classifier, such as Logistic."
            )


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def is_missing(name: str, dtype: pl.DataType) -> pl.Expr:
    return null_or_nan(as_expr(name), dtype)


def ordered_classes(found: pl.Series, pos_label: Any) -> pl.Series:
    """The target's distinct values in the order of `Task.classes`."""
    found = found.sort()
    if pos_label is None and len(found) > 2:
        if len(found) > MOST_CLASSES or (found.dtype.is_numeric() and (found.cast(pl.Float64) % 1 != 0).any()):
            raise InputError(
                f"the model or a metric needs classes, but the target {show(found.name)} holds fractions or "
                f"over {MOST_CLASSES:,} values: {listing(found.head(9))}. Use a regression model and metric."
            )
        return found
    positive = positive_label(found.name, found.to_list(), pos_label)
    if len(found) == 2:
        return found.reverse() if found[0] == positive else found
    if pos_label is not None:
        raise InputError(f"the target {show(found.name)} holds only {listing(found)}; it needs two classes.")
    return found.clear()


def class_struct(names: tuple[str, ...], probabilities: Floats) -> pl.Series:
    """A row of `probabilities` per class, as one struct column."""
    return pl.DataFrame(dict(zip(names, probabilities, strict=True))).to_struct("prediction")
