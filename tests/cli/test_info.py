import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import tarlake
from tarlake.text import tokenizers as stored_tokenizers
from tarlake.text.vocab_size import vocab_size
from tests.cli.commands import info, run

KEPT = Path(__file__).parents[1] / "data/modalities"


def member_bytes(url):
    """By extension, as `tarfile` finds them."""
    sizes = Counter()
    for shard in Path(url).glob("shards/*"):
        with tarfile.open(shard) as tar:
            for member in tar:
                sizes[member.name.rpartition("/")[2].partition(".")[2]] += member.size
    return sizes


def write_clips(url, count, **options):
    """Clip `n` has `n + 1` records of ten frames, at `10 + n % 2` frames a second."""
    with tarlake.Writer(url, timed=["frames"], **options) as writer:
        for clip in range(count):
            for part in range(clip + 1):
                fields = {"frames.npy": np.zeros((10, 50), np.uint8), "txt": "a" * 100}
                writer.write(f"{clip}-{part}", fields, {"fps": 10 + clip % 2}, sequence=str(clip))
    return url


@pytest.mark.parametrize("name", ["array", "audio", "chess", "files", "robot", "text", "video", "well"])
def test_each_fields_bytes_are_those_of_its_members_though_no_shard_is_read(name, tmp_path):
    shutil.copytree(KEPT / name, tmp_path / name, ignore=shutil.ignore_patterns("shards"))
    summary = info(tmp_path / name)
    assert {one["extension"]: one["bytes"] for one in summary["fields"].values()} == member_bytes(KEPT / name)
    assert all(one["share"] == one["bytes"] / summary["bytes"] for one in summary["fields"].values())
    assert summary["estimated"] == summary["notes"] == []


def test_datasets_of_release_1_tell_their_vocabulary_channels_and_rates():
    found = {path.name: info(path)["content"] for path in KEPT.iterdir() if path.is_dir()}
    assert found["text"] == {"vocab_size": tarlake.open(KEPT / "text").tokenizer.vocab_size}
    assert found["chess"] == {"vocab_size": 4278}
    well = json.loads(tarlake.open(KEPT / "well").asset("well.json"))
    assert found["well"]["channels"]["fields"] == well["fields"]["names"]
    robot = tarlake.open(KEPT / "robot")
    fps = json.loads(robot.asset("lerobot-info.json"))["fps"]
    assert (found["robot"]["fps"], found["robot"]["hours"]) == (fps, len(robot.windows(1)) / fps / 3600)
    samples = sum(len(clip["waveform"]) for clip in tarlake.open(KEPT / "audio"))
    assert found["audio"] == {"sample_rate": 8000, "hours": pytest.approx(samples / 8000 / 3600)}
    assert "sample rate 8,000 Hz" in " ".join(run("info", KEPT / "audio").stdout.split())


def test_the_duration_takes_each_clips_own_rate_and_leaves_out_deleted_ones(tmp_path):
    url = write_clips(tmp_path / "data", 4, shard_size="8KB")
    tarlake.delete(url, where="sequence = '2'")
    summary = info(url)
    assert summary["content"] == {"fps": [10, 11], "hours": pytest.approx((1 + 60 / 11) / 3600)}
    shown = " ".join(run("info", url).stdout.split())
    for fact in ("sequences 3 rows 70 records 7", "duration 6.5 seconds", "deleted 3 records"):
        assert fact in shown


def test_figures_from_a_sample_of_many_shards_are_near_and_called_estimates(tmp_path):
    url = write_clips(tmp_path / "data", 40, shard_size="40KB")
    summary = info(url)
    assert summary["estimated"] == ["bytes", "hours"]
    found = {one["extension"]: one["bytes"] for one in summary["fields"].values()}
    assert found == pytest.approx(member_bytes(url), rel=0.02)
    seconds = sum(10 * (clip + 1) / (10 + clip % 2) for clip in range(40))
    assert summary["content"]["hours"] == pytest.approx(seconds / 3600, rel=0.02)
    assert run("info", url).stdout.count("about") == 3


def test_a_damaged_index_and_a_foreign_asset_are_told_and_the_rest_is_described(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        writer.write("a", {"txt": "a"})
        writer.add_asset("tokenizer.json", b"{}")
    (index,) = tmp_path.glob("data/_index/*")
    index.write_bytes(index.read_bytes()[::-1])
    result = run("info", tmp_path / "data", "--json")
    assert index.name in result.stderr
    assert "is not a tokenizer" in result.stderr
    summary = json.loads(result.stdout)
    assert (summary["records"], summary["fields"]["txt"]["bytes"], len(summary["notes"])) == (1, None, 2)


def test_the_size_of_a_vocabulary_is_that_of_the_built_tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 7}, "a"))
    unigram = tokenizers.Tokenizer(tokenizers.models.Unigram([("a", -1.0), ("b", -2.0), ("c", -3.0)]))
    added = tokenizers.Tokenizer.from_str(unigram.to_str())
    added.add_special_tokens(["<s>", "</s>"])
    pairs = stored_tokenizers.BytePairTokenizer(r"\S+", {bytes([at]): at for at in range(256)}, 300)
    built = [stored_tokenizers.HuggingFaceTokenizer(one.to_str(), None) for one in (words, unigram, added)]
    built += [pairs, stored_tokenizers.LimitedTokenizer(pairs, 99), stored_tokenizers.CharTokenizer("abcé")]
    assert [vocab_size(one.dump()) for one in built] == [8, 3, 5, 301, 99, 4]
    assert [one.vocab_size for one in built] == [8, 3, 5, 301, 99, 4]
    assert vocab_size(pairs.dump(), b"50") == 50


def test_a_real_robot_dataset_is_told_in_episodes_and_frames(shared, tmp_path):
    run("write", "robot", shared / "robot/v20_gr1_sim", tmp_path / "data", "--no-video", "--workers", 1)
    summary = info(tmp_path / "data")
    assert (summary["sequences"], summary["rows"], summary["content"]["fps"]) == (5, 2096, 20)
    assert len(summary["content"]["channels"]["action"]) == 44
    assert 0.9 < sum(one["share"] for one in summary["fields"].values()) < 1


def test_chess_of_release_1_keeps_its_vocabulary_after_a_tag(tmp_path):
    url = shutil.copytree(KEPT / "chess", tmp_path / "data")
    tarlake.tag(url, "first")
    assert info(url)["content"] == {"vocab_size": 4278}
