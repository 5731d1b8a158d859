"""`write audio`: sound files as the timed field `waveform` or `features`, and arrays as `features`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Unpack

from tarlake.errors import InputError, whole_number
from tarlake.workers import each
from tarlake.writers.array import slicing
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import sound_files
from tarlake.writers.inputs.array_files import StoredArray
from tarlake.writers.inputs.regrouping import regrouped
from tarlake.writers.inputs.sound_files import Track
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.media import clips, encoders, sound_kinds
from tarlake.writers.media.sound_kinds import FEATURES, WAVEFORM, Kind
from tarlake.writers.units import Output

_MOST_RATE = 768_000
_SAMPLE_BYTES = 4


@dataclass(frozen=True)
class _Recording(clips.Clip):
    tracks: list[Track]

    def meta(self, rate: int, seconds: float) -> dict[str, Any]:
        first = self.tracks[0]
        return {
            "sample_rate": rate,
            "source_rate": first.rate,
            "source_channels": first.channels,
            "seconds": seconds,
        }


def write_audio(
    sources: Locations,
    url: Location,
    *,
    sample_axis: int | None = None,
    sample_rate: int | None = None,
    mono: bool = False,
    encoder: str | os.PathLike[str] | None = None,
    device: str | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store each clip as float32 `waveform` (`[T]` or `[T, C]`) or as `features`. Return the new version.

    Args:
        sources: Sound files, or `.npy` or `.npz` files of `[N, T, D]`, or folders or globs of either.
        url: The dataset.
        sample_axis: For arrays, the axis that counts the clips. By default 0, unless time seems to be there.
        sample_rate: Resample all files to this rate. Files that differ in their rates need it.
        mono: Store the mean of the channels. Files that differ in their channels need it.
        encoder: Store the features of this transformers model, by its name on the Hub or its folder.
        device: Where the encoder runs, such as `cuda`. By default the CPU.
    """
    rate = None if sample_rate is None else whole_number("sample_rate", sample_rate, 1, _MOST_RATE)
    job = Conversion(url, **settings)
    is_arrays = clips.find(job, sources, sound_files.SUFFIXES)
    first = job.sources[0]
    if is_arrays:
        options = {"sample_rate": rate, "mono": mono, "encoder": encoder, "device": device}
        clips.refuse(first, "an array is stored as it is", **options)
        sound_kinds.assets(job, Kind(FEATURES))
        return clips.write_arrays(job, "audio", FEATURES, sample_axis, _check_array, slicing.USUAL_ROWS)
    clips.refuse(first, "a sound file is one clip", sample_axis=sample_axis)
    if encoder is None:
        clips.refuse(first, "there is no --encoder to run on it", device=device)
    # Every file is opened first, so that a fault in the last does not cost the whole write.
    tracks = each(sound_files.tracks, job.sources, job.workers)
    if encoder is None:
        return _write_waveforms(job, tracks, rate, bool(mono))
    try:
        return _write_features(job, tracks, rate, os.fspath(encoder), device or "cpu")
    finally:
        encoders.load.cache_clear()


def _write_waveforms(job: Conversion, tracks: list[list[Track]], given: int | None, mono: bool) -> int:
    remedy = "Resample them alike, as with --sample-rate {}"
    rate = given or _common(job.sources, tracks, lambda track: track.rate, "{} Hz", remedy)
    remedy = "Store the mean of each one's channels with --mono, or write them as two datasets"
    channels = 1 if mono else _common(job.sources, tracks, lambda track: track.channels, "{}-channel", remedy)
    assets = sound_kinds.assets(job, Kind(WAVEFORM, rate, channels)) if any(tracks) else {}
    return job.run(
        "audio",
        {"sample_rate": given, "mono": mono},
        _recordings(job, tracks, rate * channels * _SAMPLE_BYTES),
        partial(_convert_waveform, rate, channels),
        timed=[WAVEFORM],
        assets=lambda results: assets,
        depends_on=lambda number: f"{rate} {channels}",
    )


def _common(
    sources: list[Source], tracks: list[list[Track]], value_of: Callable[[Track], int], unit: str, remedy: str
) -> int:
    """The value that all tracks share. `unit` and `remedy` are formatted with one."""
    holders: dict[int, Source] = {}
    for source, own in zip(sources, tracks):
        for track in own:
            holders.setdefault(value_of(track), source)
    if len(holders) > 1:
        found = [f"{source} has {unit.format(value)} sound" for value, source in holders.items()]
        raise InputError(f"{found[0]}, but {found[1]}. {remedy.format(max(holders))}.")
    return next(iter(holders), 1)


def _write_features(
    job: Conversion, tracks: list[list[Track]], rate: int | None, name: str, device: str
) -> int:
    encoder = encoders.load(name, device)
    if rate not in (None, encoder.rate):
        raise InputError(f"The encoder {name} takes sound at {encoder.rate} Hz. Drop --sample-rate.")
    fingerprint = encoder.fingerprint()
    assets = sound_kinds.assets(job, Kind(FEATURES, encoder=name, fingerprint=fingerprint))
    return job.run(
        "audio",
        {"encoder": name, "device": device},
        _recordings(job, tracks, encoder.bytes_a_second),
        partial(_convert_features, name, device),
        timed=[FEATURES],
        assets=lambda results: assets,
        depends_on=lambda number: fingerprint,
    )


def _recordings(job: Conversion, tracks: list[list[Track]], bytes_a_second: int) -> list[_Recording]:
    sizes = [bytes_a_second * sum(track.seconds for track in own) for own in tracks]
    return [_Recording(**vars(clip), tracks=own) for clip, own in zip(clips.of_files(job, sizes), tracks)]


def _convert_waveform(rate: int, channels: int, recording: _Recording, output: Output) -> None:
    sound = sound_files.read(recording.source, recording.tracks, rate, channels == 1)
    if not sound.length:
        output.skip("no_samples")
        return
    pieces = regrouped(sound.blocks, clips.RECORD_BYTES // (channels * _SAMPLE_BYTES))
    recording.write(output, WAVEFORM, pieces, recording.meta(rate, sound.seconds))


def _convert_features(name: str, device: str, recording: _Recording, output: Output) -> None:
    encoder = encoders.load(name, device)
    sound = sound_files.read(recording.source, recording.tracks, encoder.rate, True)
    if not sound.length:
        output.skip("no_samples")
        return
    count = -(-sound.length // encoder.longest)  # of pieces alike, so that the last is not a scrap
    pieces = regrouped(sound.blocks, -(-sound.length // count))
    features = (encoder.encode(piece, recording.source) for piece in pieces)
    if len(first := next(features)):
        recording.write(
            output, FEATURES, chain([first], features), recording.meta(encoder.rate, sound.seconds)
        )
    else:
        output.skip("too_short")


def _check_array(array: StoredArray, clip: tuple[int, ...]) -> None:
    if array.value_dtype.kind not in "iuf" or len(clip) != 2:
        raise InputError(
            f"{array.label} is {array.dtype} {list(array.shape)}, but features are real numbers [N, T, D], "
            "with N at --sample-axis. Save a single clip as `features[None]`. For waveforms [N, T], use "
            "`tarlake write array --timed --field waveform`."
        )
