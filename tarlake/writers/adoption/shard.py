"""Adopting one shard: a single pass that hashes it, copies it if need be, and stores its index."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tarlake.errors import InputError, listing
from tarlake.hashing import Words
from tarlake.manifests.index_builder import IndexBuilder
from tarlake.manifests.model import Shard
from tarlake.manifests.schema import LENGTH, Field, Schema
from tarlake.shards import bombs
from tarlake.shards.checksums import FileHasher
from tarlake.shards.names import field_names
from tarlake.shards.scan import Scanner, TarFault
from tarlake.storage.outputs import Output, write_file
from tarlake.storage.store import Store
from tarlake.workers import ahead
from tarlake.writers.adoption.patterns import is_of_a_dataset
from tarlake.writers.adoption.records import Contents, Grouper
from tarlake.writers.inputs import compression
from tarlake.writers.inputs.sources import Source
from tarlake.writers.lifting import Lifting
from tarlake.writers.packing.keys import hashes_of

_MAGIC_BYTES = 10
_BLOCKS_AHEAD = 16


@dataclass(frozen=True)
class Terms:
    """What all shards of one adoption share.

    `settled` has the field names of the dataset's extensions, and `texts` its columns of text.
    """

    store: Store
    write_id: str
    lifting: Lifting
    skip_undecodable: bool
    accept_cut: bool
    settled: Mapping[str, str]
    texts: frozenset[str] = frozenset()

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


def adopt_shard(terms: Terms, numbered: tuple[int, Source]) -> Adopted:
    number, source = numbered
    copy_path, index_path = terms.paths(number)
    is_compressed = compression.compression_of(source.store.read_range("", 0, _MAGIC_BYTES)) is not None
    grouper = Grouper(
        str(source), terms.lifting, terms.skip_undecodable, source.size if is_compressed else None
    )
    is_copied = is_compressed or is_of_a_dataset(source.store)
    copy = Output(terms.store, copy_path) if is_copied else None
    hasher = FileHasher()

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
            scanner = Scanner(passing(coming))
            grouper.read(scanner)
        grouper.spell_out(terms.texts)
        _check_end(scanner, terms.accept_cut)
        hashes = hashes_of(grouper.index.keys)
        _check_adjacent(grouper.index, hashes)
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

    builder = grouper.index
    contents = grouper.contents
    contents.skipped["cut_shard"] += not scanner.is_closed
    contents.skipped["trailing_data"] += scanner.stray is not None
    names = names_of(contents.fields, terms.settled)
    shard = None
    if contents.records:
        builder.members.fields = [names[extension] for extension in builder.members.fields]
        data, index_file = builder.encode(index_path, Schema({}, contents.metadata))
        write_file(terms.store, index_path, data)
        shard = Shard(
            copy_path if is_copied else source.store.url,
            scanner.position,
            hasher.hexdigest(),
            index_file,
            records=contents.records,
            rows=0,
            sequences=contents.records,
            head_records=1,
            head_rows=0,
            adopted=not is_copied,
        )
    return Adopted(shard, contents, names, hashes)


def names_of(fields: Mapping[str, Field], settled: Mapping[str, str]) -> dict[str, str]:
    """The field name of each extension. One that batches need for another field's length is made longer."""
    names = field_names(fields, settled)
    lengths = {names[extension] + LENGTH for extension, entry in fields.items() if entry.padded}
    for extension, name in names.items():
        if name in lengths and extension not in settled:
            names[extension] = f"{name}_" if name == extension else extension
    return names


def _check_end(scanner: Scanner, accept_cut: bool) -> None:
    remedy = "Copy or download it again, or pass --accept-cut to adopt the records before that."
    if not scanner.is_closed and not accept_cut:
        raise TarFault(f"has no end marker, so it may be cut short at byte {scanner.position:,}. {remedy}")
    if scanner.stray is not None and not accept_cut:
        raise TarFault(
            f"has data at byte {scanner.stray:,} that follows an end marker and is no tar. {remedy}"
        )


def _check_adjacent(builder: IndexBuilder, hashes: Words) -> None:
    """Refuse a tar in which a key comes again with only other fields: its records would be in pieces."""
    if len(np.unique(hashes)) == len(hashes):
        return
    records: defaultdict[str, set[int]] = defaultdict(set)
    extensions: defaultdict[str, list[str]] = defaultdict(list)
    for record, extension in zip(builder.members.records, builder.members.fields):
        records[builder.keys[record]].add(record)
        extensions[builder.keys[record]].append(extension)
    for key, own in extensions.items():
        if len(records[key]) > 1 and len(set(own)) == len(own):
            raise TarFault(
                f"has the members of {key!r} ({listing(own)}) in different places, so they would be "
                "separate records. Pack it again with `tar --sort=name`, or unpack it for `write files`."
            )
