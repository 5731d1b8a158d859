"""The samples of a sound file, decoded by PyAV. Needs the `audio` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.media import containers, ffmpeg
from tarlake.media.files import File

SUFFIXES = (
    *(".wav", ".wave", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".wv"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".mka", ".weba", ".wma", ".amr"),
)
MOST_RATE = 768_000

Samples: TypeAlias = NDArray[np.float32]

_SOUND = ffmpeg.Purpose("sound file", "audio")
_BLOCK_VALUES = 1 << 20
_USUAL_BYTES_A_SECOND = 16_000
_STATING_SAMPLES = ("flac", "au", "caf", "nistsphere", "wv")  # their count shows a cut, unlike their bytes
_WITHOUT_PACKETS = ("wav", "w64", "aiff", "au", "caf", "nistsphere")  # so a short last read is no damage


class Track(NamedTuple):
    """The sound in the bytes `span` of a file. A file has several if others were joined to make it."""

    span: range
    rate: int
    channels: int
    seconds: float  # about
    bits: int | None  # of each sample. None for a lossy codec, whose decoder computes them


def tracks(source: File) -> list[Track]:
    """Those that have samples. Raises if the file is no sound, or if its container shows it to be cut."""
    found = []
    for span in containers.streams(source):
        with _opened(source, span) as (container, stream):
            # A header's rate and channels may not be the decoder's, as in HE-AAC.
            if frame := next(_frames(source, container, stream), None):
                seconds = (container.duration or 0) / 1e6 or len(span) / _USUAL_BYTES_A_SECOND
                found.append(Track(span, frame.rate, frame.layout.nb_channels, seconds, _bits(stream, frame)))
    return found


def _bits(stream: Any, frame: Any) -> int | None:
    """FFmpeg gives 24 bits as 32, so for those the codec or its header must tell."""
    kind = frame.format.packed.name
    codec = stream.codec_context.name
    if kind in ("u8", "s16"):
        return int(frame.format.bits)
    if kind != "s32" and not codec.startswith(("pcm_", "wavpack")):
        return None
    header = stream.codec_context.extradata or b""
    if codec == "flac" and len(header) > 13:
        return (int.from_bytes(header[12:14]) >> 4 & 31) + 1
    if codec == "alac" and len(header) > 17:
        return header[17]
    return 24 if codec.startswith(("pcm_s24", "pcm_u24")) else 32


@contextmanager
def _opened(source: File, span: range) -> Iterator[tuple[Any, Any]]:
    with ffmpeg.opened(source, _SOUND, span) as container:
        streams = container.streams.audio
        if not streams or streams[0].codec_context is None:
            raise _SOUND.damaged(source, "FFmpeg finds no sound that it can decode")
        if streams[0].codec_context.name == "flac":
            streams[0].codec_context.options = {"err_detect": "crccheck+explode"}
        yield container, streams[0]


def _frames(source: File, container: Any, stream: Any) -> Iterator[Any]:
    stated = 0
    if container.format.name in _STATING_SAMPLES:
        stated = round((stream.duration or 0) * stream.time_base * stream.rate)
    has_packets = container.format.name not in _WITHOUT_PACKETS
    count = 0
    for packet in container.demux(stream):
        if has_packets and packet.is_corrupt:
            raise InputError(f"{source} is cut or damaged after {count:,} samples. Copy it again.")
        for frame in packet.decode():
            count += frame.samples
            yield frame
        if stated and count == stated:  # a tag may follow, which is no frame
            return
    if count < stated:
        raise InputError(
            f"{source} is cut or damaged: it has {count:,} of {stated:,} samples. Copy it again."
        )


def blocks(source: File, track: Track) -> Iterator[Samples]:
    """Its samples as `[T, C]`, some at a time. Integers are scaled to [-1, 1)."""
    av = require("av", "audio", "Sound")
    waiting = av.AudioFifo()
    converter = av.AudioResampler("flt")

    def taken() -> Iterator[Samples]:
        for frame in converter.resample(waiting.read()):
            yield frame.to_ndarray().reshape(-1, track.channels)

    with _opened(source, track.span) as (container, stream):
        for frame in _frames(source, container, stream):
            frame.pts = None
            try:
                waiting.write(frame)
            except ValueError:
                raise InputError(
                    f"{source} changes its rate or its channels after {waiting.samples_written:,} samples. "
                    "Split it there, or convert it to wav or flac."
                ) from None
            if waiting.samples * track.channels >= _BLOCK_VALUES:
                yield from taken()
        if waiting.samples:
            yield from taken()
