"""Permutation importance: how much worse a kept model scores on its test rows when a feature is shuffled.

A feature is shuffled across all the test sets. Within one, it may have a single value, as the day's weather has.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, require_count, show, suggestion
from plframe_eval.inputs.categories import as_levels
from plframe_eval.inputs.columns import as_expr, as_list, name_of, require_columns, require_free_names
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, require_direction
from plframe_eval.models.data.fit_rows import Call, FitRows
from plframe_eval.models.data.selection import require_row_wise
from plframe_eval.models.data.table import Table, pick
from plframe_eval.models.learner import Output, blamed
from plframe_eval.models.predictor import PREDICTION, Predictor, fields_of
from plframe_eval.runtime.progress import progress_bar
from plframe_eval.splits.codes import Floats, Ints
from plframe_eval.validation.nesting import predicted
from plframe_eval.validation.scoring import Scorer, option_columns
from plframe_eval.validation.setting import Setting
from plframe_eval.validation.split_intervals import mean_over_splits

FeatureGroups: TypeAlias = Mapping[str, str | Sequence[str]]
# Shuffles are scored together, this many rows at a time.
_SCORED_ROWS = 2**21


@dataclass(frozen=True, eq=False)
class KeptModels:
    """The fits of a cross-validation by model and split, and what it takes to give them their columns again."""

    fitted: dict[tuple[str, int], Predictor]
    outputs: dict[str, list[Output]]
    # The features and the target that were given as expressions.
    derived: Sequence[pl.Expr] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Polars' pickles of expressions do not load in its other versions.
        return vars(self) | {"derived": ()}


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
    """The result of `CrossValidation.importance`."""
    require_count("n_repeats", n_repeats, least=1)
    require_count("seed", seed, least=0)
    scorer = Scorer(_one_metric(metric, setting), setting.task, setting.threshold, setting.query)
    sign = 1 if require_direction(scorer.metrics[0]) else -1
    features = {name: dict.fromkeys(listed) for name, listed in setting.features.items()}
    for (name, _), fitted in kept.fitted.items():
        features[name] |= dict.fromkeys(fitted._columns() or ())
    shuffled_together = _grouped(list(dict.fromkeys(chain.from_iterable(features.values()))), groups)
    columns = _columns(frame, kept, setting)
    predictions = _with_options(predictions, frame, scorer.metrics[0], setting)
    scored = predictions.partition_by("model", "split", as_dict=True)
    scorer.check(set(chain.from_iterable(kept.outputs.values())), _rows(predictions, setting))

    tested = np.unique(predictions["row"].to_numpy())
    shuffles = [tested[order] for order in islice(_orders(len(tested), seed), n_repeats)]
    unmoved = _constant_where_tested(columns, tested, shuffled_together)

    records = []
    with progress_bar("shuffling", total=len(kept.fitted), unit="splits") as bar:
        for (name, split), fitted in kept.fitted.items():
            own = {group: [one for one in names if one in features[name]] for group, names in shuffled_together.items()}
            own = {group: names for group, names in own.items() if names}
            if (name, split) in scored:
                rows = scored[name, split]["row"]
                places = np.searchsorted(tested, rows.to_numpy())
                donors = [shuffle[places] for shuffle in shuffles]
                with blamed(f"the model {show(name)} on split {split}"):
                    trial = _Shuffles(fitted, columns[rows], scored[name, split], setting)
                    losses = sign * trial.changes(scorer, list(own.values()), columns, donors)
                losses[[group in unmoved for group in own]] = np.nan
                records += [(name, group, loss) for group, loss in zip(own, losses.tolist(), strict=True)]
            bar.update()
    values = pl.DataFrame(records, {"model": pl.String, "feature": pl.String, "value": pl.Float64}, orient="row")
    means = mean_over_splits(values.fill_nan(None), ["model", "feature"], setting.test_to_train, setting.ci)
    means = means.rename({"mean": "importance"})
    by_model = pl.col("model").cast(pl.Enum(list(features)))
    return means.sort(by_model, "importance", descending=[False, True], nulls_last=True, maintain_order=True)


@dataclass(frozen=True)
class _Shuffles:
    """One fit, the columns of its test rows, and its rows of `cv.predictions`, which have the truth and weights."""

    fitted: Predictor
    columns: pl.DataFrame
    scored: pl.DataFrame
    setting: Setting

    def changes(
        self, scorer: Scorer, groups: Sequence[Sequence[str]], all_rows: pl.DataFrame, donors: Sequence[Ints]
    ) -> Floats:
        """For each group of features, the metric less its mean over the shuffles. NaN where that is undefined.

        For each shuffle, `donors` says from which of `all_rows` each test row gets its values.
        """
        intact, truth = self._checked_predictions(), _rows(self.scored, self.setting)
        read = self.fitted._columns()

        def shuffled() -> Iterator[pl.DataFrame]:
            for names in groups:
                is_read = read is None or not set(read).isdisjoint(names)
                for rows in donors:
                    moved = pick(all_rows, names)[rows]
                    yield self._predicted(self.columns.with_columns(moved)) if is_read else intact

        frames, values = (scorer.beside_truth(made, truth) for made in chain([intact], shuffled())), []
        while batch := list(islice(frames, max(_SCORED_ROWS // self.columns.height, 1))):
            values += scorer.values(batch)
        found = np.array(values, np.float64)
        changes = found[0] - found[1:]
        # Equal predictions can score a last digit apart, as their sums run in another order.
        changes[np.abs(changes) <= 1e-14 * abs(found[0])] = 0
        return np.asarray(changes.reshape(len(groups), len(donors)).mean(axis=1))

    def _predicted(self, columns: pl.DataFrame) -> pl.DataFrame:
        return predicted(self.fitted, _rows(columns, self.setting))

    def _checked_predictions(self) -> pl.DataFrame:
        """The predictions without a shuffle, once they and the outcomes show that these are the rows validated."""
        for name in self.setting.task.outcome:
            if name in self.columns.columns and not self.columns.get_column(name).equals(self.scored.get_column(name)):
                raise _another_frame(f"its {show(name)} differs")
        made = self._predicted(self.columns)
        found, wanted = (fields_of(frame[PREDICTION]).to_numpy() for frame in (made, self.scored))
        # Sums may round otherwise in batches of another size, most of all in Float32.
        if not np.allclose(found, wanted, rtol=1e-9, atol=1e-6 * np.ptp(np.nan_to_num(wanted, posinf=0, neginf=0))):
            raise _another_frame("the model predicts other values from it")
        return made


def _constant_where_tested(columns: pl.DataFrame, tested: Ints, groups: Mapping[str, Sequence[str]]) -> set[str]:
    """The groups that vary only outside the test rows. No shuffle moves them, so their importance is unknown."""
    if len(tested) == columns.height:
        return set()

    def is_constant(rows: pl.DataFrame) -> bool:
        return all(column.eq_missing(column[:1]).all() for column in rows if column.dtype != pl.Object)

    values = {group: pick(columns, names) for group, names in groups.items()}
    return {group for group, rows in values.items() if is_constant(rows[tested]) and not is_constant(rows)}


def _orders(height: int, seed: int) -> Iterator[Ints]:
    """Endless shuffles of the rows. They are those of scikit-learn's `permutation_importance(random_state=seed)`."""
    random = np.random.RandomState(np.random.RandomState(seed % 2**32).randint(2**31))
    order, step = np.arange(height), np.arange(height)
    while True:
        random.shuffle(step)
        yield (order := order[step])


def _one_metric(metric: MetricLike | None, setting: Setting) -> Sequence[Metric]:
    """The metric asked for; by name, the one of that name that was computed, with its options."""
    if metric is None:
        return sorted(setting.metrics, key=lambda one: one.higher_is_better is None)[:1]
    computed = [one for one in setting.metrics if isinstance(metric, str) and one.name == metric]
    found = computed or resolve_metrics(metric)
    if len(found) != 1:
        raise InputError(f"metric= is one metric; got {len(found)}.")
    return found


def _grouped(features: Sequence[str], groups: FeatureGroups | None) -> dict[str, list[str]]:
    """The features to shuffle together under each name: the groups, and then each other feature alone."""
    if not isinstance(groups, Mapping | None) or not all(isinstance(name, str) for name in groups or ()):
        raise InputError('groups= names features to shuffle together, as in {"place": ["lat", "lon"]}.')
    named = {name: [name_of(one) for one in as_list(listed)] for name, listed in (groups or {}).items()}
    for name, listed in named.items():
        if not listed:
            raise InputError(f"the group {show(name)} has no features.")
        for one in set(listed) - set(features):
            raise InputError(f"{show(one)} in {show(name)} is not a feature. {suggestion(one, features)}")
    alone = {one: [one] for one in features if not any(one in listed for listed in named.values())}
    for name in alone.keys() & named.keys():
        raise InputError(f"the group {show(name)} has the name of a feature outside it. Rename the group.")
    return named | alone


def _columns(frame: Frame, kept: KeptModels, setting: Setting) -> pl.DataFrame:
    """The columns as the models had them, and any of the target and weights that the frame has."""
    query = as_lazy(frame)
    with naming_damaged_files(query):
        require_columns(query.collect_schema(), kept.derived)
        query = query.with_columns(kept.derived)
        schema, read = query.collect_schema(), [fitted._columns() for fitted in kept.fitted.values()]
        needed = [*chain.from_iterable(setting.features.values()), *(name for names in read for name in names or ())]
        for name in set(needed) - set(schema):
            raise _another_frame(f"it has no column {show(name)}")
        if None not in read:
            names = dict.fromkeys([*needed, *(name for name in setting.task.outcome if name in schema)])
            query = query.select(map(as_expr, names or list(schema)[:1]))
        columns = query.with_columns(as_levels(query.collect_schema(), setting.task.categories)).collect()
    if columns.height != setting.plan.height:
        raise _another_frame(f"it has {counted(columns.height, 'row')}, not {setting.plan.height:,}")
    return columns


def _with_options(predictions: pl.DataFrame, frame: Frame, metric: Metric, setting: Setting) -> pl.DataFrame:
    """The predictions, and beside them the columns that the options of a metric that was not computed read."""
    options = [one for one in option_columns([metric]) if name_of(one) not in setting.task.outcome]
    if not options or any(metric is one for one in setting.metrics):
        return predictions
    query = as_lazy(frame)
    require_columns(query.collect_schema(), options)
    require_row_wise(query.collect_schema(), [], options)
    found = query.with_columns(map(as_expr, options)).select(as_expr(name_of(one)) for one in options).collect()
    require_free_names("metric", found.columns, ["row", "split", "model", PREDICTION])
    return predictions.with_columns(found[predictions["row"]])


def _rows(frame: pl.DataFrame, setting: Setting) -> FitRows:
    call = Call(frame.lazy(), setting.threshold, setting.query, ())
    return FitRows(Table(frame, frame.height, setting.task), call)


def _another_frame(sign: str) -> InputError:
    return InputError(
        f"this is not the frame that was cross-validated: {sign}. Pass the same rows in the same order. "
        "A result loaded from a pickle needs the features and target that were expressions as columns."
    )
