"""Records that are stored already, made ready to be packed into another shard without decoding."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tarlake.manifests.model import Sequence
from tarlake.manifests.schema import MetaValue, Schema
from tarlake.shards import codecs, npy, tar
from tarlake.shards.codecs import Encoded
from tarlake.writers.packing.records import Record, Slot


class Stored(NamedTuple):
    """One field of a record: the bytes that the index points to, and its `__shape` and `__frames` there."""

    name: str
    data: bytes
    shape: tuple[int, ...] | None = None
    frame_ends: list[int] | None = None


class Repacker:
    """Makes `Record`s of a schema for a `ShardWriter` of either layout, from records of either layout."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._slots = {}
        for name, entry in schema.items():
            encode = codecs.encoder(entry.extension, codecs.BY_NAME[entry.codec])
            self._slots[name] = Slot(name, name, entry.extension, entry.codec, entry.timed, encode)

    def record(
        self,
        key: str,
        fields: Iterable[Stored],
        rows: int = 0,
        metadata: dict[str, MetaValue] | None = None,
        sequence: str | None = None,
        continues: bool = False,
    ) -> Record:
        """One that `continues` is in the same sequence as the record that is packed before it."""
        slots = []
        payloads = []
        size = 0
        for stored in fields:
            slot = self._slots[stored.name]
            payload = self._payload(stored)
            slots.append(slot)
            payloads.append(payload)
            size += len(tar.header(f"{key}.{slot.extension}", 0)) + payload.size + -payload.size % tar.BLOCK
        named = None if sequence is None else Sequence(sequence, (), {})
        return Record(key, tuple(slots), payloads, size, rows, metadata, named, continues)

    def _payload(self, stored: Stored) -> Encoded:
        entry = self._schema[stored.name]
        data = stored.data
        if entry.codec != codecs.NPY.name or entry.extension.endswith(".gz"):
            return Encoded(b"", data, len(data), None, stored.shape, stored.frame_ends)
        assert stored.shape is not None
        dtype = npy.parse_dtype(entry.dtype or "")
        head = npy.header(dtype, stored.shape)
        values = data[len(data) - dtype.itemsize * math.prod(stored.shape) :]
        return Encoded(head, values, len(head) + len(values), dtype, stored.shape)
