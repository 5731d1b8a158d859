"""Transforms for physics fields: windows as The Well's `WellDataset` gives them, then channels first."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import format_shape
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin, forms_of
from tarlake.transforms.transform import Arrays, Transform, Values
from tarlake.well import stored
from tarlake.well.stored import AXES, BOUNDARY_CONDITIONS, CONSTANT_FIELDS, FIELDS, SCALARS, TIME

_INPUT, _OUTPUT = "input_fields", "output_fields"
_SPLIT = {FIELDS: "fields", SCALARS: "scalars", TIME: "time_grid"}  # into `input_*` and `output_*`
_CONSUMED = (*_SPLIT, *AXES)
_ORDER = (
    *(_INPUT, _OUTPUT, CONSTANT_FIELDS, "input_scalars", "output_scalars", stored.CONSTANT_SCALARS),
    *(BOUNDARY_CONDITIONS, "space_grid", "input_time_grid", "output_time_grid"),
)
_LEAST_SCALE = 1e-4
_FLOAT = np.dtype(np.float32)


class _Scaling(NamedTuple):
    shift: NDArray[np.float32] | None
    scale: NDArray[np.float32]


@dataclass(frozen=True)
class WellSteps(Transform):
    """From a window of `n_in + n_out` steps, gives the fields of `WellDataset` in place of the stored ones.

    `input_fields` is `[n_in, *space, C]` and `output_fields` `[n_out, *space, C]`. The others come where
    the dataset has them and `select` kept them: `constant_fields`, `input_scalars`, `output_scalars`,
    `constant_scalars`, `boundary_conditions`, `space_grid`, `input_time_grid` and `output_time_grid`.

    Args:
        normalize: `zscore` is `(x - mean) / max(std, 1e-4)` and `rms` is `x / max(rms, 1e-4)`, for each
            channel of the fields and of the constant fields.
        stats: A dataset's asset `well.json`, as bytes or parsed. By default that of the stream's dataset.
    """

    n_in: int = 1
    n_out: int = 1
    normalize: Literal["zscore", "rms"] | None = None
    stats: bytes | Mapping[str, Any] | None = field(default=None, repr=False)

    needs_arrays = True

    def __post_init__(self) -> None:
        for name in ("n_in", "n_out"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1))
        if self.normalize not in ("zscore", "rms", None):
            raise InputError(f"normalize is {self.normalize!r}. Pass 'zscore', 'rms' or None.")

    @property
    def needs(self) -> tuple[str, ...]:
        return (FIELDS,)

    def bind(self, origin: Origin) -> Self:
        if self.normalize and self.stats is None and stored.ASSET in origin.assets:
            return replace(self, stats=origin.assets[stored.ASSET]())
        return self

    def describe(self, forms: Forms) -> Forms:
        self._check(forms)
        given = {}
        for name in _SPLIT.keys() & forms.keys():
            dtype, shape = self._dtype(name, forms[name].dtype), forms[name].shape
            for side, steps in (("input", self.n_in), ("output", self.n_out)):
                given[f"{side}_{_SPLIT[name]}"] = Form(dtype, shape and (steps, *shape[1:]))
        if form := forms.get(CONSTANT_FIELDS):
            given[CONSTANT_FIELDS] = Form(self._dtype(CONSTANT_FIELDS, form.dtype), form.shape)
        if axes := [forms[name] for name in AXES if name in forms]:
            dtypes, shape = [axis.dtype for axis in axes if axis.dtype is not None], forms[FIELDS].shape
            dtype = np.result_type(*dtypes) if dtypes else None
            given["space_grid"] = Form(dtype, shape and (*shape[1:-1], len(axes)))
        return _arranged({**forms, **given})

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, (CONSTANT_FIELDS, *_CONSUMED))
        # A user's function may have changed them since the pipeline was built.
        self._check(forms_of(arrays))
        given: Arrays = {}
        for name in _SPLIT.keys() & arrays.keys():
            steps = arrays[name] - arrays[name].min(1, keepdims=True) if name == TIME else arrays[name]
            given[f"input_{_SPLIT[name]}"] = self._scaled(name, steps[:, : self.n_in])
            given[f"output_{_SPLIT[name]}"] = self._scaled(name, steps[:, self.n_in :])
        if CONSTANT_FIELDS in arrays:
            constant = arrays[CONSTANT_FIELDS]
            given[CONSTANT_FIELDS] = self._scaled(CONSTANT_FIELDS, constant) if self.normalize else constant
        if axes := [arrays[name] for name in AXES if name in arrays]:
            given["space_grid"] = _grid(axes)
        return _arranged(batch | given)

    def _check(self, forms: Forms) -> None:
        steps, shapes = self.n_in + self.n_out, {name: form.shape for name, form in forms.items()}
        scalings = self._scalings
        if (shape := shapes[FIELDS]) is None:
            return
        for name in _SPLIT:
            found = shapes.get(name)
            if found is not None and (found[:1] != (steps,) or not 3 <= len(shape) <= 2 + len(AXES)):
                raise InputError(
                    f"WellSteps({self.n_in}, {self.n_out}) needs {steps} steps of {name!r} in each example, "
                    f"but it is {format_shape(found)}. Use `windows({steps})`; for a batch, call `.batch()`."
                )
        axes = [shapes[name] for name in AXES if name in shapes]
        if axes and axes != [(size,) for size in shape[1:-1]]:
            raise InputError(
                f"WellSteps cannot make `space_grid`: {FIELDS!r} is {format_shape(shape)} in each example, "
                f"which does not fit {listing(name for name in AXES if name in shapes)}. Select all axes or "
                "none, and crop after WellSteps; for a batch, call `.batch()`."
            )
        for name in (FIELDS, CONSTANT_FIELDS) if self.normalize else ():
            if (found := shapes.get(name)) and found[-1] != len(scalings[name].scale):
                raise InputError(
                    f"WellSteps has statistics of {len(scalings[name].scale)} channels, but {name!r} has "
                    f"{found[-1]}. Normalise before you change the channels, with this dataset's `stats`."
                )

    @cached_property
    def _scalings(self) -> dict[str, _Scaling]:
        if self.normalize is None:
            return {}
        if self.stats is None:
            raise InputError(
                "WellSteps has no statistics to normalise with. Map it over the stream of a dataset that "
                f"`tarlake write well` wrote, or pass stats=data.asset({stored.ASSET!r})."
            )
        description, scalings = stored.describe(self.stats), {}
        for name in (FIELDS, CONSTANT_FIELDS):
            channels = getattr(description, name)
            shift, scale = (channels.mean, channels.std) if self.normalize == "zscore" else ([], channels.rms)
            if channels.names and (shift is None or scale is None):
                raise InputError(
                    f"The dataset {description.dataset_name!r} has no statistics for {self.normalize!r}. "
                    "Write it with a stats.yaml that has them, or with a train split and --compute-stats."
                )
            least = np.maximum(np.array(scale or [], _FLOAT), _LEAST_SCALE)
            scalings[name] = _Scaling(np.array(shift, _FLOAT) if shift else None, least)
        return scalings

    def _dtype(self, name: str, dtype: np.dtype[Any] | None) -> np.dtype[Any] | None:
        return _FLOAT if name in self._scalings and dtype is not None and dtype != np.float64 else dtype

    def _scaled(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """A contiguous copy, normalised if it is a field."""
        if name not in self._scalings:
            return values.copy()
        # NumPy is slow where its inner loop is a few channels long, so that loop takes in a space axis.
        (shift, scale), points = self._scalings[name], values.shape[-2]
        lines = values.reshape(*values.shape[:-2], -1)
        out = np.empty(lines.shape, self._dtype(name, values.dtype))
        scale, shift = np.tile(scale, points), None if shift is None else np.tile(shift, points)
        with np.errstate(over="ignore"):
            for line, result in zip(lines, out):  # one example at a time, while it is in the cache
                np.divide(line if shift is None else np.subtract(line, shift, result), scale, result)
        return out.reshape(values.shape)


@dataclass(frozen=True)
class ChannelsFirst(Transform):
    """Turns `input_fields` and `output_fields` from `[T, *space, C]` into float32 `[T * C, *space]`.

    Channel `t * C + c` is channel `c` of step `t`. `space_dims` is the number of space dimensions, by default
    that of the stream's dataset, else that of the example's `boundary_conditions`.
    """

    space_dims: int | None = None

    needs_arrays = True

    def __post_init__(self) -> None:
        if self.space_dims is not None:
            whole_number("space_dims", self.space_dims, 1)

    @property
    def needs(self) -> tuple[str, ...]:
        return _INPUT, _OUTPUT

    def bind(self, origin: Origin) -> Self:
        shape = origin.schema[FIELDS].shape if FIELDS in origin.schema else None
        if self.space_dims is None and shape and stored.ASSET in origin.assets:
            return replace(self, space_dims=len(shape) - 2)
        return self

    def describe(self, forms: Forms) -> Forms:
        given = {}
        for name in self.needs:
            if (shape := forms[name].shape) is not None:
                self._check(name, shape, forms.get(BOUNDARY_CONDITIONS, Form()).shape)
                shape = (shape[0] and shape[-1] and shape[0] * shape[-1], *shape[1:-1])
            given[name] = Form(_FLOAT, shape)
        return {**forms, **given}

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, (*self.needs, BOUNDARY_CONDITIONS))
        self.describe(forms_of(arrays))
        return batch | {name: _channels_first(arrays[name]) for name in self.needs}

    def _check(self, name: str, shape: tuple[int | None, ...], ends: tuple[int | None, ...] | None) -> None:
        dims = self.space_dims or (ends[-2] if ends and len(ends) > 1 else None)
        if len(shape) < 3 or dims not in (None, len(shape) - 2):
            raise InputError(
                f"ChannelsFirst needs {name!r} as [steps, {dims or 'its'} space axes, channels] in each "
                f"example, but it is {format_shape(shape)}. Map it once, after WellSteps; for a batch, call "
                "`.batch()`. If you changed the space axes, pass `space_dims`."
            )


def channel_info(stream: Any) -> dict[str, int]:
    """The sizes to build a model with, for a stream of `WellSteps`, before or after `ChannelsFirst`.

    They are `input_channels` and `output_channels` (steps times channels), `raw_channels`, `height`, `width`
    (from two space dimensions on), `depth` (with three), `n_steps_input` and `n_steps_output`.
    """
    if not hasattr(stream, "spec"):
        raise InputError(
            f"channel_info takes a stream, not {type(stream).__name__}. Pass `data.stream(...)`."
        )
    shapes = {name: spec.shape[1:] for name, spec in stream.spec().items()}
    needed = (_INPUT, "input_time_grid", "output_time_grid", BOUNDARY_CONDITIONS)
    if lacking := [name for name in needed if name not in shapes]:
        raise InputError(
            f"channel_info needs {listing(lacking)} in the stream's batches. Map WellSteps first, and keep "
            f"{TIME!r} and {BOUNDARY_CONDITIONS!r} if you `select`."
        )
    fields, (n_in,), (n_out,), (dims, _) = (shapes[name] for name in needed)
    outputs, is_first = shapes.get(_OUTPUT, fields), len(fields) == dims + 1
    return {
        "input_channels": fields[0] if is_first else n_in * fields[-1],
        "output_channels": outputs[0] if is_first else n_out * outputs[-1],
        "raw_channels": fields[0] // n_in if is_first else fields[-1],
        **dict(zip(("height", "width", "depth"), fields[1 : dims + 1])),
        "n_steps_input": n_in,
        "n_steps_output": n_out,
    }


def _channels_first(values: NDArray[Any]) -> NDArray[np.float32]:
    count, steps, *space, channels = values.shape
    out = np.empty((count, steps, channels, *space), _FLOAT)
    np.copyto(out, np.moveaxis(values, -1, 2), "unsafe")
    return out.reshape(count, steps * channels, *space)


def _grid(axes: list[NDArray[Any]]) -> NDArray[Any]:
    """`[B, *space, D]`, from the `[B, size]` coordinates of each dimension."""
    grid = np.empty((len(axes[0]), *(axis.shape[1] for axis in axes), len(axes)), np.result_type(*axes))
    for at in range(len(grid)):
        if at and all(np.array_equal(axis[at], axis[at - 1]) for axis in axes):
            grid[at] = grid[at - 1]
            continue
        for dim, line in enumerate(np.meshgrid(*(axis[at] for axis in axes), indexing="ij", sparse=True)):
            grid[at, ..., dim] = line
    return grid


def _arranged(batch: Mapping[str, Any]) -> dict[str, Any]:
    """In `WellDataset`'s order. The stored fields go, or workers would send every value twice."""
    dropped = {*_CONSUMED, *(f"{name}.npy" for name in (*_CONSUMED, *_ORDER))}  # as `webdataset` has them
    rest = {name: value for name, value in batch.items() if name not in dropped}
    return {name: rest[name] for name in _ORDER if name in rest} | rest
