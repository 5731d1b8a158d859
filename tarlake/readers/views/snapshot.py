"""One version of a dataset, opened: what its manifest tells a reader before any index is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tarlake.manifests import annotations, deletions
from tarlake.manifests.index_columns import fetch_columns
from tarlake.manifests.model import Manifest
from tarlake.readers.views.selection import Selection
from tarlake.runs import Ints, boundaries
from tarlake.shards.checksums import file_hash
from tarlake.storage.cache import Cache
from tarlake.storage.store import Store, protocol_of
from tarlake.workers import each

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Records are numbered from 0 across all shards, and so are the rows of their timed fields.

    The numbers and the totals take in deleted records that no compaction has dropped yet. `live` does not.
    """

    store: Store
    manifest: Manifest
    cache: Cache

    def __str__(self) -> str:
        return f"version {self.manifest.version} of {self.store}"

    @cached_property
    def first_records(self) -> Ints:
        """Each shard's first record, then the total."""
        return boundaries([shard.records for shard in self.manifest.shards])

    @cached_property
    def first_rows(self) -> Ints:
        return boundaries([shard.rows for shard in self.manifest.shards])

    @cached_property
    def first_bytes(self) -> Ints:
        return boundaries([shard.size for shard in self.manifest.shards])

    @property
    def records(self) -> int:
        return int(self.first_records[-1])

    @property
    def rows(self) -> int:
        return int(self.first_rows[-1])

    @property
    def size(self) -> int:
        return int(self.first_bytes[-1])

    @cached_property
    def sequences(self) -> int:
        return sum(shard.sequences - shard.continues for shard in self.manifest.shards)

    @cached_property
    def live(self) -> Selection:
        """The records that are not deleted."""
        return Selection.of_runs([0], [self.records]).without(
            Selection(*deletions.deleted_numbers(self.manifest))
        )

    @cached_property
    def ids(self) -> Selection:
        """The records' ids, which no compaction changes. `at` gives a number's, `count_below` the reverse."""
        dropped = Selection(*deletions.dropped_ids(self.manifest))
        return Selection.of_runs([0], [self.manifest.written]).without(dropped)

    def ids_of(self, selection: Selection) -> Selection:
        if self.records == self.manifest.written:
            return selection
        reach = Selection.of_runs(self.ids.at(selection.starts), self.ids.at(selection.stops - 1) + 1)
        return reach.common(self.ids)

    def numbers_of(self, ids: Selection) -> Selection:
        """Of those of these records that the shards still hold."""
        return Selection.of_runs(self.ids.count_below(ids.starts), self.ids.count_below(ids.stops))

    @cached_property
    def is_local(self) -> bool:
        """Whether every shard can be opened as a file."""
        adopted = (shard.path for shard in self.manifest.shards if shard.adopted)
        return self.store.is_local and all(protocol_of(path) == "file" for path in adopted)

    @cached_property
    def digest(self) -> str:
        """A hash of the records as they were written. It does not depend on where they lie."""
        return file_hash("".join(one.hash + one.index_hash for one in self.manifest.written_shards).encode())

    def scan(
        self, shards: Sequence[int], columns: Sequence[str], use: Callable[[int, dict[str, Any]], Result]
    ) -> list[Result]:
        """`use(shard, its index columns)` for each of the shards. Few indexes are in memory at once."""

        threads = max(self.store.threads // max(len(shards), 1), 1)  # for one index

        def read(shard: int) -> Result:
            found: dict[str, Any] = {}
            for file, names in annotations.files_for(self.manifest.shards[shard], columns):
                found |= fetch_columns(self.store, self.cache, file, names, threads)
            return use(shard, found)

        return each(read, shards, self.store.threads)
