"""A report's numbers, with their intervals. Only one that takes a bootstrap can cost too much."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import polars as pl

from plframe_eval.diagnosis.problem import Choice
from plframe_eval.diagnosis.scored import Scored
from plframe_eval.engine.measures import is_mergeable
from plframe_eval.errors import MemoryLimitError
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.plot.parts.wording import in_sentence
from plframe_eval.reporting.sentences import joined
from plframe_eval.uncertainty.confidence import FIELDS

# A bootstrap costs scores times resamples. The comparison is of one metric and matters most, so it may cost more.
_MOST_WORK, _MOST_WORK_OF_TESTS = 300_000_000, 1_000_000_000
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_MOST_DELONG_ROWS = 2_000_000

T = TypeVar("T")
_NO_INTERVAL = {name: pl.lit(None, dtype) for name, dtype in FIELDS.items()}


@dataclass(frozen=True)
class Measurer:
    """Computes the chosen metrics, and keeps notes of the intervals that cost too much."""

    choice: Choice
    notes: list[str] = field(default_factory=list)
    """A sentence for each set of intervals that was left out or cut short."""

    def values(self, scored: Scored, metrics: Sequence[Metric], rows: int, where: str = "") -> pl.DataFrame:
        """`panel, model, metric, value, n, lower, upper, method, n_undefined`, from that many `rows` of all models."""

        def table(wanted: Sequence[Metric], **intervals: Any) -> pl.DataFrame:
            found = self.table(scored, wanted, **intervals)
            return found if intervals else found.with_columns(**_NO_INTERVAL)

        direct: list[Metric] = []
        resampled: list[Metric] = []
        for one in metrics:
            (resampled if scored.intervals and self.needs_bootstrap(scored, one) else direct).append(one)
        tables = [table(direct, **scored.timed_intervals)] if direct else []
        if resampled:
            what = f"the intervals of {joined((in_sentence(one.name) for one in resampled), 10)}{where}"
            found = self._resampled(partial(table, resampled), scored, rows, _MOST_WORK, what)
            tables.append(table(resampled) if found is None else found)
        places = {one.name: at for at, one in enumerate(metrics)}
        return pl.concat(tables, how="diagonal").sort(pl.col("metric").replace_strict(places), maintain_order=True)

    def table(self, scored: Scored, metrics: Sequence[Metric], **intervals: Any) -> pl.DataFrame:
        """As from `evaluate`, but each metric with the threshold that is meant for it."""
        groups: dict[float | None, list[Metric]] = {}
        for one in metrics:
            groups.setdefault(self.choice.threshold_for(one), []).append(one)
        return pl.concat(scored.evaluate(group, **self.options(group[0]), **intervals) for group in groups.values())

    def tests(self, scored: Scored, metric: Metric, rows: int, where: str = "", **options: Any) -> pl.DataFrame | None:
        """In each `panel`, the test of each model against a baseline; or None if it costs too much."""
        run = partial(scored.compare, metric, **self.options(metric), **options)
        # On so many rows DeLong's test gives the delta method's result, in twice its time.
        if rows > _MOST_DELONG_ROWS and not scored.has_classes and recipe_of(metric).is_auc:
            run = partial(run, method="delta")
        return self.afforded(run, scored, metric, rows, f"the test of the models against each other{where}")

    def afforded(self, test: Callable[..., T], scored: Scored, metric: Metric, rows: int, what: str) -> T | None:
        """The result of a test that takes the options of an interval, or None if it costs too much."""
        if self.needs_bootstrap(scored, metric):
            return self._resampled(test, scored, rows, _MOST_WORK_OF_TESTS, what)
        return test(**scored.timed_intervals)

    def options(self, metric: Metric) -> dict[str, Any]:
        """The threshold and the average that are meant for the metric."""
        return {"threshold": self.choice.threshold_for(metric), "average": self.choice.average}

    def needs_bootstrap(self, scored: Scored, metric: Metric) -> bool:
        """Whether the metric needs all of a slice's rows at once, so that only resampling gives its interval."""
        options = self.options(metric) | {"pos_label": scored.reading.get("pos_label")}
        recipe = recipe_of(metric, scored.truth, next(iter(scored.scores.values())), **options)
        return not (metric.per_query or is_mergeable(recipe))

    def _resampled(self, bootstrap: Callable[..., T], scored: Scored, rows: int, work: int, what: str) -> T | None:
        """The bootstrap's table, with fewer resamples for more rows, or None for too many. A note says which."""
        size = rows * max(len(one) if isinstance(one, Mapping) else 1 for one in scored.scores.values())
        count = min(work // max(size, 1) // 100 * 100, _MOST_RESAMPLES)
        reason = f"a report resamples {work // _FEWEST_RESAMPLES:,} scores at most, and here are {size:,}"
        if count >= _FEWEST_RESAMPLES:
            try:
                table = bootstrap(**scored.timed_intervals, n_resamples=count)
            except MemoryLimitError:
                reason = "the rows do not fit in the memory limit"
            else:
                if count < _MOST_RESAMPLES:
                    self.notes.append(f"With so many rows, {count} resamples were drawn for {what}, not 1,000.")
                return table
        self.notes.append(f"Left out: {what}. That takes a bootstrap; {reason}.")
        return None
