import io
import pickle

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=90), "y": RNG.integers(0, 2, 90), "fold": np.arange(90) % 3})


def audit(frame):
    options = {"features": ["x"], "target": "y", "folds": "fold", "metrics": "mse", "missing": "drop"}
    return pe.cross_validate(frame, pe.Ridge(), **options)._setting.audit.table()


def test_the_audit_is_of_the_rows_that_were_not_dropped():
    frame = FRAME.with_columns(y=pl.when(pl.int_range(90) != 4).then("y"))
    assert_frame_equal(audit(frame), pe.audit_split(frame.drop_nulls(), "fold", features="x", target="y"))


def test_a_split_that_lost_its_test_rows_keeps_its_number():
    table = audit(FRAME.with_columns(y=pl.when(pl.col("fold") != 0).then("y")))
    assert table.row(0)[:4] == (0, "size", False, 0)
    assert table["split"].to_list() == [0, 1, 1, 1, 2, 2, 2]


def test_a_pickle_holds_no_query_or_expression():
    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert name not in ("LazyFrame", "Expr")
            return super().find_class(module, name)

    folds = pe.bootstrap_splits(2, group=pl.col("x").round(1))
    cv = pe.cross_validate(FRAME.lazy(), pe.Ridge(), features="x", target="y", folds=folds, metrics="mse")
    assert Strict(io.BytesIO(pickle.dumps(cv))).load()._setting.plan.source.collect().height == 90


def test_bounds_are_those_of_the_target_at_hand():
    frame = pl.DataFrame({"y": [0, 0, 0, 1, 1, 1, 0, 1], "fold": [0] * 3 + [1] * 5, "k": [0, 0, 1, 0, 0, 1, 1, 1]})
    models = {"mean": pe.Baseline(), "keyed": pe.Baseline(by="k", prior_rows=0)}
    cv = pe.cross_validate(frame, models, target="y", folds="fold", metrics="brier")
    assert cv.summary["upper"][0] == 1
    assert cv.compare(ci=0.999).select("lower", "upper").row(0) == (-1, 1)


def test_reprs_show_everything_whatever_the_display_settings():
    name = "a_model_whose_name_is_longer_than_thirty_characters"
    cv = pe.cross_validate(
        FRAME, {name: pe.Ridge()}, features="x", target="y", folds="fold", metrics=["mse", "mae", "r2"]
    )
    fitted = pe.Linear().fit(FRAME, features=["x", "fold"], target="y")
    with pl.Config(tbl_cols=2, tbl_rows=1, tbl_width_chars=30):
        text = repr(cv) + repr(fitted)
        assert "…" in repr(cv.summary)
    assert "…" not in text
    assert all(word in text for word in (name, "lower", "upper", "n_undefined", "std_error"))
