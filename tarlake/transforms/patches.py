"""Video as patches, some of them masked: the input of MAE and JEPA models."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.manifests.schema import IS_PAD, format_shape
from tarlake.transforms import masks
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.pictures.pixels import over_white
from tarlake.transforms.transform import Transform, Values


@dataclass(frozen=True)
class PatchMask(Transform):
    """From uint8 frames `[T, H, W]` or `[T, H, W, C]`, gives `all_patches`, `mask_idx` and `target_patches`.

    A picture `[H, W, 3]` is one frame, unless `patch_size` is 1.

    `all_patches` is float32 `[N, patch_size² × C]`, the values over 255. Patches are ordered by frame, row
    and column, and a patch's values by row, column and channel. `mask_idx` is int64 and ascending, and
    `target_patches` is `all_patches[mask_idx]`. Where frames are padded, no padding is masked: `mask_idx` and
    `target_patches` end in zeros, and `target_valid` is true before those.

    Args:
        patch_size: The side of a patch in pixels. It must divide `H` and `W`.
        mask_ratio: `int(N × mask_ratio)` patches are masked.
        n_frames: How many frames to take from the start. By default all.
        strategy: `random` masks any patches. `block` masks one rectangle through all frames. `tube` masks the
            same random places in every frame, and rounds their number down for one frame.
        field: The name of the frames.
    """

    patch_size: int = 16
    mask_ratio: float = 0.5
    n_frames: int | None = None
    strategy: Literal["random", "block", "tube"] = "random"
    field: str = "frames"

    needs_arrays = True

    def __post_init__(self) -> None:
        whole_number("patch_size", self.patch_size, 1)
        masks.check_settings(self.mask_ratio, self.strategy, ("random", "block", "tube"))
        if self.n_frames is not None:
            whole_number("n_frames", self.n_frames, 1)

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.field,)

    def describe(self, forms: Forms) -> Forms:
        given = forms[self.field]
        patches = count = values = None
        if given.dtype is not None and given.shape is not None:
            shape = as_clip(given.shape, self.patch_size)
            self._check(given.dtype, shape)
            length, height, width, *channels = shape
            frames = self.n_frames or length
            ratio = float(self.mask_ratio)
            values = self.patch_size**2 * math.prod(size or 0 for size in channels)
            if frames and height and width:
                cells = height * width // self.patch_size**2
                patches = frames * cells
                count = frames * int(cells * ratio) if self.strategy == "tube" else int(patches * ratio)
        return {
            **forms,
            "all_patches": Form(np.dtype(np.float32), (patches, values)),
            "target_patches": Form(np.dtype(np.float32), (count, values)),
            **masks.forms_for(forms, self.field, count),
        }

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        given = arrays[self.field]
        frames = given.reshape(len(given), *as_clip(given.shape[1:], self.patch_size))
        self._check(frames.dtype, frames.shape[1:])
        lengths, is_padded = masks.real_rows({**arrays, self.field: frames}, self.field)
        if self.n_frames is not None:
            if self.field + IS_PAD not in arrays and len(short := lengths[lengths < self.n_frames]):
                raise self._too_few(int(short[0]))
            frames = frames[:, : self.n_frames]
            lengths = np.minimum(lengths, self.n_frames)
        longest = frames.shape[1]
        ratio = float(self.mask_ratio)
        grid = frames.shape[2] // self.patch_size, frames.shape[3] // self.patch_size
        cells = math.prod(grid)
        if self.strategy == "block":
            mask = masks.block(context.seeds, lengths, longest, grid, ratio)
        elif self.strategy == "tube":
            mask = masks.tube(context.seeds, lengths, longest, cells, ratio)
        else:
            mask = masks.random(context.seeds, lengths * cells, longest * cells, ratio)
        values = _patches(frames, self.patch_size)
        patches = context.empty(values.shape, np.float32)
        over_white(patches, values)
        return {
            **batch,
            "all_patches": patches,
            "target_patches": mask.take(patches),
            **mask.columns(is_padded),
        }

    def _check(self, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> None:
        if len(shape) not in (3, 4) or 0 in shape[1:]:
            raise InputError(
                f"PatchMask needs [T, H, W] or [T, H, W, C] for each example, but {self.field!r} is "
                f"{format_shape(shape)}. Give a grey picture an axis for time; for a batch, call `.batch()`."
            )
        if dtype != np.uint8:
            raise InputError(
                f"PatchMask needs uint8 frames from 0 to 255, which it scales itself, but {self.field!r} is "
                f"{dtype}. Store them as uint8, and map what makes floats after it."
            )
        if any((side or 0) % self.patch_size for side in shape[1:3]):
            raise InputError(
                f"patch_size={self.patch_size} does not divide the {shape[1]}×{shape[2]} frames of "
                f"{self.field!r}, which is {format_shape(shape)}. Choose one that does, or write them with "
                "another --size. Channels come last."
            )
        if self.n_frames is not None and shape[0] is not None and shape[0] < self.n_frames:
            raise self._too_few(shape[0])

    def _too_few(self, frames: int) -> InputError:
        return InputError(
            f"PatchMask has n_frames={self.n_frames}, but an example has only {frames} frames in "
            f"{self.field!r}. Lower n_frames, or take `windows({self.n_frames})` of the clips, which leaves "
            "short ones out, or pads them with pad=True."
        )


def as_clip(shape: tuple[Any, ...], patch_size: int) -> tuple[Any, ...]:
    """The shape of an example, with an axis for time if it is one RGB picture."""
    if shape[2:] == (3,) and patch_size > 1:
        return (1, *shape)
    return shape


def _patches(frames: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """`[B, T, H, W, ...]` as `[B, N, values]`."""
    batch, length, height, width, *channels = frames.shape
    run = side * math.prod(channels)
    rows = height // side
    columns = width // side
    # NumPy moves one element of 16 bytes far faster than 16 elements of one.
    runs = np.ascontiguousarray(frames).reshape(-1).view(f"V{run}")
    moved = runs.reshape(batch * length * rows, side, columns).swapaxes(1, 2).reshape(-1)
    return moved.view(np.uint8).reshape(batch, length * rows * columns, side * run)
