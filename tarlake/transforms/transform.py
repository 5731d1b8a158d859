"""What all of our transforms share: one vectorised function, run on a batch or on a single example."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing
from tarlake.hashing import Words
from tarlake.manifests.schema import IS_PAD, LENGTH
from tarlake.tensors import is_tensor, to_tensors
from tarlake.transforms.layout import Context, Key, Layout

Arrays: TypeAlias = dict[str, NDArray[Any]]
Rng: TypeAlias = np.random.Generator | int | None


class Transform(ABC):
    """A subclass is a frozen dataclass. It says what it `needs` and `gives`, and computes that in `apply`."""

    is_random: ClassVar[bool] = False

    @property
    @abstractmethod
    def needs(self) -> tuple[str, ...]:
        """The keys that it reads."""

    @abstractmethod
    def gives(self, keys: Mapping[str, Key]) -> dict[str, Key]:
        """The keys that it adds to these. Raises `InputError` if what is known of them does not suit it."""

    @abstractmethod
    def apply(self, arrays: Arrays, seeds: Words) -> Arrays:
        """The new columns, from those it needs with any `_length` and `_is_pad`. Axis 0 is the batch's."""

    def bind(self, context: Context) -> Self:
        """This transform, with whatever it takes from the dataset that it is mapped over."""
        return self

    def __call__(self, example: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """One example, with the new keys added as NumPy arrays. `rng` is a generator or a seed."""
        arrays = {name: array[None] for name, array in self._inputs(example).items()}
        added = self._checked(arrays, self._seeds(rng, 1))
        return {**example, **{name: array[0] for name, array in added.items()}}

    def batch(self, batch: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """A batch, with the new keys added as tensors."""
        arrays = self._inputs(batch)
        first = arrays[self.needs[0]]
        added = self._checked(arrays, self._seeds(rng, len(first) if first.ndim else 0))
        tensors, like = to_tensors(added), batch.get(self.needs[0])
        if is_tensor(like):
            tensors = {name: tensor.to(like.device) for name, tensor in tensors.items()}  # type: ignore[union-attr]
        return {**batch, **tensors}

    def run(self, columns: Mapping[str, Any], seeds: Words) -> dict[str, Any]:
        """As a stage of a stream."""
        return {**columns, **self.apply(self._inputs(columns), seeds)}

    def describe(self, layout: Layout) -> Layout:
        """What follows this transform in a pipeline. Raises `InputError` if it cannot follow `layout`."""
        if not layout.certain:
            loose = {name: key._replace(dtype=None, shape=None) for name, key in layout.keys.items()}
            return layout.adding(self.gives(dict.fromkeys(self.needs, Key()) | loose))
        for name in self.needs:
            if name not in layout.keys:
                raise self._lacking(name, layout.keys)
            if layout.keys[name].dtype is None:
                raise InputError(
                    f"{type(self).__name__} needs {name!r} as arrays that stack. Decode it first."
                )
        return layout.adding(self.gives(layout.keys))

    def _checked(self, arrays: Arrays, seeds: Words) -> Arrays:
        self.gives({name: Key(array.dtype, array.shape[1:]) for name, array in arrays.items()})
        return self.apply(arrays, seeds)

    def _inputs(self, source: Mapping[str, Any]) -> Arrays:
        arrays = {}
        for name in self.needs:
            # `webdataset` leaves the codec's suffix on a field's name.
            value = source[name] if name in source else source.get(f"{name}.npy")
            if value is None:
                raise self._lacking(name, source)
            arrays[name] = value
            for companion in (name + LENGTH, name + IS_PAD):
                if companion in source:
                    arrays[companion] = source[companion]
        for name, value in arrays.items():
            if type(value) is not np.ndarray:
                arrays[name] = np.asarray(value.detach().cpu() if is_tensor(value) else value)
        return arrays

    def _seeds(self, rng: Rng, count: int) -> Words:
        if not self.is_random:
            return np.zeros(count, np.uint64)
        return np.random.default_rng(rng).integers(2**64, size=count, dtype=np.uint64)

    def _lacking(self, name: str, present: Mapping[str, Any]) -> InputError:
        names = [key for key in present if not str(key).startswith("__")]
        return InputError(
            f"{type(self).__name__} needs {name!r}, but at this point there is only {listing(names)}. "
            "Select that field, map what gives it first, or name another with `field=`."
        )
