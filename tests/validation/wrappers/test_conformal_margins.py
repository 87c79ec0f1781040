"""`Conformal` around a model's own range, and with a margin for each group, class or step ahead."""

import datetime as dt
import math
import pickle
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import QuantileRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import plframe_eval as pe

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, (120, 1))
Y = X[:, 0] * (1 + RNG.normal(size=120))
FOLD = np.arange(120) % 3
SHOPS = RNG.choice(np.array(["a", "b", None]), 120)
FRAME = pl.DataFrame({"x": X[:, 0], "y": Y, "fold": FOLD, "shop": SHOPS.tolist(), "w": RNG.integers(0, 4, 120)})
TASK = {"features": "x", "target": "y", "folds": "fold"}


def order_statistic(errors, percent=90):
    return [*np.sort(errors), math.inf][-(-(len(errors) + 1) * percent // 100) - 1]


def half_widths(fitted, frame):
    return fitted.predict(frame.lazy()).select((pl.col("upper") - pl.col("lower")) / 2).collect().to_series().to_list()


@dataclass(frozen=True)
class Funnel:
    """A model of one's own, whose range grows with x. It returns the rows in another order."""

    slope: float

    def fit(self, frame, *, features, target):
        return self

    def predict(self, frame):
        x = pl.col("x")
        return frame.sort("x").with_columns(prediction=x, lower=x - self.slope * x, upper=x + self.slope * x)


def test_quantiles_are_moved_by_the_order_statistic_of_their_errors():
    lines = [QuantileRegressor(quantile=level, alpha=0) for level in (0.2, 0.8)]
    low, high = np.sort([cross_val_predict(line, X, Y, cv=PredefinedSplit(FOLD)) for line in lines], axis=0)
    margin = order_statistic(np.maximum(low - Y, Y - high))
    low, high = np.sort([line.fit(X, Y).predict(X) for line in lines], axis=0)
    made = pe.Conformal(pe.Quantiles(QuantileRegressor(alpha=0), [0.2, 0.8])).fit(FRAME, **TASK).predict(FRAME)
    assert made["lower"].to_numpy() == pytest.approx(low - margin)
    assert made["upper"].to_numpy() == pytest.approx(high + margin)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: pe.Pipeline([pl.col("x") + 0], model),
        lambda model: pe.Tuned([model, pl.col("x") + 9], metric="mae"),
    ],
)
@pytest.mark.parametrize("slope", [0.5, 4])
def test_a_range_of_ones_own_keeps_its_shape(slope, wrap):
    margin = order_statistic(np.abs(Y - X[:, 0]) - slope * X[:, 0])
    fitted = pe.Conformal(wrap(Funnel(slope))).fit(FRAME, **TASK)
    assert (margin < 0) == (slope == 4)
    # A negative margin closes the narrowest ranges to a point.
    assert half_widths(fitted, FRAME) == pytest.approx((slope * X[:, 0] + margin).clip(0))


def test_a_range_for_only_some_rows_is_refused():
    class Partial(Funnel):
        def predict(self, frame):
            return super().predict(frame).with_columns(pl.when(pl.col("x") > 1).then("lower"))

    with pytest.raises(pe.InputError, match="a range for some rows"):
        pe.Conformal(Partial(1)).fit(FRAME, **TASK)


def test_each_group_has_its_own_margin_and_an_unseen_one_no_bounds():
    fitted = pe.Conformal(pl.col("x"), by="shop").fit(FRAME, **TASK)
    errors = {shop: np.abs(Y - X[:, 0])[np.equal(SHOPS, shop)] for shop in ("a", "b", None)}
    expected = [(shop, len(values), order_statistic(values)) for shop, values in errors.items()]
    assert fitted.margins.rows() == expected
    new = pl.DataFrame({"x": 0.0, "shop": pl.Series([None, "new", "a"], dtype=pl.Categorical)})
    assert half_widths(pickle.loads(pickle.dumps(fitted)), new) == [expected[2][2], math.inf, expected[0][2]]
    with pytest.raises(pe.InputError, match='"shop"'):
        fitted.predict(new.drop("shop"))


@pytest.mark.parametrize("folds", [pe.kfold(3), pe.repeated_splits(3, n_splits=2)])
def test_a_groups_margin_is_that_of_its_rows_alone_under_any_weights(folds):
    # One group's weights are far smaller than the others', which says nothing of how many rows it has.
    frame = FRAME.with_columns(pl.col("w") * pl.when(shop="a").then(1e-3).otherwise(1))
    task = TASK | {"folds": folds, "sample_weight": "w"}
    margins = pe.Conformal(pl.col("x"), level=0.8, by="shop").fit(frame, **task).margins
    for shop, _, margin in margins.rows():
        alone = frame.filter(pl.col("shop").eq_missing(shop))
        assert margin == pe.Conformal(pl.col("x"), level=0.8).fit(alone, **task).margin


def test_a_small_group_has_no_bounds():
    frame = FRAME.with_columns(shop=pl.Series([0] * 8 + [1] * 9 + [2] * 103))
    with pytest.warns(pe.InputWarning, match="fewer than 9 rows"):
        fitted = pe.Conformal(pe.Linear(), by="shop").fit(frame, **TASK)
    assert fitted.margins["margin"].is_finite().to_list() == [False, True, True]


def test_a_pipeline_may_make_the_key():
    key = (pl.col("x") > 1).alias("large")
    piped = pe.Pipeline([key], pe.Conformal(pe.Linear(), by="large"), features="x").fit(FRAME, **TASK)
    plain = pe.Conformal(pe.Linear(), by="large").fit(FRAME.with_columns(key), **TASK)
    assert_frame_equal(piped.predict(FRAME), plain.predict(FRAME.with_columns(key)).drop("large"))


@pytest.mark.parametrize(("cuts", "options"), [([2], {"pos_label": "u"}), ([0.2, 2], {})])
def test_each_class_has_its_own_margin(cuts, options):
    codes = np.digitize(Y, cuts)
    classes = np.array(list("uvw"))[: len(cuts) + 1]
    frame = FRAME.with_columns(y=classes[codes])
    errors = 1 - cross_val_predict(GaussianNB(), X, codes, cv=PredefinedSplit(FOLD), method="predict_proba")
    margins = [order_statistic(errors[codes == code, code], 80) for code in range(len(classes))]
    expected = [set(classes[1 - row <= margins]) for row in GaussianNB().fit(X, codes).predict_proba(X)]
    fitted = pe.Conformal(GaussianNB(), level=0.8, by="y").fit(frame, **TASK, **options)
    # A new row's own class must not be read, even if it is there.
    for new in (frame.drop("y"), frame):
        assert list(map(set, fitted.predict(new.lazy()).collect()["labels"].to_list())) == expected


WALK = RNG.normal(size=46).cumsum()
DAYS = pl.date_range(dt.date(2024, 1, 1), dt.date(2024, 2, 15), eager=True)
MONTHS = pl.date_range(dt.date(2020, 1, 1), dt.date(2023, 10, 1), "1mo", eager=True)
BACKTESTS = {
    "numbers": (pl.Series(range(46)), {"horizon": 3}),
    "a step of numbers": (pl.Series(range(0, 92, 2), dtype=pl.UInt8), {"every": 2, "horizon": 3}),
    "days": (DAYS, {"horizon": "3d"}),
    "periods": (DAYS.cast(pl.Datetime("ms", "Europe/Paris")), {"every": "1d", "horizon": 3}),
    "months": (MONTHS, {"horizon": 3}),
    "calendar months": (MONTHS, {"horizon": "3mo"}),
}


class LastValue:
    def fit(self, frame, *, features, target):
        self.value = frame.sort("time")[target][-1]
        return self

    def predict(self, frame):
        return frame.with_columns(prediction=pl.lit(self.value))


def walk_margins(n_known):
    """For each step ahead, the margin of the last value as a forecast, from every origin with a whole horizon."""
    origins = np.arange(1, n_known - 2)
    return [order_statistic(np.abs(WALK[origins + step] - WALK[origins - 1]), 80) for step in range(3)]


@pytest.mark.parametrize("name", BACKTESTS)
def test_each_step_ahead_has_its_own_margin(name):
    times, options = BACKTESTS[name]
    frame = pl.DataFrame({"time": times, "y": WALK})
    model = pe.Conformal(LastValue(), level=0.8, by="horizon")
    fitted = model.fit(frame.head(41), target="y", folds=pe.forward_splits("time", **options))
    new = frame.tail(5).drop("y").extend(frame.drop("y").clear(1))
    assert half_widths(pickle.loads(pickle.dumps(fitted)), new) == pytest.approx(walk_margins(41) + [math.inf] * 3)

    folds = pe.forward_splits("time", min_train=42, **options)
    tested = pe.cross_validate(frame, model, target="y", folds=folds, metrics="mae").predictions
    widths = tested.sort("split", "horizon").select((pl.col("upper") - pl.col("lower")) / 2).to_series()
    assert widths.to_list() == pytest.approx(walk_margins(42) + walk_margins(43))


def test_a_column_called_horizon_is_a_group():
    fitted = pe.Conformal(pl.col("x"), by="horizon").fit(FRAME.rename({"shop": "horizon"}), **TASK)
    assert fitted.margins.rows() == pe.Conformal(pl.col("x"), by="shop").fit(FRAME, **TASK).margins.rows()


def test_what_is_refused():
    for by, message in [("shp", 'Did you mean "shop"'), ("y", "holds the target"), ("horizon", "several steps ahead")]:
        with pytest.raises(pe.InputError, match=message):
            pe.Conformal(pe.Linear(), by=by).fit(FRAME, **TASK)
    for by, message in [(pl.col("shop"), "column names"), (["shop", "shop"], "each once"), ("margin", "its own")]:
        with pytest.raises(pe.InputError, match=message):
            pe.Conformal(pe.Linear(), by=by)
    weekdays = pl.DataFrame({"time": DAYS, "y": WALK}).filter(pl.col("time").dt.weekday() < 6)
    ranges = pe.Conformal(pe.Baseline(), by="horizon")
    with pytest.raises(pe.InputError, match="not evenly spaced"):
        ranges.fit(weekdays, target="y", folds=pe.forward_splits("time", horizon=2))
    fitted = ranges.fit(weekdays, target="y", folds=pe.forward_splits("time", horizon=2, every="1d"))
    for dtype in (pl.String, pl.Int32):
        with pytest.raises(pe.InputError, match="was Date in training"):
            fitted.predict(weekdays.cast({"time": dtype}))
