"""Ranges and sets of labels that hold the truth at a stated rate, from a model's out-of-fold errors.

The base class `OneModel` holds the model, and its `_out_of_fold` gives its predictions for rows that it had not seen.
`FitRows` are the rows of one fit, and their `task` names the target and any classes. A model's `Traits` have an
`Output` for each kind of prediction that it may make: `by_class` if it is a classifier's, with any `extras` as further
columns.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.inputs.columns import require_columns
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import Floats, Task
from plframe_eval.models.learner import ADDED
from plframe_eval.models.predictor import LABELS, LOWER, PREDICTION, UPPER, Predictor, restored, stored_labels
from plframe_eval.splits.plans.plan import Shortage
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.pipelines.lookup import Lookup
from plframe_eval.validation.pipelines.stages import target_columns
from plframe_eval.validation.pipelines.step import key_names
from plframe_eval.validation.wrappers.conformal_margins import (
    HORIZON,
    MARGIN,
    N_ROWS,
    Horizons,
    backtest_of,
    fewest_rows,
    margins_by,
    tested_horizons,
)
from plframe_eval.validation.wrappers.out_of_fold import OneModel
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner


@dataclass(frozen=True)
class FittedConformal(FittedWrapper):
    """What `Conformal.fit` returns. `predict` adds `lower` and `upper`, or for classes a List `labels`.

    Attributes
    ----------
    level
        The share of new rows whose truth is meant to be covered.
    margin
        The greatest error that is covered: how far each range reaches beyond the prediction or beyond the model's own
        range, or for classes 1 minus the least probability that puts a class in the set. It is negative if the model's
        own ranges were too wide, and infinite if there were too few rows for the level. With `by=` it is None.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 1, 0]})
    >>> [pe.Conformal(pe.Baseline(), level=level).fit(frame, target="y", folds="fold").margin for level in (0.4, 0.9)]
    [5.0, inf]
    """

    level: float
    margin: float | None
    # The classes in the target's type; None for a number.
    _labels: bytes | None = field(repr=False)
    # Whether the margin goes around the model's own `lower` and `upper`.
    _has_range: bool = field(default=False, repr=False)
    # With `by=`: the margins, the name of the key that is the class if one is, and what makes `horizon` if that is one.
    _margins: Lookup | None = field(default=None, repr=False)
    _class_key: str | None = field(default=None, repr=False)
    _horizons: Horizons | None = field(default=None, repr=False)

    @property
    def margins(self) -> pl.DataFrame | None:
        """The `by` columns, `n` and `margin`, for each group that had errors to measure. Without `by=` it is None.

        Returns
        -------
        polars.DataFrame or None
            In the order of the keys. `n` is the effective number of rows that the margin rests on.

        Examples
        --------
        >>> frame = pl.DataFrame({"shop": ["a", "b"] * 4, "y": [1, 10, 2, 20, 3, 30, 4, 40], "guess": 0})
        >>> ranges = pe.Conformal(pl.col("guess"), level=0.6, by="shop")
        >>> ranges.fit(frame, target="y", folds=pe.kfold(2)).margins.rows()
        [('a', 4.0, 3.0), ('b', 4.0, 30.0)]
        """
        return None if self._margins is None else self._margins.table

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | ({} if self.margin is None else {MARGIN: self.margin})

    def _columns(self) -> Sequence[str] | None:
        """The model's, and those that tell a row's group."""
        read = self._fitted._columns()
        if read is None or self._margins is None:
            return read
        keys = [key for key in self._margins.keys if key != self._class_key]
        if self._horizons is not None:
            keys = [*(key for key in keys if key != HORIZON), *self._horizons._columns()]
        return list(dict.fromkeys([*read, *keys]))

    def _schema(self) -> dict[str, pl.DataType]:
        if self._labels is None:
            return self._fitted._schema() | dict.fromkeys((LOWER, UPPER), pl.Float64())
        return self._fitted._schema() | {LABELS: pl.List(restored(self._labels).dtypes[0])}

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        made = self._fitted._predict_any(frame)
        if self._horizons is not None:
            require_columns(frame.schema, self._horizons._columns())
            frame = frame.with_columns(self._horizons._transform(frame).get_columns())
        if self._has_range:
            return made.with_columns(**_widened(pl.col(LOWER), pl.col(UPPER), self._margin_of(frame)))
        return made.with_columns(**self._around(pl.col(PREDICTION), frame))

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        """One margin around a prediction is a native query. Anything else is done batch by batch."""
        is_native = self._margins is None and not self._has_range
        return super()._attach(query, names) if is_native else Predictor._attach(self, query, names)

    def _added(self, prediction: pl.Expr) -> dict[str, pl.Expr]:
        return self._around(prediction, pl.DataFrame())

    def _around(self, prediction: pl.Expr, frame: pl.DataFrame) -> dict[str, pl.Expr]:
        """`lower` and `upper`; or `labels`, the classes whose probability is within their margin of 1."""
        if self._labels is None:
            margin = self._margin_of(frame)
            return {LOWER: prediction - margin, UPPER: prediction + margin}
        labels = restored(self._labels).to_series()
        shares = [1 - prediction, prediction]
        if len(labels) > 2:
            # Polars would take a field's name such as "*" for a pattern.
            numbered = prediction.struct.rename_fields(list(map(str, range(len(labels)))))
            shares = [numbered.struct[str(at)] for at in range(len(labels))]
        if self._class_key is None:
            margins = [self._margin_of(frame)] * len(labels)
        else:
            # A class is judged by the margin that the row would have if it were of that class.
            as_if = (labels.new_from_index(at, frame.height).alias(self._class_key) for at in range(len(labels)))
            margins = [self._margin_of(frame.with_columns(label)) for label in as_if]
        members = [
            pl.when(1 - share <= margin).then(pl.lit(label, labels.dtype))
            for share, margin, label in zip(shares, margins, labels, strict=True)
        ]
        return {LABELS: pl.when(shares[0].is_not_null()).then(pl.concat_list(members).list.drop_nulls())}

    def _margin_of(self, frame: pl.DataFrame) -> pl.Expr:
        """The margin of each of these rows. Without `by=`, the frame is not read."""
        if self._margins is None:
            return pl.lit(self.margin)
        require_columns(frame.schema, self._margins.keys)
        return pl.lit(self._margins._transform(frame)[MARGIN])


@dataclass(frozen=True, eq=False)
class Conformal(OneModel[FittedConformal]):
    """Conformal prediction: a prediction interval, or a set of labels, that holds the truth for `level` of new rows.

    Of n out-of-fold errors, the ⌈(n + 1) level⌉-th smallest is the margin, and the model is refitted on all the rows.
    For a number, an error is the distance from the truth, and `predict` adds `lower` and `upper`: the prediction minus
    and plus the margin. For classes, an error is 1 minus the true class's probability, and `predict` adds `labels`: a
    List of the classes within the margin, which may be empty.

    A model with a range of its own keeps that range's shape. This is conformalised quantile regression (Romano,
    Patterson and Candès 2019): an error is how far the truth lies outside the range, negative inside, and both ends
    move outwards by the margin. A range that a negative margin would turn inside out becomes its midpoint. Only `lower`
    and `upper` move: `prediction` stays the model's own, quantiles included.

    Parameters
    ----------
    model
        Any model that predicts a number or probabilities; `Quantiles` of two levels or more; or your own model whose
        `predict` also adds `lower` and `upper`.
    level
        The share of new rows to cover, between 0 and 1. With too few rows for it, the margin is infinite.
    by
        A name or several, for a margin in each group, so that the rate holds in each.

        - A column, which need not be a feature, but which new rows must have. Null is a group like any other.
        - The target's name, for a margin for each class, so that rare classes are covered too.
        - "horizon", where the frame has no such column and the folds are `forward_splits(horizon=)`, for a margin for
          each step ahead. A new row's step is counted by its time, from the end of the training rows.

        A group that is unseen, or has under level / (1 - level) errors to measure, 9 for 0.9, gets an infinite margin:
        its ranges are unbounded, and such a class is in every set. So does a step beyond the horizon.
    inner, inner_folds, n_jobs
        As for `Tuned`.

    Returns
    -------
    Conformal
        A model whose `fit` gives a `FittedConformal`.

    See Also
    --------
    Quantiles : Ranges that are wide where the target is hard to predict.
    interval_coverage, interval_width : Judge the ranges or the sets.
    Calibrated : Give a classifier the probabilities that the sets need.

    Notes
    -----
    - The level is a mean over rows and over training sets. One fitted model may be several points off. A slice of the
      rows may be far more off, unless `by` names it or the model's own ranges follow it.
    - Nothing is promised under drift. Time folds measure errors one period ahead, which helps only if the future moves
      as the past did. Check `interval_coverage` in each split.
    - If the rows come in groups, the folds must keep the groups whole, or the margin is that of groups already seen.
      Even then n counts rows, so a few groups give a margin that is far less sure than n suggests.
    - The errors are those of the inner fits, and the ranges are put around the refit. The level is therefore close to,
      but not, the exact guarantee of split conformal prediction.
    - Only the ratios of weights matter, and n is then the effective number of rows, (Σw)² / Σw². A row that several
      splits test counts once.
    - `cross_validate` gives the added columns to the interval metrics. For sets of labels, `interval_coverage` is the
      share that hold the truth, and `interval_width` is their mean size.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 1, 0]})
    >>> fitted = pe.Conformal(pe.Baseline(), level=0.8).fit(frame, target="y", folds="fold")
    >>> fitted.predict(frame).select("prediction", "lower", "upper").row(0)
    (25.0, 10.0, 40.0)
    """

    model: ModelLike
    _: KW_ONLY
    level: float = 0.9
    by: str | Sequence[str] | None = field(default=None, metadata=ADDED)
    inner: Inner = "cv"
    inner_folds: Folds | None = None
    n_jobs: int = 1

    def _check_arguments(self) -> None:
        """Refuse a bad level or keys, and a model that predicts neither numbers, ranges nor probabilities."""
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.9; got {show(self.level)}.")
        for name in {N_ROWS, MARGIN}.intersection(self._keys):
            raise InputError(f"the table of margins has its own {show(name)}, so by= cannot. Rename that column.")
        for output in super()._traits().outputs:
            if output.scale != "value":
                raise InputError("the model gives no probabilities. Wrap it in pe.Calibrated first.")
            if len(output.levels) == 1:
                raise InputError("one quantile is no range. Give Quantiles two levels or more, such as [0.05, 0.95].")
            if {LOWER, LABELS} & set(output.extras) and not output.levels:
                raise InputError("the model is conformal already. For two levels, fit two models.")

    @property
    def _keys(self) -> tuple[str, ...]:
        return key_names(self.by)

    def _traits(self) -> Traits:
        """The model's, with the columns of the range or the set among each output's extras."""
        traits = super()._traits()
        # A model such as Baseline predicts classes or numbers, as the target has them.
        of_classes = (LABELS,) if traits.classes else (LOWER, UPPER, LABELS)
        outputs = [
            replace(output, extras=output.extras + (of_classes if output.by_class else (LOWER, UPPER)))
            for output in traits.outputs
        ]
        # A key need not be in the frame: it may be the horizon, the target, or made by a pipeline around this model.
        return replace(traits, outputs=tuple(outputs), optional=(*traits.optional, *self._keys))

    def _check(self, rows: FitRows) -> None:
        if rows.task.classes and len({output.by_class for output in self._traits().outputs}) > 1:
            raise InputError("some candidates predict classes and others a number. Wrap each in Conformal instead.")
        # In a pipeline or a stack's upper layer, the columns from below are not there yet.
        if not rows.task.predictions:
            self._require_keys(rows)
        super()._check(rows)

    def _require_keys(self, rows: FitRows) -> None:
        """Refuse a key that the rows lack, or that would need a new row's own target."""
        task = rows.task
        for name in self._keys:
            if name in target_columns(task) and not (name == task.target and self._makes_sets(task)):
                raise InputError(
                    f"by= names {show(name)}, which holds the target, and new rows lack that. Group by another column; "
                    f"or for a margin for each class, give a classifier by={show(task.target)}."
                )
        known = pl.Schema({**rows.table.source.collect_schema(), **dict.fromkeys(rows.table.unread, pl.Null())})
        require_columns(known, [name for name in self._keys if name != HORIZON])

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """It also refuses folds without the horizon that `by=` asks for, since only here are they settled."""
        settled = rows.refolded(self.inner_folds, "Conformal")
        if self._counts_steps(rows) and rows.preparation is None and not isinstance(settled, Shortage):
            backtest_of(settled)
        return super()._count_fits(rows)

    def _makes_sets(self, task: Task) -> bool:
        return bool(task.classes) and self._traits().outputs[0].by_class

    def _counts_steps(self, rows: FitRows) -> bool:
        """Whether a key is the backtest's horizon, and no column of the rows."""
        return HORIZON in self._keys and HORIZON not in rows.table.source.collect_schema()

    def _fit(self, rows: FitRows) -> FittedConformal:
        """Find the margins of the out-of-fold errors, and refit the model on all the rows."""
        task = rows.task
        self._require_keys(rows)
        makes_sets = self._makes_sets(task)
        counts_steps = self._counts_steps(rows)
        columns = [name for name in self._keys if name != HORIZON or not counts_steps]
        measured = self._out_of_fold(rows, "measuring the errors", columns, as_range=not makes_sets)
        rows, tests, truth, values, weights = measured
        if makes_sets:
            shares = values if task.is_multiclass else np.concatenate([1 - values, values])
            errors = 1 - shares[task.codes(truth), np.arange(truth.height)]
            has_range = False
        else:
            errors, has_range = _distances(task.numbers(truth), *values)

        keys = truth.with_columns(tested_horizons(rows, tests)) if counts_steps else truth
        positions = np.concatenate([test.positions() for test in tests])
        level = float(self.level)
        margins = margins_by(pick(keys, self._keys).get_columns(), errors, weights, positions, level)
        horizons = Horizons.of(rows) if counts_steps else None

        refit = self._held[0]._fit(replace(rows, wants_range=has_range))
        if has_range and LOWER not in refit._schema():
            raise InputError("only some candidates give a range. Wrap each candidate in Conformal instead.")
        labels = stored_labels(task, truth.schema[task.target]) if makes_sets else None
        if not self._keys:
            return FittedConformal(refit, level, margins.table[MARGIN].item(), labels, has_range)
        if margins.table[MARGIN].is_infinite().any():
            rows.notes.append(
                f"some groups of {listing(self._keys)} have fewer than {counted(fewest_rows(level), 'row')} to measure "
                "errors on, so their margin is infinite. Merge the small groups, or lower the level."
            )
        class_key = task.target if task.target in self._keys else None
        return FittedConformal(refit, level, None, labels, has_range, margins, class_key, horizons)


def _distances(truth: Floats, prediction: Floats, lower: Floats, upper: Floats) -> tuple[Floats, bool]:
    """How far each truth lies outside the model's own range, or else from its prediction; and whether it has one."""
    is_missing = np.isnan(lower) | np.isnan(upper)
    if is_missing.all():
        return np.abs(truth - prediction), False
    if is_missing.any():
        raise InputError(
            f"the model gives a range for some rows, but none for {counted(int(is_missing.sum()), 'test row')}. Give "
            "every row its lower and upper; in a search, wrap each candidate in Conformal instead."
        )
    return np.maximum(lower - truth, truth - upper), True


def _widened(lower: pl.Expr, upper: pl.Expr, margin: pl.Expr) -> dict[str, pl.Expr]:
    """Both ends moved outwards by the margin. Where they would cross, they meet halfway."""
    is_crossed = lower - margin > upper + margin
    middle = (lower + upper) / 2
    return {
        LOWER: pl.when(is_crossed).then(middle).otherwise(lower - margin),
        UPPER: pl.when(is_crossed).then(middle).otherwise(upper + margin),
    }
