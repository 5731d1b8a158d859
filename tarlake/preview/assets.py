"""What a dataset's assets tell of its values: the tokenizer, the names of channels, and a robot's rate."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec

from tarlake.chess import vocabulary
from tarlake.manifests import versions
from tarlake.manifests.classes import class_names
from tarlake.readers.views.snapshot import Snapshot
from tarlake.text import tokenizers
from tarlake.text.vocab_size import vocab_size
from tarlake.well import stored

_ROBOT = "lerobot-info.json"
_WELL_FIELDS = (stored.FIELDS, stored.CONSTANT_FIELDS, stored.SCALARS, stored.CONSTANT_SCALARS)


class _Feature(msgspec.Struct):
    dtype: str = ""
    names: Any = None  # a list, or a dict of lists such as {"motors": [...]}


class _Robot(msgspec.Struct):
    fps: float | None = None
    features: dict[str, _Feature] = {}


class Assets:
    """Each is read once, if at all. What is not there is None, and a foreign file raises `ValueError`."""

    def __init__(self, readers: Mapping[str, Callable[[], bytes]]) -> None:
        self._readers = readers

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Assets":
        files = snapshot.manifest.assets
        return cls({name: partial(versions.read_checked, snapshot.store, files[name]) for name in files})

    @cached_property
    def tokenizer(self) -> tokenizers.Tokenizer | None:
        content = self._read(tokenizers.ASSET)
        return None if content is None else tokenizers.load(content)

    @cached_property
    def well(self) -> stored.Description | None:
        content = self._read(stored.ASSET)
        return None if content is None else stored.describe(content)

    @property
    def vocab_size(self) -> int | None:
        if content := self._read(tokenizers.ASSET):
            return vocab_size(content, self._read(tokenizers.LIMIT_ASSET))
        if content := self._read(vocabulary.ASSET):
            return vocabulary.load(content).size
        return None

    @cached_property
    def classes(self) -> list[str]:
        """In the order of their labels. Another tool's file of that name lists none."""
        try:
            return class_names(self._read)
        except msgspec.DecodeError:
            return []

    @property
    def fps(self) -> float | None:
        return self._robot.fps

    @cached_property
    def channels(self) -> dict[str, list[str]]:
        """By field, the names of the places on its last axis."""
        if self.well is not None:
            named = {name: getattr(self.well, name).names for name in _WELL_FIELDS}
        else:
            features = self._robot.features.items()
            named = {name: _names(one.names) for name, one in features if one.dtype not in ("image", "video")}
        return {name: names for name, names in named.items() if names}

    @cached_property
    def _robot(self) -> _Robot:
        content = self._read(_ROBOT)
        if content is None:
            return _Robot()
        try:
            return msgspec.convert(json.loads(content), _Robot)
        except msgspec.ValidationError as error:
            raise ValueError(f"The asset {_ROBOT} is not as LeRobot writes it ({error}).") from None

    def _read(self, name: str) -> bytes | None:
        return self._readers[name]() if name in self._readers else None


def _names(given: Any) -> list[str]:
    if isinstance(given, dict):
        given = list(given.values())
    if isinstance(given, list):
        return [name for part in given for name in _names(part)]
    return [given] if isinstance(given, str) else []
