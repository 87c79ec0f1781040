import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plframe_eval as pe

WORD, GOLDEN, FOLDS = 2**64, 0x9E3779B97F4A7C15, 1_000_003


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
    return z ^ z >> 31


def draw(position, stream):
    return mix((position * GOLDEN + stream) % WORD)


def fingerprint(key):
    """The recipe in docs/reference/splits.md, in plain Python."""
    match key:
        case tuple():
            return fingerprint(key[0]) if len(key) == 1 else draw(fingerprint(key[:-1]), fingerprint(key[-1]))
        case int():
            return draw(key % WORD ^ mix(key // WORD % WORD), 1)
        case float():
            whole = key.is_integer() and abs(key) < 2**127
            return fingerprint(int(key)) if whole else draw(int.from_bytes(struct.pack(">d", key)), 2)
        case str():
            data = key.encode()
            pieces = [int.from_bytes(data[start : start + 8], "little") for start in range(0, len(data) + 1, 8)]
            return draw(sum(mix(piece ^ draw(place, 3)) for place, piece in enumerate(pieces)), draw(len(data), 3))
    seconds, rest = divmod(key - datetime(1970, 1, 1), timedelta(seconds=1))
    return draw(draw(seconds, 4), rest.microseconds * 1000)


def expected(keys, seed=0):
    return [draw(fingerprint(key), draw(2, mix(seed))) % FOLDS for key in keys]


def folds(*columns, seed=0):
    frame = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    return frame.select(pe.hash_fold(frame.columns, FOLDS, seed=seed))["fold"].to_list()


def test_the_mixer_is_splitmix64():
    assert draw(1, 0) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (st.integers(-(2**63), 2**63 - 1), pl.Int64),
        (st.integers(0, 2**64 - 1), pl.UInt64),
        (st.integers(-(2**127), 2**127 - 1), pl.Int128),
        (st.integers(0, 2**128 - 1), pl.UInt128),
        (st.integers(-128, 127), pl.Int8),
        (st.booleans(), pl.Boolean),
        (st.floats(allow_nan=False), pl.Float64),
        (st.floats(allow_nan=False, width=32), pl.Float32),
        (st.text(max_size=40), pl.String),
        (st.text(max_size=40), pl.Categorical),
        (st.datetimes(), pl.Datetime("us")),
    ],
    ids=lambda value: "" if isinstance(value, st.SearchStrategy) else str(value),
)
@given(data=st.data(), seed=st.integers(0, 2**64 - 1))
def test_folds_follow_the_documented_recipe(values, dtype, data, seed):
    keys = data.draw(st.lists(values, min_size=1))
    assert folds(pl.Series(keys, dtype=dtype), seed=seed) == expected(keys, seed)


def test_several_columns_make_one_ordered_key():
    keys = [(1, "ab", "c"), (1, "a", "bc"), (1, "c", "ab")]
    assert folds(*zip(*keys, strict=True)) == expected(keys)
    assert len(set(expected(keys))) == 3
    assert folds(pl.Series([dict(zip("xyz", key, strict=True)) for key in keys])) == expected(keys)


NOON = datetime(1969, 3, 4, 12, 0, 0, 5000, tzinfo=UTC)
EQUAL = [
    [pl.Series([-7]).cast(dtype) for dtype in (pl.Int32, pl.Int64, pl.Int128, pl.Float32, pl.Decimal(9, 3))],
    [pl.Series([0.0]), pl.Series([-0.0]), pl.Series([False])],
    [pl.Series(["a"]).cast(dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(["z", "a"]), pl.Binary)],
    [pl.Series([NOON]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit(unit) for unit in ("ms", "us", "ns")]
    + [pl.Series([NOON]), pl.Series([NOON.replace(tzinfo=None)])],
    [pl.Series([date(2020, 1, 2)]), pl.Series([datetime(2020, 1, 2)])],
    [pl.Series([timedelta(seconds=-7)]).dt.cast_time_unit(unit) for unit in ("ms", "ns")],
    [pl.Series([Decimal("-1.5")]).cast(pl.Decimal(38, scale)) for scale in (1, 30)],
    [pl.Series([Decimal("-1.25")])],
    [pl.Series([time(0, 0, 7)])],
    [pl.Series(["-7"])],
    [pl.Series([-1])],
    [pl.Series([2**64 - 1], dtype=pl.UInt64)],
    [pl.Series([""])],
    [pl.Series(["\0"])],
]


def test_equal_values_agree_across_types_and_different_ones_do_not():
    found = [{folds(column)[0] for column in columns} for columns in EQUAL]
    assert all(len(ids) == 1 for ids in found)
    assert len(set().union(*found)) == len(EQUAL)


def test_long_and_sliced_text_columns():
    keys = [f"{number}é" * (number % 7) for number in range(40_000)]
    assert folds(pl.Series(keys)[3:])[-50:] == expected(keys[-50:])


@pytest.mark.parametrize("argument", ["group", "stratify", "within"])
def test_kfold_ignores_the_keys_type_and_the_order_of_categories(argument):
    numbers = pl.Series([number * number % 23 - 5 for number in range(60)])
    text = numbers.cast(pl.String)
    for columns in (
        [numbers, numbers.cast(pl.Int8), numbers.cast(pl.Float64), numbers.cast(pl.Int128)],
        [text, text.cast(pl.Categorical), text.cast(pl.Enum(text.unique().sort(descending=True)))],
    ):
        assert len({tuple(c.to_frame("k").select(pe.kfold(3, **{argument: "k"}))["fold"]) for c in columns}) == 1
