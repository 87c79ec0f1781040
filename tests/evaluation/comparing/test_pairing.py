import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

ON = {"by": "model", "on": "row"}


@pytest.fixture(scope="module")
def wide(scored):
    return scored.head(200).with_row_index("row").with_columns(other=pl.col("p").round(1))


@pytest.fixture(scope="module")
def long(wide):
    """The models are not in the order of their names, and the later ones' rows are shuffled."""
    rows = wide.unpivot(["tied", "p", "other"], index=["row", "y", "w", "g", "user"], variable_name="model")
    return pl.concat([rows.head(200), rows.slice(200, 200).reverse(), rows.tail(200).sort("user")])


@pytest.mark.parametrize("run", ["memory", "disk"], indirect=True)
@pytest.mark.parametrize("options", [{}, {"sample_weight": "w", "cluster": "user", "baseline": "p", "n_resamples": 40}])
def test_long_predictions_give_the_wide_result(run, wide, long, options):
    result = run(pe.compare, long, "y", "value", by=["model", "g"], on="row", **options)
    assert_frame_equal(result, pe.compare(wide, "y", ["tied", "p", "other"], by="g", **options))


def test_a_lone_by_column_names_the_models_whatever_it_is_called(wide, long):
    options = {"metric": "recall", "threshold": {"tied": 1, "p": 0.3, "other": 0.6}, "n_resamples": 40}
    result = pe.compare(long.rename({"model": "*"}), "y", "value", by="*", on="row", **options)
    assert_frame_equal(result, pe.compare(wide, "y", ["tied", "p", "other"], **options))


def test_scores_by_class_and_missing_scores_are_paired(wide, long):
    def by_class(score):
        score = pl.when(pl.col("user") > 3).then(score)
        return pl.struct((1 - score).alias("0"), score.alias("1"))

    options = {"metric": "brier", "missing": "drop", "n_resamples": 40}
    result = pe.compare(
        long.tail(400).sort("row", maintain_order=True), "y", by_class(pl.col("value")), **ON, **options
    )
    assert_frame_equal(result, pe.compare(wide, "y", {one: by_class(pl.col(one)) for one in ("p", "other")}, **options))


def test_cross_validations_predictions_are_paired_by_row(wide):
    models = {"mean": pe.Baseline(), "line": pe.Linear()}
    cv = pe.cross_validate(wide, models, features=["p"], target="tied", folds=pe.kfold(2), metrics="mae")
    result = pe.compare(cv.predictions, "tied", "prediction", metric="mae", n_resamples=40, **ON)
    assert result["baseline", "model", "n"].rows() == [("mean", "line", 200)]
    assert result["baseline_value", "value"].row(0) == pytest.approx(cv.summary["pooled"].to_list())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.slice(2), {}, '"tied" has no row, unlike "p", for 2 keys, such as row=1'),
        (lambda rows: rows.slice(0, 599), {"missing": "drop"}, '"other" has no row, unlike "tied", for 1 key'),
        (lambda rows: pl.concat([rows, rows.tail(1)]), {}, '"other" has several rows for 1 key'),
        (lambda rows: pl.concat([rows, rows]), {}, '"tied" has several rows for 200 keys'),
        (lambda rows: rows.with_columns(pl.col("y").shift(fill_value=0)), {}, '"tied" and "p" differ in "y"'),
        (lambda rows: rows, {"sample_weight": pl.col("model").str.len_chars().alias("w")}, 'differ in "w"'),
        (lambda rows: rows.with_columns(pl.col("row").replace(3, None)), {}, '"row" is null in 3 rows'),
        (lambda rows: rows.head(200), {}, "needs two models"),
        (lambda rows: rows.clear(), {}, "needs two models"),
        (lambda rows: rows, {"by": None}, "needs the column of the models' names"),
        (lambda rows: rows, {"by": ["g", "user"]}, 'must be called "model"'),
        (lambda rows: rows, {"y_score": ["value", "w"]}, "several were given"),
    ],
)
def test_rows_that_cannot_be_paired_are_refused(long, change, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.compare(change(long), **{"y_true": "y", "y_score": "value", **ON, **options})


def test_rows_beyond_the_memory_limit_are_refused(long, monkeypatch):
    monkeypatch.setattr("plframe_eval.evaluation.comparing.pairing.row_bytes", lambda schema: 2**21)
    with pytest.raises(pe.InputError, match="too little to pair 600 rows"):
        pe.compare(long, "y", "value", memory_limit="1GiB", **ON)
