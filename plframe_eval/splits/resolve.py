"""From a frame and any `folds=` value to its plan."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.inputs.columns import Column, as_expr, name_of, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.splits.arguments import key_columns, require_complete
from plframe_eval.splits.codes import Codes, Ints, encode
from plframe_eval.splits.layouts import OUT, TRAIN, Blocks, Drawn, EachFold, Forward, Layout, Named
from plframe_eval.splits.periods import Periods
from plframe_eval.splits.plan import ROLE, Cells, Plan, Source, Split, numbered
from plframe_eval.splits.schemes import (
    BootstrapSplits,
    ColdStartSplits,
    Folds,
    ForwardSplits,
    RepeatedSplits,
    columns_of,
)
from plframe_eval.splits.times import count_up_to, is_calendar, known_times, moved_back, on_scale, require_times

# Steps of a query plan whose rows can come in another order, or be other rows, on the next run.
_UNSTEADY = re.compile(
    r"JOIN|AGGREGATE|UNIQUE|SORT BY|PIVOT|PYTHON|maintain_order: false"
    r"|\.(shuffle|sample|unique|value_counts|mode|top_k|bottom_k|sort_by)\w*\("
)


def resolve(caller: str, frame: Frame, folds: Folds) -> Plan:
    """Work out the splits, computing each fold expression once. Read the rows from the plan's `source`."""
    query = checked_query(caller, frame, folds)
    if not keeps_order(query):
        query = query.collect().lazy()
    source = Source(caller, query, query.select(pl.len()).collect().item())
    if not isinstance(folds, Plan):
        return resolve_source(source, folds)
    if folds.height != source.height:
        raise InputError(f"{caller}: these folds are for {counted(folds.height, 'row')}, not {source.height:,}.")
    source = replace(source, originals=folds[0].source.originals)
    return Plan([replace(split, source=source) for split in folds], folds.selector)


def checked_query(caller: str, frame: Frame, folds: Folds) -> pl.LazyFrame:
    """The frame as a query, once `folds` is known to be valid for its columns. No rows are read."""
    query = as_lazy(caller, frame)
    if folds is None:
        raise InputError(f"{caller}: folds= is needed, such as pe.kfold(5) or the name of a column of fold ids.")
    require_columns(caller, query.collect_schema(), columns_of(folds))
    return query


def keeps_order(query: pl.LazyFrame) -> bool:
    """Whether row numbers from one run of the query hold for the next. A wrong yes would mix the folds."""
    return not _UNSTEADY.search(re.sub(r'"[^"\n]*"', "", query.explain(optimized=False)))


def resolve_source(source: Source, folds: Folds) -> Plan:
    if source.height == 0:
        raise InputError(f"{source.caller}: the frame has no rows to split.")
    repeats = list(_repeats(source, folds))
    first = repeats[0]
    selector = first[0].layout.selector([split.tested for split in first], None)
    return numbered([split for splits in repeats for split in splits], selector)


def _repeats(source: Source, folds: Folds) -> Iterator[list[Split]]:
    match folds:
        case str() | pl.Expr():
            yield _of_column(source, *_read(source, folds))
        case ForwardSplits():
            yield _forward(source, folds, *_read(source, *columns_of(folds)))
        case ColdStartSplits():
            yield _cold_start(source, *_read(source, *columns_of(folds)))
        case BootstrapSplits():
            yield from (_bootstrap(source, folds, draw) for draw in range(folds.n))
        case RepeatedSplits():
            for number in range(folds.n):
                yield from _repeats(source, folds.repeat(number))
        case Plan():
            raise InputError(f"{source.caller}: the folds that a model was given cannot be applied to other rows.")
        case _:
            for repeat in folds:
                yield from _repeats(source, repeat)


def _read(source: Source, *columns: Column) -> list[pl.Series]:
    require_columns(source.caller, source.query.collect_schema(), columns)
    for column in columns:
        if (width := len(source.query.select(as_expr(column)).collect_schema())) != 1:
            raise InputError(f"{source.caller}: an expression in folds= gives {width} columns. Pass a list of columns.")
    found = source.query.select(as_expr(column).alias(str(place)) for place, column in enumerate(columns)).collect()
    if found.height != source.height:
        raise InputError(
            f"{source.caller}: folds= must give one value per row; got {found.height:,} for {source.height:,} rows."
        )
    return [values.alias(name_of(column)) for values, column in zip(found, columns, strict=True)]


def _splits(source: Source, layout: Layout, codes: Codes, labels: Ints, copies: Ints | None = None) -> list[Split]:
    cells = Cells(codes, labels.reshape(len(labels), -1), np.ones(len(labels), np.int64) if copies is None else copies)
    everything = np.ones(cells.count, np.bool_)
    return [Split(0, source, cells, layout, everything, tested) for tested in layout.tests(cells.labels, everything)]


def _of_column(source: Source, values: pl.Series) -> list[Split]:
    if is_calendar(values.dtype):
        return _forward(source, ForwardSplits(values.name, Periods()), values)
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        found = values.drop_nulls().unique().cast(pl.String).sort().to_list()
        if any(name.strip().casefold() in ("train", "training", "test", "testing") for name in found):
            return _named(source, values, found)
    if values.dtype == pl.Boolean:
        raise InputError(
            f"{source.caller}: the fold column {show(values.name)} is Boolean, which could mean one holdout or two "
            'folds. Name its values "train" and "test", or cast it to an integer.'
        )
    codes, ids = _ids(source, values)
    return _splits(source, EachFold(ids), codes, np.arange(len(ids)))


def _ids(source: Source, values: pl.Series) -> tuple[Codes, pl.Series]:
    key_columns(source.caller, "the fold", values)
    codes, ids = encode(values.cast(pl.String) if values.dtype == pl.Categorical else values)
    if len(ids) < 2:
        raise InputError(
            f"{source.caller}: the fold column {show(values.name)} holds only {show(ids[0])}, so nothing is left to "
            "train on. It needs at least two folds."
        )
    return codes, ids


def _named(source: Source, values: pl.Series, found: list[str]) -> list[Split]:
    if not set(found) <= set(ROLE.categories) or "train" not in found or len(found) < 2:
        raise InputError(
            f"{source.caller}: the fold column {show(values.name)} holds {listing(found)}, but a holdout needs "
            '"train" and "test" rows, and knows no other name than "dev". Rename the parts, or set unused ones to null.'
        )
    roles = (values.cast(pl.String).cast(ROLE).to_physical() + TRAIN).fill_null(OUT)
    codes, labels = encode(roles)
    return _splits(source, Named(), codes, labels.cast(pl.Int64).to_numpy())


def _pairs(first: Codes, second: Codes) -> tuple[Codes, Ints]:
    width = int(second.max()) + 1
    codes, pairs = encode(pl.Series(first.astype(np.int64) * width + second))
    return codes, np.column_stack(np.divmod(pairs.to_numpy(), width))


def _forward(source: Source, scheme: ForwardSplits, times: pl.Series, known_at: pl.Series | None = None) -> list[Split]:
    caller = source.caller
    require_complete(caller, "time", times)
    require_times(caller, "time", times)
    codes, starts = scheme.periods.cut(caller, times)
    if len(starts) <= scheme.min_train:
        raise InputError(
            f"{caller}: {show(times.name)} has {counted(len(starts), 'period')}, so none is left to test after "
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
            ready = np.maximum(ready, count_up_to(on_scale(starts), known_times(caller, known_at, times)))
        codes, labels = _pairs(codes, ready)

    splits = _splits(source, Forward(starts, scheme.window), codes, labels)
    splits = [split for split in splits if split.tested >= scheme.min_train]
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
    codes, labels = _pairs(users, items)
    layout = Blocks(user_ids, item_ids)
    splits = _splits(source, layout, codes, labels)
    if untrained := set((labels @ [len(item_ids), 1]).tolist()) - {split.tested for split in splits}:
        raise InputError(
            f"{source.caller}: every row shares its user fold or its item fold with {layout.label(min(untrained))}, "
            "so that split has no training rows. Use more folds."
        )
    return splits


def _bootstrap(source: Source, scheme: BootstrapSplits, draw: int) -> list[Split]:
    codes, distinct = encode(*_read(source, scheme.weight(draw)))
    drawn = distinct.cast(pl.Int64).to_numpy()
    if drawn[0] > 0:
        raise InputError(
            f"{source.caller}: bootstrap draw {draw} took every row, so none is left to test. There are too few rows "
            "or groups for a bootstrap; use kfold."
        )
    return _splits(source, Drawn(draw, scheme.inner_folds(draw)), codes, drawn, np.maximum(drawn, 1))
