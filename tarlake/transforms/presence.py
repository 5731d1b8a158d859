"""Masks that tell a model which rows really have a field."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tarlake.transforms.actions import names_of
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.transform import Transform, Values

_SUFFIX = "_mask"


@dataclass(frozen=True)
class PresenceMask(Transform):
    """Gives `<field>_mask`, one bool an example: false where its record, or its source in a mix, lacks it."""

    fields: Sequence[str]
    _is_lenient: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", names_of("fields", self.fields))

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self._is_lenient else tuple(self.fields)

    def describe(self, forms: Forms) -> Forms:
        return {**forms, **{name + _SUFFIX: Form(np.dtype(bool), ()) for name in self.fields}}

    def narrowed(self, given: Mapping[str, Any]) -> Self:
        lenient = copy.copy(self)
        object.__setattr__(lenient, "_is_lenient", True)
        return lenient

    def apply(self, batch: Values, context: Context) -> Values:
        return batch | {name + _SUFFIX: context.present(name) for name in self.fields}
