"""Checks every file of a version against the manifest, and finds the keys that damage touches."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from tarlake.errors import DamageError, MissingFileError
from tarlake.hashing import Words
from tarlake.manifests import index
from tarlake.manifests.model import File, Manifest, Shard
from tarlake.shards.checksums import PIECE, FileHasher, checksum
from tarlake.storage.store import Store
from tarlake.workers import each

Kind: TypeAlias = Literal["missing", "cut", "grown", "altered", "repeated_key"]

_CHUNK = 8 << 20


@dataclass(frozen=True)
class Problem:
    """`keys` are the records that cannot be read, or that share their key with an earlier one."""

    kind: Kind
    url: str
    keys: list[str]


def verify(
    store: Store, manifest: Manifest, progress: Callable[[int], None] = lambda size: None
) -> list[Problem]:
    """Read every byte of the version. `progress` is told the size of each part that is done."""

    def check(shard: Shard) -> tuple[list[Problem], Words]:
        return _check_shard(store, shard, progress)

    problems = [
        Problem(kind, store.name_of(asset.path), [])
        for asset in manifest.assets.values()
        if (kind := _check_file(store, asset, progress))
    ]
    results = each(check, manifest.shards, store.threads)
    problems += [problem for found, _ in results for problem in found]
    return problems + list(_repeats(store, manifest, [hashes for _, hashes in results]))


def total_bytes(manifest: Manifest) -> int:
    """What `verify` will report to `progress` in all."""
    return manifest.size + sum(asset.size for asset in manifest.assets.values())


def _check_file(store: Store, file: File, progress: Callable[[int], None] = lambda size: None) -> Kind | None:
    done = 0
    try:
        size = store.size(file.path)
        if size != file.size:
            return "cut" if size < file.size else "grown"
        hasher = FileHasher()
        for start in range(0, size, _CHUNK):
            data = store.read_range(file.path, start, min(start + _CHUNK, size))
            hasher.update(data)
            progress(len(data))
            done += len(data)
    except MissingFileError:
        return "missing"
    finally:
        if done < file.size:
            progress(file.size - done)
    return None if hasher.hexdigest() == file.hash else "altered"


def _check_shard(store: Store, shard: Shard, progress: Callable[[int], None]) -> tuple[list[Problem], Words]:
    """The shard's problems, and a hash of each of its keys."""
    problems = []
    try:
        columns = index.read_columns(store, shard.index)
        index_fault: Kind | None = "grown" if store.size(shard.index.path) > shard.index.size else None
    except DamageError:
        columns, index_fault = {}, _check_file(store, shard.index) or "altered"
    if index_fault:
        problems.append(Problem(index_fault, store.name_of(shard.index.path), []))
    keys = columns["key"].to_pylist() if columns else []
    if kind := _check_file(store, shard, progress):
        touched = keys if kind == "missing" else [keys[at] for at in _damaged_records(store, shard, columns)]
        problems.append(Problem(kind, store.name_of(shard.path), touched))
    return problems, _hashes(keys)


def _damaged_records(store: Store, shard: Shard, columns: dict[str, Any]) -> list[int]:
    pieces = []
    for name in (column.removeprefix(index.OFFSET) for column in columns if column.startswith(index.OFFSET)):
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
