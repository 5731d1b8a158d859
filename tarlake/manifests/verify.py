"""Checks every file of a version against the manifest, and finds the keys that damage touches."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake import parallel
from tarlake.errors import DamageError, MissingFileError
from tarlake.hashing import Words
from tarlake.manifests import deletions, index, versions
from tarlake.manifests.model import File, Manifest, Shard
from tarlake.runs import boundaries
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


class _Part(NamedTuple):
    """A shard, and the runs of its records that are deleted."""

    shard: Shard
    deleted: deletions.Runs

    def live(self) -> NDArray[np.bool_]:
        return ~self.deleted.mask(0, self.shard.records)


def verify(
    store: Store,
    manifest: Manifest,
    progress: Callable[[int], None] = lambda size: None,
    quick: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    tags: Iterable[File] = (),
) -> list[Problem]:
    """Read every byte of the version and the `tags`. `progress` is told the size of each part that is done.

    A `quick` check takes a shard's size for its content, so it reads no tar.
    """
    problems = []
    for file in [*manifest.side_files, *tags]:
        if kind := _check_file(store, file):
            problems.append(Problem(kind, store.name_of(file.path), []))
        progress(file.size)
    deleted = deletions.deleted_numbers(manifest)
    firsts = boundaries([shard.records for shard in manifest.shards]).tolist()
    parts = [
        _Part(shard, deleted.within(first, shard.records)) for shard, first in zip(manifest.shards, firsts)
    ]
    tasks = list(_tasks(parts, quick))
    hashes = []
    workers = 1 if quick and workers is None else workers
    with closing(parallel.run(partial(_check_shards, store, quick), tasks, workers, ray)) as results:
        for task, checked in zip(tasks, results):
            problems += [problem for found, _ in checked for problem in found]
            hashes += [own for _, own in checked]
            progress(sum(part.shard.size for part in task))
    return problems + list(_repeats(store, parts, hashes))


def unreadable(store: Store, version: int) -> list[Problem]:
    """The problems of a version that cannot be loaded: those of its segments, or else of its own file."""
    problems = []
    with suppress(DamageError):
        for segment in versions.read_head(store, version).segments:
            if kind := _check_file(store, segment):
                problems.append(Problem(kind, store.name_of(segment.path), []))
    return problems or [Problem("altered", store.name_of(versions.path_of(version)), [])]


def total_bytes(manifest: Manifest) -> int:
    """What `verify` will report to `progress` in all."""
    return manifest.size + sum(file.size for file in manifest.side_files)


def _tasks(parts: list[_Part], quick: bool) -> Iterator[list[_Part]]:
    first = size = 0
    for stop, (shard, _) in enumerate(parts, 1):
        size += shard.index.size if quick else shard.size
        if size >= _TASK_BYTES or stop - first == _TASK_SHARDS or stop == len(parts):
            yield parts[first:stop]
            first = stop
            size = 0


def _check_shards(store: Store, quick: bool, parts: list[_Part]) -> list[tuple[list[Problem], Words]]:
    is_local = store.is_local and all(protocol_of(store.url_of(part.shard.path)) == "file" for part in parts)
    return each(partial(_check_shard, store, quick), parts, 1 if is_local else REMOTE_REQUESTS)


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


def _check_shard(store: Store, quick: bool, part: _Part) -> tuple[list[Problem], Words]:
    """The shard's problems, and a hash of the key of each record that is not deleted."""
    shard = part.shard
    is_live = part.live()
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
    live_keys = list(compress(keys, is_live.tolist()))
    if kind == "missing":
        problems.append(Problem(kind, store.name_of(shard.path), live_keys))
    elif kind:
        records = (_records_past_the_end if quick else _damaged_records)(store, shard, columns)
        problems.append(Problem(kind, store.name_of(shard.path), [keys[at] for at in records if is_live[at]]))
    return problems, _hashes(live_keys)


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


def _repeats(store: Store, parts: list[_Part], hashes: list[Words]) -> Iterator[Problem]:
    """Only hashes are held for all records. Keys are read again just for the shards where two agree."""
    ordered = np.concatenate([np.empty(0, np.uint64), *hashes])
    ordered.sort()
    suspects = ordered[1:][ordered[1:] == ordered[:-1]]
    seen: defaultdict[str, int] = defaultdict(int)
    for part, own in zip(parts, hashes):
        shard = part.shard
        if len(suspects) and len(places := np.flatnonzero(np.isin(own, suspects))):
            repeated = []
            places = np.flatnonzero(part.live())[places]
            for key in index.read_columns(store, shard.index, ["key"])["key"].take(places).to_pylist():
                seen[key] += 1
                if seen[key] > 1:
                    repeated.append(key)
            if repeated:
                yield Problem("repeated_key", store.name_of(shard.path), repeated)
