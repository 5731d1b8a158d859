"""A PGN file, plain or compressed, as units of whole games."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from tarlake.errors import InputError
from tarlake.runs import Ints
from tarlake.shards.checksums import checksum
from tarlake.sizes import format_size
from tarlake.writers.chess.stretches import MAX_GAME, Scan, runs_of
from tarlake.writers.chess.units import RECORD_BYTES, Passage
from tarlake.writers.inputs import compression, decoding
from tarlake.writers.inputs.sources import Source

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


def check(source: Source) -> bool:
    """Refuse a file whose beginning shows no game. Gives whether it is plain: its bytes are its text."""
    with closing(compression.first_blocks(source, _HEAD)) as blocks:
        text, is_recoded = _text(source, blocks)
        head = next(text, b"")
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
    return not is_recoded and compression.compression_of(source.read(0, _MAGIC_BYTES)) is None


def plain_units(source: Source, scans: Iterable[Scan], first: int) -> Iterator[PgnUnit]:
    """Units of the scans of all a plain file's stretches. Keys count the games before."""
    games = 0
    for runs, is_stuck in scans:
        for start, boundaries, found in runs:
            yield PgnUnit(source, first + games, int(boundaries[-1]), start, boundaries, found, None)
            games += len(boundaries) - 1
        if is_stuck:
            raise _no_start(source, games)


def streamed_units(source: Source, first: int, most: int) -> Iterator[PgnUnit]:
    """Units of up to `most` sections, which carry their text, of a compressed or recoded file."""
    from tarlake.chess import sections

    reads: list[int] = []
    rest = b""
    games = 0
    for block in chain(_text(source, compression.blocks(source, reads.append))[0], [None]):
        data = rest + (block or b"")
        boundaries = sections.boundaries(data) if block is None else sections.certain_boundaries(data)
        for start, own, found in runs_of(data, boundaries, most):
            yield PgnUnit(source, first + games, sum(reads), 0, own, found, data[start : start + own[-1]])
            reads.clear()
            games += len(own) - 1
        rest = data[boundaries[-1] :]
        if len(rest) > MAX_GAME:
            raise _no_start(source, games)


def _text(source: Source, blocks: Iterator[bytes]) -> tuple[Iterator[bytes], bool]:
    """The blocks with ASCII as single bytes, and whether that took recoding."""
    head = next(blocks, b"")
    unmarked = next((name for name, sign in _UNMARKED.items() if sign.match(head)), None)
    if unmarked or head.startswith(_WIDE_BOMS):
        return map(str.encode, decoding.decode(source, chain([head], blocks), unmarked)), True
    return chain([head], blocks), False


def _no_start(source: Source, games: int) -> InputError:
    return InputError(
        f"{source} has over {format_size(MAX_GAME)} in which no game starts, after game {games:,}. "
        "Check that it is PGN, with each game's tags on lines of their own."
    )
