"""Where `threshold=` and `query=` do not do to a metric what a user may expect."""

from collections.abc import Iterator

from plframe_eval.errors import show
from plframe_eval.metrics.declaration import Metric, is_declared
from plframe_eval.validation.scoring import Scorer

UNCUT = "unless it makes the labels for a label metric"


def is_cut(metric: Metric) -> bool:
    """Whether the metric gets its labels from the `threshold=` beside it."""
    return metric.takes == "label" and "threshold" not in metric.options


def doubts(scorer: Scorer) -> Iterator[str]:
    """A warning for each metric that is not cut at the threshold, or not computed by list, and might be thought so."""
    for metric in scorer.metrics:
        name = show(metric.name)
        if scorer.threshold is not None and metric.takes is None and "threshold" not in metric.options:
            yield (
                f"{name} gets the predictions as they are, not labels cut at threshold=. Say what it reads with "
                'pe.metric(..., takes="label"), or takes="number", "score" or "probability".'
            )
        if scorer.query and not metric.per_query and (metric.takes == "score" or not is_declared(metric)):
            own = "" if is_declared(metric) else "declare pe.metric(..., per_query=True), or "
            yield (
                f"{name} is computed over all of a split's rows, not for each list of query=. For a value per list, "
                f'{own}use pe.evaluate(cv.predictions, ..., by=["model", "split", {show(scorer.query[0])}]).'
            )
