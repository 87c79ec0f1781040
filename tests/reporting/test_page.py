import os
import pickle
import subprocess
import sys
from pathlib import Path

import altair as alt
import polars as pl
import pytest

import plframe_eval as pe

MARKUP = "</script><b id=x>\"'\\"


@pytest.fixture(scope="module")
def report(scored):
    return pe.report(scored, "t", "x", title=MARKUP, ci=None)


def marked_up(kind, scored):
    names = {name: f"{MARKUP}{name}" for name in scored.columns}
    frame = scored.with_columns(g=pl.when(pl.col("g") > 0).then(pl.format("{}{}", pl.lit(MARKUP), "g"))).rename(names)
    y, old, new, x, t, g = names.values()
    if kind == "binary":
        return pe.report(frame, y, [old, new], by=g, time=x, over=[g, t], title=MARKUP)
    if kind == "regression":
        return pe.report(frame, t, [x, old], by=g, title=MARKUP)
    if kind == "multiclass":
        return pe.report(frame, g, {MARKUP: pl.col(g).reverse()}, missing="drop", title=MARKUP)
    models = {MARKUP: pe.Tuned(pe.Logistic(), {"alpha": [1, 9]}, metric="brier"), "mean": pe.Baseline()}
    cv = pe.cross_validate(frame, models, features=[new], target=y, folds=pe.kfold(3), metrics=["roc_auc", "brier"])
    return pe.cv_report(cv, title=MARKUP)


@pytest.mark.parametrize(("kind", "charts"), [("binary", 10), ("regression", 2), ("multiclass", 1), ("cv", 6)])
def test_every_chart_draws_offline_and_markup_stays_text(kind, charts, scored, browser, tmp_path):
    path = tmp_path / "report.html"
    marked_up(kind, scored.head(60)).save(path)
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body.drawn")

    figures = page.locator("figure").all()
    assert len(figures) == charts
    assert all(figure.locator("svg .role-mark path").count() > 1 for figure in figures)
    assert page.title() == page.inner_text("h1") == MARKUP
    assert MARKUP in figures[0].text_content().replace("\u2060", "")
    if kind == "binary":
        figures[4].locator(".mark-symbol.role-mark path").nth(40).hover(force=True)
        tooltip = page.locator("#vg-tooltip-element.visible").inner_text().replace("\u2060", "")
        assert "Threshold" in tooltip
        assert MARKUP in tooltip
    assert page.locator("#x").count() == 0
    assert (complaints, requests) == ([], [path.as_uri()])
    page.close()


def test_added_tables_break_no_words_and_fit_a_sheet(report, browser):
    names = [f"uncharacteristically{number}" for number in range(12)]
    page = browser.new_page(viewport={"width": 688, "height": 1000})  # An A4 sheet within its margins.
    page.set_content(report.add("Wide", pl.DataFrame({name: [name] for name in names})).to_html())
    page.wait_for_selector("body.drawn")
    count_lines = """cells => cells.map(cell => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        return text.getClientRects().length;
    })"""
    cells = page.get_by_text("uncharacteristically")
    assert set(cells.all_inner_texts()) == set(names)
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        assert set(cells.evaluate_all(count_lines)) == {1}
    boxes = [part.bounding_box() for part in page.locator("table, figure svg").all()]
    assert max(box["x"] + box["width"] for box in boxes) <= 688
    page.close()


def test_it_draws_in_a_notebook(report, browser):
    page = browser.new_page()
    page.set_content(report._repr_html_())
    inside = page.frame_locator("iframe")
    inside.locator("body.drawn").wait_for()
    assert inside.locator("h1").inner_text() == MARKUP


def test_the_data_is_in_the_page_whatever_the_users_transformer(scored, report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with alt.data_transformers.enable("json"):
        assert pe.report(scored, "t", "x", title=MARKUP, ci=None).to_html() == report.to_html()
        assert alt.data_transformers.active == "json"
    assert not os.listdir()


def test_the_page_stays_light_under_the_dark_theme(scored, report):
    with alt.theme.enable("dark"):
        assert pe.report(scored, "t", "x", title=MARKUP, ci=None).to_html() == report.to_html()


def test_saving_replaces_a_file_and_keeps_its_permissions(report, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    path.chmod(0o600)
    report.save(str(path))
    assert path.read_text(encoding="utf-8") == report.to_html()
    assert (path.stat().st_mode & 0o777, os.listdir(tmp_path)) == (0o600, ["report.html"])


def test_a_failed_save_loses_and_leaves_nothing(report, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(pe.InputError, match="No space left"):
        report.save(path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["report.html"])


@pytest.mark.parametrize(("name", "message"), [(".", "is not a file"), ("no/report.html", "does not exist")])
def test_a_path_that_cannot_be_written(report, tmp_path, name, message):
    with pytest.raises(pe.InputError, match=message):
        report.save(tmp_path / Path(name))


def test_an_added_section_is_text_charts_and_tables_in_order_before_the_notes(report, words, browser, tmp_path):
    table = pl.DataFrame({MARKUP: [MARKUP] * 201, "x": 0.5})
    chart = alt.Chart(table.head(1)).mark_bar().encode(x="x:Q").properties(title=MARKUP)
    longer = (
        pickle.loads(pickle.dumps(report)).add("Notes", "Mine.").add(MARKUP, f"{MARKUP}\n\nTwo.", chart, table.lazy())
    )
    assert f"Notes Mine. {MARKUP} {MARKUP} Two. The first 200 of 201 rows {MARKUP} x {MARKUP} 0.500" in words(longer)
    assert longer.tables[MARKUP].equals(table)
    assert ("Two." in words(report), list(report.tables)) == (False, ["metrics"])
    longer.save(tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    page.wait_for_selector("body.drawn")
    assert page.locator("h2").all_inner_texts()[-3:] == ["Notes", MARKUP, "Notes"]
    assert (MARKUP in page.locator("figure").last.text_content(), page.locator("#x").count()) == (True, 0)
    with pytest.raises(pe.InputError, match="got int"):
        report.add("Opinion", 1)


def test_a_report_that_an_earlier_release_stored_as_one_page_opens_whole_and_takes_sections(report):
    stored = object.__new__(pe.Report)
    vars(stored).update(title=report.title, warnings=report.warnings, _html=report.to_html())
    stored = pickle.loads(pickle.dumps(stored))
    assert (stored.to_html(), stored.tables) == (report.to_html(), {})
    table = pl.DataFrame({"x": [1, 2]})
    parts = MARKUP, alt.Chart(table).mark_tick().encode(x="x:Q"), table
    longer, expected = (start.add("First", *parts).add("Second", *parts) for start in (stored, report))
    assert longer.to_html().split() == expected.to_html().split()
    assert list(longer.tables) == ["First", "Second"]


@pytest.mark.parametrize("name", ["report.pdf", "report.md", "report.DOCX", "report.png"])
def test_another_format_is_refused(report, tmp_path, name):
    with pytest.raises(pe.InputError, match=r'report\.html". For a PDF, open that in a browser and print it'):
        report.save(tmp_path / name)
    assert not os.listdir(tmp_path)


def test_an_added_chart_may_have_many_rows(report, charted):
    chart = alt.Chart(pl.DataFrame({"x": range(6000)})).mark_tick().encode(x="x:Q")
    assert len(charted(report.add("Rows", chart))[-1]) == 6000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce this limit")
@pytest.mark.parametrize(("gigabytes", "has_charts"), [(12, False), (100_000, True)])
def test_a_limit_on_address_space_costs_at_most_the_charts(gigabytes, has_charts, tmp_path):
    program = f"""
import resource
resource.setrlimit(resource.RLIMIT_AS, ({gigabytes} * 10**9, {gigabytes} * 10**9))
import polars as pl, plframe_eval as pe
pe.report(pl.DataFrame({{"y": [1.5, 2.5, 4.0], "p": [1.0, 2.0, 3.0]}}), "y", "p").save({str(tmp_path / "r.html")!r})
"""
    threads = dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | threads)
    assert run.returncode == 0, run.stderr
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "The RMSE of “p” is 0.707" in page
    assert ("vegaEmbed(" in page) == has_charts
    assert ("Left out: the charts" in page) == ("ulimit -v" in run.stderr) == (not has_charts)
