import json
from itertools import groupby

import numpy as np
import pytest

import tarlake
from tests.cli.commands import run
from tests.preview.pages import examples, noise, one_record, page

LENGTHS = [1, 7, 2, 1, 12, 3, 1]  # in records of two rows


@pytest.fixture
def episodes(tmp_path):
    """A row's value is `100 × episode + row`. A shard holds about three records."""
    with tarlake.Writer(tmp_path / "data", timed=["x"], shard_size="4KB") as writer:
        for episode, length in enumerate(LENGTHS):
            for part in range(length):
                rows = 100 * episode + 2 * part + np.arange(2)
                writer.write(
                    f"{episode}-{part}", {"x.npy": rows}, {"odd": episode % 2}, sequence=f"e{episode}"
                )
    assert len(list(tmp_path.glob("data/shards/*"))) > 6
    return tmp_path / "data"


def runs(kept):
    """By a plain loop: the episode, the first row and the rows of each run of kept records."""
    records = [(episode, part) for episode, length in enumerate(LENGTHS) for part in range(length)]
    groups = groupby(records, lambda record: (record[0], kept(*record)))
    parts = [(episode, [part for _, part in own]) for (episode, is_kept), own in groups if is_kept]
    return [(f"e{episode}", 2 * own[0], 2 * len(own)) for episode, own in parts]


def shown(url, *options):
    found = examples(url, *options)
    for one in found:
        if one["rows"] <= 16:  # more are a curve
            first = 100 * int(one["sequence"][1:]) + one["first_row"]
            assert one["fields"]["x"]["value"] == list(range(first, first + one["rows"]))
    return [(one["sequence"], one["first_row"], one["rows"]) for one in found]


def test_a_sequence_is_shown_whole_across_its_records_and_shards(episodes):
    everything = runs(lambda episode, part: True)
    assert shown(episodes, "-n", 99) == everything
    assert shown(episodes, "--start", -3) == everything[-3:]
    printed = run("show", episodes, "--start", 4, "-n", 1).stdout
    assert "1 of 7 sequences" in printed
    assert "e4  (sequence 4, rows 0 to 23, keys 4-0 to 4-11)" in printed


def test_a_key_shows_its_record_with_the_rows_that_it_has_in_its_sequence(episodes):
    assert shown(episodes, "4-10", "-n", 3) == [("e4", 20, 2), ("e4", 22, 2), ("e5", 0, 2)]


def test_where_keeps_the_rows_numbers_and_so_do_a_delete_and_a_compaction(episodes):
    gone = ["1-0", "1-3", "4-5", "4-6", "6-0"]
    expected = runs(lambda episode, part: f"{episode}-{part}" not in gone)
    assert shown(episodes, "-n", 99, "--where", f"key NOT IN {tuple(gone)}") == expected
    tarlake.delete(episodes, keys=gone)
    assert shown(episodes, "-n", 99) == expected
    tarlake.compact(episodes)
    assert shown(episodes, "-n", 99) == expected


def test_where_narrows_the_counts_the_histograms_and_the_keys(episodes, tmp_path):
    summary = json.loads(run("show", episodes, "--where", "odd = 1", "--json").stdout)
    assert (summary["sequences"], summary["records"]) == (3, 11)
    assert "All 3 sequences." in page(episodes, tmp_path, "--where", "odd = 1").texts
    assert not page(episodes, tmp_path, "--where", "odd = 2").all("article")
    assert "where odd = 1 has the key" in run("show", episodes, "0-0", "--where", "odd = 1", status=2).stderr
    assert "no metadata 'even'" in run("show", episodes, "--where", "even = 1", status=2).stderr


def test_histograms_count_a_sequence_once_and_tell_its_rows(episodes, tmp_path):
    texts = page(episodes, tmp_path).texts
    lengths = texts[texts.index("of a sequence") + 1 :]
    assert lengths[:10] == ["2", "3", "4", "1", "6", "1", "14", "1", "24", "1"]
    assert lengths[10:16] == ["odd", "int64", "0", "4", "1", "3"]


@pytest.mark.parametrize("label", ["camera.png", "camera.npy"])
def test_frames_come_from_all_records_under_their_true_numbers(tmp_path, label):
    film = noise(21, 12, 10, 3)
    with tarlake.Writer(tmp_path / "data", timed=["camera"], shard_size="5KB") as writer:
        for first in range(0, 21, 7):
            writer.write(f"from-{first}", {label: film[first : first + 7]}, sequence="film")
    for options, rows in [((), [0, 5, 10, 15, 20]), (("from-14",), [14, 16, 17, 18, 20])]:
        drawn = page(tmp_path / "data", tmp_path, *options)
        assert np.array_equal(drawn.pictures(), film[rows])
        assert [text for text in drawn.texts if text.startswith("frame ")] == [f"frame {at}" for at in rows]


def test_tokens_with_loss_are_marked_and_no_character_is_cut(tmp_path):
    from tarlake.text.tokenizers import BytePairTokenizer

    tokenizer = BytePairTokenizer(r".", {bytes([at]): at for at in range(256)}, None)
    ids = np.frombuffer("Q: où? A: <là> Q: and more?".encode(), np.uint8)
    fields = {"tokens.npy": ids, "loss_mask.npy": (np.arange(len(ids)) >= 11) & (np.arange(len(ids)) < 16)}
    url = one_record(tmp_path, fields, assets={"tokenizer.json": tokenizer.dump()}, timed=list(fields))
    printed = run("show", url).stdout
    assert "Q: où? A: ⟦<là>⟧ Q: and more?" in printed
    assert "The 5 marked tokens, of 29, carry loss." in printed
    assert "True at 11 to 15" in printed
    assert "<mark>&lt;là&gt;</mark>" in page(url, tmp_path).markup
