"""Choosing a classifier's threshold on scores that it made for rows it had not seen."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.metrics import best_threshold
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.learner import Learner, Output, blamed
from plframe_eval.models.predictor import PREDICTED_LABEL, Predictor, restored, stored_labels
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation import jobs
from plframe_eval.validation.nesting import held_out, title
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner, Wrapper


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
        labels = restored(self._labels).to_series()
        negative, positive = (pl.lit(label, labels.dtype) for label in labels)
        label = pl.when(prediction >= self.threshold).then(positive).when(prediction.is_not_null()).then(negative)
        return {PREDICTED_LABEL: label}

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | {"threshold": self.threshold}


@dataclass(frozen=True, eq=False)
class Thresholded(Wrapper[FittedThresholded]):
    """A model for two classes, with the threshold that is best on its out-of-fold scores.

    In `cross_validate` the label metrics use that threshold, so it is never judged on the rows that chose it. If no
    threshold meets the limits, the fit fails and says so.

    Parameters
    ----------
    model
        Any model that gives a score or a probability.
    metric, at_least, at_most
        As for `best_threshold`: `metric="recall", at_least={"precision": 0.9}` is the best recall at 90% precision.
    inner, inner_folds, n_jobs
        As for `Tuned`.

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
    at_least: Mapping[str, float] | None = None
    at_most: Mapping[str, float] | None = None
    inner: Inner = "cv"
    inner_folds: "Folds | None" = None
    n_jobs: int = 1

    def __post_init__(self) -> None:
        with blamed("Thresholded"):
            _ = self._held
            super().__post_init__()
            best_threshold("y", "score", metric=self.metric, **self._limits)

    @cached_property
    def _held(self) -> list[Learner[Predictor]]:
        return [as_learner(self.model)]

    @property
    def _limits(self) -> dict[str, Any]:
        return {name: limits for name, limits in [("at_least", self.at_least), ("at_most", self.at_most)] if limits}

    def _needs(self) -> Needs:
        return replace(super()._needs(), classes=True)

    def _outputs(self) -> list[Output]:
        return [replace(output, extras=(*output.extras, PREDICTED_LABEL)) for output in super()._outputs()]

    def _check(self, rows: FitRows) -> None:
        rows.task.require_classes()
        rows.task.require_two_classes()
        super()._check(rows)

    def _fit(self, rows: FitRows) -> FittedThresholded:
        [learner], task, score = self._held, rows.task, unused_name("score", rows.task.outcome)
        rows, splits = self._split(rows)

        def score_rows(split: Split) -> pl.DataFrame:
            with blamed("", f"choosing the threshold, on {split.label}"):
                scores = held_out(learner, rows, split).alias(score)
            return pl.concat(rows.part(split, "test").batches(task.outcome)).with_columns(scores)

        scored = pl.concat(jobs.run(score_rows, list(splits), n_jobs=self.n_jobs, progress=title(rows)))
        options: dict[str, Any] = {"sample_weight": task.weight, "pos_label": task.pos_label}
        best = scored.select(best_threshold(task.target, score, metric=self.metric, **self._limits, **options))
        chosen = best.item() or {}
        if chosen.get("threshold") is None:
            name = resolve_metrics("Thresholded", self.metric)[0].name
            limits = " and ".join(f"{kind}={limits}" for kind, limits in self._limits.items())
            wanted = f"meets {limits}" if limits else f"gives a defined {show(name)}"
            raise InputError(f"no threshold {wanted} on the out-of-fold scores. Ask for less, or use a better model.")
        labels = stored_labels(task, scored.schema[task.target])
        return FittedThresholded(learner._fit(rows), chosen["threshold"], chosen["value"], labels)
