"""`pack`, against plain loops over the records."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tarlake
from tarlake import DamageError, InputError
from tarlake.readers.views import packing
from tests.support import stored
from tests.support.reading import check_resumes_at_every_step, plain, saved, take, write_sequences

SPAN = 100_000  # row `r` of document `d` holds SPAN * (d + 1) + r


def write_documents(url, lengths, **options):
    with tarlake.Writer(url, timed=["tokens"], grouped=True, **options) as writer:
        tokens = [SPAN * (number + 1) + np.arange(length) for number, length in enumerate(lengths)]
        keys = [f"d{number}" for number in range(len(lengths))]
        writer.write_batch(keys, {"tokens.npy": tokens}, meta={"n": np.arange(len(lengths))})
    return tarlake.open(url)


def expected_packs(lengths, n, strategy, group_packs):
    """Each pack's pieces, as (document, first row, rows), by the words of docs/format.md."""
    groups = {}
    place = 0
    for number, length in enumerate(lengths):
        first = 0
        while first < length:
            rows = min(length - first, n if strategy == "fit" else n - place % n)
            key = place // (group_packs * n) if strategy == "fit" else place // n
            groups.setdefault(key, []).append((number, first, rows))
            first += rows
            place += rows
    if strategy == "cut":
        return list(groups.values())
    packs = []
    for pieces in groups.values():
        own = []
        for piece in sorted(pieces, key=lambda piece: -piece[2]):
            fitting = [pack for pack in own if sum(one[2] for one in pack) + piece[2] <= n]
            if fitting:
                max(fitting, key=lambda pack: sum(one[2] for one in pack)).append(piece)
            else:
                own.append([piece])
        packs += map(sorted, own)
    return packs


def pieces_in(example):
    """As `expected_packs` gives them, after checking the ids, the keys and the padding."""
    tokens, segments, positions = (
        np.asarray(example[name]) for name in ("tokens", "segment_ids", "position_ids")
    )
    assert not tokens[segments == 0].any()
    assert not positions[segments == 0].any()
    pieces = []
    for segment in range(1, segments.max() + 1):
        own = tokens[segments == segment]
        assert (own - own[0]).tolist() == positions[segments == segment].tolist() == list(range(len(own)))
        pieces.append((int(own[0] // SPAN - 1), int(own[0] % SPAN), len(own)))
    assert example["__keys__"] == [f"d{number}" for number, _, _ in pieces]
    return pieces


def served(stream):
    names = ("tokens", "segment_ids", "position_ids", "__keys__")
    return [
        pieces_in({name: batch[name][row] for name in names})
        for batch in stream
        for row in np.flatnonzero(batch["__valid__"])
    ]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 5, 8, 16, 17, 70]), min_size=1, max_size=60),
    st.integers(1, 17),
    st.sampled_from(["fit", "cut"]),
    st.sampled_from([1, 2, 256]),
    st.sampled_from([3, 1000]),
)
def test_packs_are_those_of_a_plain_loop(tmp_path_factory, lengths, n, strategy, group_packs, at_once):
    data = write_documents(tmp_path_factory.mktemp("packs") / "data", lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "group_packs", lambda n: group_packs)
        patch.setattr(packing, "_SPANS_AT_ONCE", at_once)
        packs = data.pack(n, strategy, field="tokens")
    expected = expected_packs(lengths, n, strategy, group_packs)
    assert len(packs) == len(expected)
    assert [pieces_in(packs[at]) for at in range(len(packs))[::-7]] == expected[::-7]
    assert [pieces_in(example) for example in packs] == expected
    assert [pieces_in(example) for example in packs[1::3]] == expected[1::3]


@pytest.fixture(scope="module")
def lengths():
    return np.random.default_rng(0).lognormal(4, 1.1, 6000).astype(int).tolist()


@pytest.mark.parametrize("strategy", ["fit", "cut"])
def test_three_ranks_serve_each_filtered_token_once_in_full_packs(url, lengths, strategy):
    packs = write_documents(url, lengths, shard_size="1MB").where("n % 3 != 0").pack(512, strategy)
    streams = [packs.stream(8, rank=rank, world_size=3) for rank in range(3)]
    assert len({len(stream) for stream in streams}) == 1
    found = [pack for stream in streams for pack in served(stream)]
    kept = [length * (number % 3 != 0) for number, length in enumerate(lengths)]
    assert sorted(found) == sorted(expected_packs(kept, 512, strategy, 256))
    assert sum(kept) / (512 * len(found)) > 0.99


def test_an_epoch_of_packs_fetches_each_byte_about_once(bucket, proxy, monkeypatch):
    monkeypatch.setattr("tarlake.readers.streams.backend._TINY_DATASET_BYTES", 0)
    lengths = np.random.default_rng(0).integers(1, 400, 8000).tolist()
    url = write_documents(f"{bucket}/data", lengths).url
    packs = tarlake.open(url, storage_options=proxy.options).pack(512)
    assert sum(rows for pack in served(packs.stream(64)) for _, _, rows in pack) == sum(lengths)
    size = sum(shard["size"] for shard in stored.manifest(url)["shards"])
    assert size * 0.9 < proxy.shard_bytes < size * 1.15


def test_packs_resume_at_every_step_and_on_other_ranks(tmp_path, lengths):
    data = write_documents(tmp_path / "data", lengths[:60])
    check_resumes_at_every_step(lambda: data.pack(256).stream(8))
    stream = data.pack(128).stream(6)
    before = served(take(stream, 2))
    others = [data.pack(128).stream(4, rank=rank, world_size=2) for rank in range(2)]
    for other in others:
        other.load_state_dict(saved(stream))
    after = [pack for other in others for pack in served(other)]
    assert sorted(before + after) == sorted(expected_packs(lengths[:60], 128, "fit", 256))
    for different in (data.pack(129), data.pack(128, "cut")):
        with pytest.raises(InputError, match="other examples"):
            different.stream(6).load_state_dict(saved(stream))


def test_a_state_of_packs_outlives_a_compaction(tmp_path, lengths):
    url = write_documents(tmp_path / "data", lengths[:200]).url
    tarlake.delete(url, where="n % 5 = 0")
    stream = tarlake.open(url).pack(128).stream(6)
    take(stream, 3)
    tarlake.compact(url)
    resumed = tarlake.open(url).pack(128).stream(6)
    resumed.load_state_dict(saved(stream))
    assert plain(resumed) == plain(stream)


def test_a_filter_or_a_split_after_packing_packs_again(tmp_path, lengths):
    data = write_documents(tmp_path / "data", lengths[:200])
    assert plain(data.pack(128).where("n < 90")) == plain(data.where("n < 90").pack(128))
    assert plain(data.pack(128).split([1, 1])) == plain([part.pack(128) for part in data.split([1, 1])])


def test_a_mix_of_packs_keeps_each_pack_whole(tmp_path, lengths):
    data = write_documents(tmp_path / "data", lengths[:200])
    parts = [data.where(condition).pack(128) for condition in ("n < 90", "n >= 90")]
    known = [pieces_in(example) for part in parts for example in part]
    found = served(tarlake.mix([part.stream(8) for part in parts]))
    assert len(found) > 50
    assert all(pack in known for pack in found)


def test_a_plain_function_sees_and_keeps_the_keys_of_a_pack(tmp_path):
    stream = write_documents(tmp_path / "data", [3, 4, 9]).pack(9).stream(2, shuffle=False)
    (batch,) = stream.map(lambda pack: pack | {"pieces": len(pack["__keys__"])})
    assert batch["pieces"].tolist() == [1, 2]
    assert batch["__keys__"] == [["d2"], ["d0", "d1"]]


def test_the_records_of_a_sequence_are_packed_as_one(tmp_path):
    packs = write_sequences(tmp_path / "data", [[2, 2], [1, 0, 1], [3, 4]]).pack(6)
    assert list(packs.schema) == ["a", "b"]
    assert [(-pack["b"]).tolist() for pack in packs] == [
        [2000, 2001, 2002, 2003, 2004, 2005],
        [0, 1, 2, 3, 1000, 1001],
        [2006, 0, 0, 0, 0, 0],
    ]
    assert packs[1]["a"].shape == (6, 2)
    assert packs[1]["segment_ids"].tolist() == [1, 1, 1, 1, 2, 2]
    assert packs[1]["position_ids"].tolist() == [0, 1, 2, 3, 0, 1]
    assert [pack["__keys__"] for pack in packs] == [["s2-0"], ["s0-0", "s1-0"], ["s2-1"]]


def test_records_that_lack_a_timed_field_are_never_packed_as_zeros(tmp_path):
    with tarlake.Writer(tmp_path / "data", timed=["tokens", "loss_mask"]) as writer:
        writer.write("plain", {"tokens.npy": np.arange(3)})
        writer.write("chat", {"tokens.npy": np.arange(2), "loss_mask.npy": np.ones(2, bool)})
    data = tarlake.open(tmp_path / "data")
    with pytest.raises(InputError, match="'loss_mask': 1 of these records"):
        data.pack(8)
    with pytest.raises(InputError, match="'loss_mask': 1 of these records"):
        data.select("tokens").pack(8).select("tokens", "loss_mask")
    assert data.select("tokens").pack(8)[0]["__keys__"] == ["plain", "chat"]
    (batch,) = data.pack(4, field="loss_mask").stream()
    assert batch["__keys__"] == [["chat"]]
    assert batch["loss_mask"].tolist() == [[True, True, False, False]]
    assert "loss_mask_length" not in batch


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda data: data.pack(0), "A pack's length"),
        (lambda data: data.pack(8, "best"), "'fit' or 'cut'"),
        (lambda data: data.pack(8, field="ids"), "timed fields are 'tokens'"),
        (lambda data: data.select("tokens", "n").pack(8), "'n' is not one"),
        (lambda data: data.pack(8).select("n"), "'n' is not one"),
        (lambda data: data.pack(8).pack(8), "packs already"),
        (lambda data: data.pack(8)[:1].where("n = 0"), "slice of packs"),
        (lambda data: data.rename({"tokens": "segment_ids"}).pack(8), "would add 'segment_ids'"),
    ],
)
def test_what_cannot_be_packed_is_refused(tmp_path, make, words):
    with pytest.raises(InputError, match=words):
        make(write_documents(tmp_path / "data", [3, 4]))


def test_damage_in_a_pack_names_the_record(tmp_path):
    data = write_documents(tmp_path / "data", [3, 4, 5])
    (shard,) = (tmp_path / "data").rglob("*.tar")
    shard.write_bytes(shard.read_bytes().replace(np.int64(2 * SPAN + 1).tobytes(), bytes(8)))
    with pytest.raises(DamageError, match="'d1'"):
        data.pack(12)[0]


def test_long_packs_come_from_smaller_groups(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 6000, 500).tolist()
    packs = write_documents(tmp_path / "data", lengths).pack(4097)
    expected = [[f"d{piece[0]}" for piece in pack] for pack in expected_packs(lengths, 4097, "fit", 128)]
    assert [pack["__keys__"] for pack in packs] == expected


def test_statistics_leave_out_the_padding(tmp_path):
    data = write_documents(tmp_path / "data", [3, 7, 5])
    rows = np.concatenate([example["tokens"] for example in data])
    measured = data.pack(9).stream(2).statistics("tokens")["tokens"]
    assert (measured["count"], measured["min"]) == (len(rows), rows.min())
    assert measured["mean"] == pytest.approx(rows.mean())


@pytest.mark.parametrize("lengths", [[5, 4, 6, 3], [9, 4, 3]])
def test_a_plain_dataloader_keeps_each_packs_keys_together(tmp_path, lengths):
    from torch.utils.data import DataLoader

    packs = write_documents(tmp_path / "data", lengths).pack(9)
    (batch,) = DataLoader(packs, batch_size=2)
    held = [
        list(dict.fromkeys(f"d{row // SPAN - 1}" for row in own if row)) for own in batch["tokens"].tolist()
    ]
    assert batch["__keys__"] == held
