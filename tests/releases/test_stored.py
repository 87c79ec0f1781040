"""What a release has pickled loads in every later one, and does what it did."""

import gzip
import json
import pickle
from operator import attrgetter
from pathlib import Path

import optuna
import polars as pl
import pytest
import sklearn
from polars.testing import assert_frame_equal

import plframe_eval as pe
from tests.releases.stored import ROW_NUMBERS, searched, used, versions

STORED = {
    (path.name.removesuffix(".pickle.gz"), *key): one
    for path in sorted(Path(__file__).parent.glob("*.pickle.gz"))
    for key, one in pickle.loads(gzip.decompress(path.read_bytes())).items()
}

# Whether an estimator loads under another version of its library is up to that library.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore:(?s).*If you are loading a serialized model"
)


@pytest.mark.parametrize(("release", "kind", "name"), STORED)
def test_a_stored_thing_does_what_it_did(release, kind, name):
    pickled, tables = STORED[release, kind, name]
    loaded = pickle.loads(pickled)
    if kind == "model" and b"LogisticRegression" in pickled and not sklearn.__version__.startswith("1.9."):
        pytest.skip("scikit-learn cannot fit a LogisticRegression that its version 1.9 pickled")
    for table, stored in zip(used(kind, name, pickle.loads(pickle.dumps(loaded))), tables, strict=True):
        expected = pl.read_ipc_stream(stored)
        assert_frame_equal(table.select(expected.columns).cast(ROW_NUMBERS), expected.cast(ROW_NUMBERS), rel_tol=1e-6)


@pytest.mark.parametrize(("release", "kind", "name"), [key for key in STORED if key[1] == "validation"])
def test_a_stored_cross_validation_still_makes_its_report(release, kind, name):
    loaded = pickle.loads(STORED[release, kind, name][0])
    assert "tuned" in repr(loaded)
    assert "tuned" in pe.cv_report(loaded).to_html()


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.modules.json")), ids=lambda path: path.name)
def test_every_name_that_a_stored_object_can_hold_is_found_in_the_module_that_a_release_had_it_in(path):
    for module, names in json.loads(path.read_text(encoding="utf-8")).items():
        is_stored = module.startswith(("metrics.", "models.", "splits.", "validation.")) and "criteria" not in module
        for name in names if is_stored else []:
            reference = f"cplframe_eval.{module}\n{name}\n."
            assert pickle.loads(reference.encode()) is attrgetter(name)(pe)


def trials_in(path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{path}")
    try:
        return [
            (study.study_name, trial.number, trial.value, trial.user_attrs)
            for study in storage.get_all_studies()
            for trial in storage.get_all_trials(storage.get_study_id_from_name(study.study_name))
        ]
    finally:
        storage.engine.dispose()


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.search.json")), ids=lambda path: path.name)
def test_a_stored_search_resumes_and_loses_nothing(path, tmp_path):
    description, storage = json.loads(path.read_text(encoding="utf-8")), tmp_path / "search.db"
    storage.write_bytes(gzip.decompress(path.with_suffix(".db.gz").read_bytes()))
    before, expected = trials_in(storage), pl.DataFrame(description["leaderboard"])
    assert len(before) == expected.height
    if description["versions"] != versions():
        # The seconds repeat only where the stored scores are used.
        expected = expected.drop(pl.selectors.contains("seconds"))
    assert_frame_equal(searched(storage).select(expected.columns), expected, check_dtypes=False, rel_tol=1e-7)
    after = trials_in(storage)
    assert all(trial in after for trial in before)
