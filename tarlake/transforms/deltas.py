"""Actions as distances from the robot's state, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.tensors import copy_to_array, like
from tarlake.transforms.actions import ACTION, check_not_encoded
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.transform import Transform, Values


@dataclass(frozen=True)
class DeltaActions(Transform):
    """Subtracts the state at the example's own row from the masked dimensions of every frame of `action`.

    Args:
        mask: True for each dimension to subtract from. Those past its end stay as they are.
        state: A field `[D]`, or `[T, D]` with past frames.
        row: Which of those `T` frames is the example's own. A stream takes it from `windows`.
    """

    mask: Sequence[bool]
    state: str = "observation.state"
    row: int | None = None

    needs_arrays = True

    def __post_init__(self) -> None:
        mask = np.array(copy_to_array(self.mask), object)
        if mask.ndim != 1 or not mask.size or not all(flag in (0, 1) for flag in mask.tolist()):
            raise InputError(
                f"DeltaActions takes true or false for each dimension, such as [True] * 6 + [False], not "
                f"{self.mask!r:.80}."
            )
        object.__setattr__(self, "mask", tuple(map(bool, mask)))
        if self.row is not None:
            object.__setattr__(self, "row", whole_number("row", self.row, -(2**31)))

    @property
    def needs(self) -> tuple[str, ...]:
        return ACTION, self.state

    def bind(self, origin: Origin) -> Self:
        offsets = origin.forms.get(self.state, Form()).offsets
        if self.row is None and 0 in offsets:
            return replace(self, row=offsets.index(0))
        return self

    def describe(self, forms: Forms) -> Forms:
        check_not_encoded("DeltaActions", forms, [ACTION])
        action = forms[ACTION]
        state = forms[self.state]
        if bool(action.normalized) != bool(state.normalized):
            raise InputError(
                f"Only one of {ACTION!r} and {self.state!r} is normalised, so their difference has no unit. "
                "Map DeltaActions before Normalize."
            )
        if action.shape is not None and state.shape is not None:
            self._check(action.shape, state.shape)
        dtype = None if action.dtype is None else _float(action.dtype)
        return {**forms, ACTION: action._replace(dtype=dtype, changed=action.changed or any(self.mask))}

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        actions = self._moved(arrays[ACTION], arrays[self.state], np.subtract)
        has_action = context.present(ACTION)
        actions[~has_action] = 0
        if ACTION + LENGTH in arrays and actions.ndim == 3:  # what was padded with zeros stays so
            actions[np.arange(actions.shape[1]) >= arrays[ACTION + LENGTH][:, None]] = 0
        for row in np.flatnonzero(has_action & ~context.present(self.state)).tolist():
            context.reject(
                row,
                f"DeltaActions has no {self.state!r} to subtract from the action of {context.name(row)}. "
                "Leave such examples out with `where`. In a mix, map it over the sources that have both.",
            )
        return batch | {ACTION: actions}

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch, or an example whose state is `[D]`, with absolute actions."""
        if ACTION not in batch:
            return dict(batch)
        if self.state not in batch:
            raise InputError(f"To undo DeltaActions, pass the {self.state!r} that the actions start from.")
        deltas = self.numbers(ACTION, batch[ACTION])
        state = self.numbers(self.state, batch[self.state])
        if state.ndim == 1:
            state = np.broadcast_to(state, (len(deltas), len(state)))
        if len(state) != len(deltas):
            raise InputError(
                f"There are {len(deltas)} rows of {ACTION!r}, but {len(state)} of {self.state!r}. "
                "Pass a batch, with a state for each row."
            )
        return {**batch, ACTION: like(self._moved(deltas, state, np.add), batch[ACTION])}

    def _moved(self, actions: NDArray[Any], state: NDArray[Any], move: np.ufunc) -> NDArray[Any]:
        self._check(actions.shape[1:], state.shape[1:])
        if state.ndim == 3:
            state = state[:, self.row]
        dims = np.flatnonzero(self.mask)
        start = np.zeros((len(state), actions.shape[-1]), state.dtype)
        start[:, dims] = state[:, dims]
        if actions.ndim == 3:
            start = start[:, None]
        result = actions.astype(_float(actions.dtype))
        move(result, start, out=result)
        return result

    def _check(self, action: tuple[int | None, ...], state: tuple[int | None, ...]) -> None:
        reach = int(np.flatnonzero(self.mask).max(initial=-1)) + 1
        has_ranks = len(action) in (1, 2) and len(state) in (1, 2)
        if not has_ranks or len(self.mask) > (action[-1] or 0) or reach > (state[-1] or 0):
            raise InputError(
                f"DeltaActions has a mask of {len(self.mask)} dimensions, but {ACTION!r} is "
                f"{format_shape(action)} and {self.state!r} is {format_shape(state)} in each example. Both "
                "must be [D] or [T, D], and have the masked dimensions."
            )
        if len(state) == 1:
            return
        if self.row is None or (state[0] is not None and not -state[0] <= self.row < state[0]):
            raise InputError(
                f"DeltaActions cannot tell which frame of {self.state!r} {format_shape(state)} is the "
                "example's own. Give that field the offset 0 in `windows`, or pass `row=`."
            )


def _float(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind == "f" else np.dtype(np.float32)
