"""Permutation importance: how much worse a kept model scores on its test rows when a feature is shuffled.

A feature is shuffled across all the test sets. Within one, it may have a single value, as the day's weather has.

The result of a cross-validation keeps the fitted models and its `predictions`, but not the features, so the user
passes the frame again. Its `Setting` has the call's arguments, and a `Scorer` is a metric with those options.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, require_count, show, suggestion
from plframe_eval.inputs.columns import as_expr, as_list, name_of, require_columns, require_free_names
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import as_levels
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, require_direction
from plframe_eval.models.data.selection import require_row_wise
from plframe_eval.models.data.table import pick
from plframe_eval.models.learner import blamed
from plframe_eval.models.predictor import PREDICTION, Predictor, complete, fields_of
from plframe_eval.splits.codes import Floats, Ints
from plframe_eval.validation.jobs import run

# Older pickles look for `KeptModels` in this module.
from plframe_eval.validation.runs.kept_models import DerivedColumns, KeptModels
from plframe_eval.validation.scoring import Scorer, option_columns
from plframe_eval.validation.setting import Setting
from plframe_eval.validation.split_intervals import mean_over_splits

FeatureGroups: TypeAlias = Mapping[str, str | Sequence[str]]

# Shuffles are scored together, this many rows at a time.
_SCORED_ROWS = 2**21
# Equal predictions can score this share apart, as their sums run in another order.
_SCORE_ROUNDING = 1e-14
# Predictions may round otherwise in batches of another size, by this share of each and, in Float32, of their range.
_ROUNDING, _ROUNDING_OF_RANGE = 1e-9, 1e-6


def importance(
    frame: Frame,
    kept: KeptModels,
    predictions: pl.DataFrame,
    setting: Setting,
    metric: MetricLike | None,
    n_repeats: int,
    groups: FeatureGroups | None,
    seed: int,
) -> pl.DataFrame:
    """The result of `CrossValidation.importance`, which describes the arguments."""
    require_count("n_repeats", n_repeats, least=1)
    require_count("seed", seed, least=0)
    chosen = _one_metric(metric, setting.metrics)
    scorer = Scorer([chosen], setting.task, setting.threshold, setting.query)
    sign = 1 if require_direction(chosen) else -1
    # A model may read more than its features, as a baseline does its keys.
    features = {name: dict.fromkeys(setting.features[name]) for name in kept.by_model}
    for (name, _), fitted in kept.fitted.items():
        features[name] |= dict.fromkeys(fitted._columns() or ())
    all_features = list(dict.fromkeys(chain(*features.values())))
    all_groups = _grouped(all_features, groups)
    query = as_lazy(frame)
    is_new = not any(chosen is computed for computed in setting.metrics)
    if is_new and scorer.learns:
        raise InputError(
            f"{show(chosen.name)} learns an option from each split's training rows, which the result does not keep. "
            f"Pass it in metrics= of cross_validate, and then metric={show(chosen.name)} here."
        )
    options = [column for column in option_columns([chosen]) if name_of(column) not in setting.task.outcome]
    if is_new and options:
        # The predictions have the columns that the computed metrics' options read, but not yet this one's.
        require_row_wise(query.collect_schema(), [], options)
        of_options = query.with_columns(map(as_expr, options)).select(map(as_expr, map(name_of, options))).collect()
        require_free_names("metric", of_options.columns, ["row", "split", "model", PREDICTION])
        predictions = predictions.with_columns(of_options[predictions["row"]])
    scorer.check(set(chain(*kept.outputs.values())), predictions)

    tested = np.unique(predictions["row"].to_numpy())
    shuffles = [tested[order] for order in islice(_orders(len(tested), seed), n_repeats)]

    @cache
    def columns_of_call(derived: DerivedColumns) -> tuple[pl.DataFrame, list[str]]:
        """The columns of the models that were cross-validated in one call, and their groups that no shuffle moves."""
        read = [feature for name in features if kept.derived[name] is derived for feature in features[name]]
        columns = _columns(query, read, derived.expressions or (), kept, setting)
        groups = {group: pick(columns, filter(read.__contains__, names)) for group, names in all_groups.items()}
        # Such a group varies only outside the test rows, so its importance is unknown.
        return columns, [group for group, members in groups.items() if _varies_only_outside(members, tested)]

    by_fit = predictions.partition_by("model", "split", as_dict=True)

    def losses(job: tuple[str, int]) -> list[tuple[str, str, float]]:
        """For one fit, the model's name, each of its groups, and how much worse it scores with that group shuffled."""
        name, split = job
        columns, unmoved = columns_of_call(kept.derived[name])
        in_model = {group: [key for key in names if key in features[name]] for group, names in all_groups.items()}
        moved = {group: pick(columns, names) for group, names in in_model.items() if names}
        rows = by_fit[job]["row"].to_numpy()
        places = np.searchsorted(tested, rows)
        donors = [shuffle[places] for shuffle in shuffles]
        with blamed(f"the model {show(name)} on split {split}"):
            changes = _changes(kept.fitted[job], scorer, by_fit[job], columns[rows], list(moved.values()), donors)
        changes[[group in unmoved for group in moved]] = np.nan
        return [(name, group, sign * change) for group, change in zip(moved, changes.tolist(), strict=True)]

    records = run(losses, [job for job in kept.fitted if job in by_fit], n_jobs=1, progress="shuffling")
    schema = {"model": pl.String, "feature": pl.String, "value": pl.Float64}
    values = pl.DataFrame(list(chain(*records)), schema, orient="row").fill_nan(None)
    means = mean_over_splits(values, ["model", "feature"], setting.test_to_train, setting.ci)
    by_model = pl.col("model").cast(pl.Enum(list(features)))
    means = means.sort(by_model, "mean", descending=[False, True], nulls_last=True, maintain_order=True)
    return means.rename({"mean": "importance"})


def _changes(
    fitted: Predictor,
    scorer: Scorer,
    predictions: pl.DataFrame,
    test: pl.DataFrame,
    groups: Sequence[pl.DataFrame],
    donors: Sequence[Ints],
) -> Floats:
    """For each group of features, one fit's score less its mean over the shuffles. NaN where that is undefined.

    `predictions` are the fit's rows of the result, and `test` has its columns for them. Each of `groups` has some
    features of all the rows. For each shuffle, `donors` says from which of those rows each test row gets its values.
    """
    for name in scorer.task.outcome:
        if name in test and not test[name].equals(predictions[name]):
            raise _another_frame(f"its {show(name)} differs")
    intact = complete(fitted._predict_any(test))
    stored = fields_of(predictions[PREDICTION]).to_numpy()
    tolerance = _ROUNDING_OF_RANGE * np.ptp(np.nan_to_num(stored, posinf=0, neginf=0))
    if not np.allclose(fields_of(intact[PREDICTION]).to_numpy(), stored, rtol=_ROUNDING, atol=tolerance):
        raise _another_frame("the model predicts other values from it")

    def shuffled(group: pl.DataFrame, rows: Ints) -> pl.DataFrame:
        read = fitted._columns()
        is_read = read is None or not set(read).isdisjoint(group.columns)
        return complete(fitted._predict_any(test.with_columns(group[rows]))) if is_read else intact

    truth = pick(predictions, scorer.names)
    made = chain([intact], (shuffled(group, rows) for group in groups for rows in donors))
    values = []
    while batch := list(islice(made, max(_SCORED_ROWS // test.height, 1))):
        values += scorer.values([scorer.beside(truth, columns) for columns in batch])
    scores = np.array(values, float)
    changes = scores[0] - scores[1:]
    changes[abs(changes) <= _SCORE_ROUNDING * abs(scores[0])] = 0
    return np.asarray(changes.reshape(len(groups), len(donors)).mean(axis=1))


def _varies_only_outside(columns: pl.DataFrame, tested: Ints) -> bool:
    """Whether the columns are constant in the `tested` rows, but not in all."""

    def is_constant(rows: pl.DataFrame) -> bool:
        return all(column.eq_missing(column[:1]).all() for column in rows if column.dtype != pl.Object)

    return (
        columns.width > 0 and len(tested) < columns.height and is_constant(columns[tested]) and not is_constant(columns)
    )


def _orders(height: int, seed: int) -> Iterator[Ints]:
    """Endless shuffles of the rows. They are those of scikit-learn's `permutation_importance(random_state=seed)`."""
    random = np.random.RandomState(np.random.RandomState(seed % 2**32).randint(2**31))
    order = np.arange(height)
    step = order.copy()
    while True:
        random.shuffle(step)
        order = order[step]
        yield order


def _one_metric(asked: MetricLike | None, computed: Sequence[Metric]) -> Metric:
    """The metric asked for, with its options if one of that name was computed; or the first that has a direction."""
    if asked is None:
        return min(computed, key=lambda metric: metric.higher_is_better is None)
    metrics = [metric for metric in computed if isinstance(asked, str) and metric.name == asked] or resolve_metrics(
        asked
    )
    if len(metrics) != 1:
        raise InputError(f"metric= is one metric; got {len(metrics)}.")
    return metrics[0]


def _grouped(features: Sequence[str], groups: FeatureGroups | None) -> dict[str, list[str]]:
    """The features to shuffle together under each name: the groups, and then each other feature alone."""
    if not isinstance(groups, Mapping | None) or not all(isinstance(name, str) for name in groups or ()):
        raise InputError('groups= names features to shuffle together, as in {"place": ["lat", "lon"]}.')
    named = {group: list(map(name_of, as_list(members))) for group, members in (groups or {}).items()}
    alone = {name: [name] for name in features if name not in chain(*named.values())}
    for group, members in named.items():
        if not members:
            raise InputError(f"the group {show(group)} has no features.")
        for name in set(members) - set(features):
            raise InputError(f"{show(name)} in {show(group)} is not a feature. {suggestion(name, features)}")
        if group in alone:
            raise InputError(f"the group {show(group)} has the name of a feature outside it. Rename the group.")
    return named | alone


def _columns(
    query: pl.LazyFrame, features: Sequence[str], derived: Sequence[pl.Expr], kept: KeptModels, setting: Setting
) -> pl.DataFrame:
    """The columns as the models had them, and any of the target and weights that the frame has."""
    with naming_damaged_files(query):
        require_columns(query.collect_schema(), derived)
        query = query.with_columns(derived)
        present = query.collect_schema().names()
        for name in set(features) - set(present):
            raise _another_frame(f"it has no column {show(name)}")
        if all(fitted._columns() is not None for fitted in kept.fitted.values()):
            names = [name for name in present if name in {*features, *setting.task.outcome}]
            # Even models that read nothing need one column, to know the number of rows.
            query = query.select(map(as_expr, names or present[:1]))
        columns = query.with_columns(as_levels(query.collect_schema(), setting.task.categories)).collect()
    if columns.height != setting.plan.height:
        raise _another_frame(f"it has {counted(columns.height, 'row')}, not {setting.plan.height:,}")
    return columns


def _another_frame(sign: str) -> InputError:
    return InputError(
        f"this is not the frame that was cross-validated: {sign}. Pass the same rows in the same order. "
        "A pickle from another version of Polars needs the features and target that were expressions as columns, "
        "as does one of expressions that call Python."
    )
