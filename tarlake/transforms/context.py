"""What a transform may know of a batch's rows, and tell of them."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tarlake.errors import InputError, TarlakeError, UndecodableError
from tarlake.hashing import Words
from tarlake.manifests.schema import LENGTH
from tarlake.tensors import copy_to_array

Flags: TypeAlias = NDArray[np.bool_]
Memory: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]  # as `numpy.empty`


class Skip(NamedTuple):
    """An example that was passed over, and how many its stream may pass over."""

    message: str
    limit: int


class Context:
    """The second argument of `Transform.apply`.

    Attributes:
        size: The batch's rows.
        valid: False for each row that is a filler. `invalidate` changes it.
        lacking: In a mix, for each field that some source lacks, the rows that were filled with zeros.
    """

    def __init__(
        self,
        batch: Mapping[str, Any],
        size: int,
        draw: Callable[[], Words],
        lacking: dict[str, Flags],
        max_skipped: Any = -1,
        memory: Memory | None = None,
    ) -> None:
        self.size = size
        self.valid: Flags = batch["__valid__"] if "__valid__" in batch else np.ones(size, bool)
        self.lacking = lacking
        self.counts: dict[str, int] = {}
        self.skips: list[Skip] = []
        self._batch = batch
        self._draw = draw
        self._max_skipped = max_skipped
        self._memory = memory

    @cached_property
    def seeds(self) -> Words:
        """A uint64 for each row. It depends on the seed, the epoch, the example and the transform alone."""
        return self._draw()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """As `numpy.empty`, but in memory that the loop's earlier batches have let go of, which is faster."""
        if self._memory is None or np.dtype(dtype).hasobject:
            return np.empty(shape, dtype)
        return self._memory(shape, np.dtype(dtype))

    def count(self, name: str, amount: ArrayLike = 1) -> None:
        """Add to `stream.metrics()[name]`. With an amount for each row, fillers are left out."""
        amounts = np.asarray(amount)
        if amounts.shape not in ((), (self.size,)) or amounts.dtype.kind not in "biuf":
            raise InputError(f"Cannot count {amount!r:.80} as {name!r}. Pass a number, or one for each row.")
        total = amounts[self.valid].sum() if amounts.ndim else amounts.sum()
        self.counts[name] = self.counts.get(name, 0) + total.item()

    def invalidate(self, rows: ArrayLike) -> None:
        """Make these rows fillers: `__valid__` and every loss mask are false there. It takes a mask too."""
        places = np.asarray(rows)
        if places.size:
            self.valid = self.valid.copy()
            self.valid[places] = False

    def reject(self, row: int, message: str) -> None:
        """Raise `InputError` for a bad example. With `on_error="skip"`, log it and make it a filler."""
        self._pass_over(row, InputError(message), f"{self.name(row)}. {message}")

    def damaged(self, row: int, field: str, reason: str) -> None:
        """As `reject`, for a file that does not decode. The error is a `DamageError` that names the key."""
        message = f"{self.name(row)}. Its field {field!r} does not decode: {reason.rstrip('.')}."
        remedy = "Remove that record with `tarlake delete`, or pass on_error='skip'."
        self._pass_over(row, UndecodableError(f"Cannot read {message} {remedy}"), message)

    def present(self, name: str) -> Flags:
        """For each row, whether it has this field: false where it is absent, empty or made up by a mix."""
        present = np.full(self.size, self._batch.get(name) is not None)
        if (lengths := self._batch.get(name + LENGTH)) is not None:
            present &= copy_to_array(lengths) > 0
        if name in self.lacking:
            present &= ~self.lacking[name]
        return present

    def name(self, row: int) -> str:
        """The example in this row, for a message."""
        return example_name(self._batch, self.size, row)

    def _pass_over(self, row: int, error: TarlakeError, message: str) -> None:
        limit = int(np.broadcast_to(self._max_skipped, self.size)[row])
        if limit < 0:
            raise error
        if self.valid[row]:
            self.skips.append(Skip(message, limit))
            self.invalidate(row)


def example_name(batch: Mapping[str, Any], size: int, row: int) -> str:
    key = f" (record {batch['__key__'][row]!r})" if "__key__" in batch else ""
    if "__index__" in batch:
        return f"example {int(batch['__index__'][row])}{key}"
    return f"the example{key}" if size == 1 else f"example {row} of the batch{key}"
