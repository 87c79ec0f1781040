import pickle

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.reporting.sections import leak_section

pytestmark = pytest.mark.usefixtures("no_charts")
OPTIONS = {"features": ["x", (2 * pl.col("z")).alias("double")], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
GROUPS = "Possible leak: rows with the same “user” share their outcomes across the folds."


@pytest.fixture(scope="module")
def visits():
    random = np.random.default_rng(0)
    user = random.integers(0, 100, 600)
    x, z, noise = random.normal(size=(3, 600))
    return pl.DataFrame({"user": user, "x": x, "z": z, "y": x + noise + 2 * random.normal(size=100)[user]})


def notes_of(cv, words):
    return words(pe.cv_report(cv)).partition("Notes")[2]


def test_a_column_that_no_model_reads_is_named_above_the_scores(visits, words):
    report = pe.cv_report(pe.cross_validate(visits, pe.Linear(), **OPTIONS))
    assert report.warnings[0] == GROUPS
    assert report.tables["leaks"]["kind", "columns"].rows() == [("groups", ["user"])]
    text = words(report)
    assert text.index(GROUPS) < text.index("MAE")
    assert text.index('pe.kfold(5, group="user")') < text.index("Means over the splits")


def test_following_the_advice_leaves_only_a_note(visits, words):
    cv = pe.cross_validate(visits, pe.Linear(), **OPTIONS | {"folds": pe.kfold(4, group="user")})
    text = words(pe.cv_report(cv))
    assert "Possible leak" not in text
    assert "The search for leaks found none." in text


def test_dropped_rows_and_a_model_without_features(visits):
    patchy = visits.with_columns(y=pl.when(pl.col("z") < 1).then("y"))
    cv = pe.cross_validate(patchy, pe.Baseline(), target="y", folds=pe.kfold(4), metrics="mae", missing="drop")
    assert GROUPS in pe.cv_report(cv).warnings


def test_the_page_says_what_it_could_not_search(visits, words, tmp_path):
    path = tmp_path / "visits.parquet"
    visits.write_parquet(path)
    cv = pe.cross_validate(pl.scan_parquet(path), pe.Linear(), **OPTIONS)
    assert GROUPS in pe.cv_report(cv).warnings
    assert "a stored result does not hold its rows" in notes_of(pickle.loads(pickle.dumps(cv)), words)
    visits.head(300).write_parquet(path)
    assert "or it has changed" in notes_of(cv, words)
    unordered = pe.cross_validate(visits.lazy().unique(), pe.Linear(), **OPTIONS)
    assert "saw only the columns that the models read" in notes_of(unordered, words)


def test_what_honest_data_also_shows_is_a_question_and_no_verdict(visits, words):
    strong = visits.drop("user").with_columns(x=pl.col("y") + pl.col("x").reverse() / 2)
    report = pe.cv_report(pe.cross_validate(strong, pe.Linear(), **OPTIONS))
    assert report.warnings[0].startswith("To check: is “x” known at the moment of predicting?")
    assert "Possible leak" not in words(report)
    assert "too good to be true" not in words(report)


@pytest.mark.parametrize("error", [np.linalg.LinAlgError, MemoryError, pl.exceptions.PanicException])
def test_a_failure_of_the_search_leaves_the_report(visits, words, monkeypatch, error):
    def fail(*arguments):
        raise error("fault")

    monkeypatch.setattr(leak_section, "leaks_in", fail)
    notes = notes_of(pe.cross_validate(visits, pe.Linear(), **OPTIONS), words)
    assert f"Left out: the search for leaks, since it failed with {error.__name__}." in notes


def test_the_columns_that_steps_read_in_test_rows_are_features(visits):
    # A key that a model reads needs 100 groups that span the folds.
    visits = visits.with_columns(refund=2 * pl.col("y"), user=pl.col("user") + 100 * (pl.col("z") > 0))

    def warnings_of(*steps):
        plain = pe.cross_validate(visits, {"plain": pe.Ridge()}, **OPTIONS)
        with_steps = pe.cross_validate(visits, pe.Pipeline(steps, pe.Ridge()), **OPTIONS)
        return pe.cv_report(pe.combine(plain, with_steps)).warnings

    halved = (pl.col("refund") / 2).alias("half")
    assert warnings_of(halved, pl.col("half").abs())[0] == "Possible leak: “refund” all but gives the target."
    assert warnings_of(pe.Learn(typical=pl.mean("refund")))[0] == GROUPS
    assert warnings_of(pe.TargetMean("user"))[0].startswith("To check: will new rows have the same values of “user”?")
