"""How much worse a model is in its weak slices."""

import polars as pl

from plframe_eval.errors import public
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.given_tables import result_of
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, arranged, first_of, panel
from plframe_eval.plot.parts.wording import in_sentence, labels, percent

_MOST_SLICES = 30


@public
def weak_slices(table: Frame) -> Chart:
    """A dot for each slice's difference from the other rows, with its interval, in the table's order.

    Parameters
    ----------
    table
        A result of `pe.weak_slices`. Beyond 30 slices, the first are drawn.

    Examples
    --------
    >>> rows = pl.DataFrame({"x": range(400), "y": 0.0}).with_columns(p=pl.col("x") % 3 + 9 * (pl.col("x") >= 300))
    >>> pe.plot.weak_slices(pe.weak_slices(rows, "y", "p", over="x", metric="mae")).title.text
    'Weak slices'
    """
    given = result_of("weak_slices", table, ["slice", "share", "difference", "lower", "upper"])
    if given.is_empty():
        return arranged([panel([], 300, 100, remark="No weak slice was found")], "Weak slices")
    notes = ["Bars are confidence intervals. In brackets is each slice's share of the rows"]
    conditions = labels(first_of(given["slice"], _MOST_SLICES, "slices", notes), 80)
    lanes = [f"{condition} ({percent(share)})" for condition, share in zip(conditions, given["share"], strict=False)]
    rows = given.head(len(lanes)).select("lower", "upper", value="difference", lane=pl.Series(lanes))
    measure = in_sentence(given["metric"][0]) if "metric" in given.columns else "value"
    title = f"Difference in {measure} from the other rows"
    drawn = dot_panel(rows.with_columns(model=pl.lit("")), lanes, Palette.of([""]), title, rules=[0])
    return arranged([drawn], "Weak slices", notes)
