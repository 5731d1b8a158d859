"""How a field's value becomes a member's payload, and back. The extension picks the codec."""

import gzip
import io
import json
import operator
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.shards import foreign_arrays, npy, pictures
from tarlake.shards.codec_names import BYTES, FRAMES, INT, JSON, MSGPACK, NPY, NPY_FILE, NPZ, TENBIN, TEXT
from tarlake.shards.names import codec_suffix

# The suffixes are those that `webdataset` decodes in the same way.
_BY_SUFFIX = {
    "npy": NPY,
    **dict.fromkeys(["txt", "text", "transcript"], TEXT),
    **dict.fromkeys(["cls", "cls2", "index", "inx", "id"], INT),
    **dict.fromkeys(["json", "jsn"], JSON),
    **dict.fromkeys(["mp", "msg"], MSGPACK),
}
_FOREIGN_BY_SUFFIX = {**_BY_SUFFIX, "npz": NPZ, "ten": TENBIN, "tb": TENBIN}
COPIED_BYTES = 16 << 10  # of an array: a larger one is written from where it lies
_GZIP_MAGIC = b"\x1f\x8b\x08"
INT64 = range(-(2**63), 2**63)

DECODERS: dict[str, Callable[[bytes], Any]] = {
    NPY: lambda payload: np.lib.format.read_array(io.BytesIO(payload), allow_pickle=False),
    TEXT: bytes.decode,
    INT: int,
    JSON: json.loads,
    MSGPACK: msgspec.msgpack.decode,
    BYTES: bytes,
    NPY_FILE: foreign_arrays.decode_npy,
    NPZ: foreign_arrays.decode_npz,
    TENBIN: foreign_arrays.decode_ten,
}


class Encoded(msgspec.Struct, gc=False):
    """A payload, `head + body`, with what the index and the schema need to know of it."""

    head: bytes
    body: bytes | memoryview
    size: int
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None
    frame_ends: list[int] | None = None
    array: NDArray[Any] | None = None


def codec_of(extension: str, timed: bool) -> str:
    suffix = codec_suffix(extension)
    if not timed:
        return _BY_SUFFIX.get(suffix, BYTES)
    if extension.endswith(".gz") or not (suffix == "npy" or suffix in pictures.FORMATS):
        raise InputError(
            f"The field {extension!r} cannot be timed, because one row of it could not be read alone. "
            "Use the suffix '.npy', '.jpg' or '.png'."
        )
    return NPY if suffix == "npy" else FRAMES


def foreign_codec_of(extension: str) -> str:
    """The codec that decodes another tool's member as `webdataset` does. A pickle stays bytes."""
    return _FOREIGN_BY_SUFFIX.get(codec_suffix(extension), BYTES)


def encoder(extension: str, codec: str, keeps_array: bool = False) -> Callable[[Any], Encoded]:
    """A function from a value to its payload. Its `InputError` completes "The field ...".

    A payload has its `array` only on request, since a small one may be a view that keeps much memory alive.
    """
    suffix = codec_suffix(extension)

    def encode_value(value: Any) -> Encoded:
        return Encoded(b"", payload := _payload(value, codec, suffix), len(payload))

    def encode_frames(value: Any) -> Encoded:
        return _encode_frames(value, suffix)

    encode = {NPY: _array_encoder(keeps_array), FRAMES: encode_frames}.get(codec, encode_value)

    def encode_and_compress(value: Any) -> Encoded:
        if isinstance(value, bytes | bytearray | memoryview) and bytes(value).startswith(_GZIP_MAGIC):
            raise InputError("is compressed already, and would be again. Pass the value before compression")
        plain, file = encode(value), io.BytesIO()
        with gzip.GzipFile(fileobj=file, mode="wb", mtime=0, compresslevel=6) as compressed:
            compressed.write(plain.head + plain.body)
        return msgspec.structs.replace(plain, head=b"", body=file.getvalue(), size=file.tell())

    return encode_and_compress if extension.endswith(".gz") else encode


def decoder(extension: str, codec: str) -> Callable[[bytes], Any]:
    """A function from a whole payload to its value, for any codec but `frames`."""
    decode = DECODERS[codec]
    return (lambda payload: decode(gzip.decompress(payload))) if extension.endswith(".gz") else decode


def _array_encoder(keeps_array: bool) -> Callable[[Any], Encoded]:
    """It remembers the last array's form, as the next usually has the same."""
    dtype: Any = None
    shape: Any = None
    head, size, is_small = b"", 0, False

    def encode(array: Any) -> Encoded:
        nonlocal dtype, shape, head, size, is_small
        if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
            if type(array) is not np.ndarray or array.dtype not in npy.NUMBERS:
                array = npy.as_array(array)
            head, dtype, shape = npy.header(array.dtype, array.shape), array.dtype, array.shape
            size, is_small = len(head) + array.nbytes, array.nbytes <= COPIED_BYTES
        body = array.tobytes() if is_small else array.ravel().view(np.uint8).data
        return Encoded(head, body, size, dtype, shape, None, array if keeps_array else None)

    return encode


def _encode_frames(value: Any, suffix: str) -> Encoded:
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


def _payload(value: Any, codec: str, suffix: str) -> bytes:
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            payload = bytes(value)
            decoded = DECODERS[codec](payload)  # what cannot be read back is refused now, not in training
            if codec != INT:
                return payload
            value = decoded
        if codec == TEXT and isinstance(value, str):
            return value.encode()
        if codec == INT and (number := operator.index(value)) in INT64:
            return b"%d" % number
        if codec == JSON:
            return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain).encode()
        if codec == MSGPACK:
            return msgspec.msgpack.encode(value, enc_hook=_plain)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"cannot be stored as {codec} ({error}). Change the value or the suffix") from None
    if suffix in pictures.FORMATS and not isinstance(value, str):
        return pictures.encode(value, suffix)
    wanted = {TEXT: "a str", INT: "a 64-bit integer"}.get(codec, "bytes")
    raise InputError(
        f"is {type(value).__name__}, but the suffix {suffix!r} takes {wanted}. "
        "End the field's name in '.npy' for an array, '.txt' for text or '.json' for other values"
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a plain value")
