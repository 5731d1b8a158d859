"""`follow=True`: what it keeps, what a state holds, and what it refuses."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tests.cli.commands import run
from tests.support.docs import run_page
from tests.support.reading import numbers_in, plain, saved, take, with_noise, write_numbers, write_sequences


@pytest.fixture
def data(tmp_path):
    return write_numbers(tmp_path / "data", 100)


def append(data, count):
    first = 1 + tarlake.open(data.url).index().collect()["n"].max()
    return write_numbers(data.url, count, first=first, mode="append")


def delete(data, where):
    return tarlake.open(data.url, tarlake.delete(data.url, where))


def stopped(feed, steps=3):
    take(feed, steps)
    return saved(feed)


def following(feed, state):
    feed.load_state_dict(state, follow=True)
    return feed


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("compacts", [False, True])
def test_no_row_comes_twice_when_a_deletion_cuts_the_sequences(tmp_path, place, compacts):
    data = write_sequences(tmp_path / "data", [[2, 3, 4]] * 20)

    def rows_of(batches):
        rows = [zip(batch["b"].tolist(), batch["b_length"], batch["__valid__"]) for batch in batches]
        return [-value for own in rows for row, length, valid in own if valid for value in row[:length]]

    stream = data.select("b").sequences().stream(3)
    before = rows_of(take(stream, 3))
    tarlake.delete(data.url, keys=[f"s{number}-{place}" for number in range(20)])
    if compacts:
        tarlake.compact(data.url)
    after = rows_of(following(tarlake.open(data.url).select("b").sequences().stream(3), saved(stream)))
    kept = [row for row in range(9) if row not in [range(2), range(2, 5)][place]]
    assert len(before) == 9 * 9
    assert sorted(after) == sorted({1000 * number + row for number in range(20) for row in kept} - {*before})


def test_the_rest_of_the_order_keeps_its_places_and_randomness_and_reads_no_old_shard(data):
    stream = data.stream(10).map(with_noise)
    state = stopped(stream)
    rest = list(stream)
    delete(data, "label = 3")
    shards = list(Path(data.url).glob("shards/*"))
    tarlake.compact(data.url)
    latest = append(data, 25)
    for shard in shards:
        shard.unlink()
    followed = following(latest.stream(10).map(with_noise), state)
    assert (len(followed), followed.steps_left) == (12, 10)
    batches = list(followed)
    for before, now in zip(rest, batches):
        valid = now["__valid__"]
        assert valid.tolist() == [not key.endswith("3") for key in before["__key__"]]
        assert now["noise"][valid].tolist() == before["noise"][valid].tolist()
        assert now["__key__"] == [latest[index]["__key__"] for index in now["__index__"].tolist()]
    appended = numbers_in(batches[7:])
    assert appended != sorted(appended) == list(range(100, 125))
    fresh = latest.stream(10).map(with_noise)
    fresh.set_epoch(1)
    assert (saved(followed), plain(followed)) == (saved(fresh), plain(fresh))


def test_records_that_were_fillers_at_their_turn_come_after_all_once_a_restore_brings_them_back(data):
    stream = data.stream(10)
    numbers = numbers_in(take(stream, 2))
    stream = following(delete(data, "label < 5").stream(10), saved(stream))
    missed = 40 - len(during := numbers_in(take(stream, 4)))
    stream = following(tarlake.open(data.url, tarlake.restore(data.url, 1)).stream(1), saved(stream))
    assert stream.steps_left == 40 + missed > 40
    assert sorted(numbers + during + numbers_in(stream)) == list(range(100))


def test_a_state_grows_only_with_the_changes_of_its_epoch(data):
    def make(data):
        return tarlake.mix(
            [data.where("label < 5").stream(4), data.where("label >= 5").stream(4)], examples=200
        )

    mix = make(data)
    sizes = []
    for _ in range(3):
        mix = following(make(append(data, 10)), stopped(mix))
        sizes.append(len(json.dumps(saved(mix))))
    assert sizes[0] < 2048
    assert 0 < sizes[2] - sizes[1] < 300
    assert len(list(mix)) == 50 - 9
    assert len(json.dumps(saved(mix))) < sizes[0]


def test_a_mix_needs_an_earlier_version_only_until_that_sources_pass_has_ended(data):
    def make(data):
        return tarlake.mix([data.stream(10)], examples=10**6)

    mix = following(make(delete(data, "label = 0")), stopped(make(data)))
    batches = plain(take(mix, 9))
    run("gc", data.url, "--keep", 1, "--yes")
    resumed = make(tarlake.open(data.url))
    resumed.load_state_dict(saved(mix))
    assert plain(take(resumed, 20)) == plain(take(mix, 20))
    assert [plain(mix.at(9)), plain(resumed.at(10))] == batches[6:8]
    with pytest.raises(InputError, match="before a change"):
        resumed.at(9)


def test_new_weights_leave_no_history_in_a_state(data):
    mix = tarlake.mix([data.stream(7), data.stream(7)], [1, 1], 10**6)
    for weight in range(2, 30):
        mix = following(tarlake.mix([data.stream(7), data.stream(7)], [1, weight], 10**6), stopped(mix))
        assert len(json.dumps(saved(mix))) < 800


def test_an_unchanged_state_resumes_as_it_is(data):
    state = stopped(tarlake.mix([data.stream(10), data[:9].stream(10)]))
    tarlake.tag(data.url, "now")
    assert saved(following(tarlake.mix([data.stream(10), data[:9].stream(10)]), state)) == state


def test_a_new_source_joins_at_the_end_and_an_old_one_leaves_with_the_weight_zero(data):
    parts = [data[:40], data[40:80], data[80:]]
    mix = tarlake.mix([part.stream(10) for part in parts[:2]], [1, 1], 10**6)
    before = numbers_in(take(mix, 4))
    mix = following(tarlake.mix([part.stream(1) for part in parts], [0, 1, 1], 10**6), saved(mix))
    after = numbers_in(take(mix, 50))
    assert min(after) >= 40
    assert sorted([number for number in before + after if 40 <= number < 80][:40]) == list(range(40, 80))
    assert sorted([number for number in after if number >= 80][:20]) == list(range(80, 100))


def test_a_mix_by_lengths_still_has_about_every_example_once_in_the_interrupted_epoch(data, tmp_path):
    other = write_numbers(tmp_path / "other", 100, first=1000)
    mix = tarlake.mix([data.stream(10), other.stream(10)])
    before = numbers_in(take(mix, 10))
    mix = following(tarlake.mix([append(data, 200).stream(10), other.stream(10)]), saved(mix))
    for numbers in (before + numbers_in(mix), numbers_in(mix)):
        assert len(numbers) == 400
        assert len(set(numbers)) >= 394


def test_each_stream_of_a_zip_follows_and_the_epoch_ends_with_the_longest(data, tmp_path):
    other = write_numbers(tmp_path / "other", 30, first=1000)
    zipped = tarlake.zip(data.stream(10), other.stream(10), until="longest")
    steps = take(zipped, 2)
    append(data, 20)
    latest = delete(data, "n < 60")
    state = saved(
        following(
            tarlake.zip(latest.stream(10), append(other, 10).stream(10), until="longest"), saved(zipped)
        )
    )
    zipped = tarlake.zip(latest.stream(10), tarlake.open(other.url).stream(10), until="longest")
    zipped.load_state_dict(state)
    first, second = zip(*steps, *zipped)
    assert sorted(number for number in numbers_in(first) if number >= 60) == list(range(60, 120))
    assert min(numbers_in(first[2:])) == 60
    assert Counter(numbers_in(second)) == dict.fromkeys(range(1000, 1040), 3)
    assert sorted(numbers_in(batch for batch, _ in zipped)) == list(range(60, 120))


def test_going_back_forgets_a_change_and_at_answers_only_from_it_on(data):
    stream = data.stream(10)
    stream.set_epoch(1)
    state = stopped(stream)
    latest = append(data, 20)
    stream = following(latest.stream(10), state)
    assert [plain(stream.at(step, 1)) for step in range(3, 15)] == plain(stream) + plain(take(stream, 3))
    with pytest.raises(InputError, match="before a change"):
        stream.at(15)
    fresh = latest.stream(10)
    for one in (stream, fresh):
        one.set_epoch(1)
    assert plain(stream) == plain(fresh)


def test_persistent_workers_that_began_before_the_change_serve_it(data):
    state = stopped(data.where("label > 0").stream(10))
    append(data, 20)
    latest = delete(data, "label = 5").where("label > 0")
    loader = latest.stream(10).loader(2, persistent_workers=True)
    list(loader)
    alone = following(latest.stream(10), state)
    expected = plain(alone), plain(alone)
    for _ in range(2):
        assert (plain(following(loader, state)), plain(loader)) == expected


def test_a_plain_dataloader_serves_a_state_of_many_changes(data):
    stream = data.stream(5)
    for _ in range(14):
        state = stopped(stream, 1)
        stream = following(append(data, 1).stream(5), state)
    later = tarlake.open(data.url).stream(5)
    loader = DataLoader(later, batch_size=None, num_workers=1)
    list(loader)  # so that it has shared a small state
    later.load_state_dict(saved(stream))
    assert plain(loader) == plain(stream)


@pytest.mark.parametrize(
    "cut", [lambda data: data, lambda data: data.windows(200, stride=200), lambda data: data.pack(700)]
)
def test_an_object_store_gives_the_same_batches_and_fetches_each_byte_about_once(
    tmp_path, bucket, proxy, monkeypatch, cut
):
    monkeypatch.setattr("tarlake.readers.streams.backend._TINY_DATASET_BYTES", 0)
    served = []
    for url in (tmp_path / "data", f"{bucket}/data"):
        options = {"storage_options": proxy.options} if served else {}
        write_sequences(url, [[150, 310, 150]] * 12, width=40)
        state = stopped(cut(tarlake.open(url).select("a")).stream(2, lanes=2), 1)
        monkeypatch.setenv("TARLAKE_CACHE_DIR", str(tmp_path / "empty"))
        tarlake.delete(url, keys=["s1-0", "s4-1", "s5-0", "s5-1", "s5-2"])
        tarlake.compact(url)
        latest = write_sequences(url, [[400]] * 3, width=40, mode="append")
        monkeypatch.setenv("TARLAKE_CACHE_DIR", str(tmp_path / f"cache{len(served)}"))
        served.append(
            plain(following(cut(tarlake.open(url, **options).select("a")).stream(2, lanes=2), state))
        )
    assert served[0] == served[1]
    assert 0.5 < proxy.shard_bytes / latest._view.snapshot.size < 1.6


def test_a_pack_loses_only_its_deleted_document_and_an_empty_one_is_a_filler(tmp_path):
    data = write_sequences(tmp_path / "data", [[4], [8], [5], [3], [8], [4]]).select("b")
    state = stopped(data.pack(8, "cut").stream(1, shuffle=False), 1)
    latest = tarlake.open(data.url, tarlake.delete(data.url, "episode IN (1, 2, 4)")).select("b")
    batches = list(following(latest.pack(8, "cut").stream(1, shuffle=False), state))
    assert [batch["__valid__"].item() for batch in batches] == [False, True, True]
    assert [batch["__keys__"] for batch in batches] == [[[]], [["s3-0"]], [["s5-0"]]]
    assert [batch["__key__"] for batch in batches] == [["s3-0"], ["s3-0"], ["s5-0"]]
    assert batches[1]["b"].tolist() == [[0, -3000, -3001, -3002, 0, 0, 0, 0]]
    assert batches[1]["segment_ids"].tolist() == [[0, 1, 1, 1, 0, 0, 0, 0]]
    assert [batch["__index__"].item() for batch in batches] == [-1] * 3


@pytest.mark.parametrize("cut", [lambda part: part, lambda part: part.windows(2), lambda part: part.pack(6)])
def test_stretches_of_a_split_follow_a_compaction_that_moves_their_rows(tmp_path, cut):
    def rows_in(batches):
        return [{*row} - {0} for batch in batches for row in batch["b"][batch["__valid__"]].tolist()]

    def opened():
        return cut(tarlake.open(tmp_path / "data").select("b").split([1, 1], rows=4)[0]).stream(3)

    write_sequences(tmp_path / "data", [[20], [30, 30]])
    stream = opened()
    before = rows_in(take(stream, 1))
    tarlake.delete(tmp_path / "data", "episode = 0")
    tarlake.compact(tmp_path / "data")
    with tarlake.Writer(tmp_path / "data", mode="append") as writer:
        rows = np.arange(2000, 2040)
        fields = {"a.npy": np.zeros((40, 2), int), "b.npy": -rows, "txt": ""}
        writer.write("new", fields, {"episode": 2}, sequence=2)
    served = before + rows_in(following(opened(), saved(stream)))
    kept = Counter(row for rows in served for row in rows if row <= -1000)
    assert kept == Counter(row for rows in rows_in(opened()) for row in rows)


def test_an_expired_version_is_refused_and_a_tag_keeps_it(data):
    state = stopped(data.stream(10))
    tarlake.tag(data.url, "run")
    latest = append(data, 10)
    run("gc", data.url, "--keep", "1", "--yes")
    assert len(numbers_in(following(latest.stream(10), state))) == 80
    tarlake.untag(data.url, "run")
    run("gc", data.url, "--keep", "1", "--yes")
    with pytest.raises(InputError, match=r"expired version 1.*tarlake\.tag"):
        following(tarlake.open(data.url).stream(10), state)


class Centred(T.Transform):
    def __init__(self, mean=None):
        self.mean = mean

    def bind(self, origin):
        return Centred(origin.stats["x"]["mean"])

    def apply(self, batch, context):
        return batch | {"x": batch["x"] - self.mean}


@pytest.mark.parametrize("transform", [T.Normalize(["x"]), Centred()])
def test_other_statistics_are_refused_and_the_old_ones_go_on(tmp_path, transform):
    data = write_numbers(tmp_path / "data", 50, stats=["x"])
    stream = data.stream(10).map(transform)
    state = stopped(stream)
    latest = append(data, 10)
    for one in (state, {name: value for name, value in state.items() if name != "scales"}):
        with pytest.raises(InputError, match=r"other statistics.*stats=tarlake.open\(.*version=1\).stats"):
            following(latest.stream(10).map(transform), one)
    if isinstance(transform, T.Normalize):
        kept = following(latest.stream(10).map(T.Normalize(["x"], stats=data.stats)), state)
        assert plain(kept)[:2] == plain(stream)


def test_a_column_that_an_annotation_added_may_be_selected(data):
    state = stopped(data.stream(10))
    tarlake.annotate(data.url, {"key": [f"r{n}" for n in range(100)], "score": list(range(100))})
    latest = delete(data, "n = 0").select("x", "score").rename({"score": "s"})
    batches = list(following(latest.stream(10), state))
    assert [s for batch in batches for s in batch["s"][batch["__valid__"]].tolist()] == numbers_in(batches)


def overwritten(data):
    return write_numbers(data.url, 120, first=5, mode="overwrite").stream(10), stopped(data.stream(10))


def earlier(data):
    return data.stream(10), stopped(append(data, 5).stream(10))


def filtered_otherwise(data):
    return append(data, 5).where("n > 3").stream(10), stopped(data.stream(10))


def emptied(data):
    return delete(data, "n < 50").where("n < 50").stream(10), stopped(data.where("n < 50").stream(10))


def nested(data):
    def make(data):
        return tarlake.mix([tarlake.mix([data.stream(10)])])

    return make(append(data, 5)), stopped(make(data))


def fewer_sources(data):
    return tarlake.mix([data.stream(10)]), stopped(tarlake.mix([data.stream(10), data.stream(10)]))


def other_steps(data):
    def make(size, weights):
        return tarlake.mix([data.stream(size), data.stream(size)], weights, alternate=True)

    return make(5, [1, 2]), stopped(make(10, [1, 1]))


def moved_back(data):
    state = saved(
        following(tarlake.mix([data.stream(10)], examples=70), stopped(tarlake.mix([data.stream(10)])))
    )
    return tarlake.mix([data.stream(10)], examples=70), state | {"position": 0}


def restored_packs(data):
    data = write_sequences(f"{data.url}-packs", [[5]] * 20)
    state = stopped(data.pack(8).stream(1))
    state = stopped(following(delete(data, "episode = 3").pack(8).stream(1), state))
    return tarlake.open(data.url, tarlake.restore(data.url, 1)).pack(8).stream(1), state


def sliced_packs(data):
    data = write_sequences(f"{data.url}-packs", [[5]] * 20)
    return delete(data, "episode = 3").pack(8)[:9].stream(1), stopped(data.pack(8)[:9].stream(1))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (overwritten, "an overwrite or a restore has replaced its records"),
        (earlier, "which is an earlier one"),
        (filtered_otherwise, "with the same `where`"),
        (emptied, "no examples left"),
        (nested, "inside another"),
        (fewer_sources, "give it the weight 0"),
        (other_steps, "same global batch"),
        (moved_back, "contradict its position"),
        (restored_packs, "brings back records.*on version 2"),
        (sliced_packs, "by their place"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_reason_and_moves_nothing(data, case, message):
    feed, state = case(data)
    before = saved(feed)
    with pytest.raises(InputError, match=message):
        following(feed, state)
    assert saved(feed) == before


def test_without_follow_the_refusal_names_it(data):
    state = stopped(data.stream(10))
    with pytest.raises(InputError, match="follow=True"):
        append(data, 1).stream(10).load_state_dict(state)


def test_the_page_on_changing_a_run_serves_each_example_once(tmp_path):
    found = run_page("docs/changing-a-run.md", tmp_path)
    assert Counter(found["seen"]) == {f"p{number}": 1 for number in range(1190)}
