import pytest

from tarlake import InputError
from tarlake.sizes import format_size, parse_size


@pytest.mark.parametrize(
    ("value", "size"),
    [(7, 7), (1e9, 10**9), ("7", 7), ("256MB", 256 << 20), (" 1.5 gib ", 3 << 29), ("2k", 2048)],
)
def test_a_size_is_a_number_or_text_in_powers_of_1024(value, size):
    assert parse_size("shard_size", value) == size


@pytest.mark.parametrize("value", [0, -1, 1.5, True, None, float("inf"), "", "MB", "-1KB", "1,000", "0.1"])
def test_anything_else_is_refused_by_the_name_of_its_argument(value):
    with pytest.raises(InputError, match="shard_size"):
        parse_size("shard_size", value)


def test_a_size_is_shown_in_the_largest_unit_that_it_rounds_to():
    sizes = [0, 1023, 1024, 3 << 19, (1 << 20) - 1]
    assert list(map(format_size, sizes)) == ["0 B", "1023 B", "1.0 KB", "1.5 MB", "1.0 MB"]
