"""The types of a batch's `__key__` and of a pack's `__keys__`."""

import sys
from collections.abc import Iterable
from typing import Any


class Texts(list[str]):
    """A list in all but name. The name tells a whole batch from an example, and a pickle loses it."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class PackKeys(list[str]):
    """A list that a torch `DataLoader` keeps whole. It would transpose plain ones, or refuse them."""

    __slots__ = ()

    def __init__(self, keys: Iterable[str]) -> None:
        super().__init__(keys)
        if collate := sys.modules.get("torch.utils.data._utils.collate"):
            collate.default_collate_fn_map[PackKeys] = _each_whole

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _each_whole(examples: list[PackKeys], **options: Any) -> list[list[str]]:
    return [list(keys) for keys in examples]
