"""The delta method for many pairs of models at once.

A `MeasureStack` is one side of the pairs, and its *members* are the models' measures. Each member's `Influence`, how
far each row moves its value, is evaluated once for a row. Only a subtraction and four sums are left for each pair.
Arrays have an entry for each slice of the first pair, then for those of the next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array, size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL
from plframe_eval.uncertainty.delta.influence import Influence, located, of_slice
from plframe_eval.uncertainty.delta.unit_sums import Measured, Target, UnitSums
from plframe_eval.uncertainty.stacks import MeasureStack
from plframe_eval.uncertainty.variance.units import DEVIATION, UNIT, UnitKeys
from plframe_eval.uncertainty.variance.variability import Variability

# So many differences and their powers stay in the processor's cache.
_NUMBERS_AT_ONCE = 2**15
# One pair's sums for one cluster or period, with the copies that adding them up makes, and room for the rows beside.
_BYTES_PER_SUM = 1536
# More sums than this in a pass would take memory and save no time.
_MOST_SUMS = 2**21
# An allowance for the joins and sorts that time and strata make of the deviations, in multiples of their size.
_COPIES_OF_DEVIATIONS = 8


@dataclass(frozen=True, eq=False)
class StackedInfluence(Influence):
    """The influence on one side of the pairs. It has no expressions of its own, and answers as its members do."""

    members: Sequence[Influence]
    positions: Array
    """For each pair, the position of its model among the members."""

    @classmethod
    def of(cls, stack: MeasureStack, members: Sequence[Influence]) -> Self:
        def stacked(field: str) -> Array:
            by_member = [np.broadcast_to(getattr(member, field), member.value.shape) for member in members]
            return np.array(by_member)[stack.positions].ravel()

        return cls(
            stacked("value"),
            (),
            members,
            stack.positions,
            labels=stack.labels,
            rare_effect=stacked("rare_effect"),
            rows_of_one_outcome=stacked("rows_of_one_outcome"),
        )

    def corrected(self, variability: Variability) -> Variability:
        by_pair = {name: values.reshape(len(self.positions), -1).copy() for name, values in vars(variability).items()}
        for position, member in enumerate(self.members):
            is_its_pair = self.positions == position
            corrected = member.corrected(Variability(*(values[is_its_pair] for values in by_pair.values())))
            for name, values in by_pair.items():
                values[is_its_pair] = getattr(corrected, name)
        return Variability(*(values.ravel() for values in by_pair.values()))

    def disagreement(self) -> Array:
        return np.array([member.disagreement() for member in self.members])[self.positions].ravel()


def stacked_target(stacks: Sequence[Measure], members: Sequence[Influence], counted: pl.Expr | None) -> Target:
    """The difference of two stacks on the `counted` rows, from their members' influences."""
    return Target([StackedInfluence.of(stack, members) for stack in stacks if isinstance(stack, MeasureStack)], counted)


def measure_pairs(
    findings: Findings,
    target: Target,
    keys: UnitKeys,
    summed: Callable[[UnitSums], pl.DataFrame],
    *,
    has_deviations: bool,
    unit: str = "rows",
    factor: Array | float = 1.0,
) -> Measured:
    """The variability of a difference of two stacked influences. `summed` makes a pass over the rows for a plan.

    One pass serves all pairs, unless their sums by cluster or period would not fit. The rest is as for `UnitSums`.
    """
    budget = findings.workers.budget
    n_pairs = len(target.influences[0].labels)
    n_slices = len(findings.slices)
    scale = np.tile(np.broadcast_to(target.scale * factor, n_slices), n_pairs)
    most_sums = min(budget.working // _BYTES_PER_SUM, _MOST_SUMS)
    # Until a pass has counted the clusters and periods, each row may be one.
    n_groups = findings.height if keys.columns else n_slices
    powers = []
    deviations = []
    done = 0
    while done < n_pairs:
        pairs = range(n_pairs)[done : done + max(most_sums // max(n_groups, 1), 1)]
        plan = _PairSums(findings, target, keys, pairs)
        sums = plan.by_pair(summed(plan))
        powers.append(plan.power_sums(sums, 0))
        if has_deviations and keys.columns:
            deviations.append(plan.totals(sums, 0).with_columns(pl.col(SLICE) + done * n_slices).collect())
            needed = _COPIES_OF_DEVIATIONS * sum(map(size_of, deviations))
            budget.require(needed, "for the sums of all pairs of models", ", or compare fewer models")
        n_groups = sums.height // len(pairs)
        done = pairs.stop

    unit = "clusters" if UNIT in keys.columns else unit
    measured = Measured.of(np.hstack(powers), scale, target.size, unit)
    if not deviations:
        return measured
    label = (pl.col(SLICE) // n_slices).cast(pl.String).alias(LABEL)
    scaled = pl.col(DEVIATION) * of_slice(scale)
    return measured._replace(
        deviations=pl.concat(deviations).lazy().with_columns(label, scaled, pl.col(SLICE) % n_slices)
    )


class _PairSums(UnitSums):
    """The sums of some `pairs`. For the sake of memory, the pass has a column for each pair and power."""

    def __init__(self, findings: Findings, target: Target, keys: UnitKeys, pairs: range) -> None:
        models, baselines = target.influences
        assert isinstance(models, StackedInfluence)
        assert isinstance(baselines, StackedInfluence)
        needed, positions = np.unique([models.positions[pairs], baselines.positions[pairs]], return_inverse=True)
        self._models, self._baselines = positions.reshape(2, -1)
        members = [models.members[position] for position in needed]
        is_counted = pl.lit(True) if target.counted is None else target.counted
        terms = [pl.when(is_counted).then(member.of_rows[0] * (1 / target.scale)) for member in members]
        locators = {name: locate for member in members for name, locate in member.locators.items()}
        super().__init__(findings, terms, locators, keys)
        self._groups = self.by
        self.by = [SLICE, *keys.columns]
        self._slices_of_pair = self._n_slices
        self._n_slices *= len(pairs)
        # The cubes of rows say nothing of their clusters.
        self._powers = [power for power in range(5) if power != 3 or UNIT not in self.by]

    def by_pair(self, sums: pl.DataFrame) -> pl.DataFrame:
        """The pass's sums as those of one term, in which each slice of each pair counts as a slice."""
        n_pairs = len(self._models)
        pair, position = np.divmod(np.arange(n_pairs * sums.height), max(sums.height, 1))
        slice_of = sums[SLICE].to_numpy()[position]
        columns = [pl.Series(SLICE, pair * self._slices_of_pair + slice_of, pl.get_index_type())]
        columns += [sums[key].gather(position) for key in self._keys.columns]
        by_power = sums.drop(self.by).to_numpy(order="fortran").T.reshape(len(self._powers), len(pair))
        columns += [pl.Series(f"0 {power}", totals) for power, totals in zip(self._powers, by_power, strict=True)]
        return pl.DataFrame(columns)

    def _of_chunk(self, rows: pl.DataFrame) -> pl.DataFrame:
        read = located(rows, self._locators).lazy().with_columns(**self._terms, **self._keys.columns)
        read = read.select(*self.by, *self._terms)
        ordered = (read.sort(self._groups, maintain_order=True) if self._groups else read).collect()
        group = pl.struct(self._groups).rle_id() if self._groups else pl.zeros(pl.len(), pl.UInt32)
        group_of = ordered.select(group).to_series().to_numpy().astype(np.int64)
        sums = _power_sums(ordered.select(*self._terms), group_of, self._models, self._baselines)[self._powers]
        keys = ordered.select(self.by)[np.flatnonzero(np.diff(group_of, prepend=-1))]
        return keys.hstack([pl.Series(str(number), column) for number, column in enumerate(chain(*sums))])


def _power_sums(terms: pl.DataFrame, group_of: Array, models: Array, baselines: Array) -> Array:
    """By power from 0 to 4, pair and group, the sums of the differences between two columns where neither is null.

    `group_of` numbers the rows' groups in rising order. Products of the columns themselves would be quicker, but would
    lose every digit where two models nearly agree.
    """
    sums = np.zeros((5, len(models), group_of.max(initial=-1) + 1))
    has_nulls = any(column.has_nulls() for column in terms)
    pairs_at_once = max(_NUMBERS_AT_ONCE // max(terms.height, 1), 1)
    for start in range(0, terms.height, _NUMBERS_AT_ONCE):
        block = terms.slice(start, _NUMBERS_AT_ONCE)
        values = block.to_numpy(order="fortran").T
        is_known = block.select(pl.all().is_not_null()).to_numpy(order="fortran").T
        groups = group_of[start : start + _NUMBERS_AT_ONCE]
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        of_block = sums[:, :, groups[0] : groups[-1] + 1]
        if not has_nulls:
            of_block[0] += np.diff(firsts, append=len(groups))
        for first_pair in range(0, len(models), pairs_at_once):
            pairs = slice(first_pair, first_pair + pairs_at_once)
            difference = values[models[pairs]]
            difference -= values[baselines[pairs]]
            if has_nulls:
                is_counted = is_known[models[pairs]] & is_known[baselines[pairs]]
                difference[~is_counted] = 0
                of_block[0, pairs] += np.add.reduceat(is_counted, firsts, axis=1, dtype=float)
            square = difference * difference
            for power, powers in enumerate([difference, square, square * difference, square * square], 1):
                of_block[power, pairs] += np.add.reduceat(powers, firsts, axis=1)
    return sums
