"""A candidate, which is one of the models that a search compares, and the table that shows candidates' parameters.

A `Learner` is any model before it is fitted; its `_with(params)` is a copy with other parameters.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Number, Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import show
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import Predictor

# What users pass as a search's space: `{parameter: values}`, or a list of such dicts.
Grid: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

# Where several models are compared, this parameter holds the model's name.
CANDIDATE = "candidate"
# The parameters that are known to be a penalty: 1 where more of it is simpler, -1 where less is.
_PENALTIES = {"alpha": 1, "prior_rows": 1, "C": -1}


@dataclass(frozen=True, eq=False)
class Candidate:
    """The model `_base` with some `_changes`. `params` is what users see: those changes, and any name of the model."""

    params: dict[str, Any]
    _base: Learner[Predictor]
    _changes: dict[str, Any]

    @cached_property
    def learner(self) -> Learner[Predictor]:
        """The model to fit. This raises an `InputError` if the model refuses a value."""
        return self._base._with(self._changes) if self._changes else self._base

    @cached_property
    def setting(self) -> Hashable:
        """A key that is equal for two candidates of one search that are the same model."""
        return comparable(self.params)

    def __getstate__(self) -> dict[str, Any]:
        # A setting may hold the addresses of objects, which mean nothing in another process.
        return {name: value for name, value in vars(self).items() if name != "setting"}

    def __str__(self) -> str:
        return ", ".join(f"{name}={show(value)}" for name, value in self.params.items()) or "the model"


def simplest_first(candidates: Sequence[Candidate], model_names: Sequence[str | None]) -> list[int]:
    """The candidates' positions: in the order of their models' names, and then from the strongest penalty down."""

    def simplicity(at: int) -> tuple[int, list[float]]:
        """A key that is greater for a simpler candidate."""
        params = candidates[at].params
        penalties = [
            sign * value
            for path, value in params.items()
            if (sign := _PENALTIES.get(path.rpartition("__")[2])) and is_real(value)
        ]
        return 0 if None in model_names else -model_names.index(params[CANDIDATE]), penalties

    return sorted(range(len(candidates)), key=simplicity, reverse=True)


def params_frame(settings: Sequence[Mapping[str, Any]], taken: Sequence[str]) -> pl.DataFrame:
    """A column per parameter, null where it does not apply. One called like a `taken` column is `param_<name>`."""
    names = dict.fromkeys(name for params in settings for name in params)
    columns = {
        f"param_{name}" if name in taken else name: _column([params.get(name) for params in settings]) for name in names
    }
    return pl.DataFrame(columns, height=len(settings))


def comparable(value: Any) -> Hashable:
    """A key for a parameter's value. Types count: to a forest, `max_features=1` is one feature and 1.0 is all."""
    if isinstance(value, float | str | bytes | Number):
        return type(value).__name__, value
    if isinstance(value, Mapping):
        return frozenset((name, comparable(item)) for name, item in value.items())
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        return type(value).__name__, *map(comparable, value)
    return id(value)


def is_real(value: object) -> bool:
    """Whether it is a number other than a Boolean."""
    return isinstance(value, float | int | Real) and not isinstance(value, bool)


def _column(values: list[Any]) -> pl.Series:
    """One parameter's values as Booleans, integers, floats or text: the first type that keeps them all apart."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, bool) for value in present):
        return pl.Series(values, dtype=pl.Boolean)
    integers = {value for value in present if isinstance(value, Integral)}
    others = [value for value in present if not isinstance(value, Integral)]
    # As numbers, 1 and 1.0 would be one value.
    if all(map(is_real, present)) and integers.isdisjoint(others):
        return pl.Series(values, dtype=pl.Float64 if others else pl.Int64, strict=False)
    texts = {value for value in present if isinstance(value, str)}
    needs_quotes = any(str(value) in texts for value in present if not isinstance(value, str))
    as_text = show if needs_quotes else str
    return pl.Series([None if value is None else as_text(value) for value in values], dtype=pl.String)
