"""From an epoch's positions to a view's examples: the order, and its buckets if it has any."""

from dataclasses import dataclass

from tarlake.errors import InputError, listing
from tarlake.hashing import Words
from tarlake.readers.fetch import reader
from tarlake.readers.order.buckets import Buckets
from tarlake.readers.order.order import Order, Placed, example_seeds
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.view import View
from tarlake.runs import Ints
from tarlake.storage.store import Store


@dataclass(frozen=True)
class Arrangement:
    view: View
    order: Order
    bucket_by: str | None  # a field's stored name

    def arrange(self, keys: Words, positions: Ints, store: Store) -> tuple[Placed, Words]:
        """The examples at these positions, and the root of each one's randomness.

        `keys` has the epoch's seed for each position, or one for all. Indexes load from `store`.
        """
        placed = self.place(keys, positions, store)
        return placed, example_seeds(keys, placed.indices)

    def place(self, keys: Words, positions: Ints, store: Store, members: Selection | None = None) -> Placed:
        """With `members`, the order is of those examples alone, and gives places among them."""
        name = self.bucket_by
        if name is None:
            return self.order.place(keys, positions)

        def lengths_of(places: Ints) -> Ints:
            return reader.lengths_of(
                self.view, name, store, places if members is None else members.at(places)
            )

        return Buckets(self.order).place(keys, positions, lengths_of)


def bucketed_field(view: View, label: object) -> str | None:
    """The stored name of the field that `bucket_by` names."""
    if label is None:
        return None
    arrays = {view.label(name): name for name, field in view.fields.items() if field.shape}
    if not isinstance(label, str) or label not in arrays:
        raise InputError(
            f"Cannot bucket by {label!r:.80}. Name a selected field whose values are arrays with a first "
            f"axis. In {view.snapshot} those are {listing(arrays)}."
        )
    if not view.kind.is_record and None not in view.kind.time_axis(arrays[label], None):
        raise InputError(
            f"Every {view.kind.noun} has the same rows of {label!r}, so there is nothing to bucket. Leave "
            "out `bucket_by`, or stream records or `sequences()`."
        )
    return arrays[label]
