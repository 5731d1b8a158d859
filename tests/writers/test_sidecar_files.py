"""Which files are the sidecars of a media file."""

from pathlib import Path

import pytest

from tarlake.errors import InputError
from tarlake.storage.store import Store
from tarlake.writers.inputs import sidecars
from tarlake.writers.inputs.sources import expand
from tests.support import stored


def found(folder, files, pattern=""):
    for name, content in files.items():
        if "://" not in folder:
            Path(folder, name).parent.mkdir(exist_ok=True)
        stored.replace(folder, name, content)
    sources, _ = expand(f"{folder}/{pattern}", [".mp4"], Store.at("elsewhere"))
    return {source.name: sidecars.fields(own) for source, own in zip(sources, sidecars.find(sources))}


def test_a_sidecar_belongs_to_the_file_of_the_longest_stem_in_its_own_folder(url):
    names = ["a.mp4", "a.txt", "a.mp4.json", "a.info.json", "a.en.srt", "a.b.mp4", "a.b.TXT", "a.2.txt"]
    names += ["c.mp4", "inner/c.txt", "inner/d.mp4", "inner/d.caption", "lonely.txt"]
    assert found(url, {name: name.encode() for name in names}) == {
        "a.mp4": {
            "txt": b"a.txt",
            "json": b"a.mp4.json",
            "info.json": b"a.info.json",
            "en.srt.txt": b"a.en.srt",
        },
        "a.b.mp4": {"txt": b"a.b.TXT"},
        "c.mp4": {},
        "d.mp4": {"caption.txt": b"inner/d.caption"},
    }


def test_a_file_that_is_not_written_keeps_its_sidecar(tmp_path):
    files = {"a.mp4": b"x", "a.b.mp4": b"x", "a.b.txt": b"other"}
    assert found(str(tmp_path), files, "a.mp4") == {"a.mp4": {}}


def test_a_list_of_transcripts_gives_each_file_its_line(tmp_path):
    files = {
        "7-1-0.mp4": b"x",
        "7-1-1.mp4": b"x",
        "7-1.trans.txt": b"7-1-1 TWO WORDS\r\n7-1-0 ONE\r\n7-1-9 NO\r\n",
    }
    assert found(str(tmp_path), files) == {"7-1-0.mp4": {"txt": b"ONE"}, "7-1-1.mp4": {"txt": b"TWO WORDS"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_comes_as_utf8(tmp_path, encoding):
    files = {"a.mp4": b"x", "a.txt": "café".encode(encoding)}
    assert found(str(tmp_path), files) == {"a.mp4": {"txt": "café".encode()}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": b"caf\xe9 noir"}, r"a\.txt is not UTF-8 text, from byte 3"),
        ({"a.txt": b"one", "a.mp4.txt": b"two"}, r"a\.mp4\.txt and .*a\.txt would be the same field"),
    ],
)
def test_a_doubtful_sidecar_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        found(str(tmp_path), {"a.mp4": b"x", **files})
