"""The assets that list a dataset's classes: the first write's, and one for each append that adds some."""

from collections.abc import Callable

import msgspec


def asset_name(first_label: int) -> str:
    """An asset never changes, so of two racing appends that bring other classes only one can commit."""
    return f"classes-{first_label}.json" if first_label else "classes.json"


def class_names(read: Callable[[str], bytes | None]) -> list[str]:
    """In the order of their labels. `read` gives an asset by its name, or None if there is none."""
    names: list[str] = []
    while content := read(asset_name(len(names))):
        added = msgspec.json.decode(content, type=list[str])
        if not added:
            break
        names += added
    return names
