"""Which fields of a batch hold pictures, and what becomes of an example that has none."""

import logging
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import LENGTH
from tarlake.shards import picture_files
from tarlake.shards.names import codec_suffix
from tarlake.transforms.context import Context, Flags
from tarlake.transforms.transform import Values

IMAGE = "image"

_NO_PICTURE = "no_picture"

log = logging.getLogger("tarlake")


def is_picture(extension: str) -> bool:
    """Whether a field with this extension, or with this name, holds picture files."""
    return codec_suffix(extension.lower()) in picture_files.SUFFIXES or extension.endswith(picture_files.ANY)


def common_name(name: str) -> str:
    """`left` for `left.jpg` and `left.png`, and `image` for `jpg` and `png`."""
    return name.rpartition(".")[0] or IMAGE


def spellings(field: str, names: Iterable[str]) -> list[str]:
    """The field itself if it is among the names. Otherwise those that are it in some format."""
    names = list(names)
    if field in names:
        return [field]
    return [
        name for name in names if isinstance(name, str) and is_picture(name) and common_name(name) == field
    ]


def gather(batch: Values, field: str, names: list[str], context: Context) -> None:
    """Put the field in place of its `spellings`, of which each example may have one."""
    if names == [field]:
        return
    columns = [batch.pop(name) for name in names]
    lengths = [batch.pop(name + LENGTH) for name in names if name + LENGTH in batch]
    if len(names) == 1:
        batch[field] = columns[0]
    else:
        batch[field] = [_only(values, field, names, context, row) for row, values in enumerate(zip(*columns))]
    if lengths:
        batch[field + LENGTH] = sum(lengths)


def _only(values: tuple[Any, ...], field: str, names: list[str], context: Context, row: int) -> Any:
    found = [value for value in values if value is not None]
    if len(found) > 1:
        raise InputError(
            f"There is no field {field!r}, and {context.name(row)} has more than one of {listing(names)}. "
            "Name the picture that is meant with `field=`."
        )
    return found[0] if found else None


def drop_empty(is_empty: Flags, names: list[str], context: Context) -> None:
    """Make fillers of the rows with no picture, unless their source in a mix has no such field."""
    made_up = [context.lacking.get(name, np.zeros(context.size, bool)) for name in names]
    dropped = is_empty & ~np.all(made_up, axis=0)
    _check_named_alike(is_empty & ~dropped, names, context)
    if dropped.any():
        context.count(_NO_PICTURE, dropped)
        context.invalidate(dropped)


def _check_named_alike(made_up: Flags, names: list[str], context: Context) -> None:
    """Refuse a mix whose sources have the one picture under two names, as `jpg` and `image`."""
    wanted = set(map(_without_format, names))
    for other, lacks in context.lacking.items():
        if other not in names and _without_format(other) in wanted and (made_up & ~lacks).any():
            raise InputError(
                f"One source of the mix has its pictures in {names[0]!r}, and another in {other!r}. Give "
                f"them one name, as with `data.rename({{{other!r}: {names[0]!r}}})`. If a source has a field "
                "for each format, map the transforms on each source before the mix."
            )


def _without_format(name: str) -> str:
    return common_name(name) if is_picture(name) else name


def warn_of_dropped(owner: str, counts: Mapping[str, int]) -> None:
    if counts.get(_NO_PICTURE):
        _warn_once(owner)


@cache
def _warn_once(owner: str) -> None:
    log.warning(
        "%s made fillers of examples that lack its picture, and counts them as %r. If their pictures are in "
        "other formats, select those fields too and leave out `field=`. To keep them, pass optional=True.",
        owner,
        _NO_PICTURE,
    )
