"""`write audio`: sound files as the timed field `waveform` or `features`, and arrays as `features`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal, Unpack

from tarlake.errors import InputError, whole_number
from tarlake.media.sound import MOST_RATE, SUFFIXES, Track
from tarlake.media.sound import tracks as tracks_of
from tarlake.workers import each
from tarlake.writers.array import slicing
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import sound_files
from tarlake.writers.inputs.array_files import StoredArray
from tarlake.writers.inputs.regrouping import regrouped
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.media import clips, encoders, growth, sound_codec, sound_kinds
from tarlake.writers.media.sound_codec import Storage
from tarlake.writers.media.sound_kinds import FEATURES, WAVEFORM, Kind
from tarlake.writers.units import Output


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
    codec: Literal["raw", "flac"] | None = None,
    bits: int | None = None,
    sidecars: bool = False,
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
        codec: Both give back every sample. By default the dataset's, or else flac if the samples fit it.
        bits: Round the samples to 16 or 24 bits, so that any sound fits flac.
        sidecars: For sound files, also store those beside them, such as `clip.txt` and `clip.json`.
    """
    rate = None if sample_rate is None else whole_number("sample_rate", sample_rate, 1, MOST_RATE)
    job = Conversion(url, **settings)
    is_arrays = clips.find(job, sources, SUFFIXES)
    first = job.sources[0]
    if is_arrays or encoder is not None:
        clips.refuse(first, "features are stored raw", codec=None if codec == clips.RAW else codec, bits=bits)
    if is_arrays:
        clips.refuse(first, "an array holds many clips", sidecars=sidecars)
        options = {"sample_rate": rate, "mono": mono, "encoder": encoder, "device": device}
        clips.refuse(first, "an array is stored as it is", **options)
        sound_kinds.assets(job, Kind(FEATURES))
        return clips.write_arrays(job, "audio", FEATURES, sample_axis, _check_array, slicing.USUAL_ROWS)
    clips.refuse(first, "a sound file is one clip", sample_axis=sample_axis)
    if encoder is None:
        clips.refuse(first, "there is no --encoder to run on it", device=device)
    # Every file is opened first, so that a fault in the last does not cost the whole write.
    tracks = each(tracks_of, job.sources, job.workers)
    if encoder is None:
        return _write_waveforms(job, tracks, rate, bool(mono), codec, bits, sidecars)
    try:
        return _write_features(job, tracks, rate, os.fspath(encoder), device or "cpu", sidecars)
    finally:
        encoders.load.cache_clear()


def _write_waveforms(
    job: Conversion,
    tracks: list[list[Track]],
    given: int | None,
    mono: bool,
    codec: str | None,
    bits: int | None,
    sidecars: bool,
) -> int:
    remedy = "Resample them alike, as with --sample-rate {}"
    rate = given or _common(job.sources, tracks, lambda track: track.rate, "{} Hz", remedy)
    remedy = "Store the mean of each one's channels with --mono, or write them as two datasets"
    channels = 1 if mono else _common(job.sources, tracks, lambda track: track.channels, "{}-channel", remedy)
    assets = sound_kinds.assets(job, Kind(WAVEFORM, rate, channels)) if any(tracks) else {}
    storage = sound_codec.chosen(job, tracks, rate, channels, codec, bits)
    units = _recordings(job, tracks, rate * channels * storage.sample_bytes, sidecars, storage.remedy)
    basis = f"{storage} {clips.stamp(units)}"
    return job.run(
        "audio",
        {"sample_rate": given, "mono": mono, "sidecars": sidecars or None, **storage.options},
        units,
        partial(_convert_waveform, storage),
        timed=[WAVEFORM],
        assets=lambda results: assets,
        depends_on=lambda number: basis,
        rates={WAVEFORM: rate},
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
    job: Conversion, tracks: list[list[Track]], rate: int | None, name: str, device: str, sidecars: bool
) -> int:
    encoder = encoders.load(name, device)
    if rate not in (None, encoder.rate):
        raise InputError(f"The encoder {name} takes sound at {encoder.rate} Hz. Drop --sample-rate.")
    fingerprint = encoder.fingerprint()
    assets = sound_kinds.assets(job, Kind(FEATURES, encoder=name, fingerprint=fingerprint))
    units = _recordings(
        job, tracks, encoder.bytes_a_second, sidecars, "Without --encoder it stores the sound"
    )
    basis = f"{fingerprint} {clips.stamp(units)}"
    return job.run(
        "audio",
        {"encoder": name, "device": device, "sidecars": sidecars or None},
        units,
        partial(_convert_features, name, device),
        timed=[FEATURES],
        assets=lambda results: assets,
        depends_on=lambda number: basis,
    )


def _recordings(
    job: Conversion, tracks: list[list[Track]], bytes_a_second: float, sidecars: bool, remedy: str
) -> list[_Recording]:
    sizes = [bytes_a_second * sum(track.seconds for track in own) for own in tracks]
    growth.announce(job, sum(sizes), remedy)
    files = clips.of_files(job, sizes, sidecars)
    return [_Recording(**vars(clip), tracks=own) for clip, own in zip(files, tracks)]


def _convert_waveform(storage: Storage, recording: _Recording, output: Output) -> None:
    sound = sound_files.read(recording.source, recording.tracks, storage.rate, storage.channels == 1)
    if not sound.length:
        output.skip("no_samples")
        return
    pieces = regrouped(sound.blocks, clips.RECORD_BYTES // (storage.channels * sound_codec.RAW_BYTES))
    fields = (storage.fields(piece, recording.source, recording.tracks, output) for piece in pieces)
    recording.write(output, fields, recording.meta(storage.rate, sound.seconds))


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
        fields = (slicing.as_npy(FEATURES, piece) for piece in chain([first], features))
        recording.write(output, fields, recording.meta(encoder.rate, sound.seconds))
    else:
        output.skip("too_short")


def _check_array(array: StoredArray, clip: tuple[int, ...]) -> None:
    if array.value_dtype.kind not in "iuf" or len(clip) != 2:
        raise InputError(
            f"{array.label} is {array.dtype} {list(array.shape)}, but features are real numbers [N, T, D], "
            "with N at --sample-axis. Save a single clip as `features[None]`. For waveforms [N, T], use "
            "`tarlake write array --timed --field waveform`."
        )
