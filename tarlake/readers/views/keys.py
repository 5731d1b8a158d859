"""Records' keys: as a batch gives them, and as a way to find a record."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints
from tarlake.shards.checksums import checksum


class Texts(Sequence[str]):
    """Strings that are decoded only if they are looked at. Equal to, and pickled as, a list of them."""

    __slots__ = ("_slots", "_starts", "_text")

    def __init__(self, text: NDArray[Any], starts: Ints, slots: Ints) -> None:
        self._text, self._starts, self._slots = text, starts, slots

    def __len__(self) -> int:
        return len(self._slots)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> "Texts": ...
    def __getitem__(self, place: int | slice) -> "str | Texts":
        if isinstance(place, slice):
            return Texts(self._text, self._starts, self._slots[place])
        return self.of_slot(self._slots[place])

    def of_slot(self, slot: int) -> str:
        """The text of any record that the table held when this was made."""
        return str(self._text.data[self._starts[slot] : self._starts[slot + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        text, bounds = self._text.data, zip(*(self._starts[self._slots + at].tolist() for at in (0, 1)))
        return (str(text[start:stop], "utf-8") for start, stop in bounds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Texts | list | tuple) and list(self) == list(other)

    def __add__(self, other: Sequence[str]) -> list[str]:
        return [*self, *other]

    def __radd__(self, other: Sequence[str]) -> list[str]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return repr(list(self))


class KeyFinder:
    """A hash of every key of a version, in 16 bytes a record. Making one scans the index."""

    def __init__(self, snapshot: Snapshot) -> None:
        def hashes(shard: int, columns: dict[str, Any]) -> NDArray[np.uint64]:
            keys = columns["key"].cast("binary").to_pylist()
            return np.fromiter(map(checksum, keys), np.uint64, len(keys))

        found = np.concatenate(snapshot.scan(range(len(snapshot.manifest.shards)), ["key"], hashes))
        self._records = np.argsort(found, kind="stable")
        self._hashes = found[self._records]

    def candidates(self, key: str) -> Ints:
        """The records that may have this key. Their keys must still be compared with it."""
        wanted = np.uint64(checksum(key.encode(errors="replace")))
        return self._records[self._hashes.searchsorted(wanted) : self._hashes.searchsorted(wanted, "right")]


_finders: weakref.WeakKeyDictionary[Snapshot, KeyFinder] = weakref.WeakKeyDictionary()


def finder_of(snapshot: Snapshot) -> KeyFinder:
    """The one finder of an open version, which all of its views share."""
    if snapshot not in _finders:
        _finders[snapshot] = KeyFinder(snapshot)
    return _finders[snapshot]
