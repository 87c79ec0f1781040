"""The model to beat: the target's mean, plus a shrunken effect for each key."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, show
from plframe_eval.inputs.columns import as_expr, as_list, unused_name
from plframe_eval.inputs.labels import is_text
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.learner import Learner
from plframe_eval.models.linear.linear_models import require_strength
from plframe_eval.models.predictor import PREDICTION, Predictor, prediction_schema, restored, stored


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

    # One mean, or one per class where there are over two.
    _means: tuple[float, ...]
    _class_names: tuple[str, ...]
    _is_probability: bool
    # Per key, a frame of `key` and a column for each mean: "0", "1" and so on.
    _effects: dict[str, bytes]

    @property
    def mean(self) -> float | dict[str, float]:
        """The target's mean, or for more than two classes each one's share."""
        return dict(zip(self._class_names, self._means, strict=True)) if self._class_names else self._means[0]

    @property
    def effects(self) -> dict[str, pl.DataFrame]:
        """For each `by` column, a frame of `key, effect`."""
        effect = self._packed([pl.col(str(at)) for at in range(len(self._means))]).alias("effect")
        return {name: restored(table).select("key", effect) for name, table in self._effects.items()}

    def __repr__(self) -> str:
        return f"FittedBaseline(mean={self.mean}, by={list(self._effects)})"

    def _shown(self) -> dict[str, object]:
        return {"Mean": self.mean}

    def _columns(self) -> Sequence[str]:
        return list(self._effects)

    def _schema(self) -> dict[str, pl.DataType]:
        return prediction_schema(self._class_names)

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        name = unused_name("prediction", frame.columns)
        return self._attach(frame.lazy(), {PREDICTION: name}).select(prediction=name).collect(engine="in-memory")

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        name, schema, outputs = names[PREDICTION], query.collect_schema(), range(len(self._means))
        totals = [unused_name(f"total {at}", [*schema, name]) for at in outputs]
        effects = [unused_name(f"effect {at}", [*schema, name]) for at in outputs]
        key = unused_name("key", [*schema, name])
        query = query.with_columns(pl.lit(mean).alias(total) for mean, total in zip(self._means, totals, strict=True))
        for column, data in self._effects.items():
            table = restored(data).rename(dict(zip(["key", *map(str, outputs)], [key, *effects], strict=True)))
            dtype = _common_type(column, table.schema[key], schema[column])
            query = (
                query.with_columns(as_expr(column).cast(dtype).alias(key))
                .join(table.lazy().cast({key: dtype}), on=key, how="left", nulls_equal=True, maintain_order="left")
                .with_columns(pl.col(t) + pl.col(e).fill_null(0) for t, e in zip(totals, effects, strict=True))
                .drop(key, *effects)
            )
        values = [pl.col(total).clip(0, 1) if self._is_probability else pl.col(total) for total in totals]
        if self._class_names:
            values = [value / pl.sum_horizontal(values) for value in values]
        return query.with_columns(self._packed(values).alias(name)).drop(totals)

    def _packed(self, values: list[pl.Expr]) -> pl.Expr:
        if not self._class_names:
            return values[0]
        return pl.struct(value.alias(name) for value, name in zip(values, self._class_names, strict=True))


@dataclass(frozen=True)
class Baseline(Learner[FittedBaseline]):
    """Predicts the target's mean, plus an effect for the row's user, item or other key. It ignores `features`.

    The keys are taken in order. Each one's effect is the sum of what the earlier ones left unexplained, divided by its
    number of rows plus `prior_rows`. A key that training did not see gets no effect, and null is a key of its own. For
    a target of classes, or of 0 and 1, the predictions are probabilities and are kept within [0, 1].

    Parameters
    ----------
    by
        The names of the key columns. Without any, every prediction is the mean.
    prior_rows
        How many rows of no effect to add to each key, so that one with few rows stays near the mean.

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
        keys = as_list(self.by)
        if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
            raise InputError("Baseline: by= takes column names, each once. Add a derived key as a column first.")
        object.__setattr__(self, "by", tuple(keys))
        with concerning("Baseline"):
            require_strength("prior_rows", self.prior_rows)

    def _needs(self) -> Needs:
        return Needs(columns=tuple(self.by or ()), features=False)

    def _fit(self, rows: FitRows) -> FittedBaseline:
        task, frame = rows.task, rows.to_fit([*(self.by or ()), *rows.task.outcome])
        if task.is_multiclass:
            truth = task.indicators(frame)
            rows.note_absent(np.flatnonzero(truth.any(axis=1)).tolist())
        else:
            truth = (task.codes(frame).astype(np.float64) if task.classes else task.numbers(frame))[None]
        weights = task.weights(frame)
        means = np.average(truth, axis=1, weights=weights)
        left = pl.DataFrame({str(at): values - means[at] for at, values in enumerate(truth)})
        weight, effects = pl.col("weight"), {}
        # Weights that average below 1 are shares, and no counts. A row of the prior then has the average weight.
        prior = self.prior_rows * (1.0 if weights is None else min(weights.mean(), 1.0))
        shrunk = {name: (pl.col(name) * weight).sum() / (weight.sum() + prior) for name in left.columns}
        left = left.with_columns(weight=1.0 if weights is None else weights)
        for name in self.by or ():
            key = frame.get_column(name)
            left = left.with_columns(key=key.cast(pl.String) if is_text(key.dtype) else key)
            effects[name] = stored(left.group_by("key").agg(shrunk.values()).sort("key"))
            left = left.with_columns(pl.col(output) - effect.over("key") for output, effect in shrunk.items())
        is_probability = bool(((truth == 0) | (truth == 1)).all())
        names = task.class_names if task.is_multiclass else ()
        return FittedBaseline(tuple(means.tolist()), names, is_probability, effects)


def _common_type(name: str, trained: pl.DataType, given: pl.DataType) -> pl.DataType:
    """The type in which to match keys. Keys that could never match would silently all get no effect."""
    if given in (trained, pl.Null) or (is_text(trained) and is_text(given)):
        return trained
    if trained.is_integer() and given.is_integer():
        return pl.Int128()
    if (trained.is_float() and given.is_integer()) or (trained.is_integer() and given.is_float()):
        return pl.Float64()
    raise InputError(f"the key {show(name)} was {trained} in training, but is {given}. Cast it.")
