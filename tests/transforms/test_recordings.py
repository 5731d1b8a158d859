"""DecodeAudio and DecodeVideo, on files that were stored as they are."""

import io

import numpy as np
import pytest
import soundfile
import webdataset
from scipy.signal import resample_poly

import tarlake
from tarlake import DamageError, InputError
from tarlake import transforms as T
from tarlake.media import video
from tests.cli.commands import run
from tests.support.media import noise, save_video, tone

FRAMES = noise(12, 6, 8, 3)


def sound(samples, rate=8000, kind="FLAC"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind)
    return file.getvalue()


def dataset(url, label, files):
    with tarlake.Writer(url) as writer:
        for number, file in enumerate(files):
            writer.write(f"r{number}", {"cls": number} | ({} if file is None else {label: file}))
    return tarlake.open(url)


def first_batch(data, transform, **options):
    return next(iter(data.stream(len(data), shuffle=False, format="numpy", **options).map(transform)))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("clip") / "a.mov", FRAMES).read_bytes()


def test_adopted_speech_decodes_as_libsndfile_does(shared, tmp_path):
    shard = shared / "wds/wenet_shards_000000000.tar"
    run("adopt", shard, tmp_path)
    batch = first_batch(tarlake.open(tmp_path), T.DecodeAudio(threads=2))
    samples = list(webdataset.WebDataset(str(shard), shardshuffle=False))
    assert len(samples) == len(batch["wav"]) > 1
    for row, sample in enumerate(samples):
        wanted, rate = soundfile.read(io.BytesIO(sample["wav"]), dtype="float32")
        assert (batch["wav_length"][row], batch["wav_sample_rate"][row]) == (len(wanted), rate)
        np.testing.assert_array_equal(
            batch["wav"][row], np.pad(wanted, (0, batch["wav"].shape[1] - len(wanted)))
        )
        np.testing.assert_array_equal(T.DecodeAudio()(sample)["wav"], wanted, strict=True)


def test_sounds_of_any_rate_and_channels_become_alike_on_request(tmp_path):
    data = dataset(tmp_path, "speech.flac", [sound(tone(900, 2), 12_000), None, sound(tone(300), kind="WAV")])
    apart = first_batch(data, T.DecodeAudio())
    assert [None if one is None else one.shape for one in apart["speech"]] == [(900, 2), None, (300,)]
    assert apart["speech_sample_rate"].tolist() == [12_000, 0, 8000]
    batch = first_batch(data, T.from_config({"name": "DecodeAudio", "sample_rate": 8000, "mono": True}))
    assert batch["speech_length"].tolist() == [600, 0, 300]
    np.testing.assert_allclose(
        batch["speech"][0], resample_poly(tone(900, 2).mean(1) / 32768, 2, 3), atol=1e-6
    )
    np.testing.assert_array_equal(batch["speech"][2, :300] * 32768, tone(300))


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ({}, range(12)),
        ({"n_frames": 3}, [0, 1, 2]),
        ({"n_frames": 3, "pick": "even"}, [2, 6, 10]),
        ({"fps": 5}, range(0, 12, 2)),
        ({"fps": 20, "n_frames": 3}, [0, 0, 1]),
        ({"fps": 5, "n_frames": 2, "pick": "even"}, [2, 8]),
        ({"n_frames": 14, "pick": "random"}, range(12)),
    ],
)
def test_a_video_gives_the_frames_that_are_picked(tmp_path, clip, options, places):
    batch = first_batch(dataset(tmp_path, "mov", [clip]), T.DecodeVideo(**options))
    assert batch["mov"].shape[1] == options.get("n_frames", len(places))
    assert batch["mov_length"].tolist() == [len(places)]
    np.testing.assert_array_equal(batch["mov"][0, : len(places)], FRAMES[places], strict=True)


@pytest.mark.parametrize("guess", [12, 40])
def test_a_random_run_starts_anywhere_and_depends_on_the_seed_alone(tmp_path, clip, monkeypatch, guess):
    monkeypatch.setattr(video, "about_how_many", lambda *given: guess)
    data = dataset(tmp_path, "mov", [clip] * 24)
    one, other = (
        first_batch(data, T.DecodeVideo(n_frames=10, pick="random", threads=n))["mov"] for n in (1, 3)
    )
    np.testing.assert_array_equal(one, other)
    assert {frames.tobytes() for frames in one} == {
        FRAMES[first : first + 10].tobytes() for first in range(3)
    }


def test_decoded_clips_go_on_through_the_transforms_of_pictures(tmp_path, clip):
    small = save_video(tmp_path / "b.mov", FRAMES[:5, :4, :4]).read_bytes()
    data = dataset(tmp_path / "data", "clip.mov", [clip, small])
    stream = data.stream(2, shuffle=False, format="numpy").map(T.DecodeVideo(n_frames=4))
    (batch,) = stream.map(T.CenterCrop(2, field="clip"))
    np.testing.assert_array_equal(batch["clip"], [FRAMES[:4, 2:4, 3:5], FRAMES[:4, 1:3, 1:3]])
    batch = first_batch(data, T.DecodeVideo(size=(16, 32), gray=True))
    assert (batch["clip"].shape, batch["clip_length"].tolist()) == ((2, 12, 16, 32), [12, 5])


@pytest.mark.parametrize("kind", ["flac", "mov"])
@pytest.mark.parametrize(
    "spoil", [lambda file: file[: len(file) // 2], lambda file: b"", lambda file: b"<html>"]
)
def test_a_file_that_does_not_decode_names_its_key_or_becomes_a_filler(tmp_path, clip, kind, spoil):
    file, transform = (clip, T.DecodeVideo()) if kind == "mov" else (sound(tone(9000)), T.DecodeAudio())
    data = dataset(tmp_path, kind, [file, spoil(file)])
    with pytest.raises(DamageError, match=f"'r1'.*'{kind}' does not decode: the file "):
        first_batch(data, transform)
    batch = first_batch(data, transform, on_error="skip")
    assert batch["__valid__"].tolist() == [True, False]
    assert batch[f"{kind}_length"].tolist() == [batch[kind].shape[1], 0]


def test_a_batch_past_the_budget_and_wrong_arguments_are_refused(tmp_path, clip):
    data = dataset(tmp_path, "mov", [clip])
    for make, message in [
        (lambda: T.DecodeVideo(max_bytes=1000), "more than 1000 B for one batch. Pass `n_frames`"),
        (lambda: T.DecodeVideo(pick="random"), "needs `n_frames`"),
        (lambda: T.DecodeVideo("cls"), "an array already"),
        (lambda: T.DecodeVideo("clip"), "needs 'clip'"),
        (T.DecodeAudio, "finds no sound file among 'cls', 'mov'"),
    ]:
        with pytest.raises(InputError, match=message):
            first_batch(data, make(), on_error="skip")


def test_a_saved_pipeline_decodes_a_file_without_its_dataset(tmp_path, clip):
    stream = (
        dataset(tmp_path / "data", "clip.mov", [clip]).stream(1).map(T.DecodeVideo(n_frames=2, size=(6, 8)))
    )
    T.save(stream, tmp_path / "saved")
    np.testing.assert_array_equal(T.load(tmp_path / "saved")({"clip": clip})["clip"], FRAMES[:2])
