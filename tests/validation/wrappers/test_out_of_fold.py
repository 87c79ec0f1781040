import io
import pickle
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=200), "fold": np.arange(200) % 4, "t": np.arange(200) // 25})
FRAME = FRAME.with_columns(y=pl.col("x") + RNG.normal(size=200) > 0)
TASK = {"features": "x", "target": "y", "folds": "fold"}


class Counting:
    def __init__(self, alpha=1, fails_on=None):
        self.alpha, self.fails_on, self.fits = alpha, fails_on, []

    def fit(self, frame, *, features, target):
        self.fits.append(sys.stderr.getvalue() if isinstance(sys.stderr, Terminal) else None)
        if set(frame["fold"]) == self.fails_on:
            raise ZeroDivisionError("no luck")
        return pe.Logistic(self.alpha).fit(frame, features=features, target=target)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_wrappers_of_one_model_share_its_predictions(monkeypatch):
    def run():
        leaf = Counting()
        nested = pe.Conformal(pe.Calibrated(leaf), inner="dev")
        models = {"a": pe.Calibrated(leaf), "b": pe.Thresholded(leaf, metric="f1"), "c": nested}
        return pe.cross_validate(FRAME, models, metrics="brier", **TASK).predictions, len(leaf.fits)

    shared, count = run()
    monkeypatch.setattr("plframe_eval.validation.wrappers.out_of_fold._MOST_SHARED", 0)
    monkeypatch.delattr(pe.Calibrated, "_held_out")
    separate, most = run()
    assert_frame_equal(shared, separate, check_exact=True)
    # In each split: three inner fits, two more inside one of them, and a refit for each model.
    assert (count, most) == (4 * (3 + 2 + 3), 4 * (4 + 4 + 3 + 4))


@pytest.mark.parametrize("folds", ["fold", pe.forward_splits("t", min_train=5)], ids=["kfold", "forward"])
@pytest.mark.parametrize("kind", ["calibrated", "tuned", "stack"])
def test_the_number_of_fits_is_said_before_the_first(kind, folds, monkeypatch):
    leaf = Counting()
    model = {
        "calibrated": pe.Calibrated(leaf),
        "tuned": pe.Conformal(pe.Tuned(leaf, {"alpha": [1, 9]}, metric="brier", inner="dev"), inner="dev"),
        "stack": pe.Stack([{"a": leaf, "b": pe.Tuned([leaf], metric="brier", inner="dev")}, {"c": leaf}]),
    }[kind]
    task = TASK | {"folds": folds}
    runs = {
        "cross_validate": lambda: pe.cross_validate(FRAME, model, metrics="brier", **task),
        f"{type(model).__name__}.fit": lambda: model.fit(FRAME, **task),
    }
    for caller, run in runs.items():
        leaf.fits.clear()
        monkeypatch.setattr(sys, "stderr", Terminal())
        run()
        said = int(leaf.fits[0].partition(f"{caller}: up to ")[2].split()[0])
        # In time order, more is shared than the count can foresee.
        assert said == len(leaf.fits) if folds == "fold" or kind == "calibrated" else len(leaf.fits) <= said


def test_nothing_is_said_off_a_terminal(capsys):
    pe.Calibrated(pe.Logistic()).fit(FRAME, **TASK)
    assert capsys.readouterr().err == ""


def test_too_few_folds_are_found_before_any_fit():
    leaf = Counting()
    deep = pe.Conformal(pe.Thresholded(pe.Calibrated(leaf), metric="f1"))
    with pytest.raises(pe.InputError, match=r'"deep": too few folds remain'):
        pe.cross_validate(FRAME, {"plain": leaf, "deep": deep}, metrics="brier", **TASK)
    assert leaf.fits == []


def test_a_failure_names_the_model_the_candidate_and_each_split():
    tuned = pe.Tuned(Counting(fails_on={3}), {"alpha": [7]}, metric="brier")
    message = (
        r'"m" failed on split 0 \(fold 0\): calibrating, on fold 1: .*alpha=7, on fold 2: ZeroDivisionError: no luck'
    )
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(FRAME, {"m": pe.Calibrated(tuned)}, metrics="brier", **TASK)


def test_a_grid_reaches_the_held_model_without_a_prefix():
    grid = {"alpha": [30], "method": ["isotonic"]}
    fitted = pe.Tuned(pe.Calibrated(pe.Logistic()), grid, metric="brier", inner="dev").fit(FRAME, **TASK)
    direct = pe.Calibrated(pe.Logistic(30), method="isotonic").fit(FRAME, **TASK)
    assert_frame_equal(fitted.predict(FRAME), direct.predict(FRAME), rel_tol=1e-7)


def test_a_fitted_wrappers_pickle_names_only_our_public_classes():
    class OnlyOurs(pickle.Unpickler):
        def find_class(self, module, name):
            return getattr(pe, name)

    stack = pe.Stack([{"a": pe.Logistic(), "b": pe.Baseline()}, {"c": pe.Blend()}], inner="dev")
    fitted = pe.Conformal(pe.Calibrated(stack, inner="dev"), inner="dev").fit(FRAME, **TASK)
    assert OnlyOurs(io.BytesIO(pickle.dumps(fitted))).load() == fitted


@pytest.mark.parametrize("wrapper", [pe.Calibrated, pe.Conformal])
@pytest.mark.parametrize("scale", [1e-9, 1 / 60, 1000])
def test_the_scale_of_the_weights_changes_nothing(wrapper, scale):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"p": rng.uniform(size=60), "uneven": rng.lognormal(size=60)})
    frame = frame.with_columns(y=pl.col("p") > rng.uniform(size=60), equal=1.0)

    def chosen(weight):
        return wrapper(pl.col("p")).fit(frame, target="y", folds=pe.kfold(2), sample_weight=weight)._choices()

    assert chosen(pl.col("equal") * scale) == pytest.approx(chosen(None))
    assert chosen(pl.col("uneven") * scale) == pytest.approx(chosen("uneven"))
