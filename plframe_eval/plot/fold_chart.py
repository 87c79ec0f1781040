"""Which rows train and which test in each split.

A `Plan` is the list of splits that a `folds=` argument stands for. It groups the rows into cells, which are rows with
the same role in every split: `split.cells.codes` has each row's cell, and `split.roles` each cell's role.

The x axis is cut into bins. The rows of each cell are counted once per bin, and each split adds them up by role.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from plframe_eval.errors import counted, public
from plframe_eval.inputs.columns import Column, as_list, name_of, require_columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.spans import is_calendar
from plframe_eval.plot.parts.canvas import USUAL, Canvas, Width
from plframe_eval.plot.parts.palette import COLORS, by_background
from plframe_eval.plot.parts.panels import LEAST_LANE, Chart, arranged, clock_time, evenly, packed, panel
from plframe_eval.plot.parts.wording import inert
from plframe_eval.splits.plans.forward import ForwardSplits
from plframe_eval.splits.plans.plan import Cells, Plan, Split
from plframe_eval.splits.plans.purged import PurgedSplits
from plframe_eval.splits.plans.resolve import checked_query, only_read, resolve
from plframe_eval.splits.plans.roles import DEV, OUT, TEST, TRAIN
from plframe_eval.splits.plans.schemes import Folds, read_columns
from plframe_eval.splits.times import checked_times

# From the top of a bar down.
_ROLES = {TEST: "test", DEV: "dev", TRAIN: "train", OUT: "unused"}
_COLORS = {
    "train": by_background("#9db4c8", "#5f7f9c"),
    "dev": COLORS[4],
    "test": by_background("#1f3a56", "#a8d8ff"),
    "unused": by_background("#eeeeee", "#474747"),
}
_MOST_SPLITS = 30
_MOST_BINS = 100
_MOST_BINS_OF_ALL_SPLITS = 600
_MOST_CELLS_WITH_EDGES = 200
# Rows are counted in batches of our own, as one streaming query of them all takes half as much memory again.
_BATCH = 2**22


@public
def folds(
    frame: Frame,
    folds: Folds,
    *,
    time: Column | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """Which rows train and which test in each split, with a bar for each split.

    Where training and test rows are mixed, as in shuffled folds, they share the bar's height in proportion. Beyond 30
    splits, an even selection is drawn. A bootstrapped row counts once.

    Parameters
    ----------
    frame
        Lazy or eager. Only the columns of the folds and the time are read.
    folds
        A column or expression of folds, a list of them, a scheme, or anything else that `cross_validate` takes.
        There is no target here, so a number is not stratified; use `kfold(stratify=)`.
    time
        A date, time or number by which to place the rows. By default the scheme's own time if it has one, and
        otherwise their row number.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart of one panel.

    See Also
    --------
    plframe_eval.audit_split : Checks the same splits for leaks.

    Examples
    --------
    >>> pe.plot.folds(pl.DataFrame({"day": range(20)}), pe.forward_splits("day", n_splits=3), time="day").title.text
    'Splits'
    """
    canvas = Canvas.of(title, width, height)
    if time is None and isinstance(folds, ForwardSplits | PurgedSplits):
        # By row number, unsorted rows would seem to train after they test.
        time = folds.time
    query = checked_query(frame, folds)
    require_columns(query.collect_schema(), as_list(time))
    plan = resolve(only_read(query, folds, *as_list(time)), folds)
    if time is None:
        return plan_chart(plan, canvas=canvas)
    return plan_chart(plan, read_columns(plan[0].source, time)[0], name_of(time), canvas)


def plan_chart(
    plan: Plan, times: pl.Series | None = None, x_title: str = "Row number", canvas: Canvas = USUAL
) -> Chart:
    """The chart of resolved splits, with the rows placed by `times` or else by their number."""
    chosen = evenly(len(plan), _MOST_SPLITS)
    splits = [plan[at] for at in chosen]
    places = None if times is None else _as_floats(checked_times("time", times))
    n_bins = min(_MOST_BINS_OF_ALL_SPLITS // len(splits), _MOST_BINS)
    counts = {cells: _counts(cells, places, n_bins) for cells in {split.cells for split in splits}}
    rectangles = pl.concat(_rectangles(split, lane, counts[split.cells]) for lane, split in enumerate(splits))

    x_axis = alt.Axis(title=inert(x_title, 60), grid=False, tickCount=8)
    if times is not None and is_calendar(times.dtype):
        x = alt.X("start:T", title="From", scale=alt.Scale(type="utc", nice=False), axis=x_axis)
    else:
        x = alt.X("start:Q", title="From", scale=alt.Scale(nice=False, zero=False), axis=x_axis)
    y_axis = alt.Axis(title="Split", values=list(range(len(splits))), labelExpr=f"{chosen}[datum.value]", grid=False)
    y = alt.Y("top:Q", scale=alt.Scale(domain=[-0.5, len(splits) - 0.5], reverse=True, nice=False), axis=y_axis)
    roles = [role for role in _COLORS if role in rectangles["role"]]
    colors = alt.Scale(domain=roles, range=[_COLORS[role] for role in roles])
    key = alt.Legend(title="Role", symbolType="square")
    tips = {"split:O": "Split", "tests:N": "Tests", "role:N": "Role", "rows:N": "Rows"}
    bars = packed(rectangles, "split", "tests", "role", "rows").mark_rect(strokeWidth=0.4)
    bars = bars.encode(
        x,
        y,
        alt.Color("role:N", scale=colors, legend=key),
        # A border in the same colour closes the seams between neighbours.
        alt.Stroke("role:N", scale=colors, legend=key),
        alt.X2("end:Q"),
        alt.Y2("bottom:Q"),
        tooltip=[alt.Tooltip(field, title=title) for field, title in tips.items()],
    )
    notes = [f"{len(splits)} of {len(plan):,} splits"] if len(splits) < len(plan) else []
    lane_height = 30 if len(splits) <= 10 else 14
    size = canvas.size(560, len(splits) * lane_height, least=(0, len(splits) * LEAST_LANE))
    return arranged([panel([bars], *size)], "Splits", notes, canvas=canvas)


def _as_floats(times: pl.Series) -> pl.Series:
    return (times if times.dtype.is_numeric() else clock_time(times).to_physical()).cast(pl.Float64)


def _counts(cells: Cells, places: pl.Series | None, n_bins: int) -> pl.DataFrame:
    """`start, end, cell, count` for each bin that holds rows. A bin ends where the next starts."""

    def batches() -> Iterator[pl.DataFrame]:
        for start in range(0, len(cells.codes), _BATCH):
            codes = cells.codes[start : start + _BATCH]
            place: Any = np.arange(start, start + len(codes), 1.0) if places is None else places.slice(start, _BATCH)
            yield pl.DataFrame({"cell": codes, "place": place}).filter(pl.col("place").is_finite())

    extents = pl.concat(batch.group_by("cell").agg(first=pl.min("place"), last=pl.max("place")) for batch in batches())
    cell_starts = extents.group_by("cell").min()["first"]
    last = max(extents["last"])
    edges = np.linspace(min(cell_starts), last, n_bins, endpoint=False)
    if len(cell_starts) <= _MOST_CELLS_WITH_EDGES:
        # Edges at which cells start keep the boundary between two periods sharp.
        edges = np.union1d(edges, cell_starts)
    counts = pl.concat(
        batch.group_by("cell", bin=pl.Series(np.searchsorted(edges, batch["place"], "right"))).agg(
            count=pl.len().cast(pl.Int64), start=pl.min("place")
        )
        for batch in batches()
    )
    counts = counts.with_columns(pl.min("start").over("bin")).group_by("start", "cell").agg(pl.sum("count"))
    starts = counts["start"].unique().sort()
    if starts[-1] == last:
        # The last bin is a single instant, so it gets the usual width.
        last += starts.diff().median() or 1.0
    return counts.join(pl.DataFrame({"start": starts, "end": starts.shift(-1, fill_value=last)}), on="start")


def _rectangles(split: Split, lane: int, counts: pl.DataFrame) -> pl.DataFrame:
    """`role, start, end, top, bottom` and the tooltips of one split's bar. Neighbours of equal height are joined."""
    roles = split.roles
    role = pl.Series(roles[counts["cell"].to_numpy()]).replace_strict(_ROLES, return_dtype=pl.Enum(_ROLES.values()))
    count = pl.col("count")
    by_role = counts.group_by("start", "end", role=role).agg(count.sum()).sort("start", "role")

    def height(rows_above: pl.Expr) -> pl.Expr:
        """The place on the y axis below so many of a bin's rows. A bar is 0.8 of a lane high."""
        return (lane - 0.4 + 0.8 * (rows_above / count.sum()).over("start")).round(3)

    stacked = by_role.with_columns(top=height(count.cum_sum() - count), bottom=height(count.cum_sum()))
    is_new = pl.any_horizontal(pl.col("start") != pl.col("end").shift(), pl.col("top", "bottom").diff() != 0)
    joined = stacked.sort("role", "start").group_by("role", run=is_new.fill_null(True).cum_sum(), maintain_order=True)
    rectangles = joined.agg(pl.first("start", "top", "bottom"), pl.last("end")).drop("run")
    sizes = {name: counted(int(split.cells.sizes[roles == code].sum()), "row") for code, name in _ROLES.items()}
    name = pl.col("role").cast(pl.String)
    return rectangles.with_columns(
        name, split=split.index, tests=pl.lit(inert(split.label, 60)), rows=name.replace_strict(sizes)
    )
