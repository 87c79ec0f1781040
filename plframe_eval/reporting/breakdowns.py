"""A report's ranking metric in each slice or period, and averaged over them.

A `Lineup` is some models in some slices of the rows. In its tables, `panel` is the slice's number. The `Analysis` has
the results on all rows, and measures and tests other lineups in the same way.
"""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from plframe_eval.inputs.spans import Span
from plframe_eval.inputs.values import Elements
from plframe_eval.metrics.declaration import recipe_of
from plframe_eval.plot.parts.wording import slice_names
from plframe_eval.plot.tables.lineup import PANEL, Lineup
from plframe_eval.reporting.analysis import FEW_ROWS, Analysis
from plframe_eval.reporting.page import PageTable, narrow_tables
from plframe_eval.reporting.page_tables import column, model_entries, value_entry
from plframe_eval.reporting.sentences import by_model, joined, ranked

MOST_SLICES = 20
_MOST_TESTED_SLICES = 200
_PERIOD_NOUNS = {
    "1h": "hour",
    "1d": "day",
    "1w": "week",
    "1mo": "month",
    "1q": "quarter",
    "3mo": "quarter",
    "1y": "year",
}
_PERIOD_FORMATS = {"1mo": "%B %Y", "1q": "Q%q %Y", "3mo": "Q%q %Y", "1y": "%Y"}


class Breakdown:
    """The drawn models in slices or in periods. A subclass sets the attributes that are only declared here."""

    kind: Literal["slices", "periods"]
    noun: str
    """The word for one of them, such as "region" or "month"."""
    names: list[str]
    values: pl.DataFrame
    """`panel, model, metric, value, n` of every slice, and `lower, upper` of those that are shown."""
    shown: list[int]
    """The panels to show, in order."""

    def __init__(self, analysis: Analysis, lineup: Lineup) -> None:
        """Average the metric over the slices, and test the models on that average and in each slice."""
        self.analysis = analysis
        self.lineup = lineup
        self.averages: dict[str, float] = {}
        """Each model's mean over the slices, the best first. Empty where that must equal its value on all rows."""
        self.tests = None
        """The tests of those means."""
        self.tests_in_each = None
        """The tests in each of the largest slices, adjusted for all of them."""
        if lineup.slices.height < 2:
            return
        metric = analysis.metric
        by = ", ".join(lineup.by)
        if not metric.per_query and not recipe_of(metric).is_mean:
            # In a struct, a null or NaN key is a slice like any other, and not a missing value.
            is_complete = lineup.slices.select(are_known(lineup, lineup.keys).all()).item()
            strata = lineup.keys if is_complete else pl.struct(lineup.keys)
            whole = analysis.prepared(lineup.unsliced(), metric)
            self.averages = by_model(ranked(whole.without_intervals().evaluate([metric], within=strata), metric))
            self.tests = analysis.test(whole, f" within {by}", within=strata)
        if metric.higher_is_better is not None:
            self.tests_in_each = analysis.test(lineup.most_populous(_MOST_TESTED_SLICES), f" in each {by}")

    @property
    def best(self) -> Lineup:
        """Only the best model, in the same slices."""
        return self.lineup.among([self.analysis.leader])

    @property
    def best_values(self) -> pl.DataFrame:
        return self.values.filter(model=self.analysis.leader)

    def page_tables(self, heading: str, names: Sequence[str]) -> list[PageTable]:
        """A row for each slice that is shown, under its name in `names`, and a column for each model."""
        size, unit = ("n_queries", "Lists") if "n_queries" in self.values else ("n", "Rows")
        shown = self.values.filter(pl.col(PANEL).is_in(self.shown))
        row_of = {(row[PANEL], row["model"]): row for row in shown.to_dicts()}
        sizes = dict(shown.group_by(PANEL).agg(pl.max(size)).iter_rows())
        repeated = [
            column(heading, self.shown, lambda panel: names[panel]),
            column(unit, self.shown, lambda panel: f"{sizes.get(panel, 0):,}"),
        ]
        columns = [
            [model, *(value_entry(row_of.get((panel, model.text))) for panel in self.shown)]
            for model in model_entries(self.analysis.drawn.models, self.analysis.palette)
        ]
        return narrow_tables(repeated, columns, 6)


class SliceBreakdown(Breakdown):
    """The slices of `by=`. Those in which the best model does worst are shown, and only they get intervals."""

    kind = "slices"

    def __init__(self, analysis: Analysis, lineup: Lineup) -> None:
        self.noun = joined(lineup.by)
        self.names = slice_names(lineup.key_table)
        metrics = [analysis.metric]
        if lineup.slices.height <= MOST_SLICES:
            values = analysis.measure(lineup, metrics, " in the slices")
            self.shown = _worst_first(values, analysis)
        else:
            values = analysis.measure(lineup.without_intervals(), metrics)
            # The extremes of many tiny slices are noise, and would crowd out those that matter.
            sizeable = values.drop_nulls("value").filter(pl.col("n") >= FEW_ROWS, model=analysis.leader)
            self.shown = _worst_first(sizeable if sizeable.height else values, analysis)[:MOST_SLICES]
            is_shown = pl.col(PANEL).is_in(self.shown)
            n_rows = sum(values.filter(is_shown)["n"])
            bounded = analysis.measure(lineup.only(self.shown), metrics, " in the slices", n_rows)
            values = pl.concat([bounded, values.filter(~is_shown)], how="diagonal")
        self.values = values.sort(PANEL, maintain_order=True)
        super().__init__(analysis, lineup)


class PeriodBreakdown(Breakdown):
    """The periods of `time=`, all shown in time order. `every` is their length, or None if each is a single time."""

    kind = "periods"

    def __init__(self, analysis: Analysis, lineup: Lineup, every: Span | None) -> None:
        self.noun = _PERIOD_NOUNS.get(str(every), "period")
        self.names = _period_names(lineup.key_table.to_series(), every, self.noun)
        # A band is about its own period as it was, so it does not allow for time. A single day could not anyway.
        self.values = analysis.measure(lineup.with_units(time=None), [analysis.metric], " in the periods")
        self.shown = lineup.slices[PANEL].to_list()
        super().__init__(analysis, lineup)


def are_known(lineup: Lineup, columns: Sequence[str | pl.Expr]) -> pl.Expr:
    """Whether a row has neither a null nor a NaN in any of these columns."""
    return pl.all_horizontal(~Elements.if_nested(lineup.request.values(column)).is_missing for column in columns)


def _worst_first(values: pl.DataFrame, analysis: Analysis) -> list[int]:
    """The panels, from the best model's worst value to its undefined values. Without a direction, in their order."""
    panels = values.select(pl.col(PANEL).unique().sort())
    if (higher_is_better := analysis.metric.higher_is_better) is not None:
        panels = panels.join(values.filter(model=analysis.leader), on=PANEL, how="left")
        panels = panels.sort("value", PANEL, descending=[not higher_is_better, False], nulls_last=True)
    return panels[PANEL].to_list()


def _period_names(starts: pl.Series, every: Span | None, noun: str) -> list[str]:
    """Each period as people would name it, such as "March 2024" or "the week from 2024-03-04"."""
    if pattern := _PERIOD_FORMATS.get(str(every)):
        # Polars would read a name such as `^day$` as a pattern.
        return starts.alias("start").dt.strftime(pattern).to_list()
    if isinstance(every, int | float):
        return [f"{starts.name} {start:,.14g}\u2013{start + every:,.14g}" for start in starts]
    names = slice_names(starts.to_frame())
    if every not in (None, "1d"):
        return [f"the {noun} from {name}" for name in names]
    return [f"{starts.name} {name}" for name in names] if starts.dtype.is_numeric() else names
