"""The fitted models that a cross-validation keeps, and the expressions that make their columns from a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import polars as pl

from plframe_eval.models.data.loading import Output
from plframe_eval.models.predictor import Predictor

# Polars calls a Python function anonymous when it serializes an expression.
PYTHON_MARK = b"Anonymous"


@dataclass(frozen=True, eq=False)
class DerivedColumns:
    """The features and the target that a call was given as expressions. They are None if a pickle has lost them.

    Polars reads a serialized expression only in the version that wrote it, so any other version does not try.
    """

    expressions: Sequence[pl.Expr] | None

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {"polars": pl.__version__, "serialized": None}
        # A Python function may be missing where the pickle is loaded, which must not cost the whole result.
        if self.expressions is not None and not any(map(calls_python, self.expressions)):
            state["serialized"] = [expression.meta.serialize() for expression in self.expressions]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        serialized = state["serialized"]
        is_lost = serialized is None or (serialized and state["polars"] != pl.__version__)
        vars(self)["expressions"] = None if is_lost else [pl.Expr.deserialize(BytesIO(data)) for data in serialized]


@dataclass(frozen=True, eq=False)
class KeptModels:
    """The fits of a cross-validation by model and split, and what it takes to give them their columns again."""

    fitted: dict[tuple[str, int], Predictor]
    # The kinds of prediction that each model makes.
    outputs: Mapping[str, Sequence[Output]]
    # By model. The models of one call share one object.
    derived: Mapping[str, DerivedColumns]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A pickle of release 89a1ecb does not say whether there were any expressions.
        if not isinstance(self.derived, Mapping):
            vars(self)["derived"] = dict.fromkeys(self.by_model, DerivedColumns(None))

    @property
    def by_model(self) -> dict[str, list[Predictor]]:
        """Each model's fits, in the order of the splits."""
        fits: dict[str, list[Predictor]] = {}
        for (name, _), fitted in self.fitted.items():
            fits.setdefault(name, []).append(fitted)
        return fits


def calls_python(expression: pl.Expr) -> bool:
    """Whether the expression holds a Python function, as one made by `map_batches` does."""
    try:
        return PYTHON_MARK in expression.meta.serialize()
    except Exception:
        # Polars' own operations can all be serialized.
        return True
