"""What no other kind draws: an array's first values, or a file's first bytes."""

import numpy as np

from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.text import passage
from tarlake.shards.checksums import PIECE

FEW_VALUES = 16  # so few are easier to read than a picture of them

_BYTES = 32

NOTHING = passage("array", "Not drawn", [], None)


def draw(subject: Subject) -> Figure:
    if subject.payload is not None:
        content, is_whole = subject.payload.start(_BYTES)
        return passage("bytes", repr(content), [] if is_whole else [f"The first {len(content)} bytes."], None)
    array = subject.array
    if array is None or array.dtype.itemsize > PIECE:
        return NOTHING
    values = array.flat().head(FEW_VALUES)
    notes = first_of(len(values), array.size, "values")
    if 0 < len(values) == array.size:
        values = values.reshape(array.shape)
    text = np.array2string(values, max_line_width=68, precision=4, separator=", ")
    is_plain = values.dtype.kind in "biufU" and values.dtype.type is not np.longdouble
    return passage("array", text, notes, values.tolist() if is_plain else None)
