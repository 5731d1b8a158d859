"""Sound and video files that were stored or adopted as they are, made into arrays."""

import math
import threading
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, MissingExtraError, listing, whole_number
from tarlake.extras import require
from tarlake.manifests.schema import LENGTH
from tarlake.media import pixels, sound, video
from tarlake.media.files import Held
from tarlake.shards.names import codec_suffix
from tarlake.shards.picture_files import Undecodable, Unfit
from tarlake.sizes import format_size, parse_size
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.pictures.threads import for_each_row
from tarlake.transforms.transform import Transform, Values

Keep: TypeAlias = Callable[[int], None]  # is told of decoded bytes before they are kept

_PICKS = ("first", "random", "even")
_EVERY_FRAME = 1 << 62


class _TooLarge(InputError):
    pass


class _Budget:
    """The decoded bytes of one batch."""

    def __init__(self, most: int, remedy: str) -> None:
        self._left = most
        self._message = f"would give more than {format_size(most)} for one batch. {remedy}"
        self._lock = threading.Lock()

    def keep(self, size: int) -> None:
        with self._lock:
            self._left -= size
        if self._left < 0:
            raise _TooLarge(self._message)


@dataclass(frozen=True)
class _Decode(Transform):
    """Replaces each file by an array with time first, padded to the batch's longest, and `<field>_length`."""

    field: str | Sequence[str] | None = None
    _: KW_ONLY
    threads: int | None = None
    max_bytes: int | str = "4GB"

    noun: ClassVar[str]
    suffixes: ClassVar[Collection[str]]
    smaller: ClassVar[str]  # how to decode less

    def __post_init__(self) -> None:
        if isinstance(self.field, list):
            object.__setattr__(self, "field", tuple(self.field))
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        parse_size("max_bytes", self.max_bytes)

    @abstractmethod
    def _decode(self, batch: Values, name: str, context: Context, keep: Keep) -> None:
        """Put the arrays in the place of this field."""

    @abstractmethod
    def _forms(self, name: str, stored: Form) -> Forms:
        """Of what `_decode` gives."""

    def bind(self, origin: Origin) -> Self:
        fields = origin.schema.items()
        found = [name for name, one in fields if not one.timed and self._is_own(one.extension)]
        bound = replace(self, field=tuple(found)) if found and not self._named else self
        if origin.certain:
            bound._fields(origin.forms)
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        names = tuple(name for name in self._named or filter(self._is_own, given) if name in given)
        return replace(self, field=names) if names else None

    def describe(self, forms: Forms) -> Forms:
        result = dict(forms)
        for name in self._named or filter(self._is_own, forms):
            form = forms.get(name, Form())
            if form.dtype is not None:
                raise InputError(
                    f"{type(self).__name__} needs the bytes of a file, but {name!r} is an array already. "
                    "A timed field comes decoded."
                )
            result |= self._forms(name, form._replace(padded=True))
        return result

    def apply(self, batch: Values, context: Context) -> Values:
        remedy = f"{self.smaller}, take a smaller batch, or raise its `max_bytes`."
        budget = _Budget(parse_size("max_bytes", self.max_bytes), remedy)
        for name in self._fields(batch):
            try:
                self._decode(batch, name, context, budget.keep)
            except _TooLarge as error:
                raise InputError(f"{type(self).__name__} {error}") from None
        return batch

    @property
    def _named(self) -> tuple[str, ...]:
        return (self.field,) if isinstance(self.field, str) else tuple(self.field or ())

    def _is_own(self, extension: str) -> bool:
        return f".{codec_suffix(extension.lower())}" in self.suffixes

    def _fields(self, present: Mapping[str, Any]) -> list[str]:
        names = []
        for name in self._named:
            # `webdataset` leaves the suffix on a field's name.
            spellings = [name, *(one for one in present if one.startswith(f"{name}.") and self._is_own(one))]
            names.append(next((one for one in spellings if one in present), name))
            if names[-1] not in present:
                raise self.missing(name, present)
        if names := names or list(filter(self._is_own, present)):
            return names
        others = listing(name for name in present if not name.startswith("__"))
        raise InputError(
            f"{type(self).__name__} finds no {self.noun} file among {others}. Name its field with `field=`."
        )

    def _replace(
        self,
        batch: Values,
        name: str,
        context: Context,
        keep: Keep,
        decode: Callable[[int, Held], NDArray[Any]],
        blank: NDArray[Any],
    ) -> None:
        """A row without a file has no length. `blank` has the dtype and shape if no row tells them."""
        files = batch[name]
        for file in files:
            if not isinstance(file, bytes | bytearray | memoryview | None):
                raise InputError(
                    f"{type(self).__name__} needs the bytes of a file in {name!r}, not {type(file).__name__}."
                )
        arrays: dict[int, NDArray[Any]] = {}

        def decode_row(row: int) -> None:
            if files[row] is not None:
                with _as_damage():
                    arrays[row] = decode(row, Held(bytes(files[row]), f".{codec_suffix(name.lower())}"))

        for_each_row(decode_row, context, name, self.threads)
        lengths = np.array([len(arrays.get(row, ())) for row in range(context.size)], np.int64)
        batch[name + LENGTH] = lengths
        filled = {row: array for row, array in arrays.items() if len(array)}
        if len({(array.dtype, array.shape[1:]) for array in filled.values()}) > 1:
            batch[name] = [arrays.get(row) for row in range(context.size)]
            return
        like = next(iter(filled.values()), blank)
        longest = max(int(lengths.max(initial=0)), len(blank))
        keep((context.size * longest - int(lengths.sum())) * like.itemsize * math.prod(like.shape[1:]))
        batch[name] = np.zeros((context.size, longest, *like.shape[1:]), like.dtype)
        for row, array in filled.items():
            batch[name][row, : len(array)] = array


@contextmanager
def _as_damage() -> Iterator[None]:
    """What a converter would refuse, less its remedy."""
    try:
        yield
    except (MissingExtraError, Unfit, _TooLarge):
        raise
    except InputError as error:
        raise Undecodable(str(error).rpartition(". ")[0] or str(error)) from None


@dataclass(frozen=True)
class DecodeAudio(_Decode):
    """Replaces the bytes of a sound file by its samples, as `write audio` gives them.

    That is float32 `[T]`, or `[T, C]` for several channels, padded with zeros. It adds `<field>_length` and
    `<field>_sample_rate`. A batch whose files differ in their channels is a list.

    Args:
        field: By default every field whose extension is that of a sound file.
        sample_rate: Resample to this rate. By default each file keeps its own.
        mono: Give the mean of the channels.
        threads: How many decode a batch. By default as many as torch uses, up to 8.
        max_bytes: The most that one batch may decode to.
    """

    sample_rate: int | None = None
    mono: bool = False

    noun = "sound"
    suffixes = sound.SUFFIXES
    smaller = "Cut long files into windows with `tarlake write audio`"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_rate is not None:
            whole_number("sample_rate", self.sample_rate, 1, sound.MOST_RATE)

    def _forms(self, name: str, stored: Form) -> Forms:
        if self.mono:
            stored = stored._replace(dtype=np.dtype(np.float32), shape=(None,))
        return {name: stored, f"{name}_sample_rate": Form(np.dtype(np.int64), (), number=True)}

    def _decode(self, batch: Values, name: str, context: Context, keep: Keep) -> None:
        rates = np.full(context.size, self.sample_rate or 0, np.int64)
        blank = np.zeros(0, np.float32)

        def decode(row: int, file: Held) -> NDArray[Any]:
            tracks = sound.tracks(file)
            kinds = {(self.sample_rate or track.rate, self.mono or track.channels) for track in tracks}
            if len(kinds) > 1:
                raise Unfit("it joins sounds of several rates or channels, and needs sample_rate and mono")
            if not tracks:
                return blank
            rates[row] = self.sample_rate or tracks[0].rate
            return np.concatenate([self._samples(file, track, keep) for track in tracks])

        self._replace(batch, name, context, keep, decode, blank)
        batch[f"{name}_sample_rate"] = rates

    def _samples(self, file: Held, track: sound.Track, keep: Keep) -> NDArray[Any]:
        rate = self.sample_rate or track.rate
        blocks = []
        for block in sound.blocks(file, track):
            blocks.append(block.mean(axis=1) if self.mono or track.channels == 1 else block)
            keep(blocks[-1].nbytes * max(rate, track.rate) // track.rate)
        samples = np.concatenate(blocks)
        if rate == track.rate:
            return samples
        resample = require("scipy.signal", "audio", "Resampling sound").resample_poly
        return np.asarray(resample(samples, rate, track.rate, axis=0), np.float32)


@dataclass(frozen=True)
class DecodeVideo(_Decode):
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

    def _forms(self, name: str, stored: Form) -> Forms:
        return {name: stored}  # only a file tells whether it is depth

    def _decode(self, batch: Values, name: str, context: Context, keep: Keep) -> None:
        seeds = context.seeds.tolist() if self.pick == "random" else [0] * context.size
        size = video.checked_size(self.size) or (1, 1)
        blank = np.zeros((self.n_frames or 0, *size, *(() if self.gray else (3,))), np.uint8)
        self._replace(
            batch, name, context, keep, lambda row, file: self._frames(file, seeds[row], keep), blank
        )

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
