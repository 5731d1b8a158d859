"""Transforms to `map` over a stream. Each also takes one example, or with `.batch()` a batch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarlake.transforms.config import from_config
    from tarlake.transforms.text import NextToken

__all__ = ["NextToken", "from_config"]

# Imported on first use, so that nobody pays for another modality's packages.
_HOMES = {"NextToken": "text", "from_config": "config"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
