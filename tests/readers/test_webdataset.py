import os
import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tarlake
from tests.support import stored


def dataset(url):
    with tarlake.Writer(url, shard_size="10KB", timed=["x"]) as writer:
        for number in range(20):
            writer.write(
                f"k{number:02d}", {"x.npy": np.full(2, number), "cls": number}, meta={"odd": number % 2}
            )
    return tarlake.open(url)


def test_the_pipeline_gives_the_views_records_and_fields(url):
    data = dataset(url)
    assert [one["x.npy"].tolist() for one in data.to_webdataset().decode()] == [[n, n] for n in range(20)]
    pipeline = pickle.loads(pickle.dumps(data.where("odd = 1")[2:8].select("cls").to_webdataset()))
    assert [{**one, "__url__": ""} for one in pipeline] == [
        {"__key__": f"k{n:02d}", "__url__": "", "cls": b"%d" % n} for n in range(5, 17, 2)
    ]


def test_ranks_and_workers_share_the_shards(tmp_path, monkeypatch):
    data, found = dataset(tmp_path), []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        pipeline = data.to_webdataset(shardshuffle=10, seed=1).decode()
        found += [one["cls"] for one in DataLoader(pipeline, None, num_workers=2)]
    assert sorted(found) == list(range(20)) != found


def test_a_shard_cut_between_members_is_an_error(tmp_path):
    data = dataset(tmp_path)
    os.truncate(tmp_path / stored.manifest(tmp_path)["shards"][1]["path"], 2048)
    with pytest.raises(tarlake.DamageError, match=r"000001\.tar is damaged"):
        list(data.to_webdataset())


def test_an_altered_byte_is_an_error_that_names_its_record(url):
    data, path = dataset(url), stored.manifest(url)["shards"][0]["path"]
    stored.replace(
        url, path, stored.read(url, path).replace(np.full(2, 3).tobytes(), np.full(2, 9).tobytes())
    )
    with pytest.raises(tarlake.DamageError, match="'k03' fails its checksum"):
        list(data.to_webdataset())


def test_grouped_records_come_one_by_one_with_members_of_their_own(tmp_path):
    records = [
        {
            "fixed.npy": np.full(2, n),
            "rows.npy": np.ones((n + 1, 2), "f"),
            "wide.npy": np.ones((1, n)),
            "txt": "a" * n,
        }
        for n in range(3)
    ] + [{"txt": "alone"}]
    with tarlake.Writer(tmp_path, timed=["rows"], grouped=True) as writer:
        for number, fields in enumerate(records):
            writer.write(f"k{number}", fields)
    samples = tarlake.open(tmp_path).to_webdataset().decode()
    np.testing.assert_equal([{n: v for n, v in one.items() if n[:2] != "__"} for one in samples], records)


def test_what_webdataset_cannot_give_is_refused(tmp_path):
    data = dataset(tmp_path)
    for view, message in (
        (data.windows(2), "windows"),
        (data.select("odd"), "metadata"),
        (data[:0], "no record"),
    ):
        with pytest.raises(tarlake.InputError, match=message):
            view.to_webdataset()
