"""What each kind of picture is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tarlake.manifests import versions
from tarlake.manifests.schema import MetaValue
from tarlake.markup import Html
from tarlake.preview.arrays import Array
from tarlake.preview.members import Member
from tarlake.readers.views.snapshot import Snapshot
from tarlake.shards.checksums import checksum
from tarlake.text import tokenizers
from tarlake.well import stored


class Assets:
    """The assets that help to draw, each read once if at all. One that the version lacks is None."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @cached_property
    def tokenizer(self) -> tokenizers.Tokenizer | None:
        content = self._read(tokenizers.ASSET)
        return None if content is None else tokenizers.load(content)

    @cached_property
    def well(self) -> stored.Description | None:
        content = self._read(stored.ASSET)
        return None if content is None else stored.describe(content)

    def _read(self, name: str) -> bytes | None:
        file = self._snapshot.manifest.assets.get(name)
        return None if file is None else versions.read_checked(self._snapshot.store, file)


@dataclass(frozen=True)
class Subject:
    """A member, or one array of it."""

    member: Member
    array: Array | None
    metadata: Mapping[str, MetaValue]
    assets: Assets

    @property
    def seed(self) -> int:
        """For a mask: the same on every page, and another for each record."""
        return checksum(self.member.key.encode()) >> 1

    def numbers(self, *ranks: int) -> Array | None:
        """The array, if it has one of these ranks and holds some numbers."""
        array = self.array
        fits = array is not None and len(array.shape) in ranks and array.dtype.kind in "biufc" and array.size
        return array if fits else None


@dataclass(frozen=True)
class Figure:
    """One value for a terminal (`lines`), a page (`markup`) and programs (`value`, which is plain JSON).

    `notes` say what is drawn and what is left out. All but `markup` is raw text, for the printer to escape.
    """

    kind: str
    lines: Sequence[str]
    markup: Html
    notes: Sequence[str] = ()
    value: Any = None


def first_of(shown: int, total: int, noun: str) -> list[str]:
    """The note on a cut, if there is one."""
    return [f"The first {shown:,} of {total:,} {noun}."] if shown < total else []
