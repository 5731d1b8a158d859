import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tarlake
from tarlake import InputError
from tests.support.reading import plain, with_noise, write_numbers

SPECIAL = {"__index__", "__key__", "__valid__"}


def written(url, records, **options):
    with tarlake.Writer(url, **options) as writer:
        for number, fields in enumerate(records):
            writer.write(f"r{number}", fields)
    return tarlake.open(url)


def test_arrays_and_numbers_are_tensors_in_their_dtype_and_the_rest_lists(url):
    def record(i):
        arrays = {
            "u.npy": np.full(2, i, np.uint16),
            "s.npy": np.float16(i),
            "z.npy.gz": np.full(2, i, np.int8),
        }
        return arrays | {
            "cls": i,
            "txt": "é" * i,
            "json": {"i": i},
            "bin": bytes(i),
            "name.npy": np.array(f"n{i}"),
        }

    (batch,) = written(url, map(record, range(2))).stream(2, shuffle=False)
    assert plain(batch) == {
        "u": ("torch.uint16", [[0, 0], [1, 1]]),
        "s": ("torch.float16", [0.0, 1.0]),
        "z": ("torch.int8", [[0, 0], [1, 1]]),
        "cls": ("torch.int64", [0, 1]),
        "txt": ["", "é"],
        "json": [{"i": 0}, {"i": 1}],
        "bin": [b"", b"\0"],
        "name": ("<U2", ["n0", "n1"]),
        "__key__": ["r0", "r1"],
        "__index__": ("torch.int64", [0, 1]),
        "__valid__": ("torch.bool", [True, True]),
    }
    assert batch["__key__"] == pickle.loads(pickle.dumps(batch["__key__"])) == ["r0", "r1"]


@settings(max_examples=30)
@given(
    st.lists(
        st.sampled_from([0, 1, 900, 4063, 4064, 4065, 8160, 20_000]), min_size=2, max_size=9, unique=True
    )
)
def test_a_varying_first_axis_is_zero_padded_whatever_pieces_it_spans(tmp_path_factory, lengths):
    arrays = [np.random.default_rng(n).random((n, 2)) for n in lengths]
    data = written(tmp_path_factory.mktemp("b") / "data", ({"x.npy": array} for array in arrays))
    for batch in data.stream(3):
        own = [arrays[i] for i in batch["__index__"]]
        assert batch["x_length"].tolist() == list(map(len, own))
        padded = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(array) for array in own], batch_first=True)
        assert torch.equal(batch["x"], padded)


def test_a_field_that_only_the_last_shard_has_is_in_every_batch(url):
    late = {"extra.npy": np.ones((2, 3), np.float32), "txt": "late", "cls": 9}
    data = written(url, [{"x.npy": np.int8(i)} | (late if i == 5 else {}) for i in range(6)], shard_size=4096)
    batches = list(data.stream(2, shuffle=False))
    assert all(set(batch) == set(batches[-1]) for batch in batches)
    assert (batches[0]["extra"].shape, batches[0]["extra"].any()) == ((2, 2, 3), False)
    assert [batch["extra_length"].tolist() for batch in batches] == [[0, 0], [0, 0], [0, 2]]
    assert plain([batches[-1][name] for name in ("txt", "txt_length", "cls")]) == [
        [None, "late"],
        ("torch.int64", [0, 1]),
        ("torch.int64", [0, 9]),
    ]
    assert ("extra" in data[4], "extra" in data[5]) == (False, True)
    assert plain(data.stream(2, shuffle=False).map(dict)) == plain(batches)


def test_arrays_that_vary_past_their_first_axis_come_as_a_list(tmp_path):
    data = written(tmp_path / "data", [{"x.npy": np.ones((2, n), np.uint8)} for n in (1, 3)])
    for stream in (
        data.stream(2, shuffle=False),
        data.stream(1, shuffle=False).map(lambda e: {"x": e["x"] + 0}),
    ):
        assert [tuple(one.shape) for batch in stream for one in batch["x"]] == [(2, 1), (2, 3)]
        assert isinstance(next(iter(stream))["x"], list)


def test_memory_is_used_again_only_when_nothing_refers_to_it(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        for number in range(120):
            writer.write(f"r{number}", {"x.npy": np.full(100_000 + number % 7, number + 1, np.uint8)})
    kept, addresses = [], set()
    for step, batch in enumerate(tarlake.open(tmp_path / "data").stream(3, shuffle=False)):
        assert batch["x"].count_nonzero(1).tolist() == batch["x_length"].tolist()
        addresses.add(batch["x"].data_ptr())
        kept += [(step, batch["x"][1, 5:9]), (step, batch["x"].numpy()[1, :4])][step % 8 :][:1]
    assert [view.tolist() for _, view in kept] == [[3 * step + 2] * 4 for step, _ in kept]
    assert len(kept) < len(addresses) < 40


def test_a_batch_owns_its_memory(tmp_path):
    data = write_numbers(tmp_path / "data", 50)
    expected, seen = plain(data.stream(4)), []
    for batch in data.stream(4):
        seen.append(plain(batch))
        for name in ("x", "__index__", "__valid__"):
            assert batch[name].untyped_storage().nbytes() == batch[name].nbytes
            batch[name].zero_()
    assert seen == expected == plain(data.stream(4))


def test_a_plain_function_sees_each_example_as_the_dataset_gives_it(tmp_path):
    data = written(tmp_path / "data", [{"x.npy": np.arange(n), "cls": n, "json": n} for n in (3, 1, 2)])
    seen = []

    def note(example):
        seen.append(plain(example))
        return example | {
            "x": example["x"][1:],
            "sum": int(example["x"].sum()),
            "half": torch.ones(2).bfloat16(),
        }

    (batch,) = data.stream(3, shuffle=False).map(note)
    assert seen == plain(data)
    assert plain([batch[name] for name in ("x", "x_length", "sum", "json")]) == [
        ("torch.int64", [[1, 2], [0, 0], [1, 0]]),
        ("torch.int64", [2, 0, 1]),
        ("torch.int64", [3, 0, 1]),
        [3, 1, 2],
    ]
    assert batch["half"].dtype == torch.bfloat16
    assert set(next(iter(data.stream().map(lambda example: {"y": 1.5})))) == SPECIAL | {"y"}


def test_an_examples_randomness_depends_on_seed_epoch_and_example_alone(tmp_path):
    data = write_numbers(tmp_path / "data", 40)

    def noise(*streams):
        batches = [batch for stream in streams for batch in stream]
        return {
            i: n for batch in batches for i, n in zip(batch["__index__"].tolist(), batch["noise"].tolist())
        }

    stream = data.stream(7).map(with_noise)
    first, second = noise(stream), noise(stream)
    assert first == noise(
        *(data.stream(4, shuffle=False, rank=r, world_size=2).map(with_noise) for r in (0, 1))
    )
    other_seed, mapped_twice = noise(data.stream(seed=1).map(with_noise)), noise(stream.map(with_noise))
    assert len({*first.values(), *second.values(), *other_seed.values(), *mapped_twice.values()}) == 160


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda e: None, "returned NoneType.*`where`"),
        (lambda e: {"y": np.zeros((2, int(e["x"][0]) // 1000))}, r"'y' the shape \[2, 1\] for 'r1'"),
        (lambda e: {"y": 1} if e["__key__"] == "r0" else {}, "but not for 'r1'"),
    ],
)
def test_examples_that_cannot_be_a_batch_are_refused(tmp_path, function, message):
    with pytest.raises(InputError, match=message):
        list(write_numbers(tmp_path / "data", 3).stream(shuffle=False).map(function))


def test_a_batch_function_gets_tensors_and_may_return_anything_if_last(tmp_path):
    stream = write_numbers(tmp_path / "data", 3).stream(shuffle=False)
    doubled = stream.map_batch(lambda batch: batch | {"x": batch["x"].mul(2)}).map(lambda e: {"y": e["x"][1]})
    assert list(doubled.map_batch(lambda batch: batch["y"].tolist())) == [[2, 2002, 4002]]
    with pytest.raises(InputError, match="same examples"):
        list(stream.map_batch(lambda batch: batch["x"]).map(dict))


def test_a_spec_has_the_shapes_and_dtypes_of_every_batch(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        for length in (1, 3):
            fields = {"fixed.npy": np.zeros((2, 4), np.float16), "free.npy": np.zeros((length, 5), np.uint8)}
            writer.write(f"r{length}", fields | {"txt": "a"})
    stream = tarlake.open(tmp_path / "data").stream(7).map(lambda example: example | {"own": np.ones(3)})
    assert stream.spec() == {
        "fixed": ((7, 2, 4), torch.float16),
        "free": ((7, None, 5), torch.uint8),
        "free_length": ((7,), torch.int64),
        "txt": ((7,), None),
        "own": ((7, 3), torch.float64),
        "__key__": ((7,), None),
        "__index__": ((7,), torch.int64),
        "__valid__": ((7,), torch.bool),
    }
