import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

START = dt.date(2024, 1, 1)
WEEKLY = pe.Lag("day", every="7d", by="shop")
NAIVE = pe.Pipeline([WEEKLY], pl.col("lag").fill_null(-1))
RIDGE = pe.Pipeline([WEEKLY, pl.col("lag").fill_null(0)], pe.Ridge())


def _sales():
    """Three shops in no order, one of them null, with a fifth of the days missing. Each target is a row's own."""
    random = np.random.default_rng(0)
    shop, number = np.divmod(np.arange(210), 70)
    rows = pl.DataFrame({"shop": pl.Series(["a", "b", None])[shop], "number": number, "y": random.random(210)})
    rows = rows.with_columns(
        day=pl.lit(START) + pl.duration(days="number"),
        known=pl.lit(START) + pl.duration(days=pl.col("number") * 7 % 11 + pl.col("number")),
    )
    return rows.sample(fraction=0.8, shuffle=True, seed=0)


SALES = _sales()
SCHEMES = {
    "forward": pe.forward_splits("day", every="2w", min_train=2),
    "horizon": pe.forward_splits("day", every="1w", horizon="21d", last=3),
    "gap and window": pe.forward_splits("day", every="2w", gap="3d", window=3, min_train=3),
    "late labels": pe.forward_splits("day", every="2w", known_at="known", min_train=2),
    "one cutoff": pe.forward_splits("day", cutoffs=[dt.date(2024, 2, 20)]),
    "holdout": pe.time_holdout("day", dt.date(2024, 2, 20)),
    "purged": pe.purged_splits("day", n_groups=4, n_test=1),
    "random": pe.kfold(3),
    "bootstrap": pe.bootstrap_splits(2),
}


def by_hand(training, rows):
    """Each row's lag, by stepping back a week at a time."""
    known = {(shop, number): y for shop, number, y in training.select("shop", "number", "y").rows()}
    return [
        next((known[shop, earlier] for earlier in range(number - 7, -1, -7) if (shop, earlier) in known), -1)
        for shop, number in rows.select("shop", "number").rows()
    ]


def predictions(rows, model, folds, **options):
    cv = pe.cross_validate(rows, model, target="y", folds=folds, metrics="mae", **options)
    return cv.predictions.select("row", "split", "prediction")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_test_row_gets_the_latest_training_row_whole_weeks_before_it(scheme):
    made = predictions(SALES, NAIVE, SCHEMES[scheme])
    for split, (train, test) in enumerate(pe.indices(SALES, SCHEMES[scheme])):
        assert made.filter(split=split)["prediction"].to_list() == pytest.approx(by_hand(SALES[train], SALES[test]))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_target_outside_the_training_rows_changes_a_prediction(scheme):
    folds = SCHEMES[scheme]
    train, _ = next(iter(pe.indices(SALES, folds)))
    changed = SALES.with_columns(y=pl.when(pl.row_index().is_in(train.tolist())).then("y").otherwise(9))

    def first_split(rows, model):
        # The usual mistake: a lag that was stored beforehand knows the test rows.
        stored = rows.with_columns(stored=pl.Series(by_hand(rows, rows), dtype=pl.Float64))
        return predictions(stored, model, folds).filter(split=0)

    assert not first_split(SALES, pl.col("stored")).equals(first_split(changed, pl.col("stored"))) or scheme == "purged"
    assert_frame_equal(first_split(SALES, RIDGE), first_split(changed, RIDGE))


class Recorder:
    """A model that keeps the rows that it was fitted on."""

    def fit(self, frame, *, features, target, sample_weight=None):
        self.rows = frame
        return self

    def predict(self, frame):
        return frame.with_columns(prediction=0.0)


def training_rows(folds):
    model = pe.Pipeline([WEEKLY, pl.col("lag").fill_null(-1)], Recorder())
    return model.fit(SALES, features=["shop", "number"], target="y", folds=folds).model.rows


def test_a_training_rows_lag_is_as_old_as_a_test_rows_and_the_first_period_is_kept():
    rows = training_rows(pe.forward_splits("number", every=28))
    assert rows.height == SALES.height
    for start in (0, 28, 56):
        period = rows.filter(pl.col("number").is_between(start, start + 27))
        known = SALES.filter(pl.col("number") < start) if start else SALES
        assert period["lag"].to_list() == by_hand(known, period)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("every", "copies"), [("7d", 1), ("1mo", 1), ("1d", 2)])
def test_one_pass_gives_the_training_rows_the_lags_of_a_fit_for_each_inner_split(scheme, every, copies, monkeypatch):
    # A second row of the same time is known later, and is in another random fold.
    second = SALES.with_columns(pl.col("y") + 1, pl.col("known") + dt.timedelta(9))
    rows = pl.concat([SALES, second][:copies]).with_columns(w=pl.row_index() % 5)
    model = pe.Pipeline([pe.Lag("day", every=every, by="shop")], Recorder())

    def lags_by_split():
        options = {"target": "y", "metrics": "mae", "sample_weight": "w", "keep_models": True}
        cv = pe.cross_validate(rows, model, folds=SCHEMES[scheme], **options)
        return pl.concat(fitted.model.rows for fitted in cv.models.values())

    in_one_pass = lags_by_split()
    monkeypatch.setattr(pe.Lag, "_out_of_fold", lambda *_: None)
    assert_frame_equal(in_one_pass, lags_by_split())


@pytest.mark.parametrize(("target", "most_bytes"), [(100, 6), (40_000, 9), (0.5, 9), (0.1, 13), (2**24 + 0.5, 13)])
def test_a_fit_keeps_few_bytes_and_every_digit(target, most_bytes):
    shop, time = np.divmod(np.arange(40_000), 200)
    rows = pl.DataFrame({"shop": shop, "t": time, "y": target + time % 3})
    stored = pickle.dumps(pe.Pipeline([pe.Lag("t", every=1, by="shop")], pl.col("lag")).fit(rows, target="y"))
    assert len(stored) < most_bytes * rows.height
    assert pickle.loads(stored).predict(rows.with_columns(pl.col("t") + 1))["prediction"].equals(rows["y"])


def test_a_series_that_ends_at_the_last_position_of_a_narrow_type_is_found():
    rows = pl.DataFrame({"shop": [0] * 100 + [1] * 28, "t": [*range(100), *range(28)], "y": range(128)})
    later = pl.DataFrame({"shop": 1, "t": [27, 28, 500]})
    assert lags(rows, later, pe.Lag("t", every=1, by="shop")) == [126, 127, 127]


def test_without_folds_a_training_row_gets_an_earlier_one():
    rows = training_rows(None)
    assert rows["lag"].to_list() == by_hand(SALES, SALES)


def lags(training, rows, step, **options):
    fitted = pe.Pipeline([step], pl.col(step.name)).fit(training, target="y", **options)
    return fitted.predict(rows)["prediction"].to_list()


def test_rows_of_one_time_give_their_mean_and_a_weight_equals_repeats():
    rows = pl.DataFrame({"t": [1, 1, 1, 2], "y": [3, 9, 100, 50], "w": [2, 1, 0, 0]})
    later, step = pl.DataFrame({"t": [1, 3]}), pe.Lag("t", every=1)
    assert lags(rows, later, step, sample_weight="w") == lags(rows[[0, 0, 1]], later, step) == [None, 5]


def test_classes_are_shares():
    rows = pl.DataFrame({"t": [1, 2, 3], "y": ["no", "yes", "maybe"]})
    assert lags(rows[:2], rows, pe.Lag("t", every=1), pos_label="no") == [None, 1, 0]
    fitted = pe.Pipeline([pe.Lag("t", every=1)], Recorder()).fit(rows, target="y")
    assert fitted.model.rows.select("lag_maybe", "lag_no", "lag_yes").rows() == [(None,) * 3, (0, 1, 0), (0, 0, 1)]


def test_any_names_and_other_types_of_key_and_time_will_do():
    noon = dt.datetime(2024, 3, 9, 17, tzinfo=dt.UTC)
    rows = pl.DataFrame({"*": [noon, noon], "series": ["a", "b"], "^.*$": [1, 1], "y": [1, 2]})
    rows = rows.with_columns(pl.col(pl.Datetime).dt.convert_time_zone("America/New_York"))
    # The clocks go forward, so noon in New York comes an hour sooner in UTC.
    times = pl.Series([noon + dt.timedelta(hours=hours) for hours in (23, 24, 23)]).dt.cast_time_unit("ns")
    later = pl.DataFrame({"*": times, "series": pl.Series(["b", "b", "new"], dtype=pl.Categorical), "^.*$": 1.0})
    assert lags(rows, later, pe.Lag("*", every="1d", by=["series", "^.*$"], name="time")) == [2, None, None]


def test_a_pickled_fit_predicts_the_same_lazily_and_one_row_at_a_time(engine):
    fitted = RIDGE.fit(SALES, target="y", folds=SCHEMES["forward"])
    rows = SALES.drop("y").head(8)
    copy = pickle.loads(pickle.dumps(fitted))
    assert_frame_equal(copy.predict(rows.lazy()).collect(engine=engine), fitted.predict(rows))
    assert_frame_equal(pl.concat(map(copy.predict, rows.iter_slices(1))), fitted.predict(rows))
    assert copy.predict(rows.clear()).is_empty()


def test_a_search_finds_the_season():
    rows = pl.DataFrame({"t": range(60)}).with_columns(y=pl.col("t") % 5)
    model = pe.Pipeline({"naive": pe.Lag("t", every=1)}, pl.col("lag"))
    tuned = pe.Tuned(model, {"naive__every": [4, 5, 6]}, metric="mae")
    assert tuned.fit(rows, target="y", folds=pe.forward_splits("t", every=20)).best_params == {"naive__every": 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": None}, "positive length"),
        ({"every": "-1d"}, "positive length"),
        ({"every": "1d12h"}, "mixes"),
        ({"time": pl.col("day")}, "time= takes a column's name"),
        ({"name": None}, "name= takes"),
        ({"by": "day"}, "is the time"),
        ({"by": pl.col("shop")}, "by="),
    ],
)
def test_a_bad_argument_is_refused_at_once(options, message):
    with pytest.raises(pe.InputError, match=f"^Lag: .*{message}"):
        pe.Lag(**{"time": "day", "every": "7d"} | options)


@pytest.mark.parametrize(
    ("times", "every", "message"),
    [
        (["2024-01-01"], "1d", "is text"),
        ([dt.time(1)], "1h", "must hold dates"),
        ([START], 7, "every must be a duration"),
        ([1], "7d", "every must be a number"),
        ([1, None], 1, "1 null or NaN"),
        ([1.0, np.inf], 1, "infinite"),
    ],
)
def test_times_that_the_span_cannot_measure_are_refused(times, every, message):
    rows = pl.DataFrame({"t": times, "y": 1})
    with pytest.raises(pe.InputError, match=message):
        lags(rows, rows, pe.Lag("t", every=every))


def test_new_times_on_another_clock_are_refused():
    zoned = SALES.with_columns(pl.col("day").cast(pl.Datetime("us", "UTC")))
    with pytest.raises(pe.InputError, match="but was Date in training"):
        lags(SALES, zoned, WEEKLY)
