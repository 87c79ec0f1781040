"""Cross-validation: every model, fitted on each split's training rows and scored on its test rows.

`cross_validate` takes five steps: load and check, plan the splits, fit, assemble the predictions, and score them.
`Fits` holds the models with their rows and metrics, and does the first three. A `FitJob` is one model on one split, and
`FitRows` are the rows on one side of that split. A `Dependence` says which rows belong together, for the intervals.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, get_args

from plframe_eval.errors import InputError, counted, public, require_choice, require_level, show
from plframe_eval.inputs.columns import Column, Columns, as_list, expanded, name_of, require_free_names
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.learner import announcing, warn_each
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, note_categories
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.plan import Source
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.resolve import with_whole_lists
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.assembly import Tested, assembled, scored
from plframe_eval.validation.dependence import Dependence
from plframe_eval.validation.fits import FitJob, Fits
from plframe_eval.validation.jobs import require_jobs
from plframe_eval.validation.result import CrossValidation, FitError
from plframe_eval.validation.runs.fit_database import is_path
from plframe_eval.validation.runs.row_checksums import RowChecksums
from plframe_eval.validation.runs.stored_fits import StoredFits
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
    metrics: MetricLike | Sequence[MetricLike] | None = None,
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
    storage: str | os.PathLike[str] | None = None,
    n_jobs: int = 1,
    client: Client | None = None,
) -> CrossValidation:
    """Cross-validate models on the same splits. No row is scored by a model that it helped to fit or select.

    `Tuned` and the other wrappers get only a split's training rows, and make their inner splits of those. Columns,
    metrics and the depth of nesting are checked before anything is fitted.

    Parameters
    ----------
    frame
        Eager or lazy, or a dict of arrays as for `evaluate`. The results are eager. If the dict has a matrix "X", then
        `features="X"` stands for its columns, which are named X_0, X_1 and so on. A frame in the dict keeps its own
        column names.
    models
        One model or `{name: model}`: ours, scikit-learn-style estimators, your own `Model`, or an expression of each
        row's columns other than the target, such as `pl.col("last_week")`.
    features
        Columns, or `{name: columns}`, which with one model compares sets of features. An expression may read only its
        own row. One that reads other rows, such as a mean or a rank, would learn from test rows and is refused: put it
        in a `Pipeline`. The notes say what a selector such as `pl.exclude("y")` takes.
    target
        Numbers or class labels.
    folds
        A column or expression of fold ids, of train/dev/test names or of dates; a list of those; or a scheme such as
        `forward_splits`. A number such as 5 means `kfold(5)`, which is shuffled, and is stratified if the models or
        metrics take the target as classes. With `query`, it means `kfold(5, group=query)`, so that each list stays
        whole. For a scikit-learn splitter, or `(train, test)` pairs of row numbers, see `from_splitter`.
    metrics
        Names, or what `pe.metric` returns. The default is the usual metrics for what the models predict, as in
        `evaluate`, or "pinball" for quantiles. Name the metrics if the target has a few whole numbers and the only
        models are a `Baseline`, an expression or your own `Model`: those do not say whether the numbers are classes.
    keep
        More columns to copy into the result's `predictions`.
    sample_weight
        Weighs both the fits and the scores.
    pos_label
        The positive one of two classes, unless they are Booleans, 0/1 or -1/+1.
    threshold
        Turns two-class predictions into labels for the label metrics. A `Thresholded` model uses its own. With more
        than two classes, the label metrics use the most probable class.
    query
        The column that says which list each row is in, such as a user, for top-k metrics and for rankers such as
        `LGBMRanker`. Only test rows are ranked, which flatters even a random score if users chose those rows: see
        `candidates`.
    missing
        "drop" leaves out the rows that lack a target, a weight or a query. Missing features are up to each model.
    ci
        The level of the summary's interval.
    method
        How that interval and the tests of `CrossValidation.compare` are made. "auto" uses the out-of-fold rows, and
        allows for the groups and the time that `folds` names. "nadeau_bengio" uses the splits' scores alone, which is
        quicker and far less reliable.
    cluster, time
        For the intervals, as in `evaluate`: which rows belong together, and when each is from. Pass them when `folds`
        does not name the groups or the time, as with a stored fold column. They change no split.
    keep_models
        Keeps each fit in the result, as `CrossValidation.predict` and `CrossValidation.importance` need.
    train_scores
        Also scores each fit on its own training rows, in `train_scores`.
    on_failure
        With "raise", a fit that fails raises a `FitError`, which holds the results so far. With "warn", that split
        scores null, `n_undefined` counts it, and the other fits go on. A fit that keeps killing its Dask worker fails
        in the same way.
    storage
        The path of a file that keeps each fit as it finishes. A later call fits only what is new or has changed. With
        `keep_models` the file holds pickles, so use only a file that you trust.
    n_jobs
        How many fits run at once, on threads; -1 for one per core. The results are the same. It pays for estimators
        that release the GIL and do not already use every core.
    client
        A `dask.distributed.Client` on which to run the fits. A task is one model on one split. Each worker gets the
        columns that the models use, or streams the files that the client listed.

    Returns
    -------
    CrossValidation
        The scores on each split, their summary with intervals, and the out-of-fold predictions.

    See Also
    --------
    nested_cv : The same for a model that is tuned inside each split.
    combine : Joins the results of several calls.
    learning_curve : The same with fewer training rows.
    cv_report : A page of the result.

    Notes
    -----
    **A selector in `features`** takes nothing that is known to give away the target. Naming a column overrides this.

    - It leaves out the weights, queries, folds and `known_at`.
    - It leaves out, with a warning, columns passed as `stratify=`, and those that the target, weights, queries or folds
      are computed from.
    - It refuses whole numbers, Booleans or text that cut the target into bins, as stored `quantile_bins` do.
    - It takes the group and time columns that `kfold`, `forward_splits` and the like read.

    Features that include every column that the target is computed from are refused, even by name.

    **A metric's option** that is an expression may read only its own row. To take it from each split's training rows,
    as the scale of `mase` needs, pass a `Learn`. Beside a top-k metric, a metric that pools the rows of all lists, such
    as `average_precision`, is refused, since it would pass for a mean over lists. An option that can change nothing
    gives a warning.

    **With `storage`:**

    - Give your own models a seed. They are fitted again on one split as a check, which otherwise fails each time, with
      a warning. Unseeded fits of a library's model are reused.
    - Several processes may share the file on a disk whose locks work, which rules out many network drives. They do not
      divide up the work. With `client`, only the calling process touches the file.
    - A fit that cannot be written, as on a full disk, gives a warning and stays in the result. Failed fits are not
      stored.
    - A damaged fit is made again. A file that is truncated, or is not a SQLite database, is refused and left as it is.
    - `timings` are those of the original fits. Fits that are no longer asked for stay until you delete the file.
    - A wrapper or a `Baseline` is fitted again if a new metric needs classes where there were only numbers, as
      `roc_auc` does on a target of 0 and 1.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> cv = pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")
    >>> cv.predictions.rows()[:2]
    [(0, 0, 'Baseline', 10, 30.0), (1, 1, 'Baseline', 20, 20.0)]
    """
    # 1. Load and check.
    require_choice("keep_models", keep_models, [True, False])
    require_choice("train_scores", train_scores, [True, False])
    require_choice("on_failure", on_failure, ["raise", "warn"])
    require_choice("method", method, get_args(SplitMethod))
    require_level(ci)
    require_jobs(n_jobs, client)
    if method != "auto" and (cluster is not None or time is not None):
        raise InputError('method="nadeau_bengio" cannot allow for cluster= or time=. Leave method= out.')
    if query is not None:
        # The audit and the intervals must see the groups too.
        folds = with_whole_lists(folds, expanded(as_lazy(frame), query))
    fits = Fits.of(
        frame,
        models,
        features,
        metrics,
        target=target,
        folds=folds,
        sample_weight=sample_weight,
        pos_label=pos_label,
        missing=missing,
        threshold=threshold,
        query=query,
        keep=keep,
        also_read=as_list(cluster) + as_list(time),
        on_cluster=client is not None,
    )
    table = fits.table
    backtest = folds if isinstance(folds, ForwardSplits) and folds.horizon is not None else None
    _require_free_names(fits, ["origin", "horizon"] if backtest else [])

    # 2. Plan the splits.
    dependence = None
    if method == "auto":
        dependence = Dependence.of(table.input, folds, fits.plan, table.keep)
        dependence = dependence.as_told(Source(table.input, table.height), fits.plan, cluster, time)
    n_fits = fits.usable_splits()
    jobs = [FitJob(name, split, may_fail=on_failure == "warn") for name in fits.learners for split in n_fits]
    if fits.scorer.learns:
        # A metric's option that cannot be learnt fails now, and not after all the fits. What is learnt is cached.
        rows, *_ = fits.rows.values()
        for split in n_fits:
            fits.scorer.learnt_columns(rows.part(fits.plan[split], "test"))

    # 3. Fit.
    is_stored = storage is not None

    def fit_and_test(job: FitJob, train: FitRows, test: FitRows) -> Tested:
        started = perf_counter()
        learner = fits.learners[job.model]
        fitted = learner._fit(train) if keep_models or train_scores else learner._fit_to_test(train, test)
        fitted_at = perf_counter()
        made = fitted._predict_tested(test)
        predicted_at = perf_counter()
        train_made = fitted._predict_rows(train) if train_scores else None
        note_categories(fitted, train.task.categories)
        kept = fitted if keep_models else None
        tested = Tested(made, fitted._choices(), fitted_at - started, predicted_at - fitted_at, None, kept)
        if train_made is None or is_stored:
            return tested._replace(train_made=train_made)
        return tested._replace(train_scores=fits.scorer.training_scores(train_made, train))

    runner = StoredFits(storage, fits, folds, keep_models=keep_models, train_scores=train_scores) if is_stored else fits
    with announcing(sum(n_fits.values())):
        tested, failures, stop = runner.run(fit_and_test, jobs, n_jobs, client)

    # 4. Assemble the predictions.
    predictions = assembled(tested, fits, backtest)

    # 5. Score them.
    result = scored(predictions, tested, fits, _setting(frame, fits, folds, ci), dependence)

    notes = fits.notes + [f"{failure.rstrip('.')}. Its scores there are null." for failure in failures]
    if not any(isinstance(split.layout, Drawn) for split in fits.plan):
        notes += _uneven_sizes([fit.made.height for fit in tested.values()])
    warn_each(notes)
    if stop is not None:
        vars(stop)["partial"] = result
        advice = 'To go on, pass on_failure="warn"' if isinstance(stop, FitError) else "At a prompt, see sys.last_value"
        stop.add_note(f"The fits that finished are in this error's .partial. {advice}.")
        raise stop
    return result


@public
def nested_cv(
    frame: Frame,
    model: ModelLike,
    space: Grid | None = None,
    *,
    metric: MetricLike | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    n_candidates: int | None = None,
    time_budget: float | None = None,
    search: Literal["random", "tpe"] = "random",
    race: bool = False,
    storage: Storage | None = None,
    seed: int = 0,
    rule: Literal["best", "one_se"] = "best",
    inner: Literal["cv", "dev"] = "cv",
    inner_folds: Folds | None = None,
    **options: Any,
) -> CrossValidation:
    """Nested cross-validation: each split tunes the model on its training rows alone.

    It is short for `cross_validate(frame, Tuned(model, space, ...), ...)`.

    Parameters
    ----------
    metric, metrics
        The metric that chooses, and those that are reported. Give at least one of the two. Without `metric`, the first
        of `metrics` chooses.
    frame
        As for `cross_validate`.
    model, space, n_candidates, time_budget, search, race, seed, rule, inner, inner_folds
        As for `Tuned`.
    storage
        As for `Tuned`. A file also keeps each split's finished fit, as for `cross_validate`, unless there is a
        `time_budget`, which a later call spends on further candidates.
    **options
        `features`, `target`, `folds` and the other arguments of `cross_validate`.

    Returns
    -------
    CrossValidation
        As from `cross_validate`. Its `params` has what each split chose.

    See Also
    --------
    Tuned : The model that this cross-validates. Fit it on all the rows to get the one to use.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(30)}).with_columns(y=2 * pl.col("x"))
    >>> options = {"features": ["x"], "target": "y", "folds": pe.kfold(3)}
    >>> pe.nested_cv(frame, pe.Ridge(), {"alpha": [1, 100]}, metric="mse", **options).params.rows()
    [('Tuned', 0, 1), ('Tuned', 1, 1), ('Tuned', 2, 1)]
    """
    asked = metric if metrics is None else metrics
    reported = resolve_metrics([] if asked is None else asked)
    tuned = Tuned(
        model,
        space,
        metric=reported[0] if metric is None else metric,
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
    for_fits = storage if is_path(storage) and time_budget is None else None
    return cross_validate(frame, tuned, metrics=reported, storage=for_fits, **options)


def _require_free_names(fits: Fits, added: list[str]) -> None:
    """Refuse a column whose name the table of predictions has already, or has among the `added` ones."""
    reserved = ["row", "split", "model", PREDICTION, PREDICTED_LABEL, *added]
    reserved += [name for output in chain(*fits.outputs.values()) for name in output.extras]
    carried = fits.scorer.names
    for name in carried:
        if name in reserved:
            raise InputError(f"the results have their own {show(name)}. Pass that column under an .alias().")
    # `keep=` may name a column of the frame that is carried anyway, but not another column of the same name.
    repeatable = set(fits.scorer.loaded).difference(map(name_of, fits.table.derived))
    kept = [name_of(column) for column in fits.table.keep if not (isinstance(column, str) and column in repeatable)]
    require_free_names("keep", kept, reserved + carried)


def _setting(frame: Frame, fits: Fits, folds: Folds, ci: float) -> Setting:
    """What the result remembers of the call."""
    scorer = fits.scorer
    features = {name: rows.task.features for name, rows in fits.rows.items()}
    plan = without_rows(fits.plan)
    audit = Audit(frame, fits.table, list(dict.fromkeys(chain(*features.values()))), folds, plan)
    metrics = tuple(scorer.metrics)
    checksums = RowChecksums(fits.table)
    inputs = fits.step_inputs
    return Setting(scorer.task, features, metrics, scorer.threshold, scorer.query, ci, plan, audit, checksums, inputs)


def _uneven_sizes(sizes: Sequence[int]) -> list[str]:
    """A warning if the numbers of test rows differ so much that a plain mean over the splits wastes most of them."""
    fewest = min(filter(None, sizes), default=0)
    if not max(sizes) >= _UNEVEN * fewest > 0:
        return []
    return [
        f"the splits test from {fewest:,} to {counted(max(sizes), 'row')}, but each counts alike in the summary's "
        "mean, so its interval is wider than it need be. Look at the summary's pooled, or make the folds more even."
    ]
