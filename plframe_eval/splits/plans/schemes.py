"""The values that `folds=` takes beyond a column: descriptions of several splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from plframe_eval.errors import InputError, require_count
from plframe_eval.inputs.columns import Column, Columns, as_expr
from plframe_eval.splits.arguments import require_seed
from plframe_eval.splits.folding import kfold
from plframe_eval.splits.holdouts import bootstrap_weight, holdout
from plframe_eval.splits.periods import Periods, periods_of
from plframe_eval.splits.plans.plan import Plan
from plframe_eval.splits.times import Moment, Span, require_span

Folds: TypeAlias = "Column | Scheme | Plan | Sequence[Folds]"
MAX_REPEATS = 100_000


@dataclass(frozen=True, eq=False)
class ForwardSplits:
    """What `forward_splits` returns."""

    time: Column
    periods: Periods
    min_train: int = 1
    window: int | None = None
    gap: Span | None = None
    known_at: Column | None = None


@dataclass(frozen=True, eq=False)
class ColdStartSplits:
    """What `cold_start_splits` returns."""

    user_fold: Column
    item_fold: Column


@dataclass(frozen=True, eq=False)
class BootstrapSplits:
    """What `bootstrap_splits` returns."""

    n: int
    stratify: Columns | None
    group: Columns | None
    seed: int

    def weight(self, draw: int) -> pl.Expr:
        return bootstrap_weight(stratify=self.stratify, group=self.group, seed=_seed_of(self.seed, draw))

    def inner_folds(self, draw: int) -> "RepeatedSplits":
        return RepeatedSplits(1, 5, None, self.stratify, self.group, None, _seed_of(self.seed, draw), allows_fewer=True)


@dataclass(frozen=True, eq=False)
class RepeatedSplits:
    """What `repeated_splits` returns."""

    n: int
    n_splits: int
    sizes: Mapping[str, float] | None
    stratify: Columns | None
    group: Columns | None
    within: Columns | None
    seed: int
    # Whether fewer than `n_splits` rows or groups make a fold each, in place of an error.
    allows_fewer: bool = False

    def repeat(self, number: int) -> pl.Expr:
        seed = _seed_of(self.seed, number)
        if self.sizes is not None:
            return holdout(self.sizes, stratify=self.stratify, group=self.group, seed=seed)
        return kfold(self.n_splits, stratify=self.stratify, group=self.group, within=self.within, seed=seed)


Scheme: TypeAlias = ForwardSplits | ColdStartSplits | BootstrapSplits | RepeatedSplits


def forward_splits(
    time: Column,
    *,
    every: Span | None = None,
    cutoffs: Iterable[Moment] | None = None,
    n_splits: int | None = None,
    min_train: int = 1,
    window: int | None = None,
    gap: Span | None = None,
    known_at: Column | None = None,
) -> ForwardSplits:
    """Splits in which each period is tested on a model of earlier periods only.

    Without `every`, `cutoffs` or `n_splits`, each distinct time is a period. Only periods that hold rows count.

    Parameters
    ----------
    time
        Dates, datetimes, durations, numbers or an Enum, in any order. Text, null and NaN are errors.
    every
        A calendar period in the column's time zone, such as "1mo", or a step for a column of numbers.
    cutoffs
        The starts of the second and later periods. An empty period is an error.
    n_splits
        The number of splits: `min_train + n_splits` periods, with as equal numbers of rows as ties allow.
    min_train
        How many periods come before the first test.
    window
        How many of the periods just before a test train for it. By default, all.
    gap
        Training rows must be earlier than the test period's start by more than this: text such as "7d", a timedelta,
        or a number for a column of numbers.
    known_at
        A column of when each row's outcome became known. Training rows must be known before the test period starts.

    Where `gap` or `known_at` leaves the first periods of the calendar without training rows, testing starts later.
    A split that you asked for by `cutoffs` or `n_splits`, or a later one, without training rows is an error.

    Examples
    --------
    >>> frame = pl.DataFrame({"day": [3, 1, 2, 2, 4]})
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(frame, pe.forward_splits("day", gap=1))]
    [([1], [0]), ([1, 2, 3], [4])]
    """
    require_count("forward_splits", "min_train", min_train, least=1)
    if window is not None:
        require_count("forward_splits", "window", window, least=1)
    require_span("forward_splits", "gap", gap, zero=True)
    periods = periods_of("forward_splits", every, cutoffs, n_splits, untested=min_train)
    return ForwardSplits(time, periods, min_train, window, gap, known_at)


def cold_start_splits(user_fold: Column, item_fold: Column) -> ColdStartSplits:
    """Splits whose test rows share neither a user nor an item with their training rows.

    Each pair of a user fold and an item fold that holds rows is tested once, on the rows that are in neither. So
    every row is tested once, and two columns of 5 folds give up to 25 splits.

    Parameters
    ----------
    user_fold, item_fold
        Fold ids that keep users and items whole, such as `kfold(3, group="user")` and `hash_fold("item", 3)`.

    Examples
    --------
    >>> frame = pl.DataFrame({"user_fold": [0, 0, 1, 1], "item_fold": [0, 1, 0, 1]})
    >>> folds = pe.cold_start_splits("user_fold", "item_fold")
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(frame, folds)]
    [([3], [0]), ([2], [1]), ([1], [2]), ([0], [3])]
    """
    return ColdStartSplits(user_fold, item_fold)


def bootstrap_splits(
    n: int, *, stratify: Columns | None = None, group: Columns | None = None, seed: int = 0
) -> BootstrapSplits:
    """Splits in which the rows drawn with replacement train, as often as they were drawn, and the others test.

    A model that needs inner splits gets up to 5 folds of the distinct rows drawn, with the same strata and groups,
    so the copies of a row stay together. A draw that leaves no row out has no test rows, and scores null.

    Parameters
    ----------
    n
        The number of draws.
    stratify, group, seed
        As in `bootstrap_weight`.

    Examples
    --------
    >>> [len(train) for train, test in pe.indices(pl.DataFrame({"x": range(50)}), pe.bootstrap_splits(3))]
    [50, 50, 50]
    """
    require_count("bootstrap_splits", "n", n, least=1)
    require_seed("bootstrap_splits", seed)
    _require_few_repeats("bootstrap_splits", n)
    return BootstrapSplits(n, stratify, group, seed)


def repeated_splits(
    n: int,
    n_splits: int | None = None,
    *,
    sizes: Mapping[str, float] | None = None,
    stratify: Columns | None = None,
    group: Columns | None = None,
    within: Columns | None = None,
    seed: int = 0,
) -> RepeatedSplits:
    """The splits of `kfold` or `holdout`, `n` times over with different seeds. The first repeat uses `seed` itself.

    Parameters
    ----------
    n
        The number of repeats.
    n_splits
        The number of folds in each repeat; 5 unless `sizes` is given.
    sizes
        Repeats a holdout of these sizes instead.
    stratify, group, within, seed
        As in `kfold` and `holdout`.

    Examples
    --------
    >>> len(pe.indices(pl.DataFrame({"x": range(20)}), pe.repeated_splits(3, n_splits=4)))
    12
    """
    require_count("repeated_splits", "n", n, least=1)
    require_seed("repeated_splits", seed)
    _require_few_repeats("repeated_splits", n)
    if sizes is not None and (n_splits is not None or within is not None):
        raise InputError("repeated_splits: sizes repeats a holdout, which takes neither n_splits nor within.")
    scheme = RepeatedSplits(n, 5 if n_splits is None else n_splits, sizes, stratify, group, within, seed)
    scheme.repeat(0)  # Checks the other options now.
    return scheme


def columns_of(folds: "Folds | None") -> list[Column]:
    """The columns and expressions that a `folds=` value reads."""
    match folds:
        case None | Plan():
            return []
        case str() | pl.Expr():
            return [folds]
        case ForwardSplits():
            return [folds.time] if folds.known_at is None else [folds.time, folds.known_at]
        case ColdStartSplits():
            return [folds.user_fold, folds.item_fold]
        case BootstrapSplits():
            return [folds.weight(0)]
        case RepeatedSplits():
            return [folds.repeat(0)]
        case list() | tuple() if folds:
            return [column for repeat in folds for column in columns_of(repeat)]
    found = "an empty list" if isinstance(folds, list | tuple) else type(folds).__name__
    raise InputError(
        "folds= takes a column's name, an expression such as pe.kfold(5), a scheme such as pe.forward_splits(...), "
        f"or a list of those; got {found}."
    )


def columns_read(folds: "Folds | None") -> list[str] | None:
    """The names of the columns that a `folds=` value reads, or None where a selector hides them."""
    names: list[str] = []
    for column in columns_of(folds):
        if not isinstance(column, str) and as_expr(column).meta.has_multiple_outputs():
            return None
        names += [column] if isinstance(column, str) else column.meta.root_names()
    return list(dict.fromkeys(names))


def _require_few_repeats(caller: str, n: int) -> None:
    if n > MAX_REPEATS:
        raise InputError(f"{caller}: n can be at most {MAX_REPEATS:,}, as each repeat numbers every row; got {n:,}.")


def _seed_of(seed: int, repeat: int) -> int:
    """Far apart, so that the repeats of seed 0 are not those of seed 1."""
    return int(seed) + repeat * 2**32
