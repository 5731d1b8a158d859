"""Checking a saved state against the stream that loads it."""

import logging
from collections.abc import Mapping
from typing import Any

from tarlake.errors import InputError
from tarlake.readers.order.order import MOST_LANES
from tarlake.readers.views.view import View

log = logging.getLogger("tarlake")

_LARGEST = 2**62  # of the numbers in a state


def entry(state: Any, name: str, kind: type, least: int = 0, most: int = _LARGEST) -> Any:
    """A value of a saved state, checked."""
    value: Any = state.get(name) if isinstance(state, Mapping) else None
    is_kind = type(value) is kind
    if not is_kind or (kind is int and not least <= value <= most):
        raise InputError(
            f"This is not a state of this kind of stream: its {name!r} is {value!r:.80}. Pass what "
            "`state_dict` returned for a stream that was built in the same way."
        )
    return value


def check_examples(state: Mapping[str, Any], view: View) -> None:
    """Refuse a state that was saved on other examples."""
    snapshot = view.snapshot
    version = entry(state, "version", int)
    if entry(state, "fingerprint", str) == view.fingerprint:
        return
    if version == snapshot.manifest.version:
        raise InputError(
            f"The state was saved on other examples than these of {snapshot}. Open the dataset that it was "
            f"saved on, at version {version}, with the same `where`, slices, `partition` and `windows`."
        )
    raise InputError(
        f"The state was saved on version {version}, but this is {snapshot}, whose examples differ. "
        f"To resume, open that version: tarlake.open({str(snapshot.store)!r}, version={version})."
    )


def check_scales(state: Mapping[str, Any], scales: str, view: View) -> None:
    """Refuse a state of a version with the same examples but other statistics, as before a compaction."""
    snapshot = view.snapshot
    version = state["version"]
    if scales and state.get("scales", scales) != scales and version != snapshot.manifest.version:
        raise InputError(
            f"The state was saved on version {version}, where Normalize had other statistics than it has on "
            f"{snapshot}. Open that version, or pass its statistics as `stats=`. To go on with the new ones, "
            'remove "scales" from the state.'
        )


def order_of(state: Mapping[str, Any], own: Mapping[str, Any], view: View) -> dict[str, Any]:
    """The state's settings of the order, which replace the stream's `own`."""
    saved = {
        "lanes": entry(state, "lanes", int, 1, MOST_LANES),
        "block": entry(state, "block", int, 1),
        "seed": entry(state, "seed", int, most=2**64 - 1),
        "shuffle": entry(state, "shuffle", bool),
    }
    if changed := {name: value for name, value in saved.items() if value != own[name]}:
        log.warning(
            "To resume exactly, the stream of %s takes the state's settings: %s.", view.snapshot, changed
        )
    return changed
