"""XXH3 checksums: 64 bits for each piece of a member, 128 bits for a whole file."""

from xxhash import xxh3_64
from xxhash import xxh3_64_intdigest as checksum
from xxhash import xxh3_128 as FileHasher
from xxhash import xxh3_128_hexdigest as file_hash

__all__ = ["PIECE", "FileHasher", "checksum", "file_hash", "piece_checksums"]

PIECE = 64 << 10


def piece_checksums(head: bytes, body: bytes | memoryview) -> list[int]:
    """The checksum of each piece of `head + body`, where `head` is shorter than a piece."""
    first = PIECE - len(head)
    if len(body) <= first:
        return [checksum(head + body)] if head or len(body) else []
    view = memoryview(body)
    rest = [checksum(view[start : start + PIECE]) for start in range(first, len(view), PIECE)]
    hasher = xxh3_64(head)
    hasher.update(view[:first])
    return [hasher.intdigest(), *rest]
