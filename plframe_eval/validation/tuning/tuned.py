"""Choosing among candidates on inner splits."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

import polars as pl

from plframe_eval.errors import InputError, require_choice, warn_unused
from plframe_eval.inputs.columns import as_list
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs, joint
from plframe_eval.models.learner import Learner, blamed
from plframe_eval.models.predictor import restored, stored
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.nesting import once, recur
from plframe_eval.validation.scoring import UNCUT, Scorer, is_cut, needs_of
from plframe_eval.validation.tuning.candidates import Candidate, Grid, candidates_of
from plframe_eval.validation.tuning.contest import Contest
from plframe_eval.validation.tuning.trials import Outcome, outcomes
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Wrapper


@dataclass(frozen=True)
class FittedTuned(FittedWrapper):
    """What `Tuned.fit` returns. It predicts with `model`, the winner refitted on all rows.

    Attributes
    ----------
    best_params
        The winner's parameters. Where several models were compared, `candidate` names it.
    selection_score
        The winner's mean over the splits. Having been picked for being high, it is optimistic: to learn how well the
        tuned model does, pass it to `cross_validate`.
    metric, higher_is_better
        The name and the direction of the metric that chose.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(6), "y": [0, 2, 4, 6, 8, 10], "fold": [0, 1] * 3})
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [0, 8]}, metric="mae")
    >>> tuned.fit(frame, features=["x"], target="y", folds="fold").scores.with_columns(pl.col("value").round(6)).rows()
    [(0, 0, 0.0), (0, 1, 0.0), (8, 0, 1.666667), (8, 1, 1.666667)]
    """

    best_params: dict[str, Any]
    selection_score: float
    metric: str
    higher_is_better: bool
    _scores: bytes = field(repr=False)
    _n_splits: int = field(repr=False)
    _best: int = field(repr=False)
    _repeats: int = field(default=1, repr=False)

    @property
    def scores(self) -> pl.DataFrame:
        """The parameters, `split, value`, candidate by candidate. A fit that failed has a null value."""
        return restored(self._scores)

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | self.best_params


@dataclass(frozen=True, eq=False)
class Tuned(Wrapper[FittedTuned]):
    """Scores every candidate on the same splits, and refits the best on all rows.

    On its own it uses the `folds=` of `fit`. Inside `cross_validate` or another model it sees only the training rows,
    and uses the folds that remain. A candidate that fails, or is undefined on a split where another is not, cannot
    win; a warning says so. Near ties go to the first.

    Parameters
    ----------
    model
        The model to vary; or a list of models, or `{name: model}`, to choose among.
    grid
        `{parameter: values}` for every combination, or a list of such dicts, where a value may also stand alone.
        `step__alpha` reaches into a pipeline or a stack, and `model__alpha` into a wrapper. For named models,
        `{name: grid}`.
    metric
        A name, or a `pe.metric`.
    rule
        "one_se" takes the simplest candidate within one standard error of the best. Simplest means of the first model
        listed, then the largest `alpha` or `prior_rows` or the smallest `C`, and otherwise the first in the grid.
    inner
        "dev" selects on one fold instead of on each in turn.
    inner_folds
        Any `folds=` value, applied to the training rows in place of the folds that remain. A warning says if it
        mixes groups or times that the outer folds keep apart.
    threshold, query
        For label and top-k metrics, as in `cross_validate`, whose own are the default.
    n_jobs
        How many fits run at once, on threads; -1 for one per core.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(20)}).with_columns(y=2 * pl.col("x") + 1)
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [100, 1, 0.01]}, metric="rmse")
    >>> tuned.fit(frame, features=["x"], target="y", folds=pe.kfold(4)).best_params
    {'alpha': 0.01}
    """

    model: ModelLike
    grid: Grid | None = None
    _: KW_ONLY
    metric: MetricLike
    rule: Literal["best", "one_se"] = "best"
    inner: Literal["cv", "dev"] = "cv"
    inner_folds: "Folds | None" = None
    threshold: float | None = None
    query: str | Sequence[str] | None = None
    n_jobs: int = 1
    _candidates: list[Candidate] = field(init=False, repr=False)
    _metric: Metric = field(init=False, repr=False)

    def __post_init__(self) -> None:
        with blamed("Tuned"):
            require_choice("Tuned", "rule", self.rule, ["best", "one_se"])
            super().__post_init__()
            if not all(isinstance(name, str) for name in as_list(self.query)):
                raise InputError("query= takes column names. Add a derived one as a column first.")
            metrics = resolve_metrics("Tuned", self.metric)
            if len(metrics) > 1:
                raise InputError("one metric chooses the winner. Pass the others to cross_validate.")
            object.__setattr__(self, "_metric", metrics[0])
            object.__setattr__(self, "_candidates", candidates_of(self.model, self.grid))
        warn_unused("Tuned", UNCUT, threshold=self.threshold is not None and not is_cut(self._metric))
        warn_unused(
            "Tuned", "unless the metric scores one list at a time", query=bool(self.query) and not metrics[0].per_query
        )

    @property
    def _held(self) -> list[Learner[Any]]:
        return [candidate.learner for candidate in self._candidates]

    def _needs(self) -> Needs:
        lacks = {
            "threshold": self.threshold is None and is_cut(self._metric),
            "query": self.query is None and self._metric.per_query,
        }
        own = replace(needs_of([self._metric], as_list(self.query)), queries=tuple(as_list(self.query)))
        return joint([replace(own, defaults=frozenset(filter(lacks.get, lacks))), super()._needs()])

    def _scorer(self, rows: FitRows) -> Scorer:
        threshold = rows.call.threshold if self.threshold is None else self.threshold
        return Scorer([self._metric], rows.task, threshold, tuple(map(str, as_list(self.query))) or rows.call.query)

    def _check(self, rows: FitRows) -> None:
        super()._check(rows)
        self._scorer(rows).check(self._outputs(), rows)

    def _split(self, rows: FitRows) -> tuple[FitRows, dict[Split, int]]:
        rows, splits = super()._split(rows)
        if self.rule == "one_se" and len(splits) < 2:
            raise InputError('rule="one_se" needs two inner splits or more for a standard error, and has only one.')
        return rows, splits

    def _outcomes(self, rows: FitRows, splits: Sequence[Split]) -> list[Sequence[Outcome]]:
        """For each split, each candidate's outcome."""
        learners, scorer = self._held, self._scorer(rows)

        def tried(splits: Sequence[Split]) -> list[Sequence[Outcome]]:
            return list(zip(*outcomes(learners, rows, splits, scorer, self.n_jobs), strict=True))

        if not recur(rows):
            return tried(splits)
        # One at a time, since fits that go together share their starting points, and so their last digits.
        return [once("outcomes", self, rows, split, lambda split: tried([split])[0]) for split in splits]

    def _fit(self, rows: FitRows) -> FittedTuned:
        rows, counts = self._split(rows)
        splits = list(counts)
        found = self._outcomes(rows, splits)
        if rows.split is None and self.inner == "cv" and isinstance(splits[0].layout, Drawn):
            # A draw that left no row out has its place among the scores.
            assert rows.plan is not None
            scored, splits = dict(zip(splits, found, strict=True)), list(rows.plan)
            found = [scored.get(split, [None] * len(self._candidates)) for split in splits]
        contest = Contest(self._candidates, splits, list(zip(*found, strict=True)), self._metric)
        best, score = contest.winner(simplest_within_one_se=self.rule == "one_se")
        rows.call.notes.extend([*contest.notes(), *self._scorer(rows).doubts()])
        winner, metric = self._candidates[best], self._metric
        fitted, table = winner.learner._fit(rows), stored(contest.table())
        chosen = dict(winner.params), score, metric.name, metric.higher_is_better
        return FittedTuned(fitted, *chosen, table, len(splits), best, contest.repeats)
