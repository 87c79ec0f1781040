"""Choosing among candidates on inner splits."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from plframe_eval.errors import InputError, concerning, require_choice, require_count, show, warn_unused
from plframe_eval.inputs.columns import as_list
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, require_direction
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs, joint
from plframe_eval.models.learner import ENDLESS, Learner
from plframe_eval.models.predictor import stored
from plframe_eval.runtime.machine import usable_cores
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import Shortage, combined, enough
from plframe_eval.validation.scoring import UNCUT, Scorer, is_cut, needs_of
from plframe_eval.validation.tuning.candidates import Candidate, Grid, distinct, is_real, simplest_first
from plframe_eval.validation.tuning.contest import Contest, means_of
from plframe_eval.validation.tuning.digests import study_name
from plframe_eval.validation.tuning.fitted_tuned import FittedTuned
from plframe_eval.validation.tuning.luck import are_units, luck
from plframe_eval.validation.tuning.racing import LEAST_SPLITS, Race
from plframe_eval.validation.tuning.scored_blocks import cut_into_blocks
from plframe_eval.validation.tuning.search import Search
from plframe_eval.validation.tuning.space import MOST_CANDIDATES, Space, checked, named_models
from plframe_eval.validation.tuning.storage import Storage, opened, require_optuna, require_storage
from plframe_eval.validation.tuning.tpe import proposals
from plframe_eval.validation.wrappers.wrapper import Wrapper

_RANDOM_SCORES = (
    "storage= has no effect, as the model scores differently on each fit, so an edit to your code could not be told "
    "from chance. Give the model a seed."
)


@dataclass(frozen=True, eq=False)
class Tuned(Wrapper[FittedTuned]):
    """Scores candidates on the same splits, and refits the best on all rows. No setting is fitted twice.

    On its own it uses the `folds=` of `fit`. Inside `cross_validate` or another model it sees only the training rows,
    and uses the folds that remain. A candidate that fails, or is undefined on a split where another is not, cannot
    win; a warning says so. Near ties go to the first.

    Parameters
    ----------
    model
        The model to vary; or a list of models, or `{name: model}`, to choose among.
    grid, space
        Two names for one argument: `{parameter: a list of values or a SciPy distribution}`, or a list of such dicts,
        where a value may also stand alone. `step__alpha` reaches into a pipeline or a stack, and `model__alpha` into a
        wrapper. For named models, `{name: grid}`.
    metric
        A name, or a `pe.metric`. One whose best value is at neither end, as `bias` is, counts by its distance from that
        value on each split.
    n_candidates
        How many settings to draw. Without it or `time_budget`, every combination of the lists is tried.
    time_budget
        Seconds, for each fit of this model, after which no further candidate is started. Refitting comes on top.
    search
        "tpe" lets Optuna propose each candidate from the scores of those before it.
    race
        Stop fitting a candidate once a paired test of its splits so far shows it behind the leader.
    storage
        A file's path, a database's URL or an Optuna storage. Each candidate's scores are saved there when it finishes,
        and are used again by any fit of the same model, rows, splits and metric, once a few have been computed again
        and found unchanged.
    seed
        For the draws, the order in which splits are raced, and the resamples of `corrected_score`.
    rule
        "one_se" takes the simplest candidate within one standard error of the best. Simplest means of the first model
        listed, then the largest `alpha` or `prior_rows` or the smallest `C`, and otherwise the first in the grid.
    inner
        "dev" selects on one fold instead of on each in turn.
    inner_folds
        Any `folds=` value, applied to the training rows in place of the folds that remain. It is refused if it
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
    >>> from scipy.stats import loguniform
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": loguniform(0.01, 100)}, metric="rmse", n_candidates=8, race=True)
    >>> tuned.fit(frame, features=["x"], target="y", folds=pe.kfold(5)).leaderboard.height
    8
    """

    model: ModelLike
    grid: Grid | None = None
    _: KW_ONLY
    space: Grid | None = None
    metric: MetricLike
    n_candidates: int | None = None
    time_budget: float | None = None
    search: Literal["random", "tpe"] = "random"
    race: bool = False
    storage: "Storage | None" = None
    seed: int = 0
    rule: Literal["best", "one_se"] = "best"
    inner: Literal["cv", "dev"] = "cv"
    inner_folds: "Folds | None" = None
    threshold: float | None = None
    query: str | Sequence[str] | None = None
    n_jobs: int = 1
    # All the candidates; or, where each fit finds its own in the `_open_space`, some that stand for them.
    _candidates: list[Candidate] = field(init=False, repr=False)
    _open_space: Space | None = field(default=None, init=False, repr=False)
    _metric: Metric = field(init=False, repr=False)

    def __post_init__(self) -> None:
        with concerning("Tuned"):
            require_choice("rule", self.rule, ["best", "one_se"])
            super().__post_init__()
            self._check_search()
            if not all(isinstance(name, str) for name in as_list(self.query)):
                raise InputError("query= takes column names. Add a derived one as a column first.")
            metrics = resolve_metrics(self.metric)
            if len(metrics) > 1:
                raise InputError("one metric chooses the winner. Pass the others to cross_validate.")
            if metrics[0].best is None:
                require_direction(metrics[0])
            object.__setattr__(self, "_metric", metrics[0])
            space = Space.of(self.model, self.grid if self.space is None else self.space)
            if self.time_budget is not None or self.search == "tpe":
                object.__setattr__(self, "_open_space", space)
            object.__setattr__(self, "_candidates", checked(self._known_in(space)))
            warn_unused(UNCUT, threshold=self.threshold is not None and not is_cut(self._metric))
        warn_unused("unless the metric scores one list at a time", query=bool(self.query) and not metrics[0].per_query)

    def _check_search(self) -> None:
        require_choice("search", self.search, ["random", "tpe"])
        require_choice("race", self.race, [False, True])
        require_count("seed", self.seed, least=0)
        if self.grid is not None and self.space is not None:
            raise InputError("grid= and space= are two names for one argument. Pass one of them.")
        if self.n_candidates is not None:
            require_count("n_candidates", self.n_candidates, least=1)
        if self.time_budget is not None and not (is_real(self.time_budget) and 0 < self.time_budget < math.inf):
            raise InputError(f"time_budget must be a number of seconds above 0; got {show(self.time_budget)}.")
        if self.race and self.inner == "dev":
            raise InputError('race=True compares candidates over several splits, and inner="dev" has only one.')
        if self.search == "tpe":
            if self.n_candidates is None and self.time_budget is None:
                raise InputError('search="tpe" needs n_candidates= or time_budget= to know when to stop.')
            require_optuna('search="tpe"')
        if self.storage is not None:
            require_storage(self.storage)

    def _known_in(self, space: Space) -> Iterator[Candidate]:
        if self._open_space is not None:
            return space.examples()
        count = min(self.n_candidates or math.inf, space.size)
        if count == math.inf:
            raise InputError("a distribution has no end of values. Pass n_candidates= or time_budget=.")
        if count > MOST_CANDIDATES:
            raise InputError(
                f"{count:,} candidates are more than the limit of {MOST_CANDIDATES:,}. "
                "Draw fewer with n_candidates=, or search for a time with time_budget=."
            )
        if count == space.size:
            return space.whole()
        return map(space.at, islice(space.draws(self.seed), self.n_candidates))

    @property
    def _held(self) -> list[Learner[Any]]:
        return [candidate.learner for candidate in self._distinct]

    @cached_property
    def _distinct(self) -> list[Candidate]:
        return distinct(self._candidates)

    @property
    def _most(self) -> int | None:
        """How many candidates it tries, if time allows."""
        if self._open_space is None:
            return len(self._distinct)
        most = min(self.n_candidates or math.inf, self._open_space.size)
        return int(most) if most < ENDLESS else None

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

    def _split(self, rows: FitRows) -> tuple[FitRows, dict[Split, int]] | Shortage:
        found = super()._split(rows)
        if self.rule == "one_se" and not isinstance(found, Shortage) and len(found[1]) < 2:
            return Shortage('rule="one_se" needs two inner splits or more for a standard error, and has only one.')
        return found

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        if self._open_space is None:
            return super()._count_fits(rows)
        # Candidates that are yet to be found count as the dearest, and as sharing nothing with other outer splits.
        if isinstance(found := self._split(replace(rows, call=replace(rows.call, counted=None))), Shortage):
            return found
        (rows, splits), most = found, self._most or ENDLESS
        parts = [*(rows.part(split, "fit") for split in splits), rows]
        return combined(lambda counts: most * sum(counts[:-1]) + counts[-1], map(self._dearest, parts))

    def _fit(self, rows: FitRows) -> FittedTuned:
        rows, counts = enough(self._split(rows))
        search = self._searched(rows, list(counts))
        contest = search.contest()
        tried = [trial.candidate for trial in contest.trials]
        preference = simplest_first(tried, list(named_models(self.model))) if self.rule == "one_se" else None
        best, margin = contest.winner(preference)
        rows.call.notes.extend([*contest.notes(), *search.scorer.doubts()])

        score = float(means_of(contest.values[[best]])[0])
        lucky = luck(contest, best, preference or range(len(tried)), margin, search.race, self.seed)
        # A setting that the grid lists twice is in the table twice.
        positions = {one.setting: at for at, one in enumerate(tried)}
        listed = [positions[one.setting] for one in (self._candidates if self._open_space is None else tried)]
        first = {at: place for place, at in reversed(list(enumerate(listed)))}
        places, n_places = self._places(rows, contest)
        return FittedTuned(
            tried[best].learner._fit(search.rows),
            best_params=dict(tried[best].params),
            selection_score=score,
            corrected_score=None if lucky is None else score - contest.sign * lucky,
            metric=contest.metric,
            higher_is_better=contest.sign > 0,
            _scores=stored(contest.table(listed, places, n_places)),
            _n_splits=n_places,
            _best=first[best],
            _repeats=contest.repeats,
            _seconds={first[at]: trial.seconds for at, trial in enumerate(contest.trials)},
            _dropped=tuple(first[at] for at in (contest.sound & ~contest.finished).nonzero()[0].tolist()),
        )

    def _searched(self, rows: FitRows, splits: Sequence[Split]) -> Search:
        scorer, sign, race = self._scorer(rows), 1 if self._metric.higher_is_better else -1, self._race(rows, splits)
        # Scoring blocks takes time, which a fit inside another model or `cross_validate` would spend for nobody.
        in_blocks = rows.split is None and not are_units(splits)
        if in_blocks:
            rows, splits = cut_into_blocks(rows, splits, scorer.query)
        with (
            nullcontext()
            if self.storage is None
            else opened(self.storage, study_name(rows, splits, scorer, has_blocks=in_blocks), sign)
        ) as study:
            search = Search(self, rows, splits, scorer, sign, self.n_jobs, in_blocks, race, study)
            if self._open_space is None and study is None:
                search.enter(self._distinct)
            else:
                search.run(self._batches(search), self._most, self.time_budget)
            if (checks := search.checks) is not None and checks.is_stale:
                checks.study.retire()
                rows.call.notes.extend([_RANDOM_SCORES] if checks.is_random else [])
                search = replace(search, trials=[])
                search.run(self._batches(search), self._most, self.time_budget)
        return search

    def _race(self, rows: FitRows, splits: Sequence[Split]) -> Race | None:
        if self.race and len(splits) >= LEAST_SPLITS:
            return Race.over(len(splits), self.seed, spares_near=self.rule == "one_se")
        # The first of some forward splits always have few before them.
        if self.race and not (rows.split is not None and isinstance(splits[0].layout, Forward)):
            rows.call.notes.append(f"race=True has no effect with fewer than {LEAST_SPLITS} splits. Leave it out.")
        return None

    def _batches(self, search: Search) -> Iterator[list[Candidate]]:
        """One candidate at a time; or where none waits for another's scores, as many as keep the threads busy."""
        space, size = self._open_space, 1
        if space is None:
            found = iter(self._distinct)
        elif self.search == "tpe":
            found = proposals(space, self.seed, search.contest)
        else:
            found = map(space.at, space.draws(self.seed))
            if self.storage is None and not self.race:
                size = math.ceil((usable_cores() if self.n_jobs == -1 else self.n_jobs) / len(search.splits))
        found = islice(found, self.n_candidates)
        while batch := list(islice(found, size)):
            yield batch

    def _places(self, rows: FitRows, contest: Contest) -> tuple[list[int], int]:
        """Each split's number in `scores`, and how many there are: a draw that left no row out has one too."""
        if rows.split is None and self.inner == "cv" and isinstance(contest.splits[0].layout, Drawn):
            assert rows.plan is not None
            return [split.index for split in contest.splits], len(rows.plan)
        return list(range(len(contest.splits))), len(contest.splits)
