"""A record's members, read in part: no more of one is fetched than is shown, however large it is."""

import gzip
import io
import zlib
from dataclasses import dataclass
from typing import Any

from tarlake.errors import DamageError, InputError, MissingFileError
from tarlake.manifests import index, versions
from tarlake.manifests.schema import Field
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.table import Table
from tarlake.runs import ints
from tarlake.shards.checksums import PIECE, checksum
from tarlake.shards.codecs import BY_NAME, Codec
from tarlake.sizes import format_size

MOST_BYTES = 32 << 20  # of one read, and of what it is decompressed to


class TooLarge(InputError):
    def __init__(self) -> None:
        super().__init__(f"Not drawn, as that would take over {format_size(MOST_BYTES)} at once.")


@dataclass(frozen=True)
class Member:
    """One field of the record at a slot of a table."""

    snapshot: Snapshot
    name: str
    table: Table
    slot: int

    @property
    def field(self) -> Field:
        return self.snapshot.manifest.fields[self.name]

    @property
    def size(self) -> int:
        return int(self.table.column(index.SIZE + self.name)[self.slot])

    @property
    def shape(self) -> tuple[int, ...]:
        """Of an array. The table has it only where the schema and the rows do not tell it."""
        shape: Any = self.field.shape
        if self.field.timed:
            first, stop = self.table.rows(ints([self.slot]))
            return (int(stop[0] - first[0]), *shape[1:])
        return tuple(self._list(index.SHAPE) if None in shape else shape)

    @property
    def codec(self) -> Codec:
        return BY_NAME[self.field.codec]

    @property
    def is_compressed(self) -> bool:
        return self.field.extension.endswith(".gz")

    def read(self, start: int, stop: int) -> bytes:
        """Bytes of the payload as it is stored. The pieces that they lie in are checked."""
        stop = min(stop, self.size)
        if stop - start > MOST_BYTES:
            raise TooLarge
        if stop <= start:
            return b""
        first = start - start % PIECE
        last = min(stop + -stop % PIECE, self.size)
        offset = int(self.table.column(index.OFFSET + self.name)[self.slot])
        checksums = self._list(index.CHECKSUMS)
        try:
            data = memoryview(self.snapshot.store.read_range(self._shard, offset + first, offset + last))
        except MissingFileError:
            raise self._damage(f"is missing, and with it the record {self._key!r}") from None
        for at in range(0, last - first, PIECE):
            if checksum(data[at : at + PIECE]) != checksums[(first + at) // PIECE]:
                raise self._damage(
                    f"is damaged: the field {self.name!r} of the record {self._key!r} fails its checksum"
                )
        return data[start - first : stop - first].tobytes()

    def start(self, most: int) -> tuple[bytes, bool]:
        """Up to `most` bytes of the content, decompressed, and whether they are all of it."""
        if not self.is_compressed:
            return self.read(0, most), self.size <= most
        reach = min(most + PIECE, MOST_BYTES)
        file, content = gzip.GzipFile(fileobj=io.BytesIO(self.read(0, reach))), bytearray()
        try:
            while len(content) <= most and (part := file.read1(most + 1 - len(content))):
                content += part
        except EOFError:
            return bytes(content), False
        except (gzip.BadGzipFile, zlib.error):  # an adopted member may be gzip in name only
            return self.read(0, most), self.size <= most
        return bytes(content[:most]), len(content) <= most and self.size <= reach

    def whole(self) -> bytes:
        if self.size > MOST_BYTES:
            raise TooLarge
        content, is_whole = self.start(MOST_BYTES)
        if not is_whole:
            raise TooLarge
        return content

    @property
    def _key(self) -> str:
        return self.table.texts("key", ints([self.slot]))[0]

    @property
    def _shard(self) -> str:
        return self.snapshot.manifest.shards[int(self.table.shards(ints([self.slot]))[0])].path

    def _list(self, prefix: str) -> list[int]:
        values, starts = self.table.lists(prefix + self.name)
        return list(values[starts[self.slot] : starts[self.slot + 1]].tolist())

    def _damage(self, fault: str) -> DamageError:
        store = self.snapshot.store
        return DamageError(
            f"The shard {store.name_of(self._shard)} {fault}. {versions.restore_advice(store)}"
        )
