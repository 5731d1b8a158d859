"""Scaling each dimension of some fields by the dataset's statistics, and back."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing
from tarlake.labels import relabelled
from tarlake.manifests.quantiles import MOST_DIMENSIONS
from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.shards.checksums import checksum
from tarlake.tensors import like
from tarlake.transforms.actions import check_not_encoded, names_of
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.staleness import has_changed, stale
from tarlake.transforms.transform import Transform, Values

Stats = Mapping[str, Mapping[str, Any]]

_LEROBOT_ASSETS = "lerobot-stats"
_USES = {
    "quantile": ("q01", "q99"),
    "minmax": ("min", "max"),
    "zscore": ("mean", "std"),
    "rms": ("mean", "std"),
}


class _Scale(NamedTuple):
    """The result is `(x - origin) / unit + shift`, or 0 where the unit is 0."""

    origin: NDArray[np.float64]
    unit: NDArray[np.float64]
    shift: NDArray[np.float64]


@dataclass(frozen=True)
class Normalize(Transform):
    """Replaces each of `fields` by its normalised values: float64 if it was, and else float32.

    Args:
        fields: Their last axis has the dimensions. One that `ComposeFields` made uses its parts' statistics.
        method: "quantile" and "minmax" map q01 to q99, or min to max, onto [-1, 1]. "zscore" is
            `(x - mean) / std` and "rms" is `x / rms`. Where q01 equals q99, min and max are used.
            A dimension that never changes gives 0.
        clip: Whether to clip finite results to [-1, 1]. `stream.metrics()` counts `normalize_clipped`.
        stats: In the form of `data.stats`, or the name of an asset that holds them as JSON. By default, those
            of the dataset that it is mapped over. Those are refused for a field that an earlier map changed.
    """

    fields: Sequence[str]
    method: Literal["quantile", "minmax", "zscore", "rms"] = "quantile"
    clip: bool = False
    stats: Stats | str | None = field(default=None, repr=False, compare=False)
    _scales: dict[str, _Scale] = field(init=False, repr=False, compare=False, default_factory=dict)

    needs_arrays = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", names_of("fields", self.fields))
        if self.method not in _USES:
            raise InputError(f"The method {self.method!r} is unknown. Use one of {listing(_USES)}.")
        if not isinstance(self.stats, Mapping | str | None):
            raise InputError(f"stats is {self.stats!r:.80}. Pass a dict such as `data.stats`.")
        if isinstance(self.stats, Mapping):
            self._scales.update({name: self._scale(name, self.stats) for name in self.fields})

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(self.fields)

    def bind(self, origin: Origin) -> Self:
        self._check_given(origin)
        if self._scales:
            return self
        stats = _from_asset(self.stats, origin) if isinstance(self.stats, str) else origin.stats
        bound = replace(self)
        for name in self.fields:
            form = origin.forms.get(name)
            if form is None and name not in stats:
                raise self.missing(name, origin.forms)
            if form is not None and form.normalized:
                raise InputError(f"{name!r} is normalised already, in whole or in part. Normalise it once.")
            parts = [self._scale(part, stats) for part in (form and form.joined) or [name]]
            if self.stats is None and has_changed(name, origin, [len(part.unit) for part in parts]):
                raise self._stale(name, " If the change is only noise, pass stats=data.stats.")
            bound._scales[name] = _Scale(*map(np.concatenate, zip(*parts)))
        return bound

    @cached_property
    def _digest(self) -> str:
        """A hash of the numbers that a bound transform scales by."""
        return (
            f"{checksum(b''.join(part.tobytes() for scale in self._scales.values() for part in scale)):016x}"
        )

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        narrowed = copy.copy(self)
        object.__setattr__(narrowed, "fields", tuple(name for name in self.fields if name in given))
        return narrowed if narrowed.fields else None

    def describe(self, forms: Forms) -> Forms:
        check_not_encoded("Normalize", forms, self.fields)
        given = {}
        how = self.method if self.stats is None else "given"
        for name in self.fields:
            form = forms[name]
            if form.widened:
                raise InputError(f"Normalize comes after {name!r} was padded. Map PadStateAndAction last.")
            if form.shape is not None:
                self._fitting(name, form.shape)
            dtype = None if form.dtype is None else _result_dtype(form.dtype)
            given[name] = form._replace(dtype=dtype, number=False, normalized=how)
        return {**forms, **given}

    @np.errstate(invalid="ignore", over="ignore")
    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        given = {}
        for name in self.fields:
            array = arrays[name]
            origin, unit, shift = self._fitting(name, array.shape[1:])
            values = array - origin
            values /= np.where(unit == 0, np.inf, unit)  # which keeps NaN and infinity from becoming 0
            values += np.where(unit == 0, 0, shift)
            if (lengths := arrays.get(name + LENGTH)) is not None:  # what was padded with zeros stays so
                values[np.arange(array.shape[1]) >= lengths[:, None] if array.ndim > 1 else lengths == 0] = 0
            if name in context.lacking:
                values[context.lacking[name]] = 0
            if self.clip:
                outside = (np.abs(values) > 1) & np.isfinite(values)
                context.count("normalize_clipped", outside.sum(tuple(range(1, outside.ndim))))
                np.clip(values, -1, 1, out=values, where=outside)
            given[name] = values.astype(_result_dtype(array.dtype), copy=False)
        return batch | given

    def inverse(self, example: Mapping[str, Any]) -> dict[str, Any]:
        """An example or a batch, with whichever of `fields` it has back in their own units.

        Tensors stay tensors on their device. A dimension that was given 0 comes back as its centre.
        """
        if not isinstance(example, Mapping) or not any(name in example for name in self.fields):
            raise InputError(f"`inverse` takes a dict with some of {listing(self.fields)}.")
        result = dict(example)
        for name in filter(example.__contains__, self.fields):
            given = example[name]
            array = self.numbers(name, given)
            origin, unit, shift = self._fitting(name, array.shape)
            values = np.asarray((array - shift) * unit + origin, _result_dtype(array.dtype))
            result[name] = like(values, given)
        return result

    def _check_given(self, origin: Origin) -> None:
        """Refuse `stats` that are the dataset's own for a field that is known to have changed."""
        for name in self.fields:
            if not origin.forms.get(name, Form()).changed:
                continue
            is_own = not isinstance(self.stats, str) or self.stats.startswith(_LEROBOT_ASSETS)
            if isinstance(self.stats, Mapping):
                stored = origin.stats.get(name, {})
                uses = _USES[self.method]
                is_own = all(np.array_equal(self.stats[name][one], stored.get(one, ())) for one in uses)
            if is_own:
                raise self._stale(name, "")

    def _stale(self, name: str, more: str) -> InputError:
        remedy = f"Measure the stream before Normalize: pass stats=stream.statistics({list(self.fields)})."
        return stale("Normalize", name, remedy + more)

    def _fitting(self, name: str, shape: tuple[int | None, ...]) -> _Scale:
        if not self._scales:
            raise InputError("Outside a stream, Normalize has no dataset to ask. Pass `stats=data.stats`.")
        scale = self._scales[name]
        if len(scale.unit) > 1 and shape[-1:] != scale.unit.shape:
            raise InputError(
                f"{name!r} has the shape {format_shape(shape)}, but its statistics have {len(scale.unit)} "
                "dimensions. Cut off any padding, or pass the `stats` of this field as it is."
            )
        return scale if len(scale.unit) > 1 else _Scale(*(part.reshape(()) for part in scale))

    def _scale(self, name: str, stats: Stats) -> _Scale:
        if not isinstance(own := stats.get(name), Mapping):
            raise InputError(
                f"There are no statistics of {name!r}, only of {listing(stats)}. Write it with "
                f"`stats=[{name!r}]`, or pass `stats=`. In a mix, map Normalize over each source."
            )
        if lacking := [statistic for statistic in _USES[self.method] if own.get(statistic) is None]:
            raise InputError(
                f"The statistics of {name!r} lack {listing(lacking)}, which {self.method!r} needs. "
                f"Use another method or other `stats`. Quantiles are not kept for grids, or for over "
                f"{MOST_DIMENSIONS:,} dimensions."
            )
        first, second = (self.numbers(f"{name} {one}", own[one]) for one in _USES[self.method])
        first, second = np.atleast_1d(first.astype(np.float64), second.astype(np.float64))
        if first.shape != second.shape or first.ndim > 1 or not np.isfinite([first, second]).all():
            raise InputError(
                f"The {' and '.join(_USES[self.method])} of {name!r} are not one finite number for each "
                "dimension. Check that every dimension has finite values, or pass other `stats`."
            )
        zeros = np.zeros_like(first)
        if self.method == "rms":
            return _Scale(zeros, np.hypot(first, second), zeros)
        if self.method == "zscore":
            # Rounding can leave a constant dimension a tiny std.
            is_constant = np.equal(own.get("min", 0), own.get("max", 1))
            return _Scale(first, np.where(is_constant, 0, second), zeros)
        if own.get("min") is not None and own.get("max") is not None:
            # What moves in under 1% of rows, as a gripper may, has no spread between its quantiles.
            is_flat = first == second
            first = np.where(is_flat, self.numbers(f"{name} min", own["min"]), first)
            second = np.where(is_flat, self.numbers(f"{name} max", own["max"]), second)
        return _Scale(first, (second - first) / 2, zeros - 1)


def _from_asset(name: str, origin: Origin) -> Stats:
    if name not in origin.assets:
        raise InputError(f"There is no asset {name!r}, only {listing(origin.assets)}. Pass other `stats`.")
    try:
        return relabelled(dict(json.loads(origin.assets[name]())), origin.renames)
    except (TypeError, ValueError):
        raise InputError(f"The asset {name!r} is not JSON statistics by field. Pass other `stats`.") from None


def _result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)
