"""Commits that need an earlier version again, which a `gc` may be about to remove."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tarlake.errors import InputError, MissingFileError, StorageError, whole_number
from tarlake.manifests import lease, versions
from tarlake.manifests.model import Manifest
from tarlake.storage.store import Store


class Holds:
    """Keeps `gc` from removing files while the next version is being committed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._leases: dict[int, lease.Lease] = {}

    def read(self, version: int | str, latest: Manifest) -> Manifest:
        """That version, whose files are safe until the one after `latest` exists."""
        self._find(version, latest)  # what is refused anyway must not leave a hold behind
        hold = self._leases[latest.version + 1] = lease.Lease(self._store, lease.hold_id(latest.version + 1))
        hold.renew()
        return self._find(version, latest)

    def release(self) -> None:
        """Others may have taken the same hold, so it stays until its version exists."""
        for version, hold in self._leases.items():
            if self._store.exists(versions.path_of(version)):
                hold.release()

    def _find(self, version: int | str, latest: Manifest) -> Manifest:
        if isinstance(version, str):
            return versions.read_named(self._store, version, latest.tags)
        number = whole_number("version", version, 1)
        for tag in latest.tags.values():
            if tag.version == number:
                return versions.read_tagged(self._store, tag)
        try:
            return versions.read(self._store, number)
        except MissingFileError:
            raise InputError(
                f"{self._store} has no version {number}. The latest is {latest.version}."
            ) from None


@contextmanager
def holding(store: Store) -> Iterator[Holds]:
    holds = Holds(store)
    try:
        yield holds
    finally:
        with suppress(StorageError):  # a hold left behind only expires later
            holds.release()
