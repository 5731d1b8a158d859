"""One version of a dataset, opened: what its manifest tells a reader before any index is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tarlake.manifests.index_columns import fetch_columns
from tarlake.manifests.model import Manifest
from tarlake.runs import Ints, boundaries
from tarlake.shards.checksums import file_hash
from tarlake.storage.cache import Cache
from tarlake.storage.store import Store, protocol_of
from tarlake.workers import each

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Records are numbered from 0 across all shards, and so are the rows of their timed fields."""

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
        return self.manifest.sequences

    @cached_property
    def is_local(self) -> bool:
        """Whether every shard can be opened as a file."""
        adopted = (shard.path for shard in self.manifest.shards if shard.adopted)
        return self.store.is_local and all(protocol_of(path) == "file" for path in adopted)

    @cached_property
    def digest(self) -> str:
        """A hash of the records and their layout. It does not depend on where they lie."""
        return file_hash("".join(shard.hash + shard.index.hash for shard in self.manifest.shards).encode())

    def scan(
        self, shards: Sequence[int], columns: Sequence[str], use: Callable[[int, dict[str, Any]], Result]
    ) -> list[Result]:
        """`use(shard, its index columns)` for each of the shards. Few indexes are in memory at once."""

        threads = max(self.store.threads // max(len(shards), 1), 1)  # for one index

        def read(shard: int) -> Result:
            return use(
                shard,
                fetch_columns(self.store, self.cache, self.manifest.shards[shard].index, columns, threads),
            )

        return each(read, shards, self.store.threads)
