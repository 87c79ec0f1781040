"""Each pandas and Arrow type, in each role, gives what the Polars column of the same meaning gives."""

import datetime as dt
import pickle
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import plframe_eval as pe
from plframe_eval.inputs.frames import as_lazy

AT = np.array([1, 0, 2] * 4)
REST = {"y": [0, 1] * 6, "t": [10.0, 0, 1, 12, 2, 3] * 2, "s": np.sin(np.arange(12)).tolist()}
NUMBERS, HALVES, WORDS = [2, 10, 30], [0.5, 1.0, 2.5], ["low", "mid", "high"]
BINS = ["(0, 2]", "(2, 10]", "(10, 30]"]
MONTHS = [dt.datetime(2020, month, 1) for month in (1, 2, 3)]
PERIODS = pd.period_range("2020-01", periods=3, freq="M")
DECIMALS = [Decimal("0.10"), Decimal("1.25"), Decimal("3.00")]


def backed(array):
    return pd.arrays.ArrowExtensionArray(array)


def objects(values):
    return pd.Series(values, dtype=object)


# Three values as pandas or Arrow holds them, and as Polars does.
CATEGORIES = {
    "category of integers": (pd.Categorical(NUMBERS), pl.Series(NUMBERS)),
    "ordered integers": (pd.Categorical(NUMBERS, [2, 5, 10, 30], ordered=True), pl.Series(NUMBERS)),
    "category of nullable integers": (pd.Categorical(pd.array(NUMBERS, "Int64")), pl.Series(NUMBERS)),
    "category of floats": (pd.Categorical(HALVES), pl.Series(HALVES)),
    "category of dates": (pd.Categorical(MONTHS), pl.Series(MONTHS)),
    "category of periods": (pd.Categorical(PERIODS), pl.Series(MONTHS)),
    "category of text": (pd.Categorical(WORDS), pl.Series(WORDS, dtype=pl.Categorical)),
    "category of anything": (pd.Categorical([1, "a", 2.5]), pl.Series(["1", "a", "2.5"], dtype=pl.Categorical)),
    "ordered text": (pd.Categorical(WORDS, WORDS, ordered=True), pl.Series(WORDS, dtype=pl.Enum(WORDS))),
    "cut": (pd.cut(NUMBERS, [0, *NUMBERS]), pl.Series(BINS, dtype=pl.Enum(BINS))),
    "cut in Arrow": (pa.array(pd.cut(NUMBERS, [0, *NUMBERS])), pl.Series(BINS, dtype=pl.Enum(BINS))),
    "intervals": (pd.IntervalIndex.from_breaks([0, *NUMBERS]), pl.Series(BINS, dtype=pl.Enum(BINS))),
    "dictionary": (pa.array(NUMBERS).dictionary_encode(), pl.Series(NUMBERS)),
    "dictionary in pandas": (backed(pa.array(NUMBERS).dictionary_encode()), pl.Series(NUMBERS)),
    "ordered dictionary": (
        pa.DictionaryArray.from_arrays([0, 1, 2], WORDS, ordered=True),
        pl.Series(WORDS, dtype=pl.Enum(WORDS)),
    ),
}
QUANTITIES = {
    "nullable": (pd.array(NUMBERS, "Int64"), pl.Series(NUMBERS)),
    "backed by Arrow": (backed(pa.array(HALVES, pa.float32())), pl.Series(HALVES, dtype=pl.Float32)),
    "float16": (np.array(HALVES, "f2"), pl.Series(HALVES, dtype=pl.Float16)),
    "sparse": (pd.arrays.SparseArray([0, 10, 30]), pl.Series([0, 10, 30])),
    "object integers": (objects(NUMBERS), pl.Series(NUMBERS)),
    "object decimals": (objects(DECIMALS), pl.Series(DECIMALS, dtype=pl.Decimal(3, 2))),
    "decimal256": (pa.array(DECIMALS, pa.decimal256(50, 2)), pl.Series(DECIMALS, dtype=pl.Decimal(38, 2))),
}
KEYS = {
    "object text": (objects(WORDS), pl.Series(WORDS)),
    "huge integers": (objects([2**70, 2**70 + 1, 0]), pl.Series([2**70, 2**70 + 1, 0], dtype=pl.Int128)),
    "periods": (PERIODS, pl.Series(MONTHS)),
    "periods in Arrow": (pa.array(PERIODS), pl.Series(MONTHS)),
    "zoned": (pd.DatetimeIndex(MONTHS, tz="Asia/Tokyo"), pl.Series(MONTHS).dt.replace_time_zone("Asia/Tokyo")),
    "odd offset": (pd.DatetimeIndex(MONTHS, tz="+05:30"), pl.Series(MONTHS)),
    "dates beside times": (
        objects([MONTHS[0].date(), MONTHS[0].replace(hour=5), MONTHS[1]]),
        pl.Series([MONTHS[0], MONTHS[0].replace(hour=5), MONTHS[1]]),
    ),
}
ALL = CATEGORIES | QUANTITIES | KEYS


def frames(kind):
    given, same = ALL[kind]
    if isinstance(given, pa.Array):
        frame = pa.table({"x": given.take(AT), **REST})
    else:
        values = given.array if isinstance(given, pd.Series) else given
        column = pd.Series(values, dtype=given.dtype).iloc[AT]
        frame = column.to_frame("x").assign(**REST)  # Its index is out of order, and repeats.
    return frame, pl.DataFrame({"x": same.gather(AT), **REST})


def predictions(frame, model=None, train=None):
    fitted = (model or pe.Linear()).fit(frame if train is None else train, features="x", target="t")
    return pickle.loads(pickle.dumps(fitted)).predict(frame).lazy().collect()["prediction"].to_list()


@pytest.mark.parametrize("kind", ALL)
def test_as_a_slice_stratum_or_group(kind):
    frame, same = frames(kind)
    in_microseconds = pl.selectors.datetime().dt.cast_time_unit("us")  # pandas 2 holds nanoseconds.
    assert_frame_equal(as_lazy(frame).with_columns(in_microseconds).collect(), same)
    assert pe.evaluate(frame, "y", "s", metrics="roc_auc", by="x")["n"].to_list() == [4, 4, 4]
    # The order of categories has no part in fold ids.
    plain = same.cast({"x": pl.String}) if same["x"].dtype == pl.Enum else same
    folds = {"stratum": pe.kfold(2, stratify="x"), "group": pe.kfold(3, group="x"), "key": pe.hash_fold("x", 5)}
    assert_frame_equal(as_lazy(frame).select(**folds).collect(), plain.select(**folds))


@pytest.mark.parametrize("kind", CATEGORIES)
def test_a_category_is_a_level_for_each_value(kind):
    frame, _ = frames(kind)
    assert predictions(frame) == pytest.approx([11, 1, 2] * 4)
    folds = pl.int_range(pl.len()) // 6
    result = pe.cross_validate(frame, pe.Linear(), features=pl.col("x"), target="t", folds=folds, metrics="mae")
    assert result.scores["value"].to_list() == pytest.approx([1, 1])


@pytest.mark.parametrize("kind", QUANTITIES)
def test_a_quantity_is_a_slope_and_a_score(kind):
    frame, same = frames(kind)
    numbers = same["x"].cast(pl.Float64).to_numpy()
    assert predictions(frame) == pytest.approx(np.polyval(np.polyfit(numbers, REST["t"], 1), numbers))
    assert pe.evaluate(frame, "y", "x", metrics="roc_auc")["value"].item() == 0.5


@pytest.mark.parametrize("model", [pe.Linear(), pe.Estimator(DecisionTreeRegressor())])
@pytest.mark.parametrize("later", [pl.DataFrame({"x": NUMBERS}), pl.LazyFrame({"x": [2.0, 10.0, 30.0]})])
def test_a_model_fitted_on_categories_knows_them_as_plain_numbers(model, later):
    train, _ = frames("category of integers")
    assert predictions(later, model, train) == pytest.approx([1, 11, 2])
    assert_frame_equal(model.fit(train, features="x", target="t").predict(later).select("x"), later)


@pytest.mark.parametrize("kind", ["category of integers", "category of floats"])
def test_an_estimator_that_takes_only_numbers_gets_what_pandas_would_give_it(kind):
    frame, _ = frames(kind)
    expected = Ridge().fit(frame[["x"]], frame["t"]).predict(frame[["x"]])
    assert predictions(frame, pe.Estimator(Ridge())) == pytest.approx(expected)


def test_a_model_fitted_on_numbers_takes_categories_as_numbers():
    frame, same = frames("category of integers")
    assert predictions(frame, train=same) == pytest.approx(predictions(same))


@pytest.mark.parametrize("labels", [[0, 1], [False, True], [0.0, 1.0], [-1, 1]])
@pytest.mark.parametrize("pos_label", [None, 1])
@pytest.mark.parametrize("make", [pd.DataFrame, lambda columns: pa.table(pd.DataFrame(columns))])
def test_categorical_labels_and_folds_are_their_values(labels, pos_label, make):
    columns = {"y": labels * 6, "fold": [2, 10, 1] * 4}
    frame = make({name: pd.Categorical(values) for name, values in columns.items()} | {"s": REST["s"]})
    same = pl.DataFrame(columns | {"s": REST["s"]})
    options = {"features": "s", "target": "y", "folds": "fold", "metrics": "log_loss", "pos_label": pos_label}
    found, expected = (pe.cross_validate(one, pe.Logistic(alpha=1), **options) for one in (frame, same))
    assert_frame_equal(found.scores, expected.scores)
    assert_frame_equal(found.predictions, expected.predictions)


def test_a_category_that_is_a_feature_gives_the_folds_of_its_values():
    frame, same = frames("category of integers")
    options = {"features": "x", "target": "t", "folds": pe.kfold(2, stratify="x"), "metrics": "mae"}
    found, expected = (pe.cross_validate(one, pe.Linear(), **options).predictions for one in (frame, same))
    assert_frame_equal(found.drop("prediction"), expected.drop("prediction"))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([1, None]),
        pd.cut([1, 9], [0, 2]),
        pd.array([True, None]),
        objects(["a", np.nan]),
        objects([2**70, pd.NA]),
        pd.PeriodIndex(["2020-01", None], freq="M"),
        pd.arrays.SparseArray([1, np.nan]),
    ],
)
def test_what_is_missing_is_null(column):
    assert as_lazy(pd.DataFrame({"x": column})).collect()["x"].is_null().to_list() == [False, True]


def test_bytes_may_come_in_either_order():
    assert as_lazy(pd.DataFrame({"x": np.array(NUMBERS, ">i8")})).collect()["x"].sum() == 42


def test_any_stream_of_a_table_is_read():
    same = pl.DataFrame({"x": pl.Series([2**70], dtype=pl.Int128)})
    assert_frame_equal(as_lazy(SimpleNamespace(__arrow_c_stream__=same.__arrow_c_stream__)).collect(), same)
    assert as_lazy(pa.table(REST).to_reader()).collect().equals(pl.DataFrame(REST))


def test_only_the_columns_used_matter():
    odd = {
        "runs": pc.run_end_encode(pa.array([1] * 12)),
        "intervals": pa.array([(1, 1, 1)] * 12, pa.month_day_nano_interval()),
        "huge": pa.array([Decimal(10**60)] * 12, pa.decimal256(70, 0)),
    }
    table = pa.table(REST | odd).append_column("runs", pa.array([0] * 12))
    frame = pd.DataFrame(REST).assign(a=1j, b=[{}, 1] * 6, c=0).rename(columns={"c": "a"})
    expected = pe.Linear().fit(pl.DataFrame(REST), features="s", target="t").aic
    for one in (table, frame):
        assert pe.evaluate(one, "y", "y", metrics="mae")["value"].item() == 0
        assert pe.Linear().fit(one, features="s", target="t").aic == expected
    with pytest.raises(pe.InputError, match='two columns called "a"'):
        pe.Linear().fit(frame, features="a", target="t")


def test_names_are_text_and_the_index_is_no_column():
    frame = pd.DataFrame({0: [0, 1], 1: [0.2, 0.8]}, index=pd.Index([7, 3], name="id"))
    assert as_lazy(frame).collect_schema().names() == ["0", "1"]
    assert pe.evaluate(frame, "0", "1", metrics="roc_auc")["value"].item() == 1
    with pytest.raises(pe.InputError, match='pass "0"'):
        pe.evaluate(frame, 0, "1", metrics="roc_auc")
