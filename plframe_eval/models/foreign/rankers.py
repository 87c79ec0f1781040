"""Boosted trees that learn to order the rows within each list, such as an `LGBMRanker`.

A *list* is the rows that share the call's `query` columns. The libraries know a list only as a run of adjacent rows,
so a fit's rows are put in such runs, and the `Booster` that stands in for the ranker is told their sizes. A `Library`
holds a booster, and knows how it takes those and the weights.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, show
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.foreign.libraries import library_of
from plframe_eval.models.foreign.stopping import last_step
from plframe_eval.models.foreign.sub_estimators import held
from plframe_eval.splits.codes import Ints


def is_ranker(estimator: Any) -> bool:
    """Whether it is a booster that learns from lists, or a pipeline that ends in one."""
    library = library_of(last_step(estimator)[1])
    return library is not None and library.is_ranker()


def require_lists(estimator: Any, rows: FitRows) -> None:
    """Refuse an estimator with a ranking objective anywhere in it, unless the rows' lists can reach that booster."""
    for library in filter(None, map(library_of, held(estimator))):
        kind = type(library.booster).__name__
        if not library.is_ranker():
            if objective := library.ranking_objective():
                raise InputError(
                    f"the objective {show(objective)} orders the rows of each list, but {kind} cannot be told the "
                    f"lists. Use {library.ranker_class}, and pass query= to say whose list a row is in."
                )
        elif library.booster is not last_step(estimator)[1]:
            raise InputError(
                f"{kind} cannot be told the lists inside {type(estimator).__name__}. Pass it alone or as a pipeline's "
                "last step; pe.Tuned searches its parameters, and pe.Stack combines it with other models."
            )
        elif not rows.query:
            raise InputError(f"{kind} learns from one list at a time. Pass query= to say whose list a row is in.")


@dataclass(frozen=True)
class ListRuns:
    """A fit's rows as one run of adjacent rows for each list."""

    # Positions in the frames of `FitRows.to_fit`, run by run.
    order: Ints
    sizes: Ints

    @classmethod
    def of(cls, rows: FitRows) -> Self:
        """Lists that are runs already stay in their order, and others are sorted. A list's rows keep their order."""
        query = rows.to_fit(rows.query)
        _require_complete(query)
        keys = query.select(pl.struct(pl.all())).to_series()
        lists = keys.rle_id()
        if lists.n_unique() > keys.n_unique():
            lists = keys.rank("dense")
        numbers = _with_copies_apart(lists.to_numpy().astype(np.int64), rows)
        sizes = np.bincount(numbers)
        return cls(np.argsort(numbers, kind="stable"), sizes[sizes > 0])

    def without_hints(self, relevance: Any) -> Self:
        """These runs for stopping on: shuffled within, if every list comes with its most relevant rows first.

        LightGBM and XGBoost let tied rows keep their order, so the first rounds, which tie most, would look the best.
        """
        lists = np.arange(len(self.sizes)).repeat(self.sizes)
        rises = (np.diff(relevance[self.order]) > 0) & (np.diff(lists) == 0)
        if rises.any():
            return self
        shuffled = np.lexsort([np.random.default_rng(0).random(len(lists)), lists])
        return type(self)(self.order[shuffled], self.sizes)


def _require_complete(query: pl.DataFrame) -> None:
    """Refuse a row that lacks one of the query's columns."""
    for column in query:
        if n_missing := (column.fill_nan(None) if column.dtype.is_float() else column).null_count():
            raise InputError(
                f"the query {show(column.name)} is missing in {counted(n_missing, 'training row')}, which no list "
                "holds. Drop those rows first."
            )


def _with_copies_apart(lists: Ints, rows: FitRows) -> Ints:
    """The rows' list numbers, where a list that a bootstrap drew whole several times is that many lists."""
    if rows.copies.max() <= 1:
        return lists
    positions = rows.positions()
    if (weights := rows.task.weights(rows.table.frame)) is not None:
        positions = positions[weights[positions] > 0]
    drawn = pl.DataFrame({"list": lists, "times": rows.counts(positions)})
    is_whole = drawn.select(pl.col("times").n_unique().over("list") == 1).to_series().to_numpy()
    copy = np.arange(len(positions)) - np.searchsorted(positions, positions)
    return np.asarray(lists * (copy.max() + 1) + copy * is_whole)
