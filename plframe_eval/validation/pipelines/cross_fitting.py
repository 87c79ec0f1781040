"""The inner splits on which a step that reads the target gives each training row its value.

`FitRows` are the rows of one fit. A cell is the rows that have the same role in every split, such as a fold or a
period, and a split's layout is the rule that gives those roles. A `Shortage` says why rows cannot be split any further.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.splits.codes import Mask
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Shortage, Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds

_ADVICE = (
    "Pass inner_folds= to Pipeline: pe.kfold(5), with group= if rows come in groups, or for rows in time order "
    "pe.forward_splits(...)."
)


class FoldShare(NamedTuple):
    """Some of the cells that a split tests. They get their values from a fit on its training rows."""

    split: Split
    cells: Mask


def shares_of(
    rows: FitRows, inner_folds: "Folds | None", *, refits: bool
) -> tuple[FitRows, list[FoldShare]] | Shortage:
    """The rows with their inner folds settled, and shares that hold each of them once.

    Only rows that no split can test are in none, as the first period is in time order. `refits` says that earlier
    steps will be fitted again on each share's training rows, which takes another level of folds.
    """
    if inner_folds is None and rows.plan is not None and isinstance(layout := rows.plan[0].layout, Drawn):
        inner_folds = layout.folds
    outer = rows.split if rows.plan is None else rows.plan[0]
    if inner_folds is None and outer is None:
        return Shortage("no folds were given. Pass folds=, such as folds=pe.kfold(5).")
    if inner_folds is None and outer is not None and isinstance(outer.layout, Named):
        return Shortage(f"a holdout has no folds among its training rows. {_ADVICE}")
    if isinstance(settled := rows.refolded(inner_folds, "Pipeline"), Shortage):
        return settled
    assert settled.plan is not None
    first = settled.plan[0]
    if isinstance(first.layout, Named | Drawn):
        return Shortage(f"a holdout or a bootstrap tests only some of the rows. {_ADVICE}")

    candidates = _origins(first) if isinstance(first.layout, Forward) else settled.plan
    shares = []
    is_covered = np.zeros(first.cells.count, bool)
    for split in candidates:
        # One repeat is enough, and so is one split for each row.
        if split.cells is not first.cells:
            break
        is_tested = split.weights("test") > 0
        is_new = is_tested & ~is_covered
        is_whole_horizon = (is_new == is_tested).all() or getattr(split.layout, "horizon", None) is None
        if not (is_new.any() and is_whole_horizon and settled.can_use(split)):
            continue
        if refits and isinstance(training := settled.planned(split), Shortage):
            # In time order, another origin may serve these rows.
            if isinstance(split.layout, Forward):
                continue
            return training
        shares.append(FoldShare(split, is_new))
        is_covered |= is_new
    if not shares:
        return Shortage(f"too few folds remain for inner splits. {first.layout.advice}. Or: {_ADVICE}")
    return settled, shares


def _origins(split: Split) -> list[Split]:
    """Every split in time order among the same cells, from the latest back. `last=` would leave most rows out.

    Those with the whole horizon come first, so that training rows are as far from their origins as test rows are.
    Then each period comes alone, for what whole horizons cannot fill.
    """
    assert isinstance(split.layout, Forward)
    layouts = [replace(split.layout, last=None, horizon=split.layout.horizon)]
    if split.layout.horizon is not None:
        layouts.append(replace(split.layout, last=None, horizon=None))
    return [
        replace(split, layout=layout, tested=origin)
        for layout in layouts
        for origin in reversed(layout.tests(split.cells.labels, split.available))
    ]
