"""Checks that a split leaks nothing and can be scored."""

from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import Column, Columns, as_list, require_columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.splits.arguments import key_columns, names
from plframe_eval.splits.chance import beyond_chance, chance_twins
from plframe_eval.splits.codes import Codes, encode, encode_rows, look_up, tally
from plframe_eval.splits.folding import quantile_bins
from plframe_eval.splits.plans.resolve import checked_query, only_read, resolve
from plframe_eval.splits.plans.roles import DEV, OUT, TEST, TRAIN, Roles
from plframe_eval.splits.plans.schemes import Folds, read_columns
from plframe_eval.splits.times import checked_times

_SCHEMA = {"split": pl.Int32, "check": pl.String, "ok": pl.Boolean, "count": pl.Int64, "detail": pl.String}
_ROLE_NAMES = {TRAIN: "train", DEV: "dev", TEST: "test"}
_FEWEST_ROWS = 10
_MOST_CLASSES = 20


class _Finding(NamedTuple):
    ok: bool
    number: int
    detail: str


# A check of one split, given each row's role in it.
_Check: TypeAlias = Callable[[Roles], _Finding]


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
    """Look for leaks in each split. Gives `split, check, ok, count, detail`, a row per split and check.

    "size" is always checked: it counts the rows of the smallest side, and fails below 10. Each argument adds a check.
    "dev" rows are a side of their own, between train and test. A bootstrapped row counts once.

    Parameters
    ----------
    frame
        Lazy or eager. Only the columns named are read.
    folds
        A column or expression of folds, a list of them, or a scheme.
    group
        "group" counts the groups that are on more than one side. Several columns make one key, as in `kfold`; to
        check users and items, audit once for each.
    time
        "time" counts the training rows that are not earlier than every test row.
    features
        "duplicates" counts the test rows whose features all equal those of a training row. Nulls are equal.
        It fails if there are more than chance explains: features with few values repeat in any data.
    target
        "balance" counts the classes whose share of a side differs from the training share by over a fifth, and by
        more than chance explains. Numbers with more than 20 values are compared by quartile.

    Null and NaN in `group`, `time` or `target` are errors, in the rows that a split uses.

    Examples
    --------
    >>> frame = pl.DataFrame({"user": ["ann", "ann", "bob", "cy"], "fold": [0, 1, 0, 1]})
    >>> pe.audit_split(frame, "fold", group="user").row(0)
    (0, 'group', False, 1, '1 of 3 groups in "user" on more than one side, such as "ann"')
    """
    query = checked_query(frame, folds)
    asked = {"group": as_list(group), "time": as_list(time), "features": as_list(features), "target": as_list(target)}
    for argument in ("time", "target"):
        if len(asked[argument]) > 1:
            raise InputError(f"{argument} must be one column; got {len(asked[argument])}.")
    columns = [column for given in asked.values() for column in given]
    require_columns(query.collect_schema(), columns)
    plan = resolve(only_read(query, [folds, *columns]), folds)

    used = np.zeros(plan.height, np.bool_)
    for cells, splits in groupby(plan, lambda split: split.cells):
        used |= look_up(reduce(np.logical_or, (split.roles != OUT for split in splits)), cells.codes)
    checks: dict[str, _Check] = {}
    for argument, (name, prepare) in _CHECKS.items():
        if asked[argument]:
            found = read_columns(plan[0].source, *asked[argument])
            checks[name] = prepare([values.filter(pl.Series(used)) for values in found], len(plan))
    checks["size"] = _size

    rows = []
    for split in plan:
        roles = look_up(split.roles, split.cells.codes)[used]
        rows += [(split.index, name, *check(roles)) for name, check in checks.items()]
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")


def _group(columns: list[pl.Series], n_splits: int) -> _Check:
    columns = [part for column in columns for part in key_columns("group", column)]
    codes, count = encode_rows(columns)

    def check(roles: Roles) -> _Finding:
        sides = np.sum([tally(codes[roles == role], count) > 0 for role in _ROLE_NAMES], axis=0)
        shared = int((sides > 1).sum())
        detail = f"{shared:,} of {counted(int((sides > 0).sum()), 'group')} in {names(columns)} on more than one side"
        if shared:
            row = int((sides > 1)[codes].argmax())
            detail += f", such as {', '.join(show(column[row]) for column in columns)}"
        return _Finding(not shared, shared, detail)

    return check


def _time(columns: list[pl.Series], n_splits: int) -> _Check:
    codes, times = encode(checked_times("time", columns[0]))

    def check(roles: Roles) -> _Finding:
        if TEST not in roles:
            return _Finding(True, 0, "no test rows")
        late = {role: int((codes[roles == role] >= codes[roles > role].min()).sum()) for role in (TRAIN, DEV)}
        ends, starts = times[int(codes[roles == TRAIN].max())], times[int(codes[roles > TRAIN].min())]
        held_out = "dev and test start" if DEV in roles else "test starts"
        count = sum(late.values())
        detail = f"{counted(count, 'row')} from the future; train ends at {ends} and {held_out} at {starts}"
        return _Finding(not count, count, detail + f"; {late[DEV]:,} are dev rows" * bool(late[DEV]))

    return check


def _duplicates(columns: list[pl.Series], n_splits: int) -> _Check:
    for column in columns:
        if column.dtype == pl.Object:
            raise InputError(f"the feature {column.name} holds Python objects. Convert it, or leave it out.")
    codes, count = encode_rows(columns)
    twins = cache(lambda: chance_twins(columns, codes))

    def check(roles: Roles) -> _Finding:
        repeated, expected = 0, 0.0
        for role in (DEV, TEST):
            before, side = (roles != OUT) & (roles < role), roles == role
            if found := int((tally(codes[before], count) > 0)[codes[side]].sum()):
                repeated += found
                expected += (twins()[side] * before.sum() / (len(codes) - 1)).clip(max=1).sum()
        held_out = counted(int((roles > TRAIN).sum()), "held-out row")
        detail = f"{repeated:,} of {held_out} with the features of a training row"
        # A fifth more is allowed, as `expected` is itself an estimate.
        allowed = 1.2 * expected
        ok = repeated <= allowed or not beyond_chance(np.array([repeated]), np.array([allowed]), n_splits)
        return _Finding(bool(ok), repeated, detail + ", which chance explains" * bool(ok and repeated))

    return check


def _balance(columns: list[pl.Series], n_splits: int) -> _Check:
    target = key_columns("target", columns[0])[0]
    if target.dtype.is_numeric() and target.n_unique() > _MOST_CLASSES:
        codes, bins = encode(pl.DataFrame({"target": target}).select(quantile_bins("target", 4)).to_series())
        return partial(_class_shares, codes, [f"quartile {quartile + 1}" for quartile in bins], n_splits)
    codes, classes = encode(target)
    return partial(_class_shares, codes, [f"class {show(value)}" for value in classes], n_splits)


def _class_shares(codes: Codes, classes: list[str], n_splits: int, roles: Roles) -> _Finding:
    train = tally(codes[roles == TRAIN], len(classes))
    off = np.zeros(len(classes), np.bool_)
    notes: list[str] = []
    for role in (role for role in (DEV, TEST) if role in roles):
        name, side = _ROLE_NAMES[role], tally(codes[roles == role], len(classes))
        pooled = (train + side) / (train.sum() + side.sum())
        observed = np.array([train, train.sum() - train, side, side.sum() - side])
        expected = np.array([rows.sum() * share for rows in (train, side) for share in (pooled, 1 - pooled)])
        theirs, ours = train / train.sum(), side / side.sum()
        unlikely = beyond_chance(observed, expected, n_splits * max(len(classes) - 1, 1))
        shifted = unlikely & (np.abs(ours - theirs) > theirs / 5)
        # The rarest class that is off, or else the rarest.
        code = int(np.lexsort((pooled, ~shifted, pooled == 0))[0])
        if shifted.any() or (role == TEST and not notes):
            if train[code] and side[code]:
                notes.append(f"{classes[code]} is {theirs[code]:.1%} of train and {ours[code]:.1%} of {name}")
            else:
                excuse = "" if shifted.any() else ", which chance explains"
                notes.append(f"{name if train[code] else 'train'} lacks {classes[code]}{excuse}")
        off |= shifted
    return _Finding(not off.any(), int(off.sum()), "; ".join(notes))


def _size(roles: Roles) -> _Finding:
    sizes = {name: rows for role, name in _ROLE_NAMES.items() if (rows := int((roles == role).sum())) or role == TEST}
    fewest = min(sizes.values())
    return _Finding(
        fewest >= _FEWEST_ROWS, fewest, ", ".join(counted(rows, f"{name} row") for name, rows in sizes.items())
    )


_CHECKS: dict[str, tuple[str, Callable[[list[pl.Series], int], _Check]]] = {
    "group": ("group", _group),
    "time": ("time", _time),
    "features": ("duplicates", _duplicates),
    "target": ("balance", _balance),
}
