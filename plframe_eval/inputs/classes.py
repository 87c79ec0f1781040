"""The readers for several classes. Labels meet keys and fields by name, and an Array's scores by position."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import polars as pl

from plframe_eval.errors import InputError, keyword, listing, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import (
    ClassArray,
    key_name,
    label_dtype,
    least_first,
    pair_labels,
    positive_position,
    ragged,
    score_columns,
)
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.labels import Label, is_text, require_label_type, require_same_kind
from plframe_eval.inputs.readers import Labels, Reader, Reading, struct_of_scores
from plframe_eval.inputs.score_matrix import ScoreColumns, ScoreLists, ScoreMatrix
from plframe_eval.inputs.values import Elements, Values, require_threshold

Sets: TypeAlias = Literal["refused", "allowed", "required"]

# Probabilities that were rounded for a file, or to bfloat16 with its eight bits, miss a sum of 1 by a little.
SUM_TOLERANCE = 0.01
# A sum that is off by less, as Float32s' is, counts as 1. Dividing by it would only move probabilities off bins' edges.
_EXACT_SUM = 1e-6
_FLAG_WORDS = ["-1", "0", "1", "false", "true", "no", "yes", "n", "y"]


@dataclass(frozen=True, eq=False)
class ClassReader(Reader):
    """What the readers of several classes share."""

    sets: Sets = field(default="refused", kw_only=True)
    """Whether the truth may, or must, hold several labels a row."""

    def has_sets(self, truth: Values) -> bool:
        if isinstance(truth, Elements) and self.sets == "refused":
            raise InputError(
                f"takes one label a row, and {show(truth.name)} holds lists. For one label against "
                "the rest, pass pl.col(...).list.contains(label) and that label's prediction. For one-hot rows, pass "
                "their arg_max()."
            )
        if not isinstance(truth, Elements) and self.sets == "required":
            raise InputError(
                f'average="samples" is for several labels a row, and {show(truth.name)} '
                'holds one. Pass "micro", "macro" or "weighted".'
            )
        return isinstance(truth, Elements)


class ClassLabels(ClassReader):
    """Truth and prediction are the names of classes, as Strings; for several labels a row, see `predicted_set`."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        if self.has_sets(truth):
            actual, predicted, checks = _both_sets(truth, prediction)
            labels = label_dtype(truth.dtype)
            n_labels = len(labels.categories) if isinstance(labels, pl.Enum) else None
            return actual, predicted_set(predicted, pl.lit(n_labels)), checks
        require_same_kind(truth, prediction)
        checks = [_check_whole(labels) for labels in (truth, prediction) if _may_have_fraction(labels.dtype)]
        if truth.dtype != prediction.dtype and pl.Boolean in (truth.dtype, prediction.dtype):
            flags, numbers = (truth, prediction) if truth.dtype == pl.Boolean else (prediction, truth)
            checks.append(_check_false_matches(flags, numbers))
            truth, prediction = truth.score(), prediction.score()
        return class_name(truth), class_name(prediction), checks


class WholeSets(Labels):
    """As `Labels`. With several labels a row, every row is positive, and called so if its whole set is right."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        if not isinstance(truth, Elements) or self.threshold is not None:
            return super().interpret(truth, prediction)
        actual, predicted, checks = _both_sets(truth, prediction)
        return actual.is_not_null(), actual == predicted, checks


@dataclass(frozen=True, eq=False)
class ClassScores(ClassReader):
    """The truth is the position of a row's class, or a List of its labels' positions. `Rows.scores` has the scores."""

    probabilities: bool = False
    """Whether a row's scores must be probabilities that sum to 1."""
    pos_label: Label | None = field(default=None, kw_only=True)
    """Which of two classes is positive."""

    @property
    def by_class(self) -> Mapping[Any, Column]:
        assert isinstance(self.y_pred, Mapping)
        return self.y_pred

    @property
    def predictions(self) -> list[Column]:
        return score_columns(self.y_pred)

    @property
    def by_position(self) -> bool:
        return isinstance(self.y_pred, ClassArray) and self.y_pred.by_position

    def validate_prediction(self) -> None:
        if len(self.by_class) > 2:
            refuse_by_class(pos_label=self.pos_label)
        if len(self.by_class) < 2 and not self.by_position:
            raise InputError(
                f"scores by class need two classes at least; got {listing(self.by_class) or 'none'}. "
                "For one class against the rest, pass its column alone."
            )

    def names(self, truth: Values) -> list[str]:
        """Each class's name, in the mapping's order, spelled as `class_name` spells the labels."""
        names = [key_name(key, label_dtype(truth.dtype)) for key in self.by_class]
        counts = Counter(names)
        if repeated := [key for key, name in zip(self.by_class, names, strict=True) if counts[name] > 1]:
            raise InputError(f"{listing(repeated)} name the same class. Give it one score column.")
        return names

    def rows_of(self, truth: Values, *scores: Values) -> Rows:
        has_sets = self.has_sets(truth)
        classes, matrix = self.names(truth), self._matrix(truth, scores)
        if isinstance(self.y_pred, ClassArray):
            classes = [name for _, name in sorted(zip(self.y_pred.positions.values(), classes, strict=True))]
        checks = [_check_lengths(truth, scores[0], matrix)] if self.by_position else []
        position, located = self._locate(truth, classes, matrix)
        if self.pos_label is not None:
            checks += self._check_pos_label(truth, matrix)
        if self.probabilities:
            located += [*(score.check_probabilities() for score in scores), _check_sum(scores, matrix)]
        rows = Rows(
            position,
            matrix.lists,
            None,
            None,
            (*checks, *located),
            truth.reduce,
            classes=tuple(classes),
            scores=matrix,
            has_sets=has_sets,
        )
        return self.restated(rows, truth, scores)

    def positive(self, truth: Values) -> int:
        """The position of the positive one of two classes."""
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

    def _check_pos_label(self, truth: Values, matrix: ScoreMatrix) -> list[Check]:
        """Refuses a `pos_label` unless it is one of just two classes."""
        message = _not_by_class("pos_label")
        if pair_labels(self.by_class) is None:
            raise InputError(message)
        self.positive(truth)
        return [] if self.by_class else [Check(truth.reduce.max(matrix.width) > 2, lambda: message, {})]

    def restated(self, rows: Rows, truth: Values, scores: Sequence[Values]) -> Rows:
        """For a subclass, the rows with the truth and prediction that its formulas want."""
        return rows

    def interpret(self, truth: Values, *scores: Values) -> Reading:
        rows = self.rows_of(truth, *scores)
        return rows.truth, rows.prediction, list(rows.checks)

    def _matrix(self, truth: Values, scores: Sequence[Values]) -> ScoreMatrix:
        if isinstance(self.y_pred, ClassArray):
            (only,) = scores
            assert isinstance(only, Elements)
            dtype = only.element.dtype
            # Polars' aggregates of lists are not all there for the rarer types.
            wider = (
                pl.Float32()
                if dtype == pl.Float16
                else pl.Float64()
                if self.probabilities and not dtype.is_float()
                else None
            )
            return (
                ScoreLists(only.lists, dtype) if wider is None else ScoreLists(only.lists.cast(pl.List(wider)), wider)
            )
        columns = [score.number() if self.probabilities else score.score().expr for score in scores]
        first, *others = {pl.Float64() if self.probabilities else score.score().dtype for score in scores}
        return ScoreColumns(
            columns, least_first(list(self.by_class), label_dtype(truth.dtype)), None if others else first
        )

    def _locate(self, truth: Values, classes: Sequence[str], matrix: ScoreMatrix) -> tuple[pl.Expr, list[Check]]:
        one = truth.element if isinstance(truth, Elements) else truth
        width, checks = matrix.lists.list.len(), _check_not_indicators(truth) if isinstance(truth, Elements) else []
        if self.by_position:
            if not (one.dtype.is_integer() or one.dtype in (pl.Enum, pl.Null)):
                raise InputError(
                    f"position i of a list of scores is the integer label i, or an Enum's i-th "
                    f"category, but {show(truth.name)} holds {one.dtype}. Cast it to an integer type, or to pl.Enum "
                    "with the classes in the order of the scores."
                )
            labels = one.expr
            position = pl.when(labels.to_physical() >= 0).then(labels.to_physical()).cast(pl.Int64, strict=False)
        else:
            labels, keys = class_name(one), pl.Series(classes)
            if one.dtype.is_integer() or isinstance(one.dtype, pl.Enum):
                labels, keys = one.expr, keys.cast(one.dtype, strict=False)
            position = labels.replace_strict(keys.drop_nulls(), keys.is_not_null().arg_true(), default=None)
        unknown: pl.Expr = pl.when(position.is_null()).then(labels)
        beyond = position
        if isinstance(truth, Elements):
            unknown, position = truth.lists.list.agg(unknown.min()), truth.lists.list.eval(position)
            beyond = position.list.max()
        if self.by_position:
            unknown = pl.coalesce(unknown.to_physical(), pl.when(beyond >= width).then(beyond))

        def message(unknown: Any, width: int = 0) -> str:
            if self.by_position:
                return (
                    f"{show(truth.name)} holds the class {unknown}, but a list of {width:,} scores has "
                    f"the classes 0 to {width - 1:,}. Number the classes from 0, or filter those rows."
                )
            return (
                f"the class {show(unknown)} of {show(truth.name)} has no score column; "
                f"there are columns for {listing(self.by_class)}. Add one for it, or filter its rows."
            )

        evidence = {"unknown": truth.reduce.min(unknown)} | (
            {"width": truth.reduce.max(width)} if self.by_position else {}
        )
        return position, [*checks, Check(lambda unknown, **_: unknown.is_not_null(), message, evidence)]


class NamedClassScores(ClassScores):
    """The truth is the name of a row's class, or a List of names. The prediction is a struct with a field per name.

    Scores that came by position stay one column, and their truth is the position.
    """

    def restated(self, rows: Rows, truth: Values, scores: Sequence[Values]) -> Rows:
        if isinstance(self.y_pred, ClassArray) and self.by_position:
            given = rows.prediction if self.y_pred.was_list else scores[0].expr
            if self.probabilities and (dtype := label_dtype(scores[0].dtype)).is_float():
                given = given / rounded_sum(rows.matrix).cast(dtype)
            return replace(rows, prediction=given)
        named = _names_in(truth) if isinstance(truth, Elements) else class_name(truth)
        if not isinstance(self.y_pred, ClassArray):
            scores = [score.score() for score in scores]
        fields = struct_of_scores(self.by_class, scores, self.names(truth))
        as_floats = pl.Struct(dict.fromkeys(self.names(truth), pl.Float64))
        if self.probabilities:
            fields = fields.cast(as_floats) / rounded_sum(rows.matrix)
        return replace(rows, truth=named, prediction=fields)


@dataclass(frozen=True, eq=False)
class MostProbable(ClassScores):
    """As `ClassLabels`, from scores: the class with the highest, or for several labels those that reach `threshold`."""

    threshold: float | None = field(default=None, kw_only=True)
    inclusive: bool = field(default=True, kw_only=True)

    def validate(self) -> None:
        super().validate()
        if self.threshold is not None:
            require_threshold(self.threshold)

    def restated(self, rows: Rows, truth: Values, scores: Sequence[Values]) -> Rows:
        if not isinstance(truth, Elements):
            if self.threshold is not None:
                refuse_by_class(threshold=self.threshold)
            return replace(rows, truth=class_name(truth), prediction=name_at(rows.matrix.best, rows.classes))
        if (threshold := self.threshold) is None:
            raise InputError(
                f"{show(truth.name)} holds several labels a row, so pass {keyword('threshold')} to "
                "say which scores predict a label."
            )
        if isinstance(first := scores[0], Elements):
            called = first.lists.list.eval(first.element.reaches(threshold, inclusive=self.inclusive))
        else:
            called = pl.concat_list(score.reaches(threshold, inclusive=self.inclusive) for score in scores)
        labels = called.list.eval(name_at(pl.element().arg_true(), rows.classes)).list.sort()
        return replace(rows, truth=_names_in(truth), prediction=predicted_set(labels, called.list.len()))


class PositiveScores(ClassScores):
    """Of two classes: the truth says whether a row is positive, and the prediction is the positive class's score."""

    def restated(self, rows: Rows, truth: Values, scores: Sequence[Values]) -> Rows:
        positive = self.positive(truth)
        return _as_binary(rows, rows.truth == positive, rows.matrix.of_class(positive))


class PositiveCalled(ClassScores):
    """Of two classes: truth and prediction say whether a row is positive, and whether that class scores highest."""

    def restated(self, rows: Rows, truth: Values, scores: Sequence[Values]) -> Rows:
        positive = self.positive(truth)
        return _as_binary(rows, rows.truth == positive, rows.matrix.best == positive)


class TopClass(ClassScores):
    """The truth says whether the most probable class is the right one; the prediction is its probability.

    Of two classes, the positive one takes its place.
    """

    def restated(self, rows: Rows, truth: Values, scores: Sequence[Values]) -> Rows:
        given_as, *others = {label_dtype(score.dtype) for score in scores}
        judged, probability = rows.matrix.best, rows.matrix.most
        if pair_labels(self.by_class) is not None:
            is_pair, positive = rows.matrix.width == 2, self.positive(truth)
            judged = pl.when(is_pair).then(positive).otherwise(judged)
            probability = pl.when(is_pair).then(rows.matrix.of_class(positive)).otherwise(probability)
        probability = probability.cast(pl.Float64) / rounded_sum(rows.matrix)
        return replace(rows, truth=judged == rows.truth, prediction=probability, given_as=None if others else given_as)


def _as_binary(rows: Rows, truth: pl.Expr, prediction: pl.Expr) -> Rows:
    return replace(rows, truth=truth, prediction=prediction, classes=(), scores=None)


def rounded_sum(probabilities: ScoreMatrix) -> pl.Expr:
    """What to divide a row's probabilities by, so that they sum to 1."""
    total = probabilities.total
    return pl.when((total - 1).abs() > _EXACT_SUM).then(total).otherwise(1.0)


@dataclass(frozen=True, eq=False)
class Grades(Reader):
    """Truth and prediction are Int64s: the classes that `classes` reads, as whole numbers or an Enum's positions."""

    classes: Reader = field(kw_only=True)

    @property
    def predictions(self) -> list[Column]:
        return self.classes.predictions

    def validate_prediction(self) -> None:
        self.classes.validate_prediction()

    def interpret(self, truth: Values, *predictions: Values) -> Reading:
        actual, predicted, checks = self.classes.interpret(truth, *predictions)
        if is_text(truth.dtype) and truth.dtype != pl.Enum:
            raise InputError(
                f"weights= measures the distance between grades, and the text in {show(truth.name)} "
                "has no order. Cast it to pl.Enum with the grades in order, or to integers."
            )

        def grade(name: pl.Expr) -> pl.Expr:
            if truth.dtype == pl.Enum:
                return name.cast(truth.dtype, strict=False).to_physical().cast(pl.Int64)
            return name.replace({"false": "0", "true": "1"}).cast(pl.Int64, strict=False)

        def message(found: str) -> str:
            return f"the predicted class {show(found)} is not a grade of {show(truth.name)}. Recode it."

        found = truth.reduce.min(pl.when(grade(predicted).is_null()).then(predicted))
        return grade(actual), grade(predicted), [*checks, Check(found.is_not_null(), message, {"found": found})]


def predicted_set(labels: pl.Expr, n_labels: pl.Expr) -> pl.Expr:
    """The prediction beside a sorted List of true labels' names: a struct of such a List and the number of all labels.

    That number is null if neither scores nor an Enum tell it.
    """
    return pl.struct(labels=labels, n_labels=n_labels.cast(pl.Int64))


def name_at(position: pl.Expr, classes: Sequence[str]) -> pl.Expr:
    """The name of the class at a position. Without known `classes`, the position is the name."""
    if not classes:
        return position.cast(pl.String)
    return position.replace_strict(range(len(classes)), classes, default=None, return_dtype=pl.String)


def refuse_by_class(**options: object) -> None:
    """Refuse each of these options of binary metrics that is given."""
    for option, value in options.items():
        if value is not None:
            raise InputError(_not_by_class(option))


def _not_by_class(option: str) -> str:
    return f"{keyword(option)} does not apply to scores by class. Leave it out, or pass one class's column."


def class_name(labels: Values) -> pl.Expr:
    """The labels as Strings. A whole number has one name in every type: 1.0 is "1"."""
    if labels.dtype == pl.Null:
        return labels.expr.cast(pl.String)
    require_label_type(labels)
    if not _may_have_fraction(labels.dtype):
        return labels.expr.cast(pl.String)
    whole = pl.when(_is_whole(labels)).then(labels.expr).cast(pl.Int128, strict=False)
    return whole.cast(pl.String).fill_null(
        labels.expr.cast(pl.Float64 if labels.dtype.is_decimal() else labels.dtype).cast(pl.String)
    )


def _names_in(labels: Elements) -> pl.Expr:
    """Each row's distinct labels by name, sorted, so that equal sets are equal lists."""
    return labels.lists.list.eval(class_name(labels.element)).list.unique().list.sort()


def _both_sets(truth: Values, prediction: Values) -> Reading:
    assert isinstance(truth, Elements)
    if not isinstance(prediction, Elements):
        raise InputError(
            f"{show(truth.name)} holds several labels a row, so {show(prediction.name)} must hold "
            f"lists of labels too, or scores by class; found {prediction.dtype}."
        )
    if pl.Null not in (truth.element.dtype, prediction.element.dtype):
        require_same_kind(truth.element, prediction.element)
    return _names_in(truth), _names_in(prediction), [*_check_not_indicators(truth), *_check_not_indicators(prediction)]


def _check_not_indicators(labels: Elements) -> list[Check]:
    """Fails for flags such as [0, 1, 0], [-1, 1] or ["no", "yes", "no"], which would silently pass for two labels."""
    element, lists, reduce = labels.element, labels.lists.list, labels.reduce

    def message(flag: object = True) -> str:
        return (
            f"{show(labels.name)} must list each row's labels, but it looks like a flag for each "
            f"label. Convert it with pl.col(...).cast(pl.List(pl.{'String' if is_text(element.dtype) else 'Float64'}))"
            f".list.eval((pl.element() == {show(flag)}).arg_true()), or remove repeated labels with .list.unique()."
        )

    if element.dtype == pl.Boolean:
        raise InputError(message(1))
    if not (element.dtype.is_numeric() or is_text(element.dtype)):
        return []
    if is_text(element.dtype):
        lists = labels.lists.cast(pl.List(pl.String)).list
    least, most = labels.extremes() if element.dtype.is_numeric() else (lists.min(), lists.max())
    repeats, width = reduce.max(lists.n_unique() < lists.len()), reduce.min(lists.len())
    lowest, highest = reduce.min(least), reduce.max(most)
    # Every row that holds two different values holds the same two, and no row holds three.
    is_mixed = least < most
    has_two_values = (
        (reduce.max(lists.n_unique()) == 2)
        & (reduce.max(pl.when(is_mixed).then(least)) == lowest)
        & (reduce.min(pl.when(is_mixed).then(most)) == highest)
    )
    if is_text(element.dtype):
        are_usual_flags = pl.all_horizontal(end.str.to_lowercase().is_in(_FLAG_WORDS) for end in (lowest, highest))
    else:
        are_usual_flags = (lowest >= -1) & (highest <= 1)
    # Two flags of which one is set repeat nothing, but then every row holds the same two labels, in either order.
    is_one_hot = (width == 2) & has_two_values & (reduce.min(lists.first()) < reduce.max(lists.first()))
    is_table = has_two_values & (width > 2) & (width == reduce.max(lists.len()))
    failed = (are_usual_flags & (repeats | is_one_hot)) | is_table
    return [Check(failed, message, {"flag": highest if is_text(element.dtype) else highest.clip(1)})]


def _check_lengths(truth: Values, scores: Values, matrix: ScoreMatrix) -> Check:
    """Fails unless all lists have one length, of two at least, which beside an Enum is its number of categories."""
    labels = label_dtype(truth.dtype)
    wanted = len(labels.categories) if isinstance(labels, pl.Enum) else None

    def message(shortest: int, longest: int) -> str:
        if shortest != longest:
            return ragged(scores.name, shortest, longest)
        advice = f"the {wanted:,} categories of {show(truth.name)}" if wanted else "two classes at least"
        return (
            f"{show(scores.name)} must hold a score for each of {advice}; found {longest:,} a row. "
            "For the positive one of two classes, pass its score as a plain number."
        )

    def failed(shortest: pl.Expr, longest: pl.Expr) -> pl.Expr:
        return (shortest != longest) | (longest < 2) | (longest != (longest if wanted is None else wanted))

    lengths = matrix.lists.list.len()
    evidence = {"shortest": truth.reduce.min(lengths), "longest": truth.reduce.max(lengths)}
    return Check(failed, message, evidence)


def _may_have_fraction(dtype: pl.DataType) -> bool:
    return dtype.is_float() or dtype.is_decimal()


def _is_whole(labels: Values) -> pl.Expr:
    # Polars' `floor` leaves a Float16 as it is.
    values = labels.expr.cast(pl.Float32) if labels.dtype == pl.Float16 else labels.expr
    return values == values.floor()


def _check_whole(labels: Values) -> Check:
    def message(found: Any) -> str:
        return (
            f"{show(labels.name)} must hold classes; found {found}, which looks like a score. "
            f"Pass {keyword('threshold')} or a score for each class; if these are classes, cast them to String."
        )

    present = ~labels.is_missing
    found = labels.reduce.max(pl.when(present & ~_is_whole(labels)).then(labels.expr))
    return Check(found.is_not_null(), message, {"found": found})


def _check_false_matches(flags: Values, numbers: Values) -> Check:
    """Fails for Booleans beside labels such as -1/+1, where false would be a class of its own and always wrong."""

    def message(found: float) -> str:
        return (
            f"as classes, false and true in {show(flags.name)} are 0 and 1, but {show(numbers.name)} "
            f"has {found:g} and no 0. Give both columns the same labels."
        )

    label, reduce = numbers.number().fill_nan(None), numbers.reduce
    found = reduce.min(pl.when(label != 1).then(label))
    return Check(found.is_not_null() & ~reduce.max(label == 0), message, {"found": found})


def _check_sum(scores: Sequence[Values], matrix: ScoreMatrix) -> Check:
    first = scores[0]

    def message(least: float, most: float) -> str:
        found = least if 1 - least > most - 1 else most
        return (
            f"the class probabilities {listing(score.name for score in scores)} must sum to 1 in "
            f"each row; found {found:.6g}. Pass a column for every class, or divide them by their sum."
        )

    def failed(least: pl.Expr, most: pl.Expr) -> pl.Expr:
        return ((least < 1 - SUM_TOLERANCE) | (most > 1 + SUM_TOLERANCE)) & most.is_not_nan()

    evidence = {"least": first.reduce.min(matrix.total), "most": first.reduce.max(matrix.total)}
    return Check(failed, message, evidence)
