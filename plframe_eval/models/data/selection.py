"""Which columns a call's names, selectors and expressions stand for."""

from collections.abc import Iterable, Sequence

import polars as pl

from plframe_eval.errors import InputError, listing, show, warn
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of
from plframe_eval.inputs.selectors import expanded
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.purged import PurgedSplits
from plframe_eval.splits.plans.schemes import Folds, columns_of


def features_of(caller: str, frame: pl.LazyFrame, columns: Columns | None, reserved: Sequence[Column]) -> list[Column]:
    """The features. Selectors leave out the `reserved` columns and expressions: weights, folds and queries.

    A column that one of those is computed from may be a fair feature, so a warning names it, and it stays if there is
    no other.
    """
    plain = roots(one for one in reserved if isinstance(one, str) or one.meta.undo_aliases().meta.is_column())
    most, fewest = expanded(caller, frame, columns, plain), expanded(caller, frame, columns, roots(reserved))
    if fewest and len(fewest) < len(most):
        kept = set(map(name_of, fewest))
        warn(
            caller,
            f"the selector in features= leaves out {listing(name for name in map(name_of, most) if name not in kept)}, "
            "from which the weights, folds or queries are computed. Name it in features=, or exclude it there.",
        )
    return fewest or most


def single(caller: str, frame: pl.LazyFrame, argument: str, column: Column) -> Column:
    found = expanded(caller, frame, column)
    if len(found) != 1:
        raise InputError(f"{argument}= must be one column; got {len(found)}.")
    return found[0]


def require_fair(caller: str, features: Sequence[Column], target: Column, *, are_stored: bool) -> None:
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
        warn(
            caller,
            f"the target is computed from {listing(sorted(sources))}, and the features read them all, so a model can "
            "work it out. Remove those that are not known when predicting.",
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
