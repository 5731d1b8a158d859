"""Physics fields with their steps and channels on the first axis, as convolutions take them."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import format_shape
from tarlake.tensors import like
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin, forms_of
from tarlake.transforms.transform import Transform, Values
from tarlake.well import stored
from tarlake.well.stored import BOUNDARY_CONDITIONS, FIELDS, TIME

_INPUT, _OUTPUT = stored.INPUT_FIELDS, stored.OUTPUT_FIELDS
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class ChannelsFirst(Transform):
    """Turns `input_fields` and `output_fields` from `[T, *space, C]` into float32 `[T * C, *space]`.

    Channel `t * C + c` is channel `c` of step `t`. `space_dims` is the number of space dimensions, by default
    that of the stream's dataset, else that of the example's `boundary_conditions`.
    """

    space_dims: int | None = None
    _names: tuple[str, ...] = field(default=(_INPUT, _OUTPUT), init=False, repr=False, compare=False)
    _forms: Forms = field(default_factory=dict, init=False, repr=False, compare=False)  # of what it gets

    needs_arrays = True

    def __post_init__(self) -> None:
        if self.space_dims is not None:
            whole_number("space_dims", self.space_dims, 1)

    @property
    def needs(self) -> tuple[str, ...]:
        return self._names

    def bind(self, origin: Origin) -> Self:
        shape = origin.schema[FIELDS].shape if FIELDS in origin.schema else None
        bound = replace(self)
        if self.space_dims is None and shape and stored.ASSET in origin.assets:
            bound = replace(self, space_dims=len(shape) - 2)
        object.__setattr__(bound, "_forms", origin.forms if origin.certain else {})
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        narrowed = copy.copy(self)
        object.__setattr__(narrowed, "_names", tuple(name for name in self._names if name in given))
        return narrowed if narrowed.needs else None

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch or an example with its fields as `[T, *space, C]` again, for any number of steps."""
        result = dict(batch)
        for name in filter(batch.__contains__, self._names):
            shape = self._forms.get(name, Form()).shape
            if not shape or not shape[-1]:
                raise InputError(
                    "ChannelsFirst does not know the number of channels. "
                    "Use the `inverse` of what `T.load` gives."
                )
            values = self.numbers(name, batch[name])
            axis = values.ndim - (len(shape) - 2) - 1
            if axis not in (0, 1) or values.shape[axis] % shape[-1]:
                raise InputError(
                    f"{name!r} is {format_shape(values.shape)}, but steps of {shape[-1]} channels must come "
                    f"before its {len(shape) - 2} space axes."
                )
            steps = values.reshape(*values.shape[:axis], -1, shape[-1], *values.shape[axis + 1 :])
            result[name] = like(np.moveaxis(steps, axis + 1, -1).copy(), batch[name])
        return result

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
    if n_out is None:
        raise InputError("channel_info needs one number of output steps. Pass a stream of `windows`.")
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
