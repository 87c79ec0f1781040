"""One of our metrics as what scikit-learn calls a scorer: a function of a fitted estimator and some test rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, show, warn_unused
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.labels import Label
from plframe_eval.metrics.declaration import Metric, learnt_options, require_direction, shared_options


@dataclass(frozen=True)
class MetricScorer:
    """What `scorer` returns."""

    metric: Metric
    threshold: float | None
    pos_label: Label | None

    def __post_init__(self) -> None:
        metric = self.metric
        require_direction(metric)
        if metric.per_query or metric.takes == "interval" or metric.columns or learnt_options(metric.options):
            raise InputError(
                f"{show(metric.name)} needs more than the truth and one prediction, which is all that a scorer is "
                "given. Pass it to pe.cross_validate or pe.Tuned."
            )
        warn_unused("on this metric", threshold=self.threshold is not None and "threshold" not in self._options)

    def __call__(self, estimator: Any, x: Any, y: Any, sample_weight: Any = None) -> float:
        with concerning("scorer"):
            predictions = self._predictions(estimator, x)
            frame = pl.DataFrame([as_series("y", y), predictions.alias("prediction")])
            if sample_weight is not None:
                frame = frame.with_columns(as_series("sample_weight", sample_weight))
            weight = None if sample_weight is None else "sample_weight"
            table = evaluate(frame, "y", "prediction", metrics=self.metric, sample_weight=weight, **self._options)
        value: float | None = table["value"].item()
        if value is None:
            return math.nan
        return value if self.metric.higher_is_better else -value

    @property
    def _options(self) -> dict[str, Any]:
        return shared_options([self.metric], threshold=self.threshold, pos_label=self.pos_label)

    def _predictions(self, estimator: Any, x: Any) -> pl.Series:
        """What the metric takes. Scores come as a struct with a field for each class, so none is taken for another."""
        takes = self.metric.takes
        classes = getattr(estimator, "classes_", None)
        is_cut = takes == "label" and (self.threshold is not None or self.metric.has_cut)
        if classes is None:
            return as_series("", estimator.predict(x))
        if takes in ("score", "probability") or is_cut:
            return self._by_class(classes, self._scores(estimator, x))
        labels = estimator.predict(x)
        if takes == "label" and len(classes) > 2:
            return self._by_class(classes, np.reshape(labels, (-1, 1)) == classes)
        return as_series("", labels)

    def _scores(self, estimator: Any, x: Any) -> Any:
        """A column of scores for each class."""
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(x)
        if self.metric.takes == "probability" or not hasattr(estimator, "decision_function"):
            needed = "probabilities" if self.metric.takes == "probability" else "scores"
            raise InputError(f"{show(self.metric.name)} needs {needed}, and {type(estimator).__name__} gives none.")
        scores = estimator.decision_function(x)
        # Of two classes, it scores only the second.
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def _by_class(self, classes: Any, scores: Any) -> pl.Series:
        """The positive class's column of two, or else a struct of them all."""
        labels = as_series("", classes)
        columns = np.asarray(scores, dtype=float).T
        if len(labels) != 2:
            return pl.DataFrame(dict(zip(labels.cast(pl.String), columns, strict=True))).to_struct()
        pos_label = self.metric.options.get("pos_label", self.pos_label)
        is_first_positive = labels[0] > labels[1] if pos_label is None else labels[0] == pos_label
        return pl.Series(columns[0 if is_first_positive else 1])


def as_series(name: str, values: Any) -> pl.Series:
    """One column of values, in any form that scikit-learn passes them."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"expected one value for each row; got an array of shape {array.shape}.")
    return pl.Series(name, array.tolist() if array.dtype == object else array, strict=False)
