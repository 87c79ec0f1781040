"""A fitted model that predicts with another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from plframe_eval.models.adapter import as_given
from plframe_eval.models.predictor import Predictor


@dataclass(frozen=True)
class Wrapper(Predictor):
    _fitted: Predictor = field(repr=False)

    @property
    def model(self) -> Any:
        """The fitted model that makes the predictions."""
        return as_given(self._fitted)

    def _parts(self) -> Sequence[Predictor]:
        return [self._fitted]

    def _columns(self) -> Sequence[str] | None:
        return self._fitted._columns()

    def _dtype(self) -> pl.DataType:
        return self._fitted._dtype()

    def _predict(self, frame: pl.DataFrame) -> pl.Series:
        return self._fitted._predict(frame)

    def _attach(self, query: pl.LazyFrame, name: str) -> pl.LazyFrame:
        return self._fitted._attach(query, name)

    def _label(self, prediction: pl.Expr) -> pl.Expr | None:
        return self._fitted._label(prediction)
