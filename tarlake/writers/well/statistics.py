"""The mean, standard deviation and RMS of each channel: from `stats.yaml`, or measured on the train split."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, MissingFileError, listing
from tarlake.extras import require
from tarlake.manifests.model import Statistics
from tarlake.manifests.statistics import Moments
from tarlake.storage.store import Store
from tarlake.well.stored import DELTA, FIELDS
from tarlake.writers.inputs import pointers
from tarlake.writers.well.header import Variable

Table: TypeAlias = dict[str, list[float]]  # each statistic's value for each channel

_KINDS = ("mean", "std", "rms")
_POINTS_AT_ONCE = 1 << 16
_REMEDY = "Correct it, or pass --compute-stats to measure the train split instead."


def read_published(store: Store, fields: Mapping[str, Sequence[Variable]]) -> dict[str, Table] | None:
    """The table of each stored field, or None if there is no such file."""
    yaml = require("yaml", "well", "Reading stats.yaml")
    try:
        content = store.read("")
        pointers.refuse(store, content)
        document = yaml.load(content, yaml.BaseLoader)  # all text, so that `on` and `1e-4` keep their sense
    except MissingFileError:
        return None
    except yaml.YAMLError as error:
        raise InputError(f"{store} is not YAML ({' '.join(str(error).split())}). {_REMEDY}") from None
    tables = {name: _table(store, document, variables, "") for name, variables in fields.items()}
    with suppress(InputError):  # only delta targets need these, and they are refused without them
        tables[FIELDS] |= _of_deltas(_table(store, document, fields[FIELDS], DELTA))
    return tables


def _table(store: Store, document: Any, variables: Sequence[Variable], suffix: str) -> Table:
    kinds = [kind for kind in _KINDS if isinstance(document, dict) and kind + suffix in document]
    if "rms" not in kinds and kinds != ["mean", "std"]:
        raise InputError(f"{store} has neither `mean` and `std`, nor `rms`. {_REMEDY}")
    table = {
        kind: [value for one in variables for value in _values(store, document[kind + suffix], kind, one)]
        for kind in kinds
    }
    return table if "rms" in table else _with_rms(table["mean"], table["std"])


def _values(store: Store, section: Any, kind: str, variable: Variable) -> list[float]:
    given = section if isinstance(section, dict) else {}
    if variable.name not in given:
        raise InputError(
            f"{store} has no {kind} for the field {variable.name!r}, only for {listing(given)}. {_REMEDY}"
        )
    try:
        values = np.array(given[variable.name], np.float64).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if len(values) not in (1, variable.width) or not np.isfinite(values).all():
        raise InputError(
            f"{store} has {given[variable.name]!r:.80} as the {kind} of {variable.name!r}, which needs a "
            f"finite number for each of its {variable.width} components. {_REMEDY}"
        )
    return list(np.broadcast_to(values, variable.width).tolist())


class Meter:
    """Measures the finite values of each channel of stored fields."""

    def __init__(self) -> None:
        self._moments: dict[str, Moments] = {}
        self._last: NDArray[Any] | None = None  # the step before those that `add_steps` gets next

    def add(self, name: str, values: NDArray[Any]) -> None:
        new, old = Moments.of(values, timed=False), self._moments.get(name)
        self._moments[name] = new if old is None else old.merged(new)

    def add_steps(self, steps: NDArray[Any], is_first: bool) -> None:
        """The next steps of a trajectory's fields, and their differences."""
        self.add(FIELDS, steps)
        if self._last is not None and not is_first:
            self._add_differences(self._last, steps[0])
        self._add_differences(steps[:-1], steps[1:])
        self._last = steps[-1].copy()

    @np.errstate(over="ignore", invalid="ignore")
    def _add_differences(self, before: NDArray[Any], after: NDArray[Any]) -> None:
        before = before.reshape(-1, before.shape[-1])
        after = after.reshape(before.shape)
        for start in range(0, len(before), _POINTS_AT_ONCE):
            own = slice(start, start + _POINTS_AT_ONCE)
            self.add(FIELDS + DELTA, np.subtract(after[own], before[own], dtype=np.float64)[None])

    def result(self) -> dict[str, Any]:
        """As JSON values, for `measured`."""
        return {name: moments.stored().values for name, moments in self._moments.items()}


def measured(results: Iterable[Mapping[str, Any]]) -> dict[str, Table]:
    """The table of each stored field that meters saw. A channel with no finite value has zeros."""
    parts: dict[str, list[Moments]] = {}
    for result in results:
        for name, found in result.items():
            parts.setdefault(name, []).append(Moments.from_stored(Statistics((len(found["count"]),), found)))
    totals = {name: reduce(Moments.merged, moments) for name, moments in parts.items()}
    tables = {
        name: _with_rms(total.mean.tolist(), np.sqrt(total.squares / np.maximum(total.count, 1)).tolist())
        for name, total in totals.items()
        if np.isfinite(total.squares).all()
    }
    if (deltas := tables.pop(FIELDS + DELTA, None)) and FIELDS in tables:
        tables[FIELDS] |= _of_deltas(deltas)
    return tables


def _of_deltas(table: Table) -> Table:
    return {kind + DELTA: values for kind, values in table.items()}


def _with_rms(mean: list[float], std: list[float]) -> Table:
    return {"mean": mean, "std": std, "rms": np.hypot(mean, std).tolist()}
