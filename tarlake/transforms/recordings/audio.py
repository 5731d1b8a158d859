"""`DecodeAudio`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import whole_number
from tarlake.extras import require
from tarlake.media import sound
from tarlake.media.files import Held
from tarlake.shards.picture_files import Unfit
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.recordings.decoder import FileDecoder, Keep
from tarlake.transforms.transform import Values


@dataclass(frozen=True)
class DecodeAudio(FileDecoder):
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

    def decoded_forms(self, name: str, stored: Form) -> Forms:
        if self.mono:
            stored = stored._replace(dtype=np.dtype(np.float32), shape=(None,))
        return {name: stored, f"{name}_sample_rate": Form(np.dtype(np.int64), (), number=True)}

    def decode_field(self, batch: Values, name: str, context: Context, keep: Keep) -> None:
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

        self.replace_files(batch, name, context, keep, decode, blank)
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
