"""What probabilities and predicted counts expect, against what was observed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import PANEL, Exprs, Scored
from plframe_eval.engine.request import Request
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.classes import ClassScores
from plframe_eval.inputs.readers import Numbers, Probabilities, Reader
from plframe_eval.inputs.reducer import Reducer

ALL, HIGH, LOW, TOP, TOTAL, CLASS = (
    "all rows",
    "high probabilities",
    "low probabilities",
    "top class",
    "total",
    "class ",
)
"""The parts of the rows that are checked. A class's name follows `CLASS`."""

# The chance that a report on calibrated models warns of any.
_FALSE_ALARMS = 0.005
# On enough rows every model is clearly off. This is the least that matters, as a share of the rarer outcome.
_LEAST_GAP = 0.1
# Where too few clusters or times allow no test, only a gap of all rows that is as large as this is mentioned.
_LEAST_UNTESTED_GAP = 0.4
_MOST_CLASSES = 20
_SUMS = ("size", "expected", "observed", "variance")
_FIELDS = pl.Schema(
    {"model": pl.String, "part": pl.String, **dict.fromkeys(_SUMS[:3], pl.Float64), "verdict": pl.String}
)


@dataclass(frozen=True, eq=False)
class _Part:
    """In the rows that are `inside`, the `outcome` should add up to the `expectation`."""

    inside: pl.Expr
    outcome: pl.Expr
    expectation: pl.Expr


def expected_and_observed(scored: Scored, positive_share: float | None) -> pl.DataFrame:
    """`model, part, size, expected, observed, verdict`, all weighted, of probabilities or of predicted counts.

    Binary probabilities need the `positive_share`, above and below which they are checked too: those that are too
    bold or too timid can be right on the whole. The verdict is "off", "untested" or null.
    """
    checks = []
    for model in scored.models:
        alone = scored.among([model])
        checks += [(alone, sums) for sums in _sums(alone, positive_share) if sums["size"] > 0]
    level = 1 - _FALSE_ALARMS / max(len(checks), 1)
    rows = [sums | {"verdict": _verdict(alone, sums, positive_share, level)} for alone, sums in checks]
    return pl.DataFrame(rows, _FIELDS)


def _reader(scored: Scored, source: Scored | Request, scores: Any, positive_share: float | None) -> Reader:
    weight = source.weight if isinstance(source, Request) else scored.reading.get("sample_weight")
    columns = source.truth, scores, weight, scored.reading.get("missing", "raise")
    if scored.has_classes:
        return ClassScores(*columns, probabilities=True)
    return Numbers(*columns) if positive_share is None else Probabilities(*columns, scored.reading.get("pos_label"))


def _parts(rows: Rows, positive_share: float | None) -> dict[str, _Part]:
    everywhere = rows.truth.is_not_null()
    if rows.scores is not None:
        parts = {TOP: _Part(everywhere, rows.matrix.best == rows.truth, rows.matrix.most)}
        for at, name in enumerate(rows.classes if len(rows.classes) <= _MOST_CLASSES else ()):
            parts[CLASS + name] = _Part(everywhere, rows.truth == at, rows.matrix.of_class(at))
    elif positive_share is None:
        parts = {TOTAL: _Part(everywhere, rows.truth, rows.prediction)}
    else:
        # Probabilities at about the share itself, such as a baseline's, are neither high nor low.
        margin = _LEAST_GAP * min(positive_share, 1 - positive_share)
        sides = {HIGH: rows.prediction > positive_share + margin, LOW: rows.prediction < positive_share - margin}
        parts = {
            name: _Part(inside, rows.truth, rows.prediction) for name, inside in ({ALL: everywhere} | sides).items()
        }
    return {
        name: _Part(part.inside, part.outcome.cast(pl.Float64), part.expectation.cast(pl.Float64))
        for name, part in parts.items()
    }


def _sums(alone: Scored, positive_share: float | None) -> list[dict[str, Any]]:
    """For each part of one model's rows, its `_SUMS`. The variance is for a right model and independent rows."""
    names: list[str] = []

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        parts, sums = _parts(rows, positive_share), {}
        names[:] = parts
        for at, part in enumerate(parts.values()):
            variance = rows.weight_or_one * part.expectation * (1 - part.expectation)
            terms = part.inside.cast(pl.Float64), part.expectation, part.outcome, variance
            for name, term in zip(_SUMS, terms, strict=True):
                sums[f"{name} {at}"] = rows.sum(pl.when(part.inside).then(term)).cast(pl.Float64)
        return {}, sums

    totals = alone.totals(lambda request, scores: _reader(alone, request, scores, positive_share), wanted).drop(PANEL)
    return [
        {"model": row["model"], "part": part} | {name: row[f"{name} {at}"] or 0.0 for name in _SUMS}
        for row in totals.iter_rows(named=True)
        for at, part in enumerate(names)
    ]


def _verdict(alone: Scored, sums: Mapping[str, Any], positive_share: float | None, level: float) -> str | None:
    """A part is off if its gap matters and passes two tests, of which either alone would raise false alarms.

    The model's own variance holds where the rare outcome is not in the sample. The sample's holds where rows move
    together, or where weights depend on the outcome.
    """
    expected, observed = sums["expected"], sums["observed"]
    is_share = sums["part"] != TOTAL
    if is_share and expected > sums["size"] / 2:
        expected, observed = max(sums["size"] - expected, 0), max(sums["size"] - observed, 0)
    gap = abs(observed - expected) / (max(observed, expected) or 1)
    if gap < _LEAST_GAP:
        return None
    if (
        is_share
        and _deviance(expected, observed) * expected < NormalDist().inv_cdf((1 - level) / 2) ** 2 * sums["variance"]
    ):
        return None

    dependence = {"cluster": alone.intervals.get("cluster"), **alone.timed}
    is_dependent = any(option is not None for option in dependence.values())
    bias = _bias(alone, sums["part"], positive_share, level, dependence)
    near_bound = bias["lower" if (bias["value"] or 0) > 0 else "upper"]
    if near_bound is None:
        if is_share and not is_dependent:
            return "off"
        is_of_all_rows = sums["part"] in (ALL, TOP, TOTAL)
        return "untested" if is_dependent and is_of_all_rows and gap >= _LEAST_UNTESTED_GAP else None
    reach = abs(bias["value"] - near_bound)
    if is_dependent and observed < expected:
        # A sample with too few of the clusters in which the outcome is common understates the variance as much.
        reach = reach * math.sqrt(expected / observed) if observed else math.inf
    return "off" if abs(bias["value"]) > reach else None


def _deviance(expected: float, observed: float) -> float:
    """Poisson's, which allows for the skew of rare outcomes."""
    if not (expected and observed):
        return 2 * expected
    return 2 * (observed * math.log(observed / expected) - observed + expected)


def _bias(
    alone: Scored, name: str, positive_share: float | None, level: float, dependence: Mapping[str, Any]
) -> dict[str, Any]:
    """The part's mean of expectation less outcome, with its interval."""
    reader = _reader(alone, alone, next(iter(alone.scores.values())), positive_share)
    rows = reader.read([alone.dtype_of(column) for column in reader.columns], Reducer())
    part = _parts(rows, positive_share)[name]
    error = pl.when(part.inside).then(part.expectation - part.outcome).alias("error")
    options = alone.options_for([], missing="drop", ci=level, **dependence)
    return evaluate(alone.query, pl.lit(0.0), error, metrics="bias", **options).collect().row(0, named=True)
