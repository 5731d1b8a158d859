import shutil

import fsspec
import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import tarlake
from tarlake import InputError, StorageError
from tarlake.storage.store import Store
from tarlake.writers.audio import write_audio
from tarlake.writers.inputs import sound_files
from tarlake.writers.media import clips
from tests.cli.commands import info, modules_after, records, run
from tests.support import kept
from tests.support.media import save_wave, tone


def stored(url):
    return [waveform for record in records(url).values() for waveform in record.values()]


def scaled(samples):
    return samples.astype(np.float32) / 32768


@pytest.mark.parametrize(("folder", "count"), [("fsdd", 12), ("librispeech", 7)])
def test_real_wav_and_flac_files_equal_what_libsndfile_decodes(shared, tmp_path, folder, count):
    run("write", "audio", shared / "audio" / folder, tmp_path)
    data = tarlake.open(tmp_path).select("waveform", "source", "sample_rate", "seconds")
    assert len(data) == count
    for example in data:
        wanted, rate = soundfile.read(shared / "audio" / folder / example["source"], dtype="float32")
        assert (example["sample_rate"], example["seconds"]) == (rate, len(wanted) / rate)
        np.testing.assert_array_equal(example["waveform"], wanted, strict=True)


def test_stereo_keeps_its_channels_on_any_store_unless_mono_is_asked(tmp_path, url, caplog):
    filesystem, path = fsspec.core.url_to_fs(f"{url}.wav")
    filesystem.put_file(str(save_wave(tmp_path / "a.wav", tone(500, 2), 44_100)), path)
    run("write", "audio", f"{url}.wav", url)
    np.testing.assert_array_equal(stored(url)[0], scaled(tone(500, 2)), strict=True)
    run("write", "audio", f"{url}.wav", url, "--mono", "--mode", "overwrite")
    np.testing.assert_array_equal(stored(url)[0], scaled(tone(500, 2).sum(1) / 2), strict=True)
    assert not caplog.text


def test_files_that_differ_in_their_channels_need_mono(tmp_path):
    sources = [
        save_wave(tmp_path / f"{n}.wav", tone(*shape), 8000) for n, shape in enumerate([(9,), (20, 2), (0,)])
    ]
    with pytest.raises(InputError, match=r"0\.wav has 1-channel sound, but .*1\.wav has 2-channel.*--mono"):
        write_audio(sources, tmp_path / "data")
    write_audio(sources, tmp_path / "data", mono=True)
    for found, wanted in zip(stored(tmp_path / "data"), [tone(9), tone(20, 2).sum(1) / 2], strict=True):
        np.testing.assert_array_equal(found, scaled(wanted))
    assert info(tmp_path / "data")["skipped"] == {"no_samples": 1}
    write_audio(sources[1:], tmp_path / "stereo")  # a file without samples has no say
    np.testing.assert_array_equal(stored(tmp_path / "stereo")[0], scaled(tone(20, 2)))


def test_files_that_differ_in_their_rates_need_a_rate(tmp_path):
    sources = [save_wave(tmp_path / f"{rate}.wav", tone(rate), rate) for rate in (8000, 16_000)]
    assert "--sample-rate 16000" in run("write", "audio", *sources, tmp_path / "data", status=2).stderr
    write_audio(sources, tmp_path / "data", sample_rate=16_000)
    assert list(map(len, stored(tmp_path / "data"))) == [16_000] * 2


@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_an_append_must_keep_the_rate_the_channels_and_the_field(tmp_path, is_of_first_release):
    def refused(message, source, **options):
        with pytest.raises(InputError, match=message):
            write_audio(source, url, mode="append", **options)

    url = tmp_path / "data"
    if is_of_first_release:
        shutil.copytree(kept.FOLDER / "audio", url)
    else:
        write_audio(save_wave(tmp_path / "a.wav", tone(9), 8000), url)
    fast = save_wave(tmp_path / "fast.wav", tone(10), 16_000)
    stereo = save_wave(tmp_path / "stereo.wav", tone(9, 2), 8000)
    np.save(tmp_path / "features.npy", tone(3, 2, 2))
    refused("holds sound at 8000 Hz.*--sample-rate 8000", fast)
    refused("--sample-rate 8000", stereo, mono=True, sample_rate=16_000)
    refused("holds 1-channel sound.*--mono", stereo)
    refused("holds waveforms, but these are features", tmp_path / "features.npy")
    write_audio(fast, url, mode="append", sample_rate=8000)
    write_audio(stereo, url, mode="append", mono=True)
    assert [found.shape for found in stored(url)[-2:]] == [(5,), (9,)]
    refused("--sample-rate 8000", save_wave(tmp_path / "later.wav", tone(11), 16_000))


def test_mono_is_not_appended_to_stereo(tmp_path):
    write_audio(save_wave(tmp_path / "a.wav", tone(9, 2), 8000), tmp_path / "data")
    with pytest.raises(InputError, match=r"holds 2-channel sound.*--mono and --mode overwrite"):
        write_audio(save_wave(tmp_path / "b.wav", tone(9), 8000), tmp_path / "data", mode="append")


@pytest.mark.parametrize(
    ("old", "new"), [(8000, 16_000), (44_100, 16_000), (48_000, 16_000), (16_000, 22_050)]
)
@pytest.mark.parametrize("shape", [(1,), (20_011,), (9000, 2)])
def test_resampling_in_blocks_equals_resampling_the_whole(tmp_path, monkeypatch, old, new, shape):
    monkeypatch.setattr(sound_files, "_BLOCK_VALUES", 1000)
    monkeypatch.setattr("tarlake.media.sound._BLOCK_VALUES", 1000)
    monkeypatch.setattr(clips, "RECORD_BYTES", 8000)
    write_audio(
        save_wave(tmp_path / "a.wav", tone(*shape), old), tmp_path / "data", sample_rate=new, workers=1
    )
    pieces, wanted = stored(tmp_path / "data"), resample_poly(scaled(tone(*shape)), new, old)
    np.testing.assert_allclose(np.concatenate(pieces), wanted, atol=1e-6, strict=True)
    assert max(piece.nbytes for piece in pieces) <= 8000
    assert info(tmp_path / "data")["sequences"] == 1


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        ("WAV", "PCM_24"),
        ("WAVEX", "FLOAT"),
        ("RF64", None),
        ("FLAC", None),
        ("AIFF", None),
        ("OGG", None),
        ("MP3", None),
    ],
)
def test_a_whole_file_is_read_and_one_cut_anywhere_is_refused(tmp_path, kind, subtype):
    source = tmp_path / "a.sound"
    soundfile.write(source, tone(20_000), 16_000, subtype, format=kind)
    write_audio(source, tmp_path / "whole")
    assert info(tmp_path / "whole")["rows"] == 20_000
    data = source.read_bytes()
    for size in [30, 43, *np.linspace(1, len(data) - 2, 15).astype(int)]:
        source.write_bytes(data[:size])
        with pytest.raises(InputError, match=r"a\.sound is cut"):
            write_audio(source, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_failed_read_is_not_taken_for_the_end_of_the_file(tmp_path, monkeypatch):
    def read_range(store, path, start, stop, read=Store.read_range):
        if start <= 300_000 < stop:
            raise StorageError("The disk failed.")
        return read(store, path, start, stop)

    monkeypatch.setattr(Store, "read_range", read_range)
    with pytest.raises(StorageError, match="The disk failed"):
        write_audio(save_wave(tmp_path / "a.wav", tone(300_000), 8000), tmp_path / "data", workers=1)


def test_features_keep_their_dtype_and_time_first_needs_its_axis(tmp_path):
    values = tone(20, 600, 3).astype(np.float16)
    np.save(tmp_path / "a.npy", values)
    run("write", "audio", tmp_path / "a.npy", tmp_path / "data", "--sample-axis", "1")
    found = [record["features.npy"] for record in records(tmp_path / "data").values()]
    np.testing.assert_array_equal(found, values.swapaxes(0, 1), strict=True)
    assert info(tmp_path / "data")["rows"] == 20 * 600
    assert "--sample-axis 1" in run("write", "audio", tmp_path / "a.npy", tmp_path / "no", status=2).stderr


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("flat.npy", [], "[N, T, D]"),
        ("objects.npy", [], "pickled"),
        ("flat.npy", ["--encoder", "any"], "--encoder does not apply"),
        ("a.wav", ["--sample-axis", "0"], "--sample-axis does not apply"),
        ("a.wav", ["--device", "cpu"], "no --encoder"),
        ("a.wav", ["--sample-rate", "0"], "from 1 to"),
        ("page.wav", [], "no sound file"),
    ],
)
def test_a_bad_source_or_option_is_refused(tmp_path, name, options, message):
    np.save(tmp_path / "flat.npy", tone(5, 9))
    np.save(tmp_path / "objects.npy", np.array([[1], [2, 3]], object))
    save_wave(tmp_path / "a.wav", tone(9), 8000)
    (tmp_path / "page.wav").write_text("<html>Not found</html>")
    assert message in run("write", "audio", tmp_path / name, tmp_path / "data", *options, status=2).stderr


def test_writing_waveforms_does_not_import_torch(tmp_path):
    source = save_wave(tmp_path / "a.wav", tone(9), 8000)
    assert "torch" not in modules_after("write", "audio", source, tmp_path / "data")
