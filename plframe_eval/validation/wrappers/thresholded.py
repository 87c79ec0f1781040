"""Choosing a classifier's threshold on scores that it made for rows it had not seen."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.metrics import best_threshold
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import Rows
from plframe_eval.models.data.loading import Needs, joint
from plframe_eval.models.learner import Learner, blamed
from plframe_eval.models.predictor import Predictor, restored, stored
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation import jobs
from plframe_eval.validation.nesting import held_out, inner_splits, title
from plframe_eval.validation.wrappers.wrapper import Wrapper


@dataclass(frozen=True)
class FittedThresholded(Wrapper):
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

    def _label(self, prediction: pl.Expr) -> pl.Expr:
        labels = restored(self._labels).to_series()
        negative, positive = (pl.lit(label, labels.dtype) for label in labels)
        return pl.when(prediction >= self.threshold).then(positive).when(prediction.is_not_null()).then(negative)

    def _choices(self) -> dict[str, Any]:
        return self._fitted._choices() | {"threshold": self.threshold}


@dataclass(frozen=True, eq=False)
class Thresholded(Learner[FittedThresholded]):
    """A model for two classes, with the threshold that is best on its out-of-fold scores.

    In `cross_validate` the label metrics use that threshold, so it is never judged on the rows that chose it. If no
    threshold meets the limits, the fit fails and says so.

    Parameters
    ----------
    model
        Any model that gives a score or a probability.
    metric, at_least, at_most
        As for `best_threshold`: `metric="recall", at_least={"precision": 0.9}` is the best recall at 90% precision.
    inner_folds, n_jobs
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
    inner_folds: "Folds | None" = None
    n_jobs: int = 1
    _nests: ClassVar[bool] = True

    def __post_init__(self) -> None:
        with blamed("Thresholded"):
            _ = self._learner
            jobs.require_jobs("Thresholded", self.n_jobs)
            best_threshold("y", "score", metric=self.metric, **self._limits)

    @cached_property
    def _learner(self) -> Learner[Predictor]:
        return as_learner(self.model)

    @property
    def _limits(self) -> dict[str, Any]:
        return {name: limits for name, limits in [("at_least", self.at_least), ("at_most", self.at_most)] if limits}

    def _needs(self) -> Needs:
        own = Needs(streams=True, classes=True, features=False, folds=(self.inner_folds,))
        return joint([own, self._learner._needs()])

    def _finals(self) -> list[Learner[Any]]:
        return self._learner._finals()

    def _chooses_threshold(self) -> bool:
        return True

    def _check(self, rows: Rows) -> None:
        task = rows.task
        task.require_classes()
        if task.is_multiclass:
            raise InputError(f"a threshold parts two classes, but {show(task.target)} holds {listing(task.classes)}.")
        self._learner._check(rows)

    def _check_splits(self, rows: Rows) -> None:
        self._learner._check_splits(self._split(rows)[0])

    def _split(self, rows: Rows) -> tuple[Rows, list[Split]]:
        rows = rows.refolded(self.inner_folds, "Thresholded")
        return rows, inner_splits(rows, [self._learner])

    def _fit(self, rows: Rows) -> FittedThresholded:
        learner, task, score = self._learner, rows.task, unused_name("score", rows.task.outcome)
        rows, splits = self._split(rows)

        def score_rows(split: Split) -> pl.DataFrame:
            with blamed("", f"choosing the threshold, on {split.label}"):
                scores = held_out(learner, rows, split).alias(score)
            return pl.concat(rows.part(split, "test").batches(task.outcome)).with_columns(scores)

        scored = pl.concat(jobs.run(score_rows, splits, n_jobs=self.n_jobs, progress=title(rows)))
        options: dict[str, Any] = {"sample_weight": task.weight, "pos_label": task.pos_label}
        best = scored.select(best_threshold(task.target, score, metric=self.metric, **self._limits, **options))
        chosen = best.item() or {}
        if chosen.get("threshold") is None:
            name = resolve_metrics("Thresholded", self.metric)[0].name
            limits = " and ".join(f"{kind}={limits}" for kind, limits in self._limits.items())
            wanted = f"meets {limits}" if limits else f"gives a defined {show(name)}"
            raise InputError(f"no threshold {wanted} on the out-of-fold scores. Ask for less, or use a better model.")
        labels = pl.DataFrame({"label": pl.Series(task.classes, dtype=scored.schema[task.target])})
        return FittedThresholded(learner._fit(rows), chosen["threshold"], chosen["value"], stored(labels))
