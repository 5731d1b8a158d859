"""Where a write's records came from, as its commit tells it."""

from collections.abc import Mapping
from typing import Any, TypedDict

import msgspec

from tarlake.writers.inputs.sources import Source

LISTED_SOURCES = 100  # a manifest is read whole by every reader


class _Listed(TypedDict):
    url: str
    bytes: int


class Provenance(TypedDict):
    converter: str
    options: dict[str, Any]
    source_count: int
    sources: list[_Listed]


def provenance(converter: str, options: Mapping[str, Any], sources: list[Source]) -> Provenance:
    given = {name: value for name, value in options.items() if value is not None}
    return {
        "converter": converter,
        "options": msgspec.json.decode(msgspec.json.encode(given)),
        "source_count": len(sources),
        "sources": [{"url": str(file), "bytes": file.size} for file in sources[:LISTED_SOURCES]],
    }
