import datetime

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.models.data import loading, table

FRAME = pl.DataFrame({"x": [1.0, 2, 3, 5], "y": [1.0, 3, 2, 4], "w": [1.0, 2, 1, 1]})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"features": ["X"]}, 'no column "X". Did you mean "x"'),
        ({}, {"features": None}, "features= is needed"),
        ({}, {"features": ["x", "y"]}, 'the feature "y" is the target'),
        ({}, {"features": cs.numeric()}, 'the feature "y" is the target'),
        ({}, {"features": ["x"], "target": (pl.col("x") > 2).alias("big")}, '"x" gives away the target "big"'),
        ({}, {"features": ["x", "x"]}, "listed twice"),
        ({}, {"target": ["y", "w"]}, "one column"),
        ({"x": pl.Series([1, None, 2, float("nan")], strict=False)}, {}, r'"x" is null or NaN in 2 rows.*"impute"'),
        ({"x": float("inf")}, {}, "infinite"),
        ({"x": datetime.date(2020, 1, 1)}, {}, '"x" is Date'),
        ({"y": pl.Series([1, None, 2, 3])}, {}, '"y" has 1 missing value .*Drop those rows'),
        ({"y": float("-inf")}, {}, '"y" must hold finite numbers; found -inf'),
        ({"y": pl.Series(list("abab"))}, {}, 'cannot tell which label of "y" is positive'),
        ({"y": pl.Series(list("abab"))}, {"pos_label": "c"}, 'pos_label="c" is not a label'),
        ({"y": pl.Series(list("abca"))}, {}, "Use a classifier"),
        ({"w": -1}, {"sample_weight": "w"}, '"w" must hold finite weights that are not negative; found -1'),
        ({"w": 0}, {"sample_weight": "w"}, "no training row has a weight above 0"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(pe.InputError, match=rf"^Ridge\.fit: .*{message}"):
        pe.Ridge().fit(FRAME.with_columns(**change), **{"features": ["x"], "target": "y", **options})


def test_a_classifier_refuses_a_continuous_or_constant_target():
    with pytest.raises(pe.InputError, match="holds fractions"):
        pe.Logistic().fit(FRAME.with_columns(pl.col("y") / 3), features="x", target="y")
    with pytest.raises(pe.InputError, match="one class only"):
        pe.Logistic().fit(FRAME.with_columns(y=1), features="x", target="y")
    with pytest.raises(pe.InputError, match="no rows"):
        pe.Logistic().fit(FRAME.clear(), features="x", target="y")


def test_other_frames_selectors_and_expressions():
    expected = pe.Ridge().fit(FRAME.with_columns(w="x"), features=["x"], target="y", sample_weight="w").coefficients
    for frame in (FRAME.lazy(), FRAME.to_arrow(), FRAME.to_pandas()):
        options = {"features": pl.exclude("y", "w"), "target": pl.col("y") * 1, "sample_weight": pl.col("x") * 1}
        assert_frame_equal(pe.Ridge().fit(frame, **options).coefficients, expected)


def test_test_rows_beside_dev_rows_and_unnamed_rows_are_left_out():
    frame = pl.DataFrame({"y": [1, 2, 6, None], "part": ["train", "dev", "test", None]})
    assert pe.Baseline().fit(frame, target="y", folds="part").mean == 1.5
    assert (
        pe.Baseline().fit(frame.with_columns(pl.col("part").replace("dev", "train")), target="y", folds="part").mean
        == 3
    )


@pytest.mark.parametrize(
    ("model", "metric"), [(pe.Ridge, "mse"), (pe.Ridge, "mae"), (pe.Logistic, "log_loss"), (pe.Logistic, "roc_auc")]
)
def test_a_streamed_query_gives_the_eager_results(model, metric, tmp_path, monkeypatch):
    rng, rows = np.random.default_rng(0), 1200
    x = rng.normal(size=rows)
    frame = pl.DataFrame({"x": x, "town": np.sort(rng.choice(list("abcd"), rows)), "y": x + rng.normal(size=rows) > 0})
    row = pl.int_range(pl.len())
    frame = frame.with_columns(x=pl.when(row > 400).then("x"), y=pl.when(row % 9 > 0).then("y"), w=row % 3)
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=450)
    tuned = pe.Tuned(model(missing="impute"), {"alpha": [0, 5, 500]}, metric=metric)
    options = {"features": ["x", "town"], "target": "y", "folds": pe.kfold(3), "metrics": metric, "sample_weight": "w"}
    eager = pe.cross_validate(frame, tuned, missing="drop", **options)

    def fit(rows):
        return tuned.fit(rows.drop_nulls("y"), **{name: options[name] for name in options.keys() - {"metrics"}}).scores

    scores = fit(frame)

    monkeypatch.setattr(loading, "MOST_COLLECTED_VALUES", 0)
    monkeypatch.setattr("plframe_eval.validation.tuning.trials._MOST_HELD", 1200)
    monkeypatch.setattr(table, "batches", lambda query, _, read=table.batches: read(query, 333))
    monkeypatch.setattr(table, "pick", None)
    streamed = pe.cross_validate(pl.scan_parquet(tmp_path / "rows.parquet"), tuned, missing="drop", **options)
    assert_frame_equal(streamed.params, eager.params)
    assert_frame_equal(fit(pl.scan_parquet(tmp_path / "rows.parquet")), scores, rel_tol=1e-9)
    assert_frame_equal(streamed.predictions, eager.predictions, rel_tol=1e-8)


def test_a_query_whose_rows_change_order_is_read_once(monkeypatch):
    monkeypatch.setattr(loading, "MOST_COLLECTED_VALUES", 0)
    frame = pl.DataFrame({"id": range(200)}).with_columns(y=pl.col("id") * 2, fold=pl.col("id") % 4)
    shuffled = frame.lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    cv = pe.cross_validate(shuffled, pe.Linear(), features="id", target="y", folds="fold", metrics="mae", keep=["id"])
    assert cv.predictions.select(pl.col("split") == pl.col("id") % 4).to_series().all()
    np.testing.assert_allclose(cv.predictions["prediction"], cv.predictions["id"] * 2, atol=1e-9)


def test_a_random_query_or_target_is_run_once(monkeypatch):
    monkeypatch.setattr("plframe_eval.models.data.loading.MOST_COLLECTED_VALUES", 0)
    line = pl.DataFrame({"x": np.arange(600.0), "g": np.arange(600) % 2}).with_columns(y=2 * pl.col("x")).lazy()
    sample = line.filter(pl.col("g").rank("random").over("g") <= 100)
    cv = pe.cross_validate(sample, pe.Linear(), features="x", target="y", folds=pe.kfold(3), metrics="mae", keep="x")
    assert cv.summary["mean"].item() < 1e-9
    assert (cv.predictions["y"] == 2 * cv.predictions["x"]).all()

    runs = []
    counted = pl.col("y").map_batches(lambda values: runs.append(1) or values, pl.Float64)
    pe.Linear().fit(line.with_columns(counted), features="x", target="y")
    pe.Linear().fit(line, features="x", target=counted)
    assert len(runs) == 2


@pytest.mark.parametrize("most_collected", [0, 2**24])
@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data[:4] + b"\xff" * 40 + data[44:]])
def test_a_damaged_file_is_named(damage, most_collected, tmp_path, monkeypatch):
    monkeypatch.setattr("plframe_eval.models.data.loading.MOST_COLLECTED_VALUES", most_collected)
    for name in "ab":
        pl.DataFrame({"x": np.arange(50.0), "y": np.arange(50.0)}).write_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "b.parquet").write_bytes(damage((tmp_path / "b.parquet").read_bytes()))
    for files in (tmp_path, tmp_path / "b.parquet"):
        with pytest.raises(pe.InputError, match=r'^Ridge\.fit: .*b\.parquet" is damaged'):
            pe.Ridge().fit(pl.scan_parquet(files), features="x", target="y")
        with pytest.raises(pe.InputError, match=r'^cross_validate: .*b\.parquet" is damaged'):
            pe.cross_validate(
                pl.scan_parquet(files), pe.Ridge(), features="x", target="y", folds=pe.kfold(2), metrics="mae"
            )


def test_a_streamed_query_counts_its_missing_values_over_all_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MOST_COLLECTED_VALUES", 0)
    row = pl.int_range(3 * table.BATCH_ROWS)
    pl.select(x=row, y=pl.when(row % table.BATCH_ROWS > 0).then(1.0)).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(pe.InputError, match=r'^Ridge\.fit: "y" has 3 missing values'):
        pe.Ridge().fit(pl.scan_parquet(tmp_path / "rows.parquet"), features="x", target="y")
