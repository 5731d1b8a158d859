"""What a cursor needs to know of a stream or a zip."""

from collections.abc import Collection, Generator, Mapping
from enum import Enum, auto
from typing import Any, Protocol, Self, TypeVar

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Step
from tarlake.readers.order.steps import Pace
from tarlake.readers.streams.state import ChangedError
from tarlake.storage.watch import Counts


class Loops(Enum):
    """Where a loop starts after one that was left early."""

    GO_ON = auto()  # where that one stopped
    REWIND = auto()  # at the start of its epoch
    RESTART = auto()  # at the start of the first epoch, as every loop does

    @classmethod
    def of_all(cls, what: str, each: Collection["Loops"]) -> "Loops":
        """The rule of a mix or a zip."""
        if cls.RESTART in each and len(set(each)) > 1:
            raise InputError(
                f"Only some streams of the {what} have restart=True. Give it to all, or to none."
            )
        return cls.GO_ON if cls.GO_ON in each else next(iter(each))


class Description(Protocol):
    """A value that never changes. A step is a pure function of a place and of the steps taken since.

    A place is a tuple whose first entry is the epoch.
    """

    def __len__(self) -> int:
        """The steps in a whole epoch."""

    @property
    def width(self) -> int:
        """The examples in a step, across all ranks."""

    @property
    def pace(self) -> Pace:
        """With the ranks as they were last found."""

    @property
    def loops(self) -> Loops: ...

    @property
    def has_changes(self) -> bool:
        """Whether it has followed a change of data or of weights."""

    def ranked(self, needs_rank: bool) -> Self:
        """With the ranks as they are now. It is the same object if they have not changed."""

    def left(self, place: Any) -> int:
        """The steps until the epoch ends."""

    def advanced(self, place: Any, steps: int) -> Any: ...

    def started(self, epoch: int, place: Any) -> tuple[Self, Any]:
        """At the first place of an epoch, for a cursor that is now at `place`.

        Going back to before a change that was followed forgets the change.
        """

    def metrics(self, place: Any) -> dict[str, float]:
        """Those that follow from a place."""

    def steps(self, place: Any, which: range, counts: Counts) -> Generator[Step, None, None]:
        """These steps, counted from `place`."""

    def saved(self, place: Any) -> dict[str, Any]:
        """The place and all that the order depends on, as JSON values."""

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Any]:
        """With a state's order, and that state's place. Raises `InputError` if it is of other data."""

    def followed(self, state: Mapping[str, Any]) -> tuple[Self, Any]:
        """Like `restored`, for a state for which that raises `ChangedError`."""


Described = TypeVar("Described", bound=Description)


def resumed(description: Described, state: Mapping[str, Any], follow: bool) -> tuple[Described, Any]:
    """A state of the same data and weights resumes as it is, also with `follow`."""
    try:
        return description.restored(state)
    except ChangedError:
        if not follow:
            raise
    return description.followed(state)
