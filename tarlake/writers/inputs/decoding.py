"""A source's bytes as text, whichever way its editor saved it."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain

from tarlake.errors import InputError
from tarlake.writers.inputs.sources import Source

MAX_ROW = 128 << 20  # characters; a line or a row is parsed whole

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an office document, not text. Extract its text",
    b"%PDF-": "a PDF, not text. Extract its text",
    b"PAR1\x15": "Parquet, not text. Store it uncompressed, with a name that ends in .parquet",
    b"\xd0\xcf\x11\xe0": "an office document, not text. Save it as text or CSV",
    b"{\\rtf1": "rich text (RTF), whose markup would be taken for words. Save it as plain text",
    b"ARROW1\0": "an Arrow table, not text. Save it as Parquet",
    b"\x93NUMPY": "an array, not text. Use `tarlake write array`",
}
_MOST_NULS = 0.01  # of a block: real text has a stray one, but UTF-16 without a BOM is valid UTF-8 too
_STRAY_NULS = 2
_HALF_PAIRS = "tarlake-half-pairs"


class BadRow(Exception):
    """What is wrong at a line of a text, as the rest of a sentence. The caller knows the file."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(fault)
        self.line = line


def _replace_half_pair(error: UnicodeError) -> tuple[str, int]:
    """In UTF-16, half of a surrogate pair is text that was cut inside an emoji, and no sign of damage."""
    if isinstance(error, UnicodeDecodeError) and "utf-16" in error.encoding and "illegal" in error.reason:
        return "\ufffd", error.start + 2
    raise error


codecs.register_error(_HALF_PAIRS, _replace_half_pair)


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(
            f"The encoding {encoding!r} is unknown. Give --encoding one such as utf-8, cp1252 or utf-16-le."
        ) from None


def encoding_of(head: bytes, given: str | None) -> str:
    """That of a file which begins with `head`: a BOM overrules what is given."""
    return next((name for bom, name in _BOMS.items() if head.startswith(bom)), given or "utf-8")


def excerpt(data: bytes, encoding: str) -> str:
    """As `decode` would give it, of bytes that may begin or end inside a character."""
    return io.IncrementalNewlineDecoder(None, translate=True).decode(data.decode(encoding, "ignore"), True)


def decode(source: Source, blocks: Iterable[bytes], encoding: str | None, start: int = 0) -> Iterator[str]:
    """The text from byte `start` on in non-empty blocks, with LF for CRLF and CR, and without a BOM."""
    blocks = iter(blocks)
    head = next(blocks, b"")
    opening = b"" if start else head
    for magic, kind in _NOT_TEXT.items():
        if opening.startswith(magic):
            raise InputError(f"{source} is {kind}, or leave it out.")
    bom = next((bom for bom in _BOMS if opening.startswith(bom)), b"")
    encoding = encoding_of(opening, encoding)
    decoder = codecs.getincrementaldecoder(encoding)(
        _HALF_PAIRS if encoding.startswith("utf-16") else "strict"
    )
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    end = start + len(bom)
    for block in chain([head[len(bom) :]], blocks, [None]):
        data = block or b""
        end += len(data)
        try:
            text = decoder.decode(data, final=block is None)
        except UnicodeDecodeError as error:
            offset = end - len(error.object) + error.start
            if block is None:
                raise InputError(
                    f"{source} ends in the middle of a {encoding} character, at byte {offset:,}. "
                    "Copy it again if it was cut, or else name its encoding with --encoding."
                ) from None
            raise _undecodable(source, encoding, f"0x{error.object[error.start]:02x}", offset) from None
        except UnicodeError as error:
            raise InputError(f"{source} is not {encoding}: {error}. Check --encoding.") from None
        if "\0" in text and _is_dense(text.count("\0"), len(text)):
            raise _undecodable(source, encoding, "the first of many NULs", end - len(data) + data.find(0))
        if text := newlines.decode(text, final=block is None):
            yield text


def as_utf8(data: bytes) -> bytes:
    """A whole file that is in UTF-8 or has a BOM, as UTF-8 without one. Raises `UnicodeDecodeError`."""
    return data.decode(encoding_of(data, None), _HALF_PAIRS).removeprefix("\ufeff").encode()


def lines(text: Iterable[str]) -> Iterator[str]:
    """The lines of the blocks that `decode` gives, each ending in LF."""
    started: list[str] = []
    count = 0
    for block in text:
        *whole, rest = block.split("\n")  # not `splitlines`: a value may hold U+2028 and others
        if whole:
            whole[0] = "".join([*started, whole[0]])
            started.clear()
            count += len(whole)
            yield from (f"{line}\n" for line in whole)
        started.append(rest)
        if sum(map(len, started)) > MAX_ROW:
            raise too_long(count + 1)
    if any(started):
        yield "".join([*started, "\n"])


def too_long(line: int) -> BadRow:
    return BadRow(line, f"has a row of over {MAX_ROW:,} characters. Split it.")


def _is_dense(nuls: int, characters: int) -> bool:
    return nuls > max(_STRAY_NULS, _MOST_NULS * characters) or 2 * nuls >= characters


def _undecodable(source: Source, encoding: str, what: str, offset: int) -> InputError:
    return InputError(
        f"{source} is not {encoding} text: it has {what} at byte {offset:,}. If it is text, name its "
        "encoding with --encoding, such as cp1252, latin-1 or utf-16-le."
    )
