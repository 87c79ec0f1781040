import datetime as dt

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=240), "y": RNG.integers(0, 2, 240), "id": range(240)}).with_columns(
    u=(pl.col("id") % 30).cast(pl.String), a=pl.col("id") % 5, b=pl.col("id") % 6, t=pl.col("id") // 40
)
FRAME = FRAME.with_columns(day=dt.date(2024, 1, 1) + pl.duration(days="t"))
FRAME = FRAME.with_columns(by_user=pe.kfold(3, group="u"), plain=pe.kfold(3, seed=1), late=pe.time_holdout("t", 4))
BY_USER, FORWARD = pe.kfold(3, group="u"), pe.forward_splits("t", min_train=4)


def tuned(inner_folds, model=None):
    return pe.Tuned([pe.Ridge() if model is None else model], metric="mse", inner_folds=inner_folds)


def run(model, folds, frame=FRAME):
    pe.cross_validate(frame, model, features=["x"], target="y", folds=folds, metrics="mse")


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (BY_USER, 'group of "u"'),
        (pe.kfold(3, group=["a", "b"], stratify="y"), 'group of "a" and "b"'),
        (pe.kfold(3, group=pl.col("id") // 8), "group of .*id"),
        (pe.hash_fold("u", 3), 'group of "u"'),
        (pe.holdout({"train": 0.7, "test": 0.3}, group="u"), 'group of "u"'),
        (pe.repeated_splits(2, 2, group="u"), 'group of "u"'),
        (pe.bootstrap_splits(2, group="u"), 'group of "u"'),
        (pe.cold_start_splits(BY_USER, pe.kfold(2, group="t")), 'group of "u" and "t"'),
        ("by_user", 'group of "u"'),
        (FORWARD, 'time order of "t"'),
        (pe.purged_splits("id", n_groups=3, n_test=1), 'time order of "id"'),
        ("day", 'time order of "day"'),
        (pe.time_holdout("t", 4), 'time order of "t"'),
        (pe.leave_last("id", by="u"), 'time order of "id"'),
        ("late", 'time order of .*"day"'),
    ],
)
def test_random_inner_folds_are_refused_for_what_they_mix(folds, message):
    with pytest.raises(pe.InputError, match=message):
        run(tuned(pe.kfold(2)), folds)


@pytest.mark.parametrize(
    ("folds", "inner"),
    [
        (pe.kfold(3, stratify="y"), pe.kfold(2)),
        (pe.holdout({"train": 0.7, "test": 0.3}, stratify=["y", "a"]), pe.kfold(2)),
        (pe.kfold(3, within="u"), pe.kfold(2)),
        (pe.bootstrap_splits(2), pe.kfold(2)),
        ("plain", pe.kfold(2)),
        (BY_USER, pe.hash_fold("u", 2, seed=1)),
        ("by_user", pe.kfold(2, group="u")),
        (FORWARD, pe.forward_splits("day")),
        (FORWARD, pe.time_holdout("t", 2)),
        (pe.purged_splits("id", n_groups=3, n_test=1), pe.purged_splits("id", n_groups=3, n_test=1)),
        ("late", pe.forward_splits("t")),
    ],
)
def test_inner_folds_that_mix_nothing_are_used(folds, inner):
    run(tuned(inner), folds)


@pytest.mark.parametrize(
    ("model", "folds"),
    [
        (pe.Thresholded(pe.Logistic(), metric="f1", inner_folds=pe.kfold(2)), BY_USER),
        (pe.Stack([{"a": pe.Ridge()}, {"b": pe.Ridge()}], inner_folds=pe.kfold(2)), BY_USER),
        (tuned(None, tuned(pe.kfold(2))), BY_USER),
        (tuned(BY_USER, tuned(pe.kfold(2))), pe.kfold(2)),
    ],
)
def test_every_wrapper_refuses_at_any_depth(model, folds):
    with pytest.raises(pe.InputError, match='group of "u"'):
        run(model, folds)
    with pytest.raises(pe.InputError, match='group of "u"'):
        model.fit(FRAME, features=["x"], target="y", folds=folds)


@pytest.mark.parametrize("query", [FRAME.lazy(), FRAME.lazy().unique("id")], ids=["steady", "unordered"])
@pytest.mark.parametrize(
    ("folds", "fair", "names"),
    [("by_user", pe.kfold(2, group="u"), ["u"]), ("late", pe.forward_splits("t"), ["t", "day", "id"])],
)
def test_stored_folds_of_a_lazy_frame_and_both_remedies(query, folds, fair, names):
    with pytest.raises(pe.InputError, match=f'"{names[0]}".*drop those columns'):
        run(tuned(pe.kfold(2)), folds, query)
    run(tuned(fair), folds, query)
    run(tuned(pe.kfold(2)), folds, query.drop(names))


def test_row_numbers_beside_a_stored_holdout_are_no_time_and_hide_no_group():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=200), "y": rng.normal(size=200), "user": rng.integers(0, 40, 200)})
    search = pe.Tuned(pe.Ridge(), {"alpha": [1, 10]}, metric="mae", inner_folds=pe.kfold(3))

    def fitted(parts, ids):
        stored = frame.with_columns(parts).sort("fold").with_columns(id=ids)
        return search.fit(stored, features="x", target="y", folds="fold")

    sizes, numbers = {"train": 0.7, "test": 0.3}, pl.int_range(1, 201)
    with pytest.warns(pe.InputWarning, match='row numbers in "id"'):
        assert fitted(pe.holdout(sizes), numbers).leaderboard["n_splits"].to_list() == [3, 3]
    with pytest.raises(pe.InputError, match='time order of "id"'):
        fitted(pe.holdout(sizes), numbers // 2)
    with pytest.raises(pe.InputError, match='each group of "user" whole'):
        fitted(pe.holdout(sizes, group="user"), numbers)
