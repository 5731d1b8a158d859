import functools
import http.server
import os
import threading
import zipfile
from typing import ClassVar
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tarlake import InputError, StorageError
from tarlake.storage.store import Store
from tarlake.writers.inputs.sources import expand
from tarlake.writers.text import write_text
from tests.cli.commands import characters, info, run
from tests.support import sources

TREE = {
    "b.txt": "B",
    "a.txt": "A",
    "sub/c.TXT": "C",
    "sub/deep/d [1].txt": "D",
    "empty.txt": "",
    "README.md": "R",
    ".hidden.txt": "h",
    ".git/e.txt": "h",
}


@pytest.fixture
def tree(url):
    filesystem, root = fsspec.core.url_to_fs(f"{url}-in")
    for name, text in TREE.items():
        if "://" not in url:
            filesystem.makedirs(os.path.dirname(f"{root}/{name}"), exist_ok=True)
        filesystem.pipe_file(f"{root}/{name}", text.encode())
    return f"{url}-in"


def converted(sources, tmp_path, **options):
    write_text(sources, tmp_path / "out", tokenizer="char", mode="overwrite", **options)
    return characters(tmp_path / "out")


def test_a_folder_gives_its_text_files_in_order_and_counts_the_rest(tree, tmp_path):
    assert converted(tree + "/", tmp_path) == "ABCD"
    assert info(tmp_path / "out")["skipped"] == {"empty_file": 1, "other_file": 1}


def test_globs_are_sorted_and_sources_keep_the_order_given(tree, tmp_path):
    for patterns, expected in [
        (["*.txt"], "AB"),
        (["**/*.txt"], "ABD"),
        (["*"], "RABCD"),
        (["**"], "RABCD"),
        ([".h*"], "h"),
        (["sub/deep/d [1].txt", "b.txt", ".hidden.txt", "README.md", "sub"], "DBhRCD"),
    ]:
        assert converted([f"{tree}/{pattern}" for pattern in patterns], tmp_path) == expected, patterns


def test_a_source_that_gives_nothing_is_refused(tree, tmp_path):
    for name, message in [
        ("absent.txt", "absent.txt does not exist"),
        ("empty.txt", "empty.txt is empty"),
        ("*.jsonl", "No file matches"),
        ("e*", "no file to read"),
    ]:
        with pytest.raises(InputError, match=message):
            converted([f"{tree}/a.txt", f"{tree}/{name}"], tmp_path)


def test_a_folder_with_brackets_in_its_name_is_no_pattern(url, tmp_path):
    filesystem, root = fsspec.core.url_to_fs(f"{url}-in")
    for name, text in {"run[1]/.x/a.txt": "A", "run1/.x/a.txt": "B", "run1/.x/b.txt": "C"}.items():
        if "://" not in url:
            filesystem.makedirs(os.path.dirname(f"{root}/{name}"), exist_ok=True)
        filesystem.pipe_file(f"{root}/{name}", text.encode())
    assert converted(f"{url}-in/run[1]/.x/*.txt", tmp_path) == "A"
    assert converted(f"{url}-in/run[12]/.x/*.txt", tmp_path) == "BC"
    with pytest.raises(InputError, match="does not exist"):
        converted(f"{url}-in/run[1]/.x/b.txt", tmp_path)


@pytest.mark.parametrize("name", ["run[1]", "run?", "run*"])
def test_a_relative_glob_is_matched_in_the_working_folder(tmp_path, monkeypatch, name):
    for folder, text in ((name, "A"), ("run1", "B")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.txt").write_text(text)
    monkeypatch.chdir(tmp_path / name)
    assert converted("*.txt", tmp_path) == "A"


@pytest.mark.parametrize("site", ["user@host:22", "box@account.example"])
@pytest.mark.parametrize("pattern", ["in", "in/*.txt", "*"])
def test_the_files_of_a_folder_keep_the_host_of_its_url(tmp_path, site, pattern):
    class Hosted(MemoryFileSystem):
        """As with sftp and hdfs, its names lack the host. As with abfs, they begin with a container."""

        protocol = "hosted"
        store: ClassVar = {}
        pseudo_dirs: ClassVar = [""]

        @classmethod
        def _strip_protocol(cls, path):
            parts = urlsplit(path)
            return "/box" * parts.netloc.startswith("box@") + parts.path.rstrip("/")

    fsspec.register_implementation("hosted", Hosted, clobber=True)
    Hosted(skip_instance_cache=True).pipe_file(f"hosted://{site}/in/a.txt", b"A")
    (source,), _ = expand(f"hosted://{site}/{pattern}", [".txt"], Store.at(tmp_path))
    assert (source.store.url, source.read()) == (f"hosted://{site}/in/a.txt", b"A")


@pytest.mark.parametrize("converter", sources.CONVERTERS)
def test_a_git_lfs_pointer_is_named_by_every_converter(tmp_path, converter):
    arguments = sources.arguments(converter, tmp_path / "in", 1)
    for path in sorted((tmp_path / "in").rglob("*.*")):
        if path.is_file():
            content = path.read_bytes()
            path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 5\n")
            error = run(*arguments, tmp_path / "data", "--workers", 1, status=2).stderr
            assert f"{path.name} is only a Git LFS pointer" in error
            path.write_bytes(content)
    assert not list(tmp_path.glob("data/_manifests/*"))


def test_a_dataset_inside_the_source_folder_is_not_read(tree):
    write_text(tree, f"{tree}/data", tokenizer="char")
    write_text(tree, f"{tree}/data", mode="append", repeat=True)
    assert characters(f"{tree}/data") == "ABCD" * 2


def test_links_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a.txt").write_text("a longer text than the link")
    (tmp_path / "in/folder").symlink_to(tmp_path / "real")
    (tmp_path / "in/file.txt").symlink_to(tmp_path / "real/a.txt")
    (tmp_path / "in/circle").symlink_to(tmp_path / "in")
    assert converted(tmp_path / "in", tmp_path) == "a longer text than the link" * 2
    (tmp_path / "in/broken.txt").symlink_to(tmp_path / "absent")
    with pytest.raises(StorageError, match=r"broken\.txt"):
        converted(tmp_path / "in", tmp_path)


def test_a_file_whose_name_is_not_utf8_is_read(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("text")
    assert converted(tmp_path, tmp_path) == "text"


def test_a_pipe_is_refused_instead_of_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="Save it as a file"):
        converted(tmp_path / "pipe", tmp_path)


def test_a_chained_url_reads_inside_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "texts.zip", "w") as archive:
        archive.writestr("b.txt", "B")
        archive.writestr("a.txt", "A")
    assert converted(f"zip://*.txt::{tmp_path}/texts.zip", tmp_path) == "AB"


def test_a_file_is_read_over_http_and_its_query_is_not_recorded_but_a_web_page_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "A"}')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            assert converted(f"{site}/a.jsonl?signature=private", tmp_path) == "A\n"
            with pytest.raises(InputError, match="web page"):
                converted(site, tmp_path)
        finally:
            server.shutdown()
    assert info(tmp_path / "out")["commit"]["provenance"]["sources"][0]["url"] == f"{site}/a.jsonl"


def test_a_source_that_shrinks_while_it_is_read_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a" * (3 << 20))
    with pytest.raises(InputError, match="became shorter"):
        converted(tmp_path / "a.txt", tmp_path, progress=lambda *_: os.truncate(tmp_path / "a.txt", 10))
