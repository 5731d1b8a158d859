import json
import pickle
import tracemalloc

import numpy as np
import pytest

import tarlake
from tarlake import InputError
from tarlake.writers.text import write_text
from tests.cli.commands import characters, files, info, modules_after, read, records, run, tokens
from tests.text.oracles import BERT, GPT2, whole

STORY = "Once upon a time, a zygomorphic café served 42 teas.\n"


@pytest.fixture
def story(tmp_path):
    path = tmp_path / "story.txt"
    path.write_text(STORY * 100)
    return path


def test_shakespeare_by_character_gives_the_published_figures(shared, url):
    source = shared / "text/tinyshakespeare_input.txt"
    run("write", "text", source, url, "--tokenizer", "char")
    ids, text = tokens(url), source.read_text()
    assert (len(ids), ids.dtype, ids.max()) == (1_115_394, np.uint8, 64)
    assert "".join(np.array(sorted(set(text)))[ids]) == text


def test_shakespeare_by_gpt2_gives_the_published_figures(shared, url):
    run("write", "text", shared / "text/tinyshakespeare_input.txt", url, "--tokenizer", "gpt2")
    ids, summary = tokens(url), info(url)
    assert (len(ids), ids.dtype, ids.sum()) == (338_025, np.uint16, 1_405_356_689)
    assert (summary["sequences"], summary["rows"], summary["fields"]["tokens"]["timed"]) == (1, 338_025, True)
    assert list(records(url)) == ["000000-0000", "000000-0001"]


def test_end_of_text_in_the_text_is_one_id(shared, tmp_path):
    assert write_text(shared / "text/tinystories_cs336_sample.txt", tmp_path / "data") == 1
    ids = tokens(tmp_path / "data")
    assert (len(ids), ids.sum(), (ids == 50256).sum()) == (923, 2_681_769, 5)


def test_each_file_is_encoded_alone_and_each_row_is_followed_by_end_of_text(tmp_path):
    rows = ["one", "", STORY * 3000]
    (tmp_path / "a.txt").write_text("Once up")
    (tmp_path / "b.txt").write_text("on")
    (tmp_path / "c.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    write_text(tmp_path, tmp_path / "data")
    expected = whole(GPT2, "Once up") + whole(GPT2, "on")
    for row in rows:
        expected += [*whole(GPT2, row), 50256]
    assert tokens(tmp_path / "data").tolist() == expected


def test_a_hugging_face_tokenizer_adds_no_special_tokens(story, tmp_path):
    run("write", "text", story, tmp_path / "data", "--tokenizer", f"hf:{BERT}")
    assert tokens(tmp_path / "data").tolist() == whole(BERT, STORY * 100)


@pytest.mark.parametrize(("count", "dtype"), [(256, np.uint8), (257, np.uint16), (65_537, np.uint32)])
def test_the_dtype_is_the_smallest_that_fits(tmp_path, count, dtype):
    (tmp_path / "a.txt").write_text("".join(chr(0x10000 + number) for number in range(count)))
    write_text(tmp_path / "a.txt", tmp_path / "data", tokenizer="char")
    np.testing.assert_array_equal(tokens(tmp_path / "data"), np.arange(count, dtype=dtype), strict=True)


def test_vocab_size_drops_and_counts_and_an_append_inherits_it(story, tmp_path):
    url, everything = tmp_path / "data", whole(GPT2, STORY * 100)
    kept = [token for token in everything if token < 10_000]
    dropped = len(everything) - len(kept)
    assert (
        f"{dropped} token_beyond_vocab_size"
        in run("write", "text", story, url, "--vocab-size", 10_000).stdout
    )
    write_text(story, url, mode="append", repeat=True)
    assert tokens(url).tolist() == kept * 2
    assert info(url)["skipped"] == {"token_beyond_vocab_size": 2 * dropped}
    with pytest.raises(InputError, match="with --vocab-size 10000"):
        write_text(story, url, mode="append", vocab_size=500)


def test_the_stored_tokenizer_has_only_the_ids_below_vocab_size(story, tmp_path):
    write_text(story, tmp_path / "data", vocab_size=10_000)
    stored = tarlake.open(tmp_path / "data").tokenizer
    for tokenizer in (stored, pickle.loads(pickle.dumps(stored))):
        assert (tokenizer.vocab_size, tokenizer.end_of_text) == (10_000, None)
        assert tokenizer.encode(STORY) == [token for token in whole(GPT2, STORY) if token < 10_000]
        assert tokenizer.decode(tokenizer.encode("Once upon a time")) == "Once upon a time"
        with pytest.raises(InputError, match="from 0 to 9999"):
            tokenizer.decode([10_000])


def test_an_append_inherits_a_vocab_size_that_lies_beside_the_tokenizer(tmp_path):
    with tarlake.Writer(tmp_path / "data", timed=["tokens"]) as writer:
        writer.add_asset("tokenizer.json", b'{"kind":"char","characters":"abc"}')
        writer.add_asset("vocab_size.txt", b"2")
        writer.write("a", {"tokens.npy": np.zeros(1, np.uint8)}, sequence="corpus")
    (tmp_path / "more.txt").write_text("cabc")
    write_text(tmp_path / "more.txt", tmp_path / "data", mode="append")
    assert characters(tmp_path / "data") == "aab"
    assert tarlake.open(tmp_path / "data").tokenizer.vocab_size == 2


def test_the_same_input_gives_the_same_bytes_on_any_number_of_threads(story, tmp_path):
    story.write_text(STORY * 10_000)
    shards = []
    for workers in (1, 3):
        write_text(story, tmp_path / f"data{workers}", shard_size="64KB", workers=workers)
        shards.append([read(shard["url"]) for shard in info(tmp_path / f"data{workers}")["shards"]])
    assert shards[0] == shards[1]
    assert len(shards[0]) > 3
    assert max(map(len, shards[0])) <= 64 << 10


def test_an_append_continues_the_sequence_with_the_datasets_own_tokenizer(story, tmp_path, url):
    (tmp_path / "more.txt").write_text("a tea")
    write_text(story, url, tokenizer="char")
    assert write_text(tmp_path / "more.txt", url, mode="append") == 2
    assert write_text(tmp_path / "more.txt", url, mode="append", repeat=True, tokenizer="char") == 3
    assert characters(url) == STORY * 100 + "a tea" * 2
    assert info(url)["sequences"] == 1
    assert [key[:12] for key in records(url)] == ["000000-0000", "000000-0000-", "000000-0000-"]


def test_appends_that_race_both_land_with_their_own_keys(story, tmp_path):
    url, raced = tmp_path / "data", []
    (tmp_path / "more.txt").write_text("a tea")
    write_text(story, url, tokenizer="char")

    def race(done, total):
        if not raced:
            raced.append(write_text(tmp_path / "more.txt", url, mode="append"))

    assert (write_text(story, url, mode="append", repeat=True, progress=race), raced) == (3, [2])
    assert characters(url) == STORY * 100 + "a tea" + STORY * 100
    run("verify", url)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, r"more\.txt.* lacks 'Z'.*overwrite"), ({"tokenizer": "gpt2"}, "another tokenizer than 'gpt2'")],
)
def test_an_append_that_would_change_the_vocabulary_is_refused(story, tmp_path, options, message):
    (tmp_path / "more.txt").write_text(STORY * 5000 + "Z")
    write_text(story, tmp_path / "data", tokenizer="char")
    before = files(tmp_path / "data")
    with pytest.raises(InputError, match=message):
        write_text(tmp_path / "more.txt", tmp_path / "data", mode="append", shard_size="16KB", **options)
    assert files(tmp_path / "data") == before


def test_an_overwrite_chooses_its_own_tokenizer(story, tmp_path):
    write_text(story, tmp_path / "data", tokenizer="char")
    write_text(story, tmp_path / "data", mode="overwrite")
    write_text(story, tmp_path / "data", mode="append", repeat=True, tokenizer="gpt2")
    assert tokens(tmp_path / "data").tolist() == whole(GPT2, STORY * 100) * 2


def test_text_is_not_appended_to_another_kind_of_dataset(story, tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        writer.write("a", {"txt": "hello"})
    with pytest.raises(InputError, match="not a text dataset"):
        write_text(story, tmp_path / "data", mode="append")


def test_provenance_and_progress_describe_the_write(story, tmp_path):
    calls, size = [], story.stat().st_size
    write_text(story, tmp_path / "data", tokenizer="char", progress=lambda *call: calls.append(call))
    assert (calls[0], calls[-1]) == ((size, 2 * size), (2 * size, 2 * size))
    assert info(tmp_path / "data")["commit"]["provenance"] == {
        "converter": "text",
        "options": {"tokenizer": "char"},
        "source_count": 1,
        "sources": [{"url": str(story), "bytes": size}],
    }


@pytest.mark.parametrize(("tokenizer", "megabytes"), [("char", 40), ("gpt2", 8)])
def test_memory_does_not_grow_with_the_text(story, tmp_path, tokenizer, megabytes):
    write_text(story, tmp_path / "data", tokenizer=tokenizer)
    story.write_text(STORY * (megabytes * 2**20 // len(STORY)))
    held = []
    tracemalloc.start()
    try:
        write_text(
            story,
            tmp_path / "data",
            mode="append",
            repeat=True,
            workers=2,
            progress=lambda done, total: held.append(tracemalloc.get_traced_memory()[0]),
        )
    finally:
        tracemalloc.stop()
    assert len(held) >= megabytes
    assert max(held[4:]) - max(held[:4]) < 2 << 20


def test_writing_text_does_not_import_torch(story, tmp_path):
    assert "torch" not in modules_after("write", "text", story, tmp_path / "data")
