"""Many pairs of models as one difference, so that each step of an estimate is taken once and not for every pair.

A `Measure` is one metric of one model. It may have several values in a slice, told apart by a *label*, as a metric per
class has. A `MeasureStack` is a measure whose labels number some pairs, and whose values are those of one model of
each pair. The difference of two stacks, the models less their baselines, is estimated like any other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import sub
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.bootstrap.slice_groups import Replicator, SliceGroup, Statistic

PAIR = "pair"
"""The column that numbers the pairs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasureStack(Measure):
    """One side of some pairs. What it has as a measure is its first member's, whose rows all members share."""

    members: Sequence[Measure]
    """A measure for each model."""
    positions: Array
    """For each pair, the position of its model among the members."""

    @classmethod
    def of(cls, members: Sequence[Measure], positions: Sequence[int]) -> Self:
        fields = dict(vars(members[0]))
        are_binary = [member.is_binary for member in members if member.is_binary is not None]
        if are_binary:
            fields["is_binary"] = pl.all_horizontal(are_binary)
        return cls(**fields, members=members, positions=np.array(positions))

    @property
    def labels(self) -> list[str]:
        return list(map(str, range(len(self.positions))))

    def table(self, findings: Findings, **more: pl.Expr) -> pl.DataFrame:
        """The members' rows, pair by pair, with `metric` named like `f1[3]`, and `more` formulas of each slice."""
        tables = pl.concat([member.table(findings) for member in self.members], how="vertical_relaxed")
        n_slices = len(findings.slices)
        rows = self.positions[:, None] * n_slices + np.arange(n_slices)
        names = pl.Series("metric", [f"{self.metric.name}[{label}]" for label in self.labels])
        stacked: pl.DataFrame = tables[rows.ravel()]
        if more:
            stacked = stacked.with_columns(findings.select(**more).drop(SLICE)[stacked[SLICE]])
        return stacked.with_columns(names.gather(np.arange(len(names)).repeat(n_slices)))

    def unstacked(self, table: pl.DataFrame) -> pl.DataFrame:
        """An estimate's table with the metric's plain name, and with `pair`."""
        label = pl.col("metric").str.strip_prefix(self.metric.name).str.strip_chars("[]")
        table = table.with_columns(label.cast(pl.Int64, strict=False).alias(PAIR), metric=pl.lit(self.metric.name))
        if table[PAIR].has_nulls():
            # A mean over no strata has one row without a label, which stands for every pair.
            table = table.drop(PAIR).join(pl.DataFrame({PAIR: range(len(self.positions))}), how="cross")
        return table.sort(PAIR, SLICE)


def are_stackable(measures: Sequence[Measure]) -> bool:
    """Whether these measures of the same rows have one value in a slice, and are estimated alike."""
    forms = {(measure.recipe.kind, isinstance(measure.recipe.reader.y_pred, Mapping)) for measure in measures}
    return len(forms) == 1 and not any(measure.recipe.is_list for measure in measures)


def members_of(measures: Sequence[Measure]) -> Sequence[Measure]:
    """The measures themselves, or the members that two stacks share."""
    return measures[0].members if isinstance(measures[0], MeasureStack) else measures


def combined(measures: Sequence[Measure], statistics: Sequence[Statistic]) -> Statistic:
    """The bootstrap's statistic of a measure or a difference, from those of its members. Each is evaluated once."""
    models = measures[0]
    baselines = measures[-1]
    if not (isinstance(models, MeasureStack) and isinstance(baselines, MeasureStack)):
        return reduce(sub, statistics)
    # The statistic may go to other processes, so it must not hold the measures.
    first = models.positions
    second = baselines.positions
    labels = models.labels

    def on(group: SliceGroup) -> Replicator:
        replicators = [statistic.on(group) for statistic in statistics]

        def values(counts: Array) -> Array:
            of_members = np.vstack([replicator.values(counts) for replicator in replicators])
            differences: Array = of_members[first] - of_members[second]
            return differences

        width = max(len(labels), *(replicator.width for replicator in replicators))
        return Replicator(group.keys(labels), values, width)

    return Statistic(on, sum(statistic.bytes_per_row for statistic in statistics), labelled=True)
