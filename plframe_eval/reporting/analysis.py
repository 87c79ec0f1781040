"""What all sections of a report on scores start from: the metrics' values, the best model and the tests.

A `Lineup` is some models in some slices of the rows, and gives the tables of `evaluate`, `compare` and `curves` for
them, with `panel`, the slice's number. A `Choice` is the task that the columns pose, such as "binary", with its kind
of predictions and its metrics.

Most intervals take one pass over the rows. Only those that need a bootstrap can cost too much for a report. They get
fewer resamples or are left out, and a note says so.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.errors import MemoryLimitError
from plframe_eval.evaluation.problem import Choice
from plframe_eval.metrics import metric as metric_named
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.plot.curve_panels import MOST_POINTS
from plframe_eval.plot.parts.palette import COLORS, Palette
from plframe_eval.plot.parts.wording import in_sentence
from plframe_eval.plot.tables.class_counts import class_sizes, confusion_counts, positive_share
from plframe_eval.plot.tables.lineup import PANEL, Lineup
from plframe_eval.reporting.sentences import by_model, joined, ranked, with_outcomes
from plframe_eval.uncertainty.confidence import FIELDS
from plframe_eval.uncertainty.rank_ranges import ranking_metric
from plframe_eval.uncertainty.unscored import SkippedRowsError

MOST_DRAWN = len(COLORS)
"""How many models a page's charts show: as many as have a colour of their own."""
FEW_ROWS = 30
"""A class, slice or period with fewer rows than this is too small to judge."""
RARE_SHARE = 0.2
"""Below this share, the positive class is too rare for a threshold of 0.5 and for ten equal bins."""
# A bootstrap costs scores times resamples. A test is of one metric and matters most, so it may cost more.
_MOST_WORK = 300_000_000
_MOST_WORK_OF_TESTS = 1_000_000_000
_MOST_RESAMPLES = 1000
_FEWEST_RESAMPLES = 200
# On more rows than this, DeLong's test gives the delta method's result in twice its time.
_MOST_DELONG_ROWS = 2_000_000

T = TypeVar("T")


class Analysis:
    """The results that several sections share, and the means to get more. With `is_usual`, no metric was named."""

    def __init__(self, whole: Lineup, choice: Choice, *, is_usual: bool) -> None:
        self.whole = whole
        """All models on all rows."""
        self.ci = whole.confidence.level if whole.confidence else None
        self.notes: list[str] = []
        """A sentence for each set of intervals that was left out or cut short."""
        sizes = whole.sizes()
        self.sizes = by_model(sizes, "n") if whole.model_key else dict.fromkeys(whole.models, sizes.item())
        """How many rows each model has, missing values included."""
        self.classes = pl.DataFrame()
        """`model, label, positive, rows, share`. It is empty unless the task is binary or multiclass."""
        if choice.task in ("binary", "multiclass"):
            self.classes = class_sizes(whole, is_binary=choice.task == "binary")
        self.choice = _suited(choice, self.classes) if is_usual else choice
        self.metric = ranking_metric(self.choice.metrics)
        """The metric that ranks the models."""
        self.sign = 1 if self.metric.higher_is_better else -1
        """What to multiply a difference by, so that above 0 is better."""
        self.weakness_metric = self.metric
        """The metric by which a slice is weak."""
        if is_usual and choice.predictions == "probability":
            # Log loss sees any way in which probabilities are wrong, and ROC AUC only some.
            self.weakness_metric = metric_named("log_loss")

        self.values = self.measure(whole, self.choice.metrics).drop(PANEL)
        """`model, metric, value, n, lower, upper, method, n_undefined`."""
        self.ranking = ranked(self.values, self.metric)
        """The values of the ranking metric, the best first."""
        self.best_first: list[str] = self.ranking["model"].to_list()
        self.leader = self.best_first[0] if self.best_first else ""
        """The best model, which the sections on one model are about."""
        self.models = whole.models if len(whole.models) <= MOST_DRAWN else self.best_first
        """The models in the order of the page's tables."""
        self.drawn = whole.among(self.models[:MOST_DRAWN])
        """The models in the charts, on all rows."""
        self.best = whole.among(self.best_first[:1])
        """The best model alone, on all rows."""
        self.palette = Palette.of(self.drawn.models)
        self.tests = self.test(whole)
        """The test of each later model against the first, if there is one."""
        lead_tests = None
        if len(whole.models) > 2 and self.leader != whole.models[0] and self.metric.higher_is_better is not None:
            lead_tests = self.test(whole, " for the best one", baseline=self.leader)
        self.tests_of_leader = [tests for tests in (self.tests, lead_tests) if tests is not None]
        """Tables of tests among which the best model meets every other."""
        self.leaderboard = self._leaderboard()
        """The table of `leaderboard`, if there are more than two models and they can be tested."""

    @property
    def threshold(self) -> float | None:
        """The charts' threshold: the one that was given, or else the one that all the label metrics use."""
        choice = self.choice
        cuts = {
            metric.options.get("threshold", choice.threshold) for metric in choice.metrics if metric.takes == "label"
        }
        is_shared = choice.assumes_threshold and choice.task == "binary" and len(cuts) == 1
        return cuts.pop() if is_shared else choice.threshold

    @cached_property
    def confusion(self) -> tuple[pl.DataFrame, list[str]]:
        """The drawn models' `model, actual, predicted, count` at that threshold, and the classes in order."""
        return confusion_counts(self.drawn, self.threshold)

    @cached_property
    def threshold_counts(self) -> pl.DataFrame:
        """The drawn models' `model, threshold, tp, fp, fn, tn`, for binary scores."""
        return self.drawn.without_intervals().curves(kind="counts", max_points=4 * MOST_POINTS)

    def measure(self, lineup: Lineup, metrics: Sequence[Metric], where: str = "", n_rows: int = 0) -> pl.DataFrame:
        """The table of `evaluate`, with the columns of an interval even where they are null.

        `where` ends any note, as in " in the slices". `n_rows` counts all models' rows, if these are not all there are.
        """
        direct: list[Metric] = []
        resampled: list[Metric] = []
        for metric in metrics:
            (resampled if lineup.confidence and self.needs_bootstrap(metric) else direct).append(metric)
        tables = self._evaluated(lineup, direct)
        if resampled:
            what = f"the intervals of {joined((in_sentence(metric.name) for metric in resampled), 10)}{where}"
            bounded = self._bootstrapped(
                lambda fewer: self._evaluated(fewer, resampled), lineup, what, n_rows, _MOST_WORK
            )
            tables += bounded or self._evaluated(lineup.without_intervals(), resampled)
        table = pl.concat([*tables, pl.DataFrame(schema=FIELDS)], how="diagonal")
        return table.sort(pl.col("metric").cast(pl.Enum(metric.name for metric in metrics)), maintain_order=True)

    def test(self, lineup: Lineup, where: str = "", **arguments: Any) -> pl.DataFrame | None:
        """The table of `compare` by the ranking metric, with each row's `outcome`, such as "better" or "unclear".

        It is None without intervals, without two score columns, or if it costs too much.
        """
        if self.ci is None or len(lineup.scores) < 2:
            return None
        if (
            sum(self.sizes.values()) > _MOST_DELONG_ROWS
            and not lineup.request.by_class
            and recipe_of(self.metric).is_auc
        ):
            arguments["method"] = "delta"
        what = f"the test of the models against each other{where}"
        lineup = self.prepared(lineup, self.metric)
        tests = self.if_affordable(lambda afforded: afforded.compare(self.metric, **arguments), lineup, what)
        return None if tests is None else with_outcomes(tests, self.metric, self.ci)

    def if_affordable(self, test: Callable[[Lineup], T], lineup: Lineup, what: str, n_rows: int = 0) -> T | None:
        """The result of a test by the ranking metric, or None if it costs too much. `what` names it in any note."""
        if self.needs_bootstrap(self.metric):
            return self._bootstrapped(test, lineup, what, n_rows, _MOST_WORK_OF_TESTS)
        return test(lineup)

    def prepared(self, lineup: Lineup, metric: Metric) -> Lineup:
        """The lineup with the threshold and the average that are meant for the metric."""
        return lineup.with_options(threshold=self.choice.threshold_for(metric), average=self.choice.average)

    def request_for(self, lineup: Lineup, metric: Metric) -> Request:
        """The lineup's rows as a call with this one metric, which is how the tests of weak slices take them."""
        lists = lineup.carried("query") if metric.per_query else None
        return self.prepared(lineup, metric).changed(metrics=[metric]).request.grouped(query=lists)

    def needs_bootstrap(self, metric: Metric) -> bool:
        """Whether only resampling gives the metric's interval: it has limits, or needs a slice's rows at once."""
        request = self.prepared(self.whole, metric).request
        recipe = recipe_of(metric, request.truth, next(iter(request.models.values())), **request.options)
        return metric.has_limits or not (metric.per_query or recipe.is_mergeable)

    def _leaderboard(self) -> pl.DataFrame | None:
        """The table of `leaderboard` by the ranking metric, where it says more than the tests of two models would."""
        metric = self.metric
        has_one_value = set(self.values["metric"]) >= {metric.name} and self.ranking["value"].count() > 1
        if self.tests is None or len(self.whole.scores) < 3 or metric.higher_is_better is None or not has_one_value:
            return None
        try:
            board = self.if_affordable(
                lambda afforded: afforded.leaderboard(metric), self.prepared(self.whole, metric), "the leaderboard"
            )
        except SkippedRowsError:
            self.notes.append("Left out: the leaderboard, since a model could rise by the rows that it did not score.")
            return None
        return None if board is None else board.drop(PANEL)

    def _evaluated(self, lineup: Lineup, metrics: Sequence[Metric]) -> list[pl.DataFrame]:
        """A table of `evaluate` for each threshold that is meant for some of the metrics."""
        groups: dict[float | None, list[Metric]] = {}
        for metric in metrics:
            groups.setdefault(self.choice.threshold_for(metric), []).append(metric)
        return [self.prepared(lineup, group[0]).evaluate(group) for group in groups.values()]

    def _bootstrapped(self, run: Callable[[Lineup], T], lineup: Lineup, what: str, n_rows: int, work: int) -> T | None:
        """The result of `run` with as many resamples as the `work` allows, or None for too few. A note says which."""
        n_columns = max(len(scores) if isinstance(scores, Mapping) else 1 for scores in lineup.scores.values())
        n_scores = (n_rows or sum(self.sizes.values())) * n_columns
        # Rounded down to hundreds, so that a note gives a round number.
        n_resamples = min(work // max(n_scores, 1) // 100 * 100, _MOST_RESAMPLES)
        reason = f"a report resamples {work // _FEWEST_RESAMPLES:,} scores at most, and here are {n_scores:,}"
        if n_resamples >= _FEWEST_RESAMPLES:
            try:
                result = run(lineup.with_confidence(n_resamples=n_resamples))
            except MemoryLimitError:
                reason = "the rows do not fit in the memory limit"
            else:
                if n_resamples < _MOST_RESAMPLES:
                    self.notes.append(f"With so many rows, {n_resamples} resamples were drawn for {what}, not 1,000.")
                return result
        self.notes.append(f"Left out: {what}. That takes a bootstrap; {reason}.")
        return None


def _suited(choice: Choice, classes: pl.DataFrame) -> Choice:
    """The usual metrics of the task, adapted to counts and to rare positives."""
    metrics = list(choice.metrics)
    added = []
    if choice.task == "regression":
        added.append("bias")
        # There is a least prediction only where the truth looks like counts.
        if choice.least_prediction is not None:
            added += ["wape", "poisson_deviance"] if choice.least_prediction > 0 else ["wape"]
    elif choice.task == "binary" and choice.predictions != "label":
        metrics.insert(2, metric_named("ks"))
        share = positive_share(classes)
        if choice.assumes_threshold and choice.predictions == "probability" and 0 < share < RARE_SHARE:
            # Few probabilities of a rare class reach 0.5, and accuracy rewards calling none of them positive.
            metrics = [metric for metric in metrics if metric.takes != "label"]
            added = ["precision", "recall", "flag_rate"]
            choice = replace(choice, threshold=float(f"{share:.2g}"))
    return replace(choice, metrics=[*metrics, *map(metric_named, added)])
