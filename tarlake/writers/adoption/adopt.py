"""`adopt`: foreign shards in, one new version out."""

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tarlake import parallel
from tarlake.errors import InputError
from tarlake.hashing import Words
from tarlake.manifests.commit import Change
from tarlake.manifests.model import Manifest, Mode
from tarlake.manifests.schema import Field, Schema
from tarlake.shards import codecs
from tarlake.shards.scan import TarFault
from tarlake.storage.store import Store
from tarlake.writers.adoption.members import widest
from tarlake.writers.adoption.patterns import find_shards
from tarlake.writers.adoption.records import Contents
from tarlake.writers.adoption.shard import Adopted, Terms, adopt_shard, names_of
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.ledger import Ledger, terms_of
from tarlake.writers.lifting import Lifting
from tarlake.writers.packing.metadata import check_exact
from tarlake.writers.provenance import provenance
from tarlake.writers.transaction import Transaction, destination, nothing_written

_COMPARED_KEYS = 1 << 24  # for the count of repeats, at 8 bytes each
_BYTES_FOR_PROCESSES = 64 << 20  # less takes no longer than starting them


class Adoption(NamedTuple):
    """`manifest` is the latest version, which `is_new` unless the dataset had all shards already."""

    manifest: Manifest
    is_new: bool
    notes: list[str]


@dataclass
class _Harvest:
    """What the shards have given so far."""

    sources: list[Source]
    contents: Contents
    tars: dict[int, Adopted] = field(default_factory=dict)  # those with a record, by their numbers
    key_hashes: list[Words] = field(default_factory=list)

    def add(self, number: int, adopted: Adopted) -> None:
        if self.contents.records < _COMPARED_KEYS:
            self.key_hashes.append(adopted.key_hashes)
        try:
            self.contents.add(adopted.contents)
        except TarFault as fault:
            raise InputError(f"{self.sources[number]} {fault}") from None
        if adopted.shard is None:
            self.contents.skipped["empty_shard"] += 1
        else:
            self.tars[number] = replace(adopted, key_hashes=np.empty(0, np.uint64))

    @property
    def copied(self) -> list[Source]:
        return [self.sources[at] for at, one in self.tars.items() if one.shard and not one.shard.adopted]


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
    accept_cut: bool = False,
) -> Adoption:
    """Index tars where they lie.

    Args:
        shards: Tars, brace patterns, globs or folders.
        url: The dataset. It gets the indexes, and a copy of each tar that is compressed or a dataset's own.
        meta: `[NAME=]FIELD[.KEY]` for each value to lift into the metadata.
        skip_undecodable: Leave out a record with a member that is not what its extension says. Otherwise
            that whole field stays bytes.
        accept_cut: Take the whole records of a tar that has no end marker, or other data after it.
    """
    lifting = Lifting.of(meta)
    place = destination(url, mode, storage_options)
    store = place.store
    base = place.base
    ledger = Ledger(store)
    found, skipped = find_shards(shards, store)
    sources, changed = _new_to(base, ledger, found)
    if base is not None and found and not sources:
        return Adoption(base, False, [])
    harvest = _Harvest(sources, Contents(skipped=skipped))
    harvest.contents.skipped["already_adopted"] += len(found) - len(sources)
    total = sum(source.size for source in sources)
    if workers is None and total < _BYTES_FOR_PROCESSES and all(one.store.is_local for one in sources):
        workers = 1

    def index(terms: Terms, numbers: Iterable[int]) -> Generator[Adopted, None, None]:
        tars = [(number, sources[number]) for number in numbers]
        return parallel.run(partial(adopt_shard, terms), tars, workers, ray)

    options = {"meta": list(lifting.requests), "skip_undecodable": skip_undecodable}
    origin = provenance("adopt", options | {"accept_cut": accept_cut or None}, sources)
    transaction = Transaction(place, origin)
    change = transaction.change
    try:
        terms = _agreeing(Terms(store, change.id, lifting, skip_undecodable, accept_cut, {}), base)
        known = {shard.hash for shard in base.written_shards} if base else set()
        done = 0
        with closing(index(terms, range(len(sources)))) as results:
            for (number, source), adopted in zip(enumerate(sources), results):
                if adopted.shard and adopted.shard.hash in known:
                    harvest.contents.skipped["already_adopted"] += 1
                elif source.store.url in changed:
                    raise _changed(source)
                else:
                    harvest.add(number, adopted)
                done += source.size
                progress(done, total)
        change.skipped = harvest.contents.skipped
        if harvest.tars:
            change.schema = _schema(terms, harvest.contents, base)
            # What only all shards together show, such as a clash of names, takes a second look at some.
            misfits = [tar for tar, adopted in harvest.tars.items() if not _fits(adopted, change.schema)]
            if misfits:
                harvest.tars.update(zip(misfits, index(_agreeing(terms, change), misfits), strict=True))
        elif not change.skipped["already_adopted"] or base is None:
            raise nothing_written(store, change.skipped)
        change.shards = [adopted.shard for adopted in harvest.tars.values() if adopted.shard]
        transaction.sweep(sparing=change.shards)
        transaction.add_sources(ledger, ledger.marks(harvest.copied), terms_of(origin, False), repeat=True)
        manifest = transaction.commit()
    except BaseException:
        transaction.abandon(transaction.sweep)
        raise
    is_new = manifest.commit.id == change.id
    return Adoption(manifest, is_new, _notes(store, harvest) if is_new else [])


def _new_to(base: Manifest | None, ledger: Ledger, found: list[Source]) -> tuple[list[Source], set[str]]:
    """The tars to read, and the URLs of those that were once copied and have another size or time now."""
    if base is None:
        return found, set()
    sizes = {shard.path: shard.size for shard in base.shards}
    for source in found:
        if sizes.get(source.store.url, source.size) != source.size:
            raise _changed(source)
    others = [source for source in found if source.store.url not in sizes]
    states = ledger.states(base, ledger.marks(others))
    new = [source for source, is_same in zip(others, states) if not is_same]
    return new, {source.store.url for source, is_same in zip(others, states) if is_same is False}


def _changed(source: Source) -> InputError:
    return InputError(f"{source} has changed since it was adopted. Adopt all again with --mode overwrite.")


def _agreeing(terms: Terms, whole: Manifest | Change | None) -> Terms:
    """Terms under which a shard's index has the field names and the text columns of the whole."""
    if whole is None:
        return terms
    settled = {entry.extension: name for name, entry in whole.schema.items()}
    texts = frozenset(name for name, column in whole.schema.metadata.items() if column.type == "text")
    return replace(terms, settled=settled, texts=texts)


def _fits(adopted: Adopted, schema: Schema) -> bool:
    for name, column in adopted.contents.metadata.items():
        if schema.metadata[name].type == "text" and column.type not in ("text", "null"):
            return False
    return all(name in schema and schema[name].extension == own for own, name in adopted.names.items())


def _schema(terms: Terms, contents: Contents, base: Manifest | None) -> Schema:
    terms.lifting.check_used(contents.used)
    if base is not None:
        check_exact(base.schema, contents.huge & base.metadata.keys())
    names = names_of(contents.fields, terms.settled)
    fields: dict[str, Field] = {}
    for extension, entry in contents.fields.items():
        name = names[extension]
        if name in fields:
            raise InputError(
                f"{extension!r} is the name of another field of {terms.store}. Use a new dataset."
            )
        fields[name] = _fitted(entry, base.fields.get(name) if base else None)
    return Schema().followed_by(Schema(fields, contents.metadata))


def _fitted(new: Field, old: Field | None) -> Field:
    """A field as the dataset already has it, if that is the looser description."""
    if old is not None and old.extension == new.extension:
        both = widest(old, new)
        if (both.codec, both.dtype) == (old.codec, old.dtype):
            return msgspec.structs.replace(both, optional=new.optional)
    return new


def _notes(store: Store, harvest: _Harvest) -> list[str]:
    contents = harvest.contents
    notes = []
    if copied := harvest.copied:
        more = f" and {len(copied) - 1:,} more" if copied[1:] else ""
        notes.append(
            f"Copied uncompressed into the dataset: {copied[0]}{more}. A compressed tar cannot be read by "
            "range, and a dataset's own shard may be removed by its gc."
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
            "be looked up by key, and `tarlake verify` lists them."
        )
    if not store.is_local and any(one.shard and one.shard.path[0] == "/" for one in harvest.tars.values()):
        notes.append("Some shards lie on this machine, so only machines with the same paths can read them.")
    return notes
