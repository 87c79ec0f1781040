"""Boosted trees whose number of rounds is chosen on inner splits.

`FitRows` are the rows of one fit. The base class `OneModel` holds the estimator, as an `Estimator`, and its `_split`
gives the inner splits, or a `Shortage` if too few folds remain. A *booster* is the boosted trees themselves, which may
be the last step of a pipeline.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, cast

from plframe_eval.errors import require_count
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.estimator import Estimator
from plframe_eval.models.foreign.libraries import Library, library_of
from plframe_eval.models.foreign.stopping import Stopped, last_step, require_stoppable
from plframe_eval.splits.plans.plan import Shortage, Split, enough
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.pipelines.pipeline import Pipeline
from plframe_eval.validation.wrappers.out_of_fold import OneModel
from plframe_eval.validation.wrappers.quantile_model import FittedQuantiles, Quantiles
from plframe_eval.validation.wrappers.thin_splits import is_thin
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner, InnerSplits


@dataclass(frozen=True)
class FittedEarlyStopped(FittedWrapper):
    """What `EarlyStopped.fit` returns. It predicts with `model`, which has `n_rounds` rounds on all the rows.

    Attributes
    ----------
    n_rounds
        The number of rounds: the mean of `rounds_by_split`, rounded.
    rounds_by_split
        The best number on each inner split.

    Notes
    -----
    Around `Quantiles`, each level is stopped on its own. `n_rounds`, `rounds_by_split` and `estimator` are then dicts
    by level.

    Examples
    --------
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> frame = pl.DataFrame({"x": range(200)}).with_columns(y=pl.col("x") // 100 + pl.col("x") * 7 % 5)
    >>> trees = pe.EarlyStopped(HistGradientBoostingRegressor(max_iter=1000), patience=5)
    >>> fitted = trees.fit(frame, features="x", target="y", folds=pe.kfold(4))
    >>> fitted.estimator.n_iter_ == fitted.n_rounds
    True
    """

    n_rounds: int | dict[float, int]
    rounds_by_split: tuple[int, ...] | dict[float, tuple[int, ...]]

    @property
    def estimator(self) -> Any:
        """The library's own fitted object."""
        return _estimator_of(self.model)

    def _choices(self) -> dict[str, Any]:
        return super()._choices() if isinstance(self.n_rounds, dict) else {"n_rounds": self.n_rounds}


@dataclass(frozen=True, eq=False)
class EarlyStopped(OneModel[FittedEarlyStopped]):
    """Early stopping for boosted trees: finds the best number of rounds on inner splits, and refits on all the rows.

    The rows that stop a fit are the test rows of an inner split, so they keep to the groups and the time order. The
    estimator's own `n_estimators`, `iterations` or `max_iter` is the most that is tried. If the fitted `n_rounds` is
    near that, raise it.

    Parameters
    ----------
    estimator
        A model of LightGBM, XGBoost or CatBoost, scikit-learn's histogram boosting, or `Quantiles` of one. It may be
        the last step of a pipeline, ours or scikit-learn's. In a grid, the booster's parameters need no prefix.
    patience
        How many rounds may pass without a gain.
    inner
        "dev" stops on one fold, the latest for time folds. "cv" stops on each in turn, and takes the mean. Both skip a
        fold that has one class only, or under half the usual number of rows.
    inner_folds, n_jobs
        As for `Tuned`.

    Returns
    -------
    EarlyStopped
        A model whose `fit` gives a `FittedEarlyStopped`.

    See Also
    --------
    Tuned : Choose the other parameters, around this model.

    Notes
    -----
    - The library's own metric judges: its loss, unless you set the estimator's `metric=`, `eval_metric=` or `scoring=`.
      For LightGBM and XGBoost that may be a function such as `roc_auc_score`. The function is tried on right and wrong
      predictions to see whether higher is better.
    - The stopping rows are weighted as the training rows are: by `sample_weight`, and by `class_weight`,
      `is_unbalance`, `scale_pos_weight` and the like. A function gets class weights only if it takes `sample_weight`.
    - Stopping rows of a class that training lacks are left out, and two classes must remain.
    - In a pipeline, the stopping rows pass through steps that were fitted without them.
    - An estimator with its own `early_stopping_rounds` or the like is refused, as are LightGBM's dart and XGBoost's
      random forests. Histogram boosting's own stopping, which uses random rows, is turned off.
    - CatBoost derives its learning rate and other defaults from the number of rounds. The refit keeps the values of the
      fits that were stopped.
    - A ranker is stopped on the lists of the call's `query=`. The first of LightGBM's `eval_at` judges, which is NDCG
      at 1 unless you set it. If every list comes with its most relevant rows first, the stopping rows are shuffled,
      since the libraries would otherwise break ties in favour of the first rounds.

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
    inner_folds: Folds | None = None
    n_jobs: int = 1
    _holds = "estimator"
    _follows_its_loss = True

    def _check_arguments(self) -> None:
        require_count("patience", self.patience, least=1)
        if self._inside_out is None:
            require_stoppable(self._trees.estimator if isinstance(self._trees, Estimator) else self.estimator)

    @cached_property
    def _inside_out(self) -> Pipeline | Quantiles | None:
        """If it holds our `Pipeline` or `Quantiles`, the same model written as that around an `EarlyStopped`."""
        if isinstance(self.estimator, Pipeline):
            return replace(self.estimator, model=replace(self, estimator=self.estimator.model))
        if isinstance(self.estimator, Quantiles):
            return replace(self.estimator, estimator=replace(self, estimator=self.estimator.estimator))
        return None

    @property
    def _trees(self) -> Estimator:
        """The held model. Once the arguments are checked it is an `Estimator`, unless there is an `_inside_out`."""
        return cast(Estimator, self._held[0])

    def _path(self, name: str) -> str:
        """A name without a prefix is this wrapper's, else the pipeline's or one of its steps, else the booster's."""
        if self._inside_out is not None:
            return f"estimator__{name}" if name == "n_jobs" else super()._path(name.removeprefix("model__"))
        steps = dict(getattr(self._trees.estimator, "steps", ()))
        if "model" not in steps:
            name = name.removeprefix("model__")
        # `n_jobs` is left to the booster, as threads are never a wrapper's choice to tune.
        if "__" in name or name in ("estimator", "patience", "inner", "inner_folds", "steps", *steps):
            return super()._path(name)
        return f"estimator__{last_step(self._trees.estimator)[0]}{name}"

    def _split(self, rows: FitRows) -> InnerSplits | Shortage:
        """Every split has an equal say in the mean, so those that test few rows or only one class get none."""
        inner = super()._split(rows)
        if isinstance(inner, Shortage):
            return inner
        rows, n_fits = inner
        return rows, {split: n_fits[split] for split in n_fits if not is_thin(rows, split)} or n_fits

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        if self._inside_out is None:
            return super()._count_fits(rows)
        settled = rows.refolded(self.inner_folds, "EarlyStopped")
        return settled if isinstance(settled, Shortage) else self._inside_out._count_fits(settled)

    def _fit(self, rows: FitRows) -> FittedEarlyStopped:
        """Stop early on each inner split, and refit the mean number of rounds on all the rows."""
        if isinstance(self._inside_out, Quantiles):
            quantiles = self._inside_out._fit(rows)
            totals = {level: fitted.n_rounds for level, fitted in quantiles.models.items()}
            by_split = {level: fitted.rounds_by_split for level, fitted in quantiles.models.items()}
            return FittedEarlyStopped(quantiles, totals, by_split)
        if self._inside_out is not None:
            pipeline = self._inside_out._fit(enough(rows.refolded(self.inner_folds, "EarlyStopped")))
            inside = cast(FittedEarlyStopped, pipeline._fitted)
            return replace(inside, _fitted=replace(pipeline, _fitted=inside._fitted))
        rows, splits = enough(self._split(rows))

        def stop(split: Split) -> Stopped:
            return self._trees._stopped(*rows.sides(split), int(self.patience))

        # In time order, later outer splits have these inner splits too, and `once` keeps the results for them.
        stopped = self._on_each(lambda split: rows.once("rounds", self, split, stop), rows, splits, "stopping early")
        rounds, params = zip(*stopped, strict=True)
        n_rounds = round(fmean(rounds))
        prefix, booster = last_step(self._trees.estimator)
        changes = params[-1] | {cast(Library, library_of(booster)).rounds_parameter: n_rounds}
        refit = self._trees._with({prefix + name: value for name, value in changes.items()})
        return FittedEarlyStopped(refit._fit(rows), n_rounds, rounds)


def _estimator_of(fitted: Any) -> Any:
    """The library's own object inside a fitted model, or one for each level of its quantiles."""
    if isinstance(fitted, FittedQuantiles):
        return {level: _estimator_of(model) for level, model in fitted.models.items()}
    return _estimator_of(fitted.model) if isinstance(fitted, FittedWrapper) else fitted.estimator
