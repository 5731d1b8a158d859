"""What a cursor needs to know of a stream or a zip."""

from collections.abc import Collection, Generator, Mapping
from enum import Enum, auto
from typing import Any, Protocol, Self

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Step
from tarlake.readers.order.steps import Pace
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

    def ranked(self, needs_rank: bool) -> Self:
        """With the ranks as they are now. It is the same object if they have not changed."""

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
