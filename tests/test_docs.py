"""The code in the README, the docs and the examples runs, and their links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import polars as pl
import pytest

import plframe_eval as pe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ARGUMENTS = {"large_data.py": ["2"]}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a program in an empty folder and returns its output. It shares this process, to import libraries once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLIGHTS", "6000")

    def call(script, *arguments):
        monkeypatch.syspath_prepend(script.parent)
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        with pl.Config():
            runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return call


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, run, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), encoding="utf-8")
    run(tmp_path / "page.py")


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda example: example.name)
def test_an_example_runs(example, run):
    output = run(example, *ARGUMENTS.get(example.name, []))
    assert output.strip()
    if example.name == "demo.py":
        assert "Late arrivals" in Path(output.split("The report: ")[1].strip()).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page_and_the_docs_every_public_name():
    readme, *docs = (page.read_text(encoding="utf-8") for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in pe.__all__ if not re.search(rf"\b{name}\b", "".join(docs))] == []
