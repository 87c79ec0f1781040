"""From a formula of one ranking, such as ROC AUC's, to a metric of scores by class.

A *ranking* is a binary problem: `Rows` whose truth says which are positive and whose prediction is one score. With
scores by class, `rows.truth` is a class's position (a List of them if a row has a set of labels), and `rows.matrix`
holds the scores. The recipes here say which rankings to make of those, and how to combine their values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, permutations
from typing import ClassVar, Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice, show
from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.inputs.class_scores import ClassArray, pair_labels, positive_position
from plframe_eval.inputs.classes import ClassScores, PositiveScores, Sets, refuse_by_class
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.labels import name_at
from plframe_eval.inputs.readers import Reader, Refusal, Scores
from plframe_eval.inputs.reducer import InMemory
from plframe_eval.inputs.score_matrix import ScoreLists
from plframe_eval.metrics.binding import Bound, bind, field, struct_of
from plframe_eval.metrics.classes.averaging import class_order
from plframe_eval.metrics.order.score_counts import OfPositives, over_positives
from plframe_eval.metrics.parameters import Average
from plframe_eval.metrics.recipes import FromGroup, FromOrder, FromSums, OfRows, Recipe

Multiclass: TypeAlias = Literal["ovr", "ovo"]

_LEAST_WIDE = 8
"""From this many classes on, one expression for all is quicker than planning a sort for each."""
SORTS_AT_ONCE = 96
"""How many rankings the engine plans together. The plan of each takes a third of a MiB."""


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
    y_score = scores.y_pred
    labels = pair_labels(y_score) if average is None and multiclass == "ovr" else None
    if isinstance(y_score, Mapping) and average is not None:
        refuse_by_class(pos_label=scores.pos_label)
    average = average or "macro"
    require_choice("average", average, get_args(Average))
    require_choice("multiclass", multiclass, get_args(Multiclass))
    if multiclass == "ovo" and average not in ("macro", "weighted"):
        raise InputError(
            f'multiclass="ovo" is a mean over pairs of classes, so average={show(average)} does not apply. '
            'Pass average="macro" or "weighted", or leave multiclass= out.'
        )
    if isinstance(y_score, Mapping):
        sets: Sets = "refused" if multiclass == "ovo" else "required" if average == "samples" else "allowed"
        reader: Reader = scores.read_as(ClassScores, sets=sets)
    elif average == "macro":
        return FromOrder(scores, formula)
    else:
        # The error waits for the reader, since the column may yet turn out to be an Array or a struct of scores.
        reason = (
            f"average= is for scores by class, and {show(name_of(y_score))} is one score. "
            "Leave it out, or pass a score for each class."
        )
        reader = Refusal(scores.y_true, y_score, reason=reason)
    if isinstance(y_score, Mapping) and labels is not None:
        positive = positive_position(y_score, labels, scores.pos_label)
        if not y_score:
            return FromGroup(reader, OneOfTwo(reader, formula, positive=positive or 0).at_once)
        if positive is not None or not is_symmetric:
            return FromOrder(scores.read_as(PositiveScores), formula)
    if average == "micro":
        return Pooled(reader, formula)
    if average == "samples":
        return FromSums(reader, partial(_mean_of_rows, formula))
    recipe_class = OneVsRest if multiclass == "ovr" else OneVsOne
    recipe = recipe_class(reader, formula, weighted=average == "weighted", is_list=average == "per_class")
    if not isinstance(y_score, ClassArray) or len(y_score):
        return recipe
    # Only the rows tell how many classes there are, so no ranking can be planned for each.
    if multiclass == "ovo":
        raise InputError('multiclass="ovo" needs the number of classes. Cast the List to pl.Array.')
    return FromGroup(reader, recipe.at_once, is_list=recipe.is_list)


class Pooled(FromOrder):
    """A formula of one ranking of all the classes' scores. Its prediction is the List of a row's scores."""

    def value(self, rows: Rows) -> pl.Expr:
        return _over_entries(partial(over_positives, formula=self.formula), rows)


@dataclass(frozen=True, eq=False)
class OneVsRest(FromOrder):
    """The mean of a formula over the classes for which it is defined, each ranked against the rest."""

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
        position = field("position")

        def by_class(entries: Rows) -> pl.Expr:
            value = over_positives(entries, self.formula).over(position)
            size = self.size(entries).cast(pl.Float64).over(position)
            # The entries of the first row are one of each class.
            return pl.struct(value=value, size=size, position=position).head(position.max().fill_null(0) + 1).implode()

        return self.of_table(_over_entries(by_class, rows), rows.classes)

    def rankings(self, rows: Rows) -> list[Rows]:
        holds = rows.truth.list.contains if rows.has_sets else rows.truth.eq
        positions = range(len(rows.classes))
        return [
            replace(rows, truth=holds(position), prediction=rows.matrix.of_class(position)) for position in positions
        ]

    def combine(self, values: Sequence[pl.Expr], rankings: Sequence[Rows]) -> pl.Expr:
        if not (self.weighted or self.is_list):
            return pl.mean_horizontal(values)
        return self.of_table(pl.concat_list(map(self.table_row, values, rankings, count())), rankings[0].classes)

    def size(self, ranking: Rows) -> pl.Expr:
        """How much a ranking counts in a weighted mean."""
        return ranking.count(ranking.truth)

    def table_row(self, value: pl.Expr, ranking: Rows, position: int) -> pl.Expr:
        """The struct that `of_table` reads for the ranking at this position."""
        return pl.struct(value=value, size=self.size(ranking).cast(pl.Float64), position=pl.lit(position, pl.UInt32))

    def of_table(self, table: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        """The metric from a list with a struct `value, size, position` for each ranking.

        If it `is_list`, that is a struct `class, value` for each class.
        """
        if self.is_list:
            named = struct_of({"class": name_at(field("position"), classes), "value": field("value")})
            return table.list.eval(named).list.eval(pl.element().sort_by(class_order(field("class"))))
        mean = mean_where_defined(field("value"), field("size")) if self.weighted else field("value").mean()
        return table.list.agg(mean)


@dataclass(frozen=True, eq=False)
class OneOfTwo(OneVsRest):
    """For a List, whose length only the rows tell: the positive class's value if there are two, and else the mean."""

    positive: int = 1

    def of_table(self, table: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        value = field("value")
        return table.list.agg(value.filter((value.len() != 2) | (field("position") == self.positive)).mean())


class OneVsOne(OneVsRest):
    """The mean of a formula over the ordered pairs of classes, each on the rows of those two."""

    ranks_at_once = False

    def is_wide(self, rows: Rows) -> bool:
        return len(rows.classes) * (len(rows.classes) - 1) > SORTS_AT_ONCE

    def rankings(self, rows: Rows) -> list[Rows]:
        pairs = []
        for positive, negative in permutations(super().rankings(rows), 2):
            in_pair = (positive.truth | negative.truth).fill_null(False)
            pairs.append(replace(positive, complete=in_pair if rows.complete is None else in_pair & rows.complete))
        return pairs

    def size(self, ranking: Rows) -> pl.Expr:
        return ranking.total


def _over_entries(formula: OfRows, rows: Rows) -> pl.Expr:
    """A formula of the binary problem with an entry for each row and class.

    The formula may also read `field("position")`, the position of an entry's class.
    """
    weights = {} if rows.weight is None else {"weight": rows.kept(rows.weight)}
    scores = rows.kept(rows.matrix.lists).explode(empty_as_null=False)
    columns = {"scores": scores, "truth": rows.kept(rows.truth), **weights}

    def value(bound: Bound) -> pl.Expr:
        entry = pl.int_range(bound["scores"].len(), dtype=pl.UInt32)
        n_classes = bound["scores"].len() // bound["truth"].len()
        row = entry // n_classes
        position = entry % n_classes
        if rows.has_sets:
            first_entries = pl.int_range(bound["truth"].len()) * n_classes
            positives = (bound["truth"].cast(pl.List(pl.Int64)) + first_entries).explode()
            truth = entry.is_in(positives.cast(pl.UInt32, strict=False).implode())
        else:
            truth = bound["truth"].cast(pl.UInt32, strict=False).gather(row, null_on_oob=True) == position
        table = {"truth": truth, "score": bound["scores"], "position": position}
        table |= {name: bound[name].gather(row, null_on_oob=True) for name in weights}
        entries = Rows(field("truth"), field("score"), field("weight") if weights else None, reduce=InMemory())
        return struct_of(table).implode().list.agg(formula(entries))

    return bind({name: column.implode() for name, column in columns.items()}, value)


def _mean_of_rows(formula: OfPositives, rows: Rows) -> pl.Expr:
    """The mean of the formula of each row's own ranking of the labels, over the rows where it is defined."""
    scores = field("scores").explode(empty_as_null=False)
    truth = pl.int_range(scores.len()).is_in(field("truth").explode().cast(pl.Int64).implode())
    of_row = over_positives(Rows(truth, scores, reduce=InMemory()), formula)
    value = pl.concat_list(pl.struct(scores=rows.matrix.lists, truth=rows.truth)).list.agg(of_row)
    return ratio(rows.sum(value), rows.count(value.is_not_null()))
