"""A data lake of WebDataset tar shards: write with `Writer`, read with `open`."""

import importlib
from typing import TYPE_CHECKING, Any

from tarlake.errors import CommitUnknownError, DamageError, InputError, StorageError, TarlakeError
from tarlake.release import RELEASE as __version__

if TYPE_CHECKING:
    from tarlake.writers.writer import Writer

__all__ = [
    "CommitUnknownError",
    "DamageError",
    "InputError",
    "StorageError",
    "TarlakeError",
    "Writer",
    "__version__",
]

# Imported on first use: torch takes seconds to load, and pyarrow longer than `tarlake info` may.
_HOMES = {
    "Writer": "writers.writer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tarlake' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tarlake.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
