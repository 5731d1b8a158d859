"""Adopting one shard: a single pass that hashes it, copies it if it is compressed, and stores its index."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

import msgspec
import numpy as np

from tarlake.errors import InputError
from tarlake.hashing import Words
from tarlake.manifests import index
from tarlake.manifests.index_builder import IndexBuilder
from tarlake.manifests.model import IndexFile, Shard
from tarlake.manifests.schema import Column, Schema
from tarlake.shards import bombs
from tarlake.shards.checksums import FileHasher, checksum
from tarlake.shards.names import field_names
from tarlake.shards.scan import Scanner, TarFault
from tarlake.storage.outputs import Output, write_file
from tarlake.storage.store import Store
from tarlake.workers import ahead
from tarlake.writers.adoption.records import Contents, Grouper
from tarlake.writers.inputs import compression
from tarlake.writers.inputs.sources import Source
from tarlake.writers.lifting import Lifting

_MAGIC_BYTES = 10
_BLOCKS_AHEAD = 16


@dataclass(frozen=True)
class Terms:
    """What all shards of one adoption share. `settled` has the names that the dataset's extensions have."""

    store: Store
    write_id: str
    lifting: Lifting
    skip_undecodable: bool
    settled: Mapping[str, str]

    def paths(self, number: int) -> tuple[str, str]:
        """Of a shard's copy, if it needs one, and of its index."""
        name = f"{self.write_id}-{number:06d}"
        return f"shards/{name}.tar", f"_index/{name}.parquet"


@dataclass(frozen=True)
class Adopted:
    """`shard` is None if the tar has no record. `names` are those that its index gives the extensions."""

    shard: Shard | None
    contents: Contents
    names: dict[str, str]
    key_hashes: Words
    is_closed: bool


def adopt_shard(terms: Terms, numbered: tuple[int, Source]) -> Adopted:
    number, source = numbered
    copy_path, index_path = terms.paths(number)
    is_compressed = compression.compression_of(source.store.read_range("", 0, _MAGIC_BYTES)) is not None
    grouper = Grouper(
        str(source), terms.lifting, terms.skip_undecodable, source.size if is_compressed else None
    )
    hasher, copy = FileHasher(), Output(terms.store, copy_path) if is_compressed else None

    def passing(blocks: Iterator[bytes]) -> Iterator[bytes]:
        done = 0
        for block in blocks:
            if (done := done + len(block)) > bombs.limit(source.size):
                raise bombs.Bomb(source.size)
            hasher.update(block)
            if copy is not None:
                copy.write(block)
            yield block

    blocks = (block for block in compression.blocks(source))
    try:
        with closing(blocks) if source.store.is_local else ahead(blocks, _BLOCKS_AHEAD) as coming:
            grouper.read(scanner := Scanner(passing(coming)))
        if copy is not None:
            copy.finish()
    except BaseException as error:
        if copy is not None:
            copy.abandon()
        if isinstance(error, bombs.Bomb):
            raise InputError(
                f"{source} {error}. If it is sound, decompress it and adopt the plain tar."
            ) from None
        if isinstance(error, TarFault):
            raise InputError(f"{source} {error}") from None
        raise

    builder, contents = grouper.index, grouper.contents
    names, shard = field_names(contents.fields, terms.settled), None
    if contents.records:
        builder.members.fields = [names[extension] for extension in builder.members.fields]
        shard = Shard(
            copy_path if is_compressed else source.store.url,
            scanner.position,
            hasher.hexdigest(),
            _store_index(terms.store, index_path, builder, contents.metadata),
            records=contents.records,
            rows=0,
            sequences=contents.records,
            head_records=1,
            head_rows=0,
            adopted=not is_compressed,
        )
    hashes = np.fromiter(map(checksum, map(str.encode, builder.keys)), np.uint64, contents.records)
    return Adopted(shard, contents, names, hashes, scanner.is_closed)


def renamed(store: Store, shard: Shard, names: Mapping[str, str], metadata: dict[str, Column]) -> Shard:
    """The shard, with its index written again. `names` gives each field's new name for its old one."""
    columns = {name: column.to_pylist() for name, column in index.read_columns(store, shard.index).items()}
    builder = IndexBuilder()
    for record, key in enumerate(columns["key"]):
        builder.add(key, {name: columns[name][record] for name in metadata if name in columns})
    for old, new in names.items():
        sizes, checksums = columns[index.SIZE + old], columns[index.CHECKSUMS + old]
        shapes = columns.get(index.SHAPE + old)
        for record, offset in enumerate(columns[index.OFFSET + old]):
            if offset != index.ABSENT:
                shape = tuple(shapes[record]) if shapes else None
                builder.members.add(new, record, offset, sizes[record], shape, checksums[record])
    return msgspec.structs.replace(shard, index=_store_index(store, shard.index.path, builder, metadata))


def _store_index(store: Store, path: str, builder: IndexBuilder, metadata: dict[str, Column]) -> IndexFile:
    data, file = builder.encode(path, Schema({}, metadata))
    write_file(store, path, data)
    return file
