"""Whether `write audio` stores waveforms raw or as flac. Only `--bits` alters a file's own samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tarlake.errors import InputError
from tarlake.media.sound import Samples, Track
from tarlake.shards import flac
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs.sources import Source
from tarlake.writers.media import clips
from tarlake.writers.media.sound_kinds import WAVEFORM
from tarlake.writers.units import Output

RAW_BYTES = 4

_FLAC = "flac"
_SAVED_BITS = 7  # about, of each sample
_AS_FILES = "`tarlake write files` keeps the files as they are, for T.DecodeAudio"


@dataclass(frozen=True)
class Storage:
    """`depth` is about how many bits a sample of flac has, and None for raw. `bits` is what to round to."""

    rate: int
    channels: int
    depth: int | None
    bits: int | None

    @property
    def sample_bytes(self) -> float:
        """About how many are stored."""
        return RAW_BYTES if self.depth is None else (self.depth - _SAVED_BITS) / 8

    @property
    def options(self) -> dict[str, Any]:
        return {"codec": None if self.depth is None else _FLAC, "bits": self.bits}

    @property
    def remedy(self) -> str:
        """How to store less."""
        if self.depth != min(flac.BITS) and self.channels <= flac.MOST_CHANNELS:
            return f"--codec flac --bits 16 stores far less, and {_AS_FILES}"
        return _AS_FILES

    def fields(self, samples: Samples, source: Source, tracks: list[Track], output: Output) -> dict[str, Any]:
        if self.depth is None:
            return {f"{WAVEFORM}.npy": samples}
        if self.bits is not None:
            samples = _rounded(samples, self.bits, source, output)
        elif all(map(self._is_computed, tracks)) and np.abs(samples).max() <= 1:
            samples = _rounded(samples, max(flac.BITS), source, output)
        elif flac.bits_of(samples) is None:
            raise InputError(
                f"{source} gives samples that flac cannot keep: it holds up to 24 bits, from -1 to 1. Round "
                "and clip them with --bits 16 or --bits 24, or write a dataset with --codec raw."
            )
        return {f"{WAVEFORM}.flac": (samples, self.rate)}

    def _is_computed(self, track: Track) -> bool:
        """Whether its samples come from sums in float32, which err by as much as rounding to 24 bits does."""
        return track.bits is None or track.rate != self.rate or track.channels != self.channels


def chosen(
    job: Conversion, tracks: list[list[Track]], rate: int, channels: int, codec: str | None, bits: Any
) -> Storage:
    """From the options, the dataset of an append, and else the files' headers."""
    if bits is not None and (not isinstance(bits, int) or bits not in flac.BITS):
        raise InputError(f"bits must be 16 or 24, not {bits!r}.")
    codec = clips.chosen_codec(job, WAVEFORM, codec, _FLAC)
    if bits is not None and codec == clips.RAW:
        raise InputError("--bits rounds samples for flac, but these are to be stored raw. Drop it.")
    depth = bits or max((_depth(track, rate, channels) for own in tracks for track in own), default=0)
    if codec is None and bits is None:
        codec = _FLAC if depth <= max(flac.BITS) and channels <= flac.MOST_CHANNELS else clips.RAW
    if codec == clips.RAW:
        return Storage(rate, channels, None, None)
    if channels > flac.MOST_CHANNELS:
        raise InputError(
            f"{job.sources[0]} has {channels} channels, but flac holds up to {flac.MOST_CHANNELS}. "
            "Use --codec raw without --bits, or --mono."
        )
    return Storage(rate, channels, min(max(depth, min(flac.BITS)), max(flac.BITS)), bits)


def _depth(track: Track, rate: int, channels: int) -> int:
    """The bits that its samples need as they are stored. It is 32 if they are no whole numbers."""
    joined = track.channels // channels
    if track.bits is None or track.rate != rate or joined.bit_count() > 1:
        return 32
    return track.bits + joined.bit_length() - 1  # the mean of two has one more


def _rounded(samples: Samples, bits: int, source: Source, output: Output) -> Samples:
    if not np.isfinite(samples).all():
        raise InputError(f"{source} has samples that are NaN or infinite. Repair it, or use --codec raw.")
    scale = np.float32(1 << bits - 1)
    output.skip("clipped_sample", int(np.count_nonzero(np.abs(samples) > 1)))
    rounded: Samples = np.rint(samples * scale).clip(-scale, scale - 1) / scale
    return rounded
