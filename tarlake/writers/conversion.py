"""What every converter does around its units: find the sources, name the parts, and report progress."""

import logging
import math
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

import msgspec

from tarlake import parallel
from tarlake.errors import InputError
from tarlake.manifests.model import Mode
from tarlake.manifests.schema import Schema
from tarlake.release import RELEASE
from tarlake.shards.checksums import file_hash
from tarlake.sizes import parse_size
from tarlake.writers.inputs.sources import Location, Locations, Source, expand
from tarlake.writers.ledger import REPEAT, Ledger, Mark, terms_of
from tarlake.writers.packing.packer import GROUPED
from tarlake.writers.parts.assembly import Assembly
from tarlake.writers.parts.journal import Journal
from tarlake.writers.parts.keys import KeyOrigin, PartKeys
from tarlake.writers.parts.part import Part, Recipe, runs_of
from tarlake.writers.parts.publication import Publication
from tarlake.writers.provenance import provenance
from tarlake.writers.transaction import Transaction, destination, nothing_written
from tarlake.writers.units import AnyUnit, Convert, Unit
from tarlake.writers.writer import DEFAULT_SHARD_SIZE, field_names, measured_fields

Progress: TypeAlias = Callable[[int, int], None]  # bytes done, and bytes in all

log = logging.getLogger("tarlake")

_ALREADY_WRITTEN = "already_written"
_SAMPLED_BYTES = 64 << 10


class Settings(TypedDict, total=False):
    """What every converter takes as `**settings`, and passes to `Conversion`."""

    mode: Mode
    shard_size: int | str
    workers: int | None
    ray: str | None
    storage_options: Mapping[str, Any] | None
    progress: Progress | None
    repeat: bool
    grouped: bool | None  # as for `Writer`. None leaves it to the converter


class Conversion:
    """One converter's write, from its arguments to its commit.

    Attributes:
        sources: Every file that the result depends on, in order.
        passed_over: The files that were found, but that the dataset has.
        skipped: Counts of what is left out, to which the converter adds. They are committed with the records.
        base: The version that an append adds to, else None.
        pool: The workers. A generator of units may also use them, while `run` takes from it.
        total: The bytes of work that `advance` counts up to. At first it is the size of the sources.
    """

    def __init__(
        self,
        url: Location,
        mode: Mode = "create",
        shard_size: int | str = DEFAULT_SHARD_SIZE,
        workers: int | None = None,
        ray: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
        repeat: bool = False,
        grouped: bool | None = None,
    ) -> None:
        self.shard_size = parse_size("shard_size", shard_size)
        self.workers = parallel.worker_count(workers)
        self.ray = ray
        self.pool = parallel.Pool(self.workers, ray)
        self._place = destination(url, mode, storage_options)
        self.store = self._place.store
        self.base = self._place.base
        self._repeat = repeat
        self.grouped = grouped
        self._ledger = Ledger(self.store)
        self.sources: list[Source] = []
        self.passed_over: list[Source] = []
        self.skipped: Counter[str] = Counter()
        self.mode = mode
        self.total = 0
        self._progress = progress
        self._done = 0

    def find(
        self, locations: Locations, suffixes: Collection[str] | None, with_empty: bool = False
    ) -> list[Source]:
        """The `unwritten` files there, which are added to `sources`. A folder gives those of `suffixes`."""
        found, skipped = expand(locations, suffixes, self.store, with_empty)
        found = self.unwritten(found)
        self.sources += found
        self.skipped += skipped
        self.total += sum(source.size for source in found)
        return found

    def unwritten(self, sources: list[Source]) -> list[Source]:
        """Those that the dataset lacks. If it has them all it gives all, and `run` will add nothing."""
        numbers = self.numbers_to_write(self._ledger.marks(sources))
        self.passed_over += [sources[number] for number in sorted({*range(len(sources))} - {*numbers})]
        return [sources[number] for number in numbers]

    def numbers_to_write(self, marks: list[Mark]) -> list[int]:
        """As `unwritten`, by their places in the list."""
        new = [number for number, is_had in enumerate(self._has(marks)) if not is_had]
        if not new:
            return list(range(len(marks)))
        self.skipped[_ALREADY_WRITTEN] += len(marks) - len(new)
        return new

    def run(
        self,
        converter: str,
        options: Mapping[str, Any],
        units: Iterable[AnyUnit],
        convert: Convert[AnyUnit],
        *,
        timed: Iterable[str] = (),
        stats: Iterable[str] = (),
        assets: Callable[[list[Any]], Mapping[str, bytes]] = lambda results: {},
        grouped: bool = False,
        serial: bool = False,
        part_work: float = math.inf,
        continue_sequence: bool = False,
        users_parts: list[tuple[Any, Mark]] | None = None,
        depends_on: Callable[[int], str] = lambda number: "",
        is_current: Callable[[Any], bool] = lambda result: True,
        key_origin: KeyOrigin | None = None,
        rates: Mapping[str, float] = {},
    ) -> int:
        """Convert every unit, commit their records in the units' order, and give the new version.

        Args:
            converter: Its name, for the provenance.
            options: JSON values of all that changes the result, besides the sources.
            units: They are taken as they are needed, so a generator may read the source as it goes.
            convert: Its records continue the sequence of the unit before, if they name the same one.
            timed: As for `Writer`.
            stats: As for `Writer`.
            assets: Called last, with what `convert` returned for each unit. It gives the version's assets.
            grouped: As for `Writer`, unless the settings say otherwise.
            serial: Convert in this process, each unit before the next is taken, so `convert` may keep state.
            part_work: The `work` after which a part ends, for a source that is much larger than its shards.
            continue_sequence: As for `Writer`.
            users_parts: For `tarlake.write`, its parts, which stand for sources. Their keys are checked,
                where a converter's append ends its keys with a hash.
            depends_on: For a part's number, text that changes with anything else that its records do.
            is_current: Given what `convert` returned in an earlier run, whether its records still hold.
            key_origin: For a converter whose keys are the user's, and differ from each other. An append
                then checks them against the dataset's, and ends them with no hash.
            rates: The rows a second of those timed fields that have one rate in all these records.
        """
        origin = provenance(converter, options, self.sources)
        terms = terms_of(origin, is_partial=serial)
        marks = self._ledger.marks(self.sources) + [mark for _, mark in users_parts or ()]
        if self._is_written(marks, terms):
            log.warning("%s has these sources, so nothing was added. %s adds them again.", self.store, REPEAT)
            self.advance(self.total)
            return self._place.version
        schema = self.base.schema if self.base else Schema()
        names = frozenset(field_names(timed)), frozenset(measured_fields(stats, self.base))
        keys = None
        if users_parts is not None:
            keys = PartKeys(self.store, lambda number, key: f"the part {users_parts[number][0]!r:.200}")
        elif key_origin is not None and self.mode == "append":
            keys = PartKeys(self.store, key_origin)
        tag = self._tag() if keys is None and self.mode == "append" else ""
        if self.grouped is not None:
            grouped = self.grouped
        # A serial write's units depend on those before them, so no later run may keep its parts.
        basis = [RELEASE, origin, self.shard_size, grouped, tag, schema, *map(sorted, names)]
        plan = secrets.token_hex(16) if serial else file_hash(msgspec.json.encode([basis, self._stamps()]))
        runs: Iterable[Iterable[Unit]] = [units] if serial else runs_of(units, self.shard_size, part_work)
        parts = (
            Part(number, file_hash(f"{plan} {number} {depends_on(number)}".encode()), run)
            for number, run in enumerate(runs)
        )
        transaction = Transaction(self._place, origin)
        change = transaction.change
        change.continues = continue_sequence
        change.rates = dict(rates)
        assembly = Assembly(change, None if self._repeat else self.base, keys)
        journal = Journal(self.store, change.id, is_current)
        with Publication(transaction, journal, assembly, self.advance) as write:
            transaction.add_sources(self._ledger, marks, terms, self._repeat)
            recipe = Recipe(self.store, change.id, self.shard_size, schema, *names, tag, convert, grouped)
            write.write(recipe, parts, parallel.Pool(1) if serial else self.pool)
            self.skipped[_ALREADY_WRITTEN] += assembly.passed_over
            change.skipped.update(self.skipped)
            if not change.shards and not assembly.passed_over:
                raise nothing_written(self.store, change.skipped)
            if grouped and change.shards:
                change.requires.add(GROUPED)
            if self._repeat and keys and self.base:  # or the commit would pass over the same records
                keys.check(self.base)
            for name, data in assets(assembly.results).items():
                transaction.add_asset(name, data)
            version = write.commit()
        self.advance(self.total)
        return version

    def advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(min(self._done, self.total), self.total)

    def _has(self, marks: list[Mark]) -> list[bool]:
        if self.base is None or self._repeat:
            return [False] * len(marks)
        return self._ledger.has(self.base, marks)

    def _is_written(self, marks: list[Mark], terms: dict[str, Any]) -> bool:
        """Whether the dataset has all of these. Raises where passing over some would lose records."""
        had = self._has(marks)
        if other := next((met for met in self._ledger.met if met != terms), None):
            raise InputError(
                f"{self.store} has some of these sources from a write with {other}, which may have taken "
                f"other records from them. Leave them out, use --mode overwrite, or pass {REPEAT}."
            )
        if any(had) and not all(had):
            raise InputError(
                f"{self.store} has {marks[had.index(True)].source} already, but not "
                f"{marks[had.index(False)].source}. Name only what is new, or use --mode overwrite."
            )
        return any(had)

    def _tag(self) -> str:
        """It differs between appends that follow each other, and between racing ones of other input."""
        known = [self.base.written if self.base else 0, [(file.name, file.size) for file in self.sources]]
        ends = b""
        for file in self.sources[:1] + self.sources[-1:]:
            for start in (0, max(file.size - _SAMPLED_BYTES, 0)):
                ends += file.store.read_range("", start, min(start + _SAMPLED_BYTES, file.size))
        return f"-{file_hash(msgspec.json.encode(known) + ends)[:8]}"

    def _stamps(self) -> list[tuple[str, int, str]]:
        """A source whose store does not tell when it changes counts as changed."""
        marks = self._ledger.marks(self.sources)
        return [(str(mark.source), mark.size, mark.stamp or secrets.token_hex(8)) for mark in marks]
