"""What it takes to be a model, for anyone who writes their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl


class Fitted(Protocol):
    """What `Model.fit` returns. It should pickle."""

    def predict(self, frame: pl.DataFrame, /) -> pl.DataFrame | pl.LazyFrame:
        """The frame with a `prediction` column.

        It holds a number, the positive class's probability, or for more than two classes a struct with a field of
        probabilities for each class, named by the class's label as a String.

        Keep the frame's other columns. One of them numbers the rows, so you may return the rows in any order. If you
        drop it, `predict` is called again on the same rows in another order, and the model is refused if its
        predictions do not follow the rows.
        """


class Model(Protocol):
    """The protocol for a model of your own. Any object with this `fit` is a model, and need not inherit from it.

    Inside `cross_validate`, `Tuned` and `Stack`, `fit` gets a DataFrame of the training rows with every column of the
    input, and `predict` gets the test rows without the target. Columns that the target is computed from are removed
    too, unless they are features. `sample_weight` and `pos_label` are passed only when the call has them. `folds` is
    passed only if `fit` has that parameter. It holds the inner splits of the training rows, to hand on to `pe.Tuned` or
    `pe.train_test`, or is None when too few folds remain.

    See Also
    --------
    Fitted : What `fit` must return.
    Estimator : Adapts a scikit-learn-style estimator, which needs no such `fit`.

    Examples
    --------
    >>> class Median:
    ...     def fit(self, frame, *, features, target):
    ...         return FittedMedian(frame[target].median())
    >>> class FittedMedian:
    ...     def __init__(self, value):
    ...         self.value = value
    ...     def predict(self, frame):
    ...         return frame.with_columns(prediction=pl.lit(self.value))
    >>> frame = pl.DataFrame({"y": [1, 2, 3, 10], "fold": [0, 0, 1, 1]})
    >>> cv = pe.cross_validate(frame, Median(), features=[], target="y", folds="fold", metrics="mae")
    >>> cv.predictions["prediction"].to_list()
    [6.5, 6.5, 1.5, 1.5]
    """

    def fit(
        self,
        frame: pl.DataFrame,
        /,
        *,
        features: Sequence[str],
        target: str,
        folds: Any = None,
        sample_weight: str | None = None,
        pos_label: Any = None,
    ) -> Fitted:
        """Learn `target` from `features`, changing neither the model nor the frame."""
