"""The type of a batch's `__key__`."""

from typing import Any


class Texts(list[str]):
    """A list in all but name. The name tells a whole batch from an example, and a pickle loses it."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
