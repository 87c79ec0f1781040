"""The confusion counts of rows that have several labels each: per label, per row, or pooled."""

from collections.abc import Callable

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.metrics.binding import Bound, bind, struct_of, sums_by
from plframe_eval.metrics.recipes import Counts

_field = pl.element().struct.field


def whole_set_accuracy(rows: Rows) -> pl.Expr:
    """The share of rows whose predicted labels are exactly the true ones."""
    return ratio(rows.count(rows.truth == rows.prediction.struct.field("labels")), rows.total)


def label_counts(rows: Rows) -> pl.Expr:
    """One list of structs `key, tp, fp, fn, tn`, for each label that occurs in either column."""

    def table(at: Bound) -> pl.Expr:
        def flat(lists: Callable[[str], pl.Expr]) -> pl.Expr:
            tp, fp, fn = (lists(cell).explode(empty_as_null=False, keep_nulls=False) for cell in ("tp", "fp", "fn"))
            return tp.append(fp).append(fn)

        def weights(wanted: str) -> pl.Expr:
            return flat(lambda cell: (at["weight"] * (cell == wanted)).repeat_by(at[cell].list.len()))

        labels = flat(at.__getitem__)
        terms = {"tp": weights("tp"), "fp": weights("fp"), "fn": weights("fn"), "rows": labels.is_not_null()}
        sums = sums_by(labels, terms).explode(empty_as_null=False).struct.field
        cells = {name: sums(name) for name in ("key", "tp", "fp", "fn")}
        # Counting the rows shows where the difference of the weights is only rounding.
        rest = (at["weight"].sum() - sums("tp") - sums("fp") - sums("fn")).clip(0) * (sums("rows") < at["weight"].len())
        return struct_of({**cells, "tn": rest}).implode()

    return bind(_cells(rows), table)


def pooled(formula: Callable[[Counts], pl.Expr], rows: Rows) -> pl.Expr:
    """The formula of the counts summed over all rows and labels."""

    def value(at: Bound) -> pl.Expr:
        return formula(Counts(*((cell * at["weight"]).sum() for cell in vars(_row_counts(at)).values())))

    return bind(_cells(rows), value)


def mean_of_rows(formula: Callable[[Counts], pl.Expr], rows: Rows) -> pl.Expr:
    """The mean of the formula of each row's own counts, over the rows where it is defined."""
    return bind(_cells(rows), lambda at: mean_where_defined(formula(_row_counts(at)), at["weight"]))


def _cells(rows: Rows) -> dict[str, pl.Expr]:
    """For `bind`: each row's labels in the cells `tp`, `fp` and `fn`, its `weight`, and the known `n_labels`."""
    truth, predicted = rows.truth, rows.prediction.struct.field("labels")
    columns = {
        "tp": truth.list.set_intersection(predicted),
        "fp": predicted.list.set_difference(truth),
        "fn": truth.list.set_difference(predicted),
        "weight": rows.weight_or_one,
        "n_labels": rows.prediction.struct.field("n_labels"),
    }
    return {name: rows.kept(column).implode() for name, column in columns.items()}


def _row_counts(at: Bound) -> Counts:
    tp, fp, fn = (at[cell].list.len().cast(pl.Float64) for cell in ("tp", "fp", "fn"))
    occurring = pl.concat_list(at["tp"], at["fp"], at["fn"]).explode().drop_nulls().n_unique()
    return Counts(tp, fp, fn, pl.max_horizontal(at["n_labels"].max(), occurring) - tp - fp - fn)
