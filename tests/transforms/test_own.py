"""Transforms and functions that users write."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tests.support.reading import values_of, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@dataclass
class Jitter(T.Transform):
    most: int = 1000
    needs = ("x",)

    def apply(self, batch, context):
        noise = (context.seeds % self.most).astype(np.int32)
        context.invalidate(np.flatnonzero(batch["x"][:, 0] % 7000 == 0))
        context.count("jittered", np.ones(context.size, int))
        return {**batch, "y": batch["x"] + noise[:, None], "loss_mask": np.ones((context.size, 2), bool)}


class Calling(T.Transform):
    def __init__(self, function, needs=()):
        self.function = function
        self.needs = needs

    def apply(self, batch, context):
        return self.function(batch, context)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("own") / "data", 49)


def epoch(data, ranks, workers):
    """Each valid example's noise, and the count of all ranks."""
    found, count = {}, 0
    for rank in range(ranks):
        loader = data.stream(6 // ranks, seed=3, rank=rank, world_size=ranks).map(Jitter()).loader(workers)
        for batch in loader:
            assert torch.equal(batch["loss_mask"].any(1), batch["__valid__"])
            for row in np.flatnonzero(batch["__valid__"]):
                number = int(batch["__index__"][row])
                (found[number],) = set((batch["y"][row].numpy() - values_of(number)).tolist())
        count += loader.metrics()["jittered"]
    return found, count


def test_a_random_transform_that_counts_and_drops_is_the_same_on_any_ranks_and_workers(data):
    found, count = expected = epoch(data, 1, 0)
    assert (found.keys(), count) == ({number for number in range(49) if number % 7}, 42)
    assert len(set(found.values())) > 35
    assert [epoch(data, 1, 2), epoch(data, 3, 0), epoch(data, 3, 2)] == [expected] * 3


def test_seeds_differ_by_epoch_by_class_and_by_place_in_the_pipeline(data):
    def note(batch, context):
        return {**batch, f"seeds{len(batch)}": context.seeds}

    class Other(Calling):
        pass

    stream = data.stream(49).map(Calling(note)).map(Calling(note)).map(Other(note))
    seeds = [batch[name] for _ in range(2) for batch in stream for name in batch if "seeds" in name]
    assert len(np.unique(np.concatenate(seeds))) == 2 * 3 * 49


def test_a_missing_field_is_refused_when_the_pipeline_is_built(data):
    with pytest.raises(InputError, match=r"Jitter needs 'x'.*only 'label'"):
        data.select("label").stream().map(Jitter())
    jittered = data.stream().map(Jitter())
    with pytest.raises(InputError, match=r"Calling needs 'z'.*'y'"):
        jittered.map(Calling(dict, ("y", "z")))
    assert "jittered" not in jittered.map(Calling(dict, ("y", "__key__"))).metrics()


def test_it_gets_arrays_and_lists_also_after_a_batch_function(data):
    def kinds(batch, context):
        assert [type(batch[name]) for name in ("x", "half", "__valid__")] == [np.ndarray] * 3
        return {"first": [key[0] for key in batch["__key__"]]}

    stream = data.stream(2).map_batch(lambda batch: batch | {"half": batch["x"].bfloat16()})
    batch = next(iter(stream.map(Calling(kinds, ("half",)))))
    assert (batch.keys(), batch["first"]) == ({"first", "__key__", "__index__", "__valid__"}, ["r", "r"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch, context: None, "returned None"),
        (lambda batch, context: {**batch, "x": batch["x"][1:]}, r"changed the rows of 'x'.*invalidate"),
        (lambda batch, context: context.count("n", [1, 2]), "one for each row"),
    ],
)
def test_a_transform_that_breaks_the_batch_is_named(data, function, message):
    with pytest.raises(InputError, match=message):
        next(iter(data.stream(4).map(Calling(function))))


def test_a_subclass_runs_on_an_example_on_a_batch_and_from_a_config():
    jitter = T.from_config({"name": "Jitter", "most": 5})
    noise = np.random.default_rng(1).integers(2**64, size=2, dtype=np.uint64) % 5
    example = {"x.npy": np.array([1, 2]), "txt": "a", "n": 3}
    result = jitter(example, rng=1)
    assert result.keys() == {*example, "y", "loss_mask"}
    assert (result["y"].tolist(), result["n"]) == ([1 + noise[0], 2 + noise[0]], 3)
    batch = jitter.batch({"x": torch.tensor([[1], [0]])}, rng=1)
    assert batch["y"].tolist() == [[1 + noise[0]], [noise[1]]]
    assert batch["__valid__"].tolist() == batch["loss_mask"].any(1).tolist() == [True, False]


def test_skipping_covers_a_picture_that_does_not_decode(tmp_path, caplog):
    Image.new("RGB", (4, 4), (9, 9, 9)).save(file := io.BytesIO(), "PNG")
    with tarlake.Writer(tmp_path) as writer:
        for number in range(6):
            writer.write(f"k{number}", {"png": file.getvalue()[: 30 if number in (0, 4) else None]})

    def stream(**options):
        return tarlake.open(tmp_path).stream(3, shuffle=False, on_error="skip", **options)

    for skipping in (stream().map(T.DecodeImage()), tarlake.mix([stream()]).map(T.DecodeImage("png"))):
        batches = list(skipping)
        assert torch.cat([batch["__valid__"] for batch in batches]).tolist() == [0, 1, 1, 1, 0, 1]
        assert torch.cat([batch["png"] for batch in batches]).unique().tolist() == [9]
        assert skipping.metrics()["skipped"] == 2
    assert "'k4'" in caplog.text
    with pytest.raises(tarlake.DamageError, match=r"max_skipped=1.*'k4'"):
        list(stream(max_skipped=1).map(T.DecodeImage()))


def test_a_function_may_make_an_example_a_filler(data):
    def keep_odd(example):
        return example | {"loss_mask": np.ones(2, bool)} | ({} if example["n"] % 2 else {"__valid__": False})

    (batch,) = (
        data[:4].select("n").stream(shuffle=False).map(keep_odd).map(lambda one: one | {"__valid__": True})
    )
    assert batch["__valid__"].tolist() == batch["loss_mask"].any(1).tolist() == [False, True, False, True]


@pytest.mark.parametrize("arange", [np.arange, torch.arange])
@pytest.mark.parametrize("size", [1, 4])
def test_a_function_may_give_arrays_of_varying_length(data, arange, size):
    def stream():
        numbers = data.select("n").stream(size)
        return numbers.map(lambda example: example | {"tokens": arange(1, 3 + example["n"] % 5)})

    assert stream().spec()["tokens"].shape == (size, None)
    for padded in (stream(), tarlake.mix([stream(), stream()])):
        counted = padded.map(T.NextToken()).map(lambda example: example | {"own": len(example["tokens"])})
        for batch in counted:
            lengths = (2 + batch["n"] % 5).tolist()
            assert batch["tokens_length"].tolist() == batch["own"].tolist() == lengths
            assert batch["tokens"].tolist() == [
                [*range(1, n + 1), *[0] * (max(lengths) - n)] for n in lengths
            ]
            assert batch["loss_mask"].sum(1).tolist() == [n - 1 for n in lengths]


def test_a_result_takes_the_memory_of_a_batch_only_once_that_is_gone(tmp_path):
    class Large(T.Transform):
        def apply(self, batch, context):
            large = context.empty((context.size, 2**17), np.int64)
            before = large[:, -1].copy()
            large[...] = 1000 + batch["cls"]
            return {**batch, "large": large, "before": before}

    with tarlake.Writer(tmp_path) as writer:
        for number in range(8):
            writer.write(f"k{number}", {"cls": number})
    stream = tarlake.open(tmp_path).stream(1, shuffle=False).map(Large())
    assert [batch["large"][0, 0] for batch in list(stream)] == list(range(1000, 1008))
    ages = [int(batch["large"][0, 0] - batch["before"]) for batch in stream]
    assert set(ages[3:]) <= {2, 3}
