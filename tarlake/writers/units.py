"""What a converter is made of: a list of units, and a function that turns one unit into records."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from tarlake.writers.packing.batches import batch_of
from tarlake.writers.packing.packer import Packer


class Unit(Protocol):
    """A piece of the source that converts by itself: a file, a range of one, an episode, a trajectory.

    It is picklable, and depends on the source and the options alone, never on the workers. One that carries
    its input, such as a run of a compressed stream, has those bytes as `data`.
    """

    @property
    def size(self) -> int:
        """About how many bytes of shards it gives. Small units are grouped by this into full shards."""

    @property
    def work(self) -> int:
        """How many bytes of the source it stands for, as the progress bar counts them."""


@dataclass
class Output:
    """Where a unit's records go. `threads` is how many it may use; they must not change the result."""

    threads: int
    packer: Packer
    tag: str  # ends every key
    report: Callable[[int], None]
    left: int = 0  # of the unit's work

    def write(
        self,
        key: str,
        fields: Mapping[str, Any],
        meta: Mapping[str, Any] | None = None,
        sequence: str | int | None = None,
    ) -> None:
        """As `Writer.write`. The key comes from the record's place in the source. An append adds a tag."""
        self.packer.write(key + self.tag if self.tag else key, fields, meta, sequence)

    def write_batch(
        self, keys: Iterable[str], fields: Mapping[str, Any], meta: Mapping[str, Any] | None = None
    ) -> None:
        """As `Writer.write_batch`."""
        self.packer.write_batch(batch_of(keys, fields, meta, self.tag))

    def skip(self, reason: str, count: int = 1) -> None:
        self.packer.skip(reason, count)

    def advance(self, size: int) -> None:
        """Report some of a long unit's `work` as done. The rest is counted when it returns."""
        size = min(size, self.left)
        self.left -= size
        self.report(size)


AnyUnit = TypeVar("AnyUnit", bound=Unit)

# It is picklable, may run in another process or on another machine, and returns None or small JSON values.
Convert: TypeAlias = Callable[[AnyUnit, Output], Any]

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`function` of each item, on an output's threads. Only a few items for each thread are held at once."""
    if threads == 1:
        yield from map(function, items)
        return
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="tarlake-encode") as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
