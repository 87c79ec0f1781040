import datetime as dt
import pickle

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.reporting.cv_report import CV_SECTIONS
from plframe_eval.reporting.score_report import SECTIONS

pytestmark = pytest.mark.usefixtures("no_charts")


def titles(report):
    return [section.title for section in report._sections if section.parts]


def verdict(report):
    return next(section.summary for section in report._sections if section.summary)


@pytest.fixture(scope="module")
def cv(scored):
    frame = scored.with_columns(answer=pl.col("t") * 2)
    models = {"mean": pe.Baseline(), "line": pe.Linear()}
    return pe.cross_validate(frame, models, features=["x", "answer"], target="t", folds=pe.kfold(3), metrics="mae")


def test_only_the_named_sections_are_shown_in_the_order_of_the_page(scored, words):
    report = pe.report(scored, "y", ["old", "new"], sections=["lift", "metrics"])
    assert titles(report) == ["Metrics", "Lift"]
    assert set(report.tables) == {"metrics", "expected_and_observed", "lift"}
    assert "Sections left out on request: comparison, curves and decisions." in words(report)
    assert titles(pe.report(scored, "y", "new", sections="lift")) == ["Lift"]


def test_the_verdict_and_its_warnings_need_no_section():
    # "pooled" only tells the two groups apart, and within each it puts the rows in the wrong order.
    rows = pl.DataFrame({"g": [0] * 200 + [1] * 200, "y": ([1] + [0] * 9) * 20 + ([0] + [1] * 9) * 20})
    jitter = pl.int_range(400) * 37 % 101 / 101
    rows = rows.with_columns(
        pooled=10 * pl.col("g") - 0.3 * pl.col("y") + jitter, local=0.5 * pl.col("y") + jitter - 0.4 * pl.col("g")
    )
    whole, bare = (pe.report(rows, "y", ["local", "pooled"], by="g", sections=names) for names in (None, []))
    assert any("best only when the rows are pooled" in warning for warning in bare.warnings)
    assert (bare.warnings, verdict(bare), titles(bare)) == (whole.warnings, verdict(whole), [])


def test_a_search_that_is_left_out_is_not_made_and_the_top_says_so(scored, words, monkeypatch):
    monkeypatch.setattr("plframe_eval.reporting.sections.slice_section.search_slices", None)
    text = words(pe.report(scored, "y", "new", over="x", sections="metrics"))
    assert text.index("did not look for weak slices") < text.index("Metrics")
    assert "found no slice" not in text


def test_a_cross_validation_without_leaks_says_that_it_did_not_look(cv, words):
    whole, short = pe.cv_report(cv), pe.cv_report(cv, sections=["comparison", "metrics"])
    assert "too good to be true" in words(whole)
    assert titles(short) == ["Models", "Comparison"]
    assert set(short.tables) == {"summary", "comparison"}
    assert "did not look for leaks" in words(short)
    assert " ".join(verdict(short)) in words(whole)


def test_a_failed_audit_warns_without_its_section(scored, cv):
    audit = pe.audit_split(scored, pe.kfold(3), group="g")
    assert any("the same groups" in warning for warning in pe.cv_report(cv, audit=audit, sections=[]).warnings)


@pytest.mark.parametrize("wrong", ["Metrics", ["metrics", "roc"], [None], 3])
def test_a_wrong_name_gets_all_the_right_ones(scored, cv, wrong):
    for make, names in [
        (lambda **named: pe.report(scored, "y", "new", **named), SECTIONS),
        (pe.cv_report, CV_SECTIONS),
    ]:
        with pytest.raises(pe.InputError, match="has no section") as error:
            make(*[cv] * (names is CV_SECTIONS), sections=wrong)
        assert all(f'"{name}"' in str(error.value) for name in names)


def test_the_docstrings_list_every_name():
    for function, names in [(pe.report, SECTIONS), (pe.cv_report, CV_SECTIONS)]:
        assert all(f'"{name}"' in function.__doc__ for name in names)


def test_a_section_that_does_not_apply_is_warned_of(scored):
    with pytest.warns(pe.InputWarning, match='names "slices" and "lift", for which'):
        pe.report(scored, "t", "x", sections=["slices", "metrics", "lift"])


def test_the_page_states_its_day_version_and_rows(scored, words, monkeypatch):
    rows = scored.with_columns(
        day=pl.date(2024, 4, 1) + pl.duration(days=pl.int_range(400) % 30),
        new=pl.when(pl.int_range(400) > 9).then("new"),
    )
    days = {dt.date.today()}
    stored = pickle.dumps(pe.report(rows, "y", "new", time="day", missing="drop", sections=[]))
    days.add(dt.date.today())
    monkeypatch.setattr("plframe_eval.reporting.page.__version__", "a later one")
    text = words(pickle.loads(stored).add("More", "text"))
    assert "400 rows, 390 of them scored · day from 2024-04-01 to 2024-04-30 · 1 model" in text
    assert any(f"Made on {day} with plframe_eval {pe.__version__}" in text for day in days)
