"""The errors of predicted numbers: their residuals, and for counts a table by the size of the prediction.

The `Analysis` has the best model's name as `leader`, and the models in the charts, with their rows, as `drawn`.
"""

import polars as pl

from plframe_eval.errors import counted
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.readers import Numbers
from plframe_eval.plot.parts.wording import percent
from plframe_eval.plot.residual_chart import residual_chart
from plframe_eval.plot.tables.lineup import Exprs, Lineup
from plframe_eval.reporting.analysis import FEW_ROWS, Analysis
from plframe_eval.reporting.page import PageTable, Section, figures
from plframe_eval.reporting.page_tables import column
from plframe_eval.reporting.sentences import quoted

# The edges of ranges that grow: 0, 0.01, 0.02, 0.05, 0.1 and so on.
_EDGES = [0.0, *(step * 10.0**power for power in range(-2, 12) for step in (1, 2, 5))]
_OVERDISPERSED = 2


def error_section(analysis: Analysis) -> Section:
    """The residuals against the predictions."""
    lead = "A good model's errors scatter evenly around zero, whatever it predicts."
    if analysis.choice.least_prediction is not None:
        lead = "A good model's errors average zero, whatever it predicts. Those of counts grow with the prediction."
    chart = residual_chart(analysis.drawn, analysis.palette)
    return Section("Errors", lead, [figures(chart)])


def count_section(analysis: Analysis) -> Section:
    """The best model's predicted counts against the actual counts, from the smallest predictions to the largest."""
    table = count_bins(analysis.drawn)
    bins = table.filter(model=analysis.leader)
    if bins.is_empty():
        return Section()
    columns = [
        column("Prediction", map(_range_name, bins["start"], bins["end"]), str),
        column("Rows", bins["n"], "{:,}".format),
        column("Mean predicted", bins["predicted"]),
        column("Mean actual", bins["actual"]),
        column("Dispersion", bins["dispersion"], "{:,.1f}".format, "1 for Poisson counts"),
    ]
    if bins["zero_share"].sum():
        columns.insert(-1, column("Actual zeros", bins["zero_share"], percent))
    lead = (
        f"The rows by what {quoted(analysis.leader)} predicts. "
        "Dispersion is the mean squared error over the mean prediction."
    )
    dispersions = bins.filter(pl.col("n") >= FEW_ROWS)["dispersion"].drop_nulls()
    if min(dispersions, default=0) > _OVERDISPERSED:
        lead += " It is well above 1 throughout, so ranges that assume Poisson counts would be too narrow."
    target = quoted(analysis.whole.target)
    warnings = [
        f"{quoted(model)} predicts less than 0 in {counted(size, 'row')}, though {target} never is."
        for model, size in table.filter(pl.col("start").is_null())["model", "n"].iter_rows()
    ]
    return Section("Counts", lead, [PageTable(columns)], warnings=warnings, tables={"counts": table})


def count_bins(lineup: Lineup) -> pl.DataFrame:
    """Predicted counts in ranges that grow: `model, start, end, n, predicted, actual, zero_share, dispersion`.

    The first range, without a start, holds predictions below 0. `dispersion` is the mean squared error over the mean
    prediction, which is 1 for Poisson counts that are predicted well.
    """

    def wanted(rows: Rows) -> tuple[Exprs, Exprs]:
        predicted = rows.prediction
        aggregates = {
            "n": rows.n,
            "predicted": rows.mean(predicted),
            "actual": rows.mean(rows.truth),
            "zero_share": ratio(rows.count(rows.truth == 0), rows.total),
            "dispersion": ratio(rows.sum((rows.truth - predicted) ** 2), rows.sum(predicted).clip(0)),
        }
        return {"bin": pl.lit(pl.Series(_EDGES)).search_sorted(predicted, "right")}, aggregates

    bins = lineup.totals(Numbers, wanted).drop_nulls("predicted").sort("model", "bin")
    ranges = pl.DataFrame({"start": [None, *_EDGES], "end": [*_EDGES, None]})[bins["bin"]]
    return bins.select("model", *ranges, pl.col("n").cast(pl.Int64), "predicted", "actual", "zero_share", "dispersion")


def _range_name(start: float | None, end: float | None) -> str:
    if start is None:
        return "below 0"
    return f"{start:,.12g} and more" if end is None else f"{start:,.12g} to {end:,.12g}"
