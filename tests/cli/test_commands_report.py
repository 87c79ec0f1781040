import os
import signal

import pytest

import plframe_eval as pe
from plframe_eval.cli import main
from tests.cli.samples import CLEAN, COLUMNS, ON_LINUX, ROWS, save


def test_a_report_is_written_but_never_over_its_input(command, tmp_path):
    arguments = ["report", save("rows.csv", CLEAN), *COLUMNS, "--title", "Late <again>", "-o"]
    assert command(*arguments, "out.html") == "out.html\n"
    assert "Late &lt;again&gt;" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "would overwrite" in command(*arguments, "./rows.csv", fails=True)
    assert (tmp_path / "rows.csv").read_text(encoding="utf-8") == CLEAN


@ON_LINUX
def test_termination_while_saving_keeps_the_old_report(command, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        main(["report", save("a.csv", CLEAN), *COLUMNS, "-o", save("temporary/report.html", "old")])
    assert [(entry.name, entry.stat().st_size) for entry in os.scandir("temporary")] == [("report.html", 3)]


def test_sections_are_chosen_by_name(command, tmp_path):
    ROWS.write_csv("rows.csv")
    command("report", "rows.csv", *COLUMNS, "-o", "page.html", "--section", "metrics")
    expected = pe.report(ROWS, "y", "score", sections=["metrics"]).to_html()
    assert (tmp_path / "page.html").read_text().count("<h2") == expected.count("<h2")
    assert '"curves"' in command("report", "rows.csv", *COLUMNS, "-o", "page.html", "--section", "curve", fails=True)
