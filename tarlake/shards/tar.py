"""POSIX tar headers, built directly: `tarfile` takes longer for one than tarlake does for a record."""

from functools import lru_cache
from itertools import accumulate, repeat
from zlib import adler32

BLOCK = 512
END = bytes(2 * BLOCK)
PADDING = tuple(bytes(-size % BLOCK) for size in range(BLOCK))  # what follows a payload, by size % BLOCK
MAX_MEMBER_BYTES = 8**11 - 1  # what the header's eleven octal digits hold
NAME_BYTES = 100  # the longest name that needs no PAX header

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
    return bytes(NAME_BYTES - name_length) + rest


def _block(name: bytes, size: int, kind: bytes) -> bytes:
    return name + _after_name(size, len(name), sum(name), kind)


def are_plain(names: list[str]) -> bool:
    """Whether each fits one header."""
    return max(map(len, names)) <= NAME_BYTES and "".join(names).isascii()


def joined(names: list[str], contents: list[bytes], start: int) -> tuple[bytes, list[int]]:
    """Whole members with plain names, and where each content lies if the first header does at `start`."""
    raw, sizes = list(map(str.encode, names)), list(map(len, contents))
    # The low half of Adler-32 is the sum of the bytes, in a third of the time that `sum` takes.
    sums = [adler32(name, 0) & 0xFFFF for name in raw]
    parts = raw * 4
    parts[0::4], parts[1::4] = raw, map(_after_name, sizes, map(len, raw), sums, repeat(_FILE))
    parts[2::4], parts[3::4] = contents, [PADDING[size % BLOCK] for size in sizes]
    steps = [BLOCK + size + -size % BLOCK for size in sizes[:-1]]
    return b"".join(parts), list(accumulate(steps, initial=start + BLOCK))


def header(name: str, size: int) -> bytes:
    """All that precedes a file's payload. A long or non-ASCII name goes into a PAX header."""
    if len(name) <= NAME_BYTES and name.isascii():
        return _block(name.encode(), size, _FILE)
    entry = b" path=%b\n" % name.encode()
    # An entry starts with its own length, digits included.
    length = len(entry) + len(str(len(entry) + len(str(len(entry)))))
    pax = b"%d%b" % (length, entry)
    fallback = name.encode("ascii", "replace")[:NAME_BYTES].rstrip(b"/")
    padding = PADDING[len(pax) % BLOCK]
    return _block(b"PaxHeader", len(pax), _PAX) + pax + padding + _block(fallback, size, _FILE)
