"""What `map` and `map_batch` add to a stream. In a pipeline, values are NumPy arrays where they can be."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from tarlake.errors import InputError
from tarlake.hashing import hash_words
from tarlake.labels import relabelled
from tarlake.manifests.schema import LENGTH
from tarlake.readers.batches import collate
from tarlake.readers.batches.batch import Batch
from tarlake.shards.checksums import checksum
from tarlake.tensors import to_arrays, to_tensors
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Layout, Origin
from tarlake.transforms.normalize import Normalize
from tarlake.transforms.transform import Transform, as_arrays, run, without_loss

Sample: TypeAlias = Callable[
    ..., Batch
]  # a few examples as they enter the pipeline: with `spread`, from all over

_ALWAYS = ("__key__", "__index__", "__valid__")


@dataclass(frozen=True)
class Vectorised:
    """`transform` is `given`, bound to what it is mapped over."""

    given: Transform
    transform: Transform
    salt: int
    layout: Layout

    def __call__(self, batch: Batch) -> None:
        values = batch.values if self.layout.certain else as_arrays(self.transform, batch.values)
        draw = partial(hash_words, batch.seeds, self.salt)
        context = Context(values, len(batch.seeds), draw, batch.lacking, batch.max_skipped, batch.memory)
        batch.values = run(self.transform, values, context)
        batch.skips += context.skips
        if context.counts:
            batch.counted.append((self.transform, context.counts))
        if np.count_nonzero(context.valid) < context.size:
            batch.mark(context.valid)


@dataclass(frozen=True)
class _EachExample:
    """Consecutive plain functions, each with the salt of its `rng` if it takes one."""

    functions: tuple[tuple[Callable[..., Any], int | None], ...]
    layout: Layout

    def __call__(self, batch: Batch, varying: Callable[[], frozenset[str]]) -> None:
        batch.values = to_arrays(batch.values)
        examples: list[Any] = collate.split(batch, self.layout)
        valid = batch.values["__valid__"].copy()
        for function, salt in self.functions:
            if salt is None:
                examples = [function(example) for example in examples]
            else:
                seeds = hash_words(batch.seeds, salt).tolist()
                examples = [
                    function(one, rng=np.random.default_rng(seed)) for one, seed in zip(examples, seeds)
                ]
            for row, example in enumerate(examples):
                if not isinstance(example, dict | Mapping):
                    raise _not_a_dict(function, example)
                if not example.get("__valid__", True):
                    valid[row] = False
        collate.join(examples, batch, self.layout, varying)
        if not valid.all():
            batch.mark(valid)


@dataclass(frozen=True)
class _WholeBatch:
    function: Callable[[Any], Any]
    convert: Callable[[Any], Any]

    def __call__(self, batch: Batch) -> None:
        batch.values = self.function(self.convert(batch.values))


Stage: TypeAlias = Vectorised | _EachExample | _WholeBatch


@dataclass(frozen=True)
class Pipeline:
    """The stages of one stream. `layout` is what comes out of the last."""

    layout: Layout
    gives_tensors: bool  # or NumPy arrays
    stages: tuple[Stage, ...] = ()
    names: tuple[str, ...] = ()  # of the stages that can draw random numbers
    renames: Mapping[str, str] = field(default_factory=dict)  # of what enters it
    # By stage, the fields that it has given in varying lengths. They keep their `_length` where those agree.
    _varying: dict[int, frozenset[str]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, stored: Layout, gives_tensors: bool, renames: Mapping[str, str]) -> "Pipeline":
        return cls(Layout(relabelled(stored.forms, renames)), gives_tensors, renames=renames)

    def mapping(self, function: Any, origin: Origin, sample: Sample | None) -> "Pipeline":
        if isinstance(function, Transform):
            origin = replace(
                origin.renamed(self.renames), forms=self.layout.forms, certain=self.layout.certain
            )
            if sample is not None and not all(map(_is_ours, self.stages)):
                origin = replace(origin, probe=cache(partial(self._probe, sample)))
            transform = function.bind(origin)
            name = type(transform).__name__
            stage = Vectorised(function, transform, self._salt(name), self.layout)
            layout = self._after(transform, sample)
            return replace(self, layout=layout, stages=(*self.stages, stage), names=(*self.names, name))
        _check_callable(function)
        takes_rng = _takes_rng(function)
        entry = function, self._salt("map") if takes_rng else None
        last = self.stages[-1] if self.stages else None
        if isinstance(last, _EachExample):
            stages = (*self.stages[:-1], replace(last, functions=(*last.functions, entry)))
        else:
            stages = (*self.stages, _EachExample((entry,), self.layout))
        names = self.names + ("map",) * takes_rng
        return replace(self, layout=Layout(self.layout.forms, False), stages=stages, names=names)

    def mapping_batches(self, function: Callable[[Any], Any]) -> "Pipeline":
        if isinstance(function, Transform):
            raise InputError(f"Pass {type(function).__name__} to `map`, which runs it over the whole batch.")
        _check_callable(function)
        stage = _WholeBatch(function, self._convert)
        return replace(self, layout=Layout(self.layout.forms, False), stages=(*self.stages, stage))

    def run(self, batch: Batch, survey: Sample | None) -> Batch:
        """`survey` has examples from all over, for a batch too small to show whose lengths vary."""
        self.rename(batch)
        if batch.valid is not None:
            batch.values = without_loss(batch.values, batch.valid, self.layout.forms)
        if not self.stages:
            return batch
        for at, stage in enumerate(self.stages):
            if at and isinstance(self.stages[at - 1], _WholeBatch):
                check_whole(batch)
            if isinstance(stage, _EachExample):
                stage(batch, partial(self._found_varying, at, batch.values["__index__"], survey))
                if batch.padded:
                    self._varying[at] = batch.padded
            else:
                stage(batch)
            if batch.valid is not None and isinstance(batch.values, Mapping):
                batch.values = without_loss(batch.values, batch.valid, self.layout.forms)
        return batch

    def scales(self) -> str:
        """A hash of what each `Normalize` scales by."""
        transforms = (stage.transform for stage in self.stages if isinstance(stage, Vectorised))
        return " ".join(one._digest for one in transforms if isinstance(one, Normalize))

    def rename(self, batch: Batch) -> None:
        if self.renames:
            batch.values = relabelled(batch.values, self.renames)
            batch.absent = relabelled(batch.absent, self.renames)

    def deliver(self, batch: Batch) -> Any:
        """What the loop receives."""
        if self.stages and type(self.stages[-1]) is _WholeBatch:
            return batch.values
        return self._convert(batch.values)

    @cached_property
    def _convert(self) -> Callable[[Any], Any]:
        return to_tensors if self.gives_tensors else to_arrays

    def _after(self, transform: Transform, sample: Sample | None) -> Layout:
        """What follows a transform. Raises `InputError` if it cannot follow this pipeline."""
        forms, certain = self.layout
        present: Mapping[str, Any] = forms
        if not certain:
            forms = {name: form._replace(dtype=None, shape=None) for name, form in forms.items()}
            present = forms = dict.fromkeys(transform.needs, Form()) | forms
            if transform.needs and sample and all(isinstance(stage, Vectorised) for stage in self.stages):
                present = self.run(sample(), None).values
        for name in transform.needs:
            if name not in present and not _comes_with(name, present):
                raise transform.missing(name, present)
            if certain and transform.needs_arrays and name in forms and forms[name].dtype is None:
                raise InputError(
                    f"{type(transform).__name__} needs {name!r} as arrays that stack. Decode it first."
                )
        after = transform.describe(forms)
        return Layout(forms, False) if after is None else Layout(after, certain)

    def _probe(self, sample: Sample) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        with suppress(Exception):  # it is raised at its own step
            batch = sample(spread=True)
            stored = copy.deepcopy(relabelled(batch.values, self.renames))
            return stored, to_arrays(replace(self).run(batch, None).values)
        return {}, {}

    def _found_varying(self, at: int, indices: Any, survey: Sample | None) -> frozenset[str]:
        if survey is not None and at not in self._varying and (indices == indices[0]).all():
            self._varying[at] = frozenset()
            with suppress(Exception):  # it is raised at its own step
                self._varying[at] = replace(self, stages=self.stages[: at + 1]).run(survey(), None).padded
        return self._varying.get(at, frozenset())

    def _salt(self, name: str) -> int:
        return checksum(f"{name} {self.names.count(name)}".encode())


def check_whole(batch: Batch) -> None:
    """Refuse to go on from a user's batch function that left something other than the same examples."""
    values = batch.values if isinstance(batch.values, Mapping) else {}
    if any(len(values.get(name, ())) != len(batch.seeds) for name in _ALWAYS):
        raise InputError(
            "A function given to `map_batch` must return a dict of the same examples, with `__key__`, "
            "`__index__` and `__valid__`, if a mix or more maps follow. Return {**batch, ...}, or map it "
            "last."
        )


def _is_ours(stage: Stage) -> bool:
    """Whether its `describe` can be trusted to tell of every change."""
    return isinstance(stage, Vectorised) and type(stage.transform).__module__.startswith("tarlake.")


def _comes_with(name: str, forms: Mapping[str, Any]) -> bool:
    """Whether batches have this name, although a layout does not list it."""
    field = forms.get(name.removesuffix(LENGTH))
    return name in _ALWAYS or getattr(field, "padded", False)


def _check_callable(function: Any) -> None:
    if isinstance(function, type) and issubclass(function, Transform):
        raise InputError(f"Map a transform, not its class: write {function.__name__}().")
    if not callable(function):
        raise InputError(
            f"Cannot map {function!r:.80}. Pass a function, or a transform of `tarlake.transforms`."
        )


def _takes_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _not_a_dict(function: Callable[..., Any], returned: Any) -> InputError:
    name = getattr(function, "__name__", type(function).__name__)
    return InputError(
        f"The mapped function {name} returned {type(returned).__name__}. It must return a dict for every "
        "example. To leave examples out use `where`, or set `__valid__`. To reshape a batch use `map_batch`."
    )
