"""What a stream draws from: something that makes a batch of any positions of any epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from tarlake.errors import InputError
from tarlake.readers.batches.stages import Batch, Pipeline
from tarlake.readers.order.steps import Draws, Pace
from tarlake.storage.watch import Counts
from tarlake.transforms.layout import Context

LARGEST = 2**62  # of the numbers in a state


@dataclass(frozen=True)
class Source(ABC):
    """A value: all that changes while a stream is read lies in its cursor."""

    pipeline: Pipeline
    pace: Pace
    length: int
    seed: int
    shuffle: bool
    lanes: int

    @abstractmethod
    def context(self) -> Context: ...

    @abstractmethod
    def chunk_examples(self, processes: int) -> int:
        """The most examples to draw at once, where this many processes of the rank take turns at steps."""

    @abstractmethod
    def batches(self, chunks: Callable[[], Iterator[Draws]], counts: Counts) -> Generator[Batch, None, None]:
        """One batch for each step of `chunks()`, which may be called more than once and from any thread."""

    @abstractmethod
    def sample(self) -> Batch:
        """A batch of two examples, to show what the pipeline gives."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that its order depends on, as JSON values."""

    @abstractmethod
    def restored(self, settings: Mapping[str, Any]) -> Self:
        """This source with the order of saved `settings`. Raises `InputError` if they are of other data."""


def entry(state: Any, name: str, kind: type, least: int = 0, most: int = LARGEST) -> Any:
    """A value of a saved state, checked."""
    value: Any = state.get(name) if isinstance(state, Mapping) else None
    is_kind = type(value) is kind
    if not is_kind or (kind is int and not least <= value <= most):
        raise InputError(
            f"This is not a state of this kind of stream: its {name!r} is {value!r:.80}. Pass what "
            "`state_dict` returned for a stream that was built in the same way."
        )
    return value
