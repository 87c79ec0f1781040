"""From a frame and any `folds=` value to its plan."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.inputs.columns import Column, as_expr, as_list, name_of, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import steadied
from plframe_eval.splits.arguments import key_columns, named, require_complete
from plframe_eval.splits.codes import Codes, Ints, encode, encode_pairs, encode_rows
from plframe_eval.splits.periods import Periods
from plframe_eval.splits.plans.plan import ROLE, Cells, Plan, Source, Split, numbered
from plframe_eval.splits.plans.roles import OUT, TRAIN, Blocks, Drawn, EachFold, Forward, Layout, Named
from plframe_eval.splits.plans.schemes import (
    BootstrapSplits,
    ColdStartSplits,
    Folds,
    ForwardSplits,
    RepeatedSplits,
    columns_of,
    columns_read,
)
from plframe_eval.splits.times import (
    count_up_to,
    exact_times,
    is_calendar,
    known_times,
    moved_back,
    on_scale,
    require_times,
)

_DATE = re.compile(r"\d{4}[-/]\d\d([-/]\d\d?\b|[-/]\d\dT|$)|\d\d?[-/.]\d\d?[-/.]\d{4}\b")
# Work grows with splits times rows, so a raw timestamp or row id given as the folds would otherwise never finish.
MAX_SPLITS = 20_000


def resolve(caller: str, frame: Frame, folds: Folds) -> Plan:
    """Work out the splits, computing each fold expression once. Read the rows from the plan's `source`."""
    query = checked_query(caller, frame, folds)
    with naming_damaged_files(caller, query):
        query = steadied(query)
        source = Source(caller, query, query.select(pl.len()).collect().item())
    if not isinstance(folds, Plan):
        return resolve_source(source, folds)
    if folds.height != source.height:
        raise InputError(f"{caller}: these folds are for {counted(folds.height, 'row')}, not {source.height:,}.")
    return folds.on(source)


def checked_query(caller: str, frame: Frame, folds: Folds) -> pl.LazyFrame:
    """The frame as a query, once `folds` is known to be valid for its columns. No rows are read."""
    query = as_lazy(caller, frame)
    if folds is None:
        raise InputError(f"{caller}: folds= is needed, such as pe.kfold(5) or the name of a column of fold ids.")
    with naming_damaged_files(caller, query):
        require_columns(caller, query.collect_schema(), columns_of(folds))
    return query


def only_read(query: pl.LazyFrame, folds: Folds) -> pl.LazyFrame:
    """The query with just the columns that `folds` reads, so that no other is held or can make it unsteady."""
    names = columns_read(folds)
    if names is None:
        return query
    return query.select(map(as_expr, names)) if names else query.select(pl.repeat(False, pl.len()))


def resolve_source(source: Source, folds: Folds) -> Plan:
    if source.height == 0:
        raise InputError(f"{source.caller}: the frame has no rows to split.")
    repeats = list(_repeats(source, folds))
    first = repeats[0]
    selector = first[0].layout.selector([split.tested for split in first], None)
    splits = [split for splits in repeats for split in splits]
    if isinstance(first[0].layout, Drawn):
        selector = next((at for at, split in enumerate(splits) if split.size("test")), -1)
        if selector < 0:
            raise InputError(
                f"{source.caller}: each bootstrap draw took every row, so none is left to test. There are too few "
                "rows or groups for a bootstrap; use kfold."
            )
    return numbered(splits, selector)


def read_columns(source: Source, *columns: Column) -> list[pl.Series]:
    """The columns' values, in one pass over the source."""
    require_columns(source.caller, source.query.collect_schema(), columns)
    for column in columns:
        if (width := len(source.query.select(as_expr(column)).collect_schema())) != 1:
            raise InputError(f"{source.caller}: {column} gives {width} columns, not one. Pass a list of columns.")
    with naming_damaged_files(source.caller, source.query):
        found = source.query.select(as_expr(column).alias(str(at)) for at, column in enumerate(columns)).collect()
    if found.height != source.height:
        raise InputError(
            f"{source.caller}: {listing(map(name_of, columns))} must give one value per row; got {found.height:,} "
            f"for {source.height:,} rows."
        )
    return [named(values, name_of(column)) for values, column in zip(found, columns, strict=True)]


def _repeats(source: Source, folds: Folds) -> Iterator[list[Split]]:
    match folds:
        case str() | pl.Expr():
            yield _of_column(source, *read_columns(source, folds))
        case ForwardSplits():
            yield _forward(source, folds, *read_columns(source, *columns_of(folds)))
        case ColdStartSplits():
            yield _cold_start(source, *read_columns(source, *columns_of(folds)))
        case BootstrapSplits():
            yield from (_bootstrap(source, folds, draw) for draw in range(folds.n))
        case RepeatedSplits():
            if folds.allows_fewer:
                groups = read_columns(source, *as_list(folds.group)) if as_list(folds.group) else []
                units = encode_rows(groups)[1] if groups else source.height
                folds = replace(folds, n_splits=min(folds.n_splits, max(units, 2)))
            for number in range(folds.n):
                yield from _repeats(source, folds.repeat(number))
        case Plan():
            raise InputError(f"{source.caller}: the folds that a model was given cannot be applied to other rows.")
        case _:
            for repeat in folds:
                yield from _repeats(source, repeat)


def _splits(
    source: Source, layout: Layout, codes: Codes, labels: Ints, copies: Ints | None = None, first: int = 0
) -> list[Split]:
    cells = Cells(codes, labels.reshape(len(labels), -1), np.ones(len(labels), np.int64) if copies is None else copies)
    everything = np.ones(cells.count, np.bool_)
    tests = [tested for tested in layout.tests(cells.labels, everything) if tested >= first]
    if len(tests) > MAX_SPLITS:
        raise InputError(
            f"{source.caller}: these folds make {len(tests):,} splits, more than the limit of {MAX_SPLITS:,}. "
            "Gather the values into fewer folds, with time_fold(every=...) or kfold(group=...)."
        )
    return [Split(0, source, cells, layout, everything, tested) for tested in tests]


def _of_column(source: Source, values: pl.Series) -> list[Split]:
    if is_calendar(values.dtype):
        return _forward(source, ForwardSplits(values.name, Periods()), values)
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        found = values.drop_nulls().unique().cast(pl.String).sort().to_list()
        if any(name.strip().casefold() in ("train", "training", "test", "testing") for name in found):
            return _holdout(source, values, found)
        if found and all(_DATE.match(name) for name in found):
            raise InputError(
                f"{source.caller}: the fold column {values.name} holds dates as text, such as {show(found[0])}. "
                "To test each on earlier ones, parse them with .str.to_date(); to use them as plain ids, "
                'number them with .rank("dense").'
            )
    if values.name == show("bootstrap_weight"):
        raise InputError(f"{source.caller}: bootstrap weights are not fold ids. Pass folds=pe.bootstrap_splits(...).")
    if values.dtype == pl.Boolean:
        raise InputError(
            f"{source.caller}: the fold column {values.name} is Boolean, which could mean one holdout or two "
            'folds. Name its values "train" and "test", or cast it to an integer.'
        )
    codes, ids = _ids(source, values)
    return _splits(source, EachFold(ids), codes, np.arange(len(ids)))


def _ids(source: Source, values: pl.Series) -> tuple[Codes, pl.Series]:
    key_columns(source.caller, "the fold", values)
    codes, ids = encode(values.cast(pl.String) if values.dtype == pl.Categorical else values)
    if len(ids) < 2:
        raise InputError(
            f"{source.caller}: the fold column {values.name} holds only {show(ids[0])}, so nothing is left to "
            "train on. It needs at least two folds."
        )
    return codes, ids


def _holdout(source: Source, values: pl.Series, found: list[str]) -> list[Split]:
    if not set(found) <= set(ROLE.categories) or "train" not in found or len(found) < 2:
        raise InputError(
            f"{source.caller}: the fold column {values.name} holds {listing(found)}, but a holdout needs "
            '"train" and "test" rows, and knows no other name than "dev". Rename the parts, or set unused ones to null.'
        )
    roles = (values.cast(pl.String).cast(ROLE).to_physical() + TRAIN).fill_null(OUT)
    codes, labels = encode(roles)
    return _splits(source, Named(), codes, labels.cast(pl.Int64).to_numpy())


def _forward(source: Source, scheme: ForwardSplits, times: pl.Series, known_at: pl.Series | None = None) -> list[Split]:
    caller = source.caller
    require_complete(caller, "time", times)
    require_times(caller, "time", times)
    times = exact_times(times)
    codes, starts = scheme.periods.cut(caller, times)
    if len(starts) <= scheme.min_train:
        raise InputError(
            f"{caller}: {times.name} has {counted(len(starts), 'period')}, so none is left to test after "
            f"{scheme.min_train:,} for training. Use shorter periods{' or lower min_train' * (scheme.min_train > 1)}."
        )
    if scheme.gap is None and known_at is None:
        labels = np.arange(len(starts))[:, None] + np.array([0, 1])
    else:
        # A month before 31 March at 1:00 is earlier than a month before 30 March at noon, so keep the limits in order.
        limits = moved_back(caller, starts, scheme.gap).cum_min(reverse=True)
        ready = np.maximum(count_up_to(limits, on_scale(times)), codes.astype(np.int64) + 1)
        if known_at is not None:
            require_complete(caller, "known_at", known_at)
            ready = np.maximum(ready, count_up_to(on_scale(starts), known_times(caller, exact_times(known_at), times)))
        codes, labels = encode_pairs(codes, ready)

    splits = _splits(source, Forward(starts, scheme.window), codes, labels, first=scheme.min_train)
    asked_for = scheme.periods.cutoffs is not None or scheme.periods.count is not None
    first = scheme.min_train if asked_for or not splits else splits[0].tested
    if untrained := set(range(first, len(starts))) - {split.tested for split in splits}:
        causes = [name for name in ("gap", "known_at") if getattr(scheme, name) is not None]
        raise InputError(
            f"{caller}: no training rows are left for the period from {starts[min(untrained)]} after "
            f"{' and '.join(causes)}. Raise {'min_train' if scheme.window is None else 'window or min_train'}"
            f"{', or shorten the gap' * ('gap' in causes)}."
        )
    return splits


def _cold_start(source: Source, user_folds: pl.Series, item_folds: pl.Series) -> list[Split]:
    (users, user_ids), (items, item_ids) = _ids(source, user_folds), _ids(source, item_folds)
    codes, labels = encode_pairs(users, items)
    layout = Blocks(user_ids, item_ids)
    splits = _splits(source, layout, codes, labels)
    if untrained := set((labels @ [len(item_ids), 1]).tolist()) - {split.tested for split in splits}:
        raise InputError(
            f"{source.caller}: every row shares its user fold or its item fold with {layout.label(min(untrained))}, "
            "so that split has no training rows. Use more folds."
        )
    return splits


def _bootstrap(source: Source, scheme: BootstrapSplits, draw: int) -> list[Split]:
    codes, distinct = encode(*read_columns(source, scheme.weight(draw)))
    drawn = distinct.cast(pl.Int64).to_numpy()
    return _splits(source, Drawn(draw, scheme.inner_folds(draw)), codes, drawn, np.maximum(drawn, 1))
