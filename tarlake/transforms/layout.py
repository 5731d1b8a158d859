"""What a batch holds at one point of a pipeline."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tarlake.manifests.schema import Schema


class Key(NamedTuple):
    """One key of a batch. `dtype` and `shape` are an example's, and None for a list or where unknown."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None  # None for an axis that is padded to the batch's longest
    padded: bool = False  # it has `<key>_length`
    optional: bool = False
    ragged: bool = False  # a list of arrays that no padding of the first axis could stack
    number: bool = False  # an example has it as a Python number
    loss_mask: bool = False
    parts: tuple[str, ...] = ()  # the keys that it was joined from
    normalized: str = ""  # by which method, or "given" if not by the dataset's own statistics
    widened: bool = False  # zeros were added to its last axis


@dataclass(frozen=True)
class Layout:
    """After a user's own function it is not `certain`: keys may have come, gone or changed."""

    keys: Mapping[str, Key]
    certain: bool = True

    def loosened(self) -> "Layout":
        return Layout(self.keys, False)

    def adding(self, keys: Mapping[str, Key]) -> "Layout":
        return Layout({**self.keys, **keys}, self.certain)


@dataclass(frozen=True)
class Context:
    """What a transform may bind to. A mix has no dataset, and so only `keys`."""

    schema: Schema = field(default_factory=Schema)
    stats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    assets: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    url: str = ""
    keys: Mapping[str, Key] = field(default_factory=dict)  # of the batches it will get, in a mix too
