"""The table of metrics, with the report's verdict and its warnings about them."""

from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval.diagnosis.problem import Choice
from plframe_eval.errors import counted, show
from plframe_eval.metrics.declaration import Metric, accepted_options
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import in_sentence, level, percent
from plframe_eval.reporting.measuring.breakdowns import FEW_ROWS
from plframe_eval.reporting.measuring.evidence import MOST_DRAWN, Evidence
from plframe_eval.reporting.page import Section
from plframe_eval.reporting.sections.cautions import about_classes, about_raw_class_scores, about_values, comparable
from plframe_eval.reporting.sections.tables import (
    metric_tables,
)
from plframe_eval.reporting.sentences import joined, quoted, reason
from plframe_eval.uncertainty.confidence import TITLES

# A metric's own options that part its value from the same figure in a chart.
_AGAINST_CHARTS = ("pos_label", "inclusive", "max_fpr", "n_bins", "strategy", "top")


def metric_section(found: Evidence, palette: Palette, units: Sequence[str]) -> Section:
    """The section. `units` names the columns of `cluster=`."""
    choice, values, classes = found.choice, found.values, found.classes
    lead = " ".join([*_lead(choice, found.ci), *about_drawn(found.models, found.first, "charts and slices")])
    used = dict(values.select("model", "n").iter_rows())
    warnings = list(_about_rows(found.sizes, used, choice, has_classes=classes is not None))
    if classes is not None and classes.height:
        warnings += about_classes(classes, values, found.target)
    trusted = choice.metrics
    if choice.task == "multiclass" and choice.predictions == "score":
        trusted = comparable(choice.metrics)
        lead = f"{lead} {about_raw_class_scores(choice.metrics)}".strip()
        warnings += filter(None, [about_raw_class_scores([found.first])])
    warnings += about_values(values, trusted, classes, found.target)
    notes = [*_dropped(found.sizes, used, choice), *_undefined(values), *_methods(found, units)]
    tables = metric_tables(values, found.models, choice.metrics, palette)
    return Section("Metrics", lead, tables, warnings=warnings, notes=notes, tables={"metrics": values})


def about_drawn(models: Sequence[str], metric: Metric, what: str = "charts") -> Iterator[str]:
    """A sentence on the models that are drawn, if they are not all."""
    if len(models) > MOST_DRAWN:
        yield f"The {what} show the {MOST_DRAWN} best of {len(models):,} models by {in_sentence(metric.name)}."


def _lead(choice: Choice, ci: float | None) -> Iterator[str]:
    if ci is not None:
        yield f"Under the values are their {level(ci)} intervals."
    deciding = [one for one in choice.metrics if one.takes in ("label", None) or "threshold" in accepted_options(one)]
    cuts = {
        one.name: one.options.get("threshold", choice.threshold_for(one))
        for one in deciding
        if "threshold" in one.options or not one.has_cut
    }
    for cut in dict.fromkeys(cuts.values()):
        which = joined((in_sentence(name) for name in cuts if cuts[name] == cut), 10)
        if cut not in (None, 0.5) and cut == choice.threshold and choice.assumes_threshold:
            yield (
                f"No threshold was given, and 0.5 does not suit so rare a class. For {which}, a row is flagged if its "
                f"probability is at least {cut}, the share of positives."
            )
        elif cut is not None:
            yield f"For {which}, the threshold is {cut}."
        elif choice.threshold is not None:
            yield f"For {which}, the scores are taken as they are."
    for one in choice.metrics:
        if own := [f"{name}={show(one.options[name])}" for name in _AGAINST_CHARTS if name in one.options]:
            yield f"For {in_sentence(one.name)}, {joined(own)} was set, which does not reach the charts."
    if choice.task == "binary" and choice.predictions == "score" and not deciding and choice.threshold is None:
        yield "The scores are not probabilities and no threshold was given, so only their order is judged."
    if choice.task == "ranking":
        yield "Each value is a mean over the lists that hold something relevant."
    if choice.average is not None:
        yield "Metrics of one class against the rest are averaged, with every class counting alike."


def _about_rows(given: dict[str, int], used: dict[str, int], choice: Choice, *, has_classes: bool) -> Iterator[str]:
    most = max(used.values(), default=0)
    if most == 0:
        yield "There are no rows to judge."
    elif most < FEW_ROWS and not has_classes:
        yield f"There is little to go on in {counted(most, 'row')}. Other rows could give very different numbers."
    if choice.task == "ranking":
        return
    if len(set(used.values())) > 1:
        yield (
            f"The models were scored on different rows, from {min(used.values()):,} to {most:,} of them, so their "
            "values are not like for like."
        )
    elif most and (kept := most / max(given.values())) < 0.9:
        yield f"{percent(1 - kept)} of the rows were dropped for missing values. The rest may not be typical."


def _dropped(given: dict[str, int], used: dict[str, int], choice: Choice) -> Iterator[str]:
    if choice.task == "ranking":
        yield "A relevant item that a model did not score counts as missed."
        return
    models: dict[int, list[str]] = {}
    for model, size in given.items():
        models.setdefault(size - used[model], []).append(model)
    if set(models) <= {0}:
        yield "No row was dropped."
    for count, names in models.items():
        if count:
            which = "" if len(models) == 1 else f" for {joined(map(quoted, names))}"
            yield f"Dropped for a missing value{which}: {counted(count, 'row')}."


def _undefined(values: pl.DataFrame) -> Iterator[str]:
    has_value, is_bounded = pl.col("value").is_not_null(), pl.col("lower").is_not_null()
    kinds = {"Undefined on these rows, as with one class only or no row called positive": ~has_value}
    for method in values.filter(has_value, ~is_bounded)["method"].drop_nulls().unique(maintain_order=True):
        kinds[f"No interval ({reason(pl.Series([method]))})"] = has_value & ~is_bounded & (pl.col("method") == method)
    kinds["Undefined in some resamples, which the interval leaves out"] = is_bounded & (pl.col("n_undefined") > 0)
    for kind, applies in kinds.items():
        found = values.filter(applies).group_by("metric", maintain_order=True).agg("model")
        everyone = values["model"].n_unique()
        parts = [
            in_sentence(metric) + ("" if len(models) == everyone else f" of {joined(map(quoted, models))}")
            for metric, models in found.iter_rows()
        ]
        if parts:
            yield f"{kind}: {'; '.join(parts)}."


def _methods(found: Evidence, units: Sequence[str]) -> Iterator[str]:
    values = found.values
    names = pl.col("metric").unique(maintain_order=True)
    by_method = values.drop_nulls("lower").group_by("method", maintain_order=True).agg(names)
    if uses := [f"{TITLES[method]} for {joined(map(in_sentence, own), 10)}" for method, own in by_method.iter_rows()]:
        allowances = [f"The rows of each {joined(map(quoted, units))} count as one unit."] * bool(units)
        if found.periods is not None:
            time = quoted(found.periods.keys.columns[0])
            allowances.append(
                f"Rows that are near in {time} may move together."
                if found.allows_for_time
                else f"There are too few values of {time} to allow for time, so they are about these periods alone."
            )
        assumed = (
            " ".join(allowances) or f"They assume independent {'lists' if 'n_queries' in values.columns else 'rows'}."
        )
        yield f"Intervals come from {'; '.join(uses)}. {assumed}"
