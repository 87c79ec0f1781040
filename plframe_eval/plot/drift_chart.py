"""How far columns have moved from their reference."""

from collections.abc import Mapping

import polars as pl

from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.errors import public
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.metric_chart import metric_lines
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.given_tables import result_of
from plframe_eval.plot.parts.ordered_lines import has_order
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, arranged, first_of
from plframe_eval.plot.parts.wording import labels

_TITLE = "Population stability index"
PSI_LEVELS = (0.1, 0.25)
"""By convention, where a moderate and a large shift begin."""


@public
def drift(table: Frame, *, colors: Mapping[str, str] | None = None) -> Chart:
    """Each column's population stability index, the largest first, with dashed lines at 0.1 and 0.25.

    A table sliced by one column of times, numbers or an Enum gives a line for each column. Other slices get lanes.

    Parameters
    ----------
    table
        A result of `pe.drift`. The 30 columns that moved most are drawn, or with slices 6.
    colors
        `{column: CSS colour}`, in place of the palette's.

    Examples
    --------
    >>> before, after = pl.DataFrame({"x": range(100)}), pl.DataFrame({"x": range(20, 120)})
    >>> pe.plot.drift(pe.drift(before, after, columns="x")).title.text
    'Drift'
    """
    given = result_of("drift", table, ["column", "psi"])
    by = given.columns[: given.columns.index("column")]
    notes = ["By convention, a shift is moderate from 0.1 and large from 0.25"]
    rows = given.select(model="column", value="psi", lower=pl.lit(None, pl.Float64), upper=pl.lit(None, pl.Float64))
    moved = rows.sort("value", descending=True, nulls_last=True, maintain_order=True)["model"]
    columns = first_of(moved.unique(maintain_order=True).to_list(), 6 if by else 30, "columns", notes)
    palette = Palette.with_colors(columns, colors)
    if len(by) == 1 and has_order(given.schema[by[0]]):
        points = rows.with_columns(at=given[by[0]], metric=pl.lit("psi"))
        panels = metric_lines(
            points, {"psi": _TITLE}, columns, palette, by[0], notes=notes, rules=PSI_LEVELS, each="Column"
        )
        return arranged(panels, "Drift", notes)
    keys = pl.Series(slice_names(given.select(map(as_expr, by))), dtype=pl.String) if by else rows["model"]
    shown = first_of(keys.unique(maintain_order=True).to_list(), 20, "slices", notes) if by else columns
    lanes = dict(zip(shown, labels(shown, 40), strict=True))
    rows = rows.with_columns(lane=keys.replace_strict(lanes, default=None, return_dtype=pl.String))
    rows = rows.drop_nulls("lane").filter(pl.col("model").is_in(columns))
    if not by:
        # Colours would tell nothing that the lanes do not.
        palette = Palette(dict.fromkeys(columns, 0), palette.chosen)
    drawn = dot_panel(
        rows,
        list(lanes.values()),
        palette,
        _TITLE,
        lane_title=", ".join(by),
        grouped=columns if by else [],
        rules=PSI_LEVELS,
        has_legend=bool(by),
        legend_title="Column",
    )
    return arranged([drawn], "Drift", notes)
