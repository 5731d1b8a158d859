"""Sound files as recorders, pipes, `cat` and broken downloads leave them."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import tarlake
from tarlake import InputError
from tarlake.writers.audio import write_audio
from tarlake.writers.inputs import sound_files
from tests.support.media import tone

ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
APE = b"APETAGEX" + bytes(24) + b"Title\0A title" + b"APETAGEX" + bytes(24)
CODECS = {
    "xing.mp3": ("mp3", "libmp3lame", {}),
    "bare.mp3": ("mp3", "libmp3lame", {"write_xing": "0"}),
    "untagged.mp3": ("mp3", "libmp3lame", {"write_xing": "0", "id3v2_version": "0"}),
    "a.mp2": ("mp2", "mp2", {}),
    "a.m4a": ("ipod", "aac", {}),
    "alac.m4a": ("ipod", "alac", {}),
    "a.opus": ("opus", "libopus", {}),
    "flac.ogg": ("ogg", "flac", {}),
    "a.flac": ("flac", "flac", {}),
    "a.weba": ("webm", "libopus", {}),
    "a.wav": ("wav", "pcm_s16le", {}),
    "a.aiff": ("aiff", "pcm_s16be", {}),
    "a.aac": ("adts", "aac", {}),
}


def encoded(name, length=48_000, rate=48_000, layout="mono"):
    container, codec, options = CODECS[name]
    with av.open(out := io.BytesIO(), "w", container, options=options) as file:
        exact = {"aac_pns": "0"} if codec == "aac" else {}  # or a decoder draws the noise anew
        stream = file.add_stream(codec, rate, exact, layout=layout)
        samples = tone(length * stream.layout.nb_channels)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", layout)
        frame.rate = rate
        frame.pts = 0
        file.mux([*stream.encode(frame), *stream.encode()])
    return out.getvalue()


def decoded(content):
    """Frame by frame, of a mono file that is one plain stream."""
    with av.open(io.BytesIO(content)) as file:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    return samples if samples.dtype.kind == "f" else samples / -float(np.iinfo(samples.dtype).min)


@pytest.fixture
def convert(tmp_path):
    """Gives the waveform of a folder that holds one file of these bytes."""

    def convert(name, content, **options):
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
        write_audio(tmp_path / "in", tmp_path / "data", mode="overwrite", workers=1, **options)
        return np.concatenate([example["waveform"] for example in tarlake.open(tmp_path / "data")])

    return convert


@pytest.mark.parametrize("name", CODECS)
def test_a_file_is_stored_whole_and_so_are_files_that_were_joined(convert, tmp_path, name):
    files = [encoded(name, length) for length in (48_000, 20_001, 30_000)]
    np.testing.assert_allclose(convert(name, files[0]), decoded(files[0]), atol=1e-6)
    expected = np.concatenate([decoded(file) for file in files])
    found = convert(name, b"".join(files))
    assert len(found) == len(expected)
    if name in ("untagged.mp3", "a.mp2", "a.aac"):  # one stream, whose decoder remembers the file before
        assert np.corrcoef(found, expected)[0, 1] > 0.9
    else:
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert tarlake.open(tmp_path / "data").index().collect()["seconds"][0] == pytest.approx(
        len(found) / 48_000
    )


@pytest.mark.parametrize("name", ["xing.mp3", "bare.mp3", "a.flac", "a.opus", "a.wav"])
@pytest.mark.parametrize("tag", [ID3V1, APE + ID3V1], ids=["id3", "ape"])
def test_tags_after_and_between_streams_are_no_damage(convert, name, tag):
    file = encoded(name)
    np.testing.assert_allclose(convert(name, (file + tag) * 2), np.tile(decoded(file), 2), atol=1e-6)


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 32_000, 44_100])
@pytest.mark.parametrize("channels", [1, 2])
def test_mp3_of_each_version_and_a_varying_bit_rate_equals_what_libsndfile_decodes(convert, rate, channels):
    soundfile.write(
        out := io.BytesIO(),
        tone(20_000, channels),
        rate,
        format="MP3",
        bitrate_mode="VARIABLE",
        compression_level=0.5,
    )
    expected, _ = soundfile.read(io.BytesIO(out.getvalue()), dtype="float32")
    np.testing.assert_allclose(
        convert("a.mp3", out.getvalue() * 2), np.concatenate([expected] * 2), atol=1e-4
    )


def test_chained_vorbis_equals_what_libsndfile_decodes_of_each_stream(convert):
    files = [io.BytesIO(), io.BytesIO()]
    for file, length in zip(files, (30_000, 9000)):
        soundfile.write(file, tone(length, 2), 16_000, format="OGG")
    expected = [soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0] for file in files]
    found = convert("a.ogg", b"".join(file.getvalue() for file in files))
    np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-5)


@pytest.mark.parametrize("name", ["untagged.mp3", "flac.ogg", "a.wav"])
def test_joined_streams_of_two_rates_need_a_rate(convert, name):
    slow, fast = encoded(name, 16_000, 16_000), encoded(name)
    with pytest.raises(InputError, match=r"has 16000 Hz sound, but .* has 48000 Hz sound.*--sample-rate"):
        convert(name, slow + fast)
    expected = np.concatenate([decoded(slow), resample_poly(decoded(fast), 1, 3)])
    np.testing.assert_allclose(convert(name, slow + fast, sample_rate=16_000), expected, atol=1e-5)


def test_a_stream_that_changes_its_channels_is_refused(convert):
    with pytest.raises(InputError, match=r"a\.aac changes its rate or its channels"):
        convert("a.aac", encoded("a.aac") + encoded("a.aac", layout="stereo"))


@pytest.mark.parametrize("size", [0, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFDB, 0xFFFFFFFF])
@pytest.mark.parametrize("has_total", [False, True])
def test_a_wav_whose_size_is_a_placeholder_is_read_to_its_end(convert, size, has_total):
    content = bytearray(encoded("a.wav", 9000))
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    if not has_total:
        struct.pack_into("<I", content, 4, min(size + 36, 0xFFFFFFFF))
    np.testing.assert_array_equal(convert("a.wav", content), tone(9000) / 32768)


def test_what_follows_a_wavs_samples_is_no_sound_unless_its_header_is_stale(convert):
    content = encoded("a.wav", 9000)
    notes = b"LIST" + struct.pack("<I", 6000) + b"x" * 6000
    np.testing.assert_array_equal(convert("a.wav", content + notes), tone(9000) / 32768)
    with pytest.raises(InputError, match="states 18,000 bytes of samples, but more follow"):
        convert("a.wav", content + tone(9000).tobytes())


@pytest.mark.parametrize("name", CODECS)
def test_a_cut_file_is_refused_and_so_is_a_cut_one_after_a_whole_one(convert, tmp_path, name):
    file = encoded(name)
    for before in (b"", file):
        for size in (len(file) // 3 + 1, len(file) // 2 + 1, len(file) - 5):
            with pytest.raises(InputError, match=rf"{name} is cut"):
                convert(name, before + file[:size])
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("name", ["xing.mp3", "bare.mp3", "a.opus", "flac.ogg", "a.flac", "a.m4a", "a.aac"])
def test_a_file_with_a_hole_is_refused(convert, name):
    file = bytearray(encoded(name, 200_000))
    file[len(file) // 2 : len(file) // 2 + 1000] = bytes(1000)
    with pytest.raises(InputError, match=rf"{name} is .*damaged"):
        convert(name, file)


def test_a_file_too_long_to_hold_gives_the_same_samples_and_seconds(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(sound_files, "_HELD_VALUES", 5000)
    monkeypatch.setattr(sound_files, "_BLOCK_VALUES", 1000)
    monkeypatch.setattr("tarlake.media.sound._BLOCK_VALUES", 1000)
    np.testing.assert_array_equal(convert("a.flac", encoded("a.flac")), tone(48_000) / 32768)
    assert tarlake.open(tmp_path / "data").index().collect()["seconds"].to_list() == [1.0]
