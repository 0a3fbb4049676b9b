"""Which part of Ulna may import which."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import ulna

ROOT = Path(ulna.__file__).parent

ROWS = [
    ["errors", "cgroups", "forks", "heap"],
    ["dims", "cache", "interruption", "limits", "tables"],
    ["scalar"],
    ["ir"],
    ["reference"],
    ["layers"],
    ["memory"],
    ["importers", "passes", "fusion"],
    ["backend", "network"],
    ["plugin"],
    ["backends"],
    ["optimizer"],
    ["runtime"],
    ["__init__"],
    ["compat"],
    ["cli"],
    ["__main__"],
]
"""A part imports only itself and parts in the rows above it."""

ROW_OF = {part: number for number, row in enumerate(ROWS) for part in row}

USERS_OF = {
    "numpy": "",
    "ml_dtypes": "",
    "onnx": "importers/onnx/",
    "google": "importers/onnx/",
    "llvmlite": ("backends/cpu_acc/", "backends/gpu_acc/calls.py"),
    "pyopencl": "backends/gpu_acc/",
    "PIL": "cli/",
    "soundfile": "cli/sounds.py",
    "soxr": "cli/sounds.py",
    "ray": "cli/batch/on_ray.py",
}
"""Every package outside the standard library, and where it may be imported. No other engine is among them."""


def imports_in(path):
    package = ".".join(("ulna", *path.relative_to(ROOT).parent.parts))
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in statement.names)


@pytest.fixture(scope="module")
def imports():
    """Each file under `ulna`, with the parts of each name that it imports."""
    return [(path.relative_to(ROOT), name.split(".")) for path in ROOT.rglob("*.py") for name in imports_in(path)]


def test_every_part_has_a_row():
    assert {Path(path.relative_to(ROOT).parts[0]).stem for path in ROOT.rglob("*.py")} <= ROW_OF.keys()


def test_imports_go_one_way(imports):
    backwards = set()
    for path, (package, *inner) in imports:
        user, used = Path(path.parts[0]).stem, inner[0] if inner and inner[0] in ROW_OF else "__init__"
        if package == "ulna" and used != user and ROW_OF[used] >= ROW_OF[user]:
            backwards.add(f"{path} imports {used}")
    assert not backwards


def test_each_outside_package_is_used_only_where_it_belongs(imports):
    strays = {
        f"{path} imports {package}"
        for path, (package, *_) in imports
        if package not in {"ulna", *sys.stdlib_module_names}
        and not (package in USERS_OF and path.as_posix().startswith(USERS_OF[package]))
    }
    assert not strays


def test_no_nested_function_calls_itself():
    """One that does is a cycle, which keeps all that it closes over, such as weights, until the collector runs."""
    trees = (ast.parse(path.read_text()) for path in ROOT.rglob("*.py"))
    functions = (each for tree in trees for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    nested = (each for function in functions for each in function.body if isinstance(each, ast.FunctionDef))
    assert not [each.name for each in nested if any(getattr(part, "id", "") == each.name for part in ast.walk(each))]


def test_heavy_packages_are_imported_only_when_used():
    script = "import sys, ulna; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "ulna" in loaded
    assert not {"onnx", "llvmlite", "pyopencl", "ml_dtypes", "PIL"} & set(loaded)


def test_help_lists_the_names_that_are_imported_late():
    assert set(ulna.__all__) <= set(dir(ulna))
