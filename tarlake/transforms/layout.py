"""What is known of a batch at one point of a pipeline, before any is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tarlake.labels import relabelled
from tarlake.manifests.schema import Schema


class Form(NamedTuple):
    """One field of a batch. `dtype` and `shape` are an example's, and None for a list or where unknown."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None  # None for an axis that is padded to the batch's longest
    padded: bool = False  # it has `<field>_length`
    optional: bool = False
    ragged: bool = False  # a list of arrays that no padding of the first axis could stack
    number: bool = False  # an example has it as a Python number
    masks: str = ""  # the field that it is the loss mask of. It is false for a filler
    joined: tuple[str, ...] = ()  # the fields that it was made of
    normalized: str = ""  # by which method, or "given" if not by the dataset's own statistics
    widened: bool = False  # zeros were added to its last axis
    offsets: Sequence[int] = ()  # of its rows from the example's own, if its first axis is known to be time
    changed: bool = False  # its values are not those that the dataset's statistics describe
    fill: int = 0  # what a mix pads it with, and gives a source that lacks it


Forms: TypeAlias = Mapping[str, Form]


class Layout(NamedTuple):
    """A batch's forms. They are not `certain` after a stage that does not describe what it gives."""

    forms: Forms
    certain: bool = True


def _no_examples() -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    return {}, {}


@dataclass(frozen=True)
class Origin:
    """What a transform is mapped over. A mix has no dataset, and so only `forms`."""

    schema: Schema = field(default_factory=Schema)
    stats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    assets: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    url: str = ""
    forms: Forms = field(default_factory=dict)  # of the batches that it will get
    certain: bool = True  # whether those are all, and true
    renames: Mapping[str, str] = field(default_factory=dict)  # from stored names, which assets may use
    # A few examples as they are stored, and as it will get them. Empty if no code of the user's is between.
    probe: Callable[[], tuple[Mapping[str, Any], Mapping[str, Any]]] = field(default=_no_examples)

    def renamed(self, renames: Mapping[str, str]) -> "Origin":
        schema = Schema(relabelled(self.schema, renames), relabelled(self.schema.metadata, renames))
        return replace(self, schema=schema, stats=relabelled(self.stats, renames), renames=renames)


def forms_of(arrays: Mapping[str, Any]) -> dict[str, Form]:
    return {name: Form(array.dtype, array.shape[1:]) for name, array in arrays.items()}
