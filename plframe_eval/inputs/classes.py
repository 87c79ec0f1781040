"""The readers for several classes, whose prediction is a label, a list of labels, or a score for each class.

A reader's `interpret` gets the user's columns as `Values`, or as `Elements` if they hold lists, and returns them as
the `Rows` that formulas see. A wrong type raises at once; `check` notes a rule that raises when the query runs.

Scores by class are a mapping from class to column. A `ClassArray` is such a mapping whose scores lie in one column of
lists. Labels meet the scores by name, except that lists which the user gave are met by position. A `ScoreMatrix`
answers questions about a row's scores in either form.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, cast

import polars as pl

from plframe_eval.errors import InputError, keyword, listing, show, worded
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import (
    ClassArray,
    is_by_position,
    key_name,
    least_first,
    pair_labels,
    positive_position,
    uneven_lists,
)
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import (
    check_not_flags,
    class_name,
    is_whole,
    may_have_fraction,
    name_at,
    require_same_kind,
)
from plframe_eval.inputs.readers import Labels, Reader
from plframe_eval.inputs.score_matrix import ScoreColumns, ScoreLists, ScoreMatrix
from plframe_eval.inputs.values import PROBABILITIES, Elements, Values, is_outside

Sets: TypeAlias = Literal["refused", "allowed", "required"]

# Probabilities that were rounded for a file, or to bfloat16 with its eight bits, miss a sum of 1 by a little.
SUM_TOLERANCE = 0.01
# A sum that is off by less, as Float32s' is, counts as 1. Dividing by it would only move probabilities off bins' edges.
_EXACT_SUM = 1e-6
_FIT_INT64 = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
_NOT_BY_CLASS = " does not apply to scores by class. Leave it out, or pass one class's column."


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassReader(Reader):
    """What the readers of several classes share."""

    sets: Sets = "refused"
    """Whether the truth may, or must, hold several labels a row."""

    def has_sets(self, truth: Values) -> bool:
        """Whether the truth holds several labels a row. It is an error if `sets` says otherwise."""
        has_sets = isinstance(truth, Elements)
        if has_sets and self.sets == "refused":
            raise InputError(
                f"takes one label a row, and {show(truth.name)} holds lists. For one label against "
                "the rest, pass pl.col(...).list.contains(label) and that label's prediction. For one-hot rows, pass "
                "their arg_max()."
            )
        if not has_sets and self.sets == "required":
            raise InputError(
                f'average="samples" is for several labels a row, and {show(truth.name)} '
                'holds one. Pass "micro", "macro" or "weighted".'
            )
        return has_sets


class ClassLabels(ClassReader):
    """Truth and prediction are the names of classes, as Strings; for several labels a row, see `predicted_set`."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        if self.has_sets(truth):
            actual, predicted = _label_sets(truth, prediction)
            return Rows(actual, predicted_set(predicted, pl.lit(_n_categories(truth))))
        require_same_kind(truth, prediction)
        _check_whole(truth)
        _check_whole(prediction)
        if truth.dtype != prediction.dtype and pl.Boolean in (truth.dtype, prediction.dtype):
            flags, numbers = (truth, prediction) if truth.dtype == pl.Boolean else (prediction, truth)
            _check_false_matches(flags, numbers)
            return Rows(class_name(truth.score()), class_name(prediction.score()))
        are_integers = truth.dtype in _FIT_INT64 and prediction.dtype in _FIT_INT64
        integers = (truth.expr.cast(pl.Int64), prediction.expr.cast(pl.Int64)) if are_integers else None
        is_right = truth.expr == prediction.expr if are_integers or truth.dtype == prediction.dtype else None
        return Rows(class_name(truth), class_name(prediction), numbers=integers, is_right=is_right)


class WholeSets(Labels):
    """As `Labels`. With several labels a row, every row is positive, and called so if its whole set is right."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        if not isinstance(truth, Elements) or self.threshold is not None:
            return super().interpret(truth, prediction)
        actual, predicted = _label_sets(truth, prediction)
        return Rows(actual.is_not_null(), actual == predicted)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassScores(ClassReader):
    """The truth is the position of a row's class, or a List of its labels' positions. `Rows.scores` has the scores."""

    probabilities: bool = False
    """Whether a row's scores must be probabilities that sum to 1."""

    @property
    def by_class(self) -> Mapping[Any, Column]:
        """The prediction, which for this reader is a mapping."""
        return cast("Mapping[Any, Column]", self.y_pred)

    def validate_prediction(self) -> None:
        if len(self.by_class) > 2:
            refuse_by_class(pos_label=self.pos_label)
        if len(self.by_class) < 2 and not is_by_position(self.y_pred):
            raise InputError(
                f"scores by class need two classes at least; got {listing(self.by_class) or 'none'}. "
                "For one class against the rest, pass its column alone."
            )

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        has_sets = self.has_sets(truth)
        classes = self.names(truth)
        if isinstance(self.y_pred, ClassArray):
            classes = [name for _, name in sorted(zip(self.y_pred.positions.values(), classes, strict=True))]
        matrix = self._matrix(truth, scores)
        if is_by_position(self.y_pred):
            _check_lengths(truth, scores[0], matrix.width)
        if isinstance(truth, Elements):
            check_not_flags(truth)
        position = _numbered(truth, matrix.width) if is_by_position(self.y_pred) else self._named(truth, classes)
        if self.pos_label is not None:
            self._check_pos_label(truth, matrix.width)
        if self.probabilities:
            _check_probabilities(scores, matrix.total)
        return Rows(position, matrix.lists, classes=tuple(classes), scores=matrix, has_sets=has_sets)

    def names(self, truth: Values) -> list[str]:
        """Each class's name, in the mapping's order, spelled as `class_name` spells the labels."""
        names = [key_name(key, truth.dtype) for key in self.by_class]
        counts = Counter(names)
        if repeated := [key for key, name in zip(self.by_class, names, strict=True) if counts[name] > 1]:
            raise InputError(f"{listing(repeated)} name the same class. Give it one score column.")
        return names

    def positive(self, truth: Values) -> int:
        """The position of the positive one of two classes. It is an error if that is unclear."""
        position = positive_position(self.by_class, truth.dtype, self.pos_label)
        if position is not None:
            return position
        classes = list(self.by_class) or [0, 1]
        options = " or ".join(keyword("pos_label", key) for key in classes)
        if self.pos_label is not None:
            raise InputError(f"{keyword('pos_label', self.pos_label)} is not a class with scores. Pass {options}.")
        raise InputError(
            f"cannot tell which class of {show(truth.name)} is positive; there are scores for "
            f"{listing(classes)}. Pass {options}."
        )

    def _matrix(self, truth: Values, scores: Sequence[Values]) -> ScoreMatrix:
        """The score columns as a matrix, in the types that they came in where Polars can compute with those."""
        if isinstance(lists := scores[0], Elements) and isinstance(self.y_pred, ClassArray):
            dtype = lists.element.dtype
            # Polars' aggregates of lists are not all there for the rarer types.
            if dtype == pl.Float16 or (self.probabilities and not dtype.is_float()):
                dtype = pl.Float32() if dtype.is_float() else pl.Float64()
                return ScoreLists(lists.lists.cast(pl.List(dtype)), dtype)
            return ScoreLists(lists.lists, dtype)
        order = least_first(self.by_class, truth.dtype)
        if self.probabilities:
            return ScoreColumns([score.number() for score in scores], order, pl.Float64())
        scores = [score.score() for score in scores]
        return ScoreColumns([score.expr for score in scores], order, common_dtype(scores))

    def _named(self, truth: Values, classes: Sequence[str]) -> pl.Expr:
        """The position of each label's name among `classes`, with a check that every label has one."""
        element = truth.element
        labels = class_name(element)
        keys = pl.Series(classes)
        if element.dtype.is_integer() or element.dtype == pl.Enum:
            # Turning the few keys into labels is quicker than turning every label into text.
            labels = element.expr
            keys = keys.cast(element.dtype, strict=False)
        position = labels.replace_strict(keys.drop_nulls(), keys.is_not_null().arg_true(), default=None)
        position, unknown = _per_row(truth, position, labels)

        def message(label: Any) -> str:
            return (
                f"the class {show(label)} of {show(truth.name)} has no score column; "
                f"there are columns for {listing(self.by_class)}. Add one for it, or filter its rows."
            )

        truth.check(lambda label: label.is_not_null(), message, label=truth.reduce.min(unknown))
        return position

    def _check_pos_label(self, truth: Values, width: pl.Expr) -> None:
        """Refuse `pos_label` unless it is one of just two classes."""
        if pair_labels(self.by_class) is None:
            refuse_by_class(pos_label=self.pos_label)
        self.positive(truth)
        if not self.by_class:
            # Only the rows tell how many scores a List holds.
            truth.check(truth.reduce.max(width) > 2, lambda: keyword("pos_label") + _NOT_BY_CLASS)


class MostProbable(ClassScores):
    """As `ClassLabels`, from scores: the class with the highest, or for several labels those that reach `threshold`."""

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        rows = super().interpret(truth, *scores)
        if not rows.has_sets:
            refuse_by_class(threshold=self.threshold)
            return replace(rows, truth=class_name(truth), prediction=name_at(rows.matrix.best, rows.classes))
        if self.threshold is None:
            raise InputError(
                f"{show(truth.name)} holds several labels a row, so pass {keyword('threshold')} to "
                "say which scores predict a label."
            )
        reach = [score.element.reaches(self.threshold, inclusive=self.inclusive) for score in scores]
        called = scores[0].lists.list.eval(reach[0]) if isinstance(scores[0], Elements) else pl.concat_list(reach)
        labels = called.list.eval(name_at(pl.element().arg_true(), rows.classes)).list.sort()
        return replace(rows, truth=label_names(truth), prediction=predicted_set(labels, called.list.len()))


class PositiveScores(ClassScores):
    """Of two classes: the truth says whether a row is positive, and the prediction is the positive class's score."""

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        rows = super().interpret(truth, *scores)
        positive = self.positive(truth)
        return Rows(rows.truth == positive, rows.matrix.of_class(positive))


class PositiveCalled(ClassScores):
    """Of two classes: truth and prediction say whether a row is positive, and whether that class scores highest."""

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        rows = super().interpret(truth, *scores)
        positive = self.positive(truth)
        return Rows(rows.truth == positive, rows.matrix.best == positive)


def refuse_by_class(**options: object) -> None:
    """Refuse each of these options of binary metrics that is not None."""
    for option, value in options.items():
        if value is not None:
            raise InputError(keyword(option) + _NOT_BY_CLASS)


def rounded_sum(probabilities: ScoreMatrix) -> pl.Expr:
    """What to divide a row's probabilities by, so that they sum to 1."""
    total = probabilities.total
    return pl.when((total - 1).abs() > _EXACT_SUM).then(total).otherwise(1.0)


def common_dtype(scores: Iterable[Values]) -> pl.DataType | None:
    """The type of all the scores, or None if the columns differ in it."""
    dtype, *others = {score.element.dtype for score in scores}
    return None if others else dtype


def predicted_set(labels: pl.Expr, n_labels: pl.Expr) -> pl.Expr:
    """The prediction beside a sorted List of true labels' names: a struct of such a List and the number of all labels.

    That number is null if neither scores nor an Enum tell it.
    """
    return pl.struct(labels=labels, n_labels=n_labels.cast(pl.Int64))


def label_names(labels: Values) -> pl.Expr:
    """Each row's class by name, or its distinct labels' names in order, so that equal sets are equal lists."""
    names = class_name(labels.element)
    return labels.lists.list.eval(names).list.unique().list.sort() if isinstance(labels, Elements) else names


def _label_sets(truth: Values, prediction: Values) -> tuple[pl.Expr, pl.Expr]:
    """The true and the predicted labels of rows that have several, as Lists of names."""
    assert isinstance(truth, Elements)
    if not isinstance(prediction, Elements):
        raise InputError(
            f"{show(truth.name)} holds several labels a row, so {show(prediction.name)} must hold "
            f"lists of labels too, or scores by class; found {prediction.dtype}."
        )
    if pl.Null not in (truth.element.dtype, prediction.element.dtype):
        require_same_kind(truth.element, prediction.element)
    check_not_flags(truth)
    check_not_flags(prediction)
    return label_names(truth), label_names(prediction)


def _numbered(truth: Values, width: pl.Expr) -> pl.Expr:
    """The position of each label, an integer or an Enum, with a check that it lies in lists of this width."""
    element = truth.element
    if not (element.dtype.is_integer() or element.dtype in (pl.Enum, pl.Null)):
        raise InputError(
            "position i of a list of scores is the integer label i, or an Enum's i-th "
            f"category, but {show(truth.name)} holds {element.dtype}. Cast it to an integer type, or to pl.Enum "
            "with the classes in the order of the scores."
        )
    number = element.expr.to_physical()
    position = pl.when(number >= 0).then(number).cast(pl.Int64, strict=False)
    position, unknown = _per_row(truth, position, number)
    highest = position.list.max() if isinstance(truth, Elements) else position
    outside = truth.reduce.min(pl.coalesce(unknown, pl.when(highest >= width).then(highest)))

    def message(label: int, width: int) -> str:
        return (
            f"{show(truth.name)} holds the class {label}, but a list of {width:,} scores has "
            f"the classes 0 to {width - 1:,}. Number the classes from 0, or filter those rows."
        )

    truth.check(lambda label, width: label.is_not_null(), message, label=outside, width=truth.reduce.max(width))
    return position


def _per_row(truth: Values, position: pl.Expr, label: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """A row's position, and its label if that has none. With several labels: all positions, and the least such."""
    unknown = pl.when(position.is_null()).then(label)
    if isinstance(truth, Elements):
        return truth.lists.list.eval(position), truth.lists.list.agg(unknown.min())
    return position, unknown


def _n_categories(truth: Values) -> int | None:
    """How many classes the truth's type names, if it is an Enum."""
    dtype = truth.element.dtype
    return len(dtype.categories) if isinstance(dtype, pl.Enum) else None


def _check_lengths(truth: Values, scores: Values, width: pl.Expr) -> None:
    """Check that all lists have one length, of two at least, which beside an Enum is its number of categories."""
    wanted = _n_categories(truth)

    def message(shortest: int, longest: int) -> str:
        if shortest != longest:
            return uneven_lists(scores.name, shortest, longest)
        classes = f"the {wanted:,} categories of {show(truth.name)}" if wanted else "two classes at least"
        return (
            f"{show(scores.name)} must hold a score for each of {classes}; found {longest:,} a row. "
            "For the positive one of two classes, pass its score as a plain number."
        )

    def failed(shortest: pl.Expr, longest: pl.Expr) -> pl.Expr:
        return (shortest != longest) | (longest < 2) | (longest != (longest if wanted is None else wanted))

    truth.check(failed, message, shortest=truth.reduce.min(width), longest=truth.reduce.max(width))


def _check_whole(labels: Values) -> None:
    """Check that no class is a number with a fraction."""

    def message(fraction: Any) -> str:
        return (
            f"{show(labels.name)} must hold classes; found {fraction}, which looks like a score. "
            f"Pass {keyword('threshold')} or a score for each class; if these are classes, cast them to String."
        )

    if may_have_fraction(labels.dtype):
        fraction = labels.reduce.max(pl.when(~labels.is_missing & ~is_whole(labels)).then(labels.expr))
        labels.check(fraction.is_not_null(), message, fraction=fraction)


def _check_false_matches(flags: Values, numbers: Values) -> None:
    """Refuse Booleans beside labels such as -1/+1, where false would be a class of its own and always wrong."""

    def message(other: float) -> str:
        return (
            f"as classes, false and true in {show(flags.name)} are 0 and 1, but {show(numbers.name)} "
            f"has {other:g} and no 0. Give both columns the same labels."
        )

    label = numbers.number().fill_nan(None)
    other = numbers.reduce.min(pl.when(label != 1).then(label))
    numbers.check(other.is_not_null() & ~numbers.reduce.max(label == 0), message, other=other)


def _check_probabilities(scores: Sequence[Values], total: pl.Expr) -> None:
    """Check that the scores are probabilities, and that each row's `total` is near 1."""

    def message(least: float, most: float) -> str:
        worst = least if 1 - least > most - 1 else most
        return (
            f"the class probabilities {listing(score.name for score in scores)} must sum to 1 in "
            f"each row; found {worst:.6g}. Pass a column for every class, or divide them by their sum."
        )

    advice = "Pass probabilities, not raw scores." + worded(" For logits, pass pe.softmax(column).", command="")
    for score in scores:
        score.check_limits(PROBABILITIES._replace(advice=advice))
    reduce = scores[0].reduce
    failed = partial(is_outside, 1 - SUM_TOLERANCE, 1 + SUM_TOLERANCE)
    scores[0].check(failed, message, least=reduce.min(total), most=reduce.max(total))
