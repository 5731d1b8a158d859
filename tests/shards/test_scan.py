"""The tar reader, against `tarfile` and on bytes that no tool would write."""

import io
import itertools
import tarfile
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarlake.shards import scan
from tarlake.shards.scan import Scanner, TarFault
from tests.support.foreign import entry, tar_bytes

SOUND = tar_bytes(
    [("a.txt", b"first"), entry("d", tarfile.DIRTYPE), ("é" * 90 + ".bin", bytes(700)), ("b.txt", b"")]
)
SOUND_GNU = tar_bytes([("x" * 150 + ".txt", b"long"), ("b.cls", b"1")], tarfile.GNU_FORMAT)


def scanned(data, block=1000):
    scanner = Scanner(data[at : at + block] for at in range(0, len(data), block))
    return [(member.name, member.offset, scanner.read(member.size)) for member in scanner], scanner


def by_tarfile(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return [
            (one.name, one.offset_data, archive.extractfile(one).read()) for one in archive if one.isreg()
        ]


def patched(data, at, value):
    """With `value` at `at`, and the checksum of that block mended, as if it were a header."""
    data, start = bytearray(data), at - at % 512
    data[at : at + len(value)] = value
    data[start + 148 : start + 156] = b" " * 8
    data[start + 148 : start + 156] = b"%06o\0 " % sum(data[start : start + 512])
    return bytes(data)


PARTS = st.text("ab.é_ \udce9", min_size=1, max_size=45)


@given(
    members=st.lists(
        st.tuples(st.lists(PARTS, min_size=1, max_size=2).map("/".join), st.binary(max_size=1100))
    ),
    format=st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    block=st.integers(100, 3000),
)
@settings(max_examples=60)
def test_names_offsets_and_bytes_are_those_of_tarfile(members, format, block):
    data = tar_bytes(members, format)
    found, scanner = scanned(data, block)
    assert found == by_tarfile(data)
    assert (scanner.is_closed, scanner.position, scanner.skipped) == (True, len(data), {})


@given(
    data=st.sampled_from([SOUND, SOUND_GNU]),
    changes=st.lists(
        st.tuples(
            st.integers(0, 7),
            st.sampled_from([0, 2, 99, 124, 125, 130, 156, 257, 345]),
            st.binary(min_size=1, max_size=12) | st.sampled_from([*b"x g L K S 1 5 \x80 7777 -1".split()]),
            st.booleans(),
        ),
        max_size=4,
    ),
    end=st.integers(0, 6000),
)
@settings(max_examples=600)
def test_any_bytes_give_members_that_lie_in_the_file_or_a_clear_error(data, changes, end):
    for block, place, value, mended in changes:
        at = 512 * block + place
        data = patched(data, at, value) if mended else data[:at] + value + data[at + len(value) :]
    try:
        found, scanner = scanned(data[:end])
    except TarFault:
        return
    assert scanner.position == end
    assert all(data[:end][offset : offset + len(payload)] == payload for _, offset, payload in found)


def test_a_cut_anywhere_is_an_error_or_lacks_the_end_marker():
    last = by_tarfile(SOUND)[-1][1]
    for end in range(1, last + 512, 7):
        if end % 512:
            with pytest.raises(TarFault, match=r"is cut short|is not a tar"):
                scanned(SOUND[:end])
    assert not scanned(SOUND[:1024])[1].is_closed
    for end, inside in ((512, "'a.txt'"), (2560, "a header")):  # before a payload, and after a PAX header
        with pytest.raises(TarFault, match=f"ends at byte {end:,}, in the middle of {inside}"):
            scanned(SOUND[:end])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (patched(SOUND, 124, b"77777777777"), "cut short"),
        (patched(SOUND, 124, b"\x80" + b"\x7f" * 11), "cut short"),
        (patched(SOUND, 124, b"\xff" * 12), "size is not a number"),
        (patched(SOUND, 124, b"-0000000001"), "size is not a number"),
        (patched(SOUND_GNU, 124, b"77777777777"), "the limit is 1,048,576"),
        (tar_bytes([entry("a.txt", tarfile.REGTYPE, pax_headers={"size": "-512"})]), "malformed"),
        (tar_bytes([entry("a.txt", tarfile.REGTYPE, pax_headers={"size": "9" * 5000})]), "malformed"),
        (tar_bytes({"x" * 5000 + ".txt": b""}), "the limit is 4,096"),
        (SOUND[:1030] + b"?" + SOUND[1031:], "bad header at byte 1,024"),
        (b"<html>Access denied</html>" * 40, "is not a tar"),
    ],
    ids=range(10),
)
def test_an_absurd_header_is_refused(data, message):
    with pytest.raises(TarFault, match=message):
        scanned(data)


def test_a_member_of_any_size_is_passed_in_bounded_memory():
    size, block = 9 << 30, bytes(1 << 20)
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        header = entry("big.bin", tarfile.REGTYPE, size=size).tobuf(format)
        tracemalloc.start()
        members = list(Scanner(itertools.chain([header], itertools.repeat(block, size >> 20), [SOUND])))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert members[:2] == [("big.bin", len(header), size), ("a.txt", len(header) + size + 512, 5)]
        assert peak < scan.MAX_EXTENDED_BYTES


def test_a_chain_of_extended_headers_needs_no_recursion():
    assert scanned(SOUND_GNU[:1024] * 3000 + SOUND_GNU)[0][0][2] == b"long"


def test_the_oldest_format_and_its_signed_checksum_are_read():
    data = bytearray(patched(tar_bytes({"é.txt": b"old"}, tarfile.GNU_FORMAT), 257, bytes(8)))
    data[148:154] = b"%06o" % (int(data[148:154], 8) - 2 * 256)
    assert scanned(bytes(data))[0] == by_tarfile(bytes(data)) == [("é.txt", 512, b"old")]
