"""Each failure is one short message and a status, and leaves the dataset as it was."""

import gzip
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import fsspec
import pytest

import tarlake
from tarlake.writers.inputs import compression
from tests.cli.commands import characters, files, run
from tests.support import s3

TEXT = "to be or not to be\n" * 100
COMMAND = [sys.executable, "-m", "tarlake"]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "good.txt").write_text(TEXT)
    return tmp_path / "good.txt"


@pytest.fixture
def dataset(source, url):
    run("write", "text", source, url, "--tokenizer", "char")
    return url


def failure(*arguments, status=2):
    result = run(*arguments, status=status)
    assert result.stdout == ""
    assert result.stderr.startswith("tarlake: ")
    assert result.stderr.count("\n") == 1
    return result.stderr


def commands(source, url):
    return [("write", "text", source, url, "--mode", "append"), ("info", url), ("verify", url)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (gzip.compress(TEXT.encode())[:-9], "ends in the middle of its gzip data"),
        (b"to b\xe9 or", "at byte 4. If it is text, name its encoding with --encoding"),
    ],
    ids=["missing", "empty", "cut", "mis-encoded"],
)
def test_a_bad_source_after_a_good_one_changes_nothing(source, dataset, tmp_path, data, message):
    before, bad = files(dataset), tmp_path / "bad.txt"
    if data is not None:
        bad.write_bytes(data)
    error = failure("write", "text", source, bad, dataset, "--mode", "append", "--shard-size", "4KB")
    assert str(bad) in error
    assert message in error
    assert error.endswith("Nothing was committed.\n")
    assert files(dataset) == before
    failure("write", "text", source, bad, tmp_path / "new", "--tokenizer", "char")
    assert not (tmp_path / "new").exists()


def test_an_existing_dataset_is_kept_and_the_modes_are_named(source, dataset):
    before = files(dataset)
    assert "--mode" in failure("write", "text", source, dataset)
    assert files(dataset) == before


def test_a_damaged_manifest_is_status_1_for_every_command(source, dataset):
    filesystem, path = fsspec.core.url_to_fs(f"{dataset}/_manifests/00000001.json")
    filesystem.pipe_file(path, filesystem.cat_file(path).replace(b"uint8", b"uint9"))
    before = files(dataset)
    for command in commands(source, dataset):
        assert "00000001.json is damaged" in failure(*command, status=1)
    assert files(dataset) == before


def test_a_wrong_bucket_is_named_and_not_created(source, s3_server):
    for command in commands(source, "s3://no-such-bucket/data"):
        assert "Check the bucket's name" in failure(*command)
    assert not s3_server.filesystem.exists("no-such-bucket")


def test_wrong_credentials_are_named_and_no_secret_is_shown_or_stored(source, minio):
    url = f"{minio.new_bucket()}/data"
    login = ["--storage-option", f"key={s3.KEY}", "--storage-option"]
    run("write", "text", source, url, "--tokenizer", "char", *login, f"secret={s3.SECRET}")
    before = files(url)
    for command in commands(source, url):
        error = failure(*command, *login, "secret=12345678")
        assert "Check the credentials" in error
        assert "12345678" not in error
    assert files(url) == before
    assert not any(s3.SECRET.encode() in content for content in before.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard-size", "big"], "not a size"),
        (["--workers", "0"], "at least 1"),
        (["--vocab-size", "0"], "at least 1"),
        (["--storage-option", "anon"], "KEY=VALUE"),
    ],
)
def test_a_bad_option_is_refused(source, tmp_path, options, message):
    assert message in failure("write", "text", source, tmp_path / "data", *options)


def test_a_forgotten_dataset_does_not_cost_the_last_source(source):
    assert "is a file" in failure("write", "text", source, source)
    assert source.read_text() == TEXT


def test_a_missing_dataset_is_bad_input(tmp_path):
    assert "no dataset" in failure("verify", tmp_path / "absent")


def test_ctrl_c_commits_nothing(source, dataset, monkeypatch):
    def interrupted(*arguments):
        yield TEXT.encode() * 100
        signal.raise_signal(signal.SIGINT)

    before = files(dataset)
    monkeypatch.setattr(compression, "blocks", interrupted)
    options = ["--mode", "append", "--repeat", "--shard-size", "64KB"]
    assert "Interrupted" in failure("write", "text", source, dataset, *options, status=130)
    assert files(dataset) == before


def test_sigterm_removes_the_files_of_the_write(source, tmp_path):
    program = (
        "import signal; from tarlake.cli.app import main; from tarlake.writers.packing.packer import Packer; "
        "Packer.write = lambda *_, **__: signal.raise_signal(signal.SIGTERM); main()"
    )
    arguments = ["write", "text", source, tmp_path / "data", "--tokenizer", "char"]
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == 143
    assert not (tmp_path / "data").exists()


def test_a_closed_pipe_ends_quietly(source, tmp_path):
    run("write", "text", source, tmp_path / "data", "--tokenizer", "char")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "info", tmp_path / "data"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_progress_goes_to_a_terminal_only(source, tmp_path):
    assert run("write", "text", source, tmp_path / "quiet", "--tokenizer", "char").stderr == ""
    screen, terminal = pty.openpty()
    command = [*COMMAND, "write", "text", source, tmp_path / "data", "--tokenizer", "char"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # how Linux reports that the other end has closed
            while part := os.read(screen, 4096):
                drawn += part
        os.close(screen)
        assert process.stdout.read().startswith(b"Wrote 1 record")
    assert b"Writing" in drawn
    assert characters(tmp_path / "data") == TEXT


def test_version_prints_the_release():
    assert run("--version").stdout == f"tarlake {tarlake.__version__}\n"
