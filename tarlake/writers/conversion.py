"""What every converter does around its units: find the sources, name the parts, and report progress."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

import msgspec

from tarlake import parallel
from tarlake.manifests.model import Mode
from tarlake.manifests.schema import Schema
from tarlake.release import RELEASE
from tarlake.shards.checksums import file_hash
from tarlake.sizes import parse_size
from tarlake.workers import each
from tarlake.writers.inputs.sources import Location, Locations, Source, expand
from tarlake.writers.parts.journal import Journal
from tarlake.writers.parts.part import Part, Recipe, grouped
from tarlake.writers.parts.publication import Publication
from tarlake.writers.provenance import provenance
from tarlake.writers.transaction import Transaction, destination, nothing_written
from tarlake.writers.units import AnyUnit, Convert, Unit
from tarlake.writers.writer import DEFAULT_SHARD_SIZE, field_names, measured_fields

Progress: TypeAlias = Callable[[int, int], None]  # bytes done, and bytes in all

_SAMPLED_BYTES = 64 << 10


class Settings(TypedDict, total=False):
    """What every converter takes as `**settings`, and passes to `Conversion`."""

    mode: Mode
    shard_size: int | str
    workers: int | None
    ray: str | None
    storage_options: Mapping[str, Any] | None
    progress: Progress | None


class Conversion:
    """One converter's write, from its arguments to its commit.

    Attributes:
        sources: Every file that the result depends on, in order.
        skipped: Counts of what is left out, to which the converter adds. They are committed with the records.
        base: The version that an append adds to, else None.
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
    ) -> None:
        self.shard_size = parse_size("shard_size", shard_size)
        self.workers = parallel.worker_count(workers)
        self.ray = ray
        self.store, self.base = destination(url, mode, storage_options)
        self.sources: list[Source] = []
        self.skipped: Counter[str] = Counter()
        self.mode = mode
        self.total = 0
        self._progress = progress
        self._done = 0

    def find(self, locations: Locations, suffixes: Collection[str] | None) -> list[Source]:
        """The files at these locations, which are added to `sources`. A folder gives those of `suffixes`."""
        found, skipped = expand(locations, suffixes, self.store)
        self.sources += found
        self.skipped += skipped
        self.total += sum(source.size for source in found)
        return found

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
        serial: bool = False,
        continue_sequence: bool = False,
        tag_keys: bool = True,
        depends_on: Callable[[int], str] = lambda number: "",
        is_current: Callable[[Any], bool] = lambda result: True,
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
            serial: Convert in this process, each unit before the next is taken, so `convert` may keep state.
            continue_sequence: As for `Writer`.
            tag_keys: Whether an append ends its keys with a hash, so that they differ from earlier ones.
            depends_on: For a part's number, text that changes with anything else that its records do.
            is_current: Given what `convert` returned in an earlier run, whether its records still hold.
        """
        origin = provenance(converter, options, self.sources)
        schema = self.base.schema if self.base else Schema()
        names = frozenset(field_names(timed)), frozenset(measured_fields(stats, self.base))
        tag = self._tag() if tag_keys and self.mode == "append" else ""
        # A serial write's units depend on those before them, so no later run may keep its parts.
        basis = [RELEASE, origin, self.shard_size, tag, schema, *map(sorted, names)]
        plan = secrets.token_hex(16) if serial else file_hash(msgspec.json.encode([basis, self._stamps()]))
        runs: Iterable[Iterable[Unit]] = [units] if serial else grouped(units, self.shard_size)
        parts = (
            Part(number, file_hash(f"{plan} {number} {depends_on(number)}".encode()), run)
            for number, run in enumerate(runs)
        )
        transaction = Transaction(self.store, self.base, self.mode, origin)
        change = transaction.change
        change.continues = continue_sequence
        with Publication(transaction, Journal(self.store, change.id, is_current), self.advance) as write:
            recipe = Recipe(self.store, change.id, self.shard_size, schema, *names, tag, convert)
            write.write(recipe, parts, *((1, None) if serial else (self.workers, self.ray)))
            change.skipped.update(self.skipped)
            if not change.shards:
                raise nothing_written(self.store, change.skipped)
            for name, data in assets(write.assembly.results).items():
                transaction.add_asset(name, data)
            version = write.commit()
        self.advance(self.total)
        return version

    def advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(min(self._done, self.total), self.total)

    def _tag(self) -> str:
        """It differs between appends that follow each other, and between racing ones of other input."""
        known = [self.base.records if self.base else 0, [(file.name, file.size) for file in self.sources]]
        ends = b""
        for file in self.sources[:1] + self.sources[-1:]:
            for start in (0, max(file.size - _SAMPLED_BYTES, 0)):
                ends += file.store.read_range("", start, min(start + _SAMPLED_BYTES, file.size))
        return f"-{file_hash(msgspec.json.encode(known) + ends)[:8]}"

    def _stamps(self) -> list[tuple[str, int, str]]:
        """A source whose store does not tell when it changes counts as changed."""
        threads = max((file.store.threads for file in self.sources), default=1)
        stamps = each(Source.stamp, self.sources, threads)
        return [
            (str(file), file.size, stamp or secrets.token_hex(8)) for file, stamp in zip(self.sources, stamps)
        ]
