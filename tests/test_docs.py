"""The manual's code runs and prints what it shows, its links lead somewhere, and its reference is whole."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import plframe_eval as pe
from tests.pages import BLOCK, PICTURE, is_alike, printed_by, rewrite, shown_in

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
PUBLIC_NAMES = {*pe.__all__, *(f"plot.{name}" for name in pe.plot.__all__)} - {"plot"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(TEXTS[page])], ids=name_of)
def test_a_pages_code_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = printed_by(TEXTS[page])
    if os.environ.get("WRITE_OUTPUTS"):
        rewrite(page, outputs)
    shown = shown_in(page.read_text(encoding="utf-8"))
    assert [printed for printed, text in zip(outputs, shown, strict=True) if not is_alike(printed, text)] == []


@pytest.mark.parametrize(
    ("printed", "expected"),
    [("│ new ┆ 0.8014 │", True), ("│ new ┆ 0.850 │", False), ("│ old ┆ 0.800 │", False), ("│ new ┆ null │", False)],
)
def test_an_output_may_differ_only_in_its_last_digits(printed, expected):
    assert is_alike(printed, "│ new ┆ 0.800 │") == expected


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda example: example.name)
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLIGHTS", "6000")
    monkeypatch.syspath_prepend(example.parent)
    monkeypatch.setattr(sys, "argv", [str(example)])
    with pl.Config():
        runpy.run_path(str(example), run_name="__main__")
    output = capsys.readouterr().out
    assert output.strip()
    if example.name == "demo.py":
        assert "Late arrivals" in Path(output.split("The report: ")[1].strip()).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^(?:#+|:::) (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in titles or anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_reference_has_each_public_name_once():
    documented = re.findall(r"^::: plframe_eval\.(\S+)", "\n".join(TEXTS.values()), re.MULTILINE)
    assert sorted(documented) == sorted(PUBLIC_NAMES)


def test_the_gallery_draws_every_chart():
    assert set(re.findall(r"pe\.plot\.(\w+)\(", TEXTS[ROOT / "docs" / "gallery.md"])) == set(pe.plot.__all__)


def test_every_page_is_in_the_menu_and_every_picture_on_a_page():
    menu = re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert {ROOT / "docs" / name for name in menu} == set(PAGES[1:])
    pictures = {(page.parent / link).resolve() for page in PAGES for link in PICTURE.findall(TEXTS[page])}
    assert pictures == {picture.resolve() for picture in (ROOT / "docs" / "images").iterdir()}


@pytest.mark.slow
def test_the_site_builds_without_a_broken_link_and_is_searched_from_disk(tmp_path, browser):
    for folder in ["docs", "plframe_eval", "tools"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True)

    page = browser.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "site" / "index.html").as_uri())
    page.keyboard.press("Control+k")
    for word, title in {"sensitivity": "Classification and credit", "ranker": "Recommenders and search"}.items():
        page.get_by_placeholder("Search").fill(word)
        page.get_by_role("option").filter(has_text=title).first.wait_for()
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
