"""What `map` and `map_batch` add to a stream. In a pipeline, columns are NumPy arrays where they can be."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.hashing import Words, hash_words
from tarlake.readers.batches import collate
from tarlake.shards.checksums import checksum
from tarlake.tensors import is_tensor, to_array, to_tensors
from tarlake.transforms.layout import Context, Layout
from tarlake.transforms.reporting import Report, Reporting
from tarlake.transforms.transform import Transform


class Batch(msgspec.Struct, gc=False):
    """`seeds` has the root of each example's randomness, and `skips` the damage that was passed over."""

    columns: Any
    seeds: Words
    absent: dict[str, NDArray[np.bool_]]
    has_filler: bool
    skips: list[tuple[str, int]] = []  # each with its stream's limit
    reports: list[tuple[Reporting, Report]] = []  # filed once it is delivered
    lacking: dict[str, NDArray[np.bool_]] = {}  # the rows that a mix made up


@dataclass(frozen=True)
class _Vectorised:
    transform: Transform
    salt: int
    reporting: Reporting | None  # the transform again, if it is one

    def __call__(self, batch: Batch) -> None:
        seeds = hash_words(batch.seeds, self.salt) if self.transform.is_random else batch.seeds
        if self.reporting is not None:
            report = Report.on(batch.columns, batch.lacking)
            batch.columns = self.reporting.run_reporting(batch.columns, report)
            batch.reports.append((self.reporting, report))
        else:
            batch.columns = self.transform.run(batch.columns, seeds)


@dataclass(frozen=True)
class _EachExample:
    """Consecutive plain functions, each with the salt of its `rng` if it takes one."""

    functions: tuple[tuple[Callable[..., Any], int | None], ...]
    layout: Layout

    def __call__(self, batch: Batch) -> None:
        before = {name: to_array(column) for name, column in batch.columns.items()}
        examples: list[Any] = collate.split(before, batch.absent, self.layout)
        for function, salt in self.functions:
            if salt is None:
                examples = [function(example) for example in examples]
            else:
                seeds = hash_words(batch.seeds, salt).tolist()
                examples = [
                    function(one, rng=np.random.default_rng(seed)) for one, seed in zip(examples, seeds)
                ]
            if wrong := [type(one).__name__ for one in examples if not isinstance(one, Mapping)]:
                raise InputError(
                    f"The mapped function {_name(function)} returned {wrong[0]}. It must return a dict for "
                    "every example. To leave examples out use `where`, and to reshape a batch use "
                    "`map_batch`."
                )
        columns, batch.absent = collate.join(examples, before, self.layout)
        batch.columns = columns | {name: column for name, column in before.items() if name.startswith("__")}


@dataclass(frozen=True)
class _WholeBatch:
    function: Callable[[Any], Any]

    def __call__(self, batch: Batch) -> None:
        batch.columns = self.function(to_tensors(batch.columns))


Stage: TypeAlias = _Vectorised | _EachExample | _WholeBatch


@dataclass(frozen=True)
class Pipeline:
    """`layout` is what comes out of the last stage."""

    layout: Layout
    stages: tuple[Stage, ...] = ()
    names: tuple[str, ...] = ()  # of the stages that draw random numbers

    def mapping(self, function: Any, context: Context) -> "Pipeline":
        if isinstance(function, Transform):
            bound = function.bind(replace(context, keys=self.layout.keys))
            name = type(bound).__name__
            stage = _Vectorised(bound, self._salt(name), bound if isinstance(bound, Reporting) else None)
            return Pipeline(bound.describe(self.layout), (*self.stages, stage), (*self.names, name))
        _check_callable(function)
        takes_rng = "rng" in _parameters(function)
        entry = function, self._salt("map") if takes_rng else None
        last = self.stages[-1] if self.stages else None
        if isinstance(last, _EachExample):
            stages = (*self.stages[:-1], replace(last, functions=(*last.functions, entry)))
        else:
            stages = (*self.stages, _EachExample((entry,), self.layout))
        return Pipeline(self.layout.loosened(), stages, self.names + ("map",) * takes_rng)

    def mapping_batches(self, function: Callable[[Any], Any]) -> "Pipeline":
        if isinstance(function, Transform):
            raise InputError(f"Pass {type(function).__name__} to `map`, which runs it over the whole batch.")
        _check_callable(function)
        return Pipeline(self.layout.loosened(), (*self.stages, _WholeBatch(function)), self.names)

    def run(self, batch: Batch) -> Batch:
        if not self.stages and not batch.has_filler:
            return batch
        valid = batch.columns["__valid__"].copy() if batch.has_filler else None
        after_own = False
        for stage in (None, *self.stages) if valid is not None else self.stages:
            if after_own:
                check_whole(batch)
            if stage is not None:
                stage(batch)
            after_own = type(stage) is _WholeBatch
            if valid is not None and isinstance(batch.columns, Mapping):
                batch.columns = self._without_loss(batch.columns, valid)
        return batch

    def deliver(self, batch: Batch) -> Any:
        """What the loop receives."""
        is_users_own = self.stages and type(self.stages[-1]) is _WholeBatch
        return batch.columns if is_users_own else to_tensors(batch.columns)

    def _without_loss(self, columns: Mapping[str, Any], valid: NDArray[np.bool_]) -> Mapping[str, Any]:
        """With every loss mask false for a filler."""
        masks = {}
        for name, mask in columns.items():
            declared = name in self.layout.keys and self.layout.keys[name].loss_mask
            if (declared or f"_{name}".endswith("_loss_mask")) and getattr(mask, "shape", ())[
                :1
            ] == valid.shape:
                masks[name] = mask.clone() if is_tensor(mask) else mask.copy()
                masks[name][np.flatnonzero(~valid).tolist()] = 0
        return {**columns, **masks} if masks else columns

    def _salt(self, name: str) -> int:
        return checksum(f"{name} {self.names.count(name)}".encode())


def check_whole(batch: Batch) -> None:
    """Refuse to go on from a user's batch function that left something other than the same examples."""
    columns = batch.columns
    names = ("__key__", "__index__", "__valid__")
    if not isinstance(columns, Mapping) or any(
        len(columns.get(name, ())) != len(batch.seeds) for name in names
    ):
        raise InputError(
            "A function given to `map_batch` must return a dict of the same examples, with `__key__`, "
            "`__index__` and `__valid__`, if a mix or more maps follow. Return {**batch, ...}, or map it "
            "last."
        )


def _check_callable(function: Any) -> None:
    if isinstance(function, type) and issubclass(function, Transform):
        raise InputError(f"Map a transform, not its class: write {function.__name__}().")
    if not callable(function):
        raise InputError(
            f"Cannot map {function!r:.80}. Pass a function, or a transform of `tarlake.transforms`."
        )


def _parameters(function: Callable[..., Any]) -> Mapping[str, Any]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)
