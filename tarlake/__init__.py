"""A data lake of WebDataset tar shards: write with `Writer`, read with `open`."""

import importlib
from typing import TYPE_CHECKING, Any

from tarlake.errors import CommitUnknownError, DamageError, InputError, StorageError, TarlakeError
from tarlake.release import RELEASE as __version__

if TYPE_CHECKING:
    from tarlake import transforms
    from tarlake.lake.annotate import annotate
    from tarlake.lake.compact import compact
    from tarlake.lake.copy import copy
    from tarlake.lake.delete import delete
    from tarlake.lake.restore import restore
    from tarlake.lake.tags import tag, untag
    from tarlake.readers.dataset import Dataset, open
    from tarlake.readers.streams.mix import mix
    from tarlake.readers.streams.stream import Stream
    from tarlake.readers.streams.zip import zip
    from tarlake.writers.custom import write
    from tarlake.writers.writer import Writer

__all__ = [
    "CommitUnknownError",
    "DamageError",
    "Dataset",
    "InputError",
    "StorageError",
    "Stream",
    "TarlakeError",
    "Writer",
    "__version__",
    "annotate",
    "compact",
    "copy",
    "delete",
    "mix",
    "open",
    "restore",
    "tag",
    "transforms",
    "untag",
    "write",
    "zip",
]

# Imported on first use: torch takes seconds to load, and pyarrow longer than `tarlake info` may.
_HOMES = {
    "Dataset": "readers.dataset",
    "Stream": "readers.streams.stream",
    "Writer": "writers.writer",
    "annotate": "lake.annotate",
    "compact": "lake.compact",
    "copy": "lake.copy",
    "delete": "lake.delete",
    "mix": "readers.streams.mix",
    "open": "readers.dataset",
    "restore": "lake.restore",
    "tag": "lake.tags",
    "untag": "lake.tags",
    "write": "writers.custom",
    "zip": "readers.streams.zip",
}


def __getattr__(name: str) -> Any:
    if name == "transforms":
        return importlib.import_module("tarlake.transforms")
    if name not in _HOMES:
        raise AttributeError(f"module 'tarlake' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tarlake.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
