"""Which rows train and which test in each split."""

from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from plframe_eval.errors import counted, public
from plframe_eval.inputs.columns import Column, name_of, require_columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.palette import COLORS
from plframe_eval.plot.parts.panels import Chart, arranged, evenly, packed, panel
from plframe_eval.plot.parts.wording import inert
from plframe_eval.splits.arguments import named
from plframe_eval.splits.plans.plan import Cells, Plan, Split
from plframe_eval.splits.plans.resolve import checked_query, only_read, resolve
from plframe_eval.splits.plans.roles import DEV, OUT, TEST, TRAIN
from plframe_eval.splits.plans.schemes import Folds, read_columns
from plframe_eval.splits.times import checked_times, is_calendar

_ROLES = {TEST: "test", DEV: "dev", TRAIN: "train", OUT: "unused"}
_COLORS = {"train": "#9db4c8", "dev": COLORS[4], "test": "#1f3a56", "unused": "#eeeeee"}
_MOST_SPLITS = 30
_MOST_PIECES = 600
_BATCH = 2**22


@public
def folds(frame: Frame, folds: Folds, *, time: Column | None = None) -> Chart:
    """A bar for each split, coloured by the role of the rows along it.

    Where a stretch holds rows of several roles, as it does for shuffled folds, its height is shared in proportion.
    Beyond 30 splits, an even selection is drawn. A bootstrapped row counts once.

    Parameters
    ----------
    frame
        Lazy or eager. Only the columns of the folds and the time are read.
    folds
        A column or expression of folds, a list of them, or a scheme.
    time
        A date, time or number by which to place the rows. By default, their row number.

    Examples
    --------
    >>> pe.plot.folds(pl.DataFrame({"day": range(20)}), pe.forward_splits("day", n_splits=3), time="day").title.text
    'Splits'
    """
    query, columns = checked_query(frame, folds), [] if time is None else [time]
    require_columns(query.collect_schema(), columns)
    plan = resolve(only_read(query, [folds, *columns]), folds)
    times = None if time is None else named(read_columns(plan[0].source, time)[0], name_of(time))
    return plan_chart(plan, times, "Row number" if time is None else name_of(time))


def plan_chart(plan: Plan, times: pl.Series | None, title: str) -> Chart:
    """The chart of resolved splits, with the rows placed by `times` or else by their number."""
    chosen = evenly(len(plan), _MOST_SPLITS)
    splits, places = [plan[at] for at in chosen], None if times is None else _places(times)
    counts = {
        cells: _counts(cells, places, min(_MOST_PIECES // len(splits), 100))
        for cells in dict.fromkeys(split.cells for split in splits)
    }
    pieces = pl.concat(_pieces(split, lane, counts[split.cells]) for lane, split in enumerate(splits))
    roles = [role for role in _COLORS if role in pieces["role"]]

    is_date = times is not None and is_calendar(times.dtype)
    scale = alt.Scale(type="utc", nice=False) if is_date else alt.Scale(nice=False, zero=False)
    x = alt.X(f"start:{'T' if is_date else 'Q'}", title="From", scale=scale)
    lanes = alt.Axis(title="Split", values=list(range(len(splits))), labelExpr=f"{chosen}[datum.value]", grid=False)
    y = alt.Y("top:Q", scale=alt.Scale(domain=[-0.5, len(splits) - 0.5], reverse=True, nice=False), axis=lanes)
    colors = alt.Scale(domain=roles, range=[_COLORS[role] for role in roles])
    key = alt.Legend(title="Role", symbolType="square")
    bars = packed(pieces, ["split", "tests", "role", "rows"], digits=6).mark_rect(strokeWidth=0.4)
    tips = [alt.Tooltip(field, title=field[:-2].capitalize()) for field in ("split:O", "tests:N", "role:N", "rows:N")]
    bars = bars.encode(
        x.axis(title=inert(title, 60), grid=False, tickCount=8),
        y,
        alt.Color("role:N", scale=colors, legend=key),
        # An outline in the same colour closes the seams between neighbours.
        alt.Stroke("role:N", scale=colors, legend=key),
        alt.X2("end:Q"),
        alt.Y2("bottom:Q"),
        tooltip=tips,
    )
    notes = [f"{len(splits)} of {len(plan):,} splits"] if len(splits) < len(plan) else []
    return arranged([panel([bars], 560, len(splits) * (30 if len(splits) <= 10 else 14))], "Splits", notes)


def _places(times: pl.Series) -> pl.Series:
    """The times as numbers. Dates become the milliseconds of their own clock, which the chart reads as UTC."""
    times = checked_times("time", times)
    if is_calendar(times.dtype):
        times = (times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times).dt.epoch("ms")
    return times.to_physical().cast(pl.Float64) if not times.dtype.is_numeric() else times.cast(pl.Float64)


def _counts(cells: Cells, places: pl.Series | None, n_bins: int) -> pl.DataFrame:
    """`start, end, cell, count` for each stretch that holds rows. A stretch ends where the next starts."""

    def batches() -> Iterator[pl.DataFrame]:
        for start in range(0, len(cells.codes), _BATCH):
            codes = cells.codes[start : start + _BATCH]
            place: Any = np.arange(start, start + len(codes), 1.0) if places is None else places.slice(start, _BATCH)
            yield pl.DataFrame({"cell": codes, "place": place}).filter(pl.col("place").is_finite())

    ends = [pl.min("place").alias("first"), pl.max("place").alias("last")]
    extents = pl.concat(batch.group_by("cell").agg(ends) for batch in batches())
    extents = extents.group_by("cell").agg(pl.min("first"), pl.max("last"))
    first, last = min(extents["first"]), max(extents["last"])
    edges = np.linspace(first, last, n_bins, endpoint=False)
    if extents.height <= 200:
        # Edges at which cells start keep the boundary between two periods sharp.
        edges = np.union1d(edges, extents["first"].to_numpy())
    parts = [
        batch.group_by("cell", bin=pl.Series(np.searchsorted(edges, batch["place"].to_numpy(), "right"))).agg(
            count=pl.len().cast(pl.Int64), start=pl.min("place")
        )
        for batch in batches()
    ]
    counts = pl.concat(parts).with_columns(pl.min("start").over("bin")).group_by("start", "cell").agg(pl.sum("count"))
    starts = counts.select(pl.col("start").unique().sort())
    # The last stretch needs a width of its own only if it is a single instant.
    step = 0.0 if starts["start"][-1] < last else starts.select(pl.col("start").diff().median()).item() or 1.0
    return counts.join(starts.with_columns(end=pl.col("start").shift(-1, fill_value=last + step)), on="start")


def _pieces(split: Split, lane: int, counts: pl.DataFrame) -> pl.DataFrame:
    """The split's rectangles, with neighbours of the same height joined."""
    roles, count = split.roles, pl.col("count")
    sizes = {name: counted(int(split.cells.sizes[roles == role].sum()), "row") for role, name in _ROLES.items()}
    order = pl.Enum(list(_ROLES.values()))
    role = pl.Series("role", roles[counts["cell"].to_numpy()]).replace_strict(_ROLES, return_dtype=order)
    shares = counts.with_columns(role).group_by("start", "end", "role").agg(count.sum()).sort("start", "role")
    above, upto = (count.cum_sum() - count) / count.sum(), count.cum_sum() / count.sum()
    shares = shares.with_columns(
        (lane - 0.4 + 0.8 * share.over("start")).round(3).alias(name)
        for name, share in [("top", above), ("bottom", upto)]
    )
    is_new = pl.any_horizontal(
        pl.col("start") != pl.col("end").shift(), *(pl.col(name).diff() != 0 for name in ("top", "bottom"))
    )
    runs = shares.sort("role", "start").with_columns(run=is_new.fill_null(True).cum_sum())
    joined = runs.group_by("role", "run", maintain_order=True).agg(pl.first("start", "top", "bottom"), pl.last("end"))
    name = pl.col("role").cast(pl.String)
    return joined.drop("run").with_columns(
        name, split=split.index, tests=pl.lit(inert(split.label, 60)), rows=name.replace_strict(sizes)
    )
