"""`DecodeVideo`."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.media import pixels, video
from tarlake.media.files import Held
from tarlake.shards.picture_files import Unfit
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.recordings.decoder import FileDecoder, Keep
from tarlake.transforms.transform import Values

_PICKS = ("first", "random", "even")
_EVERY_FRAME = 1 << 62


@dataclass(frozen=True)
class DecodeVideo(FileDecoder):
    """Replaces the bytes of a video file by its frames, as `write video` gives them.

    That is uint8 `[T, H, W, 3]`, or `[T, H, W]` in grey or for depth, which is uint16. Short clips are padded
    with zeros, and `<field>_length` has their frames. A batch whose frames differ in size is a list.

    Args:
        field: By default every field whose extension is that of a video file.
        n_frames: How many frames to give. By default all.
        pick: Which ones: the `first`, a `random` run of them, or ones that are spread `even`ly over the file.
        size: A side, or `(height, width)`, to scale to without a crop.
        fps: The frames a second to keep, before any are picked.
        gray: Give luma alone.
        threads: How many decode a batch. By default as many as torch uses, up to 8.
        max_bytes: The most that one batch may decode to.
    """

    n_frames: int | None = None
    pick: Literal["first", "random", "even"] = "first"
    size: int | Sequence[int] | None = None
    fps: float | None = None
    gray: bool = False

    noun = "video"
    suffixes = video.SUFFIXES
    smaller = "Pass `n_frames` or `size`"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", video.checked_size(self.size))
        video.checked_fps(self.fps)
        if self.pick not in _PICKS:
            raise InputError(f"DecodeVideo cannot pick {self.pick!r} frames. Use one of {listing(_PICKS)}.")
        if self.n_frames is not None:
            whole_number("n_frames", self.n_frames, 1)
        elif self.pick != "first":
            raise InputError(f"DecodeVideo needs `n_frames` to pick {self.pick!r} frames.")

    def decoded_forms(self, name: str, stored: Form) -> Forms:
        return {name: stored}  # only a file tells whether it is depth

    def decode_field(self, batch: Values, name: str, context: Context, keep: Keep) -> None:
        seeds = context.seeds.tolist() if self.pick == "random" else [0] * context.size
        size = video.checked_size(self.size) or (1, 1)
        channels = () if self.gray else (3,)
        blank = np.zeros((self.n_frames or 0, *size, *channels), np.uint8)

        def decode(row: int, file: Held) -> NDArray[Any]:
            return self._frames(file, seeds[row], keep)

        self.replace_files(batch, name, context, keep, decode, blank)

    def _frames(self, file: Held, seed: int, keep: Keep) -> NDArray[Any]:
        known = video.header(file)
        count = _EVERY_FRAME if self.pick == "first" else video.about_how_many(file, known, self.fps)
        pictures, seen = self._taken(file, known, self._places(count, seed), keep)
        if self.pick != "first" and len(pictures) < len(self._places(count, seed)):
            keep(-sum(picture.nbytes for picture in pictures))  # it has fewer frames than it seemed to
            pictures, _ = self._taken(file, known, self._places(seen, seed), keep)
        if len({picture.shape for picture in pictures}) > 1:
            raise Unfit("its frames change in size, so it needs `size`")
        return np.stack(pictures)

    def _places(self, count: int, seed: int) -> Sequence[int]:
        """Which of so many frames to give, in rising order."""
        length = min(self.n_frames or count, count)
        if self.pick == "even":
            return [(2 * at + 1) * count // (2 * length) for at in range(length)]
        first = seed % (count - length + 1)
        return range(first, first + length)

    def _taken(
        self, file: Held, known: video.Header, places: Sequence[int], keep: Keep
    ) -> tuple[list[NDArray[Any]], int]:
        """Those that the file has, and how many frames were passed. It decodes no further than it must."""
        paint = pixels.Painter(video.checked_size(self.size), self.gray, known.is_depth, 1)
        pictures: list[NDArray[Any]] = []
        seen = 0
        with closing(video.shown(file, known, self.fps, 1)) as frames:
            for frame, repeats in frames:
                seen += repeats
                if more := bisect_left(places, seen) - len(pictures):
                    picture = paint(frame)
                    keep(more * picture.nbytes)
                    pictures += [picture] * more
                if len(pictures) == len(places):
                    break
        return pictures, seen
