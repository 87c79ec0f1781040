"""Fitted models that a release has pickled must load, and predict the same, in every later one.

At each release, add its file with `python -m tests.releases.test_fitted`. Never rewrite an earlier release's.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from tests.releases.stored import ROW_NUMBERS

FOLDER = Path(__file__).parent / "fitted"
ROW = pl.int_range(48)
FRAME = pl.select(
    x=pl.when(ROW % 11 > 0).then((ROW * 7 % 13).cast(pl.Float64)),
    town=pl.when(ROW % 9 > 0).then((ROW % 5 % 3).cast(pl.String)),
    number=ROW * 5 % 17,
    label=pl.when(ROW * 5 % 17 > 9).then(pl.lit("bad")).otherwise(pl.lit("ok")).cast(pl.Enum(["ok", "bad"])),
    kind=ROW * 5 % 17 % 3,
    fold=ROW % 4,
)


def fit_all():
    logistic = pe.Logistic(1, missing="impute", standardize=True)
    tuned = pe.Tuned(logistic, {"alpha": np.array([0.5, 50])}, metric="log_loss")
    stack = pe.Stack([{"tuned": tuned, "towns": pe.Baseline(by="town")}, {"blend": logistic}])
    models = {
        "linear": (pe.Linear(missing="impute"), "number"),
        "multinomial": (pe.Logistic(missing="impute"), "kind"),
        "baseline": (pe.Baseline(by=["town", "fold"]), "number"),
        "tuned": (tuned, "label"),
        "thresholded": (pe.Thresholded(logistic, metric="f1"), "label"),
        "stack": (stack, "kind"),
    }
    options = {"features": ["x", "town"], "folds": "fold"}
    return {
        name: model.fit(FRAME, target=target, pos_label="bad" if target == "label" else None, **options)
        for name, (model, target) in models.items()
    }


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pickle")) or [None], ids=lambda path: path.stem)
def test_a_releases_pickles_still_work(path):
    stored, fresh = pickle.loads(path.read_bytes()), fit_all()
    for name, fitted in stored.items():
        assert_frame_equal(fitted.predict(FRAME), fresh[name].predict(FRAME), rel_tol=1e-7)
        assert_frame_equal(fitted.predict(FRAME.lazy()).collect(), fitted.predict(FRAME))
        for attribute in ("coefficients", "scores", "oof"):
            if hasattr(fresh[name], attribute):
                assert_frame_equal(*(getattr(one, attribute).cast(ROW_NUMBERS) for one in (fitted, fresh[name])))
    assert stored["linear"].bic == pytest.approx(fresh["linear"].bic)


def test_pickles_name_no_class_but_our_fitted_ones():
    class OnlyOurs(pickle.Unpickler):
        def find_class(self, module, name):
            assert getattr(pe, name, None) is super().find_class(module, name)
            assert name.startswith("Fitted")
            return getattr(pe, name)

    fitted = fit_all()
    assert OnlyOurs(io.BytesIO(pickle.dumps(fitted))).load() == fitted


if __name__ == "__main__":
    with (FOLDER / f"{pe.__version__}.pickle").open("xb") as file:
        pickle.dump(fit_all(), file, protocol=5)
