"""A few columns of a remote index: fetched alone if it has their checksums, and once a node."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tarlake.errors import DamageError, MissingFileError
from tarlake.manifests import index, versions
from tarlake.manifests.model import IndexFile
from tarlake.shards.checksums import checksum, file_hash
from tarlake.storage.cache import Cache
from tarlake.storage.store import Store
from tarlake.storage.watch import Watch
from tarlake.workers import each

_WHOLE_FILE_BYTES = 32 << 10
_DIGITS = 16  # of a checksum


class _Chunk(NamedTuple):
    """One column of one row group."""

    name: str
    start: int
    stop: int


def blank_checksums(groups: int, columns: int) -> dict[str, str]:
    """The entry for a footer. Where the columns lie is known only once the file is closed."""
    return {index.COLUMNS_KEY: "?" * (_DIGITS * groups * columns)}


def with_checksums(data: bytes) -> bytes:
    """The index, with its blank entry filled in."""
    view = memoryview(data)
    digits = b"".join(b"%016x" % checksum(view[start:stop]) for _, start, stop in _chunks(_footer_of(data)))
    at = data.rindex(b"?" * len(digits))
    return b"".join([view[:at], digits, view[at + len(digits) :]])


def fetch_columns(
    store: Store, blocks: Cache, file: IndexFile, names: Sequence[str], threads: int
) -> dict[str, Any]:
    """As `index.read_columns`."""
    if store.is_local:
        return index.read_columns(store, file, names)

    def ranges(wanted: Sequence[tuple[int, int]], is_sound: Callable[[bytes], bool]) -> bytes:
        def fetch() -> bytes:
            return b"".join(each(lambda one: store.read_range(file.path, *one), wanted, threads))

        name = file_hash(f"{file.hash} {wanted}".encode())
        size = sum(stop - start for start, stop in wanted)
        try:
            return versions.patiently(store, partial(_cached, blocks, name, size, fetch, is_sound))
        except MissingFileError:
            raise versions.missing(store, file.path) from None
        except DamageError:
            raise versions.altered(store, file.path) from None

    if file.size > _WHOLE_FILE_BYTES:
        bounds = file.size - file.footer_size, file.size
        footer = _footer_of(ranges([bounds], lambda data: file_hash(data) == file.footer_hash))
        digits = footer.metadata.get(index.COLUMNS_KEY.encode(), b"")
        expected = {
            chunk: int(digits[at * _DIGITS : (at + 1) * _DIGITS], 16)
            for at, chunk in enumerate(_chunks(footer) if digits else ())
            if chunk.name in names
        }
        if digits and 2 * sum(stop - start for _, start, stop in expected) < file.size:
            content = np.empty(file.size, np.uint8)  # Arrow touches nothing but those chunks
            if expected:
                ranges([chunk[1:] for chunk in expected], partial(_scatter, expected, content.data))
            return index.decode(content, footer, None, names)
    return index.decode(
        ranges([(0, file.size)], lambda data: file_hash(data) == file.hash), None, None, names
    )


def _cached(
    blocks: Cache, name: str, size: int, fetch: Callable[[], bytes], is_sound: Callable[[bytes], bool]
) -> bytes:
    fetch = cache(fetch)
    data = None
    if size <= blocks.size and blocks.is_writable():
        entry = blocks.fill(name, 0, size, lambda start, stop: fetch()[start:stop], Watch(), wait=True)
        if entry is not None:
            with suppress(OSError), os.fdopen(entry.descriptor, "rb") as file:
                data = file.read()
    if data is None:
        data = fetch()
    if len(data) != size or not is_sound(data):
        blocks.forget(name, 0, size)
        raise DamageError
    return data


def _scatter(expected: dict[_Chunk, int], content: memoryview, data: bytes) -> bool:
    """Put joined chunks in their places, and say whether each has its checksum."""
    rest = memoryview(data)
    for (_, start, stop), wanted in expected.items():
        content[start:stop] = rest[: stop - start]
        rest = rest[stop - start :]
        if checksum(content[start:stop]) != wanted:
            return False
    return True


def _footer_of(data: bytes) -> Any:
    return pq.read_metadata(pa.BufferReader(data))


def _chunks(footer: Any) -> list[_Chunk]:
    names = footer.schema.to_arrow_schema().names
    chunks = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for name, column in zip(names, map(group.column, range(group.num_columns))):
            start = column.dictionary_page_offset or column.data_page_offset
            chunks.append(_Chunk(name, start, start + column.total_compressed_size))
    return chunks
