"""Several quantiles of the target, from a fit of one regressor for each.

`FitRows` are the rows of one fit. The base class `OneModel` holds the regressor as a `Learner`, a model before fitting,
whose `Traits` have an `Output` for what it predicts. Where too few folds remain for it, the answer is a `Shortage`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.estimator import Estimator
from plframe_eval.models.foreign.quantile_loss import not_for_quantiles, quantile_parameters
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import LOWER, PREDICTION, UPPER, Predictor
from plframe_eval.splits.plans.plan import Shortage, combined
from plframe_eval.validation.wrappers.out_of_fold import OneModel


@dataclass(frozen=True)
class FittedQuantiles(Predictor):
    """What `Quantiles.fit` returns. Its `prediction` is a struct with a field for each level, such as "0.05".

    With two levels or more, `predict` also adds the outermost quantiles as `lower` and `upper`.

    Attributes
    ----------
    models
        The fitted model of each level, in ascending order. Their own predictions may cross.

    Examples
    --------
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> frame = pl.DataFrame({"x": [0, 1] * 50, "y": range(100)})
    >>> fitted = pe.Quantiles(HistGradientBoostingRegressor(), [0.1, 0.9]).fit(frame, features="x", target="y")
    >>> fitted.models[0.9].estimator.quantile
    0.9
    """

    models: dict[float, Any]

    def _columns(self) -> Sequence[str] | None:
        # A pipeline's steps may select other features for each level.
        return list(dict.fromkeys(name for fitted in self.models.values() for name in fitted._columns()))

    def _schema(self) -> dict[str, pl.DataType]:
        quantiles = pl.Struct(dict.fromkeys(map(str, self.models), pl.Float64))
        return {PREDICTION: quantiles, **dict.fromkeys(_range_columns(list(self.models)), pl.Float64())}

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        by_level = np.array([fitted._predict_any(frame)[PREDICTION].to_numpy() for fitted in self.models.values()])
        # Sorting uncrosses them, and never raises their total pinball loss (Chernozhukov et al. 2010).
        by_level.sort(axis=0)
        quantiles = pl.DataFrame(dict(zip(map(str, self.models), by_level, strict=True)))
        made = quantiles.to_struct(PREDICTION).to_frame()
        if quantiles.width == 1:
            return made
        return made.hstack([quantiles.to_series(0).alias(LOWER), quantiles.to_series(-1).alias(UPPER)])

    def _choices(self) -> dict[str, Any]:
        """What each level's model chose, as in `n_rounds_0.05`."""
        return {
            f"{name}_{level}": value
            for level, fitted in self.models.items()
            for name, value in fitted._choices().items()
        }

    def _shown(self) -> dict[str, object]:
        return {"Levels": ", ".join(map(str, self.models))}


@dataclass(frozen=True, eq=False)
class Quantiles(OneModel[FittedQuantiles]):
    """Quantile regression: a regressor fitted once for each level by the pinball loss, with quantiles that never cross.

    Its `prediction` is a struct with a field for each level, and `lower` and `upper` are the outermost two. Those tend
    to hold fewer new rows than their levels say, which `Conformal` around this model corrects.

    In `cross_validate` and `Tuned`, `pinball` is the mean over the levels, or with `quantile=` that of one level. The
    interval metrics get `lower` and `upper`. Any other metric, such as `mae` or one of your own, gets the median, so
    0.5 must be among the levels. If the same call has a model that predicts a single number, `cv.predictions` repeats
    that number for every level. The models of one call must have the same levels.

    Parameters
    ----------
    estimator
        A regressor of LightGBM, XGBoost or CatBoost, or scikit-learn's `HistGradientBoostingRegressor`,
        `GradientBoostingRegressor` or `QuantileRegressor`. It may be the last step of a pipeline, ours or
        scikit-learn's, or be in an `EarlyStopped`, which stops each level on its own. Its loss, and any metric that it
        stops on, are replaced by the pinball loss. In a grid, its parameters need no prefix.
    levels
        The quantiles, each between 0 and 1, such as `[0.05, 0.5, 0.95]`.

    Returns
    -------
    Quantiles
        A model whose `fit` gives a `FittedQuantiles`.

    See Also
    --------
    Conformal : Widen or narrow the range until it covers as often as it should.
    pinball, interval_score : Judge the quantiles, or the range.

    Examples
    --------
    >>> from sklearn.linear_model import QuantileRegressor
    >>> frame = pl.DataFrame({"x": [0] * 9, "y": range(1, 10)})
    >>> fitted = pe.Quantiles(QuantileRegressor(), [0.25, 0.5, 0.75]).fit(frame, features="x", target="y")
    >>> fitted.predict(frame).select("prediction", "lower", "upper").row(0)
    ({'0.25': 3.0, '0.5': 5.0, '0.75': 7.0}, 3.0, 7.0)
    """

    estimator: ModelLike
    levels: Sequence[float]
    _holds = "estimator"
    # The other options of a wrapper. It tests no model on inner splits, so it has no use for them.
    inner = "cv"
    inner_folds = None
    n_jobs = 1

    def _check_arguments(self) -> None:
        levels = list(self.levels) if isinstance(self.levels, Iterable) else [self.levels]
        are_shares = all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels)
        if not levels or not are_shares or len(set(map(_as_written, levels))) < len(levels):
            raise InputError(
                f"levels are different numbers between 0 and 1, such as [0.05, 0.5, 0.95]; got {show(self.levels)}."
            )
        vars(self)["levels"] = tuple(sorted(map(_as_written, levels)))
        _ = self._by_level

    @cached_property
    def _by_level(self) -> dict[float, Learner[Any]]:
        return {level: _at_level(self._held[0], level) for level in self.levels}

    def _traits(self) -> Traits:
        output = Output(by_class=False, extras=_range_columns(self.levels), levels=tuple(self.levels))
        return replace(super()._traits(), outputs=(output,))

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        return combined(sum, (learner._count_fits(rows) for learner in self._by_level.values()))

    def _fit(self, rows: FitRows) -> FittedQuantiles:
        return FittedQuantiles({level: learner._fit(rows) for level, learner in self._by_level.items()})


def _at_level(learner: Learner[Any], level: float) -> Learner[Any]:
    """The model, with the regressor at its heart set to learn this quantile."""
    if isinstance(learner, Estimator):
        return learner._with(quantile_parameters(learner.estimator, level))
    if isinstance(learner, OneModel) and learner._follows_its_loss:
        return learner._with({learner._holds: _at_level(learner._held[0], level)})
    raise not_for_quantiles(learner)


def _as_written(level: float) -> float:
    """A level without the noise of arithmetic, so that (1 - 0.9) / 2 names the field "0.05"."""
    return float(f"{float(level):.7g}")


def _range_columns(levels: Sequence[float]) -> tuple[str, ...]:
    return (LOWER, UPPER) if len(levels) > 1 else ()
