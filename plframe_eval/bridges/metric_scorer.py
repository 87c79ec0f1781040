"""One of our metrics as what scikit-learn calls a scorer: a function of a fitted estimator and some test rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, show, warn_unused
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.class_scores import positive_position
from plframe_eval.inputs.labels import Label
from plframe_eval.metrics.declaration import (
    Metric,
    is_declared,
    learnt_options,
    recipe_of,
    require_direction,
    shared_options,
)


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
            truth = as_series("y", y)
            frame = pl.DataFrame([truth, self._predictions(estimator, x, truth).alias("prediction")])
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

    def _predictions(self, estimator: Any, x: Any, truth: pl.Series) -> pl.Series:
        """What the metric takes. Scores come as a struct with a field for each class, so none is taken for another."""
        takes = self.metric.takes
        if getattr(estimator, "classes_", None) is None or takes == "number":
            return as_series("", estimator.predict(x))
        classes = as_series("", estimator.classes_)
        has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if takes in ("score", "probability") or self._is_cut or (takes is None and has_scores):
            return self._by_class(classes, self._scores(estimator, x))
        labels = as_series("", estimator.predict(x))
        if takes is None or not self._needs_all(classes):
            return labels
        if len(classes) > 2:
            # A rare class may be among the test rows only.
            classes = pl.concat([classes, truth.cast(classes.dtype, strict=False)]).drop_nulls().unique().sort()
        return self._by_class(classes, labels.to_numpy()[:, None] == classes.to_numpy())

    @property
    def _is_cut(self) -> bool:
        """Whether the metric makes labels of scores."""
        return self.metric.takes == "label" and (self.threshold is not None or self.metric.has_cut)

    @property
    def _pos_label(self) -> Any:
        return self.metric.options.get("pos_label", self.pos_label)

    def _needs_all(self, classes: pl.Series) -> bool:
        """Whether the metric gets a column for each class. Of two, it then asks for a positive one only if it must."""
        if len(classes) != 2:
            return True
        has_positive = positive_position(dict.fromkeys(classes, ""), classes.dtype, self._pos_label) is not None
        return not has_positive and not self._is_cut and _takes_both_classes(self.metric)

    def _scores(self, estimator: Any, x: Any) -> Any:
        """A column of scores for each class."""
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(x)
        if self.metric.takes == "probability" or not hasattr(estimator, "decision_function"):
            needed = "probabilities" if self.metric.takes == "probability" else "scores"
            raise InputError(f"{show(self.metric.name)} needs {needed}, and {type(estimator).__name__} gives none.")
        scores = estimator.decision_function(x)
        if scores.ndim == 1:
            # Of two classes, it scores only the second.
            return np.column_stack([-scores, scores])
        params = estimator.get_params() if hasattr(estimator, "get_params") else {}
        if any(name.endswith("decision_function_shape") and value == "ovo" for name, value in params.items()):
            raise InputError('the estimator scores pairs of classes. Give it decision_function_shape="ovr".')
        return scores

    def _by_class(self, classes: pl.Series, scores: Any) -> pl.Series:
        """A struct of all the classes' columns, or else the positive class's."""
        columns = np.asarray(scores, dtype=float).T
        if self._needs_all(classes):
            return pl.DataFrame(dict(zip(classes.cast(pl.String), columns, strict=True))).to_struct()
        is_first_positive = classes[0] > classes[1] if self._pos_label is None else classes[0] == self._pos_label
        return pl.Series(columns[0 if is_first_positive else 1])


def _takes_both_classes(metric: Metric) -> bool:
    """Whether it is one of our metrics that take scores by class, which only making its recipe shows."""
    try:
        recipe_of(metric, y_pred={"first": "first", "second": "second"})
    except InputError:
        return False
    return is_declared(metric)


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
