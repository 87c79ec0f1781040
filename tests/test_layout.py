"""The package's floor plan: imports point down and never in a circle, and each name means one thing."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PARTS = [
    "cli",
    "reporting",
    "plot",
    "bridges",
    "validation",
    "models",
    "diagnosis",
    "evaluation",
    "uncertainty",
    "engine",
]
PARTS += ["splits", "metrics", "inputs", "runtime", "errors"]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "plframe_eval").rglob("*.py")
}
TREES = {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in FILES.items()}


def imported(tree):
    """The package's modules that a file imports, inside functions and for type checkers too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names if node.module in FILES else ():
                yield inner if (inner := f"{node.module}.{alias.name}") in FILES else node.module


IMPORTS = {module: set(imported(tree)) for module, tree in TREES.items()}


def test_imports_point_down():
    def depth(module):
        return PARTS.index(module.split(".")[1]) if "." in module else -1

    assert [(one, other) for one in IMPORTS for other in IMPORTS[one] if depth(other) < depth(one)] == []


def test_no_imports_go_in_a_circle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_a_folder_is_taken_in_at_a_glance():
    sizes = Counter(path.parent.name for path in FILES.values() if path.stem != "__init__")
    assert [folder for folder, size in sizes.items() if size > 14] == []


def test_no_two_files_or_classes_share_a_name():
    names = [path.name for path in FILES.values() if path.stem != "__init__"]
    names += [node.name.lstrip("_") for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(names).items() if count > 1] == []


def test_the_tests_have_the_packages_folders():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    others = {folder for folder in folders if not (ROOT / "plframe_eval" / folder).is_dir()}
    assert others == {Path("hosts"), Path("releases")}
