"""The warning that a model's probabilities or counts cannot be taken at face value."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.plot.parts.wording import number, percent
from plframe_eval.reporting.measuring.calibration import ALL, CLASS, HIGH, LOW, TOP, TOTAL
from plframe_eval.reporting.page import Section
from plframe_eval.reporting.sentences import named, quoted

_MOST_DESCRIBED = 3


def calibration_section(checks: pl.DataFrame | None, models: Sequence[str], *, is_weighted: bool) -> Section:
    """A warning for each model whose `expected_and_observed` are apart, in the order of `models`."""
    if checks is None:
        return Section("")
    failed = checks.drop_nulls("verdict").sort("verdict", maintain_order=True).unique("model", keep="first")
    by_model = {check["model"]: check for check in failed.iter_rows(named=True)}
    in_order = [by_model[model] for model in models if model in by_model]
    warnings = [_warning(check, is_weighted=is_weighted) for check in in_order[:_MOST_DESCRIBED]]
    if others := [check["model"] for check in in_order[_MOST_DESCRIBED:] if check["verdict"] == "off"]:
        warnings.append(f"{named(others, 'is', 'are')} miscalibrated too.")
    return Section("", warnings=warnings, tables={"expected_and_observed": checks})


def _warning(check: Mapping[str, Any], *, is_weighted: bool) -> str:
    model, part = quoted(check["model"]), check["part"]
    expected, observed = (check[name] / check["size"] for name in ("expected", "observed"))
    if part == TOTAL:
        gap = f"the expected mean is {number(expected)}, and the observed mean is {number(observed)}"
    else:
        subject = {
            ALL: "the share of positives",
            HIGH: "where its probabilities are above the overall share, the share of positives",
            LOW: "where its probabilities are below the overall share, the share of positives",
            TOP: "the share of rows whose most probable class is right",
        }.get(part, f"the share of the class {quoted(part.removeprefix(CLASS))}")
        gap = f"{subject} is expected to be {percent(expected)}, and observed to be {percent(observed)}"
        if not is_weighted:
            gap += f" ({check['expected']:,.0f} rows against {check['observed']:,.0f})"
    if check["verdict"] == "untested":
        return f"{model} may be miscalibrated: {gap}. With so few clusters, times or splits it could be chance."
    return f"{model} is miscalibrated: {gap}. Do not take its predictions at face value."
