"""Windows of physics fields as The Well's `WellDataset` gives them, and predictions back in their units."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.tensors import like
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin, forms_of
from tarlake.transforms.staleness import has_changed, stale
from tarlake.transforms.transform import Arrays, Transform, Values
from tarlake.well import stored
from tarlake.well.stored import AXES, BOUNDARY_CONDITIONS, CONSTANT_FIELDS, FIELDS, SCALARS, TIME

_INPUT, _OUTPUT = stored.INPUT_FIELDS, stored.OUTPUT_FIELDS
_DELTAS = FIELDS + stored.DELTA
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
        n_out: With None, all steps after the first `n_in`: for the whole trajectories of `sequences()`.
        normalize: `zscore` is `(x - mean) / max(std, 1e-4)` and `rms` is `x / max(rms, 1e-4)`, for each
            channel of the fields and of the constant fields.
        stats: A dataset's asset `well.json`, as bytes or parsed. By default that of the stream's dataset.
        delta: Whether each step of `output_fields` is its difference from the step before, as in
            `DeltaWellDataset`. It is normalised with the statistics of such differences.
    """

    n_in: int = 1
    n_out: int | None = 1
    normalize: Literal["zscore", "rms"] | None = None
    stats: bytes | Mapping[str, Any] | None = field(default=None, repr=False)
    delta: bool = False
    _space_dims: int | None = field(default=None, init=False, repr=False, compare=False)

    needs_arrays = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_in", whole_number("n_in", self.n_in, 1))
        if self.n_out is not None:
            object.__setattr__(self, "n_out", whole_number("n_out", self.n_out, 1))
        if self.normalize not in ("zscore", "rms", None):
            raise InputError(f"normalize is {self.normalize!r}. Pass 'zscore', 'rms' or None.")

    @property
    def needs(self) -> tuple[str, ...]:
        return (FIELDS,)

    def bind(self, origin: Origin) -> Self:
        bound = replace(self)
        form = origin.forms.get(FIELDS, Form())
        if self.normalize and self.stats is None and stored.ASSET in origin.assets:
            bound = replace(self, stats=origin.assets[stored.ASSET]())
            for name in (FIELDS, CONSTANT_FIELDS):
                if has_changed(name, origin, [len(bound._scalings[name].scale)]):
                    remedy = (
                        f"Map that after WellSteps, or pass `stats`: data.asset({stored.ASSET!r}) for noise."
                    )
                    raise stale("WellSteps", name, remedy)
            gaps = np.diff(form.offsets[self.n_in - 1 : self.n_in + (self.n_out or 1)])
            if self.delta and (gaps != 1).any():
                raise InputError(
                    "The dataset's statistics of differences are those of adjacent steps. Take windows with "
                    "step=1, or pass `stats` for these steps."
                )
        if form.shape is not None:
            object.__setattr__(bound, "_space_dims", len(form.shape) - 2)
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        """For just the `n_in` steps of an observation, one that gives no outputs."""
        if FIELDS not in given:
            return None
        axis = -2 - self._dims(given)
        if np.shape(given[FIELDS])[axis:][:1] != (self.n_in,):
            return self
        inputs_only = copy.copy(self)
        object.__setattr__(inputs_only, "n_out", 0)
        return inputs_only

    def describe(self, forms: Forms) -> Forms:
        self._check(forms)
        given = {}
        for name in _SPLIT.keys() & forms.keys():
            dtype = self._dtype(name, forms[name].dtype)
            shape = forms[name].shape
            n_out = self.n_out
            if n_out is None and shape and shape[0] is not None:
                n_out = shape[0] - self.n_in
            is_padded = self.n_out is None and forms[name].padded
            given[f"input_{_SPLIT[name]}"] = Form(dtype, shape and (self.n_in, *shape[1:]))
            given[f"output_{_SPLIT[name]}"] = Form(dtype, shape and (n_out, *shape[1:]), is_padded)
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
            given |= self._split(name, arrays[name], arrays.get(name + LENGTH))
        if self.n_out is None and FIELDS + LENGTH in arrays:
            for row in np.flatnonzero(arrays[FIELDS + LENGTH] <= self.n_in).tolist():
                context.reject(
                    row, f"WellSteps needs over {self.n_in} steps, but {context.name(row)} has fewer."
                )
        if CONSTANT_FIELDS in arrays:
            constant = arrays[CONSTANT_FIELDS]
            given[CONSTANT_FIELDS] = self._scaled(CONSTANT_FIELDS, constant) if self.normalize else constant
        if axes := [arrays[name] for name in AXES if name in arrays]:
            given["space_grid"] = _grid(axes)
        return _arranged(batch | given)

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch or an example with its input, output and constant fields in physical units.

        With `delta`, the outputs become whole fields again, by adding them up from the last input.
        """
        if not isinstance(batch, Mapping) or not batch.keys() & {_INPUT, _OUTPUT, CONSTANT_FIELDS}:
            raise InputError(f"`inverse` takes a dict with {_OUTPUT!r}, {_INPUT!r} or {CONSTANT_FIELDS!r}.")
        scaled_as = {
            _INPUT: FIELDS,
            _OUTPUT: _DELTAS if self.delta else FIELDS,
            CONSTANT_FIELDS: CONSTANT_FIELDS,
        }
        fields = {
            name: self._unscaled(name, kind, self.numbers(name, batch[name]))
            for name, kind in scaled_as.items()
            if name in batch
        }
        if self.delta and _OUTPUT in fields:
            if _INPUT not in fields:
                raise InputError(f"To undo delta=True, pass the {_INPUT!r} that the differences start from.")
            axis = -2 - self._dims(batch)
            fields[_OUTPUT] = fields[_INPUT].take([-1], axis) + fields[_OUTPUT].cumsum(axis)
        return {**batch, **{name: like(values, batch[name]) for name, values in fields.items()}}

    def _split(self, name: str, steps: NDArray[Any], lengths: NDArray[Any] | None) -> Arrays:
        """One timed field's inputs and outputs."""
        is_padded = self.n_out is None and lengths is not None
        if name == TIME:
            steps = steps - (steps[:, :1] if is_padded else steps.min(1, keepdims=True))
        given = {f"input_{_SPLIT[name]}": self._scaled(name, steps[:, : self.n_in])}
        if self.n_out == 0:
            return given
        output = f"output_{_SPLIT[name]}"
        if self.delta and name == FIELDS:
            given[output] = self._scaled(_DELTAS, np.diff(steps[:, self.n_in - 1 :], axis=1))
        else:
            given[output] = self._scaled(name, steps[:, self.n_in :])
        if is_padded and lengths is not None:
            left = given[output + LENGTH] = np.maximum(lengths - self.n_in, 0)
            given[output][np.arange(given[output].shape[1]) >= left[:, None]] = 0
        return given

    def _dims(self, batch: Mapping[str, Any]) -> int:
        """The number of space dimensions."""
        if self._space_dims is not None:
            return self._space_dims
        if self.stats is not None:
            return len(stored.describe(self.stats).spatial_dims)
        if BOUNDARY_CONDITIONS in batch:
            return int(np.shape(batch[BOUNDARY_CONDITIONS])[-2])
        raise InputError(
            f"WellSteps cannot tell time from space. Pass `stats`, or keep {BOUNDARY_CONDITIONS!r}."
        )

    def _check(self, forms: Forms) -> None:
        shapes = {name: form.shape for name, form in forms.items()}
        scalings = self._scalings
        if (shape := shapes[FIELDS]) is None:
            return
        for name in _SPLIT:
            found = shapes.get(name)
            if found is not None and not (
                found and self._fits(found[0]) and 3 <= len(shape) <= 2 + len(AXES)
            ):
                steps = f"over {self.n_in}"
                view = "`sequences()`"
                if self.n_out is not None:
                    steps = str(self.n_in + self.n_out)
                    view = f"`windows({steps})`, or n_out=None for all the rest"
                raise InputError(
                    f"WellSteps({self.n_in}, {self.n_out}) needs {steps} steps of {name!r} in each example, "
                    f"but it is {format_shape(found)}. Use {view}; for a batch, call `.batch()`."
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

    def _fits(self, steps: int | None) -> bool:
        if self.n_out is None:
            return steps is None or steps > self.n_in
        return steps == self.n_in + self.n_out

    @cached_property
    def _scalings(self) -> dict[str, _Scaling]:
        if self.normalize is None:
            return {}
        if self.stats is None:
            raise InputError(
                "WellSteps has no statistics to normalise with. Map it over the stream of a dataset that "
                f"`tarlake write well` wrote, or pass stats=data.asset({stored.ASSET!r})."
            )
        description = stored.describe(self.stats)
        wanted = [(FIELDS, ""), (CONSTANT_FIELDS, "")]
        if self.delta:
            wanted.append((FIELDS, stored.DELTA))
        scalings = {}
        for name, suffix in wanted:
            channels = getattr(description, name)
            shift = []
            scale = getattr(channels, "rms" + suffix)
            if self.normalize == "zscore":
                shift = getattr(channels, "mean" + suffix)
                scale = getattr(channels, "std" + suffix)
            if channels.names and (shift is None or scale is None):
                of_what = " of differences" if suffix else ""
                raise InputError(
                    f"The dataset {description.dataset_name!r} has no statistics{of_what} for "
                    f"{self.normalize!r}. Write it with a stats.yaml that has them, or with a train split "
                    "and --compute-stats."
                )
            least = np.maximum(np.array(scale or [], _FLOAT), _LEAST_SCALE)
            scalings[name + suffix] = _Scaling(np.array(shift, _FLOAT) if shift else None, least)
        return scalings

    def _unscaled(self, name: str, kind: str, values: NDArray[Any]) -> NDArray[Any]:
        if kind not in self._scalings:
            return values
        shift, scale = self._scalings[kind]
        if values.shape[-1:] != scale.shape:
            raise InputError(
                f"{name!r} is {format_shape(values.shape)}, but its last axis must have the {len(scale)} "
                "channels. Undo ChannelsFirst first, as the `inverse` of what `T.load` gives does."
            )
        physical: NDArray[Any] = values * scale
        if shift is not None:
            physical += shift
        return physical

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
    dropped |= {name + LENGTH for name in _SPLIT}
    rest = {name: value for name, value in batch.items() if name not in dropped}
    return {name: rest[name] for name in _ORDER if name in rest} | rest
