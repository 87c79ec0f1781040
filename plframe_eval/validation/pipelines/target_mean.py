"""`TargetMean`, the step that encodes a key by the target's mean.

A `Step` only says how to learn from some rows; its pipeline chooses them. A `Task` names the target, the weights and
any classes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning
from plframe_eval.inputs.values import require_number
from plframe_eval.models.baseline import averaged_rows, prior_weight
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import Codes, Floats, encode, encode_rows
from plframe_eval.validation.pipelines.lookup import Lookup
from plframe_eval.validation.pipelines.step import Step, key_names


@dataclass(frozen=True, eq=False)
class KeyGroups:
    """The distinct `keys` of some rows, and in `codes` each row's position among them."""

    codes: Codes
    keys: pl.DataFrame

    @classmethod
    def of(cls, keys: pl.DataFrame) -> Self:
        """The groups of these rows of keys. Nulls are equal."""
        first = keys.to_series()
        if keys.width == 1 and (first.dtype.is_integer() or first.dtype == pl.String) and not first.has_nulls():
            # Some of Polars' methods would take a name such as `^x$` for a pattern.
            codes, distinct = encode(first.alias(""))
            return cls(codes, distinct.alias(first.name).to_frame())
        codes, count = encode_rows(keys.get_columns())
        a_row_of_group = np.empty(count, np.intp)
        a_row_of_group[codes] = np.arange(len(codes))
        return cls(codes, side_by_side(key.gather(a_row_of_group) for key in keys))

    @property
    def count(self) -> int:
        return self.keys.height


@dataclass(frozen=True)
class TargetMean(Step):
    """A step of a `Pipeline` that adds the target's mean by key, known as target encoding, as `{by}_target_mean`.

    The value is (the key's sum + `prior_rows` * the overall mean) / (the key's rows + `prior_rows`), all weighted. An
    unseen key gets the overall mean. Of two classes it is the positive one's share, and more than two get a column
    each, `{by}_target_mean_{class}`.

    Each training row gets a value that was learnt without its fold, and with time folds from the past alone. New rows
    get the value from all the training rows.

    Parameters
    ----------
    by
        The key: a column's name, or several for their combination, whose names are then joined by "_". Null is a key
        like any other.
    prior_rows
        How many rows of the overall mean each key starts with. Where the weights average below 1, such a row has the
        average weight, as in `Baseline`.

    Returns
    -------
    TargetMean
        A step for a `Pipeline`.

    See Also
    --------
    Learn : Any other aggregate by key.

    References
    ----------
    Micci-Barreca (2001), A preprocessing scheme for high-cardinality categorical attributes, SIGKDD Explorations 3.

    Examples
    --------
    >>> frame = pl.DataFrame({"zip": ["a", "a", "b", "b"], "y": [5, 5, 1, 1]})
    >>> fitted = pe.Pipeline([pe.TargetMean("zip", prior_rows=2)], pl.col("zip_target_mean")).fit(frame, target="y")
    >>> fitted.predict(pl.DataFrame({"zip": ["a", "b", "new"]}))["prediction"].to_list()
    [4.0, 2.0, 3.0]
    """

    by: str | Sequence[str]
    _: KW_ONLY
    prior_rows: float = 10
    _uses_target = True

    def __post_init__(self) -> None:
        with concerning("TargetMean"):
            if not key_names(self.by):
                raise InputError("by= needs the name of at least one column.")
            require_number("prior_rows", self.prior_rows, least=0)

    def _columns(self) -> tuple[str, ...]:
        return key_names(self.by)

    def _made(self, task: Task) -> Sequence[str]:
        name = "_".join([*self._columns(), "target_mean"])
        return [f"{name}_{label}" for label in task.class_names] if task.is_multiclass else [name]

    def _fit(self, training: pl.DataFrame, task: Task) -> Lookup:
        groups = KeyGroups.of(pick(training, self._columns()))
        weights = task.weights(training)
        # NumPy adds in the order of the rows, so the sums do not depend on the number of threads.
        sizes = np.bincount(groups.codes, weights).astype(float)
        weighted = averaged_rows(training, task) * (1 if weights is None else weights)
        sums = np.array([np.bincount(groups.codes, values) for values in weighted], float)
        return self._lookup(groups.keys, *self._means(sums, sizes, training.height), task)

    def _means(self, sums: Floats, sizes: Floats, n_rows: float) -> tuple[Floats, Floats]:
        """For each column to make, each key's value and the overall mean. `sums` has a row for each such column."""
        total = float(sizes.sum())
        overall = sums.sum(axis=1) / total
        prior = prior_weight(self.prior_rows, total / n_rows)
        means = np.repeat(overall[:, None], len(sizes), axis=1)
        np.divide(sums + prior * means, sizes + prior, out=means, where=sizes > 0)
        return means, overall

    def _lookup(self, keys: pl.DataFrame, means: Floats, overall: Floats, task: Task) -> Lookup:
        table = side_by_side([*keys, *map(pl.Series, self._made(task), means)])
        return Lookup(self._columns(), table, tuple(overall.tolist()))

    def _next_task(self, task: Task, made: Sequence[str]) -> Task:
        """The classes' shares sum to 1, so a linear model without a penalty must leave one out."""
        task = super()._next_task(task, made)
        return replace(task, redundant=(*task.redundant, made[-1])) if task.is_multiclass else task
