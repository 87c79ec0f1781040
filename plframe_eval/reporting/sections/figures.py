"""The charts that suit each kind of prediction, and what is said of those that do not."""

from collections.abc import Iterator, Sequence
from typing import Any

from plframe_eval import plot
from plframe_eval.diagnosis.problem import Choice
from plframe_eval.diagnosis.scored import Scored
from plframe_eval.metrics import Metric
from plframe_eval.plot.parts.wording import in_sentence
from plframe_eval.reporting.page import Section

MOST_DRAWN = 12
"""How many models a page's charts show: as many as have a colour of their own."""
# Bands hide the lines of many models, and are thinner than a line for many rows.
_MOST_BANDS, _MOST_BANDED_ROWS = 3, 20_000


def figure_sections(scored: Scored, choice: Choice, n_rows: int) -> tuple[list[Section], list[str]]:
    """The sections, and a note for each thing that they lack."""
    rows = scored.query, scored.truth, scored.scores
    options: dict[str, Any] = {"by": scored.model_key, **scored.reading}
    if choice.task == "regression":
        lead = "A good model's errors scatter evenly around zero, whatever it predicts."
        return [Section("Errors", lead, charts=[plot.residuals(*rows, **options)])], []
    sections, notes = [], []
    if choice.predictions != "label":
        banded = {**options, **scored.intervals}
        has_room = choice.task == "binary" and len(scored.models) <= _MOST_BANDS and n_rows <= _MOST_BANDED_ROWS
        if scored.intervals and not has_room:
            banded = options
            notes.append(
                f"Left out: bands around the curves, which a report draws for binary scores of up to {_MOST_BANDS} "
                f"models and {_MOST_BANDED_ROWS:,} rows."
            )
        lead = "ROC, precision and gain show how well the scores put the rows in order. The dashed line is chance."
        charts = [plot.roc(*rows, **banded), plot.pr(*rows, **banded)]
        if choice.task == "binary":
            charts.append(plot.gain(*rows, **options))
        else:
            lead = "Each class against the rest. The dashed line is chance."
        if choice.predictions == "probability":
            lead += " Calibration is on its diagonal where probabilities can be taken at face value."
            charts.append(plot.calibration(*rows, **options))
        sections.append(Section("Curves", lead, charts=charts, in_pairs=not scored.has_classes))
    charts, threshold = [], _threshold(choice)
    if choice.task == "multiclass" or choice.predictions == "label" or threshold is not None:
        charts.append(plot.confusion(*rows, threshold=threshold, **options))
    else:
        notes.append(
            "Left out: the confusion matrix. Scores that are not from 0 to 1 need threshold= to become labels."
        )
    if choice.task == "binary" and choice.predictions != "label":
        charts.append(plot.thresholds(*rows, threshold=threshold, **options))
    lead = "Each row is given the class with the highest score." if scored.has_classes else ""
    return [*sections, Section("Decisions", lead, charts=charts)], notes


def about_drawn(models: Sequence[str], metric: Metric, what: str = "charts") -> Iterator[str]:
    if len(models) > MOST_DRAWN:
        yield f"The {what} show the {MOST_DRAWN} best of {len(models):,} models by {in_sentence(metric.name)}."


def _threshold(choice: Choice) -> float | None:
    """The charts' threshold: the one that was given, or else the one that all the label metrics use."""
    cuts = {one.options.get("threshold", choice.threshold) for one in choice.metrics if one.takes == "label"}
    is_shared = choice.assumes_threshold and choice.task == "binary" and len(cuts) == 1
    return cuts.pop() if is_shared else choice.threshold
