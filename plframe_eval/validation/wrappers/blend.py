"""A weighted mean of other models' predictions, for a stack's last layer.

`FitRows` are the rows of one fit. Their `task` names the target and the features, and in a stack its `predictions` say
which features each lower model has made. A *source* is one thing that is weighed: such a model, or else a feature. The
`Scorer` computes a metric, and its `names` are the columns that the metric reads beside a prediction.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import chain, permutations
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, counted, listing, show
from plframe_eval.inputs.values import is_number
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, require_direction
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.task import Floats, Task, class_struct
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import PREDICTION, Predictor, prediction_schema
from plframe_eval.validation.scoring import Scorer, is_cut, traits_of

# The search for a metric's best weights starts by moving this much weight, and ends when no move of the least gains.
_FIRST_STEP = 0.25
_LEAST_STEP = 2.0**-12
# A relative gain this small is rounding.
_LEAST_GAIN = 1e-12
# How many predictions are scored in one query.
_MOST_SCORED = 2**22


@dataclass(frozen=True)
class FittedBlend(Predictor):
    """What `Blend.fit` returns.

    Attributes
    ----------
    weights
        The weight of each feature, or in a stack of each model below.

    Examples
    --------
    >>> frame = pl.DataFrame({"low": [0, 1], "high": [4, 5], "y": [1, 2]})
    >>> pe.Blend().fit(frame, features=["low", "high"], target="y").predict(frame)["prediction"].round(9).to_list()
    [1.0, 2.0]
    """

    weights: dict[str, float]
    # For each weight, the column that it multiplies, or one for each class.
    _sources: dict[str, tuple[str, ...]] = field(repr=False)
    # Empty unless there are more than two.
    _class_names: tuple[str, ...] = field(repr=False)

    def _columns(self) -> Sequence[str]:
        return list(chain(*self._sources.values()))

    def _schema(self) -> dict[str, pl.DataType]:
        return prediction_schema(self._class_names)

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        return _blended(np.array(list(self.weights.values())), _members(frame, self._sources), self._class_names)

    def _choices(self) -> dict[str, Any]:
        return {f"weight_{name}": weight for name, weight in self.weights.items()}


@dataclass(frozen=True, eq=False)
class Blend(Learner[FittedBlend]):
    """A weighted mean of its features, with weights that are not negative and sum to 1.

    In a `Stack` it has one weight for each model below it, however many classes there are, and leaves out the features
    that were passed through. It makes no inner splits, and refuses quantiles.

    Parameters
    ----------
    metric
        The metric that the weights optimise. The default is the squared error, which for classes is the Brier score,
        and whose best weights are found exactly. For any other metric, weight is then moved between the models in steps
        down to 1/4096. A metric that moves in jumps, such as `roc_auc`, may end short of its best.

    Returns
    -------
    Blend
        A model whose `fit` gives a `FittedBlend`.

    See Also
    --------
    Stack : Make the out-of-fold predictions that the weights are learnt from.

    Examples
    --------
    >>> frame = pl.DataFrame({"low": [0, 1], "high": [4, 5], "y": [1, 2]})
    >>> fitted = pe.Blend().fit(frame, features=["low", "high"], target="y")
    >>> {name: round(weight, 9) for name, weight in fitted.weights.items()}
    {'low': 0.75, 'high': 0.25}
    """

    _: KW_ONLY
    metric: MetricLike | None = None

    def __post_init__(self) -> None:
        with concerning("Blend"):
            if len(self._metrics) > 1:
                raise InputError("one metric sets the weights. Pass the others to cross_validate.")
            for metric in self._metrics:
                require_direction(metric)

    @cached_property
    def _metrics(self) -> list[Metric]:
        """The metric, or none for the squared error."""
        return [] if self.metric is None else resolve_metrics(self.metric)

    def _traits(self) -> Traits:
        """A threshold or a query that its metric needs comes from `cross_validate`."""
        used = {
            "threshold": any(map(is_cut, self._metrics)),
            "query": any(metric.per_query for metric in self._metrics),
        }
        defaults = frozenset(filter(used.get, used))
        return replace(
            traits_of(self._metrics), streams=False, features=True, defaults=defaults, outputs=(Output(True),)
        )

    def _scorer(self, rows: FitRows) -> Scorer:
        return Scorer(self._metrics, rows.task, rows.threshold, rows.query)

    def _check(self, rows: FitRows) -> None:
        """Before any fitting, refuse a metric that cannot judge it, or features that cannot be weighed."""
        if self._metrics:
            self._scorer(rows).check(self._traits().outputs, rows.table.source)
        # In a stack, the sources' columns are not known yet.
        if not rows.task.predictions:
            _sources(rows.task)

    def _fit(self, rows: FitRows) -> FittedBlend:
        """Solve for the weights of least squared error, and from there search for the best by any metric."""
        task = rows.task
        scorer = self._scorer(rows)
        sources = _sources(task)
        members = _members(rows.to_fit(list(chain(*sources.values()))), sources)
        outcome = scorer.with_learnt(rows.to_fit(scorer.loaded), rows)
        class_names = task.class_names if task.is_multiclass else ()
        truth = task.indicators(outcome)[-members.shape[1] :] if task.classes else task.numbers(outcome)
        weights = _least_squares(members - truth, task.weights(outcome))

        def gains_of(points: Floats) -> Floats:
            """For each row of weights, the metric with more as better. It is minus infinity where undefined."""
            [metric] = self._metrics
            values = []
            at_once = max(_MOST_SCORED // members[0].size, 1)
            for start in range(0, len(points), at_once):
                blends = [_blended(point, members, class_names) for point in points[start : start + at_once]]
                values += scorer.values([scorer.beside(outcome, blend) for blend in blends])
            gains = np.array(values, np.float64) * (1 if metric.higher_is_better else -1)
            if np.isnan(gains).all():
                raise InputError(f"{show(metric.name)} is undefined on the rows to blend. Use another metric.")
            return np.where(np.isnan(gains), -np.inf, gains)

        if self._metrics and len(sources) > 1:
            weights = _searched(gains_of, weights)
        return FittedBlend(dict(zip(sources, weights.tolist(), strict=True)), sources, class_names)


def _sources(task: Task) -> dict[str, tuple[str, ...]]:
    """What is blended, and the columns of each: the models below in a stack, or else the features."""
    sources = dict(task.predictions) or {name: (name,) for name in task.features}
    if not sources:
        raise InputError("Blend needs at least one feature to weigh.")
    if not task.is_multiclass and (several := [name for name in sources if len(sources[name]) > 1]):
        raise InputError(f"{show(several[0])} predicts quantiles, and Blend weighs single numbers. Use a regressor.")
    if task.is_multiclass and (lacking := [name for name in sources if len(sources[name]) != len(task.classes)]):
        raise InputError(
            f"{show(task.target)} holds {listing(task.classes)}, but {show(lacking[0])} is one number and not a "
            "prediction for each class. Use Blend as the last layer of a Stack of classifiers."
        )
    return sources


def _members(frame: pl.DataFrame, sources: Mapping[str, Sequence[str]]) -> Floats:
    """The predictions, by source, class and row."""
    for column in frame:
        if not is_number(column.dtype):
            raise InputError(f"Blend weighs predictions, but the feature {show(column.name)} is {column.dtype}.")
        if count := len(column) - column.cast(pl.Float64).is_finite().sum():
            raise InputError(f"the feature {show(column.name)} is missing or infinite in {counted(int(count), 'row')}.")
    return np.array([[frame[name].cast(pl.Float64).to_numpy() for name in columns] for columns in sources.values()])


def _blended(weights: Floats, members: Floats, class_names: tuple[str, ...]) -> pl.DataFrame:
    """The weighted mean over the sources, as a frame of `prediction`."""
    # Rounding must not carry a mean past its members, as it would a probability past 1.
    means = np.tensordot(weights, members, 1).clip(members.min(axis=0), members.max(axis=0))
    return (class_struct(class_names, means) if class_names else pl.Series(means[0])).to_frame(PREDICTION)


def _least_squares(errors: Floats, row_weights: Floats | None) -> Floats:
    """The weights whose mean of the sources' errors has the least sum of squares.

    With the sum of the weights as one more residual, the solution without a constraint on that sum is a multiple of
    the one with it.
    """
    from scipy.optimize import nnls

    weighted = errors if row_weights is None else errors * np.sqrt(row_weights)
    upper = np.linalg.qr(weighted.reshape(len(errors), -1).T, mode="r")
    lengths = np.hypot.reduce(upper, axis=0, initial=0)
    # Sources without any error share all the weight.
    if not lengths.all():
        return np.asarray((lengths == 0) / np.count_nonzero(lengths == 0))
    weights = nnls(np.vstack([upper / lengths.min(), np.ones(len(errors))]), np.eye(len(upper) + 1)[-1])[0]
    return np.asarray(weights / weights.sum())


def _searched(gains_of: Callable[[Floats], Floats], start: Floats) -> Floats:
    """Move weight from one source to another for as long as that gains, in ever smaller steps."""
    corners = np.eye(len(start))
    # Beside the start, it first tries each source alone, and all alike.
    points = np.vstack([start, corners, corners.mean(axis=0)])
    step = _FIRST_STEP
    best = start
    most = -np.inf
    while step >= _LEAST_STEP:
        gains = gains_of(points)
        if gains.max() > most + _LEAST_GAIN * abs(np.nan_to_num(most, neginf=0)):
            best = points[gains.argmax()]
            most = gains.max()
        else:
            step /= 2
        pairs = [(giver, taker) for giver, taker in permutations(range(len(best)), 2) if best[giver]]
        points = np.array([best + min(step, best[giver]) * (corners[taker] - corners[giver]) for giver, taker in pairs])
    return best
