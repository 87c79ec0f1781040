"""`find_leaks`: read the call, draw the sample, and run each test on what the earlier ones have not explained."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from plframe_eval.diagnosis.leaks.giveaways import dominant_leaks, feature_leaks, missingness_leaks, sum_leaks
from plframe_eval.diagnosis.leaks.key_means import mean_leaks
from plframe_eval.diagnosis.leaks.leak import Leak
from plframe_eval.diagnosis.leaks.leak_sample import LeakSample, Population, rows_in
from plframe_eval.diagnosis.leaks.near_copies import copy_leaks
from plframe_eval.diagnosis.leaks.shared_outcomes import group_leaks, order_leaks, trains_on_the_past
from plframe_eval.diagnosis.leaks.single_features import SingleFeatures
from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import Column, Columns, as_expr, expanded, name_of, with_matrices_spread
from plframe_eval.inputs.frames import Frame, deferred, same_kind, streamed
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.splits.codes import Mask
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Plan
from plframe_eval.splits.plans.purged import Purged
from plframe_eval.splits.plans.resolve import checked_query, resolve
from plframe_eval.splits.plans.schemes import Folds, columns_of, repeatable
from plframe_eval.splits.seeded.fingerprints import is_key_type

_TEXT = pl.String()
_SCHEMA: dict[str, pl.DataType] = {"kind": _TEXT, "columns": pl.List(_TEXT), "evidence": _TEXT, "detail": _TEXT}


@same_kind
@public
def find_leaks(frame: Frame, *, features: Columns, target: Column, folds: Folds) -> pl.DataFrame | pl.LazyFrame:
    """Look for data leakage that would make a cross-validation too good to be true. Honest data gives no rows.

    | `kind` | What was found |
    |---|---|
    | "feature", "missingness", "sum" | A feature, its being missing, or a sum of features all but gives the target. |
    | "dominant" | One feature alone predicts very well, and matters far more than any other. |
    | "target_mean" | A feature is the target's mean by some key, test rows included. |
    | "copies" | Test rows are near copies of training rows. |
    | "groups" | The groups of a column, a feature or not, span the folds and share their outcomes. |
    | "time", "row_order" | Neighbours in a time, or in the frame, span the folds and share their outcomes. |

    Each finding must be both large and beyond chance, allowing for the number of columns tried. No model is needed,
    and the result is the same on every run. Of a large frame, a sample of up to 65,536 rows is searched, and a few
    columns are read in full. Data cannot show when a value became known: an honest feature that is as strong as a
    leak is reported too, and a weak leak is not.

    Parameters
    ----------
    frame
        Lazy or eager. Leave in the ids and times that are not features, since they show what the folds mix.
    features
        Names, selectors or expressions. A selector leaves out the target and a column of folds.
    target
        Classes or numbers. Null and NaN are errors, in the rows that a split uses.
    folds
        A column or expression of folds, or a scheme, as for `cross_validate`. Of repeats, the first is searched.

    Returns
    -------
    pl.DataFrame or pl.LazyFrame
        `kind`, `columns`, `evidence` and `detail`, with a row for each finding. `columns` lists the names involved,
        with any feature at fault first, `evidence` says what was measured, and `detail` what to do. It is lazy if
        `frame` is.

    See Also
    --------
    audit_split : Check each split for groups and times that you name.
    cv_report : Runs this search unasked.

    Notes
    -----
    A finding must pass a test at the level 0.001, shared among the columns tried, and reach the size below. To
    "explain" is to account for a share of the variance of the target's rank, or of its classes' indicators.

    | `kind` | Reported when |
    |---|---|
    | "feature" | One feature explains 99% of a number, or 95% of classes. |
    | "missingness" | Being missing explains 50%, or makes some outcomes 20 times rarer. |
    | "sum" | A weighted sum of up to 8 features explains 99.9% of a number's own variance, or its exponential's. |
    | "dominant" | One feature adds 4 times as much as any other, and explains 80% of a number or 60% of classes. |
    | "target_mean" | A feature is far closer to its groups' means than chance allows, or falls as the target rises. |
    | "copies" | 1% of test rows have the target of a training row and nearly its features, or lie between two. |
    | "groups" | Within 25 or more groups, outcomes correlate across folds by 0.1, and by 0.05 beyond the features. |
    | "time", "row_order" | Outcomes of neighbours correlate across folds by 0.05 beyond what the features explain. |

    For "sum", the weights must be equal or the features correlated. For "dominant", a balanced accuracy of 0.92 also
    counts. So does a ROC AUC of 0.8, for an id, a length of time, or a highly skewed amount that explains more than the
    other features. For "groups", a feature or a column of fractions needs 100 groups, and a column named like an id
    needs 10.

    A time is a column of dates or datetimes, ISO dates as text, an integer that numbers the rows, or a number with a
    name such as "timestamp" or "day". A length of time is a Duration, or has a word such as "duration" or "seconds" in
    its name. An id has mostly distinct values, or a name such as "order_id" or "user".

    The sample of a large frame consists of runs of consecutive rows, so that neighbours stay together. A lazy scan
    streams. A query whose rows may come in another order each time, such as a join, is collected first.

    Examples
    --------
    >>> frame = pl.DataFrame({"age": range(20, 420), "churned": [0, 0, 1, 0] * 100})
    >>> frame = frame.with_columns(notice_days=pl.when(pl.col("churned") == 1).then(30))
    >>> leaks = pe.find_leaks(frame, features=["age", "notice_days"], target="churned", folds=pe.kfold(5))
    >>> leaks["kind", "columns"].rows()
    [('missingness', ['notice_days'])]
    """
    query = checked_query(frame, folds)
    folds = repeatable(folds)
    targets = expanded(query, target)
    if len(targets) != 1:
        raise InputError(f"target= must be one column; got {len(targets)}.")
    target_name = name_of(targets[0])
    stored_folds = [column for column in columns_of(folds) if isinstance(column, str)]
    if isinstance(frame, Mapping):
        features = with_matrices_spread(query, features)
    chosen = expanded(query, features, [target_name, *as_expr(targets[0]).meta.root_names(), *stored_folds])
    names = list(map(name_of, chosen))
    if not names:
        raise InputError("features= has no columns. Name those that the model is to be given.")
    if target_name in names:
        raise InputError(f"the feature {show(target_name)} is the target. Remove it from features=.")
    if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
        raise InputError(f"the feature {show(repeated[0])} is listed twice.")
    derived = [column for column in [*targets, *chosen] if isinstance(column, pl.Expr)]

    def search() -> pl.DataFrame:
        plan = resolve(query, folds, target=targets[0])
        return leaks_in(plan.source.with_columns(derived), names, target_name, plan)

    return deferred(search, _SCHEMA) if isinstance(frame, pl.LazyFrame) else search()


def leaks_in(
    query: pl.LazyFrame, features: Sequence[str], target: str, plan: Plan, is_kept: Mask | None = None
) -> pl.DataFrame:
    """The result of `find_leaks` for the rows that the plan numbers, or those of them that are kept."""
    is_used = rows_in(plan, "fit", "test")
    population = Population(query, features, target, plan, is_used if is_kept is None else is_used & is_kept)
    with naming_damaged_files(query):
        _require_sound_target(population)
        sample = population.runs()
        leaks = _search(sample) if sample.target.n_levels > 1 and sample.sides else []
    return pl.DataFrame(leaks, _SCHEMA, orient="row")


def _require_sound_target(population: Population) -> None:
    target = population.target
    if not is_key_type(dtype := population.schema[target]):
        raise InputError(f"the target {show(target)} is {dtype}. It must hold classes or numbers.")
    is_missing = streamed(population.query.select(population.comparable(target).is_null())).to_series()
    if count := int((is_missing & pl.Series(population.is_used)).sum()):
        raise InputError(f"the target {show(target)} has {counted(count, 'null or NaN value')}. Drop those rows first.")


def _search(sample: LeakSample) -> list[Leak]:
    """All the findings. A feature is reported once, under the kind that says most about it."""
    columns = sample.columns
    leaks = list(missingness_leaks(sample))
    sample = sample.without(_suspects(leaks))
    alone = SingleFeatures(sample, sample.outcome)
    means = list(mean_leaks(sample, sample.features))
    leaks += [leak for leak in feature_leaks(alone) if leak.columns[0] not in _suspects(means)] + means
    leaks += sum_leaks(sample, sample.without(_suspects(leaks)).features)
    # One leak must not hide another, so the other tests see the features as they will be once these are removed.
    if any(feature.name in _suspects(leaks) for feature in sample.features):
        sample = sample.without(_suspects(leaks))
        alone = SingleFeatures(sample, sample.outcome)
    leaks += dominant_leaks(alone)
    copies = list(copy_leaks(sample))
    leaks += copies
    # A split in time tests later rows of the same groups on purpose, as the model will meet them.
    if isinstance(sample.population.plan[0].layout, Forward | Purged) or trains_on_the_past(sample):
        return leaks

    # Copies share the values of every feature, which would all look like groups.
    leaks += group_leaks(alone, sample.population.features if copies else ())
    times = list(order_leaks(alone, columns, leaks))
    # A time that predicts well, or whose days are groups, does so because the folds mix it.
    return [leak for leak in leaks if leak.columns[0] not in _suspects(times) or leak.kind == "copies"] + times


def _suspects(leaks: list[Leak]) -> set[str]:
    """The columns that these findings are about. A mean's key is not at fault."""
    return {name for leak in leaks for name in (leak.columns[:1] if leak.kind == "target_mean" else leak.columns)}
