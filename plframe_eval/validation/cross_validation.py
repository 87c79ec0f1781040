"""Cross-validation: every model, fitted on each split's training rows and scored on its test rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, get_args

import polars as pl

from plframe_eval.errors import InputError, bare, counted, public, require_choice, require_level, show
from plframe_eval.inputs.columns import Column, Columns, as_list, name_of, require_free_names
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.selectors import expanded
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.loading import Arguments
from plframe_eval.models.learner import announcing, blamed, warn_each
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation import jobs
from plframe_eval.validation.assembly import OWN_COLUMNS, Tested, assembled
from plframe_eval.validation.dependence import Dependence
from plframe_eval.validation.fits import Fits, each_result, named_models, prepared, training_scores
from plframe_eval.validation.importance import KeptModels
from plframe_eval.validation.nesting import predicted
from plframe_eval.validation.result import CrossValidation, FitError
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.setting import Audit, Setting, without_rows
from plframe_eval.validation.split_intervals import SplitMethod
from plframe_eval.validation.tuning.candidates import Grid
from plframe_eval.validation.tuning.storage import Storage
from plframe_eval.validation.tuning.tuned import Tuned

if TYPE_CHECKING:
    from distributed import Client
# A warning comes once the largest split tests this many times the rows of the smallest.
_UNEVEN = 10


@public
def cross_validate(
    frame: Frame,
    models: ModelLike | Mapping[str, ModelLike],
    *,
    features: Columns | Mapping[str, Columns] | None = None,
    target: Column,
    folds: Folds,
    metrics: MetricLike | Sequence[MetricLike],
    keep: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    threshold: float | None = None,
    query: Columns | None = None,
    missing: Missing = "raise",
    ci: float = 0.95,
    method: SplitMethod = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
    keep_models: bool = False,
    train_scores: bool = False,
    on_failure: Literal["raise", "warn"] = "raise",
    n_jobs: int = 1,
    client: "Client | None" = None,
) -> CrossValidation:
    """Score models on the same splits, never on a row that helped to fit or select them.

    `Tuned` and the other wrappers get only a split's training rows, and split those by the folds that remain.
    Columns, metrics and the depth of nesting are checked before anything is fitted.

    Parameters
    ----------
    frame
        Eager or lazy. The results are eager.
    models
        One model or `{name: model}`: ours, scikit-learn-style estimators, your own `Model`, or an expression of each
        row's columns other than the target, such as `pl.col("last_week")`.
    features
        Columns, or `{name: columns}`, which with one model compares sets of features. An expression may read only its
        own row; put steps that learn in a pipeline. A selector leaves out the weight, fold, strata and query columns,
        and those that the target is computed from.
    target
        Numbers or class labels.
    folds
        A column or expression of fold ids, of train/dev/test names or of dates; a list of them; or a scheme.
    metrics
        Names, or what `pe.metric` returns.
    keep
        More columns for `predictions`.
    sample_weight
        Weighs both the fits and the scores.
    pos_label
        The positive one of two classes, unless they are Booleans, 0/1 or -1/+1.
    threshold
        Turns two-class predictions into labels for the label metrics. A `Thresholded` model uses its own.
    query
        Whose list each row is in, for top-k metrics.
    missing
        "drop" leaves out the rows that lack a target or a weight. Missing features are up to each model.
    ci
        The level of the summary's interval.
    method
        For that interval and for `compare`. "auto" uses the out-of-fold rows, and allows for the groups and the time
        that `folds` names. "nadeau_bengio" uses the splits' scores alone, which is quicker and far less reliable.
    cluster, time
        For the intervals, as in `evaluate`: which rows belong together, and when each is from. They are needed only
        where `folds` does not name them, as a stored column does not. They change no split.
    keep_models
        Keeps each fit in `models`, which `importance` needs.
    train_scores
        Also scores each fit on its own training rows, in `train_scores`.
    on_failure
        A fit that fails is an `InputError` that names the model and the split. Its cause is the model's own error, and
        its `partial` is the result of the fits that finished. With "warn", that split scores null and the others go on.
        The `KeyboardInterrupt` of Ctrl-C has a `partial` too.
    n_jobs
        How many fits run at once, on threads; -1 for one per core. The results are the same.
    client
        A `dask.distributed.Client` on which to run the fits. Each worker gets the columns that the models use.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> cv = pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")
    >>> cv.predictions.rows()[:2]
    [(0, 0, 'Baseline', 10, 30.0), (1, 1, 'Baseline', 20, 20.0)]
    """
    require_choice("keep_models", keep_models, [True, False])
    require_choice("train_scores", train_scores, [True, False])
    require_choice("on_failure", on_failure, ["raise", "warn"])
    require_choice("method", method, get_args(SplitMethod))
    require_level(ci)
    jobs.require_jobs(n_jobs, client)
    learners, columns = named_models(models, features)
    arguments = Arguments(columns, target, folds, sample_weight, pos_label, query, keep, threshold, missing)
    arguments = replace(arguments, on_cluster=client is not None, also_read=[*as_list(cluster), *as_list(time)])
    fits, scorer = prepared(frame, learners, metrics, arguments)
    rows, names = fits.any_rows, {name: one.task.features for name, one in fits.rows.items()}
    backtest = folds if isinstance(folds, ForwardSplits) and folds.horizon is not None else None
    outputs = {name: learner._outputs() for name, learner in learners.items()}
    added = [name for output in chain.from_iterable(outputs.values()) for name in output.extras]
    given = [target, sample_weight, *expanded(rows.call.frame, query), *scorer.option_columns]
    _require_free_names(rows.call.keep, given, scorer.names, added + ["origin", "horizon"] * bool(backtest))

    dependence = None
    if method == "auto":
        every_row = Source(rows.call.frame, fits.plan.height)
        dependence = Dependence.of(rows.call.frame, folds, fits.plan, rows.call.keep)
        dependence = dependence.as_told(every_row, cluster, time)
    elif cluster is not None or time is not None:
        raise InputError('method="nadeau_bengio" cannot allow for cluster= or time=. Leave method= out.')

    notes = list(scorer.doubts())
    splits, tests = fits.usable_splits(notes), _Tests(fits, keep_models, scorer if train_scores else None)
    with announcing(sum(splits.values())):
        tested, failure = tests.run(list(splits), n_jobs, client, notes if on_failure == "warn" else None)
    plan = without_rows(fits.plan, pl.DataFrame(height=fits.plan.height).lazy())
    audit = Audit(rows.table, list(dict.fromkeys(chain.from_iterable(names.values()))), folds, plan)
    setting = Setting(scorer.task, names, tuple(scorer.metrics), threshold, rows.call.query, ci, plan, audit)
    result = assembled(tested, rows, scorer, setting, backtest, dependence, learners, train_scores=train_scores)
    if fitted := {job: one.fitted for job, one in tested.items() if one.fitted is not None}:
        result = replace(result, _kept=KeptModels(fitted, outputs, _derived(arguments)))
    if not any(isinstance(split.layout, Drawn) for split in plan):
        notes += _uneven([one.predictions.height for one in tested.values()])
    warn_each(notes + [f"{show(name)}: {note}" for (name, _), one in tested.items() for note in one.notes])
    if failure is not None:
        vars(failure)["partial"] = result
        advice = (
            'To go on, pass on_failure="warn"' if isinstance(failure, FitError) else "At a prompt, see sys.last_value"
        )
        failure.add_note(f"The fits that finished are in this error's .partial. {advice}.")
        raise failure
    return result


@public
def nested_cv(
    frame: Frame,
    model: ModelLike,
    grid: Grid | None = None,
    *,
    space: Grid | None = None,
    metric: MetricLike | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    n_candidates: int | None = None,
    time_budget: float | None = None,
    search: Literal["random", "tpe"] = "random",
    race: bool = False,
    storage: "Storage | None" = None,
    seed: int = 0,
    rule: Literal["best", "one_se"] = "best",
    inner: Literal["cv", "dev"] = "cv",
    inner_folds: "Folds | None" = None,
    **options: Any,
) -> CrossValidation:
    """Short for `cross_validate(frame, Tuned(model, grid, ...), ...)`: each split tunes on its training rows alone.

    Parameters
    ----------
    metric, metrics
        The metric that chooses, and those that are reported. Either may be left out: the first of `metrics` chooses.
    model, grid, space, n_candidates, time_budget, search, race, storage, seed, rule, inner, inner_folds
        As for `Tuned`.
    **options
        `features`, `target`, `folds` and the other arguments of `cross_validate`.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(30)}).with_columns(y=2 * pl.col("x"))
    >>> grid = {"alpha": [1, 100]}
    >>> pe.nested_cv(frame, pe.Ridge(), grid, metric="mse", features=["x"], target="y", folds=pe.kfold(3)).params.rows()
    [('Tuned', 0, 1), ('Tuned', 1, 1), ('Tuned', 2, 1)]
    """
    reported = resolve_metrics(next((given for given in (metrics, metric) if given is not None), []))
    chooser = reported[0] if metric is None else metric
    tuned = Tuned(
        model,
        grid,
        space=space,
        metric=chooser,
        n_candidates=n_candidates,
        time_budget=time_budget,
        search=search,
        race=race,
        storage=storage,
        seed=seed,
        rule=rule,
        inner=inner,
        inner_folds=inner_folds,
    )
    return cross_validate(frame, tuned, metrics=reported, **options)


@dataclass(frozen=True)
class _Tests:
    """Each model's fit on each split, and its predictions of the test rows. `train_scorer` is for `train_scores`."""

    fits: Fits
    keeps_models: bool
    train_scorer: Scorer | None

    def run(
        self, splits: Sequence[Split], n_jobs: int, client: "Client | None", failures: list[str] | None
    ) -> tuple[dict[tuple[str, int], Tested], FitError | KeyboardInterrupt | None]:
        """The fits that finished, and the failure or Ctrl-C that ended them. Given `failures`, it notes them there."""
        work = [(name, split.index) for name in self.fits.learners for split in splits]
        step, finished = _Tests.test if failures is None else _Tests.attempt, dict[tuple[str, int], Tested | str]()
        messages: list[str] = []
        stop: FitError | KeyboardInterrupt | None = None
        try:
            with closing(each_result(step, self, work, n_jobs, client, finished)) as results:
                for job, result in zip(work, results, strict=True):
                    if not isinstance(result, Tested):
                        messages.append(result if isinstance(result, str) else f"{self._failed(job)}: {result}")
                    if messages and failures is None:
                        raise FitError(f"{messages[0]}")
        except (FitError, KeyboardInterrupt) as error:
            stop = error
        tested = {job: fit for job in work if isinstance(fit := finished.get(job), Tested)}
        if not tested:
            raise stop or FitError(f"every fit failed. The first: {messages[0]}")
        if failures is not None:
            failures += [f"{message} Its scores there are null." for message in messages]
        return tested, stop

    def _failed(self, job: tuple[str, int]) -> str:
        name, index = job
        return f"the model {show(name)} failed on split {index} ({self.fits.plan[index].label})"

    def test(self, job: tuple[str, int]) -> Tested:
        name, split = job[0], self.fits.plan[job[1]]
        rows = self.fits.with_own_notes(name)
        try:
            with blamed(self._failed(job)):
                train, started = rows.part(split, "fit"), perf_counter()
                fitted = self.fits.learners[name]._fit(train)
                fitted_at = perf_counter()
                made = predicted(fitted, rows.part(split, "test"))
                seconds = fitted_at - started, perf_counter() - fitted_at
                scores = None if self.train_scorer is None else training_scores(fitted, train, self.train_scorer)
        except InputError as error:
            raise FitError(str(error)) from error.__cause__
        if self.keeps_models and rows.task.categories:
            fitted._note_categories(rows.task.categories)
        return Tested(made, fitted._choices(), rows.call.notes, seconds, scores, fitted if self.keeps_models else None)

    def attempt(self, job: tuple[str, int]) -> Tested | str:
        """As `test`, with the message of a failure in place of its error."""
        try:
            return self.test(job)
        except FitError as error:
            return f"{bare(error).rstrip('.')}."


def _require_free_names(
    kept: Sequence[Column], given: Sequence[Column | None], carried: Sequence[str], extras: Sequence[str]
) -> None:
    """A kept column may be one that is carried anyway, but not another of the same name."""
    own = [*OWN_COLUMNS, *extras]
    if taken := [name for name in carried if name in own]:
        raise InputError(f"the results have their own {show(taken[0])}. Pass that column under an .alias().")
    again = [one for one in given if isinstance(one, str)]
    names = [name_of(one) for one in kept if not (isinstance(one, str) and one in again)]
    require_free_names("keep", names, [*own, *carried])


def _derived(arguments: Arguments) -> list[pl.Expr]:
    """The features and the target that are computed, not merely selected."""
    columns = [*(one for listed in arguments.features.values() for one in as_list(listed)), arguments.target]
    found = {name_of(one): one for one in columns if isinstance(one, pl.Expr) and not one.meta.is_column_selection()}
    return list(found.values())


def _uneven(sizes: Sequence[int]) -> Iterator[str]:
    """A warning if the numbers of test rows differ so much that a plain mean over the splits wastes most of them."""
    fewest, most = min(filter(None, sizes), default=0), max(sizes)
    if most >= _UNEVEN * fewest > 0:
        yield (
            f"the splits test from {fewest:,} to {counted(most, 'row')}, but each counts alike in the summary's mean, "
            "so its interval is wider than it need be. Look at the summary's pooled, or make the folds more even."
        )
