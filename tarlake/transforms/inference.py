"""A stream's transforms without the stream: forwards on an observation, and backwards on a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tarlake.errors import InputError, listing
from tarlake.tensors import copy_to_array, is_tensor, like, to_array
from tarlake.transforms.actions import ACTION, FAST_TOKENS, ComposeFields
from tarlake.transforms.layout import Forms
from tarlake.transforms.pictures.fields import spellings
from tarlake.transforms.transform import Rng, Transform, Values, without_suffixes
from tarlake.well.stored import OUTPUT_FIELDS

_PREDICTED = (FAST_TOKENS, ACTION, OUTPUT_FIELDS)


class Link(NamedTuple):
    """A transform, and what it did to some examples of its stream."""

    transform: Transform
    before: Forms
    after: Forms
    changes: tuple[str, ...]  # the fields that were there, and got other values


@dataclass(frozen=True, repr=False)
class Pipeline:
    """What `load` gives. It needs no dataset."""

    _links: Sequence[Link]

    def __repr__(self) -> str:
        return f"<Pipeline of {listing(type(one).__name__ for one in self.transforms)}>"

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """In their order, each with its statistics or tokenizer."""
        return tuple(link.transform for link in self._links)

    def __call__(self, example: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """One example, with each transform applied to those of its fields that are there."""
        return self._forwards(example, rng, is_batch=False)

    def batch(self, batch: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """The same for a batch. What it adds are tensors, on the batch's device."""
        return self._forwards(batch, rng, is_batch=True)

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch or one example with the transforms undone, the last first. Tensors give tensors.

        FAST tokens become the `action`, in place of any that is there. `__valid__` is false for a row whose
        tokens do not decode.
        """
        self._check_known(batch)
        given = {name: _as_numbers(value) for name, value in batch.items()}
        leader = self._leader(given)
        is_single = self._is_single(leader, given[leader])
        if is_single:
            given = {name: _with_batch_axis(value) for name, value in given.items()}
        values = self._backwards({"__valid__": np.ones(len(given[leader]), bool), **given})
        result = {}
        for name, value in values.items():
            if value is given.get(name):
                result[name] = batch[name]
            elif isinstance(value, np.ndarray):
                result[name] = like(value[0, ...] if is_single else value, batch[leader])
            else:
                result[name] = value[0] if is_single else value
        return result

    def _forwards(self, given: Mapping[str, Any], rng: Rng, is_batch: bool) -> Values:
        self._check_known(given)
        rng = np.random.default_rng(rng)
        values = dict(given)
        for link in self._links:
            present = {name: value for name, value in without_suffixes(values).items() if value is not None}
            transform = link.transform.narrowed(present)
            if transform is None:
                lacking = [name for name in link.transform.needs if name not in present]
                if lacking and present.keys() & link.changes:
                    raise InputError(
                        f"{type(link.transform).__name__} changes {listing(link.changes)}, and cannot "
                        f"without {listing(lacking)}. Pass that too, or give the transform a `narrowed`."
                    )
            elif is_batch:
                values = transform.batch(values, rng)
            else:
                values = transform(values, rng)
        return values

    def _backwards(self, values: Values) -> Values:
        wanted = {*values, ACTION} if FAST_TOKENS in values else set(values)
        for at, link in reversed(list(enumerate(self._links))):
            own = {*link.transform.needs, *link.changes, *(link.after.keys() - link.before.keys())}
            undo = getattr(link.transform, "inverse", None)
            if undo is None:
                self._check_passable(at, values)
            elif own & values.keys() or not link.transform.needs:
                values = dict(undo(values))
        # The parts have been undone one by one, and the caller asked for the whole.
        for transform in self.transforms:
            if isinstance(transform, ComposeFields):
                values = _joined_again(transform, values, wanted)
        return values

    def _check_passable(self, at: int, values: Values) -> None:
        """Refuse to pass over a transform with no inverse, if the result would then be wrong."""
        link = self._links[at]
        needed = {name for one in self.transforms[:at] if hasattr(one, "inverse") for name in one.needs}
        if spoiled := [name for name in link.changes if name in values and name in {*needed, *_PREDICTED}]:
            raise InputError(
                f"{type(link.transform).__name__} changes {listing(spoiled)}, and has no `inverse`. Write "
                "one. For noise that need not be undone, it returns the batch as it is."
            )

    def _check_known(self, given: Any) -> None:
        known = dict.fromkeys(name for link in self._links for name in (*link.before, *link.after))
        names = without_suffixes(given) if isinstance(given, Mapping) else {}
        if not any(spellings(name, names) for name in known):
            raise InputError(f"This pipeline takes a dict with some of {listing(known)}.")

    def _leader(self, given: Values) -> str:
        """The field that tells the number of rows."""
        forms = self._links[-1].after
        for name in (*_PREDICTED, *forms):
            if name in given and name in forms and forms[name].shape is not None:
                return name
        raise InputError(f"`inverse` takes what the pipeline gives: some of {listing(forms)}.")

    def _is_single(self, name: str, value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.ndim == len(self._links[-1].after[name].shape or ())


def _joined_again(transform: ComposeFields, values: Values, wanted: set[str]) -> Values:
    fields = {
        name: parts for name, parts in transform.fields.items() if name in wanted and name not in values
    }
    narrowed = transform.narrowed(values, fields)
    if narrowed is None:
        return values
    joined = narrowed.batch(values)
    return values | {name: to_array(joined[name]) for name in narrowed.fields}


def _as_numbers(value: Any) -> Any:
    """Tensors and flat lists of numbers as arrays."""
    if is_tensor(value):
        return copy_to_array(value)
    if isinstance(value, list | tuple) and value and all(isinstance(one, int | float) for one in value):
        return np.array(value)
    return value


def _with_batch_axis(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | int | float):
        return np.asarray(value)[None]
    return [value]
