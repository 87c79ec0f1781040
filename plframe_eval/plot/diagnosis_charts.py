"""Charts of the results of `drift` and `weak_slices`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from plframe_eval.errors import public
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.canvas import Canvas, Width
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.lines import has_order, line_chart
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, arranged, distinct, empty_panel, first_of, result_of
from plframe_eval.plot.parts.wording import in_sentence, labels, labels_by_name, percent, slice_names

OVER_LIMIT_TITLE = "Stability index (PSI) over its limit"
CONVENTIONAL_LEVELS = (0.1, 0.25)
"""Where a moderate and a large shift are said to begin. They are drawn for a table that has no limits."""
_MOST_NAMED = 3


@public
def drift(
    table: Frame,
    *,
    colors: Mapping[str, str] | None = None,
    title: str | None = None,
    width: Width | None = None,
    height: int | None = None,
) -> Chart:
    """Each column's population stability index, as a multiple of its limit. Beyond the dashed line is an alarm.

    A table sliced by one column of times, numbers or an Enum gives a line for each column. Of other slices, the 20 that
    moved most are drawn one below the other. Alarms that have no index, as for a day without rows, are named under the
    title. A table without the column `limit` gives the index itself, with dashed lines at the conventional 0.1 and
    0.25.

    Parameters
    ----------
    table
        A result of `pe.drift`. The 30 columns that moved most are drawn, or with slices 6.
    colors
        `{column: CSS colour}`, in place of the palette's.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart of one panel.

    Examples
    --------
    >>> before, after = pl.DataFrame({"x": range(100)}), pl.DataFrame({"x": range(20, 120)})
    >>> pe.plot.drift(pe.drift(before, after, columns="x")).title.text
    'Drift'
    """
    canvas = Canvas.of(title, width, height)
    results = result_of("drift", table, ["column", "psi"])
    keys = results[:, : results.get_column_index("column")]
    by = keys.columns
    # One slice, such as today, is drawn as if there were none.
    only_slice = slice_names(keys.head(1)) if by and keys.n_unique() == 1 and results["psi"].count() else []
    if only_slice:
        by = []
    if "limit" in results:
        value = pl.col("psi") / pl.col("limit")
        value_title = OVER_LIMIT_TITLE
        rules: Sequence[float] = [1]
        notes = ["Beyond the dashed line is an alarm", *_unmeasured(results, by)]
    else:
        value = pl.col("psi")
        value_title = "Population stability index"
        rules = CONVENTIONAL_LEVELS
        notes = ["By convention, a shift is moderate from 0.1 and large from 0.25"]
    notes += labels(only_slice, 60)
    # The columns stand where other charts have models.
    rows = results.select(model="column", value=value, lower=None, upper=None)
    order = rows.select(pl.arg_sort_by("value", descending=True, nulls_last=True, maintain_order=True)).to_series()
    most_moved = rows["model"].gather(order)
    columns = first_of(distinct(most_moved), 6 if by else 30, "columns", notes)
    palette = Palette.of(columns, colors)
    if len(by) == 1 and has_order(keys.dtypes[0]):
        points = rows.with_columns(at=keys.to_series())
        axis_titles = {"psi": value_title}
        return line_chart(
            points, "Drift", by[0], axis_titles, columns, palette, notes, rules=rules, noun="Column", canvas=canvas
        )

    if by:
        names = pl.Series(slice_names(keys), dtype=pl.String)
        shown = first_of(distinct(names.gather(order)), 20, "slices", notes)
        lanes = labels_by_name([name for name in distinct(names) if name in shown], 40)
    else:
        names = rows["model"]
        lanes = labels_by_name(columns, 40)
        # Colours would tell nothing that the lanes do not.
        palette = Palette(dict.fromkeys(columns, 0), palette.chosen)
    rows = rows.with_columns(lane=names.replace_strict(lanes, default=None, return_dtype=pl.String))
    dots = dot_panel(
        rows.drop_nulls("lane").filter(pl.col("model").is_in(columns)),
        list(lanes.values()),
        palette,
        value_title,
        lane_title=", ".join(by),
        grouped=columns if by else [],
        rules=rules,
        has_legend=bool(by),
        model_noun="Column",
        canvas=canvas,
    )
    return arranged([dots], "Drift", notes, canvas=canvas)


def _unmeasured(results: pl.DataFrame, by: Sequence[str]) -> list[str]:
    """A note on the alarms that have no index to draw."""
    lacking = results.filter(pl.col("psi").is_null())
    if lacking.is_empty():
        return []
    if not by:
        return ["Alarm: there are no current rows"]
    names = slice_names(lacking[list(by)].unique(maintain_order=True))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return [f"Alarm for no rows to compare: {'; '.join(labels(names[:_MOST_NAMED], 30))}{more}"]


@public
def weak_slices(
    table: Frame, *, title: str | None = None, width: Width | None = None, height: int | None = None
) -> Chart:
    """A dot for each slice's difference from the other rows, with its interval, in the table's order.

    Parameters
    ----------
    table
        A result of `pe.weak_slices`. Beyond 30 slices, the first are drawn.
    title, width, height
        As for `roc`.

    Returns
    -------
    Chart
        An Altair chart of one panel, which says so if no weak slice was found.

    Examples
    --------
    >>> rows = pl.DataFrame({"x": range(400), "y": 0.0}).with_columns(p=pl.col("x") % 3 + 9 * (pl.col("x") >= 300))
    >>> pe.plot.weak_slices(pe.weak_slices(rows, "y", "p", over="x", metric="mae")).title.text
    'Weak slices'
    """
    canvas = Canvas.of(title, width, height)
    results = result_of("weak_slices", table, ["slice", "share", "difference", "lower", "upper"])
    if results.is_empty():
        return arranged([empty_panel("No weak slice was found", canvas)], "Weak slices", canvas=canvas)
    notes = ["Bars are confidence intervals. In brackets is each slice's share of the rows"]
    conditions = labels(first_of(results["slice"], 30, "slices", notes), 80)
    lanes = [f"{condition} ({percent(share)})" for condition, share in zip(conditions, results["share"], strict=False)]
    rows = results.head(len(lanes)).select(
        "lower", "upper", value="difference", lane=pl.Series(lanes), model=pl.lit("")
    )
    measure = in_sentence(results["metric"][0]) if "metric" in results else "value"
    dots = dot_panel(
        rows, lanes, Palette.of([""]), f"Difference in {measure} from the other rows", rules=[0], canvas=canvas
    )
    return arranged([dots], "Weak slices", notes, canvas=canvas)
