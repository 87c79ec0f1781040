"""The slices that the user named with `by=`, and the weak slices that a search of `over=` found.

A slice is *weak* if the best model, the `leader` of the `Analysis`, does worse there than its own predictions lead one
to expect. Its `fault` says in what way, and its `excess` by how much. A slice that is only worse than the other rows
may be harder for any model. The `SliceBreakdown` has the ranking metric in each slice, whose number is `panel`.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from plframe_eval import plot
from plframe_eval.diagnosis.gaps import gap_to_rest
from plframe_eval.diagnosis.weakness.named_slices import has_keys, weakest_slice
from plframe_eval.diagnosis.weakness.weak_slices import search_slices
from plframe_eval.errors import counted
from plframe_eval.inputs.columns import name_of
from plframe_eval.metrics.declaration import Metric, title_of
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.plot.parts.wording import in_sentence, number, percent
from plframe_eval.plot.tables.lineup import PANEL, Lineup
from plframe_eval.reporting.analysis import FEW_ROWS, Analysis
from plframe_eval.reporting.breakdowns import MOST_SLICES, SliceBreakdown
from plframe_eval.reporting.page import Bullets, Entry, PageTable, Section, SectionPart, figures
from plframe_eval.reporting.page_tables import column, difference_column
from plframe_eval.reporting.sentences import all_quoted, joined, quoted
from plframe_eval.uncertainty.confidence import Confidence

_MOST_DRAWN_MODELS = 4
# A search needs enough rows for a slice and for the rest, in each of two halves.
_FEWEST_SEARCHED = 4 * FEW_ROWS
# The level of a search that was asked for without intervals.
_SEARCH_LEVEL = 0.95
_FAULTS = {
    "more loss": "their log loss is {} more than they themselves expect",
    "less loss": "they are too timid, and their log loss is {} less than they themselves expect",
    "too high": "on average they are {} too high",
    "too low": "on average they are {} too low",
}


def slice_section(analysis: Analysis, slices: SliceBreakdown) -> Section:
    """The ranking metric in the slices, from the best model's worst slice on."""
    lineup = slices.lineup
    by = ", ".join(lineup.by)
    points = list(_left_out(slices, analysis.metric))
    parts: list[SectionPart] = [Bullets(points)] if points else []
    parts += slices.page_tables(by, slices.names)
    notes = []
    if len(lineup.models) <= _MOST_DRAWN_MODELS:
        shown = pl.concat(slices.values.filter(panel=panel) for panel in slices.shown)
        # A trailing space keeps a key called "value" apart from the results.
        keys = lineup.key_table[shown[PANEL]].rename(lambda name: f"{name} ")
        parts.append(figures(untitled(plot.metrics(keys.hstack(shown.drop(PANEL)), max_slices=MOST_SLICES))))
    else:
        notes.append(f"Left out: the chart of the slices, which has room for {_MOST_DRAWN_MODELS} models.")

    lead = f"{title_of(analysis.metric.name)} by {by}"
    summary = []
    if analysis.metric.higher_is_better is not None:
        lead += f", worst first for {quoted(analysis.leader)}" if len(lineup.models) > 1 else ", worst first"
        if confidence := lineup.confidence:
            summary = _about_weakest(analysis, slices, confidence) or _about_worst(analysis, slices, confidence)
        if not summary and len(slices.names) > 1:
            lead += ". Some slice must come first, and that one was not shown to be worse than the rest"
    return Section(
        "Slices", f"{lead}.", parts, summary, notes=notes, tables={"slices": lineup.with_keys(slices.values)}
    )


def weak_section(analysis: Analysis) -> Section:
    """The conditions on the columns of `over=` under which the best model is clearly weak."""
    best = analysis.best
    metric = analysis.weakness_metric
    table = search_slices(analysis.request_for(best, metric), best.confidence or Confidence(_SEARCH_LEVEL))
    tables = {"weak_slices": table.drop("fault", "excess")}
    searched = list(dict.fromkeys(map(name_of, best.carried("over"))))
    model = quoted(analysis.leader)
    if max(analysis.values.filter(model=analysis.leader)["n"]) < _FEWEST_SEARCHED:
        note = f"Left out: the search for weak slices, which takes {_FEWEST_SEARCHED} rows at least."
        return Section(notes=[note], tables=tables)
    if table.is_empty():
        title = in_sentence(metric.name)
        summary = f"A search of {joined(searched)} found no slice in which {model} is clearly weak, by its {title}."
        return Section(summary=[summary], tables=tables)

    columns = [
        [Entry("Rows where"), *(Entry(condition, style="code") for condition in table["slice"])],
        column("Share of rows", table["share"], percent),
        column(title_of(metric.name), table["value"]),
        column("On the rest", table["rest_value"]),
        difference_column(Entry("Difference"), table),
    ]
    worst = table.row(0, named=True)
    where = (
        f"where {_in_words(worst['slice'])}: in that {percent(worst['share'])} of the rows {_evidence(worst, metric)}"
    )
    if worst["fault"] is None:
        summary = f"{model} gets clearly poorer results {where}. Those rows may be harder for any model."
        standard = "on the other rows"
    else:
        summary = f"{model} does worst {where}.{_about_noise(metric)}"
        standard = "its own predictions lead one to expect"
    lead = (
        f"Where {model} does clearly worse than {standard}, by a search of {joined(searched, 12)}. The slices were "
        "found on one half of the rows and are measured on the other, so the search's luck is not in their figures. "
        "They may overlap."
    )
    return Section("Weak slices", lead, [PageTable(columns)], [summary], tables=tables)


def _about_weakest(analysis: Analysis, slices: SliceBreakdown, confidence: Confidence) -> list[str]:
    """A sentence on the named slice that is most surely weak, if one clearly is."""
    metric = analysis.weakness_metric
    if analysis.needs_bootstrap(metric):
        return []
    weak = weakest_slice(
        analysis.request_for(slices.best, metric), slices.lineup.slices.drop(PANEL), confidence, FEW_ROWS
    )
    if weak is None:
        return []
    return [
        f"For {quoted(analysis.leader)}, the weakest slice by {', '.join(slices.lineup.by)} is "
        f"{quoted(slices.names[weak['position']])}: in those {counted(weak['n'], 'row')} {_evidence(weak, metric)}."
        f"{_about_noise(metric)}"
    ]


def _about_worst(analysis: Analysis, slices: SliceBreakdown, confidence: Confidence) -> list[str]:
    """A sentence on the slice whose value is most surely the worst, if it is clearly worse than the other rows'."""
    metric = analysis.metric
    sizeable = slices.best_values.filter(pl.col("n") >= FEW_ROWS).drop_nulls("value")
    hopeful_bound = "upper" if metric.higher_is_better else "lower"
    surely_worst_first = sizeable.drop_nulls("lower").sort(analysis.sign * pl.col(hopeful_bound), maintain_order=True)
    if surely_worst_first.is_empty():
        return []
    panel = surely_worst_first[PANEL][0]
    best = slices.best
    inside = has_keys(best.slices[best.keys][panel])

    def test(lineup: Lineup) -> dict[str, Any] | None:
        assert lineup.confidence
        return gap_to_rest(analysis.request_for(lineup, metric), inside, lineup.confidence)

    # Bonferroni's method allows for all the slices among which this one was picked.
    strict = best.with_confidence(level=1 - (1 - confidence.level) / sizeable.height)
    gap = analysis.if_affordable(test, strict, "the test of the worst slice", sum(best.slices["n"]))
    if gap is None or gap["lower"] is None or analysis.sign * gap[hopeful_bound] >= 0:
        return []
    return [
        f"The {in_sentence(metric.name)} of {quoted(analysis.leader)} is {number(gap['value'])} where "
        f"{', '.join(best.by)} is {quoted(slices.names[panel])}, against {number(gap['rest_value'])} in the rest. "
        "That is more than chance, but those rows may be harder for any model."
    ]


def _about_noise(metric: Metric) -> str:
    """A caveat for predicted numbers. They do not say how far the truth scatters, so noise looks like weakness."""
    return " Those rows may be noisier for any model." if metric.takes == "number" else ""


def _evidence(weak: Mapping[str, Any], metric: Metric) -> str:
    """A clause with the figures that show a slice to be weak."""
    clause = (
        f"its {in_sentence(metric.name)} is {number(weak['value'])}, against {number(weak['rest_value'])} in the rest"
    )
    if metric.takes == "probability" and weak["excess"] is not None:
        clause += f", and its probabilities are off: {_FAULTS[weak['fault']].format(number(weak['excess']))}"
    return clause


def _in_words(condition: str) -> str:
    """A condition in SQL, as it reads in a sentence."""

    def plain(token: re.Match[str]) -> str:
        text = token[0]
        quote = text[0]
        if quote not in "\"'":
            return {">=": "≥", "<=": "≤"}.get(text, text.lower())
        inner = text[1:-1].replace(2 * quote, quote)
        return inner if quote == '"' else quoted(inner)

    # A token is a column's name in double quotes, a value in single quotes, a comparison, or a keyword.
    return re.sub(r""""(?:[^"]|"")*"|'(?:[^']|'{2})*'|[<>]=|\b[A-Z]{2,}\b""", plain, condition)


def _left_out(slices: SliceBreakdown, metric: Metric) -> Iterator[str]:
    """Sentences on the slices that are not shown, and on those in which the best model has no value."""
    values = slices.best_values
    defined = values.drop_nulls("value")
    if len(slices.shown) < len(slices.names):
        yield (
            f"Shown: {len(slices.shown)} of {counted(len(slices.names), 'slice')}. "
            "Among so many, the worst owe some of their place to chance."
        )
        n_small = sum(defined["n"] < FEW_ROWS)
        if 0 < n_small < defined.height:
            yield f"Left out for having fewer than {FEW_ROWS} rows: {counted(n_small, 'slice')}."
    if undefined := [slices.names[panel] for panel in values.filter(pl.col("value").is_null())[PANEL]]:
        examples = f"{':' if len(undefined) <= 3 else ', such as'} {all_quoted(undefined[:3])}"
        yield f"{title_of(metric.name)} is undefined in {counted(len(undefined), 'slice')}{examples}."
