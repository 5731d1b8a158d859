"""Sound as a FLAC file, whose blocks each decode alone. Needs the `audio` extra."""

import hashlib
import threading
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require

BLOCK_SAMPLES = 4096
BITS = (16, 24)
MOST_CHANNELS = 8
MOST_RATE = (1 << 20) - 1

_HEAD = b"fLaC\x80\x00\x00\x22"  # and then STREAMINFO, as the only block of metadata
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0(side)", "5.1(side)", "6.1", "7.1")  # FLAC's own
_BITS_BY_CODE = {4: 16, 6: 24}  # of a block's header
_ANY_RATE = 44_100  # a decoder needs one, but the samples do not depend on it
_own = threading.local()


def _av() -> Any:
    return require("av", "audio", "A field that is stored as flac")


def encode(samples: NDArray[Any], rate: int) -> tuple[bytes, list[int]]:
    """The file of float32 `[T]` or `[T, C]`. Also where its first block starts, and each one ends."""
    channels = samples.size // max(len(samples), 1) if samples.ndim else 0
    if samples.dtype != np.float32 or samples.ndim > 2 or not 0 < channels <= MOST_CHANNELS:
        raise InputError(
            f"is {samples.dtype} {list(samples.shape)}, but flac takes float32 [T] or [T, C], with at "
            f"least one sample and up to {MOST_CHANNELS} channels"
        )
    bits = bits_of(samples)
    if bits is None:
        raise InputError("has samples that flac cannot keep exactly. It holds 16 or 24 bits in [-1, 1)")
    dtype = np.dtype(np.int16 if bits == 16 else np.int32)  # FFmpeg takes 24 bits in the top of 32
    whole = (samples * np.float32(1 << 8 * dtype.itemsize - 1)).astype(dtype, order="C")
    av = _av()
    encoder = av.CodecContext.create("flac", "w")
    encoder.sample_rate = rate
    encoder.layout = _LAYOUTS[channels - 1]
    encoder.format = "s16" if bits == 16 else "s32"
    encoder.options = {"frame_size": str(BLOCK_SAMPLES), "bits_per_raw_sample": str(bits)}
    frame = av.AudioFrame.from_ndarray(whole.reshape(1, -1), encoder.format.name, encoder.layout.name)
    frame.sample_rate = rate
    blocks = [bytes(packet) for packet in (*encoder.encode(frame), *encoder.encode()) if packet.size]
    values = whole.reshape(-1, 1).view(np.uint8)[:, -(bits // 8) :]
    digest = hashlib.md5(np.ascontiguousarray(values).data, usedforsecurity=False).digest()
    head = _HEAD + _stream_info(rate, channels, bits, len(samples)) + digest
    return b"".join([head, *blocks]), list(accumulate(map(len, blocks), initial=len(head)))


def decode_block(data: memoryview, wanted: Sequence[tuple[int, NDArray[Any]]]) -> None:
    """Decode one block, and fill each array with its samples from that number on.

    Raises `ValueError` if they are damaged, too few, or not of the arrays' shape.
    """
    bits = _BITS_BY_CODE.get(data[3] >> 1 & 7) if len(data) > 3 else None
    channels = wanted[0][1][0].size
    if bits is None or not 0 < channels <= MOST_CHANNELS:
        raise ValueError("a block has no header of 16 or 24 bits")
    av = _av()
    # Each thread keeps its decoders, as opening one takes longer than a block. An error discards it.
    decoder = vars(_own).pop(kind := f"{channels} {bits}", None)
    if decoder is None:
        decoder = av.CodecContext.create("flac", "r")
        decoder.extradata = _stream_info(_ANY_RATE, channels, bits, 0) + bytes(16)
        decoder.thread_count = 1
        decoder.options = {"err_detect": "crccheck+explode"}
    packet = av.Packet(len(data))  # FFmpeg reads a little past its end, which only its own memory allows for
    packet.update(data)
    try:
        frames = decoder.decode(packet)
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from None
    if len(frames) != 1 or frames[0].layout.nb_channels != channels:
        raise ValueError(f"it is not one block of {channels} channels")
    vars(_own)[kind] = decoder
    dtype = np.dtype(np.int16 if bits == 16 else np.int32)
    whole = np.ndarray((frames[0].samples, channels), dtype, frames[0].planes[0])
    step = np.float32(2.0 ** (1 - 8 * dtype.itemsize))
    for first, samples in wanted:
        if first + len(samples) > len(whole):
            raise ValueError(f"a block has {len(whole):,} of {first + len(samples):,} samples")
        np.multiply(
            whole[first : first + len(samples)].reshape(samples.shape), step, samples, dtype=np.float32
        )


def bits_of(samples: NDArray[np.float32]) -> int | None:
    """The fewer of `BITS` that hold each sample exactly, if one does."""
    if samples.min() >= -1 and samples.max() < 1:
        for bits in BITS:
            scaled = samples * np.float32(1 << bits - 1)
            if np.array_equal(scaled, np.rint(scaled)):
                return bits
    return None


def _stream_info(rate: int, channels: int, bits: int, length: int) -> bytes:
    """Without the digest that ends it. The sizes of the smallest and the largest block are left unknown."""
    packed = rate << 44 | (channels - 1) << 41 | (bits - 1) << 36 | length
    return 2 * BLOCK_SAMPLES.to_bytes(2) + bytes(6) + packed.to_bytes(8)
