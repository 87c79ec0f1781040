"""Checks that a split leaks nothing and can be scored.

In each split, a row has a *role*: OUT, TRAIN, DEV or TEST, in that order. The rows of one role are a *side*. Each check
is prepared once from the columns that it reads, which it turns into *codes*, small integers that equal values share.
It is then called for each split with every row's role.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import Column, Columns, as_list, require_columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.splits.arguments import Keys, key_columns, names
from plframe_eval.splits.chance import beyond_chance, chance_twins
from plframe_eval.splits.codes import Codes, encode, encode_rows, look_up, tally
from plframe_eval.splits.folding import quantile_bins
from plframe_eval.splits.plans.resolve import checked_query, only_read, resolve
from plframe_eval.splits.plans.roles import DEV, OUT, TEST, TRAIN, Roles
from plframe_eval.splits.plans.schemes import Folds, read_columns
from plframe_eval.splits.times import checked_times

_Finding: TypeAlias = tuple[bool, int, str]
"""What a check says of one split: the result's `ok`, `count` and `detail`."""
_Check: TypeAlias = Callable[[Roles], _Finding]

_SCHEMA = {"split": pl.Int32, "check": pl.String, "ok": pl.Boolean, "count": pl.Int64, "detail": pl.String}
_SIDES = {TRAIN: "train", DEV: "dev", TEST: "test"}
_FEWEST_ROWS = 10
# A numeric target with more distinct values than this is a measurement.
_MOST_CLASSES = 20
# A class's share may be off by a fifth, even where chance does not explain that.
_TOLERANCE_DIVISOR = 5
# A fifth more duplicates than chance is expected to give are allowed, as that is itself an estimate.
_DUPLICATES_ALLOWED = 1.2


@public
def audit_split(
    frame: Frame,
    folds: Folds,
    *,
    group: Columns | None = None,
    time: Column | None = None,
    features: Columns | None = None,
    target: Column | None = None,
) -> pl.DataFrame:
    """Check each split for data leakage: shared groups, training rows from the future, and duplicate rows.

    The check "size" is always made: it counts the rows of the smallest side (train, dev or test), and fails below 10.
    Each of `group`, `time`, `features` and `target` adds a check.

    Parameters
    ----------
    frame
        Lazy or eager. Only the columns named are read.
    folds
        Any `folds=` value, as for `cross_validate`: a column or expression of folds, a number of folds, or a scheme
        such as `forward_splits`. A number is stratified only if `target` is given, and holds classes.
    group
        Adds the check "group", which counts the groups that are on more than one side, and fails if there are any.
        Several columns make one key, as in `kfold`; to check users and items, audit once for each.
    time
        Adds the check "time", which counts the training rows that are not earlier than every test row, and fails if
        there are any.
    features
        Adds the check "duplicates", which counts the test rows whose features all equal those of a training row. Nulls
        are equal. It fails if there are more than chance explains: features with few values repeat in any data.
    target
        Adds the check "balance", which counts the classes whose share of a side differs from the training share by over
        a fifth, and by more than chance explains. It fails if there are any. Numbers with more than 20 values are
        compared by quartile, so cast them to text if they are classes.

    Returns
    -------
    pl.DataFrame
        `split`, `check`, `ok`, `count` and `detail`, with a row for each split and check.

    See Also
    --------
    plot.folds : Draw the splits.

    Notes
    -----
    - A failed check is a fault only if that thing will be new when the model is used. A model for next week's visits of
      the same patients should fail "group".
    - "Chance" is what a random split of the rows gives in one audit of 200, over all its splits and classes.
    - A class that is too rare to be on every side passes "balance", and `detail` names it.
    - "duplicates" estimates how many rows would be equal by luck, from how often each value occurs and how many rows
      differ in just one feature, and allows a fifth more. Features with few combinations can therefore hide real
      copies. Pass such features as `group=` to count them all.
    - "dev" rows are a side of their own, between train and test. A row that the bootstrap drew several times counts
      once.
    - Null and NaN in `group`, `time` or `target` are errors, in the rows that a split uses.

    Examples
    --------
    >>> frame = pl.DataFrame({"user": ["ann", "ann", "bob", "cy"], "fold": [0, 1, 0, 1]})
    >>> pe.audit_split(frame, "fold", group="user").row(0)
    (0, 'group', False, 1, '1 of 3 groups in "user" on more than one side, such as "ann"')
    """
    query = checked_query(frame, folds)
    for argument, column in ("time", time), ("target", target):
        if (count := len(as_list(column))) > 1:
            raise InputError(f"{argument} must be one column; got {count}.")
    asked = {
        "group": as_list(group),
        "time": as_list(time),
        "duplicates": as_list(features),
        "balance": as_list(target),
    }
    all_columns = list(chain(*asked.values()))
    require_columns(query.collect_schema(), all_columns)
    plan = resolve(only_read(query, folds, *all_columns), folds, target=next(iter(asked["balance"]), None))

    # Rows that no split uses are left out, and so may hold nulls.
    is_used = np.zeros(plan.height, bool)
    for split in plan:
        is_used |= look_up(split.roles != OUT, split.cells.codes)
        if is_used.all():
            break
    checks = {}
    for name, columns in asked.items():
        if columns:
            used = [values.filter(pl.Series(is_used)) for values in read_columns(plan[0].source, *columns)]
            checks[name] = _PREPARE[name](used, len(plan))
    checks["size"] = _size

    rows = []
    for split in plan:
        roles = look_up(split.roles, split.cells.codes)[is_used]
        rows += [(split.index, name, *check(roles)) for name, check in checks.items()]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _group(columns: Keys, n_splits: int) -> _Check:
    """The check that counts the groups which are on more than one side."""
    keys = [key for column in columns for key in key_columns("group", column)]
    codes, n_groups = encode_rows(keys)

    def check(roles: Roles) -> _Finding:
        n_sides = np.sum([tally(codes[roles == role], n_groups) > 0 for role in _SIDES], axis=0)
        is_shared = n_sides > 1
        count = int(is_shared.sum())
        detail = f"{count:,} of {counted(np.sum(n_sides > 0), 'group')} in {names(keys)} on more than one side"
        if count:
            row = int(is_shared[codes].argmax())
            detail += f", such as {', '.join(show(key[row]) for key in keys)}"
        return not count, count, detail

    return check


def _time(columns: Keys, n_splits: int) -> _Check:
    """The check that counts the train and dev rows which are not earlier than every row of a later side."""
    codes, times = encode(checked_times("time", *columns))

    def check(roles: Roles) -> _Finding:
        if TEST not in roles:
            return True, 0, "no test rows"
        late_train, late_dev = (int(np.sum(codes[roles == role] >= codes[roles > role].min())) for role in (TRAIN, DEV))
        count = late_train + late_dev
        train_end = times[int(codes[roles == TRAIN].max())]
        held_out_start = times[int(codes[roles > TRAIN].min())]
        held_out = "dev and test start" if DEV in roles else "test starts"
        detail = (
            f"{counted(count, 'row')} from the future; train ends at {train_end} and {held_out} at {held_out_start}"
        )
        if late_dev:
            detail += f"; {late_dev:,} are dev rows"
        return not count, count, detail

    return check


def _duplicates(columns: Keys, n_splits: int) -> _Check:
    """The check that counts the dev and test rows whose features all equal those of a row on an earlier side."""
    for column in columns:
        if column.dtype == pl.Object:
            raise InputError(f"the feature {column.name} holds Python objects. Convert it, or leave it out.")
    codes, n_distinct = encode_rows(columns)
    # For each row, how many others chance would give the same features. Most audits never need this.
    twins = cache(partial(chance_twins, columns, codes))

    def check(roles: Roles) -> _Finding:
        count = 0
        expected = 0.0
        for role in DEV, TEST:
            is_earlier = (roles != OUT) & (roles < role)
            is_seen = tally(codes[is_earlier], n_distinct) > 0
            on_side = roles == role
            if repeated := int(is_seen[codes[on_side]].sum()):
                count += repeated
                expected += (twins()[on_side] * is_earlier.sum() / (len(codes) - 1)).clip(max=1).sum()
        allowed = _DUPLICATES_ALLOWED * expected
        ok = bool(count <= allowed or not beyond_chance(np.array([count]), np.array([allowed]), n_splits))
        detail = (
            f"{count:,} of {counted(int(np.sum(roles > TRAIN)), 'held-out row')} with the features of a training row"
        )
        if ok and count:
            detail += ", which chance explains"
        return ok, count, detail

    return check


def _balance(columns: Keys, n_splits: int) -> _Check:
    """The check of the target's classes, or of its quartiles if it is a measurement."""
    target = key_columns("target", *columns)[0]
    kind = "class"
    if target.dtype.is_numeric() and target.n_unique() > _MOST_CLASSES:
        kind = "quartile"
        target = target.to_frame().select(quantile_bins(target.name, 4) + 1).to_series()
    codes, classes = encode(target)
    return partial(_class_shares, codes, [f"{kind} {show(value)}" for value in classes], n_splits)


def _class_shares(codes: Codes, classes: list[str], n_splits: int, roles: Roles) -> _Finding:
    """Counts the classes whose share of the dev or the test rows differs from their share of the training rows.

    `codes` has each row's position in `classes`, which names them.
    """
    off_anywhere = np.zeros(len(classes), bool)
    notes: list[str] = []
    for role in DEV, TEST:
        if role not in roles:
            continue
        # There is a column for each class, and a row for train and one for this side.
        counts = np.array([tally(codes[roles == compared], len(classes)) for compared in (TRAIN, role)])
        sizes = counts.sum(axis=1, keepdims=True)
        train_shares, side_shares = counts / sizes
        pooled = counts.sum(axis=0) / counts.sum()
        # Each class is tested in a table of two by two: train or this side, and this class or another.
        observed = np.vstack([counts, sizes - counts])
        expected = np.vstack([sizes * pooled, sizes * (1 - pooled)])
        is_off = beyond_chance(observed, expected, n_splits * max(len(classes) - 1, 1))
        is_off &= abs(side_shares - train_shares) > train_shares / _TOLERANCE_DIVISOR
        off_anywhere |= is_off
        if is_off.any() or (role == TEST and not notes):
            # The note is of the rarest class that is off, or else of the rarest.
            code = np.lexsort((pooled, ~is_off, pooled == 0))[0]
            in_train = train_shares[code]
            in_side = side_shares[code]
            if in_train and in_side:
                notes.append(f"{classes[code]} is {in_train:.1%} of train and {in_side:.1%} of {_SIDES[role]}")
            else:
                excuse = "" if is_off.any() else ", which chance explains"
                notes.append(f"{_SIDES[role if in_train else TRAIN]} lacks {classes[code]}{excuse}")
    count = int(off_anywhere.sum())
    return not count, count, "; ".join(notes)


def _size(roles: Roles) -> _Finding:
    """Counts the rows of the smallest side. Having no dev rows is no fault."""
    sizes = {side: rows for role, side in _SIDES.items() if (rows := int(np.sum(roles == role))) or role == TEST}
    fewest = min(sizes.values())
    return fewest >= _FEWEST_ROWS, fewest, ", ".join(counted(rows, f"{side} row") for side, rows in sizes.items())


# Each takes the columns that the check reads, and the number of splits, since more splits give more false alarms.
_PREPARE = {"group": _group, "time": _time, "duplicates": _duplicates, "balance": _balance}
