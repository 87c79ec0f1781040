"""The confusion counts of rows that have several labels each: per label, per row, or pooled."""

from collections.abc import Callable

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.inputs.classes import predicted_set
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


def label_cells(rows: Rows) -> dict[str, pl.Expr]:
    """Each row's labels in the cells `tp`, `fp` and `fn`, as Lists."""
    truth, predicted = rows.truth, rows.prediction.struct.field("labels")
    return {
        "tp": truth.list.set_intersection(predicted),
        "fp": predicted.list.set_difference(truth),
        "fn": truth.list.set_difference(predicted),
    }


def stand_ins(rows: Rows) -> dict[str, pl.Expr]:
    """A `truth` and a `prediction` with each row's own counts but numbered labels, so that few of them differ."""
    cells = label_cells(rows)
    tp, fp, fn = (cell.list.len() for cell in cells.values())
    truth, predicted = (
        pl.int_ranges(*ends).cast(pl.List(pl.String)).list.sort() for ends in [(fn * 0, fn + tp), (fn, fn + tp + fp)]
    )
    n_labels = _n_labels(cells | {"n_labels": rows.prediction.struct.field("n_labels")})
    return {"truth": truth, "prediction": predicted_set(predicted, n_labels)}


def _cells(rows: Rows) -> dict[str, pl.Expr]:
    """For `bind`: each row's labels in the cells `tp`, `fp` and `fn`, its `weight`, and the known `n_labels`."""
    columns = label_cells(rows) | {"weight": rows.weight_or_one, "n_labels": rows.prediction.struct.field("n_labels")}
    return {name: rows.kept(column).implode() for name, column in columns.items()}


def _row_counts(at: Bound) -> Counts:
    tp, fp, fn = (at[cell].list.len().cast(pl.Float64) for cell in ("tp", "fp", "fn"))
    return Counts(tp, fp, fn, _n_labels(at) - tp - fp - fn)


def _n_labels(at: Bound) -> pl.Expr:
    occurring = pl.concat_list(at["tp"], at["fp"], at["fn"]).explode().drop_nulls().n_unique()
    return pl.max_horizontal(at["n_labels"].max(), occurring)
