"""Boosted trees whose number of rounds is chosen on inner splits."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from statistics import fmean
from typing import Any, ClassVar, Self, cast

from plframe_eval.errors import concerning, require_count
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.estimator import Estimator
from plframe_eval.models.foreign.libraries import Library, library_of
from plframe_eval.models.foreign.stopping import last_step, require_stoppable
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import Shortage, enough
from plframe_eval.validation.nesting import once, recur
from plframe_eval.validation.wrappers.out_of_fold import OneModel
from plframe_eval.validation.wrappers.scraps import is_scrap
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner


@dataclass(frozen=True)
class FittedEarlyStopped(FittedWrapper):
    """What `EarlyStopped.fit` returns. It predicts with `model`, which has `n_rounds` rounds on all the rows.

    Attributes
    ----------
    n_rounds
        The number of rounds: the mean of `rounds_by_split`, rounded.
    rounds_by_split
        The best number on each inner split.

    Examples
    --------
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> frame = pl.DataFrame({"x": range(200)}).with_columns(y=pl.col("x") // 100 + pl.col("x") * 7 % 5)
    >>> trees = pe.EarlyStopped(HistGradientBoostingRegressor(max_iter=1000), patience=5)
    >>> fitted = trees.fit(frame, features="x", target="y", folds=pe.kfold(4))
    >>> fitted.estimator.n_iter_ == fitted.n_rounds
    True
    """

    n_rounds: int
    rounds_by_split: tuple[int, ...]

    @property
    def estimator(self) -> Any:
        """The library's own fitted object."""
        return self.model.estimator

    def _choices(self) -> dict[str, Any]:
        return {"n_rounds": self.n_rounds}


@dataclass(frozen=True, eq=False)
class EarlyStopped(OneModel[FittedEarlyStopped]):
    """Finds the best number of rounds on inner splits, and then refits that many on all the rows.

    The rows that stop a fit come from the folds that remain, so they keep to the groups and the time order. The
    estimator's own `n_estimators`, `iterations` or `max_iter` is the most that is tried, and its own metric judges.

    Parameters
    ----------
    estimator
        A model of LightGBM, XGBoost or CatBoost, scikit-learn's histogram boosting, or a pipeline that ends in one.
        In a grid, the booster's parameters need no prefix.
    patience
        How many rounds may pass without a gain.
    inner
        "dev" stops on one fold, the latest for time folds. "cv" stops on each in turn, and takes the mean. Both pass
        over a fold of one class, or of under half the usual size.
    inner_folds, n_jobs
        As for `Tuned`.

    Examples
    --------
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> frame = pl.DataFrame({"x": range(200)}).with_columns(y=pl.col("x") // 100 + pl.col("x") * 7 % 5)
    >>> trees = pe.EarlyStopped(HistGradientBoostingRegressor(max_iter=1000), patience=5)
    >>> trees.fit(frame, features="x", target="y", folds=pe.kfold(4)).n_rounds < 100
    True
    """

    estimator: ModelLike
    _: KW_ONLY
    patience: int = 50
    inner: Inner = "dev"
    inner_folds: "Folds | None" = None
    n_jobs: int = 1
    _holds: ClassVar[str] = "estimator"

    def __post_init__(self) -> None:
        super().__post_init__()
        with concerning("EarlyStopped"):
            require_count("patience", self.patience, least=1)
            require_stoppable(self._trees.estimator if isinstance(self._held[0], Estimator) else self.estimator)

    @property
    def _trees(self) -> Estimator:
        return cast(Estimator, self._held[0])

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A name without a prefix is this wrapper's, else the pipeline's or one of its steps, else the booster's."""
        prefix, _ = last_step(self._trees.estimator)
        steps = [name for name, _ in getattr(self._trees.estimator, "steps", [])]
        outer = {"estimator", "patience", "inner", "inner_folds", "steps", *steps}
        changes = {}
        for given, value in params.items():
            name = given if "model" in steps else given.removeprefix("model__")
            # `n_jobs` too is the booster's, as threads are never a wrapper's choice to tune.
            changes[name if "__" in name or name in outer else f"estimator__{prefix}{name}"] = value
        return super()._with(changes)

    def _split(self, rows: FitRows) -> tuple[FitRows, dict[Split, int]] | Shortage:
        """Every split has an equal say in the mean, so the scraps get none."""
        settled = super()._split(rows)
        if isinstance(settled, Shortage) or self.inner == "dev":
            return settled
        rows, splits = settled
        return rows, {split: n_fits for split, n_fits in splits.items() if not is_scrap(rows, split)} or splits

    def _fit(self, rows: FitRows) -> FittedEarlyStopped:
        (rows, splits), trees = enough(self._split(rows)), self._trees

        def stopped(split: Split) -> tuple[int, dict[str, Any]]:
            return trees._stopped(rows.part(split, "fit"), rows.part(split, "test"), int(self.patience))

        def shared(split: Split) -> tuple[int, dict[str, Any]]:
            return once("rounds", self, rows, split, stopped)

        found = self._on_each(shared if recur(rows) else stopped, rows, list(splits), "stopping early")
        by_split = tuple(int(rounds) for rounds, _ in found)
        n_rounds, (prefix, booster) = round(fmean(by_split)), last_step(trees.estimator)
        params = found[-1][1] | {cast(Library, library_of(booster)).rounds_parameter: n_rounds}
        refit = trees._with({prefix + name: value for name, value in params.items()})
        return FittedEarlyStopped(refit._fit(rows), n_rounds, by_split)
