"""The settings that a search may try: lists of values and distributions, for one model or for several.

A space is a list of branches, each of which is one model with one dict of parameters. A `Candidate` is a model with one
value for each of those, and its `setting` is equal for two candidates that are the same.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import Predictor
from plframe_eval.validation.tuning.candidates import CANDIDATE, Candidate, Grid

# The number of a branch, and for each of its parameters a position in the list or a quantile of the distribution.
Point: TypeAlias = tuple[int, Sequence[Any]]

# A search lists its candidates, and the values of each parameter, before it starts.
MOST_CANDIDATES = 10**6
# Quantiles stay this far from 0 and 1, where a distribution may be infinite or lie outside its own range.
EDGE = 1e-9
# Copying an estimator is slow, so past this many candidates a bad value is found by `fit`, before anything is fitted.
_BUILT_AT_ONCE = 200
# A discrete distribution does not say how many values it has. It counts as used up after this many draws in a row with
# nothing new, for each branch and each setting seen; the spare settings keep a search from giving up at its start.
_MISSES_PER_SETTING = 30
_SPARE_SETTINGS = 10


@dataclass(frozen=True)
class Space:
    """All that one search may try."""

    branches: Sequence["Branch"]

    @classmethod
    def of(cls, model: ModelLike, grid: Grid | None) -> Self:
        """From the first two arguments of `Tuned`: a model, a list or a dict of models; and their parameters."""
        models = _named_models(model)
        if None in models and grid is None:
            raise InputError(
                'there is nothing to compare. Pass a grid such as {"alpha": [0.1, 1]}, or a list of models.'
            )
        grids: Any = dict.fromkeys(models, grid) if grid or None in models else {}
        if isinstance(model, Mapping) and grid is not None:
            if not (isinstance(grid, Mapping) and grid.keys() <= model.keys()):
                raise InputError(f"with named models, the grid is {{name: its grid}} for {listing(model, last='or')}.")
            grids = grid
        branches = [
            Branch(name, as_learner(models[name]), values) for name in models for values in _dicts(grids.get(name, {}))
        ]
        if not branches:
            raise InputError("there is no candidate: the grid or the list is empty.")
        return cls(branches)

    @property
    def size(self) -> float:
        """How many combinations it has; infinity with a distribution."""
        return sum(math.prod(length or math.inf for length in branch.lengths) for branch in self.branches)

    def at(self, point: Point) -> Candidate:
        """The candidate at a point."""
        number, places = point
        branch = self.branches[number]
        params = {name: branch.values[name][place] for name, place in zip(branch.values, places, strict=True)}
        return Candidate(params if branch.name is None else {CANDIDATE: branch.name, **params}, branch.learner, params)

    def whole(self) -> Iterator[Point]:
        """Every combination of a space of lists, in the order given; the last parameter varies fastest."""
        for number, branch in enumerate(self.branches):
            for places in itertools.product(*map(range, branch.lengths)):
                yield number, places

    def examples(self) -> Iterator[Point]:
        """A few points that stand for all: they have each listed value, up to a limit, and distributions' medians."""
        for number, branch in enumerate(self.branches):
            for at in range(min(max([1, *branch.lengths]), _BUILT_AT_ONCE)):
                yield number, [at % length if length else 0.5 for length in branch.lengths]

    def draws(self, seed: int) -> Iterator[Point]:
        """Random points, each of a new setting, until none is left. Every branch is as likely as another."""
        rng = np.random.default_rng(seed)
        size = self.size
        seen: set[Hashable] = set()
        misses = 0
        while len(seen) < size and misses <= _MISSES_PER_SETTING * (len(seen) + _SPARE_SETTINGS) * len(self.branches):
            number = int(rng.integers(len(self.branches)))
            lengths = self.branches[number].lengths
            point = number, [int(rng.integers(length)) if length else rng.uniform(EDGE, 1 - EDGE) for length in lengths]
            misses += 1
            if (setting := self.at(point).setting) not in seen:
                seen.add(setting)
                misses = 0
                yield point

    def checked(self, points: Iterable[Point]) -> list[Candidate]:
        """The candidates at these points. The first ones, and one of each branch, are built to refuse bad values."""
        candidates: list[Candidate] = []
        built_branches = set()
        for point in points:
            candidates.append(self.at(point))
            if len(candidates) <= _BUILT_AT_ONCE or point[0] not in built_branches:
                built_branches.add(point[0])
                _ = candidates[-1].learner
        return candidates


@dataclass(frozen=True)
class Branch:
    """One model, and for each parameter a list or a `Distribution`. The model has a `name` if several are compared."""

    name: str | None
    learner: Learner[Predictor]
    values: dict[str, Any]

    @property
    def lengths(self) -> list[int]:
        """How many values each parameter lists; 0 for a distribution."""
        return [len(values) if isinstance(values, list) else 0 for values in self.values.values()]


@dataclass(frozen=True)
class Distribution:
    """One of SciPy's distributions, or anything else with `rvs`. Indexed by a quantile, it gives a value."""

    source: Any
    is_discrete: bool

    @classmethod
    def of(cls, name: str, source: Any) -> Self:
        """The distribution of the parameter `name`, unless its median cannot be computed."""
        with suppress(TypeError, ValueError):
            if hasattr(source, "rvs"):
                is_discrete = isinstance(source.rvs(random_state=0), Integral)
            else:
                is_discrete = any(kind.__name__ == "DiscreteDistribution" for kind in type(source).__mro__)
            distribution = cls(source, is_discrete)
            median = distribution[0.5]
            if not (isinstance(median, float) and math.isnan(median)):
                return distribution
        raise InputError(
            f"nothing can be drawn from the distribution of {show(name)}. Give it valid arguments, as in "
            "scipy.stats.loguniform(0.01, 100)."
        )

    def __getitem__(self, quantile: float) -> Any:
        """The value at this quantile, as a plain number if it is one."""
        inverse = getattr(self.source, "ppf", None) or getattr(self.source, "icdf", None)
        # Without an inverse, the quantile only seeds a draw.
        value = inverse(quantile) if inverse else self.source.rvs(random_state=int(quantile * 2**32))
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            value = value.item()
        return int(value) if self.is_discrete else value


def is_distribution(value: object) -> bool:
    """Whether it is a distribution of SciPy's older kind, with `rvs`, or of its newer kind, with `icdf`."""
    return not isinstance(value, type) and (hasattr(value, "rvs") or hasattr(value, "icdf"))


def _named_models(models: ModelLike) -> Mapping[str | None, ModelLike]:
    """The models to choose among. One that is alone has no name, and those of a list are named by their reprs."""
    if not isinstance(models, list | tuple):
        return models if isinstance(models, Mapping) else {None: models}
    names = []
    for model in models:
        text = str(model) if isinstance(model, pl.Expr) else repr(model)
        names.append(type(model).__name__ if " at 0x" in text else " ".join(text.split()))
    counts = Counter(names)
    return {name if counts[name] == 1 else f"{name} #{at}": models[at] for at, name in enumerate(names)}


def _dicts(grid: Grid) -> Iterator[dict[str, Any]]:
    """Each dict of one model's grid, with a list or a `Distribution` for every parameter."""
    dicts = [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(dicts, Sequence) or not all(isinstance(params, Mapping) for params in dicts):
        raise InputError(
            'a grid is a dict of lists, such as {"alpha": [0.1, 1]}, or a list of dicts. '
            "To compare whole models, pass their list in the model's place."
        )
    for params in dicts:
        # Within a list of dicts a tuple is one value, such as the sizes of a network's layers.
        yield {
            name: [values] if dicts is grid and isinstance(values, tuple) else _values(name, values)
            for name, values in params.items()
        }


def _values(name: str, values: Any) -> list[Any] | Distribution:
    """What the user gave for one parameter, as a distribution or a list. A value that stands alone is a list of one."""
    if is_distribution(values):
        return Distribution.of(name, values)
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or hasattr(values, "fit"):
        values = [values]
    values = list(itertools.islice(values, MOST_CANDIDATES + 1))
    if len(values) > MOST_CANDIDATES:
        raise InputError(
            f"the grid has more than {MOST_CANDIDATES:,} values for {show(name)}. Pass a distribution, such as "
            "scipy.stats.randint(low, high), with n_candidates=."
        )
    if not values:
        raise InputError(f"the grid has no value for {show(name)}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]
