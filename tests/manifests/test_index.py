import shutil

import numpy as np
import pytest

from tarlake import DamageError, InputError, Writer
from tarlake.manifests import index, versions
from tarlake.storage.store import Store
from tests.support import stored


@pytest.fixture(scope="module", params=[1, 40], ids=["read whole", "read by row group"])
def folder(request, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("index"), np.random.default_rng(0)
    with Writer(folder, timed=["a.b"]) as writer:
        for number in range(9000):
            writer.write(
                str(number), {"a.b.npy": np.zeros(number % 3)}, {"m.n": random.bytes(request.param).hex()}
            )
    assert (stored.manifest(folder)["shards"][0]["index"]["size"] > 256 << 10) == (request.param > 1)
    return folder


def opened(folder):
    store = Store.at(folder)
    return index.Index.open(store, versions.load(store).shards[0].index)


def test_each_row_group_holds_its_slice_of_the_file(folder):
    table, ours = stored.index(folder, stored.manifest(folder)["shards"][0]), opened(folder)
    assert ours.first_records.tolist() == [0, 4096, 8192, 9000]
    assert ours.first_rows.tolist() == [sum(n % 3 for n in range(stop)) for stop in ours.first_records]
    for number in range(3):
        columns = ours.read_groups(range(number, number + 1), [*table.column_names, "absent"])
        expected = table.slice(number * 4096, 4096).to_pydict()
        assert {name: column.to_pylist() for name, column in columns.items()} == expected
    shapes = ours.read_groups(range(2, 3), ["__shape.a.b"])["__shape.a.b"]
    assert index.numbers(shapes.values).tolist() == [number % 3 for number in range(8192, 9000)]
    assert index.list_starts(shapes).tolist() == list(range(809))


def test_a_changed_byte_anywhere_that_is_read_is_noticed(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.tar"))
    (path,) = (tmp_path / "_index").iterdir()
    whole = path.read_bytes()
    edges = [at for group in opened(folder).groups for at in (group.offset, group.offset + group.size - 1)]
    for at in [*edges, edges[-1] + 1, len(whole) - 1]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(DamageError, match=f"{path.name} is damaged"):
            [opened(tmp_path).read_groups(range(number, number + 1), ["key"]) for number in range(3)]
    path.unlink()
    with pytest.raises(DamageError, match=f"{path.name} is missing"):
        opened(tmp_path)


@pytest.mark.parametrize("plain_groups", [0, 1, 16])
def test_columns_that_appear_vanish_or_widen_between_row_groups_are_whole(
    tmp_path, monkeypatch, plain_groups
):
    monkeypatch.setattr("tarlake.writers.packing.shard._PLAIN_GROUPS", plain_groups)
    monkeypatch.setattr("tarlake.writers.packing.shard.GROUP_RECORDS", 3)
    monkeypatch.setattr("tarlake.writers.packing.samples.GROUP_RECORDS", 3)
    metadata = [{"v": 1, "early": "é"}] * 4 + [None] * 3 + [{"v": 0.5, "late": True}] * 3
    with Writer(tmp_path) as writer:
        for number, meta in enumerate(metadata):
            fields = {"txt": "a"} if number < 7 else {"x.npy": np.arange(number)}
            writer.write(str(number), fields, meta, sequence="s" if 1 <= number < 4 else None)
        for repeated in "09":
            with pytest.raises(InputError, match="written already"):
                writer.write(repeated, {"txt": "again"})
    (shard,) = stored.manifest(tmp_path)["shards"]
    columns = stored.index(tmp_path, shard).to_pydict()
    for name in ("v", "early", "late"):
        assert columns[name] == [(meta or {}).get(name) for meta in metadata]
    assert columns["__sequence"] == [0, 1, 1, 1, *range(2, 8)]
    assert columns["__shape.x"] == [[]] * 7 + [[7], [8], [9]]
    assert [offset == -1 for offset in columns["__offset.txt"]] == [False] * 7 + [True] * 3
    assert (shard["sequences"], shard["head_records"], len(opened(tmp_path).groups)) == (8, 1, 4)
