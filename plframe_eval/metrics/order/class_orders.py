"""From a formula of one ranking to a metric of scores by class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import ClassVar, Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice, show
from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.inputs.class_scores import ClassArray, pair_labels, positive_position
from plframe_eval.inputs.classes import PositiveScores, Sets, name_at, refuse_by_class
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.readers import Reader, Refusal, Scores
from plframe_eval.inputs.reducer import InMemory
from plframe_eval.inputs.score_matrix import ScoreLists
from plframe_eval.metrics.averaging import class_order, scores_by_class
from plframe_eval.metrics.binding import Bound, bind, struct_of
from plframe_eval.metrics.order.positives import Positives, over_positives
from plframe_eval.metrics.parameters import Average
from plframe_eval.metrics.recipes import Curve, FromGroup, FromOrder, FromSums, Recipe, Several

Multiclass: TypeAlias = Literal["ovr", "ovo"]
OfPositives: TypeAlias = Callable[[Positives], pl.Expr]

_LEAST_WIDE = 8
SORTS_AT_ONCE = 96
"""How many rankings the engine plans together. The plan of each takes a third of a MiB."""
_field = pl.element().struct.field


def of_order(
    scores: Scores,
    formula: OfPositives,
    average: Average | None,
    multiclass: Multiclass = "ovr",
    *,
    is_symmetric: bool = False,
) -> Recipe:
    """The recipe of a formula of one ranking, or of its average over the classes if the scores are by class.

    Two classes are one ranking, unless `average` is given. A formula that `is_symmetric` has the same value whichever
    of them is positive, so it need not be told.
    """
    labels = pair_labels(scores.y_pred) if average is None and multiclass == "ovr" else None
    if isinstance(scores.y_pred, Mapping) and average is not None:
        refuse_by_class(pos_label=scores.pos_label)
    average = average or "macro"
    require_choice("average", average, get_args(Average))
    require_choice("multiclass", multiclass, get_args(Multiclass))
    if multiclass == "ovo" and average not in ("macro", "weighted"):
        raise InputError(
            f'multiclass="ovo" is a mean over pairs of classes, so average={show(average)} does not apply. '
            'Pass average="macro" or "weighted", or leave multiclass= out.'
        )
    if isinstance(scores.y_pred, Mapping):
        sets: Sets = "refused" if multiclass == "ovo" else "required" if average == "samples" else "allowed"
        reader: Reader = scores_by_class(scores, sets=sets)
    elif average == "macro":
        return FromOrder(scores, formula)
    else:
        reason = (
            f"average= is for scores by class, and {show(name_of(scores.y_pred))} is one score. "
            "Leave it out, or pass a score for each class."
        )
        reader = Refusal(scores.y_true, scores.y_pred, reason=reason)
    if isinstance(scores.y_pred, Mapping) and labels is not None:
        positive = positive_position(scores.y_pred, labels, scores.pos_label)
        if not scores.y_pred:
            return FromGroup(reader, OneOfTwo(reader, formula, positive=positive or 0).at_once)
        if positive is not None or not is_symmetric:
            return FromOrder(scores_by_class(scores, PositiveScores), formula)
    if average == "micro":
        return Pooled(reader, formula)
    if average == "samples":
        return FromSums(reader, partial(_mean_of_rows, formula))
    kind = EachClass if average == "per_class" else OneVsRest if multiclass == "ovr" else OneVsOne
    recipe = kind(reader, formula, weighted=average == "weighted")
    if not isinstance(scores.y_pred, ClassArray) or len(scores.y_pred):
        return recipe
    # Only the rows tell how many classes there are, so no ranking can be planned for each.
    if multiclass == "ovo":
        raise InputError('multiclass="ovo" needs the number of classes. Cast the List to pl.Array.')
    return (Curve if average == "per_class" else FromGroup)(reader, recipe.at_once)


class Pooled(FromOrder):
    """A formula of one ranking of all the classes' scores. Its prediction is the List of a row's scores."""

    def value(self, rows: Rows) -> pl.Expr:
        return _over_cells(lambda cells, _: over_positives(cells, self.formula), rows)


@dataclass(frozen=True, eq=False)
class OneVsRest(FromOrder):
    """The mean of a formula over the classes for which it is defined."""

    weighted: bool = False
    """Whether each class counts by its rows."""
    ranks_at_once: ClassVar[bool] = True
    """Whether `at_once` gives its value."""

    def value(self, rows: Rows) -> pl.Expr:
        is_quicker = self.ranks_at_once and isinstance(rows.scores, ScoreLists) and self.is_wide(rows)
        return self.at_once(rows) if is_quicker else super().value(rows)

    def is_wide(self, rows: Rows) -> bool:
        """Whether there are so many classes that planning all their rankings together costs too much."""
        return len(rows.classes) >= _LEAST_WIDE and rows.matrix.dtype is not None

    def at_once(self, rows: Rows) -> pl.Expr:
        """The value from one expression for all classes. It holds every score in memory several times over."""

        def by_class(cells: Rows, position: pl.Expr) -> pl.Expr:
            values = {"value": over_positives(cells, self.formula), "size": self.size(cells).cast(pl.Float64)}
            table = struct_of({**{name: one.over(position) for name, one in values.items()}, "position": position})
            # The cells of the first row are one of each class.
            return table.head(position.max().fill_null(0) + 1).implode()

        return self.of_table(_over_cells(by_class, rows), rows.classes)

    def rankings(self, rows: Rows) -> list[Rows]:
        holds = rows.truth.list.contains if rows.has_sets else rows.truth.eq
        return [replace(rows, truth=holds(at), prediction=rows.matrix.of_class(at)) for at in range(len(rows.classes))]

    def combine(self, values: Sequence[pl.Expr], rankings: Sequence[Rows]) -> pl.Expr:
        if not self.weighted:
            return pl.mean_horizontal(values)
        sizes = pl.concat_list(self.size(ranking).cast(pl.Float64) for ranking in rankings)
        both = pl.concat_list(pl.struct(values=pl.concat_list(values), sizes=sizes))
        return both.list.agg(mean_where_defined(_field("values").explode(), _field("sizes").explode()))

    def size(self, ranking: Rows) -> pl.Expr:
        return ranking.count(ranking.truth)

    def of_table(self, table: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        """As `combine`, from a list of structs `value, size, position`."""
        return table.list.agg(
            mean_where_defined(_field("value"), _field("size")) if self.weighted else _field("value").mean()
        )


@dataclass(frozen=True, eq=False)
class OneOfTwo(OneVsRest):
    """For a List, whose length only the rows tell: the positive class's value if there are two, and else the mean."""

    positive: int = 1

    def of_table(self, table: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        value = _field("value")
        return table.list.agg(value.filter((value.len() != 2) | (_field("position") == self.positive)).mean())


class OneVsOne(OneVsRest):
    """The mean of a formula over the ordered pairs of classes, each on the rows of those two."""

    ranks_at_once = False

    def is_wide(self, rows: Rows) -> bool:
        return len(rows.classes) * (len(rows.classes) - 1) > SORTS_AT_ONCE

    def rankings(self, rows: Rows) -> list[Rows]:
        def pair(one: Rows, other: Rows) -> Rows:
            either = (one.truth | other.truth).fill_null(False)
            return replace(one, complete=either if rows.complete is None else either & rows.complete)

        return [pair(one, other) for one, other in permutations(super().rankings(rows), 2)]

    def size(self, ranking: Rows) -> pl.Expr:
        return ranking.total


class EachClass(Several, OneVsRest):
    """A struct `class, value` for each class that has a score, against the rest."""

    def combine(self, values: Sequence[pl.Expr], rankings: Sequence[Rows]) -> pl.Expr:
        named = zip(rankings[0].classes, values, strict=True)
        return _in_order(pl.concat_list(struct_of({"class": pl.lit(name), "value": value}) for name, value in named))

    def of_table(self, table: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        named = struct_of({"class": name_at(_field("position"), classes), "value": _field("value")})
        return _in_order(table.list.eval(named))


def _in_order(classes: pl.Expr) -> pl.Expr:
    return classes.list.eval(pl.element().sort_by(class_order(_field("class"))))


def _over_cells(formula: Callable[[Rows, pl.Expr], pl.Expr], rows: Rows) -> pl.Expr:
    """A formula of the binary problem with a row for each row and class, and of those rows' class positions."""
    columns = {"scores": rows.matrix.lists, "truth": rows.truth} | (
        {} if rows.weight is None else {"weight": rows.weight}
    )
    lists = {name: rows.kept(column) for name, column in columns.items()}
    lists["scores"] = lists["scores"].explode(empty_as_null=False)

    def value(at: Bound) -> pl.Expr:
        cell, width = pl.int_range(at["scores"].len(), dtype=pl.UInt32), at["scores"].len() // at["truth"].len()

        def of_row(column: pl.Expr) -> pl.Expr:
            return column.gather(cell // width, null_on_oob=True)

        if rows.has_sets:
            starts = pl.int_range(at["truth"].len()) * width
            marked = (at["truth"].cast(pl.List(pl.Int64)) + starts).explode().cast(pl.UInt32, strict=False)
            truth = cell.is_in(marked.implode())
        else:
            truth = of_row(at["truth"].cast(pl.UInt32, strict=False)) == cell % width
        fields = {"truth": truth, "score": at["scores"], "position": cell % width}
        fields |= {"weight": of_row(at["weight"])} if "weight" in at else {}
        cells = Rows(
            _field("truth"), _field("score"), _field("weight") if "weight" in at else None, None, (), InMemory()
        )
        return struct_of(fields).implode().list.agg(formula(cells, _field("position")))

    return bind({name: column.implode() for name, column in lists.items()}, value)


def _mean_of_rows(formula: OfPositives, rows: Rows) -> pl.Expr:
    """The mean of the formula of each row's own ranking of the labels, over the rows where it is defined."""
    scores = _field("scores").explode(empty_as_null=False)
    truth = pl.int_range(scores.len()).is_in(_field("truth").explode().cast(pl.Int64).implode())
    one_row = over_positives(Rows(truth, scores, None, None, (), InMemory()), formula)
    value = pl.concat_list(pl.struct(scores=rows.matrix.lists, truth=rows.truth)).list.agg(one_row)
    return ratio(rows.sum(value), rows.count(value.is_not_null()))
