"""A stream's loops as frameworks want them: endless to train on, and the same each time to evaluate."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tarlake.errors import InputError
from tarlake.readers.streams.feed import Feed


class Endless:
    """Epoch after epoch. A framework takes `len` steps at a time, and a new `iter` goes on from there.

    So the steps are the stream's own, however the framework counts its epochs after a resume.
    """

    def __init__(self, stream: Feed, convert: Callable[[Any], Any], **options: Any) -> None:
        if not len(stream):
            raise InputError(
                "The training stream has no batch in an epoch. Check its filter and `drop_last`."
            )
        self.stream = stream
        self._loader = stream.loader(**options)
        self._convert = convert
        self._loop: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return len(self.stream)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        while True:
            for batch in self._loop:
                return self._convert(batch)
            self._loop = iter(self._loader)

    def state_dict(self) -> dict[str, Any]:
        return self.stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], follow: bool = False) -> None:
        self.close()
        self.stream.load_state_dict(state, follow)

    def close(self) -> None:
        """End the loop's threads and workers."""
        self._loop = iter(())


class FromTheStart:
    """The stream's first epoch in every loop, also after one that was cut short."""

    def __init__(self, stream: Feed, convert: Callable[[Any], Any], **options: Any) -> None:
        self.stream = stream
        self._loader = stream.loader(**options)
        self._convert = convert

    def __len__(self) -> int:
        return len(self.stream)

    def __iter__(self) -> Iterator[Any]:
        self.stream.set_epoch(0)
        return map(self._convert, self._loader)


def check_ranks(stream: Feed, data_parallel: int) -> None:
    """Refuse a stream whose steps are not shared by exactly the ranks that are to see different examples."""
    if stream.world_size != data_parallel:
        raise InputError(
            f"The stream has a world size of {stream.world_size}, but {data_parallel} ranks are to get "
            "different examples. Leave out its rank and world_size, or with a model that is split over "
            "ranks, pass the data-parallel `group`."
        )
