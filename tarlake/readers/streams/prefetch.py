"""Reading ahead of the loop, in a thread. Batches pass from it in bursts, as each handover takes time."""

from collections.abc import Generator, Iterator
from contextlib import closing

from tarlake.readers.batches.batch import Batch
from tarlake.storage.watch import Watch
from tarlake.workers import ahead

_BURST_BYTES = 1 << 20
_BURST_STEPS = 128
_BURSTS_AHEAD = 2


def bursts(batches: Iterator[Batch], sizes: list[int] | None) -> Iterator[list[Batch]]:
    """`sizes` are the bytes of each batch, if they are known."""
    burst: list[Batch] = []
    size = 0
    try:
        for step, batch in enumerate(batches):
            burst.append(batch)
            size += sizes[step] if sizes else _BURST_BYTES
            if size >= _BURST_BYTES or len(burst) >= _BURST_STEPS:
                yield burst
                burst = []
                size = 0
    except Exception:
        yield burst  # so that the error comes at its own step
        raise
    yield burst


def batches(
    bursts: Generator[list[Batch], None, None], in_thread: bool, watch: Watch
) -> Generator[Batch, None, None]:
    with ahead(bursts, _BURSTS_AHEAD, watch.cancel) if in_thread else closing(bursts) as coming:
        for burst in coming:
            burst.reverse()
            while burst:  # so that a batch's memory is free once the loop is done with it
                yield burst.pop()
