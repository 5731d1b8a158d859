"""The file that marks a write as running, so that its uncommitted files are not taken for orphans."""

import secrets
import time
from contextlib import suppress

import msgspec

from tarlake.errors import MissingFileError, StorageError
from tarlake.storage.outputs import check_creation, write_file
from tarlake.storage.store import Store
from tarlake.storage.watch import Cancelled, Watch
from tarlake.workers import Worker

FOLDER = "_writes"
LIFETIME_SECONDS = 3600
_RENEWAL_SECONDS = 300


class _Term(msgspec.Struct):
    expires: float


def hold_id(version: int) -> str:
    """The id of the lease that is taken to commit this version, if it revives an earlier one."""
    return f"{version:016d}"


def is_fresh(store: Store, write_id: str) -> bool:
    """Whether the write has a lease that has not expired."""
    path = f"{FOLDER}/{write_id}"
    try:
        try:
            expires = msgspec.json.decode(store.read(path), type=_Term).expires
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # it is being written
            changed = store.request("read", path, lambda filesystem, name: filesystem.modified(name))
            expires = changed.timestamp() + LIFETIME_SECONDS
    except MissingFileError:
        return False
    return bool(time.time() < expires)


class Lease:
    """Renewed in the background from `take` until `release` or `let_expire`."""

    def __init__(self, store: Store, write_id: str) -> None:
        self._store = store
        self._id = write_id
        self._path = f"{FOLDER}/{write_id}"
        self._renewed = time.time()
        self._lapsed = False
        self._worker: Worker | None = None

    def take(self) -> None:
        """Refuses a store on which the write could not commit safely."""
        spare = f"{FOLDER}/{secrets.token_hex(8)}"  # named like a lease, so that `gc` would remove it
        check_creation(self._store, self._path, self._content(), spare)
        watch = Watch()
        self._worker = Worker("lease", lambda: self._keep_fresh(watch), watch.cancel)

    def has_lapsed(self) -> bool:
        """Whether there was a moment when this write's files could have been collected."""
        # Half the lifetime, so that the answer holds through a commit and on a clock that is somewhat off.
        self._lapsed |= time.time() - self._renewed > LIFETIME_SECONDS / 2
        return self._lapsed

    def renew(self) -> None:
        self._renew(self._store)

    def let_expire(self) -> None:
        if self._worker is not None:
            self._worker.stop()

    def release(self) -> None:
        self.let_expire()
        with suppress(StorageError):  # a lease left behind only expires later
            self._store.remove(self._path)

    def _content(self) -> bytes:
        return msgspec.json.encode({"id": self._id, "expires": int(time.time()) + LIFETIME_SECONDS})

    def _renew(self, store: Store) -> None:
        now = time.time()
        write_file(store, self._path, self._content())
        self.has_lapsed()
        self._renewed = now

    def _keep_fresh(self, watch: Watch) -> None:
        with suppress(Cancelled):
            while True:
                watch.sleep(_RENEWAL_SECONDS)
                with suppress(StorageError):  # `has_lapsed` notices if it fails for long
                    self._renew(self._store.watched(watch))
