"""The measures of a labelled sample, and how far each row moves them.

A `Measure` is one metric of one model. With `proxy=`, a call's own measures judge the stand-ins on all rows. Each gets
two more on the *labelled* rows, where the scarce columns are known: one of those columns, and one of the stand-ins.
An `Influence` holds a measure's values, by label (for a metric per class) and then by slice, and expressions for how
far each row moves them. For a top-k metric the "rows" are the ranked lists.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.passes import whole_queries
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.class_scores import map_scores
from plframe_eval.inputs.columns import name_of
from plframe_eval.uncertainty.delta.delta_method import Delta, ListInfluences
from plframe_eval.uncertainty.delta.influence import Influence, is_counted, of_slice
from plframe_eval.uncertainty.delta.unit_sums import Measured, Target, UnitSums, measure_targets
from plframe_eval.uncertainty.stand_ins import scarce_key
from plframe_eval.uncertainty.variance.units import UnitKeys
from plframe_eval.uncertainty.variance.variability import finite_or_zero


@dataclass(frozen=True, eq=False)
class Sample:
    """The three measures of one metric of one model. If it reads no scarce column, they are one and the same."""

    labels: Measure
    """Of the scarce columns, on the labelled rows."""
    stand_in: Measure
    """Of the stand-ins, on the labelled rows."""
    whole: Measure
    """Of the stand-ins, on all rows."""
    columns: Mapping[str, pl.Expr]
    """By the working name of each scarce column, its stand-in."""
    is_labelled: pl.Expr

    @classmethod
    def plan(cls, request: Request, plan: Measures, whole: Measure) -> "Sample":
        """Plan the measures of the labelled rows that go with one of all rows."""
        stand_ins = {None: request.truth, whole.model: request.models[whole.model]}
        scarce = {role: name for role in stand_ins for name in request.carried.get(scarce_key(role), ())}
        if not scarce:
            return cls(whole, whole, whole, {}, pl.lit(True))
        is_labelled = pl.all_horizontal(~request.values(name).is_missing for name in scarce.values())
        is_kept = is_labelled if whole.rows.complete is None else is_labelled & whole.rows.complete

        def of_sample(column: pl.Expr) -> pl.Expr:
            return pl.when(is_kept).then(column).alias(name_of(column))

        def measure_of(columns: Mapping[str | None, pl.Expr | Mapping[object, pl.Expr]]) -> Measure:
            truth = columns[None]
            assert isinstance(truth, pl.Expr)
            scores = map_scores(columns[whole.model], of_sample)
            return plan.add(whole.model, whole.metric, scores, sample_truth=of_sample(truth))

        labels = measure_of(stand_ins | dict(zip(scarce, request.named(scarce.values()), strict=True)))
        columns = {name: column for role, name in scarce.items() if isinstance(column := stand_ins[role], pl.Expr)}
        return cls(labels, measure_of(stand_ins), whole, columns, is_labelled)

    @property
    def measures(self) -> list[Measure]:
        return [self.whole, self.stand_in, self.labels]

    def scarce_names(self, request: Request) -> str:
        """The scarce columns, as a message lists them."""
        return listing(request.names[name] for name in self.columns)


class Effect(NamedTuple):
    """A measure's influence, which is 0 in the rows that do not count in it, and which rows do."""

    influence: Influence
    counted: pl.Expr


class Effects:
    """The `Effect` on each measure of some samples, and the passes that sum them.

    The samples are all of rows, or all of one top-k metric's lists.
    """

    def __init__(
        self, request: Request, delta: Delta, findings: Findings, samples: Sequence[Sample], keys: UnitKeys
    ) -> None:
        self._request = request
        self._findings = findings
        self._keys = keys
        self._lists = None
        measures = list(dict.fromkeys(measure for sample in samples for measure in sample.measures))
        if measures[0].metric.per_query:
            _require_whole_lists(request, findings, samples)
            self._lists = ListInfluences(request, findings, measures)
            self._effects = self._of_lists(self._lists, measures)
            return
        self._effects = {}
        for measure, influence in delta.influences(findings, set(measures)).items():
            if influence is None:
                raise InputError(
                    f"proxy= needs each row's influence on {show(measure.metric.name)}, which is not known with so "
                    "many classes or slices, or for such huge whole numbers. Slice less or raise memory_limit, or "
                    "leave proxy= out and evaluate the labelled rows alone."
                )
            self._effects[measure] = _effect(influence, is_counted(measure.rows))

    def __getitem__(self, measure: Measure) -> Effect:
        return self._effects[measure]

    def measured(self, targets: Sequence[Target]) -> dict[Target, Measured]:
        """Each target's variability and deviations, from one pass."""
        of_lists = None if self._lists is None else self._lists.summed
        return measure_targets(self._request, self._findings, targets, self._keys, of_lists)

    def _of_lists(self, lists: ListInfluences, measures: Sequence[Measure]) -> dict[Measure, Effect]:
        plan = UnitSums(self._findings, list(map(lists.weight, measures)), {}, UnitKeys({}))
        sums = lists.summed(plan)
        effects = {}
        for position, measure in enumerate(measures):
            undivided = lists.undivided(measure)
            per_weight = of_slice(finite_or_zero(1 / plan.power_sums(sums, position)[1]))
            influence = replace(undivided, of_rows=[undivided.of_rows[0] * per_weight])
            effects[measure] = _effect(influence, lists.is_scored(measure))
        return effects


def _effect(influence: Influence, counted: pl.Expr) -> Effect:
    of_rows = [pl.when(counted).then(term).fill_nan(0.0).fill_null(0.0) for term in influence.of_rows]
    return Effect(replace(influence, of_rows=of_rows), counted)


def with_labels(influence: Influence, labels: Sequence[str | None]) -> Influence:
    """The plain influence on the values with these labels. A class that its rows lack has no value."""
    by_label = influence.value.reshape(len(influence.labels), -1)
    values = dict(zip(influence.labels, by_label, strict=True))
    terms = dict(zip(influence.labels, influence.of_rows, strict=True))
    value = np.concatenate([values.get(label, np.full(by_label.shape[1], np.nan)) for label in labels])
    of_rows = [terms.get(label, pl.lit(0.0)) for label in labels]
    return Influence(value, of_rows, labels=labels, locators=influence.locators)


def _require_whole_lists(request: Request, findings: Findings, samples: Sequence[Sample]) -> None:
    """Refuse a ranked list that is labelled in part. Without its other items, it would be another list."""
    query = request.units["query"]
    masks = {sample.scarce_names(request): sample.is_labelled for sample in samples if sample.columns}
    is_mixed = [(mask.any() & ~mask.all()).alias(f"mixed {number}") for number, mask in enumerate(masks.values())]

    def mixed_lists(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(SLICE, *query).agg(is_mixed).drop(SLICE, *query).sum()

    counts = pl.concat(whole_queries(findings, mixed_lists, query, samples[0].whole.metric.name)).sum()
    for names, count in zip(masks, counts.row(0), strict=True):
        if count:
            raise InputError(
                f"{names} is known for only some items in {count:,} of the ranked lists. With proxy=, a top-k metric "
                "needs a random sample of whole lists. Label all of a sampled list's items."
            )
