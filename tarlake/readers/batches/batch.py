"""A batch on its way from the reader to the loop."""

from typing import Any, TypeAlias

import msgspec
import numpy as np

from tarlake.hashing import Words
from tarlake.transforms.context import Flags, Memory, Skip
from tarlake.transforms.transform import Transform


class Batch(msgspec.Struct, gc=False):
    """`values` is what the loop will receive. The rest is what the pipeline knows of its rows."""

    values: Any
    absent: dict[str, Flags] = {}  # for each optional field, the rows that lack it
    seeds: Words = np.zeros(0, np.uint64)  # the root of each example's randomness
    valid: Flags | None = None  # None while there is no filler
    max_skipped: Any = -1  # that of each row's stream, or of all. It is negative where damage raises
    skips: list[Skip] = []
    counted: list[tuple[Transform, dict[str, int]]] = []  # it reaches `metrics()` once the loop has the batch
    lacking: dict[str, Flags] = {}  # for each field, the rows that a mix made up
    padded: frozenset[str] = frozenset()  # the fields that a plain function gave in varying lengths
    memory: Memory | None = None  # the loop's, for what transforms give

    def mark(self, valid: Flags) -> None:
        """The rows that are not `valid` are fillers from now on."""
        self.valid = valid
        self.values["__valid__"] = valid.copy()


Step: TypeAlias = tuple[Any, list[Skip]]  # what the loop receives, and the damage that was passed over for it
