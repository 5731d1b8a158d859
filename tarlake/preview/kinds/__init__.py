"""The kinds of picture. Each module's `draw(subject)` gives a `Figure`, or None if that is not its kind.

One that raises `InputError` leaves the message as a note, and the subject to the next kind.
"""

from tarlake.preview.kinds import (
    chess,
    curves,
    features,
    fields,
    flags,
    frames,
    pictures,
    sound,
    text,
    tokens,
)

# From the most particular to the most general.
KINDS = (
    chess.draw,
    sound.draw,
    fields.draw_well,
    frames.draw,
    pictures.draw,
    tokens.draw,
    text.draw,
    flags.draw,
    curves.draw,
    features.draw,
    fields.draw,
)
