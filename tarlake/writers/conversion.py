"""What every converter does around its records: find sources, name keys, report progress, open a Writer."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypedDict

from tarlake.errors import whole_number
from tarlake.manifests import commit
from tarlake.manifests.model import Mode
from tarlake.shards.checksums import file_hash
from tarlake.sizes import parse_size
from tarlake.storage.store import Store
from tarlake.writers.sources import Location, Locations, Source, expand
from tarlake.writers.units import AnyUnit, Convert
from tarlake.writers.writer import DEFAULT_SHARD_SIZE, Writer

Progress: TypeAlias = Callable[[int, int], None]  # bytes done, and bytes in all

_LISTED_SOURCES = 100  # a manifest is read whole by every reader
_DEFAULT_WORKERS = 8


class Settings(TypedDict, total=False):
    """What every converter takes as `**settings`, and passes to `Conversion`."""

    mode: Mode
    shard_size: int | str
    workers: int | None
    storage_options: Mapping[str, Any] | None
    progress: Progress | None


class Conversion:
    """One converter's write, from its arguments to its commit.

    Attributes:
        sources: The files to read, in order.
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
        storage_options: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.shard_size = parse_size("shard_size", shard_size)
        self.workers = _default_workers() if workers is None else whole_number("workers", workers, 1)
        self.store = Store.at(url, storage_options)
        self.sources: list[Source] = []
        self.skipped: Counter[str] = Counter()
        # Before any slow work, so that an existing dataset or a wrong bucket is refused at once.
        latest = commit.current(self.store, mode)
        if latest is None:
            self.store.check_bucket()
        self.base = latest if mode == "append" else None
        self.total = 0
        self._mode, self._progress, self._done = mode, progress, 0
        self._next_number = self.base.records if self.base else 0
        self._tag: str | None = None

    def find(self, locations: Locations, suffixes: Collection[str]) -> list[Source]:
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
    ) -> int:
        """Convert every unit, commit their records in the units' order, and give the new version.

        Args:
            converter: Its name, for the provenance.
            options: JSON values of all that changes the result, besides the sources.
            units: They are taken as they are needed, so a generator may read the source as it goes.
            convert: A sequence starts and ends inside one unit.
            timed: As for `Writer`.
            stats: As for `Writer`.
            assets: Called last, with what `convert` returned for each unit. It gives the version's assets.
            serial: Convert in this process, each unit before the next is taken, so `convert` may keep state.
        """
        with self.writer(converter, options, timed=timed, stats=stats) as writer:
            results = []
            for unit in units:
                done = self._done
                results.append(convert(unit, _Output(self, writer)))
                self.advance(done + unit.work - self._done)
            for name, data in assets(results).items():
                writer.add_asset(name, data)
        assert writer.version is not None
        return writer.version

    def advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(min(self._done, self.total), self.total)

    def next_key(self, content: Callable[[], bytes]) -> str:
        """The next record's key: its number in the dataset, such as `000000007`.

        Appends that race start at the same number, so their keys end in a hash of the sources' names and of
        the first record's `content`.
        """
        if self._tag is None:
            names = "\0".join(source.name for source in self.sources).encode()
            self._tag = f"-{file_hash(names + content())[:8]}" if self._mode == "append" else ""
        self._next_number += 1
        return f"{self._next_number - 1:09d}{self._tag}"

    @contextmanager
    def writer(self, converter: str, options: Mapping[str, Any], **settings: Any) -> Iterator[Writer]:
        """A Writer with these `settings`, and the converter, its `options` and the sources as provenance."""
        provenance = {
            "converter": converter,
            "options": {name: value for name, value in options.items() if value is not None},
            "source_count": len(self.sources),
            "sources": [{"url": str(file), "bytes": file.size} for file in self.sources[:_LISTED_SOURCES]],
        }
        with Writer(
            self.store.url,
            self._mode,
            self.shard_size,
            provenance=provenance,
            storage_options=self.store.options,
            **settings,
        ) as writer:
            yield writer
            for reason, count in self.skipped.items():
                writer.skip(reason, count)
        self.advance(self.total)


class _Output:
    def __init__(self, job: Conversion, writer: Writer) -> None:
        self.threads, self.skip, self.advance, self._writer = job.workers, writer.skip, job.advance, writer
        self._tag = f"-{job.base.commit.id[:8]}" if job.base else ""

    def write(
        self,
        key: str,
        fields: Mapping[str, Any],
        meta: Mapping[str, Any] | None = None,
        sequence: str | int | None = None,
    ) -> None:
        self._writer.write(key + self._tag, fields, meta, sequence)


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _DEFAULT_WORKERS)
