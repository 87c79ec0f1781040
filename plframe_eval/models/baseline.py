"""The model to beat: the target's mean, plus a shrunken effect for each key.

`Learner` and `Predictor`, the base classes, have the public `fit` and `predict`, which call the private hooks here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, show
from plframe_eval.inputs.columns import as_expr, as_list, unused_name
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.values import require_number
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.task import Floats, Task
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import PREDICTION, Predictor, restored, stored


@dataclass(frozen=True)
class FittedBaseline(Predictor):
    """What `Baseline.fit` returns.

    Examples
    --------
    >>> ratings = pl.DataFrame({"user": ["a", "a", "b", "b"], "stars": [5, 5, 1, 1]})
    >>> fitted = pe.Baseline(by="user", prior_rows=2).fit(ratings, target="stars")
    >>> fitted.mean, fitted.effects["user"].rows()
    (3.0, [('a', 1.0), ('b', -1.0)])
    """

    # One mean, or one for each of more than two classes.
    _means: tuple[float, ...]
    # Empty unless there are more than two classes.
    _class_names: tuple[str, ...]
    _is_probability: bool
    # For each `by` column, a stored frame of `key` and then its effect on each mean, in columns "0", "1" and so on.
    _effects: dict[str, bytes]

    @property
    def mean(self) -> float | dict[str, float]:
        """The target's mean, or for more than two classes each one's share."""
        return dict(zip(self._class_names, self._means, strict=True)) if self._class_names else self._means[0]

    @property
    def effects(self) -> dict[str, pl.DataFrame]:
        """For each `by` column, a frame of `key, effect`."""
        effect = self._packed([pl.col(str(at)) for at in range(len(self._means))])
        return {name: restored(table).select("key", effect=effect) for name, table in self._effects.items()}

    def __repr__(self) -> str:
        return f"FittedBaseline(mean={self.mean}, by={list(self._effects)})"

    def _shown(self) -> dict[str, object]:
        return {"Mean": self.mean}

    def _columns(self) -> Sequence[str]:
        return list(self._effects)

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        name = unused_name(PREDICTION, frame.columns)
        return self._attach(frame.lazy(), {PREDICTION: name}).select(prediction=name).collect(engine="in-memory")

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        schema = query.collect_schema()
        taken = [*schema, *names.values()]
        # Each mean has a running total, to which each key's effect is joined and added in turn.
        totals = [unused_name(f"total {at}", taken) for at in range(len(self._means))]
        effects = {total: unused_name(f"{total} effect", taken) for total in totals}
        key = unused_name("key", taken)
        query = query.with_columns(**dict(zip(totals, self._means, strict=True)))
        for column, data in self._effects.items():
            table = restored(data)
            table.columns = [key, *effects.values()]
            dtype = common_key_type(column, table[key].dtype, schema[column])
            query = (
                query.with_columns(as_expr(column).cast(dtype).alias(key))
                .join(table.lazy().cast({key: dtype}), on=key, how="left", nulls_equal=True, maintain_order="left")
                .with_columns(pl.col(total) + pl.col(effect).fill_null(0) for total, effect in effects.items())
                .drop(key, *effects.values())
            )
        values = [pl.col(total).clip(0, 1) if self._is_probability else pl.col(total) for total in totals]
        if self._class_names:
            values = [value / pl.sum_horizontal(values) for value in values]
        return query.with_columns(self._packed(values).alias(names[PREDICTION])).drop(totals)

    def _packed(self, values: list[pl.Expr]) -> pl.Expr:
        """The value for each mean as one column: the only one, or a struct with a field for each class."""
        if not self._class_names:
            return values[0]
        return pl.struct(map(pl.Expr.alias, values, self._class_names))


@dataclass(frozen=True)
class Baseline(Learner[FittedBaseline]):
    """Predicts the target's mean, plus an effect for the row's user, item or other key.

    It needs no `features`, and ignores any. The keys are taken in order. Each one's effect is the sum of what the
    earlier ones left unexplained, divided by its number of rows plus `prior_rows`. A key that training did not see gets
    no effect, and null is a key of its own. For a target of classes, or of 0 and 1, the predictions are probabilities
    and are kept within [0, 1].

    Parameters
    ----------
    by
        The names of the key columns. Without any, every prediction is the mean, or the classes' shares.
    prior_rows
        How many rows of no effect to add to each key, so that one with few rows stays near the mean. Weights that
        average below 1 are first rescaled to average 1.

    See Also
    --------
    FittedBaseline : What `fit` returns, with the mean and the effects.

    Examples
    --------
    >>> ratings = pl.DataFrame({"user": ["a", "a", "b", "b"], "stars": [5, 5, 1, 1]})
    >>> fitted = pe.Baseline(by="user", prior_rows=2).fit(ratings, target="stars")
    >>> fitted.predict(pl.DataFrame({"user": ["a", "b", "new"]}))["prediction"].to_list()
    [4.0, 2.0, 3.0]
    """

    by: str | Sequence[str] | None = ()
    _: KW_ONLY
    prior_rows: float = 10

    def __post_init__(self) -> None:
        keys = tuple(as_list(self.by))
        with concerning("Baseline"):
            if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
                raise InputError("by= takes column names, each once. Add a derived key as a column first.")
            require_number("prior_rows", self.prior_rows, least=0)
        vars(self)["by"] = keys

    def _traits(self) -> Traits:
        return Traits(outputs=(Output(by_class=True),), features=False, columns=tuple(self.by or ()))

    def _fit(self, rows: FitRows) -> FittedBaseline:
        task = rows.task
        keys = self.by or ()
        frame = rows.to_fit([*keys, *task.outcome])
        truth = averaged_rows(frame, task)
        if task.is_multiclass:
            rows.note_absent(np.flatnonzero(truth.any(axis=1)).tolist())
        weights = task.weights(frame)
        means = np.average(truth, axis=1, weights=weights)
        effects = self._effects(frame, truth - means[:, None], weights) if keys else {}
        is_probability = bool(np.isin(truth, (0, 1)).all())
        class_names = task.class_names if task.is_multiclass else ()
        return FittedBaseline(tuple(means.tolist()), class_names, is_probability, effects)

    def _effects(self, frame: pl.DataFrame, deviations: Floats, weights: Floats | None) -> dict[str, bytes]:
        """For each key column, the stored effects of its keys on the rows' `deviations` from the means."""
        prior = prior_weight(self.prior_rows, 1.0 if weights is None else float(weights.mean()))
        residuals = pl.DataFrame({str(at): values for at, values in enumerate(deviations)})
        residual = pl.col(residuals.columns)
        weight = pl.col("weight")
        effect = (residual * weight).sum() / (weight.sum() + prior)
        residuals = residuals.with_columns(weight=1.0 if weights is None else weights)
        effects = {}
        for name in self.by or ():
            key = frame[name]
            residuals = residuals.with_columns(key=key.cast(pl.String) if is_text(key.dtype) else key)
            effects[name] = stored(residuals.group_by("key").agg(effect).sort("key"))
            residuals = residuals.with_columns(residual - effect.over("key"))
        return effects


def averaged_rows(frame: pl.DataFrame, task: Task) -> Floats:
    """A row of values for each mean to take: the target's, the positive class's, or each of more than two classes'."""
    if task.is_multiclass:
        return task.indicators(frame)
    return (task.codes(frame).astype(float) if task.classes else task.numbers(frame))[None]


def prior_weight(prior_rows: float, mean_weight: float) -> float:
    """What so many rows of a prior weigh. Weights that average below 1 are shares, so a row has the average weight."""
    return float(prior_rows) * min(mean_weight, 1.0)


def common_key_type(name: str, trained: pl.DataType, new: pl.DataType) -> pl.DataType:
    """The type in which to match new keys with those of training. Keys that could never match are refused."""
    if new in (trained, pl.Null):
        return trained
    if is_text(trained) and is_text(new):
        return pl.String()
    if trained.is_integer() and new.is_integer():
        return pl.Int128()
    if (trained.is_float() and new.is_integer()) or (trained.is_integer() and new.is_float()):
        return pl.Float64()
    if isinstance(trained, pl.Datetime) and isinstance(new, pl.Datetime):
        finer_unit = max(trained.time_unit, new.time_unit, key=("ms", "us", "ns").index)
        if (trained.time_zone is None) == (new.time_zone is None):
            return pl.Datetime(finer_unit, trained.time_zone)
    raise InputError(f"the key {show(name)} was {trained} in training, but is {new}. Cast it.")
