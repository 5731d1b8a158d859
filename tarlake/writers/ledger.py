"""The sources that a dataset has been given, so that an append which is run again adds nothing twice."""

import os
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tarlake.errors import DamageError, InputError
from tarlake.manifests import versions
from tarlake.manifests.model import Manifest, Receipt
from tarlake.shards.checksums import checksum
from tarlake.storage.store import Store, protocol_of
from tarlake.workers import each
from tarlake.writers.inputs.sources import Source
from tarlake.writers.provenance import LISTED_SOURCES, Provenance

REPEAT = "--repeat (repeat=True in Python)"

_HASHED_BYTES = 16 << 20  # a write of no more notes what its files hold, which outlasts a change of time
_UNKNOWN = 0


class Mark(NamedTuple):
    """A source as it is now. `stamp` changes when it does, and is empty if its store does not tell."""

    place: int
    size: int = 0
    stamp: str = ""
    source: Source | None = None  # a part of `tarlake.write` is no file


class _Row(NamedTuple):
    """A source as it was written: a row of a receipt's table."""

    place: int
    size: int
    stamp: int
    content: int


class Ledger:
    """Compares sources with the receipts of a version.

    Attributes:
        met: The terms of each earlier write that had one of the sources asked about.
    """

    def __init__(self, store: Store) -> None:
        self.met: list[dict[str, Any]] = []
        self._store = store
        self._marks: dict[str, Mark] = {}
        self._files: dict[str, bytes] = {}
        self._histories: dict[str, tuple[Receipt, ...]] = {}

    def marks(self, sources: list[Source]) -> list[Mark]:
        unseen = [source for source in sources if source.store.url not in self._marks]
        threads = max((source.store.threads for source in unseen), default=1)
        real_path = cache(os.path.realpath)  # many files share a folder
        for source, stamp in zip(unseen, each(Source.stamp, unseen, threads)):
            place = _place(str(source), real_path)
            self._marks[source.store.url] = Mark(place, source.size, stamp, source)
        return [self._marks[source.store.url] for source in sources]

    def has(self, version: Manifest, marks: list[Mark]) -> list[bool]:
        """Whether the version has each source. Raises `InputError` for one that has changed since."""
        states = self.states(version, marks)
        if False in states:
            raise self.changed(marks[states.index(False)])
        return [state is not None for state in states]

    def states(self, version: Manifest, marks: list[Mark]) -> list[bool | None]:
        """For each source, whether it is as the version has it, or None if the version lacks it."""
        found = zip(marks, self._rows(version, marks))
        return [any(_is_same(mark, row) for row in rows) if rows else None for mark, rows in found]

    def changed(self, mark: Mark) -> InputError:
        return InputError(
            f"{mark.source} has another size or time than when it was written to {self._store}. Leave it "
            f"out, or write all again with --mode overwrite. If all that it holds is new, pass {REPEAT}."
        )

    def receipts(self, version: Manifest) -> tuple[Receipt, ...]:
        """Release 1 kept none, so those of its writes are made from what their commits tell."""
        if version.receipts is not None:
            return version.receipts
        if version.commit.id not in self._histories:
            self._histories[version.commit.id] = tuple(self._history(version))[::-1]
        return self._histories[version.commit.id]

    def _history(self, version: Manifest) -> Iterator[Receipt]:
        """From the latest write back, as far as the versions can be read."""
        while version.receipts is None:
            yield from _receipt_of_commit(version)
            if version.commit.mode != "append" or version.version == 1:
                return
            try:
                version = versions.read(self._store, version.version - 1)
            except (versions.ExpiredError, DamageError):
                return
        yield from reversed(version.receipts)

    def _rows(self, version: Manifest, marks: list[Mark]) -> list[list[_Row]]:
        places = np.sort(np.array([mark.place for mark in marks], np.uint64))
        found: dict[int, list[_Row]] = {}
        unlisted = 0
        for receipt in self.receipts(version) if marks else ():
            table = self._table(receipt)
            is_given = places.take(places.searchsorted(table[:, 0]), mode="clip") == table[:, 0]
            for row in table[is_given].tolist():
                found.setdefault(row[0], []).append(_Row(*row))
            if is_given.any():
                self.met.append(receipt.terms)
            if is_given[-1]:  # the sources run on into those that a commit of release 1 did not list
                unlisted += receipt.count - len(table)
        unknown = [mark for mark in marks if mark.place not in found]
        if unlisted and unknown:
            if len(unknown) != unlisted:
                raise InputError(
                    f"{self._store} has some of these sources from release 1 of tarlake, which noted only a "
                    f"write's first {LISTED_SOURCES}. So it is not known which are new. Name only those."
                )
            found |= {mark.place: [_Row(mark.place, mark.size, _UNKNOWN, _UNKNOWN)] for mark in unknown}
        return [found.get(mark.place, []) for mark in marks]

    def _table(self, receipt: Receipt) -> np.ndarray:
        file = receipt.file
        if file is not None and file.path not in self._files:
            self._files[file.path] = versions.read_checked(self._store, file)
        data = receipt.table if file is None else self._files[file.path]
        return np.frombuffer(data, "<u8").reshape(-1, len(_Row._fields))


def table_of(marks: list[Mark]) -> bytes:
    """The table of a write's receipt."""
    is_small = len(marks) <= LISTED_SOURCES and sum(mark.size for mark in marks) <= _HASHED_BYTES
    rows = [(mark.place, mark.size, _stamp(mark), _content(mark) if is_small else _UNKNOWN) for mark in marks]
    return np.array(rows, "<u8").tobytes()


def _place(url: str, real_path: Callable[[str], str] = os.path.realpath) -> int:
    if protocol_of(url) == "file":
        folder, _, name = url.rpartition("/")
        url = real_path(url) if os.path.islink(url) else f"{real_path(folder or '/').rstrip('/')}/{name}"
    return checksum(os.fsencode(url))


def _stamp(mark: Mark) -> int:
    text = mark.stamp
    if text.startswith('"'):  # an ETag, which stays if the same bytes are uploaded again
        text = text.partition(" ")[0]
    if not text and mark.source is not None:  # only its query could tell it from another file of its size
        text = mark.source.store.url
    return checksum(os.fsencode(text))


def _content(mark: Mark) -> int:
    if mark.source is None or not mark.source.store.is_local:
        return _UNKNOWN
    return checksum(mark.source.store.read(""))


def _is_same(mark: Mark, row: _Row) -> bool:
    if mark.size != row.size:
        return False
    if row.stamp in (_UNKNOWN, _stamp(mark)):
        return True
    return row.content != _UNKNOWN and row.content == _content(mark)


def _receipt_of_commit(version: Manifest) -> Iterator[Receipt]:
    try:
        origin = msgspec.convert(version.commit.provenance, Provenance)
        written = datetime.fromisoformat(version.commit.time).timestamp() + 1  # it is in whole seconds
    except (msgspec.ValidationError, ValueError):  # a `Writer`'s provenance has any form
        return
    rows = []
    for listed in origin["sources"]:
        url = listed["url"]
        stamp = _UNKNOWN
        if os.path.isfile(url) and os.path.getmtime(url) > written:
            stamp = checksum(b"changed")
        rows.append((_place(url), listed["bytes"], stamp, _UNKNOWN))
    terms = terms_of(origin, is_partial="max_games" in origin["options"])
    if rows:
        yield Receipt(terms, origin["source_count"], np.array(rows, "<u8").tobytes())


def terms_of(origin: Provenance, is_partial: bool) -> dict[str, Any]:
    """What a later write must share with this one, to count its sources as written.

    A write `is_partial` if its options may end it before its sources do.
    """
    return {"converter": origin["converter"], **(origin["options"] if is_partial else {})}
