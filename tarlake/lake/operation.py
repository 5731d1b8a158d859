"""What all operations share: a version to start from, a lease, and a commit beside other writers."""

import logging
import os
import random
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from tarlake.errors import DamageError, InputError, StorageError
from tarlake.manifests import commit, versions
from tarlake.manifests.model import File, Manifest, Operation
from tarlake.readers.views.snapshot import Snapshot
from tarlake.storage.cache import Cache
from tarlake.storage.store import Store
from tarlake.writers.ledger import Ledger
from tarlake.writers.transaction import Destination, Transaction

log = logging.getLogger("tarlake")

Url: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

_ATTEMPTS = 50
_PAUSE_SECONDS = 0.05


class Conflict(StorageError):
    """Another commit has changed what the operation has read."""


class Outcome(NamedTuple):
    """The latest version, whether the operation made it, and what its user should know."""

    manifest: Manifest
    is_new: bool
    notes: tuple[str, ...] = ()

    def version(self) -> int:
        """For the functions of the package, which log what the commands print."""
        for note in self.notes:
            log.warning("%s", note)
        return self.manifest.version


class Attempt:
    """One try of an operation, on the version `base`. Its files are named by `id`."""

    def __init__(self, store: Store, base: Manifest) -> None:
        self.store = store
        self.base = base
        self.snapshot = Snapshot(store, base, Cache.at(None, None))
        self.transaction = Transaction(Destination(store, "append", base.version, base), {})
        self.id = self.transaction.change.id
        self._ledger = Ledger(store)

    def following(self, latest: Manifest, mode: Operation, records: int, facts: dict[str, Any]) -> Manifest:
        """The next version, in which nothing has changed yet."""
        entry = commit.entry(self.id, mode, records, facts)
        return replace(
            latest, version=latest.version + 1, commit=entry, receipts=self._ledger.receipts(latest)
        )

    def commit(self, follow: Callable[[Manifest], Manifest], files: Iterable[File] = ()) -> Manifest:
        """`follow` is given each latest version that still has the base's records under their ids."""
        written = self.base.written_shards

        def checked(latest: Manifest) -> Manifest:
            require(latest.written_shards[: len(written)] == written)
            require(latest.fields.keys() >= self.base.fields.keys())
            return follow(latest)

        return self.transaction.publish(list(files), checked)

    def unchanged(self, note: str) -> Outcome:
        self.transaction.abandon()
        return Outcome(self.base, False, (note,))


def require(precondition: bool) -> None:
    """Unless it holds of the latest version, the operation starts again on that."""
    if not precondition:
        raise Conflict


def writable(url: Url, options: Options) -> Store:
    store = Store.at(url, options)
    if store.protocol == "http":
        raise InputError(f"{store} can only be read. Change the folder or the bucket behind it.")
    return store


def run(store: Store, operation: Callable[[Attempt], Outcome]) -> Outcome:
    """Try it on the latest version until no other commit is in its way."""
    for _ in range(_ATTEMPTS):
        attempt = Attempt(store, versions.load(store))
        try:
            return operation(attempt)
        except BaseException as error:
            attempt.transaction.abandon(attempt.transaction.sweep)
            if not isinstance(error, Conflict) and not _has_expired(attempt, error):
                raise
        time.sleep(random.uniform(0, _PAUSE_SECONDS))
    raise StorageError(
        f"Other commits changed the same records of {store} {_ATTEMPTS} times while this one was prepared. "
        "Try again when fewer are running. Nothing was committed."
    )


def _has_expired(attempt: Attempt, error: BaseException) -> bool:
    """Whether a file was missing only because `gc` has removed the version that the attempt began on."""
    if isinstance(error, DamageError):
        try:
            versions.read_head(attempt.store, attempt.base.version)
        except versions.ExpiredError:
            return True
    return False
