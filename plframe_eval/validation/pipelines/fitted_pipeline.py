"""A fitted pipeline: its steps' columns are added to the rows, and its model predicts from those.

A `Predictor` is any fitted model: `_columns` are what it reads, and `_predict_any` gives its columns for a frame. A
`Link` is a fitted step with the names of the columns that it makes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from plframe_eval.inputs.columns import require_columns
from plframe_eval.models.predictor import Predictor
from plframe_eval.validation.pipelines.step import FittedStep
from plframe_eval.validation.wrappers.wrapper import FittedWrapper


@dataclass(frozen=True)
class FittedPipeline(FittedWrapper):
    """What `Pipeline.fit` returns. It keeps what its steps have learnt, and no training rows.

    Its tables are pickled in Arrow's format, which any version of Polars reads. Expressions are not: the pickle of a
    pipeline with an expression as a step or as its model needs the version of Polars that wrote it.

    Attributes
    ----------
    features
        The columns that `model` was given.

    Examples
    --------
    >>> frame = pl.DataFrame({"zip": ["a", "b"] * 4, "y": [5, 1] * 4})
    >>> model = pe.Pipeline({"zips": pe.TargetMean("zip", prior_rows=4)}, pe.Ridge())
    >>> fitted = model.fit(frame, target="y", folds=pe.kfold(4))
    >>> fitted.features, fitted.steps["zips"].rows()
    (('zip_target_mean',), [('a', 4.0), ('b', 2.0)])
    """

    features: tuple[str, ...]
    # Both are keyed by each step's name, or its position in a list.
    _steps: dict[str | int, FittedStep] = field(repr=False)
    _made: dict[str | int, tuple[str, ...]] = field(repr=False)
    _makes_features = True

    @property
    def steps(self) -> dict[str | int, Any]:
        """What each step has learnt, by its name or its position: a table by key, or a fitted transformer."""
        return {name: step._learnt() for name, step in self._steps.items()}

    def _shown(self) -> dict[str, object]:
        return {"Features of the model": ", ".join(self.features), **super()._shown()}

    def _columns(self) -> Sequence[str] | None:
        """What its steps and its model read, less what they get from earlier steps. None if that may be anything."""
        if (read := self._fitted._columns()) is None:
            return None
        for name in reversed(self._steps):
            read = [*self._steps[name]._columns(), *(column for column in read if column not in self._made[name])]
        return list(dict.fromkeys(read))

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        for step in self._steps.values():
            require_columns(frame.schema, step._columns())
            frame = frame.with_columns(step._transform(frame).get_columns())
        return self._fitted._predict_any(frame)

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        """Batch by batch, so that the steps' columns never meet the query's own."""
        return Predictor._attach(self, query, names)
