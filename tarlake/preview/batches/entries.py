"""What a stream gave, as arrays and lists by name, and one example's part of each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.shards import codecs
from tarlake.tensors import copy_to_array


@dataclass(frozen=True)
class Entries:
    """`forms` has each entry's type and shape as the model gets it. `size` counts the examples."""

    values: dict[str, Any]
    forms: dict[str, str]
    size: int

    @classmethod
    def of(cls, batch: Any) -> "Entries":
        """The last `map_batch` may have given anything. The parts of a tuple are named by their places."""
        given = dict(_named("", batch))
        values = {name: _plain(value) for name, value in given.items()}
        sizes = [_count(values[name]) for name in ("__index__", *values) if name in values]
        size = next((size for size in sizes if size is not None), 0)
        return cls(values, {name: _form(value) for name, value in given.items()}, size)

    def example(self, row: int) -> dict[str, Any]:
        """The entries that have a row for each example. Padding that a `<field>_length` tells is cut off."""
        own = {name: value[row] for name, value in self.values.items() if _count(value) == self.size}
        for name in list(own):
            length = own.get(name + LENGTH)
            if not isinstance(length, np.integer):
                continue
            if isinstance(own[name], np.ndarray) and own[name].ndim:
                own[name] = own[name][:length]
            elif not length:
                own[name] = None
        return {name: _plain(value) for name, value in own.items()}


@dataclass(frozen=True)
class Held:
    """A `Payload` in memory."""

    codec: codecs.Codec
    content: bytes

    @classmethod
    def of(cls, value: Any) -> "Held":
        if isinstance(value, bytes):
            return cls(codecs.BYTES, value)
        text = value if isinstance(value, str) else repr(value)
        return cls(codecs.TEXT, text.encode(errors="backslashreplace"))

    def start(self, most: int) -> tuple[bytes, bool]:
        return self.content[:most], len(self.content) <= most

    def whole(self) -> bytes:
        return self.content


def _named(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, tuple | list) and not name:
        parts = list(enumerate(value))
    else:
        yield name or "batch", value
        return
    for key, part in parts:
        yield from _named(f"{name}.{key}" if name else str(key), part)


def _plain(value: Any) -> Any:
    return copy_to_array(value) if isinstance(value, torch.Tensor) else value


def _count(value: Any) -> int | None:
    has_rows = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return len(value) if has_rows else None


def _form(value: Any) -> str:
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"{str(value.dtype).removeprefix('torch.')} {format_shape(tuple(value.shape))}"
    return f"list of {len(value):,}" if isinstance(value, list) else type(value).__name__
