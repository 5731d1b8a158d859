"""`adopt`: foreign shards in, one new version out."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from tarlake import parallel
from tarlake.errors import InputError
from tarlake.hashing import Words
from tarlake.manifests.commit import Change
from tarlake.manifests.model import Manifest, Mode, Shard
from tarlake.manifests.schema import Field, Schema
from tarlake.shards import codecs
from tarlake.shards.names import field_names
from tarlake.shards.scan import TarFault
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.adoption.members import widest
from tarlake.writers.adoption.patterns import find_shards
from tarlake.writers.adoption.records import Contents
from tarlake.writers.adoption.shard import Adopted, Terms, adopt_shard, renamed
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.lifting import Lifting
from tarlake.writers.provenance import provenance
from tarlake.writers.transaction import Transaction, destination, nothing_written

_COMPARED_KEYS = 1 << 24  # for the count of repeats, at 8 bytes each
_BYTES_FOR_PROCESSES = 64 << 20  # less takes no longer than starting them


@dataclass
class _Harvest:
    """What the shards have given so far."""

    contents: Contents
    shards: list[tuple[Shard, dict[str, str]]] = field(default_factory=list)  # with the names in its index
    key_hashes: list[Words] = field(default_factory=list)
    copied: list[Source] = field(default_factory=list)
    unclosed: list[Source] = field(default_factory=list)
    trailing: list[Source] = field(default_factory=list)

    def add(self, source: Source, adopted: Adopted) -> None:
        if self.contents.records < _COMPARED_KEYS:
            self.key_hashes.append(adopted.key_hashes)
        try:
            self.contents.add(adopted.contents)
        except TarFault as fault:
            raise InputError(f"{source} {fault}") from None
        except InputError as error:
            raise InputError(f"Cannot take metadata from {source}. {error}") from None
        self.unclosed += [source] * (not adopted.is_closed)
        self.trailing += [source] * adopted.contents.skipped["trailing_data"]
        if adopted.shard is None:
            self.contents.skipped["empty_shard"] += 1
        else:
            self.shards.append((adopted.shard, adopted.names))
            self.copied += [source] * (not adopted.shard.adopted)


def adopt(
    shards: Locations,
    url: Location,
    *,
    meta: Iterable[str] = (),
    skip_undecodable: bool = False,
    mode: Mode = "create",
    workers: int | None = None,
    ray: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Manifest, list[str]]:
    """Index tars where they lie. Gives the new version, and notes on what the user should know of it.

    Args:
        shards: Tars, brace patterns, globs or folders.
        url: The dataset, which gets the indexes and an uncompressed copy of each compressed shard.
        meta: `[NAME=]FIELD[.KEY]` for each value to lift into the metadata.
        skip_undecodable: Leave out a record with a member that is not what its extension says. Otherwise
            that whole field stays bytes.
    """
    lifting = Lifting.of(meta)
    store, base = destination(url, mode, storage_options)
    found, skipped = find_shards(shards, store)
    sources = _new_to(base, found)
    harvest = _Harvest(Contents(skipped=skipped))
    harvest.contents.skipped.update(already_adopted=len(found) - len(sources))
    total = sum(source.size for source in sources)
    if workers is None and total < _BYTES_FOR_PROCESSES and all(one.store.is_local for one in sources):
        workers = 1

    options = {"meta": list(lifting.requests), "skip_undecodable": skip_undecodable}
    transaction = Transaction(store, base, mode, provenance("adopt", options, sources))
    change = transaction.change
    settled = {entry.extension: name for name, entry in base.fields.items()} if base else {}
    terms = Terms(store, change.id, lifting, skip_undecodable, settled)
    try:
        known, done = {shard.hash for shard in base.shards} if base else set(), 0
        with closing(parallel.run(partial(adopt_shard, terms), enumerate(sources), workers, ray)) as results:
            for source, adopted in zip(sources, results):
                if adopted.shard and not adopted.shard.adopted and adopted.shard.hash in known:
                    harvest.contents.skipped["already_adopted"] += 1
                else:
                    harvest.add(source, adopted)
                progress(done := done + source.size, total)
        _fill(change, terms, harvest, base)
        transaction.sweep(sparing=change.shards)
        manifest = transaction.commit()
    except BaseException:
        transaction.abandon(transaction.sweep)
        raise
    return manifest, _notes(store, harvest)


def _new_to(base: Manifest | None, sources: list[Source]) -> list[Source]:
    sizes = {shard.path: shard.size for shard in base.shards} if base else {}
    for source in sources:
        if sizes.get(source.store.url, source.size) != source.size:
            raise InputError(
                f"{source} has changed since it was adopted. Adopt all again with --mode overwrite."
            )
    return [source for source in sources if source.store.url not in sizes]


def _fill(change: Change, terms: Terms, harvest: _Harvest, base: Manifest | None) -> None:
    contents = harvest.contents
    change.skipped = contents.skipped
    if not harvest.shards:
        raise nothing_written(terms.store, change.skipped)
    terms.lifting.check_used(contents.used)
    names = field_names(contents.fields, terms.settled)
    schema = Schema()
    for extension, entry in contents.fields.items():
        if names[extension] in schema:
            raise InputError(
                f"{extension!r} is the name of another field of {terms.store}. Use a new dataset."
            )
        schema.fields[names[extension]] = _fitted(entry, base.fields.get(names[extension]) if base else None)
    change.schema = Schema().followed_by(Schema(schema.fields, contents.metadata))

    def named(own: tuple[Shard, dict[str, str]]) -> Shard:
        """Two extensions may clash although no one shard has both."""
        shard, local = own
        changes = {old: names[extension] for extension, old in local.items()}
        is_right = all(old == new for old, new in changes.items())
        return shard if is_right else renamed(terms.store, shard, changes, contents.metadata)

    change.shards = each(named, harvest.shards, terms.store.threads)


def _fitted(new: Field, old: Field | None) -> Field:
    """A field as the dataset already has it, if that is the looser description."""
    if old is not None and old.extension == new.extension:
        both = widest(old, new)
        if (both.codec, both.dtype) == (old.codec, old.dtype):
            return msgspec.structs.replace(both, optional=new.optional)
    return new


def _notes(store: Store, harvest: _Harvest) -> list[str]:
    def some(sources: list[Source]) -> str:
        return f"{sources[0]}{f' and {len(sources) - 1:,} more' if sources[1:] else ''}"

    contents, notes = harvest.contents, []
    if harvest.copied:
        notes.append(
            f"Copied uncompressed into the dataset, as compressed data cannot be read by range: "
            f"{some(harvest.copied)}."
        )
    if harvest.unclosed:
        notes.append(f"No end marker, so perhaps cut between two members: {some(harvest.unclosed)}.")
    if harvest.trailing:
        notes.append(
            f"Data after the end marker was left out, as webdataset does: {some(harvest.trailing)}. "
            "If tars were joined with `cat`, adopt the parts."
        )
    for extension, count in contents.undecodable.items():
        notes.append(
            f"The {extension!r} field stays bytes, as {count:,} of its members cannot be decoded, such as "
            f"{contents.faults[extension]}. --skip-undecodable leaves their records out instead."
        )
    for extension, entry in contents.fields.items():
        if (
            entry.codec == codecs.BYTES.name != codecs.foreign_codec_of(extension).name
            and extension not in contents.faults
        ):
            notes.append(f"The {extension!r} field stays bytes, as some of its arrays hold pickled objects.")
    hashes = np.sort(np.concatenate(harvest.key_hashes))
    if repeats := np.count_nonzero(hashes[1:] == hashes[:-1]):
        notes.append(
            f"Repeated keys: {repeats:,} among {len(hashes):,} records. Those records are kept, but cannot "
            "be looked up by key, and `tarlake verify` lists them. If the members of one record lie apart, "
            "pack the shard again with `tar --sort=name`."
        )
    if not store.is_local and any(shard.path.startswith("/") for shard, _ in harvest.shards):
        notes.append("Some shards lie on this machine, so only machines with the same paths can read them.")
    return notes
