"""Tone mapping: PQ and HLG pictures as the sRGB-like pixels of ordinary video.

FFmpeg can do this too, but takes seconds to prepare for each file.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# FFmpeg's numbers, which are those of ITU-T H.273.
PQ = 16
HLG = 18
_BT709 = 1
_DISPLAY_P3 = 12

_WHITE_NITS = 203  # of paper in an HDR scene, by ITU-R BT.2408
_HLG_PEAK_NITS = 1000
_HLG_GAMMA = 1.2
_KNEE = 0.5  # of white. Dimmer light is kept as it is
_GAMMA = 2.4  # of an ordinary screen, by ITU-R BT.1886
_LINES = 64  # at once, so that their floats stay in the processor's cache
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_OTHERS: dict[int, Any] = {
    _BT709: np.eye(3),
    _DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]],
}


def tone_mapped(signal: NDArray[np.uint16], transfer: int, primaries: int) -> NDArray[np.uint8]:
    """From `[H, W, 3]` in RGB of the full range. Highlights are compressed, and keep their hue."""
    to_bt709 = np.array(_FROM_OTHERS.get(primaries, _FROM_BT2020), np.float32).T
    pixels = np.empty(signal.shape, np.uint8)
    for top in range(0, len(signal), _LINES):
        light = _linear(transfer)[signal[top : top + _LINES]]
        if transfer == HLG:  # it states the scene's light, which a screen shows with more contrast
            gain = np.einsum("...c,c", light, _LUMINANCE) ** (_HLG_GAMMA - 1)
            light *= gain[..., None] * (_HLG_PEAK_NITS / _WHITE_NITS)
        light = np.maximum(light @ to_bt709, 0)
        brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
        excess = brightest - _KNEE
        limited = _KNEE + (1 - _KNEE) * excess / (excess + 1 - _KNEE)
        light *= (limited / brightest)[..., None]
        pixels[top : top + _LINES] = np.rint(255 * light ** (1 / _GAMMA))
    return pixels


@cache
def _linear(transfer: int) -> NDArray[np.float32]:
    """The light of each 16-bit signal, by ITU-R BT.2100. For PQ white is 1, and for HLG the peak is."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        share = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = share * 10_000 / _WHITE_NITS
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, bright)
    return np.asarray(light, np.float32)
