"""A PGN file, plain or compressed, as units of whole games."""

import codecs
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from tarlake.chess import sections
from tarlake.errors import InputError
from tarlake.runs import Ints
from tarlake.shards.checksums import checksum
from tarlake.sizes import format_size
from tarlake.writers.chess.records import RECORD_BYTES, Passage
from tarlake.writers.inputs import compression, decoding
from tarlake.writers.inputs.sources import Source

MAX_GAME = 16 << 20

_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNMARKED = {  # without a BOM, PGN still begins in ASCII
    "utf-16-le": re.compile(rb"([\t-~]\0){8}"),
    "utf-16-be": re.compile(rb"(\0[\t-~]){8}"),
}
_PACKED = {b"PK\x03\x04": "a zip archive", b"7z\xbc\xaf": "a 7z archive", b"PAR1": "compressed Parquet"}
_HEAD = 128 << 10
_MAGIC_BYTES = 16
_TAR_MAGIC = slice(257, 262)
# A tag, or a first move that follows its number or begins a line.
_SIGN_OF_PGN = re.compile(
    rb'\[ ?[A-Za-z][A-Za-z0-9_]{0,40} {0,9}"'
    rb"|(\b1\.\s{0,9}|(\A|[\r\n\xbf]) {0,9})(N|[a-h]2|N?[bg]1)?-?[a-h][34]\b"
)
# A JSON object, or a header of names of which one is that of the moves.
_SIGN_OF_TABLE = re.compile(
    rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:'
    rb'|(sep=.\s+)?(?=[\w" -]*[,;\t])([\w" -]*[,;\t])*[ "]*(pgn|moves|movetext|an)"?[,;\t\r\n]',
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class PgnUnit:
    """Sections, numbered from `first`. They are `data`, or else the source's bytes from `start` on."""

    source: Source
    first: int
    work: int
    start: int
    boundaries: Ints
    checksum: int
    data: bytes | None

    @property
    def count(self) -> int:
        return len(self.boundaries) - 1

    @property
    def size(self) -> int:
        return self.count * RECORD_BYTES

    def passages(self) -> Iterator[Passage]:
        stop = self.start + int(self.boundaries[-1])
        data = self.source.store.read_range("", self.start, stop) if self.data is None else self.data
        if checksum(data) != self.checksum:
            raise InputError(f"{self.source} changed while it was read. Write again once it is whole.")
        yield Passage(self.first, data, self.boundaries, {})


def check(source: Source) -> None:
    """Refuse a file whose beginning shows no game."""
    with closing(compression.first_blocks(source, _HEAD)) as blocks:
        head = next(_text(source, blocks)[0], b"")
    kinds = [kind for magic, kind in _PACKED.items() if head.startswith(magic)]
    if kinds or head[_TAR_MAGIC] == b"ustar":
        raise InputError(f"{source} is {[*kinds, 'a tar archive'][0]}, not PGN. Unpack it first.")
    if _SIGN_OF_TABLE.match(head.removeprefix(codecs.BOM_UTF8)):
        raise InputError(
            f"{source} is JSON or CSV, not PGN. Export its games as PGN, or as Parquet with the columns "
            "'pgn' and 'result'."
        )
    if head.count(0) > len(head) // 4 or not _SIGN_OF_PGN.search(head):
        raise InputError(
            f'{source} is not PGN: it begins with no tag such as [Event "?"] and no move such as 1. e4. '
            "Check the path, or export the games as PGN."
        )


def units(source: Source, first: int, most: int) -> Iterator[PgnUnit]:
    """Units of up to `most` sections. The file is read to its end, since keys count the games before."""
    reads: list[int] = []
    is_compressed = compression.compression_of(source.read(0, _MAGIC_BYTES)) is not None
    blocks, is_recoded = _text(source, compression.blocks(source, reads.append))
    offset = 0
    for data, boundaries in _runs(source, blocks):
        for at in range(0, len(boundaries) - 1, most):
            own = boundaries[at : at + most + 1]
            start, stop = int(own[0]), int(own[-1])
            carried = data[start:stop] if is_compressed or is_recoded else None
            work = stop - start if carried is None else sum(reads)
            reads.clear()
            found = checksum(memoryview(data)[start:stop])
            yield PgnUnit(source, first, work, offset + start, own - start, found, carried)
            first += len(own) - 1
        offset += int(boundaries[-1])


def _text(source: Source, blocks: Iterator[bytes]) -> tuple[Iterator[bytes], bool]:
    """The blocks with ASCII as single bytes, and whether that took recoding."""
    head = next(blocks, b"")
    unmarked = next((name for name, sign in _UNMARKED.items() if sign.match(head)), None)
    if unmarked or head.startswith(_WIDE_BOMS):
        return map(str.encode, decoding.decode(source, chain([head], blocks), unmarked)), True
    return chain([head], blocks), False


def _runs(source: Source, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, Ints]]:
    """Text, and the boundaries of whole sections in it. The next run starts at the last of them."""
    rest, games = b"", 0
    for block in blocks:
        data = rest + block
        boundaries = sections.boundaries(data)
        boundaries = boundaries[boundaries <= max(len(data) - sections.LOOKAHEAD, 0)]
        yield data, boundaries
        rest, games = data[boundaries[-1] :], games + len(boundaries) - 1
        if len(rest) > MAX_GAME:
            raise InputError(
                f"{source} has over {format_size(MAX_GAME)} in which no game starts, after game {games:,}. "
                "Check that it is PGN, with each game's tags on lines of their own."
            )
    yield rest, sections.boundaries(rest)
