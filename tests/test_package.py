"""The package as a whole: what importing it loads, and that it works once installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def data_files(folder):
    return {path.name for path in (folder / "plframe_eval").rglob("[!.]*.*") if path.suffix not in (".py", ".pyc")}


def test_importing_loads_no_heavy_library():
    loaded = output_of(sys.executable, "-c", "import sys, plframe_eval; print(*sys.modules)", cwd=ROOT).split()
    assert {"altair", "distributed", "jinja2", "pandas", "scipy", "sklearn"} & set(loaded) == set()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_library_and_command_work(source, tmp_path):
    if source == "wheel":
        package = ROOT  # pip builds its wheel, and installs that.
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    output_of(sys.executable, "-m", "pip", "--quiet", "install", *offline, "--target", site, package)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert output_of(sys.executable, "-c", "import plframe_eval as pe; print(*pe.__path__)", **outside).startswith(
        str(site)
    )
    assert "py.typed" in data_files(site)
    assert data_files(site) == data_files(ROOT)
    (tmp_path / "rows.csv").write_text("y,s\n1,0.9\n0,0.8\n1,0.4\n0,0.1\n")
    command, arguments = site / "bin" / "plframe-eval", ["rows.csv", "--target", "y", "--score", "s"]
    assert json.loads(output_of(command, "metrics", *arguments, "--format", "json", **outside))[0]["value"] == 0.75
    if source == "wheel":  # A report takes seconds, and needs only the data files that both installs have.
        output_of(command, "report", *arguments, "-o", "report.html", **outside)
        assert "0.750" in (tmp_path / "report.html").read_text(encoding="utf-8")
