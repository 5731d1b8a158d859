"""What is decoded: a converter's source, or the bytes of a field."""

import io
from dataclasses import dataclass
from typing import IO, Protocol


class File(Protocol):
    """Its `str` names it in a message."""

    @property
    def size(self) -> int: ...

    @property
    def suffix(self) -> str:
        """In lower case, with its dot."""

    def open(self, *, span: range | None = None) -> IO[bytes]:
        """Seekable. `span` has the bytes that are to pass for the whole file."""


@dataclass(frozen=True)
class Held:
    """A file in memory."""

    data: bytes
    suffix: str

    def __str__(self) -> str:
        return "the file"

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self, *, span: range | None = None) -> IO[bytes]:
        return io.BufferedReader(io.BytesIO(self.data if span is None else self.data[span.start : span.stop]))
