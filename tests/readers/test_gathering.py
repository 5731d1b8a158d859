"""Chunks of many tiny reads are read at once, which must change neither a batch nor the step of an error."""

import numpy as np
import pytest

import tarlake
from tarlake.readers.fetch import plan

TOKENS = np.random.default_rng(0).integers(2**16, size=400_000, dtype=np.uint16)


@pytest.fixture
def corpus(url):
    with tarlake.Writer(url, shard_size="500KB", timed=["tokens"]) as writer:
        for number, part in enumerate(np.array_split(TOKENS, 8)):
            writer.write(str(number), {"tokens.npy": part}, sequence=0)
    return url


@pytest.mark.parametrize("pad", [False, True])
def test_windows_hold_their_rows_also_across_records_and_shards(corpus, pad):
    for batch in tarlake.open(corpus).windows(100, stride=13, pad=pad).stream(64):
        rows = np.minimum(13 * batch["__index__"].numpy()[:, None] + np.arange(100), len(TOKENS) - 1)
        np.testing.assert_array_equal(batch["tokens"], TOKENS[rows])
        assert batch["tokens"].untyped_storage().nbytes() == rows.size * 2


@pytest.mark.parametrize("url", ["disk"], indirect=True)
def test_damage_comes_at_its_own_step(corpus, tmp_path, monkeypatch):
    shard = max((tmp_path / "data/shards").iterdir())
    data = bytearray(shard.read_bytes())
    data[180_000] ^= 1
    shard.write_bytes(data)
    steps = []
    for least in (plan._GATHERED_READS, 10**9):
        monkeypatch.setattr(plan, "_GATHERED_READS", least)
        batches = []
        with pytest.raises(tarlake.DamageError, match="fails its checksum"):
            batches.extend(tarlake.open(corpus).windows(100, stride=13).stream(64, shuffle=False))
        steps.append(len(batches))
    assert steps[0] == steps[1] > 200


def test_tiny_records_are_each_checked(tmp_path):
    rows = TOKENS.reshape(-1, 80)
    with tarlake.Writer(tmp_path) as writer:
        for number, row in enumerate(rows):
            writer.write(str(number), {"row.npy": row})
    (shard,) = (tmp_path / "shards").iterdir()
    data = bytearray(shard.read_bytes())
    data[data.index(rows[4000].tobytes())] ^= 1
    shard.write_bytes(data)
    batches = []
    with pytest.raises(tarlake.DamageError, match="'4000' fails its checksum"):
        batches.extend(tarlake.open(tmp_path).stream(50, shuffle=False))
    np.testing.assert_array_equal(np.concatenate([batch["row"] for batch in batches]), rows[:4000])
