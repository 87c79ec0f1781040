"""Which columns a call's names, selectors and expressions stand for."""

from collections.abc import Iterable, Iterator, Sequence, Set

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show, warn
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.selectors import expanded
from plframe_eval.splits.arguments import STRATA
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.purged import PurgedSplits
from plframe_eval.splits.plans.schemes import Folds, columns_of

# Bins of the target show in a sample as well as in all rows. In fewer than the least, a column may be sorted by luck.
_SAMPLED_ROWS, _LEAST_ROWS = 2**14, 30
# A column with about as many values as the target is no binning of it.
_LEAST_VALUES_PER_BIN = 2
# A fair feature with a strong effect also parts the target's values, but by gaps of more than this many usual ones.
_WIDEST_GAP = 10


def features_of(
    frame: pl.LazyFrame, columns: Columns | None, reserved: Sequence[Column], kin: Set[str]
) -> list[Column]:
    """The features. Selectors leave out the `reserved` columns and expressions: weights, folds and queries.

    A column that one of those is computed from may be a fair feature, so a warning names it, and it stays if there is
    no other. The target's `kin` are named likewise, but never stay.
    """
    plain = roots(one for one in reserved if isinstance(one, str) or one.meta.undo_aliases().meta.is_column())
    selected = expanded(frame, columns, plain)
    features = expanded(frame, columns, roots(reserved) | kin) or expanded(frame, columns, plain | kin)
    kept = set(map(name_of, features))
    left_out = [name for name in map(name_of, selected) if name not in kept]
    if left_out and not features:
        raise InputError(
            f"the selector in features= takes only {listing(left_out)}, which may give away the target. "
            "Name those that are known when predicting."
        )
    if left_out:
        warn(
            f"the selector in features= leaves out {listing(left_out)}. Strata, and what the target, weights, folds or "
            "queries are computed from, may give away the target. Name what is known when predicting in features=, "
            "and exclude the rest there."
        )
    return features


def kin_of(target: Column, folds: "Sequence[Folds | None]") -> set[str]:
    """The columns beside the target's own that may tell it: those that it is computed from, and stored strata."""
    strata = [name for scheme in folds for column in columns_of(scheme) for name in _stored_strata(column)]
    sources = roots([target])
    return (set(strata) - answers(target)) | (sources if len(sources) > 1 else set())


def _stored_strata(column: Column) -> Iterator[str]:
    """The columns that a function such as `kfold`, anywhere in the expression, was given as `stratify=`."""
    if not makes_folds(column):
        return
    for part in as_expr(column).meta.pop():
        yield from _stored_strata(part)
        if part.meta.eq(part.meta.undo_aliases().alias(STRATA)) and part.meta.undo_aliases().meta.is_column():
            yield from roots([part])


def target_bins(rows: pl.LazyFrame, height: int, features: Iterable[Column], target: str) -> list[str]:
    """The features that cut the target into bins, as `quantile_bins` does. Stored folds do not name their strata."""
    schema = rows.collect_schema()
    kinds = {name: schema[name] for name in features if isinstance(name, str)}
    names = [name for name, dtype in kinds.items() if dtype.is_integer() or dtype == pl.Boolean or is_text(dtype)]
    if not names or height < _LEAST_ROWS or not schema[target].is_numeric():
        return []
    sample = rows.select(map(as_expr, [target, *names])).gather_every(height // _SAMPLED_ROWS + 1).collect()
    values = sample.get_column(target).cast(pl.Float64)
    order = values.arg_sort()
    order = order.filter(values.gather(order).is_finite())
    return [name for name in names if _are_bins(sample.get_column(name).gather(order), values.gather(order))]


def _are_bins(labels: pl.Series, ascending: pl.Series) -> bool:
    """Whether each label has a stretch of the ascending values to itself, and some stretch ends among close values."""
    labels, ascending = labels.drop_nulls(), ascending.filter(labels.is_not_null())
    borders = labels[1:] != labels[:-1]
    if not 1 < borders.sum() + 1 == labels.n_unique():
        return False
    gaps = np.diff(ascending.to_numpy())
    steps, at_borders = gaps[gaps > 0], gaps[borders.to_numpy()]
    if labels.n_unique() > (len(steps) + 1) // _LEAST_VALUES_PER_BIN:
        return False
    return bool(at_borders.min() <= _WIDEST_GAP * np.median(steps))


def require_row_wise(schema: pl.Schema, features: Iterable[Column], options: Iterable[Column]) -> None:
    """Refuse a feature or a metric's option that reads other rows. Computed once, it would learn from test rows."""

    def reading_others(columns: Iterable[Column]) -> list[str]:
        derived = [column for column in columns if isinstance(column, pl.Expr)]
        return [name_of(column) for column in derived if not column.meta.is_row_separable(schema=schema)]

    if names := reading_others(features):
        raise InputError(
            f"the feature {show(names[0])} may read other rows, as a mean or a rank does, and so learn from test rows. "
            "Put a step that learns, such as scaling, in a scikit-learn pipeline with the model. If it reads only what "
            "is known when predicting, as a lag does, add it with with_columns and pass its name."
        )
    if names := reading_others(options):
        raise InputError(
            f"the metric's option {show(names[0])} may read other rows, as naive_error or a mean does, and so learn "
            "from test rows. Compute it from rows that no split tests, such as those before the first origin, add it "
            "as a column, and pass that column's name."
        )


def single(frame: pl.LazyFrame, argument: str, column: Column) -> Column:
    found = expanded(frame, column)
    if len(found) != 1:
        raise InputError(f"{argument}= must be one column; got {len(found)}.")
    return found[0]


def require_fair(features: Sequence[Column], target: Column, *, are_stored: bool) -> None:
    """Refuse a feature that holds the target, is listed twice, or is an expression that a model would have to store."""
    seen: set[str] = set()
    for feature in features:
        name = name_of(feature)
        if answers(target) & {name, *roots([feature])}:
            cause = "is the target" if name == name_of(target) else f"gives away the target {show(name_of(target))}"
            raise InputError(f"the feature {show(name)} {cause}. Remove it from features=.")
        if name in seen:
            raise InputError(f"the feature {show(name)} is listed twice.")
        if are_stored and not isinstance(feature, str):
            raise InputError(
                f"the feature {show(name)} is an expression, which a fitted model cannot store. "
                "Add it with with_columns, and pass its name."
            )
        seen.add(name)
    if (sources := roots([target])) and sources <= roots(features):
        raise InputError(
            f"the target is computed from {listing(sorted(sources))}, and the features read them all, so a model can "
            "work it out. Remove those that are not known when predicting."
        )


def answers(target: Column) -> set[str]:
    """The target's name, and the column that it is computed from if there is only one."""
    sources = roots([target])
    return {name_of(target), *(sources if len(sources) == 1 else [])}


def roots(columns: Iterable[Column]) -> set[str]:
    """The names of the frame's columns that these are, or are computed from."""
    return {name for one in columns for name in ([one] if isinstance(one, str) else one.meta.root_names())}


def fold_columns(folds: "Folds | Sequence[Folds | None] | None") -> list[Column]:
    """The columns that hold folds, or when outcomes became known. Groups, strata and times are data, and not these."""
    if isinstance(folds, Sequence) and not isinstance(folds, str):
        return [column for repeat in folds for column in fold_columns(repeat)]
    if isinstance(folds, ForwardSplits | PurgedSplits):
        return as_list(folds.known_at)
    return [column for column in columns_of(folds) if not makes_folds(column)]


def makes_folds(column: Column) -> bool:
    """Whether it works folds out with a function, as `kfold` does. Only an expression's text shows that it has one."""
    return not isinstance(column, str) and ".python_udf(" in str(column)


def fold_arguments(column: Column) -> list[pl.Expr]:
    """The strata, groups and times that a function such as `kfold` was given, in order. Of other folds, none."""
    if not makes_folds(column):
        return []
    return [one for one in as_expr(column).meta.undo_aliases().meta.pop() if roots([one]) and not makes_folds(one)]
