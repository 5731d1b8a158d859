"""Records with each of their fields drawn."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tarlake.preview.arrays import arrays_of
from tarlake.preview.figure import Assets, Figure, Subject, first_of
from tarlake.preview.kinds import KINDS, plain
from tarlake.preview.members import Member
from tarlake.preview.records import Listing, listings
from tarlake.readers.views.snapshot import Snapshot
from tarlake.sizes import format_size

_FIELDS, _ARRAYS_A_FIELD = 48, 12
# InputError is a ValueError. Damage and a failing store are not, and end the command.
_UNDRAWABLE = ValueError, RecursionError, zipfile.BadZipFile


@dataclass(frozen=True)
class Panel:
    """A field, or one array of it. `form` is its dtype and shape, or else its extension and size."""

    name: str
    form: str
    figure: Figure


@dataclass(frozen=True)
class Example:
    record: Listing
    panels: list[Panel]
    notes: list[str]


def examples(snapshot: Snapshot, numbers: range) -> Iterator[Example]:
    """Each is read when it is asked for. Raises `DamageError` if bytes that it needs are damaged."""
    assets = Assets(snapshot)
    for record in listings(snapshot, numbers):
        members = record.members[:_FIELDS]
        subjects = (Subject(member, None, record.metadata, assets) for member in members)
        panels = [panel for subject in subjects for panel in _panels(subject)]
        yield Example(record, panels, first_of(len(members), len(record.members), "fields"))


def _panels(subject: Subject) -> Iterator[Panel]:
    member, notes = subject.member, []
    try:
        arrays = arrays_of(member)
    except _UNDRAWABLE as error:
        arrays, notes = {}, [str(error)]
    if not arrays:
        yield Panel(member.name, _form(member), _figure(subject, notes))
    for suffix, array in islice(arrays.items(), _ARRAYS_A_FIELD):
        notes = first_of(_ARRAYS_A_FIELD, len(arrays), "arrays of this field are shown")
        yield Panel(member.name + suffix, str(array), _figure(replace(subject, array=array), notes))


def _figure(subject: Subject, notes: list[str]) -> Figure:
    figure, notes = None, list(notes)
    for draw in KINDS:
        try:
            if figure := draw(subject):
                break
        except _UNDRAWABLE as error:
            notes.append(str(error))
    figure = figure or plain.draw(subject)
    return replace(figure, notes=list(dict.fromkeys([*figure.notes, *notes])))


def _form(member: Member) -> str:
    field = member.field
    if member.frame_ends and field.shape:
        return f"{field.dtype} {[len(member.frame_ends), *field.shape[1:]]}"
    size = format_size(member.size)
    return size if field.extension == member.name else f"{field.extension}, {size}"
