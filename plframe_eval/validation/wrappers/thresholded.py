"""Choosing a classifier's threshold on scores that it made for rows it had not seen.

The base class `OneModel` holds the classifier, and its `_out_of_fold` gives those scores beside the truth. `FitRows`
are the rows of one fit, and their `task` names the target and its classes. `Traits` say what a model reads and
predicts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import chain
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.metrics import best_threshold
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits, joint
from plframe_eval.models.predictor import PREDICTED_LABEL, restored, stored_labels
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.scoring import Scorer, reading_table, traits_of
from plframe_eval.validation.wrappers.out_of_fold import OneModel
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner


@dataclass(frozen=True)
class FittedThresholded(FittedWrapper):
    """What `Thresholded.fit` returns. `predict` adds `predicted_label`, in the target's own labels.

    Attributes
    ----------
    threshold
        A row is positive when its prediction is at least this.
    selection_score
        The metric at that threshold, on the scores that chose it. It is optimistic: judge by `cross_validate`.

    Examples
    --------
    >>> frame = pl.DataFrame({"shop": list("aabbaabb"), "y": [0, 0, 1, 1] * 2, "fold": [0] * 4 + [1] * 4})
    >>> model = pe.Thresholded(pe.Baseline(by="shop", prior_rows=2), metric="f1")
    >>> fitted = model.fit(frame, target="y", folds="fold")
    >>> fitted.threshold, fitted.selection_score
    (0.75, 1.0)
    """

    threshold: float
    selection_score: float
    # The negative and the positive label, in the target's type.
    _labels: bytes = field(repr=False)

    def _added(self, prediction: pl.Expr) -> dict[str, pl.Expr]:
        """`predicted_label`, which is null where the prediction is."""
        labels = restored(self._labels).to_series()
        negative, positive = (pl.lit(label, labels.dtype) for label in labels)
        label = pl.when(prediction >= self.threshold).then(positive).when(prediction.is_not_null()).then(negative)
        return {PREDICTED_LABEL: label}

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | {"threshold": self.threshold}


@dataclass(frozen=True, eq=False)
class Thresholded(OneModel[FittedThresholded]):
    """A model for two classes, with the threshold that is best on its out-of-fold scores.

    Its `predict` adds `predicted_label`. In `cross_validate` the label metrics use that column, so a threshold is never
    judged on the rows that chose it. If no threshold meets the limits, the fit fails and says so.

    Parameters
    ----------
    model
        Any model that gives a score or a probability.
    metric, at_least, at_most
        As for `best_threshold`: `metric="recall", at_least={"precision": 0.9}` is the best recall at 90% precision.
        `at_most={"flag_rate": 0.02}` limits the share of rows flagged, and a cost may be a column.
    inner, inner_folds, n_jobs
        As for `Tuned`.

    Returns
    -------
    Thresholded
        A model whose `fit` gives a `FittedThresholded`.

    See Also
    --------
    best_threshold : The best threshold for scores that you already have.
    Calibrated : Make the scores probabilities first.

    Examples
    --------
    >>> frame = pl.DataFrame({"shop": list("aabbaabb"), "y": ["ok", "ok", "fraud", "fraud"] * 2})
    >>> model = pe.Thresholded(pe.Baseline(by="shop"), metric="f1")
    >>> fitted = model.fit(frame, target="y", pos_label="fraud", folds=pe.kfold(2, stratify="y"))
    >>> fitted.predict(pl.DataFrame({"shop": ["a", "b"]}))["predicted_label"].to_list()
    ['ok', 'fraud']
    """

    model: ModelLike
    _: KW_ONLY
    metric: MetricLike
    at_least: Mapping[Any, float] | None = None
    at_most: Mapping[Any, float] | None = None
    inner: Inner = "cv"
    inner_folds: Folds | None = None
    n_jobs: int = 1

    def _check_arguments(self) -> None:
        _ = self._held
        # Making the expression checks the metric and the limits.
        best_threshold("y", "score", metric=self.metric, **self._limits)

    @property
    def _limits(self) -> dict[str, Any]:
        """Those of `at_least` and `at_most` that were given."""
        return {name: limits for name in ("at_least", "at_most") if (limits := getattr(self, name))}

    @property
    def _metrics(self) -> list[Metric]:
        """The goal, and then the limited metrics."""
        return [resolve_metrics(metric)[0] for metric in chain([self.metric], *self._limits.values())]

    def _traits(self) -> Traits:
        """It also reads what its metrics do, needs classes, and adds `predicted_label`."""
        traits = joint([traits_of(self._metrics), super()._traits()])
        outputs = tuple(replace(output, extras=(*output.extras, PREDICTED_LABEL)) for output in traits.outputs)
        return replace(traits, classes=True, outputs=outputs)

    def _check(self, rows: FitRows) -> None:
        self._require_no_quantiles()
        rows.task.require_classes()
        rows.task.require_two_classes()
        super()._check(rows)

    def _fit(self, rows: FitRows) -> FittedThresholded:
        """Find the best threshold on the out-of-fold scores, and refit the model on all the rows."""
        task = rows.task
        scorer = Scorer(self._metrics, task, None, ())
        rows, tests, truth, scores, _ = self._out_of_fold(rows, "choosing the threshold", scorer.loaded)
        if scorer.learns:
            truth = pl.concat(map(scorer.truth_of, tests))
        score = unused_name("score", truth.columns)
        # A cost that is an expression has been computed into a column of the table, where its metric must read it.
        goal = reading_table(self._metrics[0])
        limits: dict[str, Any] = {}
        for kind, by_metric in self._limits.items():
            limits[kind] = {reading_table(resolve_metrics(metric)[0]): limit for metric, limit in by_metric.items()}
        best = best_threshold(
            task.target,
            score,
            metric=goal,
            sample_weight=task.weight,
            pos_label=task.pos_label,
            missing="drop" if task.drops_missing else "raise",
            **limits,
        )
        chosen = truth.with_columns(pl.Series(score, scores[0])).select(best).item() or {}
        if chosen.get("threshold") is None:
            asked = " and ".join(f"{kind}={limits}" for kind, limits in self._limits.items())
            wanted = f"meets {asked}" if asked else f"gives a defined {show(goal.name)}"
            raise InputError(f"no threshold {wanted} on the out-of-fold scores. Ask for less, or use a better model.")
        labels = stored_labels(task, truth.schema[task.target])
        return FittedThresholded(self._held[0]._fit(rows), chosen["threshold"], chosen["value"], labels)
