import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

RATINGS = pl.DataFrame({"user": ["a", "a", "b", None], "item": [1, 2, 1, 2], "y": [5, 3, 2, 2]})


def test_effects_are_taken_in_order_and_shrunk(engine):
    fitted = pe.Baseline(by=["user", "item"], prior_rows=1).fit(RATINGS, target="y")
    assert fitted.mean == 3
    assert dict(fitted.effects["user"].rows()) == pytest.approx({"a": 2 / 3, "b": -1 / 2, None: -1 / 2})
    assert dict(fitted.effects["item"].rows()) == pytest.approx({1: 5 / 18, 2: -7 / 18})
    new = pl.DataFrame({"user": ["new", "a", None], "item": [9, 2, 9]}, {"user": pl.Categorical, "item": pl.UInt8})
    assert fitted.predict(new)["prediction"].to_list() == pytest.approx([3, 3 + 2 / 3 - 7 / 18, 2.5])
    assert_frame_equal(fitted.predict(new.lazy()).collect(engine=engine), fitted.predict(new))


def test_a_weight_is_that_many_rows():
    model = pe.Baseline(by=["user", "item"], prior_rows=0)
    weighted = model.fit(RATINGS.with_columns(w=pl.Series([2, 1, 0, 3])), target="y", sample_weight="w")
    assert_frame_equal(weighted.predict(RATINGS), model.fit(RATINGS[[0, 0, 1, 3, 3, 3]], target="y").predict(RATINGS))


def test_probabilities_stay_probabilities():
    frame = pl.DataFrame({"a": [0, 0, 0, 1, 1], "b": [0, 1, 1, 2, 2], "y": [1, 0, 0, 1, 1]})
    fitted = pe.Baseline(by=["a", "b"], prior_rows=0).fit(frame, target="y")
    assert fitted.predict(pl.DataFrame({"a": 1, "b": 0}))["prediction"].item() == 1
    classes = pe.Baseline(by="a", prior_rows=0).fit(frame.with_columns(y=pl.Series(list("xyyzz"))), target="y")
    assert classes.mean == pytest.approx({"x": 0.2, "y": 0.4, "z": 0.4})
    assert classes.predict(frame)["prediction"][0] == pytest.approx({"x": 1 / 3, "y": 2 / 3, "z": 0})


def test_keys_that_could_never_match_are_refused():
    fitted = pe.Baseline(by="item").fit(RATINGS, target="y")
    with pytest.raises(pe.InputError, match='"item" was Int64 in training, but is String'):
        fitted.predict(RATINGS.cast({"item": pl.String}))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"by": "y"}, "holds the target"), ({"by": "usr"}, 'Did you mean "user"'), ({"prior_rows": -1}, "at least 0")],
)
def test_bad_options(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Baseline(**options).fit(RATINGS, target="y")


def test_weights_that_sum_to_one_do_not_leave_all_to_the_prior():
    model = pe.Baseline(by="user", prior_rows=2)
    shares = model.fit(RATINGS.with_columns(w=1 / RATINGS.height), target="y", sample_weight="w")
    assert_frame_equal(shares.predict(RATINGS), model.fit(RATINGS, target="y").predict(RATINGS))
