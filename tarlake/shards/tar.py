"""POSIX tar headers, built directly: `tarfile` takes longer for one than tarlake does for a record."""

from functools import lru_cache

BLOCK = 512
END = bytes(2 * BLOCK)
MAX_MEMBER_BYTES = 8**11 - 1  # what the header's eleven octal digits hold

_NAME_BYTES = 100
_FILE, _PAX = b"0", b"x"
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_MTIME = b"00000000000\0"
_CHECKSUM_AS_SPACES = 8 * ord(" ")


@lru_cache(maxsize=4096)
def _template(size: int, kind: bytes) -> tuple[bytes, int]:
    """A header with slots for the name and the checksum, and the sum of its other bytes."""
    before = b"%b%011o\0%b" % (_MODE_AND_OWNER, size, _MTIME)
    after = (kind + bytes(100) + b"ustar\x0000").ljust(BLOCK - _NAME_BYTES - len(before) - 8, b"\0")
    return b"%b" + before + b"%06o\0 " + after, sum(before) + sum(after) + _CHECKSUM_AS_SPACES


def _block(name: bytes, size: int, kind: bytes) -> bytes:
    template, rest = _template(size, kind)
    return template % (name.ljust(_NAME_BYTES, b"\0"), rest + sum(name))


def header(name: str, size: int) -> bytes:
    """All that precedes a file's payload. A long or non-ASCII name goes into a PAX header."""
    if len(name) <= _NAME_BYTES and name.isascii():
        return _block(name.encode(), size, _FILE)
    entry = b" path=%b\n" % name.encode()
    # An entry starts with its own length, digits included.
    length = len(entry) + len(str(len(entry) + len(str(len(entry)))))
    pax = b"%d%b" % (length, entry)
    fallback = name.encode("ascii", "replace")[:_NAME_BYTES].rstrip(b"/")
    return _block(b"PaxHeader", len(pax), _PAX) + pax + padding(len(pax)) + _block(fallback, size, _FILE)


def padding(size: int) -> bytes:
    """The zeros that fill the last block of a payload."""
    return bytes(-size % BLOCK)
