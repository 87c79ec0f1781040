"""From a frame and any `folds=` value to its plan, and from a split to the plan of its training rows.

A `Plan` is a list of `Split`s of the rows of a `Source`. The rows are sorted into `Cells`, whose rows share their role
in every split, and a split's layout is the rule that gives those roles; `Drawn` is the layout of a bootstrap draw. The
"fit" rows are all that a model may learn from. A `Shortage` is the answer where they cannot be split any further.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Integral
from operator import attrgetter

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, bare, counted
from plframe_eval.inputs.columns import Column, as_expr, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import loses_order, steadied
from plframe_eval.splits.folding import kfold
from plframe_eval.splits.plans.fold_column import column_splits
from plframe_eval.splits.plans.index_pairs import pair_splits
from plframe_eval.splits.plans.plan import Cells, Plan, Shortage, Source, Split, numbered, take_rows
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import (
    Folds,
    Scheme,
    are_pairs,
    columns_of,
    columns_read,
    is_splitter,
    repeats_of,
)
from plframe_eval.splits.plans.splitters import SplitterSplits, counted_splits


def resolve(
    frame: Frame,
    folds: Folds,
    height: int | None = None,
    *,
    target: Column | None = None,
    has_classes: bool | None = None,
) -> Plan:
    """Work out the splits, computing each fold expression once. Read the rows from the plan's `source`.

    A query that could give other rows on another run is run once, and held in memory. A caller that knows the query to
    be steady passes its `height`. The last two arguments are as in `Source`.
    """
    query = checked_query(frame, folds)
    if height is None:
        with naming_damaged_files(query):
            query = steadied(query)
            height = query.select(pl.len()).collect().item()
    source = Source(query, height, target=target, has_classes=has_classes)
    if not isinstance(folds, Plan):
        return _plan(source, folds)
    if folds.height != source.height:
        raise InputError(f"these folds are for {counted(folds.height, 'row')}, not {source.height:,}.")
    # A finished plan is read from this query of the same rows.
    source = replace(source, originals=folds[0].source.originals)
    return Plan([replace(split, source=source) for split in folds], folds.selector)


def inner_plan(split: Split, folds: "Folds | None" = None) -> Plan | Shortage:
    """The splits of a split's "fit" rows: the folds that remain, or else `folds` applied to those rows."""
    if folds is None and isinstance(split.layout, Drawn):
        folds = split.layout.folds
    if folds is None:
        return split.remaining
    if id(folds) not in split.refolds:
        # Holding `folds` keeps its id from being reused.
        split.refolds[id(folds)] = folds, _refolded(split, folds)
    return split.refolds[id(folds)][1]


def checked_query(frame: Frame, folds: Folds) -> pl.LazyFrame:
    """The frame as a query, once `folds` is known to be valid for its columns. No rows are read."""
    query = as_lazy(frame)
    if folds is None:
        raise InputError("folds= is needed, such as pe.kfold(5) or the name of a column of fold ids.")
    with naming_damaged_files(query):
        require_columns(query.collect_schema(), columns_of(folds))
        if isinstance(frame, pl.LazyFrame):
            require_order(query, folds)
    return query


def require_order(query: pl.LazyFrame, folds: "Folds | None") -> None:
    """Refuse another library's splits, which go by the rows' positions, on a query that keeps no order."""
    is_foreign = (
        isinstance(part, SplitterSplits) or is_splitter(part) or are_pairs(part) for part in repeats_of(folds)
    )
    if any(is_foreign) and loses_order(query):
        raise InputError(
            "these folds go by the rows' positions, but this lazy query can give another order on each run, as a join, "
            "a group-by or a sort with ties does. Collect it first, in the order that you mean."
        )


def only_read(query: pl.LazyFrame, folds: Folds, *columns: Column) -> pl.LazyFrame:
    """The query with just what `folds` and `columns` read, so that no other is held or makes its runs differ."""
    names = columns_read([*columns_of(folds), *columns] or None)
    if names is None:
        return query
    return query.select(map(as_expr, names) if names else pl.repeat(False, pl.len()))


def _plan(source: Source, folds: Folds) -> Plan:
    """The splits that `folds` makes of these rows, with the one chosen that `inner="dev"` uses."""
    if source.height == 0:
        raise InputError("the frame has no rows to split.")
    splits = _splits(source, folds)
    first = splits[0]
    first_repeat = [split.tested for split in splits if split.cells is first.cells]
    # Only a bootstrap draw can lack test rows, and then the next one serves.
    for position in range(first.layout.selector(first_repeat, None), len(splits)):
        if splits[position].size("test"):
            return numbered(splits, position)
    raise InputError(
        "each bootstrap draw took every row, so none is left to test. There are too few rows or groups for a "
        "bootstrap; use kfold."
    )


def with_whole_lists(folds: Folds, query: Sequence[Column]) -> Folds:
    """The folds, where a bare number keeps each ranked list in one fold. A part of a list is easier to rank."""
    return kfold(int(folds), group=list(query)) if query and isinstance(folds, Integral) else folds


def _splits(source: Source, folds: Folds) -> list[Split]:
    """The splits of a column or a scheme, or those of each in a list, one after another."""
    if isinstance(folds, Column):
        return column_splits(source, folds)
    if isinstance(folds, Scheme):
        return folds.splits(source)
    if isinstance(folds, Plan):
        raise InputError("the folds that a model was given cannot be applied to other rows.")
    if isinstance(folds, Integral):
        return counted_splits(source, int(folds))
    if is_splitter(folds):
        return SplitterSplits(folds).splits(source)
    if are_pairs(folds):
        return pair_splits(source, folds)
    assert isinstance(folds, list | tuple)
    return [split for repeat in folds for split in _splits(source, repeat)]


def _refolded(outer: Split, folds: Folds) -> Plan | Shortage:
    """`folds` worked out on the outer split's distinct "fit" rows, then numbered as all the rows are."""
    if any(map(are_pairs, repeats_of(folds))):
        raise InputError(
            "pairs of row numbers are for the whole frame, so as inner_folds= they cannot split the training rows of "
            "another split. Pass the splitter itself, or a column of fold ids."
        )
    source = outer.source
    inside = (*outer.inside, outer.label)
    rows = np.flatnonzero(outer.mask("fit"))
    # Copies of a row must stay together, so only the first is split. `position` has each row's place among those.
    first = position = np.arange(len(rows))
    if source.originals is not None:
        _, first, position = np.unique(source.originals[rows], return_index=True, return_inverse=True)
    training = take_rows(source.query, rows[first], source.height)
    try:
        plan = _plan(replace(source, query=training, height=len(first), originals=None), folds)
    except InputError as error:
        # A fold expression is the user's own, and only running it tells whether it can split these rows.
        held_out = ", then ".join(inside)
        return Shortage(f"{bare(error)} (This is inner_folds= on the training rows that {held_out} leaves.)")

    # The outer split may count some rows several times, so each cell of the plan becomes one cell for each of those
    # `counts`. One more cell, the last, holds all rows that are not "fit" rows.
    counts, count_of_cell = np.unique(outer.cells.copies, return_inverse=True)
    splits = []
    for cells, their_splits in groupby(plan, attrgetter("cells")):
        last = cells.count * len(counts)
        # For each new cell, the plan's cell whose labels it takes. The last is never available, so any will do.
        parent = np.arange(last + 1) % last // len(counts)
        codes = np.full(source.height, last, np.min_scalar_type(last))
        codes[rows] = cells.codes[position].astype(np.int64) * len(counts) + count_of_cell[outer.cells.codes[rows]]
        new_cells = Cells(codes, cells.labels[parent], np.append(np.outer(cells.copies, counts), 1))
        available = np.append(new_cells.sizes[:last] > 0, False)
        splits += [
            replace(split, source=source, cells=new_cells, available=available, inside=inside) for split in their_splits
        ]
    return Plan(splits, plan.selector)
