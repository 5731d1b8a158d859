"""The directions in which folders may import each other, as docs/architecture.md gives them."""

import ast
import graphlib
from pathlib import Path

import pytest

import tarlake

ROOT = Path(tarlake.__file__).parent
BELOW = {"shards", "storage", "manifests"}
MODALITIES = {"text", "chess", "robot", "well", "media"}
READERS = {"readers", *(f"readers/{name}" for name in ("views", "order", "fetch", "batches", "streams"))}
# Each may also import the small files at the top, which import no folder.
ALLOWED = {
    "": set(),
    "storage": set(),
    "shards": set(),
    "manifests": {"shards", "storage"},
    **{name: {"storage"} for name in MODALITIES},
    "transforms": BELOW | MODALITIES,  # storage for a tokenizer's files
    "writers/inputs": {"shards", "storage", "media"},
    "writers": {*BELOW, *MODALITIES, "writers/inputs"},
    "readers/order": set(),
    "readers/views": BELOW,
    "readers/batches": {"shards", "manifests", "transforms"},
    "readers/fetch": {*BELOW, "transforms", "readers/views", "readers/batches"},
    "readers/streams": {*BELOW, "transforms", "text", *READERS - {"readers"}},
    "readers": {*BELOW, *READERS, "text"},
    "integrations": READERS,
    "lake": {*BELOW, "readers", "readers/views", "writers", "writers/inputs"},
    "preview": {*BELOW, *MODALITIES, *READERS, "transforms"},
    "cli": {*BELOW, *MODALITIES, *READERS, "transforms", "writers", "writers/inputs", "preview", "lake"},
}


def imported(path):
    """The dotted names that a file imports: at any depth of its code, and also those that only types need."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def file_of(name):
    path = ROOT.parent.joinpath(*name.split("."))
    found = [one for one in (path.with_suffix(".py"), path / "__init__.py") if one.exists()]
    return found[0] if found else file_of(name.rpartition(".")[0])


def folder_of(path):
    parts = path.relative_to(ROOT).parts[:-1]
    return "/".join(parts[:2]) if "/".join(parts[:2]) in ALLOWED else parts[0]


USES = {
    path: {file_of(name) for name in imported(path) if name.split(".")[0] == "tarlake"} - {path}
    for path in ROOT.rglob("*.py")
}
# The one import that points up. `preview` is built on `readers`, and is loaded only when it is called.
USES[ROOT / "readers/streams/stream.py"].remove(ROOT / "preview/batches/page.py")
FRONT = ROOT / "__init__.py", ROOT / "__main__.py"  # they name what users call


@pytest.mark.parametrize("folder", sorted({folder_of(path) for path in USES}))
def test_a_folder_imports_only_those_below_it(folder):
    for path, uses in USES.items():
        if folder_of(path) == folder and path not in FRONT:
            assert set(map(folder_of, uses)) <= {"", folder, *ALLOWED[folder]}, path


def test_only_the_command_line_imports_the_package_itself():
    assert {folder_of(path) for path, uses in USES.items() if FRONT[0] in uses} <= {"cli"}


def test_no_files_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(USES).static_order())) == len(USES)


def test_the_order_is_arithmetic_alone():
    used = {name.split(".")[0] for path in ROOT.glob("readers/order/*.py") for name in imported(path)}
    assert used <= {"tarlake", "numpy", "abc", "math", "collections", "dataclasses", "itertools", "typing"}


def test_transforms_do_no_dataset_io_and_nothing_imports_python_chess():
    for path in (ROOT / "transforms").rglob("*.py"):
        assert {one.stem for one in USES[path] if folder_of(one) == "manifests"} <= {"schema", "quantiles"}, (
            path
        )
    assert not [path for path in USES if "chess" in {name.split(".")[0] for name in imported(path)}]


def test_the_built_in_transforms_use_nothing_of_their_base_that_users_cannot():
    private = {"_alone", "_as_arrays", "_batch", "_draw", "_max_skipped"}
    assert private <= {
        *vars(tarlake.transforms.Transform),
        *vars(tarlake.transforms.Context({}, 0, None, {})),
    }
    for path in set(ROOT.glob("transforms/**/*.py")) - {
        ROOT / "transforms/transform.py",
        ROOT / "transforms/context.py",
    }:
        nodes = ast.walk(ast.parse(path.read_text()))
        assert not private & {node.attr for node in nodes if isinstance(node, ast.Attribute)}, path
