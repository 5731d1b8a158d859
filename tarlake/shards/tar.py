"""POSIX tar headers, built directly: `tarfile` takes longer for one than tarlake does for a record."""

from functools import lru_cache

BLOCK = 512
END = bytes(2 * BLOCK)
PADDING = tuple(bytes(-size % BLOCK) for size in range(BLOCK))  # what follows a payload, by size % BLOCK
MAX_MEMBER_BYTES = 8**11 - 1  # what the header's eleven octal digits hold

_NAME_BYTES = 100
_FILE, _PAX = b"0", b"x"
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_MTIME = b"00000000000\0"
_AFTER_KIND = bytes(100) + b"ustar\x0000" + bytes(247)  # no link, the magic, and no names or devices
_FIXED_SUM = sum(_MODE_AND_OWNER + _MTIME + b" " * 8 + _AFTER_KIND)  # the checksum counts as spaces


@lru_cache(maxsize=8192)
def _after_name(size: int, name_length: int, name_sum: int, kind: bytes) -> bytes:
    """The rest of a header. Its checksum needs only the sum of the name's bytes, which many names share."""
    digits = b"%011o\0" % size
    total = _FIXED_SUM + name_sum + sum(digits) + kind[0]
    rest = b"%b%b%b%06o\0 %b%b" % (_MODE_AND_OWNER, digits, _MTIME, total, kind, _AFTER_KIND)
    return bytes(_NAME_BYTES - name_length) + rest


def _block(name: bytes, size: int, kind: bytes) -> bytes:
    return name + _after_name(size, len(name), sum(name), kind)


def header(name: str, size: int) -> bytes:
    """All that precedes a file's payload. A long or non-ASCII name goes into a PAX header."""
    if (length := len(name)) <= _NAME_BYTES and name.isascii():
        raw = name.encode()
        return raw + _after_name(size, length, sum(raw), _FILE)
    entry = b" path=%b\n" % name.encode()
    # An entry starts with its own length, digits included.
    length = len(entry) + len(str(len(entry) + len(str(len(entry)))))
    pax = b"%d%b" % (length, entry)
    fallback = name.encode("ascii", "replace")[:_NAME_BYTES].rstrip(b"/")
    padding = PADDING[len(pax) % BLOCK]
    return _block(b"PaxHeader", len(pax), _PAX) + pax + padding + _block(fallback, size, _FILE)
