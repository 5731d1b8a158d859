"""What a cursor needs to know of a stream or a zip."""

from collections.abc import Generator, Mapping
from typing import Any, Protocol, Self

from tarlake.readers.batches.batch import Step
from tarlake.storage.watch import Counts


class Description(Protocol):
    """A value that never changes. A step is a pure function of a place and of the steps taken since.

    A place is a tuple whose first entry is the epoch.
    """

    def __len__(self) -> int:
        """The steps in a whole epoch."""

    @property
    def width(self) -> int:
        """The examples in a step, across all ranks."""

    def left(self, place: Any) -> int:
        """The steps until the epoch ends."""

    def advanced(self, place: Any, steps: int) -> Any: ...

    def start_of(self, epoch: int, place: Any) -> Any:
        """The first place of an epoch, for a cursor that is now at `place`."""

    def steps(self, place: Any, which: range, counts: Counts) -> Generator[Step, None, None]:
        """These steps, counted from `place`."""

    def saved(self, place: Any) -> dict[str, Any]:
        """The place and all that the order depends on, as JSON values."""

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Any]:
        """With a state's order, and that state's place. Raises `InputError` if it is of other data."""
