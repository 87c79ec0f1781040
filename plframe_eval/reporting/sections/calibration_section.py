"""The warning that a model's probabilities or predicted counts cannot be taken at face value.

Each model is checked on a few subsets of its rows, in each of which the outcomes should add up to what the predictions
expect. A `Lineup` is the models with their rows. A reader, such as `Probabilities`, applies the input rules and gives
`Rows`: the expressions of the truth, the predictions and their weighted sums.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from plframe_eval.evaluation import calibration_test, evaluate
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
_SUMS = ("size", "expected", "observed")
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


def calibration_section(lineup: Lineup, best_first: Sequence[str], positive_share: float | None) -> Section:
    """A warning for each model whose expected and observed sums are apart, in the order of `best_first`.

    Binary probabilities need the `positive_share`, above and below which they are checked too: those that are too
    bold or too timid can be right on the whole. Predicted counts have None.
    """
    checks = [sums for model in lineup.models for sums in _sums(lineup.among([model]), positive_share) if sums.size > 0]
    alpha = _FALSE_ALARMS / max(len(checks), 1)
    rows = [
        (*sums.lineup.models, sums.part, sums.size, sums.expected, sums.observed, _verdict(sums, alpha))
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
    # These expressions read the rows as they are, so that `_verdict` can hand a subset to `calibration_test`.
    plain = reader(request.truth, *request.models.values(), request.weight, request.missing, lineup.pos_label)
    subsets = _subsets(plain.read(list(map(request.dtype, plain.columns)), Reducer()), positive_share)

    def wanted(rows: Rows) -> tuple[Exprs, Exprs]:
        sums = {}
        for part, (inside, outcome, expectation) in _subsets(rows, positive_share).items():
            terms = inside.cast(pl.Float64), expectation, outcome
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


def _verdict(sums: _SubsetSums, alpha: float) -> str | None:
    """The verdict: "off" if the gap matters and is significant at `alpha`, "untested" if it has no test, or None."""
    expected = sums.expected
    observed = sums.observed
    is_share = sums.part != "total"
    if is_share and expected > sums.size / 2:
        # The gap is judged on the rarer outcome.
        expected = max(sums.size - expected, 0)
        observed = max(sums.size - observed, 0)
    gap = abs(observed - expected) / (max(observed, expected) or 1)
    if gap < _LEAST_GAP:
        return None
    is_off = _is_share_off(sums, alpha) if is_share else _is_total_off(sums, alpha)
    if is_off is not None:
        return "off" if is_off else None
    return "untested" if sums.part in ("all rows", "top class", "total") and gap >= _LEAST_UNTESTED_GAP else None


def _is_share_off(sums: _SubsetSums, alpha: float) -> bool | None:
    """Whether `calibration_test` rejects the subset's probabilities. None if the clusters or times allow no test."""
    request = sums.lineup.request
    are_plain = request.weight is None and not any(column is not None for column in sums.lineup.dependence.values())
    if are_plain and _most_p_value(sums.expected, sums.observed) < alpha:
        return True
    inside, outcome, expectation = sums.subset
    # Probabilities by class may exceed 1 by rounding.
    probability = pl.when(inside).then(expectation.clip(0, 1)).alias("probability")
    options: dict[str, Any] = request.reading | sums.lineup.dependence | {"missing": "drop"}
    p_value = calibration_test(request.query, outcome == 1, probability, **options).collect()["p_value"].item()
    return None if p_value is None else p_value < alpha


def _most_p_value(expected: float, observed: float) -> float:
    """Chernoff's bound on the exact test's p-value. On many rows it settles the test without another pass over them."""
    if expected <= 0:
        return 1.0
    surprise = expected - observed + (observed * (math.log(observed) - math.log(expected)) if observed else 0)
    return 2 * math.exp(-surprise)


def _is_total_off(sums: _SubsetSums, alpha: float) -> bool | None:
    """Whether the interval of the predicted counts' bias leaves out 0. None if the clusters or times allow none."""
    request = sums.lineup.request
    dependence = sums.lineup.dependence
    is_dependent = any(column is not None for column in dependence.values())
    error = (sums.subset.expectation - sums.subset.outcome).alias("error")
    options: dict[str, Any] = request.reading | dependence | {"missing": "drop"}
    mean_error = evaluate(request.query, pl.lit(0.0), error, metrics="bias", ci=1 - alpha, **options)
    bias, lower, upper = mean_error.collect()["value", "lower", "upper"].row(0)
    near_bound = lower if (bias or 0) > 0 else upper
    if near_bound is None:
        return None if is_dependent else False
    margin = abs(bias - near_bound)
    if is_dependent and sums.observed < sums.expected:
        # A sample with too few of the clusters in which the counts are high understates the variance as much.
        margin = margin * math.sqrt(sums.expected / sums.observed) if sums.observed else math.inf
    return bool(abs(bias) > margin)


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
