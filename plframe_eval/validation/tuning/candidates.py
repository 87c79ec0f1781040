"""One model that a search compares, and its parameters."""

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

Grid: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

CANDIDATE = "candidate"
# The parameters that are known to be a penalty: 1 where more of it is simpler, -1 where less is.
_PENALTIES = {"alpha": 1, "prior_rows": 1, "C": -1}


@dataclass(frozen=True, eq=False)
class Candidate:
    params: dict[str, Any]
    _base: Learner[Predictor]
    _changes: dict[str, Any]

    @cached_property
    def learner(self) -> Learner[Predictor]:
        return self._base._with(self._changes) if self._changes else self._base

    @cached_property
    def setting(self) -> Hashable:
        """Equal for two candidates of one search that are the same model."""
        return comparable(self.params)

    def __getstate__(self) -> dict[str, Any]:
        # A setting may hold the addresses of objects.
        return {name: value for name, value in vars(self).items() if name != "setting"}

    def __repr__(self) -> str:
        return f"Candidate({self})"

    def __str__(self) -> str:
        return ", ".join(f"{name}={show(value)}" for name, value in self.params.items()) or "the model"


def distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The first candidate of each setting."""
    first: dict[Hashable, Candidate] = {}
    return [one for one in candidates if first.setdefault(one.setting, one) is one]


def simplest_first(candidates: Sequence[Candidate], kinds: Sequence[str | None]) -> list[int]:
    """Their positions: by the order of `kinds`, the models' names, and then from the strongest penalty down."""

    def simplicity(at: int) -> tuple[int, list[float]]:
        params = candidates[at].params
        last = [(name.rpartition("__")[2], value) for name, value in params.items()]
        penalty = [_PENALTIES[name] * float(value) for name, value in last if name in _PENALTIES and is_real(value)]
        return -kinds.index(params.get(CANDIDATE)) if len(kinds) > 1 else 0, penalty

    return sorted(range(len(candidates)), key=simplicity, reverse=True)


def params_frame(settings: Sequence[Mapping[str, Any]], taken: Sequence[str]) -> pl.DataFrame:
    """A column per parameter, null where it does not apply. One called like a `taken` column is `param_<name>`."""
    names = dict.fromkeys(name for params in settings for name in params)
    columns = {
        f"param_{name}" if name in taken else name: _column([params.get(name) for params in settings]) for name in names
    }
    return pl.DataFrame(columns, height=len(settings))


def is_real(value: object) -> bool:
    return isinstance(value, float | int | Real) and not isinstance(value, bool)


def _column(values: list[Any]) -> pl.Series:
    present = [value for value in values if value is not None]
    if all(isinstance(value, bool) for value in present):
        return pl.Series(values, dtype=pl.Boolean)
    wholes = {value for value in present if isinstance(value, Integral)}
    # As numbers, 1 and 1.0 would be one value.
    if all(map(is_real, present)) and not any(isinstance(value, float) and value in wholes for value in present):
        is_whole = all(isinstance(value, Integral) for value in present)
        return pl.Series(values, dtype=pl.Int64 if is_whole else pl.Float64, strict=False)
    texts = {value for value in present if isinstance(value, str)}
    needs_quotes = any(str(value) in texts for value in present if not isinstance(value, str))
    shown = show if needs_quotes else str
    return pl.Series([None if value is None else shown(value) for value in values], dtype=pl.String)


def comparable(value: Any) -> Hashable:
    """Types count: to a forest, `max_features=1` is one feature and 1.0 is all of them."""
    if value is None or isinstance(value, float | str | bytes | Number):
        return type(value).__name__, value
    if isinstance(value, Mapping):
        return frozenset((name, comparable(one)) for name, one in value.items())
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        return type(value).__name__, tuple(map(comparable, value))
    return id(value)
