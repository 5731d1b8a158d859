"""Where a write's records came from, as its commit tells it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tarlake.writers.inputs.sources import Source

_LISTED_SOURCES = 100  # a manifest is read whole by every reader


def provenance(converter: str, options: Mapping[str, Any], sources: list[Source]) -> dict[str, Any]:
    return {
        "converter": converter,
        "options": msgspec.to_builtins({name: value for name, value in options.items() if value is not None}),
        "source_count": len(sources),
        "sources": [{"url": str(file), "bytes": file.size} for file in sources[:_LISTED_SOURCES]],
    }
