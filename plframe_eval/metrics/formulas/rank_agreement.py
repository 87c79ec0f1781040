"""How well predictions put a numeric target in order. Tied rows share the mean of their places."""

from collections.abc import Callable
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Numbers, Reading
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.binding import Bound, bind
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.regression import varies
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromGroup, Recipe


@declare(takes="number", higher_is_better=True, bounds=(-1, 1), title="Spearman correlation")
def spearman(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The correlation of the target's ranks with the predictions' ranks; null if either column is constant.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 30], "p": [5, 7, 6]}).select(pe.spearman("y", "p")).item()
    0.5
    """

    def correlation(at: Bound) -> pl.Expr:
        share, true, predicted = at["share"], at["true place"], at["predicted place"]
        return (share * true * predicted).sum() / ((share * true**2).sum() * (share * predicted**2).sum()).sqrt()

    def formula(rows: Rows) -> pl.Expr:
        return pl.when(varies(rows, rows.truth), varies(rows, rows.prediction)).then(_of_places(rows, correlation))

    return FromGroup(_InOwnTypes(y_true, y_pred, **options), formula)


@declare(takes="number", higher_is_better=True, bounds=(-1, 1), title="normalized Gini")
def normalized_gini(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The Gini coefficient of the target in the predictions' order, over that in its own; null for a constant target.

    It is how insurers judge the order of expected losses. For a target of 0 and 1 it is 2 AUC - 1.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 10, 40], "p": [1, 3, 2]}).select(pe.normalized_gini("y", "p")).item()
    0.25
    """

    def quotient(at: Bound) -> pl.Expr:
        # The area between a Lorenz curve and the diagonal is in proportion to the covariance of target and place.
        # It is measured from the least target in units of the range, so that no size or offset costs digits.
        above = at["target"] / 2 - at["target"].min() / 2
        target = above / above.max()
        excess = at["share"] * (target - (at["share"] * target).sum())
        return (excess * at["predicted place"]).sum() / (excess * at["true place"]).sum()

    def formula(rows: Rows) -> pl.Expr:
        return pl.when(varies(rows, rows.truth)).then(_of_places(rows, quotient))

    return FromGroup(_InOwnTypes(y_true, y_pred, **options), formula)


class _InOwnTypes(Numbers):
    """Finite numbers in their own types, so that they rank exactly as given."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        return truth.score().expr, prediction.score().expr, super().interpret(truth, prediction)[2]


def _of_places(rows: Rows, formula: Callable[[Bound], pl.Expr]) -> pl.Expr:
    """A formula, from -1 to 1, of each row's `target`, `share` of the weight, `true place` and `predicted place`."""
    truth, prediction = rows.kept(rows.truth), rows.kept(rows.prediction)
    weight = rows.kept(rows.weight_or_one)
    share = weight / weight.sum()
    lists = {"target": truth.cast(pl.Float64).implode(), "share": share.implode()}
    for name, column in {"true place": truth, "predicted place": prediction}.items():
        lists[name] = _places(column) if rows.weight is None else _weighted_places(column, share)
    return bind(lists, lambda at: formula(at).fill_nan(None)).clip(-1, 1)


def _places(column: pl.Expr) -> pl.Expr:
    """One list: for each row, how many rows have a lower value, less how many have a higher one."""
    return (2 * column.rank() - column.len() - 1).implode()


def _weighted_places(column: pl.Expr, weight: pl.Expr) -> pl.Expr:
    """One list: for each row, the weight of the rows with a lower value, less that of the rows with a higher one."""

    def places(at: Bound) -> pl.Expr:
        values, weights = at["values"].gather(at["order"]), at["weights"].gather(at["order"])
        # Each side is summed from its own end, because a total minus a heavy head would lose a light tail.
        below = pl.when(values.ne_missing(values.shift(1))).then(weights.cum_sum().shift(1, fill_value=0.0))
        above = pl.when(values.ne_missing(values.shift(-1))).then(
            weights.cum_sum(reverse=True).shift(-1, fill_value=0.0)
        )
        return (below.forward_fill() - above.backward_fill()).sort_by(at["order"]).implode()

    lists = {"values": column, "weights": weight, "order": column.arg_sort()}
    return bind({name: values.implode() for name, values in lists.items()}, places)
