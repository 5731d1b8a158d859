"""Giving the entries of a mapping the names that users chose with `rename`."""

from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")


def relabelled(entries: Mapping[str, Value], labels: Mapping[str, str]) -> dict[str, Value]:
    """In the same order. An entry whose own name has been given to another is left out."""
    hidden = set(labels.values()) - labels.keys()
    return {labels.get(name, name): value for name, value in entries.items() if name not in hidden}
