"""Small datasets whose values tell where they came from, and ways to compare batches."""

import json
from itertools import islice

import numpy as np
import torch

import tarlake


def values_of(number, width=4):
    return np.arange(width, dtype=np.int32) + number * 1000


def write_numbers(url, count, width=4, first=0, **options):
    """Record `i` has the key `r<i>`, the field `x` of `values_of(i)`, and the metadata `n` and `label`."""
    with tarlake.Writer(url, **options) as writer:
        for i in range(first, first + count):
            writer.write(f"r{i}", {"x.npy": values_of(i, width)}, meta={"n": i, "label": i % 10})
    return tarlake.open(url)


def write_sequences(url, sequences, width=2, **options):
    """Each sequence is a list of its records' row counts. Row `r` of sequence `s` holds `1000 * s + r`."""
    with tarlake.Writer(url, timed=["a", "b"], **options) as writer:
        for number, records in enumerate(sequences):
            row = 0
            for place, count in enumerate(records):
                rows = np.arange(row, row + count) + 1000 * number
                fields = {"a.npy": np.repeat(rows[:, None], width, 1), "b.npy": -rows, "txt": f"s{number}"}
                writer.write(f"s{number}-{place}", fields, {"episode": number}, sequence=number)
                row += count
    return tarlake.open(url)


def numbers_in(batches):
    """The numbers of the valid examples, after checking that each has its own values and key."""
    found = []
    for batch in batches:
        numbers = [int(key[1:]) for key in batch["__key__"]]
        np.testing.assert_array_equal(batch["x"], [values_of(n, batch["x"].shape[1]) for n in numbers])
        found += [number for number, valid in zip(numbers, batch["__valid__"]) if valid]
    return found


def with_noise(example, rng):
    return example | {"noise": rng.integers(1 << 30)}


def plain(value):
    """Batches as nested lists, which `==` compares exactly, dtypes included."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return str(value.dtype), value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
        return value
    return [plain(item) for item in value]


def saved(feed):
    """Its state, as it would come back from a file."""
    return json.loads(json.dumps(feed.state_dict()))


def take(feed, count):
    return list(islice(feed, count))


def check_resumes_at_every_step(make, epochs=2):
    """A new `make()` that loads the state of any step gives exactly what followed that step."""
    feed, history, states = make(), [], []
    for epoch in range(epochs):
        history.append([])
        states.append((epoch, 0, saved(feed)))
        for batch in feed:
            history[epoch].append(plain(batch))
            states.append((epoch, len(history[epoch]), saved(feed)))
    assert history[0] != history[1]
    for epoch, step, state in states:
        resumed = make()
        resumed.load_state_dict(state)
        assert plain(resumed) == history[epoch][step:]
        assert [plain(resumed) for _ in history[epoch + 1 :]] == history[epoch + 1 :]
