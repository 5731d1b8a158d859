"""The lists of a manifest that grow with every commit, kept in files that later versions share."""

import gzip
import zlib
from collections.abc import Callable
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from tarlake.manifests.model import Deletion, Manifest, Receipt, Segment, Shard, Written
from tarlake.shards.checksums import file_hash

FOLDER = "_segments"

_INLINE_BYTES = 4096  # of entries, which a manifest may hold itself


class Lists(msgspec.Struct, frozen=True, omit_defaults=True):
    """The content of a segment: a stretch of each of these lists."""

    shards: tuple[Shard, ...] = ()
    receipts: tuple[Receipt, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    lineage: tuple[Written, ...] = ()


_NAMES = Lists.__struct_fields__


def decode(data: bytes, segment: Segment) -> Lists:
    """Raises `ValueError` for what is no segment, or not this one."""
    try:
        text = zlib.decompressobj(wbits=31).decompress(data, segment.text_size + 1)
    except zlib.error as error:
        raise ValueError(f"{segment.path} is not gzip ({error})") from None
    lists = msgspec.json.decode(text, type=Lists)
    if _counts(lists) != segment.counts:
        raise ValueError(f"{segment.path} has other entries than it counts")
    return lists


def joined(head: Manifest, parts: list[Lists]) -> Manifest:
    """A manifest as its file has it, with the entries of its segments put before its own."""
    lists: dict[str, Any] = {}
    for name in _NAMES:
        if earlier := tuple(chain.from_iterable(getattr(part, name) for part in parts)):
            lists[name] = earlier + (getattr(head, name) or ())
    return replace(head, **lists)


def head_of(manifest: Manifest) -> Manifest:
    """The reverse of `joined`."""
    own = _after(manifest, manifest.segments)
    lists = {name: getattr(own, name) for name in _NAMES if getattr(manifest, name) is not None}
    return replace(manifest, **lists)


def settled(manifest: Manifest, before: Manifest | None, save: Callable[[bytes], str]) -> Manifest:
    """With the segments of the version before that still hold, and perhaps one more, which `save` stores.

    A new segment takes in those before it that are not twice its size. So a version has few segments, and
    an entry is written again only as often as its segment doubles.
    """
    kept = _still_true(manifest, before) if before else []
    size = len(msgspec.json.encode(_after(manifest, tuple(kept))))
    if size <= _INLINE_BYTES:
        return replace(manifest, segments=tuple(kept))
    while kept and kept[-1].text_size < 2 * size:
        size += kept.pop().text_size
    lists = _after(manifest, tuple(kept))
    text = msgspec.json.encode(lists)
    data = gzip.compress(text, compresslevel=6, mtime=0)
    segment = Segment(save(data), len(data), file_hash(data), len(text), _counts(lists))
    return replace(manifest, segments=(*kept, segment))


def _counts(lists: Lists) -> dict[str, int]:
    return {name: count for name in _NAMES if (count := len(getattr(lists, name)))}


def _after(manifest: Manifest, segments: tuple[Segment, ...]) -> Lists:
    """The entries that are in none of these first segments."""
    rest = {}
    for name in _NAMES:
        held = sum(segment.counts.get(name, 0) for segment in segments)
        rest[name] = (getattr(manifest, name) or ())[held:]
    return Lists(**rest)


def _still_true(manifest: Manifest, before: Manifest) -> list[Segment]:
    kept: list[Segment] = []
    starts = dict.fromkeys(_NAMES, 0)
    for segment in before.segments:
        for name, count in segment.counts.items():
            own = slice(starts[name], starts[name] + count)
            if (getattr(manifest, name) or ())[own] != getattr(before, name)[own]:
                return kept
            starts[name] += count
        kept.append(segment)
    return kept
