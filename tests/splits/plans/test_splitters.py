"""A number of folds, scikit-learn's splitters and pairs of row numbers as `folds=`."""

import pickle

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn import model_selection as sk
from sklearn.linear_model import LogisticRegression, Ridge

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import inner_plan, resolve

N = 120
_random = np.random.default_rng(0)
X = _random.normal(size=(N, 2))
Y = (X[:, 0] + _random.normal(size=N) > 0.7).astype(int)
USER = _random.permutation(N) % 24
FRAME = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "number": X[:, 0] + _random.normal(size=N), "user": USER})
CLASSES = {"features": ["a", "b"], "target": "y", "metrics": "brier"}
NUMBERS = {"features": ["a", "b"], "target": "number", "metrics": "mse"}

PLAIN = [
    sk.StratifiedKFold(4, shuffle=True, random_state=3),
    sk.KFold(2),
    sk.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1),
    sk.ShuffleSplit(4, test_size=0.3, train_size=0.5, random_state=1),
    sk.TimeSeriesSplit(3),
    sk.TimeSeriesSplit(4, gap=7, max_train_size=30, test_size=12),
    sk.PredefinedSplit(np.arange(N) % 4 - 1),
]
GROUPED = [sk.GroupKFold(4), sk.StratifiedGroupKFold(3), sk.GroupShuffleSplit(3, test_size=0.3, random_state=0)]


def as_lists(pairs):
    return [(sorted(map(int, train)), sorted(map(int, test))) for train, test in pairs]


def tuned(**options):
    return pe.Tuned(pe.Ridge(), {"alpha": [0.1, 300]}, metric="mse", **options)


@pytest.mark.parametrize("splitter", PLAIN + GROUPED, ids=lambda splitter: type(splitter).__name__)
def test_the_scores_are_scikit_learns(splitter):
    groups = USER if splitter in GROUPED else None
    folds = splitter if groups is None else pe.from_splitter(splitter, groups="user")
    model = LogisticRegression()
    expected = -sk.cross_val_score(model, X, Y, groups=groups, cv=splitter, scoring="neg_brier_score")
    for value in folds, splitter.split(X, Y, groups):
        cv = pe.cross_validate(FRAME, model, folds=value, **CLASSES)
        assert cv.scores["value"].to_list() == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(cv)).summary["mean"][0] == pytest.approx(expected.mean())


@st.composite
def any_pairs(draw):
    """Pairs on few rows, so that they often happen to be folds or a backtest. -1 tests, and others count copies."""
    marks = st.lists(st.sampled_from([-1, -1, 0, 1, 1, 1, 2]), min_size=3, max_size=3).map(np.array)
    splits = draw(st.lists(marks.filter(lambda mark: mark.min() < 0 < mark.max()), min_size=1, max_size=4))
    return [(np.arange(3).repeat(mark.clip(0)), np.flatnonzero(mark < 0)) for mark in splits]


@given(any_pairs())
def test_any_pairs_are_kept_and_inner_splits_stay_within_their_training_rows(pairs):
    assert as_lists(pe.indices(FRAME[:3], pairs)) == as_lists(pairs)
    for (train, _), split in zip(pairs, resolve(FRAME[:3], pairs), strict=True):
        for inner in getattr(inner_plan(split), "splits", ()):
            assert {*inner.rows("fit"), *inner.rows("test")} <= set(train)


@pytest.mark.parametrize(
    "scheme",
    [
        pe.forward_splits("user", every=4, horizon=2, window=2, gap=1),
        pe.purged_splits("user", n_groups=4, n_test=2, embargo=1),
        pe.bootstrap_splits(2),
    ],
)
def test_our_own_pairs_come_back_in_either_order(scheme):
    pairs = pe.indices(FRAME, scheme)
    for listed in pairs, pairs[::-1]:
        assert as_lists(pe.indices(FRAME, listed)) == as_lists(listed)


def test_a_number_is_kfold_and_stratified_only_for_classes():
    def splits(model, folds, frame=FRAME, **options):
        return pe.cross_validate(frame, model, folds=folds, **options).predictions["split"].to_list()

    stratified = FRAME.select(pe.kfold(5, stratify="y"))["fold"].to_list()
    plain = FRAME.select(pe.kfold(5))["fold"].to_list()
    assert splits(pe.Logistic(), np.int64(5), **CLASSES) == stratified != plain
    assert splits(pe.Logistic(), 5, **CLASSES | {"target": pl.col("y").alias("copy")}) == stratified
    assert splits(pe.Ridge(), 5, **NUMBERS | {"target": "y"}) == plain
    assert as_lists(pe.indices(FRAME, 5)) == as_lists(pe.indices(FRAME, pe.kfold(5)))
    assert pe.audit_split(FRAME, 5, target="y").equals(pe.audit_split(FRAME, pe.kfold(5, stratify="y"), target="y"))
    by_number = pe.cross_validate(FRAME, pe.Ridge(), folds=5, **NUMBERS)
    by_column = pe.cross_validate(FRAME, pe.Ridge(), folds=pe.kfold(5), **NUMBERS)
    assert_frame_equal(by_number.summary, by_column.summary, rel_tol=1e-9)


@pytest.mark.parametrize("folds", [3, sk.StratifiedKFold(3)])
def test_missing_targets_are_refused_or_dropped_with_the_rare_class_even(folds):
    frame = FRAME.with_columns(y=pl.Series([None, 0.0, np.nan, 1.0, 0.0] * 24))
    with pytest.raises(pe.InputError, match='missing="drop"'):
        pe.cross_validate(frame, pe.Logistic(), folds=folds, **CLASSES)
    cv = pe.cross_validate(frame, pe.Logistic(), folds=folds, missing="drop", **CLASSES)
    assert cv.predictions.height == 72
    assert cv.predictions.group_by("split").agg(pl.sum("y"))["y"].to_list() == [8, 8, 8]


@pytest.mark.parametrize("splitter", [sk.KFold(3, shuffle=True, random_state=0), sk.TimeSeriesSplit(3)])
def test_a_search_inside_is_scikit_learns(splitter):
    search = sk.GridSearchCV(Ridge(), {"alpha": [0.1, 10, 30]}, cv=splitter, scoring="neg_mean_squared_error")
    expected = -sk.cross_val_score(search, X, FRAME["number"], cv=splitter, scoring="neg_mean_squared_error")
    model = pe.Tuned(Ridge(), search.param_grid, metric="mse", inner_folds=splitter)
    assert pe.cross_validate(FRAME, model, folds=splitter, **NUMBERS).scores["value"].to_list() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    "model",
    [
        pe.Calibrated(pe.Logistic()),
        pe.Stack([{"low": pe.Logistic(), "mean": pe.Baseline()}, {"top": pe.Logistic()}]),
        pe.Pipeline([pe.TargetMean("user")], pe.Logistic()),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitters_folds_nest_and_give_intervals_as_the_same_column_does(model):
    fold = pe.kfold(4, group="user")
    splitter = sk.PredefinedSplit(FRAME.select(fold)["fold"].to_numpy())
    foreign = pe.cross_validate(FRAME, model, folds=pe.from_splitter(splitter, groups="user"), **CLASSES)
    assert_frame_equal(foreign.summary, pe.cross_validate(FRAME, model, folds=fold, **CLASSES).summary, rel_tol=1e-9)


def test_a_time_series_split_has_the_intervals_of_a_backtest():
    frame = FRAME.with_columns(pl.col("number").cum_sum(), day=pl.int_range(N))
    native = pe.forward_splits("day", every=20)
    expected = pe.cross_validate(frame, pe.Ridge(), folds=native, **NUMBERS).summary
    foreign = pe.cross_validate(frame, pe.Ridge(), folds=sk.TimeSeriesSplit(5), **NUMBERS)
    assert_frame_equal(foreign.summary, expected, rel_tol=1e-9)


def test_a_row_that_several_splits_test_is_one_unit():
    def width(pairs):
        summary = pe.cross_validate(FRAME, pl.col("a"), folds=pairs, target="number", metrics="mse").summary
        return summary["upper"][0] - summary["lower"][0]

    assert width(sk.ShuffleSplit(40, test_size=0.5)) > 0.8 * width(sk.KFold(4))


_BY_USER = pe.from_splitter(sk.GroupKFold(3), groups="user")


@pytest.mark.parametrize(
    ("folds", "inner_folds", "message", "remedy"),
    [
        (_BY_USER, 3, 'each group of "user" whole.*Leave out inner_folds=', None),
        (list(sk.GroupKFold(3).split(X, Y, USER)), sk.KFold(3), 'each group of "user" whole', _BY_USER),
        (pe.from_splitter(GROUPED[2], groups="user"), 3, 'each group of "user" whole.*overfits. Pass', _BY_USER),
        (sk.ShuffleSplit(2), None, "pass inner_folds=", 3),
        (sk.TimeSeriesSplit(3), None, "inner_folds=TimeSeriesSplit", sk.TimeSeriesSplit(2)),
        (sk.TimeSeriesSplit(3), 3, "time order of the rows.*overfits. Pass.*TimeSeriesSplit", sk.TimeSeriesSplit(2)),
        (3, [(np.arange(10), np.arange(10, 20))], "for the whole frame", sk.KFold(2)),
    ],
)
def test_nesting_that_would_leak_says_what_to_pass(folds, inner_folds, message, remedy):
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(FRAME, tuned(inner_folds=inner_folds), folds=folds, **NUMBERS)
    assert pe.cross_validate(FRAME, tuned(inner_folds=remedy), folds=folds, **NUMBERS).params.height > 1


def test_shuffling_is_the_same_in_every_call_and_leaves_the_splitter_alone():
    unseeded = sk.KFold(3, shuffle=True)
    assert as_lists(pe.indices(FRAME, unseeded)) == as_lists(sk.KFold(3, shuffle=True, random_state=0).split(X))
    assert unseeded.random_state is None
    stateful = sk.ShuffleSplit(2, random_state=np.random.RandomState(1))
    assert as_lists(pe.indices(FRAME, stateful)) == as_lists(pe.indices(FRAME, stateful))


def test_masks_lists_and_generators():
    expected = [([0, 1], [2, 3])]
    is_early = np.arange(4) < 2
    for pairs in [(is_early, ~is_early)], [[[1, 0], [3, 2]]], [(range(2), pl.Series([2, 3]))]:
        assert as_lists(pe.indices(FRAME[:4], pairs)) == expected
    generator = sk.LeaveOneOut().split(X[:4])
    lazy = pe.expand(FRAME[:4].lazy(), generator)
    assert lazy.collect().height == lazy.collect().height == 16
    with pytest.raises(pe.InputError, match="runs only once"):
        pe.indices(FRAME[:4], generator)


class _Clustering:
    def split(self, features, target, groups):
        yield np.flatnonzero(features[:, 0] > 0), np.flatnonzero(features[:, 0] <= 0)


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ([([0, 1, 2], [2, 3])], "tests 1 row that it also trains on, such as row 2"),
        ([([0], [1]), ([0], [1, 1])], "split 1 tests a row twice"),
        ([([0, 1], [-1])], "include row -1"),
        ([([0, 1], [N])], "include row 120"),
        ([([0.0], [1.0])], "row numbers or a Boolean mask"),
        ([([True, False], [False, True])], "a mask of 2 rows"),
        ([([0], [])], "test rows of split 0 are none"),
        ([([0], [1]), "user"], "split 1 is no"),
        (([0, 1], [2, 3]), r"pass \[\(train, test\)\]"),
        ([2, 3] * 60, "takes no values"),
        (USER, "takes no values"),
        (1, "at least 2"),
        (True, "n_splits"),
        (sk.KFold, r"Pass KFold\(\)"),
        (sk.GroupKFold(3), r"from_splitter\(splitter, groups="),
        (sk.StratifiedKFold(3), r"from_splitter\(splitter, target="),
        (pe.from_splitter(sk.PredefinedSplit(np.arange(N) % 3), groups="user"), 'group of "user" on both sides'),
        (_Clustering(), "If it reads X"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_bad_folds_are_refused(folds, message):
    with pytest.raises(pe.InputError, match=message):
        pe.indices(FRAME, folds)


def test_a_query_without_an_order_is_refused():
    joined = FRAME.lazy().join(FRAME.lazy().select("user").unique(), on="user")
    with pytest.raises(pe.InputError, match="Collect it first"):
        pe.cross_validate(joined, pe.Ridge(), folds=sk.TimeSeriesSplit(3), **NUMBERS)
    with pytest.raises(pe.InputError, match="Collect it first"):
        pe.train_test(joined, [([0], [1])])


def test_groups_are_data_that_a_selector_takes():
    fitted = tuned().fit(FRAME, features=cs.integer(), target="number", folds=_BY_USER)
    assert "user" in fitted._columns()


def test_scores_name_each_split_by_its_value():
    frame = FRAME.with_columns(site=pl.format("site {}", pl.col("user") % 3), year=2020 + pl.col("user") % 3)
    sites = ["site 0", "site 1", "site 2"]
    by_group = pe.from_splitter(sk.LeaveOneGroupOut(), groups="site")
    for folds, values in (
        ("site", sites),
        (by_group, sites),
        ("year", [2020, 2021, 2022]),
        (pe.forward_splits("year"), [2021, 2022]),
    ):
        cv = pe.cross_validate(frame, pe.Ridge(), folds=folds, train_scores=True, **NUMBERS)
        assert cv.scores["split", "fold"].rows() == cv.train_scores["split", "fold"].rows() == list(enumerate(values))
    assert "fold" not in pe.cross_validate(frame, pe.Ridge(), folds=3, **NUMBERS).scores


def test_groups_that_are_tested_out_of_order_are_named():
    frame = FRAME.with_columns(site=np.repeat([0, 2, 1, 3], [60, 30, 20, 10]))
    folds = pe.from_splitter(sk.GroupKFold(4), groups="site")
    scores = pe.cross_validate(frame, pe.Ridge(), folds=folds, **NUMBERS).scores
    assert dict(scores["fold", "n"].rows()) == {0: 60, 2: 30, 1: 20, 3: 10}


def test_named_splits_combine_with_the_same_pairs():
    site = pl.col("user") % 3 + 10
    results = [
        pe.cross_validate(FRAME, {name: pe.Ridge()}, folds=folds, train_scores=True, **NUMBERS)
        for name, folds in {"named": site, "pairs": pe.indices(FRAME, site)}.items()
    ]
    assert pe.combine(*results).train_scores["fold"].to_list() == [10, 11, 12] * 2


def test_storage_tells_splitters_apart(tmp_path):
    for seed in 0, 1, 0:
        options = NUMBERS | {"folds": sk.TimeSeriesSplit(2, gap=seed)}
        model = tuned(inner_folds=sk.TimeSeriesSplit(2 + seed))
        stored = pe.cross_validate(FRAME, model, storage=tmp_path / "fits", **options)
        assert stored.scores.equals(pe.cross_validate(FRAME, model, **options).scores)


def test_a_splitters_own_target_comes_before_the_calls():
    folds = pe.from_splitter(sk.StratifiedKFold(3), target="y")
    expected = as_lists(sk.StratifiedKFold(3).split(X, Y))
    assert as_lists(pe.indices(FRAME.lazy(), folds)) == expected
    tested = pe.cross_validate(FRAME, pe.Ridge(), folds=folds, **NUMBERS).predictions
    assert tested.filter(split=0)["row"].to_list() == expected[0][1]


def test_a_time_series_split_of_rows_that_are_not_in_time_order_is_refused():
    frame = FRAME.with_columns(day=np.arange(N)[::-1] // 7)
    options = NUMBERS | {"folds": sk.TimeSeriesSplit(3), "time": "day"}
    with pytest.raises(pe.InputError, match='by "day" they train on later rows'):
        pe.cross_validate(frame, pe.Ridge(), **options)
    assert pe.cross_validate(frame.sort("day"), pe.Ridge(), **options).scores.height == 3


def test_groups_may_be_integers_of_128_bits():
    frame = FRAME.with_columns(pl.col("user").cast(pl.Int128) + 2**100)
    assert as_lists(pe.indices(frame, _BY_USER)) == as_lists(sk.GroupKFold(3).split(X, Y, USER))
