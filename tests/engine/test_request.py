from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.request import Request, Resources

ROWS = pl.DataFrame(
    {"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.3, 0.1], "town": ["b", "a", "b", "b"], "user": [1, 2, None, 3]}
)


def sizes(request):
    return request.counts().rows()


def test_a_request_is_sliced_and_filtered_again_by_its_own_expressions():
    request = Request.of(ROWS.lazy(), "y", "s", by="town")
    score = request.models["s"]
    assert sizes(request) == [("a", 1), ("b", 3)]
    assert sizes(request.filtered(score > 0.5)) == [("a", 1), ("b", 1)]
    assert sizes(request.sliced(request.truth).filtered(score > 0.2)) == [(0, 1), (1, 2)]
    assert sizes(request.sliced(None)) == [(4,)]
    assert sizes(request) == [("a", 1), ("b", 3)]


def test_a_pass_reads_only_the_columns_that_the_fields_mention():
    request = Request.of(ROWS, "y", "s", carried={"over": ["town", "user"]})
    assert len(request.survey.schema) == 4
    assert replace(request, carried={}).run().workers.held_rows().width == 2


def test_only_units_follow_the_rule_for_missing_values():
    request = Request.of(ROWS, "y", "s", carried={"over": "user"})
    request.run()
    with pytest.raises(pe.InputError, match='"user" has 1 missing value'):
        request.grouped(cluster=request.named(request.carried["over"])).run()
    dropping = replace(request, missing="drop").grouped(cluster=request.carried["over"])
    assert dropping.query.select(dropping.truth).collect()["y"].to_list() == [1, 0, None, 0]
    assert request.query.select(request.truth).collect()["y"].to_list() == [1, 0, 1, 0]


def test_a_request_needs_no_truth_but_a_metric_of_errors_does():
    request = Request.of(ROWS, carried={"columns": "town"})
    assert (request.models, request.schema.dtypes()) == ({}, [pl.String])
    for truth, message in (None, "needs the true values"), (..., "got ellipsis"):
        with pytest.raises(pe.InputError, match=message):
            pe.evaluate(ROWS, truth, "s", metrics="mae")


@pytest.mark.parametrize("name", ["*", "^s$"])
@pytest.mark.parametrize("options", [{}, {"ci": 0.9}])
def test_a_score_named_like_a_pattern_takes_every_route(scored, name, options):
    metrics = ["brier", "roc_auc", "spearman", "d2_absolute_error", pe.metric("calibration_error", strategy="quantile")]
    metrics.append(pe.metric("expected_cost", cost_fp="w", top=0.3))
    expected = pe.evaluate(scored, "y", "p", metrics=metrics, **options)
    result = pe.evaluate(scored.rename({"p": name}), "y", name, metrics=metrics, **options)
    assert_frame_equal(result.drop("model"), expected.drop("model"))


@pytest.mark.parametrize("memory_limit", [None, "1GiB"])
def test_a_copy_runs_the_query_once(memory_limit):
    runs = []

    def noted(scores):
        runs.append(len(scores))
        return scores

    rows = ROWS.lazy().with_columns(pl.col("s").map_batches(noted, pl.Float64))
    request = Request.of(rows, "y", "s", resources=Resources(memory_limit))
    for copy in request.copied(), request.steady():
        assert [copy.query.collect().height for _ in range(2)] == [4, 4]
    assert runs == [4, 4]


@pytest.mark.parametrize("height", [0, 3])
def test_a_copy_on_disk_keeps_every_type(height):
    numbers = pl.Series([1, None, 0])
    dtypes = [pl.Int128, pl.UInt64, pl.Float16, pl.Decimal(9, 2), pl.Time, pl.Duration("ns"), pl.Boolean, pl.Null]
    dtypes += [pl.Datetime("ms", "Asia/Tokyo"), pl.Date]
    columns = [numbers.cast(dtype, strict=False) for dtype in dtypes]
    columns += [numbers.cast(pl.String).cast(dtype) for dtype in (pl.Categorical, pl.Enum(["1", "9", "0"]))]
    lists = [[1.0, None], None, [2.0, 3.0]]
    columns += [pl.Series(lists, dtype=dtype) for dtype in (pl.Array(pl.Float32, 2), pl.List(pl.Float64))]
    frame = pl.DataFrame([column.alias(str(at)) for at, column in enumerate(columns)]).head(height)
    copy = Request.of(frame.lazy(), resources=Resources("1GiB"), carried={"over": frame.columns}).copied()
    assert_frame_equal(copy.query.select(copy.named(copy.carried["over"])).collect(), frame)
