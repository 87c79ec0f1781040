"""The charts that suit each kind of prediction."""

from collections.abc import Mapping
from typing import Any

from plframe_eval import plot
from plframe_eval.plot.scored import Scored
from plframe_eval.reporting.page import Section
from plframe_eval.reporting.task import Choice


def figure_sections(scored: Scored, choice: Choice, bands: Mapping[str, Any]) -> list[Section]:
    """`bands` has the options of the ROC and precision-recall bands; it is empty for none."""
    rows = scored.query, scored.truth, scored.scores
    options: dict[str, Any] = {"by": scored.model_key, **scored.reading}
    if choice.task == "regression":
        lead = "A good model's errors scatter evenly around zero, whatever it predicts."
        return [Section("Errors", lead, charts=[plot.residuals(*rows, **options)])]
    sections, banded = [], {**options, **bands}
    if choice.predictions != "label":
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
    charts = []
    if choice.task == "multiclass" or choice.predictions == "label" or choice.threshold is not None:
        charts.append(plot.confusion(*rows, threshold=choice.threshold, **options))
    if choice.task == "binary" and choice.predictions != "label":
        charts.append(plot.thresholds(*rows, threshold=choice.threshold, **options))
    lead = "Each row is given the class with the highest score." if scored.has_classes else ""
    return [*sections, Section("Decisions", lead, charts=charts)]
