import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plframe_eval as pe

PAIRS = st.tuples(st.integers(0, 5), st.integers(0, 8))


def ratings(pairs, user="user", item="item"):
    rows = [(10 * u + i, i, u) for u, i in pairs]
    return pl.DataFrame(rows, schema=dict.fromkeys(["^r$", item, user], pl.Int64), orient="row")


@pytest.mark.parametrize(("user", "item"), [("user", "item"), ("item", "*")])
@given(train=st.lists(PAIRS), test=st.lists(PAIRS, unique=True))
def test_each_test_user_gets_every_unseen_item(user, item, train, test, engine):
    users, items = sorted({u for u, _ in test}), sorted({i for _, i in train + test})
    wanted = [(10 * u + i if (u, i) in test else None, i, u) for u in users for i in items if (u, i) not in train]
    query = pe.candidates(ratings(train, user, item), ratings(test, user, item).lazy(), user=user, item=item)
    assert query.collect_schema().names() == ["^r$", item, user]
    assert query.collect(engine=engine).rows() == wanted


GOOD = ratings([(1, 1), (2, 2)])
GAPPY = GOOD.with_columns(pl.col("item").shift())


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (GOOD, ratings([(1, 2), (1, 2)]), "repeats a user and item in 1 row"),
        (GAPPY, GOOD, '"item" has 1 null or NaN value in train'),
        (GOOD, GAPPY, '"item" has 1 null or NaN value in test'),
        (GOOD.cast(pl.String), GOOD, "String in train but Int64 in test"),
        (GOOD, GOOD.drop("user"), 'test.*no column "user"'),
    ],
)
def test_errors_name_the_cause(train, test, message, engine):
    with pytest.raises(pe.InputError, match=message):
        pe.candidates(train, test, user="user", item="item").select(pl.len()).collect(engine=engine)


def test_text_keys_of_different_types_meet():
    train = pl.DataFrame({"user": [1, 2], "item": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"]))})
    test = pl.DataFrame({"user": [1], "item": pl.Series(["c"], dtype=pl.Categorical)})
    assert pe.candidates(train, test, user="user", item="item").collect().rows() == [(1, "b"), (1, "c")]
