"""Frames as an mp4 file of H.264, in groups that each decode alone. Needs the `video` extra."""

import io
import re
import threading
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.native import kernel

GROUP_FRAMES = 8
QUALITY = 18  # x264's constant rate factor
LOSSLESS = 0
WORST_QUALITY = 51
MOST_SIDE = 16_384

_X264 = {
    "preset": "veryfast",
    "tune": "fastdecode",
    # Each group starts with its own parameter sets, and no frame refers to a later one.
    "x264-params": f"keyint={GROUP_FRAMES}:scenecut=0:bframes=0:repeat-headers=1"
    ":cpu-independent=1:partitions=none",  # whole blocks code and decode faster, in 1% more bytes
}
_BT601 = 6  # FFmpeg's number. Decoders that ignore a file's tags assume it
_LIMITED_RANGE = 1
_FULL_RANGE = 2
_LONGEST_PERIOD = 65_535  # seconds
_SLICES = (1, 5)  # the types of NAL unit that hold a frame
_SEI = re.compile(rb"\x00?\x00\x00\x01\x06.*?(?=\x00?\x00\x00\x01)", re.DOTALL)  # x264's options, as text
_MDAT_HEADER_BYTES = 16  # after the first box. FFmpeg leaves room for a size of 64 bits
_LENGTH_BYTES = 4
_WITH_LENGTHS = bytes.fromhex("0164001fffe000")  # an avcC box that says only how long a length is
_own = threading.local()


def _av() -> Any:
    return require("av", "video", "A field that is stored as h264")


def encode(frames: NDArray[Any], fps: float, quality: int = QUALITY) -> tuple[bytes, list[int]]:
    """The file of uint8 `[T, H, W]` or `[T, H, W, 3]`. Also where its frames start, and each ends."""
    check_form(frames.dtype, frames.shape)
    av = _av()
    height, width = frames.shape[1:3]
    is_gray = frames.shape[3:] != (3,)
    pixels = _pixel_format(height, width, is_gray, quality)
    rate = max(Fraction(fps).limit_denominator(_LONGEST_PERIOD), Fraction(1, _LONGEST_PERIOD))
    flags = av.video.reformatter.Interpolation
    exactly = flags.AREA | flags.ACCURATE_RND | flags.BITEXACT | flags.FULL_CHR_H_INP
    reformatter = av.video.reformatter.VideoReformatter()
    file = io.BytesIO()
    with av.open(file, "w", "mp4", container_options={"fflags": "bitexact"}) as container:
        options = {**_X264, "crf": str(quality)}
        stream = container.add_stream("libx264rgb" if pixels == "rgb24" else "libx264", rate, options)
        stream.height = height
        stream.width = width
        stream.pix_fmt = pixels
        stream.thread_count = 1  # the result would depend on their number
        stream.color_range = _FULL_RANGE
        if pixels.startswith("yuv"):
            stream.color_range = _LIMITED_RANGE
            stream.colorspace = _BT601
        for number, picture in enumerate(frames):
            if is_gray:
                frame = av.VideoFrame.from_ndarray(picture.reshape(height, width), "gray")
            else:
                frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            if pixels.startswith("yuv"):
                frame = reformatter.reformat(
                    frame,
                    format=pixels,
                    interpolation=exactly,
                    dst_colorspace="ITU601",
                    dst_color_range=_LIMITED_RANGE,
                    threads=1,
                )
            frame.pts = number
            container.mux(list(map(_without_options, stream.encode(frame))))
        container.mux(list(map(_without_options, stream.encode())))
    data = file.getvalue()
    start = int.from_bytes(data[:4]) + _MDAT_HEADER_BYTES
    ends = islice(_frame_ends(memoryview(data)[start:]), len(frames))
    return data, [start, *(start + end for end in ends)]


def check_form(dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Its `InputError` completes "The field ..."."""
    if dtype != np.uint8 or len(shape) < 3 or shape[3:] not in ((), (1,), (3,)) or not all(shape):
        raise InputError(
            f"is {dtype} {list(shape)}, but h264 takes uint8 [T, H, W] or [T, H, W, 3], with "
            "at least one frame"
        )
    if max(shape[1:3]) > MOST_SIDE:
        raise InputError(f"has frames of {shape[1]}x{shape[2]}, but h264 takes sides of up to {MOST_SIDE:,}")


def decode_group(data: memoryview, wanted: Sequence[tuple[int, NDArray[Any]]]) -> None:
    """Decode the first frames of a group, and fill each array with them from its number on.

    Raises `ValueError` if they are damaged, too few, or not of the arrays' shape.
    """
    frames = _frames(data)
    done: dict[int, NDArray[Any]] = {}
    for first, pictures in wanted:
        if first + len(pictures) > len(frames):
            raise ValueError(f"a group has {len(frames)} of {first + len(pictures)} frames")
        for number, picture in enumerate(pictures, first):
            if number in done:
                picture[...] = done[number]
            else:
                _fill(picture, frames[number])
                done[number] = picture


def to_rgb_in_python(
    rgb: NDArray[np.uint8],
    luma: Any,
    blue: Any,
    red: Any,
    height: int,
    width: int,
    luma_stride: int,
    chroma_stride: int,
    halved: bool,
) -> None:
    """BT.601 in the limited range, as docs/format.md defines it. The planes are buffers."""
    rows = np.arange(height)[:, None]
    columns = np.arange(width)
    light = np.frombuffer(luma, np.uint8)[rows * luma_stride + columns].astype(np.int32) * 9539 >> 8
    places = (rows >> halved) * chroma_stride + (columns >> halved)
    u = np.frombuffer(blue, np.uint8)[places].astype(np.int32)
    v = np.frombuffer(red, np.uint8)[places].astype(np.int32)
    sums = [
        light + (v * 13075 >> 8) - 7117,
        light - (u * 3209 >> 8) - (v * 6660 >> 8) + 4354,
        light + (u * 16525 >> 8) - 8842,
    ]
    rgb[...] = (np.stack(sums, axis=-1) >> 5).clip(0, 255)


def _pixel_format(height: int, width: int, is_gray: bool, quality: int) -> str:
    if is_gray:
        return "gray"
    if quality == LOSSLESS:
        return "rgb24"
    return "yuv444p" if height % 2 or width % 2 else "yuv420p"


def _without_options(packet: Any) -> Any:
    """The first packet has 600 bytes of them, which is much for a short clip."""
    if packet.pts:
        return packet
    bare = _packet(_SEI.sub(b"", bytes(packet)))
    for name in ("stream", "time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(bare, name, getattr(packet, name))
    return bare


def _packet(data: bytes | memoryview) -> Any:
    """A copy, as FFmpeg reads a little past a packet's end, and only its own memory allows for that."""
    packet = _av().Packet(len(data))
    packet.update(data)
    return packet


def _frame_ends(data: memoryview) -> Iterator[int]:
    at = 0
    while at + _LENGTH_BYTES < len(data):
        kind = data[at + _LENGTH_BYTES] & 0x1F
        at += _LENGTH_BYTES + int.from_bytes(data[at : at + _LENGTH_BYTES])
        if kind in _SLICES:
            yield at


def _frames(data: memoryview) -> list[Any]:
    """Each thread keeps its decoder, as opening one takes longer than a small frame. An error discards it."""
    av = _av()
    decoder = vars(_own).pop("decoder", None)
    if decoder is None:
        decoder = av.CodecContext.create("h264", "r")
        decoder.extradata = _WITH_LENGTHS
        decoder.thread_count = 1
        decoder.options = {"err_detect": "bitstream+buffer+explode"}
    frames = []
    start = 0
    for end in _frame_ends(data):
        try:
            decoded = decoder.decode(_packet(data[start:end]))
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from None
        if len(decoded) != 1 or decoded[0].is_corrupt or not (start or decoded[0].key_frame):
            raise ValueError("a frame is damaged")
        frames += decoded
        start = end
    _own.decoder = decoder
    return frames


def _fill(picture: NDArray[Any], frame: Any) -> None:
    height, width = picture.shape[:2]
    pixels = frame.format.name
    planes = frame.planes
    if (frame.height, frame.width) != (height, width) or picture.dtype != np.uint8:
        raise ValueError(f"a frame is {frame.height}x{frame.width}, and not {height}x{width} in uint8")
    if picture.shape[2:] != (3,):
        picture.reshape(height, width)[...] = _values(planes[0])
    elif pixels == "gbrp":
        for channel, plane in zip((1, 2, 0), planes):
            picture[..., channel] = _values(plane)
    elif pixels in ("yuv420p", "yuv444p"):
        to_rgb = kernel.to_rgb if kernel else to_rgb_in_python
        luma, blue, red = planes
        to_rgb(picture, luma, blue, red, height, width, luma.line_size, blue.line_size, pixels == "yuv420p")
    else:
        raise ValueError(f"a frame has pixels of the kind {pixels}")


def _values(plane: Any) -> NDArray[np.uint8]:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
