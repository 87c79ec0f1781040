import numpy as np
import polars as pl
import pytest

from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.request import Request, Resources
from plframe_eval.inputs.readers import Scores
from plframe_eval.uncertainty.delong import PairedAuc, variance


def statistics(frame, model, baseline, by=None, client=None):
    resources = Resources(None, None, client)
    request = Request.of(frame, "y", [model, baseline], by=by, sample_weight=None, missing="raise", resources=resources)
    rows = [
        request.survey.read(Scores(request.truth, scores, None, "raise", None)) for scores in request.models.values()
    ]
    sorts, paired = Sorts(request.survey), PairedAuc(request.survey, *rows)
    own = sorts.want(rows[0], variance)

    def compute(found):
        yield (
            sorts.run(found)
            .per_slice.select("slice", own=own)
            .hstack(paired.table(found).select("value", "baseline_value", "variance"))
        )

    return request.result(dict.fromkeys(["own", "value", "baseline_value", "variance"], pl.Float64()), compute)


def by_definition(frame, model, baseline):
    def wins(score):
        return (np.sign(np.subtract.outer(*(frame.filter(y=y)[score].to_numpy() for y in (1, 0)))) + 1) / 2

    def of_mean(pairs):
        return sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))

    first, second = wins(model), wins(baseline)
    return of_mean(first), first.mean(), second.mean(), of_mean(first - second)


@pytest.mark.parametrize(("models", "by"), [(("p", "tied"), None), (("mostly one", "p"), "third")])
def test_variances_equal_their_definition(run, scored, models, by):
    frame = scored.with_columns(pl.col("p").clip(upper_bound=0.15).alias("mostly one"), third=pl.col("user") % 3)
    result = run(statistics, frame, *models, by=by)
    slices = [frame] if by is None else frame.sort(by).partition_by(by)
    expected = [by_definition(rows, *models) for rows in slices]
    np.testing.assert_allclose(result[:, -4:].to_numpy(), expected, rtol=1e-11)


def test_one_row_of_a_class_has_no_variance():
    frame = pl.DataFrame({"y": [1, 0, 0], "a": [3, 2, 4], "b": [3, 2, 1]})
    assert statistics(frame, "a", "b").row(0) == (None, 0.5, 1.0, None)


def test_equal_scores_do_not_vary():
    frame = pl.DataFrame({"y": [1, 0, 0] * 7, "a": 0.1, "b": 3})
    assert statistics(frame, "a", "b").row(0) == (0.0, 0.5, 0.5, 0.0)
