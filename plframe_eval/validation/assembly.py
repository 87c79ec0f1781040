"""The last two steps of `cross_validate`: join the fits' predictions back to their rows, and score them.

`Fits` has the call's models, their rows and its `Scorer`, and a `FitJob` is one model on one split. The `Setting` is
what the result remembers of the call. A `Dependence` says which rows belong together, for the intervals.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plframe_eval.errors import in_this_call, show
from plframe_eval.inputs.columns import as_expr, name_of
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.metrics.declaration import Metric, is_declared
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.learner import blamed
from plframe_eval.models.predictor import PREDICTION, Predictor
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.validation.dependence import Dependence, Fitting, fitting_of
from plframe_eval.validation.fits import FitJob, Fits
from plframe_eval.validation.out_of_fold_rows import OutOfFoldRows, level_metrics
from plframe_eval.validation.result import JOB_COLUMNS, TIMINGS, CrossValidation, Summarised
from plframe_eval.validation.runs.kept_models import DerivedColumns, KeptModels
from plframe_eval.validation.scoring import ScoreRows
from plframe_eval.validation.setting import Setting
from plframe_eval.validation.split_intervals import Splitting, summary
from plframe_eval.validation.tuning.candidates import params_frame

_SCORES = JOB_COLUMNS | {"metric": pl.String, "value": pl.Float64, "n": pl.Int64}


class Tested(NamedTuple):
    """What came of one model on one split."""

    # `prediction` and any extra columns that the model makes, for the test rows.
    made: pl.DataFrame
    choices: dict[str, Any]
    fit_seconds: float
    predict_seconds: float
    # These two are None unless they were asked for.
    train_scores: ScoreRows | None
    fitted: Predictor | None
    # With `storage=`, the predictions that `train_scores` are still to be made from.
    train_made: pl.DataFrame | None = None


class Predicted(NamedTuple):
    """One model's part of `CrossValidation.predictions`, the columns that the model `made`, and its kind of fit."""

    frame: pl.DataFrame
    made: Sequence[str]
    fitting: Fitting


def assembled(tested: Mapping[FitJob, Tested], fits: Fits, backtest: ForwardSplits | None) -> dict[str, pl.DataFrame]:
    """Each model's part of `CrossValidation.predictions`. A `backtest` adds each row's origin and horizon."""
    rows, *_ = fits.rows.values()
    carried = _carried(fits)

    @cache
    def placed(numbers: tuple[int, ...]) -> tuple[pl.Series, list[pl.Series]]:
        """The order that sorts these splits' test rows, and in that order the columns that no model makes."""
        splits = [fits.plan[number] for number in numbers]
        tests = [rows.part(split, "test") for split in splits]
        positions = [test.positions() for test in tests]
        unsorted = np.concatenate(positions)
        order = _sorting(unsorted, carried.height)
        tested_rows = unsorted[order]
        row = pl.Series("row", tested_rows, pl.get_index_type())
        split = pl.Series("split", np.array(numbers, np.int32).repeat(list(map(len, positions)))[order])
        # With plain folds every row is tested once, and kept columns need no copy. What the metrics read is copied
        # even so: the summary reads it later, when a NumPy array behind the user's frame may have changed.
        is_in_place = np.array_equal(tested_rows, np.arange(carried.height))
        copied = pick(carried, fits.scorer.loaded if is_in_place else carried.columns)[row]
        target, *others = side_by_side([*carried, *copied])
        lead_times = () if backtest is None else backtest.lead_times(splits, positions)[order]
        of_splits = list(map(fits.scorer.learnt_columns, tests)) if fits.scorer.learns else []
        learnt = [pl.concat(parts)[order] for parts in zip(*of_splits, strict=True)]
        return pl.Series(order).cast(row.dtype), [row, split, target, *lead_times, *others, *learnt]

    predictions = {}
    for name in dict.fromkeys(job.model for job in tested):
        by_split = {job.split: fit.made for job, fit in tested.items() if job.model == name}
        order, (row, split, target, *others) = placed(tuple(by_split))
        model = _repeated("model", name, len(row))
        made = pl.concat(by_split.values(), how="diagonal")[order]
        predictions[name] = side_by_side([row, split, model, target, *made, *others])
    return predictions


def scored(
    predictions: Mapping[str, pl.DataFrame],
    tested: Mapping[FitJob, Tested],
    fits: Fits,
    setting: Setting,
    dependence: Dependence | None,
) -> CrossValidation:
    """The result. Without a `dependence`, the intervals rest on the splits' scores alone."""
    predicted = {}
    for name, frame in predictions.items():
        made = dict.fromkeys(column for job, fit in tested.items() if job.model == name for column in fit.made.columns)
        predicted[name] = Predicted(frame, tuple(made), fitting_of(fits.learners[name]))
    if dependence is not None and dependence.times is not None:
        # The summary reads the times later, so they are copied as the target is.
        dependence = replace(dependence, times=dependence.times.gather(np.arange(len(dependence.times))))
    result = scored_together(predicted, setting, dependence)
    timings = [(job.model, job.split, fit.fit_seconds, fit.predict_seconds) for job, fit in tested.items()]
    return replace(
        result,
        params=params_table({(job.model, job.split): fit.choices for job, fit in tested.items()}),
        timings=pl.DataFrame(timings, TIMINGS, orient="row"),
        train_scores=_train_scores(tested, setting),
        _kept=_kept_models(tested, fits, setting),
    )


def scored_together(
    predicted: Mapping[str, Predicted],
    setting: Setting,
    dependence: Dependence | None,
    known_evidence: pl.DataFrame | None = None,
) -> CrossValidation:
    """The part of a result that follows from the predictions. `known_evidence` stands in for a lost `dependence`."""
    scorer = setting.scorer
    split_scores = {}
    for name, (frame, made, _) in predicted.items():
        with blamed(f"the model {show(name)} cannot be scored"):
            by_split = scorer.scores(frame, [PREDICTION], by="split", extras={column: column for column in made})
        split_scores[name] = side_by_side([*by_split, _repeated("model", name, by_split.height)])
    scores = for_every_split(pl.concat(split_scores.values()), setting)
    summarise = partial(_summarised, predicted, split_scores, scores.clone(), setting, dependence, known_evidence)
    summarised = cache(in_this_call(summarise))
    if not all(map(_can_wait, scorer.metrics)):
        summarised()

    all_predictions = _stacked([part.frame for part in predicted.values()])
    made_by_model = {name: part.made for name, part in predicted.items()}
    leading = ["row", "split", "model", scorer.task.target, *chain(*made_by_model.values())]
    return CrossValidation(
        scores,
        summarised,
        pick(all_predictions, leading + all_predictions.columns),
        pl.DataFrame(),
        setting,
        _together=None if dependence is None else dependence.together,
        _dependence=dependence,
        _made=made_by_model,
    )


def _summarised(
    predicted: Mapping[str, Predicted],
    split_scores: Mapping[str, pl.DataFrame],
    scores: pl.DataFrame,
    setting: Setting,
    dependence: Dependence | None,
    known_evidence: pl.DataFrame | None,
) -> Summarised:
    """The summary of the `scores`. `split_scores` are each model's, on just the splits where it has predictions."""
    scorer = setting.scorer
    level = level_metrics(scorer.metrics, scores)
    pooled_scores = []
    evidence = []
    for name, (frame, made, fitting) in predicted.items():
        extras = {column: column for column in made}
        model = pl.lit(name).alias("model")
        with blamed(f"the model {show(name)} cannot be scored"):
            pooled = scorer.scores(frame, [PREDICTION], extras=extras, lists_within="split")
            if dependence is not None:
                held_out = OutOfFoldRows(frame, scorer, extras, dependence, setting.ci, level=level)
                evidence.append(held_out.evidence(split_scores[name], pooled, fitting).with_columns(model))
        pooled_scores.append(pooled.with_columns(model))
    all_evidence = pl.concat(evidence) if evidence else known_evidence
    splitting = Splitting.of(setting, all_evidence)
    return Summarised(summary(scores, pl.concat(pooled_scores), splitting, setting.ci), all_evidence)


def _can_wait(metric: Metric) -> bool:
    """Whether a metric that has scored each split is sure to score all their rows later just as it would now.

    A user's function may fail on them or read a variable, and a list among the options may be changed.
    """
    has_lists = any(isinstance(value, Collection) and not isinstance(value, str) for value in metric.options.values())
    return is_declared(metric) and not has_lists


def _sorting(positions: Ints, height: int) -> Ints:
    """The stable order of row numbers below `height`. Unless one repeats, each is put in its place without a sort."""
    places = np.full(height, -1)
    places[positions] = np.arange(len(positions))
    order = places[places >= 0]
    return order if len(order) == len(positions) else np.argsort(positions, kind="stable")


def _repeated(name: str, text: str, length: int) -> pl.Series:
    """A column of one text. `pl.repeat` would run a query."""
    return pl.Series(name, [text]).new_from_index(0, length)


def _stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """All the models' predictions in one frame. Beside quantiles, a single number stands for every level."""
    dtypes = [frame.schema[PREDICTION] for frame in frames]
    if struct := next((dtype for dtype in dtypes if isinstance(dtype, pl.Struct)), None):
        spread = pl.struct(pl.col(PREDICTION).alias(field.name) for field in struct.fields).alias(PREDICTION)
        frames = [frame if frame[PREDICTION].dtype.is_nested() else frame.with_columns(spread) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed")


def _carried(fits: Fits) -> pl.DataFrame:
    """For every row of the input: the target, the `keep=` columns, and whatever else the metrics read of it."""
    table = fits.table
    source = table.source
    with naming_damaged_files(table.input):
        read = source.select(map(as_expr, fits.scorer.loaded)).collect() if isinstance(source, pl.LazyFrame) else source
        kept = table.input.select(map(as_expr, table.keep)).collect() if table.keep else ()
    target, *others = pick(read, fits.scorer.loaded)
    return side_by_side([target, *kept, *others])


def for_every_split(scores: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """The scores in order, with a null for a split that had no test rows or was not fitted, and any `fold`."""
    keys = product(setting.features, range(len(setting.plan)), [metric.name for metric in setting.metrics])
    known = {score[:3]: score for score in pick(scores, _SCORES).iter_rows()}
    table = pl.DataFrame([known.get(key, (*key, None, 0)) for key in keys], _SCORES, orient="row")
    folds = setting.plan.folds
    return table if folds is None else table.hstack([folds.gather(table["split"])])


def _train_scores(tested: Mapping[FitJob, Tested], setting: Setting) -> pl.DataFrame | None:
    """The table of `train_scores`, or None if the fits were not asked for any."""
    if any(fit.train_scores is None for fit in tested.values()):
        return None
    rows = [(job.model, job.split, *score) for job, fit in tested.items() for score in fit.train_scores or ()]
    return for_every_split(pl.DataFrame(rows, _SCORES, orient="row"), setting)


def _kept_models(tested: Mapping[FitJob, Tested], fits: Fits, setting: Setting) -> KeptModels | None:
    """The fitted models, with the expressions for their features and target. None if they were not kept."""
    fitted = {(job.model, job.split): fit.fitted for job, fit in tested.items() if fit.fitted is not None}
    names = {setting.task.target}.union(*setting.features.values())
    # A model may read more than its features, as a baseline does its keys.
    names = names.union(*(predictor._columns() or () for predictor in fitted.values()))
    derived = DerivedColumns([column for column in fits.table.derived if name_of(column) in names])
    return KeptModels(fitted, fits.outputs, dict.fromkeys(fits.learners, derived)) if fitted else None


def params_table(choices: Mapping[tuple[str, int], Mapping[str, Any]]) -> pl.DataFrame:
    """`model, split` and what the model chose there, for the fits that chose anything."""
    chosen = {job: values for job, values in choices.items() if values}
    keys = pl.DataFrame(list(chosen), JOB_COLUMNS, orient="row")
    return pl.DataFrame([*keys, *params_frame(list(chosen.values()), keys.columns)])
