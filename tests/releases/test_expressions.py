"""A stored model may hold a fold expression, whose pickle names the private functions that compute the ids.

At each release, add its file by running this one with that release's code:
`python tests/releases/test_expressions.py NAME`. Never rewrite an earlier release's.
"""

import datetime as dt
import gzip
import pickle
import sys
from pathlib import Path

import polars as pl
import pytest

import plframe_eval as pe
from tests.releases.stored import FRAME

FOLDER = Path(__file__).parent / "expressions"
# Polars reads a pickled expression that calls Python only under the versions that wrote it.
VERSIONS = (sys.version_info[:2], pl.__version__)
STORED = {path.name: pickle.loads(gzip.decompress(path.read_bytes())) for path in sorted(FOLDER.glob("*.pickle.gz"))}


def models():
    inner_folds = {
        "kfold": pe.kfold(3, seed=2),
        "strata and groups": pe.kfold(3, stratify=pe.quantile_bins("number", 2), group="user"),
        "hash_fold": pe.hash_fold("user", 3),
        "holdout": pe.holdout({"train": 0.7, "test": 0.3}),
        "time_holdout": pe.time_holdout("day", cutoff=dt.date(2024, 5, 1)),
        "leave_last": pe.leave_last("day", by="user"),
        "time_fold": pe.time_fold("day", every="2mo"),
        "repeated": pe.repeated_splits(2, n_splits=3, stratify=pe.quantile_bins("number", 2)),
    }
    return {name: pe.Conformal(pe.Ridge(), level=0.5, inner_folds=folds) for name, folds in inner_folds.items()}


def upper_bounds(model):
    fitted = model.fit(FRAME, features=["x", "z"], target="number", folds="fold")
    return fitted.predict(FRAME)["upper"].to_list()


@pytest.mark.parametrize(("file", "name"), [(file, name) for file in STORED for name in STORED[file]["models"]])
def test_a_stored_model_splits_its_rows_as_it_did(file, name):
    if STORED[file]["versions"] != VERSIONS:
        pytest.skip("stored under another version of Python or Polars")
    pickled, expected = STORED[file]["models"][name]
    assert upper_bounds(pickle.loads(pickled)) == pytest.approx(expected)


if __name__ == "__main__":
    stored = {name: (pickle.dumps(model), upper_bounds(model)) for name, model in models().items()}
    with gzip.open(FOLDER / f"{sys.argv[1]}.pickle.gz", "xb") as file:
        pickle.dump({"versions": VERSIONS, "models": stored}, file)
