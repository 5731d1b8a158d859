"""The arrays in an `.npy` or `.npz` source, opened without reading their values."""

import io
import math
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from tarlake.errors import InputError, TarlakeError
from tarlake.storage.failures import explained
from tarlake.writers.inputs import compression
from tarlake.writers.inputs.sources import Source

SUFFIXES = (".npy", ".npz")

_NPY, _ZIP, _PICKLE = b"\x93NUMPY", b"PK", b"\x80"
_MAX_HEADER_BYTES = 10_000  # as in `numpy.load`
_BFLOAT16 = b"'descr': '<V2'"  # as JAX and ml_dtypes save it. Plain bytes are '|V2'
_MOST_VALUES = 2**62
_BLOCK = 8 << 20


@dataclass(frozen=True)
class StoredArray:
    """An array whose `file` stands at its first value.

    It `is_plain` if that is the source itself, neither compressed nor in a zip. A local one has a `path`.
    """

    label: str
    file: IO[bytes]
    path: str | None
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    is_plain: bool
    is_bfloat16: bool

    @property
    def value_dtype(self) -> np.dtype[Any]:
        """That of its slices. NumPy has no bfloat16, and float32 holds each of its values."""
        return np.dtype(np.float32) if self.is_bfloat16 else self.dtype

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def blocks(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes."""
        for start in range(0, size, _BLOCK):
            with _unzipping(self.label):
                block = self.file.read(min(_BLOCK, size - start))
            if len(block) < min(_BLOCK, size - start):
                raise InputError(f"{self.label} ends before its last value. Copy it again.")
            yield block


@contextmanager
def open_arrays(source: Source) -> Iterator[dict[str, StoredArray]]:
    """The arrays by name, in the file's order. That of an `.npy` has the name ''."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.open())
        plain: Source | None = source
        size = source.size
        if compression.compression_of(file.peek()):
            file, plain = stack.enter_context(spooled(compression.blocks(source))), None
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
        if not file.peek().startswith(_ZIP):
            yield {"": _array(str(source), file, plain, size)}
            return
        with _unzipping(str(source)):
            archive = stack.enter_context(zipfile.ZipFile(file))
            arrays = {}
            for member in archive.infolist():
                if not member.filename.endswith("/"):
                    name = member.filename.removesuffix(".npy")
                    content = stack.enter_context(archive.open(member))
                    arrays[name] = _array(f"{name!r} in {source}", content, None, member.file_size)
        if not arrays:
            raise InputError(f"{source} holds no array. Check the file, or leave it out.")
        yield arrays


@contextmanager
def spooled(blocks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    """A temporary file of these bytes, at its start. It has no name, so it cannot be left behind."""
    with ExitStack() as stack:
        with explained("write a temporary copy in", f"{tempfile.gettempdir()} (set by TMPDIR)"):
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(blocks)
            file.flush()
            file.seek(0)
        yield file


@contextmanager
def _unzipping(label: str) -> Iterator[None]:
    try:
        yield
    except (TarlakeError, MemoryError):
        raise
    except Exception as error:  # zipfile and its decompressors have no common base for theirs
        raise InputError(f"{label} is cut or damaged ({error}). Copy it again.") from None


def _array(label: str, file: IO[bytes], plain: Source | None, size: int) -> StoredArray:
    magic = file.read(len(_NPY) + 2)
    if magic.startswith(_PICKLE):
        raise InputError(f"{label} is a pickle, and loading one runs code. Save it with `numpy.save`.")
    if not magic.startswith(_NPY):
        raise InputError(f"{label} is not a NumPy array. Save it with `numpy.save` or `numpy.savez`.")
    try:
        text = _header(file, magic[len(_NPY) :])
        shape, fortran_order, dtype = _parsed(text)
    except ValueError as error:
        reason = str(error).partition("\n")[0][:100]
        raise InputError(f"{label} has a cut or damaged header ({reason}). Copy it again.") from None
    path = plain.store.url if plain and plain.store.is_local else None
    array = StoredArray(label, file, path, dtype, shape, fortran_order, plain is not None, _BFLOAT16 in text)
    if dtype.hasobject:  # of unknown size, and refused only if it is to be sliced
        return array
    expected = file.tell() + array.size
    if size < expected:
        raise InputError(f"{label} is cut: it has {size:,} of {expected:,} bytes. Copy it again.")
    if size > expected:
        raise InputError(
            f"{label} has {size - expected:,} bytes after its array, which would be lost. If `numpy.save` "
            "wrote several arrays to it, save each to a file of its own."
        )
    return array


def _header(file: IO[bytes], version: bytes) -> bytes:
    if version not in (b"\1\0", b"\2\0", b"\3\0"):
        raise ValueError("its version is unknown")
    length = int.from_bytes(file.read(2 if version == b"\1\0" else 4), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"it is longer than {_MAX_HEADER_BYTES:,} bytes")
    text = file.read(length)
    if version == b"\3\0":  # version 2 in UTF-8, for which NumPy has no public reader
        text = text.decode().encode("ascii", "backslashreplace")
    return text


def _parsed(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        header = np.lib.format.read_array_header_2_0(io.BytesIO(len(text).to_bytes(4, "little") + text))
    except Exception as error:  # NumPy hands the header to Python's parser, which raises many kinds
        raise ValueError(str(error)) from None
    shape, _, dtype = header
    if any(isinstance(size, bool) or not 0 <= size < _MOST_VALUES for size in shape) or dtype.subdtype:
        raise ValueError("no array has its shape")
    return header
