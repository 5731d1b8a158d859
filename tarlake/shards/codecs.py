"""How a field's value becomes a member's payload, and back. The extension picks the codec."""

import gzip
import io
import json
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.runs import Ints, unroll
from tarlake.shards import flac, foreign_arrays, h264, npy, pictures
from tarlake.shards.names import codec_suffix

COPIED_BYTES = 16 << 10  # of an array: a larger one is written from where it lies
INT64 = range(-(2**63), 2**63)

_GZIP_MAGIC = b"\x1f\x8b\x08"
_MOST_FPS = 100_000


class Encoded(msgspec.Struct, gc=False):
    """A payload, `head + body`, with what the index and the schema need to know of it."""

    head: bytes
    body: bytes | memoryview
    size: int
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None
    frame_ends: list[int] | None = None
    array: NDArray[Any] | None = None


Encode: TypeAlias = Callable[[Any], Encoded]


class Rows(NamedTuple):
    """`rows` rows from row `first` of each of some members, and what the index tells of those members."""

    first: Ints
    rows: Ints
    total: Ints  # the member's rows
    size: Ints  # its bytes
    row_bytes: int  # of a decoded row
    frame_ends: tuple[Ints, Ints] | None  # of all members, and where each of these has its own


class ByteRanges(NamedTuple):
    """Bytes of the members of some `Rows`. A range gives the rows from `first + skipped` on.

    Those of a `Compressed` field are `rows` rows, and the range decodes to `lead` others before them.
    """

    member: Ints | slice
    skipped: Ints | int
    start: Ints
    stop: Ints
    lead: Ints | int = 0
    rows: Ints | int = 0


@dataclass(frozen=True)
class Codec:
    """One way to store a field. This base stores a whole value, which has no rows."""

    name: str
    decode: Callable[[bytes], Any]  # a payload, or one of the `byte_ranges` of a timed field
    dump: Callable[[Any], bytes | None] = lambda value: None  # None for a value of another type
    takes: str = "bytes"
    is_text: bool = False  # the payload is one string or number, in UTF-8
    is_nested: bool = False  # a value may have dicts and lists
    is_number: bool = False  # a batch has the values as int64
    is_raw: bool = False  # the payload ends with an array's own bytes, so they need no decoding
    has_frames: bool = False  # the index has a list of where its rows end

    def byte_ranges(self, wanted: Rows) -> ByteRanges:
        """Where these rows of a timed field lie."""
        raise InputError(f"A field that is stored as {self.name} has no rows.")

    def encoder(self, suffix: str, keeps_array: bool) -> Encode:
        """A function from a value to its payload. Its `InputError` completes "The field ...".

        A payload has its `array` only on request: a small one may be a view that keeps much memory alive.
        """

        def encode(value: Any) -> Encoded:
            payload = self._payload(value, suffix)
            return Encoded(b"", payload, len(payload))

        return encode

    def _payload(self, value: Any, suffix: str) -> bytes:
        try:
            if isinstance(value, bytes | bytearray | memoryview):
                decoded = self.decode(
                    bytes(value)
                )  # what cannot be read back is refused now, not in training
                if not self.is_number:
                    return bytes(value)
                value = decoded
            if (payload := self.dump(value)) is not None:
                return payload
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
            raise InputError(
                f"cannot be stored as {self.name} ({error}). Change the value or the suffix"
            ) from None
        if suffix in pictures.FORMATS and not isinstance(value, str):
            return pictures.encode(value, suffix)
        raise InputError(
            f"is {type(value).__name__}, but the suffix {suffix!r} takes {self.takes}. "
            "End the field's name in '.npy' for an array, '.txt' for text or '.json' for other values"
        )


class _Array(Codec):
    """An `.npy` file in C order, whose rows follow its header."""

    def byte_ranges(self, wanted: Rows) -> ByteRanges:
        start = wanted.size - (wanted.total - wanted.first) * wanted.row_bytes
        return ByteRanges(slice(None), 0, start, start + wanted.rows * wanted.row_bytes)

    def encoder(self, suffix: str, keeps_array: bool) -> Encode:
        # It remembers the last array's form, as the next usually has the same.
        dtype: Any = None
        shape: Any = None
        head = b""

        def encode(array: Any) -> Encoded:
            nonlocal dtype, shape, head
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                if type(array) is not np.ndarray or array.dtype not in npy.NUMBERS:
                    array = npy.as_array(array)
                head = npy.header(array.dtype, array.shape)
                dtype = array.dtype
                shape = array.shape
            size = array.nbytes
            body = array.tobytes() if size <= COPIED_BYTES else array.ravel().view(np.uint8).data
            return Encoded(head, body, len(head) + size, dtype, shape, None, array if keeps_array else None)

        return encode


class _Frames(Codec):
    """One JPEG or PNG file a row, end to end."""

    def byte_ranges(self, wanted: Rows) -> ByteRanges:
        assert wanted.frame_ends is not None
        ends, firsts = wanted.frame_ends
        member, skipped = unroll(wanted.rows)
        frame = wanted.first[member] + skipped
        at = firsts[member] + frame
        return ByteRanges(member, skipped, np.where(frame > 0, ends[at - 1], 0), ends[at])

    def encoder(self, suffix: str, keeps_array: bool) -> Encode:
        return partial(_encode_frames, suffix)


def _encode_frames(suffix: str, value: Any) -> Encoded:
    has_axis = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    if not has_axis or not len(value):
        raise InputError("is timed. Pass an array [T, H, W, C], or a list with at least one frame")
    files = [pictures.encode(frame, suffix) for frame in value]
    kinds = {pictures.describe(file, suffix) for file in files}
    if len(kinds) > 1:
        raise InputError(f"has frames of different kinds, {sorted(kinds)[:2]}. Make them all alike")
    dtype, shape = kinds.pop()
    ends = np.cumsum([len(file) for file in files]).tolist()
    return Encoded(b"", b"".join(files), ends[-1], np.dtype(dtype), (len(files), *shape), ends)


@dataclass(frozen=True, kw_only=True)
class Compressed(Codec):
    """A video or sound file, whose rows lie in groups. A group decodes alone, but only from its start.

    The index lists where the first packet starts, and where each ends.
    """

    group_rows: int
    packet_rows: int
    # From the first packets of a group, into arrays: each takes the group's rows from its number on.
    decode_group: Callable[[memoryview, Sequence[tuple[int, NDArray[Any]]]], None]
    compress: Callable[..., tuple[bytes, list[int]]]  # takes an array, and what follows it in a value

    def byte_ranges(self, wanted: Rows) -> ByteRanges:
        assert wanted.frame_ends is not None
        edges, firsts = wanted.frame_ends
        stops = wanted.first + wanted.rows
        first_groups = wanted.first // self.group_rows
        member, later = unroll((-(-stops // self.group_rows) - first_groups) * (wanted.rows > 0))
        base = (first_groups[member] + later) * self.group_rows
        low = np.maximum(base, wanted.first[member])
        high = np.minimum(base + self.group_rows, stops[member])
        start = edges[firsts[member] + base // self.packet_rows]
        stop = edges[firsts[member] - (-high // self.packet_rows)]
        stop = np.maximum(stop, start + 1)  # an empty range would not be read, and so not found damaged
        return ByteRanges(member, low - wanted.first[member], start, stop, low - base, high - low)

    def encoder(self, suffix: str, keeps_array: bool) -> Encode:
        def encode(value: Any) -> Encoded:
            if not isinstance(value, tuple) or len(value) < 2 or not isinstance(value[1], Real):
                raise InputError(f"is timed, so the suffix {suffix!r} takes {self.takes}")
            array = npy.as_array(value[0])
            file, edges = self.compress(array, *value[1:])
            return Encoded(b"", file, len(file), array.dtype, array.shape, edges)

        return encode


def _compress_video(frames: NDArray[Any], fps: float, *settings: Any) -> tuple[bytes, list[int]]:
    if not 0 < fps <= _MOST_FPS or len(settings) > 1:
        raise InputError(f"needs a rate above 0 and up to {_MOST_FPS:,}, and at most a quality after it")
    qualities = [whole_number("has a quality that", one, 0, h264.WORST_QUALITY) for one in settings]
    return h264.encode(frames, float(fps), *qualities)


def _compress_sound(samples: NDArray[Any], rate: float, *settings: Any) -> tuple[bytes, list[int]]:
    if not 0 < rate <= flac.MOST_RATE or rate % 1 or settings:
        raise InputError(f"needs a whole sample rate from 1 to {flac.MOST_RATE:,}, and nothing after it")
    return flac.encode(samples, int(rate))


def _dump_text(value: Any) -> bytes | None:
    return value.encode() if isinstance(value, str) else None


def _dump_int(value: Any) -> bytes | None:
    number = operator.index(value)
    return b"%d" % number if number in INT64 else None


def _dump_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain).encode()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a plain value")


NPY = _Array("npy", lambda payload: np.lib.format.read_array(io.BytesIO(payload)), is_raw=True)
FRAMES = _Frames("frames", lambda file: pictures.decode(file)[None], has_frames=True)
H264 = Compressed(
    "h264",
    bytes,
    takes="(frames, fps) or (frames, fps, quality), with uint8 frames [T, H, W] or [T, H, W, 3]",
    has_frames=True,
    group_rows=h264.GROUP_FRAMES,
    packet_rows=1,
    decode_group=h264.decode_group,
    compress=_compress_video,
)
FLAC = Compressed(
    "flac",
    bytes,
    takes="(samples, sample_rate), with float32 samples [T] or [T, C]",
    has_frames=True,
    group_rows=flac.BLOCK_SAMPLES,
    packet_rows=flac.BLOCK_SAMPLES,
    decode_group=flac.decode_block,
    compress=_compress_sound,
)
TEXT = Codec("text", bytes.decode, _dump_text, "a str", is_text=True)
INT = Codec("int", int, _dump_int, "a 64-bit integer", is_text=True, is_number=True)
JSON = Codec("json", json.loads, _dump_json, is_nested=True)
MSGPACK = Codec(
    "msgpack", msgspec.msgpack.decode, msgspec.msgpack.Encoder(enc_hook=_plain).encode, is_nested=True
)
BYTES = Codec("bytes", bytes)
# Only adopted shards have these three.
NPY_FILE = Codec("npy_file", foreign_arrays.decode_npy)
NPZ = Codec("npz", foreign_arrays.decode_npz)
TENBIN = Codec("tenbin", foreign_arrays.decode_ten)

BY_NAME = {
    one.name: one for one in (NPY, FRAMES, H264, FLAC, TEXT, INT, JSON, MSGPACK, BYTES, NPY_FILE, NPZ, TENBIN)
}
# The suffixes are those that `webdataset` decodes in the same way.
_BY_SUFFIX = {
    "npy": NPY,
    **dict.fromkeys(["txt", "text", "transcript"], TEXT),
    **dict.fromkeys(["cls", "cls2", "index", "inx", "id"], INT),
    **dict.fromkeys(["json", "jsn"], JSON),
    **dict.fromkeys(["mp", "msg"], MSGPACK),
}
_TIMED_BY_SUFFIX = {"npy": NPY, "mp4": H264, "flac": FLAC, **dict.fromkeys(pictures.FORMATS, FRAMES)}
_FOREIGN_BY_SUFFIX = {**_BY_SUFFIX, "npz": NPZ, "ten": TENBIN, "tb": TENBIN}


def codec_of(extension: str, timed: bool) -> Codec:
    """The codec that a writer stores a field with."""
    suffix = codec_suffix(extension)
    if not timed:
        return _BY_SUFFIX.get(suffix, BYTES)
    if extension.endswith(".gz") or suffix not in _TIMED_BY_SUFFIX:
        raise InputError(
            f"The field {extension!r} cannot be timed, because one row of it could not be read alone. "
            "Use the suffix '.npy', '.jpg', '.png', '.mp4' or '.flac'."
        )
    return _TIMED_BY_SUFFIX[suffix]


def foreign_codec_of(extension: str) -> Codec:
    """The codec that decodes another tool's member as `webdataset` does. A pickle stays bytes."""
    return _FOREIGN_BY_SUFFIX.get(codec_suffix(extension), BYTES)


def for_reading(extension: str, name: str) -> Codec:
    """The codec of this name, which first decompresses if the extension ends in `.gz`."""
    codec = BY_NAME[name]
    if not extension.endswith(".gz"):
        return codec
    return replace(codec, decode=lambda payload: codec.decode(gzip.decompress(payload)), is_raw=False)


def encoder(extension: str, codec: Codec, keeps_array: bool = False) -> Encode:
    """The codec's own, which then compresses if the extension ends in `.gz`."""
    encode = codec.encoder(codec_suffix(extension), keeps_array)

    def encode_and_compress(value: Any) -> Encoded:
        if isinstance(value, bytes | bytearray | memoryview) and bytes(value).startswith(_GZIP_MAGIC):
            raise InputError("is compressed already, and would be again. Pass the value before compression")
        plain = encode(value)
        file = io.BytesIO()
        with gzip.GzipFile(fileobj=file, mode="wb", mtime=0, compresslevel=6) as compressed:
            compressed.write(plain.head + plain.body)
        return msgspec.structs.replace(plain, head=b"", body=file.getvalue(), size=file.tell())

    return encode_and_compress if extension.endswith(".gz") else encode
