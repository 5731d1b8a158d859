"""`Writer`: records in, one new version out."""

import logging
import os
import re
import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from types import TracebackType
from typing import Any, Self

import msgspec

from tarlake.errors import InputError, listing
from tarlake.manifests import commit
from tarlake.manifests.model import Manifest, Mode, Sequence
from tarlake.manifests.schema import Schema
from tarlake.shards.names import plain_text
from tarlake.sizes import parse_size
from tarlake.storage.store import Store
from tarlake.writers.packing.batches import batch_of
from tarlake.writers.packing.packer import Packer
from tarlake.writers.packing.records import Intake
from tarlake.writers.transaction import Transaction, destination, nothing_written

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

    Leaving the block by an exception commits nothing. Nor does an append of records that the dataset has.

    Args:
        url: A folder, or any fsspec URL.
        mode: `create` a new dataset, `append` to one (creating it if need be), or `overwrite` it.
        shard_size: The most bytes in a shard, unless one record is larger. Text such as `256MB` works.
        timed: The fields whose first axis is time. An append inherits those of the dataset.
        stats: The fields to keep statistics of. An append inherits those of the dataset.
        continue_sequence: Whether an append's first sequence goes on from the dataset's last.
        provenance: JSON values that say where the records came from. `tarlake info` shows them.
        storage_options: Passed to fsspec, such as `endpoint_url`, `key` and `secret` for S3.
        grouped: Whether many records share a tar member, so that a small one takes only its own bytes.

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
        grouped: bool = False,
    ) -> None:
        size = parse_size("shard_size", shard_size)
        try:
            origin = msgspec.json.decode(msgspec.json.encode(dict(provenance or {})))
        except (TypeError, ValueError) as error:
            raise InputError(f"provenance must be a dict of JSON values: {error}.") from None
        self.version: int | None = None
        place = destination(url, mode, storage_options)
        self._store = place.store
        self._base = place.base
        self._timed = field_names(timed)
        continues = continue_sequence and mode == "append"
        intake = Intake(
            self._base.schema if self._base else Schema(),
            self._timed,
            measured_fields(stats, self._base),
            partial(_check_continuation, self._base) if continues else None,
        )
        self._lock = threading.RLock()
        self._transaction = Transaction(place, origin)
        self._transaction.change.continues = continues
        self._packer = Packer(self._store, self._transaction.change, size, intake, grouped)
        self._ended: str | None = None
        self._forgotten = weakref.finalize(self, _give_up, self._packer, self._transaction, self._store)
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
            self._check_open()
            try:
                self._packer.write(key, fields, meta, sequence)
            except BaseException:
                if self._packer.is_broken:
                    self._discard(_FAILED)
                raise

    def write_batch(
        self, keys: Iterable[str], fields: Mapping[str, Any], meta: Mapping[str, Any] | None = None
    ) -> None:
        """Add a record for each key, as `write` would. If one of them is refused, none is added.

        Args:
            keys: Their names.
            fields: By name and codec suffix, an array or a list with one entry for each key.
            meta: By name, an array or a list with one value for each key.
        """
        with self._lock:
            self._check_open()
            try:
                self._packer.write_batch(batch_of(keys, fields, meta))
            except BaseException:
                if self._packer.is_broken:
                    self._discard(_FAILED)
                raise

    def add_asset(self, name: str, data: bytes) -> None:
        """Store a file with this version, such as a vocabulary. An append cannot change one."""
        with self._lock:
            self._check_open()
            try:
                self._transaction.add_asset(name, data)
            except InputError:
                raise
            except BaseException:
                self._discard(_FAILED)  # or the records could be committed without what they depend on
                raise

    def skip(self, reason: str, count: int = 1) -> None:
        """Count input that was left out. The version keeps the counts, and `tarlake info` shows them."""
        with self._lock:
            self._check_open()
            self._packer.skip(reason, count)

    def close(self) -> None:
        """Commit, as the end of the `with` block does. A write that kept nothing is an error."""
        with self._lock:
            if self._ended == _COMMITTED:
                return
            self._check_open()
            try:
                self._packer.finish()
                self._check_written()
                self.version = self._transaction.commit().version
            except BaseException:
                self._discard(_IN_DOUBT if self._transaction.keeps_files else _FAILED)
                raise
            self._end(_COMMITTED)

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
        self._transaction.abandon(self._packer.discard)

    def _check_written(self) -> None:
        change = self._transaction.change
        if not change.shards and (self._base is None or change.assets.keys() <= self._base.assets.keys()):
            raise nothing_written(self._store, change.skipped)
        known = {*change.schema, *(self._base.fields if self._base else ())}
        if unknown := sorted({*self._timed, *self._packer.intake.measured} - known):
            log.warning("`timed` or `stats` names %s, which no record has.", listing(unknown))

    def _check_open(self) -> None:
        if self._ended:
            raise InputError(f"This write to {self._store} {self._ended}. Open a new Writer.")


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


def _disown_all() -> None:
    """A forked child shares the open shard with its parent, and must neither write to it nor remove it."""
    for writer in _writers:
        writer._lock = threading.RLock()
        writer._end(writer._ended or _INHERITED)


os.register_at_fork(after_in_child=_disown_all)


def measured_fields(stats: Iterable[str], base: Manifest | None) -> set[str]:
    """The fields to keep statistics of, with those that an append inherits."""
    measured = field_names(stats)
    if base is not None:
        measured.update(base.stats)
        commit.check_statistics(base, base.schema, measured)
    return measured


def field_names(names: Iterable[str]) -> set[str]:
    """Field names, which may be given with their codec's suffix as in `write`."""
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in given):
        raise InputError(f"`timed` and `stats` take the names of fields, as in ['frames'], not {names!r}.")
    return {re.sub(r"(?i)\.(npy|jpe?g|png|mp4|flac)(\.gz)?$", "", plain_text(name)) for name in given}


def _check_continuation(base: Manifest | None, first: Sequence | None) -> None:
    if first is None:
        raise InputError("continue_sequence is set, but it has no sequence. Pass `sequence=`.")
    if base is not None:
        commit.check_continuation(base, first)


def _give_up(packer: Packer, transaction: Transaction, store: Store) -> None:
    log.warning("A Writer of %s was never closed, so nothing was committed. Use it in `with`.", store)
    transaction.abandon(packer.discard)
