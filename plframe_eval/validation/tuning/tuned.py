"""`Tuned`, the model that chooses among candidates on inner splits.

Its arguments make a `Space` of candidates, each a model with one setting of its parameters. A `Search` scores them, and
its `Scoreboard` picks the winner. `FitRows` are the rows of one fit. The base class `Wrapper` settles their inner
splits in `_split`, or answers with a `Shortage` if too few folds remain. `Traits` say what a model reads and predicts.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, require_choice, require_count, show, warn_unused
from plframe_eval.inputs.columns import as_list
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, require_direction
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits, joint
from plframe_eval.models.learner import ENDLESS, Learner
from plframe_eval.models.predictor import stored
from plframe_eval.runtime.machine import usable_cores
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Shortage, Split, combined, enough
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.scoring import UNCUT, Scorer, is_cut, traits_of
from plframe_eval.validation.tuning.candidates import Candidate, Grid, is_real, params_frame, simplest_first
from plframe_eval.validation.tuning.fitted_tuned import FittedTuned
from plframe_eval.validation.tuning.racing import LEAST_SPLITS, Race
from plframe_eval.validation.tuning.scoreboard import Scoreboard, means_of
from plframe_eval.validation.tuning.search import Search
from plframe_eval.validation.tuning.selection_bias import N_SECTIONS, can_resample, cut_into_sections, selection_bias
from plframe_eval.validation.tuning.space import MOST_CANDIDATES, Space
from plframe_eval.validation.tuning.staleness import digest_of_rows
from plframe_eval.validation.tuning.storage import Storage, opened_study, require_optuna, require_storage
from plframe_eval.validation.tuning.trials import SplitScorer
from plframe_eval.validation.wrappers.wrapper import InnerSplits, Wrapper


@dataclass(frozen=True, eq=False)
class Tuned(Wrapper[FittedTuned]):
    """Hyperparameter search: scores candidates on the same splits, and refits the best on all the rows.

    On its own it uses the `folds=` of `fit`. Inside `cross_validate` or another model it sees only the training rows,
    and makes inner splits of those. The candidate with the best mean over the splits wins, and a near tie goes to the
    first. A candidate that fails, or is undefined on a split where another is not, cannot win. A warning names it, and
    the search goes on.

    Parameters
    ----------
    model
        The model to vary; or a list of models, or `{name: model}`, to choose among.
    space
        `{parameter: a list of values or a SciPy distribution}`, or a list of such dicts, where a value may also stand
        alone. `step__alpha` reaches into a pipeline or a stack, and `model__alpha` into a wrapper. For named models,
        `{name: its space}`.
    metric
        The metric that chooses: a name, or a `pe.metric`. Its options may be columns, or a `Learn`, which each inner
        split learns from its own training rows. `bias` is best at 0, so its absolute value on each split counts, under
        the name `|bias|`. A metric with no best value, such as `flag_rate`, is refused.
    n_candidates
        How many settings to draw. They depend on `seed` alone, and a larger number starts with the same ones. Without
        it or `time_budget`, every combination of the lists is tried, and a distribution or "tpe" is refused.
    time_budget
        Seconds after which no further candidate is started. The first always runs, one under way is finished, and the
        refit comes on top. Each fit of this model has the whole budget, so five outer splits take five times as long.
        How many candidates it reaches depends on the machine.
    search
        With "tpe", after ten random candidates Optuna's TPE sampler proposes each from the scores so far. A
        distribution is its prior, and a sorted list of numbers keeps its order.
    race
        Stop fitting a candidate once a paired test of its splits so far shows it behind the leader.
    storage
        A file's path, a database's URL or an Optuna storage. Each candidate's scores are saved when it finishes, so
        Ctrl-C loses only the one under way. The same code run again fits the rest, and ends as an unbroken search
        would. A `time_budget` then buys new candidates.
    seed
        For the draws, the order in which splits are raced, and the resamples of `corrected_score`.
    rule
        "one_se" takes the simplest candidate within one standard error of the best. The simplest is of the first model
        listed, then has the largest `alpha` or `prior_rows` or the smallest `C`, and is otherwise the first tried.
    inner
        "cv" tests each inner fold in turn. "dev" tests only one, which takes fewer fits.
    inner_folds
        Any `folds=` value, applied to the training rows in place of the inner splits that the outer folds give. It is
        refused if it mixes groups or times that the outer folds keep apart.
    threshold, query
        For label and top-k metrics, as in `cross_validate`, whose own are the default. A ranker learns from the lists
        of this `query` if the call has none.
    n_jobs
        How many fits run at once, on threads; -1 for one per core.

    Returns
    -------
    Tuned
        A model whose `fit` gives a `FittedTuned`: the refitted winner, and how every candidate did.

    See Also
    --------
    nested_cv : Measure how well the tuned model does.
    plot.tuning : Draw the scores against the parameters.

    Notes
    -----
    **Candidates.** No setting is fitted twice, so a small space ends the search early. Where there are several models
    or dicts, each is as likely to be drawn as another until it is used up. More than a million candidates are refused.
    The linear models share work among candidates that run together, so a plain grid or `n_candidates` is their quickest
    search. `Ridge` with `mse`, `rmse` or `r2` scores them all without predicting a row.

    **Optuna** is needed for "tpe" and `storage`; the extra is called `optuna`. With either, candidates run one after
    another, and `n_jobs` spreads only one candidate's splits.

    **Racing.** Every candidate gets three splits, drawn by `seed` (two, if there are only three). After those and after
    each further split, a candidate is dropped if a one-sided paired t-test at 5% shows it behind the leader. Under
    `rule="one_se"` it must be behind by more than the leader's standard error. If the leader fails later, the
    candidates dropped for it are taken up again. A race can drop a candidate that would have won narrowly. It saves
    most with many splits and clear differences: on ten folds, at most 70% of the fits. With `time_budget`, "tpe" or
    `storage`, each candidate races only those before it, so fewer are dropped.

    **Stored scores** are used again only for the same model, rows, splits and metric. One storage can therefore serve
    many searches and processes, and each outer split gets its own study in it.

    - Rows are compared by the values and types of every column that the call reads, and by the version of Polars.
    - Models and metrics are compared by their parameters, their library's version, and their code if it is yours. They
      must be picklable, though lambdas will do.
    - To notice other changes, such as to a helper module or a file, some stored candidates are fitted again on one
      split each: the best, the last, and one for each value of each parameter (of numbers, at most twice as many as
      there are splits). With code of your own, the best is fitted again on every split. If a score differs, the search
      starts afresh, so a model of your own needs a seed.
    - An edit that changes only candidates or splits outside that sample goes unnoticed. Use a new storage after one.
    - Failed fits are not saved, and are tried again.
    - In Optuna's own tools, a trial's parameters and scores are its user attributes.
    - On a Dask cluster, use a database that every worker reaches.

    References
    ----------
    Tsamardinos, Greasidou and Borboudakis (2018), Machine Learning 107, for `corrected_score`.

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
    space: Grid | None = None
    _: KW_ONLY
    metric: MetricLike
    n_candidates: int | None = None
    time_budget: float | None = None
    search: Literal["random", "tpe"] = "random"
    race: bool = False
    storage: Storage | None = None
    seed: int = 0
    rule: Literal["best", "one_se"] = "best"
    inner: Literal["cv", "dev"] = "cv"
    inner_folds: Folds | None = None
    threshold: float | None = None
    query: str | Sequence[str] | None = None
    n_jobs: int = 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Older pickles may have the space under the name `grid`.
        vars(self).update(state)
        if state.get("grid") is not None:
            vars(self)["space"] = state["grid"]

    def _check_arguments(self) -> None:
        """Refuse bad options and a bad space, and warn of options that have no effect."""
        require_choice("rule", self.rule, ["best", "one_se"])
        require_choice("search", self.search, ["random", "tpe"])
        require_choice("race", self.race, [False, True])
        require_count("seed", self.seed, least=0)
        if self.n_candidates is not None:
            require_count("n_candidates", self.n_candidates, least=1)
        if self.time_budget is not None and not (is_real(self.time_budget) and 0 < self.time_budget < math.inf):
            raise InputError(f"time_budget must be a number of seconds above 0; got {show(self.time_budget)}.")
        if self.race and self.inner == "dev":
            raise InputError('race=True compares candidates over several splits, and inner="dev" has only one.')
        if self.search == "tpe":
            if not (self.n_candidates or self.time_budget):
                raise InputError('search="tpe" needs n_candidates= or time_budget= to know when to stop.')
            require_optuna('search="tpe"')
        if self.storage is not None:
            require_storage(self.storage)
        if not all(isinstance(name, str) for name in as_list(self.query)):
            raise InputError("query= takes column names. Add a derived one as a column first.")
        metric = self._metric
        _ = self._candidates
        warn_unused(UNCUT, threshold=self.threshold is not None and not is_cut(metric))
        is_unused = bool(self.query) and not metric.per_query and not self._holds_lists
        warn_unused("unless the metric scores one list at a time", query=is_unused)

    @cached_property
    def _metric(self) -> Metric:
        """The one metric that chooses."""
        metric, *others = resolve_metrics(self.metric)
        if others:
            raise InputError("one metric chooses the winner. Pass the others to cross_validate.")
        if metric.best is None:
            require_direction(metric)
        return metric

    @cached_property
    def _space(self) -> Space:
        return Space.of(self.model, self.space)

    @property
    def _is_open_ended(self) -> bool:
        """Whether each fit finds its own candidates, as the time allows or as Optuna proposes them."""
        return self.time_budget is not None or self.search == "tpe"

    @property
    def _most(self) -> float:
        """How many candidates it tries, if time allows. It may be infinite."""
        return min(self.n_candidates or math.inf, self._space.size)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        """All the candidates; or if the search is open-ended, some that stand for them in the checks before a fit."""
        space = self._space
        if self._is_open_ended:
            return space.checked(space.examples())
        if self._most == math.inf:
            raise InputError("a distribution has no end of values. Pass n_candidates= or time_budget=.")
        if self._most > MOST_CANDIDATES:
            raise InputError(
                f"{self._most:,} candidates are more than the limit of {MOST_CANDIDATES:,}. "
                "Draw fewer with n_candidates=, or search for a time with time_budget=."
            )
        is_whole = self._most == space.size
        return space.checked(space.whole() if is_whole else islice(space.draws(self.seed), self.n_candidates))

    @cached_property
    def _distinct(self) -> list[Candidate]:
        """The first of the `_candidates` with each setting."""
        first: dict[Hashable, Candidate] = {}
        for candidate in self._candidates:
            first.setdefault(candidate.setting, candidate)
        return list(first.values())

    @property
    def _held(self) -> list[Learner[Any]]:
        return [candidate.learner for candidate in self._distinct]

    def _traits(self) -> Traits:
        """Those of the candidates and the metric. A threshold or a query that it lacks comes from `cross_validate`."""
        lacks = {
            "threshold": self.threshold is None and is_cut(self._metric),
            "query": self.query is None and self._metric.per_query,
        }
        query = tuple(as_list(self.query))
        scoring = replace(traits_of([self._metric], query), queries=query, defaults=frozenset(filter(lacks.get, lacks)))
        return joint([scoring, super()._traits()])

    def _scorer(self, rows: FitRows) -> Scorer:
        """The metric with its threshold and query: this model's, or else those of the call that the rows are from."""
        threshold = rows.threshold if self.threshold is None else self.threshold
        return Scorer([self._metric], rows.task, threshold, tuple(map(str, as_list(self.query))) or rows.query)

    @property
    def _holds_lists(self) -> bool:
        """Whether a candidate, such as a ranker, uses the call's query."""
        return "query" in super()._traits().defaults

    def _with_query(self, rows: FitRows) -> FitRows:
        """The rows with this model's query, if the candidates need one and the call has none."""
        if self.query and not rows.query and self._holds_lists:
            return replace(rows, query=tuple(map(str, as_list(self.query))))
        return rows

    def _check(self, rows: FitRows) -> None:
        rows = self._with_query(rows)
        super()._check(rows)
        if len({output.levels for output in super()._traits().outputs}) > 1:
            raise InputError(
                "the candidates must all predict the same quantiles, or none. Tune each kind on its own, and compare "
                "those with cross_validate."
            )
        self._scorer(rows).check(super()._traits().outputs, rows.table.source)

    def _split(self, rows: FitRows) -> InnerSplits | Shortage:
        """The inner splits, unless they are too few for the `rule`."""
        inner = super()._split(rows)
        if self.rule == "one_se" and not isinstance(inner, Shortage) and len(inner[1]) < 2:
            return Shortage('rule="one_se" needs two inner splits or more for a standard error, and has only one.')
        return inner

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """The most fits that the search and the refit can take."""
        if not self._is_open_ended:
            return super()._count_fits(rows)
        # Candidates yet to be found count as the one with most fits, and as sharing nothing with other outer splits.
        if isinstance(inner := self._split(rows.counting(shares=False)), Shortage):
            return inner
        rows, splits = inner
        most = int(min(self._most, ENDLESS))
        trainings = [enough(rows.planned(split)) for split in splits]
        return combined(lambda counts: most * sum(counts[:-1]) + counts[-1], map(self._most_fits, [*trainings, rows]))

    def _fit(self, rows: FitRows) -> FittedTuned:
        """Search, pick the winner, and refit it on all the rows."""
        rows, splits = enough(self._split(self._with_query(rows)))
        search = self._searched(rows, list(splits))
        board = search.scoreboard()
        tried = [trial.candidate for trial in board.trials]
        preference = None
        if self.rule == "one_se":
            preference = simplest_first(tried, [branch.name for branch in self._space.branches])
        best, margin = board.winner(preference)
        rows.notes.extend(f"a candidate failed and cannot win: {failure}" for failure, _ in board.failures.values())
        rows.notes.extend(search.fits.scorer.threshold_notes())
        score = float(means_of(board.values[[best]])[0])
        bias = selection_bias(board, best, preference or range(len(tried)), margin, search.race, self.seed)

        # A setting that the grid lists twice is tried once, but is in the table twice.
        positions = {candidate.setting: at for at, candidate in enumerate(tried)}
        listed = [positions[candidate.setting] for candidate in (tried if self._is_open_ended else self._candidates)]
        first_place = np.unique(listed, return_index=True)[1]
        seconds = [sum(score.seconds for score in trial.scores.values()) for trial in board.trials]
        table = self._table(rows, board, listed)
        return FittedTuned(
            tried[best].learner._fit(search.fits.rows),
            best_params=dict(tried[best].params),
            selection_score=score,
            corrected_score=None if bias is None else score - board.sign * bias,
            metric=board.metric_name,
            higher_is_better=board.sign > 0,
            _scores=stored(table),
            _n_splits=table.height // len(listed),
            _best=int(first_place[best]),
            _repeats=board.repeats,
            _seconds=dict(zip(first_place.tolist(), seconds, strict=True)),
            _dropped=tuple(first_place[board.sound & ~board.finished].tolist()),
        )

    def _searched(self, rows: FitRows, splits: Sequence[Split]) -> Search:
        """The search on these splits, run to its end."""
        scorer = self._scorer(rows)
        # Where the test sets cannot be resampled, `corrected_score` needs the scores of sections of them. Those take
        # time, which a fit inside another model or `cross_validate` would spend for nobody.
        in_sections = rows.split is None and not can_resample(splits)
        if in_sections:
            rows, splits = cut_into_sections(rows, splits, scorer.query)
        fits = SplitScorer(rows, splits, scorer, N_SECTIONS if in_sections else 0, self.n_jobs)
        with ExitStack() as closing:
            study = None
            if self.storage is not None:
                digest = digest_of_rows(rows, splits, scorer, rows.threshold, rows.query, in_sections)
                study = closing.enter_context(opened_study(self.storage, digest, bool(self._metric.higher_is_better)))
            search = Search(self, fits, self._race(rows, splits), study)
            most = int(self._most) if self._most < ENDLESS else None
            if not (study or self._is_open_ended):
                search.enter(self._distinct)
            elif not search.run(self._batches(search), most, self.time_budget) and study:
                study.retire()
                search.run(self._batches(search), most, self.time_budget)
        return search

    def _race(self, rows: FitRows, splits: Sequence[Split]) -> Race | None:
        """The race over these splits, if one was asked for and they are enough."""
        if self.race and len(splits) >= LEAST_SPLITS:
            # In time order the first splits would favour whatever suits few training rows.
            order = np.random.default_rng(self.seed).permutation(len(splits)).tolist()
            return Race(order, spares_near=self.rule == "one_se")
        # The first of some forward splits always have few before them, which deserves no warning.
        if self.race and not (rows.split and isinstance(splits[0].layout, Forward)):
            rows.notes.append(f"race=True has no effect with fewer than {LEAST_SPLITS} splits. Leave it out.")
        return None

    def _batches(self, search: Search) -> Iterator[list[Candidate]]:
        """One candidate at a time; or where none waits for another's scores, as many as keep the threads busy."""
        size = 1
        if not self._is_open_ended:
            candidates = iter(self._distinct)
        elif self.search == "tpe":
            candidates = search.proposals(self._space, self.seed)
        else:
            candidates = map(self._space.at, self._space.draws(self.seed))
            if not (search.study or self.race):
                size = math.ceil((usable_cores() if self.n_jobs == -1 else self.n_jobs) / len(search.fits.splits))
        candidates = islice(candidates, self.n_candidates)
        while batch := list(islice(candidates, size)):
            yield batch

    def _table(self, rows: FitRows, board: Scoreboard, listed: list[int]) -> pl.DataFrame:
        """`FittedTuned.scores`: the parameters and `split, value` of the trials at the positions `listed`."""
        values = board.values[listed]
        if rows.plan and rows.split is None and self.inner == "cv" and isinstance(board.splits[0].layout, Drawn):
            # A bootstrap draw that left no row out was not tried, but keeps its number.
            values = np.full((len(listed), len(rows.plan)), np.nan)
            values[:, [split.index for split in board.splits]] = board.values[listed]
        trial, split = np.divmod(np.arange(values.size), values.shape[1])
        params = params_frame([board.trials[at].candidate.params for at in listed], ["split", "value"])
        scores = [pl.Series("split", split, pl.Int32), pl.Series("value", values.ravel(), nan_to_null=True)]
        return pl.DataFrame([*(column.gather(trial) for column in params), *scores])
