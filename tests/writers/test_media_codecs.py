"""The converters' h264 and flac, their sidecars, and the notice before they store far more than they read."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import tarlake
from tarlake import InputError
from tarlake.manifests import versions
from tarlake.storage.store import Store
from tarlake.writers.audio import write_audio
from tarlake.writers.media import clips
from tarlake.writers.robot import write_robot
from tarlake.writers.video import write_video
from tests.cli.commands import info, run
from tests.support import lerobot
from tests.support.media import decibels, noise, save_video, save_wave, scene, tone
from tests.support.reading import take


def rates(url):
    return versions.read_latest(Store.at(url)).rates


def rows(url, field):
    return np.concatenate([example[field] for example in tarlake.open(url).select(field)])


def test_a_real_robots_videos_take_fewer_bytes_than_their_source_and_stay_within_38_db(shared, tmp_path):
    video = next((shared / "robot/v20_gr1_sim").rglob("episode_000004.mp4"))
    run("write", "video", video, tmp_path / "raw", "--size", 224)
    run("write", "video", video, tmp_path / "h264", "--size", 224, "--codec", "h264")
    assert info(tmp_path / "h264")["bytes"] < video.stat().st_size
    assert decibels(rows(tmp_path / "h264", "frames")[::7], rows(tmp_path / "raw", "frames")[::7]) > 38
    assert rates(tmp_path / "h264") == rates(tmp_path / "raw") == {"frames": 20}


def test_windows_of_h264_have_the_same_frames_on_any_ranks_and_after_a_resume(tmp_path, url, monkeypatch):
    frames = scene(45, 16, 24)
    monkeypatch.setattr(clips, "RECORD_BYTES", 19 * frames[0].nbytes)
    write_video(save_video(tmp_path / "a.mov", frames), url, codec="h264", workers=1)
    data = tarlake.open(url)
    whole = data.sequences()[0]["frames"]
    assert len(data) == 3
    assert decibels(whole, frames) > 33
    first = data.windows(6).stream(4, seed=3)
    batches = take(first, 2)
    for rank in range(2):
        resumed = data.windows(6).stream(2, seed=3, rank=rank, world_size=2)
        resumed.load_state_dict(first.state_dict())
        batches += resumed
    windows = [pair for batch in batches for pair in zip(batch["__index__"].tolist(), batch["frames"])]
    assert sorted(index for index, _ in windows) == list(range(40))
    for index, window in windows:
        np.testing.assert_array_equal(window, whole[index : index + 6])


@pytest.mark.parametrize("shape", [(3, 9, 6, 10), (3, 9, 5, 7, 3)])
def test_the_quality_0_keeps_every_pixel_of_an_array_and_an_append_keeps_the_codec(tmp_path, shape):
    np.save(tmp_path / "a.npy", noise(*shape))
    np.save(tmp_path / "b.npy", 255 - noise(*shape))
    url = tmp_path / "data"
    write_video(tmp_path / "a.npy", url, sample_axis=0, codec="h264", quality=0)
    with pytest.raises(InputError, match="has its frames as h264, and an append must too"):
        write_video(tmp_path / "b.npy", url, sample_axis=0, codec="raw", mode="append")
    write_video(tmp_path / "b.npy", url, sample_axis=0, quality=0, mode="append")
    assert tarlake.open(url).schema["frames"].codec == "h264"
    np.testing.assert_array_equal(rows(url, "frames"), np.concatenate([*noise(*shape), *255 - noise(*shape)]))


def test_a_higher_quality_number_stores_fewer_bytes_and_bad_options_are_refused(tmp_path):
    video = save_video(tmp_path / "a.mov", noise(9, 32, 32, 3))
    for quality in (10, 40):
        write_video(video, tmp_path / str(quality), codec="h264", quality=quality)
    assert info(tmp_path / "40")["bytes"] < info(tmp_path / "10")["bytes"]
    np.save(tmp_path / "a.npy", noise(4, 2, 4, 4, 4))
    for source, options, message in [
        (video, {"quality": 20}, "applies only to h264"),
        (video, {"codec": "h264", "quality": 90}, "less is better, must be a whole number from 0 to 51"),
        (video, {"codec": "av1"}, "no codec 'av1'"),
        (tmp_path / "a.npy", {"codec": "h264"}, r"a\.npy.* h264 takes"),
        (tmp_path / "a.npy", {"sidecars": True}, "--sidecars does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            write_video(source, tmp_path / "data", **options)


def test_a_robots_cameras_as_h264_have_the_frames_of_png(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "RECORD_BYTES", 12 * 24 * 32 * 3)
    folder = lerobot.v2(tmp_path / "robot", [lerobot.episode(0, 20), lerobot.episode(1, 9)], [lerobot.CAMERA])
    write_robot(folder, tmp_path / "png", size="24x32", frames="png", workers=1)
    write_robot(folder, tmp_path / "exact", size="24x32", frames="h264", quality=0, workers=1)
    run("write", "robot", folder, tmp_path / "h264", "--size", "24x32", "--frames", "h264", "--workers", 1)
    wanted = rows(tmp_path / "png", lerobot.CAMERA)
    np.testing.assert_array_equal(rows(tmp_path / "exact", lerobot.CAMERA), wanted, strict=True)
    assert decibels(rows(tmp_path / "h264", lerobot.CAMERA), wanted) > 25
    assert [len(record["action"]) for record in tarlake.open(tmp_path / "h264")] == [8, 8, 4, 8, 1]
    assert rates(tmp_path / "h264")[lerobot.CAMERA] == rates(tmp_path / "h264")["action"] == lerobot.FPS


def test_a_rate_is_stated_only_while_all_records_share_it(tmp_path):
    url = tmp_path / "data"
    for number, (fps, stated) in enumerate([(10, {"frames": 10}), (10, {"frames": 10}), (12, {}), (12, {})]):
        video = save_video(tmp_path / f"{number}.mov", noise(2 + number, 4, 4, 3), rate=fps)
        write_video(video, url, mode="append" if number else "create")
        assert rates(url) == stated
    tarlake.copy(tarlake.open(url, version=1), tmp_path / "copy")
    assert rates(tmp_path / "copy") == {"frames": 10}


def test_librispeech_keeps_its_transcripts_in_about_the_bytes_of_its_own_flac(shared, tmp_path):
    files = sorted((shared / "audio/librispeech").glob("*.flac"))
    write_audio(files, tmp_path, sidecars=True)
    assert info(tmp_path)["bytes"] < 1.2 * sum(file.stat().st_size for file in files)
    assert rates(tmp_path) == {"waveform": 16_000}
    assert tarlake.open(tmp_path)[1]["txt"] == "MARIE SIGHED"


@pytest.mark.parametrize(
    ("name", "subtype", "channels", "options", "codec"),
    [
        ("a.wav", "PCM_U8", 1, {}, "flac"),
        ("a.wav", "ULAW", 1, {}, "flac"),
        ("a.wav", "PCM_24", 2, {}, "flac"),
        ("a.flac", "PCM_24", 6, {}, "flac"),
        ("a.caf", "ALAC_24", 1, {}, "flac"),
        ("a.wav", "PCM_16", 2, {"mono": True}, "flac"),
        ("a.wav", "PCM_16", 2, {"codec": "raw"}, "npy"),
        ("a.wav", "PCM_16", 3, {"mono": True}, "npy"),
        ("a.wav", "PCM_24", 2, {"mono": True}, "npy"),
        ("a.wav", "PCM_16", 9, {}, "npy"),
        ("a.wav", "PCM_32", 1, {}, "npy"),
        ("a.wav", "FLOAT", 1, {}, "npy"),
    ],
)
def test_flac_is_the_default_just_where_it_keeps_every_sample(
    tmp_path, name, subtype, channels, options, codec
):
    soundfile.write(tmp_path / name, np.random.default_rng(0).uniform(-1, 1, (5000, channels)), 8000, subtype)
    write_audio(tmp_path / name, tmp_path / "data", **options)
    wanted = soundfile.read(tmp_path / name, dtype="float32")[0]
    assert tarlake.open(tmp_path / "data").schema["waveform"].codec == codec
    found = rows(tmp_path / "data", "waveform")
    np.testing.assert_array_equal(found, wanted.mean(1) if "mono" in options else wanted, strict=True)


def test_samples_that_do_not_fit_flac_are_refused_unless_they_may_be_rounded(tmp_path):
    samples = np.float32([0.1, -1.5, 1.0, 2.0, -0.3])
    soundfile.write(tmp_path / "float.wav", samples, 8000, "FLOAT")
    url = tmp_path / "data"
    write_audio(save_wave(tmp_path / "a.wav", tone(9), 8000), url)
    with pytest.raises(InputError, match=r"float\.wav gives samples that flac cannot keep.* --bits 16"):
        write_audio(tmp_path / "float.wav", url, mode="append")
    run("write", "audio", tmp_path / "float.wav", url, "--mode", "append", "--bits", 16)
    assert (tarlake.open(url)[1]["waveform"] * 32768).tolist() == [3277, -32768, 32767, 32767, -9830]
    assert info(url)["skipped"] == {"clipped_sample": 2}
    for options, message in [({"bits": 8}, "16 or 24"), ({"bits": 16, "codec": "raw"}, "to be stored raw")]:
        with pytest.raises(InputError, match=message):
            write_audio(tmp_path / "float.wav", tmp_path / "other", **options)


def test_resampled_sound_is_appended_to_flac_within_half_a_step_of_24_bits(tmp_path):
    write_audio(save_wave(tmp_path / "a.wav", tone(9), 8000), tmp_path / "data")
    write_audio(
        save_wave(tmp_path / "b.wav", tone(900), 16_000), tmp_path / "data", sample_rate=8000, mode="append"
    )
    wanted = resample_poly(tone(900) / np.float32(32768), 1, 2)
    assert np.abs(tarlake.open(tmp_path / "data")[1]["waveform"] - wanted).max() <= 2**-24


def test_each_record_of_a_clip_has_its_sidecars(tmp_path, monkeypatch, caplog):
    folder = tmp_path / "clips"
    folder.mkdir()
    monkeypatch.setattr(clips, "RECORD_BYTES", 3 * 4 * 4 * 3)
    save_video(folder / "a.mov", noise(5, 4, 4, 3))
    shutil.copy(folder / "a.mov", folder / "b.mov")
    (folder / "a.txt").write_text("a heron", "utf-8-sig")
    (folder / "a.json").write_text(json.dumps({"likes": 3}))
    (folder / "notes.txt").write_text("of no clip")
    write_video(folder, tmp_path / "data", sidecars=True, workers=1)
    assert "1 of 2 files have no sidecar, such as" in caplog.text
    found = [
        (window.get("txt"), window.get("json"))
        for window in tarlake.open(tmp_path / "data").windows(2, stride=3)
    ]
    assert found == [("a heron", {"likes": 3})] * 2 + [(None, None)] * 2
    assert info(tmp_path / "data")["skipped"] == {"other_file": 1}
    (folder / "a.json").write_text("{cut")
    with pytest.raises(InputError, match=r"a\.mov with .*a\.json.* cannot be stored as json"):
        write_video(folder, tmp_path / "other", sidecars=True, workers=1)


def test_a_write_of_over_five_times_its_source_names_the_flag_that_avoids_it(tmp_path, caplog):
    lerobot.film(tmp_path / "a.mp4", 30)
    soundfile.write(tmp_path / "a.mp3", np.sin(np.arange(40_000) / 9), 8000)
    robot = lerobot.v2(tmp_path / "robot", [lerobot.episode(0, 9)], [lerobot.CAMERA])
    for number, (write, source, options, flag) in enumerate(
        [
            (write_video, tmp_path / "a.mp4", {}, "--codec h264"),
            (write_video, tmp_path / "a.mp4", {"size": 8}, None),
            (write_video, tmp_path / "a.mp4", {"codec": "h264"}, None),
            (
                write_video,
                tmp_path / "a.mp4",
                {"codec": "h264", "quality": 1, "size": 256},
                "--quality above 1",
            ),
            (write_audio, tmp_path / "a.mp3", {}, "--codec flac --bits 16"),
            (write_audio, save_wave(tmp_path / "a.wav", tone(900), 8000), {}, None),
            (write_robot, robot, {"size": 256}, "--frames h264"),
            (write_robot, robot, {"size": 256, "frames": "h264"}, None),
        ]
    ):
        caplog.clear()
        write(source, tmp_path / str(number), **options)
        assert [flag in message and "times the" in message for message in caplog.messages] == [True] * bool(
            flag
        )


def test_an_append_keeps_every_pixel_if_the_first_write_did(tmp_path):
    frames = scene(9, 16, 24)
    np.save(tmp_path / "a.npy", frames[None, :4])
    np.save(tmp_path / "b.npy", frames[None, 4:])
    write_video(tmp_path / "a.npy", tmp_path / "data", sample_axis=0, codec="h264", quality=0)
    write_video(tmp_path / "b.npy", tmp_path / "data", sample_axis=0, mode="append")
    assert np.array_equal(rows(tmp_path / "data", "frames"), frames)
