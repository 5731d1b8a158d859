"""`Writer`: records in, one new version out."""

import logging
import os
import re
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from types import TracebackType
from typing import Any, Self, get_args

import msgspec

from tarlake.errors import CommitUnknownError, InputError, TarlakeError, listing, whole_number
from tarlake.manifests import commit
from tarlake.manifests.model import Manifest, Mode, Sequence
from tarlake.manifests.schema import Schema
from tarlake.manifests.statistics import Moments
from tarlake.shards.checksums import file_hash
from tarlake.shards.names import plain_text
from tarlake.sizes import parse_size
from tarlake.storage.store import Store
from tarlake.writers.records import Intake, Record
from tarlake.writers.staging import Staging

log = logging.getLogger("tarlake")

DEFAULT_SHARD_SIZE = 256 << 20

# How a write ended, in the words of the error for a later call.
_COMMITTED = "is committed"
_ABORTED = "was abandoned, and committed nothing"
_FAILED = "failed, and committed nothing"
_IN_DOUBT = "was cut off during its commit, which may have taken effect"
_INHERITED = "belongs to the process that opened it"


class Writer:
    """Writes records into shards, and publishes them as one new version when the `with` block ends.

    Leaving the block by an exception commits nothing.

    Args:
        url: A folder, or any fsspec URL.
        mode: `create` a new dataset, `append` to one (creating it if need be), or `overwrite` it.
        shard_size: The most bytes in a shard, unless one record is larger. Text such as `256MB` works.
        timed: The fields whose first axis is time. An append inherits those of the dataset.
        stats: The fields to keep statistics of. An append inherits those of the dataset.
        continue_sequence: Whether an append's first sequence goes on from the dataset's last.
        provenance: JSON values that say where the records came from. `tarlake info` shows them.
        storage_options: Passed to fsspec, such as `endpoint_url`, `key` and `secret` for S3.

    Attributes:
        version: The version that was committed, or None before that.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        mode: Mode = "create",
        shard_size: int | str = DEFAULT_SHARD_SIZE,
        timed: Iterable[str] = (),
        *,
        stats: Iterable[str] = (),
        continue_sequence: bool = False,
        provenance: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise InputError(f"The mode {mode!r} is unknown. Use one of {listing(get_args(Mode))}.")
        size = parse_size("shard_size", shard_size)
        try:
            self._provenance = msgspec.json.decode(msgspec.json.encode(dict(provenance or {})))
        except (TypeError, ValueError) as error:
            raise InputError(f"provenance must be a dict of JSON values: {error}.") from None
        self.version: int | None = None
        self._store, self._mode = Store.at(url, storage_options), mode
        if self._store.protocol == "http":
            raise InputError(
                f"{self._store} can only be read. Write to a folder or to s3://, and serve that."
            )
        latest = commit.current(self._store, mode)
        self._base = latest if mode == "append" else None
        self._timed, self._measured = _names(timed), _names(stats)
        if self._base is not None:
            self._measured.update(self._base.stats)
            commit.check_statistics(self._base, self._base.schema, self._measured)
        continues = continue_sequence and mode == "append"
        self._intake = Intake(
            self._base.schema if self._base else Schema(),
            self._timed,
            self._measured,
            partial(_check_continuation, self._base) if continues else None,
        )
        self._moments: dict[str, Moments] = {}
        self._skipped: Counter[str] = Counter()
        self._lock = threading.RLock()
        self._staging = Staging(self._store, size)
        self._ended: str | None = None
        self._forgotten = weakref.finalize(self, _give_up, self._staging, self._store)
        _writers.add(self)

    def write(
        self,
        key: str,
        fields: Mapping[str, Any],
        meta: Mapping[str, Any] | None = None,
        sequence: str | int | None = None,
    ) -> None:
        """Add one record. Its values are copied, so their buffers may be reused at once.

        Args:
            key: Its name in the tar, with no dot in the last part.
            fields: Values by name and codec suffix, such as `{"frames.npy": array, "txt": "a caption"}`.
            meta: Bools, integers, floats, text or None, kept in the index.
            sequence: Consecutive records with the same one form a long sequence of their timed fields.

        Raises:
            InputError: The record is refused, and the write can go on without it.
            StorageError: The write has ended, and nothing was committed.
        """
        with self._lock:
            if self._ended:
                raise self._closed()
            if isinstance(key, str):
                if type(key) is not str:
                    key = plain_text(key)
                if key in self._staging.open_shard.index.keys:
                    raise InputError(f"The key {key!r} was written already. Give each record its own key.")
            record = self._intake.accept(key, fields, meta, sequence)
            try:
                self._staging.add_record(record, self._intake.schema)
                if self._measured:
                    self._measure(record)
            except BaseException:
                self._discard(_FAILED)  # the shard may hold half a record
                raise

    def add_asset(self, name: str, data: bytes) -> None:
        """Store a file with this version, such as a vocabulary. An append cannot change one."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name an asset. Use up to 100 letters, digits, '_', '-' and '.'."
            )
        if not isinstance(data, bytes):
            raise InputError(f"The asset {name!r} is {type(data).__name__}. Pass bytes.")
        name = plain_text(name)
        with self._lock:
            if self._ended:
                raise self._closed()
            if name in self._staging.assets:
                raise InputError(f"The asset {name!r} was added already. Give each its own name.")
            if self._base is not None and name in self._base.assets:
                commit.check_asset(self._base, name, file_hash(data))
                self._staging.assets[name] = self._base.assets[name]
                return
            try:
                self._staging.add_asset(name, data)
            except BaseException:
                self._discard(_FAILED)  # or the records could be committed without what they depend on
                raise

    def skip(self, reason: str, count: int = 1) -> None:
        """Count input that was left out. The version keeps the counts, and `tarlake info` shows them."""
        with self._lock:
            if self._ended:
                raise self._closed()
            if number := whole_number("count", count, 0):
                self._skipped[str(reason).encode(errors="backslashreplace").decode()] += number

    def close(self) -> None:
        """Commit, as the end of the `with` block does. A write that kept nothing is an error."""
        with self._lock:
            if self._ended == _COMMITTED:
                return
            if self._ended:
                raise self._closed()
            try:
                self._staging.finish(self._intake.schema)
                change = self._change()
            except BaseException:
                self._discard(_FAILED)
                raise
            try:
                self.version = commit.commit(self._store, change).version
            except BaseException as error:
                if isinstance(error, TarlakeError) and not isinstance(error, CommitUnknownError):
                    self._discard(_FAILED)
                else:
                    # The manifest may exist or yet arrive, so the files stay, and their lease with them.
                    self._end(_IN_DOUBT)
                    self._staging.lease.let_expire()
                raise
            self._end(_COMMITTED)
            self._staging.lease.release()

    def abort(self) -> None:
        """Commit nothing, and remove what was written."""
        with self._lock:
            if not self._ended:
                self._discard(_ABORTED)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            self.abort()
        elif self._ended != _ABORTED:
            self.close()

    def _end(self, how: str) -> None:
        self._ended = how
        self._forgotten.detach()

    def _discard(self, how: str) -> None:
        self._end(how)
        self._staging.discard()

    def _measure(self, record: Record) -> None:
        for slot, _, payload, _ in record.members:
            if slot.name in self._measured and payload.array is not None:
                new, old = Moments.of(payload.array, slot.timed), self._moments.get(slot.name)
                self._moments[slot.name] = new if old is None else old.merged(new)

    def _change(self) -> commit.Change:
        staging, schema = self._staging, self._intake.schema
        if not staging.shards and (self._base is None or staging.assets.keys() <= self._base.assets.keys()):
            counts = ", ".join(f"{count:,} {reason}" for reason, count in self._skipped.items())
            raise InputError(
                f"No record was written to {self._store}{f' (skipped: {counts})' if counts else ''}. "
                "Check the source. Nothing was committed."
            )
        known = {*schema, *(self._base.fields if self._base else ())}
        if unknown := sorted((self._timed | self._measured) - known):
            log.warning("`timed` or `stats` names %s, which no record has.", listing(unknown))
        return commit.Change(
            staging.id,
            self._mode,
            schema,
            tuple(staging.shards),
            staging.assets,
            self._moments,
            dict(self._skipped),
            self._provenance,
            self._intake.continued,
            self._intake.sequence,
        )

    def _closed(self) -> InputError:
        return InputError(f"This write to {self._store} {self._ended}. Open a new Writer.")


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


def _disown_all() -> None:
    """A forked child shares the open shard with its parent, and must neither write to it nor remove it."""
    for writer in _writers:
        writer._lock = threading.RLock()
        writer._end(writer._ended or _INHERITED)


os.register_at_fork(after_in_child=_disown_all)


def _names(names: Iterable[str]) -> set[str]:
    """Field names, which may be given with their codec's suffix as in `write`."""
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in given):
        raise InputError(f"`timed` and `stats` take the names of fields, as in ['frames'], not {names!r}.")
    return {re.sub(r"(?i)\.(npy|jpe?g|png)(\.gz)?$", "", plain_text(name)) for name in given}


def _check_continuation(base: Manifest | None, first: Sequence | None) -> None:
    if first is None:
        raise InputError("continue_sequence is set, but it has no sequence. Pass `sequence=`.")
    if base is not None:
        commit.check_continuation(base, first)


def _give_up(staging: Staging, store: Store) -> None:
    log.warning("A Writer of %s was never closed, so nothing was committed. Use it in `with`.", store)
    staging.discard()
