"""The directions in which the packages may import each other, as docs/architecture.md gives them."""

import ast
from pathlib import Path

import pytest

import tarlake

ROOT = Path(tarlake.__file__).parent
BELOW = {"shards", "storage", "manifests"}
MODALITIES = {"text", "chess", "robot", "well"}
ALLOWED = {
    "storage": set(),
    "shards": set(),
    "manifests": {"shards", "storage"},
    "transforms": BELOW | MODALITIES,  # storage for a tokenizer's files
    "readers": {*BELOW, "transforms", "text"},
    "writers": BELOW | MODALITIES,
    "preview": {*BELOW, *MODALITIES, "readers", "transforms"},
    "cli": {*BELOW, *MODALITIES, "readers", "transforms", "writers", "preview"},
    **{name: {"storage"} for name in MODALITIES},
}


def imported(path):
    """The dotted names that a file imports, at any depth of its code."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def packages_used(path):
    return {name.split(".")[1] for name in imported(path) if name.startswith("tarlake.")} & ALLOWED.keys()


def test_every_package_has_a_rule():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == ALLOWED.keys()


@pytest.mark.parametrize("package", sorted(ALLOWED))
def test_a_package_imports_only_those_below_it(package):
    for path in (ROOT / package).rglob("*.py"):
        allowed = {package, *ALLOWED[package]}
        assert packages_used(path) <= allowed, path


def test_the_small_shared_modules_import_no_package():
    assert not {path.name for path in ROOT.glob("[a-z]*.py") if packages_used(path)}


def test_transforms_do_no_dataset_io_and_nothing_imports_python_chess():
    for path in (ROOT / "transforms").glob("*.py"):
        manifests = {name.split(".")[2] for name in imported(path) if name.startswith("tarlake.manifests.")}
        assert manifests <= {"schema", "quantiles"}, path
    assert not [
        path for path in ROOT.rglob("*.py") if "chess" in {name.split(".")[0] for name in imported(path)}
    ]
