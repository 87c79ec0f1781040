"""The models that a search compares, from a grid or a list."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import Predictor

Grid: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

CANDIDATE = "candidate"
# The parameters that are known to be a penalty: 1 where more of it is simpler, -1 where less is.
_PENALTIES = {"alpha": 1, "prior_rows": 1, "C": -1}
# Copying an estimator is slow, so past this many candidates a bad value is found by `fit`, before anything is fitted.
_BUILT_AT_ONCE = 200


@dataclass(frozen=True, eq=False)
class Candidate:
    params: dict[str, Any]
    _base: Learner[Predictor]
    _changes: dict[str, Any]

    @cached_property
    def learner(self) -> Learner[Predictor]:
        return self._base._with(self._changes) if self._changes else self._base

    def __repr__(self) -> str:
        return f"Candidate({self})"

    def __str__(self) -> str:
        return ", ".join(f"{name}={show(value)}" for name, value in self.params.items()) or "the model"


def candidates_of(model: ModelLike, grid: Grid | None) -> list[Candidate]:
    """The candidates in the order given; the last parameter of a grid varies fastest."""
    if isinstance(model, list | tuple):
        shown = zip(model, map(repr, model), strict=True)
        names = [type(one).__name__ if " at 0x" in text else " ".join(text.split()) for one, text in shown]
        counts = Counter(names)
        names = [name if counts[name] == 1 else f"{name} #{at}" for at, name in enumerate(names)]
        found = [one for name, each in zip(names, model, strict=True) for one in _varied(each, grid or {}, name)]
    elif isinstance(model, Mapping):
        grids = {} if grid is None else grid
        if not isinstance(grids, Mapping) or not grids.keys() <= model.keys():
            raise InputError(f"with named models, the grid is {{name: its grid}} for {listing(model, last='or')}.")
        found = [one for name in model for one in _varied(model[name], grids.get(name, {}), name)]
    elif grid is None:
        raise InputError('there is nothing to compare. Pass a grid such as {"alpha": [0.1, 1]}, or a list of models.')
    else:
        found = list(_varied(model, grid))
    if not found:
        raise InputError("there is no candidate: the grid or the list is empty.")
    return found


def simplest(candidates: Sequence[Candidate], among: Sequence[int]) -> int:
    """The position of the simplest: of the first kind of model, the first with the strongest penalty."""
    kind = candidates[among[0]].params.get(CANDIDATE)

    def penalty(at: int) -> list[float]:
        params = [(name.rpartition("__")[2], value) for name, value in candidates[at].params.items()]
        return [_PENALTIES[name] * float(value) for name, value in params if name in _PENALTIES and _is_real(value)]

    return max((at for at in among if candidates[at].params.get(CANDIDATE) == kind), key=penalty)


def params_frame(settings: Sequence[Mapping[str, Any]], taken: Sequence[str]) -> pl.DataFrame:
    """A column per parameter, null where it does not apply. One called like a `taken` column is `param_<name>`."""
    names = dict.fromkeys(name for params in settings for name in params)
    columns = {
        f"param_{name}" if name in taken else name: _column([params.get(name) for params in settings]) for name in names
    }
    return pl.DataFrame(columns, height=len(settings))


def _varied(model: ModelLike, grid: Grid, name: str | None = None) -> Iterator[Candidate]:
    learner, checked = as_learner(model), set[tuple[str, ...]]()
    for at, params in enumerate(_settings(grid)):
        candidate = Candidate(params if name is None else {CANDIDATE: name, **params}, learner, params)
        if at < _BUILT_AT_ONCE or tuple(params) not in checked:
            checked.add(tuple(params))
            _ = candidate.learner
        yield candidate


def _settings(grid: Grid) -> Iterator[dict[str, Any]]:
    grids = [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(grids, Sequence) or not all(isinstance(one, Mapping) for one in grids):
        raise InputError(
            'a grid is a dict of lists, such as {"alpha": [0.1, 1]}, or a list of dicts. '
            "To compare whole models, pass their list in the model's place."
        )
    for one in grids:
        # Within a list of settings a tuple is one value, such as the sizes of a network's layers.
        single = (str, bytes, Mapping) if one is grid else (str, bytes, Mapping, tuple)
        values = [_values(name, given, single) for name, given in one.items()]
        yield from (dict(zip(one, combination, strict=True)) for combination in itertools.product(*values))


def _values(name: str, given: Any, single: tuple[type, ...]) -> list[Any]:
    is_one = isinstance(given, single) or not isinstance(given, Iterable) or hasattr(given, "fit")
    values = [value.item() if isinstance(value, np.generic) else value for value in ([given] if is_one else given)]
    if not values:
        raise InputError(f"the grid has no value for {show(name)}.")
    return values


def _column(values: list[Any]) -> pl.Series:
    present = [value for value in values if value is not None]
    if all(isinstance(value, bool) for value in present):
        return pl.Series(values, dtype=pl.Boolean)
    if all(map(_is_real, present)):
        is_whole = all(isinstance(value, Integral) for value in present)
        return pl.Series(values, dtype=pl.Int64 if is_whole else pl.Float64, strict=False)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
