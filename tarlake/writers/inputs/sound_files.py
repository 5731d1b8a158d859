"""The samples of a sound file, decoded by libsndfile and resampled by SciPy. Needs the `audio` extra."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, TarlakeError
from tarlake.extras import require
from tarlake.writers.inputs.containers import check_whole
from tarlake.writers.inputs.regrouping import regrouped
from tarlake.writers.inputs.sources import Source

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff")

Samples: TypeAlias = NDArray[np.float32]

_BLOCK_VALUES = 1 << 20
_FILTER_REACH = 10  # `resample_poly` looks this many samples to each side, at the slower of the two rates
_UNKNOWN_LENGTH = 2**63 - 1
_MOST_HEADER_BYTES = 4096


class Header(NamedTuple):
    rate: int
    channels: int
    length: int

    def length_at(self, rate: int) -> int:
        return -(-self.length * rate // self.rate)


class _Guarded:
    """Keeps the error of a read, which libsndfile would take for the end of the file."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self.tell = file, file.tell
        self.error: BaseException | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):
            return -1

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto(buffer)
        except (TarlakeError, KeyboardInterrupt, SystemExit) as error:
            self.error = error
            return 0


def header(source: Source) -> Header:
    """Raises if the file is no sound, or if its container shows it to be cut."""
    with _opened(source) as sound:
        is_unfinished = not sound.frames and source.size > _MOST_HEADER_BYTES
        # libsndfile would guess the length of such an mp3, and stop there.
        is_guessed = sound.format == "MP3" and not _states_length(source)
        if sound.frames == _UNKNOWN_LENGTH or is_unfinished or is_guessed:
            raise InputError(
                f"{source} does not state its length, as when a recording is cut off or written to a pipe. "
                "Convert it to wav or flac, with ffmpeg for one."
            )
        return Header(sound.samplerate, sound.channels, sound.frames)


def samples(source: Source, rate: int, mono: bool) -> Iterator[Samples]:
    """Blocks `[T, C]`, or if `mono` the mean of the channels as `[T]`. Integers are scaled to [-1, 1)."""
    with _opened(source) as sound:
        blocks = _blocks(source, sound)
        if mono:
            blocks = (block.mean(axis=1) for block in blocks)
        yield from blocks if rate == sound.samplerate else _resampled(blocks, sound.samplerate, rate)


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    soundfile = require("soundfile", "audio", "Reading sound files")
    with source.open() as file:
        check_whole(source, file)
        guarded = _Guarded(file)
        try:
            with soundfile.SoundFile(guarded) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{source} is cut, damaged or no sound file ({error.error_string.rstrip('.')}). Copy it "
                "again, or convert it to wav or flac."
            ) from None
        finally:
            if guarded.error is not None:
                raise guarded.error


def _states_length(mp3: Source) -> bool:
    """Whether the first frame, which follows any ID3 tag, is a Xing or an Info header."""
    with mp3.open() as file:
        tag = file.read(10)
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
        file.seek(len(tag) + size if tag.startswith(b"ID3") else 0)
        frame = file.read(64)
    return b"Xing" in frame or b"Info" in frame


def _blocks(source: Source, sound: Any) -> Iterator[Samples]:
    done = 0
    while len(block := sound.read(max(_BLOCK_VALUES // sound.channels, 1), "float32", always_2d=True)):
        done += len(block)
        yield block
    if done < sound.frames:
        raise InputError(f"{source} is cut: it has {done:,} of {sound.frames:,} samples. Copy it again.")


def _resampled(blocks: Iterable[Samples], old: int, new: int) -> Iterator[Samples]:
    """What `resample_poly` gives for the whole. Each block is filtered with the edges of its neighbours."""
    resample = require("scipy.signal", "audio", "Resampling sound").resample_poly
    up, down = new // math.gcd(old, new), old // math.gcd(old, new)
    # Blocks and edges are multiples of `down`, so that they begin on a sample of both rates.
    edge = down * (_FILTER_REACH * max(up, down) // (up * down) + 2)
    regular = regrouped(blocks, max(_BLOCK_VALUES // max(up, down) * down, edge))
    block = next(regular, None)
    before = None if block is None else block[:0]
    while block is not None and before is not None:
        following = next(regular, None)
        after = block[:0] if following is None else following[:edge]
        filtered = resample(np.concatenate([before, block, after]), up, down, axis=0)
        yield filtered[len(before) * up // down :][: -(-len(block) * up // down)].astype(np.float32)
        before, block = block[-edge:], following
