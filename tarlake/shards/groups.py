"""Groups: one WebDataset sample that holds many records, with a member a field and a table of its records."""

import gzip
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tarlake.runs import Ints, boundaries, ints
from tarlake.shards import npy
from tarlake.shards.checksums import checksum

TABLE = "group.json.gz"  # no field's member ends so

_JOINED = ".bin"  # or other readers would decode many payloads as one
_TABLE_LEVEL = 1


@dataclass(slots=True)
class Gathered:
    """One field of a group's records. It has a `dtype` if `parts` are bare values of arrays.

    The others have an entry for each record that has the field. `records` are places in the group.
    """

    extension: str
    dtype: np.dtype[Any] | None = None
    parts: list[bytes | memoryview] = field(default_factory=list)
    records: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    shapes: list[Any] = field(default_factory=list)


class Member(NamedTuple):
    """A file of the tar: `head`, and then the `parts`."""

    name: str
    head: bytes
    parts: Sequence[bytes | memoryview]


def members(keys: list[str], fields: list[Gathered]) -> list[Member]:
    """One for each field, and then the table."""
    listed = msgspec.json.encode(keys)
    name = f"group-{checksum(listed):016x}"
    table: dict[str, Any] = {"keys": msgspec.Raw(listed), "offsets": {}, "shapes": {}, "absent": {}}
    result = []
    for gathered in fields:
        extension = gathered.extension
        head = b""
        if gathered.dtype is None:
            extension += _JOINED
            table["offsets"][extension] = _offsets(gathered, gathered.sizes, len(keys))
        else:
            head = npy.header(gathered.dtype, _describe_arrays(gathered, len(keys), table))
        if len(gathered.records) < len(keys):
            table["absent"][extension] = np.setdiff1d(np.arange(len(keys)), gathered.records).tolist()
        result.append(Member(f"{name}.{extension}", head, gathered.parts))
    content = gzip.compress(msgspec.json.encode(table), _TABLE_LEVEL, mtime=0)
    return [*result, Member(f"{name}.{TABLE}", b"", [content])]


def own_member(stored: bytes, dtype: str, shape: Sequence[int]) -> bytes:
    """The `.npy` file of a record's stored bytes in an uncompressed `npy` field, whether grouped or not.

    `dtype` is the manifest's, and `shape` the index's. In a group the bytes are the values alone.
    """
    parsed = npy.parse_dtype(dtype)
    if len(stored) > parsed.itemsize * math.prod(shape):
        return stored
    return npy.header(parsed, tuple(map(int, shape))) + stored


def _describe_arrays(gathered: Gathered, count: int, table: dict[str, Any]) -> tuple[int, ...]:
    """Give the shape of the group's array, and add to the table what it takes to cut that up."""
    shapes = gathered.shapes
    if shapes.count(shapes[0]) == count:
        return (count, *shapes[0])
    row_shapes = {shape[1:] for shape in set(shapes) - {(0,)}} or {()}
    if len(row_shapes) == 1 and shapes[0]:
        row_shape = row_shapes.pop()
        lengths = [shape[0] for shape in shapes]
    else:
        row_shape = ()
        lengths = list(map(math.prod, shapes))
        by_record = dict(zip(gathered.records, shapes))
        table["shapes"][gathered.extension] = list(map(by_record.get, range(count)))
    table["offsets"][gathered.extension] = _offsets(gathered, lengths, count)
    return (sum(lengths), *row_shape)


def _offsets(gathered: Gathered, lengths: Sequence[int], count: int) -> list[int]:
    spread: Ints = np.zeros(count, np.int64)
    spread[gathered.records] = ints(lengths)
    return list(boundaries(spread).tolist())
