"""Opens a Parquet source, so that it is read a page at a time and its faults name it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from tarlake.errors import InputError
from tarlake.writers.inputs.sources import Source

_PAGE_BUFFER = 1 << 20


@contextmanager
def opened(source: Source, on_read: Callable[[int], None] = lambda size: None) -> Iterator[pq.ParquetFile]:
    with source.open(on_read) as file:
        try:
            yield pq.ParquetFile(
                file, pre_buffer=False, buffer_size=_PAGE_BUFFER, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(". ")
            raise InputError(f"{source} is cut, damaged or not Parquet ({reason}). Copy it again.") from None


def is_text(kind: pa.DataType, also: tuple[str, ...] = ()) -> bool:
    """Whether a column holds strings, or a type that is `also` named, in any of Arrow's layouts."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", *also)
