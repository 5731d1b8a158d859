import io
import tarfile

from hypothesis import example, given
from hypothesis import strategies as st

from tarlake.shards import tar

SIZES = st.integers(0, 8**11 - 1)


@given(st.text("abcXYZ019%._-", min_size=1, max_size=100), SIZES)
@example("z" * 100, 8**11 - 1)
def test_a_plain_header_is_the_one_that_tarfile_writes(name, size):
    expected = tarfile.TarInfo(name)
    expected.size = size
    assert tar.header(name, size) == expected.tobuf(tarfile.USTAR_FORMAT)


def test_long_and_non_ascii_names_of_every_length_are_read_back():
    names = [f"{first}/{'x' * length}.txt" for first in ("e", "é") for length in range(1100)]
    archive = b"".join(tar.header(name, 1) + b"!" + tar.PADDING[1] for name in names) + tar.END
    with tarfile.open(fileobj=io.BytesIO(archive)) as file:
        assert [(member.name, file.extractfile(member).read()) for member in file] == [
            (n, b"!") for n in names
        ]


@given(
    st.lists(st.tuples(st.text("az~09._", min_size=1, max_size=100), st.binary(max_size=1100)), min_size=1)
)
@example([("~" * 100, b""), ("a", bytes(512)), ("b", bytes(513))])
def test_joined_members_are_those_that_tarfile_writes(members):
    expected, offsets = b"", []
    for name, content in members:
        header = tarfile.TarInfo(name)
        header.size = len(content)
        expected += header.tobuf(tarfile.USTAR_FORMAT)
        offsets.append(2048 + len(expected))
        expected += content + bytes(-len(content) % 512)
    assert tar.joined(*map(list, zip(*members)), 2048) == (expected, offsets)
