"""What is known of where a batch's example came from, and of what was done to it."""

from dataclasses import dataclass
from typing import Any, TypeVar

from tarlake.preview.assets import Assets
from tarlake.readers.batches.stages import Vectorised
from tarlake.readers.dataset import Dataset
from tarlake.readers.streams.epochs import Epochs
from tarlake.readers.streams.examples import Examples
from tarlake.shards.picture_files import SUFFIXES
from tarlake.transforms.layout import Forms
from tarlake.transforms.transform import Transform

Found = TypeVar("Found", bound=Transform)


@dataclass(frozen=True)
class Source:
    assets: Assets
    forms: Forms
    transforms: list[Transform | None]
    data: Dataset | None  # before any transform

    @classmethod
    def of(cls, epochs: Epochs, stream: int) -> "Source":
        """`stream` is the example's `__source__`. A mix inside a mix does not tell which of its own it is."""
        transforms = _transforms(epochs)
        own = epochs
        if inner := getattr(epochs, "sources", None):
            own = inner[stream]
            transforms = _transforms(own) + transforms
        data = Dataset(own.view) if isinstance(own, Examples) else None
        while inner := getattr(own, "sources", None):
            own = inner[0]
        return cls(Assets(own.origin().assets), epochs.pipeline.layout.forms, transforms, data)

    def transform(self, kind: type[Found]) -> Found | None:
        """The last of this class."""
        return next((one for one in reversed(self.transforms) if isinstance(one, kind)), None)

    def stored(self, name: str, example: dict[str, Any]) -> Any:
        """A field of a batch's example before any transform, or None if that cannot be found again."""
        number = example.get("__index__")
        if self.data is None or number is None or number >= len(self.data):
            return None
        names = [name]
        if name not in self.data.schema:  # adopted shards have a field for each format, such as `jpg`
            names = [one for one in self.data.schema if one in SUFFIXES and name == "image"]
        found = self.data.select(*names)[int(number)] if names else {}
        if found.get("__key__") != example.get("__key__"):
            return None
        return next((found[one] for one in names if found.get(one) is not None), None)


def _transforms(epochs: Epochs) -> list[Transform | None]:
    """In their order, with None for plain functions."""
    return [stage.transform if isinstance(stage, Vectorised) else None for stage in epochs.pipeline.stages]
