import socket

import pytest

from tarlake.cli import demo
from tarlake.readers.streams.stream import Stream
from tests.cli.commands import info, run


def test_every_modality_is_written_shown_resumed_and_timed_without_a_network(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The demo opened a connection."))
    output = run("demo", tmp_path).stdout
    for said in ("A batch", "the same batches", "examples a second"):
        assert output.count(said) == len(demo.MODALITIES)
    for dataset in tmp_path.iterdir():
        run("verify", dataset)


def test_it_runs_twice_in_one_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "MODALITIES", ["text"])
    run("demo", tmp_path)
    run("demo", tmp_path)
    assert info(tmp_path / "demo-text")["version"] == 2


def test_its_check_of_the_resume_can_fail(monkeypatch):
    monkeypatch.setattr(Stream, "load_state_dict", lambda self, state: None)
    assert "other batches" in run("demo", status=2).stderr
