"""Transforms that count what they cut or clip, name the example in an error, or do without some keys."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.hashing import Words
from tarlake.manifests.schema import IS_PAD, LENGTH
from tarlake.tensors import is_tensor, to_tensors
from tarlake.transforms.layout import Layout
from tarlake.transforms.transform import Arrays, Rng, Transform


@dataclass
class Report:
    """Which examples a batch holds, and what a transform has counted in it."""

    size: int
    keys: Sequence[str] | None = None
    indices: Any = None
    valid: Any = None
    lacking: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # by key: rows that a mix made up
    counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def on(cls, batch: Mapping[str, Any], lacking: dict[str, NDArray[np.bool_]]) -> "Report":
        columns: tuple[Any, ...] = (batch.get("__index__"), *batch.values())
        size = next(
            (len(one) for one in columns if isinstance(one, list) or (hasattr(one, "ndim") and one.ndim)), 0
        )
        valid: Any = batch.get("__valid__")
        if valid is not None:
            valid = np.asarray(valid.cpu() if is_tensor(valid) else valid)
        return cls(size, batch.get("__key__"), batch.get("__index__"), valid, lacking)

    def count(self, name: str, amounts: Any, places: Any = slice(None)) -> None:
        """Add up an amount for each example, or for those at `places`. Fillers do not count."""
        valid = np.ones(self.size, bool) if self.valid is None else self.valid
        self.counts[name] += int((amounts * valid[places]).sum())

    def example(self, place: int) -> str:
        """Its name, for a message."""
        key = "" if self.keys is None else f" (record {self.keys[place]!r})"
        if self.indices is not None:
            return f"example {int(self.indices[place])}{key}"
        return f"the example{key}" if self.size == 1 else f"example {place} of the batch{key}"


class Reporting(Transform):
    """A subclass computes in `edit`. In a stream, what it counts there reaches `stream.metrics()`."""

    needs_all: ClassVar[bool] = True  # or else it reads whichever of `needs` are there

    @property
    def drops(self) -> tuple[str, ...]:
        """The keys that it removes, with their `_length` and `_is_pad`."""
        return ()

    @abstractmethod
    def edit(self, arrays: Arrays, report: Report) -> Arrays:
        """As `apply`, and it checks the arrays itself."""

    def file(self, report: Report) -> None:
        """Called with the report on each batch that reaches the user. It is the place to warn."""

    def apply(self, arrays: Arrays, seeds: Words) -> Arrays:
        return self._filed(arrays, Report(len(seeds)))

    def __call__(self, example: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """One example, with the new keys as NumPy arrays."""
        arrays = {name: array[None] for name, array in self._inputs(example).items()}
        added = self._filed(arrays, Report(1, [example["__key__"]] if "__key__" in example else None))
        return self._kept(example) | {name: array[0, ...] for name, array in added.items()}

    def batch(self, batch: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """A batch, with the new keys as tensors."""
        arrays, report = self._inputs(batch), Report.on(batch, {})
        for name, array in arrays.items():
            if not array.ndim:
                raise InputError(f"{name!r} has no batch axis. Call the transform itself on one example.")
            report.size = len(array)
        tensors = to_tensors(self._filed(arrays, report))
        likes: list[Any] = [one for one in (*map(batch.get, self.needs), *batch.values()) if is_tensor(one)]
        if likes:
            tensors = {name: tensor.to(likes[0].device) for name, tensor in tensors.items()}
        return self._kept(batch) | tensors

    def run_reporting(self, columns: Mapping[str, Any], report: Report) -> dict[str, Any]:
        """As a stage of a stream, which files the report."""
        return self._kept(columns) | self.edit(self._inputs(columns), report)

    def describe(self, layout: Layout) -> Layout:
        if self.needs_all:
            after = super().describe(layout)
        else:
            loose = {name: key._replace(dtype=None, shape=None) for name, key in layout.keys.items()}
            after = layout.adding(self.gives(layout.keys if layout.certain else loose))
        return Layout(self._kept(after.keys), after.certain)

    def _inputs(self, source: Mapping[str, Any]) -> Arrays:
        arrays = {}
        for name in self.needs:
            value = source[name] if name in source else source.get(f"{name}.npy")
            if value is None:
                if self.needs_all:
                    raise self._lacking(name, source)
                continue
            arrays[name] = self._numbers(name, value)
            for companion in (name + LENGTH, name + IS_PAD):
                if source.get(companion) is not None:
                    arrays[companion] = self._numbers(companion, source[companion])
        return arrays

    def _numbers(self, name: str, value: Any) -> NDArray[Any]:
        if is_tensor(value):
            value = value.detach().cpu()
            value = value.float() if str(value.dtype) == "torch.bfloat16" else value  # NumPy lacks it
        try:
            if (array := np.asarray(value)).dtype.kind in "biuf":
                return array
        except ValueError:
            pass
        raise InputError(
            f"{type(self).__name__} needs {name!r} as real numbers that stack, not {value!r:.80}. "
            "Decode or pad it first."
        )

    def _filed(self, arrays: Arrays, report: Report) -> Arrays:
        added = self.edit(arrays, report)
        self.file(report)
        return added

    def _kept(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        dropped = {name + end for name in self.drops for end in ("", LENGTH, IS_PAD)}
        return {name: column for name, column in columns.items() if name not in dropped}
