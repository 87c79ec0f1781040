"""From a formula of one ranking to a metric of scores by class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.readers import Reader, Reading, Scores
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.averaging import class_order, one_vs_rest, scores_by_class
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.parameters import Average
from plframe_eval.metrics.positives import Positives, over_positives
from plframe_eval.metrics.recipes import FromGroup, FromOrder, Recipe, Several

Multiclass: TypeAlias = Literal["ovr", "ovo"]
OfPositives: TypeAlias = Callable[[Positives], pl.Expr]


def of_order(
    caller: str, scores: Scores, formula: OfPositives, average: Average | None, multiclass: Multiclass = "ovr"
) -> Recipe:
    """The recipe of a formula of one ranking, or of its average over the classes if the scores are by class."""
    average = average or "macro"
    require_choice(caller, "average", average, get_args(Average))
    require_choice(caller, "multiclass", multiclass, get_args(Multiclass))
    if multiclass == "ovo" and average not in ("macro", "weighted"):
        raise InputError(
            f'{caller}: multiclass="ovo" is a mean over pairs of classes, so average={show(average)} does not apply. '
            'Pass average="macro" or "weighted", or leave multiclass= out.'
        )
    if isinstance(scores.y_pred, Mapping):
        reader: Reader = scores_by_class(caller, scores)
    elif average == "macro":
        return FromOrder(scores, formula)
    else:
        reader = _NotByClass(scores.y_true, scores.y_pred, scores.sample_weight, scores.missing)
    if average == "micro":
        return FromGroup(reader, partial(_pooled, reader, formula))
    if average == "per_class":
        return EachClass(reader, formula)
    return (OneVsRest if multiclass == "ovr" else OneVsOne)(reader, formula, weighted=average == "weighted")


@dataclass(frozen=True, eq=False)
class OneVsRest(FromOrder):
    """The mean of a formula over the classes for which it is defined."""

    weighted: bool = False
    """Whether each class counts by its rows."""

    def rankings(self, rows: Rows) -> list[Rows]:
        return one_vs_rest(self.reader, rows)

    def combine(self, values: Sequence[pl.Expr], rankings: Sequence[Rows]) -> pl.Expr:
        if not self.weighted:
            return pl.mean_horizontal(values)
        sizes = pl.concat_list(self.size(ranking).cast(pl.Float64) for ranking in rankings)
        value, size = (pl.element().struct.field(name).explode() for name in ("values", "sizes"))
        both = pl.concat_list(pl.struct(values=pl.concat_list(values), sizes=sizes))
        return both.list.agg(ratio((value * size).sum(), (value.is_not_null() * size).sum()))

    def size(self, ranking: Rows) -> pl.Expr:
        return ranking.count(ranking.truth)


class OneVsOne(OneVsRest):
    """The mean of a formula over the ordered pairs of classes, each on the rows of those two."""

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
        structs = pl.concat_list(struct_of({"class": pl.lit(name), "value": value}) for name, value in named)
        return structs.list.eval(pl.element().sort_by(class_order(pl.element().struct.field("class"))))


class _NotByClass(Reader):
    """Refuses `average=` on one score. Until the query is planned, the column could still be a struct of scores."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        raise InputError(
            f"{truth.caller}: average= is for scores by class, and {show(prediction.name)} is one score. "
            "Leave it out, or pass a score for each class."
        )


def _pooled(reader: Reader, formula: OfPositives, rows: Rows) -> pl.Expr:
    """The formula of one ranking, in which each row stands once for each class."""

    def stacked(column: Callable[[Rows], pl.Expr]) -> pl.Expr:
        return rows.kept(pl.concat_list(map(column, one_vs_rest(reader, rows)))).explode(empty_as_null=False)

    weight = rows.weight
    weights = None if weight is None else stacked(lambda _: weight)
    pooled = Rows(stacked(lambda one: one.truth), stacked(lambda one: one.prediction), weights, None, (), rows.reduce)
    return over_positives(pooled, formula)
