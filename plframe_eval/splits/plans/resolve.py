"""From a frame and any `folds=` value to its plan, and from a split to the plan of its training rows."""

from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted
from plframe_eval.inputs.columns import as_expr, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import steadied
from plframe_eval.splits.codes import narrow
from plframe_eval.splits.plans.fold_column import column_splits
from plframe_eval.splits.plans.plan import Cells, Plan, Source, Split, numbered, take_rows
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds, Scheme, columns_of, columns_read
from plframe_eval.splits.plans.shortage import Shortage


def resolve(frame: Frame, folds: Folds) -> Plan:
    """Work out the splits, computing each fold expression once. Read the rows from the plan's `source`."""
    query = checked_query(frame, folds)
    with naming_damaged_files(query):
        query = steadied(query)
        source = Source(query, query.select(pl.len()).collect().item())
    if not isinstance(folds, Plan):
        return _plan(source, folds)
    if folds.height != source.height:
        raise InputError(f"these folds are for {counted(folds.height, 'row')}, not {source.height:,}.")
    return folds.on(source)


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
    return query


def only_read(query: pl.LazyFrame, folds: Folds) -> pl.LazyFrame:
    """The query with just the columns that `folds` reads, so that no other is held or can make it unsteady."""
    names = columns_read(folds)
    if names is None:
        return query
    return query.select(map(as_expr, names)) if names else query.select(pl.repeat(False, pl.len()))


def _plan(source: Source, folds: Folds) -> Plan:
    if source.height == 0:
        raise InputError("the frame has no rows to split.")
    splits = _splits(source, folds)
    first = splits[0]
    if not isinstance(first.layout, Drawn):
        first_repeat = [split.tested for split in splits if split.cells is first.cells]
        return numbered(splits, first.layout.selector(first_repeat, None))
    for at, split in enumerate(splits):
        if split.size("test"):
            return numbered(splits, at)
    raise InputError(
        "each bootstrap draw took every row, so none is left to test. There are too few "
        "rows or groups for a bootstrap; use kfold."
    )


def _splits(source: Source, folds: Folds) -> list[Split]:
    if isinstance(folds, str | pl.Expr):
        return column_splits(source, folds)
    if isinstance(folds, Scheme):
        return folds.splits(source)
    if isinstance(folds, Plan):
        raise InputError("the folds that a model was given cannot be applied to other rows.")
    return [split for repeat in folds for split in _splits(source, repeat)]


def _refolded(outer: Split, folds: Folds) -> Plan | Shortage:
    """`folds` worked out on the outer split's distinct training rows, then numbered as all the rows are."""
    source, inside = outer.source, (*outer.inside, outer.label)
    rows = distinct = np.flatnonzero(outer.mask("fit"))
    position = np.arange(len(rows))
    if source.originals is not None:
        _, first, position = np.unique(source.originals[rows], return_index=True, return_inverse=True)
        distinct = rows[first]
    training = Source(take_rows(source.query, distinct, source.height), len(distinct))
    try:
        plan = _plan(training, folds)
    except InputError as error:
        # A fold expression is the user's own, and only running it tells whether it can split these rows.
        held_out = ", then ".join(inside)
        return Shortage(f"{error} (This is inner_folds= on the training rows that {held_out} leaves.)")

    # A new cell is a cell of the new folds at one number of copies. The last holds all other rows.
    levels, level = np.unique(outer.cells.copies, return_inverse=True)
    lifted = {}
    for cells in plan.cells:
        parent = np.append(np.repeat(np.arange(cells.count), len(levels)), 0)
        codes = narrow(np.array([len(parent) - 1]), len(parent)).repeat(source.height)
        codes[rows] = cells.codes[position].astype(np.int64) * len(levels) + level[outer.cells.codes[rows]]
        copies = np.append(np.outer(cells.copies, levels), 1)
        new = Cells(codes, cells.labels[parent], copies)
        lifted[cells] = new, parent, (new.sizes > 0) & (np.arange(new.count) < new.count - 1)
    splits = []
    for split in plan:
        new, parent, used = lifted[split.cells]
        available = split.available[parent] & used
        splits.append(replace(split, source=source, cells=new, available=available, inside=inside))
    return Plan(splits, plan.selector)
