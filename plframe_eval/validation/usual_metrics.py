"""The metrics of a cross-validation that names none: the usual ones for what its models predict.

An `Output` describes one kind of prediction before any model is fitted. `FitRows` are the call's rows, and their
`task` says whether the target was read as classes. A `Choice` is a task and a kind of prediction.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plframe_eval.errors import InputError, show
from plframe_eval.evaluation.problem import NAMING_METRICS, Choice, Predictions, refuse_to_guess, usual_metrics
from plframe_eval.metrics.catalogue import resolve_metrics
from plframe_eval.metrics.declaration import Metric, shared_options
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output
from plframe_eval.models.predictor import PREDICTED_LABEL
from plframe_eval.splits.plans.splitters import looks_like_classes

# Labels come as 0 and 1, so any cut between those gives them back.
_BETWEEN_LABELS = 0.5


def metrics_for(outputs: Sequence[Output], rows: FitRows) -> list[Metric]:
    """The usual metrics among those that can judge all these kinds of prediction."""
    task = rows.task
    if rows.query:
        return resolve_metrics(usual_metrics(Choice("ranking", "score")))
    if any(output.levels for output in outputs):
        return resolve_metrics("pinball")
    if not task.classes:
        # A model that would serve for classes too does not say which these are.
        if all(output.by_class for output in outputs):
            _require_quantities(rows)
        return resolve_metrics(usual_metrics(Choice("regression", "number")))

    if rows.plan is not None and len(rows.plan) == rows.plan.height:
        raise InputError(
            "each split tests one row, on which most of the usual metrics of classes mean nothing. Name those that are "
            'a mean over rows, as in metrics="log_loss"; or name "roc_auc", and read the summary\'s pooled value.'
        )
    scales = {output.scale if output.by_class else "score" for output in outputs}
    predictions: Predictions = "label" if "label" in scales else "score" if "score" in scales else "probability"
    if task.is_multiclass:
        return _resolved(Choice("multiclass", predictions), average="macro")
    has_labels = rows.threshold is not None or all(PREDICTED_LABEL in output.extras for output in outputs)
    if predictions != "label":
        return _resolved(Choice("binary", predictions, threshold=_BETWEEN_LABELS if has_labels else None))
    if has_labels:
        return _resolved(Choice("binary", "label"))
    if len(scales) > 1:
        raise InputError("some models give only labels, and others scores. Pass threshold= to make labels of those.")
    return _resolved(Choice("binary", "label"), threshold=_BETWEEN_LABELS)


def _resolved(choice: Choice, **options: Any) -> list[Metric]:
    """The usual metrics for the choice, each with those of the options that it takes."""
    metrics = resolve_metrics(usual_metrics(choice))
    return [replace(metric, options={**metric.options, **shared_options([metric], **options)}) for metric in metrics]


def _require_quantities(rows: FitRows) -> None:
    """Refuse a target whose first rows could be classes."""
    _, batch = next(rows.table.batches([rows.task.target]))
    if looks_like_classes(batch.to_series().alias("")):
        refuse_to_guess(f"{show(rows.task.target)} holds a few whole numbers", NAMING_METRICS)
