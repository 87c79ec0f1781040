"""The warning that a model's probabilities or predicted counts cannot be taken at face value.

Each model is checked on a few subsets of its rows, in each of which the outcomes should add up to what the predictions
expect. A `Lineup` is the models with their rows. A reader, such as `Probabilities`, applies the input rules and gives
`Rows`: the expressions of the truth, the predictions and their weighted sums.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import polars as pl

from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.classes import ClassScores
from plframe_eval.inputs.readers import Numbers, Probabilities, Reader
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.plot.parts.wording import number, percent
from plframe_eval.plot.tables.lineup import Exprs, Lineup
from plframe_eval.reporting.page import Section
from plframe_eval.reporting.sentences import quoted, with_verb

# The chance that a report on calibrated models warns of any.
_FALSE_ALARMS = 0.005
# On enough rows every model is clearly off. This is the least gap that matters, as a share of the rarer outcome.
_LEAST_GAP = 0.1
# Where too few clusters or times allow no test, only a gap on all rows that is as large as this is mentioned.
_LEAST_UNTESTED_GAP = 0.4
_MOST_CLASSES = 20
_MOST_DESCRIBED = 3
# The subsets of probabilities, besides one for each class, and what is counted in them. Counts have only "total".
_SUBJECTS = {
    "all rows": "the share of positives",
    "high probabilities": "where its probabilities are above the overall share, the share of positives",
    "low probabilities": "where its probabilities are below the overall share, the share of positives",
    "top class": "the share of rows whose most probable class is right",
}
_SUMS = ("size", "expected", "observed", "variance")
_FIELDS = {"model": str, "part": str, "size": float, "expected": float, "observed": float, "verdict": str}


class _Subset(NamedTuple):
    """In the rows that are `inside`, the `outcome` should add up to the `expectation`."""

    inside: pl.Expr
    outcome: pl.Expr
    expectation: pl.Expr


class _SubsetSums(NamedTuple):
    """The weighted sums of one subset, named `part`, of the rows of the `lineup`'s one model."""

    lineup: Lineup
    part: str
    subset: _Subset
    size: float
    expected: float
    observed: float
    variance: float
    """Of the observed sum, if the model is right and the rows are independent."""


def calibration_section(lineup: Lineup, best_first: Sequence[str], positive_share: float | None) -> Section:
    """A warning for each model whose expected and observed sums are apart, in the order of `best_first`.

    Binary probabilities need the `positive_share`, above and below which they are checked too: those that are too
    bold or too timid can be right on the whole. Predicted counts have None.
    """
    checks = [sums for model in lineup.models for sums in _sums(lineup.among([model]), positive_share) if sums.size > 0]
    level = 1 - _FALSE_ALARMS / max(len(checks), 1)
    rows = [
        (*sums.lineup.models, sums.part, sums.size, sums.expected, sums.observed, _verdict(sums, level))
        for sums in checks
    ]
    table = pl.DataFrame(rows, _FIELDS, orient="row")
    # Each model is described by its first subset that is "off", or else by its first that is "untested".
    failed = table.drop_nulls("verdict").sort("verdict", maintain_order=True)
    worst = [row for model in best_first for row in failed.filter(model=model).head(1).rows()]
    warnings = [_warning(*row, is_weighted=lineup.request.weight is not None) for row in worst[:_MOST_DESCRIBED]]
    if others := [model for model, *_, verdict in worst[_MOST_DESCRIBED:] if verdict == "off"]:
        warnings.append(f"{with_verb(others, 'is', 'are')} miscalibrated too.")
    return Section(warnings=warnings, tables={"expected_and_observed": table})


def _sums(lineup: Lineup, positive_share: float | None) -> Iterator[_SubsetSums]:
    """The sums of each subset of the one model's rows, from one pass."""
    request = lineup.request
    reader: Callable[..., Reader] = Numbers if positive_share is None else Probabilities
    if request.by_class:
        reader = partial(ClassScores, probabilities=True)
    # These expressions read the rows as they are, so that `_verdict` can hand a subset to `evaluate`.
    plain = reader(request.truth, *request.models.values(), request.weight, request.missing, lineup.pos_label)
    subsets = _subsets(plain.read(list(map(request.dtype, plain.columns)), Reducer()), positive_share)

    def wanted(rows: Rows) -> tuple[Exprs, Exprs]:
        sums = {}
        for part, (inside, outcome, expectation) in _subsets(rows, positive_share).items():
            terms = inside.cast(pl.Float64), expectation, outcome, rows.weight_or_one * expectation * (1 - expectation)
            for name, term in zip(_SUMS, terms, strict=True):
                sums[f"{name} {part}"] = rows.sum(pl.when(inside).then(term))
        return {}, sums

    for totals in lineup.totals(reader, wanted).to_dicts():
        for part, subset in subsets.items():
            yield _SubsetSums(lineup, part, subset, *(totals[f"{name} {part}"] or 0.0 for name in _SUMS))


def _subsets(rows: Rows, positive_share: float | None) -> dict[str, _Subset]:
    """The subsets on which to check predictions of this kind, by name."""

    def subset(outcome: pl.Expr, expectation: pl.Expr) -> _Subset:
        return _Subset(rows.truth.is_not_null(), outcome.cast(pl.Float64), expectation.cast(pl.Float64))

    if rows.scores is not None:
        subsets = {"top class": subset(rows.matrix.best == rows.truth, rows.matrix.most)}
        for position, name in enumerate(rows.classes if len(rows.classes) <= _MOST_CLASSES else ()):
            subsets[f"class {name}"] = subset(rows.truth == position, rows.matrix.of_class(position))
        return subsets
    all_rows = subset(rows.truth, rows.prediction)
    if positive_share is None:
        return {"total": all_rows}
    # Probabilities at about the share itself, such as a baseline's, are neither high nor low.
    margin = _LEAST_GAP * min(positive_share, 1 - positive_share)
    return {
        "all rows": all_rows,
        "high probabilities": all_rows._replace(inside=rows.prediction > positive_share + margin),
        "low probabilities": all_rows._replace(inside=rows.prediction < positive_share - margin),
    }


def _verdict(sums: _SubsetSums, level: float) -> str | None:
    """The verdict: "off" if the gap matters and passes two tests, "untested" if it cannot be tested, or None.

    Either test alone would raise false alarms. The model's own variance holds where the rare outcome is not in the
    sample. The sample's variance holds where rows move together, or where weights depend on the outcome.
    """
    expected = sums.expected
    observed = sums.observed
    is_share = sums.part != "total"
    if is_share and expected > sums.size / 2:
        # The gap is judged on the rarer outcome.
        expected = max(sums.size - expected, 0)
        observed = max(sums.size - observed, 0)
    gap = abs(observed - expected) / (max(observed, expected) or 1)
    z = NormalDist().inv_cdf((1 - level) / 2)
    # The first test, by the model's own variance. A Poisson count's is `expected`, so the deviance is scaled by that.
    could_be_chance = is_share and _poisson_deviance(expected, observed) * expected < z**2 * sums.variance
    if gap < _LEAST_GAP or could_be_chance:
        return None

    # The second test, by the sample's variance: the interval of the subset's mean error must leave out 0.
    request = sums.lineup.request
    dependence = sums.lineup.dependence
    is_dependent = any(column is not None for column in dependence.values())
    error = pl.when(sums.subset.inside).then(sums.subset.expectation - sums.subset.outcome).alias("error")
    reading: dict[str, Any] = request.reading | {"missing": "drop"}
    mean_error = evaluate(request.query, pl.lit(0.0), error, metrics="bias", ci=level, **dependence, **reading)
    bias, lower, upper = mean_error.collect()["value", "lower", "upper"].row(0)
    near_bound = lower if (bias or 0) > 0 else upper
    if near_bound is None:
        if not is_dependent:
            return "off" if is_share else None
        return "untested" if sums.part in ("all rows", "top class", "total") and gap >= _LEAST_UNTESTED_GAP else None
    margin = abs(bias - near_bound)
    if is_dependent and observed < expected:
        # A sample with too few of the clusters in which the outcome is common understates the variance as much.
        margin = margin * math.sqrt(expected / observed) if observed else math.inf
    return "off" if abs(bias) > margin else None


def _poisson_deviance(expected: float, observed: float) -> float:
    """A squared distance between two counts that allows for the skew of rare outcomes."""
    if not (expected and observed):
        return 2 * expected
    return 2 * (observed * math.log(observed / expected) - observed + expected)


def _warning(
    model: str, part: str, size: float, expected: float, observed: float, verdict: str, *, is_weighted: bool
) -> str:
    """The sentence on one row of the table of expected and observed sums."""
    if part == "total":
        gap = f"the expected mean is {number(expected / size)}, and the observed mean is {number(observed / size)}"
    else:
        subject = _SUBJECTS.get(part, f"the share of the class {quoted(part.removeprefix('class '))}")
        gap = f"{subject} is expected to be {percent(expected / size)}, and observed to be {percent(observed / size)}"
        if not is_weighted:
            gap += f" ({expected:,.0f} rows against {observed:,.0f})"
    if verdict == "untested":
        return f"{quoted(model)} may be miscalibrated: {gap}. With so few clusters, times or splits it could be chance."
    return f"{quoted(model)} is miscalibrated: {gap}. Do not take its predictions at face value."
