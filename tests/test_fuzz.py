"""Each parser of ours, on damaged input: it gives a result or one of our own errors, in little memory.

The damage is seeded. `TARLAKE_FUZZ_ROUNDS` makes a longer run, for which pytest needs `--timeout 0`.
"""

import copy
import io
import json
import os
import random
import shutil
import tarfile
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import soundfile

import tarlake
from tarlake.manifests import versions
from tarlake.manifests.statistics import as_arrays
from tarlake.media import containers
from tarlake.shards import foreign_arrays
from tarlake.shards.scan import Scanner
from tarlake.storage.store import Store
from tarlake.writers.array import write_array
from tarlake.writers.chess import write_chess
from tarlake.writers.inputs.sources import expand
from tarlake.writers.text import write_text
from tests.chess import fuzzing
from tests.support import kept, media, stored
from tests.support.foreign import npy, tar_bytes

ROUNDS = int(os.environ.get("TARLAKE_FUZZ_ROUNDS", "150"))
MOST_MEMORY = 64 << 20  # of inputs that have a few KB
WORDS = [
    *(bytes([byte]) for byte in b"\0\xff\x80\n\r\t \"',;:()[]{}\\-.019"),
    *(
        b"9" * 12,
        b"9" * 40,
        b"-1",
        b"True",
        b"null",
        b"\xff" * 4,
        bytes(4),
        b"(" * 300,
        b"<U0",
        b"|O",
        b"\\ud800",
    ),
]
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    2**31,
    2**40,
    2**63,
    10**30,
    0.5,
    1e308,
    "",
    "x",
    "../x",
    [],
    [0],
    [[]],
    {},
]


def damaged(data, rng, reach=None):
    """With a few bytes changed, added or removed among the first `reach`, and sometimes cut."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(reach or len(data), len(data)) + 1)
        word = rng.choice([rng.choice(WORDS), rng.randbytes(1)])
        data[at : at + rng.choice([len(word), len(word), 0, 5])] = word
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def altered(value, rng):
    """A copy of JSON in which one value, at any depth, is another or is gone."""

    def places(holder):
        for key in holder if isinstance(holder, dict) else range(min(len(holder), 3)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                yield from places(holder[key])

    value = copy.deepcopy(value)
    holder, key = rng.choice(list(places(value)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(VALUES)
    return value


def fuzz(make, parse, errors=tarlake.TarlakeError):
    """Both outcomes must come, or the damage would miss the parser or stop at its door."""
    outcomes = set()
    for seed in range(ROUNDS):
        given = make(random.Random(seed))
        if len(outcomes) == 2:  # by now, what is loaded only once has been
            tracemalloc.start()
        try:
            parse(given)
            outcomes.add("read")
        except errors:
            outcomes.add("refused")
        except BaseException as error:
            error.add_note(f"The seed was {seed}, and the input {given!r:.3000}")
            raise
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert peak < MOST_MEMORY, f"The seed was {seed}"
    assert outcomes == {"read", "refused"}


@pytest.fixture
def converting(tmp_path):
    def converting(write, name, **options):
        def parse(data):
            (tmp_path / name).write_bytes(data)
            shutil.rmtree(tmp_path / "data", ignore_errors=True)
            write(tmp_path / name, tmp_path / "data", workers=1, **options)

        return parse

    return converting


@pytest.mark.parametrize("kind", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_damaged_tar_headers_give_only_our_errors(kind):
    sound = tar_bytes([("é" * 90 + ".txt", b"first"), ("b.bin", bytes(700))], kind)

    def make(rng):
        data = bytearray(damaged(sound, rng, 3000))
        for at in range(0, len(data) - 511, 512):
            if data[at + 257 : at + 262] == b"ustar":  # with right checksums, the damage gets further
                data[at + 148 : at + 156] = b" " * 8
                data[at + 148 : at + 156] = b"%06o\0 " % sum(data[at : at + 512])
        return bytes(data)

    def parse(data):
        scanner = Scanner(iter([data]))
        for member in scanner:
            scanner.read(member.size)

    fuzz(make, parse)


def test_damaged_pgn_gives_only_our_errors(converting):
    texts = fuzzing.damaged_texts(ROUNDS, seed=2)
    fuzz(lambda rng: damaged(next(texts), rng), converting(write_chess, "a.pgn", min_ply=0))


def damaged_npy(rng):
    values = rng.choice([np.zeros((3, 2), ">f4"), np.array(["a", "bc"]), np.zeros(2, [("a", "u1", 2)])])
    return damaged(npy(values), rng, 100)


def test_damaged_npy_headers_of_sources_give_only_our_errors(converting):
    fuzz(damaged_npy, converting(write_array, "a.npy"))


def test_damaged_npy_headers_of_members_give_only_the_error_that_readers_catch():
    fuzz(damaged_npy, foreign_arrays.decode_npy, ValueError)


def test_a_damaged_npz_gives_only_our_errors(converting):
    np.savez_compressed(file := io.BytesIO(), x=np.arange(6), y=np.ones(6))
    fuzz(lambda rng: damaged(file.getvalue(), rng), converting(write_array, "a.npz"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b'id,text\n1,"a, ""b""\nc"\n2,plain words\n'),
        ("a.tsv", b'id\ttext\n1\t"a" b\n2\tplain words\n'),
        ("a.json", b'[{"id": 1, "text": "plain words"},\n{"text": "and more of them"}]'),
        ("unnamed", b'{"id": 1, "text": "plain words"}\n{"text": "and more of them"}\n'),
    ],
    ids=["csv", "tsv", "json", "unnamed"],
)
def test_a_damaged_table_gives_only_our_errors(converting, name, content):
    fuzz(lambda rng: damaged(content, rng), converting(write_text, name, tokenizer="char"))


def test_damaged_media_containers_give_only_our_errors(tmp_path):
    files = []
    for kind in ("WAV", "RF64", "AIFF", "FLAC", "OGG", "MP3"):
        soundfile.write(file := io.BytesIO(), media.tone(2000), 8000, format=kind)
        files.append(file.getvalue())
    for name, codec, pixels in [
        ("a.mov", "png", "rgb24"),
        ("a.mkv", "ffv1", "bgr0"),
        ("a.gif", "gif", "rgb8"),
    ]:
        files.append(media.save_video(tmp_path / name, media.noise(2, 8, 8, 3), codec, pixels).read_bytes())

    def parse(data):
        (tmp_path / "a.mp3").write_bytes(data)
        containers.streams(expand(tmp_path / "a.mp3", None, Store.at(tmp_path / "data"))[0][0])

    fuzz(lambda rng: damaged(rng.choice(files) * 2, rng, 120), parse)


@pytest.mark.parametrize("name", ["text", "robot"])
def test_an_altered_manifest_with_a_right_checksum_gives_only_our_errors(tmp_path, name):
    url = shutil.copytree(kept.FOLDER / name, tmp_path / "data")
    sound = stored.manifest(url)

    def parse(manifest):
        stored.replace(url, "_manifests/00000001.json", stored.sealed(manifest))
        for statistics in versions.load(Store.at(url)).stats.values():
            as_arrays(statistics)
        repr(tarlake.open(url))

    fuzz(lambda rng: altered(sound, rng), parse)


def test_a_damaged_manifest_is_always_refused(tmp_path):
    url = shutil.copytree(kept.FOLDER / "text", tmp_path / "data")
    sound = stored.read(url, "_manifests/00000001.json")
    for seed in range(ROUNDS):
        if (data := damaged(sound, random.Random(seed))).strip() != sound.strip():
            stored.replace(url, "_manifests/00000001.json", data)
            with pytest.raises(tarlake.TarlakeError):
                tarlake.open(url)


@pytest.mark.parametrize("name", ["text", "array"])
def test_an_altered_state_gives_only_our_errors(name):
    data = tarlake.open(kept.FOLDER / name)
    sound = json.loads((kept.FOLDER / f"{name}.json").read_text())["state"]

    def parse(state):
        stream = kept.STREAMS[name](data)
        stream.load_state_dict(state)
        list(islice(stream, 2))

    fuzz(lambda rng: altered(sound, rng), parse)
