"""The fits' predictions, joined back to their rows and scored."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.learner import Learner, blamed
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, Predictor
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.validation.dependence import Dependence, fitting_of
from plframe_eval.validation.out_of_fold_rows import OutOfFoldRows
from plframe_eval.validation.result import TIMINGS, CrossValidation
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.setting import Setting
from plframe_eval.validation.split_intervals import Splitting, summary
from plframe_eval.validation.tuning.candidates import params_frame

OWN_COLUMNS = ("row", "split", "model", PREDICTION, PREDICTED_LABEL)


@dataclass(frozen=True)
class Tested:
    """One model on one split: `prediction` and any extras for the test rows, what it chose, and what it took."""

    predictions: pl.DataFrame
    choices: dict[str, Any]
    notes: list[str]
    # To fit, and to predict.
    seconds: tuple[float, float]
    train_scores: pl.DataFrame | None
    fitted: Predictor | None


def assembled(
    tested: Mapping[tuple[str, int], Tested],
    rows: FitRows,
    scorer: Scorer,
    setting: Setting,
    backtest: ForwardSplits | None,
    dependence: Dependence | None,
    learners: Mapping[str, Learner[Any]],
    *,
    train_scores: bool,
) -> CrossValidation:
    """The result of these fits, without the fitted models. Without `dependence`, intervals rest on the scores."""

    @cache
    def placed(indices: tuple[int, ...]) -> tuple[NDArray[np.intp], list[pl.Series]]:
        """The order that sorts these splits' test rows; and in that order `row`, `split` and the carried columns."""
        positions = [rows.part(setting.plan[index], "test").positions() for index in indices]
        numbers = np.concatenate(positions)
        order = np.argsort(numbers, kind="stable")
        splits = np.array(indices, np.int32).repeat([len(one) for one in positions])[order]
        row = pl.Series("row", numbers[order], pl.get_index_type())
        target, *others = _carried(rows, scorer, row)
        if backtest is not None and rows.plan is not None:
            others = [*backtest.lead_times([rows.plan[index] for index in indices], positions)[order], *others]
        return order, [row, pl.Series("split", splits), target, *others]

    predictions, scores, pooled, of_rows, extras = [], [], [], [], dict[str, None]()
    for name in dict.fromkeys(name for name, _ in tested):
        indices = tuple(index for model, index in tested if model == name)
        order, (row, split, target, *others) = placed(indices)
        made = pl.concat([tested[name, index].predictions for index in indices], how="diagonal")[order]
        model = pl.repeat(name, len(row), dtype=pl.String, eager=True).alias("model")
        predictions.append(side_by_side([row, split, model, target, *made, *others]))
        extras |= dict.fromkeys(made.columns)
        beside = {column: column for column in made.columns}
        with blamed(f"the model {show(name)} cannot be scored"):
            by_split = scorer.scores(predictions[-1], [PREDICTION], by="split", extras=beside)
            overall = scorer.scores(predictions[-1], [PREDICTION], extras=beside, lists_within="split")
            if dependence is not None:
                held_out = OutOfFoldRows(predictions[-1], scorer, beside, dependence, setting.ci)
                of_model = held_out.evidence(by_split, overall, fitting_of(learners[name]))
                of_rows.append(of_model.with_columns(model=pl.lit(name)))
        scores.append(by_split.with_columns(model=pl.lit(name)))
        pooled.append(overall.with_columns(model=pl.lit(name)))

    all_scores = _in_full(pl.concat(scores), setting)
    evidence = pl.concat(of_rows) if of_rows else None
    columns = ["row", "split", "model", target.name, *extras, *(column.name for column in others)]
    return CrossValidation(
        all_scores,
        summary(all_scores, pl.concat(pooled), Splitting.of(setting, evidence), setting.ci),
        pick(pl.concat(predictions, how="diagonal"), columns),
        _params(tested),
        setting,
        timings=pl.DataFrame([(*job, *one.seconds) for job, one in tested.items()], TIMINGS, orient="row"),
        train_scores=_train_scores(tested, all_scores, setting) if train_scores else None,
        _evidence=evidence,
        _together=None if dependence is None else dependence.together,
    )


def _carried(rows: FitRows, scorer: Scorer, row: pl.Series) -> list[pl.Series]:
    """The target, the kept columns, and whatever else the metrics read, at these row numbers."""
    source, keep = rows.table.source, rows.call.keep
    with naming_damaged_files(rows.call.frame):
        read = source.select(map(as_expr, scorer.names)).collect() if isinstance(source, pl.LazyFrame) else source
        kept = rows.call.frame.select(map(as_expr, keep)).collect() if keep else pl.DataFrame()
    target, *others = pick(read, scorer.names)
    frame = side_by_side([target, *kept, *others])
    is_each_once = np.array_equal(row, np.arange(frame.height))
    return (frame if is_each_once else frame[row]).get_columns()


def _in_full(scores: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """The scores in order, with a null for a split that had no test rows or was not fitted."""
    keys = [
        (name, split.index, metric.name)
        for name in setting.features
        for split in setting.plan
        for metric in setting.metrics
    ]
    every = pl.DataFrame(keys, schema={"model": pl.String, "split": pl.Int32, "metric": pl.String}, orient="row")
    return every.join(scores, on=every.columns, how="left", maintain_order="left").with_columns(
        pl.col("n").fill_null(0)
    )


def _train_scores(tested: Mapping[tuple[str, int], Tested], like: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    found = [
        one.train_scores.with_columns(model=pl.lit(name), split=pl.lit(index, pl.Int32))
        for (name, index), one in tested.items()
        if one.train_scores is not None
    ]
    return _in_full(pl.concat([like.clear(), *found], how="diagonal"), setting)


def _params(tested: Mapping[tuple[str, int], Tested]) -> pl.DataFrame:
    chosen = {key: one.choices for key, one in tested.items() if one.choices}
    keys = pl.DataFrame(list(chosen), schema={"model": pl.String, "split": pl.Int32}, orient="row")
    return pl.DataFrame([*keys, *params_frame(list(chosen.values()), keys.columns)])
