"""A sound file of any length, in blocks at any rate. Needs the `audio` extra."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tarlake.extras import require
from tarlake.media import sound
from tarlake.media.sound import Samples, Track
from tarlake.writers.inputs.regrouping import regrouped
from tarlake.writers.inputs.sources import Source

_BLOCK_VALUES = 1 << 20
_HELD_VALUES = 16 << 20  # a file that decodes to more is decoded twice
_FILTER_REACH = 10  # `resample_poly` looks this many samples to each side, at the slower of the two rates


class Sound(NamedTuple):
    """`length` rows in `blocks`, and how long the file lasts."""

    length: int
    seconds: float
    blocks: Iterable[Samples]


def read(source: Source, own: list[Track], rate: int, mono: bool) -> Sound:
    """Blocks `[T, C]`, or if `mono` the mean of the channels as `[T]`. Integers are scaled to [-1, 1).

    Only decoding tells a length for certain, so the file is decoded before the first block is given.
    """
    held: list[list[Samples]] = []
    length = values = 0
    seconds = 0.0
    for track in own:
        held.append([])
        count = 0
        for block in sound.blocks(source, track):
            count += len(block)
            values += block.size
            if values <= _HELD_VALUES:
                held[-1].append(block)
        length += -(-count * rate // track.rate)
        seconds += count / track.rate
    decoded = held if values <= _HELD_VALUES else [sound.blocks(source, track) for track in own]
    return Sound(length, seconds, _converted(own, decoded, rate, mono))


def _converted(
    own: list[Track], decoded: Iterable[Iterable[Samples]], rate: int, mono: bool
) -> Iterator[Samples]:
    for track, blocks in zip(own, decoded):
        if mono:
            blocks = (block.mean(axis=1) for block in blocks)
        yield from blocks if rate == track.rate else _resampled(blocks, track.rate, rate)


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
