"""`copy`: a view of records becomes a dataset of its own, on any store."""

import secrets
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from tarlake.errors import InputError, MissingFileError
from tarlake.lake.measuring import Measurement
from tarlake.lake.operation import Options, Outcome, Url
from tarlake.lake.rewriting import Rewriting, all_dropped
from tarlake.manifests import commit, versions
from tarlake.manifests.model import CLOSED, File, Manifest, Receipt, Shard
from tarlake.manifests.schema import Schema
from tarlake.readers.dataset import Dataset
from tarlake.readers.views.view import View
from tarlake.shards.checksums import FileHasher, file_hash
from tarlake.sizes import parse_size
from tarlake.storage.outputs import Output
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.ledger import Ledger
from tarlake.writers.parts.journal import Finished, Journal, record
from tarlake.writers.transaction import Transaction, destination, files_of

AnyFile = TypeVar("AnyFile", bound=File)

_CHUNK_BYTES = 16 << 20
_PARTS_AT_ONCE = 4  # to or from an object store
_SHARDS_A_PART = 4  # about; the last of each is not full


class _Part(NamedTuple):
    """One shard that is copied as it is, or some whose selected records are written anew."""

    is_verbatim: bool
    numbers: list[int]


def copy(view: Dataset, url: Url, *, shard_size: int | str = "256MB", storage_options: Options = None) -> int:
    """Make a new dataset of a view's records and fields, with all their metadata, and give its version.

    After a crash, the same call goes on where it stopped. Earlier versions and tags are not copied.

    Args:
        view: What `open` gives, perhaps narrowed by `where`, `select` or a slice.
        url: A folder or any fsspec URL that has no dataset.
        shard_size: The most bytes in a new shard. One that the view has whole is copied as it is.
        storage_options: Those of the new dataset.
    """
    return perform(view, url, shard_size, storage_options).version()


def perform(
    data: Dataset,
    url: Url,
    shard_size: int | str,
    options: Options,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    view = _checked(data)
    size = parse_size("shard_size", shard_size)
    place = destination(url, "create", options)
    source = view.snapshot.manifest
    total = sum(source.shards[number].size for number in view.selection.touched(view.snapshot.first_records))
    done = 0
    lock = threading.Lock()

    def advance(size: int) -> None:
        nonlocal done
        with lock:
            done += size
            progress(done, total)

    schema = Schema(
        {name: field for name, field in source.fields.items() if name in view.fields}, source.metadata
    )
    rewriting = Rewriting(view.snapshot, view.selection, schema, place.store, size, advance)
    origin = {"converter": "copy", "source": str(view.snapshot.store), "source_version": source.version}
    transaction = Transaction(place, origin)
    journal = Journal(place.store, transaction.change.id, lambda result: True)
    notes: list[str] = []
    try:
        shards = _shards(rewriting, transaction.change.id, journal, notes)
        manifest = _commit(rewriting, transaction, shards)
    except BaseException as error:
        is_final = (
            isinstance(error, InputError) and not transaction.keeps_files and not transaction.is_overtaken()
        )
        if is_final:
            journal.forget([path for path in notes if path not in journal.kept])
        elif notes:
            transaction.keeps_files = True
            error.add_note(
                f"Parts that are finished and kept: {len(notes)}. Run the same copy again to go on."
            )
        journal.close(is_committed=False)
        transaction.abandon(transaction.sweep)
        raise
    journal.forget(notes)
    journal.close(is_committed=True)
    resumed = (f"An earlier run had finished {len(journal.kept)} of the {len(notes)} parts.",)
    return Outcome(manifest, True, resumed if journal.kept else ())


def _checked(data: Any) -> View:
    if not isinstance(data, Dataset):
        raise InputError(f"`copy` takes a dataset, as `tarlake.open(url)` gives it, not {data!r:.80}.")
    view = data._view
    if not view.kind.is_record or view.kind.scope.rows is not None:
        raise InputError(
            "A copy holds whole records, not windows, sequences or stretches of rows. Call `copy` before "
            "`windows`, `sequences`, `partition` or `split(rows=...)`."
        )
    if view.renames:
        raise InputError("A copy keeps the stored names of fields. Call `rename` on the copy instead.")
    if not len(view) or not view.fields:
        raise InputError(
            f"This view of {view.snapshot} has no record, or no field. Check `where` and `select`."
        )
    return view


def _parts(rewriting: Rewriting) -> Iterator[_Part]:
    source = rewriting.snapshot.manifest
    has_all_fields = len(rewriting.schema) == len(source.fields)
    for is_verbatim, run in rewriting.runs(lambda number: has_all_fields and rewriting.is_whole(number)):
        numbers = []
        size = 0
        for number in run:
            numbers.append(number)
            size += source.shards[number].size * rewriting.counts[number] // source.shards[number].records
            if is_verbatim or number == run[-1] or size >= _SHARDS_A_PART * rewriting.shard_size:
                yield _Part(is_verbatim, numbers)
                numbers = []
                size = 0


def _name(rewriting: Rewriting, part: _Part) -> str:
    """A hash of all that the part's shards depend on."""
    snapshot = rewriting.snapshot
    first = int(snapshot.first_records[part.numbers[0]])
    own = rewriting.selection.within(first - 1, int(snapshot.first_records[part.numbers[-1] + 1]))
    shards = [snapshot.manifest.shards[number] for number in part.numbers]
    terms = msgspec.json.encode([part, shards, rewriting.schema, rewriting.shard_size])
    return file_hash(terms + own.starts.tobytes() + own.stops.tobytes())


def _shards(rewriting: Rewriting, write_id: str, journal: Journal, notes: list[str]) -> list[Shard]:
    """Store those that no earlier run has. `notes` gets the path of each finished part's."""
    old = rewriting.snapshot.manifest.shards
    parts = {_name(rewriting, part): part for part in _parts(rewriting)}
    finished = {}
    for name, part in parts.items():
        if earlier := journal.earlier(name):
            finished[name] = earlier
            notes.append(earlier.path)
            rewriting.advance(sum(old[number].size for number in part.numbers))

    def write(name: str) -> None:
        is_verbatim, numbers = parts[name]
        prefix = f"{write_id}-{numbers[0]:06d}-{secrets.token_hex(2)}"
        shards = (
            [_verbatim(rewriting, numbers[0], prefix)] if is_verbatim else rewriting.write(numbers, prefix)
        )
        note = Finished(write_id, numbers[0], name, 0, tuple(shards), Schema(), {}, {}, [], None, None, [])
        finished[name] = record(rewriting.store, note)
        notes.append(note.path)

    is_local = rewriting.store.is_local and rewriting.snapshot.is_local
    each(write, [name for name in parts if name not in finished], 1 if is_local else _PARTS_AT_ONCE)
    return [shard for name in parts for shard in finished[name].shards]


def _verbatim(rewriting: Rewriting, number: int, prefix: str) -> Shard:
    move = partial(_copy_file, rewriting.snapshot.store, rewriting.store)
    shard = rewriting.kept(number)
    index = move(shard.index, f"_index/{prefix}-000000.parquet")
    annotations = [
        move(file, f"_index/{prefix}-{at:06d}.parquet") for at, file in enumerate(shard.annotations, 1)
    ]
    shard = move(shard, f"shards/{prefix}-000000.tar")
    rewriting.advance(shard.size)
    return replace(shard, index=index, annotations=tuple(annotations), adopted=False)


def _copy_file(source: Store, target: Store, file: AnyFile, path: str) -> AnyFile:
    def attempt() -> None:
        hasher = FileHasher()
        output = Output(target, path)
        try:
            for start in range(0, file.size, _CHUNK_BYTES):
                try:
                    data = source.read_range(file.path, start, min(start + _CHUNK_BYTES, file.size))
                except MissingFileError:
                    raise versions.missing(source, file.path) from None
                hasher.update(data)
                output.write(data)
            if hasher.hexdigest() != file.hash:
                raise versions.altered(source, file.path)
            output.finish(forget=True)
        except BaseException:
            output.abandon()
            raise

    versions.patiently(source, attempt)
    return replace(file, path=path)


def _commit(rewriting: Rewriting, transaction: Transaction, shards: list[Shard]) -> Manifest:
    snapshot = rewriting.snapshot
    source = snapshot.manifest
    change = transaction.change
    change.shards = shards
    change.schema = rewriting.schema
    change.requires = {"grouped"} if any(shard.grouped for shard in shards) else set()
    change.rates = source.rates
    for name, file in source.assets.items():
        transaction.add_asset(name, versions.read_checked(snapshot.store, file))
    if last := source.last_sequence:
        fields = tuple(name for name in last.fields if name in rewriting.schema)
        is_last = rewriting.selection.stops[-1] == snapshot.records
        change.last_sequence = replace(last, fields=fields) if is_last else CLOSED
    elif len(rewriting.selection) < snapshot.records and snapshot.sequences < snapshot.records:
        change.last_sequence = CLOSED
    stats = {name: one for name, one in source.stats.items() if name in rewriting.schema}
    if len(rewriting.selection) < snapshot.records:
        measurement = Measurement()
        measurement.add(snapshot, rewriting.selection, stats)
        stats = measurement.stored()
    inherited: dict[str, Any] = {"stats": stats}
    if len(rewriting.selection) == source.records and len(rewriting.schema) == len(source.fields):
        # The same dataset in another place: its states resume there, and appends know its sources.
        change.receipts = tuple(_receipts(snapshot.store, source, transaction))
        inherited["skipped"] = source.skipped
        if source.deletions or source.lineage:
            inherited |= {"lineage": source.written_shards, "deletions": all_dropped(snapshot)}
    tables = [receipt.file for receipt in change.receipts if receipt.file is not None]
    files = [*files_of(shards), *change.assets.values(), *tables]
    return transaction.publish(
        files, lambda latest: replace(commit.apply(change, None), **inherited), is_shared=True
    )


def _receipts(store: Store, source: Manifest, transaction: Transaction) -> Iterator[Receipt]:
    for number, receipt in enumerate(Ledger(store).receipts(source)):
        if receipt.file is not None:
            table = versions.read_checked(store, receipt.file)
            receipt = replace(
                receipt, file=transaction.store_file(f"_sources/{transaction.change.id}-{number}", table)
            )
        yield receipt
