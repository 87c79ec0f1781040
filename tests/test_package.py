"""The package as a whole: what importing it loads, and that it works once installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from plframe_eval.runtime import old_paths

ROOT = Path(__file__).parent.parent


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def data_files(folder):
    return {path.name for path in (folder / "plframe_eval").rglob("[!.]*.*") if path.suffix not in (".py", ".pyc")}


def in_new_process(code):
    return output_of(sys.executable, "-c", f"import sys, plframe_eval as pe\n{code}", cwd=ROOT).split()


@pytest.mark.parametrize(
    ("use", "unneeded"),
    [
        ("pe.__all__", {"altair", "distributed", "jinja2", "pandas", "scipy", "sklearn"}),
        ("hasattr(pe, '__wrapped__')", {"numpy", "plframe_eval.metrics"}),
        ("pe.roc_auc('y', 's')", {"plframe_eval.engine", "plframe_eval.models", "plframe_eval.splits"}),
    ],
)
def test_only_what_is_used_is_imported(use, unneeded):
    assert unneeded & set(in_new_process(f"{use}; print(*sys.modules)")) == set()


def test_type_checkers_and_programs_see_the_same_names():
    source = (ROOT / "plframe_eval" / "__init__.py").read_text(encoding="utf-8")
    for_checkers = {}
    exec(source.replace("if TYPE_CHECKING:", "if True:"), for_checkers)
    for_programs = {}
    exec("from plframe_eval import *", for_programs)
    del for_programs["__builtins__"]
    assert for_programs == {name: for_checkers[name] for name in for_checkers["__all__"]}
    assert in_new_process("print(*dir(pe))") == sorted(for_programs)


@pytest.mark.parametrize(
    "first",
    [
        "import plframe_eval.diagnosis.gaps",
        "import pickle; pickle.loads(b'cplframe_eval.diagnosis.gaps\\ngaps\\n.')",
        "setattr(pe.diagnosis, 'gaps', sys.modules['plframe_eval.diagnosis.gaps'])",
    ],
)
def test_no_module_takes_the_place_of_its_function(first):
    assert in_new_process(f"{first}; print(callable(pe.gaps))") == ["True"]


def test_threads_may_be_the_first_to_use_a_name():
    names = ["Tuned", "drift", "roc_auc", "evaluate", "Ridge", "kfold"]
    code = "from concurrent.futures import ThreadPoolExecutor as Pool\n"
    assert in_new_process(f"{code}print(*Pool(6).map(lambda name: getattr(pe, name).__name__, {names}))") == names


@pytest.mark.parametrize(
    ("module", "name"), [("models.linear", "Ridge"), ("models.learner", "Output"), ("validation.tuned", "Tuned")]
)
def test_an_old_pickle_may_be_the_first_use(module, name):
    stored = f"cplframe_eval.{module}\n{name}\n.".encode()
    assert in_new_process(f"import pickle; print(pickle.loads({stored}).__name__)") == [name]


def test_no_old_path_hides_a_module():
    for old in old_paths._MODULES.split():
        path = ROOT.joinpath("plframe_eval", *old.split("."))
        assert not path.with_suffix(".py").exists()
        assert not (path / "__init__.py").exists()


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
