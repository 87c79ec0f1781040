"""The settings that a search may try: lists of values and distributions, for one model or for several."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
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
Point: TypeAlias = tuple[int, tuple[float, ...]]

# A search lists its candidates, and the values of each parameter, before it starts.
MOST_CANDIDATES = 10**6
# Quantiles stay this far from 0 and 1, where a distribution may be infinite or lie outside its own range.
EDGE = 1e-9
# Copying an estimator is slow, so past this many candidates a bad value is found by `fit`, before anything is fitted.
_BUILT_AT_ONCE = 200
# A space counts as used up after this many draws in a row with nothing new, for each setting seen and each branch.
_MISSES = 30


@dataclass(frozen=True)
class Distribution:
    """One of SciPy's distributions, or anything else with `rvs`, as a function of a quantile."""

    given: Any
    is_discrete: bool

    @classmethod
    def of(cls, name: str, given: Any) -> Self:
        try:
            if hasattr(given, "rvs"):
                is_discrete = isinstance(given.rvs(random_state=0), Integral)
            else:
                is_discrete = any(kind.__name__ == "DiscreteDistribution" for kind in type(given).__mro__)
            middle = cls(given, is_discrete)[0.5]
        except (TypeError, ValueError):
            middle = math.nan
        if isinstance(middle, float) and math.isnan(middle):
            raise InputError(
                f"nothing can be drawn from the distribution of {show(name)}. Give it valid arguments, as in "
                "scipy.stats.loguniform(0.01, 100)."
            )
        return cls(given, is_discrete)

    def __getitem__(self, quantile: float) -> Any:
        inverse = getattr(self.given, "ppf", None) or getattr(self.given, "icdf", None)
        value = inverse(quantile) if inverse else self.given.rvs(random_state=int(quantile * 2**32))
        value = value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
        return int(value) if self.is_discrete else value


@dataclass(frozen=True)
class Branch:
    """One model with one dict of parameters. `name` is the model's, where several are compared."""

    name: str | None
    learner: Learner[Predictor]
    values: dict[str, list[Any] | Distribution]

    @property
    def lengths(self) -> list[int | None]:
        """How many values each parameter has; None for a distribution."""
        return [len(one) if isinstance(one, list) else None for one in self.values.values()]

    def candidate(self, values: Iterable[Any]) -> Candidate:
        params = dict(zip(self.values, values, strict=True))
        return Candidate(params if self.name is None else {CANDIDATE: self.name, **params}, self.learner, params)


@dataclass(frozen=True)
class Space:
    branches: Sequence[Branch]

    @classmethod
    def of(cls, model: ModelLike, grid: Grid | None) -> Self:
        models, grids = named_models(model), dict[Any, Any]()
        if None in models and grid is None:
            raise InputError(
                'there is nothing to compare. Pass a grid such as {"alpha": [0.1, 1]}, or a list of models.'
            )
        if isinstance(model, Mapping):
            if grid is not None and not (isinstance(grid, Mapping) and grid.keys() <= model.keys()):
                raise InputError(f"with named models, the grid is {{name: its grid}} for {listing(model, last='or')}.")
            grids.update(grid or {})
        elif grid or None in models:
            grids = dict.fromkeys(models, grid)
        branches = [
            Branch(name, as_learner(one), values)
            for name, one in models.items()
            for values in _dicts(grids.get(name, {}))
        ]
        if not branches:
            raise InputError("there is no candidate: the grid or the list is empty.")
        return cls(branches)

    @property
    def size(self) -> float:
        """How many combinations it has; infinity with a distribution."""
        lengths = [branch.lengths for branch in self.branches]
        if any(None in one for one in lengths):
            return math.inf
        return sum(math.prod(filter(None, one)) for one in lengths)

    def at(self, point: Point) -> Candidate:
        branch = self.branches[point[0]]
        places = zip(branch.values.values(), point[1], strict=True)
        return branch.candidate(one[int(place)] if isinstance(one, list) else one[place] for one, place in places)

    def whole(self) -> Iterator[Candidate]:
        """Every combination of a space of lists, in the order given; the last parameter varies fastest."""
        for branch in self.branches:
            lists = [one for one in branch.values.values() if isinstance(one, list)]
            yield from map(branch.candidate, itertools.product(*lists))

    def examples(self) -> Iterator[Candidate]:
        """A few candidates that stand for all: between them they have each listed value, up to a limit."""
        for number, branch in enumerate(self.branches):
            lengths = branch.lengths
            for at in range(min(max(filter(None, lengths), default=1), _BUILT_AT_ONCE)):
                yield self.at((number, tuple(0.5 if length is None else at % length for length in lengths)))

    def draws(self, seed: int) -> Iterator[Point]:
        """Random points, each of a new setting, until none is left. Every branch is as likely as another."""
        rng, seen, misses = np.random.default_rng(seed), set[Hashable](), 0
        size = self.size
        while len(seen) < size and misses <= _MISSES * (len(seen) + 10) * len(self.branches):
            number = int(rng.integers(len(self.branches)))
            lengths = self.branches[number].lengths
            point = number, tuple(int(rng.integers(one)) if one else rng.uniform(EDGE, 1 - EDGE) for one in lengths)
            misses += 1
            if (setting := self.at(point).setting) not in seen:
                seen.add(setting)
                misses = 0
                yield point


def checked(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The candidates, once the first of them and one of each set of parameters have been built."""
    found, kinds = list(candidates), set[Hashable]()
    for at, candidate in enumerate(found):
        kind = id(candidate._base), *candidate.params
        if at < _BUILT_AT_ONCE or kind not in kinds:
            kinds.add(kind)
            _ = candidate.learner
    return found


def is_distribution(value: object) -> bool:
    return not isinstance(value, type) and (hasattr(value, "rvs") or hasattr(value, "icdf"))


def named_models(given: ModelLike) -> dict[str | None, ModelLike]:
    """The models to choose among. One that is alone has no name."""
    if not isinstance(given, list | tuple):
        return dict(given) if isinstance(given, Mapping) else {None: given}
    shown = [(one, str(one) if isinstance(one, pl.Expr) else repr(one)) for one in given]
    names = [type(one).__name__ if " at 0x" in text else " ".join(text.split()) for one, text in shown]
    counts = Counter(names)
    return {name if counts[name] == 1 else f"{name} #{at}": given[at] for at, name in enumerate(names)}


def _dicts(grid: Grid) -> Iterator[dict[str, list[Any] | Distribution]]:
    grids = [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(grids, Sequence) or not all(isinstance(one, Mapping) for one in grids):
        raise InputError(
            'a grid is a dict of lists, such as {"alpha": [0.1, 1]}, or a list of dicts. '
            "To compare whole models, pass their list in the model's place."
        )
    for one in grids:
        # Within a list of settings a tuple is one value, such as the sizes of a network's layers.
        single = (str, bytes, Mapping) if one is grid else (str, bytes, Mapping, tuple)
        yield {name: _values(name, given, single) for name, given in one.items()}


def _values(name: str, given: Any, single: tuple[type, ...]) -> list[Any] | Distribution:
    if is_distribution(given):
        return Distribution.of(name, given)
    is_one = isinstance(given, single) or not isinstance(given, Iterable) or hasattr(given, "fit")
    listed = [given] if is_one else list(itertools.islice(given, MOST_CANDIDATES + 1))
    if len(listed) > MOST_CANDIDATES:
        raise InputError(
            f"the grid has more than {MOST_CANDIDATES:,} values for {show(name)}. Pass a distribution, such as "
            "scipy.stats.randint(low, high), with n_candidates=."
        )
    values = [value.item() if isinstance(value, np.generic) else value for value in listed]
    if not values:
        raise InputError(f"the grid has no value for {show(name)}.")
    return values
