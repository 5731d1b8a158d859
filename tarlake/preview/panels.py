"""A value with its picture, by the first kind that fits it."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tarlake.preview.figure import Figure, Subject
from tarlake.preview.kinds import KINDS, plain

MOST_FIELDS = 48  # of one example
# InputError is a ValueError. Damage and a failing store are not, and end the command.
UNDRAWABLE = ValueError, RecursionError, zipfile.BadZipFile


@dataclass(frozen=True)
class Panel:
    """A field, or one array of it. `form` is its dtype and shape, or else its extension and size."""

    name: str
    form: str
    figure: Figure


def figure_of(subject: Subject, notes: Sequence[str] = ()) -> Figure:
    """With these notes, and one from each kind that failed."""
    notes = list(notes)
    for draw in (*KINDS, plain.draw):
        try:
            if figure := draw(subject):
                break
        except UNDRAWABLE as error:
            notes.append(str(error))
    else:
        figure = plain.NOTHING
    return replace(figure, notes=list(dict.fromkeys([*figure.notes, *notes])))
