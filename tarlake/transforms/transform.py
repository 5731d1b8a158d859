"""`Transform`: one function over a whole batch, which also runs on a single example."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import IS_PAD, LENGTH
from tarlake.tensors import copy_to_array, is_tensor, to_arrays, to_tensors
from tarlake.transforms.context import Context, Flags
from tarlake.transforms.layout import Forms, Origin

Arrays: TypeAlias = dict[str, NDArray[Any]]
Values: TypeAlias = dict[str, Any]  # NumPy arrays and lists, with one row an example
Rng: TypeAlias = np.random.Generator | int | None

_SUFFIX = ".npy"  # which `webdataset` leaves on a field's name


class Transform(ABC):
    """The base of all transforms, ours and yours. A subclass sets `needs` and writes `apply`.

    Its class's name is part of its seeds, so renaming it changes its random draws.

    Attributes:
        needs: The fields that must be there. `map` checks them.
        needs_arrays: Whether `map` also refuses one of them that is a list.
    """

    needs_arrays: ClassVar[bool] = False

    if TYPE_CHECKING:  # so that a subclass may also make it a property

        @property
        def needs(self) -> tuple[str, ...]: ...
    else:
        needs = ()

    @abstractmethod
    def apply(self, batch: Values, context: Context) -> Mapping[str, Any]:
        """The next batch, with the same rows, as in `{**batch, "y": batch["x"] * 2}`."""

    def describe(self, forms: Forms) -> Forms | None:
        """The forms of the next batch, or None if unknown. It may refuse these with `InputError`."""
        return None

    def bind(self, origin: Origin) -> Self:
        """This transform, with whatever it takes from the dataset that it is mapped over."""
        return self

    def counted(self, counts: Mapping[str, int]) -> None:  # noqa: B027
        """Called with what it counted in a batch, once that batch is on its way to the loop."""

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        """What a loaded pipeline runs on input that may lack some fields. None runs nothing."""
        return self if all(name in given for name in self.needs) else None

    def arguments(self) -> dict[str, Any]:
        """What `save` builds it again from. By default, the attributes that its parameters name."""
        names = inspect.signature(type(self)).parameters
        if lacking := [name for name in names if not hasattr(self, name)]:
            raise InputError(
                f"Cannot save {type(self).__name__}: it has no attribute for {listing(lacking)}. Keep "
                "each parameter under its own name, or write `arguments`, which returns them as a dict."
            )
        return {name: getattr(self, name) for name in names}

    def __call__(self, example: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """Transform one example, outside a stream. `rng` is a generator or a seed."""
        given = {}
        for name, value in self._as_arrays(example).items():
            is_array = isinstance(value, np.ndarray | np.generic | bool | int | float)
            given[name] = np.asarray(value)[None] if is_array else [value]
        result, changed = self._alone(example, given, 1, rng)
        for name in changed:
            column = result[name]
            result[name] = column[0, ...] if isinstance(column, np.ndarray) else column[0]
        return result

    def batch(self, batch: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """Transform a batch, outside a stream. What it adds are tensors, on the batch's device."""
        given = self._as_arrays(batch)
        columns = [given[name] for name in (*self.needs, *given) if name in given]
        sizes = [size for size in map(_rows, columns) if size is not None]
        if not sizes:
            raise InputError(
                "Nothing in this batch has a batch axis. Call the transform itself on one example."
            )
        result, changed = self._alone(batch, given, sizes[0], rng)
        devices = [one.device for one in (*map(batch.get, self.needs), *batch.values()) if is_tensor(one)]
        for name, column in to_tensors({name: result[name] for name in changed}).items():
            result[name] = column.to(devices[0]) if devices and is_tensor(column) else column
        return result

    def arrays(self, batch: Mapping[str, Any], names: Iterable[str]) -> Arrays:
        """Those of these fields that the batch has, with their `_length` and `_is_pad`, as real numbers."""
        arrays = {}
        for name in names:
            if batch.get(name) is not None:
                for own in (name, name + LENGTH, name + IS_PAD):
                    if (value := batch.get(own)) is not None:
                        arrays[own] = self.numbers(own, value)
        return arrays

    def numbers(self, name: str, value: Any) -> NDArray[Any]:
        try:
            array = value if type(value) is np.ndarray else np.asarray(copy_to_array(value))
            if array.dtype.kind in "biuf":
                return array
        except ValueError:
            pass
        raise InputError(
            f"{type(self).__name__} needs {name!r} as real numbers that stack, not {value!r:.80}. "
            "Decode or pad it first."
        )

    def missing(self, name: str, present: Iterable[str]) -> InputError:
        """The error for a field that it needs."""
        names = [one for one in present if not str(one).startswith("__")]
        return InputError(
            f"{type(self).__name__} needs {name!r}, but at this point there is only {listing(names)}. "
            "Select that field, map what gives it first, or name another with `field=`."
        )

    def _as_arrays(self, source: Mapping[str, Any]) -> Values:
        """With tensors as arrays, and each field also by its name less `webdataset`'s suffix."""
        return as_arrays(self, without_suffixes(source))

    def _alone(
        self, source: Mapping[str, Any], given: Values, size: int, rng: Rng
    ) -> tuple[Values, list[str]]:
        """The result, with what is unchanged as `source` has it, and the names of the rest."""
        context = Context(
            given, size, lambda: np.random.default_rng(rng).integers(2**64, size=size, dtype=np.uint64), {}
        )
        valid = context.valid
        result = run(self, given, context)
        self.counted(context.counts)
        if context.valid is not valid:
            result = without_loss(result, context.valid, {}) | {"__valid__": context.valid}
        changed = [name for name in result if result[name] is not given.get(name)]
        for name in list(result):
            if name in changed:
                if any(result[name] is one for one in given.values() if isinstance(one, np.ndarray)):
                    result[name] = result[name].copy()  # the caller may go on using its own
            elif name in source:
                result[name] = source[name]
            elif name + _SUFFIX in result:
                del result[name]
            else:
                result[name] = source[name + _SUFFIX]
        return result, changed


def without_suffixes(source: Mapping[str, Any]) -> Values:
    """With each field also by its name less `webdataset`'s suffix."""
    plain = {
        name.removesuffix(_SUFFIX): value for name, value in source.items() if str(name).endswith(_SUFFIX)
    }
    return {**plain, **source}


def as_arrays(transform: Transform, batch: Mapping[str, Any]) -> Values:
    """With tensors as arrays of the same memory. One that has none is copied only if it is needed."""
    arrays = to_arrays(batch)
    for name in (*transform.needs, "__valid__"):
        if is_tensor(arrays.get(name)):
            arrays[name] = copy_to_array(arrays[name])
            arrays[name].flags.writeable = False  # a change to it would be lost
    return arrays


def run(transform: Transform, batch: Values, context: Context) -> Values:
    """`apply`, with the checks before and after it. Names that start with `__` are kept."""
    for name in transform.needs:
        if batch.get(name) is None:
            raise transform.missing(name, batch)
    returned = transform.apply(dict(batch), context)
    if not isinstance(returned, dict | Mapping):
        raise InputError(
            f"{type(transform).__name__}.apply returned {returned!r:.80}. Return {{**batch, ...}}."
        )
    result = dict(returned)
    for name, before in batch.items():
        after = result.get(name)
        if after is before:
            continue
        if after is None and name.startswith("__"):
            result[name] = before
        elif after is not None and _rows(before) == context.size != _rows(after):
            raise InputError(
                f"{type(transform).__name__} changed the rows of {name!r}. A batch keeps its {context.size} "
                "rows: drop some with `context.invalidate(rows)`."
            )
    if result.get("__valid__") is not batch.get("__valid__"):
        context.invalidate(~np.asarray(result["__valid__"], bool))
    return result


def without_loss(batch: Mapping[str, Any], valid: Flags, forms: Forms) -> Values:
    """With every loss mask false where `valid` is."""
    result = dict(batch)
    for name, mask in batch.items():
        is_mask = (name in forms and forms[name].masks and name != "attention_mask") or f"_{name}".endswith(
            "_loss_mask"
        )
        if is_mask and getattr(mask, "shape", ())[:1] == valid.shape:
            result[name] = mask.clone() if is_tensor(mask) else mask.copy()
            result[name][np.flatnonzero(~valid).tolist()] = 0
    return result


def _rows(column: Any) -> int | None:
    return len(column) if isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0 else None
