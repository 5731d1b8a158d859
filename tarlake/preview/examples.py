"""Stored records and sequences, with each of their fields drawn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tarlake.markup import shortened
from tarlake.preview.arrays import arrays_of
from tarlake.preview.assets import Assets
from tarlake.preview.choice import Choice
from tarlake.preview.figure import Subject, first_of
from tarlake.preview.members import Member
from tarlake.preview.panels import MOST_FIELDS, UNDRAWABLE, Panel, figure_of
from tarlake.preview.records import Listing, listings
from tarlake.preview.rows import timed_array
from tarlake.shards.checksums import checksum
from tarlake.shards.picture_files import ANY
from tarlake.sizes import format_size

_ARRAYS_A_FIELD = 12
_NAME_CHARACTERS = 200


@dataclass(frozen=True)
class Example:
    listing: Listing
    panels: list[Panel]
    notes: list[str]

    @property
    def title(self) -> str:
        listing = self.listing
        if listing.noun == "sequence" and listing.sequence:
            return shortened(listing.sequence, _NAME_CHARACTERS)
        return listing.key

    @property
    def place(self) -> str:
        """Where it lies, such as "sequence 2, rows 0 to 415, keys 000000006 to 000000008"."""
        listing = self.listing
        parts = [f"{listing.noun} {listing.number:,}"]
        if listing.rows:
            parts.append(f"rows {listing.rows[0]:,} to {listing.rows[-1]:,}")
        if len(listing.records) > 1:
            parts.append(f"keys {listing.key} to {listing.last_key}")
        elif self.title != listing.key:
            parts.append(f"key {listing.key}")
        elif listing.noun == "record" and listing.sequence is not None:
            parts.append(f"sequence {shortened(listing.sequence, _NAME_CHARACTERS)}")
        return ", ".join(parts)


def examples(choice: Choice, numbers: range) -> Iterator[Example]:
    """Each is read when it is asked for. Raises `DamageError` if bytes that it needs are damaged."""
    assets = Assets.of(choice.snapshot)
    for listing in listings(choice, numbers):
        members = listing.members[:MOST_FIELDS]
        timed = {one.name: timed_array(one, listing.stored_rows) for one in members if one.field.timed}
        seed = checksum(listing.key.encode()) >> 1  # the same on every page, and another for each record
        panels = []
        for member in members:
            subject = Subject(member.name, assets, metadata=listing.metadata, others=timed, seed=seed)
            if member.name in timed:
                subject = replace(subject, array=timed[member.name], rows=listing.rows)
                panels.append(Panel(member.name, str(subject.array), figure_of(subject)))
            else:
                panels += _untimed(subject, member)
        yield Example(listing, panels, first_of(len(members), len(listing.members), "fields"))


def _untimed(subject: Subject, member: Member) -> Iterator[Panel]:
    notes = []
    arrays = {}
    try:
        arrays = arrays_of(member)
    except UNDRAWABLE as error:
        notes.append(str(error))
    if not arrays:
        yield Panel(member.name, _form(member), figure_of(replace(subject, payload=member), notes))
    for suffix, array in islice(arrays.items(), _ARRAYS_A_FIELD):
        notes = first_of(_ARRAYS_A_FIELD, len(arrays), "arrays of this field are shown")
        yield Panel(member.name + suffix, str(array), figure_of(replace(subject, array=array), notes))


def _form(member: Member) -> str:
    size = format_size(member.size)
    extension = member.field.extension
    if extension == member.name or extension.endswith(ANY):
        return size
    return f"{extension}, {size}"
