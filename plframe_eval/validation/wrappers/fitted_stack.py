"""A fitted stack: its layers' predictions, each fed to the next.

A `Predictor` is any fitted model: `_columns` are what it reads, and `_predict_any` gives its columns for a frame.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from plframe_eval.models.adapter import as_given
from plframe_eval.models.predictor import PREDICTION, Predictor, fields_of, restored


@dataclass(frozen=True)
class FittedStack(Predictor):
    """What `Stack.fit` returns.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> stack = pe.Stack([{"mean": pe.Baseline()}, {"blend": pe.Ridge()}])
    >>> stack.fit(frame, features=[], target="y", folds="fold").oof.rows()
    [(0, 30.0), (1, 20.0), (2, 30.0), (3, 20.0)]
    """

    _layers: tuple[dict[str, Predictor], ...]
    # For each model below the last layer, the features that its prediction becomes: one, or one per class.
    _outputs: dict[str, tuple[str, ...]]
    # The table `oof` as Arrow bytes, which load in any version.
    _oof: bytes

    @property
    def layers(self) -> list[dict[str, Any]]:
        """The fitted models, by layer and name."""
        return [{name: as_given(fitted) for name, fitted in layer.items()} for layer in self._layers]

    @property
    def oof(self) -> pl.DataFrame:
        """`row`, and for each model below the last layer its out-of-fold predictions, null for a row without one.

        These are what the next layer learned from. Scores computed from an upper layer's column are optimistic, because
        its inputs came from models that saw its test rows' targets.
        """
        return restored(self._oof)

    def __repr__(self) -> str:
        return f"FittedStack({' -> '.join(str(list(layer)) for layer in self._layers)})"

    @property
    def _members(self) -> dict[str, Predictor]:
        """The models of all the layers, from the first to the last."""
        return {name: fitted for layer in self._layers for name, fitted in layer.items()}

    @property
    def _last(self) -> Predictor:
        return list(self._members.values())[-1]

    def _shown(self) -> dict[str, object]:
        return {f"Layer {number}": ", ".join(layer) for number, layer in enumerate(self._layers, 1)}

    def _columns(self) -> Sequence[str] | None:
        """What its models read, less what they make for each other. None if one of them may read any column."""
        read = [fitted._columns() for fitted in self._members.values()]
        if None in read:
            return None
        made = set(chain(*self._outputs.values()))
        return list(dict.fromkeys(name for columns in read for name in columns or () if name not in made))

    def _schema(self) -> dict[str, pl.DataType]:
        return self._last._schema()

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Add each layer's predictions to the frame as features, and ask the last model."""
        for layer in self._layers[:-1]:
            predictions = {name: fitted._predict_any(frame)[PREDICTION] for name, fitted in layer.items()}
            for name, prediction in predictions.items():
                frame = frame.with_columns(as_features(prediction, self._outputs[name]))
        return self._last._predict_any(frame)

    def _choices(self) -> dict[str, Any]:
        """What its models chose on inner splits, each as `name__parameter`."""
        return {
            f"{name}__{key}": value
            for name, fitted in self._members.items()
            for key, value in fitted._choices().items()
        }


def as_features(prediction: pl.Series, names: Sequence[str]) -> list[pl.Series]:
    """A prediction as columns of these names: one, or one for each class."""
    return list(map(pl.Series.alias, fields_of(prediction), names))
