"""Which columns a call's names, selectors and expressions stand for, and which of them would give the target away.

A column is a name or an expression, and its *roots* are the frame's columns that it is computed from. `expanded` turns
names, selectors and expressions into a list of columns, and leaves out of a selector the names that it is told to.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show, warn
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, expanded, name_of, require_columns
from plframe_eval.inputs.labels import is_text
from plframe_eval.splits.arguments import STRATA
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.purged import PurgedSplits
from plframe_eval.splits.plans.schemes import Folds, columns_of, repeats_of
from plframe_eval.splits.plans.splitters import SplitterSplits

# Bins of the target show in a sample as well as in all the rows.
_SAMPLED_ROWS = 2**14
# In fewer rows than this, a column may follow the target's order by chance.
_LEAST_ROWS = 30
# A column with about as many values as the target is no binning of it.
_LEAST_VALUES_PER_BIN = 2
# A fair feature with a strong effect also parts the target's values, but by gaps of more than this many usual ones.
_WIDEST_GAP = 10


def features_of(
    frame: pl.LazyFrame,
    asked: Columns | None,
    target: Column,
    reserved: list[Column],
    folds: "list[Folds | None]",
) -> list[Column]:
    """The features that were `asked` for, unless they give away the target.

    Selectors silently leave out the fold columns and the `reserved` ones, which are the weights and the queries. With
    a warning, they leave out the roots of those that are expressions, unless no feature would remain, since a root may
    be a fair feature. With a warning they always leave out strata, and the roots of a target that has several.
    """
    strata = {name for scheme in folds for column in columns_of(scheme) for name in _strata(column)}
    reserved = reserved + expanded(frame, [column for scheme in folds for column in fold_columns(scheme)])
    plain = roots(key for key in reserved if isinstance(key, str) or key.meta.undo_aliases().meta.is_column())
    sources = roots([target])
    answers = target_names(target)
    revealing = (strata - answers) | (sources if len(sources) > 1 else set())
    features = expanded(frame, asked, roots(reserved) | revealing) or expanded(frame, asked, plain | revealing)
    names = list(map(name_of, features))
    if left_out := [name for name in map(name_of, expanded(frame, asked, plain)) if name not in names]:
        if not features:
            raise InputError(
                f"the selector in features= takes only {listing(left_out)}, which may give away the target. "
                "Name those that are known when predicting."
            )
        warn(
            f"the selector in features= leaves out {listing(left_out)}. Strata, and what the target, weights, folds or "
            "queries are computed from, may give away the target. Name what is known when predicting in features=, "
            "and exclude the rest there."
        )

    seen = set()
    for name, feature in zip(names, features, strict=True):
        if answers & {name, *roots([feature])}:
            cause = "is the target" if name == name_of(target) else f"gives away the target {show(name_of(target))}"
            raise InputError(f"the feature {show(name)} {cause}. Remove it from features=.")
        if name in seen:
            raise InputError(f"the feature {show(name)} is listed twice.")
        seen.add(name)
    if sources and sources <= roots(features):
        raise InputError(
            f"the target is computed from {listing(sorted(sources))}, and the features read them all, so a model can "
            "work it out. Remove those that are not known when predicting."
        )
    return features


def single(frame: pl.LazyFrame, argument: str, column: Column) -> Column:
    """The column that an argument such as `target=` stands for, unless it stands for none or for several."""
    columns = expanded(frame, column)
    if len(columns) != 1:
        raise InputError(f"{argument}= must be one column; got {len(columns)}.")
    return columns[0]


def require_row_wise(schema: pl.Schema, features: Sequence[Column], options: Sequence[Column]) -> None:
    """Refuse a feature or a metric's option that reads other rows. Computed once, it would learn from test rows."""

    def reads_other_rows(column: Column) -> bool:
        return isinstance(column, pl.Expr) and not column.meta.is_row_separable(schema=schema)

    require_columns(schema, options)
    for column in filter(reads_other_rows, features):
        raise InputError(
            f"the feature {show(name_of(column))} may read other rows, as a mean or a rank does, and so learn from "
            "test rows. Learn it in each fit, with pe.Learn or a scikit-learn transformer in a pe.Pipeline. If it "
            "reads only what is known when predicting, as a lag does, add it with with_columns and pass its name."
        )
    for column in filter(reads_other_rows, options):
        raise InputError(
            f"the metric's option {show(name_of(column))} may read other rows, as naive_error or a mean does, and so "
            "learn from test rows. Wrap it in pe.Learn(..., by=), which takes it from each split's training rows."
        )


def require_no_target_bins(
    whole: pl.LazyFrame, asked: Columns | None, features: Sequence[Column], rows: pl.LazyFrame, height: int, target: str
) -> None:
    """Refuse a feature that cuts the target into bins, as `quantile_bins` does, unless it was `asked` for by name.

    Stored folds do not say what their strata were, so only the `rows` can show that a selector took such a column from
    the `whole` frame.
    """
    if height < _LEAST_ROWS or all(isinstance(column, str) for column in as_list(asked)):
        return
    schema = rows.collect_schema()
    names = [name for name in features if isinstance(name, str) and _is_discrete(schema[name])]
    if not names or not schema[target].is_numeric():
        return
    columns = (as_expr(name).alias(str(at)) for at, name in enumerate(names))
    sample = rows.select(columns, target=as_expr(target).cast(pl.Float64)).gather_every(height // _SAMPLED_ROWS + 1)
    *labels, ascending = sample.filter(pl.col("target").is_finite()).sort("target", maintain_order=True).collect()
    for name, column in zip(names, labels, strict=True):
        if _are_bins(column, ascending) and name not in map(name_of, expanded(whole, asked, [name])):
            raise InputError(
                f"the selector in features= takes {show(name)}, which cuts the target {show(target)} into bins and so "
                "gives it away. Exclude it there, or name it there if it is known when predicting."
            )


def target_names(target: Column) -> set[str]:
    """The names that hold the target: its own, and its root if it has only one."""
    sources = roots([target])
    return {name_of(target), *(sources if len(sources) == 1 else [])}


def roots(columns: Iterable[Column]) -> set[str]:
    """The names of the frame's columns that these are, or are computed from."""
    return {name for column in columns for name in ([column] if isinstance(column, str) else column.meta.root_names())}


def fold_columns(folds: "Folds | None") -> list[Column]:
    """The columns that hold folds, or when outcomes became known. Groups, strata and times are data, and not these."""
    columns = []
    for repeat in repeats_of(folds):
        if isinstance(repeat, ForwardSplits | PurgedSplits):
            columns += as_list(repeat.known_at)
        elif not isinstance(repeat, SplitterSplits):
            columns += [column for column in columns_of(repeat) if not makes_folds(column)]
    return columns


def makes_folds(column: Column) -> bool:
    """Whether it works folds out with a function, as `kfold` does. Only an expression's text shows that it has one."""
    return not isinstance(column, str) and ".python_udf(" in str(column)


def fold_arguments(column: Column) -> list[pl.Expr]:
    """The strata, groups and times that a function such as `kfold` was given, in order. Other folds have none."""
    arguments = as_expr(column).meta.undo_aliases().meta.pop() if makes_folds(column) else []
    return [argument for argument in arguments if roots([argument]) and not makes_folds(argument)]


def _strata(column: Column) -> Iterator[str]:
    """The columns that a function such as `kfold`, anywhere in the expression, was given as `stratify=`."""
    for argument in as_expr(column).meta.pop() if makes_folds(column) else ():
        yield from _strata(argument)
        # The fold functions mark that argument with an alias.
        unmarked = argument.meta.undo_aliases()
        if argument.meta.eq(unmarked.alias(STRATA)) and unmarked.meta.is_column():
            yield name_of(unmarked)


def _is_discrete(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype == pl.Boolean or is_text(dtype)


def _are_bins(labels: pl.Series, ascending: pl.Series) -> bool:
    """Whether each label has a stretch of the ascending values to itself, and some stretch ends among close values."""
    gaps = np.diff(ascending.filter(labels.is_not_null()).to_numpy())
    labels = labels.drop_nulls()
    is_border = (labels[1:] != labels[:-1]).to_numpy()
    n_labels = labels.n_unique()
    steps = gaps[gaps > 0]
    has_stretches = 1 < n_labels == is_border.sum() + 1
    are_few = n_labels <= (len(steps) + 1) // _LEAST_VALUES_PER_BIN
    return bool(has_stretches and are_few and gaps[is_border].min() <= _WIDEST_GAP * np.median(steps))
