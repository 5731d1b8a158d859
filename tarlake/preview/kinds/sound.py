"""A waveform, from an array or from a sound file."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.preview import plots
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.scales import Scale, label, real, remarks
from tarlake.shards import codecs

_VALUES, _CHANNELS, _MOST_CHANNELS = 1 << 21, 4, 64
_SIZE = 480, 96
_MAGIC = re.compile(rb"RIFF....WAVE|FORM....AIF[FC]|fLaC|OggS|ID3|\xff[\xe3\xf3\xfb]", re.DOTALL)


def draw(subject: Subject) -> Figure | None:
    array = subject.numbers(1, 2)
    if array is not None and subject.name == "waveform" and array[0].size <= _MOST_CHANNELS:
        rows = max(_VALUES * array.shape[0] // array.size, 1)
        return _waveform(
            array.head(rows), array.shape[0], subject.metadata.get("sample_rate"), subject.row(0)
        )
    payload = subject.payload
    if payload is None or payload.codec is not codecs.BYTES or not _MAGIC.match(payload.start(12)[0]):
        return None
    soundfile = require("soundfile", "audio", "Drawing a sound file")
    try:
        with soundfile.SoundFile(io.BytesIO(payload.whole())) as file:
            samples, total, rate = file.read(_VALUES // file.channels), file.frames, file.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(f"It starts as a sound file, but cannot be decoded: {error.error_string}") from None
    return _waveform(samples, total, rate) if len(samples) else None


def _waveform(samples: NDArray[Any], total: int, rate: Any, first: int = 0) -> Figure:
    samples = samples.reshape(len(samples), -1)
    values = real(samples[:, :_CHANNELS])
    peak = Scale.of(np.abs(values)).high
    scale = Scale(-peak, peak)
    ends = f"{first:,}", f"{first + len(values) - 1:,}"
    notes = []
    if isinstance(rate, int | float) and rate > 0:
        ends = f"{label(first / rate)} s", f"{label((first + len(values)) / rate)} s"
        notes.append(f"{label(total / rate)} s at {label(rate)} Hz.")
    traces = (plots.trace(one, scale, at, 2 * _SIZE[0]) for at, one in enumerate(values.T))
    notes += first_of(len(values), total, "samples") + first_of(values.shape[1], samples.shape[1], "channels")
    lines = [f"{plots.sparkline(np.abs(one))}  {Scale.of(one)}" for one in values.T]
    markup = plots.plot(traces, scale, ends, _SIZE)
    return Figure("waveform", lines, markup, notes + remarks(samples[:, :_CHANNELS]))
