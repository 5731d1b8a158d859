import gzip
import io
import json
from http import HTTPStatus

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

import tarlake
from tarlake import InputError, Writer
from tests.support import stored
from tests.support.writing import TWO_RECORDS, problems

PICTURE = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def npy_file(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def picture_file(array, kind="PNG"):
    Image.fromarray(array).save(file := io.BytesIO(), kind)
    return file.getvalue()


def pixels(payload):
    return np.asarray(Image.open(io.BytesIO(payload)))


def test_every_codec_stores_what_other_libraries_decode(url):
    cases = {
        "a.npy": (np.eye(2), stored.array),
        "b.npy.gz": (np.arange(5), lambda payload: stored.array(gzip.decompress(payload))),
        "txt": ("naïve 語\r\n", bytes.decode),
        "c.txt.gz": ("squeezed", lambda payload: gzip.decompress(payload).decode()),
        "cls": (-7, int),
        "json": ({"a": [1, None, "é"]}, json.loads),
        "d.json": ("a string", json.loads),
        "mp": ({"a": b"\0"}, msgspec.msgpack.decode),
        "png": (PICTURE, pixels),
        "wav": (b"RIFF\0\xff", bytes),
        "empty.bin": (b"", bytes),
    }
    with Writer(url) as writer:
        writer.write("key", {label: value for label, (value, _) in cases.items()})
    ((_, fields),) = stored.records(url)
    assert list(fields) == list(cases)
    for label, (value, decode) in cases.items():
        np.testing.assert_equal(decode(fields[label]), value)
    assert {name: field["codec"] for name, field in stored.manifest(url)["fields"].items()} == {
        "a": "npy",
        "b": "npy",
        "txt": "text",
        "c": "text",
        "cls": "int",
        "json": "json",
        "d": "json",
        "mp": "msgpack",
        "png": "bytes",
        "wav": "bytes",
        "empty": "bytes",
    }


LARGE = np.arange(40_000, dtype=np.int32).reshape(200, 200)
ARRAYS = {
    "scalar": np.float32(1.5),
    "empty": np.zeros((0, 3), np.int16),
    "bool": np.array([True, False]),
    "half": np.ones(3, np.float16),
    "complex": np.array([1 + 2j]),
    "big-endian": np.arange(4, dtype=">u4"),
    "fortran": LARGE[:3, :4].T,
    "large fortran": LARGE.T,
    "large strided": LARGE.ravel()[::2],
    "large broadcast": np.broadcast_to(np.int64(7), (9000,)),
    "text": np.array(["ab", "é"]),
    "times": np.arange(5000).astype("M8[s]"),
    "columns": np.array([(1, [2.0, 3.0])], [("é", ">i2"), ("b", "f4", (2,))]),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_any_array_is_stored_little_endian_in_c_order(tmp_path, array):
    with Writer(tmp_path) as writer:
        writer.write("a", {"x.npy": array})
    ((_, fields),) = stored.records(tmp_path)
    expected = np.array(array, array.dtype.newbyteorder("<"), order="C")
    np.testing.assert_array_equal(stored.array(fields["x.npy"]), expected, strict=True)
    assert fields["x.npy"].endswith(expected.tobytes())
    assert stored.column(tmp_path, "__shape.x") == [list(array.shape)]


def test_tensors_lists_and_npy_files_are_stored_as_the_array_they_hold(tmp_path):
    file = npy_file(np.array([1.0, 2.0]))
    tensor = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    values = [tensor, [1.0, 2.0], file, bytearray(file), memoryview(file)]
    with Writer(tmp_path) as writer:
        for number, value in enumerate(values):
            writer.write(str(number), {"x.npy": value})
    assert [stored.array(fields["x.npy"]).tolist() for _, fields in stored.records(tmp_path)] == [[1, 2]] * 5


def test_the_schema_marks_axes_that_vary_and_fields_that_are_optional(url):
    with Writer(url) as writer:
        writer.write("a", {"observation.state.npy": np.zeros((2, 3), "f4"), "Left.JPG": b"1", "old.txt": ""})
    with Writer(url, "append") as writer:
        writer.write("b", {"observation.state.npy": np.zeros((5, 3), "f4"), "Left.JPG": b"2"})
        writer.write("c", {"observation.state.npy": np.zeros((5, 3), "f4"), "Left.JPG": b"3", "new.txt": ""})
    fields = stored.manifest(url)["fields"]
    assert {name: (f["extension"], f["dtype"], f["shape"], f["optional"]) for name, f in fields.items()} == {
        "observation.state": ("observation.state.npy", "float32", [None, 3], False),
        "Left": ("left.jpg", None, None, False),
        "old": ("old.txt", None, None, True),
        "new": ("new.txt", None, None, True),
    }
    assert [offset and offset > 0 for offset in stored.column(url, "__offset.new")] == [None, False, True]


def test_metadata_of_every_type_is_in_the_index_and_not_in_the_tar(url):
    rows = [
        {"b": True, "i": -(2**63), "f": float("inf"), "t": "é\0", "never": None, "a.b": 1},
        {"b": None, "i": 2**63 - 1, "f": np.float32(0.5), "t": "", "a.b": HTTPStatus.OK},
        {"b": np.False_, "i": torch.tensor(3), "f": None, "t": None, "a.b": np.uint8(3)},
    ]
    with Writer(url) as writer:
        for number, meta in enumerate(rows):
            writer.write(str(number), {"txt": ""}, meta)
    assert {name: stored.column(url, name) for name in rows[0]} == {
        "b": [True, None, False],
        "i": [-(2**63), 2**63 - 1, 3],
        "f": [float("inf"), 0.5, None],
        "t": ["é\0", "", None],
        "never": [None] * 3,
        "a.b": [1, 200, 3],
    }
    assert [tuple(column.values()) for column in stored.manifest(url)["metadata"].values()] == [
        *[
            ("bool", True),
            ("int64", False),
            ("float64", True),
            ("text", True),
            ("null", True),
            ("int64", False),
        ]
    ]
    assert [list(fields) for _, fields in stored.records(url)] == [["txt"]] * 3


def test_a_column_of_integers_becomes_float_within_a_write_but_not_in_an_append(tmp_path):
    with Writer(tmp_path, shard_size=TWO_RECORDS) as writer:
        for key, value in zip("abcde", [1, 2, 3, 4, 0.5]):
            writer.write(key, {"txt": ""}, {"score": value, "label": 1})
    with Writer(tmp_path, "append") as writer:
        with pytest.raises(InputError, match="'label' is float64, but int64"):
            writer.write("f", {"txt": ""}, {"score": 6, "label": 0.5})
        writer.write("f", {"txt": ""}, {"score": 6, "label": 2, "added": "x"})
    assert stored.column(tmp_path, "score") == [1, 2, 3, 4, 0.5, 6]
    assert stored.manifest(tmp_path)["metadata"] == {
        "score": {"type": "float64", "nullable": False},
        "label": {"type": "int64", "nullable": False},
        "added": {"type": "text", "nullable": True},
    }


GOOD = {"x.npy": np.zeros((2, 3), "f4"), "t.npy": np.zeros((2, 4))}
META = {"label": 1, "huge": 2**60, "score": 0.5}
FRAME = picture_file(PICTURE)
NOISE = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)


def with_field(label, value):
    return {"fields": GOOD | {label: value}}


def with_meta(name, value):
    return {"meta": META | {name: value}}


REFUSALS = [
    ({"key": 7}, "not text"),
    ({"key": ["a"]}, "not text"),
    ({"key": "clip.1"}, "has a dot"),
    ({"key": "../up"}, "leave its folder"),
    ({"key": "k" * 300}, "too long"),
    ({"fields": {}}, "at least one field"),
    ({"fields": np.zeros(3)}, "must be a dict"),
    (with_field("x.json", 1), "would both be the field 'x'"),
    (with_field("X.npy", 1), "differ only in case"),
    (with_field("__key__", "a"), "reserved"),
    (with_field("model.pkl", b""), "unpickled"),
    (with_field("txt.zst", b""), "decompressed"),
    (with_field("txt.gz", gzip.compress(b"a")), "compressed already"),
    (with_field("bin.gz", bytearray(gzip.compress(b"a"))), "compressed already"),
    (with_field("x.npy", np.zeros((2, 3))), "float64, but float32"),
    (with_field("x.npy", np.zeros(3, "f4")), "rank may not vary"),
    (with_field("x.npy", np.zeros((2, 4), "f4")), "cannot have statistics"),
    (with_field("t.npy", np.zeros((2, 5))), "Only the first axis"),
    (with_field("t.npy", 1.0), "has no axis"),
    (with_field("u.npy", np.zeros(3)), "equal row counts"),
    (with_field("u.txt", "ab"), "cannot be timed"),
    (with_field("u.npy.gz", np.zeros(2)), "cannot be timed"),
    (with_field("u.png", FRAME), "is timed"),
    (with_field("u.png", []), "is timed"),
    (with_field("u.png", np.array(1)), "is timed"),
    (with_field("u.png", [FRAME, PICTURE[:2]]), "different kinds"),
    (with_field("u.jpg", [FRAME, FRAME]), "not JPEG"),
    (with_field("u.png", [picture_file(NOISE)[:-200]] * 2), "cut short"),
    (with_field("u.jpg", [picture_file(NOISE, "JPEG")[:-200]] * 2), "cut short"),
    (with_field("png", np.zeros((4, 4))), "no picture"),
    (with_field("png", np.zeros((0, 4), np.uint8)), "no picture"),
    (with_field("png", [[1, 2], [3]]), "cannot be made an array"),
    (with_field("jpg", np.zeros((4, 4, 4), np.uint8)), "cannot be stored as JPEG"),
    (with_field("y.npy", [{}]), "need pickle"),
    (with_field("y.npy", None), "need pickle"),
    (with_field("y.npy", np.array(["a"], np.dtypes.StringDType())), "need pickle"),
    (with_field("y.npy", [[1, 2], [3]]), "cannot be made an array"),
    (with_field("y.npy", np.ma.array([1], mask=[True])), "mask would be lost"),
    (with_field("y.npy", torch.eye(2).to_sparse()), "cannot be made an array"),
    (with_field("y.npy", npy_file(np.ones(9))[:-1]), "cannot be made an array"),
    (with_field("y.npy", npy_file(np.ones(9)) * 2), "more bytes follow"),
    (with_field("y.npy", npy_file(np.ones(9)).replace(b"}", b"(")), "cannot be made an array"),
    (with_field("txt", 3), "takes a str"),
    (with_field("txt", b"\xff"), "cannot be stored as text"),
    (with_field("txt", "\ud800"), "cannot be stored as text"),
    (with_field("cls", 1.5), "cannot be stored as int"),
    (with_field("cls", 2**63), "64-bit integer"),
    (with_field("json", {1, 2}), "cannot be stored as json"),
    (with_field("json", b"{"), "cannot be stored as json"),
    (with_field("mp", object()), "cannot be stored as msgpack"),
    (with_field("bin", "text"), "takes bytes"),
    ({"fields": GOOD | {"y.npy": [1], "y_length.cls": 1}}, "'y_length', which is also a field"),
    ({"meta": [1]}, "must be a dict"),
    (with_meta("key", 1), "reserved"),
    (with_meta("sequence", 1), "reserved"),
    (with_meta("__rows", 1), "reserved"),
    (with_meta(3, 1), "cannot name metadata"),
    (with_meta("label", "one"), "text, but int64"),
    (with_meta("label", True), "bool, but int64"),
    (with_meta("score", 2**60), "too large for float64"),
    (with_meta("m", 2**63), "64-bit integer"),
    (with_meta("m", [1]), "store it as a field"),
    (with_meta("m", np.datetime64(1, "ns")), "store it as a field"),
    (with_meta("m", np.ma.masked), "store it as a field"),
    (with_meta("m", "\udcff"), "not valid Unicode"),
    ({"sequence": 1.5}, "text or a whole number"),
    ({"sequence": "s", **with_meta("label", 2)}, "constant metadata"),
    ({"sequence": "s", **with_field("txt", "")}, "the same fields"),
    ({"key": "first"}, "written already"),
    (with_meta("huge", 0.5), "too large for float64"),
]


def write_around(folder, between):
    with Writer(folder, timed=["t", "u"], stats=["x"]) as writer:
        writer.write("first", GOOD, META, "s")
        between(writer)
        writer.write("last", GOOD, META, "s")
    manifest = stored.manifest(folder)
    hashes = [(shard["hash"], shard["index"]["hash"]) for shard in manifest["shards"]]
    return hashes, [manifest[part] for part in ("fields", "metadata", "stats", "last_sequence")]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return write_around(tmp_path_factory.mktemp("undisturbed"), lambda writer: None)


@pytest.mark.parametrize(("change", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_a_refused_record_leaves_no_trace(tmp_path, undisturbed, change, words):
    def refused(writer):
        for _ in range(2):  # nothing remembered of the first attempt may let the second through
            with pytest.raises(InputError, match=words):
                writer.write(**{"key": "bad", "fields": GOOD, "meta": META} | change)

    assert write_around(tmp_path, refused) == undisturbed


@pytest.mark.parametrize(
    ("fields", "timed", "words"),
    [
        ({"x.npy": np.zeros((2, 3))}, [], "float64, but float32"),
        ({"x.json": 1}, [], "would both be the field"),
        ({"x.npy": GOOD["x.npy"]}, ["x"], "not timed in earlier records"),
        ({"t.npy": np.zeros((2, 5))}, [], "Only the first axis"),
    ],
)
def test_an_append_refuses_a_record_that_does_not_fit_when_it_is_written(tmp_path, fields, timed, words):
    with Writer(tmp_path, timed=["t"]) as writer:
        writer.write("a", GOOD)
    with Writer(tmp_path, "append", timed=timed) as writer:
        with pytest.raises(InputError, match=f"record 'b'.*{words}"):
            writer.write("b", fields)
        writer.write("c", {"txt": ""})
    assert (stored.keys(tmp_path), problems(tmp_path)) == (["a", "c"], [])


def test_a_misspelt_timed_field_is_warned_of(tmp_path, caplog):
    with Writer(tmp_path, timed=["t.npy", "frmes"]) as writer:
        writer.write("a", GOOD)
    assert "names 'frmes', which no record has" in caplog.text
    assert stored.manifest(tmp_path)["fields"]["t"]["timed"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_a_float_that_numpy_lacks_is_stored_as_float32_with_the_same_values(tmp_path, dtype):
    values = [[-3.0, 0.015625], [1.75, 448.0]]
    tensor = torch.tensor(values, requires_grad=True).to(dtype)
    with Writer(tmp_path) as writer:
        writer.write("whole", {"x.npy": tensor})
        writer.write("rows", {"x.npy": list(tensor)})
    arrays = [stored.array(members["x.npy"]) for _, members in stored.records(tmp_path)]
    assert [(array.dtype, array.tolist()) for array in arrays] == [(np.float32, values)] * 2


@pytest.mark.parametrize("how", ["one write", "parts", "appends"])
@pytest.mark.parametrize(
    ("label", "row"),
    [("x.npy", 7), ("x.npy", [7, 8]), ("x.npy.gz", 7), ("timed", 7), ("timed", [7, 8])],
    ids=str,
)
def test_an_empty_list_fits_its_field_wherever_it_comes(tmp_path, label, how, row):
    lists = [[], [row, row], [], [row]]
    options = {"timed": ["x"], "stats": ["x"]} if label == "timed" else {}
    if how == "appends":
        options.pop("stats", None)
    records = [(f"r{at}", {label.replace("timed", "x.npy"): one}) for at, one in enumerate(lists)]
    parts = [records] if how == "one write" else [[record] for record in records]
    for some in [[part] for part in parts] if how == "appends" else [parts]:
        tarlake.write(tmp_path, some, iter, 1, mode="append", **options)
    data = tarlake.open(tmp_path)
    assert [example["x"].tolist() for example in data] == lists
    batch = next(iter(data.stream(4, shuffle=False)))
    assert (batch["x"].dtype, batch["x_length"].tolist()) == (torch.int64, [0, 2, 0, 1])
    if "stats" in options:
        assert data.stats["x"]["mean"].tolist() == row


def test_an_empty_list_lets_no_float_into_a_field_of_integers(tmp_path):
    with Writer(tmp_path) as writer:
        for key, ids in zip("abc", ([1], [2, 3], [])):
            writer.write(key, {"ids.npy": ids})
        with pytest.raises(InputError, match="float64, but int64"):
            writer.write("d", {"ids.npy": [0.5]})
    assert {stored.array(members["ids.npy"]).dtype.name for _, members in stored.records(tmp_path)} == {
        "int64"
    }
