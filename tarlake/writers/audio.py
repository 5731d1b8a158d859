"""`write audio`: sound files as the timed field `waveform` or `features`, and arrays as `features`."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Unpack

from tarlake.errors import InputError, listing, whole_number
from tarlake.workers import each
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import sound_files
from tarlake.writers.inputs.array_files import StoredArray
from tarlake.writers.inputs.regrouping import regrouped
from tarlake.writers.inputs.sound_files import Header
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.media import clips, encoders
from tarlake.writers.units import Output

log = logging.getLogger("tarlake")

WAVEFORM, FEATURES = "waveform", "features"

_MOST_RATE = 768_000
_USUAL_ROWS = 512  # ten seconds, for most encoders
_SAMPLE_BYTES = 4


@dataclass(frozen=True)
class _Sound(clips.Clip):
    header: Header

    def meta(self, rate: int) -> dict[str, Any]:
        own, channels, length = self.header
        return {"sample_rate": rate, "source_rate": own, "source_channels": channels, "seconds": length / own}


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
        sample_axis: For arrays, the axis that counts the clips. By default 0.
        sample_rate: Resample all files to this rate. By default each keeps its own.
        mono: Store the mean of the channels. That is also done if the files differ in their channels.
        encoder: Store the features of this transformers model, by its name on the Hub or its folder.
        device: Where the encoder runs, such as `cuda`. By default the CPU.
    """
    rate = None if sample_rate is None else whole_number("sample_rate", sample_rate, 1, _MOST_RATE)
    job = Conversion(url, **settings)
    is_arrays, first = clips.find(job, sources, sound_files.SUFFIXES), job.sources[0]
    if is_arrays:
        options = {"sample_rate": rate, "mono": mono, "encoder": encoder, "device": device}
        clips.refuse(first, "an array is stored as it is", **options)
        return clips.write_arrays(job, "audio", FEATURES, sample_axis, _check_array, _USUAL_ROWS)
    clips.refuse(first, "a sound file is one clip", sample_axis=sample_axis)
    if encoder is None:
        clips.refuse(first, "there is no --encoder to run on it", device=device)
    # Every file is opened first, so that a fault in the last does not cost the whole write.
    headers = each(sound_files.header, job.sources, job.workers)
    if encoder is None:
        return _write_waveforms(job, headers, rate, bool(mono))
    try:
        return _write_features(job, headers, rate, os.fspath(encoder), device or "cpu")
    finally:
        encoders.load.cache_clear()


def _write_waveforms(job: Conversion, headers: list[Header], rate: int | None, mono: bool) -> int:
    counts = {header.channels for header in headers}
    stored = job.base.fields.get(WAVEFORM) if job.base else None
    if stored is not None and len(stored.shape or ()) == 1:
        counts.add(1)
    if len(counts) > 1 and not mono:
        log.warning(
            f"The clips have {listing(sorted(counts))} channels, so each is stored as the mean of its own. "
            "To keep channels, write those clips apart. If this is right, --mono says so."
        )
        job.skipped["mixed_channel"] += sum(header.channels - 1 for header in headers)
    channels = 1 if mono or len(counts) > 1 else counts.pop()
    rates = sorted({rate or header.rate for header in headers}.union(_earlier(job, "rates") or ()))
    if len(rates) > 1:
        log.warning(
            f"The clips have the sample rates {listing(rates)}. Each keeps its own, as the metadata "
            "`sample_rate`. To give them all the same, use --sample-rate."
        )
    sizes = [header.length_at(rate or header.rate) * channels * _SAMPLE_BYTES for header in headers]
    options = {"sample_rate": rate, "mono": channels == 1, "rates": rates}
    convert = partial(_convert_waveform, rate, channels)
    return job.run("audio", options, _sounds(job, headers, sizes), convert, timed=[WAVEFORM])


def _write_features(job: Conversion, headers: list[Header], rate: int | None, name: str, device: str) -> int:
    encoder = encoders.load(name, device)
    if rate not in (None, encoder.rate):
        raise InputError(f"The encoder {name} takes sound at {encoder.rate} Hz. Drop --sample-rate.")
    if (before := _earlier(job, "encoder")) not in (None, name):
        log.warning(f"The dataset has features of {before}, and those of {name} are being added to them.")
    sizes = [header.length_at(encoder.bytes_a_second) for header in headers]
    convert = partial(_convert_features, name, device)
    options = {"encoder": name, "device": device}
    return job.run("audio", options, _sounds(job, headers, sizes), convert, timed=[FEATURES])


def _earlier(job: Conversion, option: str) -> Any:
    """That option of the write that an append follows, if it was of audio."""
    provenance = job.base.commit.provenance if job.base else {}
    return provenance.get("options", {}).get(option) if provenance.get("converter") == "audio" else None


def _sounds(job: Conversion, headers: list[Header], sizes: list[int]) -> list[_Sound]:
    return [_Sound(**vars(clip), header=header) for clip, header in zip(clips.of_files(job, sizes), headers)]


def _convert_waveform(rate: int | None, channels: int, sound: _Sound, output: Output) -> None:
    if not sound.header.length:
        output.skip("no_samples")
        return
    rate = rate or sound.header.rate
    blocks = sound_files.samples(sound.source, rate, channels == 1)
    pieces = regrouped(blocks, clips.RECORD_BYTES // (channels * _SAMPLE_BYTES))
    sound.write(output, WAVEFORM, pieces, sound.meta(rate))


def _convert_features(name: str, device: str, sound: _Sound, output: Output) -> None:
    encoder = encoders.load(name, device)
    if not (length := sound.header.length_at(encoder.rate)):
        output.skip("no_samples")
        return
    count = -(-length // encoder.longest)  # of pieces alike, so that the last is not a scrap
    pieces = regrouped(sound_files.samples(sound.source, encoder.rate, True), -(-length // count))
    features = (encoder.encode(piece, sound.source) for piece in pieces)
    if len(first := next(features)):
        sound.write(output, FEATURES, chain([first], features), sound.meta(encoder.rate))
    else:
        output.skip("too_short")


def _check_array(array: StoredArray, clip: tuple[int, ...]) -> None:
    if array.dtype.kind not in "iuf" or len(clip) != 2:
        raise InputError(
            f"{array.label} is {array.dtype} {list(array.shape)}, but features are real numbers [N, T, D], "
            "with N at --sample-axis. Save a single clip as `features[None]`. For waveforms [N, T], use "
            "`tarlake write array --timed --field waveform`."
        )
