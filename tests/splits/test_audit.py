import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

ROW = np.arange(1000)
DATA = pl.DataFrame({"user": ROW % 50, "day": ROW // 10, "x": ROW % 200, "y": ROW >= 700, "amount": ROW**2 / 7})


@pytest.mark.parametrize(
    ("check", "options", "leaky", "sound"),
    [
        ("group", {"group": "user"}, pe.kfold(5), pe.kfold(5, group="user")),
        ("group", {"group": ["user", "y"]}, pe.kfold(5), pe.bootstrap_splits(2, group=["y", "user"])),
        ("time", {"time": "day"}, pe.kfold(5), pe.forward_splits("day", n_splits=4)),
        ("duplicates", {"features": ["x", "user"]}, pe.kfold(5), pe.kfold(5, group="x")),
        ("balance", {"target": "y"}, pe.kfold(5, shuffle=False), pe.kfold(5, stratify="y")),
        ("balance", {"target": "amount"}, pe.kfold(5, shuffle=False), pe.kfold(5)),
        ("size", {}, pe.kfold(200), pe.kfold(100)),
    ],
)
def test_each_check_fails_a_leaky_split_and_passes_a_sound_one(check, options, leaky, sound):
    assert not pe.audit_split(DATA, leaky, **options).filter(check=check)["ok"].any()
    assert pe.audit_split(DATA.lazy(), sound, **options)["ok"].all()


def test_counts_and_details():
    frame = pl.DataFrame(
        {
            "part": ["train", "train", "train", "test", "test", None],
            "*": ["a", "b", "b", "b", "c", None],
            "^t$": [1, 2, 3, 2, 4, None],
            "x": [None, 1.0, 2.0, None, 5.0, 5.0],
            "y": ["no", "yes", "no", "no", "no", None],
        }
    )
    audit = pe.audit_split(frame, "part", group="*", time="^t$", features="x", target="y")
    assert audit.columns == ["split", "check", "ok", "count", "detail"]
    assert audit.rows() == [
        (0, "group", False, 1, '1 of 3 groups in "*" on more than one side, such as "b"'),
        (0, "time", False, 2, "2 rows from the future; train ends at 3 and test starts at 2"),
        (0, "duplicates", False, 1, "1 of 2 held-out rows with the features of a training row"),
        (0, "balance", False, 1, 'test lacks class "yes"'),
        (0, "size", False, 2, "3 train rows, 2 test rows"),
    ]


def test_dev_is_a_side_of_its_own():
    frame = pl.DataFrame({"part": ["train", "dev", "dev", "test"], "k": [1, 2, 3, 3]})
    audit = pe.audit_split(frame, "part", group="k", time="k", features="k")
    assert audit["count"].to_list() == [1, 1, 1, 1]


def test_a_stratum_smaller_than_the_number_of_folds_shows():
    frame = pl.DataFrame({"y": ["rare"] * 3 + ["common"] * 97})
    audit = pe.audit_split(frame, pe.kfold(5, stratify="y"), target="y").filter(~pl.col("ok"))
    assert audit.select("check", "detail").rows() == [("balance", 'test lacks class "rare"')] * 2


def test_features_of_any_type_are_compared():
    frame = pl.DataFrame({"f": [0, 1, 1], "list": [[1], [1], [2]], "nan": [float("nan")] * 3, "null": [None] * 3})
    assert pe.audit_split(frame, "f", features=["list", "nan", "null"]).filter(check="duplicates")[
        "count"
    ].to_list() == [1, 1]


def test_the_bank_calls_drift(published):
    calls = published("bank_additional_full").with_row_index()
    audit = pe.audit_split(calls, pe.time_holdout("index", 0.8 * calls.height), target="y")
    assert audit.row(0) == (0, "balance", False, 2, 'class "yes" is 6.4% of train and 30.8% of test')


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "usr"}, 'Did you mean "user"'),
        ({"group": pl.col("user").shift()}, "1 null or NaN"),
        ({"time": pl.col("day").cast(pl.String)}, "is text"),
        ({"time": ["day", "x"]}, "one column"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.audit_split(DATA, pe.kfold(2), **options)
