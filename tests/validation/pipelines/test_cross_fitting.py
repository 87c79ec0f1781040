"""Which rows give each training row its value, for each kind of folds."""

import polars as pl
import pytest

import plframe_eval as pe
from tests.validation.pipelines.probes import Spy, make_rows

FRAME = make_rows()
LATEST = pe.Learn(latest=pl.col("day").filter(pl.col("y").is_not_null()).max(), n=pl.count("y"))
DEV = pe.holdout({"train": 0.5, "dev": 0.25, "test": 0.25})


def latest_known(folds, steps=(LATEST,)):
    """For each day that the model learns from, the latest day whose targets its feature has seen."""
    spy = Spy()
    pe.Pipeline(list(steps), spy).fit(FRAME, target="y", folds=folds)
    return dict(spy.fitted_on[0].select("day", "latest").unique().rows())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {day: day - 1 for day in range(1, 12)}),
        ({"last": 1, "min_train": 5}, {day: day - 1 for day in range(1, 12)}),
        ({"gap": 2}, {day: day - 3 for day in range(3, 12)}),
        ({"every": 4}, {day: day // 4 * 4 - 1 for day in range(4, 12)}),
    ],
)
def test_in_time_order_every_row_that_has_a_past_learns_from_it(options, expected):
    assert latest_known(pe.forward_splits("day", **options)) == expected


def test_in_a_backtest_training_rows_are_as_far_from_their_origins_as_test_rows():
    spy = Spy()
    folds = pe.forward_splits("day", horizon=3, last=1)
    pe.cross_validate(FRAME, pe.Pipeline([LATEST], spy), target="y", folds=folds, metrics="mae")
    assert dict(spy.fitted_on[0].select("day", "latest").rows()) == {1: 0, 2: 1, 3: 2, 4: 2, 5: 2, 6: 5, 7: 5, 8: 5}
    assert dict(spy.asked[0].select("day", "latest").rows()) == {9: 8, 10: 8, 11: 8}


def test_rows_beyond_every_horizon_still_train():
    frame = FRAME.with_columns(date=pl.date(2024, 1, 1) + pl.duration(days="day"))
    spy = Spy()
    pe.Pipeline([LATEST], spy).fit(frame, target="y", folds=pe.forward_splits("date", every="1w", horizon="2d"))
    assert dict(spy.fitted_on[0].select("day", "latest").rows()) == dict.fromkeys(range(7, 12), 6)


def test_steps_side_by_side_use_up_one_period_and_a_step_of_a_step_two():
    folds = pe.forward_splits("day")
    assert min(latest_known(folds, [pe.TargetMean("zip"), pe.Learn(m=pl.mean("y")), LATEST])) == 1
    assert min(latest_known(folds, [LATEST, pe.Learn(m=pl.mean("latest"))])) == 2


@pytest.mark.parametrize(("folds", "n_rows"), [(pe.repeated_splits(3, 4), 90), (pe.bootstrap_splits(2), 96)])
def test_a_final_fit_takes_one_repeat_and_folds_a_bootstrap(folds, n_rows):
    spy = Spy()
    pe.Pipeline([LATEST], spy).fit(FRAME, target="y", folds=folds)
    assert spy.fitted_on[0]["n"].to_list() == [n_rows] * 120


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (None, "Pass folds="),
        (pe.holdout({"train": 0.7, "test": 0.3}), "holdout has no folds.*Pass inner_folds="),
        (DEV, "holdout has no folds.*Pass inner_folds="),
    ],
)
def test_without_folds_a_step_that_reads_the_target_is_refused_and_the_advice_works(folds, message):
    with pytest.raises(pe.InputError, match=rf"the step 0 \(TargetMean\) depends on the target.*{message}"):
        pe.Pipeline([pe.TargetMean("zip")], pe.Ridge()).fit(FRAME, target="y", folds=folds)
    pe.Pipeline([pe.TargetMean("zip")], pe.Ridge(), inner_folds=pe.kfold(3)).fit(FRAME, target="y", folds=folds)
    # An expression learns nothing from the training rows' values.
    pe.Pipeline([pe.TargetMean("zip")], pl.col("zip_target_mean")).fit(FRAME, target="y", folds=folds)


@pytest.mark.parametrize("folds", [pe.kfold(3), pe.forward_splits("day", min_train=2)])
def test_too_few_folds_are_found_before_any_fit(folds):
    spy = Spy()
    model = pe.Pipeline([pe.TargetMean("zip")], pe.Tuned([spy], metric="mae"))
    with pytest.raises(pe.InputError, match=r"Raise (n_splits|min_train)"):
        pe.cross_validate(FRAME, model, target="y", folds=folds, metrics="mae")
    assert not spy.fitted_on


def test_inner_folds_leave_dev_rows_to_the_model_and_may_not_mix_groups():
    spy = Spy()
    model = pe.Pipeline([LATEST], pe.Tuned([spy], metric="mae"), inner_folds=pe.kfold(3))
    model.fit(FRAME, target="y", folds=DEV)
    assert [frame["id"].to_list() for frame in spy.asked] == [FRAME.filter(DEV == "dev")["id"].to_list()]
    assert [frame["n"].unique().to_list() for frame in (spy.fitted_on[0], spy.asked[0])] == [[40], [60]]
    assert spy.fitted_on[1].height == 90
    with pytest.raises(pe.InputError, match="puts a group on both sides"):
        pe.cross_validate(FRAME, model, target="y", folds=pe.kfold(4, group="zip"), metrics="mae")


def test_a_step_of_a_step_keeps_the_periods_that_no_whole_horizon_can_serve():
    steps = [LATEST, pe.Learn(m=pl.mean("latest"))]
    assert sorted(latest_known(pe.forward_splits("day", horizon=3), steps)) == list(range(2, 12))
