"""`combine`: the results of several cross-validations as the one that a single call would have given.

The results are checked to be of the same question, and their predictions are then scored together. A `Setting` is what
a result remembers of its call, and its `plan` is the list of splits. A split gives a role to each *cell*, such as a
fold, and `cells.codes` has each row's cell. A `Dependence` says which rows belong together, for the intervals.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import chain, combinations
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, public, show
from plframe_eval.metrics.declaration import Metric, without_learning
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.predictor import LABELS, LOWER, PREDICTED_LABEL, PREDICTION, UPPER
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.plans.plan import Cells, Plan
from plframe_eval.uncertainty.variance.units import UNIT
from plframe_eval.validation.assembly import Predicted, for_every_split, params_table, scored_together
from plframe_eval.validation.dependence import Dependence
from plframe_eval.validation.result import JOB_COLUMNS, CrossValidation
from plframe_eval.validation.runs.kept_models import KeptModels
from plframe_eval.validation.runs.row_checksums import RowChecksums
from plframe_eval.validation.setting import Audit, Setting
from plframe_eval.validation.tuning.staleness import digest_of

# For each result, its `_test_rows`.
_TestRows: TypeAlias = Mapping[CrossValidation, pl.DataFrame]

_KEYS = ["row", "split"]
_SAME_ROWS = "Cross-validate every model on the same frame, in the same order."


@public
def combine(*results: CrossValidation) -> CrossValidation:
    """Join cross-validations of different models on the same rows and splits, as if one call had run them all.

    Nothing is fitted. The models must have different names. If only some results kept their models or training scores,
    the combined one has those.

    Parameters
    ----------
    *results
        Results of `cross_validate`, `nested_cv` or `combine`, which may come from pickles.

    Returns
    -------
    CrossValidation
        With the models in the order given, so the very first is the baseline of `CrossValidation.compare`.

    See Also
    --------
    cross_validate : With `storage=`, a call with one more model fits only that one.

    Notes
    -----
    - These must be the same: the rows and their order, the target, weights, `pos_label`, splits, metrics and `ci`. So
      must `threshold`, `query`, `cluster` and `time` where both calls have them.
    - The features, `keep`, `keep_models` and `train_scores` may differ. What one call knew of groups or times is used
      for all the intervals.
    - A column that both calls read must hold the same values, so a feature that you have changed needs a new name.
      Floats are compared to about seven digits, except in the columns of `predictions`, where they must be equal. Of a
      streamed query, only the target, the weights and the columns of `predictions` are compared.
    - A pickled result does not hold the input's rows. With one among the results, `cv_report` does not look for leaks,
      and takes its count of duplicate rows from the result with the most features.
    - A result of version 0.1.0 holds the target of tested rows only. It is refused if some rows only train, as in a
      holdout or a backtest. Its models count as flexible ones, which can widen their intervals.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(100)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> options = {"features": ["x"], "target": "y", "folds": pe.kfold(5), "metrics": "mae"}
    >>> yesterday = pe.cross_validate(frame, {"mean": pe.Baseline()}, **options)
    >>> today = pe.cross_validate(frame, {"line": pe.Linear()}, **options)
    >>> pe.combine(yesterday, today).compare().select("model", "baseline", pl.col("p_value") < 0.01).rows()
    [('line', 'mean', True)]
    """
    _require_results(results)
    test_rows = {cv: _test_rows(cv) for cv in results}
    for (first, earlier), (second, later) in combinations(enumerate(results, 1), 2):
        if problem := _other_call(earlier, later) or _other_rows(earlier, later, test_rows):
            raise InputError(f"results {first} and {second} {problem}")
    setting = _joint_setting(results)
    dependence = _joint_dependence(results)
    evidence = _older_evidence(results) if dependence is None else None
    result = scored_together(_predicted(test_rows, setting), setting, dependence, evidence)
    train_scores = [cv.train_scores.drop("fold", strict=False) for cv in results if cv.train_scores is not None]
    choices = {(fit.pop("model"), fit.pop("split")): fit for cv in results for fit in cv.params.iter_rows(named=True)}
    return replace(
        result,
        params=params_table(choices),
        timings=pl.concat(map(_timings, results)),
        train_scores=_in_order(pl.concat(train_scores), setting) if train_scores else None,
        _kept=_joint_models([cv._kept for cv in results if cv._kept is not None]),
    )


def _require_results(results: Sequence[object]) -> None:
    """Refuse anything but results of cross-validations whose models all have different names."""
    if not results:
        raise InputError("there is nothing to combine. Pass results of cross_validate.")
    names: Counter[str] = Counter()
    for cv in results:
        if not isinstance(cv, CrossValidation):
            advice = " Write combine(*results)." if isinstance(cv, list | tuple) else ""
            raise InputError(f"expected results of cross_validate; got {type(cv).__name__}.{advice}")
        names.update(cv._setting.features.keys())
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(
            f"several results have a model called {show(repeated[0])}. Pass cross_validate {{name: model}}, with a "
            "name of its own for each."
        )


def _other_call(earlier: CrossValidation, later: CrossValidation) -> str | None:
    """How the two calls' arguments differ, if they ask different questions. It is the end of a sentence."""
    first = earlier._setting
    second = later._setting
    arguments: dict[str, tuple[Any, Any]] = {
        "target": (first.task.target, second.task.target),
        "sample_weight": (first.task.weight, second.task.weight),
        "pos_label": (first.task.pos_label, second.task.pos_label),
        "metrics": (sorted(_definitions(first)), sorted(_definitions(second))),
        "ci": (first.ci, second.ci),
    }
    # A call may leave these two out if its own models and metrics have no use for them.
    if first.threshold is not None and second.threshold is not None:
        arguments["threshold"] = first.threshold, second.threshold
    if first.query and second.query:
        arguments["query"] = list(first.query), list(second.query)
    for argument, (ours, theirs) in arguments.items():
        if ours != theirs:
            return f"differ in {argument}=: {show(ours)} and {show(theirs)}. Pass every call the same."
    definitions = _definitions(second)
    for name, metric in _definitions(first).items():
        if not _is_same_metric(metric, definitions[name]):
            return f"have different metrics called {show(name)}. Pass every call the same function and options."
    if earlier.predictions.schema[PREDICTION] != later.predictions.schema[PREDICTION]:
        if not first.task.is_multiclass:
            return "predict different quantiles, or only one predicts any. Pass the models to one cross_validate."
        return "cannot be compared, as one predicts classes and the other a number."
    return None


def _definitions(setting: Setting) -> dict[str, Metric]:
    return {metric.name: metric for metric in setting.metrics}


def _is_same_metric(first: Metric, second: Metric) -> bool:
    """Whether both compute the same. `==` will not do, since options may be expressions and functions unpickled."""

    def definition(metric: Metric) -> str:
        # An option that is learnt is a column of the predictions, and is compared by its values.
        options = sorted(without_learning(metric).options.items())
        return digest_of([metric.function, metric.takes, metric.higher_is_better, options])

    return first is second or definition(first) == definition(second)


def _other_rows(earlier: CrossValidation, later: CrossValidation, test_rows: _TestRows) -> str | None:
    """How the two results' rows or splits differ, or why that cannot be told. It is the end of a sentence."""
    first = earlier._setting
    second = later._setting
    if first.plan.height != second.plan.height:
        return f"are of {first.plan.height:,} and {counted(second.plan.height, 'row')}. {_SAME_ROWS}"
    if problem := _other_splits(first.plan, second.plan):
        return (
            f"{problem}. Pass every call the same folds=, with the same seed and the rows in the same order. A number "
            "of folds is stratified only for models of classes, whereas pe.kfold(...) is the same for all."
        )

    fitted_in_both = set(test_rows[earlier]["split"].unique()) & set(test_rows[later]["split"].unique())
    ours, theirs = (test_rows[cv].filter(pl.col("split").is_in(fitted_in_both)) for cv in (earlier, later))
    if not ours.select(_KEYS).equals(theirs.select(_KEYS)):
        return f"have left out different rows for a missing target or weight. {_SAME_ROWS}"
    changed = [name for name in ours.columns if name in theirs and not _are_equal(ours[name], theirs[name])]

    if first.checksums is not None and second.checksums is not None:
        outcomes = zip(first.task.outcome, first.checksums.outcome, second.checksums.outcome, strict=True)
        changed += [name for name, checksum, other in outcomes if checksum != other]
        columns = second.checksums.columns
        changed += [
            name for name, checksum in first.checksums.columns.items() if columns.get(name, checksum) != checksum
        ]
    elif not changed and _has_untested_rows(first.plan, fitted_in_both):
        return (
            "cannot be shown to have the same training rows, as an older release kept the target of tested rows only. "
            "Cross-validate the older result's models again."
        )
    if changed:
        names = listing(dict.fromkeys(changed))
        return f"have different values in {names}. {_SAME_ROWS} A feature that you have changed needs a new name."
    return None


def _other_splits(first: Plan, second: Plan) -> str | None:
    """How the plans differ, unless every row trains and is tested equally often in each split of both."""
    if len(first) != len(second):
        return f"have {len(first):,} and {counted(len(second), 'split')}"

    @cache
    def overlapping(ours: Cells, theirs: Cells) -> tuple[Ints, Ints]:
        """The pairs of cells, one of each plan, that have a row in common."""
        pairs = pl.Series(ours.codes.astype(np.int64) * theirs.count + theirs.codes).unique().to_numpy()
        return pairs // theirs.count, pairs % theirs.count

    for ours, theirs in zip(first, second, strict=True):
        our_cells, their_cells = overlapping(ours.cells, theirs.cells)
        for part in ("fit", "test"):
            if not np.array_equal(ours.weights(part)[our_cells], theirs.weights(part)[their_cells]):
                return f"have different rows in split {ours.index}"
    return None


def _has_untested_rows(plan: Plan, numbers: set[int]) -> bool:
    """Whether some row trains in a split, and is tested by none of the splits with these numbers."""
    trains = np.zeros(plan.height, bool)
    is_tested = np.zeros(plan.height, bool)
    for split in plan:
        trains |= split.mask("fit")
        if split.index in numbers:
            is_tested |= split.mask("test")
    return bool((trains & ~is_tested).any())


def _are_equal(first: pl.Series, second: pl.Series) -> bool:
    """Whether two columns have the same values. Python objects cannot be compared, and pass."""
    if pl.Object in (first.dtype, second.dtype):
        return True
    if first.dtype == second.dtype:
        return first.equals(second)
    return first.to_list() == second.to_list()


def _made_by_model(cv: CrossValidation) -> Mapping[str, Sequence[str]]:
    """For each model that has predictions, the columns that it made."""
    if cv._made is not None:
        return cv._made
    # An older release did not note them, so they are those in which the model has values.
    possible = [name for name in (PREDICTION, PREDICTED_LABEL, LOWER, UPPER, LABELS) if name in cv.predictions]
    possible = [name for name in possible if name not in cv._setting.task.outcome]
    counts = cv.predictions.group_by("model", maintain_order=True).agg(pl.col(possible).count())
    return {model["model"]: [name for name in possible if model[name]] for model in counts.iter_rows(named=True)}


def _test_rows(cv: CrossValidation) -> pl.DataFrame:
    """The columns of `predictions` that no model made, once for each row and split, and sorted by those."""
    of_models = {"model", *chain(*_made_by_model(cv).values())}
    once = cv.predictions.filter(pl.col("model") == pl.col("model").first().over("split")).sort(_KEYS)
    return pick(once, [name for name in once.columns if name not in of_models])


def _joint_setting(results: Sequence[CrossValidation]) -> Setting:
    """The setting of one call with all the models."""
    settings = [cv._setting for cv in results]
    first = settings[0]
    task = replace(
        # A target of 0 and 1 has classes only if a model or a metric needed them.
        max((setting.task for setting in settings), key=lambda task: len(task.classes)),
        categories=tuple(dict.fromkeys(chain(*(setting.task.categories for setting in settings)))),
        drops_missing=any(setting.task.drops_missing for setting in settings),
    )
    widest_first = sorted(settings, key=lambda setting: -len(set(chain(*setting.features.values()))))
    checksums = [setting.checksums for setting in settings if setting.checksums is not None]
    return replace(
        first,
        task=task,
        features={name: columns for setting in settings for name, columns in setting.features.items()},
        threshold=next((setting.threshold for setting in settings if setting.threshold is not None), None),
        query=max(setting.query for setting in settings),
        audit=Audit.joint([setting.audit for setting in widest_first]),
        checksums=reduce(RowChecksums.joined, checksums) if checksums else None,
        step_inputs=tuple(chain(*(setting.step_inputs for setting in settings))),
    )


def _joint_dependence(results: Sequence[CrossValidation]) -> Dependence | None:
    """Which rows belong together. What one call knew of groups or times holds for the others' rows too."""
    known = [cv._dependence for cv in results if cv._dependence is not None]
    informed = [dependence for dependence in known if dependence.has_groups or dependence.times is not None]
    for other in informed[1:]:
        if not other.is_like(informed[0]):
            raise InputError(
                "the results differ in which rows belong together or when they are from, so their intervals do not "
                "compare. Pass every call the same folds=, cluster= and time=."
            )
    return max(informed or known, key=lambda dependence: dependence.may_hide_groups, default=None)


def _older_evidence(results: Sequence[CrossValidation]) -> pl.DataFrame | None:
    """Where no result has a `Dependence`, what older releases noted for the intervals. None if none noted anything."""
    tables = [cv._evidence for cv in results if cv._evidence is not None]
    if not tables:
        return None
    unit = pl.col("deviations").explode(empty_as_null=False).struct.field(UNIT).unique().sort()
    first, *others = (table.select(unit) for table in tables)
    if len(tables) < len(results) or not all(map(first.equals, others)):
        raise InputError(
            "the results' intervals were made in different ways, and an older release did not keep enough to make "
            'them again. Cross-validate one of the models again with method="auto", and combine with that.'
        )
    return pl.concat(tables, how="diagonal_relaxed")


def _predicted(test_rows: _TestRows, setting: Setting) -> dict[str, Predicted]:
    """Each model's predictions, with the columns that any of the calls carried along, such as those of `keep=`."""
    carried = dict.fromkeys(chain(*(rows.columns for rows in test_rows.values())))
    # As in one call, what the metrics read comes last.
    read = setting.scorer.names
    order = sorted(carried, key=read.__contains__)
    predicted = {}
    for cv, rows in test_rows.items():
        fittings = {} if cv._evidence is None else dict(cv._evidence["model", "fitting"].rows())
        for name, made in _made_by_model(cv).items():
            for clash in set(made).intersection(carried):
                raise InputError(
                    f"{show(name)} predicts {show(clash)}, and another result has a column of that name from keep=. "
                    "Keep that one under an .alias()."
                )
            frame = pick(cv.predictions.filter(model=name), [*rows.columns, "model", *made])
            for other in test_rows.values():
                frame = _with_columns_of(frame, other)
            # An older release did not note how far a model follows noise. "flexible" gives the widest interval.
            predicted[name] = Predicted(pick(frame, ["model", *made, *order]), made, fittings.get(name, "flexible"))
    return predicted


def _with_columns_of(frame: pl.DataFrame, test_rows: pl.DataFrame) -> pl.DataFrame:
    """Some predictions, with the columns of `test_rows` that they lack. Those are null on a split that failed there."""
    lacking = [column for column in test_rows if column.name not in frame]
    if not lacking:
        return frame
    numbered = test_rows.select(_KEYS).with_row_index("position")
    positions = frame.select(_KEYS).join(numbered, on=_KEYS, how="left", maintain_order="left")["position"]
    return side_by_side([*frame, *(column.gather(positions) for column in lacking)])


def _timings(cv: CrossValidation) -> pl.DataFrame:
    """Its `timings`, by which a report knows the finished fits. Those of release 0.1.0, which had none, are null."""
    if not cv.timings.is_empty():
        return cv.timings
    fits = cv.predictions.select(list(JOB_COLUMNS)).unique(maintain_order=True)
    return pl.concat([cv.timings, fits], how="diagonal")


def _in_order(scores: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """Some models' scores, with the metrics in the order of the first call."""
    return for_every_split(scores, setting).filter(pl.col("model").is_in(scores["model"].implode()))


def _joint_models(kept: Sequence[KeptModels]) -> KeptModels | None:
    if not kept:
        return None
    return KeptModels(
        {job: fitted for models in kept for job, fitted in models.fitted.items()},
        {name: outputs for models in kept for name, outputs in models.outputs.items()},
        {name: derived for models in kept for name, derived in models.derived.items()},
    )
