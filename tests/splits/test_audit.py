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
        (0, "duplicates", True, 1, "1 of 2 held-out rows with the features of a training row, which chance explains"),
        (0, "balance", True, 0, 'test lacks class "yes", which chance explains'),
        (0, "size", False, 2, "3 train rows, 2 test rows"),
    ]


def test_dev_is_a_side_of_its_own():
    frame = pl.DataFrame({"part": ["train", "dev", "dev", "test"], "k": [1, 2, 3, 3]})
    audit = pe.audit_split(frame, "part", group="k", time="k", features="k")
    assert audit["count"].to_list() == [1, 1, 1, 1]


def passes(frame, check, folds=None, **options):
    return pe.audit_split(frame, pe.kfold(5) if folds is None else folds, **options).filter(check=check)["ok"]


@pytest.mark.parametrize("counts", [[700, 299, 1], [997, 3], [20, 10], [5] * 200])
def test_random_folds_are_balanced_however_rare_a_class_is(counts):
    frame = pl.DataFrame({"y": np.repeat(np.arange(len(counts)), counts).astype(str)})
    assert passes(frame, "balance", pe.repeated_splits(10), target="y").all()


def test_a_class_that_one_fold_holds_is_off():
    frame = pl.DataFrame({"y": ["rare"] * 40 + ["common"] * 960})
    audit = pe.audit_split(frame, pe.kfold(5, shuffle=False), target="y").filter(~pl.col("ok"))
    assert audit["detail"].to_list() == ['train lacks class "rare"'] + ['test lacks class "rare"'] * 4


def features(kind, n):
    random = np.random.default_rng(n)
    level = random.integers(0, 20, n)
    columns = {
        "few levels": lambda: random.integers(0, 3, (3, n)),
        "more levels": lambda: random.integers(0, 20, (3, n)),
        "many flags": lambda: random.random((20, n)) < 0.5,
        "rare flags": lambda: random.random((30, n)) < 0.05,
        "related flags": lambda: random.normal(size=(14, n)) + random.normal(size=n) > 0,
        "one-hot": lambda: [*(level == np.arange(20)[:, None]), random.integers(18, 90, n)],
        "redundant": lambda: [level, level * 0.37, level.astype(str)],
        "age": lambda: [random.integers(18, 90, n)],
        "rounded": lambda: [random.normal(size=n).round(2)],
        "town": lambda: [random.integers(0, 100, n).astype(str)],
        "measurement": lambda: [random.normal(size=n)],
        "measurements": lambda: [*random.normal(size=(3, n)), level],
        "messages": lambda: [random.random(n).astype(str)],
    }[kind]()
    return pl.DataFrame({str(place): column for place, column in enumerate(columns)})


@pytest.mark.parametrize("n", [300, 4000])
@pytest.mark.parametrize(
    "kind",
    [
        "few levels",
        "more levels",
        "many flags",
        "rare flags",
        "related flags",
        "one-hot",
        "redundant",
        "age",
        "rounded",
        "town",
    ],
)
def test_rows_that_are_equal_by_chance_are_not_duplicates(kind, n):
    frame = features(kind, n)
    assert passes(frame, "duplicates", features=frame.columns).all()


@pytest.mark.parametrize("kind", ["more levels", "many flags", "measurement", "measurements", "messages"])
@pytest.mark.parametrize("copies", [1.3, 2, 5])
def test_copied_rows_are_duplicates(kind, copies):
    frame = features(kind, 500)[np.arange(int(500 * copies)) % 500]
    assert not passes(frame, "duplicates", features=frame.columns).any()


def test_one_copy_among_measurements_is_found():
    frame = features("measurements", 100)[[*range(100), 0]]
    assert not passes(frame, "duplicates", pe.kfold(2, shuffle=False), features=frame.columns).any()


def test_a_draw_without_test_rows_fails_only_the_size():
    folds = pe.bootstrap_splits(20, group=pl.col("user") % 3)
    empty = [split for split, (_, test) in enumerate(pe.indices(DATA, folds)) if not len(test)]
    audit = pe.audit_split(DATA, folds, group="user", time="day", features="x", target="y")
    failed = audit.filter(pl.col("split").is_in(empty), ~pl.col("ok"))
    assert empty
    assert failed.select("split", "check", "count").rows() == [(split, "size", 0) for split in empty]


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
