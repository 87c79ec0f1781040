"""The section with which a page on more than two models leads: their order, and how sure it is.

The `board` is a table of `leaderboard` or `cv.leaderboard()`. A `Palette` has the colours of the models that are drawn.
"""

import math

import polars as pl

from plframe_eval import plot
from plframe_eval.metrics.declaration import Metric, title_of
from plframe_eval.plot.parts.palette import GREY, Palette
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.plot.parts.wording import in_sentence, level
from plframe_eval.reporting.page import Entry, PageTable, Section, figures
from plframe_eval.reporting.page_tables import column, model_entries, value_entry
from plframe_eval.reporting.sentences import all_quoted, could_be_best, with_verb


def leaderboard_section(board: pl.DataFrame, metric: Metric, ci: float, palette: Palette, prefix: str = "") -> Section:
    """The chart and the table of the ranks. A `prefix`, such as "mean ", goes before the metric's name."""
    contenders = could_be_best(board)
    if not contenders:
        return Section()
    if len(contenders) == 1:
        answer = f"Only {all_quoted(contenders)} could be the best."
    else:
        answer = f"Any of {all_quoted(contenders)} could be the best."
    lead = [
        answer,
        f"The models are ranked by {prefix}{in_sentence(metric.name)}. With {level(ci)} confidence, every model's true "
        f"rank is among its possible ranks. That allows for all {math.comb(board.height, 2):,} pairs at once, so it is "
        "more wary than the tests against one model.",
    ]
    if (unranked := board.drop_nulls("value").filter(pl.col("rank").is_null())["model"]).len():
        lead.append(f"{with_verb(unranked, 'has', 'have')} no rank, for lack of a score where another model has one.")
    ranges = [best and _range_of(best, worst) for best, worst in board["best_rank", "worst_rank"].iter_rows()]
    columns = [
        [Entry("Model"), *model_entries(board["model"], palette)],
        column("Rank", board["rank"], str),
        column("Possible ranks", ranges, str),
        [Entry(title_of(metric.name), f"{level(ci)} interval"), *map(value_entry, board.to_dicts())],
    ]
    colors = {model: palette.color(model) if model in palette.places else GREY for model in board["model"]}
    chart = untitled(plot.leaderboard(board, metric=metric.name, colors=colors))
    return Section("Leaderboard", " ".join(lead), [figures(chart), PageTable(columns)], tables={"leaderboard": board})


def _range_of(best: int, worst: int) -> str:
    return str(best) if best == worst else f"{best} to {worst}"
