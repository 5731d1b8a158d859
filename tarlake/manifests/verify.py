"""Checks every file of a version against the manifest, and finds the keys that damage touches."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from tarlake import parallel
from tarlake.errors import DamageError, MissingFileError
from tarlake.hashing import Words
from tarlake.manifests import index
from tarlake.manifests.model import File, Manifest, Shard
from tarlake.shards.checksums import PIECE, FileHasher, checksum
from tarlake.storage.store import REMOTE_REQUESTS, Store, protocol_of
from tarlake.workers import each

Kind: TypeAlias = Literal["missing", "cut", "grown", "altered", "repeated_key"]

_CHUNK = 8 << 20
_TASK_BYTES, _TASK_SHARDS = 256 << 20, 256  # less takes no longer than starting a process
_CHUNKS_AT_ONCE = 8  # from an object store


@dataclass(frozen=True)
class Problem:
    """`keys` are the records that cannot be read, or that share their key with an earlier one."""

    kind: Kind
    url: str
    keys: list[str]


def verify(
    store: Store,
    manifest: Manifest,
    progress: Callable[[int], None] = lambda size: None,
    quick: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> list[Problem]:
    """Read every byte of the version. `progress` is told the size of each part that is done.

    A `quick` check takes a shard's size for its content, so it reads no tar.
    """
    problems = []
    for file in manifest.side_files:
        if kind := _check_file(store, file):
            problems.append(Problem(kind, store.name_of(file.path), []))
        progress(file.size)
    tasks, hashes = list(_tasks(manifest.shards, quick)), []
    workers = 1 if quick and workers is None else workers
    with closing(parallel.run(partial(_check_shards, store, quick), tasks, workers, ray)) as results:
        for shards, checked in zip(tasks, results):
            problems += [problem for found, _ in checked for problem in found]
            hashes += [own for _, own in checked]
            progress(sum(shard.size for shard in shards))
    return problems + list(_repeats(store, manifest, hashes))


def total_bytes(manifest: Manifest) -> int:
    """What `verify` will report to `progress` in all."""
    return manifest.size + sum(file.size for file in manifest.side_files)


def _tasks(shards: tuple[Shard, ...], quick: bool) -> Iterator[tuple[Shard, ...]]:
    first = size = 0
    for stop, shard in enumerate(shards, 1):
        size += shard.index.size if quick else shard.size
        if size >= _TASK_BYTES or stop - first == _TASK_SHARDS or stop == len(shards):
            yield shards[first:stop]
            first, size = stop, 0


def _check_shards(store: Store, quick: bool, shards: tuple[Shard, ...]) -> list[tuple[list[Problem], Words]]:
    is_local = store.is_local and all(protocol_of(store.url_of(shard.path)) == "file" for shard in shards)
    return each(partial(_check_shard, store, quick), shards, 1 if is_local else REMOTE_REQUESTS)


def _check_file(store: Store, file: File, quick: bool = False) -> Kind | None:
    def read(start: int) -> bytes:
        return store.read_range(file.path, start, min(start + _CHUNK, file.size))

    try:
        size = store.size(file.path)
        if size != file.size:
            return "cut" if size < file.size else "grown"
        if quick:
            return None
        hasher, starts = FileHasher(), range(0, size, _CHUNK)
        threads = 1 if protocol_of(store.url_of(file.path)) == "file" else _CHUNKS_AT_ONCE
        for at in range(0, len(starts), threads):
            for data in each(read, starts[at : at + threads], threads):
                hasher.update(data)
    except MissingFileError:
        return "missing"
    return None if hasher.hexdigest() == file.hash else "altered"


def _check_shard(store: Store, quick: bool, shard: Shard) -> tuple[list[Problem], Words]:
    """The shard's problems, and a hash of each of its keys."""
    problems = []
    kind = _check_file(store, shard, quick)
    try:
        columns = index.read_columns(store, shard.index, None if kind else ["key"])
        index_fault: Kind | None = "grown" if store.size(shard.index.path) > shard.index.size else None
    except DamageError:
        columns, index_fault = {}, _check_file(store, shard.index) or "altered"
    if index_fault:
        problems.append(Problem(index_fault, store.name_of(shard.index.path), []))
    keys = columns["key"].to_pylist() if columns else []
    if kind == "missing":
        problems.append(Problem(kind, store.name_of(shard.path), keys))
    elif kind:
        records = (_records_past_the_end if quick else _damaged_records)(store, shard, columns)
        problems.append(Problem(kind, store.name_of(shard.path), [keys[at] for at in records]))
    return problems, _hashes(keys)


def _fields(columns: dict[str, Any]) -> list[str]:
    return [column.removeprefix(index.OFFSET) for column in columns if column.startswith(index.OFFSET)]


def _records_past_the_end(store: Store, shard: Shard, columns: dict[str, Any]) -> list[int]:
    end, records = store.size(shard.path), set()
    for name in _fields(columns):
        offsets, sizes = (index.numbers(columns[kind + name]) for kind in (index.OFFSET, index.SIZE))
        records.update(np.flatnonzero((sizes > 0) & (offsets + sizes > end)).tolist())
    return sorted(records)


def _damaged_records(store: Store, shard: Shard, columns: dict[str, Any]) -> list[int]:
    pieces = []
    for name in _fields(columns):
        members = zip(
            *(columns[kind + name].to_pylist() for kind in (index.OFFSET, index.SIZE, index.CHECKSUMS))
        )
        for record, (offset, size, checksums) in enumerate(members):
            edges = pairwise([*range(offset, offset + size, PIECE), offset + size])
            pieces += [(start, stop, record, expected) for (start, stop), expected in zip(edges, checksums)]
    damaged, data, first, last = set(), b"", 0, 0
    for start, stop, record, expected in sorted(pieces):
        if stop > last:
            first, last = start, min(start + _CHUNK, shard.size)
            data = store.read_range(shard.path, first, last)
        if checksum(data[start - first : stop - first]) != expected:
            damaged.add(record)
    return sorted(damaged)


def _hashes(keys: list[str]) -> Words:
    return np.fromiter(map(checksum, map(str.encode, keys)), np.uint64, len(keys))


def _repeats(store: Store, manifest: Manifest, hashes: list[Words]) -> Iterator[Problem]:
    """Only hashes are held for all records. Keys are read again just for the shards where two agree."""
    ordered = np.concatenate([np.empty(0, np.uint64), *hashes])
    ordered.sort()
    suspects = ordered[1:][ordered[1:] == ordered[:-1]]
    seen: defaultdict[str, int] = defaultdict(int)
    for shard, own in zip(manifest.shards, hashes):
        if len(suspects) and len(places := np.flatnonzero(np.isin(own, suspects))):
            repeated = []
            for key in index.read_columns(store, shard.index, ["key"])["key"].take(places).to_pylist():
                seen[key] += 1
                if seen[key] > 1:
                    repeated.append(key)
            if repeated:
                yield Problem("repeated_key", store.name_of(shard.path), repeated)
